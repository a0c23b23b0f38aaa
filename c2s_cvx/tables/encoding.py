"""From a data frame's columns to a numeric design."""

import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby
from operator import attrgetter
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from c2s_cvx._support.validation import MAX_MAGNITUDE, TooLargeError, require_size
from c2s_cvx.tables import columns
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.frames import SparseTable, require_columns
from c2s_cvx.tables.labels import as_categories, look_up

MANY_LEVELS = 100  # past this, categories are better held as groups, or as sparse indicators
MAX_LEVELS = 1_000  # of dense indicators, which then take 8 kB a row
_ROWS_TO_SHORTLIST = 12  # few columns agree with a target on this many rows, unless they are it


class Column(NamedTuple):
    """A column of the frame, with its categories if it has any."""

    name: Any
    kind: Kind
    levels: Sequence[Any] = ()


@dataclass(frozen=True)
class Encoding:
    """The feature columns of a frame, and how each becomes numbers.

    Every category gets an indicator, and one not seen in training gets zeros. A column that is left out
    holds its place with zeros, until `without` removes it.
    """

    columns: Sequence[Column]

    @classmethod
    def learn(
        cls,
        frame: pd.DataFrame,
        features: Sequence[Hashable] | None = None,
        reserved: Collection[Hashable] = (),
        targets: np.ndarray | None = None,
    ) -> Self:
        """Read `features`, or by default all columns but the `reserved` ones.

        By default, columns that name the rows are left out, and so are copies of `targets`, which is a
        vector or has a column for each target.
        """
        if isinstance(features, str):
            raise ValueError(f"features must be a list of column names, not the text {features!r}")
        is_chosen = features is not None
        others = (name for name in frame.columns if name not in reserved)
        names = dict.fromkeys(others if features is None else features)
        require_columns(frame, names)
        copies = () if targets is None else _copies_of_targets(frame, targets)
        dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
        found = []
        for name in names:
            kind = Kind.NUMBER
            if name in copies:
                if is_chosen:
                    raise ValueError(f"features has the column {name!r}, which equals the target")
                kind = Kind.LEFT_OUT
            elif not _is_plain(dtypes[name]) or columns.has_id_name(name):  # else no cell need be read
                kind = columns.kind_of(frame[name])
                if not is_chosen and columns.names_rows(frame[name], kind):
                    kind = Kind.LEFT_OUT
            found.append(Column(name, kind, as_categories(frame[name])[0] if kind == Kind.CATEGORY else ()))
        return cls(found)

    def names(self, *kinds: Kind) -> list[Any]:
        """The names of the columns of these kinds, or of all."""
        return [column.name for column in self.columns if not kinds or column.kind in kinds]

    def without(self, names: Collection[Any]) -> Self:
        """The encoding of the other columns."""
        unwanted = set(names)
        return type(self)([column for column in self.columns if column.name not in unwanted])

    @property
    def labels(self) -> list[str]:
        """A name for each column of the design."""
        labels = []
        for name, _, levels in self.columns:
            labels += [f"{name}={'(missing)' if level is None else level}" for level in levels] or [str(name)]
        return labels

    @property
    def widths(self) -> list[int]:
        """How many columns of the design each column of the frame becomes."""
        return [len(column.levels) or 1 for column in self.columns]

    def warn_of_left_out(self, expected: Collection[Any] = ()) -> None:
        """Name the columns that are left out, but for the `expected` ones."""
        names = [name for name in self.names(Kind.LEFT_OUT) if name not in expected]
        if names:
            warnings.warn(
                f"left out as row numbers, ids or the target itself: {names}. To use an id as a feature, "
                "rename it or name it in `features` (for SPLIT, in `views`)",
                stacklevel=4,
            )

    def design(self, frame: Any, intercept: bool = False, allow_sparse: bool = False) -> Any:
        """The design, with a last column of ones if `intercept`.

        With `allow_sparse`, it is a `csr_array` if the table is sparse or a column has many categories.
        """
        require_columns(frame, self.names(Kind.NUMBER, Kind.TIME, Kind.CATEGORY))
        is_sparse = isinstance(frame, SparseTable) or (
            allow_sparse and max(self.widths, default=0) > MANY_LEVELS
        )
        shape = len(frame), sum(self.widths) + intercept
        if not is_sparse:
            _require_room(self.columns, shape)
        parts = []
        for kind, run in groupby(self.columns, attrgetter("kind")):
            if kind == Kind.NUMBER:
                parts.append(_numbers(frame, [column.name for column in run]))
            else:
                parts += [_block(frame, column, is_sparse) for column in run]
        parts.append(np.ones((len(frame), int(intercept))))
        if is_sparse:
            return sparse.hstack(list(map(sparse.csr_array, parts)), "csr")
        return np.concatenate(parts, axis=1, out=np.empty(shape))


def _require_room(features: Sequence[Column], shape: tuple[int, int]) -> None:
    for name, _, levels in features:
        if len(levels) > MAX_LEVELS:
            raise TooLargeError(
                f"column {name!r} has {len(levels):,} categories, whose indicators would need "
                f"{8e-9 * len(levels) * shape[0]:,.2f} GB; the limit is {MAX_LEVELS:,} categories. "
                "Leave it out of the features, or group its rare categories"
            )
    require_size("the design", shape)


def _numbers(frame: Any, names: list[Any]) -> Any:
    """Columns of numbers. Plain ones are copied together, unless one has a bad cell, which must be named."""
    if isinstance(frame, SparseTable):
        matrix = frame.matrix[:, frame.columns.get_indexer(names)].astype(np.float64)
        for entry in np.flatnonzero(~(np.abs(matrix.data) <= MAX_MAGNITUDE)):
            columns.as_numbers(frame[names[matrix.indices[entry]]])
        return matrix
    part = frame[names]
    if all(map(_is_plain, part.dtypes)):
        numbers = part.to_numpy(dtype=np.float64)
        if max(numbers.max(), -numbers.min()) <= MAX_MAGNITUDE:
            return numbers
    return np.column_stack([columns.as_numbers(part[name]) for name in names])


def _block(frame: pd.DataFrame, column: Column, is_sparse: bool) -> Any:
    """A column's days, its indicators, or the zeros that hold its place."""
    name, kind, levels = column
    if kind != Kind.CATEGORY:
        return columns.as_days(frame[name])[:, None] if kind == Kind.TIME else np.zeros((len(frame), 1))
    identity: Any = partial(sparse.eye_array, format="csr") if is_sparse else np.eye
    # An unseen category has the code -1, and so gets the last row, which is empty.
    return identity(len(levels) + 1, len(levels), dtype=bool)[look_up(frame[name], levels)]


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _copies_of_targets(frame: pd.DataFrame, targets: np.ndarray) -> set[Any]:
    """The columns that equal a target in every row."""
    targets = targets.reshape(len(frame), -1)
    # Rows from all over, and those where the target first changes, in case it is nearly constant.
    changes = np.flatnonzero(targets[:, 0] != targets[0, 0])[:_ROWS_TO_SHORTLIST]
    rows = np.r_[np.linspace(0, len(frame) - 1, _ROWS_TO_SHORTLIST, dtype=np.intp), changes]
    by_sample: dict[Hashable, list[np.ndarray]] = {}
    for target in targets.T:
        by_sample.setdefault(_comparable(target[rows].tolist()), []).append(target)
    samples = frame.take(rows).to_numpy(dtype=object).T.tolist()
    return {
        name
        for name, sample in zip(frame.columns, samples, strict=True)
        for target in by_sample.get(_comparable(sample), ())
        if _is_copy(frame[name], target)
    }


def _is_copy(column: pd.Series, target: np.ndarray) -> bool:
    """Whether the cells are the target's, to the precision of the coarser of the two."""
    precision = np.float32 if np.float32 in (column.dtype, target.dtype) else np.float64
    return _comparable(column, precision) == _comparable(target, precision)


def _comparable(cells: Any, precision: Any = np.float32) -> Hashable:
    """Numbers in this precision, however they are held, or failing that text."""
    try:
        with np.errstate(over="ignore"):
            return (np.asarray(cells, precision) + 0).tobytes()  # + 0 turns -0 into 0
    except (TypeError, ValueError):
        return tuple(map(str, cells))
