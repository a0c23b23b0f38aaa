"""One run of someone's function, on a copy of its inputs. Whatever goes wrong becomes a finding."""

import copy
import traceback
import warnings
from collections.abc import Iterator, Mapping
from typing import Any

import numpy as np

from c2s_cvx.testing.crosschecks.findings import Arguments, Finding, Outcome
from c2s_cvx.testing.crosschecks.program import Program, ProgramFailure
from c2s_cvx.testing.crosschecks.targets import Target

_FRAMES = 4
_DERIVED = ("design", "layout", "groups", "labels")  # other views of the same arrays


def run(solver: Any, target: Target, arguments: Arguments) -> Any:
    """The solver's answer, or the `Finding` that there is none to judge."""
    if isinstance(solver, Program):
        try:
            return solver.run(arguments, target.shapes(arguments))
        except ProgramFailure as failure:
            return Finding(failure.outcome, f"{failure.outcome}: {failure}", details=failure.output)
    given = copy.deepcopy(arguments)
    originals, before = dict(_leaves(arguments)), {}
    for name, value in _leaves(given):
        before[name] = originals.get(name, copy.copy(value))
        if isinstance(value, np.ndarray) and name in originals and not originals[name].flags.writeable:
            value.setflags(write=False)  # a deep copy drops the flag
    try:
        with warnings.catch_warnings(), np.errstate(all="ignore"):  # only the answer is judged
            warnings.simplefilter("ignore")
            answer = solver(*given.values())
    except (Exception, SystemExit) as error:
        return _exception(error)
    after: Any = dict(_leaves(given))
    for name, value in before.items():
        if not np.array_equal(value, after.get(name)):
            return Finding(Outcome.CHANGED_INPUTS, f"changed inputs: it altered {name}")
    return answer


def _exception(error: BaseException) -> Finding:
    frames = traceback.extract_tb(error.__traceback__)[1:][-_FRAMES:]
    message = f"{type(error).__name__}: {error}".splitlines()[0][:300]
    details = "".join(traceback.format_list(frames)).rstrip()
    if "read-only" in message and any(
        word in message for word in ("output array", "destination", "sort array")
    ):
        message = f"changed inputs: it writes to a read-only array, as the problem's are ({message})"
        return Finding(Outcome.CHANGED_INPUTS, message, details=details)
    if "read-only" in message:
        message += ". A problem's arrays are read-only: hand that library a copy"
    return Finding(Outcome.EXCEPTION, f"exception: {message}", details=details)


def _leaves(value: Any, name: str = "") -> Iterator[tuple[str, Any]]:
    """Every public array, number and string inside a value, by its path."""
    if isinstance(value, np.ndarray | np.generic | int | float | str):
        yield name, value
    elif hasattr(value, "_asdict"):
        yield from _leaves(value._asdict(), name)
    elif isinstance(value, tuple | list):
        for index, item in enumerate(value):
            yield from _leaves(item, f"{name}[{index}]")
    else:
        for key, item in (value if isinstance(value, Mapping) else getattr(value, "__dict__", {})).items():
            if isinstance(value, Mapping) or not (key.startswith("_") or key in _DERIVED):
                yield from _leaves(item, f"{name}.{key}" if name else key)
