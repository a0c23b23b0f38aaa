"""Named arrays in `.npz` and `.mat` files: no pickle, sizes checked before reading, written atomically.

A variable is read only when it is asked for, so the rest of a saved workspace may hold anything.
"""

import math
import os
import re
import zipfile
from collections import UserDict
from collections.abc import Callable, Collection, Iterator, Mapping
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from c2s_cvx._support import child
from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.validation import Refusal, TooLargeError, count, require_size

FilePath = str | os.PathLike[str]

FORMAT_VERSION = 3  # the latest that can be read, of problems, answers and models alike
VARIABLE_NAME = re.compile(r"[A-Za-z]\w{0,62}", re.ASCII)  # as MATLAB has it
_NEW_IN_VERSION_2 = ({"terms"}, {"loss_threshold"}, {"view_sizes", "sample_weight"})
_MAX_COMPRESSION = 1100  # deflate cannot do better than 1032 to 1
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")  # of a CSR matrix X in .npz: X.data, and so on
_DIRECTORY_ENTRY = b"PK\x01\x02"  # how each member's entry begins, in the directory of a ZIP archive
_ADVICE = {
    ".npz": "Copy it again, or write it again with numpy.savez",
    ".mat": "Copy it again, or write it again with save('-v7', ...); Octave's default is a text format",
}


class Variables(UserDict[str, Any]):
    """An open file's arrays. `data` has a function that reads each."""

    def __getitem__(self, name: str) -> np.ndarray:
        value = self.as_stored(name)
        if not is_sparse(value):
            return value
        require_size(repr(name), value.shape)
        return value.toarray()

    def as_stored(self, name: str) -> Any:
        """Like indexing, but a sparse matrix stays sparse."""
        return self.data[name]()

    def has(self, name: str) -> bool:
        """Whether an optional variable is given. MATLAB's [] means that it is not."""
        return name in self and 0 not in self.as_stored(name).shape

    def require(self, what: str, *names: str) -> None:
        """Require these variables, with an error that lists what `what` needs."""
        missing = " or ".join(name for name in names if name not in self)
        if missing:
            raise ValueError(
                f"no variable named {missing}. Save {what} with the variables {', '.join(names)}"
            )

    def scalar(self, name: str) -> Any:
        """One number or word."""
        if self[name].size != 1:
            raise ValueError(f"{name} must be a single value, but has shape {self[name].shape}")
        return integer_if_whole(self[name].item())

    def vector(self, name: str) -> np.ndarray:
        """A row or a column as a vector. A matrix stays one."""
        return np.atleast_1d(self[name].squeeze())

    def version(self) -> int:
        """The file's format version, which this release must know."""
        version = count("format_version", self.scalar("format_version")) if "format_version" in self else 1
        if version > FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade c2s-cvx"
            )
        return version


def integer_if_whole(value: Any) -> Any:
    """MATLAB has only floats, so a whole one stands for an integer."""
    return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


def oriented(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The array in this shape, if the two differ only as a row does from a column."""
    long = [size for size in shape if size != 1]
    return array.reshape(shape) if len(long) < 2 and list(array.squeeze().shape) == long else array


def suffix_of(path: FilePath) -> str:
    """ ".npz" or ".mat", or a ValueError."""
    suffix = Path(path).suffix.lower()
    if suffix not in _ADVICE:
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
    with opened(path) as variables:
        return {name: variables[name] for name in variables if names is None or name in names}


@contextmanager
def opened(path: FilePath) -> Iterator[Variables]:
    """A file's variables. Errors gain the file's name."""
    suffix = suffix_of(path)

    def guarded(read: Callable[[], Any]) -> Any:
        try:
            return read()
        except (Refusal, TooLargeError):
            raise
        except Exception as error:  # the readers raise a dozen kinds on damaged bytes, or crash
            raise ValueError(
                f"it is cut short, damaged or not a {suffix} file ({error}). {_ADVICE[suffix]}"
            ) from None

    with open(path, "rb") as stream:
        file = _File(stream)
        try:
            readers = guarded(file.npz_readers if suffix == ".npz" else file.mat_readers)
            yield Variables({name: cache(partial(guarded, read)) for name, read in readers.items()})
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
    with replacing(path) as draft, draft.open("wb") as stream:
        if suffix == ".npz":
            _write_npz(stream, plain)
        else:
            from c2s_cvx._support import matlab  # imports scipy.io

            matlab.write(stream, plain)


def write_versioned(path: FilePath, variables: Mapping[str, Any]) -> None:
    """Write the variables that are not None. The default version is the oldest that has them."""
    present = {name: value for name, value in variables.items() if value is not None}
    if "X" in present:  # last, so that a .mat file cut between variables cannot just lose optional ones
        present["X"] = present.pop("X")
    is_new = is_sparse(present.get("X")) or any(present.keys() >= names for names in _NEW_IN_VERSION_2)
    write_arrays(path, {"format_version": 2.0 if is_new else 1.0, **present})


class _File:
    """Gives a function that reads each variable, and counts the entries that they read."""

    entries = 0

    def __init__(self, stream: BinaryIO) -> None:
        self.stream = stream
        self.path = os.path.abspath(stream.name)

    def admit(self, name: str, shape: tuple[int, ...], item_bytes: int) -> None:
        """Judge an array by its header, before it is read."""
        require_size(repr(name), shape)
        self.entries += math.prod(shape) * max(item_bytes, 8) // 8
        require_size("its arrays together", (self.entries,))
        if math.prod(shape) * item_bytes > _MAX_COMPRESSION * os.path.getsize(self.path):
            raise EOFError(f"{name!r} claims the shape {shape}, more than the file holds")

    def mat_readers(self) -> dict[str, Any]:
        from c2s_cvx._support import matlab  # imports scipy.io

        def read(name: str) -> Any:
            shape, kind = headers[name]
            if kind not in ("sparse", "logical"):  # a header does not say whether a logical array is sparse
                self.admit(name, shape, 1)
            return child.call(matlab.load, self.path, name, kind)

        headers = child.call(matlab.headers, self.path)
        return {name: partial(read, name) for name in headers}

    def npz_readers(self) -> dict[str, Any]:
        self.archive = zipfile.ZipFile(self.stream)
        readers: dict[str, Any] = {}
        for member in self.archive.infolist():
            # The directory has no checksum, and damage to it would hide a variable. Opening a member compares
            # its name there with that in its own header. A wrong length swallows the entries that follow.
            self.archive.open(member).close()
            if _DIRECTORY_ENTRY in member.extra + member.comment:
                raise EOFError("its directory is damaged")
            match member.filename.split("."):
                case [name, part, "npy"] if part in _SPARSE_PARTS:
                    readers[name] = partial(self._read_sparse, name)
                case [*words, "npy"]:
                    readers[".".join(words)] = partial(self._read_npy, ".".join(words))
        return readers

    def _read_sparse(self, name: str) -> Any:
        from scipy.sparse import csr_array

        data, indices, indptr, shape = (self._read_npy(f"{name}.{part}") for part in _SPARSE_PARTS)
        try:
            if np.result_type(indices, indptr).kind not in "iu":  # SciPy would round them
                raise ValueError("its indices and indptr must be integers")
            matrix = csr_array((data, indices, indptr), shape=tuple(shape.tolist()))
            matrix.check_format()  # nothing checks an index later, when it is used
        except (ValueError, TypeError) as error:
            raise Refusal(f"{name!r} is not a valid CSR matrix: {error}") from None
        return matrix

    def _read_npy(self, name: str) -> np.ndarray:
        with self.archive.open(f"{name}.npy") as entry:
            is_old = npy.read_magic(entry) == (1, 0)
            shape, _, dtype = (npy.read_array_header_1_0 if is_old else npy.read_array_header_2_0)(entry)
        if dtype.hasobject:
            raise Refusal(
                f"{name!r} holds pickled Python objects, which are never loaded. "
                "Save it as an array of numbers or of str"
            )
        self.admit(name, shape, dtype.itemsize)
        # The checksum is compared only at the end of an entry, and only if nothing has sought in it.
        with self.archive.open(f"{name}.npy") as entry:
            array = npy.read_array(entry, allow_pickle=False)
            if entry.read(1):
                raise EOFError(f"{name!r} is longer than its header says")
        return array


def _write_npz(stream: BinaryIO, arrays: dict[str, Any]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:  # `np.savez` reserves some names for its own arguments
        for name, array in arrays.items():
            members = {name: array}
            if is_sparse(array):
                members = {f"{name}.{part}": np.asarray(getattr(array, part)) for part in _SPARSE_PARTS}
            for member, values in members.items():
                with archive.open(f"{member}.npy", "w", force_zip64=True) as entry:
                    npy.write_array(entry, values, allow_pickle=False)
