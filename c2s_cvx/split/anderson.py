"""Anderson's extrapolation of the sweeps."""

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.split import kernels

_MEMORY = 6


class Anderson:
    """Mixes the latest states so that the steps that led to them cancel as nearly as they can."""

    def __init__(self, shape: tuple[int, ...], metric: Array) -> None:
        self.states, self.steps = np.empty((_MEMORY, *shape)), np.empty((_MEMORY, shape[0] * shape[2]))
        self.inner, self.metric, self.count = np.empty((_MEMORY, _MEMORY)), metric, 0

    def forget(self) -> None:
        self.count = 0

    def mix(self, before: Array, after: Array) -> Array | None:
        """Remember a sweep's two ends, and return the mixture if there is one. It may be no better."""
        slot, self.count = self.count % _MEMORY, self.count + 1
        self.states[slot], mixture = after, np.empty(min(self.count, _MEMORY))
        if not kernels.cancelling_mixture(before, after, self.metric, self.steps, self.inner, slot, mixture):
            return None
        return (mixture @ self.states[: len(mixture)].reshape(len(mixture), -1)).reshape(after.shape)
