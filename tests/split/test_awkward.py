import multiprocessing
import os
import subprocess
import sys
import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import c2s_cvx as c2s
from reference.benchmarks.split_workloads import draw

both_methods = pytest.mark.parametrize("method", ["fast", "cvxpy"])


@both_methods
@pytest.mark.parametrize(("p", "q"), [(1, 2), (2, 1)])
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-8, 1e8), (1e8, 1.0), (1.0, 1e-8)])
def test_other_units_give_the_same_answer(small, method, p, q, x_unit, y_unit):
    problem = small(p=p, q=q)
    scaled = small(
        Xs=[X * x_unit for X in problem.Xs],
        ys=[y * y_unit for y in problem.ys],
        lambda1=3 * y_unit**2 * (x_unit / y_unit) ** p,
        lambda2=3 * y_unit**2,
        eta=3 * y_unit**2,
        p=p,
        q=q,
    )
    plain, other = c2s.solve(problem), c2s.solve(scaled, method)
    assert other.objective / y_unit**2 == pytest.approx(plain.objective, rel=1e-7)
    np.testing.assert_allclose(
        other.Theta * x_unit / y_unit, plain.Theta, atol=1e-3 * np.abs(plain.Theta).max()
    )


def degenerate(X):
    return np.c_[X[:, :9], X[:, 0], np.ones(len(X)), np.zeros(len(X))]


CHANGES = {
    "column scales": lambda problem: {"Xs": [X * np.logspace(-4, 4, 12) for X in problem.Xs]},
    "offsets": lambda problem: {"Xs": [X + 1e3 for X in problem.Xs]},
    "duplicate, constant and zero columns": lambda problem: {"Xs": [degenerate(X) for X in problem.Xs]},
    "one view": lambda problem: {"view_sizes": [12]},
    "one task": lambda problem: {"Xs": problem.Xs[:1], "ys": problem.ys[:1]},
    "more topics than tasks": lambda problem: {"n_topics": 6},
    "wide": lambda problem: {"Xs": [X[:8] for X in problem.Xs], "ys": [y[:8] for y in problem.ys]},
    "wide and shared": lambda problem: {"Xs": problem.Xs[0][:3], "ys": np.transpose(problem.ys)[:3]},
    "one-row tasks": lambda problem: {"Xs": [X[:1] for X in problem.Xs], "ys": [y[:1] for y in problem.ys]},
    "one feature": lambda problem: {"Xs": [X[:, :1] for X in problem.Xs], "view_sizes": [1]},
    "a one-class task": lambda problem: {"ys": [np.ones(30), *problem.ys[1:]]},
}


@pytest.mark.parametrize("change", CHANGES)
@pytest.mark.parametrize(
    ("method", "loss", "p"),
    [("fast", loss, p) for loss in ("squared", "logistic") for p in (1, 2)] + [("cvxpy", "squared", 1)],
)
def test_awkward_data_is_certified(small, change, method, loss, p):
    problem = small(1, loss, p=p, **CHANGES[change](small(1, loss)))
    solution = c2s.solve(problem, method)
    assert solution.relative_gap <= 1e-8
    assert solution.objective <= problem.null_objective * (1 + 1e-12)


def test_noiseless_targets_with_a_tiny_penalty(small):
    Xs, Theta = small().Xs, c2s.solve(small()).Theta
    problem = small(ys=[X @ theta / 3 for X, theta in zip(Xs, Theta.T, strict=True)]).with_penalties(
        1e-5, 1e-5, 1e-5
    )
    np.testing.assert_allclose(c2s.solve(problem).Theta, Theta, atol=1e-3)


def test_huge_margins_do_not_overflow(small):
    problem = small(loss="logistic")
    start = tuple(10 * np.ones(problem.shape_of(name)) for name in "ABH")
    assert np.abs(problem.fitted(100 * np.ones((12, 2)) @ start[2])).max() > 1000
    solution = c2s.solve(problem, start=start)
    assert solution.status == "stationary"
    assert solution.objective < 0.5 * problem.null_objective


def test_the_order_of_rows_does_not_matter(small):
    problem = small()
    flipped = small(Xs=[X[::-1] for X in problem.Xs], ys=[y[::-1] for y in problem.ys])
    np.testing.assert_allclose(c2s.solve(flipped).Theta, c2s.solve(problem).Theta, atol=1e-6)


@both_methods
def test_an_iteration_limit_of_one_warns_and_leaves_no_state(small, method):
    problem = small()
    before, options = c2s.solve(problem, method), {"polish": False} if method == "cvxpy" else {}
    with pytest.warns(c2s.ConvergenceWarning, match=r"gap is \d\.\d+e.\d+, above tol=1.00e-08") as caught:
        early = c2s.solve(problem, method, max_iter=1, **options)
    assert (early.status, early.iterations, caught[0].filename) == ("iteration_limit", 1, __file__)
    assert early.objective == pytest.approx(problem.objective(early.A, early.B, early.H))
    assert c2s.solve(problem, method).objective == before.objective < early.objective


def objective_of(problem):
    return c2s.solve(problem).objective


@pytest.mark.filterwarnings("ignore:This process .* is multi-threaded")
@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
def test_threads_and_a_fork_give_the_same_answers(small):
    problems = [small(seed) for seed in range(3)] * 2
    serial = list(map(objective_of, problems))
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(objective_of, problems)) == serial
    context = multiprocessing.get_context("fork")
    queue = context.Queue()
    child = context.Process(target=lambda: queue.put(objective_of(problems[0])))
    child.start()
    assert queue.get(timeout=60) == serial[0]
    child.join()


def test_sizes_past_the_limits_are_refused():
    rng = np.random.default_rng(0)
    X, Y = rng.standard_normal((500, 1000)), np.sign(rng.standard_normal((500, 20)))
    for loss in ("squared", "hinge"):
        with pytest.raises(c2s.TooLargeError, match='Use method="fast"'):
            c2s.solve(c2s.SplitProblem(X, Y, [1000], 10, loss=loss), "cvxpy")


def test_very_wide_data_with_p_2_is_solved_in_the_rows_span():
    rng = np.random.default_rng(0)
    problem = c2s.SplitProblem(
        rng.standard_normal((4, 10, 15_000)), rng.standard_normal((4, 10)), [7_500] * 2, p=2
    )
    c2s.solve(problem.replace(Xs=[X[:, :2] for X in problem.Xs], view_sizes=[2]))  # compiles
    tracemalloc.start()
    try:
        assert c2s.solve(problem).status == "stationary"
        assert tracemalloc.get_traced_memory()[1] < 10 * sum(X.nbytes for X in problem.Xs)
    finally:
        tracemalloc.stop()


def test_very_wide_data_needs_no_full_gram_matrix():
    instance = draw(0, 2, 20, [20, 40_000], 1, 0.0, (30, 30, 30))
    assert c2s.solve(c2s.SplitProblem(**vars(instance)), restarts=0).status == "stationary"


def test_kernels_stay_within_their_arrays():
    """Without compilation NumPy checks every index, which is as strict as bounds checking and far quicker."""
    script = (
        "import c2s_cvx as c2s\n"
        "from c2s_cvx.datasets import planted_split\n"
        "data = planted_split(n_tasks=3, n_rows=9, view_sizes=(1, 3, 4), n_topics=3)\n"
        "for p in (1, 2):\n"
        "    print(c2s.solve(data.problem(lambda1=1, lambda2=1, eta=1, p=p), restarts=1).status)\n"
    )
    environment = {**os.environ, "NUMBA_DISABLE_JIT": "1"}
    run = subprocess.run([sys.executable, "-c", script], env=environment, capture_output=True, text=True)
    assert run.stdout.split() == ["stationary"] * 2, run.stderr


def test_split_hinge_does_not_depend_on_the_units_of_the_sample_weights():
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 3))
    y = X @ [1, 2, -1] + random.normal(size=30)
    labels, unit = np.sign(np.c_[y, y + X[:, 0]]), 1e10
    problem = c2s.SplitProblem(
        X, labels, [2, 1], 1, unit, unit, unit, loss="hinge", sample_weight=[unit] * 30
    )
    assert c2s.solve(problem, "cvxpy", max_iter=30).status == "stationary"


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("seed", range(12))
def test_extreme_units_end_in_a_status(seed):
    rng = np.random.default_rng(seed)
    X = rng.standard_normal((3, 8, 4))[:, :, [0, 1, 2, 3, 0]]
    x_unit, y_unit, *penalties = 10 ** rng.uniform(-45, [45, 45, 0, 0, 0])
    problem = c2s.SplitProblem(x_unit * X, y_unit * X.sum(axis=2), [2, 3], 3, *penalties, p=1 + seed % 2)
    solution = c2s.solve(problem, max_iter=60, restarts=0)
    assert solution.objective <= problem.null_objective * (1 + 1e-12)


def test_a_block_whose_design_is_too_large_in_size_is_refused_by_name(small):
    block = small().subproblem("B", A=np.full((12, 2), 1e40), H=np.full((2, 4), 1e40))
    with pytest.raises(c2s.TooLargeError, match="X times the fixed factors"):
        c2s.solve(block)
