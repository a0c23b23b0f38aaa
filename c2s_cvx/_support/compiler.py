"""A shorter way through LLVM for kernels that count no references.

numba optimises each function alone, then with its subroutines, and makes machine code at every level of
calls. Here a kernel is optimised once, as a whole. Loops are vectorised but not unrolled: most are short.
"""

from contextlib import suppress
from typing import Any

from llvmlite import binding
from numba import config
from numba.core import codegen, compiler


class _Library(codegen.JITCodeLibrary):
    """The LLVM module of one function. The private names of numba that it needs are all read on creation."""

    def __init__(self, generator: Any, name: str, is_subroutine: bool) -> None:
        super().__init__(generator, name)
        self.is_subroutine = is_subroutine
        self.module = self._final_module
        self.module.data_layout = str(generator.target_data)
        self._shared_module: Any = self._shared_module  # what callers link with
        tuning = binding.create_pipeline_tuning_options(int(config.OPT))
        tuning.loop_unrolling = False
        self.passes = binding.create_pass_builder(generator._tm, tuning)
        self.enable_object_caching()

    def _optimize_functions(self, module: Any) -> None:
        """The passes over the whole module repeat these."""

    def _optimize_final_module(self) -> None:
        if not self.is_subroutine:
            self.passes.getModulePassManager().run(self.module, self.passes)
            return
        functions = [function for function in self.module.functions if not function.is_declaration]
        for function in functions:
            function.linkage = "linkonce_odr"
        self._shared_module = self.module.clone()
        # Nothing calls the original, so it needs no machine code.
        removal = binding.create_new_module_pass_manager()
        removal.add_global_dead_code_eliminate_pass()
        removal.run(self.module, self.passes)


class LeanCompiler(compiler.Compiler):
    """numba's compiler with our library, or with its own where a release lacks a name that ours needs."""

    def compile_extra(self, function: Any) -> Any:
        with suppress(Exception):
            state = self.state
            state.library = _Library(
                state.targetctx.codegen(), function.__name__, state.flags.no_cpython_wrapper
            )
        return super().compile_extra(function)
