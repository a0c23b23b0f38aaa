"""Compiled helpers against NumPy."""

import numpy as np
import pytest

from c2s_cvx._support.sums import inverses
from c2s_cvx.convex.objective.products import group_sums


@pytest.mark.parametrize("width", [0, 1, 2, 7, 39, 40])
def test_inverses_do_not_depend_on_the_units_and_leave_their_input(width):
    random = np.random.default_rng(width)
    roots = random.normal(size=(5, width, width))
    plain = roots @ roots.mT + np.eye(width)
    units = np.outer(*[2.0 ** random.integers(-20, 20, width)] * 2)
    matrices = plain * units
    np.testing.assert_allclose(inverses(matrices) * units, np.linalg.inv(plain), rtol=0, atol=1e-10)
    np.testing.assert_array_equal(matrices, plain * units)


@pytest.mark.parametrize("shape", [(), (3,), (3, 2)])
def test_group_sums_keep_the_shape_and_the_empty_groups(shape):
    random = np.random.default_rng(0)
    values = random.normal(size=(20, *shape))
    group = random.choice([0, 2], 20)
    factors = random.normal(size=20)
    expected = np.tensordot(np.eye(4)[:, group] * factors, values, 1)
    np.testing.assert_allclose(group_sums(values, group, 4, factors), expected)
