"""Compiling kernels with Numba.

A kernel is a compiled function of plain arrays, which may call kernels in any file. Kernels release
the GIL, and `threads` runs them on several cores.
"""

import functools
import gc
import hashlib
import math
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core.event import trigger_event
from numba.extending import overload

F = TypeVar("F", bound=Callable[..., Any])

# Casts for use in kernels. With an unsigned index, Numba omits its check for a negative index.
signed: Any = np.int64
unsigned: Any = np.uint64
index32: Any = np.uint32

TINY = 2000
"""The largest array on which Python may run a tiered kernel."""

# Python runs a kernel for this long in all: half the time that the smallest take to compile.
_INTERPRETED_SECONDS = 0.05
_thread = threading.local()  # Its `interpreting` is true while Python runs a tiered kernel.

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


def kernel_with(
    *, interpreted_size: int = 0, interpreted_calls: float = math.inf, **options: Any
) -> Callable[[F], F]:
    """Like `kernel`, with more options for `numba.njit`.

    An `interpreted_size` makes it a `tiered_kernel` for arrays up to that size, and for at most
    `interpreted_calls` calls.
    """

    def compile_lazily(function: F) -> F:
        settings = {"nogil": True, "error_model": "numpy", "no_cfunc_wrapper": True, **options}
        if interpreted_size:
            settings["fastmath"] = False  # Otherwise it is inherited from the first caller.
        # Numba invalidates its cache only when the function's own file changes. The cache is
        # keyed by name, so adding the hash also invalidates it when a callee's file changes.
        function.__qualname__ += f"_{_digest(function.__module__)}"
        try:
            compiled: Any = numba.njit(cache=True, **settings)(function)
        except RuntimeError:  # Numba found no writable folder for its cache.
            compiled = numba.njit(**settings)(function)
        if compiled is not function:  # They are the same under NUMBA_DISABLE_JIT.
            # Numba calls this when it has no code for the arguments, and runs what it returns.
            compiled._compile_for_args = _Tiers(
                compiled, interpreted_size, interpreted_calls
            ).choose
        return cast(F, compiled)

    return compile_lazily


def kernel(function: F) -> F:
    """Compile `function` on first use, cached on disk where that is possible."""
    return kernel_with()(function)


def lean_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing, without reference counting, which is faster."""
    return kernel_with(_nrt=False, fastmath={"contract"})(function)


def tiered_kernel(function: F) -> F:
    """A lean kernel that Python runs on tiny arrays, until that has taken long enough to notice.

    A first lesson then waits for no compiler. The results must be bit-identical either way, so
    there is no fused multiply-add, and the code must mean the same on NumPy's scalars.
    """
    return kernel_with(interpreted_size=TINY, _nrt=False)(function)


class _Tiers:
    """Chooses between compiling a kernel and running its Python function."""

    def __init__(self, compiled: Any, max_size: int, max_calls: float) -> None:
        self._kernel, self._compile = compiled, compiled._compile_for_args
        self._max_size = max_size
        self._calls_left, self._seconds_left = max_calls, _INTERPRETED_SECONDS

    def choose(self, *arguments: Any, **keywords: Any) -> Any:
        if self._max_size and getattr(_thread, "interpreting", False):
            return self._kernel.py_func  # The calling kernel accounts for this time.
        if self._max_size and self._is_cheap(arguments):
            return self._run
        # The compiler allocates so many objects that collecting them takes a seventh of its time.
        collects = gc.isenabled()
        gc.disable()
        try:
            return self._compile(*arguments, **keywords)
        finally:
            if collects:
                gc.enable()

    def _is_cheap(self, arguments: tuple[Any, ...]) -> bool:
        has_budget = self._calls_left > 0 and self._seconds_left > 0
        return has_budget and _size(arguments) <= self._max_size and not self._is_cached

    @functools.cached_property
    def _is_cached(self) -> bool:
        folder = self._kernel.stats.cache_path
        return bool(folder and any(Path(folder).glob(f"*.{self._kernel.__qualname__}-*.nbi")))

    def _run(self, *arguments: Any) -> Any:
        _thread.interpreting, started = True, time.thread_time()
        try:
            # This time stands in for compiling, so a timer that leaves that out leaves it out too.
            with np.errstate(all="ignore"), trigger_event("numba:compiler_lock"):
                result = self._kernel.py_func(*arguments)
        finally:
            _thread.interpreting = False
        self._calls_left -= 1
        self._seconds_left -= time.thread_time() - started
        return _as_python(result)


def _size(argument: Any) -> int:
    """The number of entries of the largest array in `argument`."""
    return max(map(_size, argument)) if isinstance(argument, tuple) else np.size(argument)


def _as_python(result: Any) -> Any:
    """`result` with Python's numbers in place of NumPy's, as compiled code returns it."""
    if isinstance(result, tuple):
        return tuple(map(_as_python, result))
    return result.item() if isinstance(result, np.generic) else result


def inner_kernel(function: F) -> F:
    """Compile a kernel that allocates nothing, for other kernels to call in their inner loops.

    It is inlined, since passing arrays and counting references to them would cost more than its
    arithmetic. Python can call it too.
    """
    standalone = functools.cache(lambda: kernel(function))

    @functools.wraps(function)
    def call(*arguments: Any, **keywords: Any) -> Any:
        interpreting = getattr(_thread, "interpreting", False)
        return (function if interpreting else standalone())(*arguments, **keywords)

    inline_as(call, function)
    return cast(F, call)


def inline_as(name: Callable[..., Any], body: Callable[..., Any]) -> None:
    """Make kernels that call the Python function `name` run `body`, which allocates nothing."""
    options = {"_nrt": False, "forceinline": True, "error_model": "numpy"}
    overload(name, jit_options=options)(functools.wraps(body)(lambda *_, **__: body))


def thread_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, or else the number of cores this process may use."""
    return numba.config.NUMBA_NUM_THREADS
