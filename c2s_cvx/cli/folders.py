"""`fit` and `predict` on a folder of Parquet files, whose rows stay on a Dask cluster."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

from c2s_cvx._support import cluster
from c2s_cvx.cli.labelled import roles
from c2s_cvx.convex.partitioned.frames import naming_partition
from c2s_cvx.tables.folders import Folder

Predictor = Callable[[Any, Any], tuple[Any, dict[str, Any]]]


class LabelledFolder(NamedTuple):
    """A Dask frame without its target and weights, and those two."""

    frame: Any
    target: Any
    weights: Any

    def has_two_values(self) -> bool:
        """Whether the target has exactly two."""
        parts = [cluster.task(_first_three_values, each) for each in cluster.partitions(self.target)]
        return len(set().union(*cluster.compute(parts, "Reading the target"))) == 2


def _first_three_values(column: Any) -> list[Any]:
    return column.dropna().unique()[:3].tolist()


@contextmanager
def on_cluster(
    path: Path, scheduler: str | None, names: list[str], categories: list[str], others: bool
) -> Iterator[Any]:
    """The frame of a `Folder`, with a cluster to work on it. Errors name the file."""
    cluster.require_dask()
    folder = Folder(path, names, categories, others)
    with cluster.client(scheduler), folder.naming_files():
        yield folder.frame


@contextmanager
def read_labelled(
    path: Path,
    scheduler: str | None,
    target: str,
    weight: str | None,
    ids: list[Any],
    chosen: list[str],
    categories: list[str],
) -> Iterator[LabelledFolder]:
    """`labelled.read_labelled` for a folder."""
    names = [*roles([target], weight, ids, chosen), *chosen, *categories]
    features = [name for name in categories if name not in (target, weight)]
    with on_cluster(path, scheduler, names, features, others=not chosen) as frame:
        apart = [target, weight] if weight and weight not in chosen else [target]
        yield LabelledFolder(frame.drop(columns=apart), frame[target], frame[weight] if weight else None)


def require_new_folder(out: Path | None) -> Path:
    """The folder for the predictions, which must not hold anything that they would replace."""
    if out is None or (out.exists() and (not out.is_dir() or any(out.iterdir()))):
        raise ValueError("for a folder of files, --out must name a new or empty folder for the predictions")
    if not out.resolve().parent.is_dir():
        raise ValueError(f"cannot write {out}: its folder does not exist")
    return out.resolve()


def write_predictions(estimator: Any, predict: Predictor, frame: Any, out: Path) -> dict[str, Any]:
    """A file in `out` for each partition. Returns the number of rows, and of those with unseen ids."""
    partitions = cluster.partitions(frame)
    # Unless every partition succeeds, there is no output.
    with tempfile.TemporaryDirectory(dir=out.parent, prefix=f".{out.name}.") as scratch:
        (draft := Path(scratch) / "parts").mkdir()
        job = cluster.constant((estimator, predict, draft, len(str(len(partitions)))))
        parts = [cluster.task(_write_part, each, number, job) for number, each in enumerate(partitions)]
        try:
            counts = cluster.compute(parts, "Predicting")
        except BaseException:
            draft.rename(draft.with_name("abandoned"))  # or a task under way could write while it is removed
            raise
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
