"""Executing tasks in this process, on this machine's cores, or on a Dask cluster.

Tasks and results are pickled, so workers need no shared disk. A task that raises gives a
`RunFailure`, and the others continue.
"""

import functools
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import cloudpickle

from bellmark.running.fingerprints import is_users_module
from mdp._utils.checks import require_extra
from mdp._utils.processes import run_in_pool
from mdp.errors import warn

# A function, an argument that many tasks share (pickled once), and the task's own argument.
Task = tuple[Callable[[Any, Any], Any], Any, Any]
TaskResults = Iterator[tuple[int, Any]]

CONNECT_SECONDS = 10
_task_lock = threading.Lock()


@dataclass(frozen=True)
class RunFailure:
    """The error message and traceback of a task that gave no result."""

    message: str
    trace: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "RunFailure":
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def run_serially(tasks: Sequence[Task]) -> TaskResults:
    """Yield each task's index and result, in order."""
    for index, (function, shared, argument) in enumerate(tasks):
        try:
            result = function(shared, argument)
        except Exception as error:
            result = RunFailure.of(error)
        yield index, result


def run_on_cores(tasks: Sequence[Task], jobs: int) -> TaskResults:
    """Yield each task's index and result as it finishes, from `jobs` worker processes."""
    calls = [functools.partial(_run_pickled_task, *packed) for packed in _pickle_tasks(tasks)]
    crash = RunFailure("Its process died: it crashed, or ran out of memory.")
    return run_in_pool(calls, jobs, if_crashed=crash)


def run_on_cluster(tasks: Sequence[Task], address: str) -> TaskResults:
    """Yield each task's index and result as it finishes. Dask repeats a lost worker's tasks."""
    require_extra("distributed", "cluster")
    from distributed import Client, as_completed

    packed = _pickle_tasks(tasks)
    try:
        client = Client(address, timeout=CONNECT_SECONDS, set_as_default=False)
    except (OSError, ValueError) as error:
        raise ValueError(
            f"No Dask scheduler answers at {address!r} ({error}). Start one with `dask scheduler`, "
            "and give the address that it prints."
        ) from None
    with client:
        if not client.nthreads():
            warn(f"Waiting for a worker: run `dask worker {address}`.")
        # Dask recomputes a task's result if its worker dies, whereas scattered data is lost.
        sent = {data: client.submit(bytes, data) for data in {shared for shared, _ in packed}}
        futures = {
            client.submit(_run_pickled_task, sent[shared], call, pure=False): index
            for index, (shared, call) in enumerate(packed)
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = RunFailure.of(error)
            yield futures.pop(future), result


def _pickle_tasks(tasks: Sequence[Task]) -> list[tuple[bytes, bytes]]:
    shared = {id(common): common for _, common, _ in tasks}
    packed = {key: _pickle_by_value(common) for key, common in shared.items()}
    return [
        (packed[id(common)], _pickle_by_value((function, argument)))
        for function, common, argument in tasks
    ]


def _pickle_by_value(subject: Any) -> bytes:
    """Pickle the user's own modules by value, since a worker may not have their files."""
    modules = [
        module
        for name, module in list(sys.modules.items())
        if _is_a_script(name, module) and name not in cloudpickle.list_registry_pickle_by_value()
    ]
    for module in modules:
        cloudpickle.register_pickle_by_value(module)
    try:
        return cloudpickle.dumps(subject)
    except Exception as error:
        raise ValueError(
            f"The problem or a method cannot be sent to another process ({error}). "
            "Use jobs=1, or create that object inside its factory."
        ) from error
    finally:
        for module in modules:
            cloudpickle.unregister_pickle_by_value(module)


def _is_a_script(name: str, module: Any) -> bool:
    """Whether a module is a single file of the user's. Packages must be installed on workers."""
    if "." in name or name == "__main__" or getattr(module, "__name__", None) != name:
        return False
    return is_users_module(name) and not hasattr(module, "__path__")


def _run_pickled_task(shared: bytes, call: bytes) -> Any:
    # A Dask worker may have several threads, and runs that share a process disturb each other.
    with _task_lock:
        try:
            function, argument = cloudpickle.loads(call)
            return function(cloudpickle.loads(shared), argument)
        except Exception as error:
            return RunFailure.of(error)
