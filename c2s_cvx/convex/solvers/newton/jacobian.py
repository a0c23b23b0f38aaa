"""A square root of the Jacobian of `Unknowns.shrink`: what a Newton step needs of the penalties."""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.unknowns import Unknowns
from c2s_cvx.penalties import L1, BlockL2, FeatureL2, FeatureMax, GroupL2, Nuclear

_CLOSED_FORMS = (L1, FeatureL2, GroupL2, BlockL2, FeatureMax)
_DIFFERENCE = 1e-8  # of the argument's size: about the square root of the rounding error
_NOISE = 1e-7  # eigenvalues of a Jacobian by differences that are smaller than this mean nothing


class Factor(NamedTuple):
    """A sparse matrix B, by its entries. Each of its first `diagonal` columns has one entry, listed first."""

    rows: Indices
    columns: Indices
    values: Array
    width: int
    diagonal: int

    def after(self, matrix: Array) -> Array:
        """A dense matrix times B."""
        alone = slice(self.diagonal)
        joined = slice(self.diagonal, None)
        rest = np.zeros((matrix.shape[1], self.width - self.diagonal))
        rest[self.rows[joined], self.columns[joined] - self.diagonal] = self.values[joined]
        return np.concatenate([matrix[:, self.rows[alone]] * self.values[alone], matrix @ rest], axis=1)

    def transposed_times(self, vector: Array) -> Array:
        """Bᵀ vector."""
        return np.asarray(np.bincount(self.columns, self.values * vector[self.rows], self.width), float)


def is_opaque(term: BoundTerm) -> bool:
    """Whether the term's Jacobian is a dense matrix. A subclass may have changed the norm."""
    return 0 < term.strength < np.inf and type(term.penalty) not in _CLOSED_FORMS


class Jacobian:
    """For the 2-norms and the max-norm, it is diagonal plus one outer product for each active summand."""

    def __init__(self, unknowns: Unknowns) -> None:
        self.unknowns = unknowns
        self.opaque = [name for name, term in unknowns.terms.items() if is_opaque(term)]
        self.is_max, self.is_opaque, self.nonnegative = np.zeros((3, unknowns.size), bool)
        for name, term in unknowns.terms.items():
            own = unknowns.slices[name]
            self.is_max[own] = type(term.penalty) is FeatureMax
            self.is_opaque[own] = name in self.opaque
            self.nonnegative[own] = term.nonnegative

    def factor(self, q: Array, shrunk: Array, gain: Array) -> Factor:
        """B such that BBᵀ is the Jacobian of gain · shrink(q)."""
        unknowns = self.unknowns
        inside = ~(self.is_opaque | (self.nonnegative & (q < 0)))
        before = q * unknowns.scales * inside
        after = shrunk * unknowns.scales * inside
        size = unknowns.totals(before * before)
        left = unknowns.totals(after * after)
        active = inside & ((left > 0) | unknowns.free)
        # The diagonal, and the vector of each summand's outer product.
        kept = np.sqrt(np.divide(left, size, out=np.ones(len(q)), where=size > 0))
        kept[unknowns.summand_sizes == 1] = 1.0
        along = before * np.sqrt(np.maximum(1.0 - kept, 0.0) / np.where(size, size, 1.0))
        if self.is_max.any():  # clipped entries move together, and the others freely
            clipped = np.abs(after) < np.abs(before)
            together = (
                np.sign(before) * clipped / np.sqrt(np.maximum(unknowns.totals(clipped.astype(float)), 1.0))
            )
            kept = np.where(self.is_max, ~clipped, kept)
            along = np.where(self.is_max, together, along)
        alone = np.flatnonzero(active & (kept > 0))
        joined = np.flatnonzero(active & (along != 0))
        summands, column = np.unique(unknowns.summand[joined], return_inverse=True)
        parts = [
            (alone, np.arange(len(alone)), np.sqrt(kept[alone])),
            (joined, len(alone) + column, along[joined]),
        ]
        width = len(alone) + len(summands)
        for name in self.opaque:
            term = unknowns.terms[name]
            root_of = _nuclear_root if type(term.penalty) is Nuclear else _root_by_differences
            root = root_of(term, unknowns.part(q, name))
            row, column = np.nonzero(root)
            parts.append((unknowns.slices[name].start + row, width + column, root[row, column]))
            width += root.shape[1]
        rows, columns, values = map(np.concatenate, zip(*parts, strict=True))
        return Factor(rows, columns, values * np.sqrt(gain[rows]), width, len(alone))


def _nuclear_root(term: BoundTerm, q: Array) -> Array:
    """In the basis uᵢvⱼᵀ of singular vectors, the Jacobian scales the symmetric and skew parts entrywise."""
    left, values, right = np.linalg.svd(term.unscaled(q))
    padded = np.pad(values, (0, max(q.shape) - len(values)))
    kept = np.maximum(padded - term.strength, 0.0)
    i, j = np.nonzero(np.add.outer(kept[: len(left)], kept[: len(right)]))
    skew = np.sqrt((kept[i] + kept[j]) / (padded[i] + padded[j]))
    is_paired = np.maximum(i, j) < len(values)
    both = np.minimum(kept[i], kept[j]) > 0
    symmetric = np.sqrt(np.divide(kept[i] - kept[j], padded[i] - padded[j], out=np.ones(len(i)), where=~both))
    own = np.where(is_paired, (symmetric + skew) / 2, skew)
    mirrored = is_paired * (symmetric - skew) / 2
    root = own * left[:, None, i] * right.T[None, :, j]
    root += mirrored * left[:, None, j * is_paired] * right.T[None, :, i * is_paired]
    return root.reshape(q.size, len(i))


def _root_by_differences(term: BoundTerm, q: Array) -> Array:
    Z = np.array(term.unscaled(q))
    shrunk = np.array(term.shrink(Z, 1.0))
    step = _DIFFERENCE * (np.abs(Z).max() or term.strength)
    if not shrunk.any() and term.free_entries is None:
        return np.empty((Z.size, 0))
    jacobian = np.empty((Z.size, Z.size))
    for entry, value in enumerate(Z.flatten()):
        Z.flat[entry] = value + step
        jacobian[entry] = (term.shrink(Z, 1.0) - shrunk).ravel() / step
        Z.flat[entry] = value
    values, vectors = np.linalg.eigh((jacobian + jacobian.T) / 2)
    return vectors[:, values > _NOISE] * np.sqrt(values[values > _NOISE])
