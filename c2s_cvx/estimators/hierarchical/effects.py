"""The fitted weights, in the user's units."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from c2s_cvx._support.validation import Array, Indices, frozen
from c2s_cvx.convex.objective import products
from c2s_cvx.convex.objective.rows import Rows
from c2s_cvx.estimators.hierarchical.groups import Groups, IdReader


class Effect(NamedTuple):
    """One term's weights, with a row for each of its groups and a column for each of its `features`."""

    features: Indices
    weights: Array


@dataclass(frozen=True, eq=False)
class Effects:
    """The groups and the weights of each term, by name. The intercept, if any, is the last feature.

    `categories` are the columns of categories that became groupings. A grouping that the model does not use
    has groups and no weights.
    """

    groups: Mapping[str, Groups]
    terms: Mapping[str, Effect]
    categories: list[Any]

    def find(self, frame: Any) -> dict[str, Indices]:
        """For each grouping, each row's group, or −1 for one not seen in fitting."""
        reader = IdReader(frame, self.categories)
        return {name: reader.find(groups) for name, groups in self.groups.items()}

    def predict(self, design: Any, found: Mapping[str, Indices]) -> Array:
        """The sum of the effects of each row's groups. An unseen group has none."""
        rows, scores = Rows(design), np.zeros(design.shape[0])
        for name, (features, weights) in self.terms.items():
            own = rows.select(None if len(features) == design.shape[1] else features)
            groups, index = np.unique(found[name], return_inverse=True)
            used = np.ascontiguousarray(weights[groups] * (groups >= 0)[:, None])
            products.add_fitted(*own.layout, frozen(index), used, None, scores, None)
        return scores

    def full(self, name: str, width: int) -> Array:
        """A term's weights with a column for every feature."""
        weights = np.zeros((len(self.groups[name].codes), width))
        if name in self.terms:
            weights[:, self.terms[name].features] = self.terms[name].weights
        return weights
