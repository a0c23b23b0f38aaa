"""`c2s-cvx fit`: from a table to a model file."""

import copy
from contextlib import ExitStack
from dataclasses import dataclass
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

    def parameters(self) -> dict[str, Any]:
        """Those that were given, under the estimators' names."""
        return given(
            loss=self.loss,
            fit_intercept=self.intercept,
            cv=self.folds,
            random_state=self.seed,
            n_jobs=self.jobs,
            tol=self.tol,
        )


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


def command(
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
    from c2s_cvx.cli import split_models
    from c2s_cvx.estimators import storage

    storage.require_model_path(out)
    options.require_writable(out, file, pairs.items)
    if learning.model == "split":
        context = "to --model split"
        refuse(context, attribute=roles.attribute, user=roles.user, kind=learning.kind == "ranker")
        refuse(context, **vars(hierarchy), **vars(pairs))
        parameters = learning.parameters() | shape.parameters() | given(penalty=penalty)
        parameters["standardize"] = learning.scaling != "none"
        estimator, facts = split_models.fit(file, reading, roles, view, learning.kind, parameters)
        name = f"SPLIT {facts['kind']}"
    else:
        refuse("without --model split", view=view, penalty=penalty, **vars(shape))
        with ExitStack() as stack:
            estimator, facts = _fit_hierarchical(stack, file, reading, roles, learning, hierarchy, pairs)
        name = facts["kind"]
    storage.save_model(out, estimator)
    solution = estimator.solution_
    report: Any
    if as_json:
        report = facts | fields_of(solution, *CERTIFICATE)
    else:
        proof = f"Status {solution.status}, with a relative gap of {solution.relative_gap:.2g}"
        summary = proof if facts.get("partitioned") else estimator.summary()
        report = f"Fitted a {name} to {facts['rows']:,} rows, and saved it as {out}\n{summary}"
    conclude(report, solution.status in CERTIFIED)


def _fit_hierarchical(
    stack: ExitStack,
    file: Path,
    reading: options.Reading,
    roles: options.Roles,
    learning: Learning,
    hierarchy: Hierarchy,
    pairs: PairOptions,
) -> tuple[Any, dict[str, Any]]:
    """The fitted estimator, and facts about it."""
    from c2s_cvx.cli.labelled import Layout, as_classes, open_folder
    from c2s_cvx.estimators.hierarchical.storage import KINDS
    from c2s_cvx.losses import as_loss
    from c2s_cvx.tables import columns

    groupings = [tuple(names([each])) for each in hierarchy.group_by or ()]
    parameters: Any = learning.parameters() | {
        "features": roles.features or None,
        "group_by": groupings or None,
        "model": learning.model,
        "lambdas": hierarchy.lambdas,
        "scaling": None if learning.scaling == "none" else learning.scaling,
    }
    kind = learning.kind or ("ranker" if any(vars(pairs).values()) else None)
    if kind == "ranker":
        parameters |= vars(pairs)
    else:
        refuse(f"to a {kind}", **vars(pairs))
    if pairs.items:
        parameters["items"], roles = _read_items(pairs.items, reading, roles)
    ids = [roles.attribute, roles.user, pairs.first, pairs.second]
    layout = Layout(roles, ids + [name for name in dict.fromkeys(sum(groupings, ())) if name not in ids])
    layout.names += [hierarchy.exposure] * bool(hierarchy.exposure)

    is_partitioned = False
    if file.is_dir() and kind != "ranker":
        folder, is_partitioned = open_folder(
            stack, file, hierarchy.scheduler, layout.names, not layout.features
        )
    else:
        refuse("to one file, or to a ranker", scheduler=hierarchy.scheduler)
    table = layout.read_partitions(folder) if is_partitioned else layout.read(file, reading)

    y = table.targets[roles.target]
    if kind is None:
        loss = as_loss(learning.loss or "squared")
        has_classes = loss.binary or (loss.quadratic and table.values[roles.target].nunique() == 2)
        kind = "classifier" if has_classes else "regressor"
    if kind == "regressor":
        parameters["exposure"] = hierarchy.exposure
    else:
        refuse(f"to a {kind}", exposure=hierarchy.exposure)
    if not is_partitioned:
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
        "rows": problem.n_rows if is_partitioned else len(y),
        "partitioned": is_partitioned,
        "features": estimator.feature_labels_,
        "common": estimator.common_coef_.to_numpy(),
    }


def _read_items(path: Path, reading: options.Reading, roles: options.Roles) -> tuple[Any, options.Roles]:
    """The items by name, and the roles left for the pairs: a column belongs to the items if they have it."""
    from c2s_cvx.tables.frames import has_column, require_present

    header = reading.table(path, with_index=True).columns
    own = [name for name in roles.features + roles.categorical if has_column(header, name)]
    categories = [name for name in roles.categorical if name in own]
    items = reading.table(path, [header[0], *own], [header[0], *categories], with_index=True)
    require_present(items.iloc[:, 0])
    items = items.astype(dict.fromkeys(categories, "category")).set_index(items.columns[0])
    rest = copy.copy(roles)
    rest.features = [name for name in roles.features if name not in own]
    rest.categorical = [name for name in roles.categorical if name not in own]
    return items, rest
