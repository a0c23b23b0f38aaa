"""Reading the columns of a pandas frame, or of one partition, with errors that name the cell."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple

from c2s_cvx._support.validation import Array, float_array, require_nonnegative, type_name
from c2s_cvx.losses import Loss


class Numbers(NamedTuple):
    """Some rows, as a problem takes them."""

    X: Array
    y: Array
    weights: Array | None


@dataclass(frozen=True)
class NumberReader:
    """Which columns are the features, the target and the weights."""

    features: list[Any]
    target: Any
    weight: Any
    loss: Loss

    @classmethod
    def of(
        cls, frame: Any, features: Any, target: Any, weight: Any, ids: list[Any], loss: Loss
    ) -> "NumberReader":
        """The reader of a frame that has these columns. By default, all others are the features."""
        if not hasattr(frame, "select_dtypes"):
            raise ValueError(f"frame must be a pandas or a Dask data frame, not {type_name(frame)}")
        if isinstance(features, str):
            raise ValueError(f"features must be a list of column names, not the text {features!r}")
        names = list(frame.columns)
        roles = [target, *ids, *[weight] * (weight is not None)]
        if not all(isinstance(name, str | int) for name in roles):
            raise ValueError("target, attribute, user and sample_weight must be names of the frame's columns")
        features = [name for name in names if name not in roles] if features is None else list(features)
        for name in (*roles, *features):
            if names.count(name) != 1:
                raise ValueError(f"the frame has {names.count(name) or 'no'} columns named {name!r}")
        if not features or target in features:
            raise ValueError(f"features must list at least one column, and not the target {target!r}")
        return cls(features, target, weight, loss)

    @property
    def columns(self) -> list[Any]:
        """Every column that is read."""
        return [*self.features, self.target, *[self.weight] * (self.weight is not None)]

    def __call__(self, frame: Any) -> Numbers:
        y = _numbers(frame, [self.target])[:, 0]
        self.loss.check_targets(f"column {self.target!r}", y)
        weights = None
        if self.weight is not None:
            weights = _numbers(frame, [self.weight])[:, 0]
            require_nonnegative(f"column {self.weight!r}", weights)
        return Numbers(_numbers(frame, self.features), y, weights)


def _numbers(frame: Any, names: list[Any]) -> Array:
    """These columns as one C-ordered array of finite numbers."""
    columns = frame[names]
    if all(dtype.kind in "biuf" for dtype in columns.dtypes):  # a mixture would pass through objects
        columns = columns.astype(float)
    return float_array("the frame", columns, 2)


@contextmanager
def naming_partition(number: int) -> Iterator[None]:
    """Put the partition's number before any complaint about bad input."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"partition {number}: {error}") from None
