"""Running a CVXPY problem on a named conic solver, without believing what the solver says."""

from typing import Any

import cvxpy as cp
from cvxpy.reductions.chain import Chain
from cvxpy.reductions.solvers.defines import INSTALLED_CONIC_SOLVERS, SOLVER_MAP_CONIC
from cvxpy.reductions.solvers.solving_chain import SolvingChain

from c2s_cvx._support import child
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
        job = chain.solver, numbers, options, inverses[-1]
        # Only the default solver is known to leave Ctrl-C alone, so that it takes effect afterwards.
        quick = solver == DEFAULT_SOLVER and _entries(data) <= _QUICK_ENTRIES
        solution = _solve(*job) if quick else child.call(_solve, *job)
    except (cp.SolverError, child.CrashError) as error:
        raise SolverError(f"{solver} failed on this problem ({error}). {advice}") from error
    solution = Chain(reductions=chain.reductions[:-1]).invert(solution, inverses[:-1])
    if solution.status not in cp.settings.ERROR:
        problem.unpack(solution)
    if solution.status not in cp.settings.SOLUTION_PRESENT:
        raise SolverError(f"{solver} returned no point (its status: {solution.status}). {advice}")


def _entries(data: dict[str, Any]) -> int:
    """The size of the system that each iteration factorises. A semidefinite cone adds a dense block."""
    sparse = sum(data[name].nnz for name in (cp.settings.A, cp.settings.P) if name in data)
    return sparse + sum((side * (side + 1) // 2) ** 2 for side in data["dims"].psd)


def _solve(interface: Any, data: dict[str, Any], options: dict[str, Any], inverse: Any) -> Any:
    """The cone program's solution. Unlike a solver's own result, it can be pickled."""
    try:
        result = SolvingChain(reductions=[interface]).solve_via_data(
            cp.Problem(cp.Minimize(0)), data, solver_opts=options
        )
    except BaseException as error:
        if type(error).__name__ == "PanicException":  # a failure in Rust code has no class to import
            raise cp.SolverError(str(error)) from None
        raise
    solution = interface.invert(result, inverse)
    solution.attr.pop(cp.settings.EXTRA_STATS, None)
    return solution
