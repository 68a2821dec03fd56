"""The decorators for compiled code, which set numba's options in one place."""

import logging
import time
from collections.abc import Callable
from typing import Any, TypeVar, cast

from numba import njit
from numba.core import event
from numba.extending import is_jitted, register_jitable

from ensemble_core.runtime.kernel_cache import OPTIONS, cache_on_disk
from ensemble_core.runtime.linking import LinkOnly

Function = TypeVar("Function", bound=Callable[..., Any])


class _CompileNotice(event.Listener):  # type: ignore[misc]
    """Tells the user once that kernels are compiling, if one of ours takes long."""

    def __init__(self) -> None:
        self.kernels: set[Any] = set()
        self._delay_seconds = 1.0
        self._since: float | None = None

    def on_start(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in self.kernels:
            self._since = time.monotonic()
        elif self._since and time.monotonic() - self._since > self._delay_seconds:
            self._delay_seconds = float("inf")
            logging.getLogger("ensemble_core").warning(
                "Compiling the kernels for this processor. They are cached for later runs."
            )

    def on_end(self, compilation: Any) -> None:
        if compilation.data["dispatcher"] in self.kernels:
            self._since = None


_notice = _CompileNotice()


event.register("numba:compile", _notice)


def defined_kernels() -> set[Any]:
    """Return the kernels of all modules that have been imported."""
    return set(_notice.kernels)


def kernel(function: Function) -> Function:
    """Compile a function on first use, cache it on disk and run it without the GIL.

    A kernel cannot allocate arrays: its caller passes them in. It may call `inline` functions
    of any module, and is compiled again when one of them, or a constant that they read, changes.
    """
    compiled = njit(nogil=True, **OPTIONS)(function)
    if is_jitted(compiled):  # NUMBA_DISABLE_JIT leaves the function as it is.
        cache_on_disk(compiled)
    _notice.kernels.add(compiled)
    return cast(Function, compiled)


def inline(function: Function) -> Function:
    """Let kernels call a function, at no cost per call. Called from Python, it runs uncompiled."""
    return cast(
        Function, register_jitable(forceinline=True, pipeline_class=LinkOnly, **OPTIONS)(function)
    )


def subroutine(function: Function) -> Function:
    """Like `inline`, for a large function that is seldom called. It is quicker to compile."""
    return cast(Function, register_jitable(pipeline_class=LinkOnly, **OPTIONS)(function))


def pasted(function: Function) -> Function:
    """Like `inline`, for a function that has one caller and itself calls a lot of code.

    Numba links a function with all that it calls, so each level of calls handles that code once
    more. This function is pasted into its caller first, which saves one level.
    """
    return cast(Function, njit(inline="always", **OPTIONS)(function))
