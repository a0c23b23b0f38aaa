"""The rigorous part alone, against exact arithmetic. Each rounding term has a test that only it can pass."""

from decimal import Decimal, localcontext
from fractions import Fraction
from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from scipy.sparse import csr_array

from c2s_cvx.conic import bound, cones
from c2s_cvx.conic.bound import ConeProgram, NoProof, lower_bound
from c2s_cvx.conic.cones import Cones
from c2s_cvx.convex.certificate.dependence import is_semidefinite


def cones_of(**dims):
    empty = {"zero": 0, "nonneg": 0, "soc": [], "psd": [], "exp": 0, "p3d": [], "pnd": []}
    return Cones(SimpleNamespace(**empty | dims))


def power_slack(bases, top, exponents):
    if min(bases) <= 0:
        return -1
    logarithms = [Decimal(a) * (u / Decimal(a)).ln() for u, a in zip(bases, exponents, strict=True)]
    return sum(logarithms).exp() - abs(top)


# Each cone's dimensions, a point on its dual's boundary from three positive numbers, and an exact slack.
DUALS = {
    "nonnegative": ({"nonneg": 2}, lambda a, b, c: [a, 0], min),
    "second-order": (
        {"soc": [3]},
        lambda a, b, c: [np.hypot(a, b), a, -b],
        lambda z: z[0] - (z[1] ** 2 + z[2] ** 2).sqrt(),
    ),
    "semidefinite": (
        {"psd": [2]},
        lambda a, b, c: [a, -np.sqrt(2 * a * b), b],
        lambda z: min(z[0], z[2], z[0] * z[2] - z[1] ** 2 / 2),
    ),
    "exponential": (
        {"exp": 1},
        lambda a, b, c: [-a, -a - a * np.log(b / a), b],
        lambda z: z[1] - z[0] - z[0] * (-z[2] / z[0]).ln() if z[0] < 0 < z[2] else -1,
    ),
    "power": (
        {"p3d": [0.25]},
        lambda a, b, c: [a, b, -((4 * a) ** 0.25) * (b / 0.75) ** 0.75],
        lambda z: power_slack(z[:2], z[2], (0.25, 0.75)),
    ),
    "general power": (
        {"pnd": [[0.5, 0.25, 0.25]]},
        lambda a, b, c: [a, b, c, (2 * a) ** 0.5 * (16 * b * c) ** 0.25],
        lambda z: power_slack(z[:3], z[3], (0.5, 0.25, 0.25)),
    ),
}


def is_inside(slack, z, radius):
    ends = [{Decimal(a) - Decimal(r), Decimal(a) + Decimal(r)} for a, r in zip(z, radius, strict=True)]
    with localcontext(prec=50):
        return all(slack(corner) >= 0 for corner in product(*ends))


@pytest.mark.parametrize("name", DUALS)
@np.errstate(all="ignore")
def test_a_box_is_accepted_only_if_it_is_in_the_dual_cone(name):
    dims, boundary, slack = DUALS[name]
    cone, random, accepted = cones_of(**dims), np.random.default_rng(0), 0
    for _ in range(150):
        z = np.array(boundary(*random.uniform(0.1, 3, 3))) + cone.centre * random.uniform(-0.1, 0.4)
        radius = random.uniform(0, 0.3) * np.eye(len(z))[random.integers(len(z))]
        if cone.dual_contains(z, radius):
            assert is_inside(slack, z.tolist(), radius.tolist())
            accepted += 1
        z = random.normal(size=len(z))
        assert cone.dual_contains(z, 0 * z) == is_inside(slack, z.tolist(), [0] * len(z))
    assert accepted > 10
    assert cone.dual_contains(0 * z, 0 * z) and not cone.dual_contains(0 * z, 0 * z + 1e-320)
    assert not cone.dual_contains(np.nan * z, 0 * z) and not cone.dual_contains(cone.centre, np.nan * z)


@pytest.mark.parametrize("name", DUALS)
@np.errstate(all="ignore")
def test_rounding_takes_no_point_into_the_cone(name):
    dims, boundary, slack = DUALS[name]
    cone, random = cones_of(**dims), np.random.default_rng(0)
    # Only a semidefinite cone relies on the allowance that all get.
    own_test = cones._DUAL_TESTS[cone.kind[0]]
    for _ in range(100):
        z = np.array(boundary(*random.uniform(0.1, 3, 3)))
        assert cone.dual_contains(z + 1e-11 * cone.centre, 0 * z)
        is_accepted = cone.dual_contains(z, 0 * z)
        is_accepted |= name != "semidefinite" and own_test(z, 0 * z, cone.centre, cone.owner).all()
        assert not is_accepted or is_inside(slack, z.tolist(), [0] * len(z))


@np.errstate(all="ignore")
def test_one_cone_among_many_decides():
    cone = cones_of(zero=1, nonneg=2, soc=[2, 4], psd=[3, 1, 2], exp=2, p3d=[0.3], pnd=[[0.2, 0.3, 0.5]])
    assert cone.dual_contains(cone.centre, 0 * cone.centre + 1e-3)
    for number in range(cone.owner.max() + 1):
        z = np.where(cone.owner == number, -cone.centre, cone.centre)
        assert cone.dual_contains(z, 0 * z) == (number == 0)
        assert cone.dual_contains(z * (cone.owner != number), 0 * z)


def program_of(P, c, A, b, d=0.0, zero=0):
    c, b = np.array(c, float), np.array(b, float)
    P, A = csr_array(np.array(P, float)), csr_array(np.array(A, float).reshape(len(b), len(c)))
    return ConeProgram(P, c, d, A, b, cones_of(zero=zero, nonneg=len(b) - zero))


def proven(program, z, u):
    return lower_bound(program, np.array(z, float), np.array(u, float), np.ones(len(z) + len(u)))


@pytest.mark.parametrize("part", ["linear", "offset", "quadratic"])
def test_the_bound_pays_for_its_own_rounding(part):
    for a, b in np.random.default_rng(0).uniform(1, 2, (30, 2)):
        if part == "quadratic":  # ½ax² − bx
            value = proven(program_of([[a]], [-b], [], []), [], [b / a])
            optimum = -(Fraction(b) ** 2) / Fraction(a) / 2
        else:  # ax + d with x ≥ b
            d = 1e6 * (part == "offset")
            value = proven(program_of([[0]], [a], [[-1]], [-b], d), [a], [0])
            optimum = Fraction(a) * Fraction(b) + Fraction(d)
        assert optimum - 1e-14 * abs(optimum) < value <= optimum


@np.errstate(all="ignore")
def test_the_bound_pays_for_underflow():
    assert proven(program_of([[0]], [1e-100], [[-1]], [1e-250]), [1e-100], [0]) < 0  # the optimum is −1e-350


def test_the_box_pays_for_what_the_dual_point_misses(monkeypatch):
    monkeypatch.setattr(bound, "_ACCURACY", np.inf)  # so that the point is not corrected
    assert 2.9 < proven(program_of([[0]], [1], [[-1]], [-3]), [1.001], [0]) <= 3
    assert -0.6 < proven(program_of([[1]], [-1], [], []), [], [0.999]) <= -0.5
    with pytest.raises(NoProof, match="inside its cone"):  # −x/1000 with x ≥ 0 has no bound
        proven(program_of([[0]], [-1e-3], [[-1]], [0]), [1e-3], [0])


def test_equations_are_left_out_only_if_exactly_dependent_with_their_costs():
    rows = [[-1, -1], [-3, -3]]
    assert proven(program_of(np.zeros((2, 2)), [1, 1], rows, [-1, -3]), [0.4, 0.2], [0, 0]) > 1 - 1e-14
    above = np.nextafter(1, 2)
    for c, A in (([1, above], rows), ([1, 1], [[-1, -above], rows[1]]), ([1, 1e-300], [[-1, 0], [-3, 0]])):
        with pytest.raises(NoProof, match="nearly dependent"):
            proven(program_of(np.zeros((2, 2)), c, A, [-1, -3]), [0.4, 0.2], [0, 0])


@pytest.mark.parametrize("is_budget", [False, True])
def test_a_nearly_convex_form_is_charged_over_the_variables_bounds(is_budget):
    P, far = [[1, 1], [1, 1 - 2.0**-50]], 2.0**30
    A, b = np.r_[np.eye(2), -np.eye(2)], [far] * 4
    with pytest.raises(NoProof, match="not provably convex"):
        proven(program_of(P, [0, 0], A[1:], b[1:]), [0] * 3, [0, 0])
    if is_budget:  # the upper bounds follow from the lower ones
        A, b = np.r_[[[-1, -1]], A[2:]], [0, far, far]
    # At (far, −far) the objective is −2⁹.
    assert -1e7 < proven(program_of(P, [0, 0], A, b, zero=int(is_budget)), [0] * len(b), [0, 0]) <= -(2**9)


def test_a_singular_matrix_is_semidefinite_only_if_exactly_so():
    root = np.random.default_rng(0).integers(-5, 6, (4, 7)) * 1.0
    gram = root.T @ root
    assert is_semidefinite(csr_array(gram))
    gram[6, 6] = np.nextafter(gram[6, 6], 0)
    assert not is_semidefinite(csr_array(gram)) and is_semidefinite(csr_array(gram), 1e-12)
    for matrix in ([[1, 0], [0, -1e-300]], [[0, 1], [1, 0]], [[1, 1e-9], [1e-9, 0]], [[-1, -1], [-1, -1]]):
        assert not is_semidefinite(csr_array(np.array(matrix, float)))
