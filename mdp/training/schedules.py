"""Hyperparameters that change during training, such as an exploration rate or a step size."""

from __future__ import annotations

import math
from bisect import bisect_right
from collections.abc import Mapping, Sized
from dataclasses import dataclass
from itertools import pairwise
from numbers import Real
from typing import Any, Literal, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray

KINDS = ("constant", "linear", "exponential", "piecewise", "inverse_sqrt")


class Total(int):
    """The step count at which the current run ends. Schedules run from `start` to there."""

    start: int

    def __new__(cls, end: int, start: int = 0) -> Self:
        total = super().__new__(cls, end)
        total.start = start
        return total


class EpisodeTotal(Total):
    """A `total` that counts the episodes of `log`. Schedules then follow episodes, not steps."""

    log: Sized

    @classmethod
    def of(cls, end: int, log: Sized, start: int = 0) -> EpisodeTotal:
        """A run that ends when `log` has `end` episodes."""
        total = cls(end, start)
        total.log = log
        return total


def run_fraction(times: Any, total: int | None) -> Any:
    """How much of the run is over at these times, in its own unit. Outside it, not in [0, 1]."""
    start = total.start if isinstance(total, Total) else 0
    return (times - start) / (total - start) if total else 0.0 * times


@dataclass(frozen=True)
class Schedule:
    """A number that depends on the step, held as plain data so that it can be saved.

    Build one with `constant`, `linear`, `exponential`, `piecewise` or `inverse_sqrt`, and read it
    as `schedule(step, total)`. Past `total` it holds its last value. An agent whose budget is in
    episodes has a `total` that says so, and the value then changes once an episode.
    """

    curve: Literal["linear", "exponential", "inverse_sqrt"]
    fractions: tuple[float, ...]
    values: tuple[float, ...]
    scale: float = 1.0

    def __post_init__(self) -> None:
        if self.curve not in KINDS or not 0 < len(self.fractions) == len(self.values):
            raise ValueError("A schedule needs a known curve and at least one (fraction, value).")
        for number in (*self.fractions, *self.values, self.scale):
            if not (isinstance(number, Real) and math.isfinite(number)):
                raise ValueError(f"A schedule is made of finite numbers, not {number!r}.")
        # Plain floats, so that a schedule built from NumPy numbers saves and prints like any other.
        object.__setattr__(self, "fractions", tuple(map(float, self.fractions)))
        object.__setattr__(self, "values", tuple(map(float, self.values)))
        rising = all(earlier < later for earlier, later in pairwise(self.fractions))
        if not (rising and self.fractions[0] >= 0 and self.fractions[-1] <= 1):
            raise ValueError(
                "A schedule's times are fractions of the run, rising from 0 to 1, "
                f"not {self.fractions}. For half of the run, say 0.5."
            )
        if self.curve == "exponential" and min(self.values) <= 0:
            raise ValueError("An exponential schedule cannot reach 0: give positive values.")
        if self.scale <= 0:
            raise ValueError(f"A schedule's scale must be positive, not {self.scale}.")

    @classmethod
    def constant(cls, value: float) -> Schedule:
        """Always `value`. A plain number is accepted wherever a schedule is."""
        return cls("linear", (0.0,), (value,))

    @classmethod
    def linear(cls, start: float, end: float, *, over: float = 1.0) -> Schedule:
        """A straight line from `start` to `end`, reached after the fraction `over` of the run."""
        return cls("linear", (0.0, over), (start, end))

    @classmethod
    def exponential(cls, start: float, end: float, *, over: float = 1.0) -> Schedule:
        """A constant ratio per step from `start` to `end`, over the fraction `over` of the run."""
        return cls("exponential", (0.0, over), (start, end))

    @classmethod
    def piecewise(cls, points: Mapping[float, float]) -> Schedule:
        """Straight lines through `{fraction of the run: value}`, constant outside them."""
        # Keys are text when they come from JSON or TOML.
        ordered = sorted((float(fraction), value) for fraction, value in dict(points).items())
        return cls("linear", tuple(x for x, _ in ordered), tuple(y for _, y in ordered))

    @classmethod
    def inverse_sqrt(cls, start: float, scale: float) -> Schedule:
        """`start / sqrt(1 + step / scale)`, whatever the length of the run."""
        return cls("inverse_sqrt", (0.0,), (start,), scale)

    def __call__(self, step: int, total: int | None) -> float:
        """The value after `step` of `total` steps."""
        # Plain Python: an agent calls this at every step, and NumPy is slow on single numbers.
        held = min(len(total.log) if isinstance(total, EpisodeTotal) else step, total or 0)
        if self.curve == "inverse_sqrt":
            return self.values[0] / math.sqrt(1 + held / self.scale)
        progress = run_fraction(held, total)
        after = bisect_right(self.fractions, progress)
        if after in (0, len(self.values)):
            return self.values[-1 if after else 0]
        begin, end = self.fractions[after - 1 : after + 1]
        first, last = self.values[after - 1 : after + 1]
        weight = (progress - begin) / (end - begin)
        if self.curve == "exponential":
            return first * (last / first) ** weight
        return first + (last - first) * weight

    def at(self, steps: ArrayLike, total: int | None) -> NDArray[np.float64]:
        """The values at many steps. With no `total`, as before any learning, the first value."""
        if isinstance(total, EpisodeTotal):
            steps = np.full(np.shape(steps), len(total.log))
        return np.array(self._at_times(steps, total))

    def _at_times(self, times: ArrayLike, total: int | None) -> NDArray[np.float64]:
        """The values at these counts of the run's own unit, steps or episodes."""
        end = int(total or 0)
        if self.curve == "inverse_sqrt":
            return self.values[0] / np.sqrt(1 + np.minimum(times, end) / self.scale)
        earliest = np.min(times, initial=end)
        if len(self.values) == 1 or run_fraction(earliest, total) > self.fractions[-1]:
            return np.broadcast_to(self.values[-1], np.shape(times))
        progress = run_fraction(np.asarray(times), total)
        if self.curve == "exponential":
            return np.exp(np.interp(progress, self.fractions, np.log(self.values)))
        return np.interp(progress, self.fractions, self.values)

    def __repr__(self) -> str:
        first = self.values[0]
        if self.curve == "inverse_sqrt":
            return f"Schedule.inverse_sqrt({first}, {self.scale})"
        if len(self.values) == 1:
            return f"Schedule.constant({first})"
        if len(self.values) == 2 and self.fractions[0] == 0:
            return f"Schedule.{self.curve}({first}, {self.values[1]}, over={self.fractions[1]})"
        return f"Schedule.piecewise({dict(zip(self.fractions, self.values, strict=True))})"


ScheduleLike = Schedule | float | Mapping[str, Any]


def as_schedule(setting: ScheduleLike, name: str, *, high: float = math.inf) -> Schedule:
    """The option called `name` as a Schedule that stays from 0 to `high`.

    It may be a number, a Schedule, or a constructor's arguments as a settings file holds them:
    `{"kind": "linear", "start": 1, "end": 0.1}`.
    """
    try:
        schedule = _build(setting)
    except (TypeError, ValueError) as error:
        raise ValueError(f"{name}: {error}") from None
    if min(schedule.values) < 0 or max(schedule.values) > high:
        allowed = "at least 0" if high == math.inf else f"from 0 to {high:g}"
        raise ValueError(f"{name} must stay {allowed}, not {setting!r}.")
    return schedule


def _build(setting: object) -> Schedule:
    if isinstance(setting, Schedule):
        return setting
    if isinstance(setting, Real) and not isinstance(setting, bool):
        return Schedule.constant(float(setting))
    if not isinstance(setting, Mapping):
        raise ValueError(
            f"give a number or a Schedule, such as Schedule.linear(1, 0.1), not {setting!r}."
        )
    arguments = dict(setting)
    kind = arguments.pop("kind", None)
    if kind not in KINDS:
        raise ValueError(f"a schedule's kind is one of {', '.join(KINDS)}, not {kind!r}.")
    return getattr(Schedule, kind)(**arguments)
