"""A model's measures (named quantities that accrue like rewards) and groups (sets of states)."""

from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import did_you_mean
from mdp.errors import ModelError
from mdp.models.outcomes import Outcomes

MAX_NAMES = 1_000
"""The maximum number of measures read from dicts or from a table's columns."""

_MAX_CACHED_MASKS = 64  # Simulation reads every group at each step, and most models have few.


class NamedArrays(Mapping[str, Array]):
    """An immutable mapping from names to read-only arrays."""

    kind = "array"

    def __init__(self, arrays: Mapping[str, Array] | None = None) -> None:
        self._arrays = {check_name(k, self.kind): frozen(x) for k, x in (arrays or {}).items()}

    def named(self, name: Any) -> Array:
        """Look up a name that a user gave. An unknown name raises ModelError."""
        if not (isinstance(name, str) and name in self):
            known = f"the {self.kind}s are {list(self)}" if self else "this model has none"
            hint = did_you_mean(name, self) if isinstance(name, str) else ""
            raise ModelError(f"there is no {self.kind} {name!r}: {known}.{hint}")
        return self[name]

    def __getitem__(self, name: str) -> Array:
        return self._arrays[name]

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Mapping):
            return NotImplemented
        return set(self) == set(other) and all(np.array_equal(self[k], other[k]) for k in self)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self._arrays,)

    def __repr__(self) -> str:
        return repr(self._arrays)


class Groups(NamedArrays):
    """Named sets of states, each read as a boolean (S,) array.

    Only the members' indices are stored, since a model may have a group for each of its states.
    """

    kind = "group"

    def __init__(self, members: Mapping[str, Any] | None = None, n_states: int = 0) -> None:
        super().__init__({name: np.asarray(x, np.uint32) for name, x in (members or {}).items()})
        self.n_states = n_states
        self._masks: dict[str, Array] = {}

    def members(self) -> dict[str, Array]:
        """Return the indices of each group's states, in a new dict."""
        return dict(self._arrays)

    def __getitem__(self, name: str) -> Array:
        if name in self._masks:
            return self._masks[name]
        mask = np.zeros(self.n_states, bool)
        mask[self._arrays[name]] = True
        mask.flags.writeable = False
        if len(self._masks) < _MAX_CACHED_MASKS:
            self._masks[name] = mask
        return mask

    def __reduce__(self) -> tuple[Any, ...]:
        return Groups, (self._arrays, self.n_states)

    def __repr__(self) -> str:
        if len(self) > _MAX_CACHED_MASKS:
            return f"{len(self):,} groups, from {next(iter(self))!r} on"
        return repr(dict(self))


class Measures(NamedArrays):
    """The (S, A) expected amounts of each measure, which are 0 where an action is unavailable.

    Attributes:
        varying: The amount of each outcome, for measures that depend on more than the
            state-action pair.
    """

    kind = "measure"

    def __init__(
        self,
        expected: Mapping[str, Array] | None = None,
        varying: Mapping[str, Array] | None = None,
    ) -> None:
        super().__init__(expected)
        self.varying = NamedArrays(varying)

    def stored(self) -> dict[str, Array]:
        """Return each measure as builders take it: by outcome if it varies, or else (S, A)."""
        return {**self, **self.varying}

    def each(self, name: str, outcomes: Outcomes) -> Array:
        """Return a measure's amount for each outcome, however it is stored."""
        if name in self.varying:
            return self.varying[name]
        return frozen(np.repeat(self[name], np.diff(outcomes.indptr)))

    def at(self, name: str, pairs: Array, paths: Array) -> Array:
        """Return a measure's amounts in some steps, given their pairs and `ModelSteps.paths`."""
        return self.varying[name][paths[:, 0]] if name in self.varying else self[name].take(pairs)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Measures) and self.varying != other.varying:
            return False
        return super().__eq__(other)

    def __reduce__(self) -> tuple[Any, ...]:
        return Measures, (self._arrays, self.varying)


NO_MEASURES, NO_GROUPS = Measures(), Groups()


def check_name(name: object, kind: str) -> str:
    """Return the name of a measure or group, which must be a string that is not empty."""
    if not (isinstance(name, str) and name):
        raise ModelError(f"a {kind}'s name must be some text, not {name!r}")
    return str(name)


def find_objective(names: Collection[Any]) -> tuple[str, float]:
    """Return the name of the measure to optimise, and the sign that turns it into a reward."""
    for name, sign in (("reward", 1.0), ("cost", -1.0)):
        if name in names:
            return name, sign
    raise ModelError(
        f"named amounts need a 'reward' to maximise or a 'cost' to minimise, and these are "
        f"{list(names)!r:.200}. Add one; model.replace(rewards=...) can then weigh the others"
    )


def objective_rewards(amounts: Mapping[str, Array]) -> Array:
    """Return, as a new array, the measure "reward" or else the negative of the measure "cost"."""
    name, sign = find_objective(amounts)
    return 0.0 + sign * amounts[name]  # Adding 0 turns -0.0 into 0.0.
