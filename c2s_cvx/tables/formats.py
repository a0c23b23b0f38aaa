"""Tables in files: delimited text, Excel and Parquet, read as people save them, and written.

Text is written as it is, but for what a spreadsheet or a terminal would act on.
"""

import csv
import io
import re
import tarfile
import warnings
import zipfile
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from importlib import import_module
from itertools import islice
from pathlib import Path
from typing import Any, BinaryIO, TextIO

import numpy as np
import pandas as pd

from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.text import printable
from c2s_cvx._support.validation import TooLargeError
from c2s_cvx.tables import parquet
from c2s_cvx.tables.columns import NUMBER
from c2s_cvx.tables.frames import column_key, has_column, map_distinct, match_header, place, without_padding

MAX_BYTES = 4_000_000_000
_SEPARATORS = "\t;|,"  # the least likely to be part of a name comes first
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_UNPACKERS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma", ".zst": "zstandard"}  # modules with an `open`
_HEAD_LINES = 50  # enough to find the separator, and a header below a title
# Before pandas 3.1, which deprecates this option, the default reads 0.00000000000000000001 as 0.
_EXACT_FLOATS = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}

_WRITTEN_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
_FORMULA = re.compile(r"(?![-+][\d.]+$)\s*[-+=@\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


@dataclass(frozen=True)
class Dialect:
    """How a file was saved. The separator is taken from the header unless given."""

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"
    skip_rows: int = 0


def read_table(
    path: Path,
    dialect: Dialect,
    names: Sequence[Any] = (),
    text: Collection[Any] = (),
    first_is_text: bool = False,
) -> pd.DataFrame:
    """A file, or a folder of Parquet files, without its empty rows and indexed by line number.

    Each of `names` must be a column, in any letter case or spacing, and comes back spelled as asked. Those
    also in `text` are never read as numbers, so that `007` stays `007`. Only an empty cell is missing.
    """
    if not (path.is_file() or path.is_dir()):
        raise ValueError(f"{path}: no such file")
    size = path.stat().st_size
    if size > MAX_BYTES:
        raise TooLargeError(
            f"{path} has {size / 1e9:.1f} GB and would need several times that in memory; the limit "
            f"is {MAX_BYTES / 1e9:g} GB"
        )
    is_parquet = path.is_dir() or path.suffix.lower() in parquet.SUFFIXES
    if is_parquet:
        frame = parquet.ParquetTable(path, names, with_index=first_is_text).in_memory()
    else:
        frame = without_padding(_read_cells(path, dialect, names, text, first_is_text))
    kept_as_text = {*text, *frame.columns[:first_is_text]}
    for name, dtype in frame.dtypes.items():
        if name in kept_as_text:
            frame[name] = map_distinct(frame[name], _as_text)
        elif dtype.kind == "O" and not is_parquet:  # only Parquet can say that digits are text
            frame[name] = _numbers_if_all_are(frame[name], dialect.decimal)
    present = frame.notna()
    blank = [name for name in frame.columns if str(name).startswith("Unnamed: ") and not present[name].any()]
    frame = frame.loc[present.any(axis=1)].drop(columns=blank).infer_objects()
    if frame.empty:
        raise ValueError(f"{path} has no rows below its header")
    return frame


def _read_cells(
    path: Path, dialect: Dialect, names: Sequence[Any], text: Collection[Any], first_is_text: bool
) -> pd.DataFrame:
    try:
        if path.suffix.lower() in _SPREADSHEETS:
            return _read_sheet(path, dialect, names)
        return _read_text(path, dialect, names, text, first_is_text)
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not {dialect.encoding.removesuffix('-sig')} text ({error}). Name its "
            "encoding, such as --encoding cp1252 or --encoding utf-16"
        ) from None
    except TooLargeError:
        raise
    except Exception as error:  # the readers raise many kinds on damaged bytes
        raise ValueError(f"{path}: {str(error).strip()}") from None


def _as_text(cell: Any) -> str:
    """Typed files store ids as numbers. They become the text that a delimited file would hold."""
    return str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)


def _numbers_if_all_are(column: pd.Series, decimal: str) -> Any:
    strays = [cell for cell in column.dropna().unique() if not _is_number(cell, decimal)]
    if not strays:
        return map_distinct(
            column, lambda cell: cell.replace(decimal, ".") if isinstance(cell, str) else cell
        ).astype(float)
    if all(_is_number(cell, ".") for cell in strays):
        where = place(column, (column == strays[0]).argmax())
        raise ValueError(f"{where} has {strays[0]!r}, but the decimal mark is {decimal!r}")
    return column


def _is_number(cell: Any, decimal: str) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, int | float)
    return (decimal == "." or "." not in cell) and NUMBER.fullmatch(cell.replace(decimal, ".")) is not None


def _header(
    cells: Iterable[Any], names: Sequence[Any], below: Iterable[Iterable[Any]], line: int
) -> list[Any]:
    """The header on this line, which must have all of `names`. The rows `below` only explain a miss."""
    header = match_header(cells, names)
    for name in sorted(set(names) - set(header), key=names.index):
        advice = "In a text file, --sep names the separator. Of a workbook, only the first sheet is read"
        for above, row in enumerate(below, line):
            if has_column(row, name):
                advice = (
                    f"The header seems to be on line {above + 1}; pass --skip-rows {above} to skip the title"
                )
                break
        raise ValueError(f"no column {name!r}. Line {line} was read as the header {header[:20]}. {advice}")
    return header


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file, unpacked, with every kind of line end as a newline: pandas shifts cells after a lone CR."""
    with ExitStack() as stack:
        streams: list[Any]
        if path.suffix.lower() == ".zip":
            zipped = stack.enter_context(zipfile.ZipFile(path))
            streams = [zipped.open(name) for name in zipped.namelist() if not re.search("/$|^__MACOSX", name)]
        elif re.search(r"\.tar(\.\w+)?$", path.name.lower()):
            tarred = stack.enter_context(tarfile.open(path))
            streams = [tarred.extractfile(member) for member in tarred if member.isfile()]
        else:
            streams = [import_module(_UNPACKERS.get(path.suffix.lower(), "io")).open(path, "rb")]
        if len(streams) != 1:
            raise ValueError(f"the archive must hold one file, not {len(streams)}")
        yield stack.enter_context(io.TextIOWrapper(streams[0], encoding))


def _read_text(
    path: Path, dialect: Dialect, names: Sequence[Any], text: Collection[Any], first_is_text: bool
) -> pd.DataFrame:
    with _open_text(path, dialect.encoding) as stream:
        head = list(islice(stream, dialect.skip_rows + _HEAD_LINES))
    filled = [
        index for index in range(dialect.skip_rows, len(head)) if head[index].strip(_SEPARATORS + ' "\n')
    ]
    if not filled:
        raise ValueError("it is empty")
    first = filled[0]
    separator = "\t" if dialect.separator in ("\\t", "tab") else dialect.separator
    separator = separator or max(_SEPARATORS, key=lambda mark: _fit_of_separator(mark, head[first:], names))
    if len(separator) != 1:
        raise ValueError(f"--sep must be one character, not {separator!r}")
    # pandas would only warn as it drops the cells beyond the header's.
    strictly = warnings.catch_warnings(action="error", category=pd.errors.ParserWarning)
    with _open_text(path, dialect.encoding) as stream, strictly:
        records = csv.reader(islice(stream, first, None), delimiter=separator, skipinitialspace=True)
        below = (re.split(f'[{_SEPARATORS}"]', line) for line in head[first + 1 :])
        header = _header(next(records), names, below, first + 1)
        lines_above = first + records.line_num
        try:
            frame = pd.read_csv(
                stream,
                sep=separator,
                names=header,
                index_col=False,
                dtype=dict.fromkeys([*text, *header[:first_is_text]], object),
                keep_default_na=False,
                na_values=[""],
                skip_blank_lines=False,
                skipinitialspace=True,
                decimal=dialect.decimal,
                low_memory=False,
                **_EXACT_FLOATS,
            )
        except pd.errors.ParserWarning:
            raise ValueError(
                f"its rows have more cells than the {len(header)} of its header, on line {first + 1}"
            ) from None
        except pd.errors.ParserError as error:  # pandas counts from where it began to read
            message = re.sub(r"(?<=line )\d+", lambda line: str(int(line[0]) + lines_above), str(error))
            raise ValueError(message) from None
    frame.index = (frame.index + lines_above + 1).rename("line")
    _refuse_swallowed_rows(frame, separator)
    return frame


def _fit_of_separator(separator: str, lines: list[str], names: Sequence[Any]) -> tuple[bool, int, int]:
    """Whether it divides the header, how many of the names it finds, and how many rows it divides alike."""
    header, *rows = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    found = set(map(column_key, names)) & set(map(column_key, header))
    return len(header) > 1, len(found), sum(len(row) == len(header) for row in rows)


def _refuse_swallowed_rows(frame: pd.DataFrame, separator: str) -> None:
    """A stray quote joins lines into one cell. Unlike those of a long note, each is a whole row."""
    per_row = frame.shape[1] - 1
    for position, (name, dtype) in enumerate(frame.dtypes.items()):
        for cell in frame[name].unique() if dtype.kind == "O" else ():
            if isinstance(cell, str) and "\n" in cell:
                opening, *middle, closing = (line.count(separator) for line in cell.split("\n"))
                if opening == per_row - position and set(middle) <= {0, per_row} and closing >= position:
                    raise ValueError(
                        f"{place(frame[name], (frame[name] == cell).argmax())} opens a quote that swallows "
                        "the rows below it. Remove the quote, or if the cell is meant, its line breaks"
                    )


def _read_sheet(path: Path, dialect: Dialect, names: Sequence[Any]) -> pd.DataFrame:
    with pd.ExcelFile(path) as workbook:
        sheets = getattr(workbook.book, "worksheets", ())
        visible = next((sheet.title for sheet in sheets if sheet.sheet_state == "visible"), 0)
        cells = pd.read_excel(
            workbook, visible, header=None, dtype=object, keep_default_na=False, na_values=[""]
        )
    cells.index = (cells.index + 1).rename("row")
    cells = cells.iloc[dialect.skip_rows :].dropna(how="all")
    if cells.empty:
        raise ValueError("its first sheet is empty")
    first = cells.index[0]
    below = cells.reindex(range(first + 1, first + _HEAD_LINES)).to_numpy()
    return cells.iloc[1:].set_axis(_header(cells.iloc[0], names, below, first), axis=1)


def require_table_path(path: Path) -> None:
    """Refuse a name whose ending promises a format that is not written."""
    is_text = _unpacked(path).suffix.lower() in _WRITTEN_SEPARATORS
    if not is_text and path.suffix.lower() not in (*parquet.SUFFIXES, ".xlsx"):
        raise ValueError(
            f"cannot write {path}: a table's name must end in .parquet, .xlsx, .csv or .tsv. "
            f"The last two may be followed by {', '.join(_COMPRESSIONS)}"
        )


def as_csv(frame: pd.DataFrame) -> str:
    """Text in which no cell can be taken for a spreadsheet formula."""
    return _inert(frame).to_csv(index=False, lineterminator="\n")


def write_table(path: Path, frame: pd.DataFrame) -> None:
    """Write CSV, TSV, Parquet or Excel, by the name's ending. An old file gives way only to a whole one."""
    require_table_path(path)
    suffix = path.suffix.lower()
    with replacing(path) as stream:
        if suffix in parquet.SUFFIXES:
            frame.to_parquet(stream, index=False)
        elif suffix == ".xlsx":
            _write_sheet(stream, frame)
        else:
            inner = _unpacked(path)
            # Without a name of its own, the packed file would take that of the draft.
            naming = {".zip": {"archive_name": inner.name}, ".gz": {"filename": inner.name}}
            _inert(frame).to_csv(
                stream,
                index=False,
                sep=_WRITTEN_SEPARATORS[inner.suffix.lower()],
                lineterminator="\n",
                compression={"method": _COMPRESSIONS.get(suffix), **naming.get(suffix, {})},
            )


def _write_sheet(stream: BinaryIO, frame: pd.DataFrame) -> None:
    packed = io.BytesIO()  # after a failed write, openpyxl would try again as its archive is collected
    with pd.ExcelWriter(packed, engine="openpyxl") as writer:
        _inert(frame).to_excel(writer, index=False)
        for row in writer.book.active:
            for cell in row:
                if cell.data_type == "e":  # text such as #N/A, which it takes for an error
                    cell.data_type = "s"
    stream.write(packed.getvalue())


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    frame = frame.rename(columns=_quoted)
    for position, dtype in enumerate(frame.dtypes):
        if dtype.kind == "O":
            frame.isetitem(position, map_distinct(frame.iloc[:, position], _quoted))
    return frame


def _quoted(cell: Any) -> Any:
    """Text that a spreadsheet would run gets a leading apostrophe. Plain numbers such as -1 do not."""
    if not isinstance(cell, str):
        return cell
    shown = _CONTROL.sub(lambda found: printable(found[0]), cell)
    return f"'{shown}" if _FORMULA.match(cell) else shown
