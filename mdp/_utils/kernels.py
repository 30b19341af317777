"""Compiling kernels with Numba.

A kernel is a compiled function of plain arrays, which may call kernels in any file. Kernels release
the GIL, and `threads` runs them on several cores.
"""

import functools
import hashlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload

F = TypeVar("F", bound=Callable[..., Any])

# Casts for use in kernels. With an unsigned index, Numba omits its check for a negative index.
signed: Any = np.int64
unsigned: Any = np.uint64
index32: Any = np.uint32

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"\nfrom ((?:mdp|planners|deep)[\w.]*) import (\([^)]*|.*)")


@functools.cache
def _digest(module: str) -> str:
    """Hash the source of a module and, recursively, of the Bellmark modules that it imports."""
    path = _ROOT.joinpath(*module.split(".")).with_suffix(".py")
    source = path.read_text(encoding="utf-8") if path.is_file() else ""
    for origin, names in _IMPORT.findall(source):
        source += _digest(origin)
        if _ROOT.joinpath(*origin.split(".")).is_dir():
            source += "".join(_digest(f"{origin}.{name}") for name in re.findall(r"\w+", names))
    return hashlib.sha256(source.encode()).hexdigest()[:12]


def kernel_with(**options: Any) -> Callable[[F], F]:
    """Like `kernel`, with more options for `numba.njit`."""

    def compile_lazily(function: F) -> F:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        # Numba invalidates its cache only when the function's own file changes. The cache is
        # keyed by name, so adding the hash also invalidates it when a callee's file changes.
        function.__qualname__ += f"_{_digest(function.__module__)}"
        try:
            return numba.njit(cache=True, **settings)(function)
        except RuntimeError:  # Numba found no writable folder for its cache.
            return numba.njit(**settings)(function)

    return compile_lazily


def kernel(function: F) -> F:
    """Compile `function` on first use, cached on disk where that is possible."""
    return kernel_with()(function)


def lean_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing, without reference counting, which is faster."""
    return kernel_with(_nrt=False, fastmath={"contract"})(function)


def inner_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing, for other kernels to call in their inner loops.

    It is inlined, since passing arrays and counting references to them would cost more than its
    arithmetic. Python can call it too.
    """
    standalone = functools.cache(lambda: kernel(function))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return standalone()(*arguments, **keywords)

    inline_as(call, function)
    return cast(F, call)


def inline_as(name: Callable[..., Any], body: Callable[..., Any]) -> None:
    """Make kernels that call the Python function `name` run `body`, which allocates nothing."""
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    overload(name, jit_options=options)(functools.wraps(body)(lambda *_, **__: body))


def thread_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, or else the number of cores this process may use."""
    return numba.config.NUMBA_NUM_THREADS
