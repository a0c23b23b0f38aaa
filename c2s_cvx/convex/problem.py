"""Any convex model as a loss and a sum of terms."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.convex import driver
from c2s_cvx.convex.objective import lipschitz
from c2s_cvx.convex.objective.declaration import bind_terms
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Term


class Problem(SumOfTerms):
    """A convex model and its data: a loss, and a sum of penalised terms.

    Minimise Σ_i ω_i ℓ(y_i, f_i) + Σ_k (Ω_k(W_k / s_k) + μ_k‖W_k / s_k‖²) over each term's weights W_k.
    Row i's fitted value is f_i = Σ_k ⟨x_i[features of k], W_k[:, group of i in k]⟩. No intercept is added
    and nothing is scaled. A problem copies its data and cannot be changed.

    A *point* is a solution, or a mapping from term names to arrays of shape (features, groups).

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (rows, features)
        A sparse X stays sparse.
    y : array of shape (rows,)
    terms : mapping from names to Term
        Their groupings may be nested or crossed.
    loss : str or Loss
        "squared", "logistic", "huber", "poisson", "hinge", or an object such as ``losses.Huber(2.0)``.
    sample_weight : array of shape (rows,), optional
        ω, at least 0.

    Attributes
    ----------
    terms : mapping
        Each term as checked, with its `penalty`, `features`, `ridge`, `scales`, `nonnegative` and `shape`.
    groups : mapping
        Each term's sorted group labels, one per column of its weights.
    loss : str
        The loss's name; `loss_function` is the object.

    Examples
    --------
    >>> from c2s_cvx.penalties import L1
    >>> problem = Problem([[1.0], [1.0]], [1.0, 5.0], {
    ...     "common": Term(),
    ...     "own": Term(L1(2.0), by=["ann", "bo"]),
    ... })
    >>> problem.groups["own"]
    ('ann', 'bo')
    >>> problem.objective({"common": [3.0], "own": [[-1.0, 1.0]]})
    6.0
    """

    def __repr__(self) -> str:
        terms = ", ".join(f"{name!r}: {_describe(term)}" for name, term in self.terms.items())
        return f"Problem({self.n_rows} rows, {self.n_features} features, {{{terms}}}, loss={self.loss!r})"

    def with_terms(self, terms: Mapping[str, Term | BoundTerm]) -> "Problem":
        """A problem with other terms on the same rows, which are shared. Its own terms may be reused."""
        other = self._copy(Problem)
        other._set_terms(bind_terms(terms, self.X.shape, self.column_names))
        return other

    def zeros(self) -> Any:
        """The point at which every weight is zero."""
        return self.zero_point()

    def fitted(self, point: Any) -> Array:
        """The fitted value of each row at a point."""
        return self.design.fitted(self.point(point))

    def penalty(self, point: Any) -> float:
        """The sum of the penalties and ridges at a point: infinite where it breaks a constraint."""
        return self.penalty_at(self.point(point))

    def objective(self, point: Any) -> float:
        """Loss plus penalty at a point."""
        return self.objective_at(self.point(point))

    def gradient(self, point: Any) -> Any:
        """The gradient of the loss at a point, term by term. Ridges count as penalties."""
        return self.design.correlations(-self.dual_at(self.design.fitted(self.point(point))))

    def correlations(self, vector: Any) -> Any:
        """The adjoint of `fitted`: for each term, Xᵀ vector over each of its groups."""
        return self.design.correlations(float_array("the vector", vector, 1))

    def lambda_max(self) -> Any:
        """For each penalised term, the strength from which it is zero, if the others are at theirs too.

        Whatever has no penalty is fitted first. One strength above its level need not zero that term.
        """
        return dict(self._levels)

    @cached_property
    def _levels(self) -> dict[str, float]:
        emptied = SumOfTerms.replace(self, strengths=dict.fromkeys(self.strengths, np.inf))
        if all(term.removed for term in emptied.terms.values()):
            dual = self.dual_at(np.zeros(self.n_rows))
        else:
            dual = driver.optimal_dual(emptied)
        correlations = self.design.correlations(dual)
        return {name: self.terms[name].dual_norm(correlations[name]) for name in self.strengths}

    def lipschitz(self, kind: str = "exact") -> float:
        """The Lipschitz constant of `gradient`: "exact", or a cheap "tight" bound on it."""
        validation.choice("kind", kind, ("exact", "tight"))
        return lipschitz.constant(self, lipschitz.exact(self) if kind == "exact" else lipschitz.tight(self))


def _describe(term: BoundTerm) -> str:
    parts = [f"{term.shape[0]} × {term.shape[1]}", *[repr(term.penalty)] * (term.penalty is not None)]
    return " ".join(parts + ["ridge"] * term.has_ridge + ["nonnegative"] * term.nonnegative)
