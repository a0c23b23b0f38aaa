"""Named arrays in `.npz` and `.mat` files: no pickle, sizes checked before reading, written atomically."""

import math
import os
import re
import zipfile
from collections import UserDict
from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
from numpy.lib import format as npy

from c2s_cvx._support import child
from c2s_cvx._support.atomic import replacing
from c2s_cvx._support.validation import MAX_COMPRESSION, EntryCount, Refusal, TooLargeError, require_size

FilePath = str | os.PathLike[str]

VARIABLE_NAME = re.compile(r"[A-Za-z]\w{0,62}", re.ASCII)  # as MATLAB has it
_SPARSE_PARTS = ("data", "indices", "indptr", "shape")  # of a CSR matrix X in .npz: X.data, and so on
_DIRECTORY_ENTRY = b"PK\x01\x02"  # how each member's entry begins, in the directory of a ZIP archive
_ADVICE = {
    ".npz": "Copy it again, or write it again with numpy.savez",
    ".mat": "Copy it again, or write it again with save('-v7', ...); Octave's default is a text format",
}


class Variables(UserDict[str, Any]):
    """A file's arrays. One that cannot be used is stored as an error, for whoever asks for it."""

    def __getitem__(self, name: str) -> np.ndarray:
        value = self.as_stored(name)
        if not is_sparse(value):
            return value
        require_size(repr(name), value.shape)
        return value.toarray()

    def as_stored(self, name: str) -> Any:
        """Like indexing, but a sparse matrix stays sparse."""
        value = self.data[name]
        if isinstance(value, Exception):
            raise value
        return value

    def has(self, name: str) -> bool:
        """Whether an optional variable is given. MATLAB's [] means that it is not."""
        return name in self and 0 not in self.as_stored(name).shape

    def require(self, what: str, *names: str) -> None:
        """Require these variables, with an error that lists what `what` needs."""
        missing = [name for name in names if name not in self]
        if missing:
            raise ValueError(
                f"no variable named {' or '.join(missing)}. Save {what} with the variables {', '.join(names)}"
            )

    def scalar(self, name: str) -> Any:
        """One number or word. MATLAB has only floats, so a whole number comes back as an int."""
        if self[name].size != 1:
            raise ValueError(f"{name} must be a single value, but has shape {self[name].shape}")
        value = self[name].item()
        return int(value) if isinstance(value, float) and value.is_integer() and abs(value) < 2**53 else value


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
    with opened(path, names) as variables:
        return dict(variables)


@contextmanager
def opened(path: FilePath, names: Collection[str] | None, pattern: str = "") -> Iterator[Variables]:
    """The variables that are among `names` or match `pattern`, or all. Errors gain the file's name."""
    wanted = ".+" if names is None else "|".join([*map(re.escape, names), pattern])
    suffix = suffix_of(path)
    with open(path, "rb") as stream:
        try:
            if suffix == ".npz":
                stored = _read_npz(stream, wanted)
            else:
                from c2s_cvx._support import matlab  # imports scipy.io

                stored = child.call(matlab.read, os.path.abspath(path), wanted)
        except Refusal as error:
            raise ValueError(f"{path}: {error}") from None
        except Exception as error:  # the readers raise a dozen kinds on damaged bytes, or crash
            raise ValueError(
                f"{path} is cut short, damaged or not a {suffix} file ({error}). {_ADVICE[suffix]}"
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
    with replacing(path) as stream:
        if suffix == ".npz":
            _write_npz(stream, plain)
        else:
            from c2s_cvx._support import matlab  # imports scipy.io

            matlab.write(stream, plain)


def _read_npz(stream: BinaryIO, wanted: str) -> dict[str, Any]:
    stored: dict[str, Any] = {}
    budget = EntryCount()
    most_bytes = MAX_COMPRESSION * os.fstat(stream.fileno()).st_size
    with zipfile.ZipFile(stream) as archive:
        for member in archive.infolist():
            # The directory has no checksum, and damage to it would hide a variable. Opening a member compares
            # its name there with that in its own header. A wrong length swallows the entries that follow.
            archive.open(member).close()
            if _DIRECTORY_ENTRY in member.extra + member.comment:
                raise EOFError("its directory is damaged")
            if re.fullmatch(rf"({wanted})(\.({'|'.join(_SPARSE_PARTS)}))?\.npy", member.filename):
                name = member.filename.removesuffix(".npy")
                try:
                    stored[name] = _read_npy(name, archive, member, min(member.file_size, most_bytes), budget)
                except (Refusal, TooLargeError) as error:
                    stored[name] = error
    for name in {name.rpartition(".")[0] for name in stored} - stored.keys():
        parts = [f"{name}.{part}" for part in _SPARSE_PARTS]
        if stored.keys() >= set(parts):
            stored[name] = _sparse_matrix(name, *map(stored.pop, parts))
    return stored


def _sparse_matrix(name: str, *parts: Any) -> Any:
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


def _read_npy(name: str, archive: Any, member: Any, most_bytes: int, budget: EntryCount) -> np.ndarray:
    with archive.open(member) as entry:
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
    # The checksum is compared only at the end of an entry, and only if nothing has sought in it.
    with archive.open(member) as entry:
        array = npy.read_array(entry, allow_pickle=False)
        if entry.read(1):
            raise EOFError(f"{name!r} is longer than its header says")
    return array


def _write_npz(stream: BinaryIO, arrays: dict[str, np.ndarray]) -> None:
    with zipfile.ZipFile(stream, "w") as archive:  # `np.savez` reserves some names for its own arguments
        for name, array in arrays.items():
            members = {name: array}
            if is_sparse(array):
                members = {f"{name}.{part}": np.asarray(getattr(array, part)) for part in _SPARSE_PARTS}
            for member, values in members.items():
                with archive.open(f"{member}.npy", "w", force_zip64=True) as entry:
                    npy.write_array(entry, values, allow_pickle=False)
