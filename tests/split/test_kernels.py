"""Each compiled step against the plain formula that it stands for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from c2s_cvx.split.fast.coordinate import CoordinateDescent, TaskGrams
from c2s_cvx.split.fast.quasi_newton import QuasiNewtonDescent
from c2s_cvx.split.fast.search import block_rays
from c2s_cvx.split.newton import RowExpansion, minimise_signed

seeds, exponents = st.integers(0, 2**31), st.sampled_from([1, 2])


def on_grams(problem, A, B, H, held=False):
    return CoordinateDescent(
        TaskGrams(problem), problem, problem.penalty.combine(A, B), H, B if held else None
    )


def assert_true_state(descent):
    state = descent.point.state
    products = np.einsum("ki,idj->kdj", state[:, 0], descent.grams.matrices)
    np.testing.assert_allclose(state[:, 1:], products, atol=1e-9)


@given(seeds, exponents, exponents)
def test_an_evaluation_is_the_best_H_and_then_the_balance(drawn, seed, p, q):
    problem, A, B, H = drawn(seed, p, q)
    point, penalty = on_grams(problem, A, B, H).point, problem.penalty
    designs = [X @ penalty.combine(A, B) / problem.n_views for X in problem.Xs]
    ridge = problem.eta * np.eye(problem.n_topics)
    H = np.transpose(
        [np.linalg.solve(M.T @ M + ridge, y @ M) for M, y in zip(designs, problem.ys, strict=True)]
    )
    W, H = penalty.balance(A * penalty.expand(B), H)
    np.testing.assert_allclose(point.W, W, atol=1e-8)
    np.testing.assert_allclose(point.H, H, atol=1e-8)
    np.testing.assert_allclose(point.weights, penalty.weights(penalty.best_B(W)), rtol=1e-6)
    assert point.value == pytest.approx(problem.reduced_objective(W, H), rel=1e-10)


@given(seeds, exponents, exponents)
def test_every_step_descends_and_keeps_the_state_true(drawn, seed, p, q):
    problem, *factors = drawn(seed, p, q)
    descent = on_grams(problem, *factors)
    for move in (descent.mix, descent.newton, *[descent.step] * 6):
        before = descent.point.value
        move()
        assert problem.reduced_objective(descent.point.W, descent.point.H) <= before + 1e-10
        assert_true_state(descent)


@given(seeds, exponents, exponents)
def test_a_block_is_worth_more_than_1_where_its_ray_dips_below_its_zero(drawn, seed, p, q):
    problem, *factors = drawn(seed, p, q)
    descent = on_grams(problem, *factors)
    point = descent.point
    directions, lengths, worths = block_rays(problem.penalty, descent.expansion(), point.used)
    for block in np.ndindex(worths.shape):
        values = []
        for length in np.linspace(0, lengths[block], 60):
            scales = point.used.astype(float)
            scales[block] = length
            values.append(problem.reduced_value(problem.penalty.combine(directions, scales), point.H))
        if abs(worths[block] - 1) > 0.05:  # nearer than that, the dip can lie between two of these lengths
            assert (min(values) < values[0]) == (worths[block] > 1)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("n_topics", [1, 5])
def test_extrapolated_sweeps_keep_the_products_of_long_rows(small, n_topics, shared):
    random = np.random.default_rng(0)
    Xs = list(random.standard_normal((1 if shared else 4, 30, 601 if shared else 151)) / 10)
    problem = small(Xs=Xs * (4 // len(Xs)), view_sizes=[100, Xs[0].shape[1] - 100], n_topics=n_topics)
    descent = on_grams(problem, *(random.random(problem.shape_of(name)) for name in "ABH"))
    for _ in range(8):
        descent.point = descent.sweep()
        assert_true_state(descent)


@given(seeds, exponents, exponents)
def test_rows_and_gram_matrices_give_the_same_expansion(drawn, seed, p, q):
    problem, A, B, H = drawn(seed, p, q)
    rng = np.random.default_rng(seed)
    if seed % 2:
        problem = problem.replace(sample_weight=[rng.integers(1, 4, len(y)) for y in problem.ys])
    descent = on_grams(problem, A, B, H)
    entries, view = np.nonzero(min(-0.5, A.max()) <= A.T), problem.penalty.views[-1]

    def parts(expansion):
        yield np.tril(expansion.hessian(*entries))
        yield from (expansion.residuals, expansion.products, expansion.task_hessians)
        yield expansion.curvatures(view, A[view])

    from_rows = RowExpansion(problem, descent.point.W, descent.point.H)
    for one, other in zip(parts(from_rows), parts(descent.expansion()), strict=True):
        np.testing.assert_allclose(*np.broadcast_arrays(one, other), atol=1e-8)


@given(seeds, exponents, exponents)
def test_the_quasi_newton_method_has_the_true_gradient_and_descends(drawn, seed, p, q):
    problem, A, B, H = drawn(seed, p, q, "logistic")
    descent = QuasiNewtonDescent(problem, problem.penalty.combine(A, B), H)
    point = descent.point
    assert point.value == pytest.approx(problem.reduced_objective(point.W, point.H), rel=1e-12)
    x, _, gradient = point.state
    direction = x * np.random.default_rng(seed).standard_normal(x.shape)
    ahead, behind = (descent.evaluate(x + length * direction).value for length in (1e-6, -1e-6))
    assert (gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-6, abs=1e-6)
    for move in (descent.sweep, descent.mix, descent.newton):
        before = descent.point.value
        move()
        assert problem.reduced_objective(descent.point.W, descent.point.H) <= before * (1 + 1e-12)


@given(seeds, st.integers(1, 12))
def test_a_signed_step_is_exact_on_the_entries_it_keeps(seed, size):
    rng = np.random.default_rng(seed)
    root, (slope, x) = rng.standard_normal((size + 2, size)), rng.standard_normal((2, size))
    hessian = root.T @ root
    step = minimise_signed(hessian.copy(), 5 * slope, x, np.sign(x))
    assert (x * (x + step) >= 0).all()
    assert 0.5 * step @ hessian @ step < 5 * slope @ step
    np.testing.assert_allclose((hessian @ step - 5 * slope)[x + step != 0], 0, atol=1e-8)
