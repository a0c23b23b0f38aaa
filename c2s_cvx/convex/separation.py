"""Refusing logistic problems that have no minimiser."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.convex import spans
from c2s_cvx.convex.hierarchical import HierarchicalProblem


class SeparableError(ValueError):
    """An unpenalised block separates the labels, so the logistic loss has no minimiser."""


def require_minimiser(problem: HierarchicalProblem) -> None:
    """Raise if a free block can raise some margins and lower none: the loss then falls for ever."""
    if problem.loss != "logistic" or (level := problem.free_level()) is None:
        return
    for groups, rows, bases in spans.counted_bases(problem, level):
        for group, margins in zip(groups, problem.y[rows][..., None] * bases, strict=True):
            if _separable(margins[:, margins.any(axis=0)]):
                labels = (None, problem.attributes, problem.tasks)[level]
                place = "" if labels is None else f" of {('', 'attribute', 'task')[level]} {labels[group]!r}"
                raise SeparableError(
                    f"the labels{place} are separable and lambdas[{level}] is 0, so "
                    f"{('theta', 'P', 'U')[level]} can grow without end and the logistic loss has no "
                    "minimiser. Use a positive penalty"
                )


def _separable(margins: Array) -> bool:
    from scipy.optimize import LinearConstraint, milp

    rows, rank = margins.shape
    if not rank:
        return False
    # Overlap in a sample of full rank proves overlap in the whole, at a fraction of the cost.
    sample = margins[:: max(1, rows // (50 * rank))]
    if len(sample) < rows and np.linalg.matrix_rank(sample) == rank and not _separable(sample):
        return False
    # With margins held in [0, 1], the largest total is 0 without separation and at least 1 with it.
    result = milp(-margins.sum(axis=0), constraints=LinearConstraint(margins, 0, 1), bounds=(-np.inf, np.inf))
    return bool(result.success and result.fun < -0.5)
