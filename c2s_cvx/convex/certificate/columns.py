"""Some entries of some terms, as the columns of one sparse matrix in independent components."""

from collections.abc import Mapping

import numpy as np

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import Point


class Columns:
    """The columns that these entries multiply. Two components have no row and no column in common.

    Component c has the columns `bounds[c]:bounds[c + 1]` of `rows.matrix`, and the rows
    `row_order[row_bounds[c]:row_bounds[c + 1]]`. Column j is entry (`entry[j]`, `group[j]`) of term
    `names[term[j]]`, and acts on column `feature[j]` of X.
    """

    def __init__(self, problem: SumOfTerms, entries: Mapping[str, Mask]) -> None:
        import scipy.sparse

        self.terms = problem.terms
        # Finest first: its columns are orthogonal to one another, so eliminating them makes little fill.
        self.names = sorted(entries, key=lambda name: -problem.terms[name].shape[1])
        blocks, labels = [], []
        for number, name in enumerate(self.names):
            term, wanted = problem.terms[name], self._not_implied(entries, number)
            used = np.flatnonzero(wanted.any(axis=1))
            every = len(used) == term.shape[0]
            block = problem.design.term_rows[name].select(None if every else used).by_group(term.grouping)
            groups, places = np.nonzero(wanted[used].T)
            blocks.append(block if wanted[used].all() else block[:, groups * len(used) + places])
            labels.append((np.full(len(groups), number), used[places], groups, term.columns[used[places]]))
        matrix = blocks[0] if len(blocks) == 1 else scipy.sparse.hstack(blocks, format="csr")
        starts, columns = matrix.indptr.astype(np.intp), matrix.indices.astype(np.intp)

        roots = np.arange(matrix.shape[1])
        _join(starts, columns, roots)
        order = roots.argsort(kind="stable")
        self.term, self.entry, self.group, self.feature = (
            np.concatenate(each)[order] for each in zip(*labels, strict=True)
        )
        _, self.component, sizes = np.unique(roots[order], return_inverse=True, return_counts=True)
        self.count, self.bounds = len(sizes), np.concatenate([[0], sizes.cumsum()])
        if self.count > 1:
            columns = order.argsort()[columns]
        self.rows = Rows(scipy.sparse.csr_array((matrix.data, columns, starts), matrix.shape))
        self.whole = Grouping.whole(problem.n_rows)

        # Rows that no column reaches go to one last component, which has no columns.
        self.row_component = np.full(problem.n_rows, self.count)
        reached = starts[:-1] < starts[1:]
        self.row_component[reached] = self.component[columns[starts[:-1][reached]]]
        self.row_order = self.row_component.argsort(kind="stable")
        self.row_bounds = np.concatenate(
            [[0], np.bincount(self.row_component, minlength=self.count).cumsum()]
        )

    def _not_implied(self, entries: Mapping[str, Mask], number: int) -> Mask:
        """A term's entries, less the features that a finer term has whole, whose columns span theirs."""
        term, wanted = self.terms[self.names[number]], entries[self.names[number]]
        for name in self.names[:number]:
            if self.terms[name].grouping.parents(term.grouping) is not None:
                covered = self.terms[name].columns[entries[name].all(axis=1)]
                wanted = wanted & ~np.isin(term.columns, covered)[:, None]
        return wanted

    def rows_of(self, component: int) -> Indices:
        """The numbers of one component's rows."""
        return self.row_order[self.row_bounds[component] : self.row_bounds[component + 1]]

    def block(self, component: int, rows: Indices) -> Rows:
        """These rows of one component's columns."""
        import scipy.sparse

        part, (first, last) = self.rows.matrix[rows], self.bounds[component : component + 2]
        return Rows(
            scipy.sparse.csr_array((part.data, part.indices - first, part.indptr), (len(rows), last - first))
        )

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


@lean_subroutine
def _root(roots: Indices, column: int) -> int:
    while roots[column] != column:
        roots[column] = roots[roots[column]]
        column = roots[column]
    return column


@lean_kernel
def _join(starts: Indices, columns: Indices, roots: Indices) -> None:
    """Union-find: give the columns that share a row the same root."""
    for i in range(len(starts) - 1):
        for k in range(starts[i] + 1, starts[i + 1]):
            if roots[columns[k]] != roots[columns[k - 1]]:
                one, other = _root(roots, columns[k]), _root(roots, columns[k - 1])
                roots[max(one, other)] = min(one, other)
    for column in range(len(roots)):
        roots[column] = _root(roots, column)
