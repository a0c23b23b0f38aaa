"""The compiled loops of coordinate descent on Gram matrices.

`grams` is (features, designs, features), with one design for each task or one for all. A `state` is
(topics, 1 + designs, features): each column w of W, then G w for each Gram matrix G.
It is linear in W, so states can be mixed, and carrying it makes a sweep the only pass over the Grams.
"""

import numpy as np

from c2s_cvx._support.compiled import kernel, lean_subroutine, subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.dense import factorise, solve_factored

Constants = tuple[float, float, float, float]  # (p, r, γ, η)

_COLLAPSE = 0.05  # of a topic's squared length: what is left of its G w would be mostly rounding error
# Memory traffic, not arithmetic, is what G w costs. So changes to W wait in a queue for each pair of topics,
# and four rows of the Grams at a time go into both. `waiting` has the changes and `sources` their features.
_QUEUE = 4


@lean_subroutine
def _flush(grams: Array, state: Array, pair: int, waiting: Array, sources: Indices) -> None:
    """Add one queue's changes to G w, and zero them. `grams` and `state` are flat after their first axis."""
    k, features = 2 * pair, len(grams)
    first, second = grams[sources[pair, 0]], grams[sources[pair, 1]]
    third, fourth = grams[sources[pair, 2]], grams[sources[pair, 3]]
    a, b, c, d = waiting[k, 0], waiting[k, 1], waiting[k, 2], waiting[k, 3]
    e, f, g, h = waiting[k + 1, 0], waiting[k + 1, 1], waiting[k + 1, 2], waiting[k + 1, 3]
    one = state[k, features:]
    if k + 1 < len(state):
        other = state[k + 1, features:]
        for i in range(len(one)):
            w, x, y, z = first[i], second[i], third[i], fourth[i]
            one[i] += a * w + b * x + c * y + d * z
            other[i] += e * w + f * x + g * y + h * z
    else:
        for i in range(len(one)):
            one[i] += a * first[i] + b * second[i] + c * third[i] + d * fourth[i]
    for slot in range(_QUEUE):
        waiting[k, slot] = waiting[k + 1, slot] = 0.0


@kernel
def add_to_state(grams: Array, state: Array, changes: Array) -> None:
    """Add `changes`, which is (topics, features), to W, and its products to G w. Zeros cost nothing."""
    rows, columns = grams.reshape(len(grams), -1), state.reshape(len(state), -1)
    pairs = (len(state) + 1) // 2
    waiting, sources = np.zeros((2 * pairs, _QUEUE)), np.zeros((pairs, _QUEUE), np.uintp)
    counts = np.zeros(pairs, np.uintp)
    for feature in range(len(grams)):
        for pair in range(pairs):
            slot, moved = counts[pair], False
            for k in range(2 * pair, min(2 * pair + 2, len(state))):
                waiting[k, slot], moved = changes[k, feature], moved or changes[k, feature] != 0.0
                state[k, 0, feature] += changes[k, feature]
            if moved:
                sources[pair, slot] = feature
                counts[pair] += 1
            if counts[pair] == _QUEUE or (counts[pair] and feature == len(grams) - 1):
                _flush(rows, columns, pair, waiting, sources)
                counts[pair] = 0


@kernel
def strays(state: Array, pattern: Array, signs: bool, out: Array) -> bool:
    """Write the changes that zero each entry of W that is zero in the state `pattern`, and say if any does.

    With `signs`, so goes each entry that has the other sign there.
    """
    found = False
    for k in range(len(out)):
        for i in range(out.shape[1]):
            value, wanted = state[k, 0, i], pattern[k, 0, i]
            is_stray = value != 0.0 and (wanted == 0.0 or (signs and (value > 0.0) != (wanted > 0.0)))
            out[k, i], found = -value if is_stray else 0.0, found or is_stray
    return found


@subroutine
def _couplings(H: Array, designs: int) -> Array:
    """Σ h hᵀ over each design's tasks, as (topics, topics, designs)."""
    couplings = np.empty((len(H), len(H), designs))
    for k in range(len(H)):
        for other in range(len(H)):
            for design in range(designs):
                couplings[k, other, design] = (
                    dot(H[k], H[other]) if designs == 1 else H[k, design] * H[other, design]
                )
    return couplings


@kernel
def sweep(
    grams: Array,
    diagonals: Array,
    linear: Array,
    start: Array,
    scales: Array,
    H: Array,
    weights: Array,
    views: Indices,
    order: Indices,
    p: int,
    state: Array,
) -> tuple[float, float, float, bool]:
    """One pass of coordinate descent on the loss + Σ weights[view, topic]·|W|^p, with H fixed.

    It goes from the state `start`, with its topics times `scales`, to `state`. `diagonals` is (features,
    designs). Returns a lower bound on the decrease; the largest and the summed squared violation of
    optimality, per unit weight; and whether a topic has shrunk so far that its G w must be computed again.
    """
    topics, (features, designs) = len(H), diagonals.shape
    couplings, pairs = _couplings(H, designs), (topics + 1) // 2
    rows, columns, given = grams.reshape(features, -1), state.reshape(topics, -1), start.reshape(topics, -1)
    by_topic, targets = couplings.reshape(topics, -1), np.zeros((topics, features))
    waiting, sources = np.zeros((2 * pairs, _QUEUE)), np.zeros((pairs, _QUEUE), np.uintp)
    counts, products, sizes = np.zeros(pairs, np.uintp), np.zeros(2 * pairs * designs), np.zeros(topics)
    decrease = largest = squares = 0.0
    for k in range(topics):
        scale = scales[k]
        for i in range(columns.shape[1]):
            columns[k, i] = scale * given[k, i]
        for task in range(len(linear)):
            loading = H[k, task]
            for i in range(features):
                targets[k, i] += loading * linear[task, i]
        sizes[k] = dot(state[k, 0], state[k, 0])
    for turn in range(features):
        feature = np.uintp(order[turn])  # unsigned indices and no array views: both matter for speed
        for k in range(topics):
            for design in range(designs):
                products[np.uintp(k * designs + design)] = state[k, np.uintp(1 + design), feature]
        for pair in range(pairs):  # this feature's G w must have the changes that still wait
            for slot in range(counts[pair]):
                one, other, source = waiting[2 * pair, slot], waiting[2 * pair + 1, slot], sources[pair, slot]
                for design in range(designs):
                    entry = grams[feature, design, source]
                    products[np.uintp(2 * pair * designs + design)] += one * entry
                    products[np.uintp((2 * pair + 1) * designs + design)] += other * entry
        moved = False
        for k in range(topics):
            old, weight, new = state[k, 0, feature], weights[np.uintp(views[feature]), k], 0.0
            pair, own = k >> 1, 0.0
            if old != 0.0 or weight < np.inf:
                target = targets[k, feature]
                for i in range(by_topic.shape[1]):
                    target -= by_topic[k, i] * products[i]
                for design in range(designs):
                    own += couplings[k, k, design] * diagonals[feature, design]
                target += own * old
                if p == 2:
                    own += weight
                    new = target / own
                elif 2.0 * abs(target) > weight and own > 0.0:
                    new = (target - np.copysign(0.5 * weight, target)) / own
            if new != old:
                if weight < np.inf:
                    force = own * abs(new - old)
                    decrease += force * abs(new - old)
                    largest = max(largest, 2.0 * (force / weight))
                    squares += force * (force / weight)
                for design in range(designs):
                    products[np.uintp(k * designs + design)] += (new - old) * diagonals[feature, design]
                state[k, 0, feature], waiting[k, counts[pair]], moved = new, new - old, True
            if k % 2 or k == topics - 1:
                if moved:
                    sources[pair, counts[pair]], moved = feature, False
                    counts[pair] += 1
                if counts[pair] == _QUEUE or (counts[pair] and turn == features - 1):
                    _flush(rows, columns, pair, waiting, sources)
                    counts[pair] = 0
    collapsed = False
    for k in range(topics):
        collapsed |= dot(state[k, 0], state[k, 0]) < _COLLAPSE * sizes[k]
    return decrease, largest, squares, collapsed


@subroutine
def _fit_tasks(state: Array, linear: Array, eta: float, H: Array, solve: bool) -> float:
    """The loss's fall from Θ = 0 to Θ = W H. With `solve`, H is first set to its closed form."""
    topics, designs = len(state), state.shape[1] - 1
    inner, factor = np.empty((topics, topics)), np.empty((topics, topics))
    correlations, h, fall = np.empty(topics), np.empty(topics), 0.0
    for task in range(len(linear)):
        if task < designs:
            for k in range(topics):
                for other in range(k + 1):
                    inner[k, other] = inner[other, k] = dot(state[k, 0], state[other, 1 + task])
            factorise(inner, eta, 1e-15, factor)
        for k in range(topics):
            correlations[k] = dot(state[k, 0], linear[task])
            h[k] = correlations[k] if solve else H[k, task]
        if solve:
            solve_factored(factor, topics, h)
        for k in range(topics):
            H[k, task] = h[k]
            fall += h[k] * (2.0 * correlations[k] - dot(inner[k], h))
    return fall


@lean_subroutine
def weigh_blocks(
    column: Array, ends: Indices, constants: Constants, weights: Array, topic: int, free_B: bool
) -> float:
    """The cost of one topic's blocks. With `free_B`, weights[:, topic] gets the slope of each one's cost in
    Σ|w|^p. Otherwise it has that slope already, and the costs are linear.
    """
    p, r, gamma, _ = constants
    cost, start = 0.0, np.uintp(0)
    for view in range(len(ends)):
        mass, end = 0.0, np.uintp(ends[view])
        for i in range(start, end):
            mass += abs(column[i]) if p == 1 else column[i] * column[i]
        if free_B:
            block = gamma * mass ** (r / p)
            weights[view, topic] = r / p * block / mass if mass > 1e-290 else np.inf
        else:
            block = weights[view, topic] * mass if mass > 0.0 else 0.0
        cost, start = cost + block, end
    return cost


@kernel
def assess(
    state: Array,
    linear: Array,
    diagonal: Array,
    ends: Indices,
    constants: Constants,
    free_H: bool,
    free_B: bool,
    H: Array,
    scales: Array,
    weights: Array,
) -> tuple[float, float, float]:
    """The loss's fall from Θ = 0, the blocks' cost, and the size of the terms that cancel in that fall.

    A free H is set to its closed form and balanced, and `scales` gets the factors that balance W. For a free
    B, `weights` gets the slope of each block's cost in Σ|w|^p.
    """
    p, r, _, eta = constants
    fall, total, magnitude = _fit_tasks(state, linear, eta, H, free_H), 0.0, 0.0
    for k in range(len(state)):
        column, squares, ridge = state[k, 0], 0.0, dot(H[k], H[k])
        cost = weigh_blocks(column, ends, constants, weights, k, free_B)
        for i in range(len(column)):
            squares += column[i] * column[i] * diagonal[i]
        scale = 1.0
        if free_H:
            scale = (2 * eta * ridge / (r * cost)) ** (1 / (r + 2)) if cost > 0.0 else 0.0
            for task in range(H.shape[1]):
                H[k, task] = H[k, task] / scale if scale > 0.0 else 0.0
            for view in range(len(ends)):
                weights[view, k] = weights[view, k] * scale ** (r - p) if scale > 0.0 else np.inf
        scales[k], total, magnitude = scale, total + cost * scale**r, magnitude + squares * ridge
    return fall, total, magnitude


@kernel
def block_curvatures(grams: Array, H: Array, directions: Array, views: Indices, out: Array) -> None:
    """Add to out[view, topic] half the loss's second derivative along that block of `directions`."""
    start, features, couplings = 0, len(views), _couplings(H, grams.shape[1])
    while start < features:
        stop = start
        while stop < features and views[stop] == views[start]:
            stop += 1
        for i in range(start, stop):
            for k in range(len(directions)):
                if directions[k, i] != 0.0:
                    for design in range(grams.shape[1]):
                        along = dot(grams[i, design, start:stop], directions[k, start:stop])
                        out[views[i], k] += couplings[k, k, design] * directions[k, i] * along
        start = stop


@kernel
def support_hessian(grams: Array, H: Array, topics: Indices, features: Indices, out: Array) -> None:
    """Add half the loss's Hessian in the listed entries of W to the lower triangle of `out`.

    The entries are sorted by topic.
    """
    row, couplings = np.empty(len(grams)), _couplings(H, grams.shape[1])
    for i in range(len(topics)):
        for j in range(i + 1):
            if j == 0 or topics[j] != topics[j - 1]:
                for feature in range(len(row)):
                    row[feature] = 0.0
                for design in range(grams.shape[1]):
                    add(row, couplings[topics[i], topics[j], design], grams[features[i], design])
            out[i, j] += row[features[j]]
