"""What `check` and `crosscheck` share: their tolerances, and loading the user's functions."""

import os
import pkgutil
import sys
from typing import Annotated, Any

from typer import Option

TolOption = Annotated[float, Option(help="The largest error that passes, as a share of the optimum.")]
AtolOption = Annotated[float, Option(help="An absolute error that passes too. An optimum of 0 needs one.")]
MaxExcessOption = Annotated[float, Option(help="SPLIT: how far above the best known point an answer may be.")]
ReferenceOption = Annotated[
    str | None, Option(help="module:function, which builds your own CVXPY model of a problem.")
]


def load_function(role: str, name: str) -> Any:
    """The object that "module:function" names. The module may be in the current folder."""
    module, colon, function = name.partition(":")
    if not (colon and module and function) or module.endswith(".py") or os.sep in module:
        raise ValueError(f"{role} must be module:function, as in my_module:my_function, not {name!r}")
    if os.getcwd() not in sys.path:  # as `python -m` has it
        sys.path.insert(0, os.getcwd())
    try:
        return pkgutil.resolve_name(name)
    except (Exception, SystemExit) as error:
        raise ValueError(f"cannot load {name!r}: {type(error).__name__}: {error}") from None
