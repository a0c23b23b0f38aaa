"""Options that several commands share, gathered by purpose."""

import csv
import inspect
import os
from collections.abc import Callable
from dataclasses import dataclass, is_dataclass
from functools import wraps
from pathlib import Path
from typing import Annotated, Any

from typer import Option

Json = Annotated[bool, Option("--json", help="Print one JSON object instead of text.")]
Lambdas = Annotated[
    tuple[float, float, float] | None, Option(metavar="L1 L2 L3", help="The three penalties.")
]
Tolerance = Annotated[float, Option(help="The relative gap to certify.")]
Scheduler = Annotated[str | None, Option(metavar="ADDRESS", help="For a folder: a Dask scheduler to use.")]

_LISTS = ("--features", "--categorical", "--group-by", "--view")


@dataclass
class Roles:
    """What a table's columns are for."""

    target: Annotated[str | None, Option(help="The column to predict.")] = None
    attribute: Annotated[str | None, Option(help="The column of attribute ids.")] = None
    user: Annotated[str | None, Option(help="The column of user ids.")] = None
    features: Annotated[
        list[str],
        Option(metavar="COLUMNS", help="The features, after spaces or commas. By default all but ids."),
    ] = ()  # type: ignore[assignment]
    categorical: Annotated[
        list[str], Option(metavar="COLUMNS", help="Features to take as categories, not numbers.")
    ] = ()  # type: ignore[assignment]
    weight: Annotated[str | None, Option(help="A column of sample weights.")] = None

    def __post_init__(self) -> None:
        self.features = names(self.features)
        self.categorical = names(self.categorical)


@dataclass
class Reading:
    """How a table was saved."""

    separator: Annotated[str | None, Option("--sep", help="The separator; by default the header's.")] = None
    decimal: Annotated[str, Option(help="The decimal mark.")] = "."
    encoding: Annotated[str, Option(help="The text encoding.")] = "utf-8-sig"
    skip_rows: Annotated[int, Option(min=0, help="Lines above the header.")] = 0

    def table(self, path: Path, *columns: Any, **options: Any) -> Any:
        """`read_table` in this dialect."""
        from c2s_cvx.tables.formats import read_table

        return read_table(path, self, *columns, **options)


@dataclass
class SplitShape:
    """SPLIT's topics and exponents."""

    topics: Annotated[int | None, Option(min=1, help="SPLIT's number of topics.")] = None
    p: Annotated[int | None, Option("--p", min=1, max=2, help="SPLIT's exponent of A; 1 selects.")] = None
    q: Annotated[int | None, Option("--q", min=1, max=2, help="SPLIT's exponent of B.")] = None

    def parameters(self) -> dict[str, int]:
        """Those that were given, as a problem or an estimator takes them."""
        return given(n_topics=self.topics, p=self.p, q=self.q)


def ungrouped(command: Callable[..., None]) -> Callable[..., None]:
    """The command as typer needs it: where a parameter is a dataclass, each of its fields is an option."""
    groups: dict[str, Any] = {}
    options: list[inspect.Parameter] = []
    for name, parameter in inspect.signature(command).parameters.items():
        if is_dataclass(parameter.annotation):
            groups[name] = parameter.annotation
            options += inspect.signature(groups[name]).parameters.values()
        else:
            options.append(parameter)

    @wraps(command)
    def run(**values: Any) -> None:
        gathered = {name: group(*map(values.pop, group.__match_args__)) for name, group in groups.items()}
        command(**gathered, **values)

    signature = inspect.Signature([option.replace(kind=option.KEYWORD_ONLY) for option in options])
    run.__dict__["__signature__"] = signature
    return run


def repeat_list_options(arguments: list[str]) -> list[str]:
    """`--features a b` as `--features a --features b`, which is the only form the parser knows."""
    result: list[str] = []
    current = None
    for argument in arguments:
        if argument.startswith("-"):
            current = argument if argument in _LISTS else None
        elif current and result[-1] != current:
            result.append(current)
        result.append(argument)
    return result


def names(values: list[str]) -> list[str]:
    """Column names from a list option. Commas separate them, and quotes protect a comma in a name."""
    rows = csv.reader(values, skipinitialspace=True)
    return [name.strip() for row in rows for name in row if name.strip()]


def given(**values: Any) -> dict[str, Any]:
    """The values that are not None."""
    return {name: value for name, value in values.items() if value is not None}


def refuse(context: str, **values: Any) -> None:
    """Refuse options that would otherwise be ignored in silence."""
    for name, value in values.items():
        if value or isinstance(value, float):  # a penalty of 0 counts
            raise ValueError(f"--{name.replace('_', '-')} does not apply {context}")


def require_writable(out: Path, *inputs: Path | None) -> None:
    """Fail before the work, not after it, and never overwrite an input."""
    if out.is_dir():
        raise ValueError(f"cannot write {out}: it is a folder")
    if not Path(os.path.realpath(out)).parent.is_dir():
        raise ValueError(f"cannot write {out}: its folder does not exist")
    if out.exists() and any(path and path.exists() and out.samefile(path) for path in inputs):
        raise ValueError(f"--out {out} is also an input, which would be lost. Choose another name")
