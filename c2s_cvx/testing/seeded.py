"""Running Hypothesis from a seed, with no files left behind and no settings changed."""

import importlib
import tempfile
import threading
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from typing import Any, TypeVar
from unittest import mock

import hypothesis
from hypothesis import HealthCheck, Phase, Verbosity, configuration
from hypothesis.strategies import SearchStrategy

from c2s_cvx._support.validation import count

Example = TypeVar("Example")

_HOME_LOCK = threading.RLock()


@contextmanager
def isolated() -> Iterator[None]:
    """Keep Hypothesis from writing its caches here, and from drawing numbers that it finds in source files.

    It has no setting for either. Should a release lack the names used here, runs work all the same, but
    leave a `.hypothesis` folder, or give other examples for a seed after an edit or an import.
    """
    with _HOME_LOCK, ExitStack() as stack:
        with suppress(AttributeError, TypeError):
            home: Any = configuration.storage_directory(intent_to_write=False)
            stack.callback(configuration.set_hypothesis_home_dir, getattr(home, "path", home))
            configuration.set_hypothesis_home_dir(
                stack.enter_context(tempfile.TemporaryDirectory(prefix="c2s-cvx-"))
            )
        with suppress(AttributeError, ImportError):
            providers = importlib.import_module("hypothesis.internal.conjecture.providers")
            stack.enter_context(
                mock.patch.multiple(providers, _get_local_constants=providers.Constants, CONSTANTS_CACHE={})
            )
        yield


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
    # Nor has a property test that the caller is in: `given` refuses to nest, unless called in another thread.
    with ThreadPoolExecutor(1) as thread:
        given = thread.submit(hypothesis.given, strategy).result()

    @hypothesis.seed(count("seed", seed, 0))
    @settings
    @given
    def drive(example: Example) -> None:
        test(example)

    with isolated():
        drive()


def sample(strategy: SearchStrategy[Example], examples: int, seed: int = 0) -> list[Example]:
    """Up to `examples` draws, the simplest first."""
    drawn: list[Example] = []
    if count("examples", examples, 0):
        run(drawn.append, strategy, examples=examples, seed=seed, shrink=False)
    return drawn
