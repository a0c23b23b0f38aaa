"""Cross-validation within tasks."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd
from sklearn.model_selection import BaseCrossValidator
from sklearn.utils import check_random_state

from c2s_cvx._support.labels import encode
from c2s_cvx._support.validation import Indices, count, require_length
from c2s_cvx.estimators import columns
from c2s_cvx.estimators.encoding import require_columns


def assign_folds(task: Indices, n_splits: int, random_state: Any) -> Indices:
    """Deal each task's rows to the folds in random order, carrying on from task to task."""
    shuffled = check_random_state(random_state).permutation(len(task))
    fold = np.empty(len(task), np.intp)
    fold[shuffled[np.argsort(task[shuffled], kind="stable")]] = np.arange(len(task)) % n_splits
    return fold


class WithinTaskKFold(BaseCrossValidator):
    """K folds that each hold about 1/K of every task's rows, whatever order the rows are in.

    `attribute` and `user` name columns of X, as for the estimators. With neither, tasks come from `groups`.
    A task with fewer rows than folds is simply absent from some test folds.
    """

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

    def split(self, X: Any, y: Any = None, groups: Any = None) -> Iterator[tuple[Indices, Indices]]:
        """Yield the row numbers of each training set and test set."""
        frame, names = pd.DataFrame(X), [name for name in (self.attribute, self.user) if name is not None]
        require_columns(frame, names)
        if len(frame) < self.n_splits:
            raise ValueError(f"n_splits is {self.n_splits}, but X has only {len(frame)} rows")
        if not names and groups is None:
            raise ValueError(
                "WithinTaskKFold needs the tasks: name the attribute or user column, or pass groups"
            )
        task = np.zeros(len(frame), np.intp) if names else encode("groups", groups)[1]
        require_length("groups", task, len(frame))
        for name in names:
            labels, codes = columns.as_labels(frame[name], ids=True)
            task = task * len(labels) + codes
        fold = assign_folds(task, self.n_splits, self.random_state)
        for index in range(self.n_splits):
            yield np.flatnonzero(fold != index), np.flatnonzero(fold == index)
