"""What follows an uncertified solve: easier problems, whose answers are certified on the true one."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from functools import cached_property
from itertools import chain
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.feasibility import free_entries, in_use
from c2s_cvx.convex.certificate.primal import evaluate
from c2s_cvx.convex.certificate.projection import projection
from c2s_cvx.convex.certificate.separation import SeparableError, require_minimiser
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.solution import Outcome, Solver
from c2s_cvx.convex.solvers.loop import Evaluation, RowIterate, minimise
from c2s_cvx.convex.solvers.newton.proximal_point import Newton
from c2s_cvx.losses import Hinge, SmoothLoss

# Strengths, relative to the largest correlation that a column could have with the dual point.
_NEGLIGIBLE = 1e-10  # below this, a penalty moves the optimum by less than a tolerance
_RESOLVABLE = 1e-13  # below this, rounding in the correlations exceeds the strength
_MAX_RAISE = 1e12  # a strength that needs more is as good as 0

_LARGE_OFFSET = 1e4  # the targets' size over that of what the free weights leave
_REFITS = 6  # each gains as many digits as the free columns' conditioning leaves
_FREED = "\0"  # ends the name of the term that takes over another's huge columns
_WIDTHS = (1e-2, 1e-3, 1e-4, 1e-5, 1e-5, 1e-6, 1e-6, 1e-7)  # of the hinge's rounded corner, in margins


class Guess(NamedTuple):
    """A point of the true problem, with a proposal for its dual point."""

    point: Point
    dual: Array | None
    stages: tuple[str, ...] = ()


class Attempt(NamedTuple):
    """A problem, the best guess at it, the accuracy wanted, and a way to solve an easier one from scratch."""

    problem: SumOfTerms
    guess: Guess
    tol: float
    solve: Callable[[SumOfTerms], Outcome] | None = None
    max_iter: int = 40  # of Newton's method: past these it is only fitting rounding errors


@np.errstate(all="ignore")  # a wild guess is caught by its certificate
def first_certified(problem: SumOfTerms, guesses: Iterable[Guess], tol: float) -> Outcome:
    """The first guess that meets `tol`, or else the least gap that any of their points and duals give."""

    def judged(guess: Guess) -> Outcome:
        certificate = certify_point(problem, guess.point, guess.dual, tol)
        return Outcome(guess.point, certificate, [certificate.objective], False, guess.stages)

    outcomes = []
    for outcome in map(judged, guesses):
        if outcome.certificate.relative_gap <= tol:
            return outcome
        outcomes.append(outcome)
    lowest = min(outcomes, key=lambda each: each.certificate.objective)
    sharpest = max(outcomes, key=lambda each: each.certificate.lower_bound)
    outcomes.append(judged(Guess(lowest.point, sharpest.certificate.dual, lowest.stages)))
    return min(outcomes, key=lambda each: each.certificate.gap)


def rescue(
    make_solver: Callable[[], Solver], problem: SumOfTerms, outcome: Outcome, tol: float, first: int = 0
) -> Outcome:
    """An uncertified outcome, or a better one from the easier problems, from the `first` of them on."""
    best = outcome._replace(stages=())
    for place, (name, ease) in list(enumerate(EASIER_PROBLEMS.items(), 1))[first:]:

        def solve(easier: SumOfTerms, place: int = place) -> Outcome:
            found = make_solver()(easier, tol / 2, None, None)
            is_met = found.certificate.relative_gap <= tol / 2
            return found if is_met else rescue(make_solver, easier, found, tol / 2, place)

        own = Guess(
            best.point, best.certificate.dual if best.certificate.relative_gap < 1 else None, best.stages
        )
        with suppress(SeparableError, np.linalg.LinAlgError):
            guesses = ease(Attempt(problem, own, tol, solve))
            named = (each._replace(stages=(*own.stages, name, *each.stages)) for each in guesses)
            best = first_certified(problem, chain(named, [own]), tol)
        # Without its offset, the same problem has been through all the others.
        if best.certificate.relative_gap <= tol or (ease is _without_offset and _large_offset(problem)):
            break
    history = [*outcome.history[:-1], best.certificate.objective]
    return best._replace(history=history, exhausted=outcome.exhausted, stages=outcome.stages + best.stages)


class _PreciseIterate(RowIterate):
    """Its objective and slopes are worked out in double-double arithmetic, since weights may cancel."""

    def evaluate(self, point: Point) -> Evaluation:
        objective = evaluate(self.problem, point, precise=True).objective
        return Evaluation(point, objective, self.problem.design.fitted(point))

    @cached_property
    def slope(self) -> Array:
        return self.problem.weighted(evaluate(self.problem, self.point, precise=True).slopes)


def defeats_solvers(problem: SumOfTerms, point: Point) -> bool:
    """Whether rounding would make any solver fail on the problem as it stands, and take long over it."""
    return _has_negligible_penalty(problem, point) or _large_offset(problem) is not None


def _large_offset(problem: SumOfTerms) -> tuple[Point, Array] | None:
    """The free weights' least-squares fit and its residual, if that is a small part of the targets."""
    free = {name: mask for name, mask in free_entries(problem).items() if not problem.terms[name].nonnegative}
    if not (problem.loss_function.of_residual and free):
        return None
    weights = problem.row_weights
    y = problem.residual_at(0.0)
    fit = projection(problem, free, weights)
    offset = fit.columns.as_point(fit.solve((weights * y) @ fit.columns.rows.matrix))
    rest = evaluate(problem, offset, precise=True).targets
    is_large = problem.total(np.square(_LARGE_OFFSET * rest)) < problem.total(np.square(y))
    return (offset, rest) if is_large else None


def _without_offset(attempt: Attempt) -> Iterator[Guess]:
    """Spare the solver a large part of the targets that free weights explain, say an intercept of 10¹²."""
    large = _large_offset(attempt.problem)
    if large and attempt.solve:
        offset, rest = large
        found = attempt.solve(attempt.problem.replace(y=rest, offset=None))
        guess = Guess(
            {name: W + offset[name] for name, W in found.point.items()}, found.certificate.dual, found.stages
        )
        yield guess
        yield from _free_weights_alone(attempt._replace(guess=guess))


def _strength_shares(problem: SumOfTerms, point: Point) -> dict[str, Array]:
    """Each strength on each feature, over the largest correlation that its column could have there."""
    dual = problem.dual_at(problem.design.fitted(point))
    largest = problem.rows.column_norms * np.linalg.norm(dual)
    with np.errstate(divide="ignore", over="ignore"):
        return {
            name: term.strength / term.unscaled(largest[term.columns, None])[:, 0]
            for name, term in problem.terms.items()
            if term.strength
        }


def _has_negligible_penalty(problem: SumOfTerms, point: Point) -> bool:
    """Whether a whole term's penalty is below rounding level, or its penalty on a huge column."""
    return any(shares.min() < _NEGLIGIBLE for shares in _strength_shares(problem, point).values())


def _without_negligible_penalties(attempt: Attempt) -> Iterator[Guess]:
    """Leave those features free. A term keeps its shape, with columns of zeros for those that it gives up."""
    import scipy.sparse

    problem = attempt.problem
    if not (_has_negligible_penalty(problem, attempt.guess.point) and attempt.solve):
        return
    terms = dict(problem.terms)
    freed = {}
    width = problem.n_features
    for name, shares in _strength_shares(problem, attempt.guess.point).items():
        term = terms[name]
        features = shares < _NEGLIGIBLE
        if features.all():
            terms[name] = term.with_strength(0.0)
        elif features.any():
            freed[name] = features
            shape = int(features.sum()), term.shape[1]
            columns = term.columns[features]
            terms[name + _FREED] = BoundTerm(
                term.grouping, shape, features=columns, nonnegative=term.nonnegative
            )
            zeros = problem.n_features + np.cumsum(features) - 1
            terms[name] = term._replace(features=np.where(features, zeros, term.columns))
            width = max(width, problem.n_features + shape[0])
    X = problem.X
    if problem.rows.is_sparse:
        X = scipy.sparse.csr_array((X.data, X.indices, X.indptr), (X.shape[0], width))
    else:
        X = np.pad(X, ((0, 0), (0, width - problem.n_features)))
    if freed:  # X has grown, so no term has all its features
        terms = {name: term._replace(features=term.columns) for name, term in terms.items()}
    data = problem.data._replace(rows=Rows(X, problem.n_outputs))
    easier = SumOfTerms.from_parts(data, terms, problem.loss_function)
    require_minimiser(easier)
    found = attempt.solve(easier)
    point = {name: found.point[name].copy() for name in problem.terms}
    for name, features in freed.items():
        point[name][features] = found.point[name + _FREED]
    yield Guess(point, found.certificate.dual, found.stages)


def with_resolvable_penalties(attempt: Attempt) -> Iterator[Guess]:
    """Penalise huge columns more, so that Newton's method can settle. The optimum hardly moves."""
    problem = attempt.problem
    raised = {}
    for name, shares in _strength_shares(problem, attempt.guess.point).items():
        if 1 / _MAX_RAISE < shares.min() / _RESOLVABLE < 1:
            term = problem.terms[name]
            raised[name] = term._replace(
                scales=term.unscaled(np.minimum(shares / _RESOLVABLE, 1.0)[:, None])[:, 0]
            )
    if raised:
        easier = SumOfTerms.from_parts(problem.data, {**problem.terms, **raised}, problem.loss_function)
        yield from by_newton(attempt._replace(problem=easier, tol=attempt.tol / 2))


def by_newton(attempt: Attempt) -> Iterator[Guess]:
    """Newton's method from the guess, with short steps again: long ones may have amplified rounding.

    The hinge has its corner rounded around the latest dual point, again and again: the method of multipliers.
    """
    problem, guess, tol, _, max_iter = attempt
    if isinstance(problem.loss_function, SmoothLoss):
        solver = Newton()
        if solver.take(problem):
            iterate = _PreciseIterate(problem, tol, max_iter, guess.point)
            iterate.dual = guess.dual
            found = minimise(iterate, iter([solver]))
            yield Guess(found.point, found.certificate.dual)
        return
    for width in _WIDTHS:
        dual = problem.dual_at(problem.design.fitted(guess.point)) if guess.dual is None else guess.dual
        centre = np.clip(problem.targets * problem.unweighted(dual), 0.0, 1.0)
        rounded = problem.replace(loss=_RoundedHinge(centre, width))
        for guess in by_newton(Attempt(rounded, Guess(guess.point, dual), tol / 100, None, max_iter)):  # noqa: B020
            yield guess


def _from_zero(attempt: Attempt) -> Iterator[Guess]:
    """Newton's method from zero: the guess's weights may be huge, and cancel."""
    return by_newton(attempt._replace(guess=Guess(attempt.problem.zero_point(), None)))


def _free_weights_alone(attempt: Attempt) -> Iterator[Guess]:
    """Newton steps on the free weights, from residuals in double-double arithmetic.

    Solvers drop directions that they cannot resolve, and leave residuals of many ulps where a fit is exact.
    """
    problem = attempt.problem
    point = attempt.guess.point
    free = in_use(problem, free_entries(problem), point)
    if not (isinstance(problem.loss_function, SmoothLoss) and any(mask.any() for mask in free.values())):
        return
    before = evaluate(problem, point, precise=True).objective
    if before <= EPSILON * problem.loss_at(np.zeros(problem.n_rows)):
        # Perhaps an exact fit, which must pay no penalty at all. A ridge leaves weights that only tend to 0.
        point = {name: W * free.get(name, False) for name, W in point.items()}
    ceiling = 2 * max(before, problem.objective_at(point))
    parts = np.zeros((3, problem.n_rows))
    for _ in range(_REFITS):
        primal = evaluate(problem, point, precise=True)
        if not primal.objective <= ceiling < np.inf:
            return
        curvature = problem.loss_function.curvature(primal.targets, primal.fitted)
        newton = projection(problem, free, problem.weighted(curvature))
        parts[0] = problem.weighted(primal.slopes)
        step = newton.columns.as_point(newton.solve(newton.correlations(parts)[0]))
        point = {name: W + step[name] for name, W in point.items()}
        yield Guess(point, None)
        yield Guess(point, attempt.guess.dual)


# In order. Each that solves from scratch may use those after it.
EASIER_PROBLEMS: dict[str, Callable[[Attempt], Iterator[Guess]]] = {
    "offset": _without_offset,
    "refit": _free_weights_alone,
    "negligible penalties dropped": _without_negligible_penalties,
    "huge columns penalised": with_resolvable_penalties,
    "newton again": by_newton,
    "newton from zero": _from_zero,
}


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
