"""Fitted hierarchical estimators as files: numbers and JSON, no pickle, no training rows."""

import json
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.validation import float_array
from c2s_cvx.estimators.hierarchical.effects import Effects
from c2s_cvx.estimators.hierarchical.pointwise import HierarchicalClassifier, HierarchicalRegressor
from c2s_cvx.estimators.hierarchical.ranker import HierarchicalRanker
from c2s_cvx.files import layout
from c2s_cvx.files.arrays import FilePath
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding
from c2s_cvx.tables.frames import to_pandas

KINDS = {
    "regressor": HierarchicalRegressor,
    "classifier": HierarchicalClassifier,
    "ranker": HierarchicalRanker,
}
_VARIABLES = ("description", "tasks", "common", "attribute_effects", "user_effects")


def require_model_path(path: FilePath) -> None:
    """Refuse a name that a model cannot be saved under."""
    if not str(path).lower().endswith(".npz"):
        raise ValueError(f"{path}: a model file's name must end in .npz")


def save_model(path: FilePath, estimator: Any) -> None:
    """Write a fitted hierarchical regressor, classifier or ranker to an `.npz` file."""
    kind = next((name for name, cls in KINDS.items() if isinstance(estimator, cls)), None)
    if kind is None:
        raise ValueError(f"save_model takes a hierarchical estimator, not {type(estimator).__name__}")
    require_model_path(path)
    check_is_fitted(estimator)
    parameters, effects = estimator.get_params(deep=False), estimator.effects_
    if parameters.get("items") is not None:
        items = to_pandas(parameters["items"])
        parameters["items"] = {
            "index": items.index,
            "columns": [items[name] for name in estimator.encoding_.names()],
        }
    # A splitter or a random generator is code, which a file cannot hold; predictions do not need them.
    parameters = {
        name: value
        for name, value in parameters.items()
        if name not in ("cv", "random_state") or isinstance(value, int)
    }
    fitted = (
        "model_",
        "lambdas_",
        "has_intercept_",
        "feature_labels_",
        "n_features_in_",
        "feature_names_in_",
        "classes_",
    )
    description = {
        "kind": kind,
        "parameters": parameters,
        "fitted": {name: getattr(estimator, name) for name in fitted if hasattr(estimator, name)},
        "columns_in": estimator.columns_in_,
        "columns": estimator.encoding_.names(),
        "levels": [levels or None for _, _, levels in estimator.encoding_.columns],
        "times": estimator.encoding_.names(Kind.TIME),
        "attributes": effects.attributes,
        "users": effects.users,
    }
    text = json.dumps(
        description, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )
    layout.write(
        path,
        dict(
            zip(
                _VARIABLES,
                (text, effects.tasks, effects.common, effects.attribute, effects.user),
                strict=True,
            )
        ),
    )


def load_model(path: FilePath) -> Any:
    """Read an estimator that predicts as the saved one did, less `solution_`. Nothing in it is run."""
    with layout.reading(path, _VARIABLES) as variables:
        if "description" not in variables:
            raise ValueError("this is not a model file. `c2s-cvx fit` and `save_model` write those")
        try:
            return _build(*variables.require("a model", *_VARIABLES))
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model's description is damaged ({error!r})") from None


def _labels(stored: Any) -> list[Any]:
    """Labels as they were before JSON made lists of tuples."""
    return [tuple(_labels(label)) if isinstance(label, list) else label for label in stored]


def _build(text: np.ndarray, tasks: np.ndarray, *weights: np.ndarray) -> Any:
    description = json.loads(text.item())
    parameters, fitted = description["parameters"], description["fitted"]
    if items := parameters.get("items"):
        parameters["items"] = pd.DataFrame(
            dict(zip(description["columns"], items["columns"], strict=True)),
            pd.Index(_labels(items["index"]), tupleize_cols=False),
        )
    estimator = KINDS[description["kind"]](**parameters)
    times = description.get("times", ())
    estimator.encoding_ = Encoding(
        [
            Column(
                name,
                Kind.CATEGORY if levels else Kind.TIME if name in times else Kind.NUMBER,
                _labels(levels or ()),
            )
            for name, levels in zip(description["columns"], description["levels"], strict=True)
        ]
    )
    estimator.columns_in_ = description.get(
        "columns_in", fitted.get("feature_names_in_", list(range(fitted["n_features_in_"])))
    )
    estimator.model_, estimator.lambdas_ = fitted["model_"], tuple(fitted["lambdas_"])
    estimator.has_intercept_, estimator.n_features_in_ = (
        bool(fitted["has_intercept_"]),
        fitted["n_features_in_"],
    )
    estimator.feature_labels_ = fitted["feature_labels_"]
    if "feature_names_in_" in fitted:
        estimator.feature_names_in_ = np.array(fitted["feature_names_in_"], dtype=object)
    if description["kind"] == "classifier":
        estimator.classes_ = np.array(fitted["classes_"]).reshape(2)
    elif description["kind"] == "ranker":
        estimator.classes_ = np.array(fitted.get("classes_", [-1, 0, 1]))
    width, attributes = len(estimator.encoding_.labels) + estimator.has_intercept_, description["attributes"]
    shapes = ((width,), (len(attributes), width), (len(tasks), width))
    if tuple(array.shape for array in weights) != shapes or tasks.shape[1:] != (2,) or not len(tasks):
        raise ValueError("the model's weights do not match its description")
    checked = (
        float_array(name, array, array.ndim) for name, array in zip(_VARIABLES[2:], weights, strict=True)
    )
    estimator.effects_ = Effects(
        _labels(attributes), _labels(description["users"]), tasks.astype(np.intp), *checked
    )
    return estimator
