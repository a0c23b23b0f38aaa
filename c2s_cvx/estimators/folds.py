"""Tuning as all estimators do it: samples of whole groups, folds, their parallel fits, and a grid walk."""

from collections.abc import Callable, Iterator, Sequence
from operator import attrgetter
from typing import Any

import numpy as np
from joblib import Parallel, delayed
from sklearn.model_selection import BaseCrossValidator, PredefinedSplit, check_cv
from sklearn.utils import check_random_state

from c2s_cvx._support.labels import encode_integers
from c2s_cvx._support.text import track
from c2s_cvx._support.validation import Array, Indices, Mask, count
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import Term
from c2s_cvx.convex.problem import Problem
from c2s_cvx.estimators.hierarchical.groups import IdReader, present
from c2s_cvx.tables.frames import require_columns, to_pandas

Split = tuple[Indices, Indices]

_LEAST_GROUPS, _LEAST_ROWS = 200, 5_000  # in any sample: they give a variance to a tenth
_ROWS_PER_SAMPLED_GROUP = 5  # smaller groups say little of their variance


def sample_rows(groupings: list[Grouping], share: float) -> Indices:
    """About this share of the rows: whole groups of a fine grouping, or a part of each if they are few."""
    n_rows = len(groupings[0].index)
    share = max(share, _LEAST_ROWS / n_rows)
    if share >= 1:
        return np.arange(n_rows)
    many = sorted((each for each in groupings if each.count > _LEAST_GROUPS), key=attrgetter("count"))
    informative = [each for each in many if each.count * _ROWS_PER_SAMPLED_GROUP <= n_rows]
    finest = max(informative or groupings, key=attrgetter("count"))
    # What a user's tasks share shows only where several of them are sampled.
    nested = [each.index for each in many if each.count < finest.count and finest.parents(each) is not None]
    generator = np.random.default_rng(0)
    chosen, within = choose_groups([*nested[-1:], finest.index], np.ones(n_rows), share, generator)
    return np.flatnonzero(chosen & (generator.random(n_rows) < within))


def choose_groups(
    levels: list[Indices], sizes: Array | Indices, share: float, generator: np.random.Generator
) -> tuple[Mask, float]:
    """Which units of these `sizes` to sample, and what part of each, to get this share of their total.

    `levels` give each unit's group, from coarse to fine. Groups are taken whole unless too few would be.
    Cutting short ones would bias the variances that labels give.
    """
    chosen, wanted = np.ones(len(sizes), bool), share * sizes.sum()
    for level in levels:
        groups, index = encode_integers(level[chosen])
        count = len(groups) * wanted / sizes[chosen].sum()
        chosen[chosen] = (generator.permutation(len(groups)) < max(count, _LEAST_GROUPS))[index]
        if count >= _LEAST_GROUPS:
            return chosen, 1.0
    return chosen, min(1.0, wanted / sizes[chosen].sum())


def subset(base: Problem, rows: Indices) -> Problem:
    """A problem without penalties on sorted rows of another."""
    if len(rows) == base.n_rows:
        return base
    terms = {name: Term(by=term.by.index[rows], features=term.features) for name, term in base.terms.items()}
    return Problem(base.X[rows], base.y[rows], terms, loss=base.loss, sample_weight=base.row_weights[rows])


def assign_folds(task: Indices, n_splits: int, random_state: Any) -> Indices:
    """Deal each task's rows to the folds in random order, carrying on from task to task."""
    shuffled = check_random_state(random_state).permutation(len(task))
    order = shuffled[np.argsort(task[shuffled], kind="stable")]
    return order.argsort() % n_splits


def dealt_folds(n_splits: int, X: Array, Y: Array, task: Indices, random_state: Any) -> list[Split]:
    """Random folds within tasks that hold the same rows in whatever order the rows and columns come.

    The columns of X and Y must be standardised, or the folds will depend on their units.
    """
    order = np.lexsort((X.sum(axis=1) + (X * X).sum(axis=1), Y.reshape(len(Y), -1).sum(axis=1)))
    return list(PredefinedSplit(assign_folds(task[order], n_splits, random_state)[order.argsort()]).split())


def given_folds(cv: Any, X: Any, y: Any, groups: Any, kept: Mask) -> list[Split]:
    """The folds of a splitter, or of a list of (train, test) pairs, as row numbers among the `kept` rows."""
    rows = np.cumsum(kept) - 1
    if groups is not None:
        groups = Grouping.of("groups", groups, len(rows)).index
    splitter = check_cv(cv)
    # A splitter warns of groups that it ignores. One that does not say is taken to use them.
    if hasattr(splitter, "get_metadata_routing") and not splitter.get_metadata_routing().consumes(
        "split", ["groups"]
    ):
        groups = None
    folds = [
        (rows[train][kept[train]], rows[test][kept[test]]) for train, test in splitter.split(X, y, groups)
    ]
    if not folds:
        raise ValueError("cv gave no folds. A generator is spent after one fit: pass a list or a splitter")
    return folds


def run_jobs(
    function: Callable[..., Any],
    argument_tuples: Sequence[tuple[Any, ...]],
    n_jobs: int | None = None,
    description: str = "",
) -> list[Any]:
    """`function(*arguments)` for each tuple, in order, on whichever joblib backend is active."""
    try:
        parallel = Parallel(n_jobs=n_jobs, return_as="generator")
    except ValueError:  # this backend hands over all results at once, so there is no progress to show
        parallel = Parallel(n_jobs=n_jobs)
    results = parallel(delayed(function)(*job) for job in argument_tuples)
    return list(track(results, len(argument_tuples), description))


def walk(
    losses_at: Callable[[range], Sequence[float]],
    steps: range,
    grid: range,
    worthwhile: float,
    flat_until: float = -np.inf,
) -> int:
    """The best step of a grid of penalties, found by widening `steps` while their best is at an end.

    `losses_at` gives the held-out loss at each of some steps, and should remember those it has found. An
    end must beat its neighbour by the share `worthwhile`. A curve can be flat where penalties are so large
    that the model has not yet appeared, so a flat one is followed up to the step `flat_until`.
    """
    while True:
        losses = np.array(losses_at(steps))
        best = int(losses.argmin())
        neighbour = losses[np.clip(best, 1, len(steps) - 2)]
        is_flat = steps[-1] < flat_until and np.ptp(losses) <= worthwhile * losses[best]
        is_clear = losses[best] < (1 - worthwhile) * neighbour and grid[0] < steps[best] < grid[-1]
        if is_clear and best == 0:
            steps = range(steps.start - 1, steps.stop)
        elif is_clear or is_flat:
            steps = range(steps.start, steps.stop + 1)
        else:
            return steps[best]


class WithinTaskKFold(BaseCrossValidator):
    """K folds that each hold about 1/K of every task's rows, whatever order the rows are in.

    A task with fewer rows than folds is simply absent from some test folds.

    Parameters
    ----------
    n_splits : int
        The number of folds.
    attribute, user : column name or position, optional
        The id columns of X, as for the estimators. With neither, the tasks come from `groups`.
    random_state : int, RandomState or None
        The seed of the folds.

    Examples
    --------
    >>> import pandas as pd
    >>> from c2s_cvx import WithinTaskKFold
    >>> X = pd.DataFrame({"reader": list("aabb")})
    >>> [X.reader[test].tolist() for _, test in WithinTaskKFold(2, user="reader").split(X)]
    [['a', 'b'], ['a', 'b']]
    """

    __metadata_request__split = {"groups": True}  # noqa: RUF012

    def __init__(
        self, n_splits: int = 5, *, attribute: Any = None, user: Any = None, random_state: Any = 0
    ) -> None:
        self.n_splits = count("n_splits", n_splits, 2)
        self.attribute = attribute
        self.user = user
        self.random_state = random_state

    def get_n_splits(self, X: Any = None, y: Any = None, groups: Any = None) -> int:
        """The number of folds."""
        return self.n_splits

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[Split]:
        """Yield the row numbers of each training set and test set."""
        frame = to_pandas(X)
        names = present(self.attribute, self.user)
        require_columns(frame, names)
        if len(frame) < self.n_splits:
            raise ValueError(f"n_splits is {self.n_splits}, but X has only {len(frame)} rows")
        if names:
            _, tasks = IdReader(frame).groups(names, np.arange(len(frame)))
        elif groups is not None:
            tasks = Grouping.of("groups", groups, len(frame))
        else:
            raise ValueError(
                "WithinTaskKFold needs the tasks: name the attribute or user column, or pass groups"
            )
        yield from PredefinedSplit(assign_folds(tasks.index, self.n_splits, self.random_state)).split()
