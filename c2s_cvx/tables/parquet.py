"""A Parquet file, or a folder of them, as one table: in memory, or as the partitions of a Dask frame."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd

from c2s_cvx._support.cluster import require_dask
from c2s_cvx._support.validation import require_size
from c2s_cvx.tables.frames import has_column, match_header, to_pandas, without_padding

SUFFIXES = (".parquet", ".pq")
# A folder of this size takes 0.5 GB, and a fit several copies. Rows count too, since categories widen them.
_MEMORY_CELLS = 64_000_000
_MEMORY_ROWS = 2_000_000
_PARTITION_CELLS = 8_000_000  # a file with more is read a few row groups at a time
_FOLDER_WORDS = {"__hive_default_partition__": None, "true": True, "false": False}
_KINDS = {  # by the start of an Arrow type's name
    "numbers": ("bool", "int", "uint", "halffloat", "float", "double", "decimal"),
    "dates": ("date", "timestamp", "extension<pandas.period"),
    "durations": ("duration",),
    "bytes": ("binary", "large_binary", "fixed_size_binary"),
}


class _File(NamedTuple):
    """What a file's footer and its folders' names say, under the file's own spelling of each column."""

    path: Path
    group_rows: list[int]
    kinds: dict[str, str | None]  # None goes with any other, as a column that is all empty does
    implied: dict[str, Any]  # columns that are not stored: a folder such as `shop=7`, or a range as index
    index_names: list[str]
    categories: list[str]


class _Piece(NamedTuple):
    """Some row groups of a file. `stored` has the file's own spelling of each column's name."""

    file: _File
    groups: list[int]
    stored: dict[Any, str]


class ParquetTable:
    """The rows of a file, or of a folder's files in the order in which Dask reads them.

    Each of `names` must be in every file, in any letter case or spacing, and comes back spelled as asked.
    With `others`, so must every column that any file has. A stored index is a column only if it is among
    `names`, or with `with_index`.
    """

    def __init__(
        self, path: Path, names: Sequence[Any], others: bool = True, with_index: bool = False
    ) -> None:
        self.path = path
        if path.is_dir():
            require_dask()
        described = (_describe(each, path, names) for each in (_paths(path) if path.is_dir() else [path]))
        files = [file for file in described if sum(file.group_rows)]
        if not files:
            raise ValueError(f"{path} has no rows of Parquet data")
        wanted = dict.fromkeys(names)
        for file in files if others else ():
            for name, stored in _spellings(file, wanted).items():
                if stored not in file.index_names or (with_index and not stored.startswith("__")):
                    wanted[name] = None
        self.files = [_whole(file, wanted) for file in files]
        self.names = list(self.files[0].stored)
        self.n_rows = sum(sum(file.group_rows) for file in files)
        self.pieces = [piece for whole in self.files for piece in _divided(whole)]
        self.categories = [
            name
            for name in self.names
            if any(stored[name] in file.categories for file, _, stored in self.files)
        ]
        for name in self.names:
            examples = {file.kinds[stored[name]]: file.path for file, _, stored in self.files}
            found = [f"{kind} in {example}" for kind, example in examples.items() if kind]
            if len(found) > 1:
                raise ValueError(f"column {name!r} holds {found[0]}, but {found[1]}")

    def fits_in_memory(self) -> bool:
        """Whether it is small enough to be treated as one file is."""
        return self.n_rows <= _MEMORY_ROWS and self.n_rows * len(self.names) <= _MEMORY_CELLS

    def in_memory(self) -> pd.DataFrame:
        """The table, indexed by row, and for a folder by file too."""
        require_size(str(self.path), (self.n_rows, len(self.names)))
        parts = {str(whole.file.path): _read(whole, (), self.names) for whole in self.files}
        frame = pd.concat(parts, names=["file"]).astype(dict.fromkeys(self.categories, "category"))
        return frame if self.path.is_dir() else frame.droplevel("file")

    def on_dask(self, categories: Collection[Any] = ()) -> Any:
        """The table as a Dask frame, indexed by row within a file, with these columns as categories."""
        import dask.dataframe

        categories = [*categories, *self.categories]
        meta = _read(self.pieces[0]._replace(groups=[]), categories, self.names)
        with dask.config.set({"dataframe.convert-string": False}):  # it would make text of dates and decimals
            return dask.dataframe.from_map(
                _read, self.pieces, args=[categories], meta=meta, enforce_metadata=False
            )

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Put the file in place of the partition, in any complaint about bad input."""
        try:
            yield
        except ValueError as error:
            where = r"(?:^|(?<= of ))partition (\d+)"
            named = re.sub(where, lambda at: str(self.pieces[int(at[1])].file.path), str(error), count=1)
            raise ValueError(named) from None


def _paths(folder: Path) -> list[Path]:
    """Every file but the hidden ones and those like `_SUCCESS`. Hive gives its files no ending."""
    from dask.utils import natural_sort_key

    found = []
    for path in folder.iterdir():
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            found += _paths(path)
        elif path.stat().st_size and (path.suffix.lower() in SUFFIXES or _starts_as_parquet(path)):
            found.append(path)
    return sorted(found, key=lambda path: natural_sort_key(path.as_posix()))


def _starts_as_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    try:
        import pyarrow.parquet

        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except Exception as error:  # damaged bytes raise many kinds
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _describe(path: Path, root: Path, names: Sequence[Any]) -> _File:
    with _opened(path) as file:
        schema = file.schema_arrow
        group_rows = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
    kinds = {}
    for field in schema:
        if not field.type.num_fields:
            kinds[field.name] = _kind(field.type)
        elif has_column(names, field.name):
            raise ValueError(f"column {field.name!r} holds lists or records. Give each value its own column")
        else:
            warnings.warn(f"column {field.name!r} holds lists or records, and is left out", stacklevel=1)
    implied: dict[str, Any] = {}
    index = []
    for level in (schema.pandas_metadata or {}).get("index_columns", ()):
        if level in schema.names:
            index.append(level)
        elif isinstance(level, dict) and level["name"] not in (None, *kinds):
            index.append(level["name"])
            implied[level["name"]] = range(level["start"], level["stop"], level["step"])
            kinds[level["name"]] = "numbers"
    for folder in path.relative_to(root).parts[:-1]:
        name, equals, text = map(unquote, folder.partition("="))
        if equals and name not in kinds:
            implied[name] = _FOLDER_WORDS.get(text.lower(), text)
            kinds[name] = "text" if isinstance(implied[name], str) else None  # `true` may be a word too
    categories = [field.name for field in schema if hasattr(field.type, "index_type")]
    return _File(path.absolute(), group_rows, kinds, implied, index, categories)


def _kind(arrow_type: Any) -> str | None:
    name = str(getattr(arrow_type, "value_type", arrow_type))
    found = (kind for kind, starts in _KINDS.items() if name.startswith(starts))
    return None if name == "null" else next(found, "text")


def _spellings(file: _File, names: Collection[Any]) -> dict[Any, str]:
    """All the file's columns, the index first: from the name in the table to that in the file."""
    stored = sorted(file.kinds, key=lambda name: name not in file.index_names)
    return dict(zip(match_header(stored, names), stored, strict=True))


def _whole(file: _File, names: Collection[Any]) -> _Piece:
    spellings = _spellings(file, names)
    for name in names:
        if name not in spellings:
            raise ValueError(f"{file.path} has no column {name!r}. It has {list(file.kinds)[:20]}")
    stored = {name: spelling for name, spelling in spellings.items() if name in names}
    return _Piece(file, list(range(len(file.group_rows))), stored)


def _divided(whole: _Piece) -> list[_Piece]:
    runs: dict[int, list[int]] = {}
    for group, start in enumerate(np.cumsum([0, *whole.file.group_rows[:-1]]).tolist()):
        runs.setdefault(start * len(whole.stored) // _PARTITION_CELLS, []).append(group)
    return [whole._replace(groups=groups) for groups in runs.values()]


def _read(piece: _Piece, categories: Collection[Any], columns: list[Any] | None = None) -> pd.DataFrame:
    """The piece without its empty rows. Dask passes `columns` when it needs only those."""
    names = columns or list(piece.stored)
    frame = _cells(piece, [piece.stored[name] for name in names]).set_axis(names, axis=1)
    if frame.isna().all(axis=1).any():  # whether a row is empty must not depend on the columns asked for
        stored = [
            name for name in piece.file.kinds if name not in (*piece.file.index_names, *piece.file.implied)
        ]
        frame = frame[_cells(piece, stored).notna().any(axis=1)]
    return frame.astype({name: "category" for name in categories if name in frame})


def _cells(piece: _Piece, stored: list[str]) -> pd.DataFrame:
    file = piece.file
    with _opened(file.path) as opened:
        table = opened.read_row_groups(piece.groups, [name for name in stored if name not in file.implied])
        frame = to_pandas(table.to_pandas()).rename(columns=str)
    frame = frame.reset_index(drop=not set(file.index_names) & set(table.column_names))
    first = sum(file.group_rows[: min(piece.groups, default=0)])
    last = first + table.num_rows
    frame = frame.reindex(range(table.num_rows)).set_axis(pd.RangeIndex(first + 1, last + 1, name="row"))
    for name, value in file.implied.items():
        frame[name] = value[first:last] if isinstance(value, range) else value
    return without_padding(frame[stored])
