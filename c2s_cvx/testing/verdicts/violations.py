"""Which group of coefficients is furthest from optimal.

Each group takes one proximal gradient step alone. What that gains does not depend on the units, is not
fooled by a solver's inexact zeros, and is a proven lower bound on the answer's error.
"""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex.hierarchical import Blocks, HierarchicalProblem
from c2s_cvx.testing.verdicts.regrouped import PAPER_AXES
from c2s_cvx.testing.verdicts.report import Violation

BLOCK_NAMES = ("theta", "P", "U")


def group_gains(problem: HierarchicalProblem, blocks: Blocks) -> list[Array]:
    """For each block, how much the objective falls when one of its groups takes its step."""
    weight = problem.smooth_loss.max_curvature * problem.weighted(np.ones(problem.n_rows))
    pulls = problem.correlations(problem.dual_at(problem.fitted(*blocks)))
    scales = (1.0, 1.0, 1.0 if problem.feature_scales is None else problem.feature_scales[:, None])
    attribute_ridge = 0.0 if problem.attribute_ridge is None else problem.attribute_ridge[:, None]
    ridges = (0.0, attribute_ridge, problem.user_ridge)
    diagonal = np.array(
        [np.bincount(problem.task_index, weight * np.square(column)) for column in problem.X.T]
    )
    diagonals = diagonal.sum(axis=1), np.add.reduceat(diagonal, problem.first_tasks, axis=1), diagonal
    gains = []
    for level, axes in enumerate(getattr(problem, "axes", PAPER_AXES)):

        def total(values: Array, axes: tuple[int, ...] = axes) -> Array:
            return values.sum(axis=axes, keepdims=True)

        strength, scale, ridge = problem.lambdas[level], scales[level], ridges[level]
        if strength == np.inf:
            gains.append(np.zeros(1))
            continue
        point = blocks[level] / scale
        pull = pulls[level] * scale - 2 * ridge * point
        curvature = diagonals[level] * np.square(scale) + 2 * ridge
        # A group along the features couples its entries, and there the trace bounds the curvature.
        curvature = total(curvature) if 0 in axes else curvature.max(axis=axes, keepdims=True)
        norms = np.sqrt(total(np.square(point)))
        pushed = curvature * point + pull
        length = np.sqrt(total(np.square(pushed)))
        divisor = curvature * length
        kept = np.maximum(length - strength, 0.0) / np.where(divisor > 0, divisor, np.inf)
        step = kept * pushed - point
        gain = total(pull * step - 0.5 * curvature * np.square(step)) + strength * (norms - kept * length)
        gains.append(gain.ravel())
    return gains


def worst_violation(problem: HierarchicalProblem, blocks: Blocks, objective: float) -> Violation:
    """The group with the most to gain."""
    gains = group_gains(problem, blocks)
    level = int(np.argmax([gain.max() for gain in gains]))
    index, strength = int(gains[level].argmax()), problem.lambdas[level]
    gain = max(float(gains[level][index]), 0.0) / (objective or 1.0)
    place = f"feature {index}"
    if level == 2:
        place = "user {1!r} of attribute {0!r} (column {2})".format(*problem.tasks[index], index)
    pull = problem.dual_norms(*problem.gradient(*blocks))[level][index]
    state = "not zero" if problem.group_norms(*blocks)[level][index] else "zero"
    description = (
        f"{BLOCK_NAMES[level]}, {place}: it is {state}, and the loss's gradient there has norm {pull:.4g} "
        f"against lambdas[{level}] = {strength:.4g}. One step on it alone gains {gain:.2g}."
    )
    return Violation(BLOCK_NAMES[level], index, gain, description)
