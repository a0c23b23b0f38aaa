"""The size of penalty at which a model begins to beat Θ = 0."""

import numpy as np

from c2s_cvx.prox import critical_threshold
from c2s_cvx.split.problem import SplitProblem


def penalty_scale(problem: SplitProblem) -> float:
    """A combined penalty below which some model of one topic is sure to beat Θ = 0: the top of a useful grid.

    It is 0 if no feature correlates with any target. The loss must be smooth.
    """
    penalty, zero = problem.with_combined_penalty(1.0).penalty, np.zeros(len(problem.rows.y))
    slopes = problem.correlations(problem.dual_at(zero))
    curvatures = problem.curvature_at(zero)  # they are largest at 0
    h = np.linalg.svd(slopes, full_matrices=False)[2][:1]
    w, views, scale = slopes @ h.T, penalty.view_of[:, None], 0.0
    # A balanced topic costs (combined penalty × its size)^exponent.
    exponent = 2 * penalty.r / (penalty.r + 2)
    for part in (w, w * (views == penalty.masses(w).argmax()), w * (np.abs(w) == np.abs(w).max())):
        if (curvature := curvatures @ np.square(problem.fitted_by(part @ h))) > 0:
            cost = (1 + penalty.r / 2) * penalty.costs(penalty.balance(part, h)[0]).sum()
            bearable = curvature * critical_threshold(np.square(part).sum() / curvature, exponent)
            scale = max(scale, float(bearable / cost) ** (1 / exponent))
    return scale
