"""The compiled loops of coordinate descent on Gram matrices.

`grams` is (features, designs, features), and `couplings` (topics, topics, designs): Σ h hᵀ over a design's
tasks. A `state` is (topics, 1 + designs, features): each column w of W, then G w for each Gram matrix G.
It is linear in W, so states can be mixed, and carrying it makes a sweep the only pass over the Grams.
"""

import numpy as np

from c2s_cvx._support.compiled import kernel, subroutine
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.split.dense import add, dot, factorise, solve_factored

_COLLAPSE = 0.05  # of a topic's squared length: what is left of its G w would be mostly rounding error


@kernel
def keep_pattern(grams: Array, state: Array, pattern: Array, signs: bool) -> None:
    """Zero each entry of W that is zero in the state `pattern` or, with `signs`, has the other sign there."""
    rows = grams.reshape(len(grams), -1)
    for topic in range(len(state)):
        for feature in range(len(grams)):
            value, wanted = state[topic, 0, feature], pattern[topic, 0, feature]
            if value != 0.0 and (wanted == 0.0 or (signs and (value > 0.0) != (wanted > 0.0))):
                state[topic, 0, feature] = 0.0
                add(state[topic, 1:].reshape(-1), -value, rows[feature])


@kernel
def sweep(
    grams: Array,
    state: Array,
    couplings: Array,
    linear: Array,
    weights: Array,
    views: Indices,
    order: Indices,
    p: int,
) -> tuple[float, float, float]:
    """One pass of coordinate descent on the loss + Σ weights[view, topic]·|W|^p, with H fixed.

    `linear` is H times the tasks' linear terms. Returns a lower bound on the decrease, and the largest and
    the summed squared violation of optimality, per unit weight.
    """
    (topics, _, designs), features = couplings.shape, len(grams)
    rows, columns, by_topic = (
        grams.reshape(features, -1),
        state.reshape(topics, -1),
        couplings.reshape(topics, -1),
    )
    products, diagonal, offset = np.empty(topics * designs), np.empty(designs), np.uintp(features)
    # A topic's changes wait until there are four: memory traffic, not arithmetic, is what a sweep costs.
    waiting, sources, counts = (
        np.zeros((topics, 4)),
        np.zeros((topics, 4), np.uintp),
        np.zeros(topics, np.uintp),
    )
    decrease = largest = squares = 0.0
    sizes = np.empty(topics)
    for k in range(topics):
        sizes[k] = dot(state[k, 0], state[k, 0])
    for turn in range(features):
        feature = np.uintp(order[turn])  # unsigned indices and no array views: both matter for speed
        for design in range(designs):
            diagonal[design] = grams[feature, design, feature]
        for k in range(topics):
            a, b, c = waiting[k, 0], waiting[k, 1], waiting[k, 2]
            first, second, third = sources[k, 0], sources[k, 1], sources[k, 2]
            for design in range(designs):
                products[np.uintp(k * designs + design)] = (
                    state[k, 1 + design, feature]
                    + a * grams[feature, design, first]
                    + b * grams[feature, design, second]
                    + c * grams[feature, design, third]
                )
        for k in range(topics):
            old, weight, new = state[k, 0, feature], weights[views[feature], k], 0.0
            if old != 0.0 or weight < np.inf:
                own, target = 0.0, linear[k, feature]
                for design in range(designs):
                    own += couplings[k, k, design] * diagonal[design]
                for i in range(len(products)):
                    target -= by_topic[k, i] * products[i]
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
                    largest = max(largest, 2.0 * force / weight)
                    squares += force * force / weight
                for design in range(designs):
                    products[np.uintp(k * designs + design)] += (new - old) * diagonal[design]
                state[k, 0, feature], waiting[k, counts[k]], sources[k, counts[k]] = new, new - old, feature
                counts[k] += 1
            if counts[k] == 4 or (counts[k] and turn == features - 1):
                a, b, c, d = waiting[k, 0], waiting[k, 1], waiting[k, 2], waiting[k, 3]
                first, second, third, fourth = sources[k, 0], sources[k, 1], sources[k, 2], sources[k, 3]
                for i in range(np.uintp(rows.shape[1])):
                    columns[k, offset + i] += (
                        a * rows[first, i] + b * rows[second, i] + c * rows[third, i] + d * rows[fourth, i]
                    )
                waiting[k, 0] = waiting[k, 1] = waiting[k, 2] = waiting[k, 3] = counts[k] = 0
    for k in range(topics):
        if dot(state[k, 0], state[k, 0]) < _COLLAPSE * sizes[k]:
            for i in range(features, columns.shape[1]):
                columns[k, i] = 0.0
            for source in range(features):
                if state[k, 0, source] != 0.0:
                    add(columns[k, features:], state[k, 0, source], rows[source])
    return decrease, largest, squares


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


@subroutine
def weigh_blocks(
    column: Array, ends: Indices, constants: tuple[float, float, float, float], weights: Array, topic: int
) -> float:
    """The cost of one topic's blocks. weights[:, topic] gets the slope of each one's cost in Σ|w|^p."""
    p, r, gamma, _ = constants
    cost, start = 0.0, np.uintp(0)
    for view in range(len(ends)):
        mass, end = 0.0, np.uintp(ends[view])
        for i in range(start, end):
            mass += abs(column[i]) if p == 1 else column[i] * column[i]
        block, start = gamma * mass ** (r / p), end
        cost, weights[view, topic] = cost + block, r / p * block / mass if mass > 1e-290 else np.inf
    return cost


@kernel
def assess(
    state: Array,
    linear: Array,
    diagonal: Array,
    ends: Indices,
    constants: tuple[float, float, float, float],
    free: bool,
    H: Array,
    scales: Array,
    weights: Array,
) -> tuple[float, float, float]:
    """The loss's fall from Θ = 0, the blocks' cost, and the size of the terms that cancel in that fall.

    With `free`, H is set to its closed form and balanced, and `scales` gets the factors that balance W.
    `weights` gets the slope of each block's cost in Σ|w|^p. `constants` is (p, r, γ, η).
    """
    p, r, _, eta = constants
    fall, total, magnitude = _fit_tasks(state, linear, eta, H, free), 0.0, 0.0
    for k in range(len(state)):
        column, squares, ridge = state[k, 0], 0.0, dot(H[k], H[k])
        cost = weigh_blocks(column, ends, constants, weights, k)
        for i in range(len(column)):
            squares += column[i] * column[i] * diagonal[i]
        scale = 1.0
        if free:
            scale = (2 * eta * ridge / (r * cost)) ** (1 / (r + 2)) if cost > 0.0 else 0.0
            for task in range(H.shape[1]):
                H[k, task] = H[k, task] / scale if scale > 0.0 else 0.0
            for view in range(len(ends)):
                weights[view, k] = weights[view, k] * scale ** (r - p) if scale > 0.0 else np.inf
        scales[k], total, magnitude = scale, total + cost * scale**r, magnitude + squares * ridge
    return fall, total, magnitude


@kernel
def block_curvatures(grams: Array, couplings: Array, directions: Array, views: Indices, out: Array) -> None:
    """Add to out[view, topic] half the loss's second derivative along that block of `directions`."""
    start, features = 0, len(views)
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
def support_hessian(grams: Array, couplings: Array, topics: Indices, features: Indices, out: Array) -> None:
    """Add half the loss's Hessian in the listed entries of W to the lower triangle of `out`.

    The entries are sorted by topic.
    """
    row = np.empty(len(grams))
    for i in range(len(topics)):
        for j in range(i + 1):
            if j == 0 or topics[j] != topics[j - 1]:
                for feature in range(len(row)):
                    row[feature] = 0.0
                for design in range(grams.shape[1]):
                    add(row, couplings[topics[i], topics[j], design], grams[features[i], design])
            out[i, j] += row[features[j]]
