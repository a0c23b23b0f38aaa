"""Descent on a sparse X, one summand of a sum of 2-norms at a time.

Coordinate steps under the ridge that majorises the norm turn the summand's weights. That ridge would hold
back their length, so the length is then minimised exactly, which can also make it 0.
"""

import math
from typing import NamedTuple

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices


class Summands(NamedTuple):
    """A whitened column per unknown. Summand s has thresholds[s] and the unknowns from bounds[s] on."""

    bounds: Indices
    starts: Indices
    rows: np.ndarray
    values: Array
    curvature: Array
    inverse_scales: Array
    thresholds: Array
    ridge: Array
    least: float  # of a weight


@lean_subroutine
def _correlation(summands: Summands, j: int, vector: Array) -> float:
    total = 0.0
    for k in range(np.uintp(summands.starts[j]), np.uintp(summands.starts[j + 1])):
        total += summands.values[k] * vector[summands.rows[k]]
    return total


@lean_subroutine
def _add_column(summands: Summands, j: int, factor: float, vector: Array) -> None:
    for k in range(np.uintp(summands.starts[j]), np.uintp(summands.starts[j + 1])):
        vector[summands.rows[k]] += factor * summands.values[k]


@lean_subroutine
def _sizes(summands: Summands, s: int, weights: Array) -> tuple[float, float]:
    """A summand's norm, and its ridge."""
    square = ridge = 0.0
    for j in range(np.uintp(summands.bounds[s]), np.uintp(summands.bounds[s + 1])):
        square += (weights[j] * summands.inverse_scales[j]) ** 2
        ridge += summands.ridge[j] * weights[j] * weights[j]
    return math.sqrt(square), ridge


@lean_kernel
def value(summands: Summands, weights: Array) -> float:
    """The penalty and the ridge: infinite if a weight is below the least."""
    total = 0.0
    for s in range(len(summands.thresholds)):
        norm, ridge = _sizes(summands, s, weights)
        total += ridge + (summands.thresholds[s] * norm if norm else 0.0)
    for weight in weights:
        total = np.inf if weight < summands.least else total
    return total


@lean_kernel
def sweep(summands: Summands, weights: Array, residual: Array, fitted: Array) -> None:
    """Improve each summand in turn, keeping the whitened `residual` in step. `fitted` is and stays zero."""
    for s in range(len(summands.thresholds)):
        first, last, threshold = summands.bounds[s], summands.bounds[s + 1], summands.thresholds[s]
        norm = _sizes(summands, s, weights)[0]
        # At zero the weights get the steepest direction, which the residual does not hold yet.
        held = 1.0 if norm or not threshold else 0.0
        stiffness = threshold / norm if norm else 0.0
        for j in range(first, last):
            slope, square = _correlation(summands, j, residual), summands.inverse_scales[j] ** 2
            curvature = (
                summands.curvature[j] + 2.0 * summands.ridge[j] + stiffness * square if held else square
            )
            weight = (slope + summands.curvature[j] * weights[j]) / curvature if curvature > 0 else 0.0
            weight = summands.least if weight < summands.least else weight
            if held:
                _add_column(summands, j, weights[j] - weight, residual)
            weights[j] = weight
        norm, ridge = _sizes(summands, s, weights)
        if not held and not norm > threshold:
            for j in range(first, last):
                weights[j] = 0.0
            continue
        for j in range(first, last):
            _add_column(summands, j, weights[j], fitted)
        # A row may be listed several times, so each is cleared once it is counted.
        rows = summands.rows[summands.starts[first] : summands.starts[last]]
        slope = curvature = 0.0
        for row in rows:
            slope, curvature = slope + fitted[row] * residual[row], curvature + fitted[row] * fitted[row]
            fitted[row] = 0.0
        gain = slope + held * curvature - threshold * norm
        length = gain / (curvature + 2.0 * ridge) if gain > 0 else 0.0
        for j in range(first, last):
            _add_column(summands, j, (held - length) * weights[j], residual)
            weights[j] *= length
