"""Which problems are drawn. These are the keywords of the strategies and of `crosscheck`."""

from dataclasses import dataclass, fields
from typing import Any, Self

from c2s_cvx._support.validation import choice, count, number
from c2s_cvx.split.objective import SPLIT_LOSSES

_MAX_ORDERS = 12


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The switches that both models have."""

    max_features: int = 6
    max_rows: int = 10  # per task
    condition_orders: float = 3  # columns scaled, correlated or offset by up to 10^this; 0 for plain designs
    unit_orders: float = 8  # X and y each times 10^−this … 10^this, with penalties to match
    loss: str = "squared"

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            if field.type is int:
                count(field.name, value)
            elif field.type is bool:
                choice(field.name, value, (True, False))
            elif field.type is float and number(field.name, value, zero=True) > _MAX_ORDERS:
                raise ValueError(f"{field.name} is a power of ten, at most {_MAX_ORDERS}, not {value}")

    @classmethod
    def of(cls, switches: dict[str, Any]) -> Self:
        """Like the constructor, but a misspelt switch gets the list of the right ones."""
        for name in switches:
            choice("a switch for what is drawn", name, (field.name for field in fields(cls)))
        return cls(**switches)


@dataclass(frozen=True, kw_only=True)
class HierarchicalScope(Scope):
    """The defaults draw the paper's problem: finite penalties, no weights, no extensions."""

    max_attributes: int = 3
    max_users: int = 4  # per attribute
    min_fraction: float = 1e-3  # the smallest positive λ, as a share of `lambda_max`
    zero_lambdas: bool = True
    infinite_lambdas: bool = False
    awkward_labels: bool = True  # shuffled rows; gapped and text ids
    sample_weights: bool = False
    extensions: bool = False  # feature scales and both ridges

    def __post_init__(self) -> None:
        choice("loss", self.loss, ("squared", "logistic"))
        if number("min_fraction", self.min_fraction) > 1:
            raise ValueError(f"min_fraction must be at most 1, not {self.min_fraction}")
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class SplitScope(Scope):
    """`p` and `q` pin an exponent; left out, both of its values are drawn."""

    max_views: int = 3
    max_tasks: int = 4
    max_topics: int = 3
    p: int | None = None
    q: int | None = None
    shared_designs: bool = True  # some problems have one X for all tasks

    def __post_init__(self) -> None:
        choice("loss", self.loss, SPLIT_LOSSES)
        choice("p", self.p, (1, 2, None))
        choice("q", self.q, (1, 2, None))
        super().__post_init__()

    @property
    def exponents(self) -> list[tuple[int, int]]:
        """Every (p, q) in scope."""
        return [(p, q) for p in (1, 2) for q in (2, 1) if self.p in (p, None) and self.q in (q, None)]
