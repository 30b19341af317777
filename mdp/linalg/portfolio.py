"""An algorithm portfolio: several methods take turns on one task, since no rule picks the best.

Each method has an estimated cost. The cheapest runs, continuing from where the previous one
stopped, and after each step it yields a forecast of the work that it still needs. It keeps running
while

    (work spent in this turn) * (forecast) <= (cost of the next cheapest method) ** 2.

So a method that has nearly converged can finish, and one that has stalled is stopped after a small
fraction of the next method's cost. Its cost then becomes the largest of its forecast, twice its
previous cost and twice the work spent. Because costs at least double, the unsuccessful turns form a
geometric series, and add up to a small multiple of the successful one.

Work is counted rather than timed, so that runs are reproducible. The unit is reading one nonzero
transition probability.
"""

import math
from collections import deque
from collections.abc import Callable, Generator, Sequence
from contextlib import closing
from dataclasses import dataclass
from typing import Protocol

Forecasts = Generator[float, None, None]
"""A running method. After each step it yields an estimate of the work that it still needs."""

# A convergence rate is extrapolated to at most this multiple of the work spent so far.
FORECAST_LIMIT = 64


class SharedTask(Protocol):
    """The state that the methods share. Each adds the work that it does to `work`."""

    work: float

    @property
    def done(self) -> bool:
        """Whether the task is finished."""


@dataclass
class PortfolioMethod:
    """One method of a portfolio.

    Attributes:
        cost: The work that it is expected to need.
        steps: Starts a turn. A forecast of inf withdraws the method permanently.
        estimate_cost: Returns a better estimate, or inf if the method does not apply. This takes
            work itself, so it is called only once the method is the cheapest.
    """

    name: str
    cost: float
    steps: Callable[[], Forecasts]
    estimate_cost: Callable[[], float] | None = None


def take_turns(task: SharedTask, methods: Sequence[PortfolioMethod]) -> PortfolioMethod | None:
    """Run methods until `task` is done. Return the one that finished, or None if all withdrew."""
    while method := _cheapest(methods, math.inf):
        others = [other for other in methods if other is not method]
        work_before, forecast = task.work, 0.0
        with closing(method.steps()) as steps:
            for forecast in steps:
                if task.done or _cheapest(others, math.sqrt((task.work - work_before) * forecast)):
                    break
        if task.done:
            method.cost = task.work - work_before
            return method
        method.cost = max(forecast, 2 * method.cost, 2 * (task.work - work_before))
    return None


def _cheapest(methods: Sequence[PortfolioMethod], limit: float) -> PortfolioMethod | None:
    """The method of least cost, if that is below `limit`. Refines costs as they are needed."""
    while methods and (method := min(methods, key=lambda method: method.cost)).cost < limit:
        if method.estimate_cost is None:
            return method
        method.cost, method.estimate_cost = method.estimate_cost(), None
    return None


class ConvergenceRate:
    """Forecasts the remaining work of a method whose error falls geometrically with work."""

    def __init__(self, task: SharedTask) -> None:
        self._task, self._work_before = task, task.work
        self._records: deque[tuple[float, float]] = deque()

    def forecast(self, error: float, goal: float) -> float:
        """The work to reduce `error` to `goal`, at the rate of the second half of this turn."""
        work, records = self._task.work - self._work_before, self._records
        error = min(error, records[-1][1]) if records else error
        records.append((work, error))
        if len(records) == 1 or error <= goal:
            return 0.0
        while len(records) > 2 and records[1][0] <= work / 2:
            records.popleft()
        earlier_work, earlier_error = records[0]
        if not (error < earlier_error < math.inf and goal > 0):
            return FORECAST_LIMIT * work
        remaining = (work - earlier_work) * math.log(error / goal) / math.log(earlier_error / error)
        return min(remaining, FORECAST_LIMIT * work)
