"""The CVXPY model and the route through it, against the oracle.

The polish can solve a problem by itself, so a certified answer says nothing about the model. The model's
values and the conic solver's own point are therefore tested apart from it.
"""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings, strategies

import c2s_cvx as c2s
from c2s_cvx.convex.symbolic.model import merge_rows, unmerged_dual
from c2s_cvx.convex.symbolic.solver import ConicAnswer, Scaled, _without_vanishing_terms
from c2s_cvx.losses import LOSSES, Huber
from c2s_cvx.penalties import BUILT_IN, L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear, Penalty
from c2s_cvx.testing.strategies import points, problems
from reference import terms as oracle
from tests.instances import METHODS, assert_agrees_with_oracle, at_fraction, oracle_optimum, plain, rows

X, Y, ATTRIBUTE, USER = rows(sizes=(8, 14))
TASK = 3 * ATTRIBUTE + USER
SCALES, RIDGES = np.array([0.5, 1, 2, 3]), np.array([0.3, 0, 2, 1])
PENALTIES = {
    "L1": L1(2.0, weights=[1, 0, 2, 3]),
    "FeatureL2": FeatureL2(4.0, weights=[1, 0.5, 2, 3]),
    "GroupL2": GroupL2(3.0, weights=[1, 2, 3, 0.5, 1, 9]),
    "BlockL2": BlockL2(4.0, [0, 1, 0, 2], weights=[1, 2, 9]),
    "FeatureMax": FeatureMax(7.0, weights=[1, 0.5, 2, 3]),
    "Nuclear": Nuclear(5.0),
}
conic_solvers = pytest.mark.parametrize("solver", [name for name in ("clarabel", "ecos") if name in METHODS])


def example(penalty, loss="squared", design=X):
    """Nested and crossed terms with every option, around one penalty."""
    y = {"logistic": np.sign(Y), "hinge": np.sign(Y), "poisson": np.round(np.abs(Y))}.get(loss, Y)
    terms = {
        "common": c2s.Term(L1(0.5), nonnegative=True, ridge=RIDGES),
        "task": c2s.Term(penalty, by=TASK, scales=SCALES, ridge=0.2),
        "item": c2s.Term(by=np.arange(len(Y)) % 2, features=[2, 0], ridge=1.5),
    }
    weights = np.arange(len(Y)) % 5 / 2
    return c2s.Problem(design, y, terms, loss=Huber(0.7) if loss == "huber" else loss, sample_weight=weights)


def assert_model_has_the_oracles_values(problem, point):
    model, reference = c2s.cvxpy_model(problem), plain(problem)
    for name, variable in model.variables.items():
        assert variable.name() == name
        variable.value = point[name]
        expected = oracle.penalty(reference.terms[name], point[name])
        assert model.penalties[name].value == pytest.approx(expected, rel=1e-10, abs=0), name
    fitted = oracle.fitted(reference, point).astype(float)
    np.testing.assert_allclose(model.fitted.value, fitted, rtol=0, atol=1e-11 * np.abs(fitted).max())
    assert model.loss.value == pytest.approx(oracle.loss(reference, fitted), rel=1e-9, abs=0)
    assert model.problem.objective.value == pytest.approx(oracle.objective(reference, point), rel=1e-9, abs=0)
    assert all(constraint.value() for constraint in model.problem.constraints)


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("kind", BUILT_IN)
def test_the_model_of_each_penalty_and_loss_has_the_oracles_values(kind, loss):
    problem, random = example(PENALTIES[kind], loss), np.random.default_rng(0)
    point = {name: term.feasible(random.normal(0, 0.5, term.shape)) for name, term in problem.terms.items()}
    assert_model_has_the_oracles_values(problem, point)


@given(problems(), strategies.data())
def test_the_model_has_the_oracles_values_at_drawn_points(problem, data):
    assert_model_has_the_oracles_values(problem, data.draw(points(problem)))


@pytest.mark.parametrize("loss", LOSSES)
@settings(max_examples=15)
@given(data=strategies.data())
def test_the_route_is_certified_and_agrees_with_the_oracle(loss, data):
    problem = data.draw(problems(loss=loss))
    assert_agrees_with_oracle(c2s.solve(problem, method="cvxpy"), oracle_optimum(problem))


@pytest.mark.parametrize(("kind", "loss"), list(zip(BUILT_IN, [*LOSSES, "squared"], strict=True)))
def test_the_conic_solvers_own_point_is_the_optimum(kind, loss):
    problem = example(PENALTIES[kind], loss)
    solution = c2s.solve(problem, method="cvxpy", polish=False)
    assert solution.stages == ("CLARABEL",)
    assert_agrees_with_oracle(solution, oracle_optimum(problem))


def test_the_conic_solvers_own_point_is_not_polished():
    problem = at_fraction(*rows(3, 8), (0.1, 0.15, 0.22))
    own, polished = (c2s.solve(problem, method="cvxpy", polish=polish) for polish in (False, True))
    assert own.nonzeros == (8, 8, 6) and all(np.less(polished.nonzeros, own.nonzeros))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("features", [2, 30], ids=["merged rows", "as it is"])
def test_compression_and_scaling_keep_the_objective_and_the_dual_point(features, loss):
    random, base = np.random.default_rng(0), example(None, loss)
    units = random.lognormal(2, 2, features)
    terms = {
        "common": c2s.Term(L1(0.5), ridge=random.random(features)),
        "task": c2s.Term(GroupL2(2.0), by=TASK, scales=random.lognormal(size=features) / units, ridge=0.2),
        "gone": c2s.Term(L1(1e40), by=ATTRIBUTE),
    }
    design = random.standard_normal((len(Y), features)) * units
    problem = c2s.Problem(design, base.y, terms, loss=base.loss_function, sample_weight=base.sample_weight)
    smaller = merge_rows(_without_vanishing_terms(problem))
    scaled = Scaled(smaller, 7.0)
    assert list(scaled.problem.terms) == ["common", "task"]
    assert (scaled.problem.n_rows < len(Y)) == (loss == "squared" and features < 30)

    point = scaled.problem.design.correlations(random.normal(0, 0.01, scaled.problem.n_rows))
    dual = scaled.problem.dual_at(scaled.problem.design.fitted(point))
    answer = scaled.restore(ConicAnswer(point, dual, False))
    restored = problem.zero_point() | answer.point
    expected = 7.0 / scaled.problem.n_rows * scaled.problem.objective_at(point)
    assert oracle.objective(plain(problem), restored) == pytest.approx(expected, rel=1e-10)
    expected_dual = smaller.dual_at(smaller.design.fitted(answer.point))
    np.testing.assert_allclose(answer.dual, expected_dual, atol=1e-9)
    raw_dual = unmerged_dual(_without_vanishing_terms(problem), answer.dual)
    np.testing.assert_allclose(raw_dual, problem.dual_at(problem.design.fitted(restored)), atol=1e-9)


@conic_solvers
@pytest.mark.parametrize("loss", ["squared", "hinge"])
@pytest.mark.parametrize("kind", [kind for kind in BUILT_IN if kind != "Nuclear"])
def test_zeros_are_exact(kind, loss, solver):
    solution = c2s.solve(example(PENALTIES[kind], loss), method="cvxpy", solver=solver)
    sizes = np.abs(np.concatenate([solution.coefficients[name].ravel() for name in ("common", "task")]))
    assert solution.relative_gap <= 1e-8 and (sizes == 0).any() and sizes[sizes > 0].min() > 1e-5


def test_the_nuclear_norm_gives_an_exact_rank():
    solution = c2s.solve(example(Nuclear(40.0)), method="cvxpy")
    values = np.linalg.svdvals(solution.coefficients["task"])
    assert values[0] > 0.1 and values[-1] < 1e-15


@pytest.mark.skipif("ecos" not in METHODS, reason="ECOS has no wheel here")
def test_ecos_says_which_solver_takes_the_nuclear_norm():
    with pytest.raises(ValueError, match=r"term 'task'.*semidefinite.*CLARABEL"):
        c2s.solve(example(Nuclear(5.0)), method="cvxpy", solver="ecos")


def test_infinite_strengths_and_signs_are_constraints_of_the_model():
    problem = example(L1(np.inf, weights=[1, 0, 2, 3]))
    model = c2s.cvxpy_model(problem)
    assert model.problem.solve(solver="CLARABEL") == pytest.approx(oracle_optimum(problem), rel=1e-7)
    assert (np.abs(model.variables["task"].value).max(axis=1) > 1e-7).tolist() == [False, True, False, False]


class Doubled(Penalty):
    """Twice the Frobenius norm."""

    def norm(self, W):
        return 2 * np.linalg.norm(W)

    def dual_norm(self, G):
        return np.linalg.norm(G) / 2

    def prox(self, Z, threshold):
        return Z * max(0.0, 1 - 2 * threshold / (np.linalg.norm(Z) or 1.0))

    def expression(self, W):
        return 2 * cp.norm(W, "fro")


@pytest.mark.parametrize("polish", [False, True])
@pytest.mark.parametrize("loss", ["squared", "hinge"])
def test_a_users_own_penalty(loss, polish):
    solution = c2s.solve(example(Doubled(1.5), loss), method="cvxpy", polish=polish)
    assert solution.objective == pytest.approx(oracle_optimum(example(BlockL2(3.0, [0] * 4), loss)), rel=1e-8)


@pytest.mark.parametrize(
    ("expression", "message"),
    [
        (lambda W: 2 * cp.sum(cp.norm(W, 2, axis=0)), "disagrees with Slip.norm"),
        (lambda W: 2 * cp.norm(W, 2, axis=0), "must return a scalar"),
        (lambda W: 2 * cp.sqrt(cp.sum_squares(W)), "knows to be convex"),
    ],
)
def test_a_wrong_expression_is_refused_on_first_use(expression, message):
    problem = example(type("Slip", (Doubled,), {"expression": staticmethod(expression)})(1.0))
    for attempt in (c2s.cvxpy_model, lambda problem: c2s.solve(problem, method="cvxpy")):
        with pytest.raises(ValueError, match=f"term 'task': Slip.expression .*{message}"):
            attempt(problem)


def test_sparse_rows_stay_sparse(monkeypatch):
    random = np.random.default_rng(0)
    design = scipy.sparse.random_array((600, 900), density=0.004, rng=random)
    terms = {"common": c2s.Term(L1(1.0)), "own": c2s.Term(GroupL2(6.0), by=np.arange(600) % 3)}
    problem = c2s.Problem(design, random.standard_normal(600), terms)
    monkeypatch.delattr("c2s_cvx.convex.objective.rows.Rows.dense")
    assert c2s.solve(problem, method="cvxpy").status == "optimal"
    assert c2s.cvxpy_model(problem).fitted.shape == (600,)


@conic_solvers
@pytest.mark.parametrize("unit", [1, 1e3, 1e6], ids=["seconds", "milliseconds", "microseconds"])
def test_raw_time_stamps_are_certified(unit, solver):
    random, row = np.random.default_rng(0), np.arange(600)
    when, Z = random.random(600), random.normal(size=(600, 2))
    y = Z @ [3, 2] + 3 * when + random.normal(size=6)[row % 6] * Z[:, 0] + random.normal(size=600)
    design = np.c_[np.ones(600), unit * (1.7e9 + 3e7 * when), Z]
    problem = c2s.HierarchicalProblem(design, y, row % 2, row % 6, (1, 10, 10))
    assert c2s.solve(problem, method="cvxpy", solver=solver).status == "optimal"


@conic_solvers
@pytest.mark.parametrize("loss", LOSSES)
def test_repeated_and_indicator_columns_without_a_penalty_are_certified(loss, solver):
    indicators = np.eye(3)[np.arange(len(Y)) % 3]
    y = np.random.default_rng(0).permutation(example(None, loss).y)
    independent, dependent = (
        c2s.Problem(
            design, y, {"free": c2s.Term(), "own": c2s.Term(L1(2.0), by=TASK, features=[0])}, loss=loss
        )
        for design in (np.c_[X, indicators], np.c_[X, X[:, 1], indicators, np.ones(len(Y))])
    )
    assert_agrees_with_oracle(
        c2s.solve(dependent, method="cvxpy", solver=solver), oracle_optimum(independent)
    )


@pytest.mark.parametrize(
    ("shape", "terms", "loss", "message"),
    [
        ((50_001, 1), lambda row: {"w": c2s.Term(L1(1.0))}, "hinge", "50,001 rows of the hinge loss"),
        ((30_000, 90), lambda row: {"w": c2s.Term(L1(1.0))}, "huber", "2,700,000 matrix entries"),
        ((1100, 1100), lambda row: {"w": c2s.Term(L1(1.0))}, "squared", "operations per iteration"),
        (
            (20_000, 10),
            lambda row: {str(count): c2s.Term(L1(1.0), by=row % count) for count in (1201, 1301)},
            "squared",
            "operations per iteration",
        ),
        (
            (300, 5),
            lambda row: {"w": c2s.Term(Nuclear(1.0), by=row % 96)},
            "squared",
            "101 features plus.*SCS",
        ),
    ],
)
def test_input_past_a_limit_is_refused(shape, terms, loss, message):
    problem = c2s.Problem(np.ones(shape), np.ones(shape[0]), terms(np.arange(shape[0])), loss=loss)
    with pytest.raises(c2s.TooLargeError, match=message):
        c2s.solve(problem, method="cvxpy")


def test_targets_whose_squares_underflow_end_honestly():
    with pytest.warns(c2s.ConvergenceWarning):
        solution = c2s.solve(c2s.Problem(X, 1e-170 * Y, {"w": c2s.Term(L1(1e-170))}), method="cvxpy")
    assert solution.status == "stalled"


def test_free_weights_do_not_fit_the_rounding_left_by_merging_equal_rows():
    row, y = 2.0**27 * np.array([4, -1, -2, -1, -2, 3]), [0.0036300899287692538, 0.006363375577461488]
    strengths = {"user": 476114.35223390686, "item": 793523.9203898448}
    terms = {"common": c2s.Term()} | {name: c2s.Term(GroupL2(value)) for name, value in strengths.items()}
    solution = c2s.solve(c2s.Problem([row, row], y, terms), "cvxpy")
    assert solution.status == "optimal" and solution.objective == pytest.approx((y[1] - y[0]) ** 2 / 2)


def test_the_hinge_is_polished_on_thousands_of_rows():
    random = np.random.default_rng(0)
    X = random.normal(size=(8300, 2))
    labels = np.sign(X[:, 0] + random.normal(size=8300))
    solution = c2s.solve(
        c2s.Problem(X, labels, {"w": c2s.Term(c2s.penalties.L1(5.0))}, loss="hinge"), "cvxpy"
    )
    assert solution.status == "optimal" and solution.objective == pytest.approx(4734.257458, rel=1e-8)


@pytest.mark.parametrize("penalty", [BlockL2(0.0, np.arange(8) // 2), L1(0.0, np.arange(8) + 1.0)], ids=repr)
def test_cvxpy_takes_a_strength_of_zero_on_short_groups(penalty):
    wide, y = np.random.default_rng(0).normal(size=(30, 8)), 3 * np.cos(np.arange(30))
    terms = {"common": c2s.Term(L1(1.0)), "own": c2s.Term(penalty, by=np.arange(30) // 2, ridge=1.0)}
    assert c2s.solve(c2s.Problem(wide, y, terms), "cvxpy").status == "optimal"
