"""What a model file holds of a fitted hierarchical estimator, and the estimator that it gives back."""

from typing import Any

import numpy as np
import pandas as pd

from c2s_cvx.estimators.hierarchical.base import ChosenLambdas
from c2s_cvx.estimators.hierarchical.effects import Effect, Effects
from c2s_cvx.estimators.hierarchical.groups import Groups
from c2s_cvx.estimators.hierarchical.intervals import Uncertainty
from c2s_cvx.estimators.hierarchical.models import ATTRIBUTE, COMMON, TASK
from c2s_cvx.estimators.hierarchical.pointwise import HierarchicalClassifier, HierarchicalRegressor
from c2s_cvx.estimators.hierarchical.ranker import HierarchicalRanker
from c2s_cvx.estimators.stored import (
    MISMATCH,
    describe_columns,
    restore_columns,
    stored_encoding,
    stored_labels,
    stored_numbers,
)
from c2s_cvx.tables.columns import Kind

KINDS = {
    "regressor": HierarchicalRegressor,
    "classifier": HierarchicalClassifier,
    "ranker": HierarchicalRanker,
}
_FITTED = ("model_", "lambdas_", "has_intercept_", "classes_")


def describe(estimator: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of the JSON description, beside the kind and the parameters, and the arrays."""
    effects, uncertainty = estimator.effects_, getattr(estimator, "_uncertainty", None)
    description = describe_columns(estimator, _FITTED) | {
        "ridges": estimator.lambdas_.ridges,
        "categories": effects.categories,
        "groupings": [(name, groups.columns, groups.labels) for name, groups in effects.groups.items()],
    }
    if isinstance(estimator, HierarchicalRanker):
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
    return description, arrays


def from_format_1(old: dict[str, Any], arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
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


def build(description: dict[str, Any], arrays: dict[str, Any]) -> Any:
    """The estimator, once its arrays are seen to match its description."""
    fitted, estimator = description["fitted"], KINDS[description["kind"]](**description["parameters"])
    if estimator.group_by is not None and not isinstance(estimator.group_by, str | int):
        estimator.group_by = stored_labels(estimator.group_by)
    estimator.model_, estimator.lambdas_ = fitted["model_"], ChosenLambdas(fitted["lambdas_"])
    estimator.lambdas_.model, estimator.lambdas_.ridges = fitted["model_"], tuple(description["ridges"])
    estimator.has_intercept_ = bool(fitted["has_intercept_"])
    restore_columns(estimator, description)
    if description["kind"] != "regressor":
        estimator.classes_ = np.array(fitted["classes_"]).reshape(
            2 if description["kind"] == "classifier" else -1
        )
    if description["kind"] == "ranker":
        estimator.item_encoding_, estimator.items_ = stored_encoding(description["item_columns"]), None
        if items := description.get("items"):
            cells = dict(
                zip(estimator.item_encoding_.names(), map(stored_labels, items["columns"]), strict=True)
            )
            estimator.items = estimator.items_ = pd.DataFrame(
                cells, pd.Index(stored_labels(items["index"]), tupleize_cols=False)
            )

    width = len(estimator.feature_labels_)
    groups, terms, variances, remaining = {}, {}, {}, {}
    for number, (name, columns, labels) in enumerate(description["groupings"]):
        codes = arrays[f"groups_{number}"].astype(np.intp)
        groups[name] = Groups(tuple(columns), [stored_labels(each) for each in labels], codes)
        if (
            not len(codes)
            or codes.shape[1:] != (len(columns),)
            or not ((codes >= 0) & (codes < list(map(len, labels)))).all()
        ):
            raise ValueError(MISMATCH)
        if f"weights_{number}" in arrays:
            features = arrays[f"features_{number}"].astype(np.intp)
            if not np.array_equal(features, np.intersect1d(features, np.arange(width))) or (
                name == COMMON and len(features) < width
            ):
                raise ValueError(MISMATCH)
            terms[name] = Effect(
                features, stored_numbers(arrays, f"weights_{number}", (len(codes), len(features)))
            )
        if f"variances_{number}" in arrays:
            variances[name] = stored_numbers(arrays, f"variances_{number}", (width,))
            remaining[name] = stored_numbers(arrays, f"remaining_{number}", (len(codes),))
    if COMMON not in terms:
        raise ValueError(MISMATCH)
    estimator.effects_, estimator._uncertainty = Effects(groups, terms, description["categories"]), None
    if variances:
        noise = stored_numbers(arrays, "noise", (2, arrays["noise"].shape[-1]))
        estimator._uncertainty = Uncertainty(
            stored_numbers(arrays, "centres", (width,)),
            variances,
            remaining,
            noise,
            float(arrays["dispersion"]),
        )
    return estimator
