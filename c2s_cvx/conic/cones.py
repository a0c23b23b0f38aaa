"""Proving that a box lies in the dual of a product of cones.

Each test errs only towards False, and a NaN fails it. Logarithms are taken to be right to within two ulps.
"""

from typing import Any

import numpy as np
import scipy.sparse

from c2s_cvx._support.validation import EPSILON, Array, Indices, Mask
from c2s_cvx.convex.certificate.cholesky import factorise_symmetric

ZERO, NONNEGATIVE, SECOND_ORDER, SEMIDEFINITE, EXPONENTIAL, POWER = range(6)
ROUNDING = 8 * EPSILON  # of a few operations and a logarithm, for each summand
_LEAST_TOP = 1e-150  # keeps the ratios of a power cone finite where w is 0
_EXPONENTIAL_CENTRE = (-1.05, 0.56, 1.26)  # inside both that cone and its dual


class Cones:
    """The cones that CVXPY lists for Clarabel as `dims`, in Clarabel's order and layout.

    Row i belongs to cone `owner[i]`, of kind `kind[i]`. An equation or an inequality is a cone of its own.
    `centre` is inside every cone and its dual, and 0 on the equations.
    """

    def __init__(self, dims: Any) -> None:
        self.dims = dims
        powers = [(share, 1 - share) for share in dims.p3d] + dims.pnd
        centres: list[list[Any]] = [
            [[0.0]] * dims.zero,
            [[1.0]] * dims.nonneg,
            [np.eye(1, size)[0] for size in dims.soc],
            [np.eye(side)[np.tril_indices(side)] for side in dims.psd],
            [_EXPONENTIAL_CENTRE] * dims.exp,
            [np.append(exponents, 0.0) / sum(exponents) for exponents in powers],
        ]
        cones = [centre for kind in centres for centre in kind]
        self.centre = np.concatenate([[], *cones])
        self.owner = np.arange(len(cones)).repeat(list(map(len, cones)))
        self.kind = np.arange(len(centres)).repeat(list(map(len, centres)))[self.owner]

    def total(self, values: Array) -> np.ndarray:
        """For each row, the sum of these values over its cone."""
        return np.bincount(self.owner, values)[self.owner]

    def dual_contains(self, z: Array, radius: Array) -> bool:
        """Whether every vector within `radius` of z, entry by entry, is in the dual cone."""
        radius = radius + ROUNDING * (abs(z) + radius)  # so that z ± radius may be rounded
        is_used = self.total(abs(z) + radius) != 0  # every cone holds 0
        for kind, test in _DUAL_TESTS.items():
            rows = is_used & (self.kind == kind)
            owner = np.unique(self.owner[rows], return_inverse=True)[1]
            if rows.any() and not test(z[rows], radius[rows], self.centre[rows], owner).all():
                return False
        return True


def _second_order(z: Array, radius: Array, centre: Array, owner: Indices) -> Mask:
    """t ≥ ‖x‖. Dividing by t keeps the squares that matter from underflowing."""
    heads = (z - radius)[centre == 1]
    ratios = (abs(z) + radius) / heads[owner] * (centre == 0)
    return (heads > 0) & (np.bincount(owner, ratios**2) <= 1 - ROUNDING * np.bincount(owner))


def _semidefinite(z: Array, radius: Array, centre: Array, owner: Indices) -> Mask:
    """With a unit diagonal, the least eigenvalue must exceed the radii's Frobenius norm.

    The rows hold each lower triangle by rows, with √2 times the entries off the diagonal.
    """
    diagonal = np.flatnonzero(centre)
    row = diagonal.searchsorted(np.arange(len(z)))
    column = row - (diagonal[row] - np.arange(len(z)))
    factor = factorise_symmetric(
        scipy.sparse.coo_array((z / np.sqrt(2 - centre), (row, column))), owner[diagonal]
    )
    # The 1-norm is no smaller than the Frobenius norm, and cannot underflow.
    spread = np.bincount(owner, radius / factor.lengths[row] / factor.lengths[column])
    return factor.is_kept & (spread * factor.inverse_norms**2 < 1)[owner[diagonal]]


def _exponential(z: Array, radius: Array, centre: Array, owner: Indices) -> Mask:
    """(−a, v, w) with a, w > 0 and v + a + a·log(w / a) ≥ 0. That is concave in a, so its ends decide."""
    a = -z[0::3] + np.outer((-1, 1), radius[0::3])
    v = (z - radius)[1::3]
    w = (z - radius)[2::3]
    logarithm = np.log(w / a)
    rounding = ROUNDING * (abs(v) + a + a * abs(logarithm))
    return (a > 0) & (v + a + a * logarithm > rounding)


def _power(z: Array, radius: Array, centre: Array, owner: Indices) -> Mask:
    """(u, w) with Π(u_i / α_i)^α_i ≥ |w|, in logarithms. The centre is (α, 0)."""
    is_base = centre > 0
    tops = (abs(z) + radius)[~is_base] + _LEAST_TOP
    exponents = centre[is_base]
    owner = owner[is_base]
    logarithms = np.log((z - radius)[is_base] / exponents / tops[owner])
    rounding = ROUNDING * np.bincount(owner) * np.bincount(owner, exponents * (1 + abs(logarithms)))
    return np.bincount(owner, exponents * logarithms) > rounding


_DUAL_TESTS = {
    NONNEGATIVE: _second_order,  # with an empty x
    SECOND_ORDER: _second_order,
    SEMIDEFINITE: _semidefinite,
    EXPONENTIAL: _exponential,
    POWER: _power,
}
