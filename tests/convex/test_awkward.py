"""Numerically awkward problems, and what the solvers say when they stop short."""

import re
import warnings

import cvxpy as cp
import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx._support import conic
from c2s_cvx.convex.solvers import grams
from tests.instances import EXACT, METHODS, assert_agrees_with_oracle, at_fraction, oracle_optimum, rows

X, Y, ATTRIBUTE, USER = rows()
PROBLEM = at_fraction(X, Y, ATTRIBUTE, USER)
every_method = pytest.mark.parametrize("options", METHODS.values(), ids=METHODS)
exact_methods = pytest.mark.parametrize("options", [METHODS[name] for name in EXACT], ids=str)


def assert_optimal(problem, options):
    solution = c2s.solve(problem, **options)
    assert_agrees_with_oracle(solution, oracle_optimum(problem))
    return solution


@every_method
@pytest.mark.parametrize(("x_unit", "y_unit"), [(1e-8, 1), (1e8, 1), (1, 1e-8), (1e-8, 1e8), (1e8, 1e8)])
def test_units_change_nothing(options, x_unit, y_unit):
    lambdas = np.multiply(PROBLEM.lambdas, x_unit * y_unit)
    solution = c2s.solve(c2s.HierarchicalProblem(X * x_unit, Y * y_unit, ATTRIBUTE, USER, lambdas), **options)
    expected = c2s.solve(PROBLEM)
    assert solution.objective / y_unit**2 == pytest.approx(expected.objective, rel=2e-8)
    np.testing.assert_allclose(solution.fitted / y_unit, expected.fitted, atol=1e-3)


@exact_methods
@pytest.mark.parametrize("strength", [1e-2, 1e-7])
@pytest.mark.parametrize(
    "design",
    [
        X * [1e-6, 1e-2, 1e2, 1e6],
        X + np.array([1e6, 1e4, 1e5, 0]),
        X[:, [0, 1, 1, 2, 0]],
        np.c_[X, np.full(len(X), 7), 0 * Y],
    ],
    ids=["scales", "offsets", "duplicates", "constant and zero"],
)
def test_awkward_columns(options, design, strength):
    assert_optimal(at_fraction(design, Y, ATTRIBUTE, USER, np.multiply(strength, (0.8, 1, 1))), options)


@exact_methods
def test_wide_correlated_noiseless_data_at_a_tiny_penalty(options):
    generator = np.random.default_rng(0)
    wide = generator.standard_normal((len(Y), 1)) + 0.03 * generator.standard_normal((len(Y), 30))
    assert_optimal(at_fraction(wide, wide[:, :3].sum(axis=1), ATTRIBUTE, USER, (1e-8, 1e-8, 1e-8)), options)


@every_method
@pytest.mark.parametrize("value", [0, 1e-300, np.inf])
@pytest.mark.parametrize("block", range(3))
def test_each_penalty_at_zero_or_infinity(options, block, value):
    lambdas = list(PROBLEM.lambdas)
    lambdas[block] = value
    solution = assert_optimal(PROBLEM.replace(lambdas=lambdas), options)
    assert value < np.inf or solution.nonzeros[block] == 0


@every_method
def test_no_penalty_is_least_squares_per_task(options):
    tasks = [PROBLEM.task_index == task for task in range(PROBLEM.n_tasks)]
    expected = sum(np.linalg.lstsq(X[rows], Y[rows])[1][0] for rows in tasks)
    assert c2s.solve(PROBLEM.replace(lambdas=(0, 0, 0)), **options).objective == pytest.approx(
        expected, rel=1e-8
    )


@every_method
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_zeros_around_lambda_max(options, loss):
    for fraction in (0.999, 1, 1.001, np.inf):
        solution = c2s.solve(at_fraction(X, np.sign(Y), ATTRIBUTE, USER, fraction, loss=loss), **options)
        assert solution.status == "optimal" and any(solution.nonzeros) == (fraction < 1)


@every_method
@pytest.mark.parametrize("lambdas", [(1, 1, 1), (0, 0, 0), (0, 1, 1)])
def test_zero_targets_or_columns(options, lambdas):
    for design, y in ((X, 0 * Y), (0 * X, Y)):
        solution = c2s.solve(c2s.HierarchicalProblem(design, y, ATTRIBUTE, USER, lambdas), **options)
        assert solution.status == "optimal" and solution.nonzeros == (0, 0, 0)


@every_method
@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    "arguments",
    [
        (X, Y, 0 * USER, USER),
        (X, Y, ATTRIBUTE, 0 * USER),
        (X[:, :1], Y, ATTRIBUTE, USER),
        (X, Y, ATTRIBUTE, np.arange(len(Y))),
        (X, USER - 0.5, ATTRIBUTE, USER),
        (X[:1], Y[:1], [0], [0]),
    ],
    ids=["one attribute", "one user", "one feature", "one-row tasks", "one-class tasks", "one row"],
)
def test_degenerate_shapes(options, arguments, loss):
    design, y, attribute, user = arguments
    assert_optimal(at_fraction(design, np.sign(y), attribute, user, (0.2, 0.2, 0.3), loss=loss), options)


@every_method
@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_one_iteration_warns_with_the_true_gap_and_leaves_no_state(options, loss):
    problem = at_fraction(X, np.sign(Y), ATTRIBUTE, USER, loss=loss)
    optimum = c2s.solve(problem, **options)
    with pytest.warns(c2s.ConvergenceWarning) as caught:
        short = c2s.solve(problem, max_iter=1, **options)
    gap, tol = map(float, re.search(r"gap is (\S+), above tol = (\S+?)\. ", str(caught[0].message)).groups())
    assert short.status == "iteration_limit" and short.iterations == 1 and any(short.nonzeros)
    assert gap == pytest.approx(short.relative_gap, rel=1e-2) and gap > tol == 1e-8
    assert short.objective == pytest.approx(problem.objective(short.theta, short.P, short.U))
    assert short.gap >= short.objective - optimum.objective > 0
    assert c2s.solve(problem, **options).objective == optimum.objective


def test_a_solver_that_claims_success_is_not_believed(monkeypatch):
    def lie(model, *_, **__):
        for variable in model.variables():
            variable.value = np.zeros(variable.shape)

    monkeypatch.setattr(conic, "run", lie)
    with pytest.warns(c2s.ConvergenceWarning, match="no more progress"):
        assert c2s.solve(PROBLEM, method="cvxpy", polish=False).status == "stalled"


def test_a_missing_or_failing_conic_solver_says_what_to_do(monkeypatch):
    with pytest.raises(ValueError, match="installed conic solver"):
        c2s.solve(PROBLEM, method="cvxpy", solver="nonesuch")
    monkeypatch.setattr(conic, "INSTALLED_CONIC_SOLVERS", ["CLARABEL"])
    with pytest.raises(ValueError, match="pip install ecos"):
        c2s.solve(PROBLEM, method="cvxpy", solver="ECOS")

    def fail(*_, **__):
        raise cp.SolverError("numerical trouble")

    monkeypatch.setattr("cvxpy.reductions.solvers.conic_solvers.clarabel_conif.CLARABEL.solve_via_data", fail)
    with pytest.raises(c2s.SolverError, match='method="fast"'):
        c2s.solve(PROBLEM, method="cvxpy")


def test_another_conic_solver_by_name():
    assert_optimal(PROBLEM, {"method": "cvxpy", "solver": "scs"})


def test_a_problem_too_large_for_a_conic_solver_points_to_the_fast_method():
    problem = c2s.HierarchicalProblem(
        np.ones((3000, 30)), np.ones(3000), np.zeros(3000), range(3000), (1, 1, 1)
    )
    for attempt in (c2s.cvxpy_model, lambda problem: c2s.solve(problem, method="cvxpy")):
        with pytest.raises(c2s.TooLargeError, match=r'90,060 variables.*method="fast"'):
            attempt(problem)


@every_method
@pytest.mark.parametrize(
    ("lambdas", "place"),
    [((0, 1, 1), "theta"), ((1, 0, 1), "'P', group [01]"), ((1, 1, 0), r"'U', group \(\d, \d\)")],
)
def test_separable_labels_under_a_free_block_are_refused(options, lambdas, place):
    problem = c2s.HierarchicalProblem(X, np.sign(X[:, 0]), ATTRIBUTE, USER, lambdas, loss="logistic")
    with pytest.raises(ValueError, match=f"(?=.*separable)(?=.*{place})"):
        c2s.solve(problem, **options)


def test_separation_in_one_rare_column_is_found_and_overlap_is_accepted():
    generator = np.random.default_rng(0)
    design, y = (
        np.c_[generator.standard_normal((900, 2)), np.arange(900) == 1],
        generator.choice([-1, 1], 900),
    )
    ids = np.zeros(900), np.zeros(900)
    assert (
        c2s.solve(c2s.HierarchicalProblem(design[:, :2], y, *ids, (0, 1, 1), loss="logistic")).status
        == "optimal"
    )
    with pytest.raises(ValueError, match="separable"):
        c2s.solve(c2s.HierarchicalProblem(design, y, *ids, (0, 1, 1), loss="logistic"))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"method": "newton"}, "method must be"),
        ({"polish": False}, "option of method 'fast'"),
        ({"solver": "ECOS"}, "solver must be one of 'three-level'"),
        ({"tol": -1}, "tol"),
        ({"max_iter": 0}, "max_iter"),
        ({"start": (1, 2)}, "start"),
        ({"method": "apg", "growth": 1}, "growth"),
    ],
)
def test_bad_options_are_named(options, message):
    with pytest.raises(ValueError, match=message):
        c2s.solve(PROBLEM, **options)


def test_a_path_compresses_once_and_matches_single_solves(monkeypatch):
    grid = [np.multiply(PROBLEM.lambdas, factor) for factor in (30, 3, 1, 0.1)] + [
        (1, np.inf, np.inf),
        (1, 1, 0),
        (0, 5, 5),
    ]
    expected = [c2s.solve(PROBLEM.replace(lambdas=lambdas)).objective for lambdas in grid]
    calls, compress = [], grams._compress
    monkeypatch.setattr(grams, "_compress", lambda *arguments: calls.append(1) or compress(*arguments))
    path = c2s.solve_path(PROBLEM, grid)
    assert [solution.objective for solution in path] == pytest.approx(expected, rel=2e-8)
    assert len(calls) == 1
    with pytest.raises(ValueError, match=r"lambda_grid\[1\]"):
        c2s.solve_path(PROBLEM, [(1, 1, 1), (1, -1, 1)])


@pytest.mark.parametrize("method", ["fast", "apg"])
def test_a_warm_start_at_the_optimum_needs_no_iteration(method):
    assert c2s.solve(PROBLEM, method, start=c2s.solve(PROBLEM, tol=1e-12)).iterations == 0


def test_acceleration_helps_and_the_plain_iteration_never_rises():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", c2s.ConvergenceWarning)
        plain, fast = (
            c2s.solve(PROBLEM, "apg", accelerate=on, max_iter=40, tol=0).history for on in (False, True)
        )
    assert len(plain) == 41 and plain[0] == pytest.approx(Y @ Y)
    assert (np.diff(plain) <= 0).all() and fast[-1] < plain[-1]


@pytest.mark.parametrize("loss", ["squared", "logistic"])
def test_the_cvxpy_model_is_the_objective_and_takes_constraints(loss):
    problem = at_fraction(X, np.sign(Y), ATTRIBUTE, USER, (0.04, np.inf, 0.1), loss=loss, user_ridge=0.5)
    model, optimum = c2s.cvxpy_model(problem), c2s.solve(problem)
    assert model.problem.solve(solver="CLARABEL") == pytest.approx(optimum.objective, rel=1e-6)
    assert optimum.theta.min() < 0
    constrained = cp.Problem(model.problem.objective, [*model.problem.constraints, model.theta >= 0])
    assert constrained.solve(solver="CLARABEL") > optimum.objective * 1.001
    assert constrained.value == pytest.approx(
        problem.objective(model.theta.value, 0 * model.P.value, model.U.value)
    )
