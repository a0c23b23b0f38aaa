"""Weights stored without their zeros, which is what a long path mostly holds."""

from collections.abc import Iterator, Mapping

import numpy as np

from c2s_cvx._support.validation import Array, frozen


class PackedWeights(Mapping[str, Array]):
    """A read-only point whose arrays are rebuilt when they are asked for.

    All points of a path share `unpacked`, which keeps each term's latest array: reading one solution again
    and again costs nothing, and the path never holds more than one dense copy.
    """

    def __init__(self, point: Mapping[str, Array], unpacked: dict[str, tuple[Array, Array]]) -> None:
        self._unpacked, self._parts = unpacked, {}
        for name, W in point.items():
            nonzero = W.T != 0  # solvers hold the largest terms group by group
            self._parts[name] = W.shape, np.packbits(nonzero), W.T[nonzero]

    def __getitem__(self, name: str) -> Array:
        shape, bits, values = self._parts[name]
        latest = self._unpacked.get(name)
        if latest is None or latest[0] is not values:
            dense = np.zeros(shape[0] * shape[1])
            dense[np.unpackbits(bits, count=len(dense)).view(bool)] = values
            self._unpacked[name] = latest = values, frozen(dense).reshape(shape[::-1]).T
        return latest[1]

    def __iter__(self) -> Iterator[str]:
        return iter(self._parts)

    def __len__(self) -> int:
        return len(self._parts)

    def __repr__(self) -> str:
        return repr(dict(self))
