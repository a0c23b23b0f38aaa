"""What solvers hand over, and what users get back."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, frozen
from c2s_cvx.convex.certificate import Certificate
from c2s_cvx.convex.objective.terms import Point
from c2s_cvx.status import Status


class Outcome(NamedTuple):
    """A solver's last point. `exhausted` says that it ran out of iterations, not out of progress."""

    point: Point
    certificate: Certificate
    history: Sequence[float]
    exhausted: bool = False
    stages: tuple[str, ...] = ()


# From a problem, the tolerance, the most iterations and a start.
Solver = Callable[[Any, float, int | None, Point | None], Outcome]


@dataclass(frozen=True, eq=False)
class Solution:
    """An answer with its certificate. The weights need not be unique; the objective is.

    Attributes
    ----------
    status : Status
        "optimal" only if `relative_gap` met the tolerance.
    objective, gap, relative_gap : float
        As in `Certificate`: the optimum is at least ``objective - gap``.
    coefficients : mapping from term names to arrays
        Each of shape (the term's features, its groups), with columns in the order of ``problem.groups``.
    dual : array of the shape of y
        The dual point that proves the gap.
    history : array
        The objective at the start and after each iteration.
    stages : tuple of str
        The algorithms that ran, in order.
    """

    status: Status
    method: str
    objective: float
    gap: float
    relative_gap: float
    seconds: float
    problem: Any = field(repr=False)
    coefficients: Mapping[str, Array] = field(repr=False)
    dual: Array = field(repr=False)
    history: Array = field(repr=False)
    stages: tuple[str, ...] = field(default=(), repr=False)

    @property
    def lower_bound(self) -> float:
        """No point has a lower objective."""
        return Certificate(self.objective, self.gap, self.dual).lower_bound

    @property
    def iterations(self) -> int:
        """How many iterations `history` records."""
        return len(self.history) - 1

    @property
    def fitted(self) -> Array:
        """The fitted value of each row, offset included, in the shape of y."""
        return self.problem.fitted_at(self.coefficients)

    def on_features(self, name: str) -> Array:
        """A term's weights, with a row for every feature and a column for each group."""
        term = self.problem.terms[name]
        weights = np.zeros((self.problem.n_features, term.shape[1]))
        weights[term.columns] = self.coefficients[name]
        return weights


class PackedWeights(Mapping[str, Array]):
    """A read-only point, stored without its zeros. Its arrays are rebuilt when they are asked for.

    All points of a path share `unpacked`, which keeps each term's latest array: reading one solution again
    and again costs nothing, and the path never holds more than one dense copy.
    """

    def __init__(self, point: Mapping[str, Array], unpacked: dict[str, tuple[Array, Array]]) -> None:
        self._unpacked, self._parts = unpacked, {}
        for name, W in point.items():
            order: Any = "F" if W.flags.fnc else "C"  # solvers hold some terms group by group
            flat = W.ravel(order)
            nonzero = flat != 0
            self._parts[name] = W.shape, order, np.packbits(nonzero), flat[nonzero]

    def __getitem__(self, name: str) -> Array:
        shape, order, bits, values = self._parts[name]
        latest = self._unpacked.get(name)
        if latest is None or latest[0] is not values:
            dense = np.zeros(shape[0] * shape[1])
            dense[np.unpackbits(bits, count=len(dense)).view(bool)] = values
            self._unpacked[name] = latest = values, frozen(dense).reshape(shape, order=order)
        return latest[1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return repr(dict(self))
