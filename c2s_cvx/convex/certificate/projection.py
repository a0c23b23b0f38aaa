"""Moving a dual point off some columns Z, and bounding what is left of the move.

If Zᵀν = e, the exact point ν − HZ(ZᵀHZ)⁻¹e is orthogonal to Z, where H holds each row's mobility. It lies
within ‖e‖/σ of ν in the norm of H⁻¹, for σ the least singular value of √H Z with unit columns. So that point
need not be stored: ν is refined until the distance is negligible, and the distance is charged to the gap.
"""

from collections.abc import Hashable, Iterator, Mapping
from functools import cached_property
from itertools import pairwise
from weakref import WeakKeyDictionary

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices, Mask
from c2s_cvx.convex.certificate import cholesky
from c2s_cvx.convex.certificate.columns import Columns
from c2s_cvx.convex.certificate.dependence import is_combination
from c2s_cvx.convex.objective import compensated
from c2s_cvx.convex.objective.design import Design, precise_correlations
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms

MAX_COMPONENT = 8_000  # columns that are linked through shared rows: their Gram matrix then takes 1 GB
_BATCH_ENTRIES = 4e6  # of the Gram matrices held at one time
_CALL_WORK = 3e8  # operations in one kernel call, which Ctrl-C has to wait for
_REFINEMENTS = 12
_SHORTEST = 1e-140  # a shorter column's squares have underflowed

# Each design's latest projections. A path, a search or an iteration asks for the same ones again and again.
_RECENT: "WeakKeyDictionary[Design, dict[Hashable, Projection]]" = WeakKeyDictionary()
_REMEMBERED = 4  # the free entries, and each set of delicate ones


def projection(problem: SumOfTerms, entries: Mapping[str, Mask], mobility: Array) -> "Projection":
    """The projection off the columns of these entries, in which rows move in proportion to `mobility`."""
    key = tuple((name, np.packbits(mask).tobytes()) for name, mask in entries.items())
    recent = dict(_RECENT.get(problem.design, {}))  # a copy, as other threads may be reading it
    found = recent.pop(key, None)
    if found is None or not np.array_equal(found.mobility, mobility):
        found = Projection(found.columns if found else Columns(problem, entries), mobility)
    _RECENT[problem.design] = dict([*recent.items(), (key, found)][-_REMEMBERED:])
    return found


def _ranges(work: Array, size: float) -> Iterator[tuple[int, int]]:
    """Consecutive ranges with about this much work in each."""
    if work.sum() <= size:
        return iter([(0, len(work))])
    cuts = np.flatnonzero(np.diff((work.cumsum() - work) // size)) + 1
    return pairwise([0, *cuts.tolist(), len(work)])


class Projection:
    """The factorisation of some columns under a mobility per row. Each ν is held as high, low and error."""

    def __init__(self, columns: Columns, mobility: Array) -> None:
        self.columns, self.mobility, self.row_scales = columns, mobility, np.sqrt(mobility)
        squares, largest = np.zeros((2, len(columns.component)))
        cholesky.add_squares(columns.rows.layout, self.row_scales, squares, largest)
        self.lengths, self.is_empty = np.sqrt(squares), largest == 0
        self.column_scales = 1 / np.where(self.lengths > _SHORTEST, self.lengths, np.inf)
        self.heights = np.bincount(columns.row_component, mobility > 0, columns.count + 1)[:-1].astype(
            np.intp
        )
        self.row_norms = np.zeros(len(mobility))
        self._factorise()

    def _factorise(self) -> None:
        columns, bounds = self.columns, self.columns.bounds
        widths = np.diff(bounds)
        # Within these limits on ‖R⁻¹‖_F², the rounding in scaling the columns, summing the Gram matrix,
        # factorising it and inverting R is less than half the least singular value.
        limits = 1 / (widths * np.square(8 * EPSILON * (widths + self.heights)))
        widths[widths > MAX_COMPONENT] = 0
        most = np.minimum(widths, self.heights)
        inverse_offsets = np.concatenate([[0], (most * (most + 1) // 2).cumsum()])
        self.ranks, kept, squares = (
            np.zeros_like(widths),
            np.zeros_like(columns.component),
            np.zeros(columns.count),
        )
        self.factors = self.ranks, kept, inverse_offsets, np.empty(inverse_offsets[-1]), squares
        offsets, work = np.zeros_like(widths), np.empty((3, widths.max(initial=0)))
        row_work = np.square(np.diff(columns.rows.matrix.indptr), dtype=np.float64)
        for first, last in _ranges(np.square(widths), _BATCH_ENTRIES):
            sizes = np.square(widths[first:last])
            offsets[first:last], gram = sizes.cumsum() - sizes, np.zeros((2, sizes.sum()))
            rows = columns.row_order[columns.row_bounds[first] : columns.row_bounds[last]]
            rows = rows[most[columns.row_component[rows]] > 0]
            scales, places = (self.row_scales, self.column_scales), (columns.row_component, bounds, offsets)
            for start, stop in _ranges(row_work[rows], _CALL_WORK):
                cholesky.add_gram(
                    columns.rows.layout, scales, rows[start:stop], places, gram, self.row_norms, work[0]
                )
            own = columns.component[bounds[first] : bounds[last]]
            for start, stop in _ranges(np.square(most[own]), _CALL_WORK):
                span = int(bounds[first]) + start, int(bounds[first]) + stop
                cholesky.eliminate(
                    span, (columns.component, bounds, offsets), gram, limits, self.factors, work
                )
        self.inverse_norms = 2 * np.sqrt(squares)  # at least 1/σ
        self.is_kept = np.zeros(len(kept), bool)
        self.is_kept[
            kept[np.arange(len(kept)) - bounds[columns.component] < self.ranks[columns.component]]
        ] = True

    def solve(self, correlations: Array) -> Array:
        """The c, on the kept columns, with ZᵀHZc = correlations."""
        coefficients = np.zeros(len(correlations))
        cholesky.solve(self.columns.bounds, self.factors, correlations * self.column_scales, coefficients)
        return coefficients * self.column_scales

    def correlations(self, parts: Array) -> tuple[Array, Array]:
        """Zᵀν and a bound on its error."""
        total, error = precise_correlations(self.columns.rows, self.columns.whole, parts)
        return total[0], error[0]

    def _refine(self, parts: Array, factors: Array | float, accuracy: float) -> tuple[Array, Array]:
        """ν moved until Zᵀν is `factors` times what it was, and each component's distance from there."""
        columns, parts = self.columns, parts * (self.mobility > 0)
        parts[2] = 0.0
        size = np.linalg.norm(parts[0] / np.where(self.mobility > 0, self.row_scales, 1.0))
        correlations, errors = self.correlations(parts)
        targets, previous = factors * correlations, np.inf
        for remaining in reversed(range(_REFINEMENTS)):
            misses = (np.abs(correlations - targets) + errors) * self.column_scales * self.is_kept
            # The 1-norm is no smaller than the 2-norm, and cannot underflow.
            distances = self.inverse_norms * np.bincount(columns.component, misses, columns.count)
            distance = distances.max(initial=0.0)
            if not (remaining and accuracy * size < distance < previous / 2):
                break
            change = self.mobility * (columns.rows.matrix @ self.solve(targets - correlations))
            compensated.add_to_vector(change, parts)
            (correlations, errors), previous = self.correlations(parts), distance
        return parts, distances

    def rescale(self, parts: Array, factors: Array, accuracy: float) -> Array:
        """A ν whose correlations with the columns are about `factors` times these, one factor per feature."""
        return self._refine(parts, factors[self.columns.feature], accuracy)[0]

    def project(self, parts: Array, accuracy: float) -> Array:
        """A ν that is exactly orthogonal to the columns. On a component where none is proven, it is 0."""
        parts, distances = self._refine(parts, 0.0, accuracy)
        own = self.columns.row_component
        # Row i moves by √h_i times the distance at most, and less if it has a small part in its columns.
        shares = np.minimum(self.row_norms * np.append(self.inverse_norms, 0.0)[own], 1.0)
        parts[2] = self.row_scales * shares * np.append(distances, 0.0)[own]
        parts[:, np.append(self.zeroed, False)[own]] = 0.0
        return parts

    def zero_around(self, rows: Mask, parts: Array) -> None:
        """Set ν to 0 on the components of these rows, which leaves it orthogonal to every column."""
        if rows.any():
            parts[:, np.isin(self.columns.row_component, self.columns.row_component[rows])] = 0.0

    @property
    def zeroed(self) -> Mask:
        """The components on which `project` gives 0, whatever it is given."""
        return self._unusable[0]

    @property
    def obstacle(self) -> str | None:
        """Why ν had to be 0 on some component whose columns do not span all its rows."""
        return self._unusable[1]

    @cached_property
    def _unusable(self) -> tuple[Mask, str | None]:
        """The components with as many kept columns as rows, or with a column not proven to add nothing."""
        columns, obstacle = self.columns, None
        unusable = self.ranks == self.heights
        dropped = np.flatnonzero(~(self.is_kept | self.is_empty | unusable[columns.component]))
        for own in (
            np.split(dropped, np.flatnonzero(np.diff(columns.component[dropped])) + 1) if len(dropped) else ()
        ):
            if reason := self._first_unproven(int(columns.component[own[0]]), own):
                unusable[columns.component[own[0]]], obstacle = True, obstacle or reason
        return unusable, obstacle

    def _first_unproven(self, component: int, dropped: Indices) -> str | None:
        columns, (first, last) = self.columns, self.columns.bounds[component : component + 2]
        if last - first > MAX_COMPONENT:
            return (
                f"{columns.place(first)} has {last - first:,} unpenalised weights that are linked through "
                f"shared rows, and the certificate can take {MAX_COMPONENT:,}. Add a ridge"
            )
        rows = columns.rows_of(component)
        rows = rows[self.mobility[rows] > 0]
        block, scales = columns.block(component, rows), self.column_scales[first:last]
        ranks, kept, inverse_offsets, inverse, squares = self.factors
        own = slice(component, component + 1)
        factors = ranks[own], kept[first:last] - first, inverse_offsets[own], inverse, squares
        basis = factors[1][: ranks[component]]
        for column in dropped - first:
            values = block.matrix @ (np.arange(last - first) == column)
            coefficients = np.zeros(last - first)
            cholesky.solve(
                columns.bounds[:1],
                factors,
                (self.mobility[rows] * values) @ block.matrix * scales,
                coefficients,
            )
            if not is_combination(block, column, basis, coefficients * scales, self.lengths[first:last]):
                others = np.flatnonzero(np.abs(coefficients) > 1e-6 * np.abs(coefficients).max()) + first
                return (
                    f"in {columns.place(first + column)}, feature {columns.feature[first + column]} is a "
                    f"combination of features {np.unique(columns.feature[others]).tolist()[:10]} up to "
                    "rounding, but not exactly. Drop one of them, or add a penalty"
                )
        return None
