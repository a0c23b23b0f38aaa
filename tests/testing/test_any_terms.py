"""The kit on models other than the paper's."""

import sys
from fractions import Fraction

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import sparse

import c2s_cvx as c2s
from c2s_cvx.losses import SMOOTH_LOSSES, Huber
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear
from c2s_cvx.testing import Program, assert_optimal, assert_solver_correct, points, problems, seeded
from c2s_cvx.testing.cases.models import Model, shares_rows
from c2s_cvx.testing.crosschecks.findings import as_code
from c2s_cvx.testing.verdicts.exact import MAX_FREE_WEIGHTS, ExactProblem
from tests.testing.fista import EXAMPLES

RANDOM = np.random.default_rng(1)
X, Y = np.c_[np.ones(80), RANDOM.normal(size=(80, 4))], RANDOM.normal(size=80)
USER, ITEM = RANDOM.integers(6, size=80), RANDOM.integers(3, size=80)
RICH = c2s.Problem(
    sparse.csr_array(X),
    Y,
    {
        "common": c2s.Term(BlockL2(1, [0, 1, 1, 2, 2], [0, 1, 2]), scales=[1, 2, 3, 4, 5]),
        "region": c2s.Term(FeatureL2(0.1), by=USER // 3, features=range(1, 5), nonnegative=True),
        "user": c2s.Term(GroupL2(1), by=(USER // 3, USER), ridge=0.5),
        "item": c2s.Term(by=ITEM, features=[0], ridge=2.0),
    },
    loss=Huber(0.5),
    sample_weight=RANDOM.random(80),
)
LASSO = EXAMPLES["lasso"]


def halved(problem):
    return c2s.solve(problem.replace(sample_weight=problem.weighted(np.full(problem.n_rows, 0.5))))


def test_drawn_models_have_every_trait():
    drawn = seeded.sample(problems(), 200)
    terms = [term for problem in drawn for term in problem.terms.values()]
    assert {problem.loss for problem in drawn} == set(c2s.losses.LOSSES)
    assert {type(term.penalty) for term in terms} == {type(None), *c2s.penalties.BUILT_IN.values()}
    pairs = [(one, other) for p in drawn for one in p.terms.values() for other in p.terms.values()]
    relations = {
        (one.grouping.parents(other.grouping) is None, other.grouping.parents(one.grouping) is None)
        for one, other in pairs
        if min(one.shape[1], other.shape[1]) > 1
    }
    assert {(True, True), (True, False)} <= relations  # crossed, and strictly nested
    traits = {
        "a ridge per feature": lambda term: np.ndim(term.ridge),
        "scales": lambda term: term.scales is not None,
        "some features": lambda term: term.features is not None,
        "nonnegative": lambda term: term.nonnegative,
        "free": lambda term: term.penalty is None and not term.has_ridge,
        "a free summand": lambda term: term.penalty and term.penalty.free(term.shape) is not None,
        "removed": lambda term: term.removed,
    }
    assert [name for name, trait in traits.items() if not any(map(trait, terms))] == []
    assert any(p.rows.is_sparse for p in drawn) and any(p.sample_weight is not None for p in drawn)


@given(
    problems(penalties=[L1, GroupL2(1.0)], loss="poisson", free_terms=False, sparse=False, nonnegative=False)
)
def test_drawn_models_keep_to_their_switches(problem):
    assert problem.loss == "poisson" and not problem.rows.is_sparse
    for term in problem.terms.values():
        assert term.free_entries is None and not term.nonnegative
        assert isinstance(term.penalty, L1 | GroupL2 | None)


@given(problems(like=RICH, zero_lambdas=False))
def test_problems_are_like_their_example(problem):
    common, region, user, item = problem.terms.values()
    assert problem.loss == "huber" and problem.rows.is_sparse and (problem.rows.dense()[:, 0] == 1).all()
    assert isinstance(common.penalty, BlockL2) and common.scales is not None
    assert common.free_entries[:, 0].tolist() == [True] + [False] * (problem.n_features - 1)
    assert region.nonnegative and region.columns.tolist() == list(range(1, problem.n_features))
    assert user.grouping.parents(region.grouping) is not None and len(problem.groups["user"][0]) == 2
    assert item.penalty is None and item.columns.tolist() == [0] and item.ridge > 0 and user.ridge > 0


def test_crossed_groups_stay_crossed():
    drawn = seeded.sample(problems(like=EXAMPLES["crossed"]), 30)
    assert sum(Model.of(problem).levels[-1].within == () for problem in drawn) > 10


def test_a_design_that_the_groups_share_stays_shared_down_to_the_counterexample():
    task = np.tile(np.arange(3), 8)
    example = c2s.Problem(X[:8, 1:].repeat(3, axis=0), Y[:24], {"W": c2s.Term(FeatureL2(1), by=task)})

    def solver(problem):
        assert problem.terms["W"].shape[1] == 1 or shares_rows(problem)
        return halved(problem) if problem.terms["W"].shape[1] > 2 else c2s.solve(problem)

    result = c2s.crosscheck(solver, like=example, max_failures=200, examples=10)
    assert {finding.outcome for finding in result.findings} == {"passed", "suboptimal"}
    assert result.counterexample.terms["W"].shape == (1, 3) and result.counterexample.n_rows == 3


@given(problems(losses=list(SMOOTH_LOSSES)), st.data())
def test_ours_is_optimal_and_any_point_gets_true_bounds(problem, data):
    solution, point = c2s.solve(problem), data.draw(points(problem))
    assert_optimal(problem, solution)
    report = c2s.check(problem, point)
    low, high = report.suboptimality
    assert report.verdict != "undecided"
    assert low <= report.objective / solution.lower_bound - 1 + 1e-12
    assert high >= report.objective / solution.objective - 1 - 1e-12
    assert report.passed or report.worst.gain <= high + 1e-12


@given(problems())
def test_a_problem_prints_as_code_that_builds_it_again(problem):
    exec(as_code({"problem": problem}), names := {})
    point = {name: np.ones(term.shape) * (not term.removed) for name, term in problem.terms.items()}
    again = names["problem"]
    assert again.groups == problem.groups and again.loss_function == problem.loss_function
    assert again.penalty(point) == problem.penalty(point) and np.array_equal(again.y, problem.y)
    assert np.array_equal(again.fitted(point), problem.fitted(point))


RATIONAL = problems(
    loss="squared", penalties=[L1, FeatureL2, GroupL2, BlockL2, FeatureMax], max_rows=4, max_features=4
)


def has_few_free_weights(problem):
    masks = (term.free_entries for term in problem.terms.values())
    return sum(mask.sum() for mask in masks if mask is not None) <= MAX_FREE_WEIGHTS


@given(RATIONAL.filter(has_few_free_weights), st.data())
def test_proof_mode_agrees_for_free_terms_weights_and_ridges(problem, data):
    solution = c2s.solve(problem)
    for answer in (data.draw(points(problem)), solution):
        floats, proof = (c2s.check(problem, answer, exact=flag, explain=False) for flag in (False, True))
        assert proof.verdict == floats.verdict != "undecided"
        assert all(isinstance(bound, Fraction) for bound in proof.exact_bounds)
    # A poor dual vector, which breaks every constraint, must still give a true bound.
    rational, best = ExactProblem(problem), dict(solution.coefficients)
    poor = solution.dual * np.random.default_rng(0).normal(1, 0.3, problem.n_rows) + 0.1 * problem.y
    assert rational.lower_bound(poor, best) <= rational.objective(best).high


def test_an_exact_fit_needs_an_explicit_atol():
    problem = c2s.Problem([[3.0, 1.0], [1.0, 2.0]], [0.1, 0.7], {"w": c2s.Term()})
    close, off = (np.linalg.solve(problem.X, problem.y) + shift for shift in (1e-9, 1e-3))
    report = c2s.check(problem, close)
    assert not report.passed and "atol" in report.reason
    report = assert_optimal(problem, close, atol=1e-15)
    assert "atol = 1e-15" in str(report) and not c2s.check(problem, off, atol=1e-15).passed
    with pytest.raises(ValueError, match="needs an atol"):
        c2s.crosscheck(c2s.solve, like=LASSO, exact_fits=True)
    result = assert_solver_correct(c2s.solve, like=LASSO, exact_fits=True, atol=1e-18, examples=0)
    assert sum(finding.report.objective < 1e-18 for finding in result.findings) >= 2


def test_zero_is_optimal_for_targets_of_zero_but_not_for_tiny_ones():
    assert c2s.check(LASSO.replace(y=np.zeros(60)), np.zeros(3)).passed
    assert not c2s.check(LASSO.replace(y=1e-100 * LASSO.X[:, 0], strengths={"w": 0}), np.zeros(3)).passed


class DoubleL1(c2s.penalties.Penalty):
    """Twice the 1-norm, as a user's own class."""

    def norm(self, W):
        return 2 * np.abs(W).sum()

    def dual_norm(self, G):
        return np.abs(G).max() / 2

    def prox(self, Z, threshold):
        return Z - np.clip(Z, -2 * threshold, 2 * threshold)

    def expression(self, W):
        return 2 * L1(1).expression(W)


def test_a_users_own_penalty():
    example, few = (
        LASSO.with_terms({"w": c2s.Term(DoubleL1(1), by=USER[:60])}),
        {"examples": 5, "catalogue": False},
    )
    assert_solver_correct(c2s.solve, like=example, **few)
    assert_solver_correct(DoubleL1(1).prox, like=example, target="prox-w", **few)
    result = c2s.crosscheck(halved, like=example, max_failures=1)
    assert result.diagnosis.cause == "half loss" and "c2s.Term(DoubleL1(" in result.code


def test_a_negative_weight_is_invalid_unless_it_is_rounding():
    problem = LASSO.with_terms({"w": c2s.Term(L1(1.0), nonnegative=True)})
    best = c2s.solve(problem).coefficients["w"]
    assert not best.all() and c2s.check(problem, best - 1e-11).passed
    assert "nonnegative" in c2s.check(problem, c2s.solve(LASSO)).reason


@pytest.mark.parametrize(
    ("cause", "changes"),
    [
        ("user's ridge halved", {"user": {"ridge": 0.25}}),
        ("common's scales ignored", {"common": {"scales": None}}),
        ("user not grouped", {"user": {"penalty": L1(1)}}),
        ("penalty weights ignored", {"common": {"penalty": BlockL2(1, [0, 1, 1, 2, 2])}}),
        ("sign constraint", {"user": {"nonnegative": True}}),
    ],
)
def test_causes_follow_from_the_terms(cause, changes):
    other = RICH.with_terms(
        {name: term._replace(**changes.get(name, {})) for name, term in RICH.terms.items()}
    )
    assert c2s.check(RICH, c2s.solve(other)).diagnoses[0].cause == cause


def test_a_low_rank_answer_for_half_the_penalties():
    problem = LASSO.with_terms(
        {"shared": c2s.Term(Nuclear(6), by=USER[:60]), "own": c2s.Term(GroupL2(4), by=USER[:60])}
    )
    report = c2s.check(problem, c2s.solve(problem.replace(strengths={"shared": 3, "own": 2})))
    assert "half the penalties" in report.diagnosis and report.implied_lambdas == {"shared": 3, "own": 2}


def test_a_counterexample_keeps_every_trait_of_the_example():
    result = c2s.crosscheck(halved, like=RICH, max_failures=2)
    exec(result.code, names := {})
    assert result.diagnosis.cause == "half loss" and names["problem"].n_rows <= 3
    assert (names["problem"].rows.dense()[:, 0] == 1).all() and names["problem"].terms["region"].nonnegative
    assert c2s.check(names["problem"], halved(names["problem"])).verdict == "suboptimal"


def test_your_own_problems_run_first_and_are_shrunk():
    def solver(problem):
        return halved(problem) if (problem.y == 7.25).any() else c2s.solve(problem)

    own = LASSO.replace(y=np.where(np.arange(60) == 41, 7.25, LASSO.y))
    result = c2s.crosscheck(solver, problems=[LASSO, own], examples=5, catalogue=False)
    assert [finding.case for finding in result.failures] == ["problems[1]"] and result.planned == 7
    assert result.counterexample.y.tolist() == [7.25]
    with pytest.raises(ValueError, match=r"problems\[1\] must be a Problem"):
        c2s.crosscheck(solver, problems=[LASSO, X])


def test_a_passing_result_says_what_was_not_tested():
    result = c2s.crosscheck(c2s.solve, like=LASSO, examples=2, catalogue=False, unit_orders=0)
    _, text = str(result).replace("\n    ", " ").splitlines()
    assert text.startswith("Not tested: ")
    assert all(part in text for part in ("named cases", "units far from 1", "sample weights", "below 1e-06"))


def test_a_gradient():
    def gradient(problem, point, factor=2):
        return factor * problem.X.T @ (problem.X @ point["w"][:, 0] - problem.y)

    assert_solver_correct(gradient, like=LASSO, target="gradient", examples=10)
    result = c2s.crosscheck(lambda *given: gradient(*given, 1), like=LASSO, target="gradient", max_failures=1)
    exec(result.code, names := {})
    assert "0.5 times the right value" in str(result) and names["point"]["w"].shape == (1, 1)


def test_a_prox_gets_its_terms_blocks_weights_and_sign():
    def blockwise(z, threshold, blocks, weights):
        norms = np.sqrt(np.bincount(blocks, z**2))
        return z * (np.maximum(norms - threshold * weights, 0) / np.where(norms > 0, norms, 1))[blocks]

    assert_solver_correct(blockwise, like=RICH, target="prox-common")
    wrong = c2s.crosscheck(
        lambda z, t, blocks, _: blockwise(z, t, blocks, 1), like=RICH, target="prox-common"
    )
    assert "weights were all 1" in str(wrong)
    assert not c2s.crosscheck(FeatureL2(1).prox, like=RICH, target="prox-region").passed
    assert_solver_correct(lambda z, t: FeatureL2(1).prox(z.clip(0), t), like=RICH, target="prox-region")


def test_a_program_reads_and_answers_any_terms():
    code = (
        "import sys, numpy as np; v = np.load(sys.argv[1]); X, y = v['X'], v['y'].ravel();"
        "np.savez(sys.argv[2], w=np.linalg.solve(X.T @ X + v['term1_ridge'] * np.eye(X.shape[1]), X.T @ y))"
    )
    program = Program([sys.executable, "-c", code, "{problem}", "{answer}"], format="npz")
    ridge = LASSO.with_terms({"w": c2s.Term(ridge=1.0)})
    assert_solver_correct(program, problems=[ridge], catalogue=False, examples=2)
