import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.split.blocks import stationarity
from c2s_cvx.split.fast import search
from c2s_cvx.split.start import penalty_scale
from reference import split as printed
from reference.benchmarks.split import AUTHORS
from reference.benchmarks.split_alternation import alternate
from reference.benchmarks.split_workloads import WORKLOADS, draw, objective

seeds = st.integers(0, 2**31)
all_exponents = pytest.mark.parametrize(("p", "q"), [(1, 1), (1, 2), (2, 1), (2, 2)])
both_methods = pytest.mark.parametrize("method", ["fast", "cvxpy"])


def assert_sound(problem, solution):
    """Certified, with a history that never rises and ends at the objective."""
    point, history = (solution.A, solution.B, solution.H), solution.history
    assert solution.status == ("stationary" if solution.Theta.any() else "zero")
    assert solution.objective == pytest.approx(problem.objective(*point), rel=1e-12)
    assert (np.diff(history.objective) <= 0).all()
    assert history.objective[-1] == pytest.approx(solution.objective, rel=1e-9)
    last = (history.loss[-1], history.penalty_A[-1], history.penalty_B[-1], history.penalty_H[-1])
    assert last == pytest.approx(problem.terms(*point), abs=1e-3 * solution.objective)
    assert solution.objective <= problem.null_objective * (1 + 1e-12)


@all_exponents
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@settings(max_examples=15)
@given(seeds)
def test_the_fast_method_ends_stationary(drawn, p, q, loss, seed):
    problem = drawn(seed, p, q, loss)[0]
    solution = c2s.solve(problem)
    assert_sound(problem, solution)
    assert stationarity(problem, solution.A, solution.B, solution.H).largest <= 1e-8


@all_exponents
@pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])
def test_the_alternation_ends_stationary_and_the_fast_method_no_higher(small, p, q, loss):
    problem = small(p + 2 * q, loss, p=p, q=q)
    solutions = [
        c2s.solve(problem, method) for method in (["cvxpy"] if loss == "hinge" else ["cvxpy", "fast"])
    ]
    assert solutions[-1].objective <= solutions[0].objective * (1 + 1e-6)
    for solution in solutions:
        assert_sound(problem, solution)
    point = {name: getattr(solutions[-1], name) for name in "ABH"}
    for name in point:
        moved = {**point, name: printed.best_block(problem, name, **point)}
        assert problem.objective(**moved) >= solutions[-1].objective * (1 - 1e-8)


@both_methods
def test_the_scalar_example(method):
    problem = c2s.SplitProblem([[1.0]], [4.0], [1], 1)
    for start in (None, ([[3.5]], [[1.0]], [[1.0]])):
        assert c2s.solve(problem, method, start=start).objective == pytest.approx(5.525776, abs=1e-6)


@given(seeds, st.integers(1, 6), st.floats(0.1, 4))
def test_singular_value_thresholding_is_reached(seed, topics, weight):
    Y = 2 * np.random.default_rng(seed).standard_normal((6, 4))
    # With every penalty at `weight`, a singular value s costs 3·weight·s^(2/3).
    values = np.linalg.svd(Y, compute_uv=False)
    kept = np.linspace(0, 1, 20_001)[:, None] * values * (np.arange(4) < topics)
    optimum = (np.square(values - kept) + 3 * weight * kept ** (2 / 3)).min(axis=0).sum()
    problem = c2s.SplitProblem(np.eye(6), Y, [6], topics, weight, weight, weight, p=2, q=2)
    assert c2s.solve(problem).objective == pytest.approx(optimum, rel=1e-6)


@pytest.mark.parametrize("name", WORKLOADS)
def test_the_workloads_end_below_the_authors(name):
    instance = WORKLOADS[name](0)
    solution = c2s.solve(c2s.SplitProblem(**vars(instance)))
    assert solution.status == "stationary"
    assert objective(instance, solution.A, solution.B, solution.H) < AUTHORS[name]


@pytest.mark.parametrize("p", [1, 2])
def test_no_start_of_the_plain_alternation_ends_lower(p):
    instance = draw(4, 6, 40, [5, 6, 7], 3, 0.3, (3, 3, 3), p=p)
    best = min(objective(instance, *alternate(instance, start)) for start in range(3))
    assert 0.9 * best < c2s.solve(c2s.SplitProblem(**vars(instance))).objective <= best


@all_exponents
@pytest.mark.parametrize("lost", ["block", "topic", "everything"])
def test_what_a_start_has_lost_comes_back(small, p, q, lost):
    problem = small(1, p=p, q=q)
    best = c2s.solve(problem)
    B, (view, topic) = best.B.copy(), np.unravel_index(best.B.argmax(), best.B.shape)
    B[{"block": (view, topic), "topic": (slice(None), topic), "everything": ...}[lost]] = 0
    assert c2s.solve(problem, start=(best.A, B, best.H)).objective <= best.objective * (1 + 1e-6)


@both_methods
def test_zero_is_reported_as_zero(small, method):
    for problem in (small(lambda1=1e6), small(ys=np.zeros((4, 30))), small(Xs=np.zeros((4, 30, 12)))):
        solution = c2s.solve(problem, method)
        assert solution.status == "zero"
        assert not any(part.any() for part in (solution.A, solution.B, solution.H))


@all_exponents
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_model_vanishes_a_little_above_the_penalty_scale(small, p, q, loss):
    problem = small(loss=loss, p=p, q=q)
    path = c2s.solve_path(problem, penalty_scale(problem) * np.array([10, 0.99]))
    assert [solution.status for solution in path] == ["zero", "stationary"]
    assert path[1].objective < problem.null_objective


@all_exponents
def test_only_the_combined_penalty_matters(small, p, q):
    problem = small(p=p, q=q, lambda1=0.5, lambda2=20, eta=3)
    one, other = c2s.solve(problem), c2s.solve(problem.with_combined_penalty(problem.penalty.combined))
    np.testing.assert_allclose(one.Theta, other.Theta, atol=1e-6)


@both_methods
def test_a_path_matches_single_solves(small, method):
    grid = [(3, 3, 3), (2, 3, 4), (4, 4, 4)]
    for penalties, solution in zip(grid, c2s.solve_path(small(), grid, method=method), strict=True):
        assert solution.objective == pytest.approx(
            c2s.solve(small().with_penalties(*penalties)).objective, rel=1e-6
        )
    with pytest.raises(ValueError, match="entry 1 of the grid"):
        c2s.solve_path(small(), [(1, 1, 1), (1, 1)])


def test_restarts_are_seeded_and_never_worse(small):
    problem = small(2, n_topics=5)
    first, again = (c2s.solve(problem, restarts=4, seed=1) for _ in range(2))
    np.testing.assert_array_equal(first.A, again.A)
    assert first.objective <= c2s.solve(problem).objective


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_working_set_reaches_what_all_features_do(monkeypatch, loss):
    penalties = (10, 10, 10) if loss == "squared" else (0.5, 0.5, 0.5)
    instance = draw(0, 3, 60, [20, 20, 200], 1, 0.3, penalties, signs=loss != "squared")
    problem = c2s.SplitProblem(**vars(instance), loss=loss)
    whole = c2s.solve(problem)
    monkeypatch.setattr(search, "_CHEAP_ENTRIES", 0)
    assert search.FeatureSet(problem).capacity < problem.n_features
    assert_sound(problem, partial := c2s.solve(problem))
    assert partial.objective <= whole.objective * 1.02


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "apg"}, "method must be one of 'fast', 'cvxpy'"),
        ({"tol": 0}, "tol must be"),
        ({"max_iter": 0}, "max_iter must be"),
        ({"restarts": -1}, "restarts must be"),
        ({"solver": "ECOS"}, "solver applies only"),
        ({"method": "cvxpy", "solver": "nonesuch"}, "solver must be an installed"),
        ({"start": (1, 2)}, "start must be"),
        ({"start": (np.ones((2, 2)),) * 3}, "start: A must have shape"),
    ],
)
def test_bad_options_are_named(small, options, message):
    with pytest.raises(ValueError, match=message):
        c2s.solve(small(), **options)


def test_the_hinge_is_sent_to_cvxpy(small):
    with pytest.raises(ValueError, match='Use method="cvxpy"'):
        c2s.solve(small(loss="hinge"))


@pytest.mark.parametrize("p", [1, 2])
def test_nearly_separable_labels_with_tiny_penalties_are_certified_in_few_sweeps(p):
    instance = draw(0, 8, 100, [10] * 4, 4, 0.3, (1e-4,) * 3, signs=True, p=p)
    problem = c2s.SplitProblem(**vars(instance), loss="logistic")
    assert_sound(problem, c2s.solve(problem, restarts=0, max_iter=300))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_conic_solves_alone_reach_what_the_newton_steps_do(small, loss):
    problem = small(loss=loss)
    plain, polished = (c2s.solve(problem, "cvxpy", polish=polish) for polish in (False, True))
    assert_sound(problem, plain)
    assert plain.objective == pytest.approx(polished.objective, rel=1e-6)
    assert polished.iterations < plain.iterations


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize(
    ("method", "loss"), [("fast", "squared"), ("fast", "logistic"), ("cvxpy", "squared"), ("cvxpy", "hinge")]
)
def test_whole_weights_are_repeated_rows(small, method, loss, shared):
    problem, counts = small(1, loss, shared), np.random.default_rng(0).integers(0, 4, (4, 30))
    weighted = problem.replace(sample_weight=list(counts))
    Xs, ys = (
        [np.repeat(part, count, axis=0) for part, count in zip(parts, counts, strict=True)]
        for parts in (problem.Xs, problem.ys)
    )
    repeated, solution = problem.replace(Xs=Xs, ys=ys), c2s.solve(weighted, method, restarts=0)
    assert solution.status == "stationary"
    assert repeated.objective(solution.coefficients) == pytest.approx(solution.objective, rel=1e-12)
    assert stationarity(repeated, solution.A, solution.B, solution.H).largest <= 1e-8
