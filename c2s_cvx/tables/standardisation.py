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
        if sparse.issparse(X):
            centres = np.zeros(X.shape[1])
            spreads = np.sqrt(share @ X.power(2))
            filled = 2 * np.bincount(X.indices, minlength=X.shape[1]) > X.shape[0]
            centres[filled], spreads[filled] = _moments(X[:, filled].toarray(), share, centre)
        else:
            centres, spreads = _moments(X, share, centre)
        return cls(centres, _reciprocals(spreads) if scale else np.sign(spreads))

    @property
    def spreads(self) -> Array:
        """What undoes `factors`; 0 for a column that carries nothing."""
        return _reciprocals(self.factors)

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


def _moments(X: Array, share: Array, centre: bool) -> tuple[Array, Array]:
    """Each column's centre, and its root mean square about that: 0 if it varies only by rounding."""
    centres = np.zeros(X.shape[1])
    if centre:
        # Measured from a row that counts, a constant column is exactly 0, however many rows are summed.
        origin = X[share.argmax()]
        X = X - origin
        shift = np.einsum("i,ij->j", share, X)
        X -= shift
        centres = origin + shift
    spreads = np.sqrt(np.einsum("i,ij,ij->j", share, X, X))
    return centres, spreads * (spreads > _ROUNDING * np.abs(centres))


def _reciprocals(values: Array) -> Array:
    return 1 / np.where(values > 0, values, np.inf)
