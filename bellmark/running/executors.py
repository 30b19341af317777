"""Executing jobs on this machine's cores, or on a Dask cluster.

Jobs and results are pickled, so workers need no shared disk.
"""

import functools
import sys
import threading
from collections.abc import Iterator, Sequence
from importlib.metadata import version
from typing import Any

import cloudpickle

from bellmark.running.fingerprints import is_users_module
from bellmark.running.run import Job, Run, RunFailure, execute_job
from bellmark.running.scorer import Scorer
from mdp._utils.checks import require_extra
from mdp._utils.processes import run_in_pool
from mdp.errors import warn

Task = tuple[Scorer, Job]
# Each task's index, with a result for each of its seeds or one failure for them all.
TaskResults = Iterator[tuple[int, list[Run | RunFailure] | RunFailure]]

CONNECT_SECONDS = 10
_task_lock = threading.Lock()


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
    """Many tasks share a scorer, which is pickled once."""
    scorers = {id(scorer): scorer for scorer, _ in tasks}
    packed = {key: _pickle_by_value(scorer) for key, scorer in scorers.items()}
    ours = version("bellmark")
    return [(packed[id(scorer)], _pickle_by_value((ours, job))) for scorer, job in tasks]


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


def _run_pickled_task(scorer: bytes, call: bytes) -> list[Run | RunFailure] | RunFailure:
    # A Dask worker may have several threads, and runs that share a process disturb each other.
    with _task_lock:
        try:
            wanted, job = cloudpickle.loads(call)
            if wanted != version("bellmark"):
                return RunFailure(f"A worker has Bellmark {version('bellmark')}, not {wanted}.")
            return execute_job(cloudpickle.loads(scorer), job)
        except Exception as error:
            return RunFailure.of(error)
