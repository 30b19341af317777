"""Runs a kernel on every block of a range, on all cores, with microseconds of latency.

The blocks depend only on the problem, and each is run whole by one thread. So results are
bit-identical on any number of cores, provided that no block reads what another writes.

An iterative solver makes thousands of calls of under 100 microseconds, and waking a thread takes
about as long. So the workers wait for a job in compiled code, without the GIL, and go to sleep only
after a few milliseconds without one, as in OpenMP. Numba's own `parallel=True` is safe neither
after `fork` nor when called from several Python threads.
"""

import functools
import os
import threading
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from types import FunctionType
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from mdp._utils.arrays import Array
from mdp._utils.kernels import lean_kernel, thread_count

_MIN_BLOCK_WORK = 20_000  # Entries read. A smaller block is not worth handing to another core.
_MAX_BLOCKS = 32
_MAX_RESULTS = 8  # The most numbers that a kernel may return.
_IDLE_POLLS = 10_000  # A worker goes to sleep after finding no job this many times in a row.

# The entries of the job board: the task's code and arguments, the blocks that are unclaimed and
# unfinished, and the next block from each end.
_CODE, _FRAME, _UNCLAIMED, _UNFINISHED, _FRONT, _BACK = range(6)

_INT = ir.IntType(64)
_TASK = ir.FunctionType(ir.VoidType(), [_INT, _INT])  # Takes a frame's address and a block.
_yield_core = types.ExternalFunction(
    "SwitchToThread" if os.name == "nt" else "sched_yield", types.int32()
)
_kernel: Any = None  # Each copy of `_post_job` has its own.


def block_count(work: float, min_work: float = _MIN_BLOCK_WORK) -> int:
    """The number of blocks for a job that reads `work` entries: a power of 2, to divide evenly."""
    return min(_MAX_BLOCKS, 1 << max(0, int(work // min_work).bit_length() - 1))


def even_blocks(size: int, count: int) -> Array:
    """The boundaries of `count` blocks of `range(size)`."""
    return np.arange(count + 1) * size // count


def in_blocks(kernel: Callable[..., Any], bounds: Array, *arguments: Any) -> list[Any]:
    """`[kernel(*arguments, begin, end) for begin, end in pairwise(bounds)]`, on all cores.

    The kernel must not allocate or raise. It returns nothing or a tuple of numbers, which may come
    back as floats.
    """
    if bounds.size == 2:
        return [kernel(*arguments, bounds[0], bounds[1])]
    results, team = np.empty((bounds.size - 1, _MAX_RESULTS)), _team(os.getpid())
    # While another Python thread has the workers, this one runs all its blocks itself.
    has_workers = team.lock.acquire(blocking=False)
    try:
        board = team.wake(bounds.size - 2) if has_workers else np.zeros_like(team.board)
        width = _poster(kernel)(board, (arguments, bounds, results))
    finally:
        if has_workers:
            team.lock.release()
    return results[:, :width].tolist()


class _Team:
    """The worker threads of one process, and the board on which they look for jobs."""

    def __init__(self) -> None:
        self.board, self.lock = np.zeros(_BACK + 1, np.int64), threading.Lock()
        self._pool = ThreadPoolExecutor(_MAX_BLOCKS, thread_name_prefix="bellmark")
        self._awake: set[Future[None]] = set()

    def wake(self, count: int) -> Array:
        """Have `count` workers watch the board, if there are cores for them. Returns the board."""
        for _ in range(min(count, thread_count() - 1) - len(self._awake)):
            if not _serve.signatures:  # type: ignore[attr-defined]
                _serve(self.board, 0)  # Compile here: a fork must not catch a worker doing so.
            self._awake.add(worker := self._pool.submit(_serve, self.board, _IDLE_POLLS))
            worker.add_done_callback(self._awake.discard)
        return self.board


@functools.cache
def _team(process_id: int) -> _Team:
    """This process's team. A forked child does not inherit its parent's threads."""
    return _Team()


@functools.cache
def _poster(kernel: Any) -> Callable[..., int]:
    """`_post_job` for this kernel. Numba cannot cache a function that takes or encloses another."""
    copy = FunctionType(_post_job.__code__, {**globals(), "_kernel": kernel})
    copy.__qualname__ = kernel.py_func.__qualname__
    return lean_kernel(copy)


def _post_job(board: Array, frame: tuple[Any, ...]) -> int:
    """Post a job, join in, and wait for its end. Returns how many numbers the kernel returns."""
    board[_CODE], board[_FRAME], width = _as_task(_kernel, frame)
    count = frame[1].size - 1
    board[_UNFINISHED], board[_FRONT], board[_BACK] = count, 0, count - 1
    _exchange(board, _UNCLAIMED, count)
    while _run_block(board, _FRONT, 1):
        pass
    while _load(board, _UNFINISHED, 0):
        _yield_core()
    return width


@lean_kernel
def _serve(board: Array, patience: int) -> None:
    """Run blocks from the far end, so that each core tends to get those that are in its cache."""
    idle = 0
    while idle < patience:
        if _run_block(board, _BACK, -1):
            idle = 0
        else:
            idle += 1
            _yield_core()


@lean_kernel
def _run_block(board: Array, end: int, step: int) -> bool:
    """Claim a block and run it, if any is left. A job stays posted while a claim is unfinished."""
    if _load(board, _UNCLAIMED, 0) <= 0 or _add(board, _UNCLAIMED, -1) <= 0:
        return False
    _call_task(board[_CODE], board[_FRAME], _add(board, end, step))
    _add(board, _UNFINISHED, -1)
    return True


def _atomic(operation: str) -> Any:
    """An atomic `f(board, index, operand)`, which returns the entry's previous value."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        entries = context.make_array(signature.args[0])(context, builder, values[0]).data
        entry = builder.gep(entries, [values[1]])
        if operation == "load":
            return builder.load_atomic(entry, "seq_cst", 8)
        return builder.atomic_rmw(operation, entry, values[2], "seq_cst")

    return intrinsic(
        lambda _, board, index, operand: (types.int64(board, types.int64, types.int64), generate)
    )


_load, _add, _exchange = map(_atomic, ("load", "add", "xchg"))


def _type_call_task(_: Any, code: Any, frame: Any, block: Any) -> Any:
    """Call the `_TASK` at the address `code`."""

    def generate(context: Any, builder: Any, signature: Any, values: Any) -> None:
        builder.call(builder.inttoptr(values[0], _TASK.as_pointer()), values[1:])

    return types.void(code, frame, block), generate


def _type_as_task(typing: Any, kernel: Any, frame: Any) -> Any:
    """Wrap `kernel` as a `_TASK`, which workers can call without knowing its argument types.

    Returns the addresses of the task and of `frame`, and the length of the kernel's result. The
    frame is `(arguments, bounds, results)`, and the task fills the block's row of `results`.
    """
    call = typing.resolve_function_type(kernel, (*frame[0], types.int64, types.int64), {})
    returned = () if call.return_type == types.none else tuple(call.return_type)

    def generate(context: Any, caller: Any, signature: Any, values: Any) -> Any:
        stored = cgutils.alloca_once_value(caller, values[1])
        task = ir.Function(caller.module, _TASK, f"{caller.function.name}.task")
        builder, (address, block) = ir.IRBuilder(task.append_basic_block()), task.args
        loaded = builder.load(builder.inttoptr(address, stored.type))
        arguments, *arrays = cgutils.unpack_tuple(builder, loaded)
        bounds, results = (
            context.make_array(kind)(context, builder, array).data
            for kind, array in zip(frame.types[1:], arrays, strict=True)
        )
        ends = [builder.load(builder.gep(bounds, [builder.add(block, _INT(k))])) for k in (0, 1)]
        compiled = kernel.dispatcher.overloads[call.args]
        context.add_linking_libs([compiled.library])
        _, result = context.call_internal_no_propagate(
            builder, compiled.fndesc, call, [*cgutils.unpack_tuple(builder, arguments), *ends]
        )
        row = builder.gep(results, [builder.mul(block, _INT(_MAX_RESULTS))])
        for k, kind in enumerate(returned):
            number = context.cast(builder, builder.extract_value(result, k), kind, types.float64)
            builder.store(number, builder.gep(row, [_INT(k)]))
        builder.ret_void()
        addresses = [caller.ptrtoint(pointer, _INT) for pointer in (task, stored)]
        return context.make_tuple(caller, signature.return_type, [*addresses, _INT(len(returned))])

    return types.UniTuple(types.int64, 3)(kernel, frame), generate


_call_task: Any = intrinsic(_type_call_task)
_as_task: Any = intrinsic(_type_as_task)
