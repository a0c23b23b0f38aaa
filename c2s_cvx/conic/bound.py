"""A lower bound on a cone program from any proposed dual point, with every rounding error charged.

For any u, and any z in the dual cone with Aᵀz + Pu = −c, no feasible point is below d − bᵀz − ½uᵀPu. No
vector of doubles meets those equations, so a solution is enclosed in a box, all of which must be in the cone.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import scipy.sparse

from c2s_cvx._support.validation import EPSILON, Array
from c2s_cvx.conic.cones import NONNEGATIVE, ZERO, Cones
from c2s_cvx.convex.certificate.cholesky import elimination_order
from c2s_cvx.convex.certificate.columns import Components
from c2s_cvx.convex.certificate.dependence import first_unproven, is_semidefinite
from c2s_cvx.convex.certificate.projection import Mover

_ACCURACY = 1e-18  # of the box, relative to the dual point
_CONVEXIFYING = 1e-14  # of a row's sum: above what rounding takes from a singular covariance matrix
_UNDERFLOW = 1e-290  # more than all products together can lose by underflowing
_PROPAGATIONS = 3  # from a sign, to a budget, to a variable that CVXPY sets equal to an expression


class NoProof(Exception):
    """Says what stood in the way."""


@dataclass(frozen=True)
class ConeProgram:
    """Minimise ½xᵀPx + cᵀx + d with b − Ax in `cones`. P and A are CSR and store no zeros; P is symmetric."""

    P: Any
    c: Array
    d: float
    A: Any
    b: Array
    cones: Cones

    @cached_property
    def matrix(self) -> Any:
        """Its columns are the dual's equations, and its rows go with z and u."""
        return scipy.sparse.vstack([self.A, self.P], format="csr")

    @cached_property
    def concavity(self) -> tuple[Array, Array]:
        """δ and r such that P + diag(δ) is semidefinite, and feasible points have |x| ≤ r wherever δ > 0."""
        if is_semidefinite(self.P):
            return 0 * self.c, 0 * self.c
        shift = _CONVEXIFYING * abs(self.P).sum(axis=1)
        reach = np.where(shift > 0, self._reach(), 0.0)
        if np.isfinite(reach).all() and is_semidefinite(self.P, shift):
            return shift, reach
        raise NoProof("the objective's quadratic form is not provably convex")

    def _reach(self) -> Array:
        """A bound on each |x_j| that the linear constraints imply."""
        is_linear, is_equation = self.cones.kind <= NONNEGATIVE, self.cones.kind == ZERO
        rows = scipy.sparse.vstack([self.A[is_linear], -self.A[is_equation]], format="coo")
        limits = abs(np.r_[self.b[is_linear], self.b[is_equation]])
        side = (rows.data > 0).astype(int)
        sizes = abs(rows.data)
        reach = np.full((2, len(self.c)), np.inf)  # below 0, and above
        for _ in range(_PROPAGATIONS):
            relief = sizes * reach[1 - side, rows.col]  # how far each entry can lower its row
            is_open = np.isinf(relief)
            usable = np.bincount(rows.row, is_open)[rows.row] == is_open
            room = limits[rows.row] + np.bincount(rows.row, np.where(is_open, 0.0, relief))[rows.row]
            np.minimum.at(reach, (side, rows.col), np.where(usable, 2 * room / sizes, np.inf))  # 2: rounding
        return reach.max(axis=0)


def lower_bound(program: ConeProgram, z: Array, u: Array, mobility: Array) -> float:
    """No feasible point has a lower objective. `mobility` says how freely each entry of (z, u) moves."""
    shift, reach = program.concavity
    pattern = program.matrix.astype(bool)
    columns = Components(program.matrix, elimination_order(pattern.T @ pattern))
    mover = Mover(columns, mobility)
    targets = -program.c[columns.order]
    # An equation that the factorisation leaves out must follow from the others, its target included.
    with_targets = scipy.sparse.vstack([columns.rows.matrix[mobility > 0], targets[None]], format="csr")
    if first_unproven(with_targets, mover.factor) is not None:
        raise NoProof("the dual's equations are nearly dependent but not provably so, or too dense")
    # The low part is within half an ulp, which the rounding allowances below include.
    centre, _, radius = mover.move(np.eye(3, 1) * np.r_[z, u], targets, _ACCURACY)
    z, u = np.split(centre, [len(z)])
    z_radius, u_radius = np.split(radius, [len(z)])
    if not program.cones.dual_contains(z, z_radius):
        raise NoProof("no dual point was found strictly inside its cone")

    # Only P @ u is summed with rounding. Doubling the charge covers its own.
    rounding = EPSILON * (np.diff(program.P.indptr) + 2)
    u_size = abs(u) + u_radius
    charge = abs(program.b) @ (z_radius + EPSILON * abs(z)) + EPSILON * abs(program.d)
    charge += (u_radius + rounding * u_size) @ (abs(program.P) @ u_size) + shift @ np.square(reach + u_size)
    # CVXPY has rounded some entries of A, as by √2 in a semidefinite cone. This is the effect to first order.
    charge += EPSILON * abs(z) @ abs(program.A) @ u_size
    return -math.fsum(np.r_[-program.d, program.b * z, u * (program.P @ u) / 2, 2 * charge, _UNDERFLOW])
