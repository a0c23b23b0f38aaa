"""The arguments of a `HierarchicalProblem`, checked and turned into its three terms."""

from collections.abc import Sequence
from typing import Any

from c2s_cvx._support.validation import number, require_size
from c2s_cvx.convex.objective.declaration import checked_ridge, checked_scales
from c2s_cvx.convex.objective.grouping import Grouping
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.penalties import L1, FeatureL2, GroupL2


def checked_lambdas(values: Any) -> tuple[float, float, float]:
    """Three strengths, each of which may be 0 or infinite."""
    try:
        common, attribute, user = values
    except (TypeError, ValueError):
        raise ValueError(f"lambdas must be three numbers, for theta, P and U, not {values!r}") from None
    return (
        number("lambdas[0]", common, zero=True, infinite=True),
        number("lambdas[1]", attribute, zero=True, infinite=True),
        number("lambdas[2]", user, zero=True, infinite=True),
    )


def three_groupings(attribute: Any, user: Any, n_rows: int) -> tuple[Grouping, Grouping, Grouping]:
    """All rows, the attributes and the tasks."""
    attributes = Grouping.of("attribute", attribute, n_rows)
    return Grouping.whole(n_rows), attributes, attributes.split(Grouping.of("user", user, n_rows))


def three_terms(
    n_features: int,
    groupings: Sequence[Grouping],
    lambdas: Any,
    feature_scales: Any,
    user_ridge: Any,
    attribute_ridge: Any,
) -> dict[str, BoundTerm]:
    """The terms "theta", "P" and "U"."""
    whole, attributes, tasks = groupings
    common, attribute, user = checked_lambdas(lambdas)
    attribute_ridge = checked_ridge("attribute_ridge", attribute_ridge, n_features)
    user_ridge = number("user_ridge", user_ridge, zero=True)
    scales = checked_scales("feature_scales", feature_scales, n_features)
    P_shape, U_shape = (n_features, attributes.count), (n_features, tasks.count)
    require_size("U", U_shape)
    return {
        "theta": BoundTerm(whole, (n_features, 1), L1(common), common),
        "P": BoundTerm(attributes, P_shape, FeatureL2(attribute), attribute, None, attribute_ridge),
        "U": BoundTerm(tasks, U_shape, GroupL2(user), user, None, user_ridge, scales),
    }
