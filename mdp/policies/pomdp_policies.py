"""Policies that are written in a POMDP's own terms, and matched to any other by label."""

from __future__ import annotations

import copy
from typing import Any, Self

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import Numbering, batch_row
from mdp.errors import PolicyError
from mdp.models.labels import Labels
from mdp.models.matching import are_indices
from mdp.models.pomdp import POMDP
from mdp.policies.policy import Context, Policy, sample


class Observer(Policy):
    """A policy for `pomdp`. It takes the env's observations, and thinks in their numbers."""

    def __init__(self, pomdp: POMDP) -> None:
        self.pomdp = pomdp
        self._play(pomdp, np.arange(pomdp.n_observations), np.arange(pomdp.n_actions))

    def _chances(self, seen: Array, memory: Any) -> Array:
        """The (n, A) chances of its own POMDP's actions, given the observations' numbers."""
        raise NotImplementedError

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._actions.space, spaces.Discrete)

    def probabilities(self, observations: Any, context: Context) -> Array:
        own = self._chances(self._seen(observations), context.memory)
        for action in np.setdiff1d(np.flatnonzero(own.any(axis=0)), self._columns):
            raise PolicyError(
                f"this policy takes action {self.pomdp.model.action_labels[action]!r}, and the "
                f"POMDP's actions are {self._played.model.action_labels}"
            )
        return own[:, self._columns] * (self._columns >= 0)

    def act(self, observations: Any, context: Context) -> Array:
        return self._actions.action(sample(self.probabilities(observations, context), context.rng))

    @property
    def _reads(self) -> Space[Any]:
        return self._played._observation_space

    def _on(self, other: POMDP) -> Self:
        """The same policy, for a POMDP that may number its observations and actions otherwise."""
        own, moved = self.pomdp, copy.copy(self)
        if own._observes_start != other._observes_start:
            raise PolicyError(
                "this policy is for another POMDP: only one of the two shows something before "
                "the first action"
            )
        named = isinstance(own._observation_space, spaces.Discrete)
        rows = _places(own.observation_labels, other.observation_labels) if named else None
        moved._play(other, rows, _places(own.model.action_labels, other.model.action_labels))
        return moved

    def _play(self, played: POMDP, rows: Array | None, columns: Array) -> None:
        """Its own number for each of `played`'s observations, if they go by name, and actions."""
        self._played, self._columns = played, columns
        self._rows = None if rows is None else np.r_[rows, self.pomdp.n_observations, -1]
        self._actions = Numbering(played.model._action_space)
        self.action_start = (
            int(getattr(self._actions.space, "start", 0)) if self.has_probabilities else 0
        )

    def _seen(self, observations: Any) -> Array:
        if self._rows is None:
            seen = self.pomdp._observation_indices(observations)
        else:
            seen = self._rows[self._played._observation_indices(observations)]
        if (seen < 0).any():
            raise PolicyError(
                f"this policy does not know the observation "
                f"{batch_row(observations, int(seen.argmin()))!r:.160}. It takes what the env "
                f"of its POMDP shows: {self._reads}"
            )
        return seen

    def _taken(self, actions: Any) -> Array:
        return self._columns[self._actions(actions)]


class Reactive(Observer):
    """A row of chances for each observation, and a last one for having seen nothing."""

    def __init__(self, pomdp: POMDP, table: Array) -> None:
        super().__init__(pomdp)
        self.table = table

    def _chances(self, seen: Array, memory: Any) -> Array:
        return self.table[seen]


def _places(own: Labels, theirs: Labels) -> Array:
    """Where each of their labels is among our own; by position if either has no names."""
    places = np.array([-1 if (at := own.find(label)) is None else at for label in theirs])
    if places.min() < 0 and len(own) == len(theirs) and (are_indices(own) or are_indices(theirs)):
        return np.arange(len(own))
    if places.max() < 0 or (len(own) != len(theirs) and are_indices(own) and are_indices(theirs)):
        raise PolicyError(
            f"this policy is for another POMDP: its {own.kind}s are {own}, and this one's are "
            f"{theirs}"
        )
    return places
