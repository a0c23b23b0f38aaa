"""`fit` and `predict` on a folder of Parquet files, whose rows stay on a Dask cluster."""

import tempfile
from collections import Counter
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

from c2s_cvx._support import cluster
from c2s_cvx.convex.partitioned.frames import naming_partition
from c2s_cvx.tables.frames import require_columns

Predictor = Callable[[Any, Any], tuple[Any, dict[str, Any]]]

_KINDS = {**dict.fromkeys("biuf", "numbers"), "M": "dates", "m": "durations"}


class LabelledFolder(NamedTuple):
    """A Dask frame without its target and weights, and those two."""

    frame: Any
    target: Any
    weights: Any

    def has_two_values(self) -> bool:
        """Whether the target has exactly two."""
        few = self.target.map_partitions(_first_three_values, meta=self.target._meta).compute()
        return few.nunique() == 2


def _first_three_values(column: Any) -> Any:
    return column.drop_duplicates().head(3)


def read_folder(folder: Path) -> Any:
    """The files as one Dask frame. Its partitions follow their names' order."""
    import dask.dataframe

    if not (files := sorted(folder.rglob("*.parquet"))):
        raise ValueError(f"{folder} is a folder with no .parquet files in it")
    # Dask would take the first file's columns for all, and fail later without naming the file.
    expected = _column_kinds(files[0])
    for path in files[1:]:
        kinds = _column_kinds(path)
        for name, kind in expected.items():
            if kinds.get(name) != kind:
                found = f"holds {kinds[name]}" if name in kinds else "is missing"
                raise ValueError(f"{path}: column {name!r} {found}, but in {files[0].name} it holds {kind}")
    return dask.dataframe.read_parquet(folder.resolve(), parquet_file_extension=".parquet", index=False)


def _column_kinds(path: Path) -> dict[str, str]:
    import pyarrow.parquet

    try:
        dtypes = pyarrow.parquet.read_schema(path).empty_table().to_pandas().dtypes
    except pyarrow.ArrowInvalid as error:
        raise ValueError(f"{path} is not a Parquet file: {error}") from None
    return {name: _KINDS.get(dtype.kind, "text") for name, dtype in dtypes.items()}


def read_labelled(
    folder: Path, target: str | None, weight: str | None, categories: list[str]
) -> LabelledFolder:
    """The folder, with the columns in `categories` as such."""
    if target is None:
        raise ValueError("--target must name the column to predict")
    frame, apart = read_folder(folder), [target, *[weight] * (weight is not None)]
    require_columns(frame, [*apart, *categories])
    rest = frame.drop(columns=apart).astype({name: "category" for name in categories if name not in apart})
    return LabelledFolder(rest, frame[target], None if weight is None else frame[weight])


def require_new_folder(out: Path | None) -> Path:
    """The folder for the predictions, which must not hold anything that they would replace."""
    if out is None or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise ValueError("for a folder of files, --out must name a new or empty folder for the predictions")
    return out


def write_predictions(estimator: Any, predict: Predictor, frame: Any, out: Path) -> dict[str, Any]:
    """A file in `out` for each partition. Returns the number of rows, and of those with unseen ids."""
    partitions = frame.to_delayed()
    # Unless every partition succeeds, there is no output.
    with tempfile.TemporaryDirectory(dir=out.resolve().parent, prefix=f".{out.name}.") as scratch:
        (draft := Path(scratch) / "parts").mkdir()
        job = cluster.constant((estimator, predict, draft, len(str(len(partitions)))))
        parts = [cluster.task(_write_part, each, number, job) for number, each in enumerate(partitions)]
        counts = cluster.compute(parts, "Predicting")
        if out.exists():
            out.rmdir()
        draft.rename(out)
    return {
        "rows": sum(rows for rows, _ in counts),
        "unseen": dict(sum((each for _, each in counts), Counter())),
    }


def _write_part(
    partition: Any, number: int, job: tuple[Any, Predictor, Path, int]
) -> tuple[int, Counter[str]]:
    estimator, predict, folder, digits = job
    if not len(partition):
        return 0, Counter()
    with naming_partition(number):
        table, document = predict(estimator, partition)
    table.to_parquet(folder / f"part.{number:0{digits}}.parquet", index=False)
    return len(table), Counter(document["unseen"])
