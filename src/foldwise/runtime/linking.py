"""Compile an inner kernel only as far as its callers need.

Numba optimises every function together with all that it calls and turns it into machine code, so a deep kernel is
compiled once for each level above it. An inner kernel never runs by itself: its IR is all that anyone uses.
"""

from types import SimpleNamespace
from typing import Any

from numba.core import codegen, compiler


class _LinkOnlyLibrary(codegen.JITCodeLibrary):
    def _optimize_final_module(self) -> None:
        pass

    def _finalize_final_module(self) -> None:
        self._finalize_dynamic_globals()
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # Once finalised, it is asked only to store a pointer in the machine code, of which there is none.
        return SimpleNamespace(set_env=lambda *_: None) if self._finalized else self._codegen


class LinkOnlyCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkOnlyLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
