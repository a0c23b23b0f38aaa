"""Paths, and the working sets that they and single solves share."""

import tracemalloc

import numpy as np
import pytest
import scipy.sparse

import c2s_cvx as c2s
from c2s_cvx.convex.certificate import screening
from c2s_cvx.convex.solvers import working_set
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2

T = c2s.Term
RANDOM = np.random.default_rng(0)
N, D = 60, 240
# Neighbouring columns are alike and their weights cancel, so features enter that looked far from it.
X = np.c_[np.ones(N), RANDOM.standard_normal((N, D - 1)).cumsum(axis=1) / np.sqrt(np.arange(1, D))]
X[:, 1::2] = RANDOM.standard_normal((N, D // 2))
GROUP = np.arange(N) % 3
Y = 3 + 4 * (X[:, 20] - X[:, 24]) + X[:, 7] * GROUP + X[:, 101] + 0.3 * RANDOM.standard_normal(N)
UNEVEN = RANDOM.uniform(0.5, 2, D)
MODELS = {
    "lasso": {"w": T(L1(1.0))},
    "a free intercept": {"intercept": T(features=[0]), "w": T(L1(1.0), features=range(D - 1, 0, -1))},
    "weights, scales and signs": {
        "w": T(L1(1.0, UNEVEN * (np.arange(D) > 0)), scales=UNEVEN, nonnegative=True)
    },
    "ridges": {"w": T(L1(1.0), ridge=UNEVEN * (np.arange(D) % 2))},
    "blocks beside a lasso": {"b": T(BlockL2(1.0, np.arange(D) % 48, UNEVEN[:48])), "w": T(L1(1.0))},
    "dirty": {"shared": T(FeatureMax(1.0), by=GROUP), "own": T(L1(1.0), by=GROUP)},
    "few grouped features": {
        "w": T(FeatureL2(1.0), by=GROUP),
        "u": T(GroupL2(1.0), by=GROUP, features=[0, 7]),
    },
}
LASSO = c2s.Problem(X, Y, MODELS["lasso"])


@pytest.fixture(autouse=True)
def small_working_sets(monkeypatch):
    """Sets that hold only what is sure to enter, so that they often prove too small."""
    monkeypatch.setattr(working_set, "_DENSE_GAIN", 4)
    monkeypatch.setattr(working_set, "_SPARSE_GAIN", 4)
    monkeypatch.setattr(working_set, "_NEARLY_ACTIVE", 1.0)
    monkeypatch.setattr(working_set, "_FORECAST_ACTIVE", 1.0)


def grid(problem, count=25):
    levels = problem.lambda_max()
    return [{name: share * level for name, level in levels.items()} for share in np.geomspace(1, 0.03, count)]


def assert_certified_on_all_features(solution):
    again = c2s.certify(solution.problem, solution, solution.dual)
    assert solution.status == "optimal" and again.relative_gap <= 1.01e-8
    assert again.objective == pytest.approx(solution.objective, rel=1e-12)


@pytest.mark.parametrize("model", MODELS)
def test_every_point_is_certified_on_all_features(model):
    problem = c2s.Problem(X, Y, MODELS[model])
    path = c2s.solve_path(problem, grid(problem))
    for solution in [*path, c2s.solve(path[-1].problem)]:
        assert_certified_on_all_features(solution)


@pytest.mark.parametrize(
    ("design", "targets", "options"),
    [
        (scipy.sparse.csr_array(X * (np.abs(X) > 0.8)), Y, {"sample_weight": UNEVEN[:N]}),
        (X, np.sign(Y - 3), {"loss": "logistic", "offset": X[:, 9]}),
        (X, np.c_[Y, Y[::-1], -Y], {}),
    ],
    ids=["sparse and weighted", "logistic with an offset", "matrix Y"],
)
def test_other_rows_and_targets(design, targets, options):
    problem = c2s.Problem(design, targets, {"i": T(features=[0]), "w": T(FeatureL2(1.0))}, **options)
    for solution in c2s.solve_path(problem, grid(problem, 12)):
        assert_certified_on_all_features(solution)


def test_a_path_takes_few_products_with_the_whole_x(monkeypatch):
    monkeypatch.undo()
    calls, original = [], screening.Screen.levels
    monkeypatch.setattr(screening.Screen, "levels", lambda *a: calls.append(1) or original(*a))
    c2s.solve_path(LASSO, grid(LASSO, 60))
    assert 0 < len(calls) < 20


def test_a_feature_within_rounding_of_its_strength_is_not_left_out():
    problem = c2s.Problem([[1.0]] * 3, np.zeros(3), {"w": T(L1(1.0))})
    dual = np.array([2.0**60, 2.0, -(2.0**60)])  # its sum is 2, and rounds to 0
    for proposal, distance in ((dual, 0.0), (np.zeros(3), 1.0)):
        for count in (1, 2):  # several are multiplied in single precision
            for levels in screening.Screen(problem).levels([proposal] * count, [distance] * count):
                assert levels["w"][0] > 2


@pytest.mark.parametrize("units", [1e-150, 1e-30, 1.0, 1e45])
@pytest.mark.parametrize("outputs", [1, 3])
def test_levels_in_single_precision_are_bounds_and_sharp(units, outputs):
    random = np.random.default_rng(1)
    design = X * units * 10.0 ** random.uniform(-3, 0, D)
    duals = random.standard_normal((4, N, outputs)) * 10.0 ** random.uniform(-40, 40, (4, 1, 1))
    problem = c2s.Problem(design, duals[0], {"w": T(FeatureL2(1.0, UNEVEN), scales=UNEVEN[::-1])})
    found = screening.Screen(problem).levels([dual.ravel() for dual in duals], [0.0] * 4)
    for dual, levels in zip(duals, found, strict=True):
        factors = units * UNEVEN[::-1] / UNEVEN
        exact = np.linalg.norm((design / units).T @ dual, axis=1) * factors
        largest = np.linalg.norm(design / units, axis=0) * np.linalg.norm(dual) * factors
        assert (levels["w"] >= exact).all()
        assert units < 1e-140 or (levels["w"] <= exact + 1e-4 * largest).all()


def test_an_iteration_limit_holds_across_working_sets():
    problem = LASSO.replace(strengths={"w": 1.0})
    with pytest.warns(c2s.ConvergenceWarning):
        solution = c2s.solve(problem, max_iter=2)
    assert (solution.status, solution.iterations) == ("iteration_limit", 2)
    assert solution.lower_bound <= c2s.solve(problem).objective < solution.objective


@pytest.mark.parametrize(("width", "last"), [(8, 1e-4), (D, 1e-2)])
def test_the_default_grid_is_glmnets(width, last):
    problem = c2s.Problem(X[:, :width], Y, {"a": T(L1(1.0)), "b": T(FeatureL2(5.0), by=GROUP, features=[0])})
    path = c2s.solve_path(problem, tol=1e-6)
    assert len(path) == 100 and {each.status for each in path} == {"optimal"}
    assert path[0].problem.strengths == problem.lambda_max()
    assert path[-1].problem.strengths == pytest.approx({k: last * v for k, v in problem.lambda_max().items()})


@pytest.mark.parametrize("ridges", [[4.5, 0.0, 0.5], [{"w": 4.5}, {"w": 0}, {"w": 0.5}]])
def test_the_elastic_nets_path(ridges):
    path = c2s.solve_path(LASSO, np.array([90.0, 30.0, 10.0]), ridges=ridges)
    for solution, strength, ridge in zip(path, (90, 30, 10), (4.5, 0, 0.5), strict=True):
        alone = c2s.solve(LASSO.with_terms({"w": T(L1(strength), ridge=ridge)}), solver="newton")
        assert solution.objective == pytest.approx(alone.objective, rel=2e-8)


def test_a_path_moves_the_three_level_solvers_ridge():
    problem = c2s.HierarchicalProblem(X[:, :5], Y, GROUP, np.arange(N) % 6, (3, 3, 3))
    path = c2s.solve_path(problem, [(3, 3, 3)] * 2, ridges=[{"U": 9.0}, {"U": 0.1}], solver="three-level")
    assert [each.problem.user_ridge for each in path] == [9.0, 0.1] and path[1].objective < path[0].objective


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"lambda_grid": [1.0, np.nan]}, r"lambda_grid\[1\]: term 'w': strength"),
        ({"lambda_grid": [[1.0, 2.0]]}, r"lambda_grid\[0\]: strengths must be a dictionary"),
        ({"lambda_grid": 3.0}, "lambda_grid must be a list"),
        ({"lambda_grid": [2.0, 1.0], "ridges": [1.0]}, "ridges has 1 entries, but the grid has 2"),
        ({"lambda_grid": [2.0], "ridges": [{"w": -1}]}, r"ridges\[0\]: term 'w': ridge"),
        ({"lambda_grid": [2.0], "ridges": [{"v": 1}]}, r"ridges\[0\]: a term in ridges"),
    ],
)
def test_a_bad_grid_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        c2s.solve_path(LASSO, **arguments)


def test_a_plain_number_needs_one_penalty():
    with pytest.raises(ValueError, match=r"lambda_grid\[0\]: strengths must be a dictionary"):
        c2s.solve_path(c2s.Problem(X, Y, MODELS["dirty"]), [1.0])


def test_a_matrix_y_does_not_repeat_a_wide_x():
    design = RANDOM.standard_normal((100, 3000))
    targets = design[:, :3] @ RANDOM.standard_normal((3, 40)) + 0.1 * RANDOM.standard_normal((100, 40))
    problem = c2s.Problem(design, targets, {"w": T(FeatureL2(1.0))})
    strengths = grid(problem, 6)[:3]
    c2s.solve_path(problem, strengths)
    tracemalloc.start()
    try:
        c2s.solve_path(problem, strengths)
        assert tracemalloc.get_traced_memory()[1] < 10 * design.nbytes
    finally:
        tracemalloc.stop()
