"""`c2s-cvx fit`: from a table to a model file."""

from contextlib import ExitStack
from dataclasses import dataclass
from fnmatch import fnmatchcase
from functools import partial
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Argument, Option

from c2s_cvx.cli import options
from c2s_cvx.cli.options import given, names, refuse
from c2s_cvx.cli.output import CERTIFICATE, CERTIFIED, conclude, fields_of


@dataclass
class Learning:
    """What both families of estimators take."""

    kind: Annotated[
        Literal["regressor", "classifier", "ranker"] | None,
        Option(help="By default a ranker for pairs, a classifier for two values."),
    ] = None
    loss: Annotated[
        str | None, Option(help="squared, huber or poisson; for labels and pairs, logistic or squared.")
    ] = None
    model: Annotated[str, Option(help="auto, paper or scaled; or split, for several targets.")] = "auto"
    intercept: Annotated[
        bool | None,
        Option(help="For a ranker, an advantage for coming first. By default all others have one."),
    ] = None
    scaling: Annotated[Literal["standard", "none"], Option(help="Of the features.")] = "standard"
    folds: Annotated[int | None, Option(min=2, help="Cross-validation folds: 5, or 3 for split.")] = None
    seed: Annotated[int, Option(min=0, help="The seed of the folds.")] = 0
    jobs: Annotated[int | None, Option(help="Folds fitted at once.")] = None
    tol: options.Tolerance = 1e-8


@dataclass
class Hierarchy:
    """What only the hierarchical estimators take."""

    group_by: Annotated[
        list[str] | None,
        Option(help="Further groupings, after spaces. shop,week is one grouping, by both columns."),
    ] = None
    exposure: Annotated[str | None, Option(help="With --loss poisson, the column of exposures.")] = None
    lambdas: options.Lambdas = None
    scheduler: options.Scheduler = None


@dataclass
class PairOptions:
    """What only the ranker takes."""

    first: Annotated[str | None, Option(help="The column of each pair's first item.")] = None
    second: Annotated[str | None, Option(help="The column of each pair's second item.")] = None
    items: Annotated[
        Path | None, Option(help="A table of the items' features; its first column names them.")
    ] = None
    zero: Annotated[
        str | None, Option(help="loss or tie: what 0 means where pairs are labelled 0 and 1 alone.")
    ] = None


def fit(
    file: Annotated[
        Path, Argument(help="A table with a row per rating, label or pair, or a folder of Parquet files.")
    ],
    out: Annotated[Path, Option(help="The model file to write, ending in .npz.")],
    roles: options.Roles,
    learning: Learning,
    hierarchy: Hierarchy,
    pairs: PairOptions,
    reading: options.Reading,
    shape: options.SplitShape,
    view: Annotated[
        list[str] | None,
        Option(metavar="NAME=COLUMNS", help="SPLIT's views, after spaces, such as size=w,h hue=hue_*."),
    ] = None,
    penalty: Annotated[float | None, Option(help="SPLIT's combined penalty.")] = None,
    as_json: options.Json = False,
) -> None:
    """Fit a model to a table and save it. The penalties are chosen for you."""
    from c2s_cvx.estimators import storage

    storage.require_model_path(out)
    options.require_writable(out, file, pairs.items)
    parameters = given(
        loss=learning.loss,
        fit_intercept=learning.intercept,
        cv=learning.folds,
        random_state=learning.seed,
        n_jobs=learning.jobs,
        tol=learning.tol,
    )
    if learning.model == "split":
        refuse(
            "to --model split",
            attribute=roles.attribute,
            user=roles.user,
            kind=learning.kind == "ranker",
            **vars(hierarchy),
            **vars(pairs),
        )
        parameters |= given(**shape.parameters(), penalty=penalty, standardize=learning.scaling != "none")
        estimator, facts = _fit_split(file, reading, roles, view or [], learning.kind, parameters)
    else:
        refuse("without --model split", view=view, penalty=penalty, **vars(shape))
        parameters |= {
            "model": learning.model,
            "scaling": None if learning.scaling == "none" else learning.scaling,
        }
        estimator, facts = _fit_hierarchical(
            file, reading, roles, hierarchy, pairs, learning.kind, parameters
        )
    storage.save_model(out, estimator)
    solution = estimator.solution_
    report: Any
    if as_json:
        report = facts | {"features": estimator.feature_labels_} | fields_of(solution, *CERTIFICATE)
    else:
        proof = f"Status {solution.status}, with a relative gap of {solution.relative_gap:.2g}"
        summary = proof if facts.get("partitioned") else estimator.summary()
        name = "SPLIT " * (learning.model == "split") + facts["kind"]
        report = f"Fitted a {name} to {facts['rows']:,} rows, and saved it as {out}\n{summary}"
    conclude(report, solution.status in CERTIFIED)


def _has_classes(values: Any, parameters: dict[str, Any]) -> bool:
    """Whether the loss is one for labels, or the default with a target of two values."""
    from c2s_cvx.losses import as_loss

    loss = as_loss(parameters.get("loss", "squared"))
    return loss.binary or (loss.quadratic and values.nunique() == 2)


def _fit_hierarchical(
    file: Path,
    reading: options.Reading,
    roles: options.Roles,
    hierarchy: Hierarchy,
    pairs: PairOptions,
    kind: str | None,
    parameters: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """The fitted estimator, and facts about it."""
    from c2s_cvx._support.cluster import is_dask
    from c2s_cvx.cli.labelled import as_classes, open_folder, read_labelled
    from c2s_cvx.estimators.hierarchical.estimators import KINDS
    from c2s_cvx.tables import columns

    groupings = [tuple(names([each])) for each in hierarchy.group_by or ()]
    parameters |= given(
        features=roles.features or None,
        group_by=groupings or None,
        lambdas=hierarchy.lambdas,
        exposure=hierarchy.exposure,
        **vars(pairs),
    )
    if kind not in (None, "ranker"):
        refuse(f"to a {kind}", **vars(pairs))
    elif any(vars(pairs).values()):
        kind = "ranker"
    if pairs.items:
        parameters["items"] = _take_items(pairs.items, reading, roles)
    ids = [roles.attribute, roles.user, pairs.first, pairs.second]
    ids += sorted(set().union(*groupings).difference(ids))
    may_partition = file.is_dir() and kind != "ranker"
    if not may_partition:
        refuse("to one file, or to a ranker", scheduler=hierarchy.scheduler)
    with ExitStack() as stack:
        opening = may_partition and partial(open_folder, stack, hierarchy.scheduler)
        table = read_labelled(file, reading, roles, ids, [roles.target], opening, [hierarchy.exposure])
        y = table.targets[roles.target]
        kind = kind or ("classifier" if _has_classes(table.values[roles.target], parameters) else "regressor")
        refuse(f"to a {kind}", exposure=kind != "regressor" and hierarchy.exposure)
        if not is_dask(y):
            has_words = kind == "ranker" and (y.dtype == bool or columns.kind_of(y) == "category")
            y = as_classes(y) if kind == "classifier" or has_words else columns.as_numbers(y)
        estimator = KINDS[kind](roles.attribute, roles.user, **parameters)
        estimator.fit(table.frame, y, sample_weight=table.weights)
    problem = estimator.solution_.problem
    return estimator, {
        "kind": kind,
        "model": estimator.model_,
        "loss": problem.loss,
        "lambdas": estimator.lambdas_,
        "rows": problem.n_rows if is_dask(y) else len(y),
        "partitioned": is_dask(y),
        "common": estimator.common_coef_,
    }


def _take_items(path: Path, reading: options.Reading, roles: options.Roles) -> Any:
    """The items by name. The features and categories that they have are taken out of the pairs' `roles`."""
    from c2s_cvx.tables.frames import has_column, require_present

    header = reading.table(path, with_index=True).columns
    own = list(filter(partial(has_column, header), roles.features + roles.categorical))
    categories = set(roles.categorical).intersection(own)
    items = reading.table(path, [header[0], *own], [header[0], *categories], with_index=True)
    require_present(items[header[0]])
    roles.features = [name for name in roles.features if name not in own]
    roles.categorical = [name for name in roles.categorical if name not in own]
    return items.astype(dict.fromkeys(categories, "category")).set_index(header[0])


def _fit_split(
    file: Path,
    reading: options.Reading,
    roles: options.Roles,
    view: list[str],
    kind: str | None,
    parameters: dict[str, Any],
) -> tuple[Any, dict[str, Any]]:
    """The fitted estimator, and facts about it. An empty cell in a target leaves its row out of that task."""
    import numpy as np
    import pandas as pd

    from c2s_cvx.cli.labelled import as_classes, read_labelled
    from c2s_cvx.estimators.split import SplitClassifier, SplitRegressor
    from c2s_cvx.tables import columns

    views = {}
    if roles.features:
        refuse("with --view, which names the features", features=view)
        views["features"] = roles.features
    for text in view:
        name, equals, members = map(str.strip, text.partition("="))
        if not equals or not name:
            raise ValueError(f"--view takes a name and columns, as in colour=red,green,blue, not {text!r}")
        if name in views:
            raise ValueError(f"--view {name} is given twice")
        views[name] = names([members])
    roles.features = [name for members in views.values() for name in members if "*" not in name]
    frame, targets, weights, _ = read_labelled(file, reading, roles, [], names([roles.target or ""]))
    parameters["views"] = {
        name: _matching(name, members, frame.columns) for name, members in views.items()
    } or None

    for name in targets.columns[targets.isna().all()]:
        raise ValueError(f"column {name!r} is empty: there is nothing to learn")
    # The labels of all targets are read together, so that they are spelled and ordered alike.
    observed = {name: column.dropna() for name, column in targets.items()}
    stacked = pd.concat(observed)
    labels = pd.Series(as_classes(stacked), stacked.index, object)
    has_words = len(observed) == 1 and columns.kind_of(stacked) == "category"
    kind = kind or ("classifier" if has_words or _has_classes(labels, parameters) else "regressor")
    if kind == "regressor":
        refuse("to SPLIT's regressor", loss=parameters.pop("loss", "squared") != "squared")
        labels[:] = np.concatenate(list(map(columns.as_numbers, observed.values())))
    estimator = (SplitRegressor if kind == "regressor" else SplitClassifier)(**parameters)
    estimator.fit(frame, labels.unstack(0).reindex_like(targets).squeeze(axis=1), sample_weight=weights)
    return estimator, {
        "kind": kind,
        "model": "split",
        "loss": estimator.loss_,
        **estimator.best_params_,
        "rows": len(frame),
        "tasks": estimator.task_labels_,
        "slopes": estimator.slopes_,
        "intercepts": estimator.intercept_,
    }


def _matching(view: str, patterns: list[str], header: Any) -> list[str]:
    """The view's columns, where a * stands for any text, in any letter case."""
    found = []
    for pattern in patterns:
        alike = (name for name in header if fnmatchcase(name.casefold(), pattern.casefold()))
        matches = [pattern] if pattern in header else list(alike)
        if not matches:
            raise ValueError(f"--view {view}: no feature column matches {pattern!r}")
        found += matches
    return found
