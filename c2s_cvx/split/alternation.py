"""method="cvxpy": exact, monotone alternation over the convex blocks, with Newton steps between rounds."""

from collections import deque
from itertools import product
from typing import Any

import numpy as np

from c2s_cvx._support.anderson import Anderson
from c2s_cvx._support.conic import solver_name
from c2s_cvx._support.validation import EPSILON, Array, Mask
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.blocks import stationarity
from c2s_cvx.split.newton import RowExpansion, best_H, is_affordable, newton_trials
from c2s_cvx.split.penalty import Factors, Pair
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import Ending, SplitOptions
from c2s_cvx.split.start import RidgeFits
from c2s_cvx.split.subproblems import FitSubproblem, block_subproblems

_MEMORY = 8  # rounds that the extrapolation combines
_ANDERSON_RIDGE = 1e-12  # next to none, since a line search guards each proposal
_LENGTHS = 2.0 ** np.arange(-2, 10)  # of an extrapolation: rounds can crawl along one line hundreds of times
_NEWTON_STEPS = 60  # between two rounds. They converge in far fewer, unless the support keeps changing.
_MARGIN = 0.01  # of `tol`: the accuracy of the blocks' solves and of the Newton steps
_NEARLY_ENTERING = 0.8  # of λ1: a zero of A with a smaller slope is left out of a round
_DYING = 1e-6  # a block this far below the largest may be an interior-point method's zero


class BlockAlternation:
    """What the CVXPY method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        self.fits = RidgeFits(problem)

    def solve(self, problem: SplitProblem, start: Pair | None, options: SplitOptions) -> Ending:
        """The lowest end of the alternation over all starts. Among ties to within `tol`, a certified one."""
        solver_name(options.solver)  # a wrong name is refused even if no block needs solving
        tol = options.tol
        ends = [_alternate(problem, point, options) for point in self.fits.starts(problem, start, options)]
        best = min(ends, key=lambda end: end.reached[0] * (1 + tol * (end.stationarity.largest > tol)))
        return best._replace(reached=[end.reached[0] for end in ends])


def _alternate(problem: SplitProblem, point: Pair, options: SplitOptions) -> Ending:
    """Alternate until the certificate holds, nothing moves, or the rounds run out."""
    tol = options.tol
    compressed = _compressed(problem)
    may_polish = options.polish and isinstance(problem.loss_function, SmoothLoss)
    extrapolation = _Extrapolation(problem)
    factors = _factors(problem, point)
    history = [problem.terms(factors)]
    for rounds in range(1, options.limit + 1):
        before = sum(history[-1])
        W, H = _round(compressed, factors, options)
        polishes = may_polish and is_affordable(int(np.count_nonzero(W)), H)
        if polishes:
            candidate = _polish(problem, (W, H), tol)
        else:
            candidate = _prune(problem, extrapolation.improve(point, (W, H)), before, tol)
        terms = problem.terms(_factors(problem, candidate))
        moved = sum(terms) < before
        if moved:
            point = candidate
            factors = _factors(problem, point)
            history.append(terms)
        # A certificate solves the blocks again, so it waits until it has a chance.
        if polishes or before - sum(terms) <= tol * before or rounds == options.limit:
            certificate = stationarity(problem, *factors, tol, options.solver)
            if certificate.largest <= tol or not moved:
                break
    return Ending(factors, certificate, history, rounds, [certificate.objective])


def _factors(problem: SplitProblem, point: Pair) -> Factors:
    W, H = point
    return Factors(*problem.penalty.factor(W), H)


def _compressed(problem: SplitProblem) -> SplitProblem:
    """The same objective. Under the squared loss, QR leaves each task at most features + 1 rows."""
    rows = problem.rows
    if not problem.is_least_squares or rows.counts.max() <= 2 * problem.n_features:
        return problem
    tasks = zip(problem.Xs, problem.ys, rows.split(np.sqrt(rows.row_weights)), strict=True)
    triangles: list[Any] = [np.linalg.qr(np.c_[X, y] * roots[:, None], mode="r") for X, y, roots in tasks]
    return problem.replace(
        Xs=[R[:, :-1] for R in triangles], ys=[R[:, -1] for R in triangles], sample_weight=None
    )


def _round(problem: SplitProblem, factors: Factors, options: SplitOptions) -> Pair:
    """A, B and H in turn, each kept only if it is better; then the closed-form B and balance."""
    accuracy = _MARGIN * options.tol
    for index in range(len(factors)):
        subproblem = block_subproblems(problem, factors)[index]
        x = factors[index]
        if subproblem.gap(x) <= accuracy * subproblem.objective(x):
            continue
        entries = _entries_of_A(subproblem, x) if subproblem.block == "A" else None
        best = np.zeros_like(x)
        if entries is None or entries.any():
            best = subproblem.minimise(
                "cvxpy", entries, tol=accuracy, solver=options.solver, polish=options.polish
            ).x
        factors = subproblem.factors(min(best, x, key=subproblem.objective))
    return problem.penalty.balance(problem.penalty.combine(factors.A, factors.B), factors.H)


def _entries_of_A(subproblem: FitSubproblem, A: Array) -> Mask:
    """Those in blocks that are in use, less the zeros of a smooth lasso that are far from entering."""
    problem = subproblem.problem
    entries = problem.penalty.expand(subproblem.fixed["B"] > 0)
    if problem.p == 1 and isinstance(problem.loss_function, SmoothLoss):
        entries &= (A != 0) | (np.abs(subproblem.gradient(A)) > _NEARLY_ENTERING * problem.lambda1)
    return entries


def _polish(problem: SplitProblem, point: Pair, tol: float) -> Pair:
    """Newton steps until they gain nothing, and no block or topic can be removed with profit."""
    for _ in range(_NEWTON_STEPS):
        before = problem.reduced_value(*point)
        bar = before * (1 + 20 * EPSILON)  # the last step may gain less than rounding shows
        steps = newton_trials(RowExpansion(problem, *point), problem.penalty)
        trials = (problem.penalty.balance(W, best_H(problem, W, H)) for W, H in steps)
        lower = (trial for trial in trials if problem.reduced_value(*trial) <= bar)
        point = _prune(problem, next(lower, point), before, _MARGIN * tol)
        if before - problem.reduced_value(*point) <= _MARGIN * tol * before:
            break
    return point


class _Extrapolation:
    """Anderson's method on the rounds, and longer steps along the recent path, kept only if lower."""

    def __init__(self, problem: SplitProblem) -> None:
        self.problem = problem
        size = problem.n_topics * (problem.n_features + problem.n_tasks)
        self.anderson = Anderson(size, size, _MEMORY, _ANDERSON_RIDGE)
        self.starts: deque[Array] = deque(maxlen=2)  # of the last two rounds

    def improve(self, before: Pair, after: Pair) -> Pair:
        """The lowest point on either line from the end of a round."""
        problem = self.problem
        start, end = (np.vstack([W, H.T]) for W, H in (before, after))
        units = np.repeat(
            [np.abs(part).max() or 1.0 for part in after], [problem.n_features, problem.n_tasks]
        )
        self.starts.append(start)
        targets = self.anderson.propose(end, (end - start) / units[:, None]), 2 * end - self.starts[0]
        trials = [after]
        for target, length in product(targets, _LENGTHS):
            if target is not None:
                W, H = np.split((end + length * (target - end)) * (end != 0), [problem.n_features])
                trials.append(problem.penalty.balance(W, H.T))
        return min(trials, key=lambda trial: problem.reduced_value(*trial))


def _prune(problem: SplitProblem, point: Pair, before: float, tol: float) -> Pair:
    """Zero dying blocks. If the point is within `tol` of the value `before`, also all that do not pay."""
    penalty = problem.penalty
    lowest = problem.reduced_value(*point)
    is_settled = before - lowest <= tol * before
    norms = penalty.masses(point[0]) ** (1 / problem.p)
    removals = list(map(tuple, np.argwhere((norms > 0) & (is_settled | (norms < _DYING * norms.max())))))
    if is_settled:
        removals += [*((..., topic) for topic in range(problem.n_topics)), (...,)]
    for blocks in removals:
        kept = np.ones_like(norms)
        kept[blocks] = 0.0
        trial = penalty.balance(penalty.combine(point[0], kept), point[1])
        value = problem.reduced_value(*trial)
        if value <= lowest:
            point = trial
            lowest = value
    return point
