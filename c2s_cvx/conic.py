"""Running a CVXPY problem on a named conic solver, without believing what the solver says."""

import warnings
from typing import Any

import cvxpy as cp
from cvxpy.reductions.solvers.defines import INSTALLED_CONIC_SOLVERS

from c2s_cvx.status import SolverError

# Each solver's own names for its tolerances and for its iteration limit.
_OPTION_NAMES = {
    "CLARABEL": (("tol_gap_abs", "tol_gap_rel", "tol_feas"), "max_iter", 200),
    "ECOS": (("abstol", "reltol", "feastol"), "max_iters", 200),
    "SCS": (("eps_abs", "eps_rel"), "max_iters", 20_000),
}


def solver_name(solver: str | None) -> str:
    """CVXPY's name for an installed conic solver, given in any case. Clarabel unless named."""
    name = "CLARABEL" if solver is None else str(solver).upper()
    if name in INSTALLED_CONIC_SOLVERS:
        return name
    if name == "ECOS":
        raise ValueError(
            "solver ECOS is not installed. Run `pip install ecos` (it needs a C compiler where there "
            "is no wheel), or use solver CLARABEL"
        )
    raise ValueError(
        f"solver must be an installed conic solver ({', '.join(INSTALLED_CONIC_SOLVERS)}), not {solver!r}"
    )


def run(problem: cp.Problem, solver: str, accuracy: float = 1e-10, max_iter: int | None = None) -> None:
    """Leave the solver's last point in the problem's variables, or raise `SolverError`.

    `solver` comes from `solver_name`. The point may be poor: judging it is the certificate's job.
    """
    options: dict[str, Any] = {}
    if solver in _OPTION_NAMES:
        tolerances, limit, default_limit = _OPTION_NAMES[solver]
        options = {**dict.fromkeys(tolerances, accuracy), limit: max_iter or default_limit}
    if solver == "CLARABEL":
        options["accept_unknown"] = True  # keep the last point when progress stops
    advice = 'Try another solver, or method="fast"'
    try:
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "Solution may be inaccurate")
            # A warm start would reuse the options of the previous solve.
            problem.solve(solver=solver, warm_start=False, **options)
    except cp.SolverError as error:
        raise SolverError(f"{solver} failed on this problem ({error}). {advice}") from error
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise SolverError(f"{solver} returned no point (its status: {problem.status}). {advice}")
