"""`solve`, `certify`, `check` and `assert_optimal` on plain CVXPY problems."""

import cvxpy as cp
import numpy as np
import pytest
import scipy.sparse
from hypothesis import given, settings

import c2s_cvx as c2s
from c2s_cvx.penalties import L1, GroupL2, Nuclear
from c2s_cvx.testing import assert_optimal
from c2s_cvx.testing.strategies import problems
from reference import conic_disguises

RANDOM = np.random.default_rng(0)
X, Y = RANDOM.normal(size=(12, 4)), RANDOM.normal(size=12)
COVARIANCE = np.cov(X[:3].T)  # singular, and so indefinite by rounding

MODELS = {
    "a repeated column": lambda w: (cp.norm1(np.c_[X[:, :3], X[:, 0]] @ w - Y), []),
    "a strength of 0": lambda w: (cp.sum_squares(X @ w - Y) + 0 * cp.norm1(w) + 0 * cp.norm2(w), []),
    "sorted weights": lambda w: (cp.sum_squares(X @ w - Y) + cp.dotsort(cp.abs(w), [0.4, 0.3, 0.2, 0.1]), []),
    "an optimum at 0": lambda w: (cp.sum_squares(X @ w - Y), [w == 0]),
    "an infinite bound": lambda w: (cp.norm2(X @ w - Y), [w <= [0, np.inf, 1, np.inf]]),
    "tiny units": lambda w: (cp.sum(cp.logistic(1e-8 * X @ w - Y)) + 1e-8 * cp.norm1(w), []),
    "entries near underflow": lambda w: (cp.norm1(X * np.c_[[1e-320] + [1] * 11] @ w - Y), [w <= -1]),
    "a singular risk": lambda w: (cp.quad_form(w, COVARIANCE) + Y[:4] @ w, [w >= 0, cp.sum(w) == 1]),
    "a limit on risk": lambda w: (Y[:4] @ w, [cp.quad_form(w, X.T @ X) <= 1]),
    "a concave form": lambda w: (Y[:4] @ w, [cp.quad_form(w, -X.T @ X) >= -1]),
    "sparse data": lambda w: (cp.sum(cp.huber(scipy.sparse.csr_array(X) @ w - Y)), []),
    "entropy": lambda w: (Y[:4] @ w - cp.sum(cp.entr(w)), [cp.sum(w) == 1]),
    "explicit cones": lambda w: (
        cp.sum_squares(w - [3, 1, 1, 4]),
        [cp.ExpCone(w[0], w[1], w[2]), cp.PowCone3D(w[1], w[2], w[3], 0.3), cp.SOC(w[3] + 1, w[:2])],
    ),
    "an eigenvalue": lambda w: (
        cp.lambda_max(X.T @ X + cp.diag(w)),
        [cp.sum(w) == 0, cp.diag(w) + np.eye(4) >> 0],
    ),
}


@pytest.mark.parametrize("name", MODELS)
def test_a_model_is_proven_and_a_worse_answer_is_not(name):
    w = cp.Variable(4, name="w")
    objective, constraints = MODELS[name](w)
    problem = cp.Problem(cp.Minimize(objective), constraints)
    result = c2s.solve(problem)
    assert result.status == problem.status == "optimal" and result.relative_gap <= 1e-6
    assert result.lower_bound <= result.upper_bound and problem.value == pytest.approx(result.objective)
    assert np.array_equal(w.value, result.coefficients["w"])
    assert not c2s.check(problem, {w: w.value + 0.05 * (abs(w.value).max() + 1)}).passed


@pytest.mark.parametrize(
    "attributes",
    [{"PSD": True}, {"diag": True}, {"bounds": [-0.1, 0.2]}, {"nonpos": True}, {"hermitian": True}],
    ids=str,
)
def test_what_a_variable_declares_is_a_constraint(attributes):
    W = cp.Variable((3, 3), name="W", **attributes)
    target = X[:3, :3] + (1j * X[3:6, :3] if W.is_complex() else 0)
    problem = cp.Problem(cp.Minimize(cp.sum_squares(W - target)))
    assert c2s.solve(problem).status == "optimal" and assert_optimal(problem)
    assert "what its variable declares" in c2s.check(problem, {"W": target}).reason


def test_a_maximum_with_a_parameter_and_nothing_changed_by_checking():
    w, budget = cp.Variable(2, name="w"), cp.Parameter(value=2.0)
    problem = cp.Problem(cp.Maximize(cp.sum(cp.log(w)) - 5), [cp.sum(w) <= budget])
    result = c2s.solve(problem)
    assert -5 <= result.upper_bound < -5 + 1e-6 and problem.constraints[0].dual_value == pytest.approx(
        1, 1e-4
    )
    held = w.value.copy(), problem.constraints[0].dual_value, problem.value
    budget.value = 4.0
    report = c2s.check(problem)
    assert report.verdict == "suboptimal" and "below the optimum" in report.summary
    assert report.suboptimality == pytest.approx([np.log(4) / (5 - np.log(4))] * 2, rel=1e-5)
    assert c2s.certify(problem, {"w": [2, 2]}).relative_gap < 1e-6
    assert np.array_equal(w.value, held[0]) and (problem.constraints[0].dual_value, problem.value) == held[1:]
    with pytest.raises(AssertionError, match="suboptimal"):
        assert_optimal(problem)


def test_variables_that_are_left_out_are_minimised_over():
    w, top = cp.Variable(name="w"), cp.Variable(name="top")
    problem = cp.Problem(cp.Minimize(top - w), [cp.square(w) <= top, top <= 4])
    verdicts = [c2s.check(problem, {"w": value}).verdict for value in (0.5, 0.6, 3)]
    assert verdicts == ["optimal", "suboptimal", "invalid"] and top.value is None
    assert c2s.certify(problem, {"w": 0.6}).coefficients["top"] == pytest.approx(0.36)


def test_an_answer_outside_a_domain_is_invalid_whatever_it_evaluates_to():
    x = cp.Variable(name="x")
    problem = cp.Problem(cp.Minimize(cp.inv_pos(x) + cp.square(x)))
    report = c2s.check(problem, {x: -(4 ** (1 / 3))})
    assert report.verdict == "invalid" and "domain" in report.reason
    # So close to the domain that it counts as inside, where 1/x would pay for the other entry's error.
    v = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(1e-14 * cp.inv_pos(v[0]) + cp.abs(v[0]) + cp.square(v[1] - 1) + 1))
    assert c2s.certify(problem, {v: [-1e-14, 2]}).objective > 2


def test_what_an_answer_gains_just_outside_a_domain_is_charged():
    w = cp.Variable(2)
    problem = cp.Problem(cp.Minimize(1e7 * w[0] + w[0] ** 3 + cp.square(w[1] - 1) + 1))
    assert c2s.check(problem, {w: [0, 1]}).passed and not c2s.check(problem, {w: [-1e-7, 2]}).passed
    problem = cp.Problem(cp.Minimize(cp.sum(w)), [cp.sum(cp.sqrt(w)) >= 1])
    assert c2s.check(problem, {w: [-1, 1.5]}).verdict == "invalid"


@pytest.mark.parametrize("declared", [False, True])
def test_what_an_answer_gains_within_a_constraints_slack_is_charged(declared):
    w = cp.Variable(2, nonneg=declared)
    problem = cp.Problem(cp.Minimize(1e7 * w[0] + cp.square(w[1] - 1) + 1), [] if declared else [w >= 0])
    assert c2s.check(problem, {w: [-1e-15, 1]}).passed
    for answer in ([-1e-7, 2], [-1e-7, 1]):  # the first has the optimal objective
        assert c2s.check(problem, {w: answer}).verdict == "invalid"


def test_neither_loose_bounds_nor_a_huge_answer_excuse_a_breach():
    w = cp.Variable(3)
    problem = cp.Problem(cp.Minimize(cp.square(w[0] - w[1] - 1) + 1), [w >= 0, w[:2] <= 1e9])
    assert c2s.check(problem, {w: [3, 2, 0]}).passed
    assert c2s.check(problem, {w: [0.5, -0.5, 0]}).verdict == "invalid"
    problem = cp.Problem(problem.objective, [w >= 0, w[:2] <= 9])
    assert c2s.check(problem, {w: [0.5, -0.5, 1e12]}).verdict == "invalid"


def test_weights_that_cancel_are_charged_their_rounding():
    a, b, c = (cp.Variable() for _ in range(3))
    lost = {a: 1e20, b: 5.0, c: 1e20}  # a + b − c is 5, and rounds to 0
    assert not c2s.check(cp.Problem(cp.Minimize(cp.abs(a + b - c) + 1)), lost).passed
    assert not c2s.check(cp.Problem(cp.Minimize(cp.abs(b - 5) + 1), [a + b - c == 0]), lost).passed


@pytest.mark.filterwarnings("ignore:Power atom")
def test_a_bound_that_a_point_beats_is_withdrawn():
    x = cp.Variable()
    problem = cp.Problem(cp.Minimize(cp.power(x, 1.4, max_denom=3)), [x >= 4])  # CVXPY solves for 3/2
    with pytest.warns(c2s.ConvergenceWarning, match="must differ"):
        assert c2s.solve(problem).lower_bound == -np.inf
    assert not c2s.check(problem, {x: 8 ** (1 / 1.4)}).passed


def test_an_optimum_of_zero_needs_an_atol():
    w = cp.Variable(4)
    problem = cp.Problem(cp.Minimize(cp.norm1(X @ w - X[:, 0])))
    with pytest.warns(c2s.ConvergenceWarning, match="atol"):
        assert c2s.solve(problem).status == "stalled" and problem.status == "optimal_inaccurate"
    assert c2s.solve(problem, atol=1e-8).status == "optimal"
    assert not c2s.check(problem).passed and assert_optimal(problem, atol=1e-8)


@pytest.mark.parametrize("seed", [*range(6), 9, 19, 29, 39, 49, 59, 224, 783, 841, 1816])
def test_no_disguise_breaks_a_promise(seed):
    assert conic_disguises.examine(seed).get("plain", "optimal") == "optimal"


@pytest.mark.parametrize(
    ("loss", "penalty"), [("squared", Nuclear), ("logistic", GroupL2), ("huber", L1), ("poisson", L1)]
)
def test_each_certificate_is_below_the_others_objective(loss, penalty):
    y = {"logistic": np.sign(Y), "poisson": np.round(abs(3 * Y))}.get(loss, Y)
    terms = {"common": c2s.Term(ridge=0.5), "own": c2s.Term(penalty(0.7), by=np.arange(12) % 3)}
    problem = c2s.Problem(X, y, terms, loss=loss)
    ours, conic = c2s.solve(problem), c2s.solve(c2s.cvxpy_model(problem).problem)
    assert conic.status == "optimal" and conic.lower_bound <= ours.objective
    assert ours.lower_bound <= conic.objective


@pytest.mark.filterwarnings("ignore::c2s_cvx.status.ConvergenceWarning")
@settings(max_examples=30)
@given(problems(unit_orders=2, condition_orders=1, min_fraction=1e-3))
def test_on_drawn_terms_each_bound_is_below_the_others_objective(problem):
    ours = c2s.solve(problem, "cvxpy" if problem.loss == "hinge" else "fast")
    conic = c2s.solve(c2s.cvxpy_model(problem).problem)
    assert conic.lower_bound <= ours.objective * (1 + 1e-12)  # the objective's own rounding
    # A conic answer may cross a sign constraint within its tolerance, and gain its gap by that.
    is_signed = any(term.nonnegative for term in problem.terms.values())
    assert ours.lower_bound <= conic.objective + (conic.gap if is_signed else 0.0)


def test_the_solvers_word_on_infeasibility_is_not_called_a_proof():
    x = cp.Variable(name="x")
    for constraints, word in (([x >= 1, x <= 0], "infeasible"), ([], "unbounded")):
        problem = cp.Problem(cp.Minimize(x), constraints)
        with pytest.raises(c2s.SolverError, match=f"{word}.*not a proof"):
            c2s.solve(problem)
        assert c2s.check(problem, {"x": 0}).verdict == "undecided"


@pytest.mark.parametrize(
    ("objective", "message"),
    [
        (lambda: cp.sqrt(cp.Variable()), "not convex by CVXPY's rules"),
        (lambda: cp.abs(cp.Variable(integer=True)), "integer variables"),
        (lambda: cp.abs(cp.Variable() - cp.Parameter(name="level")), "level has no value"),
        (lambda: 1, "no variables"),
        (lambda: cp.abs(cp.Variable() - 1e60), "at most 1e\\+50"),
        (lambda: cp.transforms.indicator([cp.Variable() >= 0]), "uses indicator"),
        (lambda: cp.perspective(cp.square(cp.Variable()), cp.Variable(nonneg=True)), "(?i)uses perspective"),
        (lambda: cp.norm1(cp.Variable(10**7)), "10,000,000 variables"),
        (lambda: cp.abs(cp.sum(cp.Variable(6000))), "in one row"),
    ],
)
def test_refusals(objective, message):
    with pytest.raises(ValueError, match=message):
        c2s.solve(cp.Problem(cp.Minimize(objective())))


@pytest.mark.parametrize(
    ("answer", "message"),
    [(None, "hold some"), ({"v": 1}, "has v"), ({"w": [1, 2]}, "shape"), ({"w": [np.nan] * 4}, "finite")],
)
def test_a_malformed_answer_is_invalid(answer, message):
    problem = cp.Problem(cp.Minimize(cp.norm2(X @ cp.Variable(4, name="w") - Y)))
    report = c2s.check(problem, answer)
    assert report.verdict == "invalid" and message in report.reason
    with pytest.raises(ValueError, match=message):
        c2s.certify(problem, answer)
