"""A counterexample as Python code. Numbers keep every digit, and text goes through `ascii`."""

import re
import textwrap
from dataclasses import fields
from pprint import pformat
from typing import Any

import numpy as np

from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import Loss
from c2s_cvx.penalties import Penalty
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases.paper import declaration_type
from c2s_cvx.testing.cases.reducers import split_arguments

_WIDTH = 64  # of one value, which leaves room for its name and its indent


def as_code(arguments: dict[str, Any]) -> str:
    """Statements that define each of these names."""
    writer = _Writer()
    lines = [f"{name} = {writer.argument(value)}" for name, value in arguments.items()]
    return (
        "\n".join(["import numpy as np", "import c2s_cvx as c2s", *sorted(writer.imports), "", *lines]) + "\n"
    )


class _Writer:
    """Writes values as expressions, and notes the imports that they need."""

    def __init__(self) -> None:
        self.imports: set[str] = set()

    def argument(self, value: Any) -> str:
        """A function's argument, whose arrays must be arrays."""
        if isinstance(value, dict):
            return _bracketed("{", [f"{key!a}: {self.argument(item)}" for key, item in value.items()], "}")
        return f"np.array({self.value(value)})" if isinstance(value, np.ndarray) else self.value(value)

    def value(self, value: Any) -> str:
        if isinstance(value, Problem):
            declared = declaration_type(value).of(value)
            return self._call(f"c2s.{type(declared).constructor.__name__}", **declared.arguments())
        if isinstance(value, SplitProblem):
            return self._call("c2s.SplitProblem", **split_arguments(value))
        if isinstance(value, Subproblem):
            return self._call(f"{self.value(value.problem)}.subproblem", block=value.block, **value.fixed)
        if isinstance(value, Term):
            options = {each.name: getattr(value, each.name) for each in fields(value)[1:]}
            given = {
                name: option for name, option in options.items() if isinstance(option, np.ndarray) or option
            }
            return self._call("c2s.Term", *[value.penalty] * (value.penalty is not None), **given)
        if isinstance(value, Penalty | Loss):
            return self._instance(value)
        if isinstance(value, dict):
            return _bracketed("{", [f"{key!a}: {self.value(item)}" for key, item in value.items()], "}")
        if isinstance(value, tuple):
            return _bracketed("(", [*map(self.value, value)], ",)" if len(value) == 1 else ")")
        if hasattr(value, "tocsr"):
            self.imports.add("from scipy.sparse import csr_array")
            entries = value.tocoo()
            return self._call("csr_array", (entries.data, entries.coords), shape=value.shape)
        return _literal(value)

    def _instance(self, value: Penalty | Loss) -> str:
        """A user's own class is taken to have its strength and its public attributes as parameters."""
        kind = type(value)
        if kind.__module__ != "__main__" and "<locals>" not in kind.__qualname__:
            self.imports.add(f"from {kind.__module__} import {kind.__name__}")
        given = {
            name: each for name, each in vars(value).items() if each is not None and not name.startswith("_")
        }
        return self._call(kind.__name__, *[value.strength] if isinstance(value, Penalty) else [], **given)

    def _call(self, function: str, /, *positional: Any, **named: Any) -> str:
        items = [*map(self.value, positional)]
        items += [f"{key}=" + _aligned(self.value(value), len(key) + 1) for key, value in named.items()]
        return _bracketed(f"{function}(", items, ")")


def _aligned(text: str, columns: int) -> str:
    """The later lines of a list, moved under its first."""
    return text.replace("\n", "\n" + " " * columns) if text.startswith("[") else text


def _bracketed(opening: str, items: list[str], closing: str) -> str:
    line = opening + ", ".join(items) + closing
    if len(line) <= _WIDTH and "\n" not in line:
        return line
    return "\n".join([opening, *(textwrap.indent(item, "    ") + "," for item in items), closing.lstrip(",")])


def _literal(value: Any) -> str:
    if isinstance(value, list):
        plain = [np.asarray(item).tolist() for item in value]
    elif np.asarray(value).dtype.kind in "mM":
        return f"np.array({np.asarray(value).astype(np.int64).tolist()}, {str(value.dtype)!r})"
    elif np.asarray(value).dtype.kind in "UO":
        return ascii(np.asarray(value).tolist())
    else:
        plain = np.asarray(value).tolist()
    return re.sub(r"\binf\b", "np.inf", pformat(plain, width=_WIDTH, compact=True))
