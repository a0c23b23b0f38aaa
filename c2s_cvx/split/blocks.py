"""Solving the convex blocks: one alone, all three for a sharp certificate, and in turn for method="cvxpy".

That alternation is exact and monotone, with Newton steps between rounds.
"""

from dataclasses import dataclass, field
from itertools import starmap
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Mask, frozen
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.newton import RowExpansion, is_affordable, newton_trials
from c2s_cvx.split.penalty import Factors, Pair
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import Ending, SplitOptions
from c2s_cvx.split.start import RidgeFits
from c2s_cvx.split.subproblems import (
    BlockAnswer,
    FitSubproblem,
    ScaleSubproblem,
    Subproblem,
    block_subproblems,
)
from c2s_cvx.status import Status

_SOLVE_MARGIN = 0.1  # of `tol`, for a `Problem`: the gap from the raw rows charges other rounding errors
_LENGTHS = 2.0 ** np.arange(-2, 10)  # of an extrapolation: rounds can crawl along one line hundreds of times
_NEWTON_STEPS = 60  # between two rounds. They converge in far fewer, unless the support keeps changing.
_PIECE_ENTRIES, _PIECE_DESIGN = 1_000, 2_400_000  # of A, and of its design: within the conic solvers' limits
_ROUND_MARGIN = 0.01  # of `tol`: the accuracy of the blocks' solves and of the Newton steps


@dataclass(frozen=True, eq=False)
class BlockSolution:
    """The answer `x` to a convex subproblem. `subproblem.gap(other, dual)` judges any other point sharply."""

    status: Status
    objective: float
    gap: float
    relative_gap: float
    lower_bound: float
    x: Array = field(repr=False)
    dual: Array | None = field(repr=False)


class BlockModel(NamedTuple):
    """`problem` minimises a subproblem's objective over `variable`, in the data's own units."""

    problem: Any
    variable: Any


def solve_block(subproblem: Any, x: Array, options: SplitOptions) -> BlockSolution:
    """Solve a subproblem, from x where the method can use a start, and judge the answer on the raw rows."""
    x, dual, exhausted = _answer(subproblem, x, options)
    objective = subproblem.objective(x)
    gap = subproblem.gap(x, dual)
    lower_bound = max(objective - gap, 0.0)
    relative_gap = gap / lower_bound if lower_bound else np.inf if gap else 0.0
    missed = Status.ITERATION_LIMIT if exhausted else Status.STALLED
    status = Status.OPTIMAL if relative_gap <= options.tol else missed
    return BlockSolution(status, objective, gap, relative_gap, lower_bound, x=frozen(x), dual=dual)


def _answer(subproblem: Any, x: Array, options: SplitOptions) -> BlockAnswer:
    if isinstance(subproblem, ScaleSubproblem):
        if options.method == "fast":
            return BlockAnswer(subproblem.minimiser.copy(), None)
        return BlockAnswer(_conic_scales(subproblem, options), None, bool(options.max_iter))
    if options.method == "fast" and subproblem.block == "A":  # its design would be far larger than X
        from c2s_cvx.split.fast.solver import solve_A

        return solve_A(subproblem, x, options.tol, options.max_iter)
    conic = {"solver": options.solver, "polish": options.polish} if options.method == "cvxpy" else {}
    return subproblem.minimise(
        options.method, tol=_SOLVE_MARGIN * options.tol, max_iter=options.max_iter, **conic
    )


def _conic_scales(subproblem: ScaleSubproblem, options: SplitOptions) -> Array:
    """B or ρ given W. Each entry is a problem of its own, solved in units that make both terms equal at 1."""
    import cvxpy as cp

    from c2s_cvx._support import conic

    x = cp.Variable(subproblem.shape)
    model = cp.Problem(cp.Minimize(cp.sum(x**-subproblem.inverse_power + x**subproblem.power)))
    conic.run(model, conic.solver_name(options.solver), max_iter=options.max_iter)
    units = (subproblem.numerators / subproblem.weight) ** (1 / (subproblem.inverse_power + subproblem.power))
    return units * np.maximum(x.value, 0.0)


def block_model(subproblem: Subproblem) -> BlockModel:
    """The subproblem in CVXPY. Its variable has the block's name, shape and sign."""
    import cvxpy as cp

    from c2s_cvx.api import cvxpy_model

    x = cp.Variable(subproblem.shape, name=subproblem.block, nonneg=subproblem.nonnegative)
    if isinstance(subproblem, FitSubproblem):
        model = cvxpy_model(subproblem.as_problem())
        weights = model.variables["x"]
        objective = model.problem.objective.tree_copy({id(weights): cp.reshape(x, weights.shape, "F")})
        return BlockModel(cp.Problem(objective), x)
    assert isinstance(subproblem, ScaleSubproblem)
    used = subproblem.numerators > 0
    objective = subproblem.weight * cp.sum(x**subproblem.power)
    if used.any():
        objective += subproblem.numerators[used] @ x[used] ** -subproblem.inverse_power
    return BlockModel(cp.Problem(cp.Minimize(objective)), x)


def stationarity(
    problem: SplitProblem, A: Any, B: Any, H: Any, tol: float = 1e-11, solver: str | None = None
) -> Stationarity:
    """The sharp certificate of anyone's point: each block is solved, and its dual bounds the gain.

    Parameters
    ----------
    problem : SplitProblem
    A, B, H : arrays
    tol : float
        A block whose gain is proven below this is not solved.
    solver : str, optional
        The conic solver, for the hinge.

    Returns
    -------
    Stationarity

    Examples
    --------
    >>> problem = SplitProblem([[1.0]], [4.0], view_sizes=[1], n_topics=1)
    >>> round(stationarity(problem, [[1.0]], [[1.0]], [[1.0]]).gains["H"], 4)  # from 12 to 10
    0.1667
    """
    is_smooth = isinstance(problem.loss_function, SmoothLoss)
    accuracy = _SOLVE_MARGIN * tol
    options = SplitOptions(tol=accuracy) if is_smooth else SplitOptions("cvxpy", accuracy, solver=solver)
    return certify(problem, A, B, H, lambda block, x: _answer(block, x, options).dual, tol)


class BlockAlternation:
    """What the CVXPY method keeps of one data set between penalties and starts."""

    def __init__(self, problem: SplitProblem) -> None:
        self.fits = RidgeFits(problem)

    def solve(self, problem: SplitProblem, start: Pair | None, options: SplitOptions) -> Ending:
        """The lowest end of the alternation over all starts. Among ties to within `tol`, a certified one."""
        from c2s_cvx._support.conic import solver_name  # it loads CVXPY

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
    earlier = point  # where the round before the last began: single rounds zigzag
    factors = _factors(problem, point)
    history = [problem.terms(factors)]
    for rounds in range(1, options.limit + 1):
        before = sum(history[-1])
        W, H = _round(compressed, factors, options)
        polishes = may_polish and is_affordable(int(np.count_nonzero(W)), H)
        if polishes:
            candidate = _polish(problem, (W, H), tol)
        else:
            candidate = _pruned(problem, _extrapolated(problem, earlier, (W, H)))
        is_settled = polishes or before - problem.reduced_value(*candidate) <= tol * before
        if is_settled:
            candidate = _thinned(problem, candidate)
        terms = problem.terms(_factors(problem, candidate))
        moved = sum(terms) < before
        if moved:
            earlier, point = point, candidate
            factors = _factors(problem, point)
            history.append(terms)
        # A certificate solves the blocks again, so it waits until it has a chance.
        if is_settled or not moved or rounds == options.limit:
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
    accuracy = _ROUND_MARGIN * options.tol
    for index in range(len(factors)):
        subproblem = block_subproblems(problem, factors)[index]
        x = factors[index]
        if subproblem.gap(x) <= accuracy * subproblem.objective(x):
            continue
        for entries in _pieces(subproblem, x):
            answer = subproblem.minimise(
                "cvxpy", entries, x * ~entries, tol=accuracy, solver=options.solver, polish=options.polish
            )
            x = min(answer.x, x, key=subproblem.objective)
        factors = subproblem.factors(x)
    return problem.penalty.balance(problem.penalty.combine(factors.A, factors.B), factors.H)


def _pieces(subproblem: FitSubproblem, x: Array) -> list[Mask]:
    """The entries to solve for. A large A goes in pieces, if Newton steps can follow to join them."""
    problem = subproblem.problem
    entries = subproblem.promising_entries(x)
    n_entries = int(entries.sum())
    is_smooth = isinstance(problem.loss_function, SmoothLoss)
    if subproblem.block != "A" or not is_smooth or not is_affordable(n_entries, subproblem.fixed["H"]):
        return [entries]
    height = _PIECE_ENTRIES if problem.is_least_squares else len(problem.rows.y)  # once rows are merged
    ranks = entries.cumsum().reshape(entries.shape) - 1
    pieces = ranks // min(_PIECE_ENTRIES, 1 + _PIECE_DESIGN // height)
    return [entries & (pieces == piece) for piece in range(pieces.max() + 1)]


def _polish(problem: SplitProblem, point: Pair, tol: float) -> Pair:
    """Newton steps until they gain nothing."""
    for _ in range(_NEWTON_STEPS):
        before = problem.reduced_value(*point)
        bar = before * (1 + 20 * EPSILON)  # the last step may gain less than rounding shows
        steps = newton_trials(RowExpansion(problem, *point), problem.penalty)
        trials = starmap(problem.penalty.balance, steps)
        lower = (trial for trial in trials if problem.reduced_value(*trial) <= bar)
        point = _pruned(problem, next(lower, point))
        if before - problem.reduced_value(*point) <= _ROUND_MARGIN * tol * before:
            break
    return point


def _extrapolated(problem: SplitProblem, earlier: Pair, point: Pair) -> Pair:
    """The lowest point on the line from an earlier one through this one. Zeros stay zero."""
    W, H = point
    step_W, step_H = (W - earlier[0]) * (W != 0), H - earlier[1]
    trials = (problem.penalty.balance(W + length * step_W, H + length * step_H) for length in _LENGTHS)
    return _lowest(problem, point, *trials)


def _pruned(problem: SplitProblem, point: Pair) -> Pair:
    """The point without its dying blocks, if that is no worse."""
    return _lowest(problem, *problem.penalty.pruned(*point, problem.reduced_value(*point)), point)


def _thinned(problem: SplitProblem, point: Pair) -> Pair:
    """The point without each block in turn, and then without all, where that is no worse."""
    penalty = problem.penalty
    masses = penalty.masses(point[0])
    for blocks in (*np.flatnonzero(masses), ...):
        kept = np.ones_like(masses)
        kept.flat[blocks] = 0.0
        point = _lowest(problem, penalty.balance(penalty.combine(point[0], kept), point[1]), point)
    return point


def _lowest(problem: SplitProblem, *points: Pair) -> Pair:
    return min(points, key=lambda point: problem.reduced_value(*point))
