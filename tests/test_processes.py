"""Threads, forks, signals and unusual environments. Each fresh process is a real one."""

import gc
import multiprocessing
import os
import signal
import subprocess
import sys
import textwrap
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import c2s_cvx as c2s
from c2s_cvx._support import threads
from tests.instances import at_fraction, rows

LARGE = at_fraction(*rows(0, 40, (20, 150), 4, 60))  # enough to be split over threads


def python(code, **environment):
    command = [sys.executable, "-c", textwrap.dedent(code)]
    result = subprocess.run(
        command, env=os.environ | environment, capture_output=True, text=True, timeout=170
    )
    assert result.returncode == 0, result.stderr
    return result.stdout


def objective(problem):
    return c2s.solve(problem).objective


def test_threads_change_no_digit_and_blas_gets_its_own_back():
    expected = objective(LARGE)
    with threadpool_limits(2):
        before = threadpool_info()
        assert objective(LARGE) == expected
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(objective, [LARGE] * 6)) == [expected] * 6
        assert threadpool_info() == before


def blas_threads():
    threaded = [each for each in threadpool_info() if each.get("threading_layer") != "disabled"]
    return {each["num_threads"] for each in threaded if each["user_api"] == "blas"}


def test_solves_in_threads_leave_blas_as_they_found_it():
    problem = c2s.datasets.paper_simulation().problem((3e4, 2.5e4, 1e5))
    c2s.solve(problem)
    with threadpool_limits(2):
        with ThreadPoolExecutor(2) as pool:
            list(pool.map(c2s.solve, [problem] * 20))
        assert blas_threads() == {2}


def test_the_last_thread_out_restores_blas_though_another_lowered_it():
    output = python(
        """
        from concurrent.futures import ThreadPoolExecutor
        from c2s_cvx._support.threads import own_threads
        from tests.test_processes import blas_threads
        before = blas_threads()
        (one, first), (other, last) = ((ThreadPoolExecutor(1), own_threads()) for _ in range(2))
        one.submit(first.__enter__).result()
        other.submit(last.__enter__).result()
        one.submit(first.__exit__, None, None, None).result()
        during = other.submit(blas_threads).result()
        other.submit(last.__exit__, None, None, None).result()
        print(during, blas_threads() == before)
        """,
        OPENBLAS_NUM_THREADS="2",
    )
    assert output.strip() == "{1} True"


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_solve_fork_solve():
    with threadpool_limits(2):
        expected = objective(LARGE)
        with multiprocessing.get_context("fork").Pool(1) as pool:
            assert pool.apply_async(objective, [LARGE]).get(timeout=60) == expected


def test_imports_wait_until_they_are_needed():
    heavy = (
        "print(sorted({'cvxpy', 'numba', 'numpy', 'sklearn', 'pandas', 'matplotlib', 'hypothesis'} & "
        "set(sys.modules)))"
    )
    output = python(f"""
        import sys, c2s_cvx, c2s_cvx.cli
        c2s_cvx.cli.main(["solve", "--help"])
        {heavy}
        c2s_cvx.solve(c2s_cvx.HierarchicalProblem([[1.0]], [1.0], [0], [0], (1, 1, 1)))
        {heavy}
    """)
    assert output.splitlines()[-2:] == ["[]", "['numba', 'numpy']"]


@pytest.mark.no_cached_kernels
def test_kernels_stay_in_bounds_with_nowhere_to_cache_them():
    # Limited to its locator for notebooks, numba finds no cache folder, as on a read-only install.
    output = python(
        """
        import numpy as np, c2s_cvx as c2s
        from c2s_cvx.convex.solvers.three_level import task_kernels
        from tests.instances import at_fraction, rows
        shapes = [(1, (1, 2), 1, 1), (5, (1, 12), 7, 2), (70, (2, 9), 2, 2), (17, (600, 700), 1, 2)]
        for shape in [*shapes, (130, (128, 135), 1, 2)]:
            X, y, attribute, user = rows(0, *shape)
            for options in ({}, {"loss": "logistic", "user_ridge": 0.1, "attribute_ridge": 0.1}):
                assert c2s.solve(at_fraction(X, np.sign(y), attribute, user, **options)).status == "optimal"
        import scipy.sparse
        from tests.convex import test_fast as fast
        fast.test_many_attributes_of_few_rows(1)
        fast.test_alternation_alone("three groupings", "squared")
        for stage, design in ("splitting", fast.X), ("coordinate descent", scipy.sparse.csr_array(fast.X)):
            for model in ("four levels", "dirty", "crossed"):
                fast.assert_solved_by(stage, fast.problem_of(fast.MODELS[model], design=design))
        print(task_kernels.evaluate.stats.cache_path)
        """,
        NUMBA_BOUNDSCHECK="1",
        NUMBA_OPT="0",  # the indices are the same, and it compiles sooner
        NUMBA_CACHE_LOCATOR_CLASSES="IPythonCacheLocator",
    )
    assert output.strip() == "None"


@pytest.mark.skipif(not hasattr(signal, "setitimer"), reason="needs interval timers")
@pytest.mark.parametrize("options", [{"tol": 0}, {"method": "apg", "tol": 0}])
def test_an_interrupt_stops_a_solve_and_spoils_nothing(options, request):
    # Python discards an exception raised in a callback of the collector, and Hypothesis installs one.
    gc.disable()
    request.addfinalizer(gc.enable)
    expected = objective(LARGE)
    previous = signal.signal(signal.SIGALRM, signal.default_int_handler)
    try:
        with threadpool_limits(2):
            before = threadpool_info()
            signal.setitimer(signal.ITIMER_REAL, 0.02)
            with pytest.raises(KeyboardInterrupt):
                c2s.solve_path(LARGE, np.outer(np.geomspace(1, 1e-3, 500), LARGE.lambdas), **options)
            assert threadpool_info() == before
    finally:
        signal.setitimer(signal.ITIMER_REAL, 0)
        signal.signal(signal.SIGALRM, previous)
    assert objective(LARGE) == expected


LONG_PIECE = """
import os, signal, sys, threading, time, numpy as np
from c2s_cvx._support.threads import spread
signal.signal(signal.SIGINT, signal.default_int_handler)
caught, released = sys.argv[1] == "caught", threading.Event()
def piece(first, last):
    os.kill(os.getpid(), signal.SIGINT)
    waited_for = not released.wait(30)
    deadline = time.monotonic() + (0.5 if caught else 30)
    while time.monotonic() < deadline:
        np.ones((500, 500)) @ np.ones((500, 500))
    print("waited for" if waited_for else "finished", flush=True)
try:
    spread(piece, [(0, 1)], long=True)
except KeyboardInterrupt:
    released.set()
    if not caught:
        raise
"""


@pytest.mark.skipif(os.name != "posix", reason="sends SIGINT")
@pytest.mark.parametrize(("how", "status", "output"), [("caught", 0, "finished\n"), ("fatal", -2, "")])
def test_an_interrupt_does_not_wait_for_a_long_kernel_and_exit_is_safe(how, status, output):
    done = subprocess.run([sys.executable, "-c", LONG_PIECE, how], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (status, output), done.stderr


@pytest.mark.parametrize(("limit", "expected"), [("", 3), ("2", 2)])
def test_without_a_blas_to_ask_every_core_is_used(monkeypatch, limit, expected):
    monkeypatch.setattr(threads, "_libraries", list)
    monkeypatch.setattr(threads, "_cores", threads._cores.__wrapped__)
    monkeypatch.setattr("joblib.cpu_count", lambda: 3)
    monkeypatch.setenv("VECLIB_MAXIMUM_THREADS", limit)
    together = threading.Barrier(expected, timeout=10)
    with threads.own_threads():
        used = threads.spread(lambda *_: (together.wait(), threading.get_ident())[1], [(0, 1)] * 6)
    assert len(set(used)) == expected
