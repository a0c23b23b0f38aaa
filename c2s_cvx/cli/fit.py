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
    file: Annotated[Path, typer.Argument(help="A table with one row per rating, label or pair.")],
    out: Annotated[Path, typer.Option(help="The model file to write, ending in .npz.")],
    target: options.Target = None,
    attribute: options.Attribute = None,
    user: options.User = None,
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
    loss: Annotated[str | None, typer.Option(help="For a classifier or ranker: logistic or squared.")] = None,
    model: Annotated[str, typer.Option(help="auto, paper or scaled.")] = "auto",
    lambdas: options.Lambdas = None,
    intercept: options.Intercept = True,
    scaling: Annotated[str, typer.Option(help="standard or none.")] = "standard",
    folds: Annotated[int, typer.Option(min=2, help="Cross-validation folds.")] = 5,
    seed: Annotated[int, typer.Option(min=0, help="The seed of the folds.")] = 0,
    jobs: Annotated[int | None, typer.Option(help="Folds fitted at once.")] = None,
    tol: options.Tolerance = 1e-8,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    encoding: options.TextEncoding = "utf-8-sig",
    skip_rows: options.SkipRows = 0,
    as_json: JsonOption = False,
) -> None:
    """Fit the hierarchical model, choosing its penalties by cross-validation, and save it."""
    from c2s_cvx.cli.labelled import read_labelled
    from c2s_cvx.estimators.hierarchical import storage
    from c2s_cvx.tables import columns
    from c2s_cvx.tables.frames import require_present
    from c2s_cvx.tables.reading import Dialect, read_table

    storage.require_model_path(out)
    options.require_writable(out, file, items)
    dialect, wanted = Dialect(separator, decimal, encoding, skip_rows), (features, categorical)
    table = read_labelled(
        file, dialect, target, weight, [attribute, user, first, second], *((None, None) if items else wanted)
    )
    if kind is None:
        two = table.target.nunique() == 2 or loss == "logistic"
        kind = Kind.RANKER if first or second or items else Kind.CLASSIFIER if two else Kind.REGRESSOR

    parameters: dict[str, Any] = {
        "features": options.names(features) or None,
        "model": model,
        "lambdas": lambdas,
        "tol": tol,
    }
    parameters |= {
        "scaling": None if scaling == "none" else scaling,
        "cv": folds,
        "n_jobs": jobs,
        "random_state": seed,
    }
    if kind == Kind.RANKER:
        parameters |= {"first": first, "second": second}
        if items:
            categories = options.names(categorical)
            catalogue = read_table(
                items, dialect, [*options.names(features), *categories], categories, first_is_text=True
            )
            require_present(catalogue.iloc[:, 0])
            parameters["items"] = catalogue.astype(dict.fromkeys(categories, "category")).set_index(
                catalogue.columns[0]
            )
    else:
        options.refuse(f"to a {kind}", first=first, second=second, items=items)
        parameters["fit_intercept"] = intercept
    if kind == Kind.REGRESSOR:
        options.refuse("to a regressor", loss=loss not in (None, "squared"))
    elif loss:
        parameters["loss"] = loss

    words = kind == Kind.RANKER and (
        table.target.dtype == bool or columns.kind_of(table.target) == "category"
    )
    y = table.classes() if kind == Kind.CLASSIFIER or words else columns.as_numbers(table.target)
    estimator = storage.KINDS[kind](attribute, user, **parameters).fit(
        table.frame, y, sample_weight=table.weights
    )
    storage.save_model(out, estimator)
    solution = estimator.solution_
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
                "rows": len(y),
                "features": estimator.feature_labels_,
                "common": estimator.effects_.common,
                **certificate,
            }
        )
    else:
        say(f"Fitted a {kind} to {len(y):,} rows, and saved it as {out}\n{estimator.summary()}")
    if solution.status != "optimal":
        raise typer.Exit(1)
