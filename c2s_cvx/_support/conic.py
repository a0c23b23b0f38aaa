"""Running a CVXPY problem on a named conic solver, without believing what the solver says."""

import signal
import threading
import warnings
from collections.abc import Callable
from concurrent.futures import Future
from functools import partial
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
_QUICK_SIZE = 50_000  # entries of variables and data: a smaller solve is over in a moment
_ECOS_INTERRUPTED = -4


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
            solve = partial(problem.solve, solver=solver, warm_start=False, **options)
            if solver == "ECOS":
                solve = partial(_solve_by_ecos, problem, options)
            if sum(part.size for part in (*problem.variables(), *problem.constants())) > _QUICK_SIZE:
                _interruptibly(solve)
            else:
                solve()
    except cp.SolverError as error:
        raise SolverError(f"{solver} failed on this problem ({error}). {advice}") from error
    if problem.status not in cp.settings.SOLUTION_PRESENT:
        raise SolverError(f"{solver} returned no point (its status: {problem.status}). {advice}")


def _solve_by_ecos(problem: cp.Problem, options: dict[str, Any]) -> None:
    """ECOS takes Ctrl-C for itself, and `problem.solve` would report that as a failure to be retried."""
    data, chain, inverse = problem.get_problem_data("ECOS")
    result = chain.solve_via_data(problem, data, solver_opts=options)
    if result["info"]["exitFlag"] == _ECOS_INTERRUPTED:
        raise KeyboardInterrupt
    problem.unpack_results(result, chain, inverse)


def _interruptibly(call: Callable[[], Any]) -> Any:
    """Wait for native code that Ctrl-C cannot reach. If interrupted, it finishes unheeded in its thread."""
    future: Future[Any] = Future()

    def work() -> None:
        try:
            future.set_result(call())
        except BaseException as error:
            future.set_exception(error)

    worker = threading.Thread(target=work, daemon=True)
    worker.start()
    handler = (
        signal.getsignal(signal.SIGINT) if threading.current_thread() is threading.main_thread() else None
    )
    while worker.is_alive():
        worker.join(0.02)
        # ECOS installs a handler of its own, and near the optimum it reports an interrupt as success.
        if handler is not None:
            signal.signal(signal.SIGINT, handler)
    return future.result()
