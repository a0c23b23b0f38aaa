"""The linear map from all terms' weights to the fitted values, and its adjoint.

Nested terms on the same features share one pass over the rows: their weights are added up per finest group
first. Each product comes plain, with a bound on its rounding error, and in double-double arithmetic.
None repeats X for the outputs of a matrix Y.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices, frozen
from c2s_cvx.convex.objective import compensated, products
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point

_UNDERFLOW = 1e-290  # more than any sum of products loses to underflow
SHORTEST_NORM = 1e-140  # more than any 2-norm does
_BLAS_ROWS = 2048  # in one product. Its order of summation is unknown, so its error bound grows with them


class Chain(NamedTuple):
    """Terms on the same columns. `members` has each one's group count, and the finest groups' parents."""

    rows: Rows
    finest: Grouping
    members: dict[str, tuple[int, Indices]]


class Design:
    """The rows, groupings and features of a problem: all that stays when its penalties or targets change."""

    def __init__(self, rows: Rows, terms: Mapping[str, BoundTerm]) -> None:
        self.rows = rows
        self.n_rows = rows.shape[0]
        self.groupings = {name: term.grouping for name, term in terms.items()}
        self.features = {name: term.features for name, term in terms.items()}
        self.term_rows: dict[str, Rows] = {}
        self.chains: list[Chain] = []
        selections: dict[bytes | None, Rows] = {None: rows}
        for name, term in sorted(terms.items(), key=lambda item: -item[1].shape[1]):
            grouping = term.grouping
            key = None if term.features is None else term.features.tobytes()
            if key not in selections:
                selections[key] = rows.select(term.features)
            self.term_rows[name] = own = selections[key]
            for chain in self.chains:
                if chain.rows is own and (parents := chain.finest.parents(grouping)) is not None:
                    chain.members[name] = grouping.count, parents
                    break
            else:
                itself = frozen(np.arange(grouping.count))
                self.chains.append(Chain(own, grouping, {name: (grouping.count, itself)}))

    def matrix(self, name: str) -> Any:
        """One term's sparse design Z, whose fitted values are Z @ W.ravel(order="F")."""
        return self.term_rows[name].by_group(self.groupings[name])

    def fitted(self, point: Point) -> Array:
        """Each row's fitted value."""
        return self._fitted(point, None)

    def fitted_with_sizes(self, point: Point) -> tuple[Array, Array]:
        """The fitted values, and ⟨|x_i|, |w|⟩ summed over terms, which their rounding is relative to."""
        sizes = np.zeros(self.n_rows)
        return self._fitted(point, sizes), sizes

    def precise_fitted(self, point: Point, offset: Array | None = None) -> Array:
        """The fitted values plus an offset in double-double arithmetic: high, low and an error bound."""
        fitted = np.zeros((3, self.n_rows))
        if offset is not None:
            fitted[0] = offset
        for name, W in point.items():
            layout, index = self.term_rows[name].stored_layout, self.groupings[name].index
            compensated.add_fitted(*layout, index, np.array(W.T, order="C"), fitted)
        return fitted

    def correlations(self, vector: Array) -> Point:
        """The adjoint of `fitted`: for each term, Xᵀ vector over each of its groups."""
        if vector.shape != (self.n_rows,):  # the kernels do not check
            raise ValueError(f"the vector has shape {vector.shape}, but X has {self.n_rows} rows")
        return self._correlations(np.array(vector, np.float64), bounded=False)[0]

    def bounded_correlations(self, vector: Array, radius: Array | None = None) -> tuple[Point, Point]:
        """`correlations` and bounds on their errors, for a vector known to rounding plus `radius`."""
        correlations, errors = self._correlations(vector, bounded=True)
        if radius is not None:
            distance = 2 * np.sqrt(np.square(radius).sum()) + SHORTEST_NORM
            for name, rows in self.term_rows.items():
                errors[name] = errors[name] + distance * (rows.column_norms[:, None] + SHORTEST_NORM)
        return correlations, errors

    def precise_correlations(self, vector: Array) -> tuple[Point, Point]:
        """`bounded_correlations` in double-double arithmetic, for a vector held as high, low and error."""
        correlations, errors = {}, {}
        for name, grouping in self.groupings.items():
            total, error = precise_correlations(self.term_rows[name], grouping, vector)
            correlations[name], errors[name] = total.T, error.T + _UNDERFLOW
        return correlations, errors

    def _fitted(self, point: Point, sizes: Array | None) -> Array:
        fitted = np.zeros(self.n_rows)
        for rows, finest, members in self.chains:
            shape = finest.count, rows.shape[1]
            weights, weight_sizes = np.zeros(shape), np.zeros(shape)
            for name, (count, parents) in members.items():
                if point[name].shape != (shape[1], count):  # the kernels do not check
                    raise ValueError(f"{name} has shape {point[name].shape}, not {shape[1], count}")
                products.add_to_children(point[name], parents, weights, weight_sizes)
            if _is_matrix_product(rows, finest):
                fitted += (rows.stored @ weights.T).ravel()
                if sizes is not None:
                    sizes += (np.abs(rows.stored) @ weight_sizes.T).ravel()
            else:
                wanted = None if sizes is None else weight_sizes
                products.add_fitted(*rows.stored_layout, finest.index, weights, wanted, fitted, sizes)
        return fitted

    def _correlations(self, vector: Array, bounded: bool) -> tuple[Point, Point]:
        correlations: Any = self.groupings.copy()  # for the order of the terms
        errors = {}
        for rows, finest, members in self.chains:
            shape = finest.count, rows.shape[1]
            sums, bounds = np.zeros(shape), np.empty(shape)
            bounds.fill(_UNDERFLOW)
            wanted = bounds if bounded else None
            if _is_matrix_product(rows, finest):
                _add_matrix_correlations(rows, rows.shaped(vector), sums, wanted)
            else:
                products.add_correlations(*rows.stored_layout, finest.index, vector, sums, wanted)
            for position, (name, (count, parents)) in enumerate(members.items()):
                totals, total_bounds = sums, bounds
                if position:  # the first member's groups are the finest
                    totals, total_bounds = np.zeros((count, shape[1])), np.zeros((count, shape[1]))
                    products.add_to_parents(sums, bounds, parents, totals, total_bounds)
                correlations[name], errors[name] = totals.T, total_bounds.T
        return correlations, errors


def _is_matrix_product(rows: Rows, grouping: Grouping) -> bool:
    """Whether X is dense and the groups are the outputs, so that BLAS can take them all at once."""
    return rows.repeats == grouping.count > 1 and not rows.is_sparse and grouping.is_cyclic


def _add_matrix_correlations(rows: Rows, V: Array, sums: Array, errors: Array | None) -> None:
    """Add VᵀX to `sums`. In any order, n products sum to within n·eps/2 of ⟨|v|, |x|⟩ ≤ ‖v‖‖x‖."""
    starts = range(0, len(V), _BLAS_ROWS)
    for start in starts:
        sums += V[start : start + _BLAS_ROWS].T @ rows.stored[start : start + _BLAS_ROWS]
    if errors is not None:
        rounding = (min(len(V), _BLAS_ROWS) + len(starts)) * EPSILON
        lengths = rows.column_norms / np.sqrt(rows.repeats) + SHORTEST_NORM
        errors += np.outer(rounding * (np.linalg.norm(V, axis=0) + SHORTEST_NORM), lengths)


def precise_correlations(
    rows: Rows, grouping: Grouping, vector: Array, less: Array | float = 0.0
) -> tuple[Array, Array]:
    """Xᵀ vector − less, a row per group, and a bound on its error. `vector` is high, low and error."""
    sums = np.zeros((3, grouping.count, rows.shape[1]))
    sums[0] -= less
    compensated.add_correlations(*rows.stored_layout, grouping.index, vector, sums)
    total = sums[0] + sums[1]
    return total, 2 * sums[2] + EPSILON * np.abs(total)
