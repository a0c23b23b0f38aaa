"""SPLIT's part of `c2s-cvx fit` and `predict`: several targets, and views of columns."""

from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx.cli import options
from c2s_cvx.cli.labelled import read_rows
from c2s_cvx.cli.output import print_json, say
from c2s_cvx.estimators.split import SplitClassifier, SplitRegressor
from c2s_cvx.estimators.split.base import SplitEstimator
from c2s_cvx.estimators.storage import save_model
from c2s_cvx.losses import as_loss
from c2s_cvx.status import Status
from c2s_cvx.tables import columns
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.labels import as_categories, look_up
from c2s_cvx.tables.reading import Dialect, read_table


@dataclass(frozen=True)
class Roles:
    """The command's options that name columns, as they were given."""

    target: str | None
    views: list[str]
    features: list[str]
    categorical: list[str]
    weight: str | None


def fit(
    file: Path, dialect: Dialect, roles: Roles, kind: str | None, parameters: dict[str, Any]
) -> SplitEstimator:
    """Read the table and fit. An empty cell in a target's column leaves that row out of that task."""
    if not (targets := options.names([roles.target or ""])):
        raise ValueError("--target must name the columns to predict, with commas between them")
    options.refuse("with --view, which names the features", features=roles.views and roles.features)
    views = {"features": roles.features} if roles.features else _parse_views(roles.views)
    named = [name for view in views.values() for name in view if "*" not in name]
    frame, weights = read_rows(file, dialect, targets, roles.weight, [], named, roles.categorical)
    X = frame.drop(columns=targets)
    views = {name: _matching(name, view, X.columns) for name, view in views.items()}

    observed = [frame[name].dropna() for name in targets]
    for column in observed:
        if column.empty:
            raise ValueError(f"column {column.name!r} is empty: there is nothing to learn")
    # The labels of all targets are read together, so that they are spelled and ordered alike.
    labels, codes = as_categories(pd.concat(observed, ignore_index=True))
    loss = as_loss(parameters.get("loss", "squared"))
    if kind is None:
        has_classes = len(targets) == 1 and columns.kind_of(observed[0]) == Kind.CATEGORY
        is_labels = len(labels) == 2 or has_classes or loss.binary
        kind = "classifier" if is_labels else "regressor"
    if kind == "regressor":
        options.refuse("to SPLIT's regressor", loss=not loss.quadratic)
        parameters.pop("loss", None)
        values = [columns.as_numbers(column) for column in observed]
    else:
        ends = np.cumsum([len(column) for column in observed])
        values = np.split(np.array(labels, dtype=object)[codes], ends[:-1])
    y = pd.DataFrame(
        {
            column.name: pd.Series(each, column.index, each.dtype)
            for column, each in zip(observed, values, strict=True)
        },
        index=frame.index,
    )
    estimator = (SplitRegressor if kind == "regressor" else SplitClassifier)(
        views=views or None, **parameters
    )
    return estimator.fit(X, y if len(targets) > 1 else y[targets[0]], sample_weight=weights)


def _parse_views(given: list[str]) -> dict[str, list[str]]:
    views = {}
    for text in given:
        name, equals, members = text.partition("=")
        if not equals or not name.strip():
            raise ValueError(f"--view takes a name and columns, as in colour=red,green,blue, not {text!r}")
        if name.strip() in views:
            raise ValueError(f"--view {name.strip()} is given twice")
        views[name.strip()] = options.names([members])
    return views


def _matching(view: str, patterns: list[str], header: pd.Index) -> list[str]:
    """The view's columns, where a * stands for any text, in any letter case."""
    found = []
    for pattern in patterns:
        if pattern in header:
            found.append(pattern)
        elif matches := [name for name in header if fnmatchcase(str(name).casefold(), pattern.casefold())]:
            found += matches
        else:
            raise ValueError(f"--view {view}: no feature column matches {pattern!r}")
    return found


def save_and_report(estimator: SplitEstimator, out: Path, as_json: bool) -> bool:
    """Save the model and describe it. Returns whether its solve was certified."""
    save_model(out, estimator)
    solution, kind = (
        estimator.solution_,
        "classifier" if isinstance(estimator, SplitClassifier) else "regressor",
    )
    if as_json:
        facts = {"kind": kind, "model": "split", "loss": estimator.loss_, **estimator.best_params_}
        weights = {
            "tasks": estimator.task_labels_,
            "features": estimator.feature_labels_,
            "slopes": estimator.slopes_,
        }
        certificate = {name: getattr(solution, name) for name in ("status", "objective", "relative_gap")}
        print_json({**facts, **weights, "intercepts": estimator.intercept_, **certificate})
    else:
        n_rows = len(estimator.problem_.Xs[0])
        say(f"Fitted a SPLIT {kind} to {n_rows:,} rows, and saved it as {out}\n{estimator.summary()}")
    return solution.status in (Status.STATIONARY, Status.ZERO)


def predict(estimator: Any, file: Path, dialect: Dialect) -> tuple[pd.DataFrame, dict[str, Any]]:
    """A table of each target's predictions and each task's probabilities, and the same for JSON."""
    encoding, tasks = estimator.encoding_, estimator.task_labels_
    used = encoding.names(Kind.NUMBER, Kind.TIME, Kind.CATEGORY)
    frame = read_table(file, dialect, used, encoding.names(Kind.CATEGORY))
    counts = {
        name: int((look_up(frame[name], levels) < 0).sum()) for name, _, levels in encoding.columns if levels
    }
    document = {
        "rows": len(frame),
        "unseen": {name: rows for name, rows in counts.items() if rows},
        "tasks": tasks,
    }
    document["predictions"] = predictions = estimator.predict(frame)
    table = pd.DataFrame(predictions, frame.index, ["prediction"] if predictions.ndim == 1 else tasks)
    if hasattr(estimator, "predict_proba"):
        document["probabilities"] = shares = estimator.predict_proba(frame)[:, -len(tasks) :]
        names = [f"probability of {task}" for task in tasks]
        table = pd.concat([table, pd.DataFrame(shares, frame.index, names)], axis=1)
    return table, document
