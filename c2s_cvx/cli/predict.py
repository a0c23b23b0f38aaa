"""`c2s-cvx predict`: a model file and a table give one prediction per row, in the table's order."""

import io
import sys
from functools import partial
from pathlib import Path
from typing import Annotated, Any

import typer

from c2s_cvx.cli import options
from c2s_cvx.cli.output import JsonOption, print_json, say


def command(
    model: Annotated[Path, typer.Argument(help="A file written by `fit`.")],
    file: Annotated[
        Path, typer.Argument(help="A table with the model's columns, or a folder of Parquet files.")
    ],
    out: Annotated[
        Path | None,
        typer.Option(help="A table to write, or for a folder a new folder; by default CSV is printed."),
    ] = None,
    interval: Annotated[
        float | None,
        typer.Option(metavar="LEVEL", help="Add a regressor's intervals at this level, such as 0.9."),
    ] = None,
    scheduler: options.Scheduler = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    encoding: options.TextEncoding = "utf-8-sig",
    skip_rows: options.SkipRows = 0,
    as_json: JsonOption = False,
) -> None:
    """Predict each row. A user, attribute or other group that was not seen in fitting has no effect."""
    from c2s_cvx.cli import split_models
    from c2s_cvx.estimators.split.base import SplitEstimator
    from c2s_cvx.tables.reading import Dialect
    from c2s_cvx.tables.writing import as_csv, require_table_path, write_table

    if file.is_dir():
        return _predict_folder(model, file, out, interval, scheduler, as_json)
    options.refuse("without a folder of Parquet files", scheduler=scheduler)
    options.require_writable(out, model, file)
    if out is not None:
        require_table_path(out)
    estimator = _load(model, interval)
    dialect = Dialect(separator, decimal, encoding, skip_rows)
    if isinstance(estimator, SplitEstimator):
        table, document = split_models.predict(estimator, file, dialect)
    else:
        table, document = _predict(estimator, file, dialect, interval)
    _note_unseen(document)
    if out is not None:
        write_table(out, table)
    if as_json:
        print_json(document)
    elif out is None:
        if isinstance(sys.stdout, io.TextIOWrapper):  # what is piped to a file is read back as UTF-8
            sys.stdout.reconfigure(encoding="utf-8")
        sys.stdout.write(as_csv(table))
    else:
        say(f"Wrote {len(table):,} predictions to {out}")


def _load(model: Path, interval: float | None) -> Any:
    from c2s_cvx.estimators.storage import load_model

    estimator = load_model(model)
    options.refuse(
        "without a hierarchical regressor",
        interval=interval is not None and not hasattr(estimator, "predict_interval"),
    )
    return estimator


def _note_unseen(document: dict[str, Any]) -> None:
    for name, rows in document["unseen"].items():
        share = f"{rows:,} of {document['rows']:,} rows"
        say(f"note: {share} have a value of {name!r} not seen in fitting", error=True)


def _predict_folder(
    model: Path, folder: Path, out: Path | None, interval: float | None, scheduler: str | None, as_json: bool
) -> None:
    from c2s_cvx.cli import folders

    out, estimator = folders.require_new_folder(out), _load(model, interval)
    if not hasattr(estimator, "effects_"):
        raise ValueError("a folder can be predicted only by a hierarchical model")
    names = [*estimator.id_columns(), *estimator.encoding_.names(), *estimator.effects_.categories]
    with folders.on_cluster(folder, scheduler, names, [], others=False) as frame:
        document = folders.write_predictions(estimator, partial(_predictions, interval=interval), frame, out)
    _note_unseen(document)
    if as_json:
        print_json(document)
    else:
        say(f"Wrote {document['rows']:,} predictions to {out}")


def _predict(estimator: Any, file: Path, dialect: Any, interval: float | None) -> tuple[Any, dict[str, Any]]:
    """A hierarchical estimator's predictions as a table, and for JSON."""
    from c2s_cvx.tables.columns import Kind
    from c2s_cvx.tables.reading import read_table

    ids, categories = estimator.id_columns(), estimator.effects_.categories
    features = [*estimator.encoding_.names(), *categories]
    text = [*ids, *estimator.encoding_.names(Kind.CATEGORY), *categories]
    return _predictions(estimator, read_table(file, dialect, [*ids, *features], text), interval)


def _predictions(estimator: Any, frame: Any, interval: float | None) -> tuple[Any, dict[str, Any]]:
    import pandas as pd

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
    return pd.concat([frame[estimator.id_columns()], pd.DataFrame(results, frame.index)], axis=1), document
