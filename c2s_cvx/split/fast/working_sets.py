"""Which features a descent works on, and whether Gram matrices or the raw rows stand behind it."""

import math

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.fast.coordinate import GramObjective
from c2s_cvx.split.fast.grams import Grams, count_grams
from c2s_cvx.split.fast.quasi_newton import RowObjective
from c2s_cvx.split.fast.reduced import ReducedObjective
from c2s_cvx.split.problem import SplitProblem

_CHEAP_ENTRIES = 25_000_000  # of Gram matrices; X's own size is always allowed
_LEAST_CAPACITY = 100
_FEWEST_ENTERING = 20
_NEARLY_ENTERING = 0.7  # of the slope at which a feature enters
_SPARES_PER_VIEW = 10  # so that blocks and topics out of use can come back
_MOST = 0.7  # a working set with this share of the features is not worth its copy of X


class WorkingSet:
    """What depends on the data alone, for all features or, where p = 1 and they are many, for some.

    `capacity` is the number of features whose Gram matrices are cheap.
    """

    def __init__(self, problem: SplitProblem) -> None:
        self.whole, self.part = problem, problem
        affordable = max(_CHEAP_ENTRIES, sum(X.size for X in problem.rows.designs))
        self.capacity = max(_LEAST_CAPACITY, math.isqrt(affordable // count_grams(problem)))
        self.features = np.empty(0, np.intp)
        self.grams: Grams | None = None
        self.trusts_grams = True
        if problem.p == 2 or problem.n_features <= self.capacity:
            self._select(np.arange(problem.n_features))

    @property
    def is_complete(self) -> bool:
        return len(self.features) == self.whole.n_features

    @property
    def room(self) -> int:
        """How many features a start may use. A sparse answer needs no more than there are rows."""
        return (
            self.whole.n_features
            if self.is_complete
            else min(self.capacity // 2, max(len(self.whole.rows.y), _LEAST_CAPACITY))
        )

    def objective(
        self, problem: SplitProblem, H: Array | None = None, B: Array | None = None
    ) -> ReducedObjective:
        """The reduced objective on the present features, under this problem's penalties and topics."""
        if not self.is_complete:
            problem = problem.on_columns(self.part.rows, self.part.penalty.sizes)
        return RowObjective(problem, H, B) if self.grams is None else GramObjective(problem, self.grams, H, B)

    def drop_grams(self) -> None:
        """Work from the raw rows from now on, because the Gram matrices have lost too many digits."""
        self.trusts_grams, self.grams = False, None

    def cover(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> bool:
        """Take in the features that W uses and those that most want to enter. Says if any was missing."""
        if self.is_complete:
            return False
        penalty = problem.penalty
        slopes = problem.correlations(problem.dual_at(problem.fitted_by(W @ H)))
        weights = penalty.expand(penalty.weights(penalty.best_B(W) if B is None else B))
        chosen = np.count_nonzero(W, axis=1) > 0
        violations = np.where(chosen, 0.0, (np.abs(slopes @ H.T) / weights).max(axis=1))
        keenest = np.argsort(-violations)[: max(_FEWEST_ENTERING, chosen.sum() // 2)]
        chosen[keenest[violations[keenest] > 1]] = True
        if len(self.features) and chosen[self.features].sum() == chosen.sum():
            return False
        chosen[keenest[violations[keenest] > _NEARLY_ENTERING]] = True
        strengths = np.square(slopes).sum(axis=1)
        for view in penalty.views:
            chosen[view.start + np.argsort(-strengths[view])[:_SPARES_PER_VIEW]] = True
        self._select(np.flatnonzero(chosen | (chosen.mean() > _MOST)))
        return True

    def _select(self, features: Indices) -> None:
        self.features, self.part, self.grams = features, self.whole, None
        if not self.is_complete:
            sizes = np.bincount(self.whole.penalty.view_of[features])
            self.part = self.whole.on_columns(self.whole.rows.columns(features), sizes)
        if self.whole.is_least_squares and self.trusts_grams and len(features) <= self.capacity:
            self.grams = Grams(self.part)
