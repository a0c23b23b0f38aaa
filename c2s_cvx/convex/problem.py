"""Any convex model as a loss and a sum of terms."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any

import numpy as np

from c2s_cvx._support import validation
from c2s_cvx._support.validation import Array
from c2s_cvx.convex import driver
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.declaration import bind_terms
from c2s_cvx.convex.objective.grouping import gram_spectra
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm, Term
from c2s_cvx.convex.partitioned.solver import certify_partitioned, zero_levels
from c2s_cvx.convex.solution import Solution

_FEW_ROWS = 30  # Lanczos iteration needs more than this


class Problem(SumOfTerms):
    """A convex model and its data: a loss, and a sum of penalised terms.

    Minimise Σ_i ω_i ℓ(y_i, f_i) + Σ_k (Ω_k(W_k / s_k) + μ_k‖W_k / s_k‖²) over each term's weights W_k.
    Row i's fitted value is f_i = o_i + Σ_k ⟨x_i[features of k], W_k[:, group of i in k]⟩. No intercept is
    added and nothing is scaled. A problem copies its data and cannot be changed.

    A *point* is a solution, or a mapping from term names to arrays of shape (features, groups).

    Parameters
    ----------
    X : array, data frame or sparse matrix of shape (rows, features)
        A sparse X stays sparse.
    y : array of shape (rows,) or (rows, outputs)
        Outputs share X. A term then has a column of weights for each output of each of its groups.
    terms : mapping from names to Term
        Their groupings may be nested or crossed.
    loss : str or Loss
        "squared", "logistic", "huber", "poisson", "hinge", or an object such as ``losses.Huber(2.0)``.
    sample_weight : array of shape (rows,) or that of y, optional
        ω, at least 0.
    offset : array of shape (rows,) or that of y, optional
        o, which is added to the fitted values: the logarithm of an exposure, say.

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

    solution_class: type[Solution] = Solution

    def __repr__(self) -> str:
        terms = ", ".join(f"{name!r}: {_describe(term)}" for name, term in self.terms.items())
        rows = f"{self.n_rows // self.n_outputs} rows" + f", {self.n_outputs} outputs" * (self.n_outputs > 1)
        return f"Problem({rows}, {self.n_features} features, {{{terms}}}, loss={self.loss!r})"

    def with_terms(self, terms: Mapping[str, Term | BoundTerm]) -> "Problem":
        """A problem with other terms on the same rows, which are shared. Its own terms may be reused."""
        return Problem.from_parts(self.data, bind_terms(terms, self.data), self.loss_function)

    def cvxpy_model(self) -> Any:
        """What `c2s_cvx.cvxpy_model` returns, without its search for separable labels."""
        from c2s_cvx.convex.symbolic.model import CvxpyModel  # CVXPY takes a second to import

        return CvxpyModel(self)

    def certify_partitions(self, answer: Any) -> Certificate:
        """What `c2s_cvx.certify` does if the rows are in Dask partitions."""
        return certify_partitioned(self, self.point(answer))

    def zeros(self) -> Any:
        """The point at which every weight is zero."""
        return self.zero_point()

    def fitted(self, point: Any) -> Array:
        """The fitted value of each row at a point, offset included, in the shape of y."""
        return self.fitted_at(self.point(point))

    def penalty(self, point: Any) -> float:
        """The sum of the penalties and ridges at a point: infinite where it breaks a constraint."""
        return self.penalty_at(self.point(point))

    def objective(self, point: Any) -> float:
        """Loss plus penalty at a point."""
        if self.source:
            return self.certify_partitions(point).objective
        return self.objective_at(self.point(point))

    def gradient(self, point: Any) -> Any:
        """The gradient of the loss at a point, term by term. Ridges count as penalties."""
        return self.design.correlations(-self.dual_at(self.design.fitted(self.point(point))))

    def correlations(self, vector: Any) -> Any:
        """The adjoint of `fitted` less the offset: for each term, Xᵀ vector over each of its groups."""
        return self.design.correlations(self.rows.vector("the vector", vector))

    def lambda_max(self) -> Any:
        """For each penalised term, the strength from which it is zero, if the others are at theirs too.

        Whatever has no penalty is fitted first. One strength above its level need not zero that term.
        """
        return dict(self._levels)

    @cached_property
    def _levels(self) -> dict[str, float]:
        if self.source:
            return zero_levels(self.replace(strengths=dict.fromkeys(self.strengths, 1.0)))
        emptied = self.replace(strengths=dict.fromkeys(self.strengths, np.inf))
        dual = driver.optimal_dual(emptied) if emptied.kept_terms else self.dual_at(np.zeros(self.n_rows))
        correlations = self.design.correlations(dual)
        return {name: self.terms[name].dual_norm(correlations[name]) for name in self.strengths}

    def lipschitz(self, kind: str = "exact") -> float:
        """The Lipschitz constant of `gradient`: "exact", or a cheap "tight" bound on it."""
        validation.choice("kind", kind, ("exact", "tight"))
        if kind == "exact":
            return self._max_curvature() * self._squared_norm()
        # ZZᵀ is a sum over the terms, so its norm is at most the sum of theirs.
        return self._max_curvature() * sum(map(self._term_squared_norm, self.terms))

    def _max_curvature(self) -> float:
        curvature = getattr(self.loss_function, "max_curvature", np.inf)
        if curvature == np.inf:
            raise ValueError(
                f"the {self.loss} loss has no bound on its curvature, and so no Lipschitz constant"
            )
        return curvature

    def _term_squared_norm(self, name: str) -> float:
        """The largest ‖XᵀX‖ among one term's groups, with the rows weighted."""
        X = self.design.term_rows[name].dense() * np.sqrt(self.row_weights)[:, None]
        return float(gram_spectra(X, self.terms[name].grouping).max())

    def _squared_norm(self) -> float:
        """The largest eigenvalue of ZZᵀ, for the weighted design Z of all terms, by Lanczos iteration."""
        from scipy.sparse.linalg import LinearOperator, eigsh

        sqrt_weights = np.sqrt(self.row_weights)

        def product(vector: Array) -> Array:
            return sqrt_weights * self.design.fitted(self.design.correlations(sqrt_weights * vector.ravel()))

        start = product(np.random.default_rng(0).standard_normal(self.n_rows))
        size = np.abs(start).max()
        if not size:
            return 0.0
        if self.n_rows <= _FEW_ROWS:
            return float(np.linalg.eigvalsh([product(unit) for unit in np.eye(self.n_rows)])[-1])
        # ARPACK's stopping rule is absolute for tiny eigenvalues, so bring them near 1.
        operator = LinearOperator((self.n_rows,) * 2, lambda vector: product(vector) / size, dtype=np.float64)
        return float(size * eigsh(operator, k=1, v0=start / size, tol=1e-13, return_eigenvectors=False)[0])


def _describe(term: BoundTerm) -> str:
    parts = [f"{term.shape[0]} × {term.shape[1]}", *[repr(term.penalty)] * (term.penalty is not None)]
    return " ".join(parts + ["ridge"] * term.has_ridge + ["nonnegative"] * term.nonnegative)
