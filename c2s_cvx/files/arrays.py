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
from c2s_cvx._support.variables import MAX_COMPRESSION, MAX_MAT_BYTES, Budget, Refusal, Stored, Wanted

FilePath = str | os.PathLike[str]

VARIABLE_NAME = re.compile(r"[A-Za-z]\w{0,62}", re.ASCII)  # as MATLAB has it
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")  # of a CSR matrix X in .npz: X.data, and so on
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

    def has(self, name: str) -> bool:
        """Whether an optional variable is given. MATLAB's [] means that it is not."""
        return name in self and 0 not in self.as_stored(name).shape

    def require(self, what: str, *names: str) -> list[Any]:
        """These variables as stored, or an error that lists what `what` needs."""
        if missing := [name for name in names if name not in self]:
            raise ValueError(
                f"no variable named {' or '.join(missing)}. Save {what} with the variables {', '.join(names)}"
            )
        return [self.as_stored(name) for name in names]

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
def opened(path: FilePath, names: Collection[str] | None, pattern: str = "") -> Iterator[Variables]:
    """The variables that are among `names` or match `pattern`, or all. Errors gain the file's name."""
    wanted = Wanted(pattern=".*") if names is None else Wanted(frozenset(names), pattern)
    suffix = suffix_of(path)
    with open(path, "rb") as stream:
        try:
            stored = _read_npz(stream, wanted) if suffix == ".npz" else _read_mat(path, wanted)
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


def is_sparse(value: Any) -> bool:
    """Whether this is one of SciPy's sparse matrices. Asking SciPy would import it."""
    return hasattr(value, "tocsr")


def write_arrays(path: FilePath, arrays: Mapping[str, Any]) -> None:
    """Write named arrays as `.npz` or `.mat`. An existing file is replaced only once the new one is whole.

    Parameters
    ----------
    path : str or path
        Its suffix picks the format.
    arrays : mapping
        From names that MATLAB allows to numbers, text or sparse matrices.

    Examples
    --------
    >>> write_arrays("arrays.mat", {"x": [1.0, 2.0], "label": "trial"})
    """
    suffix = suffix_of(path)
    plain: dict[str, Any] = {
        name: each.tocsr() if is_sparse(each) else np.asarray(each) for name, each in arrays.items()
    }
    for name, array in plain.items():
        if not VARIABLE_NAME.fullmatch(name):
            raise ValueError(f"{name!r} cannot name a variable: use a letter, then letters, digits or _")
        if array.dtype.kind not in "biufU":
            raise ValueError(f"{name} must hold real numbers or text, not {array.dtype}")
        size = array.data.nbytes + 4 * (array.nnz + array.shape[1]) if is_sparse(array) else array.nbytes
        if suffix == ".mat" and size >= MAX_MAT_BYTES:
            raise TooLargeError(f"{name} has {size / 1e9:.1f} GB, too much for .mat; use .npz")
    with replacing(path) as stream:
        (_write_npz if suffix == ".npz" else _write_mat)(stream, plain)


def _read_npz(stream: BinaryIO, names: Wanted) -> dict[str, Stored]:
    stored: dict[str, Stored] = {}
    budget, most_bytes = Budget(), MAX_COMPRESSION * os.fstat(stream.fileno()).st_size
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            name = member.filename.removesuffix(".npy")
            if name == member.filename or (name not in names and _sparse_owner(name) not in names):
                continue
            with archive.open(member) as entry:
                try:
                    stored[name] = _read_npy(name, entry, min(member.file_size, most_bytes), budget)
                except (Refusal, TooLargeError) as error:
                    stored[name] = error
    for name in set(map(_sparse_owner, stored)) - {"", *stored}:
        if all(f"{name}.{part}" in stored for part in _SPARSE_PARTS):
            stored[name] = _sparse_matrix(name, *(stored.pop(f"{name}.{part}") for part in _SPARSE_PARTS))
    return stored


def _sparse_owner(name: str) -> str:
    """The matrix that this array of an .npz file is a part of, or ""."""
    owner, _, part = name.rpartition(".")
    return owner if part in _SPARSE_PARTS else ""


def _sparse_matrix(name: str, *parts: Stored) -> Stored:
    from scipy.sparse import csr_array

    data, indices, indptr, shape = parts
    for part in parts:
        if isinstance(part, Exception):
            return part
    try:
        if any(part.dtype.kind not in "iu" for part in (indices, indptr, shape)) or shape.shape != (2,):
            raise ValueError("its indices, indptr and the two sides of its shape must be integers")
        matrix = csr_array((data, indices, indptr), shape=tuple(shape.tolist()))
        matrix.check_format()  # nothing checks an index later, when it is used
    except (ValueError, TypeError) as error:
        return Refusal(f"{name!r} is not a valid CSR matrix: {error}")
    return matrix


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


def _read_mat(path: FilePath, names: Wanted) -> dict[str, Stored]:
    from c2s_cvx._support import matlab  # imports scipy.io

    return child.call(matlab.read, os.path.abspath(path), names)


def _write_npz(stream: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:  # `np.savez` reserves some names for its own arguments
        for name, array in arrays.items():
            parts = (
                {f".{part}": getattr(array, part) for part in _SPARSE_PARTS}
                if is_sparse(array)
                else {"": array}
            )
            for ending, part in parts.items():
                with archive.open(f"{name}{ending}.npy", "w", force_zip64=True) as entry:
                    npy.write_array(entry, np.asarray(part), allow_pickle=False)


def _write_mat(stream: BinaryIO, arrays: dict[str, Any]) -> None:
    from c2s_cvx._support import matlab  # imports scipy.io

    matlab.write(stream, arrays)
