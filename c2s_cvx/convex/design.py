"""The linear map from all terms' weights to the fitted values, and its adjoint.

Nested terms on the same features share one pass over the rows: their weights are added up per finest group
first. Each product comes plain, with a bound on its rounding error, and in double-double arithmetic.
"""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices
from c2s_cvx.convex.grouping import Grouping
from c2s_cvx.convex.rows import compensated, products
from c2s_cvx.convex.rows.matrix import Rows
from c2s_cvx.convex.terms import BoundTerm, Point

# Per partial sum, in units of eps/2: its own rounding (1); the product's and the factor's, each at most that
# of two partial sums (4); and room for the rounding of this bound.
_ERROR_PER_PARTIAL_SUM = 3 * EPSILON


class Chain(NamedTuple):
    """Terms on the same columns. `members` has each one's group count, and the finest groups' parents."""

    rows: Rows
    finest: Grouping
    members: dict[str, tuple[int, Indices]]


class Design:
    """The rows, groupings and features of a problem: all that stays when its penalties or targets change."""

    def __init__(self, rows: Rows, terms: Mapping[str, BoundTerm]) -> None:
        self.rows, self.n_rows = rows, rows.matrix.shape[0]
        self.groupings = {name: term.grouping for name, term in terms.items()}
        self.term_rows: dict[str, Rows] = {}
        self.chains: list[Chain] = []
        selections: dict[bytes | None, Rows] = {None: rows}
        for name in sorted(terms, key=lambda name: -terms[name].shape[1]):
            features, grouping = terms[name].features, terms[name].grouping
            key = None if features is None else features.tobytes()
            if key not in selections:
                selections[key] = rows.select(features)
            self.term_rows[name] = own = selections[key]
            for chain in self.chains:
                if chain.rows is own and (parents := chain.finest.parents(grouping)) is not None:
                    chain.members[name] = grouping.count, parents
                    break
            else:
                self.chains.append(Chain(own, grouping, {name: (grouping.count, grouping.itself)}))

    def matrix(self, name: str) -> Any:
        """One term's sparse design Z, whose fitted values are Z @ W.ravel(order="F")."""
        return self.term_rows[name].by_group(self.groupings[name])

    def fitted(self, point: Point) -> Array:
        """Each row's fitted value."""
        fitted = np.zeros(self.n_rows)
        for chain, weights, _ in self._finest_weights(point):
            products.add_fitted(*chain.rows.layout, chain.finest.index, weights, None, fitted, None)
        return fitted

    def fitted_with_sizes(self, point: Point) -> tuple[Array, Array]:
        """The fitted values, and ⟨|x_i|, |w|⟩ summed over terms, which their rounding is relative to."""
        fitted, sizes = np.zeros(self.n_rows), np.zeros(self.n_rows)
        for chain, weights, weight_sizes in self._finest_weights(point):
            products.add_fitted(*chain.rows.layout, chain.finest.index, weights, weight_sizes, fitted, sizes)
        return fitted, sizes

    def precise_fitted(self, point: Point) -> Array:
        """The fitted values in double-double arithmetic, as rows of high, low and an error bound."""
        fitted = np.zeros((3, self.n_rows))
        for name, W in point.items():
            layout, index = self.term_rows[name].layout, self.groupings[name].index
            compensated.add_fitted(*layout, index, np.array(W.T, order="C"), fitted)
        return fitted

    def correlations(self, vector: Array) -> Point:
        """The adjoint of `fitted`: for each term, Xᵀ vector over each of its groups."""
        return {name: sums.T for name, sums, _ in self._sums(vector, bounded=False)}

    def bounded_correlations(self, vector: Array, radius: Array | None = None) -> tuple[Point, Point]:
        """`correlations` and bounds on their errors, for a vector that may be off by an ulp plus `radius`."""
        correlations, errors = {}, {}
        for name, sums, partial_sums in self._sums(vector, bounded=True):
            correlations[name], errors[name] = sums.T, _ERROR_PER_PARTIAL_SUM * partial_sums.T
            if radius is not None:
                errors[name] += 2 * np.linalg.norm(radius) * self.term_rows[name].column_norms[:, None]
        return correlations, errors

    def precise_correlations(self, vector: Array) -> tuple[Point, Point]:
        """`bounded_correlations` in double-double arithmetic, for a vector held as high, low and error."""
        correlations, errors = {}, {}
        for name, grouping in self.groupings.items():
            total, error = precise_correlations(self.term_rows[name], grouping, vector)
            correlations[name], errors[name] = total.T, error.T
        return correlations, errors

    def _finest_weights(self, point: Point) -> Iterator[tuple[Chain, Array, Array]]:
        for chain in self.chains:
            shape = chain.finest.count, chain.rows.matrix.shape[1]
            weights, sizes = np.zeros(shape), np.zeros(shape)
            for name, (count, parents) in chain.members.items():
                if point[name].shape != (shape[1], count):  # the kernels do not check
                    raise ValueError(f"{name} has shape {point[name].shape}, not {shape[1], count}")
                products.add_to_children(point[name], parents, weights, sizes)
            yield chain, weights, sizes

    def _sums(self, vector: Array, bounded: bool) -> list[tuple[str, Array, Array]]:
        """Each term's correlations, a row per group, with the sizes of the partial sums behind them."""
        if vector.shape != (self.n_rows,):
            raise ValueError(f"the vector has shape {vector.shape}, but X has {self.n_rows} rows")
        vector, found = np.require(vector, np.float64, ("C", "W")), {}
        for rows, finest, members in self.chains:
            shape = finest.count, rows.matrix.shape[1]
            sums, partial_sums = np.zeros(shape), np.zeros(shape)
            products.add_correlations(
                *rows.layout, finest.index, vector, sums, partial_sums if bounded else None
            )
            for name, (count, parents) in members.items():
                found[name] = totals = name, sums, partial_sums
                if parents is not finest.itself:
                    found[name] = totals = name, np.zeros((count, shape[1])), np.zeros((count, shape[1]))
                    products.add_to_parents(sums, partial_sums, parents, totals[1], totals[2])
        return [found[name] for name in self.groupings]


def precise_correlations(rows: Rows, grouping: Grouping, vector: Array) -> tuple[Array, Array]:
    """Xᵀ vector, a row per group, and a bound on its error. `vector` is held as high, low and error."""
    sums = np.zeros((3, grouping.count, rows.matrix.shape[1]))
    compensated.add_correlations(*rows.layout, grouping.index, vector, sums)
    total = sums[0] + sums[1]
    return total, 2 * sums[2] + EPSILON * np.abs(total)
