"""How kernels are compiled, and how they are spread over the cores.

A kernel takes plain arrays and calls only kernels in its own file, because Numba's disk cache
misses changes elsewhere. Kernels release the GIL and run on a thread pool: Numba's own
`parallel=True` survives neither `fork` nor calls from several Python threads.
"""

import functools
import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import numba
import numpy as np

F = TypeVar("F", bound=Callable[..., Any])
T = TypeVar("T")
R = TypeVar("R")

# Casts within kernels. An unsigned index spares Numba a test for a negative one at every access.
signed: Any = np.int64
unsigned: Any = np.uint64


def kernel_with(**options: Any) -> Callable[[F], F]:
    """Like `kernel`, with more options for `numba.njit`."""

    def compile_lazily(function: F) -> F:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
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
