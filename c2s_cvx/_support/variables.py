"""What the readers of `.npz` and `.mat` files share."""

import math
import re
from dataclasses import dataclass
from typing import Any

from c2s_cvx._support.validation import require_size

MAX_COMPRESSION = 1100  # deflate cannot do better than 1032 to 1
MAX_MAT_BYTES = 2**31  # per variable, in the version that MATLAB calls -v7

Stored = Any  # an array, a sparse matrix, or the error to raise if someone asks for this variable


class Refusal(ValueError):
    """The file is whole, but holds something that is not read."""


@dataclass(frozen=True)
class Wanted:
    """The variables to read: some by name, and those that match a regular expression."""

    names: frozenset[str] = frozenset()
    pattern: str = ""

    def __contains__(self, name: str) -> bool:
        return name in self.names or bool(name and re.fullmatch(self.pattern, name))


class Budget:
    """The running count of the entries that a file's arrays take."""

    def __init__(self) -> None:
        self.entries = 0

    def admit(self, name: str, shape: tuple[int, ...], item_bytes: int = 8) -> None:
        """Count an array before it is read, or raise `TooLargeError`."""
        require_size(repr(name), shape)
        total = self.entries + math.prod(shape) * max(item_bytes, 8) // 8
        require_size("its arrays together", (total,))
        self.entries = total
