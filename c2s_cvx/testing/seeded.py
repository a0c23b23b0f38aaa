"""Running Hypothesis from a seed, with no files left behind and no settings changed."""

import tempfile
import threading
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from typing import Any, TypeVar
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, configuration
from hypothesis.control import _current_build_context
from hypothesis.internal.conjecture import providers
from hypothesis.internal.constants_ast import Constants
from hypothesis.strategies import SearchStrategy

from c2s_cvx._support.validation import count

Example = TypeVar("Example")

_HOME_LOCK = threading.RLock()


@contextmanager
def temporary_home() -> Iterator[None]:
    """Send Hypothesis's caches to a folder that is then removed. It writes them even with no database."""
    with _HOME_LOCK, tempfile.TemporaryDirectory(prefix="c2s-cvx-") as folder:
        home: Any = configuration.storage_directory(intent_to_write=False)
        configuration.set_hypothesis_home_dir(folder)
        try:
            yield
        finally:
            configuration.set_hypothesis_home_dir(
                getattr(home, "path", home)
            )  # a plain path in older releases


def without_source_constants() -> AbstractContextManager[Any]:
    """Keep Hypothesis from drawing numbers that it finds in the source of whatever happens to be imported.

    With them, the same seed gives other examples after any edit or import.
    """
    return mock.patch.multiple(providers, _get_local_constants=Constants, CONSTANTS_CACHE={})


def run(
    test: Callable[[Example], Any],
    strategy: SearchStrategy[Example],
    *,
    examples: int = 100,
    seed: int = 0,
    shrink: bool = True,
) -> None:
    """Call `test` on drawn examples. If it raises, so does this, for the simplest example found."""
    # Everything is spelled out, so that the caller's Hypothesis profile has no say.
    settings = hypothesis.settings(
        hypothesis.settings.get_profile("default"),
        max_examples=count("examples", examples),
        phases=[Phase.generate, Phase.shrink] if shrink else [Phase.generate],
        database=None,
        deadline=None,
        derandomize=False,
        print_blob=False,
        report_multiple_bugs=False,
        suppress_health_check=list(HealthCheck),
        verbosity=Verbosity.quiet,
    )
    # Nor has a property test that the caller is in: Hypothesis refuses to nest one in another.
    with temporary_home(), without_source_constants(), _current_build_context.with_value(None):

        @hypothesis.seed(count("seed", seed, 0))
        @settings
        @hypothesis.given(strategy)
        def drive(example: Example) -> None:
            test(example)

        drive()


def sample(strategy: SearchStrategy[Example], examples: int, seed: int = 0) -> list[Example]:
    """Up to `examples` draws, the simplest first."""
    drawn: list[Example] = []
    if count("examples", examples, 0):
        run(drawn.append, strategy, examples=examples, seed=seed, shrink=False)
    return drawn
