"""How kernels are compiled, and how they reach BLAS and LAPACK."""

import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import partial
from typing import Any

import numba
from llvmlite import binding, ir
from numba.core import cgutils, event, types
from numba.extending import get_cython_function_address, intrinsic, is_jitted

from c2s_cvx._support.text import is_terminal

# numba has no public way to give a kernel our cache, or the options below that are `_optional`. Where a
# release lacks one of these names, kernels compile or run more slowly, and nothing else changes.
_TargetOptions: Any = None
with suppress(ImportError):
    from numba.core.cpu import CPUTargetOptions as _TargetOptions  # type: ignore[no-redef]


def _optional(**options: bool) -> dict[str, Any]:
    return {name: value for name, value in options.items() if hasattr(_TargetOptions, name)}


# Sums may be reordered so that loops vectorise; infinities and NaN keep their meaning.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "fastmath": {"reassoc", "contract", "nsz"},
    **_optional(no_cfunc_wrapper=True),
}

# A named tuple as a plain one, whose type numba finds far sooner on each call. The kernel names it again.
Fields = tuple[Any, ...]

# The one-letter options of BLAS and LAPACK.
UPPER, PLAIN, TRANSPOSED, WHOLE = b"UNTA"


class _Notice(event.Listener):
    """Says once, on a terminal, that our kernels are compiling."""

    has_spoken = False

    def on_start(self, compilation: Any) -> None:
        is_ours = compilation.data["dispatcher"].py_func.__module__.startswith("c2s_cvx.")
        if is_ours and not self.has_spoken and is_terminal():
            self.has_spoken = True
            print("c2s_cvx is compiling its kernels, and keeps them for later runs", file=sys.stderr)

    def on_end(self, compilation: Any) -> None:
        pass


event.register("numba:compile", _Notice())


def kernel(function: Callable[..., Any], signature_or_function: Sequence[Any] = (), **options: Any) -> Any:
    """Compile scalar loops, cached on disk wherever there is somewhere to write.

    A kernel may use the kernels, subroutines and constants of any file, by name. Given a list of
    signatures, as `numba.njit` would take it, it is compiled for those and no others, when first used.
    """
    dispatcher = numba.njit(**_OPTIONS | options)(function)
    if not is_jitted(dispatcher):  # under NUMBA_DISABLE_JIT
        return dispatcher
    with suppress(Exception):  # such as on a read-only install with no writable home
        from c2s_cvx._support.kernel_cache import KernelCache

        dispatcher._cache = KernelCache(dispatcher)
    compile_one = dispatcher.compile

    def compile_declared(_: Any) -> Any:
        """numba asks for the types of the first call, and then calls what this returns."""
        with suppress(RuntimeError):  # another thread got there first, and has disabled compiling
            for signature in signature_or_function:
                compile_one(signature)
        dispatcher.disable_compile()
        return dispatcher

    if signature_or_function:
        dispatcher.compile = compile_declared
    return dispatcher


def subroutine(function: Callable[..., Any], **options: Any) -> Any:
    """Compile a function that only kernels call. It is cached as part of them."""
    return numba.njit(**_optional(no_cpython_wrapper=True) | _OPTIONS | options)(function)


# For code that allocates nothing: without reference counts, a view of a row costs no atomic operation.
_LEAN = _optional(_nrt=False)
with suppress(Exception):
    from c2s_cvx._support.compiler import LeanCompiler

    _LEAN["pipeline_class"] = LeanCompiler
lean_kernel: Any = partial(kernel, **_LEAN)
lean_subroutine: Any = partial(subroutine, **_LEAN)


def any_layout(dimensions: int) -> Any:
    """The type of float64 arrays with any strides, so that one compilation serves them all."""
    return types.Array(types.float64, dimensions, "A", readonly=True)


def fortran(library: str, name: str) -> Any:
    """A routine of SciPy's "blas" or "lapack", callable inside kernels with Fortran's argument list.

    Arrays pass their first element's address, and Fortran sees a C-ordered matrix transposed. This
    compiles in milliseconds, where `np.linalg` inside a kernel takes seconds, and it can be cached.
    """
    symbol = f"c2s_cvx_{name}"
    binding.add_symbol(symbol, get_cython_function_address(f"scipy.linalg.cython_{library}", name))

    def generate(context: Any, builder: Any, signature: Any, packed: Any) -> Any:
        addresses = []
        for kind, value in zip(signature.args[0], cgutils.unpack_tuple(builder, packed[0]), strict=True):
            if isinstance(kind, types.Array):
                address = context.make_array(kind)(context, builder, value).data
            else:
                scalar = types.int32 if isinstance(kind, types.Integer) else types.float64
                address = cgutils.alloca_once_value(builder, context.cast(builder, value, kind, scalar))
            addresses.append(builder.bitcast(address, cgutils.voidptr_t))
        prototype = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t] * len(addresses))
        builder.call(cgutils.get_or_insert_function(builder.module, prototype, symbol), addresses)
        return context.get_dummy_value()

    def routine(typing_context, *arguments):  # type: ignore[no-untyped-def]
        return types.none(types.StarArgTuple.from_types(arguments)), generate

    return intrinsic(routine)
