"""A shorter way through numba and LLVM, for kernels that count no references.

numba optimises each function alone, then with its subroutines, and makes machine code at every level of
calls. Here a kernel is optimised once, as a whole. Loops are vectorised but not unrolled: most are short.
To numba `x ** 2` is a loop too, so where speed matters, write a square as a product.
"""

from contextlib import suppress
from typing import Any

from llvmlite import binding
from numba import config
from numba.core import codegen, compiler

_NEEDLESS_PASSES = ("inline_closure_likes", "nopython_rewrites")  # for comprehensions and array expressions
_OPTIMISATION_LEVEL = 2  # the third gains these loops nothing


class _Library(codegen.JITCodeLibrary):
    """The LLVM module of one function. Every private name of numba's that it needs is read on creation."""

    def __init__(self, state: Any, name: str) -> None:
        generator = state.targetctx.codegen()
        super().__init__(generator, name)
        self.enable_object_caching()
        self.is_subroutine = state.flags.no_cpython_wrapper
        self.module = self._final_module
        self._shared_module: Any = self._shared_module  # what callers link with
        tuning = binding.create_pipeline_tuning_options(min(int(config.OPT), _OPTIMISATION_LEVEL))
        tuning.loop_unrolling = False
        self.builder = binding.create_pass_builder(generator._tm, tuning)

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module would repeat these."""
        module.data_layout = self.module.data_layout

    def _optimize_final_module(self) -> None:
        passes = self.builder.getModulePassManager()
        if self.is_subroutine:  # callers optimise their copy, and nothing calls the original
            for function in self.module.functions:
                if not function.is_declaration:
                    function.linkage = "linkonce_odr"
            self._shared_module = self.module.clone()
            passes = binding.create_new_module_pass_manager()
            passes.add_global_dead_code_eliminate_pass()
        passes.run(self.module, self.builder)


class LeanCompiler(compiler.Compiler):
    """numba's compiler with our library, or with its own where a release lacks a name that ours needs."""

    def define_pipelines(self) -> Any:
        pipelines = super().define_pipelines()
        with suppress(Exception):
            self.state.library = _Library(self.state, self.state.func_id.func_qualname)
            [pipeline] = pipelines
            pipeline.passes = [each for each in pipeline.passes if each[0].name() not in _NEEDLESS_PASSES]
        return pipelines
