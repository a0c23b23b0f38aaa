"""From a data frame's columns to a numeric design."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import MAX_MAGNITUDE, Array, TooLargeError, require_size
from c2s_cvx.estimators import columns

MAX_LEVELS = 1_000


def require_columns(frame: pd.DataFrame, names: Sequence[Hashable]) -> None:
    """Require each name to belong to exactly one column."""
    repeated = set(frame.columns[frame.columns.duplicated()])
    for name in names:
        if name not in frame.columns:
            shown = ", ".join(map(repr, frame.columns[:20]))
            raise ValueError(f"X has no column {name!r}. Its columns are {shown}")
        if name in repeated:
            raise ValueError(f"X has more than one column {name!r}")


@dataclass(frozen=True)
class Encoding:
    """The feature columns, each with its categories, or None if it is numeric.

    Every category gets an indicator, and one not seen in training gets zeros.
    """

    names: list[Any]
    levels: list[list[Any] | None]

    @classmethod
    def learn(
        cls, frame: pd.DataFrame, features: Sequence[Hashable] | None, reserved: Sequence[Hashable]
    ) -> tuple[Self, list[Any]]:
        """Use `features`, or all columns but the reserved ones and apparent ids, which are returned."""
        if isinstance(features, str):
            raise ValueError(f"features must be a list of column names, not the text {features!r}")
        names = (
            [name for name in frame.columns if name not in reserved]
            if features is None
            else list(dict.fromkeys(features))
        )
        require_columns(frame, names)
        skipped = [name for name in names if features is None and columns.looks_like_id(frame[name])]
        names = [name for name in names if name not in skipped]
        levels: list[list[Any] | None] = []
        for name, kind in frame.dtypes[names].items():
            found = (
                columns.as_labels(frame[name])[0]
                if kind.kind == "O" and columns.is_categorical(frame[name])
                else None
            )
            if found and len(found) > MAX_LEVELS:
                raise TooLargeError(
                    f"column {name!r} has {len(found):,} categories, whose indicators would need "
                    f"{8e-9 * len(found) * len(frame):,.2f} GB; the limit is {MAX_LEVELS:,} categories. "
                    "Leave it out of the features, or group its rare categories"
                )
            levels.append(found)
        return cls(names, levels), skipped

    @property
    def labels(self) -> list[str]:
        """A name for each column of the design."""
        return [
            label
            for name, levels in zip(self.names, self.levels, strict=True)
            for label in ([str(name)] if levels is None else [f"{name}={level}" for level in levels])
        ]

    def design(self, frame: pd.DataFrame, intercept: bool) -> Array:
        """The design, with a last column of ones if `intercept`."""
        require_columns(frame, self.names)
        widths = [1 if levels is None else len(levels) for levels in self.levels]
        shape, starts = (len(frame), sum(widths) + intercept), np.cumsum([0, *widths])
        require_size("the design", shape)
        design = np.zeros(shape)
        design[:, starts[-1] :] = 1.0
        kinds = frame.dtypes[self.names]
        plain = [
            isinstance(kind, np.dtype) and kind.kind in "biuf" and levels is None
            for kind, levels in zip(kinds, self.levels, strict=True)
        ]
        numbers = frame[kinds.index[plain]].to_numpy(dtype=np.float64)
        design[:, slice(len(plain)) if all(plain) else starts[:-1][plain]] = numbers
        if numbers.size and not max(numbers.max(), -numbers.min()) <= MAX_MAGNITUDE:
            plain = [False] * len(plain)  # go column by column, to name the cell
        for name, levels, start, done in zip(self.names, self.levels, starts, plain, strict=False):
            if levels is not None:
                codes = columns.look_up(frame[name], levels)
                design[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1.0
            elif not done:
                design[:, start] = columns.as_numbers(frame[name])
        return design
