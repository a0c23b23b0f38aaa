"""Any table in memory as a pandas data frame, and the names of its cells."""

from collections.abc import Hashable, Iterable
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np
import pandas as pd


class SparseTable:
    """A sparse matrix that answers as a data frame does, as far as finding its ids and features needs."""

    def __init__(self, matrix: Any) -> None:
        from scipy import sparse

        self.matrix, self.shape = sparse.csr_array(matrix), matrix.shape
        self.columns, self.dtypes = pd.RangeIndex(self.shape[1]), [matrix.dtype] * self.shape[1]

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, name: Hashable) -> pd.Series:
        return pd.Series(self.matrix[:, [self.columns.get_loc(name)]].toarray()[:, 0], name=name)

    def take(self, rows: np.ndarray) -> "SparseTable":
        """These rows."""
        return SparseTable(self.matrix[rows])

    def to_numpy(self, dtype: Any) -> np.ndarray:
        """The matrix, dense."""
        return self.matrix.toarray().astype(dtype)


def is_frame(table: Any) -> bool:
    """Whether the table is a data frame of any library, and so has named and typed columns."""
    return isinstance(table, pd.DataFrame) or isinstance(
        narwhals.from_native(table, pass_through=True), narwhals.DataFrame | narwhals.LazyFrame
    )


def to_pandas(table: Any) -> pd.DataFrame:
    """A pandas frame in this machine's byte order. Categories and dates of other libraries are kept."""
    if not isinstance(table, pd.DataFrame) and is_frame(table):
        foreign = narwhals.from_native(table)
        table = (foreign.collect() if isinstance(foreign, narwhals.LazyFrame) else foreign).to_pandas()
    frame = table if isinstance(table, pd.DataFrame) else pd.DataFrame(table, copy=False)
    changes = {name: kind for name, dtype in frame.dtypes.items() if (kind := _usual_dtype(dtype))}
    return frame.astype(changes) if changes else frame


def _usual_dtype(dtype: Any) -> Any:
    """The dtype to convert to, if pandas cannot work with this one as it does with its own."""
    if isinstance(dtype, np.dtype):
        return None if dtype.isnative else dtype.newbyteorder("=").name
    if isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
        return "category"
    return None


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Require each name to belong to exactly one column."""
    repeated = set() if frame.columns.is_unique else set(frame.columns[frame.columns.duplicated()])
    for name in names:
        if name not in frame.columns:
            shown = ", ".join(map(repr, frame.columns[:20]))
            raise ValueError(f"X has no column {name!r}. Its columns are {shown}")
        if name in repeated:
            raise ValueError(f"X has more than one column {name!r}")


def place(column: pd.Series, position: Any) -> str:
    """A cell's name. Tables read from files are indexed by line."""
    return f"column {column.name!r}, {column.index.name or 'row'} {column.index[position]}"


def require_present(column: pd.Series) -> None:
    """Refuse empty cells."""
    if (missing := column.isna().to_numpy()).any():
        raise ValueError(f"{place(column, missing.argmax())} is empty (NaN). Fill it in or drop the row")
