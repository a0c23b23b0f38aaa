"""Centring and scaling columns, and taking weights fitted on them back to the data's units."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
from scipy import sparse

from c2s_cvx._support.validation import EPSILON, Array, Indices

_ROUNDING = 8 * EPSILON  # a spread this small beside the mean is a constant computed in different ways


@dataclass(frozen=True, eq=False)
class Standardisation:
    """The map x → (x − centres) · factors. A column that carries nothing has the factor 0."""

    centres: Array
    factors: Array

    @classmethod
    def learn(cls, X: Any, weight: Array | None = None, *, centre: bool = True, scale: bool = True) -> Self:
        """To a weighted mean of 0 if `centre`, and to a weighted mean square of 1 if `scale`.

        Of a sparse matrix, only the columns that are mostly filled are centred.
        """
        share = np.full(X.shape[0], 1 / X.shape[0]) if weight is None else weight / weight.sum()
        centres = np.zeros(X.shape[1])
        if sparse.issparse(X):
            spreads = np.sqrt(share @ X.power(2))
            factors = (spreads > 0) / np.where((spreads > 0) & scale, spreads, 1.0)
            filled = np.flatnonzero(2 * np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0])
            dense = cls.learn(X[:, filled].toarray(), weight, centre=centre, scale=scale)
            centres[filled] = dense.centres
            factors[filled] = dense.factors
            return cls(centres, factors)
        if centre:
            # Measured from a row that counts, a constant column is exactly 0, however many rows are summed.
            origin = X[share.argmax()]
            X = X - origin
            shift = np.einsum("i,ij->j", share, X)
            X -= shift
            centres = origin + shift
        spreads = np.sqrt(np.einsum("i,ij,ij->j", share, X, X))
        varies = spreads > _ROUNDING * np.abs(centres)
        return cls(centres, varies / np.where(varies & scale, spreads, 1.0))

    @property
    def spreads(self) -> Array:
        """What undoes `factors`; 0 for a column that carries nothing."""
        return (self.factors > 0) / np.where(self.factors > 0, self.factors, 1.0)

    def select(self, columns: Indices) -> Self:
        """The standardisation of these columns."""
        return type(self)(self.centres[columns], self.factors[columns])

    def apply(self, X: Any) -> Any:
        """The standardised columns."""
        if sparse.issparse(X):
            shift = sparse.csr_array(np.ones((X.shape[0], 1))) @ sparse.csr_array(self.centres[None])
            return sparse.csr_array((X - shift) @ sparse.diags_array(self.factors))
        standardised = X - self.centres
        standardised *= self.factors
        return standardised

    def restore(self, weights: Array) -> tuple[Array, Array]:
        """Slopes on the raw columns, and what the centring adds to each intercept. Features come last."""
        slopes = weights * self.factors
        return slopes, -(slopes @ self.centres)
