"""A `HierarchicalProblem` as variables, under the names of its constructor."""

from typing import Any

import numpy as np

from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.files import rows
from c2s_cvx.files.arrays import Variables

_REQUIRED = ("X", "y", "attribute", "user", "lambdas")
_PER_FEATURE = ("feature_scales", "attribute_ridge")
NAMES = (*_REQUIRED, *_PER_FEATURE, "user_ridge", *rows.NAMES)


def to_variables(problem: HierarchicalProblem) -> dict[str, Any]:
    """The variables of a problem's file. Those that are None are left out of it."""
    attributes, users = (rows.storable(key) for key in problem.terms["U"].grouping.keys)
    return {
        **rows.to_variables(problem),
        "attribute": attributes[problem.task_index],
        "user": users[problem.task_index],
        "lambdas": np.array(problem.lambdas),
        "user_ridge": problem.user_ridge or None,
        **{name: getattr(problem, name) for name in _PER_FEATURE},
        "attribute_index": problem.attribute_index.astype(np.int32),
        "task_index": problem.task_index.astype(np.int32),
    }


def from_variables(variables: Variables) -> HierarchicalProblem:
    """The problem that a file describes."""
    variables.require("a hierarchical problem", *_REQUIRED)
    options = rows.read_options(variables)
    options |= {name: rows.number_or_vector(variables[name]) for name in _PER_FEATURE if variables.has(name)}
    if variables.has("user_ridge"):
        options["user_ridge"] = variables.scalar("user_ridge")
    X, y = rows.read_data(variables)
    attribute, user = np.atleast_1d(variables["attribute"], variables["user"])
    return HierarchicalProblem(X, y, attribute, user, variables["lambdas"].ravel().tolist(), **options)
