"""Making a failing input small and plain.

This works on the numbers themselves, so it serves named cases and drawn problems alike.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array, Indices

_PATIENCE = 12  # removals in a row that may fail before smaller ones are tried


class Reducer(ABC):
    """The ways to cut down one kind of input."""

    @abstractmethod
    def sizes(self, subject: Any) -> dict[str, int]:
        """The size of each dimension, in the order in which to shrink them."""

    def admits(self, subject: Any) -> bool:
        """Whether a solver can fairly be asked to solve this input."""
        return True

    @abstractmethod
    def restricted(self, subject: Any, dimension: str, kept: Indices) -> Iterator[Any]:
        """Inputs with only these positions of that dimension."""

    @abstractmethod
    def plainer(self, subject: Any) -> Iterator[tuple[str, Any]]:
        """Each unusual trait of the input, with the input that lacks it."""

    @abstractmethod
    def rounded(self, subject: Any, digits: int) -> Any:
        """The input with this many significant digits."""


def significant(values: Any, digits: int) -> Array:
    """The nearest numbers that print with this many digits."""
    return np.char.mod(f"%.{digits}g", np.asarray(values, np.float64)).astype(np.float64)


def unit_of(values: Array) -> float:
    """The power of ten by which these values are far from 1, or 1 if they are not."""
    orders = round(np.log10(abs(values).max() or 1.0))
    return 10.0**orders if abs(orders) > 1 else 1.0


def shrink(subject: Any, reducer: Reducer, fails: Callable[[Any], bool | None]) -> tuple[Any, list[str]]:
    """A smaller input that still fails, and the traits without which it does not.

    `fails` answers None where it cannot tell, which it also does once its budget is spent.
    """
    subject, _ = _plainest(subject, reducer, fails)
    before = None
    while before != (before := reducer.sizes(subject)):
        for dimension in before:
            subject = _shortest(subject, reducer, dimension, fails)
    subject, needs = _plainest(subject, reducer, fails)
    return _first((reducer.rounded(subject, digits) for digits in (1, 2, 4)), fails) or subject, needs


def _first(candidates: Iterable[Any], fails: Callable[[Any], bool | None]) -> Any:
    return next(filter(fails, candidates), None)


def _plainest(subject: Any, reducer: Reducer, fails: Callable[[Any], bool | None]) -> tuple[Any, list[str]]:
    outcomes: dict[str, bool | None] = {}
    while untried := [pair for pair in reducer.plainer(subject) if pair[0] not in outcomes]:
        trait, candidate = untried[0]
        outcomes[trait] = fails(candidate)
        subject = candidate if outcomes[trait] else subject
    return subject, [trait for trait, failed in outcomes.items() if failed is False]


def _shortest(subject: Any, reducer: Reducer, dimension: str, fails: Callable[[Any], bool | None]) -> Any:
    """Remove halves, then quarters, and so on down to single positions."""
    chunk = reducer.sizes(subject)[dimension]
    while chunk := chunk // 2:
        start = misses = 0
        while start < (size := reducer.sizes(subject)[dimension]) and chunk < size and misses < _PATIENCE:
            kept = np.delete(np.arange(size), slice(start, start + chunk))
            if (smaller := _first(reducer.restricted(subject, dimension, kept), fails)) is not None:
                subject, misses = smaller, 0
            else:
                start, misses = start + chunk, misses + 1
    return subject
