"""Which problems are drawn. These are the keywords of the strategies and of `crosscheck`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from c2s_cvx._support.validation import choice, count, number
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import LOSSES, Loss, as_loss
from c2s_cvx.penalties import BUILT_IN, Penalty
from c2s_cvx.split.problem import SPLIT_LOSSES, SplitProblem
from c2s_cvx.testing.cases.models import PAPER, Model
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, ProblemRecipe

_MAX_ORDERS = 12  # of a double's 16 digits; a larger value is likely the factor itself, not its power
_MAX_OUTPUTS = 4  # as many as there are groups
_ROWS_WITHOUT_GROUPS = 30  # about what a problem with groups has in all


@dataclass(frozen=True, kw_only=True)
class Switches:
    """Keywords that are checked by their types."""

    def __post_init__(self) -> None:
        for each in fields(self):
            value = getattr(self, each.name)
            if each.type is int:
                count(each.name, value)
            elif each.type is bool:
                choice(each.name, value, (True, False))
            elif each.type is float and number(each.name, value, zero=True) > _MAX_ORDERS:
                raise ValueError(f"{each.name} is a power of ten, at most {_MAX_ORDERS}, not {value}")

    @classmethod
    def names(cls) -> list[str]:
        """The switches that users may set."""
        return [each.name for each in fields(cls) if each.repr]

    @classmethod
    def of(cls, switches: dict[str, Any], **defaults: Any) -> Self:
        """Like the constructor, but a misspelt switch gets the list of the right ones."""
        for name in switches:
            choice("a switch for what is drawn", name, cls.names())
        return cls(**defaults | switches)


@dataclass(frozen=True, kw_only=True)
class Scope(Switches):
    """The switches that every model has."""

    max_features: int = 6
    max_rows: int = 10  # per finest group
    condition_orders: float = 3  # columns scaled, correlated or offset by up to 10^this; 0 for plain designs
    unit_orders: float = 8  # X and y each times 10^−this … 10^this, with penalties to match
    loss: str | Loss = "squared"
    sample_weights: bool = False
    exact_fits: bool = False  # problems whose optimum is 0

    def __post_init__(self) -> None:
        as_loss(self.loss)
        super().__post_init__()


@dataclass(frozen=True, kw_only=True)
class ProblemScope(Scope):
    """Problems of one convex model."""

    model: Model = field(repr=False)
    max_groups: int = 4  # within one group of the level above
    max_outputs: int = 1  # above 1, every y is a matrix
    offset: bool = False
    min_fraction: float = 1e-6  # the smallest positive strength, as a share of `lambda_max`
    zero_lambdas: bool = True
    infinite_lambdas: bool = False
    awkward_labels: bool = True  # shuffled rows; gapped and text ids
    extensions: bool = False  # scales and ridges that the model does not have

    recipe: ClassVar[type[ProblemRecipe]] = ProblemRecipe

    def __post_init__(self) -> None:
        if number("min_fraction", self.min_fraction) > 1:
            raise ValueError(f"min_fraction must be at most 1, not {self.min_fraction}")
        super().__post_init__()

    @classmethod
    def for_model(cls, model: Model, switches: dict[str, Any], **defaults: Any) -> Self:
        """`of`, with enough rows for a model that has only one group."""
        rows = {} if model.levels else {"max_rows": _ROWS_WITHOUT_GROUPS}
        return cls.of(switches, model=model, **rows | defaults)

    @property
    def width_switches(self) -> tuple[str, ...]:
        """The switch that limits each level's groups."""
        return ("max_groups",) * len(self.model.levels)


@dataclass(frozen=True, kw_only=True)
class HierarchicalScope(ProblemScope):
    """The defaults draw the paper's problem: finite penalties, no weights, no extensions."""

    model: Model = field(default=PAPER, repr=False)
    max_groups: int = field(default=4, repr=False)  # attributes and users take its place
    max_outputs: int = field(default=1, repr=False)
    max_attributes: int = 3
    max_users: int = 4  # per attribute

    recipe = HierarchicalRecipe

    @property
    def width_switches(self) -> tuple[str, ...]:
        return "max_attributes", "max_users"


def scope_like(example: Problem | None, switches: dict[str, Any]) -> ProblemScope:
    """Problems of the example's model, or else of the paper's."""
    if example is None:
        return HierarchicalScope.of(switches)
    if not isinstance(example, Problem):
        raise ValueError(f"like must be a Problem, not {type(example).__name__}")
    defaults = {
        "loss": example.loss_function,
        "sample_weights": example.sample_weight is not None,
        "offset": example.offset is not None,
    }
    if isinstance(example, HierarchicalProblem):
        return HierarchicalScope.of(switches, extensions=example.is_extended, **defaults)
    outputs = _MAX_OUTPUTS if example.n_outputs > 1 else 1
    return ProblemScope.for_model(Model.of(example), switches, max_outputs=outputs, **defaults)


@dataclass(frozen=True, kw_only=True)
class ModelScope(Switches):
    """Which models `problems` draws when it has no example."""

    max_terms: int = 4
    max_levels: int = 3  # distinct groupings
    penalties: Sequence[type[Penalty] | Penalty] = tuple(BUILT_IN.values())
    losses: Sequence[str | Loss] = tuple(LOSSES)
    crossed: bool = True
    free_terms: bool = True  # terms and summands with neither penalty nor ridge
    nonnegative: bool = True
    sparse: bool = True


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


def split_scope_like(example: SplitProblem | None, switches: dict[str, Any]) -> SplitScope:
    """SPLIT problems, with the loss and the exponents of an example if there is one."""
    if example is None:
        return SplitScope.of(switches)
    if not isinstance(example, SplitProblem):
        raise ValueError(f"like must be a SplitProblem for this target, not {type(example).__name__}")
    is_weighted = example.sample_weight is not None
    return SplitScope.of(switches, loss=example.loss, p=example.p, q=example.q, sample_weights=is_weighted)
