"""Sums and products together with their rounding errors, for kernels that work in double-doubles.

The operations are those of Ogita, Rump and Oishi, "Accurate sum and dot product" (2005). They recover each
rounding error exactly, so the compiler must not reorder them.
"""

from functools import partial
from typing import Any

from numba import types
from numba.extending import intrinsic

from c2s_cvx._support.compiled import lean_kernel, lean_subroutine

strict_kernel = partial(lean_kernel, fastmath=False)
strict_subroutine = partial(lean_subroutine, fastmath=False)


def _fused_multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    return types.float64(*[types.float64] * 3), lambda context, builder, signature, values: builder.fma(
        *values
    )


fused_multiply_add: Any = intrinsic(_fused_multiply_add)


@strict_subroutine
def two_sum(a: float, b: float) -> tuple[float, float]:
    """The rounded sum, and exactly what rounding lost."""
    total = a + b
    share = total - a
    return total, (a - (total - share)) + (b - share)


@strict_subroutine
def two_product(a: float, b: float) -> tuple[float, float]:
    """The rounded product, and exactly what rounding lost."""
    product = a * b
    return product, fused_multiply_add(a, b, -product)
