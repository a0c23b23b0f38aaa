"""`c2s-cvx predict`: a model file and a table give one prediction per row, in the table's order."""

import io
import sys
from collections import Counter
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option

from c2s_cvx.cli import options
from c2s_cvx.cli.output import conclude, say


def predict(
    model: Annotated[Path, Argument(help="A file written by `fit`.")],
    file: Annotated[Path, Argument(help="A table with the model's columns, or a folder of Parquet files.")],
    reading: options.Reading,
    out: Annotated[
        Path | None, Option(help="A table to write, or for a folder a new folder; by default CSV is printed.")
    ] = None,
    interval: Annotated[
        float | None, Option(metavar="LEVEL", help="Add a regressor's intervals at this level, such as 0.9.")
    ] = None,
    scheduler: options.Scheduler = None,
    as_json: options.Json = False,
) -> None:
    """Predict each row. A user, attribute or other group that was not seen in fitting has no effect."""
    from c2s_cvx.estimators.storage import load_model
    from c2s_cvx.tables.formats import require_table_path, write_table, write_text

    estimator = load_model(model)
    if not hasattr(estimator, "predict_interval"):
        options.refuse("without a hierarchical regressor", interval=interval)
    names = estimator.encoding_.names("number", "time", "category")
    text = estimator.encoding_.names("category")
    predictor = partial(_predict_tasks, estimator)
    if hasattr(estimator, "effects_"):
        predictor = partial(_predict_rows, estimator, interval)
        text += [*estimator.id_columns(), *estimator.effects_.categories]
        names += estimator.reserved_columns() + text
    if file.is_dir():
        document = _predict_folder(predictor, file, names, out, scheduler)
    else:
        options.refuse("without a folder of Parquet files", scheduler=scheduler)
        if out:
            options.require_writable(out, model, file)
            require_table_path(out)
        table, document = predictor(reading.table(file, names, text))
        if out:
            write_table(out, table)
    for name, rows in document["unseen"].items():
        say(
            f"note: {rows:,} of {document['rows']:,} rows have a value of {name!r} not seen in fitting",
            error=True,
        )
    if as_json or out:
        conclude(document if as_json else f"Wrote {document['rows']:,} predictions to {out}")
    else:
        if isinstance(sys.stdout, io.TextIOWrapper):  # what is piped to a file is read back as UTF-8
            sys.stdout.reconfigure(encoding="utf-8")
        write_text(sys.stdout, table)


def _predict_rows(estimator: Any, interval: float | None, frame: Any) -> tuple[Any, dict[str, Any]]:
    """A hierarchical model's ids, predictions, and probabilities or intervals: as a table, and for JSON."""
    import pandas as pd

    results = {"predictions": estimator.predict(frame)}
    if hasattr(estimator, "predict_proba"):
        results["probabilities"] = estimator.predict_proba(frame)[:, 1]
    if interval is not None:
        results["lower"], results["upper"] = estimator.predict_interval(frame, interval).T
    unseen = {
        ",".join(map(str, name)) if isinstance(name, tuple) else name: rows
        for name, rows in estimator.count_unseen(frame).items()
    }
    singular = {"predictions": "prediction", "probabilities": "probability"}
    parts = [frame[estimator.id_columns()], pd.DataFrame(results, frame.index).rename(columns=singular)]
    return pd.concat(parts, axis=1), {"rows": len(frame), "unseen": Counter(unseen), **results}


def _predict_tasks(estimator: Any, frame: Any) -> tuple[Any, dict[str, Any]]:
    """SPLIT's prediction of each target, and probability of each task: as a table, and for JSON."""
    import pandas as pd

    from c2s_cvx.tables.labels import look_up

    tasks = estimator.task_labels_
    predictions = estimator.predict(frame)
    columns = estimator.encoding_.columns
    unseen = Counter(
        {name: (look_up(frame[name], levels) < 0).sum() for name, _, levels in columns if levels}
    )
    document = {"rows": len(frame), "unseen": +unseen, "tasks": tasks, "predictions": predictions}
    table = pd.DataFrame(predictions, columns=["prediction"] if predictions.ndim == 1 else tasks)
    if hasattr(estimator, "predict_proba"):
        document["probabilities"] = estimator.predict_proba(frame)[:, -len(tasks) :]
        table[[f"probability of {task}" for task in tasks]] = document["probabilities"]
    return table, document


def _predict_folder(
    predictor: Any, path: Path, names: list[Any], out: Path | None, scheduler: str | None
) -> dict[str, Any]:
    """Write a file in `out` for each partition. Returns the number of rows, and of those with unseen ids."""
    from c2s_cvx._support import cluster
    from c2s_cvx._support.atomic import replacing
    from c2s_cvx.cli.labelled import open_folder

    if out is None or out.is_file() or any(out.glob("*")):
        raise ValueError("for a folder of files, --out must name a new or empty folder for the predictions")
    with ExitStack() as stack:
        partitions = cluster.partitions(open_folder(stack, scheduler, path, names, others=False).on_dask())
        draft = stack.enter_context(replacing(out))
        draft.mkdir()
        shared = cluster.constant(predictor)
        digits = len(str(len(partitions)))
        parts = [
            cluster.task(_write_part, shared, each, number, draft / f"part.{number:0{digits}}.parquet")
            for number, each in enumerate(partitions)
        ]
        try:
            rows, unseen = zip(*cluster.compute(parts, "Predicting"), strict=True)
        except BaseException:
            draft.rename(f"{draft}.abandoned")  # or a task under way could write while it is removed
            raise
    return {"rows": sum(rows), "unseen": sum(unseen, Counter())}


def _write_part(predictor: Any, partition: Any, number: int, path: Path) -> tuple[int, Counter[str]]:
    from c2s_cvx.convex.partitioned.frames import naming_partition

    if partition.empty:
        return 0, Counter()
    with naming_partition(number):
        table, document = predictor(partition)
    table.to_parquet(path, index=False)
    return len(table), document["unseen"]
