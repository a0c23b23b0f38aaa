"""The regressor and the classifier on a Dask frame: tune on a sample, fit on all rows, predict lazily."""

import copy
from collections.abc import Callable
from dataclasses import dataclass, replace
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
from c2s_cvx.estimators.hierarchical.groups import IdReader
from c2s_cvx.estimators.hierarchical.intervals import Posterior
from c2s_cvx.estimators.hierarchical.models import EstimatorSolution
from c2s_cvx.losses import as_loss
from c2s_cvx.tables import columns
from c2s_cvx.tables.encoding import MANY_LEVELS, Encoding
from c2s_cvx.tables.frames import place, require_columns, require_present, to_pandas
from c2s_cvx.tables.labels import look_up
from c2s_cvx.tables.standardisation import Standardisation

Method = TypeVar("Method", bound=Callable[..., Any])

SAMPLE_ROWS = 200_000
_TARGET, _WEIGHT = "(target)", "(sample weight)"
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
    names: dict[str, Any]  # of the target and the weights, as the user knows them

    def __call__(self, partition: pd.DataFrame) -> Numbers:
        targets, weights = _targets_and_weights(frame := to_pandas(partition), self.names)
        if self.classes is None:
            y = columns.as_numbers(targets) - self.offset
        else:
            if (codes := look_up(targets, self.classes)).min() < 0:
                raise ValueError(f"{place(targets, codes.argmin())} is neither of {self.classes}")
            y = 2.0 * codes - 1.0 - self.offset
        return Numbers(self.scaling.apply(self.encoding.design(frame, self.intercept)), y, weights)


def _targets_and_weights(frame: pd.DataFrame, names: dict[str, Any]) -> tuple[pd.Series, Array | None]:
    require_present(targets := frame[_TARGET].rename(names[_TARGET]))
    if _WEIGHT not in names:
        return targets, None
    return targets, np.array(columns.as_weights(frame[_WEIGHT].rename(names[_WEIGHT])))


def _paired(X: Any, given: dict[str, Any]) -> Any:
    """X with these series as further columns, by position. Dask's `assign` would join them by index."""
    series = [
        each.repartition(divisions=X.divisions, force=True)
        if X.known_divisions and each.known_divisions
        else each
        for each in given.values()
    ]
    if any(each.npartitions != X.npartitions for each in series):
        raise ValueError(_UNPAIRED)
    return X.map_partitions(_paired_partition, *series, names=list(given), enforce_metadata=False)


def _paired_partition(partition: pd.DataFrame, *series: pd.Series, names: list[str]) -> pd.DataFrame:
    rows = partition.index
    for each in series:
        # Two runs of one shuffle give the same rows in different orders.
        is_reordered = not each.index.equals(rows) and each.index.sort_values().equals(rows.sort_values())
        if len(each) != len(rows) or is_reordered:
            raise ValueError(_UNPAIRED)
    return partition.assign(**{name: each.array for name, each in zip(names, series, strict=True)})


def every_row(frame: Any) -> pd.DataFrame:
    """A frame that is no larger than a sample, in memory."""
    parts = cluster.compute(cluster.partitions(frame), "Reading the rows")
    return _joined([_taken(part, number, np.arange(len(part))) for number, part in enumerate(parts)], frame)


def draw_sample(frame: Any, cells: Cells, attribute: Any, user: Any, seed: int) -> tuple[pd.DataFrame, float]:
    """About `SAMPLE_ROWS` rows from one pass, and the share of each sampled task's rows that they hold.

    They are of whole users, or where those are few, of whole tasks.
    """
    task = [name for name in (attribute, user) if name is not None]
    levels = [combinations(cells.table, names) for names in ([cells.ids] if user is None else [[user], task])]
    share = SAMPLE_ROWS / cells.sizes.sum()
    chosen, within = choose_groups(levels, cells.sizes, share, np.random.default_rng(seed))
    plan = cluster.constant((cells.table, chosen, within, seed, cells.ids))
    parts = [
        cluster.task(_sample_of, each, number, plan) for number, each in enumerate(cluster.partitions(frame))
    ]
    found = [each for each in cluster.compute(parts, "Drawing a sample") if len(each[1])]
    rows, witnesses = (pd.concat(each) for each in zip(*found, strict=True))
    missed = np.zeros(len(witnesses), bool)
    for name in rows.columns.drop(cells.ids):
        if not _is_numeric(rows[name]) or rows[name].nunique() <= 2:
            unseen = ~witnesses[name].isin(rows[name]) & ~witnesses[name].duplicated()
            missed[np.flatnonzero(unseen)[: MANY_LEVELS + 1]] = True
    return _joined([rows, witnesses[missed]], frame), within


def _joined(parts: list[pd.DataFrame], frame: Any) -> pd.DataFrame:
    # Joining categories that differ between partitions loses the dtype, which says that numbers are labels.
    categories = [name for name, dtype in frame.dtypes.items() if dtype == "category"]
    return pd.concat([part for part in parts if len(part)]).astype(dict.fromkeys(categories, "category"))


def _taken(partition: pd.DataFrame, number: int, rows: Indices) -> pd.DataFrame:
    """These rows, under an index that says where each came from, for whoever finds a bad cell in it."""
    places = pd.Index(
        [f"{row} of partition {number}" for row in partition.index[rows].tolist()], dtype=object
    )
    return partition.take(rows).set_axis(places)


def _is_numeric(column: pd.Series) -> bool:
    return column.dtype.kind in "biufmM"


def _sample_of(
    partition: pd.DataFrame, number: int, plan: tuple[Any, Mask, float, int, list[Any]]
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """The sampled rows, and rows that show each column's extremes or categories, which a sample can miss."""
    table, chosen, within, seed, ids = plan
    if not len(partition):
        return partition, partition
    witnesses: list[Indices] = [np.zeros(1, np.intp)]
    with naming_partition(number):
        kept = chosen[find_cells(table, partition)]
        for name in partition.columns.drop(ids):
            column = partition[name]
            if not _is_numeric(column):
                witnesses.append(np.flatnonzero(~column.duplicated())[: MANY_LEVELS + 1])
            elif column.notna().any():
                witnesses.append(np.array([column.argmin(), column.argmax()]))
    kept &= np.random.default_rng([seed, number]).random(len(kept)) < within
    shown = np.unique(np.concatenate(witnesses))
    return _taken(partition, number, np.flatnonzero(kept)), _taken(partition, number, shown)


def fit(estimator: Any, X: Any, y: Any, sample_weight: Any, groups: Any) -> Any:
    """Tune the estimator on a sample, then solve for all rows with the penalties that it chose."""
    require_partitioned_loss(as_loss(estimator.loss))
    if groups is not None or not isinstance(estimator.cv, int | np.integer):
        raise ValueError("with a Dask frame, cv must be a number of folds, and there can be no groups")
    given = {_TARGET: y} | ({} if sample_weight is None else {_WEIGHT: sample_weight})
    if not all(cluster.is_dask(each) and each.ndim == 1 for each in given.values()):
        raise ValueError("with a Dask frame, y and sample_weight must be Dask series, such as frame['y']")
    require_columns(X, ids := estimator.id_columns())
    frame = _paired(X, given)
    cells = Cells(X, ids)
    n_rows = int(cells.sizes.sum())
    is_small = n_rows <= SAMPLE_ROWS
    if is_small:
        sample = every_row(frame)
    else:
        seed = check_random_state(estimator.random_state).randint(2**31)
        sample, within = draw_sample(frame, cells, estimator.attribute, estimator.user, seed)
    names = {key: each.name for key, each in given.items()}
    targets, weights = _targets_and_weights(sample, names)
    if not is_classifier(estimator):
        columns.as_numbers(targets)  # which names a bad cell's partition
    estimator._tune(sample.drop(columns=list(given)), targets, weights)
    if is_small:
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
    all_groups, terms, sizes = {}, {}, {}
    sampled = models.problem(chosen).terms
    for name, sampled_groups in models.groups.items():
        all_groups[name], grouping = reader.groups(sampled_groups.columns, np.arange(len(cells.sizes)))
        sizes[name] = np.bincount(grouping.index, cells.sizes)
        if name in sampled:
            terms[name] = sampled[name]._replace(
                grouping=grouping, shape=(sampled[name].shape[0], grouping.count)
            )
    classes = estimator.classes_.tolist() if is_classifier(estimator) else None
    read = _Reader(
        estimator.encoding_, estimator.has_intercept_, models.scaling, models.offset, classes, names
    )
    used = [*estimator.encoding_.names(), *cells.ids]
    source = Source(_paired(X[list(dict.fromkeys(used))], given), cells, read, models.base.n_features)
    problem = Problem.from_parts(source, terms, models.base.loss_function)
    source.require_suited(terms, problem.loss_function)
    solution = next(driver.solutions([problem], EstimatorSolution, tol=estimator.tol))

    if hasattr(estimator, "predict_interval"):
        estimator._noise = estimator._noise  # it needs the sample
        estimator._posterior = Posterior.of(models, sizes)
    del estimator._models, estimator._search
    estimator._averaging = "new groups"
    estimator.solution_ = solution
    estimator.effects_ = replace(models.effects(solution), groups=all_groups)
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
            # These are found from the training state, which the workers do not get.
            if method.__name__ == "predict_interval":
                self._noise = self._noise
            if self._averaging == "posterior":
                self._posterior = self._posterior
            light = copy.copy(self)
            for name in _TRAINING_STATE:
                vars(light).pop(name, None)
            is_label = method.__name__ == "predict" and hasattr(self, "classes_")
            example = self.classes_[:1] if is_label else np.zeros((1, len(names)))
            empty = _labelled(example, None, names).iloc[:0]
            call = cluster.constant((light, method.__name__, arguments, options, empty))
            return X.map_partitions(_predict, call, meta=empty, enforce_metadata=False)

        return cast(Method, predict)

    return decorate


def _labelled(values: np.ndarray, index: Any, names: Any) -> Any:
    frame = pd.DataFrame(values, index, list(names))
    if isinstance(values.flat[0], str):  # Dask cannot write a column of objects to Parquet
        frame = frame.astype("string")
    return frame if len(names) > 1 else frame[names[0]]


def _predict(partition: pd.DataFrame, call: tuple[Any, ...], partition_info: Any = None) -> Any:
    estimator, method, arguments, options, empty = call
    if not len(partition):
        return empty.set_axis(partition.index)
    with naming_partition(partition_info["number"]):
        values = getattr(estimator, method)(partition, *arguments, **options)
    return _labelled(values, partition.index, pd.DataFrame(empty).columns)
