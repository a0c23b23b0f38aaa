"""The hierarchical ranker: relative attributes, from comparisons of pairs."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import sparse
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support.validation import Array, choice, float_array
from c2s_cvx.estimators.hierarchical.pointwise import Probabilities
from c2s_cvx.estimators.inputs import read_weights
from c2s_cvx.tables.columns import Kind
from c2s_cvx.tables.encoding import Column, Encoding
from c2s_cvx.tables.frames import place, require_present, to_pandas
from c2s_cvx.tables.labels import as_categories, look_up

ITEM = "item"  # the column of a table that has nothing but the items' names
_OUTCOMES = {"win": 1.0, "loss": -1.0, "tie": 0.0, "true": 1.0, "false": -1.0}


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
        if self.first is None and self.second is None and self.items is None:
            encoding = super()._learn_columns(frame, targets)
            for name in encoding.names(Kind.CATEGORY):
                raise ValueError(
                    f"column {name!r} holds text, which cannot be a difference of features. If it names a "
                    "pair's items, pass first and second"
                )
            return encoding
        if self.first is None or self.second is None:
            raise ValueError("first and second must both name the columns that hold a pair's items")
        items = to_pandas(pd.DataFrame() if self.items is None else self.items)
        of_items = of_pairs = self.features
        if self.features is not None and not isinstance(self.features, str):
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

    def _known_levels(self) -> dict[Any, Any]:
        named = self.item_encoding_.columns if self.items_ is None else ()
        return super()._known_levels() | {
            side: column.levels for column in named for side in (self.first, self.second)
        }

    def _design(self, frame: Any) -> Any:
        of_pairs = super()._design(frame)
        if not self.item_encoding_.columns:
            return of_pairs
        first, second = (self._item_features(frame[name]) for name in (self.first, self.second))
        if sparse.issparse(first) or sparse.issparse(of_pairs):
            return sparse.hstack([sparse.csr_array(first - second), of_pairs], "csr")
        return np.hstack([first - second, of_pairs])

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
        if rows.min() < 0:
            row = rows.argmin()
            raise ValueError(f"{place(names, row)} has the item {names.iloc[row]!r}, which items lacks")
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
        encoding = self.item_encoding_
        if not encoding.columns:
            if items is None:
                raise ValueError("pass the items' features: this ranker was fitted on differences alone")
            encoding = self.encoding_
            table = to_pandas(items)
        elif self.items_ is None:
            names = (
                pd.Index(encoding.columns[0].levels, tupleize_cols=False)
                if items is None
                else to_pandas(items).index
            )
            table = pd.DataFrame({ITEM: names.to_flat_index()}, names)
        else:
            table = to_pandas(self.items_ if items is None else items)
        ids = {self.attribute: attribute, self.user: user}
        weights = np.zeros(len(self.feature_labels_))
        for name, (features, rows) in self.effects_.terms.items():
            groups = self.effects_.groups[name]
            if all(ids.get(column) is not None for column in groups.columns):
                codes = [
                    known.positions([ids[column]], column)[0]
                    for column, known in zip(groups.columns, groups.known, strict=True)
                ]
                weights[features] += rows[(groups.codes == codes).all(axis=1)].sum(axis=0)
        design = encoding.design(table, allow_sparse=True)
        return pd.Series(design @ weights[: design.shape[1]], table.index, name="score")


def read_outcomes(y: np.ndarray, zero: str | None) -> Array:
    """+1 (the first item wins), −1 and 0 (a tie), from those, booleans, or the words win, loss and tie."""
    if y.dtype.kind == "b":
        return np.where(y, 1.0, -1.0)
    if str(y[0]).lower() in _OUTCOMES:
        outcomes = np.array([_OUTCOMES.get(str(cell).lower(), np.nan) for cell in y])
        for row in np.flatnonzero(np.isnan(outcomes)):
            raise ValueError(f"y has {y[row]!r} at row {row}: not win, loss or tie")
        return outcomes
    outcomes = float_array("y", y, 1)
    for row in np.flatnonzero(~np.isin(outcomes, (-1, 0, 1))):
        raise ValueError(f"y has {outcomes[row]:g} at row {row}: pairs are labelled -1, 0 or +1")
    if outcomes.min() != 0:
        return outcomes
    if zero is None:
        raise ValueError(
            "y has only 0 and 1, so 0 could be a loss or a tie. Say which, with zero='loss' or zero='tie' "
            "(--zero). cross_val_predict turns any two outcomes into 0 and 1"
        )
    return np.where(outcomes == 0, _OUTCOMES[zero], outcomes)
