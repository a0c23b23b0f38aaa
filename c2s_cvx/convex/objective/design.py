"""The linear map from all terms' weights to the fitted values, and its adjoint.

Nested terms on the same features share one pass over the rows: their weights are added up per finest group
first. Each product comes plain, with a bound on its rounding error, and in double-double arithmetic.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import EPSILON, Array, Indices, frozen
from c2s_cvx.convex.objective import compensated, products
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.terms import BoundTerm, Point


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
        for name, term in sorted(terms.items(), key=lambda item: -item[1].shape[1]):
            features, grouping = term.features, term.grouping
            key = None if features is None else features.tobytes()
            if key not in selections:
                selections[key] = rows.select(features)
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

    def precise_fitted(self, point: Point) -> Array:
        """The fitted values in double-double arithmetic, as rows of high, low and an error bound."""
        fitted = np.zeros((3, self.n_rows))
        for name, W in point.items():
            layout, index = self.term_rows[name].layout, self.groupings[name].index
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
            distance = 2 * np.sqrt(np.square(radius).sum())
            errors = {
                name: E + distance * self.term_rows[name].column_norms[:, None] for name, E in errors.items()
            }
        return correlations, errors

    def precise_correlations(self, vector: Array) -> tuple[Point, Point]:
        """`bounded_correlations` in double-double arithmetic, for a vector held as high, low and error."""
        correlations, errors = {}, {}
        for name, grouping in self.groupings.items():
            total, error = precise_correlations(self.term_rows[name], grouping, vector)
            correlations[name], errors[name] = total.T, error.T
        return correlations, errors

    def _fitted(self, point: Point, sizes: Array | None) -> Array:
        fitted = np.zeros(self.n_rows)
        for rows, finest, members in self.chains:
            shape = finest.count, rows.matrix.shape[1]
            weights, weight_sizes = np.zeros(shape), np.zeros(shape)
            for name, (count, parents) in members.items():
                if point[name].shape != (shape[1], count):  # the kernels do not check
                    raise ValueError(f"{name} has shape {point[name].shape}, not {shape[1], count}")
                products.add_to_children(point[name], parents, weights, weight_sizes)
            wanted = None if sizes is None else weight_sizes
            products.add_fitted(*rows.layout, finest.index, weights, wanted, fitted, sizes)
        return fitted

    def _correlations(self, vector: Array, bounded: bool) -> tuple[Point, Point]:
        correlations: Any = self.groupings.copy()  # for the order of the terms
        errors = {}
        for rows, finest, members in self.chains:
            shape = finest.count, rows.matrix.shape[1]
            sums, bounds = np.zeros(shape), np.zeros(shape)
            products.add_correlations(*rows.layout, finest.index, vector, sums, bounds if bounded else None)
            for position, (name, (count, parents)) in enumerate(members.items()):
                totals, total_bounds = sums, bounds
                if position:  # the first member's groups are the finest
                    totals, total_bounds = np.zeros((count, shape[1])), np.zeros((count, shape[1]))
                    products.add_to_parents(sums, bounds, parents, totals, total_bounds)
                correlations[name], errors[name] = totals.T, total_bounds.T
        return correlations, errors


def precise_correlations(rows: Rows, grouping: Grouping, vector: Array) -> tuple[Array, Array]:
    """Xᵀ vector, a row per group, and a bound on its error. `vector` is held as high, low and error."""
    sums = np.zeros((3, grouping.count, rows.matrix.shape[1]))
    compensated.add_correlations(*rows.layout, grouping.index, vector, sums)
    total = sums[0] + sums[1]
    return total, 2 * sums[2] + EPSILON * np.abs(total)
