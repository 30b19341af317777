"""Python processes that do as they are told and end with this one, and arrays that they share.

Each is a new interpreter. A forked child could inherit a lock that one of torch's threads holds,
and `multiprocessing` would run the user's script again and cannot start inside a pool's worker.
"""

from __future__ import annotations

import os
import pickle
import queue
import subprocess
import sys
import threading
import time
import traceback
from collections.abc import Callable
from contextlib import ExitStack, suppress
from itertools import count
from pathlib import Path
from typing import Any, BinaryIO, TypeAlias

import cloudpickle
import numpy as np

from deep.parts.observations import Array

Share: TypeAlias = Callable[[Array], Array]

# How long a process has to close its env, once it is no longer wanted.
GRACE_SECONDS = 2.0
# Ctrl-C is left to the parent, and what an env reads or prints must stay out of the pipes.
_PROGRAM = """import os, signal
signal.signal(signal.SIGINT, signal.SIG_IGN)
pipes = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
os.dup2(2, 1)
from deep.parts.processes import serve
serve(*pipes)"""


class Process:
    """Is sent a context manager, which gives a function; then arguments to call that with."""

    def __init__(self) -> None:
        variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
        self.child = subprocess.Popen(
            [sys.executable, "-P", "-c", _PROGRAM],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        self.orders: Any = self.child.stdin
        self.replies: Any = self.child.stdout

    @property
    def alive(self) -> bool:
        return self.child.poll() is None

    def send(self, message: bytes) -> None:
        """Pass on a pickle. If the process has died, `receive` will say so."""
        with suppress(OSError):
            _write(self.orders, message)

    def receive(self) -> Any:
        """Its next reply. Raises what it raised, or EOFError if it has died."""
        reply = pickle.loads(_read(self.replies))
        if isinstance(reply, Exception):
            raise reply
        return reply


def stop(processes: list[Process]) -> None:
    """End these processes, by force if need be, and empty the list."""
    deadline = time.monotonic() + GRACE_SECONDS
    try:
        for each in processes:
            with suppress(OSError):
                each.orders.close()
        for each in processes:
            with suppress(subprocess.TimeoutExpired):
                each.child.wait(deadline - time.monotonic())
    finally:
        while processes:
            each = processes.pop()
            each.child.kill()
            each.child.wait()
            each.replies.close()


def serve(incoming: BinaryIO, replies: BinaryIO) -> None:
    """All that a `Process` does."""
    orders: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the parent ends, and this thread sees it though an env hangs."""
        with suppress(EOFError):
            while True:
                orders.put(_read(incoming))
        orders.put(b"")
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError), ExitStack() as stack:
        _write(replies, pickle.dumps("started"))
        work = None
        for order in iter(orders.get, b""):
            try:
                if work is None:
                    work, reply = stack.enter_context(pickle.loads(order)()), None
                else:
                    reply = work(*pickle.loads(order))
            except Exception as error:
                reply = _portable(error)
            _write(replies, cloudpickle.dumps(reply))
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)  # Tearing torch down takes longer than a short run.


def sharing(folder: str) -> Share:
    """A function that moves an array into shared memory, or finds it there.

    Processes that pass the same arrays in the same order get the same memory, which starts with
    the first one's values. It outlives the files in `folder`.
    """
    paths = (Path(folder, f"{number}.npy") for number in count())

    def share(array: Array) -> Array:
        if not (path := next(paths)).exists():
            np.save(path, array)
        return np.asarray(np.load(path, mmap_mode="r+"))

    return share


def _portable(error: Exception) -> Exception:
    """`error` with its traceback as a note, or a stand-in if it would not survive a pickle."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"It was raised in a worker's process:\n{trace}")
    return error


def _write(pipe: Any, message: bytes) -> None:
    pipe.write(len(message).to_bytes(8) + message)
    pipe.flush()


def _read(pipe: Any) -> bytes:
    size = int.from_bytes(pipe.read(8))
    if not size or len(message := pipe.read(size)) < size:
        raise EOFError
    return message
