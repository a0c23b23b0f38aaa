"""The fast solver's compiled loops.

`grams` is (features, designs, features), and `couplings` (topics, topics, designs): Σ h hᵀ over a design's
tasks. A `state` is (topics, 1 + designs, features): each column w of W, then G w for each Gram matrix G.
It is linear in W, so states can be mixed, and carrying it makes a sweep the only pass over the Grams.
"""

import numpy as np

from c2s_cvx.compiled import kernel, subroutine
from c2s_cvx.validation import Array, Indices


@subroutine
def _dot(left: Array, right: Array) -> float:
    total = 0.0
    for i in range(len(left)):
        total += left[i] * right[i]
    return total


@subroutine
def _add(target: Array, factor: float, source: Array) -> None:
    for i in range(len(target)):
        target[i] += factor * source[i]


@subroutine
def _flush(grams: Array, column: Array, features: Indices, changes: Array) -> None:
    """Apply up to four changes to one topic's products in a single pass, and clear them."""
    rows, target = grams.reshape(len(grams), -1), column[1:].reshape(-1)
    first, second, third, fourth = rows[features[0]], rows[features[1]], rows[features[2]], rows[features[3]]
    a, b, c, d = changes[0], changes[1], changes[2], changes[3]
    for i in range(len(target)):
        target[i] += a * first[i] + b * second[i] + c * third[i] + d * fourth[i]
    changes[0] = changes[1] = changes[2] = changes[3] = 0.0


@subroutine
def _solve_factored(factor: Array, size: int, x: Array) -> None:
    """Overwrite x with (L Lᵀ)⁻¹ x, for the leading `size` rows of the lower-triangular L."""
    for i in range(size):
        x[i] = (x[i] - _dot(factor[i, :i], x)) / factor[i, i]
    for i in range(size - 1, -1, -1):
        x[i] /= factor[i, i]
        _add(x[:i], -x[i], factor[i])


@kernel
def keep_signs(grams: Array, state: Array, signs: Array) -> None:
    """Zero each entry of W whose sign is not that of `signs`."""
    rows = grams.reshape(len(grams), -1)
    for topic in range(len(state)):
        for feature in range(len(grams)):
            value = state[topic, 0, feature]
            if value != 0.0 and not value * signs[topic, feature] > 0.0:
                state[topic, 0, feature] = 0.0
                _add(state[topic, 1:].reshape(-1), -value, rows[feature])


@kernel
def sweep(
    grams: Array, state: Array, couplings: Array, pulls: Array, weights: Array, views: Indices, p: int
) -> tuple[float, float, float]:
    """One pass of coordinate descent on the loss + Σ weights[view, topic]·|W|^p, with H fixed.

    `pulls` is H times the linear terms. Returns a lower bound on the decrease, and the largest and the
    summed squared violation of optimality, per unit weight.
    """
    topics, _, designs = couplings.shape
    by_topic, products = couplings.reshape(topics, -1), np.empty(topics * designs)
    # Changes wait until a topic has four: memory traffic, not arithmetic, is what a sweep costs.
    waiting, waiting_features = np.zeros((topics, 4)), np.zeros((topics, 4), np.intp)
    counts, diagonal = np.zeros(topics, np.intp), np.empty(designs)
    decrease = largest = squares = 0.0
    for feature in range(len(grams)):
        for design in range(designs):
            diagonal[design] = grams[feature, design, feature]
        for k in range(topics):
            for design in range(designs):
                total = state[k, 1 + design, feature]
                for i in range(counts[k]):
                    total += waiting[k, i] * grams[feature, design, waiting_features[k, i]]
                products[k * designs + design] = total
        for k in range(topics):
            old, weight, new = state[k, 0, feature], weights[views[feature], k], 0.0
            if old == 0.0 and weight == np.inf:
                continue
            own = _dot(couplings[k, k], diagonal)
            target = own * old + pulls[k, feature] - _dot(by_topic[k], products)
            if p == 2:
                own += weight
                new = target / own
            elif 2.0 * abs(target) > weight and own > 0.0:
                new = (target - np.copysign(0.5 * weight, target)) / own
            if new == old:
                continue
            if weight < np.inf:
                force = own * abs(new - old)
                decrease += force * abs(new - old)
                largest = max(largest, 2.0 * force / weight)
                squares += force * force / weight
            for design in range(designs):
                products[k * designs + design] += (new - old) * diagonal[design]
            state[k, 0, feature], waiting[k, counts[k]], waiting_features[k, counts[k]] = (
                new,
                new - old,
                feature,
            )
            counts[k] = (counts[k] + 1) % 4
            if counts[k] == 0:
                _flush(grams, state[k], waiting_features[k], waiting[k])
    for k in range(topics):
        _flush(grams, state[k], waiting_features[k], waiting[k])
    return decrease, largest, squares


@kernel
def fit_tasks(state: Array, linear: Array, eta: float, H: Array, solve: bool) -> float:
    """The loss's fall from Θ = 0 to Θ = W H. With `solve`, H is first set to its closed form."""
    topics, designs = len(state), state.shape[1] - 1
    inner, factor = np.empty((topics, topics)), np.empty((topics, topics))
    pull, h, fall = np.empty(topics), np.empty(topics), 0.0
    for task in range(len(linear)):
        if task < designs:
            for k in range(topics):
                for other in range(k + 1):
                    inner[k, other] = inner[other, k] = _dot(state[k, 0], state[other, 1 + task])
                    rest = inner[k, other] - _dot(factor[k, :other], factor[other])
                    # Where η is lost in rounding, the floor keeps parallel topics from blowing up.
                    floor = max(eta, 1e-14 * inner[k, k])
                    factor[k, other] = (
                        rest / factor[other, other] if other < k else max(rest + eta, floor) ** 0.5
                    )
        for k in range(topics):
            pull[k] = _dot(state[k, 0], linear[task])
            h[k] = pull[k] if solve else H[k, task]
        if solve:
            _solve_factored(factor, topics, h)
        for k in range(topics):
            H[k, task] = h[k]
            fall += h[k] * (2.0 * pull[k] - _dot(inner[k], h))
    return fall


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
                        along = _dot(grams[i, design, start:stop], directions[k, start:stop])
                        out[views[i], k] += couplings[k, k, design] * directions[k, i] * along
        start = stop


@kernel
def signed_step(factor: Array, pull: Array, x: Array, signs: Array, max_drops: int) -> Array:
    """A step δ that lowers ½δᵀ L Lᵀ δ − pullᵀδ while x + δ keeps `signs` (0 leaves an entry free).

    It heads for the minimum, and drops each entry that reaches zero on the way. L and `pull` are spoilt.
    """
    size = len(x)
    step, direction, free = np.zeros(size), np.empty(size), np.empty(size, np.intp)
    cosines, sines = np.empty(size), np.empty(size)
    for i in range(size):
        free[i] = i
    for _ in range(max_drops + 1):
        for i in range(size):
            direction[i] = pull[i]
        _solve_factored(factor, size, direction)
        length, dropped = 1.0, -1
        for i in range(size):
            room, speed = (x[free[i]] + step[free[i]]) * signs[free[i]], -direction[i] * signs[free[i]]
            if speed > 0.0 and room < length * speed:
                length, dropped = max(room / speed, 0.0), i
        for i in range(size):
            step[free[i]] += length * direction[i]
            pull[i] *= 1.0 - length
        if dropped < 0:
            break
        step[free[dropped]] = -x[free[dropped]]
        size -= 1
        for i in range(dropped, size):  # delete a row of L, and rotate it back to triangular
            free[i], pull[i], carried = free[i + 1], pull[i + 1], factor[i + 1, dropped]
            for j in range(dropped):
                factor[i, j] = factor[i + 1, j]
            for j in range(dropped, i):
                factor[i, j] = cosines[j] * carried + sines[j] * factor[i + 1, j + 1]
                carried = cosines[j] * factor[i + 1, j + 1] - sines[j] * carried
            factor[i, i] = (carried * carried + factor[i + 1, i + 1] ** 2) ** 0.5
            cosines[i], sines[i] = carried / factor[i, i], factor[i + 1, i + 1] / factor[i, i]
    return step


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
                    _add(row, couplings[topics[i], topics[j], design], grams[features[i], design])
            out[i, j] += row[features[j]]
