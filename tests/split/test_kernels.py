"""Each compiled step against the plain formula that it stands for."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import c2s_cvx as c2s
from c2s_cvx.prox import norm_power_threshold
from c2s_cvx.split.dense import minimise_signed
from c2s_cvx.split.expansion import RowExpansion
from c2s_cvx.split.fast.coordinate import GramObjective
from c2s_cvx.split.fast.grams import Grams
from c2s_cvx.split.fast.moves import Rays
from c2s_cvx.split.fast.quasi_newton import RowObjective
from c2s_cvx.split.fast.reduced import in_use

seeds, exponents = st.integers(0, 2**31), st.sampled_from([1, 2])


def reduced_and_point(problem, A, B):
    reduced = GramObjective(problem, Grams(problem))
    return reduced, reduced.at(A * problem.penalty.expand(B), None)


@given(seeds, exponents, exponents)
def test_an_evaluation_is_the_best_H_and_then_the_balance(drawn, seed, p, q):
    problem, A, B, _ = drawn(seed, p, q)
    point, penalty = reduced_and_point(problem, A, B)[1], problem.penalty
    H = c2s.solve(problem.subproblem("H", A=A, B=B), tol=1e-12).x
    W, H = penalty.balance(A * penalty.expand(B), H)
    np.testing.assert_allclose(point.W, W, atol=1e-8)
    np.testing.assert_allclose(point.H, H, atol=1e-8)
    np.testing.assert_allclose(point.weights, penalty.weights(penalty.best_B(W)), rtol=1e-6)
    assert point.value == pytest.approx(problem.reduced_objective(W, H), rel=1e-10)


@given(seeds, exponents, exponents)
def test_every_step_descends_and_keeps_the_state_true(drawn, seed, p, q):
    problem, A, B, _ = drawn(seed, p, q)
    reduced, point = reduced_and_point(problem, A, B)
    state, decrease, _ = reduced.sweep(point)
    assert problem.reduced_objective(state[:, 0].T, point.H) <= point.value - decrease + 1e-10
    for moved in (reduced.evaluate(state), reduced.mixed(point), reduced.newton(point)):
        assert moved.value <= point.value + 1e-10
        np.testing.assert_allclose(moved.state, reduced.grams.state(moved.state[:, 0].T), atol=1e-9)


@given(seeds, exponents, exponents)
def test_a_ray_gains_what_it_promises(drawn, seed, p, q):
    problem, A, B, _ = drawn(seed, p, q)
    reduced, point = reduced_and_point(problem, A, B)
    found = Rays(reduced, point, revive=True)
    best_lengths, gains = found.best()
    for block in np.ndindex(B.shape):
        lengths = in_use(point).astype(float)
        lengths[block] = best_lengths[block]
        reached = problem.reduced_objective(found.directions * problem.penalty.expand(lengths), point.H)
        assert point.value - reached == pytest.approx(gains[block], abs=1e-9 * point.value)
        assert (best_lengths[block] > 0) == (found.worths[block] > 1)


@given(seeds, exponents, exponents)
def test_no_revival_is_screened_out(drawn, seed, p, q):
    problem, A, B, _ = drawn(seed, p, q)
    (reduced, point), penalty = reduced_and_point(problem, A, B * (B > 1)), problem.penalty
    found = Rays(reduced, point, revive=True)
    slopes, curvatures = point.H @ found.expansion.residuals, found.expansion.entry_curvatures()
    for view, topic in np.argwhere(~in_use(point) & point.H.any(axis=1)):
        features = penalty.views[view]
        step = 1 / curvatures[topic, features].mean()
        wanted = norm_power_threshold(step * slopes[topic, features], step * penalty.gamma / 4, p, penalty.r)
        np.testing.assert_allclose(found.directions[features, topic], wanted, atol=1e-10)


@pytest.mark.parametrize("shared", [False, True])
@pytest.mark.parametrize("n_topics", [1, 4, 5])
def test_extrapolated_sweeps_keep_the_products_of_every_pair_of_topics(small, n_topics, shared):
    problem = small(shared=shared, n_topics=n_topics)
    A, B = np.random.default_rng(0).standard_normal((12, n_topics)), np.ones((3, n_topics))
    reduced, point = reduced_and_point(problem, A, B)
    sweeper = reduced.sweeper()
    for _ in range(12):
        point = sweeper.sweep(point)[0]
        products = np.einsum("ki,idj->kdj", point.state[:, 0], reduced.grams.matrices)
        np.testing.assert_allclose(point.state[:, 1:], products, atol=1e-9)


@given(seeds, exponents, exponents)
def test_rows_and_gram_matrices_give_the_same_expansion(drawn, seed, p, q):
    problem, A, B, _ = drawn(seed, p, q)
    rng = np.random.default_rng(seed)
    problem = problem.replace(sample_weight=[rng.integers(1, 4, len(y)) for y in problem.ys])
    reduced, point = reduced_and_point(problem, A, B)
    entries = [np.ascontiguousarray(index) for index in np.nonzero(A.T > -0.5)]

    def parts(expansion):
        yield np.tril(expansion.hessian(*entries))
        yield from (expansion.residuals, expansion.products, expansion.task_hessians)
        yield from (expansion.block_curvatures(A), expansion.curvature_along(A[:, 0], point.H[0]))

    from_rows = RowExpansion(problem, point.W, point.H)
    for one, other in zip(parts(from_rows), parts(reduced.expansion(point)), strict=True):
        np.testing.assert_allclose(one, np.broadcast_to(other, np.shape(one)), atol=1e-8)


@given(seeds, exponents, exponents)
def test_the_quasi_newton_method_has_the_true_gradient_and_descends(drawn, seed, p, q):
    problem, A, B, H = drawn(seed, p, q, "logistic")
    reduced = RowObjective(problem)
    point = reduced.at(A * problem.penalty.expand(B), H)
    assert point.value == pytest.approx(problem.reduced_objective(point.W, point.H), rel=1e-12)
    direction = point.x * np.random.default_rng(seed).standard_normal(point.x.shape)
    ahead, behind = (reduced.evaluate(point.x + length * direction).value for length in (1e-6, -1e-6))
    assert (point.gradient * direction).sum() == pytest.approx((ahead - behind) / 2e-6, abs=1e-6)
    for moved in (reduced.sweeper().sweep(point)[0], reduced.mixed(point), reduced.newton(point)):
        assert problem.reduced_objective(moved.W, moved.H) <= point.value * (1 + 1e-12)


@given(seeds, st.integers(1, 12))
def test_a_signed_step_is_exact_on_the_entries_it_keeps(seed, size):
    rng = np.random.default_rng(seed)
    root, (slope, x) = rng.standard_normal((size + 2, size)), rng.standard_normal((2, size))
    hessian = root.T @ root
    step = minimise_signed(hessian.copy(), 5 * slope, x, np.sign(x))
    assert (x * (x + step) >= 0).all()
    assert 0.5 * step @ hessian @ step < 5 * slope @ step
    np.testing.assert_allclose((hessian @ step - 5 * slope)[x + step != 0], 0, atol=1e-8)
