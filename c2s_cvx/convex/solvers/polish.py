"""From a near-optimal point to exact zeros and a gap at rounding level, for any terms and any loss."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import Certificate, certify_point
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solvers.newton.solver import newton, step_work
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns
from c2s_cvx.losses import Hinge, SmoothLoss

_WIDTHS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-5, 1e-6, 1e-6, 1e-7)  # of the hinge's rounded corner, in margins
_MAX_ITERATIONS = 20  # from a point that is really near, Newton's method needs two or three
_CHEAP_WORK = 1e7  # operations in a Newton step
_RESOLVABLE = 1e-13  # a strength, relative to the largest correlation that a column could have
_MAX_RAISE = 1e12  # a strength that needs more is as good as 0, which the driver tries
_LEAST_CURVATURE = 0.1  # keeps the step short where the loss is flat


def polish(
    problem: SumOfTerms, point: Point, tol: float, dual: Array | None = None
) -> tuple[Point, Certificate]:
    """The first polished point that meets `tol`, else the best point seen, the given one included.

    `dual` is a guess at the dual point. Where Newton's method is dear, a proximal step is tried first: it
    gives the zeros, but leaves the gap about as it was.
    """
    options = []
    for method in (_threshold, _newton) if step_work(problem) > _CHEAP_WORK else (_newton, _threshold):
        polished, certificate = method(problem, point, tol, dual)
        options.append((polished, certificate))
        if certificate.relative_gap <= tol:
            return polished, certificate
        if method is _newton and certificate.relative_gap < 1:
            dual = certificate.dual
    options.append((point, certify_point(problem, point, dual, tol)))
    return min(options, key=lambda option: option[1].gap)


def _threshold(
    problem: SumOfTerms, point: Point, tol: float, dual: Array | None
) -> tuple[Point, Certificate]:
    """One short proximal gradient step. It clears the small weights that an interior-point method leaves."""
    loss, fitted = problem.loss_function, problem.design.fitted(point)
    dual = problem.dual_at(fitted) if dual is None else dual
    curvature = np.full(problem.n_rows, 1 / _WIDTHS[0])
    if isinstance(loss, SmoothLoss):
        curvature = np.maximum(loss.curvature(problem.targets, problem.predictor(fitted)), _LEAST_CURVATURE)
    squares, unknowns = problem.rows.column_squares(problem.weighted(curvature)), Unknowns(problem.terms)
    diagonal = {
        name: np.outer(squares[term.columns], term.grouping.sizes / problem.n_rows)
        for name, term in problem.terms.items()
    }
    steps, weights = unknowns.curvature_steps(unknowns.vector(diagonal)), unknowns.vector(point)
    gradient = unknowns.vector(problem.design.correlations(dual))
    # A step that suits one summand alone says whether it is zero. All may move at once only by a shorter one.
    kept = unknowns.proximal_step(weights, gradient, steps)[0] != 0
    steps /= sum(map(len, diagonal.values()))
    point = unknowns.point(unknowns.proximal_step(weights, gradient, steps)[0] * kept)
    return point, certify_point(problem, point, dual, tol)


def _newton(problem: SumOfTerms, point: Point, tol: float, dual: Array | None) -> tuple[Point, Certificate]:
    options = []
    for each in (*with_resolvable_penalties(problem, point, dual), problem):
        if isinstance(each.loss_function, Hinge):
            found, certificate = _method_of_multipliers(each, point, tol, dual)
        else:
            found, certificate = newton(each, tol, _MAX_ITERATIONS, point, dual)[:2]
        if each is not problem:
            certificate = certify_point(problem, found, certificate.dual, tol)
        if certificate.relative_gap <= tol:
            return found, certificate
        options.append((found, certificate))
    return min(options, key=lambda option: option[1].gap)


def with_resolvable_penalties(problem: SumOfTerms, point: Point, dual: Array | None) -> list[SumOfTerms]:
    """The problem with its huge columns penalised more, if it has any.

    Rounding in such a column's correlations exceeds the strength, so Newton's method cannot settle. A penalty
    well above that rounding still moves the optimum by next to nothing.
    """
    dual = problem.dual_at(problem.design.fitted(point)) if dual is None else dual
    resolvable, raised = _RESOLVABLE * np.linalg.norm(dual) * problem.rows.column_norms, {}
    for name, term in problem.terms.items():
        excess = term.unscaled(resolvable[term.columns, None])[:, 0] / (term.strength or np.inf)
        if 1 < excess.max() < _MAX_RAISE:
            raised[name] = term._replace(scales=term.unscaled(1 / np.maximum(excess, 1.0)[:, None])[:, 0])
    if not raised:
        return []
    return [SumOfTerms.from_parts(problem.data, {**problem.terms, **raised}, problem.loss_function)]


def _method_of_multipliers(
    problem: SumOfTerms, point: Point, tol: float, dual: Array | None
) -> tuple[Point, Certificate]:
    """Newton's method on the hinge with its corner rounded, again and again around the latest dual point."""
    dual, options = problem.dual_at(problem.design.fitted(point)) if dual is None else dual, []
    for width in _WIDTHS:
        centre = np.clip(problem.targets * problem.unweighted(dual), 0.0, 1.0)
        rounded = SumOfTerms.replace(problem, loss=_RoundedHinge(centre, width))
        outcome = newton(rounded, tol / 100, _MAX_ITERATIONS, point, dual)
        point, dual = outcome.point, outcome.certificate.dual
        options.append((point, certify_point(problem, point, dual, tol)))
        if options[-1][1].relative_gap <= tol:
            return options[-1]
        if not outcome.stages:
            break
    return min(options, key=lambda option: option[1].gap)


class _RoundedHinge(Hinge, SmoothLoss):
    """The largest α(1 − y·f) − width·(α − centre)²/2 over 0 ≤ α ≤ 1, plus a constant for each row.

    If `centre` is optimal for the hinge, so is every minimiser of this loss, whatever the width.
    """

    corner: Array
    width: float

    def __init__(self, centre: Array, width: float) -> None:
        self.__dict__.update(corner=1.0 + width * centre, width=width, max_curvature=1.0 / width)

    def _slack(self, y: Array, fitted: Array) -> tuple[Array, Array]:
        slack = self.corner - y * fitted
        return slack, np.clip(slack / self.width, 0.0, 1.0)

    def values(self, y: Array, fitted: Array) -> Array:
        slack, alpha = self._slack(y, fitted)
        return alpha * (slack - self.width * alpha / 2)

    def dual(self, y: Array, fitted: Array) -> Array:
        return y * self._slack(y, fitted)[1]

    def mismatch(self, y: Array, fitted: Array, dual: Array) -> Array:
        slack, alpha = self._slack(y, fitted)
        return (alpha - y * dual) * (slack - self.width * (alpha + y * dual) / 2)

    def curvature(self, y: Array, fitted: Array) -> Array:
        alpha = self._slack(y, fitted)[1]
        return ((alpha > 0) & (alpha < 1)) / self.width

    def divergence(self, y: Array, fitted: Array, change: Array) -> Array:
        return self.mismatch(y, fitted + change, self.dual(y, fitted))

    steepest = SmoothLoss.steepest
