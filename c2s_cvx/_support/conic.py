"""Running a CVXPY problem on a named conic solver, without believing what the solver says."""

import operator
from collections.abc import Callable
from typing import Any

import cvxpy as cp
import numpy as np
from cvxpy.reductions.chain import Chain
from cvxpy.reductions.solvers.defines import INSTALLED_CONIC_SOLVERS, SOLVER_MAP_CONIC

from c2s_cvx._support import child
from c2s_cvx._support.validation import Array
from c2s_cvx.status import SolverError

DEFAULT_SOLVER = "CLARABEL"

# Each solver's own names for its tolerances and for its iteration limit.
_OPTION_NAMES = {
    "CLARABEL": (("tol_gap_abs", "tol_gap_rel", "tol_feas"), "max_iter", 200),
    "ECOS": (("abstol", "reltol", "feastol"), "max_iters", 200),
    "SCS": (("eps_abs", "eps_rel"), "max_iters", 20_000),
}
_QUICK_ENTRIES = 100_000  # of a cone program's matrices: the default solver needs under a second for these


def solver_name(solver: str | None) -> str:
    """CVXPY's name for an installed conic solver, given in any case. Clarabel unless named."""
    name = DEFAULT_SOLVER if solver is None else str(solver).upper()
    # CVXPY also lists solvers of linear programs, such as HiGHS, which cannot take a norm.
    usable = [
        each for each in INSTALLED_CONIC_SOLVERS if cp.SOC in SOLVER_MAP_CONIC[each].SUPPORTED_CONSTRAINTS
    ]
    if name in usable:
        return name
    if name == "ECOS":
        raise ValueError(
            "solver ECOS is not installed. Run `pip install ecos` (it needs a C compiler where there "
            "is no wheel), or use solver CLARABEL"
        )
    raise ValueError(f"solver must be an installed conic solver ({', '.join(usable)}), not {solver!r}")


def run(
    problem: cp.Problem,
    solver: str,
    accuracy: float = 1e-10,
    max_iter: int | None = None,
    *,
    small_blocks: bool = False,
) -> None:
    """Leave the solver's last point in the problem's variables, or raise `SolverError`.

    The constraints get their `dual_value` and the problem its `status`, `value` and `solution`, as after
    `problem.solve`. `solver` comes from `solver_name`. The point may be poor: judging it is the
    certificate's job. `small_blocks` promises that the solver's factorisation has no large dense part.
    """
    options: dict[str, Any] = {}
    if solver in _OPTION_NAMES:
        tolerances, limit, default_limit = _OPTION_NAMES[solver]
        options = {**dict.fromkeys(tolerances, accuracy), limit: max_iter or default_limit}
    if solver == "CLARABEL":
        options["accept_unknown"] = True  # keep the last point when progress stops
        if small_blocks:  # its supernodal method, which it would choose too soon, takes twice as long there
            options["direct_solve_method"] = "qdldl"
    advice = 'Try another solver, or method="fast"'
    try:
        data, chain, inverses = problem.get_problem_data(solver, solver_opts=options)
        numbers = {name: value for name, value in data.items() if name != cp.settings.PARAM_PROB}
        solution = _interruptibly(_solution, solver, numbers, options, inverses[-1])
    except (cp.SolverError, child.CrashError) as error:
        raise SolverError(f"{solver} failed on this problem ({error}). {advice}") from error
    solution = Chain(reductions=chain.reductions[:-1]).invert(solution, inverses[:-1])
    if solution.status not in cp.settings.ERROR:
        problem.unpack(solution)
    if solution.status not in cp.settings.SOLUTION_PRESENT:
        raise SolverError(f"{solver} returned no point (its status: {solution.status}). {advice}")


def last_iterate(data: dict[str, Any], accuracy: float) -> tuple[str, Array, Array]:
    """Clarabel's status, x and z for a cone program laid out as by `get_problem_data`, however it ended."""
    # A chordal decomposition would leave the dual point on the boundary of its cone.
    settings = dict.fromkeys(_OPTION_NAMES[DEFAULT_SOLVER][0], accuracy) | {
        "chordal_decomposition_enable": False
    }
    try:
        return _interruptibly(_iterate, DEFAULT_SOLVER, data, settings)
    except (cp.SolverError, child.CrashError) as error:
        raise SolverError(f"Clarabel failed on this problem ({error})") from error


def _interruptibly(function: Callable[..., Any], solver: str, data: dict[str, Any], *rest: Any) -> Any:
    """Only the default solver is known to leave Ctrl-C alone, so that it takes effect after a quick solve."""
    is_quick = solver == DEFAULT_SOLVER and _entries(data) <= _QUICK_ENTRIES
    return (operator.call if is_quick else child.call)(function, solver, data, *rest)


def _entries(data: dict[str, Any]) -> int:
    """The size of the system that each iteration factorises. A semidefinite cone adds a dense block."""
    sparse = sum(data[name].nnz for name in (cp.settings.A, cp.settings.P) if name in data)
    return sparse + sum((side * (side + 1) // 2) ** 2 for side in data["dims"].psd)


def _result(solver: str, data: dict[str, Any], options: dict[str, Any]) -> Any:
    """The solver's own result, which cannot be pickled."""
    try:
        return SOLVER_MAP_CONIC[solver].solve_via_data(data, False, False, options, {})
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # a failure in Rust code has no class to import
            raise cp.SolverError(str(error)) from None
        raise


def _solution(solver: str, data: dict[str, Any], options: dict[str, Any], inverse: Any) -> Any:
    solution = SOLVER_MAP_CONIC[solver].invert(_result(solver, data, options), inverse)
    solution.attr.pop(cp.settings.EXTRA_STATS, None)
    return solution


def _iterate(solver: str, data: dict[str, Any], options: dict[str, Any]) -> tuple[str, Array, Array]:
    result = _result(solver, data, options)
    return str(result.status).removeprefix("Almost"), np.array(result.x), np.array(result.z)
