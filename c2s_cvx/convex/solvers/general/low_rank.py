"""The nuclear norm's proximal operator for a run of nearby arguments of low rank."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.penalties import Nuclear

_SPARE = 5  # singular vectors followed beyond those in use
_WORTHWHILE = 0.35  # of the matrix's smaller side: past this share, a whole SVD is as quick
_POWER_STEPS = 2


class TrackedNuclear(Nuclear):
    """Follows the leading singular vectors by subspace iteration, from one call to the next.

    Each result is approximate, but a fixed point is exact, and the certificate judges by the true norm.
    """

    basis: Array | None = None

    def prox(self, Z: Array, threshold: float) -> Array:
        if (basis := self.basis) is not None:
            for _ in range(_POWER_STEPS):
                basis = np.linalg.qr(Z @ (Z.T @ basis)).Q
            inner, values, right = np.linalg.svd(basis.T @ Z, full_matrices=False)
            left = basis @ inner
        if basis is None or values[-2] > threshold:  # too few spare vectors are left
            left, values, right = np.linalg.svd(Z, full_matrices=False)
        rank = np.count_nonzero(values > threshold)
        self.basis = left[:, : rank + _SPARE] if rank + _SPARE <= _WORTHWHILE * min(Z.shape) else None
        return (left[:, :rank] * (values[:rank] - threshold)) @ right[:rank]
