import itertools
import os
import subprocess
import sys
from functools import partial

import hypothesis
import numpy as np
import pytest

import c2s_cvx as c2s
from c2s_cvx import prox
from c2s_cvx.files import read_arrays
from c2s_cvx.testing import UndecidedWarning, assert_solver_correct
from c2s_cvx.testing.cases import catalogue
from c2s_cvx.testing.cases.scopes import HierarchicalScope
from c2s_cvx.testing.crosschecks.findings import as_code

JOINT = c2s.Problem(np.eye(4), np.ones(4), {"w": c2s.Term(c2s.penalties.FeatureL2(1.0), by=[0, 0, 1, 1])})


def half_loss(problem):
    return c2s.solve(problem.replace(lambdas=2 * np.array(problem.lambdas)))


def problems_seen(**options):
    seen = []
    assert c2s.crosscheck(lambda problem: seen.append(problem) or c2s.solve(problem), **options).passed
    return seen


@pytest.mark.parametrize(
    ("method", "options"),
    [
        ("fast", {"seed": 1}),
        ("cvxpy", {"seed": 1}),
        ("fast", {"sample_weights": True, "extensions": True, "infinite_lambdas": True}),
        ("fast", {"loss": "logistic", "sample_weights": True, "extensions": True}),
        ("fast", {"target": "split"}),
        ("fast", {"target": "split", "loss": "logistic", "examples": 5}),
        *(("fast", {"target": f"split-{block}"}) for block in "ABH"),
    ],
)
def test_our_methods_pass(method, options):
    assert_solver_correct(partial(c2s.solve, method=method), **options)


def test_the_defaults_draw_the_papers_problem_with_every_pattern_of_blocks():
    seen = problems_seen()
    assert not any(p.is_extended or p.sample_weight is not None or np.inf in p.lambdas for p in seen)
    patterns = {tuple(np.sign(c2s.solve(problem).nonzeros)) for problem in seen}
    assert patterns == set(itertools.product((0, 1), repeat=3))


def test_the_ordinary_case_uses_all_three_blocks():
    for seed in range(10):
        name, recipe = next(catalogue.problem_cases(HierarchicalScope(), {}, seed))
        assert name == "ordinary" and all(c2s.solve(recipe.build()).nonzeros)


def test_switches_narrow_the_named_cases_too():
    sizes = {"max_features": 2, "max_attributes": 1, "max_users": 3, "max_rows": 4}
    for problem in problems_seen(
        **sizes, unit_orders=0, zero_lambdas=False, awkward_labels=False, examples=10
    ):
        assert problem.n_features <= 2 and problem.n_attributes == 1 and problem.n_tasks <= 3
        assert np.bincount(problem.task_index).max() <= 4 and (np.diff(problem.task_index) >= 0).all()
        assert min(problem.lambdas) > 0 and np.abs(problem.y).max() < 100


@pytest.mark.parametrize(
    ("switch", "changes", "cause"),
    [
        ({"sample_weights": True}, {"sample_weight": None}, "weights ignored"),
        ({"extensions": True}, {"user_ridge": 0}, "user_ridge ignored"),
        ({"loss": "logistic"}, {"loss": "squared"}, "other loss"),
    ],
)
def test_a_wider_scope_finds_what_the_default_does_not_ask(switch, changes, cause):
    result = c2s.crosscheck(lambda problem: c2s.solve(problem.replace(**changes)), max_failures=3, **switch)
    assert result.diagnosis.cause == cause and result.counterexample.n_tasks <= 4


def test_a_counterexample_is_saved_and_printed(tmp_path):
    result = c2s.crosscheck(half_loss, max_failures=2)
    assert "FAILED" in str(result) and "factor of 1/2" in str(result) and result.code.strip() in str(result)
    result.save(tmp_path / "small.mat")
    problem = c2s.load_problem(tmp_path / "small.mat")
    assert c2s.check(problem, half_loss(problem)).suboptimality == result.smallest.report.suboptimality


def test_a_seed_gives_the_same_problems_in_a_new_process_and_leaves_nothing(tmp_path):
    code = (
        "import c2s_cvx as c2s\n"
        "result = c2s.crosscheck(c2s.solve, seed=5, examples=20, catalogue=False)\n"
        "print([finding.arguments['problem'].lambdas for finding in result.findings])"
    )
    environment = {**os.environ, "TMPDIR": str(tmp_path)}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    before = hypothesis.settings()
    ours, others = ([p.lambdas for p in problems_seen(seed=s, examples=20, catalogue=False)] for s in (5, 6))
    assert printed.strip() == str(ours) != str(others)
    assert not list(tmp_path.iterdir()) and repr(hypothesis.settings()) == repr(before)


def test_undecided_cases_are_shown_and_do_not_pass():
    with pytest.warns(UndecidedWarning):
        result = c2s.crosscheck(partial(c2s.solve, tol=1e-12), tol=1e-16, catalogue=False, examples=1)
    assert len(result.undecided) == 1 and not result.passed and "INCONCLUSIVE" in str(result)
    with pytest.raises(ValueError, match="no counterexample"):
        result.save("never.npz")


def test_an_exception_is_a_finding_and_its_text_stays_text():
    def solver(problem):
        if problem.n_features > 1:
            raise KeyError("\x1b[2J")
        sys.exit("\x1b[2J")

    result = c2s.crosscheck(solver, examples=0)
    assert result.smallest.outcome == "exception" and result.counterexample.n_features == 2
    assert "in solver" in str(result) and "\x1b" not in str(result)
    with pytest.raises(AssertionError, match="KeyError"):
        assert_solver_correct(solver)


def test_a_failure_names_the_traits_that_it_needs_and_how_to_skip_them():
    def solver(problem):
        return half_loss(problem) if np.abs(problem.X).max() > 1e6 else c2s.solve(problem)

    result = c2s.crosscheck(solver, examples=0, max_failures=1)
    assert result.needs == ("units far from 1",) and "unit_orders=0" in str(result)


@pytest.mark.parametrize("target", ["solver", "gradient", "prox-P", "split", "split-gradient", "split-B"])
def test_a_missing_answer_is_invalid(target):
    result = c2s.crosscheck(lambda *given: None, target=target, examples=0, max_failures=1, max_shrinks=0)
    assert result.smallest.outcome == "invalid" and "NoneType" in result.smallest.message


def test_a_solver_that_keeps_state_is_caught():
    answers = {}
    result = c2s.crosscheck(
        lambda p: answers.setdefault((p.n_attributes, p.n_tasks, p.n_features), c2s.solve(p))
    )
    assert result.failures[0].case == "integer features"


def test_labels_stay_text_in_the_printed_code():
    users = ["'); raise SystemExit('", "inf\n\u202e"]
    problem, names = c2s.HierarchicalProblem([[0.1], [1 / 3]], [1, 2], [5, 5], users, (np.inf, 0, 1e-300)), {}
    exec(as_code({"problem": problem}), names)
    assert names["problem"].tasks == problem.tasks and names["problem"].lambdas == problem.lambdas
    assert np.array_equal(names["problem"].X, problem.X)


def test_dates_stay_dates_in_the_printed_code():
    days = np.array(["2020-01-01", "2021-06-30"], "datetime64[ns]")
    problem = c2s.Problem([[1.0], [2.0]], [1, 2], {"w": c2s.Term(by=days)})
    exec(as_code({"problem": problem}), names := {})
    assert names["problem"].groups == problem.groups


def test_split_fails_a_zero_that_can_be_beaten():
    result = c2s.crosscheck(lambda p: [np.zeros(p.shape_of(name)) for name in "ABH"], target="split")
    names = {}
    exec(result.code, names)
    assert result.smallest.outcome == "zero" and c2s.solve(names["problem"]).B.any()


def test_a_split_solver_with_a_mean_loss_is_explained():
    def solver(p):
        return c2s.solve(p.with_penalties(*len(p.rows.y) * np.array([p.lambda1, p.lambda2, p.eta])))

    result = c2s.crosscheck(solver, target="split", max_failures=3)
    assert result.diagnosis.cause == "mean loss"
    assert result.counterexample.n_features <= 3 and result.counterexample.n_tasks <= 4


def test_a_block_update_is_shrunk_to_a_runnable_subproblem():
    def update(block):
        return c2s.solve(
            block.problem.with_penalties(eta=2 * block.problem.eta).subproblem("H", **block.fixed)
        )

    result, names = c2s.crosscheck(update, target="split-H", max_failures=3), {}
    exec(result.code, names)
    assert result.diagnosis.cause == "half loss"
    assert c2s.check(names["problem"], update(names["problem"])).verdict == "suboptimal"


def gradient(problem, theta, P, U, factor=2):
    residual = (
        np.vecdot(problem.X, theta + P.T[problem.attribute_index] + U.T[problem.task_index]) - problem.y
    )
    rows = factor * problem.X.T * residual
    members = (
        np.eye(problem.n_attributes)[problem.attribute_index],
        np.eye(problem.n_tasks)[problem.task_index],
    )
    return rows.sum(axis=1), rows @ members[0], rows @ members[1]


def split_gradient(problem, A, B, H, divide=True):
    views, spread = (
        problem.n_views if divide else 1,
        np.repeat(np.eye(problem.n_views), problem.view_sizes, 0),
    )
    W = A * (spread @ B)
    triples = zip(problem.Xs, problem.ys, H.T, strict=True)
    G = np.column_stack([2 * X.T @ (X @ W @ h / problem.n_views - y) / views for X, y, h in triples])
    return G @ H.T * (spread @ B), spread.T @ (G @ H.T * A), W.T @ G


def test_gradients():
    assert_solver_correct(gradient, target="gradient")
    assert_solver_correct(split_gradient, target="split-gradient")
    result = c2s.crosscheck(partial(gradient, factor=1), target="gradient")
    assert "0.5 times the right value" in str(result) and len(result.counterexample) == 4
    result = c2s.crosscheck(partial(split_gradient, divide=False), target="split-gradient")
    assert result.counterexample[0].n_views == 2


def shrink_rows(z, threshold):
    return np.array([row * max(1 - threshold / np.linalg.norm(row), 0) if row.any() else row for row in z])


@pytest.mark.parametrize(
    ("target", "right", "wrong", "says"),
    [
        (
            "prox-theta",
            lambda z, t: z - np.clip(z, -t, t),
            lambda z, t: z - np.clip(z, -t / 2, t / 2),
            "halved",
        ),
        ("prox-P", shrink_rows, lambda z, t: shrink_rows(z.T, t).T, "other axis"),
        (
            "prox-U",
            lambda z, t: shrink_rows(z.T, t).T,
            lambda z, t: z * np.maximum(1 - t / np.linalg.norm(z, axis=0), 0),
            "nan",
        ),
        ("prox-P", shrink_rows, lambda z, t: np.multiply(shrink_rows(z, t), 1, out=z), "altered z"),
        (
            "prox-split",
            prox.norm_power_threshold,
            lambda z, t, p, r: prox.norm_power_threshold(z, t, 2, r),
            "wrong",
        ),
    ],
)
def test_proximal_operators(target, right, wrong, says, tmp_path):
    assert_solver_correct(right, target=target)
    result = c2s.crosscheck(wrong, target=target)
    assert says in str(result) and result.counterexample[0].size <= 2
    result.save(tmp_path / "small.npz")
    assert np.array_equal(read_arrays(tmp_path / "small.npz")["z"], result.counterexample[0])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"sample_weight": True}, "must be one of .*'sample_weights'"),
        ({"target": "lasso"}, "target must be one of"),
        ({"max_features": 0}, "max_features must be"),
        ({"unit_orders": 1e8}, "power of ten"),
        ({"loss": "absolute"}, "loss must be one of"),
        ({"target": "split-gradient", "loss": "hinge"}, "no gradient"),
        ({"examples": 0, "catalogue": False}, "nothing to run"),
        ({"seed": -1}, "seed must be"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(ValueError, match=message):
        c2s.crosscheck(c2s.solve, **options)


def test_one_factor_is_not_said_to_be_confirmed_on_cases_that_have_other_factors():
    def solver(problem):  # as an ADMM that adapts rho and keeps the old threshold
        factor = 0.3 + 0.5 * abs(np.sin(problem.y.sum()))
        return c2s.solve(problem.replace(strengths={"w": factor * problem.strengths["w"]}))

    result = c2s.crosscheck(solver, like=JOINT, max_failures=6, max_shrinks=0)
    text = result.diagnosis.description
    assert "varies between cases" in text
    one_factor = "times the problem's" in text and "Confirmed on 6 of 6" in text
    assert not one_factor or any(word in text for word in ("varies", "differ", "between", "range")), text


def test_a_named_case_has_strength_zero_and_dependent_columns():
    """An ADMM that balances its residuals diverges there."""

    def solver(problem):
        index = problem.terms["w"].grouping.index
        ranks = [np.linalg.matrix_rank(problem.X[index == group]) for group in np.unique(index)]
        return c2s.solve(problem).coefficients["w"] + (
            problem.strengths["w"] == 0 and min(ranks) < problem.n_features
        )

    assert not c2s.crosscheck(solver, like=JOINT, examples=0, max_shrinks=0).passed


def test_a_constant_factor_is_not_said_to_vary():
    def solver(problem):
        return c2s.solve(problem.replace(strengths={"w": 0.7 * problem.strengths["w"]}))

    text = c2s.crosscheck(solver, like=JOINT, max_failures=3, max_shrinks=0).diagnosis.description
    assert "0.7 times" in text and "varies" not in text


@pytest.mark.parametrize("name", ["X", "y", "sample_weight"])
def test_a_right_answer_fails_if_the_solver_edits_its_problem(name):
    def solver(problem):
        solution, values = c2s.solve(problem), getattr(problem, name)
        while values.base is not None:
            values = values.base
        values.setflags(write=True)
        values += 1.0
        return solution

    own = JOINT.replace(sample_weight=[1, 2, 3, 4])
    result = c2s.crosscheck(solver, problems=[own], catalogue=False, examples=0, max_shrinks=0)
    assert result.smallest.message == f"changed inputs: it altered problem.{name}"
