"""Which problems are drawn. These are the keywords of the strategies and of `crosscheck`."""

from collections.abc import Sequence
from dataclasses import dataclass, field, fields
from typing import Any, ClassVar, Self

from c2s_cvx._support.validation import choice, count, number, require_kind
from c2s_cvx.convex.paper.problem import HierarchicalProblem
from c2s_cvx.convex.problem import Problem
from c2s_cvx.losses import LOSSES, Loss, as_loss
from c2s_cvx.penalties import BUILT_IN, Penalty
from c2s_cvx.split.problem import SPLIT_LOSSES, SplitProblem
from c2s_cvx.testing.cases.models import PAPER, Model
from c2s_cvx.testing.cases.recipes import HierarchicalRecipe, ProblemRecipe

_MAX_ORDERS = 12  # of a double's 16 digits; a larger value is likely the factor itself, not its power
_MAX_OUTPUTS = 4  # as many as there are groups
ROWS_WITHOUT_GROUPS = 30  # about what a problem with groups has in all


@dataclass(frozen=True, kw_only=True)
class Scope:
    """The switches that every model has. All are checked by their types."""

    max_features: int = 6
    max_rows: int = 10  # per finest group
    condition_orders: float = 3  # columns scaled, correlated or offset by up to 10^this; 0 for plain designs
    unit_orders: float = 8  # X and y each times 10^−this … 10^this, with penalties to match
    loss: str | Loss = "squared"
    sample_weights: bool = False
    exact_fits: bool = False  # problems whose optimum is 0

    def __post_init__(self) -> None:
        as_loss(self.loss)
        for each in fields(self):
            value = getattr(self, each.name)
            if each.type is int:
                count(each.name, value)
            elif each.type is bool:
                choice(each.name, value, (True, False))
            elif each.type is float and number(each.name, value, zero=True) > _MAX_ORDERS:
                raise ValueError(f"{each.name} is a power of ten, at most {_MAX_ORDERS}, not {value}")

    @classmethod
    def of(cls, switches: dict[str, Any], **defaults: Any) -> Self:
        """Like the constructor, but a misspelt switch gets the list of the right ones."""
        for name in switches:
            choice("a switch for what is drawn", name, [each.name for each in fields(cls) if each.repr])
        return cls(**defaults | switches)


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

    recipe_class: ClassVar[type[ProblemRecipe]] = ProblemRecipe

    def __post_init__(self) -> None:
        if number("min_fraction", self.min_fraction) > 1:
            raise ValueError(f"min_fraction must be at most 1, not {self.min_fraction}")
        super().__post_init__()

    def recipe(self, **choices: Any) -> ProblemRecipe:
        """The recipe for these choices, with what is the same throughout the scope."""
        return self.recipe_class(
            model=self.model, loss=self.loss, offset=self.offset, exact_fits=self.exact_fits, **choices
        )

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

    recipe_class = HierarchicalRecipe

    @property
    def width_switches(self) -> tuple[str, ...]:
        return "max_attributes", "max_users"


@dataclass(frozen=True, kw_only=True)
class AnyModelScope(ProblemScope):
    """What `problems` draws when it has no example: the models too."""

    model: Model = field(default=Model(()), repr=False)
    max_groups: int = 3
    sample_weights: bool = True
    infinite_lambdas: bool = True
    extensions: bool = True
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


def scope_like(example: Any, switches: dict[str, Any], kind: type = Problem) -> Any:
    """Problems of the example's model and loss. With no example, those of this kind's paper."""
    if example is None:
        return (HierarchicalScope if kind is Problem else SplitScope).of(switches)
    require_kind("like", example, kind)
    is_weighted = example.sample_weight is not None
    if kind is SplitProblem:
        return SplitScope.of(
            switches, loss=example.loss, sample_weights=is_weighted, p=example.p, q=example.q
        )
    defaults = {
        "loss": example.loss_function,
        "sample_weights": is_weighted,
        "offset": example.offset is not None,
    }
    if isinstance(example, HierarchicalProblem):
        return HierarchicalScope.of(switches, extensions=example.is_extended, **defaults)
    model = Model.of(example)
    if not model.levels:
        defaults["max_rows"] = ROWS_WITHOUT_GROUPS
    if example.n_outputs > 1:
        defaults["max_outputs"] = _MAX_OUTPUTS
    return ProblemScope.of(switches, model=model, **defaults)
