"""The entry points that take a problem of either model. Solvers are imported when first used."""

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import Any

_MODELS = {"HierarchicalProblem": "convex", "SplitProblem": "split", "Subproblem": "split"}


@cache
def _methods(kind: type) -> Any:
    for base in kind.__mro__:
        if base.__name__ in _MODELS:
            return import_module(f"c2s_cvx.{_MODELS[base.__name__]}.methods")
    raise ValueError(
        f"problem must be a HierarchicalProblem, a SplitProblem or a subproblem, not {kind.__name__}"
    )


def solve(problem: Any, method: str = "fast", **options: Any) -> Any:
    """Solve a problem and certify the answer from its raw rows.

    `method` is "fast", "cvxpy" or, for the hierarchical model, "apg". Every method takes `tol` (1e-8)
    and `max_iter`; "cvxpy" takes `solver`, and the others a warm `start`. An answer that misses `tol`
    is returned with its true gap and a `ConvergenceWarning`.
    """
    return _methods(problem.__class__).solve(problem, method, **options)


def solve_path(problem: Any, lambda_grid: Iterable[Any], **options: Any) -> list[Any]:
    """Solve for each triple of penalties in turn, each from the last answer, factorising the data once."""
    return _methods(problem.__class__).solve_path(problem, lambda_grid, **options)


def cvxpy_model(problem: Any) -> Any:
    """A convex problem as a `cvxpy.Problem` with its variables, to which you can add constraints."""
    return _methods(problem.__class__).cvxpy_model(problem)
