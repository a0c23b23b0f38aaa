"""Fitted estimators as files: numbers and JSON, no pickle, no training rows."""

import json
from typing import Any

import numpy as np
from sklearn.utils.validation import check_is_fitted

from c2s_cvx.estimators.hierarchical import storage as hierarchical
from c2s_cvx.estimators.inputs import stored_encoding, stored_labels
from c2s_cvx.estimators.split import storage as split
from c2s_cvx.files.arrays import FORMAT_VERSION, FilePath, opened, write_arrays

_KINDS: dict[str, Any] = {**hierarchical.KINDS, **split.KINDS}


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
    layout = split if kind in split.KINDS else hierarchical
    names = (*layout.FITTED, "labels_", "multilabel_", "columns_in_", "feature_names_in_")
    entries, arrays = layout.describe(estimator)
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
                description, arrays = hierarchical.from_format_1(description, arrays)
            kind, fitted = description["kind"], description["fitted"]
            estimator = _KINDS[kind](**description["parameters"])
            estimator.columns_in_ = stored_labels(fitted["columns_in_"])
            estimator.n_features_in_ = len(estimator.columns_in_)
            estimator.encoding_ = stored_encoding(description["columns"])
            if "feature_names_in_" in fitted:
                estimator.feature_names_in_ = np.array(fitted["feature_names_in_"], dtype=object)
            (split if kind in split.KINDS else hierarchical).restore(estimator, description, arrays)
            return estimator
        except (KeyError, TypeError, IndexError, AttributeError) as error:
            raise ValueError(f"the model's description is damaged ({error!r})") from None
