"""The columns of a sparse matrix in independent components, and terms' entries as such columns."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point


class Components:
    """A CSR matrix with its columns sorted into components, of which no two share a row.

    Within a component they ascend by `priority`. Column j of `rows.matrix` was column `order[j]`, and
    component c has the columns `bounds[c]:bounds[c + 1]`. Rows that no column reaches go to one last
    component, numbered `count`.
    """

    def __init__(self, matrix: Any, priority: Indices) -> None:
        from scipy.sparse import csr_array
        from scipy.sparse.csgraph import connected_components

        height, width = matrix.shape
        # A node for each column, then one for each row, with an edge for each entry.
        edges = matrix.data, matrix.indices, np.pad(matrix.indptr, (width, 0))
        labels = connected_components(csr_array(edges, (width + height,) * 2), directed=False)[1]
        self.order = np.lexsort((priority, labels[:width]))
        self.component = labels[self.order].astype(np.intp)
        self.count = self.component[-1] + 1
        self.bounds = self.component.searchsorted(np.arange(self.count + 1))
        self.row_component = np.minimum(labels[width:], self.count)
        self._row_order = self.row_component.argsort(kind="stable")
        self._row_bounds = self.row_component[self._row_order].searchsorted(np.arange(self.count + 1))
        permuted = matrix.data, self.order.argsort()[matrix.indices], matrix.indptr
        self.rows = Rows(csr_array(permuted, matrix.shape).sorted_indices())
        self.whole = Grouping.whole(height)

    def rows_of(self, component: int) -> Indices:
        """The numbers of one component's rows."""
        return self._row_order[self._row_bounds[component] : self._row_bounds[component + 1]]

    def block(self, component: int, rows: Indices) -> Rows:
        """These rows of one component's columns."""
        return Rows(self.rows.matrix[rows][:, self.bounds[component] : self.bounds[component + 1]])


class Columns(Components):
    """The columns that these entries multiply.

    Column j is entry (`entry[j]`, `group[j]`) of term `names[term[j]]`, and acts on column `feature[j]` of X.
    """

    def __init__(self, problem: SumOfTerms, entries: Mapping[str, Mask]) -> None:
        import scipy.sparse

        self.terms = problem.terms
        # Finest first: its columns are orthogonal to one another, so eliminating them makes little fill.
        self.names = sorted(entries, key=lambda name: -problem.terms[name].shape[1])
        blocks, labels = [], []
        for number, name in enumerate(self.names):
            term = problem.terms[name]
            wanted = self._not_implied(entries, number)
            used = np.flatnonzero(wanted.any(axis=1))
            every = len(used) == term.shape[0]
            block = problem.design.term_rows[name].select(None if every else used).by_group(term.grouping)
            groups, places = np.nonzero(wanted[used].T)
            blocks.append(block if wanted[used].all() else block[:, groups * len(used) + places])
            labels.append((np.full(len(groups), number), used[places], groups, term.columns[used[places]]))
        matrix = scipy.sparse.hstack(blocks, format="csr")
        table = np.hstack(labels)
        # Within a term, sparsest first, for the same reason.
        heights = np.bincount(matrix.indices, minlength=matrix.shape[1])
        super().__init__(matrix, priority=table[0] * (problem.n_rows + 1) + heights)
        self.term, self.entry, self.group, self.feature = table[:, self.order]

    def _not_implied(self, entries: Mapping[str, Mask], number: int) -> Mask:
        """A term's entries, less the features that a finer term has whole, whose columns span theirs."""
        term = self.terms[self.names[number]]
        wanted = entries[self.names[number]]
        for name in self.names[:number]:
            if self.terms[name].grouping.parents(term.grouping) is not None:
                covered = self.terms[name].columns[entries[name].all(axis=1)]
                wanted = wanted & ~np.isin(term.columns, covered)[:, None]
        return wanted

    def as_point(self, coefficients: Array) -> Point:
        """One coefficient per column, as every term's weights."""
        point = {name: np.zeros(term.shape) for name, term in self.terms.items()}
        for number, name in enumerate(self.names):
            own = self.term == number
            point[name][self.entry[own], self.group[own]] = coefficients[own]
        return point

    def place(self, column: int) -> str:
        """The term and the group of a column, in words."""
        name = self.names[self.term[column]]
        grouping = self.terms[name].grouping
        return f"term {name!r}" + (
            f", group {grouping.labels[self.group[column]]!r}" if grouping.keys else ""
        )
