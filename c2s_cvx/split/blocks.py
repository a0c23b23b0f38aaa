"""`solve` and `cvxpy_model` for the convex subproblems, and the sharp certificate that solving them gives."""

from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.losses import SmoothLoss
from c2s_cvx.split.certificate import Stationarity, certify
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import SplitOptions
from c2s_cvx.split.subproblems import BlockAnswer, FitSubproblem, ScaleSubproblem, Subproblem
from c2s_cvx.status import Status

_MARGIN = 0.1  # of `tol`, for a `Problem`'s solve: the gap from the raw rows charges other rounding errors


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
    return subproblem.minimise(options.method, tol=_MARGIN * options.tol, max_iter=options.max_iter, **conic)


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
    accuracy = _MARGIN * tol
    options = SplitOptions(tol=accuracy) if is_smooth else SplitOptions("cvxpy", accuracy, solver=solver)
    return certify(problem, A, B, H, lambda block, x: _answer(block, x, options).dual, tol)
