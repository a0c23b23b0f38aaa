"""The kernel cache. Each `load` imports small modules afresh, as a new process would."""

import importlib
import os
import subprocess
import sys
from functools import partial
from pathlib import Path

import numba
import numpy as np
import pytest

from c2s_cvx._support import compiled, compiler

SOURCES = {
    # Each copy would otherwise leave a listener of its own with numba.
    "cached_compiled": Path(compiled.__file__)
    .read_text(encoding="utf-8")
    .replace("event.register", "# event.register"),
    "cached_constants": """
from typing import NamedTuple
OFFSET = 100.0
class Pair(NamedTuple):
    first: float
    second: float
""",
    "cached_helpers": """
from cached_compiled import fortran, subroutine
from cached_constants import OFFSET
dscal = fortran("blas", "dscal")
@subroutine
def shift(x):
    dscal(1, 2.0, x, 1)
    return x[0] + OFFSET
@subroutine
def unused(x):
    return x + 7
""",
    "cached_kernels": """
import cached_helpers
from cached_compiled import kernel
@kernel
def total(x, pair):
    return cached_helpers.shift(x) + pair.first
""",
}


@pytest.fixture
def folder(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    monkeypatch.setattr("numba.config.CACHE_DIR", "")
    for name, source in SOURCES.items():
        (tmp_path / f"{name}.py").write_text(source, encoding="utf-8")
    assert load() == (112.0, "compiled")
    return tmp_path


def load():
    for name in SOURCES:
        sys.modules.pop(name, None)
    total = importlib.import_module("cached_kernels").total
    value = total(np.ones(1), sys.modules["cached_constants"].Pair(first=10.0, second=20.0))
    return value, "cached" if total.stats.cache_hits else "compiled"


def edit(folder, module, old, new):
    path = folder / f"cached_{module}.py"
    source = path.read_text(encoding="utf-8")
    assert old in source
    path.write_text(source.replace(old, new), encoding="utf-8")


def test_a_change_to_anything_that_a_kernel_uses_recompiles_it(folder):
    for change, expected in [
        (("kernels", "+ pair", "- pair"), 92.0),
        (("helpers", "2.0", "3.0"), 93.0),
        (("constants", "100.0", "200.0"), 193.0),
        (("constants", "first: float\n    second", "second: float\n    first"), 193.0),
        (("compiled", "c2s_cvx_{name}", "renamed_{name}"), 193.0),
        (("compiled", '"reassoc", ', ""), 193.0),
        (("compiled", "alloca_once_value(builder,", "alloca_once_value(builder or None,"), 193.0),
    ]:
        edit(folder, *change)
        assert load() == (expected, "compiled"), change
        assert load() == (expected, "cached"), change


def test_other_changes_do_not(folder):
    edit(folder, "helpers", "x + 7", "x + 8")
    edit(folder, "kernels", "@kernel", "# A comment moves the kernel down.\n@kernel")
    assert load() == (112.0, "cached")


def test_a_damaged_entry_is_replaced(folder):
    (entry,) = folder.glob("__pycache__/*.nbc")
    whole = entry.read_bytes()
    middle = len(whole) // 2
    for damaged in (b"", whole[:middle], whole[:middle] + b"\xff" * 8 + whole[middle + 8 :]):
        entry.write_bytes(damaged)
        assert load() == (112.0, "compiled")
        assert load() == (112.0, "cached")


def test_an_entry_that_cannot_be_written_is_no_error(folder):
    (entry,) = folder.glob("__pycache__/*.nbc")
    entry.unlink()
    entry.mkdir()
    assert load() == (112.0, "compiled")


def test_another_process_finds_every_kernel_of_a_solve():
    code = """if True:
        import gc, numba, c2s_cvx as c2s
        c2s.solve(c2s.HierarchicalProblem([[1.0], [2.0]], [1.0, 3.0], [0, 0], [0, 1], (1, 1, 1)))
        stats = [item.stats for item in gc.get_objects() if type(item) is numba.core.registry.CPUDispatcher]
        print(any(each.cache_hits for each in stats), any(each.cache_misses for each in stats))
    """
    for seed in "12":
        environment = os.environ | {"PYTHONHASHSEED": seed}
        done = subprocess.run([sys.executable, "-c", code], env=environment, capture_output=True, text=True)
    assert done.stdout.split() == ["True", "False"], done.stderr


def test_a_kernel_with_signatures_compiles_when_first_used_and_only_for_them():
    @partial(compiled.lean_kernel, signature_or_function=[(compiled.any_layout(1),)])
    def last(x):
        return x[-1]

    assert not last.signatures
    assert [last(x) for x in (np.arange(4.0), np.arange(4.0)[::2])] == [3, 2]
    assert last.signatures == [(compiled.any_layout(1),)]


@pytest.mark.parametrize("missing", ["caching.FunctionCache", "caching.CompileResultCacheImpl.rebuild"])
def test_a_name_that_numba_drops_costs_only_a_compilation(folder, monkeypatch, missing):
    monkeypatch.delitem(sys.modules, "c2s_cvx._support.kernel_cache")
    monkeypatch.delattr(f"numba.core.{missing}")
    assert load() == (112.0, "compiled")


@pytest.mark.parametrize("is_broken", [False, True])
def test_lean_kernels_take_the_short_way_through_llvm_unless_numba_has_changed(is_broken, monkeypatch):
    if is_broken:
        monkeypatch.setattr(compiler, "binding", None)
    double = compiled.lean_subroutine(lambda x: 2 * x)
    caller = numba.njit(lambda x: double(x) + 1)
    assert caller(3.0) == 7
    [compilation] = double.overloads.values()
    assert isinstance(compilation.library, compiler._Library) != is_broken


@pytest.mark.parametrize(("terminal", "notices"), [(True, 1), (False, 0)])
def test_compiling_is_announced_once_on_a_terminal(terminal, notices, monkeypatch, capsys):
    monkeypatch.setattr(sys.stderr, "isatty", lambda: terminal)
    monkeypatch.setattr(compiled._Notice, "has_spoken", True)  # the one that is always listening
    notice = compiled._Notice()
    notice.has_spoken = False

    def double(x):
        return 2 * x

    double.__module__ = compiled.__name__
    with numba.core.event.install_listener("numba:compile", notice):
        assert [numba.njit(double)(x) for x in (1, 1.5)] == [2, 3]
    assert capsys.readouterr().err.count("is compiling") == notices
