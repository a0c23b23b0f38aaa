"""A counterexample as Python code. Numbers keep every digit, and text goes through `ascii`."""

import re
from pprint import pformat
from typing import Any

import numpy as np

from c2s_cvx.convex.hierarchical import HierarchicalProblem
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.split.subproblems import Subproblem
from c2s_cvx.testing.cases.reducers import hierarchical_arguments, split_arguments


def as_code(arguments: dict[str, Any]) -> str:
    """Statements that define each of these names."""
    lines = [f"{name} = {_expression(value)}" for name, value in arguments.items()]
    return "\n".join(["import numpy as np", "import c2s_cvx as c2s", "", *lines]) + "\n"


def _expression(value: Any) -> str:
    if isinstance(value, HierarchicalProblem):
        return _call("c2s.HierarchicalProblem", hierarchical_arguments(value))
    if isinstance(value, SplitProblem):
        return _call("c2s.SplitProblem", split_arguments(value))
    if isinstance(value, Subproblem):
        return _call(f"{_expression(value.problem)}.subproblem", {"block": value.block, **value.fixed})
    return f"np.array({_literal(value)})" if isinstance(value, np.ndarray) else _literal(value)


def _call(name: str, arguments: dict[str, Any]) -> str:
    lines = (
        f"    {key}=" + _literal(value).replace("\n", "\n" + " " * (5 + len(key))) + ","
        for key, value in arguments.items()
    )
    return "\n".join([f"{name}(", *lines, ")"])


def _literal(value: Any) -> str:
    if isinstance(value, list | tuple):
        value = [np.asarray(item).tolist() for item in value]
    elif np.asarray(value).dtype.kind == "U":
        return ascii(np.asarray(value).tolist())
    else:
        value = np.asarray(value).tolist()
    return re.sub(r"\binf\b", "np.inf", pformat(value, width=90, compact=True))
