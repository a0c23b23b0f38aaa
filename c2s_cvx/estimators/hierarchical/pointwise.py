"""The hierarchical regressor and classifier."""

from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from c2s_cvx._support.labels import two_classes
from c2s_cvx._support.validation import Array, float_array
from c2s_cvx.estimators.hierarchical.base import HierarchicalEstimator
from c2s_cvx.losses import sigmoid


class HierarchicalRegressor(RegressorMixin, HierarchicalEstimator):
    """A linear model with common, per-attribute and per-user weights, which chooses its own penalties.

    Parameters
    ----------
    attribute, user : the columns of X that hold the ids: names in a frame, positions in an array.
        Either may be left out, and its block with it.
    features : the columns to use. By default all others, less any that look like row numbers or ids.
        Text and categorical columns become indicators.
    model : "paper" (Eq. 5), "scaled" (with scales and ridges), or "auto" to cross-validate both.
    lambdas : fixed (λ1, λ2, λ3) on the scaled columns, instead of a search. With "auto", the paper's model.
    scaling : "standard" or None.
    cv : the number of folds within tasks, or any scikit-learn splitter.
    tol : the relative gap to which the final fit is certified.
    n_jobs : folds fitted at once, through joblib.
    random_state : the seed of the folds.

    Attributes
    ----------
    common_coef_, attribute_coef_, user_coef_ : the labelled effects in the data's units. They add up.
    solution_ : the certified `Solution` on the scaled columns, which `feature_labels_` names.
    model_, lambdas_, cv_results_ : what was chosen, and from what.
    """

    def __init__(
        self,
        attribute: Any = None,
        user: Any = None,
        *,
        features: Any = None,
        model: str = "auto",
        lambdas: Any = None,
        ridge: float = 1.0,
        fit_intercept: bool = True,
        scaling: str | None = "standard",
        cv: Any = 5,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.attribute, self.user, self.features = attribute, user, features
        self.model, self.lambdas, self.fit_intercept, self.scaling = model, lambdas, fit_intercept, scaling
        self.ridge, self.cv, self.tol, self.n_jobs, self.random_state = ridge, cv, tol, n_jobs, random_state

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalties, and fit to a certified optimum."""
        frame = self._frame(X, fitting=True)
        targets = float_array("y", self._targets(y, frame), 1)
        return self._fit(frame, y, targets, sample_weight, groups, "squared", self.fit_intercept)

    def predict(self, X: Any) -> Array:
        """Predictions. An unseen user gets θ + p, and an unseen attribute θ."""
        return self._scores(X)


class Probabilities(HierarchicalEstimator):
    """Scores as log-odds."""

    loss: str

    def decision_function(self, X: Any) -> Array:
        """Positive for the second class, or where the first item of a pair wins."""
        return self._scores(X)

    @available_if(lambda self: self.loss == "logistic")
    def predict_proba(self, X: Any) -> Array:
        """Two columns. The second is the probability of the second class, or that the first item wins."""
        scores = self._scores(X)
        return np.column_stack([sigmoid(-scores), sigmoid(scores)])


class HierarchicalClassifier(ClassifierMixin, Probabilities):
    """`HierarchicalRegressor` for two classes: binary attributes.

    `loss` is "logistic", which gives `predict_proba`, or the paper's "squared" on labels ±1.
    """

    def __init__(
        self,
        attribute: Any = None,
        user: Any = None,
        *,
        loss: str = "logistic",
        features: Any = None,
        model: str = "auto",
        lambdas: Any = None,
        ridge: float = 1.0,
        fit_intercept: bool = True,
        scaling: str | None = "standard",
        cv: Any = 5,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.attribute, self.user, self.loss, self.features = attribute, user, loss, features
        self.model, self.lambdas, self.fit_intercept, self.scaling = model, lambdas, fit_intercept, scaling
        self.ridge, self.cv, self.tol, self.n_jobs, self.random_state = ridge, cv, tol, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalties, and fit to a certified optimum."""
        frame = self._frame(X, fitting=True)
        labels = self._targets(y, frame)
        if labels.dtype.kind == "f" and len(np.unique(float_array("y", labels, 1))) > 2:
            check_classification_targets(labels)
        classes, signs = two_classes("y", labels)
        # Metrics cannot tell what kind of target an array of Python objects holds, unless they are text.
        self.classes_ = (
            classes.astype(labels.dtype) if isinstance(classes[0], str) else np.array(classes.tolist())
        )
        return self._fit(frame, y, signs, sample_weight, groups, self.loss, self.fit_intercept)

    def predict(self, X: Any) -> np.ndarray:
        """The likelier class. An unseen user gets θ + p, and an unseen attribute θ."""
        second = self._scores(X) > 0
        return self.classes_[second.astype(np.intp)]
