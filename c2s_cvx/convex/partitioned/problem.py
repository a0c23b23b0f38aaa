"""A loss and a sum of terms over the partitions of a Dask frame."""

from collections.abc import Mapping
from types import MappingProxyType
from typing import Any, NamedTuple, NoReturn

from c2s_cvx._support import validation
from c2s_cvx.convex.objective.sum_of_terms import SumOfTerms
from c2s_cvx.convex.objective.terms import BoundTerm
from c2s_cvx.convex.partitioned.blocks import Reader
from c2s_cvx.convex.partitioned.cells import Cells
from c2s_cvx.convex.partitioned.sums import free_columns
from c2s_cvx.losses import Loss


class Source(NamedTuple):
    """A Dask frame, its cells, and the function that turns a partition into `n_features` columns."""

    frame: Any
    cells: Cells
    read: Reader
    n_features: int


def needs_memory(*_: Any) -> NoReturn:
    """Refuse whatever asks for the rows."""
    raise ValueError(
        'this needs the rows in memory, but they are in Dask partitions. Use method="fast", '
        "or build the problem from frame.compute() or from a sample"
    )


def require_partitioned_loss(loss: Loss) -> None:
    """Refuse a loss that has no solver over partitions."""
    validation.choice("over partitions, loss", loss.name, ("squared", "logistic"))


class Partitioned(SumOfTerms):
    """A problem that holds no rows. Its terms' groupings are of the source's cells, not of the rows."""

    source: Source
    X = y = sample_weight = rows = design = property(needs_memory)

    def __init__(self, source: Source, terms: Mapping[str, BoundTerm], loss: Loss) -> None:
        require_partitioned_loss(loss)
        free_columns(terms)
        self.__dict__.update(
            source=source,
            terms=MappingProxyType(dict(terms)),
            loss=loss.name,
            loss_function=loss,
            n_rows=int(source.cells.sizes.sum()),
            n_features=source.n_features,
            column_names=None,
        )

    def __getstate__(self) -> dict[str, Any]:
        return {"source": self.source, "terms": dict(self.terms), "loss": self.loss_function}

    def __setstate__(self, state: dict[str, Any]) -> None:
        Partitioned.__init__(self, **state)
