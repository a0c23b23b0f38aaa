"""Release 0.1.0 stored SPLIT's estimators by pickling, so their state must still open."""

from dataclasses import replace
from typing import Any

import numpy as np

from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding


def upgraded(state: dict[str, Any]) -> dict[str, Any]:
    """Today's state for that of a pickled estimator, whose columns were all numbers."""
    state = state | {"views": None}
    if "coef_" not in state:
        return state
    problem, solution = state["problem_"], replace(state["solution_"], problem=state["problem_"])
    names = list(state.get("feature_names_in_", range(state["n_features_in_"])))
    sizes = [
        size
        for size, end in zip(problem.view_sizes, np.cumsum(problem.view_sizes), strict=True)
        if end <= len(names)
    ]
    slopes = state.pop("coef_")
    return state | {
        "slopes_": slopes,
        "solution_": solution,
        "encoding_": Encoding([Column(name, Kind.NUMBER) for name in names]),
        "columns_in_": names,
        "view_sizes_": {f"view {index}": size for index, size in enumerate(sizes)},
        "task_labels_": [f"y{task}" for task in range(problem.n_tasks)],
        "factors_": (solution.W[: len(names)], solution.H / problem.n_views),
        "loss_": problem.loss,
    }
