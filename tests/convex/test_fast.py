"""Each of the fast method's solvers on its own: a fault in one would otherwise be covered by the next."""

import pickle
import warnings
from collections import defaultdict

import numpy as np
import pytest
import scipy.sparse
from hypothesis import Phase, given, settings, strategies

import c2s_cvx as c2s
from c2s_cvx.convex.certificate import certify_point
from c2s_cvx.convex.solution import Outcome
from c2s_cvx.convex.solvers import easier, grams
from c2s_cvx.convex.solvers.coordinate.descent import CoordinateDescent
from c2s_cvx.convex.solvers.fast import INNER_SOLVERS, FastSolver
from c2s_cvx.convex.solvers.newton import jacobian, system
from c2s_cvx.convex.solvers.splitting import least_squares
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear
from c2s_cvx.testing.strategies import problems
from reference.benchmarks import ordinary_workloads
from tests.instances import assert_agrees_with_oracle, oracle_optimum

T = c2s.Term
RANDOM = np.random.default_rng(0)
N, D = 400, 8
X = np.c_[np.ones(N), RANDOM.standard_normal((N, D - 1)) * (RANDOM.random((N, D - 1)) < 0.6)]
# Users have from one row to dozens, so groups are both shorter and taller than X is wide.
USER = np.unique((40 * RANDOM.random(N) ** 3).astype(int), return_inverse=True)[1]
SCHOOL, ITEM = USER // 2, RANDOM.integers(7, size=N)
REGION = SCHOOL % 3
SIGNAL = X[:, :3].sum(axis=1) / 2 + RANDOM.standard_normal(40)[USER] * X[:, 1] / 2 + 0.3 * REGION
Y = SIGNAL + RANDOM.standard_normal(N)
TARGETS = {
    "squared": Y,
    "huber": Y,
    "logistic": np.sign(Y - 1),
    "poisson": RANDOM.poisson(np.exp(SIGNAL / 2)),
}
WEIGHTS, SCALES = RANDOM.random(N) * (RANDOM.random(N) < 0.9) * 2, np.linspace(0.5, 2, D)
STAMPED = np.c_[X[:, :3], 1.7e15 + 3e13 * np.linspace(0, 1, N)]  # a raw time in microseconds
INTERCEPT = T(features=[0])

MODELS = {
    "four levels": {
        "common": T(L1(2.0, np.arange(D))),
        "region": T(FeatureL2(3.0), by=REGION, nonnegative=True),
        "school": T(FeatureL2(3.0), by=SCHOOL, features=[3, 1, 0], ridge=[0, 1, 2]),
        "user": T(GroupL2(2.0), by=USER, scales=SCALES),
    },
    "dirty": {"shared": T(FeatureMax(9.0), by=REGION), "own": T(L1(4.0), by=REGION)},
    "low rank": {"intercept": INTERCEPT, "shared": T(Nuclear(8.0), by=SCHOOL, ridge=0.1)},
    "group lasso": {"intercept": INTERCEPT, "w": T(BlockL2(15.0, np.arange(D) // 2, [0.5, 1, 2, 1]))},
    "crossed": {"common": T(L1(3.0)), "user": T(GroupL2(3.0), by=USER), "item": T(L1(3.0), by=ITEM)},
    "one grouping in two orders": {"a": T(FeatureL2(6.0), by=SCHOOL), "b": T(GroupL2(3.0), by=-SCHOOL)},
    "signed groups": {
        "school": T(
            GroupL2(2.0, np.arange(20) % 4 + 1), by=SCHOOL, nonnegative=True, scales=SCALES, ridge=0.2
        ),
        "blocks": T(BlockL2(5.0, np.arange(D) % 3, [0, 1, 2]), by=REGION),
    },
    "mixed": {
        "fixed": T(),
        "user": T(by=USER, features=[0, 1], ridge=[0.5, 2]),
        "item": T(by=ITEM, features=[0], ridge=1.0),
    },
}
ALTERNATING = {
    "nothing in common": {"user": T(GroupL2(3.0), by=USER), "item": T(GroupL2(5.0), by=ITEM)},
    "three groupings": {
        "intercept": INTERCEPT,
        "user": T(GroupL2(2.0), by=USER, scales=SCALES, ridge=0.3),
        "common": T(L1(2.0), features=[4, 1, 2], nonnegative=True, ridge=[0, 1, 2], scales=[1, 2, 3]),
        "item": T(GroupL2(2.0, np.arange(1, 8)), by=ITEM),
        "day": T(GroupL2(4.0), by=np.arange(N) % 5, scales=SCALES[::-1]),
    },
}
THREE_LEVELS = {
    "free intercept": {
        "intercept": INTERCEPT,
        "U": T(GroupL2(2.0), by=USER),  # its groups are not sorted by region
        "theta": T(L1(6.0)),
        "P": T(FeatureL2(4.0), by=REGION),
    },
    "weights, ridges and scales": {
        "theta": T(L1(2.0, np.arange(D)), ridge=np.arange(D) * 3.0, scales=SCALES[::-1]),
        "P": T(FeatureL2(3.0, [1, 2, 0.5]), by=REGION, features=[4, 0, 1], ridge=[0, 1, 2]),
        "U": T(GroupL2(2.0), by=USER, ridge=0.3, scales=SCALES),
    },
    "no attributes": {
        "U": T(GroupL2(2.0), by=USER),
        "theta": T(L1(6.0)),
        "intercept": T(L1(1.0), features=[0]),
    },
    "a free row of P": {
        "theta": T(L1(3.0)),
        "P": T(FeatureL2(2.0, [0] + [1] * (D - 1)), by=np.minimum(SCHOOL, 5)),
        "U": T(GroupL2(2.0), by=USER),
    },
}


def problem_of(terms, loss="squared", design=X):
    return c2s.Problem(design, TARGETS[loss], terms, loss=loss, sample_weight=WEIGHTS)


def assert_solved_by(stage, problem):
    solution = c2s.solve(problem, solver=stage)
    assert (solution.status, solution.stages) == ("optimal", (stage,))
    return solution


@settings(max_examples=60)
@given(problems(losses=list(TARGETS)))
def test_any_terms_are_certified_and_agree_with_cvxpy(problem):
    solution, conic = c2s.solve(problem), c2s.solve(problem, method="cvxpy")
    assert solution.status == "optimal" and solution.relative_gap <= 1e-8
    assert solution.objective == pytest.approx(conic.objective, rel=2e-8, abs=0)


@pytest.mark.parametrize("example", [None, THREE_LEVELS["free intercept"], ALTERNATING["three groupings"]])
def test_drawn_problems_go_through_every_solver_that_takes_them(example):
    like, statuses = example and problem_of(example), defaultdict(list)

    @settings(max_examples=12 if example else 40, phases=[Phase.generate])  # shrinking would take minutes
    @given(strategies.data())
    def examine(data):
        loss = data.draw(strategies.sampled_from(list(TARGETS)))
        # Only Newton's method is indifferent to conditioning; the others hand over to it.
        problem = data.draw(problems(like, loss=loss, condition_orders=0, min_fraction=0.01))
        optimum = oracle_optimum(problem)
        for name, kind in INNER_SOLVERS.items():
            if not all(term.removed for term in problem.terms.values()) and kind().take(problem):
                with warnings.catch_warnings(action="ignore", category=c2s.ConvergenceWarning):
                    solution = c2s.solve(problem, solver=name)
                statuses[name] += [solution.status] * bool(solution.iterations)
                assert solution.lower_bound <= optimum * (1 + 1e-11)
                if solution.status == "optimal" or name == "newton":
                    assert_agrees_with_oracle(solution, optimum)

    examine()
    special = ["three-level" if "U" in example else "alternation"] if example else []
    for name in ["splitting", "coordinate descent", "newton", *special]:
        # Blocks in turn crawl on one draw in a hundred, where a free term overlaps another on few rows.
        crawls = name in ("coordinate descent", "alternation")
        assert statuses[name].count("optimal") >= max(5, len(statuses[name]) - crawls), name


@pytest.mark.parametrize("solver", ["three-level", "alternation"])
def test_a_solver_refuses_what_it_cannot_take(solver):
    with pytest.raises(ValueError, match=f"solver '{solver}' cannot take this problem. It takes a dense X"):
        c2s.solve(problem_of(MODELS["dirty"]), solver=solver)


def test_a_chosen_solver_has_no_other_after_it():
    problem = problem_of({"W": T(Nuclear(3.0), by=ITEM)}, design=STAMPED)
    with pytest.warns(c2s.ConvergenceWarning):
        assert c2s.solve(problem, solver="splitting").stages == ("splitting",)


def test_the_default_solver_is_the_one_that_suits():
    assert c2s.solve(problem_of(MODELS["crossed"])).stages == ("splitting",)
    assert c2s.solve(problem_of(THREE_LEVELS["free intercept"])).stages == ("three-level",)
    assert c2s.solve(problem_of(ALTERNATING["three groupings"])).stages == ("alternation",)
    small_border = {"user": T(GroupL2(2.0), by=USER), "item": T(GroupL2(2.0), by=ITEM % 3)}
    assert c2s.solve(problem_of(small_border)).stages == ("splitting",)
    assert_solved_by("alternation", problem_of(small_border))


@pytest.mark.parametrize(
    "case",
    [
        ("Nuclear", "squared", False, False, True, 20_000, 1e-4, 527120),
        ("L1", "poisson", True, False, False, 50_000, 1e-4, 667441),
        ("FeatureMax", "huber", False, True, False, 2000, 1e-2, 267272),
    ],
    ids=["uneven singular values", "a flat valley between terms", "mostly outliers"],
)
def test_the_splitting_finishes_ordinary_problems(case):
    solution = c2s.solve(ordinary_workloads.problem(*case))
    assert (solution.status, solution.stages) == ("optimal", ("splitting",))


def test_coordinate_descent_returns_to_the_columns_that_still_move(monkeypatch):
    pairs = [[[1.0, 1.0], [angle, -angle]] for angle in np.geomspace(0.05, 0.3, 20)]
    design = scipy.sparse.block_diag([*pairs, scipy.sparse.eye_array(4000)], format="csr")
    problem = c2s.Problem(design, design @ np.r_[1:41, np.zeros(4000)], {"w": T(L1(0.01))})
    sweeps, sweep = [], CoordinateDescent.sweep
    monkeypatch.setattr(CoordinateDescent, "sweep", lambda *arguments: sweeps.append(1) or sweep(*arguments))
    outcome = FastSolver("coordinate descent")(problem, 1e-8, None, None)
    assert outcome.certificate.relative_gap <= 1e-8 and len(sweeps) < 30


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("model", MODELS)
def test_splitting_alone(model, loss):
    assert_solved_by("splitting", problem_of(MODELS[model], loss))


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("model", ["crossed", "mixed"])
def test_splitting_where_the_border_is_too_large(model, loss, monkeypatch):
    problem = problem_of(MODELS[model], loss)
    assert least_squares.least_squares_for(problem) is least_squares.Bordered
    monkeypatch.setattr(least_squares, "_BORDER_WORK", -np.inf)
    assert least_squares.least_squares_for(problem) is least_squares.Trees
    assert_solved_by("splitting", problem)


@pytest.mark.parametrize("solver", INNER_SOLVERS)
@pytest.mark.parametrize("loss", TARGETS)
def test_every_solver_takes_an_offset_and_a_matrix_y(solver, loss):
    terms = ALTERNATING["nothing in common"] if solver == "alternation" else THREE_LEVELS["no attributes"]
    targets, offset = np.c_[TARGETS[loss], TARGETS[loss][::-1]], np.c_[SIGNAL, -SIGNAL] / 4
    if solver in ("three-level", "alternation"):  # their common weights are one group, so one output
        targets, offset = targets[:, 0], offset[:, 0]
    problem = c2s.Problem(X, targets, terms, loss=loss, offset=offset)
    solution = assert_solved_by(solver, problem)
    assert solution.objective == pytest.approx(problem.objective(solution), rel=1e-12)
    assert solution.objective != pytest.approx(c2s.solve(problem.replace(offset=None)).objective, rel=1e-4)


EASED = {
    "offset": lambda: c2s.Problem(X, Y + 2.0**30, MODELS["group lasso"]),
    "refit": lambda: c2s.Problem(X, Y, {"w": T()}),
    "negligible penalties dropped": lambda: problem_of({"W": T(Nuclear(3.0), by=ITEM)}, design=STAMPED),
    "huge columns penalised": lambda: problem_of({"w": T(L1(3.0))}, design=STAMPED),
    "newton again": lambda: problem_of(MODELS["dirty"], "logistic"),
    "newton from zero": lambda: problem_of(MODELS["dirty"]),
}


@pytest.mark.parametrize("name", EASED | easier.EASIER_PROBLEMS)
def test_each_easier_problem_alone(name, monkeypatch):
    monkeypatch.setattr(easier, "EASIER_PROBLEMS", {name: easier.EASIER_PROBLEMS[name]})
    problem = EASED[name]()
    point = {term: W + 1e100 * (name == "newton from zero") for term, W in problem.zeros().items()}
    poor = Outcome(point, certify_point(problem, point), [0.0])
    assert poor.certificate.relative_gap > 1e-3
    outcome = easier.rescue(FastSolver, problem, poor, 1e-8)
    assert outcome.stages[0] == name
    assert c2s.certify(problem, outcome.point, outcome.certificate.dual).relative_gap <= 1e-8


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("model", ALTERNATING)
def test_alternation_alone(model, loss):
    problem = problem_of(ALTERNATING[model], loss)
    solution = assert_solved_by("alternation", problem)
    # Further looks at the raw rows would make up for sweeps that solve the wrong model.
    assert loss != "squared" or solution.iterations <= 3
    path = c2s.solve_path(problem, [{"user": each} for each in (30.0, 1.0, 5.0)], solver="alternation")
    assert {solution.status for solution in path} == {"optimal"}


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("model", MODELS)
def test_coordinate_descent_alone(model, loss):
    assert_solved_by("coordinate descent", problem_of(MODELS[model], loss, scipy.sparse.csr_array(X)))


@pytest.mark.parametrize("loss", TARGETS)
@pytest.mark.parametrize("model", THREE_LEVELS)
def test_the_tuned_solver_takes_any_terms_of_its_shape(model, loss):
    problem = problem_of(THREE_LEVELS[model], loss)
    solution = assert_solved_by("three-level", problem)
    assert c2s.solve(problem, start=solution).history[0] == pytest.approx(solution.objective, rel=1e-8)


@pytest.mark.parametrize("model", ["four levels", "dirty", "crossed"])
def test_newton_through_a_sparse_factorisation(model, monkeypatch):
    monkeypatch.setattr(system, "_DENSE_WORK", 0)
    problem = problem_of(MODELS[model])
    solution = c2s.solve(problem, solver="newton", max_iter=12)
    assert solution.status == "optimal"
    assert solution.objective == pytest.approx(c2s.solve(problem).objective, rel=2e-8)


@pytest.mark.parametrize("rows", [1, 2])
def test_many_attributes_of_few_rows(rows):
    random, group = np.random.default_rng(2), np.arange(120) // rows
    design = random.standard_normal((120, 90))
    y = (design[:, :20] * random.standard_normal((120, 20))[group]).sum(axis=1)
    problem = c2s.HierarchicalProblem(design, y, group, group, (20.0, 8.0, 60.0))
    assert assert_solved_by("three-level", problem).P.any(axis=1).sum() > 10


def test_a_large_matrix_of_low_rank():
    random, task = np.random.default_rng(1), np.arange(1500) % 30
    design = random.standard_normal((1500, 30))
    y = design[:, 0] * random.standard_normal(30)[task] + design[:, 1] + 0.1 * random.standard_normal(1500)
    solution = c2s.solve(c2s.Problem(design, y, {"W": T(Nuclear(150.0), by=task)}))
    assert (solution.status, solution.stages) == ("optimal", ("splitting",))
    assert np.linalg.matrix_rank(solution.coefficients["W"]) == 2


@pytest.mark.parametrize("model", ["four levels", "crossed", "low rank"])
@pytest.mark.parametrize(
    ("design", "share"),
    [
        (X * 1e8, 1e-2),
        (X * 1e-8, 1e-6),
        (X * np.logspace(-3, 3, D), 1e-4),
        (X + 1e3 * (np.arange(D) % 2), 1e-4),
        (np.c_[X[:, :-2], X[:, 1], 0 * Y], 1e-6),
    ],
    ids=["large", "small", "scales", "offsets", "repeated and zero"],
)
def test_awkward_columns(model, design, share):
    terms = {
        name: T(term.penalty, by=None if term.by is None else term.by[:80], features=term.features)
        for name, term in MODELS[model].items()
    }
    problem = c2s.Problem(design[:80], Y[:80], terms)
    strengths = {name: share * level for name, level in problem.lambda_max().items()}
    assert c2s.solve(problem.replace(strengths=strengths)).status == "optimal"


@pytest.mark.parametrize("storage", [np.asarray, scipy.sparse.csr_array])
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_a_raw_time_stamp_under_the_nuclear_norm(loss, storage):
    design = storage(STAMPED)
    solution = c2s.solve(problem_of({"W": T(Nuclear(3.0), by=ITEM)}, loss, design))
    assert solution.status == "optimal" and solution.stages[1] == "negligible penalties dropped"


@pytest.mark.parametrize("shape", [(3, 5), (5, 3), (1, 3)])
def test_the_nuclear_norms_jacobian_agrees_with_differences(shape):
    term = c2s.Problem(X[:, : shape[0]], Y, {"W": T(Nuclear(1.5), by=USER % shape[1])}).terms["W"]
    q = 1.5 * np.random.default_rng(3).standard_normal(shape)
    closed, measured = jacobian._nuclear_root(term, q), jacobian._root_by_differences(term, q)
    assert closed.any()
    np.testing.assert_allclose(closed @ closed.T, measured @ measured.T, atol=1e-6)


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize("factor", [0.999, 1 + 1e-9])
def test_zeros_around_lambda_max(loss, factor):
    problem = problem_of({"W": T(Nuclear(1.0), by=SCHOOL), "w": T(L1(1.0))}, loss)
    solution = c2s.solve(problem.replace(strengths={k: factor * v for k, v in problem.lambda_max().items()}))
    assert solution.status == "optimal" and any(W.any() for W in solution.coefficients.values()) == (
        factor < 1
    )


@pytest.mark.parametrize("loss", ["squared", "huber"])
def test_targets_of_zero(loss):
    assert c2s.solve(c2s.Problem(X, 0 * Y, MODELS["crossed"], loss=loss)).objective == 0


def test_one_iteration_warns():
    with pytest.warns(c2s.ConvergenceWarning):
        solution = c2s.solve(problem_of(MODELS["crossed"], "logistic"), max_iter=1)
    assert (solution.status, solution.iterations) == ("iteration_limit", 1)


def test_a_path_forms_its_hessians_once(monkeypatch):
    problem, grid = problem_of(MODELS["dirty"]), [{"own": strength} for strength in (8, 4, 2, 1)]
    expected = [c2s.solve(problem.replace(strengths=strengths)).objective for strengths in grid]
    calls, compress = [], grams._compress
    monkeypatch.setattr(grams, "_compress", lambda *arguments: calls.append(1) or compress(*arguments))
    assert [each.objective for each in c2s.solve_path(problem, grid)] == pytest.approx(expected, rel=2e-8)
    assert len(calls) == 1


def test_a_path_does_not_store_its_zeros():
    random, user = np.random.default_rng(2), np.arange(3000) // 2
    problem = c2s.HierarchicalProblem(
        random.standard_normal((3000, 20)), random.standard_normal(3000), user % 2, user, (1, 1, 1)
    )
    path = c2s.solve_path(problem, [np.multiply(share, problem.lambda_max()) for share in (0.9, 0.8, 0.7)])
    assert len(pickle.dumps([each.coefficients for each in path])) < 8 * 20 * 1500 / 2  # half of one U
    for each in [*path, pickle.loads(pickle.dumps(path[1]))]:
        assert each.U.any() and each.problem.objective(each) == pytest.approx(each.objective, rel=1e-12)
