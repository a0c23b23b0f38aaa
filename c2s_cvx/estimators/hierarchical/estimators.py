"""The hierarchical regressor, classifier and ranker."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from pandas.api.types import is_list_like
from scipy import sparse
from sklearn.base import ClassifierMixin, RegressorMixin
from sklearn.utils.metaestimators import available_if
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.labels import two_classes
from c2s_cvx._support.validation import Array, choice, float_array, number
from c2s_cvx.estimators.hierarchical import partitioned
from c2s_cvx.estimators.hierarchical.base import HierarchicalEstimator
from c2s_cvx.estimators.hierarchical.groups import present
from c2s_cvx.estimators.hierarchical.mixed import mean_log_odds
from c2s_cvx.estimators.inputs import read_weights
from c2s_cvx.losses import as_loss, sigmoid
from c2s_cvx.tables.columns import Kind, as_numbers
from c2s_cvx.tables.encoding import Column, Encoding
from c2s_cvx.tables.frames import map_distinct, refuse_cells, require_present, to_pandas
from c2s_cvx.tables.labels import as_categories, look_up

ITEM = "item"  # the column of a table that has nothing but the items' names
_OUTCOMES = {"win": 1.0, "loss": -1.0, "tie": 0.0, "true": 1.0, "false": -1.0}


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
        exposure = self._columns_of("exposure")
        if exposure and self.loss != "poisson":
            raise ValueError(f"exposure is for counts, with loss='poisson', not {self.loss!r}")
        return self.id_columns() + exposure

    def _exposure(self, frame: Any, counts: Array | float = 0.0) -> Array | float:
        """Each row's, which must be above 0 where its count is."""
        if self.exposure is None:
            return 1.0
        column = frame[self.exposure]
        exposure = as_numbers(column)
        refuse_cells(column, exposure < 0, "a negative exposure")
        refuse_cells(column, (exposure == 0) & (counts > 0), "but that row's count is not 0")
        return exposure

    def _read_targets(self, frame: Any, y: np.ndarray, weight: Array) -> tuple[Array, Array]:
        """Counts become rates, which are weighted by their exposure."""
        targets = float_array("y", y, 1)
        as_loss(self.loss).check_targets("y", targets)
        exposure = self._exposure(frame, targets)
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
        posterior: Any = self._posterior
        if posterior is None:
            raise ValueError("this model file was saved without what intervals need. Fit the model again")
        weight = read_weights(sample_weight, frame, posterior.noise.mean_weight)
        if not weight.all():
            raise ValueError(f"sample_weight is 0 at row {weight.argmin()}, which could then be anything")
        scores = self.effects_.predict(design, found)
        variances = posterior.variances(design, found, level)
        if self.loss != "poisson":
            return posterior.noise.around(scores, variances, weight, level)
        ends = posterior.noise.of_counts(scores, variances, weight * self._exposure(frame), level)
        return ends / weight[:, None]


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
        return sigmoid(np.outer(self.decision_function(X), [-1, 1]))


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
        is_second = self.decision_function(X) > 0
        return self.classes_.take(is_second)


@dataclass(eq=False, repr=False, kw_only=True)
class HierarchicalRanker(Probabilities):
    """Scores for items, per attribute and user, from comparisons of pairs.

    A pair is labelled +1 (the first item wins), −1 or 0 (a tie); or True and False; or "win", "loss" and
    "tie". Under the logistic loss a tie is a win and a loss of half weight each. The parameters not listed
    here are those of `HierarchicalClassifier`.

    Parameters
    ----------
    first, second : columns of X, optional
        A pair's items. The other columns of X are features of the pair, such as differences (first − second).
    items : data frame, optional
        The items' features, indexed by item. Without any, each item has a score of its own: Bradley–Terry.
    zero : {"loss", "tie"}, optional
        What 0 means where the outcomes are 0 and 1 alone. Without it, such outcomes are refused.
    fit_intercept : bool
        Whether to fit an advantage for coming first, `intercept_`.

    Examples
    --------
    >>> import pandas as pd
    >>> games = pd.DataFrame({"home": ["a", "b", "c"] * 9, "away": ["b", "c", "a"] * 9})
    >>> ranker = HierarchicalRanker(first="home", second="away").fit(games, ["win", "win", "loss"] * 9)
    >>> ranker.score_items().sort_values().index.tolist()
    ['c', 'b', 'a']
    """

    first: Any = None
    second: Any = None
    items: Any = None
    zero: str | None = None
    fit_intercept: bool = False

    def _read_targets(self, frame: Any, y: np.ndarray, weight: Array) -> tuple[Array, Array]:
        choice("zero", self.zero, ("loss", "tie", None))
        outcomes = read_outcomes(y, self.zero)
        self.classes_ = np.array([-1, 1] if outcomes.all() else [-1, 0, 1])
        if self.zero == "tie" and outcomes.min() == 0:  # `cross_val_predict` counts the classes
            self.classes_ = np.array([0, 1])
        return outcomes, weight

    def _learn_columns(self, frame: Any, targets: np.ndarray) -> Encoding:
        """Also learns `item_encoding_`, and keeps its columns of `items` as `items_`, if it has any."""
        self.item_encoding_, self.items_ = Encoding([]), None
        if not present(self.first, self.second, self.items):
            encoding = super()._learn_columns(frame, targets)
            for name in encoding.names(Kind.CATEGORY):
                raise ValueError(
                    f"column {name!r} holds text, which cannot be a difference of features. If it names a "
                    "pair's items, pass first and second"
                )
            return encoding
        if None in (self.first, self.second):
            raise ValueError("first and second must both name the columns that hold a pair's items")
        items = to_pandas(pd.DataFrame() if self.items is None else self.items)
        of_items = of_pairs = self.features
        if is_list_like(self.features):
            of_items = [name for name in self.features if name in items.columns]
            of_pairs = [name for name in self.features if name not in items.columns]
        encoding = Encoding.learn(items, of_items)
        encoding.warn_of_left_out()
        self.item_encoding_ = encoding.without(encoding.names(Kind.LEFT_OUT))
        if self.item_encoding_.columns:
            self.items_ = items[self.item_encoding_.names()]
        else:
            names = pd.concat([frame[name].astype(object) for name in (self.first, self.second)])
            self.item_encoding_ = Encoding([Column(ITEM, Kind.CATEGORY, as_categories(names.dropna())[0])])
        return Encoding.learn(frame, of_pairs, self.id_columns(), targets)

    def _all_features(self) -> Encoding:
        return Encoding([*self.item_encoding_.columns, *self.encoding_.columns])

    def _named_items(self) -> Sequence[Any]:
        """The items that have a score of their own, for want of features."""
        return self.item_encoding_.columns[0].levels if self.items_ is None and self.first is not None else ()

    def _known_levels(self) -> dict[Any, Any]:
        return super()._known_levels() | dict.fromkeys([self.first, self.second], self._named_items())

    def _design(self, frame: Any) -> Any:
        of_pairs = super()._design(frame)
        if not self.item_encoding_.columns:
            return of_pairs
        of_items = self._item_features(frame[self.first]) - self._item_features(frame[self.second])
        if sparse.issparse(of_items) or sparse.issparse(of_pairs):
            return sparse.hstack([sparse.csr_array(of_items), of_pairs], "csr")
        return np.hstack([of_items, of_pairs])

    def _item_features(self, names: pd.Series) -> Any:
        """The design of the items that a column names."""
        require_present(names)
        if self.items_ is None:
            return self.item_encoding_.design(names.to_frame(ITEM), allow_sparse=True)
        known, position = as_categories(
            self.items_.index.to_flat_index().to_series(name="the index of items")
        )
        if len(known) < len(self.items_):
            raise ValueError(f"items has more than one row for {known[np.bincount(position).argmax()]!r}")
        rows = look_up(names, known)
        refuse_cells(names, rows < 0, "an item that items lacks")
        return self.item_encoding_.design(self.items_, allow_sparse=True)[np.argsort(position)[rows]]

    def predict(self, X: Any) -> np.ndarray:
        """+1 where the first item scores higher, −1 where the second does, and 0 for equal scores."""
        return np.sign(self.decision_function(X)).astype(np.intp)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of pairs put in the right order, among those that are not ties."""
        predicted = self.predict(X)
        zero = "tie" if 0 in self.classes_ else self.zero
        outcomes = read_outcomes(self._targets(y, predicted), zero)
        weight = np.abs(outcomes) * read_weights(sample_weight, outcomes)
        return float(np.average(predicted == outcomes, weights=weight)) if weight.any() else np.nan

    def score_items(self, items: Any = None, *, attribute: Any = None, user: Any = None) -> pd.Series:
        """A score per item: in common, for an attribute, or for a user.

        Parameters
        ----------
        items : data frame, optional
            The items' features, indexed by item. By default the items that the ranker was fitted with.
        attribute, user : ids, optional
        """
        check_is_fitted(self)
        encoding = self.item_encoding_ if self.item_encoding_.columns else self.encoding_
        table = self.items_ if items is None else to_pandas(items)
        if levels := self._named_items():
            names = pd.Index(levels, tupleize_cols=False) if table is None else table.index
            table = pd.DataFrame({ITEM: names.to_flat_index()}, names)
        if table is None:
            raise ValueError("pass the items' features: this ranker was fitted on differences alone")
        ids = {self.attribute: attribute, self.user: user}
        weights = np.zeros(len(self.feature_labels_))
        for name, (features, rows) in self.effects_.terms.items():
            groups = self.effects_.groups[name]
            codes = [known.positions([ids.get(column)], column) for column, known in groups.known.items()]
            weights[features] += rows[(groups.codes == np.ravel(codes)).all(axis=1)].sum(axis=0)
        design = encoding.design(table, allow_sparse=True)
        return pd.Series(design @ weights[: design.shape[1]], table.index, name="score")


def read_outcomes(y: np.ndarray, zero: str | None) -> Array:
    """+1 (the first item wins), −1 and 0 (a tie), from those, booleans, or the words win, loss and tie."""
    in_words = str(y[0]).lower() in _OUTCOMES
    if in_words:
        outcomes = map_distinct(pd.Series(y), lambda cell: _OUTCOMES.get(str(cell).lower())).astype(float)
    else:
        outcomes = float_array("y", y, 1)
    for row in np.flatnonzero(~np.isin(outcomes, (-1, 0, 1))):
        raise ValueError(
            f"y has {y.item(row)!r} at row {row}: pairs are labelled -1, 0 or +1, or else win, loss or tie"
        )
    if in_words or outcomes.min() != 0:
        return outcomes
    if zero is None:
        raise ValueError(
            "y has only 0 and 1, so 0 could be a loss or a tie. Say which, with zero='loss' or zero='tie' "
            "(--zero). cross_val_predict turns any two outcomes into 0 and 1"
        )
    return np.where(outcomes == 0, _OUTCOMES[zero], outcomes)


KINDS = {
    "regressor": HierarchicalRegressor,
    "classifier": HierarchicalClassifier,
    "ranker": HierarchicalRanker,
}
