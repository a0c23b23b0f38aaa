"""A term says who shares a weight vector, on which features, and how it is penalised."""

from dataclasses import KW_ONLY, dataclass
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.sums import accurate_sum, row_squares
from c2s_cvx._support.validation import Array, Indices, Mask, number
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.penalties import Penalty


@dataclass(frozen=True, eq=False)
class Term:
    """One summand of a model: weights W of shape (its features, its groups).

    It adds ⟨x_i, W[:, group of row i]⟩ to each fitted value, and penalty(W / s) + ridge·‖W / s‖² to the
    objective.

    Parameters
    ----------
    penalty : Penalty, optional
        Without a penalty or a ridge the term is free.
    by : array of shape (rows,), or a tuple of them, optional
        Each row's group, as labels of any sortable kind. By default all rows are one group. With a matrix Y,
        each group is divided by output.
    features : sequence of int or str, optional
        The columns of X that the term uses, by position or, for a data frame, by name. By default all.
    ridge : float or array of shape (features,)
        One per feature needs a penalty that separates over features: `L1`, `FeatureL2`, `FeatureMax` or none.
    scales : array of shape (features,), optional
        s, positive. A feature of larger scale is penalised less.
    nonnegative : bool
        Whether W ≥ 0 is required.

    Examples
    --------
    >>> from c2s_cvx.penalties import GroupL2
    >>> intercept = Term(features=[0])
    >>> deviations = Term(GroupL2(1.0), by=["ann", "ann", "bo"], ridge=0.5)
    """

    penalty: Penalty | None = None
    _: KW_ONLY
    by: Any = None
    features: Any = None
    ridge: Any = 0.0
    scales: Any = None
    nonnegative: bool = False


class BoundTerm(NamedTuple):
    """A `Term` as a problem holds it: checked against the data, with its groups numbered.

    `features` is None for all of them, `ridge` a number or a vector that is not all zero, and `strength` 0
    without a penalty. It can stand for a `Term` in another problem on the same rows.
    """

    grouping: Grouping
    shape: tuple[int, int]
    penalty: Penalty | None = None
    strength: float = 0.0
    features: Indices | None = None
    ridge: Array | float = 0.0
    scales: Array | None = None
    nonnegative: bool = False

    @property
    def by(self) -> Grouping:
        """The grouping, in the form that `Term` takes."""
        return self.grouping

    @property
    def size(self) -> int:
        """The number of weights."""
        return self.shape[0] * self.shape[1]

    @property
    def columns(self) -> Indices:
        """The column of X that each row of W acts on."""
        return np.arange(self.shape[0]) if self.features is None else self.features

    @property
    def has_ridge(self) -> bool:
        """Whether any feature has a ridge."""
        return not isinstance(self.ridge, float) or self.ridge > 0

    @property
    def ridge_column(self) -> Array | float:
        """The ridge in a form that broadcasts against W."""
        return self.ridge if isinstance(self.ridge, float) else self.ridge[:, None]

    @property
    def removed(self) -> bool:
        """Whether an infinite strength holds every weight at zero."""
        return self.strength == np.inf and self.penalty is not None and self.penalty.free(self.shape) is None

    @property
    def free_entries(self) -> Mask | None:
        """The entries of W with neither penalty nor ridge, if there are any."""
        free = self.penalty.free(self.shape) if self.penalty and self.strength else np.ones(self.shape, bool)
        if free is None or not self.has_ridge:
            return free
        free = free & (self.ridge_column == 0)
        return free if free.any() else None

    def with_strength(self, strength: float) -> "BoundTerm":
        """The same term, with its penalty at another strength."""
        if self.penalty is None:
            raise ValueError("it has no penalty, and so no strength")
        penalty = self.penalty.with_strength(strength)
        return self._replace(penalty=penalty, strength=penalty.strength)

    def with_ridge(self, ridge: float) -> "BoundTerm":
        """The same term, with this ridge on every feature."""
        return self._replace(ridge=number("ridge", ridge, zero=True))

    def scaled(self, W: Array) -> Array:
        """W / s, of which the penalty and the ridge are taken."""
        return W if self.scales is None else W / self.scales[:, None]

    def unscaled(self, W: Array) -> Array:
        """W · s. It also takes a gradient in W to the gradient in W / s."""
        return W if self.scales is None else W * self.scales[:, None]

    def value(self, W: Array) -> float:
        """The penalty and the ridge: infinite where W breaks a constraint."""
        if self.nonnegative and W.min() < 0:
            return np.inf
        W = self.scaled(W)
        total = 0.0
        if self.penalty and self.strength and (size := self.penalty.norm(W)):  # ∞ · 0 is 0 here
            total = self.strength * size
        if self.has_ridge:
            total += accurate_sum(self.ridge * row_squares(W))
        return total

    def dual_norm(self, G: Array) -> float:
        """The least strength at which W = 0 is optimal against the correlations G, free entries aside."""
        if self.penalty is None:
            return 0.0
        G = self.unscaled(G)
        free = self.penalty.free(self.shape)
        if free is not None:
            G = G * ~free
        return self.penalty.dual_norm(np.maximum(G, 0.0) if self.nonnegative else G)

    def feasible(self, W: Array) -> Array:
        """The nearest weights at which `value` is finite."""
        if self.penalty and self.strength == np.inf:
            free = self.penalty.free(self.shape)
            W = np.zeros_like(W) if free is None else W * free
        return np.maximum(W, 0.0) if self.nonnegative else W

    def shrink(self, Z: Array, step: float) -> Array:
        """The proximal operator of step × the penalty and the sign constraint, in the units of W / s."""
        if self.removed:
            return np.zeros_like(Z)
        if self.nonnegative:
            Z = np.maximum(Z, 0.0)
        return self.penalty.prox(Z, step * self.strength) if self.penalty and self.strength else Z

    def prox(self, Z: Array, step: float) -> Array:
        """The W that minimises ½‖(W − Z) / s‖² + step·value(W)."""
        W = self.unscaled(self.shrink(self.scaled(Z), step))
        return W / (1.0 + 2.0 * step * self.ridge_column) if self.has_ridge else W


Point = dict[str, Array]
