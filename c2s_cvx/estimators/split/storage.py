"""What a model file holds of a fitted SPLIT estimator, and the estimator that it gives back."""

from typing import Any

import numpy as np

from c2s_cvx.estimators.inputs import MISMATCH, stored_numbers
from c2s_cvx.estimators.split.base import SplitEstimator
from c2s_cvx.estimators.split.models import SplitClassifier, SplitRegressor

KINDS: dict[str, type[SplitEstimator]] = {
    "split regressor": SplitRegressor,
    "split classifier": SplitClassifier,
}
FITTED = ("n_topics_", "penalty_", "loss_", "task_labels_", "view_sizes_")


def describe(estimator: SplitEstimator) -> tuple[dict[str, Any], dict[str, Any]]:
    """The entries of the JSON description, beside those of every estimator, and the arrays."""
    W, H = estimator.factors_
    arrays = {"slopes": estimator.slopes_, "intercepts": estimator.intercept_, "W": W, "H": H}
    return {}, arrays


def restore(estimator: Any, description: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Give the estimator its weights, once the arrays are seen to match the description."""
    fitted = description["fitted"]
    for name in FITTED:
        setattr(estimator, name, fitted[name])
    n_tasks = len(estimator.task_labels_)
    n_features = len(estimator.feature_labels_)
    is_vector = isinstance(estimator, SplitRegressor) and n_tasks == 1 and arrays["slopes"].ndim == 1
    tasks = () if is_vector else (n_tasks,)
    estimator.slopes_ = stored_numbers(arrays, "slopes", *tasks, n_features)
    estimator.intercept_ = stored_numbers(arrays, "intercepts", *tasks)[()]
    estimator.factors_ = (
        stored_numbers(arrays, "W", n_features, estimator.n_topics_),
        stored_numbers(arrays, "H", estimator.n_topics_, n_tasks),
    )
    if sum(estimator.view_sizes_.values()) != n_features:
        raise ValueError(MISMATCH)
    if isinstance(estimator, SplitClassifier):
        estimator.labels_ = np.array(fitted["labels_"])
        estimator.multilabel_ = bool(fitted["multilabel_"])
        estimator.classes_ = np.arange(n_tasks) if estimator.multilabel_ else estimator.labels_
        if estimator.labels_.shape != (2 if estimator.multilabel_ or n_tasks == 1 else n_tasks,):
            raise ValueError(MISMATCH)
