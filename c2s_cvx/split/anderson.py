"""Anderson's extrapolation of a fixed-point iteration."""

import numpy as np

from c2s_cvx.validation import Array

_MEMORY = 8


class Anderson:
    """Mixes the latest points so that the steps that led to them cancel as nearly as they can."""

    def __init__(self, point_size: int, step_size: int) -> None:
        self.points, self.steps = np.empty((_MEMORY, point_size)), np.empty((_MEMORY, step_size))
        self.inner, self.count = np.empty((_MEMORY, _MEMORY)), 0

    def forget(self) -> None:
        self.count = 0

    def mix(self, point: Array, step: Array) -> Array | None:
        """Remember a point and its step, and return the mixture if there is one. It may be no better."""
        slot, self.count = self.count % _MEMORY, self.count + 1
        used = min(self.count, _MEMORY)
        self.points[slot], self.steps[slot] = point.ravel(), step.ravel()
        self.inner[slot, :used] = self.inner[:used, slot] = self.steps[:used] @ self.steps[slot]
        self.inner[slot, slot] *= 1 + 1e-8
        if used < 2 or not self.inner[slot, slot] > 1e-290:
            return None
        try:
            mixture = np.linalg.solve(self.inner[:used, :used], self.inner[slot, slot].repeat(used))
        except np.linalg.LinAlgError:
            return None
        return ((mixture / mixture.sum()) @ self.points[:used]).reshape(point.shape)
