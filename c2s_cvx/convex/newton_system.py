"""Solving a Newton system in (θ, P) at the cost of one features × features system per attribute.

A row of P has stiffness `across` in every direction but one, where it has the smaller `along`. Write its
step as an isotropic part, which separates by attribute, plus a multiple of that direction. After the
isotropic parts are eliminated, only θ and those multiples remain.
"""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array

_DAMPING = 3e-15  # relative to the curvature: enough to make singular systems solvable


class Stiffness(NamedTuple):
    """The penalty's curvature per feature. Infinity pins that entry of θ, or that row of P."""

    common: Array
    across: Array
    along: Array
    direction: Array  # (features, attributes), with rows of unit length or zero


def penalty_model(
    group: Array, pull: Array, strength: float | Array, ridge: float | Array
) -> tuple[Array, Array, Array, Array]:
    """Per group: its direction, the penalty's curvature across and along it, and minus the whole gradient."""
    norms = np.linalg.norm(group, axis=1, keepdims=True)
    live = (norms > 0) | (strength == 0)
    inverse = np.divide(1.0, norms, out=np.zeros_like(norms), where=norms > 0)
    finite = np.where(strength < np.inf, strength, 0.0)
    across = np.where(live, finite * inverse + 2 * ridge, np.inf)
    along = np.where(live, 2 * ridge, np.inf)
    return group * inverse, across[:, 0], along[:, 0], pull - (finite * inverse + 2 * ridge) * group


def solve_damped(matrices: Array, right: Array, scale: Array) -> Array:
    """Solve stacked positive semi-definite systems whose diagonals are of the order of `scale`."""
    unit = 1 / np.sqrt(np.where(scale > 0, scale, 1.0))[..., None]
    balanced = unit * matrices * unit.mT + _DAMPING * np.eye(matrices.shape[-1])
    return unit * np.linalg.solve(balanced, unit * right)


def newton_step(
    hessians: Array, scale: Array, stiffness: Stiffness, common: Array, rows: Array
) -> tuple[Array, Array]:
    """The (Δθ, ΔP) that minimises the quadratic with these Hessians and this stiffness.

    `hessians` (attributes, features, features) act on Δθ + Δp_a. `common` and `rows` are minus the
    gradient in θ and in P. `scale` is the size of each feature's curvature.
    """
    size = len(scale)
    unit = 1 / np.sqrt(np.where(scale > 0, scale, 1.0))
    hessians = unit[:, None] * hessians * unit
    variance = 1 / (stiffness.across * unit**2 + _DAMPING)
    pull = (unit[:, None] * rows).T[..., None]
    solved = np.linalg.solve(np.eye(size) + hessians * variance, np.concatenate([hessians, pull], axis=2))
    reduced, passed = solved[..., :size], solved[..., size]

    direction = stiffness.direction.T
    softer = np.flatnonzero((stiffness.along < stiffness.across) & direction.any(axis=0))
    free = np.flatnonzero(stiffness.common < np.inf)
    features = np.concatenate([free, softer])
    loading = np.concatenate([np.ones((len(direction), len(free))), direction[:, softer]], axis=1)
    along, across = stiffness.along[softer], stiffness.across[softer]
    own = np.concatenate([stiffness.common[free], along * across / (across - along)]) * unit[features] ** 2
    coupled = reduced[:, features[:, None], features]
    matrix = np.einsum("ai,aij->ij", loading, coupled * loading[:, None, :]) + np.diag(own)
    right = (loading * passed[:, features]).sum(axis=0)
    right[: len(free)] += (unit * common - pull.sum(axis=(0, 2)))[free]
    shared = solve_damped(matrix, right[:, None], 1.0 + own)[:, 0]

    common_step, rows_step = np.zeros(size), np.zeros(direction.shape)
    common_step[free] = shared[: len(free)]
    rows_step[:, softer] = shared[len(free) :] * direction[:, softer]
    rows_step += variance * (passed - (reduced @ (common_step + rows_step)[..., None])[..., 0])
    return unit * common_step, (unit * rows_step).T
