"""`.mat` files. SciPy's reader can crash on damaged bytes, so `headers` and `load` run in a child process.

They live here, and not with the other file formats, so that the child need not import the solvers.
"""

import io
import re
import struct
import warnings
import zlib
from functools import cache
from typing import Any, BinaryIO

import numpy as np
from scipy import sparse
from scipy.io import loadmat, matlab, savemat, whosmat

from c2s_cvx._support.validation import Refusal, TooLargeError, require_size

MAX_BYTES = 2**31  # per variable, in the version that MATLAB calls -v7
_CLASSES = re.compile(r"double|single|u?int\d+|logical|char|cell|sparse")
_HEADER_BYTES = 128
_TAG_BYTES = 8
# The format's codes for kinds of element, and for classes of array.
_INT8 = 1
_INT32 = 5
_UINT32 = 6
_MATRIX = 14
_COMPRESSED = 15
_UTF8 = 16
_UTF16 = 17
_CELL_CLASS = 1
_CHAR_CLASS = 4


def headers(path: str) -> dict[str, tuple[tuple[int, ...], str]]:
    """Each variable's shape and class."""
    found = {}
    with open(path, "rb") as stream:
        if matlab.matfile_version(stream)[0] != 1:
            raise EOFError("MATLAB's -v4 and -v7.3 are not read")
        # Listing stops quietly at a cut, so the sizes that the variables claim must add up to the file's.
        size = _HEADER_BYTES
        # One variable at a time, because SciPy cannot list a file that holds an object.
        for name, source in matlab.varmats_from_mat(stream):
            start = source.getvalue()[_HEADER_BYTES - 2 : _HEADER_BYTES + _TAG_BYTES]
            size += _TAG_BYTES + int.from_bytes(start[-4:], "little" if start.startswith(b"IM") else "big")
            try:
                name, shape, kind = whosmat(source, chars_as_strings=False)[0]
            except TypeError:  # a string, a table, a date or another object of a MATLAB class
                fields = loadmat(source)[name].item()
                # Before version 1.18, SciPy calls every object "None", and has its name as the first field.
                name = fields[0].decode() if name == "None" else name
                shape = ()
                kind = np.array(fields[-2], str).item()
            if name in found or not name.isprintable():  # the loss of an optional variable would go unseen
                raise EOFError(f"a variable is misnamed {name!r}")
            found[name] = shape, kind
        if size != stream.seek(0, io.SEEK_END):
            raise EOFError("its end is missing")
    found.pop("__function_workspace__", None)  # where MATLAB keeps its objects
    return found


def load(path: str, name: str, kind: str) -> Any:
    """A variable of this class, as numbers, text or a sparse matrix."""
    if not _CLASSES.fullmatch(kind):
        raise Refusal(f"{name!r} is a MATLAB {kind}. Save numbers, chars or a cell array of chars")
    with warnings.catch_warnings(action="error", category=matlab.MatReadWarning):
        value = loadmat(path, variable_names=[name], spmatrix=False)[name]
    if sparse.issparse(value):
        value.check_format()
        return value
    if kind == "char":  # the rows of a char matrix are padded with blanks
        return np.char.rstrip(value, " ") if value.size > 1 else np.array(["".join(value.flat)])
    if kind == "cell":
        if any(cell.dtype.kind != "U" or cell.size > 1 for cell in value.flat):
            raise Refusal(f"{name!r} is a cell array of something other than text. Stack it into one matrix")
        cells = ["".join(cell.flat) for cell in value.flat]
        require_size(repr(name), (len(cells), max(map(len, cells), default=0) // 2))  # two letters a double
        return np.array(cells, dtype=str).reshape(-1 if 1 in value.shape else value.shape)
    # MATLAB stores whole doubles as small integers. SciPy's `mat_dtype` would undo that too, but it also
    # drops imaginary parts, which are for the caller to refuse.
    return value if np.iscomplexobj(value) else value.astype(bool if kind == "logical" else kind, copy=False)


def write(stream: BinaryIO, arrays: dict[str, Any]) -> None:
    """Write the arrays. Several strings go in a cell array, since a char matrix would pad them."""
    savemat(stream, {})  # the header, after which SciPy appends
    cell = cache(_string)  # SciPy takes 0.1 ms a cell, or a minute for the labels of a large problem
    for name, array in arrays.items():
        if array.dtype.kind == "U" and array.ndim:
            cells = b"".join(map(cell, array.ravel(order="F").tolist()))
            _require_room(name, len(cells))
            element = _matrix(_CELL_CLASS, (*array.shape, 1)[: max(array.ndim, 2)], name, cells)
        else:
            index_bytes = 4 * (array.size + array.shape[1]) if sparse.issparse(array) else 0
            _require_room(name, array.size * array.dtype.itemsize + index_bytes)
            alone = io.BytesIO()
            savemat(alone, {name: array}, oned_as="column")
            element = alone.getvalue()[_HEADER_BYTES:]
        # Only zlib's wrapping has a checksum. Level 0 adds that, and spares the time of compressing.
        element = zlib.compress(element, 0)
        stream.writelines([struct.pack("=II", _COMPRESSED, len(element)), element])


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
