import cvxpy as cp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from c2s_cvx import prox

entries = st.floats(-4, 4).map(lambda value: round(value, 6))
thresholds = st.floats(0.01, 4)
SHAPES = [(1, 1 / 2), (1, 2 / 3), (2, 2 / 3), (2, 1.0), (1, 1.0)]  # (p, r)


def value(points, z, threshold, p, r):
    return 0.5 * np.square(points - z).sum(axis=-1) + threshold * np.linalg.norm(points, p, axis=-1) ** r


@pytest.mark.parametrize("axis", [None, 0, 1])
def test_convex_operators_match_cvxpy(axis):
    z, x = np.random.default_rng(0).standard_normal((5, 3)), cp.Variable((5, 3))
    penalty = cp.sum(cp.abs(x) if axis is None else cp.norm(x, 2, axis=axis))
    cp.Problem(cp.Minimize(0.5 * cp.sum_squares(x - z) + 1.2 * penalty)).solve(solver=cp.CLARABEL)
    ours = prox.soft_threshold(z, 1.2) if axis is None else prox.group_soft_threshold(z, 1.2, axis)
    np.testing.assert_allclose(ours, x.value, atol=1e-4)


@pytest.mark.parametrize(("p", "r"), SHAPES)
@given(st.lists(entries, min_size=1, max_size=3).map(np.array), thresholds)
def test_no_point_of_a_grid_beats_the_operator(p, r, z, threshold):
    steps = {1: 4001, 2: 101, 3: 25}[len(z)]
    grid = np.stack(np.meshgrid(*(np.linspace(0, entry, steps) for entry in z)), axis=-1)
    ours = prox.norm_power_threshold(z, threshold, p, r)
    nearby = ours + 1e-4 * np.random.default_rng(0).standard_normal((50, len(z))) * (ours != 0)
    rivals = min(value(points, z, threshold, p, r).min() for points in (grid, nearby))
    assert value(ours, z, threshold, p, r) <= rivals + 1e-12


@pytest.mark.parametrize(("p", "r"), SHAPES)
def test_batches_and_units(p, r):
    rng = np.random.default_rng(1)
    z, threshold = rng.standard_normal((20, 6)), rng.uniform(0, 3, (20, 1))
    each = [prox.norm_power_threshold(row, float(t[0]), p, r) for row, t in zip(z, threshold, strict=True)]
    for unit in (1e-8, 1.0, 1e8):
        together = prox.norm_power_threshold(unit * z, threshold * unit ** (2 - r), p, r)
        np.testing.assert_allclose(together / unit, each, atol=1e-12)


def test_the_jump_is_where_theory_puts_it():
    edge = 1.47558 * 2.0**0.75
    below, above = prox.power_threshold(np.array([0.9999 * edge, 1.0001 * edge]), 2.0, 2 / 3)
    assert below == 0
    assert above == pytest.approx(edge / 2, rel=1e-3)
    assert prox.critical_threshold(np.array(edge), 2 / 3) == pytest.approx(2.0, rel=1e-5)


@pytest.mark.parametrize(("p", "r"), SHAPES)
def test_a_zero_threshold_changes_nothing(p, r):
    z = np.array([[2.0, 0.0, -0.5], [0.0, 0.0, 0.0]])
    np.testing.assert_allclose(prox.norm_power_threshold(z, 0.0, p, r), z, atol=1e-15)


@pytest.mark.parametrize(("p", "r", "message"), [(3, 0.5, "p must"), (1, 1.5, "r must"), (2, 0, "r must")])
def test_other_exponents_are_refused(p, r, message):
    with pytest.raises(ValueError, match=message):
        prox.norm_power_threshold(np.ones(2), 1.0, p, r)
