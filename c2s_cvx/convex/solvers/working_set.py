"""Solving a run of problems that differ in their strengths, each on the features that it is likely to use.

A working set is a problem of its own, which is solved and certified like any other. One product with the
whole X then shows, for several strengths at once, whether the other features may stay at zero.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.screening import Levels, Screen, can_screen
from c2s_cvx.convex.objective.design import Design
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.convex.solution import Outcome, Solver
from c2s_cvx.convex.solvers.loop import ROUGH
from c2s_cvx.penalties import BlockL2, SumOfNorms

# The fewest features that a working set may gain at once. A dense feature costs its square or cube; a sparse
# one costs little beside the most frequent ones.
_DENSE_GAIN = 100
_SPARSE_GAIN = 4000
_NEARLY_ACTIVE = 0.85  # a feature with this load may well enter
_FORECAST_ACTIVE = 0.97  # likewise along a path, which says where loads are going, for a costly dense feature
_MOST_SHARE = 0.7  # of the features: a larger working set saves less than its copy costs
_LONGEST_RUN = 12  # strengths judged by one product, which then takes little longer than for one
_RUN_GROWTH = 3  # after a working set that sufficed; after any other, the run shrinks as much
_LONGEST_EXTRAPOLATION = 2.0  # relative to the last step of a path

Trail = list[tuple[SumOfTerms, Point]]  # the last two problems, with their answers


def choose_features(scores: Array, gain: int, is_forecast: bool = False) -> Mask:
    """The features of infinite score, and as many again (or `gain`) of those closest to entering."""
    if len(scores) <= min(gain, _DENSE_GAIN):
        return np.ones(len(scores), bool)
    used = int(np.count_nonzero(scores == np.inf))
    likely = int(np.count_nonzero(scores > (_FORECAST_ACTIVE if is_forecast else _NEARLY_ACTIVE)))
    size = max(1, min(likely, used + max(used, gain)))
    return scores >= np.partition(scores, -size)[-size]  # with its ties, so that no summand is cut in two


def solve_in_turn(
    solver: Solver, problems: Iterable[SumOfTerms], tol: float, max_iter: int | None, trail: Trail
) -> Iterator[Outcome]:
    """Solve each problem from the line through the last two answers."""
    for problem in problems:
        outcome = solver(problem, tol, max_iter, _predicted(problem, trail) if trail else None)
        trail = [*trail[-1:], (problem, outcome.point)]
        yield outcome


def _predicted(problem: SumOfTerms, trail: Trail) -> Point:
    earlier, point = trail[0][1], trail[-1][1]
    strengths = [
        [each.terms[name].strength for name in point] for each in (trail[0][0], trail[-1][0], problem)
    ]
    before, last, following = np.where(np.isinf(strengths), 0.0, strengths)
    last_step = last - before
    share = last_step @ (following - last) / (last_step @ last_step or 1.0)
    if 0 < share <= _LONGEST_EXTRAPOLATION:
        point = {name: W + share * (W != 0) * (W - earlier[name]) for name, W in point.items()}
    return {name: problem.terms[name].feasible(W) for name, W in point.items()}


def solve_on_working_sets(
    make_solver: Callable[[], Solver],
    problems: Sequence[SumOfTerms],
    tol: float,
    max_iter: int | None,
    trail: Trail,
) -> Iterator[Outcome]:
    """`solve_in_turn`, on few of the features for as long as that will do."""
    whole = problems[0]
    gain = _SPARSE_GAIN if whole.rows.is_sparse else _DENSE_GAIN
    is_worthwhile = whole.n_features > _DENSE_GAIN and all(
        (term.strength and can_screen(term)) or term.shape[0] <= _MOST_SHARE * whole.n_features
        for term in whole.terms.values()
    )
    screen = Screen(whole) if is_worthwhile else None
    screened: list[tuple[SumOfTerms, Levels]] = []  # the last two problems, with the levels at their answers
    spent: list[float] = []  # the objectives on working sets that proved too small
    working = None
    run = 1
    while problems and screen:
        trail = trail or [(whole, whole.zero_point())]
        last, point = trail[-1]
        if not screened:
            dual = whole.dual_at(whole.design.fitted(point))
            screened = [(last, next(screen.levels([dual], [0.0])))]
        scores = _feature_loads(problems[0], screened[-1][1])
        for name, term in whole.terms.items():
            scores[term.columns[point[name].any(axis=1)]] = np.inf
        if working is not None and working.failed is problems[0]:  # it then only grows, so this loop ends
            scores[working.features] = np.inf
        expected = np.fmax(scores, _expected_loads(screened, len(problems[:run])))
        features = choose_features(expected, gain, is_forecast=run > 1 and not whole.rows.is_sparse)
        if features.mean() > _MOST_SHARE:
            break
        if working is None or not np.array_equal(features, working.features):
            working = _WorkingSet(whole, features, make_solver())
        # A set that is known to lack features is worth one rough iteration.
        is_rough = scores[~features].max() > 1
        batch = problems[: 1 if is_rough else run]
        left = max_iter and max_iter - len(spent)
        outcomes = working.solve(batch, max(tol, ROUGH * is_rough), 1 if is_rough else left, trail)
        proofs = [outcome.certificate for outcome in outcomes]
        duals = [each.dual for each in proofs], [each.dual_error for each in proofs]
        run = min(_RUN_GROWTH * run, _LONGEST_RUN)
        found: Any = [None] if is_rough else screen.levels(*duals)
        for problem, outcome, levels in zip(batch, outcomes, found, strict=True):
            outcome = outcome._replace(
                point=working.expand(outcome.point), history=[*spent, *outcome.history]
            )
            trail = [trail[-1], (problem, outcome.point)]
            screened = [] if is_rough else [*screened[-1:], (problem, levels)]
            is_solved = outcome.certificate.relative_gap <= tol
            if not (is_solved or is_rough):  # other features may be what it lacks
                screen = None
            if is_rough or not (is_solved and working.suffices(problem, levels)):
                if len(outcome.history) <= (max_iter or np.inf):
                    working.failed = problem
                    spent = list(outcome.history[:-1])
                    del trail[0]
                    run = max(run // _RUN_GROWTH, 1)
                    break
                proof = certify_point(problem, outcome.point, None, tol)
                outcome = outcome._replace(certificate=proof, exhausted=True)
            yield outcome
            problems = problems[1:]
            spent = []
    for outcome in solve_in_turn(make_solver(), problems, tol, max_iter and max_iter - len(spent), trail):
        yield outcome._replace(history=[*spent, *outcome.history]) if spent else outcome
        spent = []


@np.errstate(all="ignore")
def _loads(term: BoundTerm, levels: Array) -> Array:
    """Each feature's level over the strength. One may be left out if that is at most 1."""
    return np.zeros(len(levels)) if term.removed else np.fmin(levels / term.strength, np.inf)


def _feature_loads(problem: SumOfTerms, levels: Levels) -> Array:
    """Each feature's largest load in any term."""
    loads = np.zeros(problem.n_features)
    for name, term in problem.terms.items():
        np.maximum.at(loads, term.columns, _loads(term, levels[name]))
    return loads


@np.errstate(invalid="ignore")
def _expected_loads(screened: list[tuple[SumOfTerms, Levels]], steps: int) -> Array:
    """The loads so many steps on, if they go on as in the last step."""
    latest = _feature_loads(*screened[-1])
    return latest + steps * (latest - _feature_loads(*screened[0]))


class _WorkingSet:
    """Some columns of X, and a solver on them. `kept` marks each term's features there, in whole summands."""

    failed: SumOfTerms | None = None  # the last problem for which it was too small

    def __init__(self, problem: SumOfTerms, features: Mask, solver: Solver) -> None:
        self.problem = problem
        self.features = features
        self.solver = solver
        self.data = problem.data._replace(rows=problem.rows.select(np.flatnonzero(features)))
        self.kept: dict[str, Mask] = {}
        self.terms: dict[str, BoundTerm] = {}
        for name, term in problem.terms.items():
            kept = features[term.columns]
            if isinstance(term.penalty, BlockL2):
                blocks = term.penalty.partition(term.shape)[:, 0]
                kept = np.bincount(blocks, ~kept)[blocks] == 0
            self.kept[name] = kept
            if kept.any():
                self.terms[name] = _restricted(term, kept, features)
        self.design = Design(self.data.rows, self.terms)

    def solve(
        self, problems: Sequence[SumOfTerms], tol: float, max_iter: int | None, trail: Trail
    ) -> list[Outcome]:
        """The outcomes of these problems on the working set."""
        own_trail = [
            (problem, {name: point[name][self.kept[name]] for name in self.terms}) for problem, point in trail
        ]
        return list(solve_in_turn(self.solver, map(self._restrict, problems), tol, max_iter, own_trail))

    def _restrict(self, problem: SumOfTerms) -> SumOfTerms:
        terms = {}
        for name, term in self.terms.items():
            given = problem.terms[name]
            term = term._replace(
                ridge=given.ridge if isinstance(given.ridge, float) else given.ridge[self.kept[name]]
            )
            terms[name] = term.with_strength(given.strength) if term.penalty else term
        return SumOfTerms.from_parts(self.data, terms, problem.loss_function, self.design)

    def expand(self, point: Point) -> Point:
        """The whole problem's point."""
        whole = self.problem.zero_point()
        for name, W in point.items():
            whole[name][self.kept[name]] = W
        return whole

    def suffices(self, problem: SumOfTerms, levels: Levels) -> bool:
        """Whether a certificate whose dual point has these levels holds for the whole problem too."""
        return all(
            (self.kept[name] | (_loads(term, levels[name]) <= 1)).all()
            for name, term in problem.terms.items()
        )


def _restricted(term: BoundTerm, kept: Mask, features: Mask) -> BoundTerm:
    """The term on the `kept` ones of its features, in an X that has only `features`."""
    penalty = term.penalty
    if isinstance(penalty, SumOfNorms) and not kept.all():
        partition = penalty.partition(term.shape)
        penalty = copy.copy(penalty)
        if penalty.weights is not None and len(partition) > 1:
            penalty.weights = penalty.weights[np.unique(partition[kept])]
        if isinstance(penalty, BlockL2):
            penalty = BlockL2(term.strength, partition[kept, 0], penalty.weights)
    columns = np.flatnonzero(features).searchsorted(term.columns[kept])
    return term._replace(
        penalty=penalty,
        shape=(len(columns), term.shape[1]),
        features=None if np.array_equal(columns, np.arange(features.sum())) else columns,
        scales=None if term.scales is None else term.scales[kept],
    )
