"""Fitted estimators as files: numbers and JSON, no pickle, no training rows."""

import json
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from sklearn.base import is_regressor
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.validation import Array, Indices
from c2s_cvx.estimators.hierarchical.estimators import KINDS, HierarchicalRanker
from c2s_cvx.estimators.hierarchical.groups import ATTRIBUTE, COMMON, TASK, Effect, Effects, Groups
from c2s_cvx.estimators.hierarchical.intervals import Noise, Posterior, Share
from c2s_cvx.estimators.hierarchical.models import Candidate
from c2s_cvx.estimators.inputs import ANY, require_match, stored_numbers
from c2s_cvx.estimators.split import storage as split
from c2s_cvx.files.arrays import FORMAT_VERSION, FilePath, opened, write_arrays
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding

_KINDS: dict[str, Any] = {**KINDS, **split.KINDS}
_FITTED = ("model_", "lambdas_", "has_intercept_", "classes_")  # of a hierarchical estimator


def require_model_path(path: FilePath) -> None:
    """Refuse a name that a model cannot be saved under."""
    if not str(path).lower().endswith(".npz"):
        raise ValueError(f"{path}: a model file's name must end in .npz")


def save_model(path: FilePath, estimator: Any) -> None:
    """Write a fitted estimator of this package to a file.

    Parameters
    ----------
    path : str or path
        Its name must end in `.npz`. An old file gives way only to a whole one.
    estimator : a hierarchical or SPLIT estimator

    Examples
    --------
    >>> from c2s_cvx import HierarchicalRegressor
    >>> model = HierarchicalRegressor().fit([[0.0], [1.0], [2.0], [3.0]], [1.0, 3.1, 4.9, 7.0])
    >>> save_model("model.npz", model)
    >>> load_model("model.npz").predict([[4.0]]).round()
    array([9.])
    """
    kind = next((name for name, cls in _KINDS.items() if isinstance(estimator, cls)), None)
    if kind is None:
        raise ValueError(
            f"save_model takes a hierarchical or SPLIT estimator, not {type(estimator).__name__}"
        )
    require_model_path(path)
    check_is_fitted(estimator)
    # A splitter or a random generator is code, which a file cannot hold; predictions do not need them.
    parameters = {
        name: value
        for name, value in estimator.get_params(deep=False).items()
        if name not in ("cv", "random_state", "items") or isinstance(value, int)
    }
    own, describe = (_FITTED, _describe) if kind in KINDS else (split.FITTED, split.describe)
    names = (*own, "labels_", "multilabel_", "columns_in_", "feature_names_in_")
    entries, arrays = describe(estimator)
    description = {
        "kind": kind,
        "parameters": parameters,
        "fitted": {name: getattr(estimator, name) for name in names if hasattr(estimator, name)},
        "columns": estimator.encoding_.columns,
        **entries,
    }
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
    estimator
        It predicts as the saved one did, but has no `solution_`. A hierarchical one has no `summary()`.
    """
    with opened(path) as variables:
        if "description" not in variables or "format_version" not in variables:
            raise ValueError("this is not a model file. `c2s-cvx fit` and `save_model` write those")
        version = variables.version()
        try:
            description, arrays = json.loads(variables["description"].item()), dict(variables)
            if version == 1:
                description, arrays = _from_format_1(description, arrays)
            kind, fitted = description["kind"], description["fitted"]
            estimator = _KINDS[kind](**description["parameters"])
            estimator.columns_in_ = _labels(fitted["columns_in_"])
            estimator.n_features_in_ = len(estimator.columns_in_)
            estimator.encoding_ = _encoding(description["columns"])
            if "feature_names_in_" in fitted:
                estimator.feature_names_in_ = np.array(fitted["feature_names_in_"], dtype=object)
            (_restore if kind in KINDS else split.restore)(estimator, description, arrays)
            return estimator
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model's description is damaged ({error!r})") from None


class _Format2Share(NamedTuple):
    """The prior variance of each of a term's weights, and the share of it that remains in each group."""

    variances: Array
    remaining: Array


class _Format2Posterior(NamedTuple):
    """Format 2 took weights to be independent, and kept one share of their variance for each group."""

    centres: Array
    shares: Mapping[str, _Format2Share]
    noise: Noise | None

    def variances(self, design: Any, found: Mapping[str, Indices], level: float) -> Array:
        total: Any = 0.0
        centred = self.centres != 0  # the other columns may be sparse
        squares = np.square(np.asarray(design[:, centred] - self.centres[centred]))
        for name, (variances, remaining) in self.shares.items():
            spread = design**2 @ (variances * ~centred) + squares @ variances[centred]
            total += np.append(remaining, 1.0)[found[name]] * spread
        return total


def _describe(estimator: Any) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of the JSON description, beside those of every estimator, and the arrays."""
    effects = estimator.effects_
    description = {
        "averaging": estimator._averaging,
        "ridges": estimator._chosen.ridges,
        "categories": effects.categories,
        "skews": effects.skews,
        "groupings": [(name, groups.columns, groups.labels) for name, groups in effects.groups.items()],
    }
    if isinstance(estimator, HierarchicalRanker):
        description["item_columns"] = estimator.item_encoding_.columns
        if (items := estimator.items_) is not None:
            cells = items.astype(object).where(items.notna(), None)
            description["items"] = {"index": items.index, "columns": [cells[name] for name in cells]}
    arrays = {}
    if (is_regressor(estimator) or estimator._averaging == "posterior") and estimator._posterior:
        arrays = estimator._posterior._asdict()
    if noise := arrays.pop("noise", None):
        arrays |= noise._asdict()
    shares = arrays.pop("shares", {})
    for number, (name, groups) in enumerate(effects.groups.items()):
        arrays[f"groups_{number}"] = groups.codes
        for parts in effects.terms, shares:
            if name in parts:
                arrays |= {f"{part}_{number}": each for part, each in parts[name]._asdict().items()}
    return description, arrays


def _from_format_1(old: dict[str, Any], arrays: dict[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    """Format 1 had θ, P and U alone, and a ranker's features were either all of items or all of pairs."""
    parameters, fitted = old["parameters"], old["fitted"]
    columns = [
        (name, Kind.CATEGORY if levels else Kind.NUMBER, levels or ())
        for name, levels in zip(old["columns"], old["levels"], strict=True)
    ]
    items = parameters.pop("items", None)
    if old["kind"] == "ranker":
        fitted["classes_"] = [-1, 0, 1]
        if not items:  # then it did not read the items' names
            parameters |= {"first": None, "second": None}
    fitted["columns_in_"] = fitted.get("feature_names_in_", range(fitted["n_features_in_"]))
    features = np.arange(len(arrays["common"]))
    new = {"groups_0": np.zeros((1, 0)), "weights_0": arrays["common"][None], "features_0": features}
    groupings: list[Any] = [(COMMON, [], [])]
    used = []  # the columns of the array of tasks that hold ids
    for number, name, role in (1, ATTRIBUTE, "attribute"), (2, TASK, "user"):
        _, ids, labels = groupings[-1]
        if parameters[role] is not None:
            ids = [*ids, parameters[role]]
            labels = [*labels, old[f"{role}s"]]
            used.append(number - 1)
            new |= {f"weights_{number}": arrays[f"{role}_effects"], f"features_{number}": features}
        groupings.append((name, ids, labels))
        new[f"groups_{number}"] = np.unique(arrays["tasks"][:, :number], axis=0)[:, used]
    return old | {
        "ridges": [0.0, *[float(fitted["model_"] == "scaled")] * 2],
        "columns": [] if items else columns,
        "item_columns": columns if items else [],
        "items": items,
        "categories": [],
        "groupings": groupings,
    }, new


def _restore(estimator: Any, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Give the estimator its weights, once the arrays are seen to match the description."""
    kind, fitted = description["kind"], description["fitted"]
    if isinstance(estimator.group_by, list):
        estimator.group_by = _labels(estimator.group_by)
    estimator._record(Candidate(fitted["model_"], tuple(fitted["lambdas_"]), tuple(description["ridges"])))
    estimator.has_intercept_ = bool(fitted["has_intercept_"])
    if kind != "regressor":
        estimator.classes_ = np.reshape(fitted["classes_"], 2 if kind == "classifier" else -1)
    if kind == "ranker":
        estimator.item_encoding_ = encoding = _encoding(description["item_columns"])
        estimator.items_ = None
        if items := description.get("items"):
            cells = dict(zip(encoding.names(), map(_labels, items["columns"]), strict=True))
            index = pd.Index(_labels(items["index"]), tupleize_cols=False)
            estimator.items = estimator.items_ = pd.DataFrame(cells, index)

    width = len(estimator.feature_labels_)
    size = len(arrays.get("centres", ()))
    groups, terms = {}, {}
    shares: dict[str, Any] = {}
    for number, (name, columns, labels) in enumerate(description["groupings"]):
        suffix = f"_{number}"
        part = {key.removesuffix(suffix): arrays[key] for key in arrays if key.endswith(suffix)}
        codes = _positions(part["groups"], list(map(len, labels)))
        count = len(codes)
        require_match(count and codes.shape == (count, len(columns)))
        groups[name] = Groups(tuple(columns), list(map(_labels, labels)), codes)
        if "weights" in part:
            features = _positions(part["features"], width)
            require_match(np.diff(features) > 0)
            terms[name] = Effect(features, stored_numbers(part, "weights", count, len(features)))
        if "variances" in part:
            variances = stored_numbers(part, "variances", width)
            shares[name] = _Format2Share(variances, stored_numbers(part, "remaining", count))
        elif "own" in part:
            own = _positions(part["own"], size)
            matrices = stored_numbers(part, "matrices", ANY, len(own), size)
            shares[name] = Share(own, matrices, _positions(part["choice"], np.full(count + 1, len(matrices))))
    require_match(len(terms[COMMON].features) == width)
    estimator.effects_ = Effects(groups, terms, description["categories"], description.get("skews", {}))
    estimator._averaging = description.get("averaging")
    estimator._posterior = None
    noise = _noise(arrays) if kind == "regressor" and "centres" in arrays else None
    if "factors" in arrays or estimator._averaging == "posterior":
        estimator._posterior = Posterior(
            features=_positions(arrays["features"], np.full(size, width)),
            centres=stored_numbers(arrays, "centres", size),
            factors=stored_numbers(arrays, "factors", size),
            freedom=float(arrays["freedom"]),
            shares=shares,
            noise=noise,
        )
    elif "centres" in arrays:
        estimator._posterior = _Format2Posterior(stored_numbers(arrays, "centres", width), shares, noise)


def _positions(stored: np.ndarray, lengths: Any) -> Indices:
    """An array of positions in lists of these lengths."""
    positions = stored.astype(np.intp)
    require_match((positions >= 0) & (positions < lengths))
    return positions


def _noise(arrays: dict[str, Any]) -> Noise:
    if "noise" in arrays:  # format 2 had the same noise for every row, and half the dispersion of counts
        arrays = {
            "quantiles": arrays["noise"],
            "trend": np.ones((2, 1)),
            "overdispersion": np.array([2 * arrays["dispersion"], 0.0]),
            "mean_weight": 1.0,
        }
    return Noise(
        stored_numbers(arrays, "quantiles", 2, ANY),
        stored_numbers(arrays, "trend", 2, ANY),
        stored_numbers(arrays, "overdispersion", 2),
        float(arrays["mean_weight"]),
    )


def _encoding(columns: list[Any]) -> Encoding:
    """An encoding from its columns in JSON."""
    return Encoding([Column(name, Kind(kind), _labels(levels)) for name, kind, levels in columns])


def _labels(stored: Any) -> list[Any]:
    """Labels as they were before JSON made lists of tuples."""
    return [tuple(_labels(label)) if isinstance(label, list) else label for label in stored]
