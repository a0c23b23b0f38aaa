"""Tables in files: delimited text, Excel and Parquet, read as people save them, and written.

Text is written as it is, but for what a spreadsheet or a terminal would act on.
"""

import csv
import io
import re
import warnings
from collections.abc import Collection, Iterable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, Protocol, TextIO

import numpy as np
import pandas as pd

from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.text import printable
from c2s_cvx._support.validation import TooLargeError
from c2s_cvx.tables import parquet
from c2s_cvx.tables.columns import NUMBER
from c2s_cvx.tables.frames import (
    has_column,
    map_distinct,
    map_text,
    match_header,
    place,
    refuse_cells,
    text_columns,
    without_padding,
)
from c2s_cvx.tables.labels import plain_label

MAX_BYTES = 4_000_000_000
_SEPARATORS = "\t;|,"  # the least likely to be part of a name comes first
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_LINES = 50  # enough to find the separator, and a header below a title
# Before pandas 3.1, which deprecates this option, the default reads 0.00000000000000000001 as 0.
_EXACT_FLOATS = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}

_WRITTEN = re.compile(
    r".*\.((?P<parquet>parquet|pq)|(?P<excel>xlsx))"
    r"|([^.]*|.*\.(csv|txt|(?P<tabs>tsv|tab)))(\.(gz|bz2|xz|zip))?",
    re.I,
)
_FORMULA = re.compile(r"(?![-+][\d.]+$)\s*[-+=@\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Dialect(Protocol):
    """How a file was saved. The separator is taken from the header unless given."""

    separator: str | None
    decimal: str
    encoding: str
    skip_rows: int


def read_table(
    path: Path,
    dialect: Dialect,
    names: Sequence[Any] = (),
    text: Collection[Any] = (),
    with_index: bool = False,
) -> pd.DataFrame:
    """A file, or a folder of Parquet files, without its empty rows and indexed by line number.

    Each of `names` must be a column, in any letter case or spacing, and comes back spelled as asked. Those
    also in `text` are never read as numbers, so that `007` stays `007`. Only an empty cell is missing.
    `with_index` puts first the index that a Parquet file has stored.
    """
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise TooLargeError(
            f"{path} has {size / 1e9:.1f} GB and would need several times that in memory; the limit "
            f"is {MAX_BYTES / 1e9:g} GB"
        )
    if path.is_dir() or path.suffix.lower() in parquet.SUFFIXES:
        frame = parquet.ParquetTable(path, names, with_index=with_index).in_memory()
    else:
        frame = map_text(_read_cells(path, dialect, names, text), without_padding)
        for name in text_columns(frame):  # only Parquet can say that digits are text
            if name not in text:
                frame[name] = _numbers_if_all_are(frame[name], dialect.decimal)
    # Typed files store ids as numbers. They become the text that a delimited file would hold.
    for name in text:
        frame[name] = map_distinct(frame[name], lambda cell: str(plain_label(cell)))
    blank = frame.filter(regex="^Unnamed: ").isna().all()
    frame = frame.drop(columns=blank.index[blank]).dropna(how="all").infer_objects()
    if frame.empty:
        raise ValueError(f"{path} has no rows below its header")
    return frame


def _read_cells(path: Path, dialect: Dialect, names: Sequence[Any], text: Collection[Any]) -> pd.DataFrame:
    try:
        if not path.is_file():  # a pipe cannot be read twice
            raise ValueError("it is not a regular file")
        if path.suffix.lower() in _SPREADSHEETS:
            return _read_sheet(path, dialect, names)
        # pandas would only warn as it drops the cells beyond the header's.
        with warnings.catch_warnings(action="error", category=pd.errors.ParserWarning):
            return _read_text(path, dialect, names, text)
    except pd.errors.ParserWarning:
        raise ValueError(f"{path}: its first row has more cells than its header") from None
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not in the expected encoding ({error}). Name its own, such as --encoding cp1252 or "
            "--encoding utf-16"
        ) from None
    except TooLargeError:
        raise
    except Exception as error:  # the readers raise many kinds on damaged bytes
        raise ValueError(f"{path}: {error}".strip()) from None


def _numbers_if_all_are(column: pd.Series, decimal: str) -> Any:
    def with_point(cell: Any) -> str:
        return str(cell).replace(decimal, ".")

    if not all(NUMBER.fullmatch(with_point(cell)) for cell in column.dropna().unique()):
        return column
    if decimal != ".":
        has_point = column.map(lambda cell: isinstance(cell, str) and "." in cell)
        refuse_cells(column, has_point, f"but the decimal mark is {decimal!r}")
    return map_distinct(column, with_point).astype(float)


def _header(rows: Iterable[Any], names: Sequence[Any], skip_rows: int) -> tuple[int, list[Any]]:
    """The number of the first row that is not empty, and its cells, among which must be all of `names`."""
    filled = {line: row for line, row in enumerate(rows, 1) if line > skip_rows and "".join(row).strip()}
    if not filled:
        raise ValueError("it is empty")
    first = min(filled)
    header = match_header(filled[first], names)
    for name in sorted(set(names) - set(header), key=names.index):
        advice = "In a text file, --sep names the separator. Of a workbook, only the first sheet is read"
        for line, row in reversed(filled.items()):  # a title may have suggested the wrong separator
            if line > first and has_column(re.split(f'[{_SEPARATORS}"]', ",".join(row)), name):
                advice = (
                    f"The header seems to be on line {line}; pass --skip-rows {line - 1} to skip the title"
                )
        raise ValueError(f"no column {name!r}. Line {first} was read as the header {header[:20]}. {advice}")
    return first, header


def _read_text(path: Path, dialect: Dialect, names: Sequence[Any], text: Collection[Any]) -> pd.DataFrame:
    # pandas unpacks the file. It must not skip lines itself: after a lone CR it then shifts the cells.
    read = partial(
        pd.read_csv, path, encoding=dialect.encoding, keep_default_na=False, skip_blank_lines=False
    )
    whole_lines = read(
        sep="\0", quoting=csv.QUOTE_NONE, names=[0], dtype=str, nrows=dialect.skip_rows + _HEAD_LINES
    )
    lines = [f"{line}\n" for line in whole_lines[0]]
    filled = [line for line in lines[dialect.skip_rows :] if line.strip(_SEPARATORS + ' "\n')]
    separator = "\t" if dialect.separator in ("\\t", "tab") else dialect.separator
    separator = separator or max(_SEPARATORS, key=partial(_fit_of_separator, filled or [""]))
    first, header = _header(_records(lines, separator), names, dialect.skip_rows)
    frame = read(
        sep=separator,
        header=first - 1,
        names=header,
        index_col=False,
        dtype=dict.fromkeys(text, object),
        na_values=[""],
        skipinitialspace=True,
        decimal=dialect.decimal,
        low_memory=False,
        **_EXACT_FLOATS,
    )
    frame.index = (frame.index + first + 1).rename("line")
    for name in text_columns(frame):
        _refuse_swallowed_rows(frame[name], separator, header.index(name), len(header) - 1)
    return frame


def _records(lines: list[str], separator: str) -> Iterable[list[str]]:
    return csv.reader(lines, delimiter=separator, skipinitialspace=True)


def _fit_of_separator(lines: list[str], separator: str) -> tuple[bool, int]:
    """Whether it divides the header, and how many rows it divides alike."""
    header, *rows = map(len, _records(lines, separator))
    return header > 1, rows.count(header)


def _refuse_swallowed_rows(column: pd.Series, separator: str, position: int, per_row: int) -> None:
    """A stray quote joins lines into one cell. Unlike those of a long note, each has a row's separators."""
    for cell in column.unique():
        lines = str(cell).splitlines()
        if len(lines) > 1:
            opening, *middle, closing = (line.count(separator) for line in lines)
            if opening == per_row - position and set(middle) <= {0, per_row} and closing >= position:
                raise ValueError(
                    f"{place(column, (column == cell).argmax())} opens a quote that swallows the rows below "
                    "it. Remove the quote, or if the cell is meant, its line breaks"
                )


def _read_sheet(path: Path, dialect: Dialect, names: Sequence[Any]) -> pd.DataFrame:
    with pd.ExcelFile(path) as workbook:
        sheets = getattr(workbook.book, "worksheets", ())
        visible = next((sheet.title for sheet in sheets if sheet.sheet_state == "visible"), 0)
        cells = pd.read_excel(workbook, visible, header=None, dtype=object, na_filter=False)
    head = cells.to_numpy()[: dialect.skip_rows + _HEAD_LINES].astype(str)
    first, cells.columns = _header(head.tolist(), names, dialect.skip_rows)
    cells.index = (cells.index + 1).rename("row")
    return cells.iloc[first:]


def require_table_path(path: Path) -> re.Match[str]:
    """Refuse a name whose ending promises a format that is not written."""
    match = _WRITTEN.fullmatch(path.name.lstrip("."))
    if not match:
        raise ValueError(
            f"cannot write {path}: a table's name must end in .parquet, .xlsx, .csv or .tsv. "
            "The last two may be followed by .gz, .bz2, .xz or .zip"
        )
    return match


def write_text(target: Path | TextIO, frame: pd.DataFrame, separator: str = ",") -> None:
    """Write delimited text in which no cell can be taken for a spreadsheet formula."""
    _inert(frame).to_csv(target, index=False, sep=separator, lineterminator="\n")


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write CSV, TSV, Parquet or Excel, by the name's ending. An old file gives way only to a whole one."""
    ending = require_table_path(path)
    with replacing(path) as draft:
        if ending["parquet"]:
            frame.to_parquet(draft, index=False)
        elif ending["excel"]:
            draft.write_bytes(_workbook(frame))
        else:
            write_text(draft, frame, "\t" if ending["tabs"] else ",")


def _workbook(frame: pd.DataFrame) -> bytes:
    packed = io.BytesIO()  # after a failed write to a file, openpyxl would try again as it is collected
    with pd.ExcelWriter(packed, engine="openpyxl") as writer:
        _inert(frame).to_excel(writer, index=False)
        for row in writer.book.active:
            for cell in row:
                if cell.data_type == "e":  # text such as #N/A, which it takes for an error
                    cell.data_type = "s"
    return packed.getvalue()


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    return map_text(frame.rename(columns=_quoted), _quoted)


def _quoted(cell: Any) -> Any:
    """Text that a spreadsheet would run gets a leading apostrophe. Plain numbers such as -1 do not."""
    if not isinstance(cell, str):
        return cell
    shown = _CONTROL.sub(lambda found: printable(found[0]), cell)
    return f"'{shown}" if _FORMULA.match(cell) else shown
