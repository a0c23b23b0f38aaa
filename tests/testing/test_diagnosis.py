"""Each mistake is made on purpose, by other means than the diagnosis uses to recognise it."""

import cvxpy as cp
import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx.testing.cases.models import PAPER
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe
from c2s_cvx.testing.verdicts import diagnosis
from c2s_cvx.testing.verdicts.bounds import quiet_solve

PROBLEM = HierarchicalRecipe(features=4, fractions=(0.003, 0.006, 0.015), labels="shuffled").build()
LAMBDAS, TASK = np.array(PROBLEM.lambdas), PROBLEM.task_index


def solved(problem=PROBLEM, **changes):
    solution = c2s.solve(problem.replace(**changes))
    return solution.theta, solution.P, solution.U


def causes(report):
    return [each.cause for each in report.diagnoses]


@pytest.mark.parametrize(
    ("cause", "changes", "implied"),
    [
        ("half loss", {"sample_weight": 0.5}, 2 * LAMBDAS),
        ("mean loss", {"sample_weight": 1 / len(TASK)}, len(TASK) * LAMBDAS),
        ("half mean loss", {"sample_weight": 0.5 / len(TASK)}, 2 * len(TASK) * LAMBDAS),
        ("mean per task", {"sample_weight": 1 / np.bincount(TASK)[TASK]}, None),
        ("penalty order", {"lambdas": LAMBDAS[[2, 0, 1]]}, LAMBDAS[[2, 0, 1]]),
        ("group weights", {"lambdas": LAMBDAS * [1, 2**0.5, 2]}, LAMBDAS * [1, 2**0.5, 2]),
        ("other penalties", {"lambdas": LAMBDAS * [1, 1, 1.03]}, LAMBDAS * [1, 1, 1.03]),
        ("other penalties", {"lambdas": LAMBDAS * [0.7, 0.8, 1.1]}, LAMBDAS * [0.7, 0.8, 1.1]),
        ("other penalties", {"lambdas": LAMBDAS * [0, 1, 1]}, LAMBDAS * [0, 1, 1]),
        ("squared norms", {"lambdas": LAMBDAS * [1, 1, 0], "user_ridge": LAMBDAS[2]}, None),
    ],
)
def test_nearby_problems(cause, changes, implied):
    report = c2s.check(PROBLEM, solved(**changes))
    assert causes(report) == [cause]
    assert report.implied_lambdas == (None if implied is None else pytest.approx(implied, rel=1e-3))


def test_the_order_is_named_as_the_solver_reads_it():
    # A solver that takes (P, U, theta) puts the first penalty on P and the last on theta.
    assert "order (P, U, theta)" in c2s.check(PROBLEM, solved(lambdas=LAMBDAS[[2, 0, 1]])).diagnosis


@pytest.mark.parametrize("loss", ["squared", "logistic"])
@pytest.mark.parametrize(
    ("cause", "norms"),
    [
        ("P on the wrong axis", lambda P, U: (cp.norm(P, 2, axis=0), cp.norm(U, 2, axis=0))),
        ("U on the wrong axis", lambda P, U: (cp.norm(P, 2, axis=1), cp.norm(U, 2, axis=1))),
        ("U not grouped", lambda P, U: (cp.norm(P, 2, axis=1), cp.abs(U))),
        ("P as one group", lambda P, U: (cp.norm(P, "fro"), cp.norm(U, 2, axis=0))),
    ],
)
def test_wrong_groups(cause, norms, loss):
    problem = HierarchicalRecipe(features=4, loss=loss, fractions=(0.05, 0.1, 0.06)).build()
    theta, P, U = blocks = [cp.Variable(zero.shape) for zero in problem.zeros()]
    weights = P.T[problem.attribute_index] + U.T[problem.task_index]
    fitted = problem.X @ theta + cp.sum(cp.multiply(problem.X, weights), axis=1)
    penalty = problem.lambdas @ cp.hstack([cp.norm1(theta), *map(cp.sum, norms(P, U))])
    cp.Problem(cp.Minimize(problem.loss_function.expression(problem.y, fitted) + penalty)).solve("CLARABEL")
    report = c2s.check(problem, [block.value for block in blocks])
    assert causes(report)[0] == cause


@pytest.mark.parametrize(
    ("cause", "spoil"),
    [
        ("permuted columns", lambda theta, P, U: (theta, P, U[:, [1, 2, 0, 4, 3]])),
        ("permuted columns", lambda theta, P, U: (theta, P[:, ::-1], U[:, ::-1])),
        ("permuted features", lambda theta, P, U: (theta[::-1], P[::-1], U[::-1])),
        ("transposed", lambda theta, P, U: (theta, P, U.T.reshape(U.shape))),
        ("sign", lambda theta, P, U: (-theta, -P, -U)),
        ("blocks summed", lambda theta, P, U: (theta, P + theta[:, None], U)),
    ],
)
def test_right_answers_written_down_wrongly(cause, spoil):
    report = c2s.check(PROBLEM, spoil(*solved()))
    assert causes(report) == [cause] and report.implied_lambdas is None


@pytest.mark.parametrize(
    ("cause", "changes"),
    [
        ("weights ignored", {"sample_weight": None}),
        ("feature_scales ignored", {"feature_scales": None}),
        ("user_ridge ignored", {"user_ridge": 0}),
        ("attribute_ridge ignored", {"attribute_ridge": None}),
        ("other loss", {"loss": "squared"}),
    ],
)
def test_weights_extensions_and_the_loss(cause, changes):
    options = {"weights": "uneven", "extensions": PAPER.extensions}
    problem = HierarchicalRecipe(features=4, loss="logistic", fractions=(0.05, 0.02, 0.02), **options).build()
    assert causes(c2s.check(problem, solved(problem, **changes)))[0] == cause


def test_implied_penalties_allow_for_scales_and_ridges():
    problem = HierarchicalRecipe(features=4, extensions=PAPER.extensions).build()
    lambdas = np.multiply(problem.lambdas, (1, 1.2, 0.8))
    assert c2s.check(problem, solved(problem, lambdas=lambdas)).implied_lambdas == pytest.approx(
        lambdas, rel=1e-3
    )


@pytest.mark.filterwarnings("ignore::c2s_cvx.status.ConvergenceWarning")
@pytest.mark.parametrize("iterations", [3, 20, 60])
def test_an_early_stop_gets_no_invented_cause(iterations):
    report = c2s.check(PROBLEM, c2s.solve(PROBLEM, "apg", max_iter=iterations))
    assert "unconverged" in report.diagnosis and not report.diagnoses and report.implied_lambdas is None


def test_zero_is_not_blamed_on_one_cause():
    report = c2s.check(PROBLEM, PROBLEM.zeros())
    assert causes(report) == ["all zero"] and report.implied_lambdas == PROBLEM.lambda_max()


def test_few_causes_need_a_solve_where_columns_are_nearly_dependent(monkeypatch):
    random, rows = np.random.default_rng(0), np.arange(400)
    start = np.round(1.7e9 * (1 + 0.02 * random.random(400)))
    end = start + random.integers(0, 40, 400)
    y = 0.5 * (end - start) + random.normal(size=400)
    problem = c2s.HierarchicalProblem(np.c_[start, end], y, rows % 2, rows % 3, (1, 1, 1))
    solves = []
    monkeypatch.setattr(
        diagnosis, "quiet_solve", lambda *given, **options: solves.append(1) or quiet_solve(*given, **options)
    )
    assert (
        c2s.check(problem, ([y @ start / (start @ start), 0], *problem.zeros()[1:])).verdict == "suboptimal"
    )
    assert len(solves) <= 3


def test_any_order_of_five_strengths_is_recognised():
    random = np.random.default_rng(0)
    X = random.normal(size=(30, 5))
    terms = {
        name: c2s.Term(c2s.penalties.L1(1 + place), features=[place]) for place, name in enumerate("abcde")
    }
    problem = c2s.Problem(X, X.sum(axis=1), terms)
    read = {"a": 5, "b": 3, "c": 4, "d": 1, "e": 2}
    report = c2s.check(problem, c2s.solve(problem.replace(strengths=read)))
    assert causes(report) == ["penalty order"] and report.implied_lambdas == read
