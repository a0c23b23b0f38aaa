"""One exact ridge step along nested groupings, with the degrees of freedom that each grouping uses.

Going up, each group's weights are eliminated from its Gram matrix, and what is left is added to its
parent's. Going down, they are substituted back, along with their posterior covariance.
"""

from dataclasses import dataclass, field
from itertools import pairwise

import numpy as np

from c2s_cvx._support.compiled import fortran, lean_kernel
from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping

dger = fortran("blas", "dger")


@dataclass(eq=False)
class Level:
    """The weights of one grouping, a row per group, with a normal prior on each of its `features`.

    The degrees of freedom are counted by feature and by group. `responses` holds (G + Λ)⁻¹G for each group,
    with G its Gram matrix and Λ the ridges: how its weights respond to the true ones, given its parent's.
    """

    name: str
    grouping: Grouping
    features: Indices
    variances: Array
    weights: Array = field(init=False)
    feature_freedom: Array = field(init=False)
    group_freedom: Array = field(init=False)
    responses: Array = field(init=False)

    def __post_init__(self) -> None:
        self.weights = np.zeros((self.grouping.count, len(self.features)))
        self.feature_freedom = np.zeros(len(self.features))


def chains(root: Level, levels: list[Level]) -> list[list[Level]]:
    """Lists of nested levels, from a finest one up to `root`, that between them hold every level."""
    finest_first, found = sorted(levels, key=lambda level: -level.grouping.count), list[list[Level]]()
    for position, level in enumerate(finest_first):
        if not any(level in chain for chain in found):
            chain = [level]
            for finer in reversed(finest_first[:position]):
                if finer.grouping.parents(chain[0].grouping) is not None:
                    chain.insert(0, finer)
            for coarser in finest_first[position + 1 :]:
                if chain[-1].grouping.parents(coarser.grouping) is not None:
                    chain.append(coarser)
            found.append([*chain, root])
    return found or [[root]]


def parents(finer: Level, coarser: Level) -> Indices:
    """The group of `coarser` that holds each group of `finer`, which is nested in it."""
    found = finer.grouping.parents(coarser.grouping)
    assert found is not None
    return found


def total_weights(chain: list[Level]) -> Array:
    """The sum of the chain's weights, for each of its finest groups."""
    total = chain[-1].weights.copy()
    for level, above in zip(chain[-2::-1], chain[:0:-1], strict=True):
        total = total[parents(level, above)]
        total[:, level.features] += level.weights
    return total


def solve_chain(chain: list[Level], systems: Array) -> None:
    """Set the chain's weights and degrees of freedom, from [XᵀWX, XᵀWz] of each of its finest groups."""
    width, steps = systems.shape[1], []
    for level, above in pairwise(chain):
        size, reduced = len(level.features), np.zeros((above.grouping.count, width, width + 1))
        solved, scratch = np.empty((len(systems), size, width + 1)), np.empty((2, width + 1))
        _eliminate(
            systems, level.features, 1 / level.variances, parents(level, above), scratch, solved, reduced
        )
        steps.append((level, above, solved))
        systems = reduced

    root, gram = chain[-1], systems[0, :, :width]
    covariance = np.linalg.inv(gram + np.diag(1 / root.variances))[None]
    total = root.weights = systems[:, :, width] @ covariance[0]
    root.feature_freedom = np.vecdot(covariance[0], gram)
    root.group_freedom = root.feature_freedom.sum(keepdims=True)

    for level, above, solved in reversed(steps):
        own, diagonal, responses = level.features, np.arange(len(level.features)), solved[..., :width]
        total, covariance = total[parents(level, above)], covariance[parents(level, above)]
        level.weights = solved[..., width] - np.einsum("gjk,gk->gj", responses, total)
        level.responses = responses.take(own, axis=2)
        # What is uncertain about the parent's weights is not this level's to explain.
        inherited = np.einsum("gjk,gjk->gj", responses @ covariance, responses)
        freedom = np.maximum(responses[:, diagonal, own] - inherited / level.variances, 0.0)
        level.feature_freedom, level.group_freedom = np.einsum("gj->j", freedom), np.einsum("gj->g", freedom)
        if level is not chain[0]:
            total[:, own] += level.weights
            passed = np.tile(np.eye(width), (len(total), 1, 1))
            passed[:, own] -= responses
            covariance = passed @ covariance @ passed.mT
            covariance[:, own[:, None], own] += passed[:, own[:, None], own] * level.variances


@lean_kernel
def add_grams(X: Array, weight: Array, group: Indices, systems: Array) -> None:
    """Add weight[i]·x_i x_iᵀ to the first columns of systems[group[i]]."""
    for i in range(len(X)):
        row, gram = X[i], systems[group[i]]
        for j in range(len(row)):
            if row[j] != 0:
                factor, line = weight[i] * row[j], gram[j]
                for k in range(len(row)):
                    line[k] += factor * row[k]


@lean_kernel
def posterior_variances(
    X: Array, group: Indices, features: Indices, variances: Array, responses: Array, out: Array
) -> None:
    """out[i] = x_iᵀ(G + Λ)⁻¹x_i for row i's group, where (G + Λ)⁻¹ = (I − responses)·diag(variances)."""
    for i in range(len(X)):
        row, response, total = X[i], responses[group[i]], 0.0
        for j in range(len(features)):
            inner = variances[j] * row[features[j]]
            for k in range(len(features)):
                inner -= response[j, k] * variances[k] * row[features[k]]
            total += inner * row[features[j]]
        out[i] = total


@lean_kernel
def _eliminate(
    systems: Array,
    features: Indices,
    ridges: Array,
    parent: Indices,
    scratch: Array,
    solved: Array,
    reduced: Array,
) -> None:
    """Write each group's (G_ff + Λ)⁻¹[G b]_f to `solved`, and add its Schur complement to `reduced`."""
    size, columns = len(features), systems.shape[2]
    pivot_row, factors = scratch[0], scratch[1]
    for group in range(len(systems)):
        system, above, work = systems[group], reduced[parent[group]], solved[group]
        for j in range(size):
            source, row = system[features[j]], work[j]
            for k in range(columns):
                row[k] = source[k]
            row[features[j]] += ridges[j]
        for j in range(size):  # Gauss–Jordan in place; no pivot of a ridge system is below its ridge
            row, column = work[j], features[j]
            inverse = 1.0 / max(row[column], ridges[j])
            for other in range(size):
                factors[other], work[other, column] = work[other, column], 0.0
            factors[j], row[column] = 0.0, 1.0
            for k in range(columns):
                pivot_row[k] = row[k] = row[k] * inverse
            dger(columns, size, -1.0, pivot_row, 1, factors, 1, work, columns)
        for j in range(size):  # the features' own columns hold the inverse, and (G + Λ)⁻¹G = I − (G + Λ)⁻¹Λ
            for k in range(size):
                work[j, features[k]] = (j == k) - work[j, features[k]] * ridges[k]
        j = 0
        for line in range(columns - 1):
            if j < size and line == features[j]:  # here the complement is Λ times the solution, exactly
                for k in range(columns):
                    above[line, k] += ridges[j] * work[j, k]
                j += 1
            else:
                for k in range(columns):
                    above[line, k] += system[line, k]
                for other in range(size):
                    for k in range(columns):
                        above[line, k] -= system[line, features[other]] * work[other, k]
