"""The objective in W and H alone (Eq. 2), as a descent sees it, whether by Gram matrices or raw rows."""

from abc import ABC, abstractmethod
from typing import Generic, Protocol, TypeVar

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split.expansion import Expansion
from c2s_cvx.split.fast.mixing import best_mixing
from c2s_cvx.split.problem import SplitProblem


class Iterate(Protocol):
    """A point with its objective."""

    @property
    def value(self) -> float: ...
    @property
    def loss(self) -> float: ...
    @property
    def cost(self) -> float:
        """Of the blocks. What `value` has beyond this and the loss is η‖H‖²."""

    @property
    def noise(self) -> float:
        """The rounding error that `value` may carry."""

    @property
    def weights(self) -> Array:
        """The slope of each block's cost in Σ|w|^p, as (views, topics). Infinite for blocks out of use."""

    @property
    def W(self) -> Array: ...
    @property
    def H(self) -> Array: ...


Point = TypeVar("Point", bound=Iterate)


class Sweeper(ABC, Generic[Point]):
    """The cheap step of a descent, with its memory of the path."""

    @abstractmethod
    def sweep(self, point: Point) -> tuple[Point, float, float]:
        """A point that is no higher but for rounding, and two estimates, which are infinite if unknown.

        They are a subproblem's duality gap, and what an exact step in one block alone would gain.
        """

    @abstractmethod
    def forget(self, nearby: bool) -> None:
        """The next sweep starts from another point: `nearby`, or after a jump."""


class ReducedObjective(ABC, Generic[Point]):
    """H and B follow W, unless they are given: then this is a convex subproblem."""

    def __init__(self, problem: SplitProblem, H: Array | None = None, B: Array | None = None) -> None:
        self.problem, self.penalty, penalty = problem, problem.penalty, problem.penalty
        self.H, self.B = None if H is None else H.copy(), B
        self.fixed_weights = None if B is None else penalty.weights(B)
        self.ends = penalty.ends
        self.constants = (float(penalty.p), penalty.r, penalty.gamma, penalty.eta)

    def new_weights(self) -> Array:
        """The blocks' weights where B is given, or else room for a kernel to write them."""
        return (
            np.empty((len(self.ends), self.problem.n_topics))
            if self.fixed_weights is None
            else self.fixed_weights
        )

    @abstractmethod
    def at(self, W: Array, H: Array) -> Point:
        """Evaluate W, with a free H moved towards its best from this guess, and balanced."""

    @abstractmethod
    def expansion(self, point: Point) -> Expansion:
        """The loss to second order about the point."""

    @abstractmethod
    def sweeper(self) -> Sweeper[Point]:
        """A sweeper with no memory yet."""

    @abstractmethod
    def newton(self, point: Point) -> Point:
        """A Newton step on the non-zero entries, halved until it is no worse."""

    @abstractmethod
    def nanoseconds(self, point: Point) -> tuple[float, float]:
        """Roughly how long a sweep and a Newton step take. The step's time is infinite if it is too large."""

    @abstractmethod
    def transformed(self, point: Point, mixing: Array) -> Point:
        """The point W M, M⁻¹ H, given Mᵀ."""

    def mixed(self, point: Point) -> Point:
        """The point with its topics mixed to a lower penalty."""
        mixing = best_mixing(self.penalty, point.W, point.H)
        return point if mixing is None else self.transformed(point, mixing)


def in_use(point: Iterate) -> np.ndarray:
    """Which blocks are in use, as (views, topics)."""
    return point.weights < np.inf
