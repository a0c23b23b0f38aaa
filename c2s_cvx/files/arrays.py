"""Named arrays in `.npz` and `.mat` files: no pickle, sizes checked before reading, written atomically."""

import math
import os
import re
import zipfile
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from c2s_cvx._support import child
from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.validation import TooLargeError, require_size
from c2s_cvx._support.variables import MAX_COMPRESSION, Budget, Refusal, Stored

FilePath = str | os.PathLike[str]

_MAX_MAT_BYTES = 2**31  # per variable, in the version that MATLAB calls -v7
_ADVICE = {
    ".npz": "Copy it again, or write it again with numpy.savez",
    ".mat": "Copy it again, or write it again with save('-v7', ...); Octave's default is a text format",
}


class Variables(Mapping[str, np.ndarray]):
    """A file's arrays. One that cannot be used is an error only to whoever asks for it."""

    def __init__(self, stored: dict[str, Stored]) -> None:
        self._stored = stored

    def __getitem__(self, name: str) -> np.ndarray:
        value = self.as_stored(name)
        if isinstance(value, np.ndarray):
            return value
        require_size(repr(name), value.shape)
        return value.toarray()

    def __contains__(self, name: object) -> bool:
        return name in self._stored

    def __iter__(self) -> Iterator[str]:
        return iter(self._stored)

    def __len__(self) -> int:
        return len(self._stored)

    def as_stored(self, name: str) -> Any:
        """Like indexing, but a sparse matrix stays sparse."""
        if isinstance(value := self._stored[name], Exception):
            raise value
        return value

    def require(self, what: str, *names: str) -> list[np.ndarray]:
        """These variables, or an error that lists what `what` needs."""
        if missing := [name for name in names if name not in self]:
            raise ValueError(
                f"no variable named {' or '.join(missing)}. Save {what} with the variables {', '.join(names)}"
            )
        return [self[name] for name in names]

    def scalar(self, name: str) -> Any:
        """One number or word. MATLAB has only floats, so a whole number comes back as an int."""
        if self[name].size != 1:
            raise ValueError(f"{name} must be a single value, but has shape {self[name].shape}")
        value = self[name].item()
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def suffix_of(path: FilePath) -> str:
    """ ".npz" or ".mat", or a ValueError."""
    if (suffix := Path(path).suffix.lower()) not in _ADVICE:
        raise ValueError(f"{path}: the file's name must end in .npz or .mat")
    return suffix


def read_arrays(path: FilePath, names: Collection[str] | None = None) -> dict[str, np.ndarray]:
    """The numeric and text arrays of an `.npz` or `.mat` file.

    Parameters
    ----------
    path : str or path
    names : collection of str, optional
        The variables to read, where the file has them. By default, all.

    Returns
    -------
    dict of str to ndarray
        Sparse matrices are made dense. In a `.mat` file numbers have at least two dimensions, and text has
        one: an entry per string.

    Examples
    --------
    >>> write_arrays("arrays.npz", {"x": [1.0, 2.0], "label": "trial"})
    >>> read_arrays("arrays.npz", ["x"])
    {'x': array([1., 2.])}
    """
    with opened(path, names) as variables:
        return dict(variables)


@contextmanager
def opened(path: FilePath, names: Collection[str] | None) -> Iterator[Variables]:
    """Those of `names` that the file has, or all. Errors inside the block gain the file's name."""
    suffix = suffix_of(path)
    with open(path, "rb") as stream:
        try:
            stored = _read_npz(stream, names) if suffix == ".npz" else _read_mat(path, names)
        except Refusal as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # the readers raise a dozen kinds on damaged bytes, or crash
            cause = f"reading it crashed: {error}" if isinstance(error, child.CrashError) else error
            raise ValueError(
                f"{path} is cut short, damaged or not a {suffix} file ({cause}). {_ADVICE[suffix]}"
            ) from None
    try:
        yield Variables(stored)
    except ValueError as error:
        error.args = (f"{path}: {error}",)
        raise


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


def _read_npz(stream: BinaryIO, names: Collection[str] | None) -> dict[str, Stored]:
    stored: dict[str, Stored] = {}
    budget, most_bytes = Budget(), MAX_COMPRESSION * os.fstat(stream.fileno()).st_size
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or (names is not None and name not in names):
                continue
            with archive.open(member) as entry:
                try:
                    stored[name] = _read_npy(name, entry, min(member.file_size, most_bytes), budget)
                except (Refusal, TooLargeError) as error:
                    stored[name] = error
    return stored


def _read_npy(name: str, entry: Any, most_bytes: int, budget: Budget) -> np.ndarray:
    old = npy.read_magic(entry) == (1, 0)
    shape, _, dtype = (npy.read_array_header_1_0 if old else npy.read_array_header_2_0)(entry)
    if dtype.hasobject:
        raise Refusal(
            f"{name!r} holds pickled Python objects, which are never loaded. "
            "Save it as an array of numbers or of str"
        )
    budget.admit(name, shape, dtype.itemsize)
    if math.prod(shape) * dtype.itemsize > most_bytes:
        raise EOFError(f"{name!r} claims the shape {shape}, more than the file holds")
    entry.seek(0)
    return npy.read_array(entry, allow_pickle=False)


def _read_mat(path: FilePath, names: Collection[str] | None) -> dict[str, Stored]:
    from c2s_cvx._support import matlab  # imports scipy.io

    return child.call(matlab.read, os.path.abspath(path), None if names is None else set(names))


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
