"""Smaller problems with the same optimum, for a conic solver: fewer rows, and fewer weights."""

from collections.abc import Iterator
from functools import reduce

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.grouping import Grouping, batches
from c2s_cvx.convex.objective.rows import Observations, Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Point
from c2s_cvx.penalties import GroupL2

_NEARLY_DENSE = 0.1  # a sparse X with this share of its entries stored may be worked on as an array
_OUT_OF_REACH = 100.0  # times the largest correlation that a column could have with the dual point at zero
_SHORT = 0.6  # rows per feature, on average, below which a term's groups are restricted to their spans


def cells(problem: SumOfTerms) -> Grouping | None:
    """The sets of rows that share a group in every term, if merging them would leave less to store."""
    n_rows, width = problem.rows.shape
    stored = problem.X.size * problem.n_outputs
    if not problem.loss_function.quadratic or stored < _NEARLY_DENSE * n_rows * width:
        return None
    common = reduce(Grouping.split, {chain.finest: None for chain in problem.design.chains})
    return common if np.minimum(common.sizes, width + 1).sum() * width < stored else None


def merge_rows(problem: SumOfTerms) -> SumOfTerms:
    """The same objective on fewer rows: QR leaves each cell's weighted [X y] at most features + 1 of them."""
    if (common := cells(problem)) is None:
        return problem
    triangles, origins = [], []
    for _, rows, blocks in _stacked(problem, common):
        triangle = np.asarray(np.linalg.qr(blocks, mode="r"))
        triangles.append(triangle.reshape(-1, blocks.shape[2]))
        origins.append(rows[:, : triangle.shape[1]].ravel())
    merged, origin = np.concatenate(triangles), np.concatenate(origins)
    terms = {
        name: term._replace(grouping=Grouping(term.grouping.index[origin], term.grouping.keys))
        for name, term in problem.terms.items()
    }
    data = Observations(Rows(merged[:, :-1].copy()), merged[:, -1].copy())
    return SumOfTerms.from_parts(data, terms, problem.loss_function)


def _stacked(problem: SumOfTerms, common: Grouping) -> Iterator[tuple[Indices, Indices, Array]]:
    sqrt_weights = None if problem.sample_weight is None else np.sqrt(problem.sample_weight)
    return batches(
        np.column_stack([problem.rows.dense(), problem.residual_at(0.0)]), common.index, sqrt_weights
    )


class Compressed:
    """`problem` is the original without the terms that must be zero, on merged rows, and restricted to spans.

    A short group's weights are written in an orthonormal basis of its rows' span. That is exact where the
    penalty and the ridge depend on a group's 2-norm alone: a part outside the span would add to them and
    change no fitted value. The rows' coordinates in those bases become further columns of X.
    """

    def __init__(self, original: SumOfTerms) -> None:
        self.original = original
        self.unmerged = _without_vanishing_terms(original)
        self.problem = problem = merge_rows(self.unmerged)
        self.bases: dict[str, list[tuple[Indices, Array]]] = {}
        columns, terms, width = [problem.rows.matrix], {}, problem.n_features
        for name, term in problem.terms.items():
            terms[name] = term._replace(features=term.columns)
            if not problem.rows.is_sparse and _gains_from_spans(term):
                coordinates, self.bases[name] = _row_spans(problem.design.term_rows[name].matrix, term)
                shape = coordinates.shape[1], term.shape[1]
                terms[name] = term._replace(
                    penalty=term.penalty if term.strength else None,
                    shape=shape,
                    features=width + np.arange(shape[0]),
                    scales=None,
                )
                columns.append(coordinates)
                width += coordinates.shape[1]
        if self.bases:
            self.problem = SumOfTerms.from_parts(
                problem.data._replace(rows=Rows(np.hstack(columns))), terms, problem.loss_function
            )

    def restore(self, point: Point) -> Point:
        """A point of `problem` as one of the original."""
        point = self.original.zero_point() | point
        for name, bases in self.bases.items():
            term = self.original.terms[name]
            W = np.zeros(term.shape)
            for groups, basis in bases:
                W[:, groups] = np.einsum("gjk,kg->jg", basis, point[name][: basis.shape[2], groups])
            point[name] = term.unscaled(W)
        return point

    def restore_dual(self, dual: Array) -> Array:
        """A dual point of `problem` as one of the original. It takes the Q that `merge_rows` never formed."""
        if (common := cells(self.unmerged)) is None:
            return dual
        restored, used = np.empty(self.original.n_rows), 0
        for _, rows, blocks in _stacked(self.unmerged, common):
            Q = np.linalg.qr(blocks).Q
            part = dual[used : used + len(Q) * Q.shape[2]]
            restored[rows], used = np.vecdot(Q, part.reshape(len(Q), 1, -1)), used + len(part)
        return restored * np.sqrt(self.original.weighted(np.ones(len(restored))))


def _without_vanishing_terms(problem: SumOfTerms) -> SumOfTerms:
    """A strength that no correlation can come near counts as infinite: it would only spoil the scaling."""
    dual = problem.dual_at(np.zeros(problem.n_rows))
    reach, terms = _OUT_OF_REACH * np.linalg.norm(dual) * problem.rows.column_norms, {}
    for name, term in problem.terms.items():
        if term.strength > term.dual_norm(np.broadcast_to(reach[term.columns, None], term.shape)):
            term = term.with_strength(np.inf)
        terms[name] = term
    if all(term.strength < np.inf for term in terms.values()):
        return problem
    kept = {name: term for name, term in terms.items() if not term.removed}
    return SumOfTerms.from_parts(problem.data, kept or terms, problem.loss_function)


def _gains_from_spans(term: BoundTerm) -> bool:
    of_two_norms = not term.strength or type(term.penalty) is GroupL2
    short = np.minimum(term.grouping.sizes, term.shape[0]).mean() < _SHORT * term.shape[0]
    return of_two_norms and short and isinstance(term.ridge, float) and not term.nonnegative


def _row_spans(X: Array, term: BoundTerm) -> tuple[Array, list[tuple[Indices, Array]]]:
    """Each row's coordinates in its group's basis, and the bases of the groups of each size."""
    coordinates, bases = np.zeros((len(X), min(term.grouping.sizes.max(), term.shape[0]))), []
    for groups, rows, blocks in batches(term.unscaled(X.T).T, term.grouping.index):
        basis, triangle = np.linalg.qr(blocks.mT)
        coordinates[rows, : basis.shape[2]] = triangle.mT
        bases.append((groups, basis))
    return coordinates, bases
