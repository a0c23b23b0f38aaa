"""The norms that a term can be penalised by.

A term's weights W have one row per feature and one column per group. A penalty is a strength times a norm of
W, and knows four things about that norm: its value, its dual norm, its proximal operator and its CVXPY
expression. Nothing else is needed of it, so a subclass of `Penalty` works everywhere.
"""

import copy
from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from functools import cached_property
from typing import Any, ClassVar, Self

import numpy as np

from c2s_cvx._support.labels import encode
from c2s_cvx._support.sums import accurate_sum, clip_rows, largest, row_squares
from c2s_cvx._support.validation import Array, Indices, Mask, float_array, frozen, number, require_nonnegative
from c2s_cvx.prox import soft_threshold

__all__ = ["L1", "BlockL2", "FeatureL2", "FeatureMax", "GroupL2", "Nuclear", "Penalty"]

Shape = tuple[int, int]

_LEAST_WEIGHT = 1e-100  # times a norm that has not underflowed, it does not underflow either


def by_label(name: str, values: Any, labels: Sequence[Any]) -> Any:
    """A dictionary's or a pandas series' values in the order of `labels`, if those are what it has.

    Anything else goes by position, and so does a series whose index is 0, 1, 2, … or has none of the labels.
    """
    if not hasattr(values, "keys") or np.ndim(values) > 1:
        return values
    given = dict(values.items())
    missing = [label for label in labels if label not in given]
    is_unlabelled = len(missing) == len(labels) or list(given) == list(range(len(given)))
    if is_unlabelled and not isinstance(values, Mapping):
        return values
    if missing or not labels:
        raise ValueError(
            f"{name} has labels, but " + (f"not {missing[0]!r}" if missing else "X has no names")
        )
    if len(given) < len(values):
        raise ValueError(f"{name} has a label twice")
    return [given[label] for label in labels]


class Penalty(ABC):
    """`strength` times a norm of a term's weights.

    A subclass gives `norm`, `dual_norm`, `prox` and `expression`, each for strength 1 and for W of any shape
    (features, groups). The certificate rests on them, so the laws that tie them together are tested when the
    penalty first enters a `Problem`.

    Parameters
    ----------
    strength : float
        At least 0. At 0 the term is free, and at infinity it is removed.

    Attributes
    ----------
    absolute : bool
        Whether the norm depends on the sizes of the entries alone. ``nonnegative=True`` needs that.
    separable : bool
        Whether the norm is a sum over features. A ridge per feature needs that.
    """

    absolute: ClassVar[bool] = False
    separable: ClassVar[bool] = False

    def __init__(self, strength: float) -> None:
        # It is checked when the penalty enters a problem, where the error can name the term.
        self._strength = strength

    @property
    def strength(self) -> float:
        """What the norm is multiplied by. `with_strength` gives a copy with another."""
        return self._strength

    @abstractmethod
    def norm(self, W: Array) -> float:
        """The norm of W."""

    @abstractmethod
    def dual_norm(self, G: Array) -> float:
        """The largest ⟨G, W⟩ over W of norm at most 1."""

    @abstractmethod
    def prox(self, Z: Array, threshold: float) -> Array:
        """The W that minimises ½‖W − Z‖² + threshold·norm(W)."""

    @abstractmethod
    def expression(self, W: Any) -> Any:
        """The norm of a two-dimensional CVXPY expression."""

    def free(self, shape: Shape) -> Mask | None:
        """The entries of W that cost nothing, if there are any."""
        return None

    def dual_norm_within(self, sizes: Array) -> float:
        """A bound on the dual norm of every G with |G| ≤ sizes: the most that rounding in G can do to it.

        It is the triangle inequality over the entries. Their own dual norms are found once for each shape,
        by a call each: with fewer calls, a direction in which the dual norm is huge could go unseen.
        For very many weights, override this with a bound that you know.
        """
        if sizes.shape not in self._unit_levels:
            units = (np.eye(1, sizes.size, entry).reshape(sizes.shape) for entry in range(sizes.size))
            self._unit_levels[sizes.shape] = np.reshape(list(map(self.dual_norm, units)), sizes.shape)
        used = sizes != 0  # a free entry's dual norm is infinite
        return accurate_sum(sizes[used] * self._unit_levels[sizes.shape][used])

    @cached_property
    def _unit_levels(self) -> dict[tuple[int, ...], Array]:
        """For each shape, the dual norm of a 1 in each entry. Copies at other strengths share it."""
        return {}

    def with_strength(self, strength: float) -> Self:
        """The same norm at another strength."""
        other = copy.copy(self)
        other._strength = number("strength", strength, zero=True, infinite=True)
        return other

    def for_shape(self, shape: Shape) -> Self:
        """A checked copy, for weights of this shape. Raises `ValueError` if the penalty does not fit."""
        other = self.with_strength(self.strength)
        other._unit_levels = {}  # the caller may have changed the norm since another problem took it
        return other

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.strength!r})"


class SumOfNorms(Penalty):
    """A weighted sum of norms, each taken of its own entries of W: a summand. By default, of a feature."""

    absolute = True
    summand_name = "feature"

    def __init__(self, strength: float, weights: Any = None) -> None:
        self._strength = strength
        self.weights: Any = weights

    def partition(self, shape: Shape) -> Indices:
        """The number of the summand that each entry belongs to, as an array that broadcasts to `shape`."""
        return np.arange(shape[0])[:, None]

    @abstractmethod
    def summands(self, W: Array) -> Array:
        """Each summand's norm, before its weight."""

    def dual_summands(self, G: Array) -> Array:
        """Each summand's dual norm, before its weight. The 2-norm is its own dual."""
        return self.summands(G)

    @abstractmethod
    def _summand_expressions(self, cp: Any, W: Any) -> Any: ...

    def norm(self, W: Array) -> float:
        sizes = self.summands(W)
        return accurate_sum(sizes if self.weights is None else self.weights * sizes)

    def dual_norm(self, G: Array) -> float:
        sizes = self.dual_summands(G)
        if self.weights is not None:
            sizes = np.divide(sizes, self.weights, out=np.where(sizes > 0, np.inf, 0), where=self.weights > 0)
        return largest(sizes)

    def prox(self, Z: Array, threshold: float) -> Array:
        sizes = self.summands(Z)
        kept = np.maximum(sizes - self.thresholds(threshold), 0.0) / np.where(sizes > 0, sizes, 1.0)
        return Z * kept[self.partition(Z.shape)]

    def expression(self, W: Any) -> Any:
        import cvxpy as cp

        sizes = self._summand_expressions(cp, W)
        return cp.sum(sizes) if self.weights is None else self.weights @ sizes

    def thresholds(self, threshold: float) -> Array | float:
        """The threshold times each summand's weight. A weight of 0 stays free at an infinite threshold."""
        return threshold if self.weights is None else np.where(self.weights > 0, threshold, 0) * self.weights

    def free(self, shape: Shape) -> Mask | None:
        if self.weights is None or self.weights.all():
            return None
        return np.broadcast_to((self.weights == 0)[self.partition(shape)], shape)

    def for_shape(self, shape: Shape) -> Self:
        other = super().for_shape(shape)
        if self.weights is not None:
            other.weights = weights = float_array("weights", self._flat_weights(shape), 1)
            require_nonnegative("weights", weights)
            least = weights.min(initial=1.0, where=weights > 0)
            if least < _LEAST_WEIGHT:
                raise ValueError(f"weights has {least:g}: each must be 0, or at least {_LEAST_WEIGHT:g}")
            count = self.partition(shape).max() + 1
            if len(weights) != count:
                raise ValueError(
                    f"{type(self).__name__} takes one weight per {self.summand_name}: "
                    f"{count} of them, not {len(weights)}"
                )
        return other

    def in_order_of(self, features: Sequence[Any], grouping: Any) -> Self:
        """With labelled weights put in the order of a term's features, by name, or of its groups."""
        if not hasattr(self.weights, "keys"):
            return self
        other = copy.copy(self)
        other.weights = self._ordered_weights(features, grouping.labels)
        return other

    def _ordered_weights(self, features: Sequence[Any], groups: Sequence[Any]) -> Any:
        return by_label("weights", self.weights, features)

    def _flat_weights(self, shape: Shape) -> Any:
        return self.weights

    def __repr__(self) -> str:
        return super().__repr__()[:-1] + (")" if self.weights is None else ", weights=...)")


class L1(SumOfNorms):
    """The sum of the entries' sizes: the lasso.

    Parameters
    ----------
    strength : float
    weights : array of shape (features,) or (features, groups), optional
        A factor for each entry, as in the adaptive lasso. An entry of weight 0 is free.

    Examples
    --------
    >>> L1(1.0).norm(np.array([[3.0, -4.0], [0.0, 1.0]]))
    8.0
    """

    separable = True
    summand_name = "feature, or per feature and group"

    def partition(self, shape: Shape) -> Indices:
        return np.arange(shape[0] * shape[1]).reshape(shape)

    def summands(self, W: Array) -> Array:
        return np.abs(W, dtype=float).ravel()

    def prox(self, Z: Array, threshold: float) -> Array:
        return soft_threshold(Z.ravel(), self.thresholds(threshold)).reshape(Z.shape)

    def _summand_expressions(self, cp: Any, W: Any) -> Any:
        return cp.abs(cp.vec(W, order="C"))

    def _ordered_weights(self, features: Sequence[Any], groups: Sequence[Any]) -> Any:
        if np.ndim(self.weights) < 2:
            return super()._ordered_weights(features, groups)
        columns = self.weights.apply(lambda column: np.asarray(by_label("weights", column, features)))
        return [by_label("weights", row, groups) for _, row in columns.iterrows()]

    def _flat_weights(self, shape: Shape) -> Any:
        given = np.asarray(self.weights)
        if given.shape == shape[:1]:
            return given.repeat(shape[1])
        return given.ravel() if given.shape == shape else given


class FeatureL2(SumOfNorms):
    """The sum over features of the 2-norm across groups: all groups use a feature, or none does.

    Parameters
    ----------
    strength : float
    weights : array of shape (features,), optional

    Examples
    --------
    >>> FeatureL2(1.0).norm(np.array([[3, -4], [0, 1]]))
    6.0
    """

    separable = True

    def summands(self, W: Array) -> Array:
        return np.sqrt(row_squares(np.asarray(W, float)))

    def _summand_expressions(self, cp: Any, W: Any) -> Any:
        return cp.norm(W, 2, axis=1)


class GroupL2(SumOfNorms):
    """The sum over groups of the 2-norm across features: few groups deviate at all.

    Parameters
    ----------
    strength : float
    weights : array of shape (groups,), optional
        In the order of ``problem.groups[name]``, or a series or dictionary with those labels.

    Examples
    --------
    >>> GroupL2(1.0).norm(np.array([[3.0, 0.0], [-4.0, 1.0]]))
    6.0
    """

    summand_name = "group"

    def partition(self, shape: Shape) -> Indices:
        return np.arange(shape[1])[None, :]

    def summands(self, W: Array) -> Array:
        return np.sqrt(row_squares(np.asarray(W, float).T))

    def _summand_expressions(self, cp: Any, W: Any) -> Any:
        return cp.norm(W, 2, axis=0)

    def _ordered_weights(self, features: Sequence[Any], groups: Sequence[Any]) -> Any:
        return by_label("weights", self.weights, groups)


class BlockL2(SumOfNorms):
    """The sum over blocks of features of their 2-norm, taken across all groups: the classical group lasso.

    Parameters
    ----------
    strength : float
    blocks : array of shape (features,)
        The label of each of the term's features.
    weights : array of shape (blocks,), optional
        In sorted label order, or a series or dictionary with the blocks' labels. The square roots of the
        blocks' sizes are a common choice.

    Examples
    --------
    >>> BlockL2(1.0, blocks=["a", "a", "b"]).norm(np.array([[3.0], [-4.0], [1.0]]))
    6.0
    """

    summand_name = "block"

    def __init__(self, strength: float, blocks: Any, weights: Any = None) -> None:
        super().__init__(strength, weights)
        self.blocks = blocks

    @cached_property
    def _block_index(self) -> Indices:
        return frozen(encode("blocks", self.blocks)[1])

    def partition(self, shape: Shape) -> Indices:
        return self._block_index[:, None]

    def summands(self, W: Array) -> Array:
        return np.sqrt(np.bincount(self._block_index, row_squares(W)))

    def _summand_expressions(self, cp: Any, W: Any) -> Any:
        members = (np.flatnonzero(self._block_index == block) for block in np.unique(self._block_index))
        return cp.hstack([cp.norm(cp.vec(W[features], order="C"), 2) for features in members])

    def in_order_of(self, features: Sequence[Any], grouping: Any) -> Self:
        other = copy.copy(self)
        labels, index = encode("blocks", by_label("blocks", self.blocks, features))
        other._block_index = frozen(index)
        other.weights = by_label("weights", self.weights, labels.tolist())
        return other

    def for_shape(self, shape: Shape) -> Self:
        if len(self._block_index) != shape[0]:
            raise ValueError(
                f"BlockL2 takes one label per feature: {shape[0]} of them, not {len(self._block_index)}"
            )
        other = super().for_shape(shape)
        other.blocks = self._block_index
        return other


class FeatureMax(SumOfNorms):
    """The sum over features of the largest size across groups: the shared part of the dirty model.

    Parameters
    ----------
    strength : float
    weights : array of shape (features,), optional

    Examples
    --------
    >>> FeatureMax(1.0).norm(np.array([[3.0, -4.0], [0.0, 1.0]]))
    5.0
    """

    separable = True

    def summands(self, W: Array) -> Array:
        return np.abs(W, dtype=float).max(axis=1)

    def dual_summands(self, G: Array) -> Array:
        return np.abs(G, dtype=float).sum(axis=1)

    def prox(self, Z: Array, threshold: float) -> Array:
        clipped = np.array(Z, float, order="C")
        clip_rows(clipped, np.full(len(Z), self.thresholds(threshold), float))
        return clipped

    def _summand_expressions(self, cp: Any, W: Any) -> Any:
        return cp.max(cp.abs(W), axis=1)


class Nuclear(Penalty):
    """The sum of singular values, or trace norm: the groups' weights lie in a few directions.

    Parameters
    ----------
    strength : float

    Examples
    --------
    >>> Nuclear(1.0).norm(np.array([[3.0, 0.0], [0.0, -4.0]]))
    7.0
    """

    def norm(self, W: Array) -> float:
        return float(np.linalg.svdvals(W).sum())

    def dual_norm(self, G: Array) -> float:
        return float(np.linalg.svdvals(G)[0])

    def prox(self, Z: Array, threshold: float) -> Array:
        left, values, right = np.linalg.svd(Z, full_matrices=False)
        rank = np.count_nonzero(values > threshold)
        return (left[:, :rank] * (values[:rank] - threshold)) @ right[:rank]

    def expression(self, W: Any) -> Any:
        import cvxpy as cp

        return cp.normNuc(W)

    def dual_norm_within(self, sizes: Array) -> float:
        return float(np.linalg.norm(sizes))


BUILT_IN: dict[str, type[Penalty]] = {
    kind.__name__: kind for kind in (L1, FeatureL2, GroupL2, BlockL2, FeatureMax, Nuclear)
}
