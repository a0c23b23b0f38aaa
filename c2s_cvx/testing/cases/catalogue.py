"""The named hard cases. Each differs from an ordinary problem in one way, so a failure names its cause."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, SplitRecipe
from c2s_cvx.testing.cases.scopes import HierarchicalScope, Scope, SplitScope

Changes = dict[str, dict[str, Any]]


def _data_cases(scope: Scope) -> Changes:
    cases: Changes = {
        "ordinary": {},
        "integer features": {"design": "integers"},
        "sparse features": {"design": "sparse"},
        "positive features": {"design": "positive"},
    }
    if scope.loss == "squared":
        cases |= {
            "targets of -1 and +1": {"targets": "signs"},
            "no noise": {"targets": "noiseless"},
            "an outlier": {"targets": "outlier"},
            "y far from centred": {"targets": "offset"},
            "y zero in one task": {"targets": "zero task"},
            "y all zero": {"targets": "zero"},
        }
    if orders := scope.condition_orders:
        cases |= {
            "correlated columns": {"design": "correlated", "orders": orders / 3},
            "nearly collinear columns": {"design": "correlated", "orders": orders},
            "columns on different scales": {"design": "scaled columns", "orders": orders},
            "tasks on different scales": {"design": "scaled tasks", "orders": orders},
            "columns far from centred": {"design": "offset", "orders": orders / 2},
            "a duplicate column": {"design": "duplicate column"},
            "a constant column": {"design": "constant column"},
            "an all-zero column": {"design": "zero column"},
            "X zero in one task": {"design": "zero task"},
        }
    if units := scope.unit_orders:
        cases |= {"tiny X": {"x_unit": -units}, "huge X": {"x_unit": units}}
    if units and scope.loss == "squared":
        cases |= {
            "tiny y": {"y_unit": -units},
            "huge y": {"y_unit": units},
            "tiny X and y": {"x_unit": -units, "y_unit": -units},
            "huge X and y": {"x_unit": units, "y_unit": units},
            "tiny coefficients": {"x_unit": units, "y_unit": -units},
            "huge coefficients": {"x_unit": -units, "y_unit": units},
        }
    return cases


def _hierarchical_structure(scope: HierarchicalScope) -> Changes:
    least = scope.min_fraction
    cases: Changes = {
        "tasks of equal size": {"rows": ((8, 8, 8),) * 3},
        "one attribute": {"rows": ((8, 6, 9, 7),), "fractions": (0.05, 0.04, 0.15)},
        "one attribute, theta in use": {"rows": ((8, 6, 9, 7),), "fractions": (0.04, 0.08, 0.15)},
        "one user per attribute": {"rows": ((8,), (6,), (9,))},
        "one task": {"rows": ((12,),)},
        "one feature": {"features": 1},
        "one row": {"rows": ((1,),)},
        "some one-row tasks": {"rows": ((1, 7, 1), (6, 1), (1, 1, 8))},
        "only one-row tasks": {"rows": ((1,) * 4,) * 3},
        "P and U square": {"features": 3, "rows": ((8,), (6,), (9,)), "fractions": (0.03, 0.06, 0.06)},
        "tasks with fewer rows than features": {"features": 8, "rows": ((3, 2, 4), (5, 3))},
        "more features than rows": {"features": 40, "rows": ((5, 7), (6, 4, 8))},
        "many features": {"features": 70, "rows": ((40, 35), (45,))},
        "many attributes": {"features": 3, "rows": ((5, 4),) * 13},
        "many users": {"features": 2, "rows": ((3, 2) * 70, (2, 4) * 65)},
        "one very long task": {"features": 3, "rows": ((1100, 6), (3, 40))},
        "only theta in use": {"fractions": (0.1, 10, 10)},
        "only P in use": {"fractions": (10, 0.1, 10)},
        "only U in use": {"fractions": (10, 10, 0.1)},
        "theta idle": {"fractions": (10, 0.1, 0.2)},
        "P idle": {"fractions": (0.05, 10, 0.2)},
        "U idle": {"fractions": (0.05, 0.1, 10)},
        "strong penalties": {"fractions": (0.4, 0.5, 0.7)},
        "weak penalties": {"fractions": (least, 2 * least, 4 * least)},
        "weak penalties, correlated columns": {
            "fractions": (least, 2 * least, 4 * least),
            "design": "correlated" if scope.condition_orders else "gaussian",
            "orders": scope.condition_orders / 3,
        },
        "just below lambda_max": {"fractions": (0.98, 0.98, 0.98)},
        "at lambda_max": {"fractions": (1, 1, 1)},
        "above lambda_max": {"fractions": (1.001, 1.001, 1.001)},
    }
    for value, wanted in ((0, scope.zero_lambdas), (inf, scope.infinite_lambdas)):
        if wanted:
            cases[f"lambdas[0] = {value}"] = {"fractions": (value, 0.1, 0.2)}
            cases[f"lambdas[1] = {value}"] = {"fractions": (0.05, value, 0.2)}
            cases[f"lambdas[2] = {value}"] = {"fractions": (0.05, 0.1, value)}
            cases[f"every lambda {value}"] = {"fractions": (value,) * 3}
    if scope.awkward_labels:
        cases["shuffled rows"] = {"labels": "shuffled"}
        cases["gapped ids"] = {"labels": "gapped"}
        cases["text ids"] = {"labels": "text"}
    if scope.sample_weights:
        cases["uneven weights"] = {"weights": "uneven"}
        cases["whole-number weights"] = {"weights": "counts"}
        cases["some weights zero"] = {"weights": "some zero"}
    if scope.extensions:
        each = {
            "feature scales": "scales",
            "a user ridge": "user_ridge",
            "an attribute ridge": "attribute_ridge",
        }
        cases |= {name: {field: True} for name, field in each.items()}
        cases["scales and both ridges"] = dict.fromkeys(each.values(), True)
    return cases


def hierarchical_cases(
    scope: HierarchicalScope, limits: dict[str, Any], seed: int
) -> Iterator[tuple[str, HierarchicalRecipe]]:
    """The cases in scope. Some are larger than drawn problems: only sizes given in `limits` cut them."""
    ordinary = HierarchicalRecipe(
        seed=seed, loss=scope.loss, features=5, rows=((9, 7, 10), (8, 12), (7, 11, 6, 9))
    )
    for name, changes in (_data_cases(scope) | _hierarchical_structure(scope)).items():
        recipe = replace(ordinary, **changes)
        rows = tuple(
            tuple(min(size, limits.get("max_rows", size)) for size in users[: limits.get("max_users")])
            for users in recipe.rows[: limits.get("max_attributes")]
        )
        fractions: Any = tuple(
            fraction and max(fraction, scope.min_fraction) for fraction in recipe.fractions
        )
        features = min(recipe.features, limits.get("max_features", recipe.features))
        yield name, replace(recipe, rows=rows, features=features, fractions=fractions)


def split_cases(scope: SplitScope, limits: dict[str, Any], seed: int) -> Iterator[tuple[str, SplitRecipe]]:
    """Like `hierarchical_cases`."""
    ordinary = SplitRecipe(seed=seed, loss=scope.loss, rows=(12, 9, 10), exponents=scope.exponents[0])
    cases = _data_cases(scope) | {f"p = {p}, q = {q}": {"exponents": (p, q)} for p, q in scope.exponents[1:]}
    cases |= {
        "one view": {"view_sizes": (4,)},
        "views of one feature": {"view_sizes": (1, 1, 1)},
        "views of very different sizes": {"view_sizes": (1, 9, 2)},
        "one topic": {"topics": 1},
        "more topics than tasks": {"topics": 4},
        "one task": {"rows": (12,)},
        "some one-row tasks": {"rows": (1, 12, 1)},
        "more features than rows": {"view_sizes": (8, 7), "rows": (4, 5, 3)},
        "many tasks": {"rows": (6, 8) * 6},
        "weak penalties": {"fraction": 0.003},
        "strong penalties": {"fraction": 0.2},
        "penalties that leave only zero": {"fraction": 100.0},
    }
    if scope.shared_designs:
        cases["one X for all tasks"] = {"shared": True}
    for name, changes in cases.items():
        recipe = replace(ordinary, **changes)
        views = recipe.view_sizes[: limits.get("max_views")][: limits.get("max_features")]
        if sum(views) > limits.get("max_features", inf):
            views = tuple(min(size, limits["max_features"] // len(views)) for size in views)
        rows = tuple(
            min(size, limits.get("max_rows", size)) for size in recipe.rows[: limits.get("max_tasks")]
        )
        topics = min(recipe.topics, limits.get("max_topics", recipe.topics))
        yield name, replace(recipe, view_sizes=views, rows=rows, topics=topics)
