"""Looking for the lowest minimum: working sets of features, jumps to other blocks and topics, further starts.

A block or a topic out of use has no slope that leads back, so descent alone cannot make these moves.
"""

import math
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.prox import critical_threshold, soft_threshold
from c2s_cvx.split.fast.coordinate import CoordinateDescent, TaskGrams
from c2s_cvx.split.fast.descent import ReducedDescent, ReducedPoint
from c2s_cvx.split.fast.quasi_newton import QuasiNewtonDescent
from c2s_cvx.split.newton import Expansion, task_whitening
from c2s_cvx.split.penalty import Pair, SplitPenalty, ratio
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.solution import Terms
from c2s_cvx.split.start import RidgeFits, leading_patterns

_CHEAP_ENTRIES = 25_000_000  # of Gram matrices: 200 MB. X's own size is always allowed.
_LEAST_CAPACITY = 100  # features: with fewer, the working set would change at every turn
_FEWEST_ENTERING = 20  # features at a time; more where many are in use
_NEARLY_ENTERING = 0.7  # of the slope at which a feature enters: taking these in saves a later change
_SPARES_PER_VIEW = 10  # so that blocks and topics out of use can come back
_PROVISIONAL = 1e-4  # the accuracy worth having on a working set that may still grow
_MOST = 0.7  # a working set with this share of the features is not worth its copy of X

# The worth of a block or topic ignores how the others would adapt, so near misses of 1 get a trial.
_WORTH_REVIVING, _WORTH_REMOVING = 0.5, 3.0
_MAX_BLOCK_TRIALS = 8  # from one point, so that many views do not cost their square
_REVIVED_SHARE = 0.5  # of the largest slope in a block
_TRIAL_SWEEPS = 30  # within which a trial must be on course to beat the point

# Signs of other minima. These and the next were chosen on `reference.benchmarks.split_starts`.
_CROWDED = 0.25  # non-zero coefficients per effective row, above which the model can nearly interpolate
_RIVAL_TOPIC = 0.2  # of what the weakest topic in use gains: a left-out topic with more may be the better one
_NOTICEABLE = 0.01  # of the objective: a left-out topic that gains less is not looked for
_OFFSET = 3.0  # a column's mean over its spread, from which on the ridge fits are a poor guide

_ROUGH = 1e-4  # relative progress per sweep at which a further start is judged
_PROMISING = 0.04  # a descent that ends this near the best point gets the jumps too
_DISTINCT, _RIVAL = 0.002, 0.15  # other minima between these relative distances are a sign of still more
_LEAST_PATIENCE, _PATIENCE_PER_MINIMUM, _MOST_PATIENCE = 7, 8, 100  # starts since the last improvement
_BUDGET_NANOSECONDS = 4e9  # by estimates of the steps' cost, so that answers do not depend on a clock


class FeatureSet:
    """What depends on the data alone, for all features or, where p = 1 and they are many, for a working set.

    `capacity` is the number of features whose Gram matrices are cheap.
    """

    def __init__(self, problem: SplitProblem) -> None:
        self.whole = problem
        affordable = max(_CHEAP_ENTRIES, sum(X.size for X in problem.rows.designs))
        self.capacity = max(_LEAST_CAPACITY, math.isqrt(affordable // len(problem.rows.distinct_designs)))
        self.features = np.empty(0, np.intp)
        self.grams: TaskGrams | None = None
        self.uses_grams = problem.is_least_squares
        # How many features a start may use. A sparse answer needs no more than there are rows.
        self.room = min(self.capacity // 2, max(len(problem.rows.y), _LEAST_CAPACITY))
        if problem.p == 2 or problem.n_features <= self.capacity:
            self._select(np.arange(problem.n_features))
            self.room = problem.n_features

    @property
    def is_complete(self) -> bool:
        return len(self.features) == self.whole.n_features

    def descent(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> ReducedDescent:
        """A descent on the present features, under this problem's penalties. W has a row for each of them."""
        problem = problem.on_rows_of(self.part)
        if self.grams and self.uses_grams:
            return CoordinateDescent(self.grams, problem, W, H, B)
        return QuasiNewtonDescent(problem, W, H, B)

    def cover(self, problem: SplitProblem, W: Array, H: Array, B: Array | None = None) -> bool:
        """Take in the features that W uses and those that most want to enter. Says if any was missing."""
        if self.is_complete:
            return False
        penalty = problem.penalty
        slopes = problem.correlations(problem.dual_at(problem.fitted_by(W @ H)))
        weights = penalty.expand(penalty.weights(penalty.best_B(W) if B is None else B))
        chosen = np.count_nonzero(W, axis=1) > 0
        violations = np.where(chosen, 0.0, (np.abs(slopes @ H.T) / weights).max(axis=1))
        worst = np.argsort(-violations)[: max(_FEWEST_ENTERING, chosen.sum() // 2)]
        chosen[worst[violations[worst] > 1]] = True
        if len(self.features) and chosen[self.features].sum() == chosen.sum():
            return False
        chosen[worst[violations[worst] > _NEARLY_ENTERING]] = True
        strengths = np.square(slopes).sum(axis=1)
        for view in penalty.views:
            chosen[view.start + np.argsort(-strengths[view])[:_SPARES_PER_VIEW]] = True
        self._select(np.flatnonzero(chosen | (chosen.mean() > _MOST)))
        return True

    def _select(self, features: Indices) -> None:
        self.features = features
        self.part = self.whole
        if not self.is_complete:
            rows = self.whole.rows.with_designs(X.take(features, axis=1) for X in self.whole.rows.designs)
            self.part = self.whole.on_rows(rows, np.bincount(self.whole.penalty.view_of[features]))
        self.grams = None  # the old ones are freed first
        if self.uses_grams and len(features) <= self.capacity:
            self.grams = TaskGrams(self.part)


class LocalSearch:
    """A point on its way down from one start, with its count of sweeps and its history."""

    def __init__(self, problem: SplitProblem, feature_set: FeatureSet, start: Pair, max_iter: int) -> None:
        self.problem = problem
        self.feature_set = feature_set
        self.max_iter = max_iter
        self.sweeps = 0
        self.nanoseconds = 0.0  # an estimate
        self.history: list[Terms] = []
        self.move_to(*start)

    @property
    def exhausted(self) -> bool:
        return self.sweeps >= self.max_iter

    @property
    def value(self) -> float:
        return self.descent.point.value

    def factors(self) -> Pair:
        """The present (W, H), with a row of W for every feature."""
        W = np.zeros(self.problem.shape_of("W"))
        W[self.features] = self.descent.point.W
        return W, self.descent.point.H

    def move_to(self, W: Array, H: Array) -> None:
        """Go on from another point, on a working set that covers it."""
        self.feature_set.cover(self.problem, W, H)
        self.features = self.feature_set.features
        self.descent = self.feature_set.descent(self.problem, W[self.features], H)
        self.nanoseconds += len(W) * (200 * len(H) + 2 * len(self.problem.rows.y))  # as measured
        self._record_point()

    def record(self, *terms: Any) -> None:
        """Add the terms of Eq. 1 to the history, unless they lie above the best so far."""
        if not self.history or sum(terms) < sum(self.history[-1]):
            self.history.append(terms)

    def _record_point(self) -> None:
        point = self.descent.point
        on_B = point.cost * self.problem.penalty.r / self.problem.q
        self.record(point.loss, point.cost - on_B, on_B, max(point.value - point.loss - point.cost, 0.0))

    def _step(self, descent: ReducedDescent, accuracy: float = 0.0) -> ReducedPoint:
        point = descent.step(accuracy)
        self.sweeps += 1
        self.nanoseconds += descent.spent
        return point

    def descend(self, accuracy: float) -> None:
        """Descend until a sweep gains less than `accuracy`, and no feature outside wants to enter."""
        for goal in (accuracy,) if self.feature_set.is_complete else (max(accuracy, _PROVISIONAL), accuracy):
            before = np.inf
            while self.value < before * (1 - goal):
                before = self.value
                self._settle(goal)
                W, H = self.factors()
                self.feature_set.cover(self.problem, W, H)
                if self.feature_set.features is self.features:
                    break
                self.move_to(W, H)

    def _settle(self, accuracy: float) -> None:
        while not self.exhausted:
            point = self._step(self.descent, accuracy)
            self._record_point()
            if not self.descent.gain > accuracy * abs(point.value) + point.noise:
                break

    def search(self, accuracy: float) -> None:
        """Descend, and jump to other blocks and topics for as long as that leads lower."""
        self.descend(accuracy)
        if not self.value <= self.problem.null_objective:
            self.move_to(*map(np.zeros_like, self.factors()))
        finer = accuracy
        while not self.exhausted and self._jump(accuracy):
            self.descend(finer)
            finer /= 4  # or trials may win again and again only by finishing this descent

    def _jump(self, accuracy: float) -> bool:
        """Go on from a lower point with other blocks in use, if one of the moves finds it."""
        point, penalty = self.descent.point, self.descent.penalty
        expansion = self.descent.expansion()
        rival = point.value * (1 - 0.01 * accuracy) - point.noise
        for moves in (with_flipped_block, with_new_topic, without_topic):
            for W, H in moves(penalty, expansion, point.used):
                descent = self.feature_set.descent(self.problem, W, H)
                # Descend until the rival value is beaten, or clearly will not be.
                while descent.point.value >= rival and not self.exhausted:
                    excess = self._step(descent).value - rival
                    if not excess < (_TRIAL_SWEEPS - descent.sweeps) * max(descent.gain, 0.0):
                        break
                if descent.point.value < rival and (descent.point.used != point.used).any():
                    self.descent = descent
                    return True
        return False


# Moves: points (W, H) that may be no lower yet, but from which descent may end lower, the likeliest first.


def with_new_topic(penalty: SplitPenalty, expansion: Expansion, used: np.ndarray) -> Iterator[Pair]:
    """The point with a pattern of the residuals in place of a topic that is out of use."""
    for topic in np.flatnonzero(~used.any(axis=0))[:1]:
        is_new = np.arange(used.shape[1]) == topic
        for w, h, fall in _new_topics(penalty, expansion):
            if fall > _WORTH_REVIVING * penalty.reduced(w, h):
                yield np.where(is_new, w, expansion.W), np.where(is_new[:, None], h, expansion.H)


def with_flipped_block(penalty: SplitPenalty, expansion: Expansion, used: np.ndarray) -> Iterator[Pair]:
    """The point with all the blocks removed or revived whose worths say so, and then with single ones."""
    directions, lengths, worths = block_rays(penalty, expansion, used)
    doubts = np.log(np.maximum(worths, 1e-9)) / np.log(np.where(used, _WORTH_REMOVING, _WORTH_REVIVING))
    # At r = 1 the blocks' problem is convex, and the worths miss nothing.
    doubtful = np.argsort(doubts, axis=None)[: min(_MAX_BLOCK_TRIALS, np.sum(doubts < (penalty.r < 1)))]
    together = [np.flatnonzero(doubts < 0)] if np.sum(doubts < 0) > 1 else []
    for blocks in (*together, *doubtful):
        scales = used.astype(float)
        scales.flat[blocks] = (lengths * ~used).flat[blocks]
        yield penalty.combine(directions, scales), expansion.H


def without_topic(penalty: SplitPenalty, expansion: Expansion, used: np.ndarray) -> Iterator[Pair]:
    """The point without each topic that gains less than about twice its penalty."""
    costs = penalty.costs(expansion.W).sum(axis=0)
    for topic in np.flatnonzero(_topic_worths(penalty, expansion) < (2 + penalty.r / 2) * costs):
        yield expansion.W * (np.arange(len(costs)) != topic), expansion.H


def block_rays(penalty: SplitPenalty, expansion: Expansion, used: np.ndarray) -> tuple[Array, Array, Array]:
    """Each block's direction from 0, the length along it at which the expanded loss is least, and its worth.

    The directions are W for the blocks in use, and follow the loss's slopes for the others. A block's worth
    is how many times its cost it could bear and stay in use, all else being fixed.
    """
    slopes = expansion.residuals.T @ expansion.H.T
    # For p = 1 a block comes back with only the entries of the larger slopes.
    thresholds = (penalty.p == 1) * _REVIVED_SHARE * np.maximum.reduceat(np.abs(slopes), penalty.starts)
    directions = np.where(
        penalty.expand(used), expansion.W, soft_threshold(slopes, penalty.expand(thresholds))
    )
    squares = np.square(expansion.H.T)
    curvatures = np.array(
        [(expansion.curvatures(view, directions[view]) * squares).sum(axis=0) for view in penalty.views]
    )
    lengths = np.maximum(used + ratio(penalty.view_sums(slopes * directions), curvatures), 0.0)
    worths = ratio(2 * curvatures * critical_threshold(lengths, penalty.r), penalty.costs(directions))
    return directions, lengths, worths


def _topic_worths(penalty: SplitPenalty, expansion: Expansion) -> Array:
    """How far the loss and η‖H‖² rise without each topic, once the rest of H is fitted again."""
    inverse_diagonals = np.square(task_whitening(expansion.task_hessians, penalty.eta)).sum(axis=2)
    return (np.square(expansion.H.T) / inverse_diagonals).sum(axis=0)


def _new_topics(penalty: SplitPenalty, expansion: Expansion) -> Iterator[tuple[Array, Array, float]]:
    """The residuals' leading patterns as balanced columns w and rows h, and the fall that each promises."""
    units = np.sqrt(expansion.diagonals.mean(axis=0))[:, None]
    for pattern, h in leading_patterns(penalty, ratio(expansion.residuals.T, units)):
        w = ratio(pattern, units)
        curvature = (expansion.curvatures(slice(None), w) * np.square(h.T)).sum()
        if curvature > 0:
            length = np.square(pattern).sum() / curvature
            yield *penalty.balance(length * w, h), length**2 * curvature


def is_in_doubt(run: LocalSearch, fits: RidgeFits, n_features: int) -> bool:
    """Whether the problem is of a kind that has many local minima far apart, judging by one of them.

    `n_features` is that of the problem as given, before any change of coordinates.
    """
    problem, penalty, point = run.descent.problem, run.descent.penalty, run.descent.point
    if not point.used.any():
        return False
    if np.sum(fits.offsets > _OFFSET) > 1:  # a single constant column, an intercept, does no harm
        return True
    # On nearly separable data, only the few rows near the boundary have any curvature.
    curvatures = problem.rows.row_weights
    if not problem.is_least_squares:
        curvatures = problem.curvature_at(problem.fitted_by(point.W @ point.H))
    n_rows = curvatures.sum() ** 2 / (curvatures @ curvatures)
    n_coefficients = np.count_nonzero(point.W) + np.count_nonzero(point.H)
    if n_rows < min(problem.n_tasks * n_features, n_coefficients / _CROWDED) * (1 - 1e-9):
        return True
    expansion = run.descent.expansion()
    bar = _NOTICEABLE * point.value
    most = ratio(np.square(expansion.residuals), expansion.diagonals).sum()
    if most < bar or not point.used.any(axis=0).all():
        return False  # no pattern in the residuals can gain that much, or the jumps have tried a new topic
    weakest = (_topic_worths(penalty, expansion) - penalty.costs(point.W).sum(axis=0)).min()
    bar = max(bar, _RIVAL_TOPIC * weakest)
    return most > bar and any(
        fall - penalty.reduced(w, h) > bar for w, h, fall in _new_topics(penalty, expansion)
    )


def further_starts(
    first: LocalSearch, fits: RidgeFits, launch: Callable[[Pair], LocalSearch]
) -> tuple[LocalSearch, list[float]]:
    """Iterated local search: new starts, and disturbed copies of the best point so far, in turn.

    It goes on for as long as they keep finding other minima and the budget lasts. Returns the best run, and
    what each reached.
    """
    random = np.random.default_rng(0)
    best = first
    reached = [first.value]
    minima = [first.value]
    spent = 2 * first.nanoseconds  # the finish is still to come
    idle = 0
    while spent < _BUDGET_NANOSECONDS and not first.exhausted:
        rivals = max(sum(value < best.value * (1 + _RIVAL) for value in minima) - 1, len(minima) > 1)
        if idle >= min(_LEAST_PATIENCE + _PATIENCE_PER_MINIMUM * rivals, _MOST_PATIENCE):
            break
        is_new = len(reached) % 2
        run = launch(
            fits.random(first.problem, random) if is_new else fits.disturbed(*best.factors(), random)
        )
        run.descend(_ROUGH)
        if run.value < best.value * (1 + _PROMISING):
            run.search(_ROUGH)
        reached.append(run.value)
        spent += run.nanoseconds
        idle = 0 if run.value < best.value * (1 - _DISTINCT) else idle + 1
        if run.value < best.value:
            best = run
        if np.abs(run.value / np.array(minima) - 1).min() > _DISTINCT:
            minima.append(run.value)
    return best, reached
