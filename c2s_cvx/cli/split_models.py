"""`c2s-cvx fit --model split`: several targets, and views of columns."""

from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import pandas as pd

from c2s_cvx.cli import options
from c2s_cvx.cli.labelled import Layout, as_classes
from c2s_cvx.estimators.split import SplitClassifier, SplitRegressor
from c2s_cvx.losses import as_loss
from c2s_cvx.tables import columns


def fit(
    file: Path,
    reading: options.Reading,
    roles: options.Roles,
    view: list[str] | None,
    kind: str | None,
    parameters: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """The fitted estimator, and facts about it. An empty cell in a target leaves its row out of that task."""
    views = _parse_views(view or [])
    if roles.features:
        options.refuse("with --view, which names the features", features=views)
        views["features"] = roles.features
    roles.features = [name for members in views.values() for name in members if "*" not in name]
    table = Layout(roles, [], options.names([roles.target or ""])).read(file, reading)
    views = {name: _matching(name, members, table.frame.columns) for name, members in views.items()}

    observed = {name: column.dropna() for name, column in table.targets.items()}
    for name, column in observed.items():
        if column.empty:
            raise ValueError(f"column {name!r} is empty: there is nothing to learn")
    # The labels of all targets are read together, so that they are spelled and ordered alike.
    stacked = pd.concat(observed)
    labels = pd.Series(as_classes(stacked), stacked.index, object)
    loss = as_loss(parameters.get("loss", "squared"))
    if kind is None:
        has_words = len(observed) == 1 and columns.kind_of(stacked) == "category"
        kind = "classifier" if labels.nunique() == 2 or has_words or loss.binary else "regressor"
    if kind == "regressor":
        options.refuse("to SPLIT's regressor", loss=not loss.quadratic)
        parameters.pop("loss", None)
        tasks = {name: pd.Series(columns.as_numbers(each), each.index) for name, each in observed.items()}
    else:
        tasks = {name: labels[name] for name in observed}
    y = pd.DataFrame(tasks, table.frame.index).squeeze(axis=1)
    estimator = (SplitRegressor if kind == "regressor" else SplitClassifier)(
        views=views or None, **parameters
    )
    estimator.fit(table.frame, y, sample_weight=table.weights)
    return estimator, {
        "kind": kind,
        "model": "split",
        "loss": estimator.loss_,
        **estimator.best_params_,
        "rows": len(y),
        "tasks": estimator.task_labels_,
        "features": estimator.feature_labels_,
        "slopes": estimator.slopes_,
        "intercepts": estimator.intercept_,
    }


def _parse_views(given: list[str]) -> dict[str, list[str]]:
    views = {}
    for text in given:
        name, equals, members = map(str.strip, text.partition("="))
        if not equals or not name:
            raise ValueError(f"--view takes a name and columns, as in colour=red,green,blue, not {text!r}")
        if name in views:
            raise ValueError(f"--view {name} is given twice")
        views[name] = options.names([members])
    return views


def _matching(view: str, patterns: list[str], header: pd.Index) -> list[str]:
    """The view's columns, where a * stands for any text, in any letter case."""
    found = []
    for pattern in patterns:
        alike = (name for name in header if fnmatchcase(name.casefold(), pattern.casefold()))
        matches = [pattern] if pattern in header else list(alike)
        if not matches:
            raise ValueError(f"--view {view}: no feature column matches {pattern!r}")
        found += matches
    return found
