"""Algorithm 1 of Yang et al., for any terms: accelerated proximal gradient with backtracking."""

from collections.abc import Iterator
from operator import attrgetter

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers.fast import FastSolver
from c2s_cvx.convex.solvers.polish import polish

_MAX_ITERATIONS = 50_000
_CHECK_EVERY = 10  # iterations between certificates, at first; later, 2% of those done
_MAX_RHO = 1e300
_OWN_ITERATIONS = 100  # a solve that ends within these needs no other method's dual point
_NEAR = 0.1  # nor does one whose relative gap is still above this
_DUAL_SHARE = 0.1  # of the tolerance, which that dual point may use up


class ProximalGradient:
    """The paper's algorithm. `rho` is its ρ0 (by default a lower bound on L), and `growth` its η."""

    def __init__(self, accelerate: bool = True, rho: float | None = None, growth: float = 2.0) -> None:
        self.accelerate = accelerate
        self.rho = None if rho is None else validation.number("rho", rho)
        self.growth = validation.number("growth", growth)
        if self.growth <= 1:
            raise ValueError(f"growth must be above 1, not {growth}")

    def __call__(self, problem: SumOfTerms, tol: float, max_iter: int | None, start: Point | None) -> Outcome:
        point = start or problem.zero_point()
        certificate = certify_point(problem, point, None, tol)
        history = [certificate.objective]
        limit = max_iter or _MAX_ITERATIONS
        iterates = self.iterates(problem, point)
        next_check = _CHECK_EVERY
        sharp_dual = None
        while certificate.relative_gap > tol and len(history) <= limit:
            point, objective = next(iterates)
            history.append(objective)
            if len(history) <= min(next_check, limit):
                continue
            next_check += _CHECK_EVERY + next_check // 50
            # An iterate's own residual proves only the square root of its error. The fast method's dual point
            # lets the iteration stop when it is there; the iterates themselves are untouched.
            is_near = len(history) > _OWN_ITERATIONS and certificate.relative_gap < _NEAR
            if sharp_dual is None and is_near and tol > 0:
                sharp_dual = _sharp_dual(problem, point, _DUAL_SHARE * tol)
            duals = [None] if sharp_dual is None else [None, sharp_dual]
            certificate = min(
                (certify_point(problem, point, dual, tol) for dual in duals), key=attrgetter("gap")
            )
        return Outcome(point, certificate, history, len(history) > limit, ("proximal gradient",))

    def iterates(self, problem: SumOfTerms, point: Point) -> Iterator[tuple[Point, float]]:
        """Each iterate and its objective, without end."""
        loss, design = problem.smooth_loss, problem.design
        rho = self.rho or _least_curvature_bound(problem) or 1.0
        reference, momentum = point, 1.0
        # Where the curvature has no bound, momentum can carry a step to where only tiny ones are possible.
        ceiling = 2 * problem.loss_at(np.zeros(problem.n_rows)) if loss.max_curvature == np.inf else 0.0
        while True:
            fitted = problem.counted(design.fitted(reference))
            if ceiling and not problem.loss_at(fitted) < ceiling:
                reference, momentum = problem.zero_point() if reference is point else point, 1.0
                continue
            gradient = design.correlations(-problem.dual_at(fitted))
            with np.errstate(all="ignore"):  # a step that overflows is refused like any other
                while True:  # the candidate is recomputed for every trial ρ
                    candidate = proximal_step(problem, reference, gradient, rho)
                    step = {name: candidate[name] - reference[name] for name in point}
                    change = problem.counted(design.fitted(step))
                    # Eq. 6 with the linear terms cancelled by hand, so that it still works near the optimum.
                    rise = problem.total(loss.divergence(problem.targets, problem.predictor(fitted), change))
                    length = sum(np.square(problem.terms[name].scaled(W)).sum() for name, W in step.items())
                    if rise <= rho / 2 * length < np.inf or rho > _MAX_RHO:
                        break
                    rho *= self.growth
            yield candidate, problem.loss_at(fitted + change) + problem.penalty_at(candidate)
            following = (1 + np.sqrt(1 + 4 * momentum**2)) / 2
            share = (momentum - 1) / following if self.accelerate else 0.0
            reference = {name: W + share * (W - point[name]) for name, W in candidate.items()}
            point, momentum = candidate, following


def proximal_step(problem: SumOfTerms, point: Point, gradient: Point, rho: float) -> Point:
    """Eqs. 10–12 from `point`. Each term steps in the units of its penalty, W / s."""
    return {
        name: term.prox(point[name] - term.unscaled(term.unscaled(gradient[name])) / rho, 1 / rho)
        for name, term in problem.terms.items()
    }


def _sharp_dual(problem: SumOfTerms, point: Point, tol: float) -> Array:
    """The fast method's dual point. The polish is dearer, but copes with penalties below rounding level."""
    certificate = FastSolver()(problem, tol, None, point).certificate
    if certificate.relative_gap > tol:
        certificate = min(certificate, polish(problem, point, tol)[1], key=attrgetter("gap"))
    return certificate.dual


def _least_curvature_bound(problem: SumOfTerms) -> float:
    """The loss's curvature along one weight, where it is steepest at zero: no step bound can be lower."""
    at_zero = problem.curvature_at(np.zeros(problem.n_rows))
    squares = problem.rows.column_squares(at_zero if at_zero.any() else problem.row_weights)
    return max(
        float(term.unscaled(term.unscaled(squares[term.columns, None])).max()) / term.shape[1]
        for term in problem.terms.values()
    )
