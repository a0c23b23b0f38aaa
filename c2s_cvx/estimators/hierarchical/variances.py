"""Feature scales and ridges, as the variances of a linear mixed model.

The model is y = X(θ + p_a + u_t) + noise of variance σ², with θ free, u_t ~ N(0, σ² diag(s²)) and
p_a ~ N(0, σ² diag(v)). Each round fits it and rescales every variance by the ratio of what its effects
explain to what they would explain by chance, which is a fixed point of the restricted likelihood.
"""

from collections import defaultdict
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import HierarchicalProblem

_ROUNDS = 10


class Variances(NamedTuple):
    """s² and v per feature, relative to the noise variance σ²."""

    user: Array
    attribute: Array
    noise: float


def estimate(problem: HierarchicalProblem, intercept: bool, users: bool, attributes: bool) -> Variances:
    """Variances for columns of about unit size, the last of them the intercept's if there is one.

    `users` and `attributes` say which effects the model has.
    """
    d, count = problem.n_features, problem.n_attributes
    parts: dict[tuple[int, int], list[Array]] = defaultdict(list)
    constant = 0.0
    for tasks, triangles, rest in spans.triangles(problem):
        constant += rest
        for owner in np.unique(owners := problem.task_attribute[tasks]):
            parts[owner, triangles.shape[1]].append(triangles[owners == owner])
    groups = [(owner, np.concatenate(stacks)) for (owner, _), stacks in parts.items()]
    rows = np.count_nonzero(spans.root_weights(problem))
    user = np.where(np.arange(d) < d - intercept, 0.1 / max(1, int(problem.X.any(axis=0).sum())), 0.1)
    user, attribute, noise = user * users, user * attributes, 1.0

    for _ in range(_ROUNDS):
        # Per task, (I + R diag(s²) Rᵀ)⁻¹ [R z] removes u; summed by attribute, that leaves [M_a c_a].
        joint, solved = np.zeros((count, d + 1, d + 1)), []
        for owner, triangles in groups:
            covariance = (triangles[..., :d] * user) @ triangles[..., :d].mT + np.eye(triangles.shape[1])
            solved.append(np.linalg.solve(covariance, triangles))
            joint[owner] += triangles.reshape(-1, d + 1).T @ solved[-1].reshape(-1, d + 1)
        # The same step removes P, and leaves a system in θ.
        reduced = np.linalg.solve(np.eye(d) + joint[:, :d, :d] * attribute, joint[:, :d])
        hessians = reduced[..., :d]
        inverse = np.linalg.pinv(hessians.sum(axis=0), rtol=1e-10, hermitian=True)
        theta = inverse @ reduced[..., d].sum(axis=0)
        attribute_pull = reduced[..., d] - hessians @ theta
        shared = np.concatenate([-theta - attribute * attribute_pull, np.ones((count, 1))], axis=1)
        # What is uncertain about θ + p_a is not the users' to explain.
        passed = np.eye(d) - attribute[:, None] * hessians
        uncertainty = passed @ inverse @ passed.mT + passed * attribute
        user_pull, user_chance = np.zeros(d), np.einsum("all->l", joint)[:d].copy()
        for (owner, triangles), part in zip(groups, solved, strict=True):
            design, precision = triangles[..., :d], part[..., :d]
            user_pull += np.square(np.vecdot(design.mT, (part @ shared[owner])[:, None])).sum(axis=0)
            user_chance -= (design * (precision @ uncertainty[owner] @ precision.mT @ design)).sum(
                axis=(0, 1)
            )

        freedom = rows - np.vdot(inverse, hessians.sum(axis=0))
        noise = max(
            (constant + np.vdot(joint[:, d], shared)) / max(freedom, 1.0),
            problem.objective_floor / rows,
            1e-300,
        )
        if users:
            user = _update(user**2 * user_pull / noise, user * user_chance, intercept)
        if attributes:
            chance = np.einsum("all->l", hessians) - np.einsum("alk,akl->l", hessians @ inverse, hessians)
            attribute = _update(
                attribute**2 * np.square(attribute_pull).sum(axis=0) / noise, attribute * chance, intercept
            )
    return Variances(user, attribute, float(noise))


def _update(explained: Array, chance: Array, intercept: bool) -> Array:
    """New variances. Slopes are drawn towards their common mean, with the weight of two observations."""
    chance, slopes = np.maximum(chance, 1e-12), slice(len(chance) - intercept)
    variances = explained / chance
    if mass := chance[slopes].sum():
        variances[slopes] = (explained[slopes] + 2 * explained[slopes].sum() / mass) / (chance[slopes] + 2)
    return np.clip(variances, 1e-8, 1e4)
