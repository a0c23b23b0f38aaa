"""The named hard cases. Each differs from an ordinary problem in one way, so a failure names its cause."""

from collections.abc import Iterator
from dataclasses import replace
from math import inf
from typing import Any

from c2s_cvx.losses import as_loss
from c2s_cvx.testing.cases import layouts
from c2s_cvx.testing.cases.known_optima import KnownOptimumRecipe
from c2s_cvx.testing.cases.recipes import ORDINARY_FRACTION, ProblemRecipe, SplitRecipe
from c2s_cvx.testing.cases.scopes import ProblemScope, Scope, SplitScope

Changes = dict[str, dict[str, Any]]

_ORDINARY_ROWS = ((9, 7, 10), (8, 12), (7, 11, 6, 9))
_IDLE = 10.0  # times `lambda_max`
_TUNED_FRACTION = 1e-4  # about what cross-validation picks where the signal is strong


def problem_cases(
    scope: ProblemScope, limits: dict[str, Any], seed: int
) -> Iterator[tuple[str, ProblemRecipe]]:
    """The cases in scope. Some are larger than drawn problems: only sizes given in `limits` cut them."""
    depth, widths = len(scope.model.levels), [limits.get(name) for name in scope.width_switches]
    ordinary = {"features": 5, "rows": _ORDINARY_ROWS, "fractions": _rising(scope, ORDINARY_FRACTION)}
    cases = _data_cases(scope) | _size_cases(depth) | _strength_cases(scope) | _optional_cases(scope)
    for name, changes in cases.items():
        settings: dict[str, Any] = ordinary | changes
        settings["rows"] = layouts.pruned(
            layouts.at_depth(settings["rows"], depth), widths, limits.get("max_rows")
        )
        settings["fractions"] = tuple(
            each and max(each, scope.min_fraction) for each in settings["fractions"]
        )
        settings["features"] = min(settings["features"], limits.get("max_features", inf))
        yield (
            name,
            scope.recipe(
                model=scope.model, seed=seed, loss=scope.loss, exact_fits=scope.exact_fits, **settings
            ),
        )


def _rising(scope: ProblemScope, first: float, ratio: float = 2.0) -> tuple[float, ...]:
    """Fractions that rise from one penalised term to the next. Equal ones leave some terms idle."""
    penalised = [term.name for term in scope.model.terms if term.penalty]
    steps = {name: place * min(1, 2 / len(penalised[1:] or [0])) for place, name in enumerate(penalised)}
    return tuple(first * ratio ** steps.get(term.name, 0) for term in scope.model.terms)


def _data_cases(scope: Scope) -> Changes:
    loss = as_loss(scope.loss)
    cases: Changes = {
        "ordinary": {},
        "integer features": {"design": "integers"},
        "sparse features": {"design": "sparse"},
        "positive features": {"design": "positive"},
    }
    if not loss.binary:
        cases |= {
            "no noise": {"targets": "noiseless"},
            "an outlier": {"targets": "outlier"},
            "y far from centred": {"targets": "offset"},
            "y zero in one group": {"targets": "zero task"},
        }
    if loss.of_residual:
        cases["targets of -1 and +1"] = {"targets": "signs"}
    if scope.exact_fits and not loss.binary:
        cases["y fitted by zero"] = {"targets": "zero"}
    if scope.sample_weights:
        cases["uneven weights"] = {"weights": "uneven"}
        cases["whole-number weights"] = {"weights": "counts"}
        cases["some weights zero"] = {"weights": "some zero"}
    if orders := scope.condition_orders:
        cases |= {
            "correlated columns": {"design": "correlated", "orders": orders / 3},
            "nearly collinear columns": {"design": "correlated", "orders": orders},
            "columns on different scales": {"design": "scaled columns", "orders": orders},
            "groups on different scales": {"design": "scaled tasks", "orders": orders},
            "columns far from centred": {"design": "offset", "orders": orders / 2},
            "a duplicate column": {"design": "duplicate column"},
            "a constant column": {"design": "constant column"},
            "an all-zero column": {"design": "zero column"},
            "X zero in one group": {"design": "zero task"},
        }
    if units := scope.unit_orders:
        cases |= {"tiny X": {"x_unit": -units}, "huge X": {"x_unit": units}}
    if units and loss.of_residual:
        cases |= {
            "tiny y": {"y_unit": -units},
            "huge y": {"y_unit": units},
            "tiny X and y": {"x_unit": -units, "y_unit": -units},
            "huge X and y": {"x_unit": units, "y_unit": units},
            "tiny coefficients": {"x_unit": units, "y_unit": -units},
            "huge coefficients": {"x_unit": -units, "y_unit": units},
        }
    return cases


def _size_cases(depth: int) -> Changes:
    cases: Changes = {
        "one feature": {"features": 1},
        "one row": {"rows": ((1,),)},
        "as many rows as features": {"rows": ((5,),)},
        "more features than rows": {"features": 40, "rows": ((5, 7), (6, 4, 8))},
        "many features": {"features": 70, "rows": ((40, 35), (45,))},
        "many rows": {"features": 3, "rows": ((1100, 6), (3, 40))},
    }
    if depth >= 1:
        cases |= {
            "groups of equal size": {"rows": ((8, 8, 8),) * 3},
            "one group": {"rows": ((12,),)},
            "some one-row groups": {"rows": ((1, 7, 1), (6, 1), (1, 1, 8))},
            "only one-row groups": {"rows": ((1,) * 4,) * 3},
            "as many groups as features": {"features": 3, "rows": ((8,), (6,), (9,))},
            "groups with fewer rows than features": {"features": 8, "rows": ((3, 2, 4), (5, 3))},
            "many groups": {"features": 2, "rows": ((3, 2) * 70, (2, 4) * 65)},
        }
    if depth >= 2:
        cases |= {
            "one outer group": {"rows": ((8, 6, 9, 7),)},
            "one inner group in each outer one": {"rows": ((8,), (6,), (9,))},
            "many outer groups": {"features": 3, "rows": ((5, 4),) * 13},
        }
    return cases


def _strength_cases(scope: ProblemScope) -> Changes:
    names = [term.name for term in scope.model.terms]
    penalised = [term.name for term in scope.model.terms if term.penalty]
    moderate, weakest = _rising(scope, 0.05), _rising(scope, scope.min_fraction)

    def with_one(name: str, fraction: float, others: tuple[float, ...] = moderate) -> dict[str, Any]:
        pairs = zip(names, others, strict=True)
        return {"fractions": tuple(fraction if each == name else other for each, other in pairs)}

    cases: Changes = {}
    if len(penalised) > 1:
        cases["falling penalties"] = {"fractions": _rising(scope, 0.12, 0.5)}
        cases["equal penalties"] = {"fractions": _rising(scope, 0.06, 1.0)}
        for name in penalised:
            cases[f"only {name} in use"] = with_one(name, 0.1, (_IDLE,) * len(names))
            cases[f"{name} idle"] = with_one(name, _IDLE)
            if scope.model.levels:  # terms that then overlap fully compete by their strengths alone
                cases[f"one outer group, {name} cheap"] = with_one(name, 0.02) | {"rows": ((8, 6, 9, 7),)}
    correlated = (
        {"design": "correlated", "orders": scope.condition_orders / 3} if scope.condition_orders else {}
    )
    cases |= {
        "strong penalties": {"fractions": _rising(scope, 0.4, 1.3)},
        "weak penalties": {"fractions": _rising(scope, 1e-3)},
        "weak penalties, correlated columns": {"fractions": _rising(scope, 1e-3), **correlated},
        "strong signal, tuned penalties": {"fractions": _rising(scope, _TUNED_FRACTION), "targets": "strong"},
        "strong signal, the weakest penalties": {"fractions": weakest, "targets": "strong"},
        "the weakest penalties": {"fractions": weakest},
    }
    if not penalised:
        return cases
    for name, fraction in (("just below", 0.98), ("at", 1.0), ("above", 1.001)):
        cases[f"{name} lambda_max"] = {"fractions": (fraction,) * len(names)}
    for value, wanted in ((0, scope.zero_lambdas), (inf, scope.infinite_lambdas)):
        if wanted:
            cases |= {f"{name} at strength {value}": with_one(name, value) for name in penalised}
        if wanted and len(penalised) > 1:
            cases[f"every strength {value}"] = {"fractions": (value,) * len(names)}
    if scope.exact_fits and scope.zero_lambdas:
        cases["no noise and no penalty"] = {"fractions": (0,) * len(names), "targets": "noiseless"}
    return cases


def _optional_cases(scope: ProblemScope) -> Changes:
    cases: Changes = {}
    if scope.awkward_labels and scope.model.levels:
        cases["shuffled rows"] = {"labels": "shuffled"}
        cases["gapped ids"] = {"labels": "gapped"}
        cases["text ids"] = {"labels": "text"}
    if scope.extensions:
        cases |= {
            f"{kind} on {name}": {"extensions": ((name, kind),)} for name, kind in scope.model.extensions
        }
        cases["all scales and ridges"] = {"extensions": scope.model.extensions}
    return cases


def split_cases(scope: SplitScope, limits: dict[str, Any], seed: int) -> Iterator[tuple[str, SplitRecipe]]:
    """Like `problem_cases`."""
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


def known_optimum_cases(
    scope: SplitScope, limits: dict[str, Any], seed: int
) -> Iterator[tuple[str, KnownOptimumRecipe]]:
    """The cases in scope on which a poor local minimum fails."""
    if not as_loss(scope.loss).quadratic:
        return
    for p, q in scope.exponents:
        for view_sizes, tasks, topics in (((2,), 2, 2), ((2, 2), 4, 3), ((2, 1, 3), 6, 4)):
            recipe = KnownOptimumRecipe(
                seed=seed, view_sizes=view_sizes, tasks=tasks, topics=topics, exponents=(p, q)
            )
            sizes = {"features": sum(view_sizes), "views": len(view_sizes), "tasks": tasks, "topics": topics}
            if all(
                size <= limits.get(f"max_{name}", inf)
                for name, size in (sizes | {"rows": recipe.rows}).items()
            ):
                yield f"a known optimum of {topics} topics, p = {p}, q = {q}", recipe
