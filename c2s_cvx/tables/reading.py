"""Reading tables as people save them: delimited text, Parquet and Excel."""

import csv
import io
import re
import unicodedata
import warnings
from collections.abc import Callable, Collection, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import Any, TextIO

import numpy as np
import pandas as pd
from pandas.io.common import get_handle

from c2s_cvx._support.validation import TooLargeError, require_size
from c2s_cvx.tables.columns import NUMBER
from c2s_cvx.tables.frames import place, to_pandas

MAX_BYTES = 4_000_000_000
MAX_COLUMNS = 100_000
_SEPARATORS = "\t;|,"  # the least likely to be part of a name comes first
PARQUET = (".parquet", ".pq")
_SPREADSHEETS = (".xlsx", ".xlsm", ".xls", ".ods")
_HEAD_LINES = 50
# Before pandas 3.1, which deprecates this option, the default reads 0.00000000000000000001 as 0.
_EXACT_FLOATS = {"float_precision": "round_trip"} if np.lib.NumpyVersion(pd.__version__) < "3.1.0" else {}

TextColumns = Callable[[list[Any]], list[Any]]  # from the header, the columns that stay text


@dataclass(frozen=True)
class Dialect:
    """How a file was saved. The separator is taken from the header unless given."""

    separator: str | None = None
    decimal: str = "."
    encoding: str = "utf-8-sig"
    skip_rows: int = 0


def column_key(name: Any) -> str:
    """A column's name without its case, its spacing, or the way its accents are stored."""
    return re.sub(r"[\s_-]+", "", unicodedata.normalize("NFC", str(name))).casefold()


def has_column(header: Iterable[Any], name: Any) -> bool:
    """Whether `read_table` would find this column."""
    return column_key(name) in map(column_key, header)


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
    reader = _read_parquet if suffix in PARQUET else _read_sheet if suffix in _SPREADSHEETS else _read_text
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

    kept_as_text = {*text, *frame.columns[:first_is_text]}
    for name, dtype in frame.dtypes.items():
        if pd.api.types.is_string_dtype(dtype):
            # Only Parquet can say that digits are text. Elsewhere they are numbers, padded or not.
            numbers = name not in kept_as_text and suffix not in PARQUET
            frame[name] = tidy(frame[name], dialect.decimal if numbers else None)
    present = frame.notna()
    blank = [name for name in frame.columns if str(name).startswith("Unnamed: ") and not present[name].any()]
    frame = frame.loc[present.any(axis=1)].drop(columns=blank).infer_objects()
    if frame.empty:
        raise ValueError(f"{path} has no rows below its header")
    return frame


def tidy(column: pd.Series, decimal: str | None) -> np.ndarray:
    """The cells without padding. Given a decimal mark, a column that is all numbers becomes numbers."""
    codes, distinct = pd.factorize(column)
    cells = [(cell.strip() or None) if isinstance(cell, str) else cell for cell in distinct]
    if decimal and all(cell is None or _is_number(cell, decimal) for cell in cells):
        numbers = [cell.replace(decimal, ".") if isinstance(cell, str) else cell for cell in cells]
        return np.array([*numbers, None], dtype=np.float64)[codes]
    if decimal and all(cell is None or _is_number(cell, decimal) or _is_number(cell, ".") for cell in cells):
        code = next(code for code, cell in enumerate(cells) if cell and not _is_number(cell, decimal))
        raise ValueError(
            f"{place(column, (codes == code).argmax())} has {cells[code]!r}, "
            f"but the decimal mark is {decimal!r}"
        )
    return np.fromiter([*cells, None], object)[codes]


def _is_number(cell: Any, decimal: str) -> bool:
    if not isinstance(cell, str):
        return isinstance(cell, int | float)
    return (decimal == "." or "." not in cell) and NUMBER.fullmatch(cell.replace(decimal, ".")) is not None


def _header(cells: Iterable[Any], names: list[Any], below: Iterable[Iterable[Any]], line: int) -> list[Any]:
    """The header's cells, with `names` in place of those they match. `below` only explains a miss."""
    header = [
        ("" if pd.isna(cell) else str(cell).strip()) or f"Unnamed: {index}"
        for index, cell in enumerate(cells)
    ]
    require_size("the header", (len(header),), MAX_COLUMNS)
    positions: dict[str, list[int]] = {}
    for index, cell in enumerate(header):
        positions.setdefault(column_key(cell), []).append(index)
    renamed = list(header)
    for name in names:
        alike = positions.get(column_key(name), [])
        found = [index for index in alike if header[index] == str(name)] or alike
        if len(found) > 1:
            raise ValueError(f"more than one column could be {name!r}: {[header[index] for index in found]}")
        if not found:
            lower = [
                number for number, row in enumerate(below, line) if column_key(name) in map(column_key, row)
            ]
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


@contextmanager
def _open_text(path: Path, encoding: str) -> Iterator[TextIO]:
    """The file, unpacked, with every kind of line end as a newline: pandas shifts cells after a lone CR."""
    with get_handle(path, "rb", compression="infer", is_text=False) as packed:
        yield io.TextIOWrapper(packed.handle, encoding)


def _read_text(path: Path, dialect: Dialect, names: list[Any], text: TextColumns) -> pd.DataFrame:
    with _open_text(path, dialect.encoding) as stream:
        head = list(islice(stream, dialect.skip_rows + _HEAD_LINES))
    filled = [index for index, line in enumerate(head) if line.strip(_SEPARATORS + ' "\n')]
    first = next((index for index in filled if index >= dialect.skip_rows), None)
    if first is None:
        raise ValueError("it is empty")
    separator = "\t" if dialect.separator in ("\\t", "tab") else dialect.separator
    separator = separator or max(_SEPARATORS, key=lambda mark: _fit_of_separator(mark, head[first:], names))
    if len(separator) != 1:
        raise ValueError(f"--sep must be one character, not {separator!r}")
    with _open_text(path, dialect.encoding) as stream, warnings.catch_warnings():
        records = csv.reader(islice(stream, first, None), delimiter=separator, skipinitialspace=True)
        below = (re.split(f'[{_SEPARATORS}"]', line) for line in head[first + 1 :])
        header = _header(next(records), names, below, first + 1)
        lines_above = first + records.line_num
        # pandas would only warn as it drops the cells beyond the header's.
        warnings.simplefilter("error", pd.errors.ParserWarning)
        try:
            frame = pd.read_csv(
                stream,
                sep=separator,
                names=header,
                header=None,
                index_col=False,
                dtype=dict.fromkeys(text(header), object),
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
    frame.index = pd.RangeIndex(lines_above + 1, lines_above + 1 + len(frame), name="line")
    _refuse_swallowed_rows(frame, separator)
    return frame


def _fit_of_separator(separator: str, lines: list[str], names: list[Any]) -> tuple[bool, int, int]:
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


def _read_sheet(path: Path, dialect: Dialect, names: list[Any], text: TextColumns) -> pd.DataFrame:
    with pd.ExcelFile(path) as workbook:
        sheets = getattr(workbook.book, "worksheets", ())
        visible = next((sheet.title for sheet in sheets if sheet.sheet_state == "visible"), 0)
        cells = pd.read_excel(
            workbook, visible, header=None, dtype=object, keep_default_na=False, na_values=[""]
        )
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


def flat_columns(schema: Any, names: Iterable[Any]) -> list[str]:
    """The columns of a Parquet schema but those of lists or records, which must not be among `names`."""
    nested = [field.name for field in schema if field.type.num_fields]
    for name in nested:
        if has_column(names, name):
            raise ValueError(f"column {name!r} holds lists or records. Give each value a column of its own")
        warnings.warn(f"column {name!r} holds lists or records, and is left out", stacklevel=1)
    return [name for name in schema.names if name not in nested]


def _read_parquet(path: Path, dialect: Dialect, names: list[Any], text: TextColumns) -> pd.DataFrame:
    from pyarrow.parquet import read_metadata, read_schema

    metadata = read_metadata(path)
    require_size(str(path), (metadata.num_rows, metadata.num_columns))
    frame = to_pandas(pd.read_parquet(path, columns=flat_columns(read_schema(path), names)))
    frame = frame.reset_index(drop=not any(frame.index.names))
    frame = frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))
    return _as_text(frame.set_axis(_header(frame.columns, names, (), 1), axis=1), text)


def _as_text(frame: pd.DataFrame, text: TextColumns) -> pd.DataFrame:
    """Typed files store ids as numbers. They become the text that a delimited file would hold."""
    for name in text(list(frame.columns)):
        codes, cells = pd.factorize(frame[name])
        texts = (
            str(int(cell) if isinstance(cell, float) and cell.is_integer() else cell)
            for cell in cells.astype(object)
        )
        frame[name] = np.array([*texts, None], dtype=object)[codes]
    return frame
