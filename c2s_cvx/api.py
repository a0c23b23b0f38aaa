"""The entry points that take a problem of any kind. A model's solvers are imported when first used."""

from __future__ import annotations

from collections.abc import Iterable
from functools import cache
from importlib import import_module
from typing import TYPE_CHECKING, Any, overload

from c2s_cvx._support.validation import is_cvxpy_problem

if TYPE_CHECKING:
    import cvxpy as cp

    from c2s_cvx.conic.proof import ConicCertificate
    from c2s_cvx.convex.certificate import Certificate
    from c2s_cvx.convex.paper.problem import HierarchicalProblem, HierarchicalSolution
    from c2s_cvx.convex.problem import Problem
    from c2s_cvx.convex.solution import Solution
    from c2s_cvx.convex.symbolic.model import CvxpyModel
    from c2s_cvx.split.blocks import BlockSolution
    from c2s_cvx.split.problem import SplitProblem
    from c2s_cvx.split.solution import SplitSolution
    from c2s_cvx.split.subproblems import Subproblem

_CONIC = "c2s_cvx.conic.proof"
_MODELS = {"Problem": "convex", "SplitProblem": "split", "Subproblem": "split"}


@cache
def _methods(kind: type) -> Any:
    for base in kind.__mro__:
        if base.__name__ in _MODELS and base.__module__.startswith(f"{__package__}."):
            return import_module(f"c2s_cvx.{_MODELS[base.__name__]}.methods")
    raise ValueError(
        "problem must be a Problem, a HierarchicalProblem, a SplitProblem or a subproblem of c2s_cvx "
        f"(or, to solve it, a cvxpy.Problem), not {kind.__module__.partition('.')[0]}.{kind.__name__}"
    )


@overload
def solve(problem: HierarchicalProblem, method: str = ..., **options: Any) -> HierarchicalSolution: ...
@overload
def solve(problem: Problem, method: str = ..., **options: Any) -> Solution: ...
@overload
def solve(problem: SplitProblem, method: str = ..., **options: Any) -> SplitSolution: ...
@overload
def solve(problem: Subproblem, method: str = ..., **options: Any) -> BlockSolution: ...
@overload
def solve(problem: cp.Problem, method: str = ..., **options: Any) -> ConicCertificate: ...
def solve(problem: Any, method: str = "fast", **options: Any) -> Any:
    """Solve a problem and certify the answer from its raw rows.

    Parameters
    ----------
    problem : Problem, SplitProblem or one of its subproblems, or cvxpy.Problem
        A `cvxpy.Problem` takes only `tol` (default 1e-6) and `atol`, and its variables get the answer.
    method : {"fast", "cvxpy", "apg"}
        Our own solver; a conic solver through CVXPY; or, for a `Problem`, Algorithm 1 of Yang et al.
    tol : float, default 1e-8
        The relative gap to reach.
    max_iter : int, optional
    start : solution or point, optional
        A warm start. Conic solvers take none.
    solver : str, optional
        For "cvxpy": any installed conic solver, by default "CLARABEL". For "fast" on a `Problem`: one inner
        solver, named as in `stages`, to run with nothing after it.
    polish : bool, default True
        For "cvxpy" on a `Problem`: False gives the conic solver's own point, judged as it is.
    accelerate, rho, growth : optional
        For "apg": whether to use momentum, and the paper's ρ0 and η.

    Returns
    -------
    Solution, HierarchicalSolution, SplitSolution or ConicCertificate
        An answer that misses `tol` comes with its true gap and a `ConvergenceWarning`.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.Problem([[1.0]], [3.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> solution = c2s.solve(problem)
    >>> print(solution.status, solution.coefficients["w"].round(3))
    optimal [[2.]]
    """
    methods = import_module(_CONIC) if is_cvxpy_problem(problem) else _methods(problem.__class__)
    return methods.solve(problem, method, **options)


@overload
def certify(problem: Problem, answer: Any, dual: Any = ...) -> Certificate: ...
@overload
def certify(problem: cp.Problem, answer: Any = ..., **options: float) -> ConicCertificate: ...
def certify(problem: Any, answer: Any = None, dual: Any = None, **options: float) -> Any:
    """Bound how far an answer is from the optimum.

    Parameters
    ----------
    problem : Problem or cvxpy.Problem
    answer : Solution or point
        For a `cvxpy.Problem`, as for `check`.
    dual : array of the shape of y, optional
        For a `Problem`: any proposal for ν. It is made feasible here, so the bound holds whoever proposed it.
        The default, the answer's own residual, gives about the square root of the true error: it can prove an
        answer good, but not bad. `check` does both.
    tol, atol : float, optional
        For a `cvxpy.Problem`: the gap to aim for, and how nearly constraints must hold, as for `check`.

    Returns
    -------
    Certificate or ConicCertificate

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.Problem([[1.0]], [3.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> certificate = certify(problem, [2.0])
    >>> certificate.objective, certificate.relative_gap < 1e-12
    (5.0, True)
    """
    if not is_cvxpy_problem(problem):
        return import_module("c2s_cvx.convex.certificate").certify(problem, answer, dual, **options)
    if dual is not None:
        raise ValueError("dual is for a c2s_cvx.Problem. A cvxpy.Problem's is found for you")
    return import_module(_CONIC).certify(problem, answer, **options)


@overload
def solve_path(
    problem: HierarchicalProblem, lambda_grid: Iterable[Any] | None = ..., **options: Any
) -> list[HierarchicalSolution]: ...
@overload
def solve_path(
    problem: Problem, lambda_grid: Iterable[Any] | None = ..., **options: Any
) -> list[Solution]: ...
@overload
def solve_path(problem: SplitProblem, lambda_grid: Iterable[Any], **options: Any) -> list[SplitSolution]: ...
def solve_path(problem: Any, lambda_grid: Iterable[Any] | None = None, **options: Any) -> list[Any]:
    """Solve for each setting of the penalties in turn, each from the last answers. Each is certified.

    Parameters
    ----------
    problem : Problem or SplitProblem
    lambda_grid : iterable, optional
        Mappings from term names to strengths, or numbers if only one term has a penalty. A
        `HierarchicalProblem` and a `SplitProblem` take triples. By default a `Problem` takes 100 geometric
        steps from its `lambda_max` down to 1e-4 of it, or 1e-2 if it has more weights than rows.
    ridges : iterable, optional
        For a `Problem`: the ridges at each point of the grid, in the same form.
    **options
        `method` and the other options of `solve`.

    Returns
    -------
    list of solutions

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.Problem([[1.0]], [3.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> [round(each.objective, 6) for each in c2s.solve_path(problem, [6.0, 2.0])]
    [9.0, 5.0]
    """
    return _methods(problem.__class__).solve_path(problem, lambda_grid, **options)


@overload
def cvxpy_model(problem: HierarchicalProblem) -> Any: ...
@overload
def cvxpy_model(problem: Problem) -> CvxpyModel: ...
@overload
def cvxpy_model(problem: Subproblem) -> Any: ...
def cvxpy_model(problem: Any) -> Any:
    """A convex problem as a `cvxpy.Problem` with its variables, to which you can add constraints.

    Parameters
    ----------
    problem : Problem, or a subproblem of SPLIT

    Returns
    -------
    CvxpyModel
        In the data's own units, so that its value is the objective.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.HierarchicalProblem([[1.0]], [3.0], [0], [0], (2, 9, 9))
    >>> round(float(c2s.cvxpy_model(problem).problem.solve(solver="CLARABEL")), 4)
    5.0
    """
    return _methods(problem.__class__).cvxpy_model(problem)
