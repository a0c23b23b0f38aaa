"""What a model file holds of a fitted hierarchical estimator, and the estimator that it gives back."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.estimators.hierarchical.groups import Effect, Effects, Groups
from c2s_cvx.estimators.hierarchical.intervals import Noise, Posterior, Share
from c2s_cvx.estimators.hierarchical.models import ATTRIBUTE, COMMON, TASK, Candidate
from c2s_cvx.estimators.hierarchical.pointwise import HierarchicalClassifier, HierarchicalRegressor
from c2s_cvx.estimators.hierarchical.ranker import HierarchicalRanker
from c2s_cvx.estimators.inputs import (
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


class _Format2Posterior(NamedTuple):
    """Format 2 took weights to be independent, and kept one share of their variance for each group."""

    centres: Array
    shares: Mapping[str, tuple[Array, Array]]

    def variances(self, design: Any, found: Mapping[str, Indices], level: float) -> Array:
        total = np.zeros(design.shape[0])
        centred = self.centres != 0  # the other columns may be sparse
        squares = np.square(np.asarray(design[:, centred] - self.centres[centred]))
        for name, (variances, remaining) in self.shares.items():
            spread = design**2 @ (variances * ~centred) + squares @ variances[centred]
            total += np.append(remaining, 1.0)[found[name]] * spread
        return total


def describe(estimator: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of the JSON description, beside the kind and the parameters, and the arrays."""
    effects = estimator.effects_
    noise = getattr(estimator, "_noise", None)
    posterior = estimator._posterior if noise or estimator._averaging == "posterior" else None
    description = describe_columns(estimator, _FITTED) | {
        "averaging": estimator._averaging,
        "ridges": estimator.lambdas_.ridges,
        "categories": effects.categories,
        "skews": effects.skews,
        "groupings": [(name, groups.columns, groups.labels) for name, groups in effects.groups.items()],
    }
    if isinstance(estimator, HierarchicalRanker):
        description["item_columns"], items = estimator.item_encoding_.columns, estimator.items_
        if items is not None:
            cells = items.astype(object).where(items.notna(), None)
            description["items"] = {"index": items.index, "columns": [cells[name] for name in cells]}
    arrays: dict[str, Any] = dict(vars(noise)) if noise else {}
    parts: Any = Share._fields
    if isinstance(posterior, Posterior):
        arrays |= {name: each for name, each in vars(posterior).items() if name != "shares"}
    elif posterior:
        arrays["centres"] = posterior.centres
        parts = "variances", "remaining"
    for number, (name, groups) in enumerate(effects.groups.items()):
        arrays[f"groups_{number}"] = groups.codes
        if name in effects.terms:
            arrays[f"features_{number}"], arrays[f"weights_{number}"] = effects.terms[name]
        if posterior and name in posterior.shares:
            arrays |= {
                f"{part}_{number}": each for part, each in zip(parts, posterior.shares[name], strict=True)
            }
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
    fitted = description["fitted"]
    estimator: Any = KINDS[description["kind"]](**description["parameters"])
    if estimator.group_by is not None and not isinstance(estimator.group_by, str | int):
        estimator.group_by = stored_labels(estimator.group_by)
    estimator._record(Candidate(fitted["model_"], tuple(fitted["lambdas_"]), tuple(description["ridges"])))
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
    groups, terms = {}, {}
    for number, (name, columns, labels) in enumerate(description["groupings"]):
        codes = _positions(arrays, f"groups_{number}", list(map(len, labels)))
        if not len(codes) or codes.shape[1:] != (len(columns),):
            raise ValueError(MISMATCH)
        groups[name] = Groups(tuple(columns), [stored_labels(each) for each in labels], codes)
        if f"weights_{number}" in arrays:
            features = _positions(arrays, f"features_{number}", width)
            if (np.diff(features) <= 0).any():
                raise ValueError(MISMATCH)
            terms[name] = Effect(
                features, stored_numbers(arrays, f"weights_{number}", (len(codes), len(features)))
            )
    if len(terms[COMMON].features) < width:
        raise ValueError(MISMATCH)
    estimator.effects_ = Effects(groups, terms, description["categories"], description.get("skews", {}))
    estimator._averaging = description.get("averaging")
    if "centres" in arrays or estimator._averaging == "posterior":
        estimator._posterior = _posterior(arrays, groups, width)
    if description["kind"] == "regressor":
        estimator._noise = _noise(arrays) if "centres" in arrays else None
    return estimator


def _positions(arrays: dict[str, Any], name: str, lengths: Any) -> Indices:
    """An array of positions in lists of these lengths."""
    positions = arrays[name].astype(np.intp)
    if not ((positions >= 0) & (positions < lengths)).all():
        raise ValueError(MISMATCH)
    return positions


def _posterior(
    arrays: dict[str, Any], groups: Mapping[str, Groups], width: int
) -> Posterior | _Format2Posterior:
    shares: dict[str, Any] = {}
    size = len(arrays["centres"])
    for number, (name, each) in enumerate(groups.items()):
        if f"variances_{number}" in arrays:
            variances = stored_numbers(arrays, f"variances_{number}", (width,))
            shares[name] = variances, stored_numbers(arrays, f"remaining_{number}", (each.count,))
        elif f"own_{number}" in arrays:
            own = _positions(arrays, f"own_{number}", size)
            count = len(arrays[f"matrices_{number}"])
            index = _positions(arrays, f"choice_{number}", np.full(each.count + 1, count))
            shares[name] = Share(
                own, stored_numbers(arrays, f"matrices_{number}", (count, len(own), size)), index
            )
    if "factors" not in arrays:
        return _Format2Posterior(stored_numbers(arrays, "centres", (width,)), shares)
    centres, factors = (stored_numbers(arrays, name, (size,)) for name in ("centres", "factors"))
    return Posterior(
        _positions(arrays, "features", np.full(size, width)),
        centres,
        factors,
        float(arrays["freedom"]),
        shares,
    )


def _noise(arrays: dict[str, Any]) -> Noise:
    if "noise" in arrays:  # format 2 had the same noise for every row, and half the dispersion of counts
        overdispersion = np.array([2 * arrays["dispersion"], 0.0])
        arrays = {
            "quantiles": arrays["noise"],
            "trend": np.ones((2, 1)),
            "overdispersion": overdispersion,
            "mean_weight": 1.0,
        }
    quantiles, trend = (
        stored_numbers(arrays, name, (2, arrays[name].shape[-1])) for name in ("quantiles", "trend")
    )
    return Noise(
        quantiles, trend, stored_numbers(arrays, "overdispersion", (2,)), float(arrays["mean_weight"])
    )
