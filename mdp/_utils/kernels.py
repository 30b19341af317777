"""Compiling kernels with Numba.

A kernel is a compiled function of plain arrays, which may call kernels in any file. Kernels release
the GIL, and `threads` runs them on several cores.
"""

import functools
import gc
import hashlib
import inspect
import math
import re
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import numpy as np
from numba.core import event
from numba.extending import overload, typeof_impl

T = TypeVar("T")
F = TypeVar("F", bound=Callable[..., Any])

# Casts for use in kernels. With an unsigned index, Numba omits its check for a negative index.
signed: Any = np.int64
unsigned: Any = np.uint64
index32: Any = np.uint32

TINY = 2000
"""The largest array on which Python may run a tiered kernel."""

# Python runs a kernel for this long in all: half the time that the smallest take to compile.
_INTERPRETED_SECONDS = 0.05
_OPTIONS = {"error_model": "numpy", "no_cfunc_wrapper": True}  # That wrapper is slow to compile.
_INLINED = {**_OPTIONS, "_nrt": False, "forceinline": True}

_ROOT = Path(__file__).parents[2]
_PACKAGES = ("mdp", "planners", "deep")
_IMPORT = re.compile(rf"\nfrom ((?:{'|'.join(_PACKAGES)})[\w.]*) import (\([^)]*|.*)")


class _ThreadState(threading.local):
    interpreting = False  # True while Python runs a tiered kernel.


_thread = _ThreadState()


class _PauseCollection(event.Listener):  # type: ignore[misc]
    """Pauses garbage collection while a kernel compiles, of which it would take a seventh."""

    _paused_for: Any = None

    def on_start(self, compilation: event.Event) -> None:
        dispatcher = compilation.data["dispatcher"]
        if gc.isenabled() and dispatcher.py_func.__module__.partition(".")[0] in _PACKAGES:
            self._paused_for = dispatcher
            gc.disable()

    def on_end(self, compilation: event.Event) -> None:
        if compilation.data["dispatcher"] is self._paused_for:
            self._paused_for = None
            gc.enable()


event.register("numba:compile", _PauseCollection())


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
        settings = {**_OPTIONS, "nogil": True, **options}
        if interpreted_size:
            settings["fastmath"] = False  # Otherwise it is inherited from the first caller.
        # Numba invalidates its cache only when the function's own file changes. The cache is
        # keyed by name, so adding the hash also invalidates it when a callee's file changes.
        function.__qualname__ += f"_{_digest(function.__module__)}"
        try:
            compiled: Any = numba.njit(cache=True, **settings)(function)
        except RuntimeError:  # Numba found no writable folder for its cache.
            compiled = numba.njit(**settings)(function)
        if interpreted_size and compiled is not function:  # The same under NUMBA_DISABLE_JIT.
            compiled = _TieredKernel(compiled, interpreted_size, interpreted_calls)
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


class _TieredKernel:
    """Runs a kernel's Python function while that is cheap, and from then on its compiled code."""

    def __init__(self, compiled: Any, max_size: int, max_calls: float) -> None:
        functools.update_wrapper(self, compiled.py_func)
        self.compiled, self.py_func = compiled, compiled.py_func
        self._max_size, self._interprets = max_size, True
        self._calls_left, self._seconds_left = max_calls, _INTERPRETED_SECONDS

    def __call__(self, *arguments: Any, **keywords: Any) -> Any:
        if _thread.interpreting:
            return self.py_func(*arguments, **keywords)  # The calling kernel counts this time.
        if self._interprets and self._is_cheap((*arguments, *keywords.values())):
            return self._interpret(*arguments, **keywords)
        self._interprets = False
        return self.compiled(*arguments, **keywords)

    def _is_cheap(self, arguments: tuple[Any, ...]) -> bool:
        has_budget = self._calls_left > 0 and self._seconds_left > 0
        is_compiled = self.compiled.signatures or self._is_cached
        return has_budget and not is_compiled and _size(arguments) <= self._max_size

    @functools.cached_property
    def _is_cached(self) -> bool:
        folder = self.compiled.stats.cache_path
        return bool(folder and any(Path(folder).glob(f"*.{self.py_func.__qualname__}-*.nbi")))

    def _interpret(self, *arguments: Any, **keywords: Any) -> Any:
        _thread.interpreting, started = True, time.thread_time()
        try:
            # This time stands in for compiling, so a timer that leaves that out leaves it out too.
            with np.errstate(all="ignore"), event.trigger_event("numba:compiler_lock"):
                result = self.py_func(*arguments, **keywords)
        finally:
            _thread.interpreting = False
        self._calls_left -= 1
        self._seconds_left -= time.thread_time() - started
        return _as_python(result)


# Compiled code that refers to a tiered kernel gets its compiled code.
typeof_impl.register(_TieredKernel, lambda tiered, context: typeof_impl(tiered.compiled, context))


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
        return (function if _thread.interpreting else standalone())(*arguments, **keywords)

    inline_as(call, function)
    return cast(F, call)


def inline_as(name: Callable[..., Any], body: Callable[..., Any]) -> None:
    """Make kernels that call the Python function `name` run `body`, which allocates nothing."""
    overload(name, jit_options=_INLINED)(functools.wraps(body)(lambda *_, **__: body))


def by_class(function: Callable[..., T]) -> "functools._SingleDispatchCallable[T]":
    """`functools.singledispatch` that kernels can call too, if the first argument is a named tuple.

    A kernel compiles and inlines only the implementation for the class that it is given. Numba
    requires that they all have the same signature, annotations included.
    """
    generic = functools.singledispatch(function)

    @functools.wraps(function)
    def select(first: Any, *_: Any) -> Any:
        return inspect.unwrap(generic.dispatch(first.instance_class))

    overload(generic, jit_options=_INLINED)(select)
    return generic


def thread_count() -> int:
    """Return NUMBA_NUM_THREADS if it is set, or else the number of cores this process may use."""
    return numba.config.NUMBA_NUM_THREADS
