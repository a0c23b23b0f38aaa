"""`c2s-cvx fit`: from a table to a model file."""

from enum import StrEnum
from pathlib import Path
from typing import Annotated, Any

import typer

from c2s_cvx.cli import options
from c2s_cvx.cli.output import JsonOption, print_json, say


class Kind(StrEnum):
    REGRESSOR = "regressor"
    CLASSIFIER = "classifier"
    RANKER = "ranker"


def command(
    context: typer.Context,
    file: Annotated[
        Path,
        typer.Argument(help="A table with a row per rating, label or pair, or a folder of Parquet files."),
    ],
    out: Annotated[Path, typer.Option(help="The model file to write, ending in .npz.")],
    target: options.Target = None,
    attribute: options.Attribute = None,
    user: options.User = None,
    group_by: Annotated[
        list[str] | None,
        typer.Option(help="Further groupings, after spaces. shop,week is one grouping, by both columns."),
    ] = None,
    features: options.Features = None,
    categorical: options.Categorical = None,
    weight: options.Weight = None,
    kind: Annotated[
        Kind | None, typer.Option(help="By default a ranker for pairs, a classifier for two values.")
    ] = None,
    first: Annotated[str | None, typer.Option(help="The column of each pair's first item.")] = None,
    second: Annotated[str | None, typer.Option(help="The column of each pair's second item.")] = None,
    items: Annotated[
        Path | None, typer.Option(help="A table of the items' features; its first column names them.")
    ] = None,
    zero: Annotated[
        str | None, typer.Option(help="loss or tie: what 0 means where pairs are labelled 0 and 1 alone.")
    ] = None,
    loss: Annotated[
        str | None, typer.Option(help="squared, huber or poisson; for labels and pairs, logistic or squared.")
    ] = None,
    model: Annotated[
        str, typer.Option(help="auto, paper or scaled; or split, for several targets.")
    ] = "auto",
    view: Annotated[
        list[str] | None,
        typer.Option(
            metavar="NAME=COLUMNS", help="For split: views, after spaces, such as size=w,h hue=hue_*."
        ),
    ] = None,
    topics: Annotated[int | None, typer.Option(min=1, help="For split: the most topics.")] = None,
    penalty: Annotated[float | None, typer.Option(help="For split: the combined penalty.")] = None,
    p: Annotated[int | None, typer.Option("--p", min=1, max=2, help="For split: 1 selects features.")] = None,
    q: Annotated[int | None, typer.Option("--q", min=1, max=2, help="For split: the exponent of B.")] = None,
    lambdas: options.Lambdas = None,
    intercept: Annotated[
        bool | None,
        typer.Option(help="For a ranker, an advantage for coming first. By default all others have one."),
    ] = None,
    scaling: Annotated[str, typer.Option(help="standard or none.")] = "standard",
    folds: Annotated[
        int | None, typer.Option(min=2, help="Cross-validation folds: 5, or 3 for split.")
    ] = None,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the folds.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Folds fitted at once.")] = None,
    tol: options.Tolerance = 1e-8,
    scheduler: options.Scheduler = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    encoding: options.TextEncoding = "utf-8-sig",
    skip_rows: options.SkipRows = 0,
    as_json: JsonOption = False,
) -> None:
    """Fit a model to a table and save it. The penalties are chosen for you."""
    from c2s_cvx.cli import folders
    from c2s_cvx.cli.labelled import read_labelled
    from c2s_cvx.estimators import storage
    from c2s_cvx.estimators.hierarchical.storage import KINDS
    from c2s_cvx.losses import as_loss
    from c2s_cvx.tables import columns
    from c2s_cvx.tables.frames import require_present
    from c2s_cvx.tables.reading import Dialect, has_column, read_table

    storage.require_model_path(out)
    options.require_writable(out, file, items)
    dialect, chosen, categories = (
        Dialect(separator, decimal, encoding, skip_rows),
        options.names(features),
        options.names(categorical),
    )
    if is_folder := file.is_dir():
        if model == "split" or kind == Kind.RANKER or first or second or items:
            raise ValueError("a folder can be fitted only by the hierarchical regressor or classifier")
    else:
        options.refuse("without a folder of Parquet files", scheduler=scheduler)
    if model == "split":
        from c2s_cvx.cli import split_models

        unused = {
            "attribute": attribute,
            "user": user,
            "group_by": group_by,
            "first": first,
            "second": second,
            "zero": zero,
        }
        options.refuse("to --model split", items=items, lambdas=lambdas, kind=kind == Kind.RANKER, **unused)
        if scaling not in ("standard", "none"):
            raise ValueError(f"--scaling must be standard or none, not {scaling!r}")
        given = {
            "n_topics": topics,
            "penalty": penalty,
            "p": p,
            "q": q,
            "loss": loss,
            "fit_intercept": intercept,
        }
        given |= {
            "standardize": scaling != "none",
            "cv": folds,
            "random_state": seed,
            "n_jobs": jobs,
            "tol": tol,
        }
        roles = split_models.Roles(target, view or [], chosen, categories, weight)
        settings = {name: value for name, value in given.items() if value is not None}
        fitted = split_models.fit(file, dialect, roles, kind, settings)
        raise typer.Exit(0 if split_models.save_and_report(fitted, out, as_json) else 1)
    options.refuse("without --model split", view=view, topics=topics, penalty=penalty is not None, p=p, q=q)

    catalogue = None
    if items:  # a named column belongs to the items if they have it, and otherwise to the pairs
        header = read_table(items, dialect, first_is_text=True).columns
        of_items = [name for name in (*chosen, *categories) if has_column(header, name)]
        item_categories = [name for name in categories if name in of_items]
        catalogue = read_table(items, dialect, of_items, item_categories, first_is_text=True)
        require_present(catalogue.iloc[:, 0])
        catalogue = catalogue.astype(dict.fromkeys(item_categories, "category")).set_index(
            catalogue.columns[0]
        )
        chosen, categories = (
            [name for name in names if name not in of_items] for names in (chosen, categories)
        )
    groupings, ids = (
        [tuple(options.names([each])) for each in group_by or ()],
        [attribute, user, first, second],
    )
    ids += [name for name in dict.fromkeys(sum(groupings, ())) if name not in ids]
    table: Any
    if is_folder:
        if target is None:
            raise ValueError("--target must name the column to predict")
        labelled = folders.read_labelled(file, scheduler, target, weight, ids, chosen, categories)
        table = context.with_resource(labelled)
    else:
        table = read_labelled(file, dialect, target, weight, ids, chosen, categories)
    if kind is None:
        named_loss = as_loss(loss or "squared")
        two = named_loss.binary or (named_loss.quadratic and table.has_two_values())
        kind = Kind.RANKER if first or second or items else Kind.CLASSIFIER if two else Kind.REGRESSOR

    parameters: dict[str, Any] = {
        "features": options.names(features) or None,
        "group_by": groupings or None,
        "model": model,
        "lambdas": lambdas,
        "tol": tol,
    }
    parameters |= {
        "scaling": None if scaling == "none" else scaling,
        "cv": folds or 5,
        "n_jobs": jobs,
        "random_state": seed,
    }
    if kind == Kind.RANKER:
        parameters |= {"first": first, "second": second, "items": catalogue, "zero": zero}
    else:
        options.refuse(f"to a {kind}", first=first, second=second, items=items, zero=zero)
    parameters |= {
        name: value for name, value in (("loss", loss), ("fit_intercept", intercept)) if value is not None
    }

    words = kind == Kind.RANKER and (
        table.target.dtype == bool or columns.kind_of(table.target) == "category"
    )
    y = table.target
    if not is_folder:
        y = table.classes() if kind == Kind.CLASSIFIER or words else columns.as_numbers(y)
    estimator = KINDS[kind](attribute, user, **parameters).fit(table.frame, y, sample_weight=table.weights)
    storage.save_model(out, estimator)
    solution = estimator.solution_
    rows = solution.problem.n_rows if is_folder else len(y)
    if as_json:
        facts = {
            "kind": kind,
            "model": estimator.model_,
            "loss": solution.problem.loss,
            "lambdas": estimator.lambdas_,
        }
        certificate = {name: getattr(solution, name) for name in ("status", "objective", "relative_gap")}
        print_json(
            {
                **facts,
                "rows": rows,
                "features": estimator.feature_labels_,
                "common": estimator.common_coef_.to_numpy(),
                **certificate,
            }
        )
    else:
        proof = f"Status {solution.status}, with a relative gap of {solution.relative_gap:.2g}"
        report = proof if is_folder else estimator.summary()
        say(f"Fitted a {kind} to {rows:,} rows, and saved it as {out}\n{report}")
    if solution.status != "optimal":
        raise typer.Exit(1)
