"""The hierarchical regressor and classifier."""

from functools import cached_property
from typing import Any, Self

import numpy as np
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets

from c2s_cvx._support.cluster import is_dask
from c2s_cvx._support.labels import two_classes
from c2s_cvx._support.threads import own_threads
from c2s_cvx._support.validation import Array, choice, float_array, number, row_weights
from c2s_cvx.estimators.hierarchical import partitioned
from c2s_cvx.estimators.hierarchical.base import HierarchicalEstimator
from c2s_cvx.estimators.hierarchical.intervals import Uncertainty, estimate_uncertainty
from c2s_cvx.losses import LOSSES, Logistic, Poisson, as_loss, sigmoid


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

    def __init__(
        self,
        attribute: Any = None,
        user: Any = None,
        *,
        group_by: Any = None,
        loss: str = "squared",
        features: Any = None,
        model: str = "auto",
        lambdas: Any = None,
        ridges: Any = (1.0, 1.0, 1.0),
        fit_intercept: bool = True,
        scaling: str | None = "standard",
        cv: Any = 5,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.attribute, self.user, self.group_by, self.features = attribute, user, group_by, features
        self.loss, self.model, self.lambdas, self.ridges = loss, model, lambdas, ridges
        self.fit_intercept, self.scaling = fit_intercept, scaling
        self.cv, self.tol, self.n_jobs, self.random_state = cv, tol, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.target_tags.positive_only = isinstance(LOSSES.get(self.loss), Poisson)
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalties, and fit to a certified optimum. `groups` goes to the splitter `cv`."""
        choice("loss", self.loss, ("squared", "huber", "poisson"))
        if is_dask(X):
            return partitioned.fit(self, X, y, sample_weight, groups)
        frame, targets = self._checked(X, y, sample_weight)
        self._tune(frame, y, targets, sample_weight, groups)
        return self._solve()

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array]:
        """X as a frame, and y as numbers."""
        frame = self._frame(X, fitting=True)
        targets = float_array("y", self._targets(y, frame), 1)
        as_loss(self.loss).check_targets("y", targets)
        return frame, targets

    @partitioned.lazy_on_dask("prediction")
    def predict(self, X: Any) -> Array:
        """Predictions, which for counts are means. A group not seen in fitting has no effect."""
        scores = self._scores(X)
        return scores if as_loss(self.loss).of_residual else np.exp(scores)

    @partitioned.lazy_on_dask("lower", "upper")
    def predict_interval(self, X: Any, level: float = 0.9) -> Array:
        """Intervals that hold a new observation with probability `level`.

        They are wider for groups that are new or were rarely seen.

        Parameters
        ----------
        X : data frame or array
        level : float
            Between 0 and 1.

        Returns
        -------
        ndarray of shape (rows, 2)
            The lower and upper ends, for a row of average weight.
        """
        if not number("level", level) < 1:
            raise ValueError(f"level must be between 0 and 1, such as 0.9, not {level}")
        design, found = self._rows(X)
        scores, uncertainty = self.effects_.predict(design, found), self._uncertainty
        if uncertainty is None:
            raise ValueError("this model file was saved without what intervals need. Fit the model again")
        interval = uncertainty.around if as_loss(self.loss).of_residual else uncertainty.of_counts
        return interval(scores, uncertainty.score_variance(design, found), level)

    @cached_property
    def _uncertainty(self) -> Uncertainty | None:
        """Estimated when first needed: for fixed penalties it costs more than the fit."""
        with own_threads():
            return estimate_uncertainty(self._search, self._chosen, self._training.scaling)


class Probabilities(HierarchicalEstimator):
    """Scores as log-odds."""

    @partitioned.lazy_on_dask("score")
    def decision_function(self, X: Any) -> Array:
        """Positive for the second class, or where the first item of a pair wins."""
        return self._scores(X)

    @available_if(lambda self: isinstance(LOSSES.get(self.loss), Logistic))
    @partitioned.lazy_on_dask("first", "second")
    def predict_proba(self, X: Any) -> Array:
        """Two columns. The second is the probability of the second class, or that the first item wins."""
        scores = self._scores(X)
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

    def __init__(
        self,
        attribute: Any = None,
        user: Any = None,
        *,
        group_by: Any = None,
        loss: str = "logistic",
        features: Any = None,
        model: str = "auto",
        lambdas: Any = None,
        ridges: Any = (1.0, 1.0, 1.0),
        fit_intercept: bool = True,
        scaling: str | None = "standard",
        cv: Any = 5,
        tol: float = 1e-8,
        n_jobs: int | None = None,
        random_state: Any = 0,
    ) -> None:
        self.attribute, self.user, self.group_by, self.features = attribute, user, group_by, features
        self.loss, self.model, self.lambdas, self.ridges = loss, model, lambdas, ridges
        self.fit_intercept, self.scaling = fit_intercept, scaling
        self.cv, self.tol, self.n_jobs, self.random_state = cv, tol, n_jobs, random_state

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.classifier_tags.multi_class = False
        return tags

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Choose the penalties, and fit to a certified optimum. `groups` goes to the splitter `cv`."""
        choice("loss", self.loss, ("logistic", "squared"))
        if is_dask(X):
            return partitioned.fit(self, X, y, sample_weight, groups)
        frame, targets = self._checked(X, y, sample_weight)
        self._tune(frame, y, targets, sample_weight, groups)
        return self._solve()

    def _checked(self, X: Any, y: Any, sample_weight: Any) -> tuple[Any, Array]:
        """X as a frame, and y as numbers."""
        frame = self._frame(X, fitting=True)
        labels = self._targets(y, frame)
        if labels.dtype.kind == "f" and len(np.unique(float_array("y", labels, 1))) > 2:
            check_classification_targets(labels)
        classes, signs = two_classes("y", labels)
        if sample_weight is not None:
            two_classes(
                "y, where sample_weight is not 0,", labels[row_weights(sample_weight, len(labels)) > 0]
            )
        # Metrics cannot tell what kind of target an array of Python objects holds, unless they are text.
        self.classes_ = (
            classes.astype(labels.dtype) if isinstance(classes[0], str) else np.array(classes.tolist())
        )
        return frame, signs

    @partitioned.lazy_on_dask("prediction")
    def predict(self, X: Any) -> np.ndarray:
        """The likelier class. A group not seen in fitting has no effect."""
        second = self._scores(X) > 0
        return self.classes_[second.astype(np.intp)]
