"""A loss and a sum of terms, declared symbolically: the one CVXPY model of every convex problem."""

from collections.abc import Collection, Iterator, Mapping
from functools import cached_property, reduce
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support.validation import Array, Indices, TooLargeError
from c2s_cvx.convex.objective.declaration import naming_term, require_expression
from c2s_cvx.convex.objective.grouping import Grouping, batches
from c2s_cvx.convex.objective.rows import Observations, Rows
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm

Expressions = Mapping[str, Any]

# Past these, a conic solver would take more than about a minute.
MAX_VARIABLES = 50_000
MAX_ENTRIES = 2_500_000
MAX_CONE_ROWS = 50_000  # under a loss other than the squared one, each row has cones of its own
MAX_WORK = 1e9
_NEARLY_DENSE = 0.1  # a sparse X with this share of its entries stored may be worked on as an array


class CvxpyModel:
    """A problem as CVXPY expressions, in the data's own units. `c2s_cvx.cvxpy_model` builds one.

    Attributes
    ----------
    problem : cvxpy.Problem
        Minimises ``loss + sum(penalties.values())``. Its constraints keep nonnegative terms so, and hold
        weights of infinite strength at zero.
    variables : mapping from term names to cvxpy.Variable
        Each is named after its term, and has the shape (the term's features, its groups).
    fitted : cvxpy.Expression
        The fitted value of each row, offset included, in the shape of y.
    loss : cvxpy.Expression
        The weighted loss. The squared loss is written on fewer rows, which have the same value.
    penalties : mapping from term names to cvxpy.Expression
        Each term's penalty and ridge.

    Examples
    --------
    >>> import c2s_cvx as c2s
    >>> problem = c2s.Problem([[1.0]], [3.0], {"w": c2s.Term(c2s.penalties.L1(2.0))})
    >>> model = c2s.cvxpy_model(problem)
    >>> capped = cp.Problem(model.problem.objective, [*model.problem.constraints, model.fitted <= 1])
    >>> round(float(capped.solve(solver="CLARABEL")), 4), model.variables["w"].value.round(4)
    (6.0, array([[1.]]))
    """

    def __init__(self, problem: SumOfTerms, vectors: Collection[str] = ()) -> None:
        require_small(problem)
        terms = problem.terms
        self.variables = {
            name: cp.Variable(term.shape[0] if name in vectors else term.shape, name=name)
            for name, term in terms.items()
        }
        self._source = problem
        self._weights = {name: cp.reshape(W, terms[name].shape, "F") for name, W in self.variables.items()}
        merged = merge_rows(problem)
        self.loss, self.penalties, self.problem = declare(
            merged, self._weights, fitted(merged, self._weights)
        )

    @cached_property
    def fitted(self) -> Any:
        values = self._source.with_offset(fitted(self._source, self._weights))
        return cp.reshape(values, self._source.y.shape, "C")


def declare(problem: SumOfTerms, weights: Expressions, fitted: Any) -> tuple[Any, Expressions, cp.Problem]:
    """The loss, the penalties and the whole problem, for any affine weights and their fitted values."""
    loss = problem.loss_function.expression(
        problem.targets, problem.with_offset(fitted), problem.sample_weight
    )
    penalties = {}
    constraints = []
    for name, term in problem.terms.items():
        with naming_term(name):
            penalties[name] = _penalty(term, weights[name])
        constraints += _constraints(term, weights[name])
    return loss, penalties, cp.Problem(cp.Minimize(loss + sum(penalties.values())), constraints)


def fitted(problem: SumOfTerms, weights: Expressions) -> Any:
    """f_i = Σ_k ⟨x_i, W_k[:, group of i]⟩. Nested terms are added up first, and so share their rows."""
    total = 0
    for rows, finest, members in problem.design.chains:
        summed = sum(inherited(weights[name], parents) for name, (_, parents) in members.items())
        total += rows.by_group(finest) @ cp.vec(summed, order="F")
    return total


def inherited(W: Any, parents: Indices) -> Any:
    """For each group of a finer grouping, its parent's column of W."""
    return W if np.array_equal(parents, np.arange(W.shape[1])) else W[:, parents]


def _penalty(term: BoundTerm, W: Any) -> Any:
    total = cp.Constant(0.0)
    if term.scales is not None:
        W = cp.multiply(1 / term.scales[:, None], W)
    if term.penalty is not None and 0 < term.strength < np.inf:
        require_expression(term.penalty, term.shape)
        total += term.strength * term.penalty.expression(W)
    if term.has_ridge:
        total += cp.sum_squares(cp.multiply(np.sqrt(term.ridge_column), W))
    return total


def _constraints(term: BoundTerm, W: Any) -> list[Any]:
    constraints = [W >= 0] if term.nonnegative else []
    if term.strength == np.inf and (held := term.feasible(np.ones(term.shape)) == 0).any():
        constraints.append(W[held] == 0)
    return constraints


def _cells(problem: SumOfTerms) -> Grouping | None:
    """The sets of rows that share a group in every term, if merging them would leave less to store."""
    n_rows, width = problem.rows.shape
    stored = problem.X.size * problem.n_outputs
    if not problem.loss_function.quadratic or stored < _NEARLY_DENSE * n_rows * width:
        return None
    common = reduce(Grouping.split, {chain.finest: None for chain in problem.design.chains})
    return common if np.minimum(common.sizes, width + 1).sum() * width < stored else None


def merge_rows(problem: SumOfTerms) -> SumOfTerms:
    """The same objective on fewer rows: QR leaves each cell's weighted [X y] at most features + 1 of them."""
    cells = _cells(problem)
    if cells is None:
        return problem
    table = _weighted_table(problem)
    triangles = []
    origins = []
    for _, rows in batches(table, cells):
        triangles.append(np.reshape(np.linalg.qr(table[rows], mode="r"), (-1, table.shape[1])))
        origins.append(rows[:, : table.shape[1]].ravel())
    merged = np.concatenate(triangles)
    origin = np.concatenate(origins)
    terms = {
        name: term._replace(grouping=Grouping(term.grouping.index[origin], term.grouping.keys))
        for name, term in problem.terms.items()
    }
    data = Observations(Rows(merged[:, :-1].copy()), merged[:, -1].copy())
    return SumOfTerms.from_parts(data, terms, problem.loss_function)


def unmerged_dual(problem: SumOfTerms, dual: Array) -> Array:
    """A dual point of `merge_rows(problem)` as one of the problem. It needs the Q that was never formed."""
    cells = _cells(problem)
    if cells is None:
        return dual
    table = _weighted_table(problem)
    restored = np.empty(problem.n_rows)
    for _, rows in batches(table, cells):
        Q = np.linalg.qr(table[rows]).Q
        part, dual = np.split(dual, [len(Q) * Q.shape[2]])
        restored[rows] = np.vecdot(Q, part.reshape(len(Q), 1, -1))
    return restored * np.sqrt(problem.row_weights)


def _weighted_table(problem: SumOfTerms) -> Array:
    table = np.column_stack([problem.rows.dense(), problem.residual_at(0.0)])
    return table * np.sqrt(problem.row_weights)[:, None]


def require_small(problem: SumOfTerms) -> None:
    """Raise `TooLargeError` if the problem is past a limit."""
    variables = sum(term.size for term in problem.kept_terms.values())
    require_within("variables", variables, MAX_VARIABLES)
    if not problem.loss_function.quadratic:
        require_within(f"rows of the {problem.loss} loss", problem.n_rows, MAX_CONE_ROWS)
    entries = problem.X.size * problem.n_outputs  # of a sparse matrix, those that are stored
    if (cells := _cells(problem)) is not None:
        entries = int(np.minimum(cells.sizes, problem.n_features).sum()) * problem.n_features
    require_within("matrix entries", entries, MAX_ENTRIES)
    work = max(np.square(sides).sum() * row_width for sides, row_width in dense_blocks(problem))
    require_within("operations per iteration", work, MAX_WORK)


def require_within(what: str, size: float, limit: float, advice: str = "") -> None:
    """Raise `TooLargeError`, saying what to use instead, if `size` is above `limit`."""
    if size > limit:
        raise TooLargeError(
            f"this problem is too large for a conic solver: it needs {size:,.0f} {what}, and the limit is "
            f'{limit:,.0f}. Use method="fast", which gives the same certificate for every loss but the hinge'
            + advice
        )


def dense_blocks(problem: SumOfTerms) -> Iterator[tuple[Array, float]]:
    """Roughly the dense blocks of a factorisation: each term's groups, and the crossed terms together.

    Yields their sides, and the mean number of entries that a row of X has in them.
    """
    terms = problem.kept_terms
    largest = max(terms.values(), key=lambda term: term.size, default=None)
    crossed = 0
    crossed_width = 0.0
    for name, term in terms.items():
        row_width = problem.design.term_rows[name].stored.size / problem.X.shape[0]
        yield np.minimum(term.grouping.sizes, term.shape[0], dtype=float), row_width
        if largest and _cross(largest.grouping, term.grouping):
            crossed += term.size
            crossed_width += row_width
    yield np.array([min(crossed, problem.n_rows)], float), crossed_width


def _cross(one: Grouping, other: Grouping) -> bool:
    return one.parents(other) is None and other.parents(one) is None
