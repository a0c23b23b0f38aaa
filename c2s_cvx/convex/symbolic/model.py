"""A loss and a sum of terms, declared symbolically: the one CVXPY model of every convex problem."""

from collections.abc import Collection, Mapping
from functools import cached_property
from typing import Any

import cvxpy as cp
import numpy as np

from c2s_cvx._support.validation import Indices
from c2s_cvx.convex.objective.declaration import naming_term, require_expression
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.symbolic.compression import merge_rows
from c2s_cvx.convex.symbolic.limits import require_small

Expressions = Mapping[str, Any]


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
        values = _with_offset(self._source, fitted(self._source, self._weights))
        return cp.reshape(values, self._source.y.shape, "C")


def declare(problem: SumOfTerms, weights: Expressions, fitted: Any) -> tuple[Any, Expressions, cp.Problem]:
    """The loss, the penalties and the whole problem, for any affine weights and their fitted values."""
    loss = problem.loss_function.expression(
        problem.targets, _with_offset(problem, fitted), problem.sample_weight
    )
    penalties, constraints = {}, []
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


def _with_offset(problem: SumOfTerms, fitted: Any) -> Any:
    return fitted if problem.offset is None else fitted + problem.offset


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
