"""Worker processes: a pool for independent calls, and single workers that keep state.

Neither kind needs a main guard in the user's script. Both leave Ctrl-C to the parent process, and
exit when it does, even if it is killed.

The pool is joblib's. It cannot address one worker, nor interrupt one call, so `WorkerProcess`
starts an interpreter itself. `multiprocessing` does not fit: a forked child can inherit a lock that
one of torch's threads holds, and a spawned one reruns the user's script and cannot start in a pool.

A `WorkerProcess` runs this file as a script. It imports none of our packages, to start quickly.
"""

import functools
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
import time
import traceback
import warnings
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import BrokenExecutor
from contextlib import ExitStack, nullcontext, suppress
from pathlib import Path
from typing import Any, BinaryIO

import cloudpickle

# The time that a worker is given to clean up, such as by closing its env, before it is killed.
GRACE_SECONDS = 2.0

# In a pool's worker, the environment variables that came from the parent, and not from joblib.
_parent_variables: set[str] = set()


def count_cores() -> int:
    """The number of cores that this process may use, allowing for a container's limits."""
    from joblib import cpu_count

    return cpu_count()


def run_in_pool(
    calls: Sequence[Callable[[], Any]], jobs: int, *, if_crashed: Any
) -> Iterator[tuple[int, Any]]:
    """Yield each call's index and result as it finishes, from `jobs` worker processes.

    A call that kills its process has the result `if_crashed`, and the others still run.
    """
    from joblib import Parallel, delayed

    # joblib replaces a worker whose memory has grown, which loses nothing. If its warning were made
    # an error, that would end the thread that manages the pool, and the calls would never finish.
    warnings.filterwarnings("ignore", "A worker stopped while some jobs", UserWarning)
    pending, parent = dict(enumerate(calls)), (os.getpid(), Path.cwd(), dict(os.environ))

    def attempt(indices: list[int]) -> Iterator[tuple[int, Any]]:
        pool = Parallel(jobs, backend="loky", batch_size=1, return_as="generator_unordered")
        tasks = [delayed(_call_in_pool)(*parent, index, pending[index]) for index in indices]
        for index, result in pool(tasks):
            del pending[index]
            yield index, result

    while pending:
        try:
            yield from attempt(list(pending))
        except BrokenExecutor:
            # One crash breaks the whole pool. To find its cause, retry the running calls singly.
            for index in list(pending)[:jobs]:
                try:
                    yield from attempt([index])
                except BrokenExecutor:
                    del pending[index]
                    yield index, if_crashed


def _call_in_pool(
    parent: int, folder: Path, variables: dict[str, str], index: int, call: Callable[[], Any]
) -> tuple[int, Any]:
    if os.getpid() != parent:  # joblib runs calls in the parent where it cannot start workers.
        _exit_with_parent(parent)
        # joblib reuses its workers, and the parent may have changed these since they started.
        os.chdir(folder)
        for name in _parent_variables - variables.keys():
            os.environ.pop(name, None)
        os.environ.update(variables)
        _parent_variables.update(variables)
    return index, call()


@functools.cache
def _exit_with_parent(parent: int) -> None:
    import psutil

    def watch() -> None:
        psutil.Process(parent).wait()
        os._exit(1)

    signal.signal(signal.SIGINT, signal.SIG_IGN)
    threading.Thread(target=watch, daemon=True).start()


class WorkerProcess:
    """A Python process that serves calls of one function. Every message gets one reply.

    It first replies once, unasked, when it has started. The first message is a callable that
    returns a context manager, which yields the function. Each later one is a tuple of arguments.
    """

    def __init__(self) -> None:
        variables = {"PYTHONPATH": os.pathsep.join(map(str, sys.path)), "OMP_NUM_THREADS": "1"}
        self.child = subprocess.Popen(
            [sys.executable, "-P", __file__],  # -P keeps this folder's modules off the path.
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            env=os.environ | variables,
        )
        self.requests: Any = self.child.stdin
        self.replies: Any = self.child.stdout

    @property
    def alive(self) -> bool:
        return self.child.poll() is None

    def send(self, message: bytes) -> None:
        """Send a pickled message. If the process has died, `receive` reports it."""
        with suppress(OSError):
            _write(self.requests, message)

    def receive(self) -> Any:
        """Return the next reply. Raises what the call raised, or EOFError if the process died."""
        reply = pickle.loads(_read(self.replies))
        if isinstance(reply, Exception):
            raise reply
        return reply


def stop_workers(workers: list[WorkerProcess], grace_seconds: float = GRACE_SECONDS) -> None:
    """Ask the workers to exit, kill those that have not done so in time, and empty the list."""
    deadline = time.monotonic() + grace_seconds
    try:
        for worker in workers:
            with suppress(OSError):
                worker.requests.close()
        for worker in workers:
            with suppress(subprocess.TimeoutExpired):
                worker.child.wait(deadline - time.monotonic())
    finally:
        while workers:
            worker = workers.pop()
            worker.child.kill()
            worker.child.wait()
            worker.replies.close()


def call_interruptibly(function: Callable[[], Any]) -> Any:
    """Call native code that ignores Ctrl-C in a worker, which Ctrl-C then kills.

    Raises EOFError if the worker dies.
    """
    worker = WorkerProcess()
    try:
        worker.receive()
        worker.send(cloudpickle.dumps(functools.partial(nullcontext, function)))
        worker.receive()
        worker.send(pickle.dumps(()))
        return worker.receive()
    finally:
        stop_workers([worker], grace_seconds=0)


def _serve() -> None:
    """The main loop of a `WorkerProcess`."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    # Move the pipes aside, so that what user code reads or prints cannot corrupt a message.
    incoming, replies = os.fdopen(os.dup(0), "rb"), os.fdopen(os.dup(1), "wb")
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    os.dup2(2, 1)
    requests: queue.SimpleQueue[bytes] = queue.SimpleQueue()

    def listen() -> None:
        """The pipe closes however the parent exits, and this thread sees it if a call hangs."""
        with suppress(EOFError):
            while True:
                requests.put(_read(incoming))
        requests.put(b"")
        time.sleep(GRACE_SECONDS)
        os._exit(1)

    threading.Thread(target=listen, daemon=True).start()
    with suppress(BrokenPipeError), ExitStack() as stack:
        _write(replies, pickle.dumps("started"))
        function = None
        for request in iter(requests.get, b""):
            try:
                if function is None:
                    function, reply = stack.enter_context(pickle.loads(request)()), None
                else:
                    reply = function(*pickle.loads(request))
            except Exception as error:
                reply = _picklable_error(error)
            _write(replies, cloudpickle.dumps(reply))
    with suppress(OSError):
        sys.stdout.flush()
    os._exit(0)  # An orderly shutdown of torch takes longer than a short run.


def _picklable_error(error: Exception) -> Exception:
    """`error` with its traceback as a note, or a RuntimeError if it cannot be pickled."""
    trace = "".join(traceback.format_exception(error))
    try:
        error = pickle.loads(cloudpickle.dumps(error))
    except Exception:
        error = RuntimeError(f"{type(error).__name__}: {error}")
    error.add_note(f"It was raised in a worker's process:\n{trace}")
    return error


def _write(pipe: BinaryIO, message: bytes) -> None:
    pipe.write(len(message).to_bytes(8) + message)
    pipe.flush()


def _read(pipe: BinaryIO) -> bytes:
    size = int.from_bytes(pipe.read(8))
    if not size or len(message := pipe.read(size)) < size:
        raise EOFError
    return message


if __name__ == "__main__":
    _serve()
