"""`c2s-cvx predict`: a model file and a table give one prediction per row, in the table's order."""

import sys
from pathlib import Path
from typing import Annotated, Any

import typer

from c2s_cvx.cli import options
from c2s_cvx.cli.output import JsonOption, print_json, say


def command(
    model: Annotated[Path, typer.Argument(help="A file written by `fit`.")],
    file: Annotated[Path, typer.Argument(help="A table with the columns the model was fitted on.")],
    out: Annotated[Path | None, typer.Option(help="A table to write; by default CSV is printed.")] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add a regressor's intervals at this level, such as 0.9."),
    ] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    encoding: options.TextEncoding = "utf-8-sig",
    skip_rows: options.SkipRows = 0,
    as_json: JsonOption = False,
) -> None:
    """Predict each row. A user, attribute or other group that was not seen in fitting has no effect."""
    from c2s_cvx.cli import split_models
    from c2s_cvx.estimators.split.base import SplitEstimator
    from c2s_cvx.estimators.storage import load_model
    from c2s_cvx.tables.reading import Dialect
    from c2s_cvx.tables.writing import as_csv, require_table_path, write_table

    options.require_writable(out, model, file)
    if out is not None:
        require_table_path(out)
    estimator = load_model(model)
    options.refuse(
        "without a hierarchical regressor",
        interval=interval is not None and not hasattr(estimator, "predict_interval"),
    )
    dialect = Dialect(separator, decimal, encoding, skip_rows)
    if isinstance(estimator, SplitEstimator):
        table, document = split_models.predict(estimator, file, dialect)
    else:
        table, document = _predict(estimator, file, dialect, interval)
    for name, rows in document["unseen"].items():
        say(f"note: {rows:,} of {len(table):,} rows have a value of {name!r} not seen in fitting", error=True)
    if out is not None:
        write_table(out, table)
    if as_json:
        print_json(document)
    elif out is None:
        sys.stdout.buffer.write(as_csv(table))
    else:
        say(f"Wrote {len(table):,} predictions to {out}")


def _predict(estimator: Any, file: Path, dialect: Any, interval: float | None) -> tuple[Any, dict[str, Any]]:
    """A hierarchical estimator's predictions as a table, and for JSON."""
    import pandas as pd

    from c2s_cvx.tables.columns import Kind
    from c2s_cvx.tables.reading import read_table

    ids, categories = estimator.id_columns(), estimator.effects_.categories
    features = [*estimator.encoding_.names(), *categories]
    text = [*ids, *estimator.encoding_.names(Kind.CATEGORY), *categories]
    frame = read_table(file, dialect, [*ids, *features], text)

    results = {"prediction": estimator.predict(frame)}
    if hasattr(estimator, "predict_proba"):
        results["probability"] = estimator.predict_proba(frame)[:, 1]
    if interval is not None:
        results["lower"], results["upper"] = estimator.predict_interval(frame, interval).T
    unseen = {
        ",".join(map(str, name)) if isinstance(name, tuple) else name: rows
        for name, rows in estimator.count_unseen(frame).items()
    }
    names = {"prediction": "predictions", "probability": "probabilities"}
    document = {
        "rows": len(frame),
        "unseen": unseen,
        **{names.get(name, name): each for name, each in results.items()},
    }
    return pd.concat([frame[ids], pd.DataFrame(results, frame.index)], axis=1), document
