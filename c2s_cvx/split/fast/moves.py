"""Jumps that descent cannot make: a block or a topic out of use has no slope that leads back."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.prox import critical_threshold, norm_power_threshold, power_threshold
from c2s_cvx.split.fast import kernels
from c2s_cvx.split.fast.reduced import Iterate, ReducedObjective

# A block's worth ignores how the others would adapt, so near misses on either side of 1 get a trial.
_WORTH_REVIVING, _WORTH_REMOVING = 0.5, 3.0
_MAX_BLOCK_TRIALS = 8


class Rays(NamedTuple):
    """For each block, the objective along the ray from 0 through `directions`, all else held fixed."""

    directions: Array  # W itself for blocks in use
    lengths: Array  # of the best point on the ray
    unpenalised: Array  # where the loss alone is least
    gains: Array  # of moving to the best point
    worths: Array  # how many times its cost a block could bear and stay in use


def rays(reduced: ReducedObjective, point: Iterate, revive: bool) -> Rays:
    """Search every block's ray exactly. With `revive`, blocks out of use get a proximal step as direction."""
    model, penalty, used = reduced.model, reduced.penalty, point.used
    couplings, directions = model.couplings(point.H), point.W.T.copy()
    slopes = point.H @ model.residuals(point.balanced_state(), point.H)
    if revive and not used.all():
        diagonals = penalty.view_sums(model.diagonals.T) @ couplings.diagonal() / penalty.sizes[:, None]
        for view, features in enumerate(penalty.views):
            if len(topics := np.flatnonzero(~used[view] & (diagonals[view] > 0))):
                step = 1 / diagonals[view, topics, None]
                threshold = 0.5 * _WORTH_REVIVING * penalty.gamma * step
                directions[topics, features] = norm_power_threshold(
                    step * slopes[topics, features], threshold, penalty.p, penalty.r
                )
    curvatures, costs = np.zeros(used.shape), penalty.costs(directions.T)
    kernels.block_curvatures(model.grams, couplings, directions, model.views, curvatures)
    pulls = penalty.view_sums((slopes * directions).T) + used * curvatures
    inverse = 1 / np.where(curvatures > 1e-290, curvatures, np.inf)
    unpenalised, thresholds = np.clip(pulls * inverse, 0.0, 1e100), 0.5 * costs * inverse
    lengths = power_threshold(unpenalised, thresholds, penalty.r)
    gains = used * (curvatures - 2 * pulls + costs)
    gains -= lengths * (lengths * curvatures - 2 * pulls) + costs * lengths**penalty.r
    worths = critical_threshold(unpenalised, penalty.r) / np.where(thresholds > 0, thresholds, np.inf)
    return Rays(directions.T, lengths, unpenalised, gains, worths)


def sure_move(reduced: ReducedObjective, point: Iterate, found: Rays) -> Iterate | None:
    """A lower point with blocks removed, revived or much rescaled, if their rays show one."""
    used = point.used
    movers = np.abs(found.lengths - used) > 0.2 * used
    if not movers.any():
        return None
    best = np.zeros_like(movers)
    best.flat[np.where(movers, found.gains, -np.inf).argmax()] = True
    for chosen in (movers, best) if movers.sum() > 1 else (best,):  # each gain holds only on its own
        trial = reduced.at(found.directions * reduced.penalty.expand(np.where(chosen, found.lengths, used)))
        # For r = 1 the first step of a revival can be too small to show above rounding.
        if trial.value < point.value + point.noise * (reduced.penalty.r == 1):
            return trial
    return None


def trial_moves(reduced: ReducedObjective, point: Iterate, found: Rays) -> Iterator[Array]:
    """Values of W that are no lower yet, but from which descent may end lower. The likeliest come first."""
    used, W = point.used, point.W
    alive = used.max(axis=0)
    if not alive.all():
        yield from _new_topic(reduced, point, int(alive.argmin()))
    if reduced.penalty.r < 1:  # at r = 1 the blocks' problem is convex, and the rays miss nothing
        worths = np.maximum(found.worths, 1e-9)
        doubts = np.log(worths) / np.log(np.where(used, _WORTH_REMOVING, _WORTH_REVIVING))
        for block in np.argsort(doubts, axis=None)[: min(_MAX_BLOCK_TRIALS, (doubts < 1).sum())]:
            lengths = used.astype(np.float64)
            lengths.flat[block] = 0.0 if used.flat[block] else found.unpenalised.flat[block]
            yield found.directions * reduced.penalty.expand(lengths)
    costs = (1 + reduced.penalty.r / 2) * reduced.penalty.costs(W).sum(axis=0)
    for topic in np.flatnonzero(alive):
        others = np.arange(len(alive)) != topic
        if (
            reduced.evaluate(point.state * (point.scales * others)[:, None, None]).value
            < point.value + costs[topic]
        ):
            yield W * others


def _new_topic(reduced: ReducedObjective, point: Iterate, topic: int) -> Iterator[Array]:
    """W with `topic` set to the residuals' strongest rank-one pattern: whole, then only its best part."""
    model, penalty = reduced.model, reduced.penalty
    residuals = model.residuals(point.balanced_state(), point.H)
    units = np.where(reduced.metric > 0, reduced.metric, np.inf)
    scaled = residuals / units
    h = np.linalg.svd(scaled, full_matrices=False)[0][:, 0]
    pattern = h @ scaled
    strengths = penalty.view_sums(np.square(pattern))
    choices = [pattern, pattern * (model.views == strengths.argmax())][: len(strengths)]
    if penalty.p == 1:
        choices.append(pattern * (np.abs(pattern) == np.abs(pattern).max()))
    for choice in choices:
        Theta = np.outer(h, choice / units)
        if (curvature := (Theta * model.times(Theta)).sum()) > 0:
            w = choice / units * ((Theta * residuals).sum() / curvature)
            W = point.W
            W[:, topic] = penalty.balance(w[:, None], h[None])[0][:, 0]
            yield W
