"""Grouping a deep agent's seeds into batches, each of which trains as one job."""

import dataclasses
import functools
import inspect
import math
from collections.abc import Sequence
from typing import Any

from bellmark.inputs.methods import MethodSpec
from bellmark.inputs.problems import NamedProblem
from bellmark.running.run import Job, one_torch_thread

# Below this many steps over all the seeds, trying a batch out would take longer than it saves.
FEWEST_STEPS = 20_000
# A cluster's size is not known until the jobs are sent to it.
CLUSTER_WORKERS = 16


def agent_class(method: MethodSpec) -> Any:
    """The method's class, if it is one that may train several seeds at once, or else None.

    A function is never called to find out what it makes: it may be slow, or train by itself.
    """
    source = method.source
    while isinstance(source, functools.partial):
        source = source.func
    return source if inspect.isclass(source) and hasattr(source, "_largest_batch") else None


def merge_seeds(jobs: Sequence[Job], problem: NamedProblem, parts: int) -> list[Job]:
    """The single-seed `jobs` of one method as `parts` batches, or more if those are too large."""
    method, seeds = jobs[0].method, [seed for job in jobs for seed in job.seeds]
    if len(seeds) <= parts or len(seeds) * (method.steps or 0) < FEWEST_STEPS:
        return list(jobs)
    build = functools.partial(method.build, problem)
    with one_torch_thread():
        largest = agent_class(method)._largest_batch(build, method.steps)
    count = max(parts, math.ceil(len(seeds) / largest))
    bounds = [len(seeds) * part // count for part in range(count + 1)]
    return [
        dataclasses.replace(jobs[0], seeds=tuple(seeds[bounds[part] : bounds[part + 1]]))
        for part in range(count)
    ]
