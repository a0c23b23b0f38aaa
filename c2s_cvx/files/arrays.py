"""Named arrays in `.npz` and `.mat` files: no pickle, sizes checked before reading, written atomically."""

import math
import os
import re
import warnings
import zipfile
from collections.abc import Container, Mapping
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.validation import TooLargeError, require_size

FilePath = str | os.PathLike[str]

_MAX_COMPRESSION = 1100  # deflate cannot do better than 1032 to 1
_MAX_MAT_BYTES = 2**31  # per variable, in the version that MATLAB calls -v7
_MAT_CLASSES = re.compile(r"double|single|u?int\d+|logical|char|cell|sparse")
_ADVICE = {
    ".npz": "Copy it again, or write it again with numpy.savez",
    ".mat": "Copy it again, or write it again with save('-v7', ...); Octave's default is a text format",
}


class _Refusal(ValueError):
    """The file is whole, but holds something that is not read."""


def suffix_of(path: FilePath) -> str:
    """ ".npz" or ".mat", or a ValueError."""
    if (suffix := Path(path).suffix.lower()) not in _ADVICE:
        raise ValueError(f"{path}: the file's name must end in .npz or .mat")
    return suffix


def read_arrays(path: FilePath, names: Container[str] | None = None) -> dict[str, np.ndarray]:
    """The file's numeric and text arrays: all of them, or those among `names`.

    In a `.mat` file numbers have at least two dimensions, and text has one: an entry per string.
    """
    suffix = suffix_of(path)
    with open(path, "rb") as stream:
        try:
            return (_read_npz if suffix == ".npz" else _read_mat)(stream, names)
        except TooLargeError as error:
            raise TooLargeError(f"{path}: {error}") from None
        except _Refusal as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # the readers raise a dozen kinds on damaged bytes
            raise ValueError(
                f"{path} is cut short, damaged or not a {suffix} file ({error}). {_ADVICE[suffix]}"
            ) from None


def write_arrays(path: FilePath, arrays: Mapping[str, Any]) -> None:
    """Write numbers and text. An existing file is replaced only once the new one is whole."""
    suffix, plain = suffix_of(path), {name: np.asarray(values) for name, values in arrays.items()}
    for name, array in plain.items():
        if not re.fullmatch(r"[A-Za-z]\w{0,62}", name, re.ASCII):
            raise ValueError(f"{name!r} cannot name a variable: use a letter, then letters, digits or _")
        if array.dtype.kind not in "biufU":
            raise ValueError(f"{name} must hold real numbers or text, not {array.dtype}")
        if suffix == ".mat" and array.nbytes >= _MAX_MAT_BYTES:
            raise TooLargeError(f"{name} has {array.nbytes / 1e9:.1f} GB, too much for .mat; use .npz")
    with replacing(path) as stream:
        (_write_npz if suffix == ".npz" else _write_mat)(stream, plain)


def _read_npz(stream: BinaryIO, names: Container[str] | None) -> dict[str, np.ndarray]:
    arrays, total = {}, 0
    with zipfile.ZipFile(stream) as archive:
        members = {
            member.filename.removesuffix(".npy"): member
            for member in archive.infolist()
            if member.filename.endswith(".npy")
        }
        members = {name: member for name, member in members.items() if names is None or name in names}
        for name, member in members.items():
            with archive.open(member) as entry:
                old = npy.read_magic(entry) == (1, 0)
                shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(entry)
            if dtype.hasobject:
                raise _Refusal(
                    f"{name!r} holds pickled Python objects, which are never loaded. "
                    "Save it as an array of numbers or of str"
                )
            size = math.prod(shape) * dtype.itemsize
            total = _admit(name, shape, total, size // 8)
            if size > min(member.file_size, _MAX_COMPRESSION * os.fstat(stream.fileno()).st_size):
                raise EOFError(f"{name!r} claims the shape {shape}, more than the file holds")
        for name, member in members.items():
            with archive.open(member) as entry:
                arrays[name] = npy.read_array(entry, allow_pickle=False)
    return arrays


def _admit(name: str, shape: tuple[int, ...], total: int, words: int = 0) -> int:
    """The running count of entries, with this array's, if both are within the limit."""
    require_size(repr(name), shape)
    total += max(math.prod(shape), words)
    require_size("its arrays together", (total,))
    return total


def _read_mat(stream: BinaryIO, names: Container[str] | None) -> dict[str, np.ndarray]:
    from scipy.io import loadmat, matlab, whosmat

    if matlab.matfile_version(stream)[0] == 2:
        raise _Refusal("this is a MATLAB v7.3 (HDF5) file, which is not read. Write it with save('-v7', ...)")
    wanted, total = [], 0
    for name, shape, kind in whosmat(stream, chars_as_strings=False):
        if name.startswith("__") or (names is not None and name not in names):
            continue
        if not _MAT_CLASSES.fullmatch(kind):
            raise _Refusal(f"{name!r} is a MATLAB {kind}. Save numbers, text or a cell array of text")
        total = _admit(name, shape, total)
        if kind != "sparse" and math.prod(shape) > _MAX_COMPRESSION * os.fstat(stream.fileno()).st_size:
            raise EOFError(f"{name!r} claims the shape {shape}, more than the file holds")
        wanted.append(name)
    with warnings.catch_warnings():
        warnings.simplefilter("error", matlab.MatReadWarning)
        contents = loadmat(stream, variable_names=wanted)
    # Listing stops quietly at a cut, so a later variable would only seem to be missing.
    whosmat(stream)
    if stream.tell() > os.fstat(stream.fileno()).st_size:
        raise EOFError("its last variable is incomplete")
    return {name: _from_matlab(name, contents[name]) for name in wanted}


def _from_matlab(name: str, value: Any) -> np.ndarray:
    if hasattr(value, "toarray"):
        value.tocsc().check_format()
        return value.toarray()
    if value.dtype.kind == "U":  # the rows of a char matrix are padded with blanks
        return (
            np.char.rstrip(value, " ") if value.size > 1 else np.array([value.item() if value.size else ""])
        )
    if value.dtype != object:
        return value
    if not all(
        isinstance(cell, np.ndarray) and cell.dtype.kind == "U" and cell.size < 2 for cell in value.flat
    ):
        raise _Refusal(f"{name!r} is a cell array of something other than text. Stack it into one matrix")
    cells = [cell.item() if cell.size else "" for cell in value.flat]
    _admit(name, value.shape, 0, len(cells) * max(map(len, cells), default=0) // 2)
    text = np.array(cells, dtype=str)
    return text if 1 in value.shape or not value.size else text.reshape(value.shape)


def _write_npz(stream: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:  # `np.savez` reserves some names for its own arguments
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as entry:
                npy.write_array(entry, array, allow_pickle=False)


def _write_mat(stream: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    from scipy.io import savemat

    # Several strings go in a cell array, since a char matrix would pad them.
    cells = {
        name: array.astype(object) for name, array in arrays.items() if array.dtype.kind == "U" and array.ndim
    }
    savemat(stream, arrays | cells, oned_as="column")
