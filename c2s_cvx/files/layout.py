"""What problem and answer files share: a version, and variables that may be rows, columns or missing."""

from collections.abc import Collection, Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import numpy as np

from c2s_cvx.files.arrays import FilePath, Variables, is_sparse, opened, write_arrays

FORMAT_VERSION = 2  # the latest that can be read


@contextmanager
def reading(path: FilePath, names: Collection[str], pattern: str = "") -> Iterator[Variables]:
    """The file's variables that are among `names` or match `pattern`. Errors gain the file's name."""
    with opened(path, {"format_version", *names}, pattern) as variables:
        version = variables.scalar("format_version") if "format_version" in variables else 1
        if not isinstance(version, int) or version < 1:
            raise ValueError(f"format_version must be a whole number of at least 1, not {version!r}")
        if version > FORMAT_VERSION:
            raise ValueError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade c2s-cvx"
            )
        yield variables


def write(path: FilePath, variables: Mapping[str, Any]) -> None:
    """Write the variables that are not None, with the version."""
    present = {name: value for name, value in variables.items() if value is not None}
    if "X" in present:  # last, so that a .mat file cut between variables cannot just lose optional ones
        present["X"] = present.pop("X")
    write_arrays(path, {"format_version": float(_version_needed(present)), **present})


def _version_needed(variables: Mapping[str, Any]) -> int:
    """The oldest format that has these variables, so that older releases read all that they can."""
    weighted_views = variables.keys() >= {"view_sizes", "sample_weight"}
    is_new = weighted_views or variables.keys() & {"terms", "loss_threshold"} or is_sparse(variables.get("X"))
    return 2 if is_new else 1


def oriented(array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """The array in this shape, if the two differ only as a row does from a column."""
    long = [size for size in shape if size != 1]
    return array.reshape(shape) if len(long) < 2 and list(array.squeeze().shape) == long else array


def oriented_design(X: np.ndarray, n_rows: int) -> np.ndarray:
    """A design of one row or one feature, whichever way round it was saved."""
    return oriented(X, (1, X.size) if n_rows == 1 else (n_rows, 1))
