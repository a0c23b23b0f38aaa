"""Moving a dual point off some columns Z, and bounding what is left of the move.

If Zᵀν = e, the exact point ν − HZ(ZᵀHZ)⁻¹e is orthogonal to Z, where H holds each row's mobility. It lies
within ‖e‖/σ of ν in the norm of H⁻¹, for σ the least singular value of √H Z with unit columns. So that point
need not be stored: ν is refined until the distance is negligible, and the distance is charged to the gap.
"""

from collections.abc import Hashable, Mapping
from functools import cached_property
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from c2s_cvx._support.validation import Array, Mask
from c2s_cvx.convex.certificate.cholesky import Cholesky
from c2s_cvx.convex.certificate.columns import Columns, Components
from c2s_cvx.convex.certificate.dependence import first_unproven
from c2s_cvx.convex.objective import compensated
from c2s_cvx.convex.objective.design import Design, precise_correlations
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms

_REFINEMENTS = 12  # each gains at least a digit where the factorisation keeps a column, and mostly many
_NAMED_SHARE = 1e-6  # of a combination's largest part: smaller ones are left out of the message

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


class Mover:
    """Least moves of a ν that give it wanted correlations. Each ν is held as high, low and error."""

    def __init__(self, columns: Components, mobility: Array) -> None:
        self.columns: Any = columns
        self.mobility = mobility
        self._row_scales = np.sqrt(mobility)
        scaled = columns.rows.matrix.copy()
        scaled.data *= self._row_scales.repeat(np.diff(scaled.indptr))
        self.factor = Cholesky(scaled.tocsc(), scaled, columns.component)
        self.is_kept = self.factor.is_kept
        self._column_scales = 1 / np.where(self.is_kept, self.factor.lengths, np.inf)
        # Row i moves by √h_i times the distance at most, and less if it has a small part in its columns.
        scaled.data = np.square(scaled.data * self._column_scales[scaled.indices])
        shares = np.sqrt(scaled @ self.is_kept) * self._by_row(self.factor.inverse_norms)
        self._reach = self._row_scales * np.minimum(shares, 1.0)

    def solve(self, correlations: Array) -> Array:
        """The c, on the kept columns, with ZᵀHZc = correlations."""
        return self.factor.solve(correlations)

    def correlations(self, parts: Array, less: Array | float = 0.0) -> tuple[Array, Array]:
        """Zᵀν − less, and a bound on its error."""
        total, error = precise_correlations(self.columns.rows, self.columns.whole, parts, less)
        return total[0], error[0]

    def move(self, parts: Array, targets: Array | float, accuracy: float) -> Array:
        """A ν within whose error lies one with exactly these correlations on the kept columns."""
        columns = self.columns
        parts = parts * (self.mobility > 0)
        size = np.linalg.norm(parts[0] / np.where(self.mobility > 0, self._row_scales, 1.0))
        parts[2] = 0.0
        previous = np.inf
        for remaining in reversed(range(_REFINEMENTS)):
            excess, errors = self.correlations(parts, targets)
            misses = (np.abs(excess) + errors) * self._column_scales
            # The 1-norm is no smaller than the 2-norm, and cannot underflow.
            distances = self.factor.inverse_norms * np.bincount(columns.component, misses)
            if not (remaining and accuracy * size < distances.max() < previous / 2):
                break
            change = self.mobility * (columns.rows.matrix @ self.solve(-excess))
            compensated.add_to_vector(change, parts)
            previous = distances.max()
        parts[2] = self._reach * self._by_row(distances)
        return parts

    def _by_row(self, by_component: np.ndarray) -> np.ndarray:
        return np.append(by_component, False)[self.columns.row_component]


class Projection(Mover):
    """Moves off the `Columns` of some terms' entries."""

    def rescale(self, parts: Array, factors: Array, accuracy: float) -> Array:
        """A ν whose correlations with the columns are about `factors` times these, one factor per feature."""
        correlations = self.correlations(parts * (self.mobility > 0))[0]
        return self.move(parts, factors[self.columns.feature] * correlations, accuracy)

    def project(self, parts: Array, accuracy: float) -> Array:
        """A ν that is exactly orthogonal to the columns. On a component where none is proven, it is 0."""
        parts = self.move(parts, 0.0, accuracy)
        parts[:, self._by_row(self.zeroed)] = 0.0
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
        columns, is_mobile = self.columns, self.mobility > 0
        heights = np.bincount(columns.row_component, is_mobile, columns.count + 1)[:-1]
        unusable = np.bincount(columns.component, self.is_kept) == heights
        in_doubt = ~(self.is_kept | unusable[columns.component])
        if in_doubt.any():
            in_doubt &= is_mobile @ abs(columns.rows.matrix) > 0
        obstacle = None
        for component in np.unique(columns.component[in_doubt]):
            if reason := self._doubt(component):
                unusable[component] = True
                obstacle = obstacle or reason
        return unusable, obstacle

    def _doubt(self, component: int) -> str | None:
        columns = self.columns
        first, last = columns.bounds[component : component + 2].tolist()
        if self.factor.too_large[component]:
            return (
                f"{columns.place(first)} has {last - first:,} unpenalised weights that are linked through "
                "shared rows, too closely for the certificate to factorise. Add a ridge"
            )
        rows = columns.rows_of(component)
        block = columns.block(component, rows[self.mobility[rows] > 0])
        column = first_unproven(block.matrix, self.factor, first)
        if column is None:
            return None
        parts = np.abs(self.factor.combination(column)) * self.factor.lengths
        others = np.unique(columns.feature[parts > _NAMED_SHARE * parts.max()])
        return (
            f"in {columns.place(column)}, feature {columns.feature[column]} is a combination of features "
            f"{others.tolist()[:10]} up to rounding, but not exactly. Drop one of them, or add a penalty"
        )
