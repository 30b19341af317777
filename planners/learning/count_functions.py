"""Settings that the user gives as a function of a count, such as `step_size=lambda n: 1 / n`.

Compiled code cannot call the function, so it reads a table of the function's values.
"""

from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import FileError
from mdp.training.schedules import Schedule, as_schedule

CountFunction: TypeAlias = Callable[[int], float]

UNSAVED_FUNCTION = "a function"
"""What a checkpoint holds in place of a function."""


class FunctionTable:
    """The values of `function` at 1, 2, 3..., each computed once and checked to be in [0, high]."""

    def __init__(self, name: str, function: CountFunction, high: float = np.inf) -> None:
        self.function, self._name, self._high = function, name, high
        self._values, self._size = np.empty(0), 0

    def up_to(self, count: int) -> Array:
        """The values at 1 to `count`."""
        if count > len(self._values):
            self._values = np.pad(self._values, (0, max(count, len(self._values))))
        if count > self._size:
            new = np.fromiter(map(self.function, range(self._size + 1, count + 1)), float)
            for wrong in np.flatnonzero(~((new >= 0) & (new <= self._high) & np.isfinite(new))):
                allowed = "at least 0" if self._high == np.inf else f"from 0 to {self._high:g}"
                raise ValueError(
                    f"{self._name}({self._size + 1 + wrong}) is {new[wrong]:g}, and must be "
                    f"{allowed} at every count from 1. Limit it with max() or min()"
                )
            self._values[self._size : count], self._size = new, count
        return self._values[:count]


def is_function(setting: Any) -> bool:
    """Whether a setting is the user's own function, and not a number, a name or a Schedule."""
    return callable(setting) and not isinstance(setting, Schedule)


def refuse_unsaved(name: str, setting: Any) -> None:
    """Raise FileError if `setting` stands for a function that a checkpoint could not hold."""
    if isinstance(setting, str) and setting == UNSAVED_FUNCTION:
        raise FileError(f"A checkpoint cannot store a function: pass the same {name}= to load.")


def as_schedule_or_function(name: str, setting: Any, high: float = 1) -> Any:
    """A setting as a Schedule, unless it is a function of one count, which stays as it is."""
    refuse_unsaved(name, setting)
    if not is_function(setting):
        return as_schedule(setting, name, high=high)
    try:
        FunctionTable(name, setting, high).up_to(1)
    except TypeError as error:
        raise ValueError(f"{name} must take one count and return one number: {error}") from error
    return setting


def without_functions(settings: dict[str, Any]) -> dict[str, Any]:
    """`settings` as a checkpoint holds them."""
    return {name: UNSAVED_FUNCTION if is_function(x) else x for name, x in settings.items()}
