"""From a data frame's columns to a numeric design."""

import warnings
from collections.abc import Collection, Hashable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import numpy as np
import pandas as pd
from scipy import sparse

from c2s_cvx._support.validation import MAX_MAGNITUDE, Array, TooLargeError, require_size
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

    @property
    def labels(self) -> list[str]:
        """A name for each of its columns in the design."""
        if self.kind != Kind.CATEGORY:
            return [str(self.name)]
        return [f"{self.name}={'(missing)' if level is None else level}" for level in self.levels]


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
        chosen = features is not None
        others = (name for name in frame.columns if name not in reserved)
        names = list(dict.fromkeys(others if features is None else features))
        require_columns(frame, names)
        copies = set() if targets is None else _copies_of_targets(frame, names, targets)
        if chosen and copies:
            raise ValueError(f"features has the column {copies.pop()!r}, which equals the target")
        dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
        found = []
        for name in names:
            kind = Kind.NUMBER
            if not _is_plain(dtypes[name]) or columns.has_id_name(name):  # else no cell need be read
                kind = columns.kind_of(frame[name])
                kind = Kind.LEFT_OUT if not chosen and columns.names_rows(frame[name], kind) else kind
            kind = Kind.LEFT_OUT if name in copies else kind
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
        return [label for column in self.columns for label in column.labels]

    @property
    def widths(self) -> list[int]:
        """How many columns of the design each column of the frame becomes."""
        return [len(column.levels) if column.kind == Kind.CATEGORY else 1 for column in self.columns]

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
        if isinstance(frame, SparseTable):
            parts = [_sparse_numbers(frame, self.names())]
        elif allow_sparse and max(self.widths, default=0) > MANY_LEVELS:
            parts = [_sparse_column(frame, column) for column in self.columns]
        else:
            return self._dense_design(frame, intercept)
        return sparse.hstack([*parts, sparse.csr_array(np.ones((len(frame), int(intercept))))], format="csr")

    def _dense_design(self, frame: pd.DataFrame, intercept: bool) -> Array:
        for name, _, levels in self.columns:
            if len(levels) > MAX_LEVELS:
                raise TooLargeError(
                    f"column {name!r} has {len(levels):,} categories, whose indicators would need "
                    f"{8e-9 * len(levels) * len(frame):,.2f} GB; the limit is {MAX_LEVELS:,} categories. "
                    "Leave it out of the features, or group its rare categories"
                )
        starts = np.cumsum([0, *self.widths])
        shape = len(frame), starts[-1] + intercept
        require_size("the design", shape)
        design = np.zeros(shape)
        design[:, starts[-1] :] = 1.0

        # Columns of plain numbers are copied together. If one has a bad cell, the loop below names it.
        dtypes = dict(zip(frame.columns, frame.dtypes, strict=True))
        copied = np.array(
            [kind == Kind.NUMBER and _is_plain(dtypes[name]) for name, kind, _ in self.columns], dtype=bool
        )
        if copied.any():
            names = [column.name for column, plain in zip(self.columns, copied, strict=True) if plain]
            numbers = frame[names].to_numpy(dtype=np.float64)
            design[:, slice(len(copied)) if copied.all() else starts[:-1][copied]] = numbers
            copied &= max(numbers.max(), -numbers.min()) <= MAX_MAGNITUDE
        for index in np.flatnonzero(~copied).tolist():
            name, kind, levels = self.columns[index]
            start = starts[index]
            if kind == Kind.CATEGORY:
                codes = look_up(frame[name], levels)
                design[np.flatnonzero(codes >= 0), start + codes[codes >= 0]] = 1.0
            elif kind != Kind.LEFT_OUT:
                design[:, start] = (columns.as_days if kind == Kind.TIME else columns.as_numbers)(frame[name])
        return design


def _sparse_numbers(table: SparseTable, names: list[Any]) -> Any:
    matrix = table.matrix[:, table.columns.get_indexer(names)].astype(np.float64)
    for entry in np.flatnonzero(~(np.abs(matrix.data) <= MAX_MAGNITUDE))[:1]:
        columns.as_numbers(table[names[matrix.indices[entry]]])  # which names the cell
    return matrix


def _sparse_column(frame: pd.DataFrame, column: Column) -> Any:
    if column.kind != Kind.CATEGORY:
        return sparse.csr_array(Encoding([column]).design(frame))
    codes = look_up(frame[column.name], column.levels)
    rows = np.flatnonzero(codes >= 0)
    return sparse.csr_array((np.ones(len(rows)), (rows, codes[rows])), (len(frame), len(column.levels)))


def _is_plain(dtype: Any) -> bool:
    return isinstance(dtype, np.dtype) and dtype.kind in "biuf"


def _copies_of_targets(frame: pd.DataFrame, names: list[Any], targets: np.ndarray) -> set[Any]:
    """The columns that equal a target in every row."""
    targets = targets.reshape(len(frame), -1)
    # Rows from all over, and rows where the target changes, in case it is nearly constant.
    changes = np.flatnonzero(targets[1:, 0] != targets[:-1, 0])[:_ROWS_TO_SHORTLIST]
    rows = np.r_[np.linspace(0, len(frame) - 1, _ROWS_TO_SHORTLIST).astype(np.intp), changes, changes + 1]
    by_sample: dict[Hashable, list[np.ndarray]] = {}
    for target in targets.T:
        by_sample.setdefault(_comparable(target[rows].tolist()), []).append(target)
    wanted = set(names)
    samples = frame.take(rows).to_numpy(dtype=object).T.tolist()
    return {
        name
        for name, sample in zip(frame.columns, samples, strict=True)
        if name in wanted
        for target in by_sample.get(_comparable(sample), ())
        if _is_copy(frame[name], target)
    }


def _is_copy(column: pd.Series, target: np.ndarray) -> bool:
    """Whether the cells are the target's, to the precision of the coarser of the two."""
    try:
        single = np.float32 in (column.dtype, target.dtype)
        precision = np.float32 if single else np.float64
        return np.array_equal(column.to_numpy(dtype=precision), target.astype(precision))
    except (TypeError, ValueError):
        return _comparable(column.tolist()) == _comparable(target.tolist())


def _comparable(cells: list[Any]) -> Hashable:
    """Numbers in single precision, however they are held, or failing that text."""
    try:
        with np.errstate(over="ignore"):
            return np.array(cells, dtype=np.float64).astype(np.float32).tobytes()
    except (TypeError, ValueError):
        return tuple(map(str, cells))
