"""The disk cache of compiled kernels, and every use of numba's private API.

Numba's own cache has one index for all of a function's signatures. Two processes that write it
at once can pair a signature with another's machine code, and a damaged file is an error for good.
Here each signature has a file of its own, which is checked before use and written in one step.
Whatever goes wrong is a miss: the kernel is compiled, and its file is written again.
"""

import hashlib
import logging
import pickle
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any
from uuid import uuid4

from numba import types
from numba.core.caching import FunctionCache
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from ensemble_core.runtime.fingerprint import fingerprint

# Without numba's runtime a kernel cannot allocate, and pays for no reference counts.
OPTIONS = {"error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_on_disk(kernel: Any) -> None:
    """Give a numba dispatcher a cache, if there is a folder for one."""
    with _as_a_miss():
        kernel._cache = _KernelCache(kernel.py_func)


@contextmanager
def _as_a_miss() -> Iterator[None]:
    try:
        yield
    except Exception:
        logging.getLogger("ensemble_core").debug("The kernel cache was not used.", exc_info=True)


class _KernelCache(FunctionCache):  # type: ignore[misc]
    """Numba's choice of folder and its serialised machine code, in files of our own."""

    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._function = function

    def load_overload(self, signature: Any, context: Any) -> Any:
        # Unlike numba's, this does not first set up the compiler, which takes 0.2 s.
        with _as_a_miss():
            rtsys.initialize(context)  # For a kernel that calls ordinary numba functions.
            path, key = self._place(signature, context.codegen())
            if path.exists():
                content = path.read_bytes()
                digest, code = content[:_DIGEST_BYTES], content[_DIGEST_BYTES:]
                if digest == hashlib.sha256(key + code).digest():
                    return self._impl.rebuild(context, pickle.loads(code))
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        with _as_a_miss():
            if not self._impl.check_cachable(compiled):
                return
            path, key = self._place(signature, compiled.codegen)
            code = dumps(self._impl.reduce(compiled))
            path.parent.mkdir(parents=True, exist_ok=True)
            draft = path.with_suffix(f".{uuid4().hex[:8]}")
            try:
                draft.write_bytes(hashlib.sha256(key + code).digest() + code)
                draft.replace(path)
            finally:
                draft.unlink(missing_ok=True)

    @cached_property
    def _fingerprint(self) -> str:
        """Taken at the first call, when all that the kernel refers to has been defined."""
        digest = fingerprint(self._function)
        # Numba names machine code after this, and two versions in one process must not clash.
        self._function.__qualname__ += f"_{digest[:8]}"
        return digest

    def _place(self, signature: Any, codegen: Any) -> tuple[Path, bytes]:
        """Return a signature's file, and the key under which only current code passes its check."""
        variant = repr((_spelt_out(signature), self._index_key(signature, codegen)[1:]))
        name = f"{self._impl.filename_base}.{hashlib.sha256(variant.encode()).hexdigest()[:12]}.nbc"
        return Path(self.cache_path, name), f"{variant} {OPTIONS} {self._fingerprint}".encode()


def _spelt_out(kind: Any) -> Any:
    """Describe argument types. The name of a named tuple's type leaves out its fields."""
    if isinstance(kind, tuple | types.BaseTuple):
        owner = getattr(kind, "instance_class", None)
        return owner, getattr(kind, "fields", None), [_spelt_out(item) for item in kind]
    return str(kind)
