"""Tables as people save them: delimited text, Parquet and Excel."""

import csv
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.text import printable
from c2s_cvx._support.validation import TooLargeError, require_size

MAX_BYTES = 4_000_000_000
MAX_COLUMNS = 100_000
_SEPARATORS = ",;\t|"
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_LINES = 50

TextColumns = Callable[[list[Any]], list[Any]]  # from the header, the columns that stay text


@dataclass(frozen=True)
class Dialect:
    """How a file was saved. The separator is taken from the header unless given."""

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"
    skip_rows: int = 0


def _tidy(text: str) -> str:
    """Without padding, and with accents in one form: systems differ in how they store them."""
    return unicodedata.normalize("NFC", text.strip())


def _key(name: Any) -> str:
    return re.sub(r"[\s_-]+", "", _tidy(str(name))).casefold()


def read_table(
    path: Path,
    dialect: Dialect,
    names: Iterable[Any] = (),
    text: Collection[Any] = (),
    first_is_text: bool = False,
) -> pd.DataFrame:
    """A table without its empty rows, indexed by line number.

    Each of `names` must be a column, in any letter case or spacing, and comes back spelled as asked. Those
    also in `text` are never read as numbers, so that `007` stays `007`. Only an empty cell is missing.
    """
    names = list(dict.fromkeys(names))
    if not path.is_file():
        raise ValueError(f"{path}: no such file")
    if (size := path.stat().st_size) > MAX_BYTES:
        raise TooLargeError(
            f"{path} has {size / 1e9:.1f} GB and would need several times that in memory; the limit "
            f"is {MAX_BYTES / 1e9:g} GB"
        )
    suffix = path.suffix.lower()
    reader = (
        _read_parquet
        if suffix in (".parquet", ".pq")
        else _read_sheet
        if suffix in _SPREADSHEETS
        else _read_text
    )
    try:
        frame = reader(path, dialect, names, lambda header: [*text, *header[:first_is_text]])
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {dialect.encoding.removesuffix('-sig')} text ({error}). Name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except ImportError as error:
        raise ValueError(f"{path}: {error}") from None
    except TooLargeError:
        raise
    except Exception as error:  # the readers raise many kinds on damaged bytes
        raise ValueError(f"{path}: {str(error).strip()}") from None

    for name in frame.columns[[kind.kind == "O" for kind in frame.dtypes]]:
        if not isinstance(frame[name].dtype, pd.CategoricalDtype):
            codes, cells = pd.factorize(frame[name])  # tidy each distinct cell once
            tidy = [(_tidy(cell) or None) if isinstance(cell, str) else cell for cell in cells]
            frame[name] = pd.array([*tidy, None], dtype=object).to_numpy()[codes]
    present = frame.notna()
    blank = [name for name in frame.columns if str(name).startswith("Unnamed: ") and not present[name].any()]
    frame = frame.loc[present.any(axis=1)].drop(columns=blank).infer_objects()
    if frame.empty:
        raise ValueError(f"{path} has no rows below its header")
    return frame


def _header(cells: Iterable[Any], names: list[Any], below: Iterable[Iterable[Any]], line: int) -> list[Any]:
    """The header's cells, with `names` in place of those they match. `below` only explains a miss."""
    header = [
        ("" if pd.isna(cell) else str(cell).strip()) or f"Unnamed: {index}"
        for index, cell in enumerate(cells)
    ]
    require_size("the header", (len(header),), MAX_COLUMNS)
    positions: dict[str, list[int]] = {}
    for index, cell in enumerate(header):
        positions.setdefault(_key(cell), []).append(index)
    renamed = list(header)
    for name in names:
        alike = positions.get(_key(name), [])
        found = [index for index in alike if header[index] == str(name)] or alike
        if len(found) > 1:
            raise ValueError(f"more than one column could be {name!r}: {[header[index] for index in found]}")
        if not found:
            lower = [number for number, row in enumerate(below, line) if _key(name) in map(_key, row)]
            advice = "If the separator was not recognised, name it with --sep"
            if lower:
                advice = (
                    f"The header seems to be on line {lower[0] + 1}; pass --skip-rows {lower[0]} to skip "
                    "the title above it"
                )
            raise ValueError(
                f"no column {name!r}. Line {line} was read as the header {header[:20]}. {advice}"
            )
        renamed[found[0]] = name
    if (repeated := pd.Index(renamed).duplicated()).any():
        raise ValueError(f"the header has more than one column {renamed[repeated.argmax()]!r}")
    return renamed


def _read_text(path: Path, dialect: Dialect, names: list[Any], text: TextColumns) -> pd.DataFrame:
    common: dict[str, Any] = {
        "encoding": dialect.encoding,
        "header": None,
        "skip_blank_lines": False,
        "keep_default_na": False,
    }
    head = pd.read_csv(
        path,
        sep="\x1f",
        quoting=csv.QUOTE_NONE,
        names=["line"],
        usecols=[0],
        dtype=str,
        nrows=dialect.skip_rows + _HEAD_LINES,
        **common,
    )["line"].tolist()
    filled = [
        index
        for index, line in enumerate(head)
        if index >= dialect.skip_rows and line.strip(_SEPARATORS + ' "')
    ]
    if not filled:
        raise ValueError("it is empty")
    first = filled[0]
    separator = "\t" if dialect.separator in ("\\t", "tab") else dialect.separator
    if separator is None:
        try:
            separator = csv.Sniffer().sniff(head[first].replace('"', "")[:10_000], _SEPARATORS).delimiter
        except csv.Error:  # one column, or a title
            separator = ","
    if len(separator) != 1:
        raise ValueError(f"--sep must be one character, not {separator!r}")
    options = common | {"sep": separator, "skipinitialspace": True}
    cells = pd.read_csv(path, skiprows=first, nrows=1, dtype=str, **options).iloc[0]
    header = _header(
        cells, names, (re.split(f'[{_SEPARATORS}"]', line) for line in head[first + 1 :]), first + 1
    )
    with warnings.catch_warnings():
        # pandas would only warn as it drops the cells beyond the header's.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            frame = pd.read_csv(
                path,
                skiprows=first + 1,
                names=header,
                index_col=False,
                dtype=dict.fromkeys(text(header), object),
                na_values=[""],
                decimal=dialect.decimal,
                low_memory=False,
                **options,
            )
        except pd.errors.ParserWarning:
            raise ValueError(
                f"its rows have more cells than the {len(header)} of its header, on line {first + 1}"
            ) from None
    return frame.set_axis(pd.RangeIndex(first + 2, first + 2 + len(frame), name="line"))


def _read_sheet(path: Path, dialect: Dialect, names: list[Any], text: TextColumns) -> pd.DataFrame:
    cells = pd.read_excel(path, header=None, dtype=object, keep_default_na=False, na_values=[""])
    cells = (
        cells.set_axis(pd.RangeIndex(1, len(cells) + 1, name="row"))
        .iloc[dialect.skip_rows :]
        .dropna(how="all")
    )
    if cells.empty:
        raise ValueError("its first sheet is empty")
    first = int(cells.index[0])
    below = cells.reindex(range(first + 1, first + _HEAD_LINES)).to_numpy()
    return _as_text(cells.iloc[1:].set_axis(_header(cells.iloc[0], names, below, first), axis=1), text)


def _read_parquet(path: Path, dialect: Dialect, names: list[Any], text: TextColumns) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata

    metadata = read_metadata(path)
    require_size(str(path), (metadata.num_rows, metadata.num_columns))
    frame = pd.read_parquet(path)
    frame = frame.reset_index(drop=not any(frame.index.names))
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    return _as_text(frame.set_axis(_header(frame.columns, names, (), 1), axis=1), text)


def _as_text(frame: pd.DataFrame, text: TextColumns) -> pd.DataFrame:
    """Typed files store ids as numbers. They become the text that a delimited file would hold."""
    for name in text(list(frame.columns)):
        cells = frame[name].astype(object)
        frame[name] = cells.map(
            lambda cell: str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell),
            na_action="ignore",
        )
    return frame


def as_csv(frame: pd.DataFrame, separator: str = ",") -> str:
    """Delimited text in which no cell can be taken for a spreadsheet formula."""
    return _inert(frame).to_csv(index=False, sep=separator, lineterminator="\n")


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write CSV, TSV, Parquet or Excel, by the name's ending. An old file gives way only to a whole one."""
    suffix = path.suffix.lower()
    try:
        with replacing(path) as stream:
            if suffix in (".parquet", ".pq"):
                frame.to_parquet(stream, index=False)
            elif suffix == ".xlsx":
                _inert(frame).to_excel(stream, index=False, engine="openpyxl")
            else:
                stream.write(as_csv(frame, "\t" if suffix == ".tsv" else ",").encode())
    except ImportError as error:
        raise ValueError(f"{path}: {error}") from None


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """Text that a spreadsheet would run gets a leading apostrophe. Plain numbers such as -1 do not."""
    formula = re.compile(r"(?![-+][\d.]+$)\s*[-+=@\t\r]")

    def quoted(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return "'" * bool(formula.match(cell)) + printable(cell)

    frame = frame.rename(columns=quoted)
    for position, kind in enumerate(frame.dtypes):
        if kind.kind == "O":
            column = frame.iloc[:, position].astype(object)
            frame.isetitem(position, column.map({cell: quoted(cell) for cell in column.unique()}))
    return frame
