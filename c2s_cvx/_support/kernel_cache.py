"""The disk cache of compiled kernels.

numba's own cache watches only a kernel's file and trusts what it reads back, so a change to a subroutine
elsewhere, or a damaged entry, runs wrong machine code. Here an entry is named after everything that went
into it, and carries a checksum. Anything else is a miss, and the kernel is compiled again.
"""

import hashlib
import pickle
import sys
from collections.abc import Iterator
from contextlib import suppress
from enum import EnumMeta
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

import numba
import numpy as np
from numba.core import caching, serialize, types
from numba.extending import is_jitted

from c2s_cvx._support.atomic import replacing

# Their versions stand for their code.
_LIBRARIES = {"llvmlite", "numba", "numpy", *sys.stdlib_module_names}
_CHECKSUM_BYTES = hashlib.sha256().digest_size
_VERSIONS = sys.version, numba.__version__, np.__version__


class KernelCache(caching.FunctionCache):
    """The cache of one kernel, in the folder that numba chooses. Raises RuntimeError if there is none."""

    def __init__(self, dispatcher: Any) -> None:
        super().__init__(dispatcher.py_func)
        self.dispatcher = dispatcher

    # There is a file for each compilation, and no index for two processes to race over. Whatever goes wrong,
    # be it a full disk or a change in numba's private names, costs a compilation and no more.

    def load_overload(self, signature: Any, context: Any) -> Any:
        with suppress(Exception):
            path = self.entry(signature, context.codegen())
            stored = path.read_bytes()
            payload = stored[_CHECKSUM_BYTES:]
            if stored.startswith(_checksum(path.name, payload)):
                context.refresh()
                return self._impl.rebuild(context, pickle.loads(payload))

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with suppress(Exception):
            if self._impl.check_cachable(compiled):
                path = self.entry(signature, compiled.codegen)
                payload = serialize.dumps(self._impl.reduce(compiled))
                with replacing(path) as draft:
                    draft.write_bytes(_checksum(path.name, payload) + payload)

    def entry(self, signature: Any, codegen: Any) -> Path:
        settings = (_VERSIONS, codegen.magic_tuple(), numba.config.BOUNDSCHECK, repr(numba.config.OPT))
        facts = [settings, *_describe((self.dispatcher, signature), set())]
        digest = hashlib.sha256(repr(facts).encode()).hexdigest()
        module = self.dispatcher.py_func.__module__.rpartition(".")[2]
        return Path(self.cache_path, f"{module}.{self.dispatcher.__name__}-{digest[:24]}.nbc")


def _checksum(name: str, payload: bytes) -> bytes:
    return hashlib.sha256(name.encode() + payload).digest()


def _describe(value: Any, seen: set[Any]) -> Iterator[Any]:
    """What the compiler takes from a value, as facts whose `repr` is the same in every process."""
    if is_jitted(value):
        yield from _describe((value.targetoptions, value.locals), seen)
        yield from _describe_function(value.py_func, seen)
    elif isinstance(value, FunctionType) and str(value.__module__).partition(".")[0] not in _LIBRARIES:
        yield from _describe_function(value, seen)
    elif hasattr(value, "__wrapped__"):  # an intrinsic
        yield from _describe(value.__wrapped__, seen)
    elif isinstance(value, CodeType):  # without its line numbers: moving a kernel does not change it
        yield value.co_code, value.co_names, value.co_varnames, value.co_argcount, value.co_exceptiontable
        yield from _describe(value.co_consts, seen)
    elif isinstance(value, types.BaseTuple):  # the name of a named tuple's type omits its fields
        yield from _describe((getattr(value, "instance_class", None), *value.types), seen)
    elif isinstance(value, EnumMeta):
        yield repr(value.__members__)
    elif isinstance(value, np.ndarray):
        yield value.dtype, value.shape, value.strides, value.tobytes()
    elif isinstance(value, set | frozenset):
        yield sorted(map(repr, value))
    elif isinstance(value, tuple | list | dict):
        yield len(value), getattr(value, "_fields", None)
        for item in value.items() if isinstance(value, dict) else value:
            yield from _describe(item, seen)
    elif isinstance(value, ModuleType):
        yield value.__name__
    elif hasattr(value, "__qualname__"):  # a class, or a function of another library
        yield value.__qualname__, getattr(value, "_fields", None), getattr(value, "_field_defaults", None)
    else:
        yield repr(value)


def _describe_function(function: Any, seen: set[Any]) -> Iterator[Any]:
    """A function's code, and every function and constant that it can reach by name, in any file."""
    yield function.__module__, function.__qualname__
    if function in seen:
        return
    seen.add(function)
    enclosed = [cell.cell_contents for cell in function.__closure__ or ()]
    yield from _describe((function.__code__, function.__defaults__, enclosed), seen)
    names = sorted(_names(function.__code__))
    namespaces = [function.__globals__]
    modules = set()
    for namespace in namespaces:
        for name in filter(namespace.__contains__, names):
            value = namespace[name]
            yield from _describe((name, value), seen)
            if isinstance(value, ModuleType) and value not in modules:  # as in `task_kernels.evaluate`
                modules.add(value)
                namespaces.append(vars(value))


def _names(code: CodeType) -> set[str]:
    """The globals and attributes that this code, or code nested in it, mentions."""
    return set(code.co_names).union(*(_names(item) for item in code.co_consts if isinstance(item, CodeType)))
