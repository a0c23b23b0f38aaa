"""The hierarchical regressor and classifier."""

from collections.abc import Hashable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from c2s_cvx._support.labels import two_classes
from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array, float_array, number
from c2s_cvx.estimators.hierarchical import partitioned
from c2s_cvx.estimators.hierarchical.base import HierarchicalEstimator
from c2s_cvx.estimators.hierarchical.intervals import Noise
from c2s_cvx.estimators.hierarchical.mixed import mean_log_odds
from c2s_cvx.estimators.inputs import read_weights
from c2s_cvx.losses import as_loss, sigmoid
from c2s_cvx.tables.columns import as_numbers
from c2s_cvx.tables.frames import place


@dataclass(eq=False, repr=False, kw_only=True)
class HierarchicalRegressor(RegressorMixin, HierarchicalEstimator):
    """A linear model with common weights and effects for attributes, users and any other groups.

    It chooses its own penalties, and the final fit is certified.

    Parameters
    ----------
    attribute, user : column name, or position in an array, optional
        The columns of X that hold the ids. Either may be left out, and its block with it.
    group_by : list of columns or of tuples of columns, optional
        Further groupings, nested or crossed. Each gets an intercept, and slopes where the data support them.
    loss : {"squared", "huber", "poisson"}
        "huber" resists outliers, at a threshold set from the residuals. "poisson" is for counts.
    exposure : column name, or position in an array, optional
        For counts, the column of X with each row's exposure, such as years at risk. Predictions and
        intervals are then counts at each row's own.
    features : list of columns, optional
        By default all others, less any that name the rows.
    model : {"auto", "paper", "scaled"}
        The paper's Eq. 5, the model with the scales and ridges of a mixed model, or whichever is better.
    lambdas : three numbers, optional
        Fixed (λ1, λ2, λ3) on the scaled columns, instead of a search. With "auto", of the paper's model.
    ridges : three numbers
        With `lambdas` and the scaled model, what the estimated ridges on θ, P and U are multiplied by.
    fit_intercept : bool
        The common intercept is never penalised.
    scaling : "standard" or None
        Whether to standardise the columns.
    cv : int or splitter
        The number of folds within tasks, or any scikit-learn splitter or list of (train, test) rows.
    tol : float
        The relative gap to which the final fit is certified.
    n_jobs : int, optional
        Folds fitted at once, through joblib.
    random_state : int, RandomState or None
        The seed of the folds.

    Attributes
    ----------
    common_coef_, attribute_coef_, user_coef_, group_coef_
        The labelled effects in the data's units.
    solution_ : Solution
        The certified solution on the scaled columns, which `feature_labels_` names.
    model_, lambdas_, best_params_, cv_results_
        What was chosen, the parameters that refit it without a search, and what it was chosen from.

    Examples
    --------
    >>> import numpy as np, pandas as pd
    >>> reader, book = np.divmod(np.arange(200), 10)
    >>> stars = reader % 3 + book / 5 + np.random.default_rng(0).normal(0, 0.3, 200)
    >>> X = pd.DataFrame({"reader": reader, "book": book})
    >>> model = HierarchicalRegressor(user="reader", group_by=["book"]).fit(X, stars)
    >>> known_and_new = pd.DataFrame({"reader": [2, 99], "book": 5})
    >>> model.predict(known_and_new).round()
    array([3., 2.])
    >>> np.ptp(model.predict_interval(known_and_new), axis=1).round()
    array([1., 3.])
    """

    _losses = "squared", "huber", "poisson"

    exposure: Any = None

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = self.loss == "poisson"
        return tags

    def reserved_columns(self) -> list[Any]:
        """The columns of X that are read, but not as features."""
        if not isinstance(self.exposure, Hashable):
            raise ValueError("exposure must be the name or position of a column of X. Add it to X")
        if self.exposure is None:
            return self.id_columns()
        if self.loss != "poisson":
            raise ValueError(f"exposure is for counts, with loss='poisson', not {self.loss!r}")
        return [*self.id_columns(), self.exposure]

    def _exposure(self, frame: Any) -> Array:
        if self.exposure is None:
            return np.ones(len(frame))
        exposure = as_numbers(frame[self.exposure])
        for row in np.flatnonzero(exposure < 0):
            raise ValueError(f"{place(frame[self.exposure], row)} has a negative exposure")
        return exposure

    def _read_targets(self, frame: Any, y: np.ndarray, weight: Array) -> tuple[Array, Array]:
        """Counts become rates, which are weighted by their exposure."""
        targets = float_array("y", y, 1)
        as_loss(self.loss).check_targets("y", targets)
        self._mean_weight = float(weight[weight > 0].mean())
        exposure = self._exposure(frame)
        for row in np.flatnonzero((exposure == 0) & (targets > 0)):
            raise ValueError(f"{place(frame[self.exposure], row)} is 0, but that row's count is not")
        return targets / np.where(exposure > 0, exposure, 1.0), read_weights(exposure * weight, frame)

    @partitioned.lazy_on_dask("prediction")
    def predict(self, X: Any) -> Array:
        """Mean targets. A group not seen in fitting has no effect, but counts average over it."""
        frame, design, found = self._rows(X)
        scores, variances = self._moments(design, found)
        return self._exposure(frame) * np.exp(scores + variances / 2) if self.loss == "poisson" else scores

    @partitioned.lazy_on_dask("lower", "upper")
    def predict_interval(self, X: Any, level: float = 0.9, sample_weight: Any = None) -> Array:
        """Intervals that hold a new observation with probability `level`.

        They are wider for groups that are new or were rarely seen.

        Parameters
        ----------
        X : data frame or array
        level : float
            Between 0 and 1.
        sample_weight : array of shape (rows,), optional
            As in `fit`, and above 0. By default every row has the average weight of the fitted ones.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper ends.
        """
        if not number("level", level) < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level}")
        frame, design, found = self._rows(X)
        if self._noise is None:
            raise ValueError("this model file was saved without what intervals need. Fit the model again")
        weight = read_weights(sample_weight, frame, self._noise.mean_weight)
        if not weight.all():
            raise ValueError(f"sample_weight is 0 at row {weight.argmin()}, which could then be anything")
        scores = self.effects_.predict(design, found)
        variances = self._posterior.variances(design, found, level)
        if self.loss != "poisson":
            return self._noise.around(scores, variances, weight, level)
        return (
            self._noise.of_counts(scores, variances, weight * self._exposure(frame), level) / weight[:, None]
        )

    @cached_property
    def _noise(self) -> Noise | None:
        """Measured when first needed: for fixed penalties it costs more than the fit."""
        with own_threads():
            return Noise.of(self._search, self._chosen, self._posterior, self._mean_weight)


@dataclass(eq=False, repr=False, kw_only=True)
class Probabilities(HierarchicalEstimator):
    """Scores as log-odds."""

    loss: str = "logistic"

    @partitioned.lazy_on_dask("score")
    def decision_function(self, X: Any) -> Array:
        """Positive for the second class, or where the first item of a pair wins. Log-odds, if logistic."""
        return mean_log_odds(*self._moments(*self._rows(X)[1:]))

    @available_if(lambda self: self.loss == "logistic")
    @partitioned.lazy_on_dask("first", "second")
    def predict_proba(self, X: Any) -> Array:
        """Two columns. The second is the probability of the second class, or that the first item wins.

        It is averaged over what is unknown about the row's groups.
        """
        scores = self.decision_function(X)
        return np.column_stack([sigmoid(-scores), sigmoid(scores)])


class HierarchicalClassifier(ClassifierMixin, Probabilities):
    """`HierarchicalRegressor` for two classes. The parameters not listed here are the same.

    Parameters
    ----------
    loss : {"logistic", "squared"}
        "logistic" gives `predict_proba`. "squared" is the paper's, on labels ±1.

    Examples
    --------
    >>> import pandas as pd
    >>> X = pd.DataFrame({"judge": ["kind", "harsh"] * 20})
    >>> model = HierarchicalClassifier(user="judge").fit(X, ["yes", "no"] * 19 + ["no", "yes"])
    >>> model.predict(X[:2]).tolist()
    ['yes', 'no']
    """

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def _read_targets(self, frame: Any, y: np.ndarray, weight: Array) -> tuple[Array, Array]:
        if y.dtype.kind == "f" and len(np.unique(float_array("y", y, 1))) > 2:
            check_classification_targets(y)
        classes, signs = two_classes("y", y)
        if not weight.all():
            two_classes("y, where sample_weight is not 0,", y[weight > 0])
        # Metrics cannot tell what kind of target an array of Python objects holds, unless they are text.
        self.classes_ = classes.astype(y.dtype) if isinstance(classes[0], str) else np.array(classes.tolist())
        return signs, weight

    @partitioned.lazy_on_dask("prediction")
    def predict(self, X: Any) -> np.ndarray:
        """The likelier class."""
        second = self.decision_function(X) > 0
        return self.classes_[second.astype(np.intp)]
