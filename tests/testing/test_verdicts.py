"""Wrong solvers that pass, and right ones that fail."""

import numpy as np
import pytest

import c2s_cvx as c2s

FIRST_FAILURE = {"max_failures": 1, "max_shrinks": 0}


def test_cancelling_coefficients_do_not_buy_an_undecided_verdict():
    def solver(p):
        s = c2s.solve(p)
        if any(p.lambdas) or p.n_features < 3:
            return s
        huge = 1e17 * (np.abs(s.U).max() or 1.0)
        return s.theta + huge, s.P - huge, 0 * s.U  # fits nothing at all

    problem = c2s.datasets.paper_simulation(rows=60).problem((0, 0, 0))
    assert c2s.check(problem, solver(problem), explain=False).verdict in ("suboptimal", "invalid")
    assert c2s.crosscheck(solver, **FIRST_FAILURE).failures


def test_a_floor_on_the_penalties_is_caught():
    """Cross-validation on the paper's simulation picks 1e-4 of lambda_max."""

    def solver(p):
        floor = 0.999e-3 * np.array(p.lambda_max())
        return c2s.solve(
            p.replace(lambdas=np.where(np.array(p.lambdas) > 0, np.maximum(p.lambdas, floor), 0))
        )

    assert c2s.crosscheck(solver, **FIRST_FAILURE).failures


def test_a_split_solver_that_fills_one_topic_is_caught():
    def solver(p):
        s, (A, B, H) = c2s.solve(p.with_topics(1)), (np.zeros(p.shape_of(name)) for name in "ABH")
        A[:, :1], B[:, :1], H[:1] = s.A, s.B, s.H
        return A, B, H

    problem = c2s.datasets.planted_split(seed=0).problem()
    assert not c2s.check(problem, solver(problem)).passed  # 504,357 against a known 63,665
    assert c2s.crosscheck(solver, target="split", **FIRST_FAILURE).failures


def test_a_list_is_not_taken_for_true():
    problem = c2s.datasets.paper_simulation(rows=60).problem((6e3, 5e3, 2e4))
    with pytest.raises(ValueError, match="catalogue"):
        c2s.crosscheck(c2s.solve, catalogue=[problem])


def test_weights_that_cancel_beyond_evaluation_are_invalid():
    random = np.random.default_rng(0)
    problem = c2s.HierarchicalProblem(
        random.normal(size=(9, 2)), random.normal(size=9), [0] * 9, [0] * 9, (0, 0, 0)
    )
    best, huge = c2s.solve(problem).weights, np.full((2, 1), 1e40 / 3)
    report = c2s.check(problem, (huge[:, 0], -huge, best))
    assert report.verdict == "invalid" and "cancel" in report.reason


@pytest.mark.parametrize("nonnegative", [False, True])
def test_proof_mode_is_sharp_for_the_maximum_with_a_ridge(nonnegative):
    random = np.random.default_rng(1)
    X, y = random.normal(size=(24, 3)), random.normal(size=24)
    term = c2s.Term(c2s.penalties.FeatureMax(3.0), by=np.arange(24) % 4, ridge=2.0, nonnegative=nonnegative)
    problem = c2s.Problem(X, y, {"w": term})
    answer = 0.9 * c2s.solve(problem).coefficients["w"]
    proven, rounded = (c2s.check(problem, answer, exact=exact, explain=False) for exact in (True, False))
    assert proven.verdict == "suboptimal" and proven.optimum == pytest.approx(rounded.optimum, rel=1e-9)


@pytest.mark.parametrize("strength", [1e-14, 3e-14, 1e-13, 3.0])
@pytest.mark.parametrize("kind", [c2s.penalties.L1, c2s.penalties.FeatureMax])
def test_proof_mode_is_sharp_for_a_ridge_beside_weak_and_free_summands(kind, strength):
    random = np.random.default_rng(1)
    X, y = random.normal(size=(24, 3)), random.normal(size=24)
    term = c2s.Term(kind(strength, [1.0, 0.0, 0.7]), by=np.arange(24) % 4, ridge=20.0)
    problem = c2s.Problem(X, y, {"w": term})
    best = c2s.solve(problem, tol=1e-10)
    low, high = c2s.check(problem, best, tol=1e-9, exact=True, explain=False).optimum
    assert high * (1 - 1e-9) <= low <= high


def test_check_fails_a_large_negative_weight_beside_a_column_of_small_units():
    random = np.random.default_rng(0)
    rate, income = random.uniform(0, 1e-4, 200), random.uniform(2e4, 1e5, 200)
    target = 2e9 * rate - 0.5 * income + 1e3 * random.normal(size=200)
    problem = c2s.Problem(np.c_[rate, income], target, {"w": c2s.Term(nonnegative=True)})
    best = c2s.solve(problem)
    wrong = np.array([best.coefficients["w"][0, 0], -10.0])
    assert np.square(target - problem.X @ wrong).sum() > 100 * best.objective
    assert not c2s.check(problem, wrong).passed
    with pytest.raises(AssertionError, match="nonnegative"):
        c2s.testing.assert_optimal(problem, wrong)
    assert not c2s.crosscheck(lambda _: wrong, problems=[problem], catalogue=False, examples=0, max_shrinks=0)


@pytest.mark.parametrize("exact", [False, True])
@pytest.mark.parametrize("overshoot", [1, 2])  # at twice the free weight, the objective is that at 0
def test_check_fails_a_solver_that_ignores_the_sign_constraint_when_y_has_an_offset(exact, overshoot):
    X = np.random.default_rng(0).normal(size=(30, 3))
    design = np.c_[np.ones(30), 5 * np.linalg.qr(X - X.mean(axis=0)).Q]
    target = design @ [1.7e9, 1, -3, 2] + 0.1 * np.random.default_rng(1).normal(size=30)
    terms = {"intercept": c2s.Term(features=[0]), "w": c2s.Term(features=[1, 2, 3], nonnegative=True)}
    free = np.linalg.lstsq(design, target)[0]
    assert free[2] < -2.9
    answer = {"intercept": free[:1], "w": free[1:] * [1, overshoot, 1]}
    assert c2s.check(c2s.Problem(design, target, terms), answer, exact=exact).verdict == "invalid"


@pytest.mark.parametrize("exact", [False, True])
def test_a_repair_does_not_double_the_tolerance(exact):
    problem = c2s.Problem([[1.0, 0], [0, 1], [0, 0]], [1e9, 0, 1], {"w": c2s.Term(nonnegative=True)})
    step = 0.008  # each such error costs 6.4e-5 of the optimum
    assert c2s.check(problem, [1e9, -step], tol=1e-4, exact=exact).passed
    assert not c2s.check(problem, [1e9 + step, -step], tol=1e-4, exact=exact).passed


def test_a_negative_view_weight_that_matters_is_invalid():
    problem = c2s.SplitProblem([[[1.0, 0], [0, 1e12]]], [[4.0, 0.0]], [1, 1], 1, 1e-12, 1e-12, 1e-12)
    report = c2s.check(problem, ([[2.0], [1.0]], [[2.0], [-1e-9]], [[2.0]]))
    assert report.verdict == "invalid" and "nonnegative" in report.reason
