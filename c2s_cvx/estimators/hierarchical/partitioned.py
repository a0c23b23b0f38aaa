"""The regressor and the classifier on a Dask frame: tune on a sample, fit on all rows, predict lazily."""

import copy
from collections.abc import Callable
from dataclasses import dataclass
from functools import wraps
from typing import Any, TypeVar, cast

import numpy as np
import pandas as pd
from sklearn.base import is_classifier
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from c2s_cvx._support import cluster
from c2s_cvx._support.validation import Array, Indices, Mask
from c2s_cvx.convex import driver
from c2s_cvx.convex.partitioned.blocks import Source, require_partitioned_loss
from c2s_cvx.convex.partitioned.frames import Cells, Numbers, combinations, find_cells, naming_partition
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.folds import choose_groups
from c2s_cvx.estimators.hierarchical.groups import IdReader, present
from c2s_cvx.estimators.hierarchical.models import EstimatorSolution
from c2s_cvx.losses import as_loss
from c2s_cvx.tables import columns
from c2s_cvx.tables.encoding import MANY_LEVELS, Encoding
from c2s_cvx.tables.frames import refuse_cells, require_columns, require_present, to_pandas
from c2s_cvx.tables.labels import look_up
from c2s_cvx.tables.standardisation import Standardisation

Method = TypeVar("Method", bound=Callable[..., Any])

SAMPLE_ROWS = 200_000
_ADDED = "(target)", "(sample weight)"  # the columns that join X
_UNPAIRED = (
    "X, y and sample_weight are paired by position, but their partitions do not hold the same rows in the "
    "same order. Take them from one Dask frame, as in frame.drop(columns='y') and frame['y']"
)
_TRAINING_STATE = ("solution_", "cv_results_", "_models", "_search")


@dataclass(frozen=True)
class _Reader:
    """From a partition to rows like those that the sample became."""

    encoding: Encoding
    intercept: bool
    scaling: Standardisation
    offset: float
    classes: list[Any] | None
    names: list[Any]  # of the target and any weights, as the user knows them

    def __call__(self, partition: pd.DataFrame) -> Numbers:
        targets, weights = _targets_and_weights(frame := to_pandas(partition), self.names)
        if self.classes is None:
            y = columns.as_numbers(targets)
        else:
            codes = look_up(targets, self.classes)
            refuse_cells(targets, codes < 0, f"which is neither of {self.classes}")
            y = 2.0 * codes - 1.0
        design = self.scaling.apply(self.encoding.design(frame, self.intercept))
        return Numbers(design, y - self.offset, weights)


def _targets_and_weights(frame: pd.DataFrame, names: list[Any]) -> tuple[pd.Series, Array | None]:
    targets, *weights = (frame[added].rename(name) for added, name in zip(_ADDED, names, strict=False))
    require_present(targets)
    return targets, np.array(columns.as_weights(*weights)) if weights else None


def _paired(X: Any, given: list[Any]) -> Any:
    """X with these series as further columns, by position. Dask's `assign` would join them by index."""
    series = [
        each.repartition(divisions=X.divisions, force=True)
        if X.known_divisions and each.known_divisions
        else each
        for each in given
    ]
    if any(each.npartitions != X.npartitions for each in series):
        raise ValueError(_UNPAIRED)
    return X.map_partitions(_paired_partition, *series, enforce_metadata=False)


def _paired_partition(partition: pd.DataFrame, *series: pd.Series) -> pd.DataFrame:
    rows = partition.index
    for each in series:
        # Two runs of one shuffle give the same rows in different orders.
        is_reordered = not each.index.equals(rows) and each.index.sort_values().equals(rows.sort_values())
        if len(each) != len(rows) or is_reordered:
            raise ValueError(_UNPAIRED)
    return partition.assign(**{name: each.array for name, each in zip(_ADDED, series, strict=False)})


def draw_sample(frame: Any, cells: Cells, attribute: Any, user: Any, seed: int) -> tuple[pd.DataFrame, float]:
    """About `SAMPLE_ROWS` rows from one pass, and the share of each sampled task's rows that they hold.

    They are of whole users, or where those are few, of whole tasks.
    """
    units = [cells.ids] if user is None else [[user], present(attribute, user)]
    levels = [combinations(cells.table, names) for names in units]
    share = SAMPLE_ROWS / cells.sizes.sum()
    chosen, within = choose_groups(levels, cells.sizes, share, np.random.default_rng(seed))
    plan = cluster.constant((cells.table, chosen, within, seed))
    parts = [
        cluster.task(_sample_of, each, number, plan) for number, each in enumerate(cluster.partitions(frame))
    ]
    found = filter(None, cluster.compute(parts, "Drawing a sample"))
    rows, witnesses = map(pd.concat, zip(*found, strict=True))
    missed: set[int] = set()
    for name in rows.columns.drop(cells.ids):
        if not _is_numeric(rows[name]) or rows[name].nunique() <= 2:
            missed.update(_firsts(witnesses[name], known=rows[name]))
    # Joining categories that differ between partitions loses the dtype, which says that numbers are labels.
    categories = {name: "category" for name, dtype in frame.dtypes.items() if dtype == "category"}
    return pd.concat([rows, witnesses.take(sorted(missed))]).astype(categories), within


def _taken(partition: pd.DataFrame, number: int, rows: Any) -> pd.DataFrame:
    """These rows, under an index that says where each came from, for whoever finds a bad cell in it."""
    places = pd.Index(
        [f"{row} of partition {number}" for row in partition.index[rows].tolist()], dtype=object
    )
    return partition.take(rows).set_axis(places)


def _firsts(column: pd.Series, known: Any = ()) -> Indices:
    """The first row of each value that is not known, up to the number that makes a column a grouping."""
    return np.flatnonzero(~(column.duplicated() | column.isin(known)))[: MANY_LEVELS + 1]


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biufmM"


def _sample_of(
    partition: pd.DataFrame, number: int, plan: tuple[Any, Mask, float, int]
) -> tuple[pd.DataFrame, ...]:
    """The sampled rows, and rows that show each column's extremes or categories, which a sample can miss."""
    table, chosen, within, seed = plan
    if not len(partition):
        return ()
    witnesses = {0}
    with naming_partition(number):
        kept = chosen[find_cells(table, partition)]
        for name in partition.columns.drop(table.columns):
            column = partition[name]
            if not _is_numeric(column):
                witnesses.update(_firsts(column))
            elif column.notna().any():
                witnesses |= {column.argmin(), column.argmax()}
    kept &= np.random.default_rng([seed, number]).random(len(kept)) < within
    return _taken(partition, number, np.flatnonzero(kept)), _taken(partition, number, sorted(witnesses))


def fit(estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
    """Tune the estimator on a sample, then solve for all rows with the penalties that it chose."""
    require_partitioned_loss(as_loss(estimator.loss))
    if groups is not None or not isinstance(estimator.cv, int | np.integer):
        raise ValueError("with a Dask frame, cv must be a number of folds, and there can be no groups")
    given = [y, *present(sample_weight)]
    if not all(cluster.is_dask(each) and each.ndim == 1 for each in given):
        raise ValueError("with a Dask frame, y and sample_weight must be Dask series, such as frame['y']")
    require_columns(X, ids := estimator.id_columns())
    frame = _paired(X, given)
    cells = Cells(X, ids)
    seed = check_random_state(estimator.random_state).randint(2**31)
    sample, within = draw_sample(frame, cells, estimator.attribute, estimator.user, seed)
    names = [each.name for each in given]
    targets, weights = _targets_and_weights(sample, names)
    if not is_classifier(estimator):
        columns.as_numbers(targets)  # which names a bad cell's partition
    estimator._tune(sample[X.columns], targets, weights)
    n_rows = cells.sizes.sum()
    if n_rows <= SAMPLE_ROWS:
        return estimator._solve()

    models = estimator._models
    chosen = estimator._chosen
    if models.categories:
        cells = Cells(X, [*cells.ids, *models.categories], optional=models.categories)
    if estimator.lambdas is None:
        # Chance correlations grow with the square root of the rows that they sum. Ridges are variances.
        growth = n_rows / len(sample)
        chosen = chosen.times(np.sqrt([growth, growth, 1 / within]))
    reader = IdReader(to_pandas(cells.table), models.categories)
    terms = dict(models.problem(chosen).terms)
    for name, sampled in models.groups.items():  # from here on, the models have the groups of all rows
        models.groups[name], grouping = reader.groups(sampled.columns, np.arange(len(cells.sizes)))
        models.sizes[name] = np.bincount(grouping.index, cells.sizes)
        if term := terms.get(name):
            terms[name] = term._replace(grouping=grouping, shape=(term.shape[0], grouping.count))
    classes = estimator.classes_.tolist() if is_classifier(estimator) else None
    read = _Reader(
        estimator.encoding_, estimator.has_intercept_, models.scaling, models.offset, classes, names
    )
    used = [*estimator.encoding_.names(), *cells.ids]
    source = Source(_paired(X[list(dict.fromkeys(used))], given), cells, read, models.base.n_features)
    source.require_suited(terms, models.loss)
    problem = Problem.from_parts(source, terms, models.loss)
    estimator.solution_ = next(driver.solutions([problem], EstimatorSolution, tol=estimator.tol))

    if classes is None:
        estimator._posterior = estimator._posterior  # for intervals, while the sample is still here
    del estimator._models, estimator._search
    estimator._averaging = "new groups"
    estimator.effects_ = models.effects(estimator.solution_)
    estimator._record(chosen)
    return estimator


def lazy_on_dask(*names: str) -> Callable[[Method], Method]:
    """Let a prediction method take a Dask frame, and give a Dask series of this name, or a frame of these."""

    def decorate(method: Method) -> Method:
        @wraps(method)
        def predict(self: Any, X: Any, *arguments: Any, **options: Any) -> Any:
            if not cluster.is_dask(X):
                return method(self, X, *arguments, **options)
            check_is_fitted(self)
            require_columns(X, self.reserved_columns() + self.encoding_.names())
            if method.__name__ == "predict_interval" or self._averaging == "posterior":
                self._posterior = self._posterior  # found from the training state, which the workers lack
            light = copy.copy(self)
            for name in _TRAINING_STATE:
                vars(light).pop(name, None)
            dtype: Any = float
            if method.__name__ == "predict" and is_classifier(self):
                # Dask cannot write a column of objects to Parquet.
                dtype = "string" if isinstance(self.classes_[0], str) else self.classes_.dtype
            empty = pd.DataFrame(columns=names, dtype=dtype)
            call = cluster.constant((light, method.__name__, arguments, options, empty))
            frame = X.map_partitions(_predict, call, meta=empty, enforce_metadata=False)
            return frame if len(names) > 1 else frame[names[0]]

        return cast(Method, predict)

    return decorate


def _predict(partition: pd.DataFrame, call: tuple[Any, ...], partition_info: Any = None) -> Any:
    estimator, method, arguments, options, empty = call
    with naming_partition(partition_info["number"]):
        values = getattr(estimator, method)(partition, *arguments, **options) if len(partition) else None
    return pd.DataFrame(values, partition.index, empty.columns).astype(empty.dtypes)
