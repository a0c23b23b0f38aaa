"""`c2s-cvx predict`: a model file and a table give one prediction per row, in the table's order."""

import sys
from pathlib import Path
from typing import Annotated

import typer

from c2s_cvx.cli import options
from c2s_cvx.cli.output import JsonOption, print_json, say


def command(
    model: Annotated[Path, typer.Argument(help="A file written by `fit`.")],
    file: Annotated[Path, typer.Argument(help="A table with the columns the model was fitted on.")],
    out: Annotated[Path | None, typer.Option(help="A table to write; by default CSV is printed.")] = None,
    separator: options.Separator = None,
    decimal: options.Decimal = ".",
    encoding: options.TextEncoding = "utf-8-sig",
    skip_rows: options.SkipRows = 0,
    as_json: JsonOption = False,
) -> None:
    """Predict each row. An unseen user gets the attribute's weights, an unseen attribute the common ones."""
    import pandas as pd

    from c2s_cvx.estimators.hierarchical.storage import load_model
    from c2s_cvx.tables.reading import Dialect, read_table
    from c2s_cvx.tables.writing import as_csv, require_table_path, write_table

    options.require_writable(out, model, file)
    if out is not None:
        require_table_path(out)
    estimator = load_model(model)
    parameters, learnt = estimator.get_params(deep=False), estimator.encoding_
    by_items = parameters.get("items") is not None
    roles = ("attribute", "user", *(("first", "second") if by_items else ()))
    ids = [parameters[role] for role in roles if parameters[role] is not None]
    features = {} if by_items else {column.name: column.levels for column in learnt.columns}
    text = [*ids, *(name for name, levels in features.items() if levels)]
    frame = read_table(file, Dialect(separator, decimal, encoding, skip_rows), [*ids, *features], text)

    results = {"prediction": estimator.predict(frame)}
    if hasattr(estimator, "predict_proba"):
        results["probability"] = estimator.predict_proba(frame)[:, 1]
    unseen = estimator.count_unseen(frame)
    for name, rows in unseen.items():
        say(f"note: {rows:,} of {len(frame):,} rows have a value of {name!r} not seen in fitting", error=True)
    table = pd.concat([frame[ids], pd.DataFrame(results, frame.index)], axis=1)
    if out is not None:
        write_table(out, table)
    if as_json:
        print_json(
            {
                "rows": len(frame),
                "unseen": unseen,
                "predictions": results.pop("prediction"),
                **({"probabilities": results["probability"]} if results else {}),
            }
        )
    elif out is None:
        sys.stdout.buffer.write(as_csv(table))
    else:
        say(f"Wrote {len(frame):,} predictions to {out}")
