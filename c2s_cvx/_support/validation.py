"""Checks of users' arguments. Every error names the argument and the place in it."""

import math
import sys
from collections.abc import Iterable
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

Array = NDArray[np.float64]
Indices = NDArray[np.intp]
Mask = NDArray[np.bool_]
AnyArray = TypeVar("AnyArray", bound=np.ndarray)

EPSILON = float(np.finfo(np.float64).eps)
MAX_ENTRIES = 1_000_000_000  # 8 GB of float64 in one array
MAX_MAGNITUDE = 1e50  # the solvers form sixth powers, which must not overflow
_UNTHREADED = 4096  # entries, for which BLAS starts no threads
_REAL = (float, int, np.floating, np.integer)


class TooLargeError(ValueError):
    """The input is past a stated limit."""


class Refusal(ValueError):
    """A file is whole, but holds something that is not read."""


def require_size(name: str, shape: tuple[int, ...], limit: int = MAX_ENTRIES) -> None:
    """Refuse a dense array of this shape before anything allocates it."""
    entries = math.prod(shape)
    if entries > limit:
        raise TooLargeError(
            f"{name} would have shape {shape} and need {8 * entries / 1e9:,.1f} GB; "
            f"the limit is {limit:,} entries ({8 * limit / 1e9:,.1f} GB)"
        )


def frozen(array: AnyArray) -> AnyArray:
    """The same array, made read-only."""
    # This is `write`, which by keyword takes three times as long.
    array.setflags(False)  # type: ignore[call-arg]
    return array


def float_array(name: str, values: Any, dimensions: int) -> Array:
    """A finite, C-ordered, read-only float64 copy, so later edits by the caller cannot reach it.

    Where a vector is wanted, a single row or column will do.
    """
    require_size(name, getattr(values, "shape", ()))
    source = values
    sparse = hasattr(values, "toarray")
    if sparse:
        values = values.toarray()
    if isinstance(values, np.ma.MaskedArray):
        values = np.ma.filled(values.astype(np.float64), np.nan)
    try:
        given = np.asarray(values)
    except ValueError:
        raise ValueError(f"{name} is ragged: its rows differ in length") from None
    if dimensions == 1 and given.ndim == 2 and 1 in given.shape:
        given = given.ravel()
    if given.ndim != dimensions:
        raise ValueError(f"{name} must be {dimensions}-dimensional, but has shape {given.shape}")
    if given.dtype.kind in "cmM":
        raise ValueError(f"{name} must hold real numbers, not {given.dtype}")
    try:
        array = np.array(given, dtype=np.float64, order="C", copy=None if sparse else True)
    except (TypeError, ValueError):
        index = next(index for index, cell in np.ndenumerate(given) if not _is_number(cell))
        raise ValueError(
            f"{name} has {given.item(index)!r} at {_place(index, column_names(source))}: not a number"
        ) from None
    # NaN, infinity and huge entries all show in the sum of squares. For a long dot product BLAS would start
    # threads, which then spin against the solver's.
    flat = array.reshape(-1)
    squares = np.vdot(flat, flat) if len(flat) < _UNTHREADED else np.einsum("i,i", flat, flat)
    if not squares <= MAX_MAGNITUDE**2:
        for index in map(tuple, np.argwhere(~(np.abs(array) <= MAX_MAGNITUDE))[:1]):
            need = f"at most {MAX_MAGNITUDE:g} in size" if np.isfinite(array[index]) else "finite"
            place = _place(index, column_names(source))
            raise ValueError(f"{name} has {array[index]} at {place}: values must be {need}")
    return frozen(array)


def column_names(table: Any) -> tuple[Any, ...] | None:
    """The names of a table's columns, or None for an array. Arrow's `columns` are the data themselves."""
    if isinstance(table, np.ndarray):  # asking a class for what it lacks is slow
        return None
    names = getattr(table, "column_names" if hasattr(type(table), "column_names") else "columns", None)
    return None if names is None else tuple(names)


def _is_number(cell: Any) -> bool:
    try:
        float(cell)
    except (TypeError, ValueError):
        return False
    return True


def _place(index: tuple[int, ...], columns: Any) -> str:
    if len(index) == 1:
        return f"row {index[0]}"
    return f"row {index[0]}, column {index[1] if columns is None else repr(columns[index[1]])}"


def require_length(name: str, values: Any, length: int, what: str = "rows") -> None:
    """Require one entry for each of X's `length` rows (or columns)."""
    if len(values) != length:
        raise ValueError(f"{name} has {len(values)} entries, but X has {length} {what}")


def require_nonnegative(name: str, values: Array) -> None:
    """Require every entry to be at least 0."""
    if values.size and values.min() < 0:
        index = tuple(np.argwhere(values < 0)[0])
        raise ValueError(f"{name} has {values[index]} at {_place(index, None)}: values must not be negative")


def nonnegative_vector(name: str, values: Any, length: int, what: str = "rows") -> Array:
    """One number for each of X's rows (or columns), none negative. A single number stands for all."""
    array = float_array(name, np.full(length, values) if np.isscalar(values) else values, 1)
    require_length(name, array, length, what)
    require_nonnegative(name, array)
    return array


def some_weight(weights: Array) -> Array:
    """These sample weights, unless all are zero."""
    if not weights.any():
        raise ValueError("sample_weight is zero on every row")
    return weights


def number(name: str, value: Any, *, zero: bool = False, infinite: bool = False) -> float:
    """A positive finite number; `zero` and `infinite` admit those two as well."""
    given = float(value) if isinstance(value, _REAL) else math.nan
    if 0 < given < math.inf or (zero and given == 0) or (infinite and given == math.inf):
        return given
    kind = ("" if infinite else "finite ") + ("number of at least 0" if zero else "number above 0")
    raise ValueError(f"{name} must be a {kind}, not {value if isinstance(value, _REAL) else repr(value)}")


def count(name: str, value: Any, least: int = 1) -> int:
    """A whole number of at least `least`."""
    if isinstance(value, bool) or not isinstance(value, int | np.integer) or value < least:
        raise ValueError(f"{name} must be a whole number of at least {least}, not {value!r}")
    return int(value)


def choice(name: str, value: Any, options: Iterable[Any]) -> None:
    """Require one of the options."""
    options = tuple(options)
    if value not in options:
        raise ValueError(f"{name} must be one of {', '.join(map(repr, options))}, not {value!r}")


def is_cvxpy_problem(value: Any) -> bool:
    """Whether this is a `cvxpy.Problem`, without the second that importing CVXPY takes."""
    return isinstance(value, getattr(sys.modules.get("cvxpy"), "Problem", ()))


def require_kind(name: str, value: Any, kind: type) -> None:
    """Require an instance of this class."""
    if not isinstance(value, kind):
        raise ValueError(f"{name} must be a {kind.__name__}, not {type(value).__name__}")


def type_name(value: Any) -> str:
    """A value's class with its package, which tells our `Problem` from CVXPY's."""
    package = type(value).__module__.partition(".")[0]
    return f"{package}.{type(value).__name__}".removeprefix("builtins.")
