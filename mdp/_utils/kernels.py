"""How kernels are compiled, and how they are spread over the cores.

A kernel takes plain arrays, and may call kernels in any file. Kernels release the GIL and run on a
thread pool: Numba's `parallel=True` survives neither `fork` nor calls from several Python threads.
"""

import functools
import hashlib
import os
import re
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.extending import overload

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Casts within kernels. An unsigned index spares Numba a test for a negative one at every access.
signed: Any = np.int64
unsigned: Any = np.uint64
index32: Any = np.uint32

_ROOT = Path(__file__).parents[2]
_IMPORT = re.compile(r"\nfrom ((?:mdp|planners)[\w.]*) import (\([^)]*|.*)")


@functools.cache
def _digest(module: str) -> str:
    """A digest of a module's source and of all the sources of ours that it imports."""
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
        # Numba's cache watches only a function's own file, but it is named after the function.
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
    """A kernel that allocates nothing. Without reference counts it compiles and runs faster."""
    return kernel_with(_nrt=False, fastmath={"contract"})(function)


def inner_kernel(function: F) -> F:
    """A kernel that allocates nothing, for others to call at every step. Python may call it too.

    It is copied into its caller, since passing arrays and counting references to them would cost
    more than its arithmetic.
    """
    alone = functools.cache(lambda: kernel(function))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        return alone()(*arguments, **keywords)

    inline_as(call, function)
    return cast(F, call)


def inline_as(name: Callable[..., Any], body: Callable[..., Any]) -> None:
    """Make kernels that call the Python function `name` run `body`, which allocates nothing."""
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    overload(name, jit_options=options)(functools.wraps(body)(lambda *_, **__: body))


def thread_count() -> int:
    """The cores that this process may use, unless NUMBA_NUM_THREADS says otherwise."""
    return numba.config.NUMBA_NUM_THREADS


@functools.cache
def _pool(process_id: int) -> ThreadPoolExecutor:
    """One pool a process: a forked child does not inherit its parent's threads."""
    return ThreadPoolExecutor(thread_count(), thread_name_prefix="bellmark")


def in_threads(work: Callable[[T], R], parts: Sequence[T]) -> list[R]:
    """Return `[work(part) for part in parts]`, with the parts running at the same time."""
    others = [_pool(os.getpid()).submit(work, part) for part in parts[1:]]
    return [work(parts[0]), *(future.result() for future in others)]
