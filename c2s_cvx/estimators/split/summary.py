"""What a fitted SPLIT model says about its views, topics and tasks."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from c2s_cvx._support.text import printed_table
from c2s_cvx._support.validation import Array

_LEADING_FEATURES = 3
_PRINTED_ROWS = 20  # of each table, so that a summary fits a screen or two


@dataclass(frozen=True, eq=False, repr=False)
class SplitSummary:
    """Which topic uses which view, and which task which topic. Topics out of use are left out.

    Attributes
    ----------
    views : DataFrame
        Each view's number of features, how many are in use, and its share of each topic's squared weights.
    tasks : DataFrame
        Each task's loading on each topic, with the topic's standardised weights at length 1.
    topics : DataFrame
        Each topic's strength, the length of its loadings, and its leading features.
    """

    heading: str
    views: pd.DataFrame
    tasks: pd.DataFrame
    topics: pd.DataFrame

    def __repr__(self) -> str:
        if self.topics.empty:
            return f"{self.heading}\n\nNo topic is in use: every prediction is a constant."
        tables = (
            printed_table(each, _PRINTED_ROWS, digits=3) for each in (self.views, self.tasks, self.topics)
        )
        return "\n\n".join([self.heading, *tables])


def summarise(
    heading: str, W: Array, H: Array, view_sizes: dict[str, int], features: list[str], tasks: list[str]
) -> SplitSummary:
    """The tables for W, with a row per feature, and H."""
    lengths = np.linalg.norm(W, axis=0)
    strengths = lengths * np.linalg.norm(H, axis=1)
    order = np.argsort(-strengths)[: np.count_nonzero(strengths)]
    W = W[:, order] / lengths[order]
    H = H[order] * lengths[order, None]
    names = [f"topic {k}" for k in order]
    starts = np.cumsum([0, *view_sizes.values()])[:-1]
    views = pd.DataFrame(np.add.reduceat(np.square(W), starts), pd.Index(view_sizes, name="view"), names)
    views.insert(0, "features", list(view_sizes.values()))
    views.insert(1, "in use", np.add.reduceat(W.any(axis=1), starts, dtype=int))
    leading = [
        ", ".join(features[j] for j in np.argsort(-np.abs(w))[:_LEADING_FEATURES] if w[j]) for w in W.T
    ]
    topics = pd.DataFrame(
        {"strength": strengths[order], "leading features": leading}, pd.Index(names, name="topic")
    )
    return SplitSummary(heading, views, pd.DataFrame(H.T, pd.Index(tasks, name="task"), names), topics)
