"""A folder of Parquet files as one Dask frame, whose columns are matched as a single table's are."""

import re
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

import numpy as np
import pandas as pd

from c2s_cvx.tables.reading import PARQUET, column_key, flat_columns, tidy

_PARTITION_CELLS = 8_000_000  # a file with more is read a few row groups at a time
_NO_VALUE = "__HIVE_DEFAULT_PARTITION__"
_UNNAMED_INDEX = re.compile(r"__index_level_\d+__")
_KINDS = {  # by the start of an Arrow type's name
    "numbers": ("bool", "int", "uint", "halffloat", "float", "double", "decimal"),
    "dates": ("date", "timestamp", "extension<pandas.period"),
    "durations": ("duration",),
}


class _File(NamedTuple):
    """`kinds` says what each column holds. `constants` are the columns named by folders such as `shop=7`."""

    path: Path
    group_rows: list[int]
    kinds: dict[str, str | None]
    constants: dict[str, str | None]
    categories: list[str]


class _Piece(NamedTuple):
    """Some row groups of a file. `stored` is the file's own spelling of each column's name."""

    file: _File
    groups: list[int]
    stored: dict[str, str]


class Folder:
    """The rows of the files, in the order of their paths, as `frame`. It is indexed by row within a file.

    Each of `names` must be in every file, in any letter case or spacing, and comes back spelled as asked.
    With `others`, so must every column that any file has.
    """

    def __init__(self, folder: Path, names: Sequence[str], categories: Collection[str], others: bool) -> None:
        import dask.dataframe

        files = [file for path in _paths(folder) if sum((file := _describe(path, folder, names)).group_rows)]
        if not files:
            raise ValueError(f"{folder} has no Parquet files with rows in them")
        names = list(dict.fromkeys(names))
        for file in files if others else ():
            known = set(map(column_key, names))
            names += [name for name in file.kinds if column_key(name) not in known]
        spellings = [_spellings(file, names) for file in files]
        for name in names:
            _require_one_kind(name, files, spellings)
        self.pieces = [piece for each in zip(files, spellings, strict=True) for piece in _pieces(*each)]
        marked = {column_key(name) for file in files for name in file.categories}
        categories = [name for name in names if name in categories or column_key(name) in marked]
        meta = _read(self.pieces[0]._replace(groups=[]), categories)
        with dask.config.set({"dataframe.convert-string": False}):  # it would make text of dates and decimals
            self.frame = dask.dataframe.from_map(
                _read, self.pieces, args=[categories], meta=meta, enforce_metadata=False
            )

    @contextmanager
    def naming_files(self) -> Iterator[None]:
        """Put the file in place of the partition, in any complaint about bad input."""
        try:
            yield
        except ValueError as error:
            where = r"^partition (\d+)|(?<= of )partition (\d+)"
            named = re.sub(
                where, lambda at: str(self.pieces[int(at[1] or at[2])].file.path), str(error), count=1
            )
            raise ValueError(named) from None


def _paths(folder: Path) -> list[Path]:
    """Every file but the hidden ones and those like `_SUCCESS`. Hive gives its files no ending."""
    found = []
    for path in sorted(folder.iterdir()):
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            found += _paths(path)
        elif path.stat().st_size and (path.suffix.lower() in PARQUET or _starts_as_parquet(path)):
            found.append(path)
    return found


def _starts_as_parquet(path: Path) -> bool:
    with path.open("rb") as stream:
        return stream.read(4) == b"PAR1"


@contextmanager
def _opened(path: Path) -> Iterator[Any]:
    import pyarrow.parquet

    try:
        with pyarrow.parquet.ParquetFile(path) as file:
            yield file
    except (pyarrow.ArrowException, OSError) as error:
        raise ValueError(f"{path} cannot be read as Parquet: {error}") from None


def _describe(path: Path, folder: Path, names: Sequence[str]) -> _File:
    with _opened(path) as file:
        schema, metadata = file.schema_arrow, file.metadata
    flat = set(flat_columns(schema, names))
    fields = [field for field in schema if field.name in flat and not _UNNAMED_INDEX.fullmatch(field.name)]
    kinds = {field.name: _kind(field.type) for field in fields}
    pairs = (map(unquote, part.split("=", 1)) for part in path.relative_to(folder).parts[:-1] if "=" in part)
    constants = {name: None if value == _NO_VALUE else value for name, value in pairs if name not in kinds}
    group_rows = [metadata.row_group(group).num_rows for group in range(metadata.num_row_groups)]
    categories = [field.name for field in fields if hasattr(field.type, "index_type")]
    return _File(path.absolute(), group_rows, kinds | dict.fromkeys(constants, "text"), constants, categories)


def _kind(arrow_type: Any) -> str | None:
    """None for a column that is all empty, which goes with any other."""
    name = str(getattr(arrow_type, "value_type", arrow_type))
    found = (kind for kind, starts in _KINDS.items() if name.startswith(starts))
    return None if name == "null" else next(found, "text")


def _spellings(file: _File, names: list[str]) -> dict[str, str]:
    alike: dict[str, list[str]] = {}
    for name in file.kinds:
        alike.setdefault(column_key(name), []).append(name)
    stored = {}
    for name in names:
        found = [name] if name in file.kinds else alike.get(column_key(name), [])
        if len(found) != 1:
            count = "more than one" if found else "no"
            raise ValueError(f"{file.path} has {count} column {name!r}. It has {list(file.kinds)[:20]}")
        stored[name] = found[0]
    return stored


def _require_one_kind(name: str, files: list[_File], spellings: list[dict[str, str]]) -> None:
    examples = {file.kinds[stored[name]]: file.path for file, stored in zip(files, spellings, strict=True)}
    if len(found := [f"{kind} in {path}" for kind, path in examples.items() if kind]) > 1:
        raise ValueError(f"column {name!r} holds {found[0]}, but {found[1]}")


def _pieces(file: _File, stored: dict[str, str]) -> list[_Piece]:
    runs: dict[int, list[int]] = {}
    for group, start in enumerate(np.cumsum([0, *file.group_rows[:-1]]).tolist()):
        runs.setdefault(start * len(stored) // _PARTITION_CELLS, []).append(group)
    return [_Piece(file, groups, stored) for groups in runs.values()]


def _read(piece: _Piece, categories: Collection[str], columns: list[str] | None = None) -> pd.DataFrame:
    """Dask passes `columns` when it needs only those."""
    file, stored = piece.file, {name: piece.stored[name] for name in columns or piece.stored}
    with _opened(file.path) as opened:
        table = opened.read_row_groups(
            piece.groups, [each for each in stored.values() if each not in file.constants]
        )
    first = 1 + sum(file.group_rows[: min(piece.groups, default=0)])
    frame = table.to_pandas()
    frame = frame.reset_index() if any(frame.index.names) else frame
    frame = frame.reindex(pd.RangeIndex(table.num_rows)) if frame.columns.empty else frame
    frame.index = pd.RangeIndex(first, first + len(frame), name="row")
    frame = frame.assign(**file.constants)[list(stored.values())].set_axis(list(stored), axis=1)
    for name, dtype in frame.dtypes.items():
        if pd.api.types.is_string_dtype(dtype):
            frame[name] = tidy(frame[name], None)
    return frame.astype({name: "category" for name in categories if name in frame})
