"""Solving a run of problems that differ in their strengths, each on the features that it is likely to use.

A working set is a problem of its own, which is solved and certified like any other. One product with the
whole X then shows, for several strengths at once, whether the other features may stay at zero.
"""

import copy
from collections.abc import Callable, Iterable, Iterator, Sequence

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.certificate.screening import bounded_correlations, can_screen, loads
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
_MOST_SHARE = 0.7  # of the features: a larger working set saves less than its copy costs
_LONGEST_RUN = 12  # strengths judged by one product, which then takes little longer than for one
_LONGEST_EXTRAPOLATION = 2.0  # relative to the last step of a path

Trail = list[tuple[Array, Point]]  # the last two answers, each with its strengths


def choose_features(scores: Array, gain: int) -> Mask:
    """The features of infinite score, and as many again (or `gain`) of those closest to entering."""
    if len(scores) <= gain:
        return np.ones(len(scores), bool)
    used = np.count_nonzero(scores == np.inf)
    size = max(1, min(np.count_nonzero(scores > _NEARLY_ACTIVE), used + max(used, gain)))
    return scores >= np.partition(scores, -size)[-size]  # with its ties, so that no summand is cut in two


def solve_in_turn(
    solver: Solver, problems: Iterable[SumOfTerms], tol: float, max_iter: int | None, trail: Trail
) -> Iterator[Outcome]:
    """Solve each problem from the line through the last two answers."""
    for problem in problems:
        outcome = solver(problem, tol, max_iter, _predicted(problem, trail) if trail else None)
        trail = [*trail[-1:], (strengths_of(problem), outcome.point)]
        yield outcome


def strengths_of(problem: SumOfTerms) -> Array:
    """Every term's strength, with 0 for an infinite one."""
    return np.array([term.strength if term.strength < np.inf else 0.0 for term in problem.terms.values()])


def _predicted(problem: SumOfTerms, trail: Trail) -> Point:
    (earlier_strengths, earlier), (strengths, point) = trail[0], trail[-1]
    last_step = strengths - earlier_strengths
    share = last_step @ (strengths_of(problem) - strengths) / (last_step @ last_step or 1.0)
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
    spent: list[float] = []  # the objectives on working sets that proved too small
    working = None
    is_worthwhile = whole.n_features > gain and any(map(can_screen, whole.terms.values()))
    if is_worthwhile:
        trail = trail or [(strengths_of(whole), whole.zero_point())]
        dual = whole.dual_at(whole.design.fitted(trail[-1][1]))
        [gradient] = bounded_correlations(whole, [dual], [0.0])
    run = 1
    while problems and is_worthwhile:
        scores = _scores(problems[0], trail[-1][1], *gradient)
        if spent and working is not None:  # for one problem the set only grows, so this loop ends
            scores[working.features] = np.inf
        last = problems[:run][-1]
        features = choose_features(np.maximum(scores, _scores(last, trail[-1][1], *gradient)), gain)
        if features.mean() > _MOST_SHARE:
            break
        if working is None or not np.array_equal(features, working.features):
            working = _WorkingSet(whole, features, make_solver())
        missed = scores[~features].max()
        batch = problems[: run if missed <= 1 else 1]
        outcomes = working.solve(
            batch,
            tol if missed <= 1 else max(tol, ROUGH * min(missed - 1, 1.0)),
            max_iter and max_iter - len(spent),
            trail,
        )
        proofs = [outcome.certificate for outcome in outcomes]
        gradients = bounded_correlations(
            whole, [each.dual for each in proofs], [each.dual_error for each in proofs]
        )
        run = min(2 * run, _LONGEST_RUN)
        for problem, outcome, gradient in zip(batch, outcomes, gradients, strict=True):
            point = working.expand(outcome.point)
            answer = outcome._replace(point=point, history=[*spent, *outcome.history])
            is_proven = outcome.certificate.relative_gap <= tol and working.suffices(problem, *gradient)
            is_worthwhile = outcome.certificate.relative_gap <= max(tol, ROUGH * (missed > 1))
            if not (is_proven or len(answer.history) > (max_iter or np.inf)):
                spent = list(answer.history[:-1])
                trail = [(strengths_of(problem), point)]
                run = max(run // 4, 1)
                break
            if not is_proven:
                answer = answer._replace(certificate=certify_point(problem, point, None, tol), exhausted=True)
            yield answer
            problems = problems[1:]
            spent = []
            trail = [trail[-1], (strengths_of(problem), point)]
    for outcome in solve_in_turn(make_solver(), problems, tol, max_iter and max_iter - len(spent), trail):
        yield outcome._replace(history=[*spent, *outcome.history])
        spent = []


def _scores(problem: SumOfTerms, point: Point, G: Point, errors: Array) -> Array:
    """Each feature's largest load in any term, or infinity if it is in use."""
    scores = np.zeros(problem.n_features)
    for name, term in problem.terms.items():
        own = np.where(point[name].any(axis=1), np.inf, loads(term, G[name], errors))
        scores[term.columns] = np.maximum(scores[term.columns], own)
    return scores


class _WorkingSet:
    """Some columns of X, and a solver on them. `kept` marks each term's features there, in whole summands."""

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
        present = [name in self.terms for name in self.kept]
        own_trail = [
            (strengths[present], {name: point[name][self.kept[name]] for name in self.terms})
            for strengths, point in trail
        ]
        return list(solve_in_turn(self.solver, map(self._restrict, problems), tol, max_iter, own_trail))

    def _restrict(self, problem: SumOfTerms) -> SumOfTerms:
        terms = {}
        for name, term in self.terms.items():
            given = problem.terms[name]
            term = term._replace(
                ridge=given.ridge if np.isscalar(given.ridge) else given.ridge[self.kept[name]]
            )
            terms[name] = term.with_strength(given.strength) if term.penalty else term
        return SumOfTerms.from_parts(self.data, terms, problem.loss_function, self.design)

    def expand(self, point: Point) -> Point:
        """The whole problem's point."""
        whole = self.problem.zero_point()
        for name, W in point.items():
            whole[name][self.kept[name]] = W
        return whole

    def suffices(self, problem: SumOfTerms, G: Point, errors: Array) -> bool:
        """Whether a certificate with these correlations holds for the whole problem too."""
        return all(
            (self.kept[name] | (loads(term, G[name], errors) <= 1)).all()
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
