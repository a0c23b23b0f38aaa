"""Fitted hierarchical estimators as files: numbers and JSON, no pickle, no training rows."""

import json
from typing import Any

import numpy as np
import pandas as pd
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.estimators.hierarchical.base import ChosenLambdas
from c2s_cvx.estimators.hierarchical.effects import Effect, Effects
from c2s_cvx.estimators.hierarchical.groups import Groups
from c2s_cvx.estimators.hierarchical.intervals import Uncertainty
from c2s_cvx.estimators.hierarchical.models import ATTRIBUTE, COMMON, TASK
from c2s_cvx.estimators.hierarchical.pointwise import HierarchicalClassifier, HierarchicalRegressor
from c2s_cvx.estimators.hierarchical.ranker import HierarchicalRanker
from c2s_cvx.files.arrays import FilePath, opened, write_arrays
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding

KINDS = {
    "regressor": HierarchicalRegressor,
    "classifier": HierarchicalClassifier,
    "ranker": HierarchicalRanker,
}
FORMAT_VERSION = 2
_FITTED = ("model_", "lambdas_", "has_intercept_", "columns_in_", "feature_names_in_", "classes_")
_MISMATCH = "the model's weights do not match its description"


def require_model_path(path: FilePath) -> None:
    """Refuse a name that a model cannot be saved under."""
    if not str(path).lower().endswith(".npz"):
        raise ValueError(f"{path}: a model file's name must end in .npz")


def save_model(path: FilePath, estimator: Any) -> None:
    """Write a fitted hierarchical regressor, classifier or ranker to a file.

    Parameters
    ----------
    path : str or path
        Its name must end in `.npz`. An old file gives way only to a whole one.
    estimator : HierarchicalRegressor, HierarchicalClassifier or HierarchicalRanker

    Examples
    --------
    >>> model = HierarchicalRegressor().fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.1, 4.9, 7.0])
    >>> save_model("model.npz", model)
    >>> load_model("model.npz").predict([[4.0]]).round()
    array([9.])
    """
    kind = next((name for name, cls in KINDS.items() if isinstance(estimator, cls)), None)
    if kind is None:
        raise ValueError(f"save_model takes a hierarchical estimator, not {type(estimator).__name__}")
    require_model_path(path)
    check_is_fitted(estimator)
    effects, uncertainty = estimator.effects_, getattr(estimator, "_uncertainty", None)
    # A splitter or a random generator is code, which a file cannot hold; predictions do not need them.
    parameters = {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in ("cv", "random_state", "items") or isinstance(value, int)
    }
    description = {
        "kind": kind,
        "parameters": parameters,
        "fitted": {name: getattr(estimator, name) for name in _FITTED if hasattr(estimator, name)},
        "ridges": estimator.lambdas_.ridges,
        "columns": estimator.encoding_.columns,
        "categories": effects.categories,
        "groupings": [(name, groups.columns, groups.labels) for name, groups in effects.groups.items()],
    }
    if kind == "ranker":
        description["item_columns"], items = estimator.item_encoding_.columns, estimator.items_
        if items is not None:
            cells = items.astype(object).where(items.notna(), None)
            description["items"] = {"index": items.index, "columns": [cells[name] for name in cells]}
    arrays: dict[str, Any] = {}
    for number, (name, groups) in enumerate(effects.groups.items()):
        arrays[f"groups_{number}"] = groups.codes
        if name in effects.terms:
            arrays[f"features_{number}"], arrays[f"weights_{number}"] = effects.terms[name]
        if uncertainty and name in uncertainty.variances:
            arrays[f"variances_{number}"] = uncertainty.variances[name]
            arrays[f"remaining_{number}"] = uncertainty.remaining[name]
    if uncertainty:
        arrays |= {name: getattr(uncertainty, name) for name in ("centres", "noise", "dispersion")}
    text = json.dumps(
        description, default=lambda value: value.tolist() if hasattr(value, "tolist") else str(value)
    )
    write_arrays(path, {"format_version": float(FORMAT_VERSION), "description": text, **arrays})


def load_model(path: FilePath) -> Any:
    """Read an estimator that `save_model` or `c2s-cvx fit` wrote. Nothing in the file is run.

    Parameters
    ----------
    path : str or path

    Returns
    -------
    HierarchicalRegressor, HierarchicalClassifier or HierarchicalRanker
        It predicts as the saved one did, but has no `solution_` or `summary()`.
    """
    with opened(path, None) as variables:
        if "description" not in variables or "format_version" not in variables:
            raise ValueError("this is not a model file. `c2s-cvx fit` and `save_model` write those")
        if (version := variables.scalar("format_version")) not in (1, FORMAT_VERSION):
            raise ValueError(
                f"it has format version {version}, and this release reads up to {FORMAT_VERSION}. "
                "Upgrade c2s-cvx"
            )
        try:
            description, arrays = json.loads(variables["description"].item()), dict(variables)
            return _build(*(_from_format_1(description, arrays) if version == 1 else (description, arrays)))
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model's description is damaged ({error!r})") from None


def _from_format_1(old: dict[str, Any], arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Format 1 had θ, P and U alone, and a ranker's features were either all of items or all of pairs."""
    parameters, fitted, tasks = old["parameters"], old["fitted"], arrays["tasks"]
    columns = [
        (name, Kind.CATEGORY if levels else Kind.NUMBER, levels or ())
        for name, levels in zip(old["columns"], old["levels"], strict=True)
    ]
    items = parameters.pop("items", None)
    if old["kind"] == "ranker":
        fitted["classes_"] = [-1, 0, 1]
        if not items:  # then it did not read the items' names
            parameters |= {"first": None, "second": None}
    fitted["columns_in_"] = fitted.get("feature_names_in_", list(range(fitted["n_features_in_"])))
    roles = [
        (position, parameters[role], old[f"{role}s"])
        for position, role in enumerate(("attribute", "user"))
        if parameters[role] is not None
    ]
    groupings, new = [], {}
    for number, (name, key) in enumerate(
        ((COMMON, "common"), (ATTRIBUTE, "attribute_effects"), (TASK, "user_effects"))
    ):
        used = [role for role in roles if role[0] < number]
        groupings.append((name, [role[1] for role in used], [role[2] for role in used]))
        new[f"groups_{number}"] = (
            np.unique(tasks[:, :number], axis=0)[:, [role[0] for role in used]] if used else np.zeros((1, 0))
        )
        if number == 0 or (used and used[-1][0] == number - 1):
            new[f"weights_{number}"] = weights = np.atleast_2d(arrays[key])
            new[f"features_{number}"] = np.arange(weights.shape[1])
    return old | {
        "ridges": [0.0, *[float(fitted["model_"] == "scaled")] * 2],
        "columns": [] if items else columns,
        "item_columns": columns if items else [],
        "items": items,
        "categories": [],
        "groupings": groupings,
    }, new


def _build(description: dict[str, Any], arrays: dict[str, Any]) -> Any:
    fitted, estimator = description["fitted"], KINDS[description["kind"]](**description["parameters"])
    if estimator.group_by is not None and not isinstance(estimator.group_by, str | int):
        estimator.group_by = _labels(estimator.group_by)
    estimator.model_, estimator.lambdas_ = fitted["model_"], ChosenLambdas(fitted["lambdas_"])
    estimator.lambdas_.model, estimator.lambdas_.ridges = fitted["model_"], tuple(description["ridges"])
    estimator.has_intercept_, estimator.columns_in_ = bool(fitted["has_intercept_"]), fitted["columns_in_"]
    estimator.n_features_in_, estimator.encoding_ = (
        len(fitted["columns_in_"]),
        _encoding(description["columns"]),
    )
    if "feature_names_in_" in fitted:
        estimator.feature_names_in_ = np.array(fitted["feature_names_in_"], dtype=object)
    if description["kind"] != "regressor":
        estimator.classes_ = np.array(fitted["classes_"]).reshape(
            2 if description["kind"] == "classifier" else -1
        )
    if description["kind"] == "ranker":
        estimator.item_encoding_, estimator.items_ = _encoding(description["item_columns"]), None
        if items := description.get("items"):
            cells = dict(zip(estimator.item_encoding_.names(), map(_labels, items["columns"]), strict=True))
            estimator.items = estimator.items_ = pd.DataFrame(
                cells, pd.Index(_labels(items["index"]), tupleize_cols=False)
            )

    width = len(estimator.feature_labels_)
    groups, terms, variances, remaining = {}, {}, {}, {}
    for number, (name, columns, labels) in enumerate(description["groupings"]):
        codes = arrays[f"groups_{number}"].astype(np.intp)
        groups[name] = Groups(tuple(columns), [_labels(each) for each in labels], codes)
        if (
            not len(codes)
            or codes.shape[1:] != (len(columns),)
            or not ((codes >= 0) & (codes < list(map(len, labels)))).all()
        ):
            raise ValueError(_MISMATCH)
        if f"weights_{number}" in arrays:
            features = arrays[f"features_{number}"].astype(np.intp)
            if not np.array_equal(features, np.intersect1d(features, np.arange(width))) or (
                name == COMMON and len(features) < width
            ):
                raise ValueError(_MISMATCH)
            terms[name] = Effect(features, _numbers(arrays, f"weights_{number}", (len(codes), len(features))))
        if f"variances_{number}" in arrays:
            variances[name] = _numbers(arrays, f"variances_{number}", (width,))
            remaining[name] = _numbers(arrays, f"remaining_{number}", (len(codes),))
    if COMMON not in terms:
        raise ValueError(_MISMATCH)
    estimator.effects_, estimator._uncertainty = Effects(groups, terms, description["categories"]), None
    if variances:
        noise = _numbers(arrays, "noise", (2, arrays["noise"].shape[-1]))
        estimator._uncertainty = Uncertainty(
            _numbers(arrays, "centres", (width,)), variances, remaining, noise, float(arrays["dispersion"])
        )
    return estimator


def _numbers(arrays: dict[str, Any], name: str, shape: tuple[int, ...]) -> Array:
    if arrays[name].shape != shape:
        raise ValueError(_MISMATCH)
    return float_array(name, arrays[name], len(shape))


def _encoding(columns: list[Any]) -> Encoding:
    return Encoding([Column(name, Kind(kind), _labels(levels)) for name, kind, levels in columns])


def _labels(stored: Any) -> list[Any]:
    """Labels as they were before JSON made lists of tuples."""
    return [tuple(_labels(label)) if isinstance(label, list) else label for label in stored]
