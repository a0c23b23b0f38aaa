"""Further starts that a default solve makes by itself, where one start is known to miss.

They are an iterated local search: each start is a disturbed copy of the best point so far, or a new one.
"""

from collections.abc import Callable, Iterator
from itertools import cycle

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.fast.moves import new_topics, topic_worths
from c2s_cvx.split.fast.reduced import in_use
from c2s_cvx.split.fast.search import Run
from c2s_cvx.split.start import Point, RidgeFits

_CROWDED = 0.25  # non-zero coefficients per effective row, above which the model can nearly interpolate
_RIVAL_TOPIC = 0.2  # of what the weakest topic in use gains: a left-out topic with more may be the better one
_NOTICEABLE = 0.01  # of the objective
_OFFSET = 3.0  # a column's mean over its spread, from which on the ridge fits are a poor guide

_ROUGH = 1e-4  # relative progress per sweep at which a start is judged
_PROMISING = 0.04  # a descent that ends this near the best point gets the search over blocks too
_DISTINCT, _RIVAL = 0.002, 0.15  # other minima between these relative distances are a sign of still more
_LEAST_PATIENCE, _PATIENCE_PER_MINIMUM, _MOST_PATIENCE = 7, 8, 100  # starts since the last improvement
_BUDGET_NANOSECONDS = 4e9  # by estimates of the steps' cost, so that answers do not depend on a clock
_STRONGER = (3.0, 20.0)  # the range of factors on the combined penalty for a start by continuation


def is_in_doubt(run: Run, fits: RidgeFits, n_features: int) -> bool:
    """Whether the problem is of a kind that has many local minima far apart, judging by one of them.

    `n_features` is that of the problem as given, before any change of coordinates.
    """
    problem, objective, point = run.problem, run.descent.objective, run.descent.point
    if not in_use(point).any():
        return False
    if fits.largest_offset > _OFFSET:
        return True
    # On nearly separable data, only the few rows near the boundary have any curvature.
    n_rows: float = len(problem.rows.y)
    if not problem.is_least_squares or problem.rows.weights is not None:
        curvatures = problem.curvature_at(objective.problem.fitted_by(point.W @ point.H))
        n_rows = float(curvatures.sum() ** 2 / (curvatures @ curvatures))
    is_wide = n_rows < problem.n_tasks * n_features
    if is_wide and np.count_nonzero(point.W) + np.count_nonzero(point.H) > _CROWDED * n_rows:
        return True
    if not in_use(point).any(axis=0).all():
        return False
    expansion, penalty = objective.expansion(point), objective.penalty
    most = (np.square(expansion.residuals) / np.maximum(expansion.diagonals, 1e-290)).sum()
    if most < (bar := _NOTICEABLE * point.value):
        return False  # no pattern in the residuals can gain that much, so none need be found
    weakest = (topic_worths(penalty, expansion) - penalty.costs(point.W).sum(axis=0)).min()
    if most < (bar := max(bar, _RIVAL_TOPIC * weakest)):
        return False
    return any(fall - penalty.reduced(w, h) > bar for w, h, fall in new_topics(penalty, expansion))


def further_runs(first: Run, fits: RidgeFits, launch: Callable[[Point], Run]) -> Iterator[Run]:
    """Searches from further starts, for as long as they keep finding other minima and the budget lasts."""
    starts, best, values = _Starts(first, fits), first, [first.value]
    spent, idle, patience = 2 * first.nanoseconds, 0, _LEAST_PATIENCE
    for start in cycle((starts.new, starts.continued, starts.noisy, starts.blended, starts.thinned)):
        if idle >= patience:  # where there are other minima, the best point is tried without each block
            if len(values) == 1 or not starts.untried(best.factors()[0]).any():
                return
            start = starts.thinned
        if spent > _BUDGET_NANOSECONDS or first.exhausted:
            return
        run = launch(start(*best.factors()))
        run.descend(_ROUGH)
        if run.value < best.value * (1 + _PROMISING):
            run.search(_ROUGH)
        yield run
        spent, idle = spent + run.nanoseconds, 0 if run.value < best.value * (1 - _DISTINCT) else idle + 1
        if idle == 0:
            starts.removed[:] = False
        best = run if run.value < best.value and run.descent.point.cost else best
        if start != starts.thinned and np.abs(run.value / np.array(values) - 1).min() > _DISTINCT:
            values.append(run.value)
        rivals = sum(value < best.value * (1 + _RIVAL) for value in values) - 1
        patience = min(_LEAST_PATIENCE + _PATIENCE_PER_MINIMUM * max(rivals, len(values) > 1), _MOST_PATIENCE)


class _Starts:
    """Ways from the best point (W, H) to a start that may lead somewhere else."""

    def __init__(self, first: Run, fits: RidgeFits) -> None:
        self.problem, self.working_set, self.max_iter = first.problem, first.working_set, first.max_iter
        self.fits, self.penalty, self.rng = fits, first.problem.penalty, np.random.default_rng(0)
        self.removed = np.zeros(self.problem.shape_of("B"), bool)  # from the best point, by `thinned`

    def new(self, W: Array, H: Array) -> Point:
        """A random start that owes nothing to the point."""
        return self.fits.random(self.problem, self.rng)

    def noisy(self, W: Array, H: Array) -> Point:
        """The point plus noise of its own size, which brings every block back into use."""
        alive, units = H.any(axis=1), self.fits.units
        size_W, size_H = (np.sqrt(np.square(part).mean()) for part in ((W * units)[:, alive], H[alive]))
        W = W + size_W * self.rng.standard_normal(W.shape) / units
        return self.penalty.balance(W, H + size_H * self.rng.standard_normal(H.shape))

    def continued(self, W: Array, H: Array) -> Point:
        """Where a descent under a stronger penalty ends. Such a problem has fewer minima."""
        factor = np.exp(self.rng.uniform(*np.log(_STRONGER)))
        stronger = self.problem.with_combined_penalty(factor * self.penalty.combined)
        start = (self.new if self.rng.random() < 0.5 else self.noisy)(W, H)
        run = Run(
            stronger,
            self.working_set,
            stronger.penalty.balance(*self.fits.strongest(start, self.working_set.room)),
            self.max_iter,
        )
        run.descend(10 * _ROUGH)
        return self.penalty.balance(*run.factors())

    def blended(self, W: Array, H: Array) -> Point:
        """A random start from the mean of the point and the ridge fits."""
        Theta, fits = W @ H, self.fits.Theta
        mean = 0.5 * (Theta + fits * np.linalg.norm(Theta) / (np.linalg.norm(fits) or 1.0))
        return self.fits.random(self.problem, self.rng, mean)

    def untried(self, W: Array) -> np.ndarray:
        """The blocks in use that `thinned` has yet to remove."""
        return (self.penalty.masses(W) > 0) & ~self.removed

    def thinned(self, W: Array, H: Array) -> Point:
        """The point without one more of its blocks, or with noise once each has had its turn."""
        if not len(blocks := np.flatnonzero(self.untried(W))):
            return self.noisy(W, H)
        kept = np.arange(self.removed.size).reshape(self.removed.shape) != self.rng.choice(blocks)
        self.removed |= ~kept
        return self.penalty.balance(self.penalty.combine(W, kept), H)
