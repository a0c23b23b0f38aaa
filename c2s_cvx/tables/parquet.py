"""A Parquet file, or a folder of them, as one table: in memory, or as the partitions of a Dask frame."""

import re
import warnings
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import pandas as pd

from c2s_cvx._support.cluster import require_dask
from c2s_cvx._support.validation import require_size
from c2s_cvx.tables.frames import has_column, map_text, match_header, to_pandas, without_padding

SUFFIXES = (".parquet", ".pq")
# A folder of this size takes 0.5 GB, and a fit several copies. Rows count too, since categories widen them.
_MEMORY_CELLS = 64_000_000
_MEMORY_ROWS = 2_000_000
_PARTITION_CELLS = 8_000_000  # a file with more is read a few row groups at a time
_FOLDER_WORDS = {"__hive_default_partition__": None, "true": True, "false": False}
_KINDS = re.compile(  # by the start of an Arrow type's name
    r"(?P<numbers>bool|u?int|(half)?float|double|decimal)|(?P<dates>date|timestamp|extension<pandas.period)"
    r"|(?P<durations>duration)|(?P<bytes>\w*binary)|null|(?P<text>)"
)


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
        described = (_File(each, path, names) for each in (_paths(path) if path.is_dir() else [path]))
        self.files = [file for file in described if file.n_rows]
        if not self.files:
            raise ValueError(f"{path} has no rows of Parquet data")
        wanted = dict.fromkeys(names)
        for file in self.files if others else ():
            for name, stored in file.spellings(wanted).items():
                if stored not in file.index or (with_index and not stored.startswith("__")):
                    wanted[name] = None
        for file in self.files:
            file.select(wanted)
        self.names = list(self.files[0].selected)
        self.n_rows = sum(file.n_rows for file in self.files)
        self.pieces = [(file, groups) for file in self.files for groups in file.divided()]
        self.categories = {
            name for file in self.files for name in wanted if file.selected[name] in file.categories
        }
        for name in self.names:
            examples = {file.kinds[file.selected[name]]: file.path for file in self.files}
            found = [f"{kind} in {example}" for kind, example in examples.items() if kind]
            if len(found) > 1:
                raise ValueError(f"column {name!r} holds {found[0]}, but {found[1]}")

    def fits_in_memory(self) -> bool:
        """Whether it is small enough to be treated as one file is."""
        return self.n_rows <= _MEMORY_ROWS and self.n_rows * len(self.names) <= _MEMORY_CELLS

    def in_memory(self) -> pd.DataFrame:
        """The table, indexed by row, and for a folder by file too."""
        require_size(str(self.path), (self.n_rows, len(self.names)))
        parts = {str(file.path): _read((file, file.groups), (), self.names) for file in self.files}
        frame = pd.concat(parts, names=["file"]).astype(dict.fromkeys(self.categories, "category"))
        return frame if self.path.is_dir() else frame.droplevel("file")

    def on_dask(self, categories: Collection[Any] = ()) -> Any:
        """The table as a Dask frame, indexed by row within a file, with these columns as categories."""
        import dask.dataframe

        categories = [*categories, *self.categories]
        meta = _read((self.files[0], range(0)), categories, self.names)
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
            named = re.sub(where, lambda at: str(self.pieces[int(at[1])][0].path), str(error), count=1)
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


class _File:
    """What a file's footer and its folders' names say, under the file's own spelling of each column.

    `kinds` has every column, with None for one that goes with any other, as one that is all empty does.
    `implied` has those that are not stored: a folder such as `shop=7`, or a range as index. A row is empty
    if it has nothing in the columns `data`.
    """

    def __init__(self, path: Path, root: Path, names: Sequence[Any]) -> None:
        self.path = path.absolute()
        with _opened(path) as file:
            schema = file.schema_arrow
            self.groups = range(file.num_row_groups)
            self.group_rows = [file.metadata.row_group(group).num_rows for group in self.groups]
        self.n_rows = sum(self.group_rows)
        self.kinds: dict[str, str | None] = {}
        self.implied: dict[str, Any] = {}
        self.index = []
        for level in (schema.pandas_metadata or {}).get("index_columns", ()):
            if isinstance(level, dict) and level["name"] not in (None, *schema.names):
                self.implied[level["name"]] = range(level["start"], level["stop"], level["step"])
                level = level["name"]
            if level in (*schema.names, *self.implied):
                self.index.append(level)
                self.kinds[level] = "numbers"  # it comes first; a stored one gets its own kind below
        for field in schema:
            if not field.type.num_fields:
                match: Any = _KINDS.match(str(getattr(field.type, "value_type", field.type)))
                self.kinds[field.name] = match.lastgroup
            elif has_column(names, field.name):
                raise ValueError(
                    f"column {field.name!r} holds lists or records. Give each value its own column"
                )
            else:
                warnings.warn(f"column {field.name!r} holds lists or records, and is left out", stacklevel=1)
        self.categories = {field.name for field in schema if hasattr(field.type, "index_type")}
        self.data = [name for name in self.kinds if name not in self.index]
        for folder in path.relative_to(root).parts[:-1]:
            name, equals, text = map(unquote, folder.partition("="))
            if equals and name not in self.kinds:
                self.implied[name] = _FOLDER_WORDS.get(text.lower(), text)
                # `true` may be a word among others, too.
                self.kinds[name] = None if text.lower() in _FOLDER_WORDS else "text"

    def spellings(self, names: Collection[Any]) -> dict[Any, str]:
        """All the columns: from the name in the table to that in the file."""
        return dict(zip(match_header(self.kinds, names), self.kinds, strict=True))

    def select(self, names: Collection[Any]) -> None:
        """Set `selected` to the spellings of these columns, which the file must have."""
        self.selected = {name: stored for name, stored in self.spellings(names).items() if name in names}
        for name in names:
            if name not in self.selected:
                raise ValueError(f"{self.path} has no column {name!r}. It has {list(self.kinds)[:20]}")
        self.data += set(self.index).intersection(self.selected.values())

    def divided(self) -> list[range]:
        """The row groups, in runs that each make a partition."""
        step = _PARTITION_CELLS // max(self.group_rows) // max(len(self.selected), 1) or 1
        return [self.groups[first : first + step] for first in self.groups[::step]]

    def cells(self, groups: range, stored: list[str]) -> pd.DataFrame:
        """These columns of these row groups, indexed by row."""
        with _opened(self.path) as opened:
            table = opened.read_row_groups(groups, [name for name in stored if name not in self.implied])
            frame = to_pandas(table.to_pandas()).rename(columns=str)
        first = sum(self.group_rows[: groups.start])
        rows = slice(first, first + table.num_rows)
        frame = frame.reset_index(drop=set(self.index).isdisjoint(table.column_names))
        frame = frame.reindex(range(table.num_rows))
        frame.index = (frame.index + first + 1).rename("row")
        for name, value in self.implied.items():
            frame[name] = value[rows] if isinstance(value, range) else value
        return map_text(frame[stored], without_padding)


def _read(piece: tuple[_File, range], categories: Collection[Any], columns: Any = None) -> pd.DataFrame:
    """Some row groups of a file, without their empty rows. Dask passes `columns` when it needs only those."""
    file, groups = piece
    names = columns or list(file.selected)
    frame = file.cells(groups, [file.selected[name] for name in names])
    if frame.filter(file.data).isna().all(axis=1).any():  # which rows are empty must not depend on `columns`
        frame = frame[file.cells(groups, file.data).notna().any(axis=1)]
    frame.columns = names
    return frame.astype({name: "category" for name in categories if name in frame})
