"""A model whose state is hidden: the agent sees only observations."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_of_one, map_parts
from mdp.errors import AttributeHints, ModelError
from mdp.models.arguments import read_start
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.models.sensors import Sparse, offered_actions, read_sensor

if TYPE_CHECKING:
    from mdp.envs.model_env import POMDPEnv


class POMDP(AttributeHints):
    """A partly observed Markov decision process, validated when it is built.

    After each action the agent sees an observation of the state reached, and whether the episode
    has ended. It sees neither the state nor the reward.

    Args:
        model: The states, actions, rewards, start and discount.
        sensor: The chance of each observation, given the state reached: (S, O), or (A, S, O) if
            the action matters. A matrix may be dense, sparse, a DataFrame, or a dict of state to
            a dict of observation to probability. A function `sensor(state, action)` gives such a
            dict, or one observation. Nothing is seen before the first action. Without a sensor,
            the agent sees `model.observations`, the first included.
        observation_labels: The observations' names, in the order of the sensor's columns.
            Without a sensor, in the order of their values if they are whole numbers, and
            otherwise of the first state that shows each.
    """

    _attribute_hints: ClassVar = dict.fromkeys(
        ("available", "chain", "groups", "measures", "sample", "state_labels", "to_frame"),
        "its states are hidden. pomdp.model is the MDP with full sight",
    ) | {name: f"use pomdp.model.{name}" for name in ("action_labels", "terminal")}

    def __init__(
        self,
        model: MDP,
        sensor: Any = None,
        *,
        observation_labels: Iterable[Hashable] | None = None,
    ) -> None:
        if not isinstance(model, MDP):
            raise TypeError(
                f"a POMDP is built on an MDP, not {type(model).__name__}. For an env, use "
                "POMDP(from_simulator(env, discount=..., state=...))"
            )
        if sensor is None:
            self._model = model
            self._matrices, self._labels = self._read_table(observation_labels)
        else:
            self._model = model if model.observations is None else model.replace(observations=None)
            self._matrices, self._labels = read_sensor(sensor, model, observation_labels)
        self._available_actions = offered_actions(
            self._model, self._matrices, self._labels, self._initial_observations
        )

    @property
    def model(self) -> MDP:
        """The same problem with the state in full sight."""
        return self._model

    @property
    def sensor(self) -> tuple[Sparse, ...] | None:
        """For each action, the sparse (S, O) chances of each observation, if it has a sensor."""
        return None if self._observes_start else tuple(map(self._matrix, range(self.n_actions)))

    @property
    def observation_labels(self) -> Labels:
        """The names of the observations."""
        return self._labels

    @property
    def n_states(self) -> int:
        """S, the number of hidden states."""
        return self.model.n_states

    @property
    def n_actions(self) -> int:
        """A, the number of actions."""
        return self.model.n_actions

    @property
    def n_observations(self) -> int:
        """O, the number of observations."""
        return len(self._labels)

    @property
    def discount(self) -> float:
        """The model's discount."""
        return self.model.discount

    @property
    def start(self) -> Array:
        """The (S,) belief before anything is seen."""
        return self.model.start

    def update(self, belief: Any, action: Any, observation: Any) -> Array:
        """Bayes' rule: the (S,) belief after taking `action` and seeing `observation`.

            b'(s') is proportional to O(o | a, s') sum_s P(s' | s, a) b(s)

        It is conditional on the episode going on. With `action=None` there is no move, as for an
        episode's first observation.

        Args:
            belief: An (S,) array, a dict of state to probability, or one state.
            action, observation: Labels or, where no label is the same, what the env uses.
        """
        model, number = self.model, self._observation_index(observation)
        chances, column = self._read_belief(belief), 0
        if action is not None:
            column = label_or_index(model.action_labels, action)
            if (barred := (chances > 0) & ~model.available[:, column]).any():
                raise ModelError(
                    f"action {action!r} is not available in state "
                    f"{model.state_labels[barred.argmax()]!r}, which this belief holds possible"
                )
            chances = (chances @ self._moves[column])[:-1]
        elif not self._observes_start and number != self.n_observations:
            raise ModelError("with a sensor, nothing is seen before the first action")
        if action is not None or self._observes_start:
            chances = chances * (self._matrix(column) @ (np.arange(self.n_observations) == number))
        if not chances.any():
            after = "" if action is None else f" after action {action!r}"
            raise ModelError(
                f"under this belief, no episode goes on with observation {observation!r}{after}"
            )
        return chances / chances.sum()

    def replace(self, **changes: Any) -> POMDP:
        """A POMDP with the same observations, whose model is changed as by `MDP.replace`."""
        labels = None if "observations" in changes and self._observes_start else self._labels
        if "observations" in changes and not self._observes_start:
            raise ModelError("this POMDP's observations come from its sensor: build a new one")
        return POMDP(self.model.replace(**changes), self.sensor, observation_labels=labels)

    def as_env(self, *, render_mode: str | None = None) -> POMDPEnv:
        """A Gymnasium env. With a sensor it shows an observation's index, and O at reset."""
        from mdp.envs.model_env import POMDPEnv

        return POMDPEnv(self, render_mode=render_mode)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the POMDP as an .npz archive, which `mdp.load` reads."""
        from mdp.io.pomdps import save_pomdp

        save_pomdp(self, path)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, POMDP):
            return NotImplemented
        return (self.model, self._labels) == (other.model, other._labels) and not any(
            (self._matrix(action) != other._matrix(action)).nnz for action in range(self.n_actions)
        )

    def __hash__(self) -> int:
        return hash((self.model, self.n_observations))

    def __reduce__(self) -> tuple[Any, ...]:
        return partial(POMDP, observation_labels=self._labels), (self.model, self.sensor)

    def __deepcopy__(self, memo: Any) -> POMDP:
        return self

    def __repr__(self) -> str:
        return (
            f"POMDP({self.n_states:,} hidden states, {self.n_actions:,} actions, "
            f"{self.n_observations:,} observations, discount {self.discount})"
        )

    @property
    def _observes_start(self) -> bool:
        return self.model.observations is not None

    @property
    def _observation_space(self) -> spaces.Space[Any]:
        table = self.model.observations
        return spaces.Discrete(self.n_observations + 1) if table is None else table.space

    @property
    def _has_1d_beliefs(self) -> bool:
        """Whether its beliefs lie on a line, so that their values can be drawn."""
        offered = self.model.available[~self.model.terminal]
        return len(offered) == 2 and bool((offered[0] == offered[1]).all())

    def _read_belief(self, given: Any) -> Array:
        """The (S,) chances in a user's belief, less those of terminal states."""
        model = self.model
        given = np.array(given) if isinstance(given, list) else given
        try:
            return read_start(given, model.state_labels, model.terminal) * ~model.terminal
        except ModelError as error:
            raise ModelError(str(error).replace("start", "belief", 1)) from None

    def _matrix(self, action: int) -> Sparse:
        return self._matrices[action % len(self._matrices)]

    @cached_property
    def _moves(self) -> list[Sparse]:
        """For each action the (S, S + 1) transitions, whose last column ends the episode."""
        matrix = self.model.outcomes.matrix()
        return [matrix[action :: self.n_actions] for action in range(self.n_actions)]

    @cached_property
    def _initial_observations(self) -> Array:
        """The number of the observation with which an episode begins in each state."""
        if (table := self.model.observations) is None:
            return np.full(self.n_states, self.n_observations)
        return self._ranks[table.numbers]

    @cached_property
    def _ranks(self) -> Array:
        """Without a sensor, the number of each of the model's distinct observations."""
        table = self.model.observations
        assert table is not None
        by_value = isinstance(table.space, spaces.Discrete)
        return table.distinct.argsort().argsort() if by_value else np.arange(table.n_distinct)

    def _observation_indices(self, observations: Any) -> Array:
        """The number of each of a batch of the env's observations; -1 if it has none."""
        if (table := self.model.observations) is not None:
            return np.append(self._ranks, -1)[table.find(observations)]
        numbers = np.asarray(observations)
        return np.where((numbers >= 0) & (numbers <= self.n_observations), numbers, -1)

    def _env_observations(self, numbers: Array) -> Any:
        """The inverse of `_observation_indices`."""
        if (table := self.model.observations) is None:
            return numbers
        rows = self._ranks.argsort()[numbers]
        return map_parts(lambda part: part[rows], table.distinct)

    def _observation_index(self, observation: Any) -> int:
        if not self._observes_start:
            blank = observation is None or (
                observation not in self._labels and np.array_equal(observation, len(self._labels))
            )
            return self.n_observations if blank else label_or_index(self._labels, observation)
        if observation in self._labels or isinstance(observation, str):
            return self._labels.index(observation)
        if (number := int(self._observation_indices(batch_of_one(observation))[0])) < 0:
            raise ModelError(f"no state shows the observation {observation!r:.160}")
        return number

    def _read_table(self, labels: Iterable[Hashable] | None) -> tuple[list[Sparse], Labels]:
        import scipy.sparse as sp

        if (table := self.model.observations) is None:
            raise ModelError(
                "this model has no observations, so its POMDP needs a sensor: an (S, O) or "
                "(A, S, O) array of the chance of each observation in the state reached"
            )
        if labels is None and isinstance(table.space, spaces.Discrete):
            labels = np.sort(table.distinct).tolist()
        n = self.n_states
        matrix = sp.csr_array(
            (np.ones(n), self._initial_observations, np.arange(n + 1)), (n, table.n_distinct)
        )
        return read_sensor(matrix, self.model, labels)


def label_or_index(labels: Labels, given: Any) -> int:
    """Where a label is, or else an index as the env uses them."""
    is_index = isinstance(given, int | np.integer) and 0 <= given < len(labels)
    return int(given) if is_index and given not in labels else labels.index(given)
