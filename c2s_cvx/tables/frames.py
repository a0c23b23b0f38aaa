"""Any table in memory as a pandas data frame, and the names of its columns and cells."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable, Iterable
from typing import Any

import narwhals.stable.v2 as narwhals
import numpy as np
import pandas as pd
from scipy import sparse

from c2s_cvx._support.validation import require_size

MAX_COLUMNS = 100_000


class SparseTable:
    """A sparse matrix that answers as a data frame does, as far as finding its ids and features needs."""

    def __init__(self, matrix: Any) -> None:
        self.matrix = sparse.csr_array(matrix)
        self.shape = matrix.shape
        self.columns = pd.RangeIndex(self.shape[1])
        self.dtypes = [matrix.dtype] * self.shape[1]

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
    if not is_frame(table):
        table = pd.DataFrame(table, copy=False)
    elif not isinstance(table, pd.DataFrame):
        table = narwhals.from_native(table).lazy().collect().to_pandas()
    changes = {}
    for name, dtype in table.dtypes.items():
        if isinstance(dtype, np.dtype) and not dtype.isnative:
            changes[name] = dtype.name
        elif isinstance(dtype, pd.ArrowDtype) and hasattr(dtype.pyarrow_dtype, "index_type"):
            changes[name] = "category"
    return table.astype(changes) if changes else table


def require_columns(frame: pd.DataFrame, names: Iterable[Hashable]) -> None:
    """Require each name to belong to exactly one column."""
    for name in names:
        if name not in frame.columns:
            shown = ", ".join(map(repr, frame.columns[:20]))
            raise ValueError(f"X has no column {name!r}. Its columns are {shown}")
        if not pd.api.types.is_integer(frame.columns.get_loc(name)):
            raise ValueError(f"X has more than one column {name!r}")


def column_key(name: Any) -> str:
    """A column's name without its case, its spacing, or the way its accents are stored."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", str(name))).casefold()


def has_column(header: Iterable[Any], name: Any) -> bool:
    """Whether `match_header` would find this column."""
    return column_key(name) in map(column_key, header)


def match_header(cells: Iterable[str], names: Iterable[Any]) -> list[Any]:
    """A file's header, with `names` in place of the cells that they match in any letter case or spacing."""
    header = [cell.strip() or f"Unnamed: {index}" for index, cell in enumerate(cells)]
    require_size("the header", (len(header),), MAX_COLUMNS)
    alike = defaultdict(list)
    for cell, times in Counter(header).items():
        if times > 1:
            raise ValueError(f"the header has more than one column {cell!r}")
        alike[column_key(cell)].append(cell)
    spellings = {}
    for name in names:
        found = alike[column_key(name)]
        if len(found) > 1 and str(name) not in found:
            raise ValueError(f"more than one column could be {name!r}: {found}")
        spellings[found[0] if len(found) == 1 else str(name)] = name
    return [spellings.get(cell, cell) for cell in header]


def map_distinct(column: pd.Series, function: Callable[[Any], Any]) -> np.ndarray:
    """The function of each cell, called once for each distinct one. Empty cells become None."""
    codes, cells = pd.factorize(column)
    return np.fromiter([*map(function, cells.tolist()), None], object)[codes]


def text_columns(frame: Any) -> list[Any]:
    """The columns of a pandas or Dask frame that hold text, categories or other objects."""
    return [name for name, dtype in frame.dtypes.items() if dtype.kind == "O"]


def map_text(frame: pd.DataFrame, function: Callable[[Any], Any]) -> pd.DataFrame:
    """The frame with `map_distinct` applied to each column that may hold text. Names may repeat."""
    frame = frame.copy(deep=False)
    for position, dtype in enumerate(frame.dtypes):
        if pd.api.types.is_string_dtype(dtype) or dtype == "category":
            frame.isetitem(position, map_distinct(frame.iloc[:, position], function))
    return frame


def without_padding(cell: Any) -> Any:
    """Text without the spaces around it. A cell of nothing else is empty."""
    return (cell.strip() or None) if isinstance(cell, str) else cell


def place(column: pd.Series, position: Any) -> str:
    """A cell's name. Tables read from files are indexed by line, and folders by file and row."""
    label = column.index[position]
    if column.index.names == ["file", "row"]:
        return f"column {column.name!r}, row {label[1]} of {label[0]}"
    return f"column {column.name!r}, {column.index.name or 'row'} {label}"


def refuse_cells(column: pd.Series, is_wrong: Any, complaint: str) -> None:
    """Name and show the first wrong cell, if there is one."""
    if is_wrong.any():
        row = is_wrong.argmax()
        raise ValueError(f"{place(column, row)} has {str(column.iloc[row])!r}, {complaint}")


def require_present(column: pd.Series) -> None:
    """Refuse empty cells."""
    missing = column.isna().to_numpy()
    if missing.any():
        raise ValueError(f"{place(column, missing.argmax())} is empty (NaN). Fill it in or drop the row")
