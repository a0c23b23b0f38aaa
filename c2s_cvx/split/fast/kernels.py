"""The compiled loops of the fast method.

`grams` is (features, designs, features), with one design for each task or one for all. A `state` is
(topics, 1 + designs, features): each column w of W, then G w for each Gram matrix G.
It is linear in W, so states can be mixed, and carrying it makes a sweep the only pass over the Grams.
"""

from typing import Any

import numpy as np

from c2s_cvx._support.compiled import kernel, lean_subroutine, subroutine
from c2s_cvx._support.sums import add, dot
from c2s_cvx._support.validation import Array, Indices

Constants = tuple[float, float, float, float]  # (p, r, γ, η)

# Memory traffic, not arithmetic, is what G w costs. So changes to W wait in a queue for each pair of topics,
# and four rows of the Grams at a time go into both. `waiting` has the changes and `sources` their features.
_QUEUE = 4
_COLLAPSE = 0.05  # of a topic's squared length: what is left of its G w would be mostly rounding error
_LEAST_PIVOT = 1e-15  # of a diagonal entry: a smaller η is lost in rounding
_HALVINGS = 6  # of the search along a mixing of two topics, which finds it to within 2%


@lean_subroutine
def _flush(grams: Array, state: Array, pair: int, waiting: Array, sources: Indices) -> None:
    """Add one queue's changes to G w, and zero them. `grams` and `state` are flat after their first axis."""
    k = 2 * pair
    features = len(grams)
    first, second = grams[sources[pair, 0]], grams[sources[pair, 1]]
    third, fourth = grams[sources[pair, 2]], grams[sources[pair, 3]]
    a, b, c, d = waiting[k]
    e, f, g, h = waiting[k + 1]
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
            slot = counts[pair]
            moved = False
            for k in range(2 * pair, min(2 * pair + 2, len(state))):
                waiting[k, slot] = changes[k, feature]
                moved |= changes[k, feature] != 0.0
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
            out[k, i] = -value if is_stray else 0.0
            found |= is_stray
    return found


@kernel
def couple(H: Array, designs: int) -> Array:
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
    H: Array,
    weights: Array,
    views: Indices,
    order: Indices,
    p: int,
    state: Array,
) -> tuple[float, bool]:
    """One pass of coordinate descent on the loss + Σ weights[topic, view]·|W|^p, from `start` to `state`.

    H is fixed, and `diagonals` is (features, designs). Returns a lower bound on the decrease, and whether a
    topic has shrunk so far that its G w must be computed again.
    """
    topics = len(H)
    features, designs = diagonals.shape
    pairs = (topics + 1) // 2
    couplings = couple(H, designs)
    by_topic = couplings.reshape(topics, -1)
    rows, columns, given = grams.reshape(features, -1), state.reshape(topics, -1), start.reshape(topics, -1)
    waiting = np.zeros((2 * pairs, _QUEUE))
    sources = np.zeros((pairs, _QUEUE), np.uintp)
    counts = np.zeros(pairs, np.uintp)
    products = np.zeros(2 * pairs * designs)  # of one feature, with the waiting changes
    targets = np.zeros((topics, features))
    decrease = 0.0
    for k in range(topics):
        for i in range(columns.shape[1]):
            columns[k, i] = given[k, i]
        for task in range(len(linear)):
            add(targets[k], H[k, task], linear[task])
    for turn in range(features):
        feature = order[turn]  # unsigned indices and no array views: both matter for speed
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
            old = state[k, 0, feature]
            weight = weights[k, np.uintp(views[feature])]
            pair = k >> 1
            new = own = 0.0
            if weight < np.inf:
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
                decrease += own * (new - old) ** 2
                for design in range(designs):
                    products[np.uintp(k * designs + design)] += (new - old) * diagonals[feature, design]
                state[k, 0, feature] = new
                waiting[k, counts[pair]] = new - old
                moved = True
            if k % 2 or k == topics - 1:
                if moved:
                    sources[pair, counts[pair]] = feature
                    moved = False
                    counts[pair] += 1
                if counts[pair] == _QUEUE or (counts[pair] and turn == features - 1):
                    _flush(rows, columns, pair, waiting, sources)
                    counts[pair] = 0
    collapsed = False
    for k in range(topics):
        collapsed |= dot(state[k, 0], state[k, 0]) < _COLLAPSE * dot(start[k, 0], start[k, 0])
    return decrease, collapsed


@subroutine
def _fit_tasks(state: Array, linear: Array, eta: float, H: Array, solve: bool) -> float:
    """The loss's fall from Θ = 0 to Θ = W H. With `solve`, H is first set to its closed form."""
    topics = len(state)
    inner = np.empty((topics, topics))  # Wᵀ G W
    factor = np.empty((topics, topics))  # the Cholesky factor of that plus η·I
    correlations, h = np.empty(topics), np.empty(topics)
    fall = 0.0
    for task in range(len(linear)):
        for k in range(topics):
            for other in range(k + 1 if 1 + task < state.shape[1] else 0):  # a shared G is factorised once
                inner[k, other] = inner[other, k] = dot(state[k, 0], state[other, 1 + task])
                rest = inner[k, other] - dot(factor[k, :other], factor[other])
                if other < k:
                    factor[k, other] = rest / factor[other, other]
                else:
                    factor[k, k] = (max(rest, 0.0) + max(eta, _LEAST_PIVOT * inner[k, k])) ** 0.5
            correlations[k] = dot(state[k, 0], linear[task])
            h[k] = (correlations[k] - dot(factor[k, :k], h)) / factor[k, k]
        for k in range(topics - 1, -1, -1):
            H[k, task] = h[k] = h[k] / factor[k, k] if solve else H[k, task]
            add(h[:k], -h[k], factor[k])
        for k in range(topics):
            fall += h[k] * (2.0 * correlations[k] - dot(inner[k], h))
    return fall


@lean_subroutine
def _weigh_blocks(column: Array, ends: Indices, constants: Constants, weights: Array, is_free: bool) -> float:
    """The cost of one topic's blocks. If B is free, `weights` gets the slope of each one's cost in Σ|w|^p.

    Otherwise it has that slope already, and the costs are linear.
    """
    p, r, gamma, _ = constants
    cost = 0.0
    start = np.uintp(0)
    for view in range(len(ends)):
        end = np.uintp(ends[view])
        mass = 0.0
        for i in range(start, end):
            mass += abs(column[i]) if p == 1 else column[i] * column[i]
        if is_free:  # the inverse of a smaller mass would overflow
            weights[view] = r / p * gamma * mass ** (r / p - 1) if mass > 1e-290 else np.inf
        if weights[view] < np.inf:
            cost += weights[view] * mass
        start = end
    return cost * p / r if is_free else cost


@kernel
def assess(
    state: Array,
    linear: Array,
    lengths: Array,
    ends: Indices,
    constants: Constants,
    is_free: bool,
    H: Array,
    weights: Array,
) -> tuple[float, float, float]:
    """The loss's fall from Θ = 0, the blocks' cost, and the size of the terms that cancel in that fall.

    If `is_free`, H is set to its closed form, it and the state are balanced, and `weights`, which is (topics,
    views), gets the slope of each block's cost.
    """
    _, r, _, eta = constants
    fall = _fit_tasks(state, linear, eta, H, is_free)
    total = magnitude = 0.0
    for k in range(len(state)):
        column = state[k, 0]
        ridge = dot(H[k], H[k])
        for i in range(len(column)):
            magnitude += ridge * (column[i] * lengths[i]) ** 2
        cost = _weigh_blocks(column, ends, constants, weights[k], is_free)
        if is_free:
            scale = (2 * eta * ridge / (r * cost)) ** (1 / (r + 2)) if cost > 0.0 else 0.0
            _rescale(state[k].reshape(-1), scale)
            _rescale(H[k], 1 / scale if scale else 0.0)
            cost = _weigh_blocks(column, ends, constants, weights[k], is_free)
        total += cost
    return fall, total, magnitude


@kernel
def penalise(
    x: Array, ends: Indices, constants: Constants, is_free: bool, weights: Array, gradient: Array
) -> tuple[float, float]:
    """Turn the loss's gradient in W into the objective's shortest subgradient. Rows of x and it are topics.

    Returns the blocks' cost and about the duality gap of the subproblem in A. `weights` is as for `assess`.
    """
    p = constants[0]
    cost = largest = squares = 0.0
    for k in range(len(x)):
        cost += _weigh_blocks(x[k], ends, constants, weights[k], is_free)
        view = 0
        for i in range(ends[-1]):
            view += i == ends[view]
            weight = weights[k, view]
            slope = gradient[k, i]
            if weight == np.inf:
                slope = 0.0
            elif p == 2:
                slope += 2 * weight * x[k, i]
            elif x[k, i]:
                slope += np.copysign(weight, x[k, i])
            else:
                slope = np.copysign(max(abs(slope) - weight, 0.0), slope)
            gradient[k, i] = slope
            largest = max(largest, abs(slope) / weight)
            squares += slope * slope / weight
    return cost, largest * cost if p == 1 else squares / 4


@lean_subroutine
def _rescale(vector: Array, factor: float) -> None:
    for i in range(len(vector)):
        vector[i] *= factor


@lean_subroutine
def _exchanged_penalty(
    column: Array, partner: Array, h: Array, partners_h: Array, takes: float, gives: float, model: Any
) -> float:
    """A topic's balanced penalty, up to a constant, once it takes a multiple of a partner and gives one.

    `model` is the views' ends, the constants, and room for a column and for its blocks' weights.
    """
    ends, constants, mixed, weights = model
    r = constants[1]
    for i in range(len(column)):
        mixed[i] = column[i] + takes * partner[i]
    ridge = 0.0
    for task in range(len(h)):
        ridge += ((h[task] - gives * partners_h[task]) / (1 - gives * takes)) ** 2
    return (_weigh_blocks(mixed, ends, constants, weights, True) ** 2 * ridge**r) ** (1 / (r + 2))


@kernel
def mix(columns: Array, H: Array, ends: Indices, constants: Constants) -> None:
    """Search both shears and the rotation of each pair of topics for the least penalty. `columns` is Wᵀ."""
    model = ends, constants, np.empty(columns.shape[1]), np.empty(len(ends))
    for k in range(len(H)):
        for other in range(k):
            one, two, h_one, h_two = columns[k], columns[other], H[k], H[other]
            unit = (dot(h_two, h_two) / dot(h_one, h_one)) ** 0.25
            for takes, gives in ((unit, -1 / unit), (unit, 0.0), (0.0, -1 / unit)):
                if not 0.0 < unit < np.inf:  # one of them is out of use
                    break
                best = centre = 0.0
                lowest = np.inf
                for trial in range(2 * _HALVINGS + 1):
                    if trial % 2:
                        centre = best
                    amount = centre - (trial > 0) * (-1) ** trial * 0.5 ** ((trial + 1) // 2)
                    value = _exchanged_penalty(one, two, h_one, h_two, amount * takes, amount * gives, model)
                    value += _exchanged_penalty(two, one, h_two, h_one, amount * gives, amount * takes, model)
                    if value < lowest:
                        best, lowest = amount, value
                _exchange(one, two, best * takes, best * gives, 1.0)
                _exchange(h_one, h_two, -best * gives, -best * takes, 1 - best**2 * gives * takes)


@lean_subroutine
def _exchange(one: Array, two: Array, takes: float, gives: float, divisor: float) -> None:
    for i in range(len(one)):
        one[i], two[i] = (one[i] + takes * two[i]) / divisor, (two[i] + gives * one[i]) / divisor


@kernel
def two_loop(direction: Array, scaling: Array, steps: Array, changes: Array) -> None:
    """Turn a negative gradient into the L-BFGS direction, by steps and changes of gradient, newest first.

    `scaling` is the inverse of a diagonal Hessian. Pairs that show no positive curvature are passed over.
    """
    inverses, shares = np.zeros(len(steps)), np.zeros(len(steps))
    scale = 0.0
    for age in range(len(steps)):
        curvature = dot(steps[age], changes[age])
        size = 0.0
        for i in range(len(direction)):
            size += changes[age, i] ** 2 * scaling[i]
        if curvature > 1e-8 * size > 0.0:
            inverses[age] = 1 / curvature
            shares[age] = dot(steps[age], direction) / curvature
            add(direction, -shares[age], changes[age])
            scale = scale or curvature / size
    for i in range(len(direction)):
        direction[i] *= (scale or 1.0) * scaling[i]
    for age in range(len(steps) - 1, -1, -1):
        add(direction, shares[age] - inverses[age] * dot(changes[age], direction), steps[age])
