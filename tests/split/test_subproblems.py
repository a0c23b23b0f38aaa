import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.split.blocks import stationarity
from c2s_cvx.split.certificate import certify
from reference import split as printed

seeds = st.integers(0, 2**31)
all_exponents = pytest.mark.parametrize(("p", "q"), [(1, 1), (1, 2), (2, 1), (2, 2)])
all_losses = pytest.mark.parametrize("loss", ["squared", "logistic", "hinge"])


def fits(problem, A, B, H):
    blocks = [problem.subproblem("A", B=B, H=H), problem.subproblem("B", A=A, H=H)]
    blocks.append(problem.subproblem("H", A=A, B=B))
    return blocks + ([problem.subproblem("W", H=H)] if problem.p == problem.q == 2 else [])


@all_exponents
@all_losses
@settings(max_examples=5)
@given(seeds)
def test_each_method_matches_the_model_and_the_gaps_are_bounds(drawn, p, q, loss, seed):
    problem, A, B, H = drawn(seed, p, q, loss)
    rng = np.random.default_rng(seed)
    for block in fits(problem, A, B, H):
        model = c2s.cvxpy_model(block)
        model.problem.solve(solver=cp.CLARABEL)
        oracle = block.objective(model.variable.value)
        assert model.problem.value == pytest.approx(oracle, rel=1e-6)
        for method in ["cvxpy"] if loss == "hinge" else ["fast", "cvxpy"]:
            answer = c2s.solve(block, method)
            assert answer.status == "optimal"
            assert oracle * (1 - 1e-6) <= answer.objective <= oracle * (1 + 1e-8)
        x = np.abs(rng.standard_normal(block.shape))
        for dual in (None, answer.dual, 3 * rng.standard_normal(len(answer.dual))):
            assert block.lower_bound(x, dual) <= answer.objective + 1e-12 * block.objective(x)
        assert block.lower_bound(x, answer.dual) == pytest.approx(answer.objective, rel=1e-7)


@all_exponents
@settings(max_examples=6)
@given(seeds)
def test_the_closed_forms_for_B_and_rho_match_their_models(drawn, p, q, seed):
    problem, W, _, _ = drawn(seed, p, q)
    W[: problem.view_sizes[0], 0] = 0
    for name in ("B", "rho"):
        block = problem.subproblem(name, W=W)
        closed, model = c2s.solve(block), c2s.cvxpy_model(block)
        model.problem.solve(solver=cp.CLARABEL)
        assert closed.objective == pytest.approx(model.problem.value, rel=1e-6, abs=1e-7)
        np.testing.assert_allclose(c2s.solve(block, "cvxpy").x, closed.x, rtol=1e-4)
        assert block.gap(closed.x + 0.1) > 0


@all_exponents
@all_losses
def test_the_certificate_is_what_the_printed_block_solves_gain(drawn, p, q, loss):
    problem, *point = drawn(7, p, q, loss)
    sharp, loose, before = stationarity(problem, *point), certify(problem, *point), problem.objective(*point)
    for name in "ABH":
        moved = {**dict(zip("ABH", point, strict=True)), name: printed.best_block(problem, name, *point)}
        gain = 1 - problem.objective(**moved) / before
        assert sharp.gains[name] == pytest.approx(gain, abs=1e-6)
        assert loose.gains[name] >= gain


def test_the_gradient_matches_differences(drawn):
    problem, A, B, H = drawn(3, 2, 2, "logistic")
    for block in fits(problem, A, B, H):
        x, direction = np.random.default_rng(0).uniform(0.5, 1, (2, *block.shape))
        ahead, behind = (
            block.objective(z) - block.penalty(z) for z in (x + 1e-6 * direction, x - 1e-6 * direction)
        )
        assert (block.gradient(x) * direction).sum() == pytest.approx((ahead - behind) / 2e-6, rel=1e-6)


def test_a_model_takes_constraints(small):
    block = small().subproblem("A", B=np.ones((3, 2)), H=np.eye(2, 4))
    model = c2s.cvxpy_model(block)
    cp.Problem(model.problem.objective, [model.variable >= 0]).solve(solver=cp.CLARABEL)
    assert model.variable.value.min() > -1e-7 > c2s.solve(block).x.min()


@pytest.mark.skipif("ECOS" not in cp.installed_solvers(), reason="ECOS has no wheel here")
@all_losses
def test_ecos_agrees_with_clarabel(drawn, loss):
    for block in fits(*drawn(5, 1, 2, loss)):
        ecos, clarabel = (c2s.solve(block, "cvxpy", solver=name, tol=1e-7) for name in ("ecos", None))
        assert ecos.objective == pytest.approx(clarabel.objective, rel=1e-7)


@pytest.mark.parametrize("method", ["fast", "cvxpy"])
def test_one_iteration_gives_a_true_gap_and_a_warning(small, method):
    block = small(loss="logistic").subproblem("A", B=np.ones((3, 2)), H=np.eye(2, 4))
    with pytest.warns(c2s.ConvergenceWarning, match="iteration_limit"):
        early = c2s.solve(block, method, max_iter=1)
    assert 0 < early.objective - c2s.solve(block).objective <= early.gap


@pytest.mark.parametrize("size", [0.0, 1e-315, 1e-160])
def test_a_start_may_use_a_block_that_has_died(small, size):
    B = np.ones((3, 2))
    B[0, 1] = size
    block = small().subproblem("A", B=B, H=np.eye(2, 4))
    assert c2s.solve(block, start=np.ones(block.shape)).status == "optimal"
