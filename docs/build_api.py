"""Write docs/api.md from the docstrings: `python docs/build_api.py`. A test keeps the two in step."""

import inspect
from enum import Enum
from functools import cached_property
from pathlib import Path

import c2s_cvx

MODULES = ("datasets", "plots", "prox", "testing", "testing.strategies", "testing.claims", "theory")


def ours(value):
    return getattr(value, "__module__", "").startswith("c2s_cvx")


def signature(function):
    parameters = [
        parameter.replace(annotation=inspect.Parameter.empty)
        for parameter in inspect.signature(function).parameters.values()
        if parameter.name not in ("self", "cls")
    ]
    return str(inspect.Signature(parameters))


def members(cls):
    """The documented public methods and properties that the package itself defines."""
    for name in sorted(name for name in dir(cls) if not name.startswith(("_", "set_"))):
        owner = next(base for base in cls.__mro__ if name in vars(base))
        member = vars(owner)[name]
        member = getattr(member, "fn", getattr(member, "__func__", member))
        if (
            ours(owner)
            and (isinstance(member, property | cached_property) or inspect.isfunction(member))
            and member.__doc__
        ):
            call = signature(member) if inspect.isfunction(member) else ""
            yield f"- `{name}{call}`: {' '.join(member.__doc__.split())}"


def entry(name, value):
    """A function or class, its docstring as written, and its members."""
    plain = not inspect.isclass(value) or (
        inspect.isfunction(value.__init__) and not hasattr(value, "__dataclass_fields__")
    )
    lines = [f"### `{name}`", ""]
    if inspect.isclass(value) and issubclass(value, Enum):
        return [*lines, inspect.getdoc(value), "", ", ".join(f'`"{member.value}"`' for member in value), ""]
    lines += ["```text", *([name + signature(value), ""] if plain else []), inspect.getdoc(value), "```", ""]
    listed = list(members(value)) if inspect.isclass(value) else []
    return [*lines, *listed, *[""] * bool(listed)]


def build():
    lines, seen = (
        ["# API reference", "", "Built from the docstrings by `python docs/build_api.py`.", ""],
        set(),
    )
    for module in (c2s_cvx, *(__import__(f"c2s_cvx.{name}", fromlist=["_"]) for name in MODULES)):
        lines += [f"## `{module.__name__}`", "", inspect.getdoc(module), ""]
        own = (
            name
            for name, value in vars(module).items()
            if getattr(value, "__module__", "") == module.__name__
        )
        for name in getattr(module, "__all__", None) or sorted(
            name for name in own if not name.startswith("_")
        ):
            value = getattr(module, name)
            if (inspect.isclass(value) or inspect.isfunction(value)) and ours(value) and value not in seen:
                seen.add(value)
                lines += entry(name, value)
    return "\n".join(lines)


if __name__ == "__main__":
    Path(__file__).with_name("api.md").write_text(build(), encoding="utf-8")
