"""A square root of the Jacobian of `Unknowns.shrink`: what a Newton step needs of the penalties."""

from typing import NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.solvers.newton.unknowns import Unknowns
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
            self.is_opaque[own], self.nonnegative[own] = name in self.opaque, term.nonnegative
        self.is_single = unknowns.totals(np.ones(unknowns.size)) == 1

    def factor(self, q: Array, shrunk: Array, gain: Array) -> Factor:
        """B such that BBᵀ is the Jacobian of gain · shrink(q)."""
        unknowns = self.unknowns
        inside = ~(self.is_opaque | (self.nonnegative & (q < 0)))
        before, after = q * unknowns.scales * inside, shrunk * unknowns.scales * inside
        size, left = unknowns.totals(before * before), unknowns.totals(after * after)
        active = inside & ((left > 0) | unknowns.free)
        kept = np.sqrt(np.divide(left, size, out=np.ones(len(q)), where=size > 0))
        kept[self.is_single] = 1.0
        along = before * np.sqrt(np.maximum(1.0 - kept, 0.0) / np.where(size > 0, size, 1.0))
        if self.is_max.any():  # clipped entries move together, and the others freely
            clipped = np.abs(after) < np.abs(before)
            together = (
                np.sign(before) * clipped / np.sqrt(np.maximum(unknowns.totals(clipped.astype(float)), 1.0))
            )
            kept, along = np.where(self.is_max, ~clipped, kept), np.where(self.is_max, together, along)
        alone, joined = np.flatnonzero(active & (kept > 0)), np.flatnonzero(active & (along != 0))
        summands, column = np.unique(unknowns.summand[joined], return_inverse=True)
        rows, columns = [alone, joined], [np.arange(len(alone)), len(alone) + column]
        values, width = [np.sqrt(kept[alone]), along[joined]], len(alone) + len(summands)
        for name in self.opaque:
            term = unknowns.terms[name]
            root = (_nuclear_root if type(term.penalty) is Nuclear else _root_by_differences)(
                term, unknowns.part(q, name)
            )
            row, column = np.nonzero(root)
            rows.append(unknowns.slices[name].start + row)
            columns.append(width + column)
            values.append(root[row, column])
            width += root.shape[1]
        every_row = np.concatenate(rows)
        every_value = np.concatenate(values) * np.sqrt(gain[every_row])
        return Factor(every_row, np.concatenate(columns), every_value, width, len(alone))


def _nuclear_root(term: BoundTerm, q: Array) -> Array:
    """In the basis uᵢvⱼᵀ of singular vectors, the Jacobian scales the symmetric and skew parts entrywise."""
    left, values, right = np.linalg.svd(term.unscaled(q))
    padded = np.pad(values, (0, max(q.shape) - len(values)))
    kept = np.maximum(padded - term.strength, 0.0)
    i, j = np.nonzero(np.add.outer(kept[: len(left)], kept[: len(right)]))
    skew = np.sqrt((kept[i] + kept[j]) / (padded[i] + padded[j]))
    is_paired, both = np.maximum(i, j) < len(values), np.minimum(kept[i], kept[j]) > 0
    symmetric = np.sqrt(np.divide(kept[i] - kept[j], padded[i] - padded[j], out=np.ones(len(i)), where=~both))
    own, mirrored = np.where(is_paired, (symmetric + skew) / 2, skew), is_paired * (symmetric - skew) / 2
    root = own * left[:, None, i] * right.T[None, :, j]
    root += mirrored * left[:, None, j * is_paired] * right.T[None, :, i * is_paired]
    return root.reshape(q.size, len(i))


def _root_by_differences(term: BoundTerm, q: Array) -> Array:
    Z = np.array(term.unscaled(q))
    shrunk, step = np.array(term.shrink(Z, 1.0)), _DIFFERENCE * (np.abs(Z).max() or term.strength)
    if not shrunk.any() and term.free_entries is None:
        return np.empty((Z.size, 0))
    jacobian = np.empty((Z.size, Z.size))
    for entry, value in enumerate(Z.flatten()):
        Z.flat[entry] = value + step
        jacobian[entry] = (term.shrink(Z, 1.0) - shrunk).ravel() / step
        Z.flat[entry] = value
    values, vectors = np.linalg.eigh((jacobian + jacobian.T) / 2)
    return vectors[:, values > _NOISE] * np.sqrt(values[values > _NOISE])
