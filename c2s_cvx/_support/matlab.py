"""`.mat` files. SciPy's reader can crash on damaged bytes, so `read` runs in a child process.

It lives here, and not with the other file formats, so that the child need not import the solvers.
"""

import io
import math
import re
import struct
import warnings
from collections.abc import Iterator
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse
from scipy.io import loadmat, matlab, savemat, whosmat

from c2s_cvx._support.validation import MAX_COMPRESSION, EntryCount, Refusal, TooLargeError, require_size

MAX_BYTES = 2**31  # per variable, in the version that MATLAB calls -v7
_CLASSES = re.compile(r"double|single|u?int\d+|logical|char|cell|sparse")
_HEADER_BYTES = 128
_TAG_BYTES = 8
# The format's codes for kinds of element, and for classes of array.
_INT8 = 1
_INT32 = 5
_UINT32 = 6
_MATRIX = 14
_UTF8 = 16
_UTF16 = 17
_CELL_CLASS = 1
_CHAR_CLASS = 4


def read(path: str, wanted: str) -> dict[str, Any]:
    """The variables whose names match. One that cannot be used is given as the error that says why."""
    variables: dict[str, Any] = {}
    budget = EntryCount()
    with open(path, "rb") as stream, warnings.catch_warnings(action="error", category=matlab.MatReadWarning):
        for name, shape, kind, source in _list(stream):
            if not name.isprintable():  # it may have been an optional variable, whose loss would go unseen
                raise EOFError(f"a variable is named {name!r}")
            if name.startswith("__") or not re.fullmatch(wanted, name):
                continue
            if name in variables:
                raise EOFError(f"{name!r} is there twice")
            try:
                variables[name] = _load(name, shape, kind, source, budget)
            except (Refusal, TooLargeError) as error:
                variables[name] = error
    return variables


def _list(stream: BinaryIO) -> Iterator[tuple[str, tuple[int, ...], str, BinaryIO]]:
    """Each variable's name, shape and class, and a file that holds it."""
    major_version = matlab.matfile_version(stream)[0]
    if major_version == 2:
        raise Refusal("this is a MATLAB v7.3 (HDF5) file, which is not read. Write it with save('-v7', ...)")
    if major_version == 0:  # -v4
        for name, shape, kind in whosmat(stream, chars_as_strings=False):
            yield name, shape, kind, stream
        return
    if stream.seek(0, io.SEEK_END) < _HEADER_BYTES:
        raise EOFError("its header is incomplete")
    # One variable at a time, because SciPy cannot list a file that holds an object.
    for name, source in matlab.varmats_from_mat(stream):
        _require_whole(source)
        try:
            listing = whosmat(source, chars_as_strings=False)[0]
        except TypeError:  # a string, a table, a date or another object of a MATLAB class
            fields = loadmat(source)[name].item()
            # Before version 1.18, SciPy calls every object "None", and has its name as the first field.
            listing = fields[0].decode() if name == "None" else name, (), np.array(fields[-2], str).item()
        yield *listing, source


def _require_whole(source: BinaryIO) -> None:
    """Listing stops quietly at a cut, so a later variable would only seem to be missing."""
    source.seek(_HEADER_BYTES - 2)
    byte_order = "<" if source.read(2) == b"IM" else ">"
    _, size = struct.unpack(f"{byte_order}II", source.read(_TAG_BYTES))
    if source.seek(0, io.SEEK_END) < _HEADER_BYTES + _TAG_BYTES + size:
        raise EOFError("its last variable is incomplete")


def _load(name: str, shape: tuple[int, ...], kind: str, source: BinaryIO, budget: EntryCount) -> Any:
    if not _CLASSES.fullmatch(kind):
        raise Refusal(f"{name!r} is a MATLAB {kind}. Save numbers, chars or a cell array of chars")
    if kind not in ("sparse", "logical"):  # the listing does not say whether a logical array is sparse
        require_size(repr(name), shape)
        if math.prod(shape) > MAX_COMPRESSION * source.seek(0, io.SEEK_END):
            raise EOFError(f"{name!r} claims the shape {shape}, more than the file holds")
        budget.admit(name, shape)
    value = loadmat(source, variable_names=[name])[name]
    if sparse.issparse(value):
        matrix = sparse.csc_array(value)
        matrix.check_format()
        return matrix
    if value.dtype == object:
        return _cell_text(name, value, budget)
    if value.dtype.kind == "U":  # the rows of a char matrix are padded with blanks
        return (
            np.char.rstrip(value, " ") if value.size > 1 else np.array([value.item() if value.size else ""])
        )
    if value.dtype.kind == "c":  # for the caller to refuse
        return value
    # MATLAB stores whole doubles as small integers. SciPy's `mat_dtype` would undo that too, but it also
    # drops imaginary parts.
    return value.astype(bool if kind == "logical" else kind, copy=False)


def _cell_text(name: str, value: np.ndarray, budget: EntryCount) -> np.ndarray:
    if not all(
        isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size < 2 for cell in value.flat
    ):
        raise Refusal(f"{name!r} is a cell array of something other than text. Stack it into one matrix")
    cells = [cell.item() if cell.size else "" for cell in value.flat]
    budget.admit(name, (len(cells), max(map(len, cells), default=0) // 2))  # two letters to a double
    text = np.array(cells, dtype=str)
    return text if 1 in value.shape or not value.size else text.reshape(value.shape)


def write(stream: BinaryIO, arrays: dict[str, Any]) -> None:
    """Write the arrays. Several strings go in a cell array, since a char matrix would pad them."""
    for name, array in arrays.items():
        is_sparse = sparse.issparse(array)
        _require_room(
            name, array.data.nbytes + 4 * (array.nnz + array.shape[1]) if is_sparse else array.nbytes
        )
    texts = {name: array for name, array in arrays.items() if array.dtype.kind == "U" and array.ndim}
    savemat(stream, {name: arrays[name] for name in arrays if name not in texts}, oned_as="column")

    cell = cache(_string)  # SciPy takes 0.1 ms a cell, or a minute for the labels of a large problem
    for name, array in texts.items():
        cells = b"".join(map(cell, array.ravel(order="F").tolist()))
        _require_room(name, len(cells))
        stream.write(_matrix(_CELL_CLASS, (*array.shape, 1)[: max(array.ndim, 2)], name, cells))


def _require_room(name: str, size: int) -> None:
    if size >= MAX_BYTES:
        raise TooLargeError(f"{name} has {size / 1e9:.1f} GB, too much for .mat; use .npz")


def _string(text: str) -> bytes:
    # Octave cuts UTF-8 short unless it is ASCII, and SciPy cannot read UTF-16's surrogate pairs.
    wide = not text.isascii() and max(text) <= "\uffff"
    letters = _element(_UTF16, text.encode("utf-16")[2:]) if wide else _element(_UTF8, text.encode())
    return _matrix(_CHAR_CLASS, (1, len(text)) if text else (0, 0), "", letters)


def _matrix(array_class: int, shape: tuple[int, ...], name: str, contents: bytes) -> bytes:
    flags = struct.pack("=II", array_class, 0)
    sides = struct.pack(f"={len(shape)}i", *shape)
    header = _element(_UINT32, flags) + _element(_INT32, sides) + _element(_INT8, name.encode())
    return _element(_MATRIX, header + contents)


def _element(kind: int, payload: bytes) -> bytes:
    return struct.pack("=II", kind, len(payload)) + payload + bytes(-len(payload) % _TAG_BYTES)
