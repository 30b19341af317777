"""How rival methods share one job, when nobody can tell beforehand which suits it.

Every method has a price: the work that it is expected to need. The cheapest takes a turn, going
on from where the last one stopped, and after each step it forecasts the work that it has left.

    It keeps its turn while  (work spent in the turn) * (forecast) <= (next cheapest price) ** 2.

So a method that is nearly there may finish, and one that is going nowhere is dropped after a small
part of what its rival costs. Its forecast then becomes its price, unless twice its last price or
twice what it spent is more. So the turns that are lost add up to a small multiple of the winner.

Work is counted, not timed, so that runs repeat. The unit is reading one move of a chain.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

Forecasts = Generator[float, None, None]

_GLOOMIEST = 64  # No pace is trusted to look further ahead than this many times the work so far.


class Job(Protocol):
    """What the methods share."""

    work: float

    @property
    def done(self) -> bool:
        """Whether there is no more to do."""


@dataclass
class Method:
    """A way to do a job.

    Attributes:
        steps: Starts a turn. A forecast of inf gives the job up for good.
        appraise: Finds a truer price, or inf. That takes work, so it waits until it matters.
    """

    name: str
    price: float
    steps: Callable[[], Forecasts]
    appraise: Callable[[], float] | None = None


def take_turns(job: Job, methods: Sequence[Method]) -> Method | None:
    """Work until `job` is done. Returns the method that finished it, unless all gave up."""
    while method := _cheapest(methods, math.inf):
        others = [other for other in methods if other is not method]
        began, forecast = job.work, 0.0
        with closing(method.steps()) as steps:
            for forecast in steps:
                if job.done or _cheapest(others, math.sqrt((job.work - began) * forecast)):
                    break
        if job.done:
            method.price = job.work - began
            return method
        method.price = max(forecast, 2 * method.price, 2 * (job.work - began))
    return None


def _cheapest(methods: Sequence[Method], limit: float) -> Method | None:
    """The cheapest method, if its price is below `limit`."""
    while methods and (method := min(methods, key=lambda method: method.price)).price < limit:
        if method.appraise is None:
            return method
        method.price, method.appraise = method.appraise(), None
    return None


class Pace:
    """Forecasts for a method whose error falls by a steady factor for each unit of work."""

    def __init__(self, job: Job) -> None:
        self._job, self._began = job, job.work
        self._records: deque[tuple[float, float]] = deque()

    def forecast(self, error: float, goal: float) -> float:
        """The work left, at the pace of the latter half of the turn."""
        work, records = self._job.work - self._began, self._records
        error = min(error, records[-1][1]) if records else error
        records.append((work, error))
        if len(records) == 1 or error <= goal:
            return 0.0
        while len(records) > 2 and records[1][0] <= work / 2:
            records.popleft()
        then, before = records[0]
        if not (error < before < math.inf and goal > 0):
            return _GLOOMIEST * work
        left = (work - then) * math.log(error / goal) / math.log(before / error)
        return min(left, _GLOOMIEST * work)
