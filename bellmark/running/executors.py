"""Where work happens: in this process, on this machine's cores, or on a Dask cluster.

Work and results travel as bytes, so workers need no shared disk. A task that fails gives a
`Failure`, and the others go on.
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

# A function, an argument that many tasks share (it is packed once), and the task's own argument.
Task = tuple[Callable[[Any, Any], Any], Any, Any]
Results = Iterator[tuple[int, Any]]

CONNECT_SECONDS = 10
_one_at_a_time = threading.Lock()


@dataclass(frozen=True)
class Failure:
    """Why a task gave no result."""

    message: str
    trace: str = ""

    @classmethod
    def of(cls, error: BaseException) -> "Failure":
        return cls(f"{type(error).__name__}: {error}", "".join(traceback.format_exception(error)))


def in_this_process(tasks: Sequence[Task]) -> Results:
    """Each task's index and result, one after another."""
    for index, (work, shared, own) in enumerate(tasks):
        try:
            result = work(shared, own)
        except Exception as error:
            result = Failure.of(error)
        yield index, result


def on_cores(tasks: Sequence[Task], jobs: int) -> Results:
    """Each task's index and result as it finishes, from `jobs` worker processes."""
    calls = [functools.partial(_unpack_and_work, *packed) for packed in _pack(tasks)]
    crash = Failure("Its process died: it crashed, or ran out of memory.")
    return run_in_pool(calls, jobs, if_crashed=crash)


def on_cluster(tasks: Sequence[Task], address: str) -> Results:
    """Each task's index and result as it finishes. Dask repeats the work of a lost worker."""
    require_extra("distributed", "cluster")
    from distributed import Client, as_completed

    packed = _pack(tasks)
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
        # A task's result is made again if its worker dies, whereas scattered data would be lost.
        sent = {data: client.submit(bytes, data) for data in {shared for shared, _ in packed}}
        futures = {
            client.submit(_unpack_and_work, sent[shared], call, pure=False): index
            for index, (shared, call) in enumerate(packed)
        }
        for future in as_completed(futures, loop=client.loop):
            try:
                result = future.result()
            except Exception as error:
                result = Failure.of(error)
            yield futures.pop(future), result


def _pack(tasks: Sequence[Task]) -> list[tuple[bytes, bytes]]:
    shared = {id(common): common for _, common, _ in tasks}
    packed = {key: _dump(common) for key, common in shared.items()}
    return [(packed[id(common)], _dump((work, own))) for work, common, own in tasks]


def _dump(subject: Any) -> bytes:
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
    """A lone file of the user's, such as my_agent.py. A package has to be installed on workers."""
    if "." in name or name == "__main__" or getattr(module, "__name__", None) != name:
        return False
    return is_users_module(name) and not hasattr(module, "__path__")


def _unpack_and_work(shared: bytes, call: bytes) -> Any:
    # A Dask worker may have several threads, and runs that share a process disturb each other.
    with _one_at_a_time:
        try:
            work, own = cloudpickle.loads(call)
            return work(cloudpickle.loads(shared), own)
        except Exception as error:
            return Failure.of(error)
