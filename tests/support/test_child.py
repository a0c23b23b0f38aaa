"""The child process, and the conic solvers that run in it."""

import multiprocessing
import os
import signal
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import cvxpy as cp
import numpy as np
import pytest

from c2s_cvx import SolverError
from c2s_cvx._support import child, conic

pytestmark = pytest.mark.no_cached_kernels
posix = pytest.mark.skipif(os.name != "posix", reason="signals and fork")
SOLVERS = [name for name in ("CLARABEL", "ECOS", "SCS") if name in cp.installed_solvers()]


def test_results_and_errors_come_back_from_one_child():
    first = child.call(os.getpid)
    large = np.arange(1e6)
    assert np.array_equal(child.call(np.negative, large), -large)
    assert child.call(os.write, 1, b"noise") == 5
    with pytest.raises(ValueError, match="invalid literal"):
        child.call(int, "x", base=2)
    assert child.call(os.getpid) == first != os.getpid()


@posix
def test_a_crash_is_an_error_and_the_next_call_works():
    with pytest.raises(child.CrashError, match="signal 11"):
        child.call(signal.raise_signal, signal.SIGSEGV)
    idle = child.call(os.getpid)
    os.kill(idle, signal.SIGKILL)
    os.waitpid(idle, 0)
    assert child.call(abs, -1) == 1


def test_threads_get_their_own_answers():
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(child.call, [abs] * 200, range(0, -200, -1))) == list(range(200))


@posix
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_fork_starts_its_own_child_and_leaves_ours_alone():
    ours = child.call(os.getpid)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(child.call, [os.getpid]).get(timeout=60) != ours
    assert child.call(os.getpid) == ours


@posix
def test_a_busy_child_ends_with_its_parent(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    job = f"import time; pipe = open({str(pipe)!r}, 'w', 1); time.sleep(30); print('survived', file=pipe)"
    code = f"from c2s_cvx._support import child; child.call(exec, {job!r})"
    with subprocess.Popen([sys.executable, "-c", code]) as parent, open(pipe) as output:
        parent.kill()
        assert output.read() == ""


LONG_SOLVE = """
import concurrent.futures, os, signal, sys, threading, cvxpy as cp, numpy as np
from c2s_cvx._support import child, conic
signal.signal(signal.SIGINT, signal.default_int_handler)
solver, place = sys.argv[1:]
X, w = np.random.default_rng(0).normal(size=(2000, 500)), cp.Variable(500)
problem = cp.Problem(cp.Minimize(cp.norm1(X @ w - 1)))
child.call(conic.solver_name, solver)
# A terminal signals the whole group, and `kill` the one process.
timer = threading.Timer(0.2, os.killpg if place == "thread" else os.kill, (os.getpid(), signal.SIGINT))
call = child.call
child.call = lambda *job: timer.start() or call(*job)
try:
    if place == "main":
        conic.run(problem, solver)
    else:
        with concurrent.futures.ThreadPoolExecutor() as pool:
            pool.submit(conic.run, problem, solver).result()
except KeyboardInterrupt:
    print("interrupted; solved:", w.value is not None, "children:", len(child._children))
"""


@posix
@pytest.mark.parametrize(("solver", "place"), [*((name, "main") for name in SOLVERS), ("SCS", "thread")])
def test_an_interrupt_ends_a_conic_solve_and_python_exits_cleanly(solver, place):
    command = [sys.executable, "-c", LONG_SOLVE, solver, place]
    done = subprocess.run(command, capture_output=True, text=True, start_new_session=True)
    assert (done.stdout, done.returncode) == ("interrupted; solved: False children: 0\n", 0), done.stderr


@pytest.mark.parametrize("quick_entries", [0, 10**6])
@pytest.mark.parametrize("solver", SOLVERS)
def test_points_and_duals_are_cvxpys_own(solver, quick_entries, monkeypatch):
    monkeypatch.setattr(conic, "_QUICK_ENTRIES", quick_entries)
    x, total = cp.Variable(2), cp.Parameter()
    constraints = [cp.sum(x) == total, x[0] <= 1]
    problem = cp.Problem(cp.Minimize(cp.sum_squares(x)), constraints)
    for total.value in (4.0, 6.0):
        conic.run(problem, solver)
        rest = total.value - 1
        assert x.value == pytest.approx([1, rest], abs=1e-4)
        assert [each.dual_value for each in constraints] == pytest.approx([-2 * rest, 2 * rest - 2], abs=1e-3)
        assert problem.value == pytest.approx(1 + rest**2)
    with pytest.raises(SolverError, match="infeasible"):
        conic.run(cp.Problem(cp.Minimize(0), [x >= 1, x <= 0]), solver)


@pytest.mark.parametrize("name", ["HIGHS", "SCIPY"])
def test_solvers_of_linear_programs_are_not_offered(name):
    with pytest.raises(ValueError, match="conic solver") as error:
        conic.solver_name(name.lower())
    assert name not in str(error.value)


def test_no_thread_of_the_child_waits_on_standard_input():
    """On Windows, a library that looks at it as it loads would hang."""
    assert os.path.samestat(child.call(os.fstat, 0), os.stat(os.devnull))
