"""Writing tables. Text stays as it is, but for what a spreadsheet or a terminal would act on."""

import re
from pathlib import Path
from typing import Any

import pandas as pd

from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.text import printable
from c2s_cvx.tables.reading import PARQUET

_SEPARATORS = {"": ",", ".csv": ",", ".txt": ",", ".tsv": "\t", ".tab": "\t"}
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "xz", ".zip": "zip"}
_FORMULA = re.compile(r"(?![-+][\d.]+$)\s*[-+=@\t\r]")
_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


def require_table_path(path: Path) -> None:
    """Refuse a name whose ending promises a format that is not written."""
    if path.suffix.lower() not in (*PARQUET, ".xlsx") and _unpacked(path).suffix.lower() not in _SEPARATORS:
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
    try:
        with replacing(path) as stream:
            if suffix in PARQUET:
                frame.to_parquet(stream, index=False)
            elif suffix == ".xlsx":
                _inert(frame).to_excel(stream, index=False, engine="openpyxl")
            else:
                inner = _unpacked(path)
                # Without a name of its own, the packed file would take that of the draft.
                naming = {".zip": {"archive_name": inner.name}, ".gz": {"filename": inner.name}}
                _inert(frame).to_csv(
                    stream,
                    index=False,
                    sep=_SEPARATORS[inner.suffix.lower()],
                    lineterminator="\n",
                    compression={"method": _COMPRESSIONS.get(suffix), **naming.get(suffix, {})},
                )
    except ImportError as error:
        raise ValueError(f"{path}: {error}") from None


def _unpacked(path: Path) -> Path:
    return path.with_suffix("") if path.suffix.lower() in _COMPRESSIONS else path


def _inert(frame: pd.DataFrame) -> pd.DataFrame:
    """Text that a spreadsheet would run gets a leading apostrophe. Plain numbers such as -1 do not."""

    def quoted(cell: Any) -> Any:
        if not isinstance(cell, str):
            return cell
        return "'" * bool(_FORMULA.match(cell)) + _CONTROL.sub(lambda found: printable(found[0]), cell)

    frame = frame.rename(columns=quoted)
    for position, kind in enumerate(frame.dtypes):
        if kind.kind == "O":
            column = frame.iloc[:, position].astype(object)
            frame.isetitem(position, column.map({cell: quoted(cell) for cell in column.unique()}))
    return frame
