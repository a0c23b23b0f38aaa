"""Second-order solves of the local model, for when sweeps crawl.

In the primal-dual interior-point method, each penalised group x gives a second-order cone (t, x), with
dual (λ, s) where s is the model's gradient. Steps use Nesterov–Todd scaling, under which each Newton
system has the shape that `newton_step` solves.
"""

from contextlib import suppress

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.newton_system import Stiffness, newton_step, penalty_model


def step_on_support(hessians: Array, pull: Array, origin: Array, penalties: Array, point: Array) -> Array:
    """One Newton step from `point` that keeps its zeros. It is all that is needed if those are right."""
    pulled = (
        pull - (hessians @ (point[:, :1] + point[:, 1:] - origin[:, :1] - origin[:, 1:]).T[..., None])[..., 0]
    ).T
    _, _, common, common_force = penalty_model(
        point[:, :1], pulled.sum(axis=1, keepdims=True), penalties[:, :1], 0.0
    )
    direction, across, along, force = penalty_model(point[:, 1:], pulled, penalties[:, 1:2], penalties[:, 2:])
    stiffness = Stiffness(common, across, along, direction)
    return point + np.column_stack(
        newton_step(hessians, np.einsum("all->l", hessians), stiffness, common_force[:, 0], force)
    )


def minimise_model(hessians: Array, pull: Array, origin: Array, penalties: Array, objective: float) -> Array:
    """Minimise ½ΔᵀHΔ − ⟨pull, Δ⟩ plus the penalty, for rows (θ_l, P[l, :]) that start from `origin`."""
    size, count = origin.shape[0], len(hessians)
    scale = np.einsum("all->l", hessians)
    # One group per row: first each θ_l, padded with zeros, then each row of P.
    point = np.zeros((2 * size, count))
    point[:size, 0], point[size:] = origin[:, 0], origin[:, 1:]
    strength = np.concatenate([penalties[:, 0], penalties[:, 1]])
    ridge = np.concatenate([np.zeros(size), 2 * penalties[:, 2]])
    cones = np.flatnonzero((strength > 0) & (strength < np.inf))
    limit, start = strength[cones], origin[:, :1] + origin[:, 1:]
    height = np.linalg.norm(point[cones], axis=1) + objective / limit / max(len(cones), 1)
    dual, centring = np.zeros((len(cones), count)), 0.3

    with suppress(np.linalg.LinAlgError):  # the last steps run into rounding; keep the point reached
        for _ in range(60 if len(cones) else 2):
            slope = (hessians @ (point[:size, :1] + point[size:] - start).T[..., None])[..., 0] - pull
            force = -ridge[:, None] * point
            force[:size, 0] -= slope.sum(axis=0)
            force[size:] -= slope.T

            x = point[cones]
            gaps = limit * height + np.vecdot(x, dual)
            primal_size, dual_size = np.sqrt(_determinant(height, x)), np.sqrt(_determinant(limit, dual))
            norm = np.sqrt(2 + 2 * gaps / (primal_size * dual_size))
            top = (height / primal_size + limit / dual_size) / norm
            axis = (x / primal_size[:, None] - dual / dual_size[:, None]) / norm[:, None]
            stiff, bend = dual_size / primal_size, 2 * np.vecdot(axis, axis)
            aim = centring * gaps.sum() / max(len(cones), 1) / dual_size**2
            wanted = -aim[:, None] * dual - x

            across, direction = np.where(strength < np.inf, ridge, np.inf), np.zeros_like(point)
            along = across.copy()
            across[cones] += stiff
            along[cones] += stiff / (1 + bend)
            direction[cones] = axis / np.sqrt(np.where(bend > 0, bend / 2, 1.0))[:, None]
            force[cones] += dual + _stiffen(wanted, stiff, bend, direction[cones])
            step = np.zeros_like(point)
            stiffness = Stiffness(along[:size], across[size:], along[size:], direction[size:])
            step[:size, 0], step[size:] = newton_step(
                hessians, scale, stiffness, force[:size, 0], force[size:]
            )
            dual_step = _stiffen(wanted - step[cones], stiff, bend, direction[cones])
            height_step = aim * limit - height - 2 * top * np.vecdot(axis, dual_step) / stiff

            reach = max(_reach(height, x, height_step, step[cones]), _reach(limit, dual, 0.0, dual_step))
            if not (np.isfinite(step).all() and reach < 1e6):
                break
            length = 1 / max(1.0, reach / 0.95)
            point, height, dual = (
                point + length * step,
                height + length * height_step,
                dual + length * dual_step,
            )
            centring = max(0.03, (1 - length) ** 2)
            if len(cones) and gaps.sum() < 1e-12 * objective:
                break
    return np.concatenate([point[:size, :1], point[size:]], axis=1)


def _determinant(height: Array, x: Array) -> Array:
    norm = np.sqrt(np.vecdot(x, x))
    return (height - norm) * (height + norm)


def _stiffen(vectors: Array, stiff: Array, bend: Array, direction: Array) -> Array:
    """Apply each cone's scaling: `stiff` across its direction, and stiff / (1 + bend) along it."""
    radial = np.vecdot(vectors, direction)[:, None] * direction
    return stiff[:, None] * (vectors - radial + radial / (1 + bend)[:, None])


def _reach(height: Array, x: Array, height_step: Array | float, step: Array) -> float:
    """The inverse of the longest step that stays inside every cone."""
    now, mixed = _determinant(height, x), height * height_step - np.vecdot(x, step)
    square = np.square(height_step) - np.vecdot(step, step)
    return float(((np.sqrt(np.maximum(mixed**2 - now * square, 0.0)) - mixed) / now).max(initial=0.0))
