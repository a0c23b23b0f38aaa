"""The named hard cases. Each differs from an ordinary problem in one way, so a failure names its cause."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from math import inf
from typing import Any

import numpy as np

from c2s_cvx._support.validation import Array
from c2s_cvx.losses import as_loss
from c2s_cvx.prox import power_threshold
from c2s_cvx.split.problem import SplitProblem
from c2s_cvx.testing.cases.recipes import ORDINARY_FRACTION, ProblemRecipe, SplitRecipe, Tree, cell_sizes
from c2s_cvx.testing.cases.scopes import ProblemScope, Scope, SplitScope

Settings = dict[str, dict[str, Any]]  # of each case, by its name

_ORDINARY_ROWS = ((9, 7, 10), (8, 12), (7, 11, 6, 9))
_ONE_OUTER_GROUP = ((8, 6, 9, 7),)
_SMALLEST_SPLIT = 4  # rows; halves of fewer would be groups of one row
_IDLE = 10.0  # times `lambda_max`
_TUNED_FRACTION = 1e-4  # about what cross-validation picks where the signal is strong

# Where SPLIT's optimum is known, the weakest topic explains as much as the noise, which is 1. Losing it
# doubles the objective. The penalties are a tiny part of that, so every minimum with all topics is close.
_PENALTY_PER_TOPIC = 1e-5
_SPARE_ROWS = 3  # beyond the features: room for the noise


def problem_cases(
    scope: ProblemScope, limits: dict[str, Any], seed: int
) -> Iterator[tuple[str, ProblemRecipe]]:
    """The cases in scope. Some are larger than drawn problems: only sizes given in `limits` cut them."""
    ordinary = _rising(scope, ORDINARY_FRACTION, rows=_ORDINARY_ROWS, features=5)
    widths = list(map(limits.get, scope.width_switches))
    cases = _data_cases(scope) | _size_cases(len(widths)) | _strength_cases(scope) | _optional_cases(scope)
    for name, changes in cases.items():
        case = ordinary | changes
        case["rows"] = _reshaped(case["rows"], widths, limits.get("max_rows", inf))
        case["features"] = min(case["features"], limits.get("max_features", inf))
        yield name, scope.recipe(outputs=scope.max_outputs, seed=seed, **case)


def _reshaped(tree: Tree, widths: list[int | None], max_rows: Any) -> Tree:
    """The tree within these limits, its levels merged or its cells halved until each width has a level."""
    sizes = tuple(cell_sizes(tree).values())
    if not widths:
        return min(sum(sizes), max_rows)
    if isinstance(tree, int):
        tree = (tree // 2, tree - tree // 2) if tree >= _SMALLEST_SPLIT else sizes
    elif len(widths) == 1:
        tree = sizes
    return tuple(_reshaped(branch, widths[1:], max_rows) for branch in tree[: widths[0]])


def _rising(
    scope: ProblemScope, first: float, ratio: float = 2.0, own: Any = (), **others: Any
) -> dict[str, Any]:
    """A case whose fractions rise from one penalised term to the next, but for terms that have their `own`.

    Equal fractions leave some terms idle.
    """
    steps = np.cumsum([bool(term.penalty) for term in scope.model.terms]) - 1
    rising = first * ratio ** (2 * steps.clip(0) / max(steps[-1], 2))  # twice in all, at most
    fractions = map(dict(own).get, (term.name for term in scope.model.terms), rising.tolist())
    return {"fractions": tuple(each and max(each, scope.min_fraction) for each in fractions), **others}


def _data_cases(scope: Scope) -> Settings:
    loss = as_loss(scope.loss)
    cases: Settings = {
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
        cases |= {
            "uneven weights": {"weights": "uneven"},
            "whole-number weights": {"weights": "counts"},
            "some weights zero": {"weights": "some zero"},
        }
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


def _size_cases(depth: int) -> Settings:
    cases: Settings = {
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
            "one outer group": {"rows": _ONE_OUTER_GROUP},
            "one inner group in each outer one": {"rows": ((8,), (6,), (9,))},
            "many outer groups": {"features": 3, "rows": ((5, 4),) * 13},
        }
    return cases


def _strength_cases(scope: ProblemScope) -> Settings:
    penalised = [term.name for term in scope.model.terms if term.penalty]
    rising = partial(_rising, scope)
    with_own = partial(rising, 0.05, 2.0)
    cases: Settings = {}
    if len(penalised) > 1:
        cases = {"falling penalties": rising(0.12, 0.5), "equal penalties": rising(0.06, 1)}
        for name in penalised:
            cases[f"only {name} in use"] = rising(_IDLE, 1, {name: 0.1})
            cases[f"{name} idle"] = with_own({name: _IDLE})
            if scope.model.levels:  # terms that then overlap fully compete by their strengths alone
                cases[f"one outer group, {name} cheap"] = with_own({name: 0.02}, rows=_ONE_OUTER_GROUP)
    orders = scope.condition_orders
    cases |= {
        "strong penalties": rising(0.4, 1.3),
        "weak penalties": rising(1e-3),
        "weak penalties, correlated columns": rising(
            1e-3, design="correlated" if orders else "gaussian", orders=orders / 3
        ),
        "strong signal, tuned penalties": rising(_TUNED_FRACTION, targets="strong"),
        "strong signal, the weakest penalties": rising(scope.min_fraction, targets="strong"),
        "the weakest penalties": rising(scope.min_fraction),
    }
    if not penalised:
        return cases
    for name, fraction in (("just below", 0.98), ("at", 1.0), ("above", 1.001)):
        cases[f"{name} lambda_max"] = rising(fraction, 1)
    for value in [0] * scope.zero_lambdas + [inf] * scope.infinite_lambdas:
        cases |= {f"{name} at strength {value}": with_own({name: value}) for name in penalised}
        if len(penalised) > 1:
            cases[f"every strength {value}"] = rising(value)
    if scope.zero_lambdas and orders:
        for name in penalised:
            cases[f"{name} at strength 0, dependent columns"] = with_own({name: 0}, design="paired columns")
    if scope.zero_lambdas and scope.exact_fits:
        cases["no noise and no penalty"] = rising(0, targets="noiseless")
    return cases


def _optional_cases(scope: ProblemScope) -> Settings:
    cases: Settings = {}
    if scope.awkward_labels and scope.model.levels:
        cases = {
            "shuffled rows": {"labels": "shuffled"},
            "gapped ids": {"labels": "gapped"},
            "text ids": {"labels": "text"},
        }
    if scope.extensions:
        cases |= {
            f"{kind} on {name}": {"extensions": ((name, kind),)} for name, kind in scope.model.extensions
        }
        cases["all scales and ridges"] = {"extensions": scope.model.extensions}
    return cases


def split_cases(scope: SplitScope, limits: dict[str, Any], seed: int) -> Iterator[tuple[str, Any]]:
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
        rows: Any = _reshaped(recipe.rows, [limits.get("max_tasks")], limits.get("max_rows", inf))
        topics = min(recipe.topics, limits.get("max_topics", inf))
        yield name, replace(recipe, view_sizes=views, rows=rows, topics=topics)
    yield from known_optimum_cases(scope, limits, seed)


class KnownOptimum:
    """A planted SPLIT model whose global `optimum` has a closed form. Each topic needs a feature and a task.

    Each X_t / V has orthonormal columns, so the loss is a constant plus ‖Θ − Θ*‖². A topic w·hᵀ costs at
    least c·(‖w‖₂‖h‖₂)^e, with e = 1 / (1/p + 1/q + 1/2), and all topics together at least c·Σ σ(Θ)^e
    (Rotfel'd's inequality). Thresholding the singular values of Θ* minimises that bound. It is attained
    here, because each left singular vector of Θ* is a single feature.
    """

    def __init__(self, seed: int, views: tuple[int, ...], tasks: int, topics: int, p: int, q: int) -> None:
        random = np.random.default_rng(seed)
        features = sum(views)
        singular_values = np.linspace(1, 2, topics)
        exponents = np.array([p, q, 2])
        power = 1 / sum(1 / exponents)  # e
        kept = power_threshold(singular_values, _PENALTY_PER_TOPIC / 2, power)
        self.optimum = 1 + float(sum((singular_values - kept) ** 2 + _PENALTY_PER_TOPIC * kept**power))

        def orthonormal(*shape: int) -> Array:
            return np.linalg.qr(random.standard_normal(shape)).Q

        # The last column of each task's basis is the direction of its noise.
        Theta = np.zeros((tasks, features + 1))
        used = random.choice(features, topics, replace=False)
        Theta[:, used] = singular_values * orthonormal(tasks, topics)
        Theta[:, -1] = tasks**-0.5
        bases = orthonormal(tasks, features + _SPARE_ROWS, features + 1)
        Xs = list(len(views) * bases[..., :-1])
        ys = list(np.vecdot(bases, Theta[:, None]))
        lambda1, lambda2, eta = _PENALTY_PER_TOPIC * power / exponents  # p·λ1 = q·λ2 = 2η = c·e
        self.build = partial(SplitProblem, Xs, ys, views, topics, lambda1, lambda2, eta, p, q)


def known_optimum_cases(
    scope: SplitScope, limits: dict[str, Any], seed: int
) -> Iterator[tuple[str, KnownOptimum]]:
    """The cases in scope on which a poor local minimum fails."""
    most = [limits.get(f"max_{name}", inf) for name in ("features", "rows", "views", "tasks", "topics")]
    for p, q in scope.exponents if as_loss(scope.loss).quadratic else ():
        for views, tasks, topics in (((2,), 2, 2), ((2, 2), 4, 3), ((2, 1, 3), 6, 4)):
            if np.less_equal([sum(views), sum(views) + _SPARE_ROWS, len(views), tasks, topics], most).all():
                yield (
                    f"a known optimum of {topics} topics, p = {p}, q = {q}",
                    KnownOptimum(seed, views, tasks, topics, p, q),
                )
