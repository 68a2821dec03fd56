"""Compiling a function only as far as its callers need. This uses numba's private compiler API.

Numba makes machine code for every function, and then again inside each caller. A function that
only kernels call needs none of its own. It is still optimised first, or kernels would run slower.
"""

from types import SimpleNamespace
from typing import Any

from numba.core.codegen import JITCodeLibrary
from numba.core.compiler import Compiler


class _LinkedLibrary(JITCodeLibrary):  # type: ignore[misc]
    """LLVM code that is linked into its callers, and never run by itself."""

    def _finalize_final_module(self) -> None:
        self._finalized = True

    def get_pointer_to_function(self, name: str) -> int:
        self._ensure_finalized()
        return 0

    @property
    def codegen(self) -> Any:
        # Numba would next write to a global in the machine code, which does not exist.
        return SimpleNamespace(set_env=lambda name, env: None) if self._finalized else self._codegen


class LinkOnly(Compiler):  # type: ignore[misc]
    """The `pipeline_class` of functions that only kernels call."""

    def compile_extra(self, function: Any) -> Any:
        self.state.library = _LinkedLibrary(self.state.targetctx.codegen(), function.__qualname__)
        return super().compile_extra(function)
