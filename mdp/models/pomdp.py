"""The POMDP class, and the Bayes filter that updates beliefs about its hidden state."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from functools import cached_property, partial
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array, concatenate_ranges, sparse_rows
from mdp._utils.spaces import batch_of_one, map_parts
from mdp.errors import AttributeHints, ModelError
from mdp.models.arguments import read_start
from mdp.models.labels import Labels
from mdp.models.model import MDP
from mdp.models.sensors import Sparse, available_after_observations, read_sensor

if TYPE_CHECKING:
    from mdp.envs.model_env import POMDPEnv


class POMDP(AttributeHints):
    """A partially observable Markov decision process, validated when it is built.

    After each action the agent sees an observation of the state reached, and whether the episode
    has ended. It sees neither the state nor the reward.

    Args:
        model: The states, actions, rewards, start and discount.
        sensor: The observation model: the probability of each observation given the next state,
            (S, O), or (A, S, O) if it depends on the action. A matrix may be dense, sparse, a
            DataFrame, or a dict of state to a dict of observation to probability. A function
            `sensor(state, action)` gives such a dict, or one observation. Nothing is observed
            before the first action. Without a sensor, the agent observes `model.observations`,
            including that of the initial state.
        observation_labels: The observations' names, in the order of the sensor's columns.
            Without a sensor, in the order of their values if they are whole numbers, and
            otherwise of the first state that shows each.
    """

    _attribute_hints: ClassVar = dict.fromkeys(
        ("available", "chain", "groups", "measures", "sample", "state_labels", "to_frame"),
        "its states are hidden. pomdp.model is the fully observable MDP",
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
            self._matrices, self._labels = self._sensor_from_observations(observation_labels)
        else:
            self._model = model if model.observations is None else model.replace(observations=None)
            self._matrices, self._labels = read_sensor(sensor, model, observation_labels)
        self._available_actions = available_after_observations(
            self._model, self._matrices, self._labels, self._initial_observations
        )

    @property
    def model(self) -> MDP:
        """The underlying, fully observable MDP."""
        return self._model

    @property
    def sensor(self) -> tuple[Sparse, ...] | None:
        """The sparse (S, O) observation probabilities of each action, or None without a sensor."""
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
        """The discount factor."""
        return self.model.discount

    @property
    def start(self) -> Array:
        """The (S,) initial belief, before any observation."""
        return self.model.start

    def update(self, belief: Any, action: Any, observation: Any) -> Array:
        """Return the (S,) belief after taking `action` and observing `observation` (Bayes' rule).

            b'(s') is proportional to O(o | a, s') sum_s P(s' | s, a) b(s)

        It is conditional on the episode not terminating. With `action=None` there is no transition,
        as for an episode's first observation.

        Args:
            belief: An (S,) array, a dict of state to probability, or one state.
            action, observation: Labels, or the env's own values where those are not labels too.
        """
        observed, weights = self._observation_index(observation), self._read_belief(belief)
        if action is not None:
            taken = label_or_index(self.model.action_labels, action)
            if (unavailable := (weights > 0) & ~self.model.available[:, taken]).any():
                raise ModelError(
                    f"action {action!r} is not available in state "
                    f"{self.model.state_labels[unavailable.argmax()]!r}, which this belief holds "
                    "possible"
                )
            weights = self._bayes_filter.update_dense(weights, taken, observed)
        elif self._observes_start:
            weights = weights * (self._initial_observations == observed)
        elif observed != self.n_observations:
            raise ModelError("with a sensor, nothing is seen before the first action")
        if not weights.any():
            after = "" if action is None else f" after action {action!r}"
            raise ModelError(
                f"under this belief, no episode goes on with observation {observation!r}{after}"
            )
        return weights / weights.sum()

    def replace(self, **changes: Any) -> POMDP:
        """Return a POMDP with the same observations, whose model is changed as in `MDP.replace`."""
        labels = None if "observations" in changes and self._observes_start else self._labels
        if "observations" in changes and not self._observes_start:
            raise ModelError("this POMDP's observations come from its sensor: build a new one")
        return POMDP(self.model.replace(**changes), self.sensor, observation_labels=labels)

    def as_env(self, *, render_mode: str | None = None) -> POMDPEnv:
        """Return a Gymnasium env. With a sensor, its observations are indices, and O at reset."""
        from mdp.envs.model_env import POMDPEnv

        return POMDPEnv(self, render_mode=render_mode)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the POMDP as an .npz archive, which `mdp.load` reads."""
        from mdp.io.models import save_pomdp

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
            f"{self.n_observations:,} observations, discount {self.discount}"
            f"{'; estimated' * self.model._estimated})"
        )

    @property
    def _observes_start(self) -> bool:
        """Whether the initial state emits an observation, as it does when there is no sensor."""
        return self.model.observations is not None

    @property
    def _observation_space(self) -> spaces.Space[Any]:
        table = self.model.observations
        return spaces.Discrete(self.n_observations + 1) if table is None else table.space

    @property
    def _has_1d_beliefs(self) -> bool:
        """Whether a belief is one number, so that the value function can be plotted as a curve."""
        available = self.model.available[~self.model.terminal]
        return len(available) == 2 and bool((available[0] == available[1]).all())

    def _read_belief(self, given: Any) -> Array:
        """Convert a user's belief to (S,) probabilities, with those of terminal states set to 0."""
        model = self.model
        given = np.array(given) if isinstance(given, list) else given
        try:
            return read_start(given, model.state_labels, model.terminal) * ~model.terminal
        except ModelError as error:
            raise ModelError(str(error).replace("start", "belief", 1)) from None

    def _matrix(self, action: int) -> Sparse:
        """Return the (S, O) observation probabilities of an action. Actions may share one."""
        return self._matrices[action % len(self._matrices)]

    @cached_property
    def _bayes_filter(self) -> BayesFilter:
        return BayesFilter(self.model, self._matrices)

    @cached_property
    def _initial_observations(self) -> Array:
        """The index of the observation at reset in each state, which is O with a sensor."""
        if (table := self.model.observations) is None:
            return np.full(self.n_states, self.n_observations)
        return self._ranks[table.numbers]

    @cached_property
    def _ranks(self) -> Array:
        """Without a sensor, the observation index of each row of `model.observations.distinct`."""
        table = self.model.observations
        assert table is not None
        by_value = isinstance(table.space, spaces.Discrete)
        return table.distinct.argsort().argsort() if by_value else np.arange(table.n_distinct)

    def _observation_indices(self, observations: Any) -> Array:
        """Convert a batch of the env's observations to indices, with -1 for an unknown one."""
        if (table := self.model.observations) is not None:
            return np.append(self._ranks, -1)[table.find(observations)]
        indices = np.asarray(observations)
        return np.where((indices >= 0) & (indices <= self.n_observations), indices, -1)

    def _env_observations(self, indices: Array) -> Any:
        """Convert observation indices to a batch of the env's observations."""
        if (table := self.model.observations) is None:
            return indices
        rows = self._ranks.argsort()[indices]
        return map_parts(lambda part: part[rows], table.distinct)

    def _observation_index(self, observation: Any) -> int:
        """Return the index of one observation, given as a label or as the env's value."""
        if not self._observes_start:
            is_empty = observation is None or (
                observation not in self._labels and np.array_equal(observation, len(self._labels))
            )
            return self.n_observations if is_empty else label_or_index(self._labels, observation)
        if observation in self._labels or isinstance(observation, str):
            return self._labels.index(observation)
        if (index := int(self._observation_indices(batch_of_one(observation))[0])) < 0:
            raise ModelError(f"no state shows the observation {observation!r:.160}")
        return index

    def _sensor_from_observations(
        self, labels: Iterable[Hashable] | None
    ) -> tuple[list[Sparse], Labels]:
        """Build the deterministic sensor that `model.observations` defines."""
        import scipy.sparse as sp

        if (table := self.model.observations) is None:
            raise ModelError(
                "this model has no observations, so its POMDP needs a sensor: an (S, O) or "
                "(A, S, O) array of the probability of each observation in the state reached"
            )
        if labels is None and isinstance(table.space, spaces.Discrete):
            labels = np.sort(table.distinct).tolist()
        n = self.n_states
        matrix = sp.csr_array(
            (np.ones(n), self._initial_observations, np.arange(n + 1)), (n, table.n_distinct)
        )
        return read_sensor(matrix, self.model, labels)


class BayesFilter:
    """The belief update of a POMDP.

        b'(s') is proportional to O(o | a, s') sum_s P(s' | s, a) b(s)

    `update` takes a batch of sparse beliefs, and its work grows only with the states that they
    hold possible. `update_dense` takes one dense belief, for which it is several times faster.
    States, actions and observations are indices.

    Args:
        sensor: One sparse (S, O) matrix of observation probabilities, or one for each action.
    """

    def __init__(self, model: MDP, sensor: list[Sparse]) -> None:
        self._transitions, self._sensor = model.outcomes.matrix(), sensor
        self._n_states, self._n_actions = model.n_states, model.n_actions
        self._n_observations = sensor[0].shape[1]

    def update_dense(self, belief: Array, action: int, observation: int) -> Array:
        """Return the unnormalised (S,) posterior of an (S,) belief."""
        predicted = (belief @ self._transitions_by_action[action])[:-1]
        sensor = self._sensor[action % len(self._sensor)]
        return predicted * (sensor @ (np.arange(self._n_observations) == observation))

    def update(
        self, states: Array, probabilities: Array, actions: Array, observations: Array
    ) -> tuple[Array, Array, Array]:
        """Return the unnormalised posteriors of n beliefs, as (row, next state, weight) entries.

        Belief i gives `probabilities[i, j]` to `states[i, j]`. Entries are sorted by row, and are
        positive. A belief under which its observation is impossible has none.
        """
        n, width = states.shape
        pairs = (states * self._n_actions + actions[:, None]).astype(np.uint32)
        indptr = width * np.arange(n + 1, dtype=np.uint32)
        n_pairs = self._transitions.shape[0]
        beliefs = sparse_rows(indptr, pairs.ravel(), probabilities.ravel(), n_pairs)
        predicted = beliefs @ self._transitions
        predicted.sort_indices()
        rows, next_states = np.repeat(np.arange(n), np.diff(predicted.indptr)), predicted.indices
        # An entry that the sensor lacks has likelihood 0. That includes s' = S, for termination.
        keys, likelihoods = self._sensor_entries
        wanted = self._key(actions[rows], observations[rows], next_states)
        found = keys.searchsorted(wanted)
        weights = predicted.data * likelihoods[found] * (keys[found] == wanted)
        possible = weights > 0
        return rows[possible], next_states[possible], weights[possible]

    def without_prior(self, actions: Array, observations: Array) -> tuple[Array, Array, Array]:
        """Like `update`, but weigh each next state by the likelihood of the observation alone."""
        keys, likelihoods = self._sensor_entries
        bounds = (self._key(actions, observations, state) for state in (0, self._n_states))
        firsts, stops = map(keys.searchsorted, bounds)
        found = concatenate_ranges(firsts, stops - firsts)
        rows = np.repeat(np.arange(actions.size), stops - firsts)
        return rows, keys[found] % (self._n_states + 1), likelihoods[found]

    @cached_property
    def _transitions_by_action(self) -> list[Sparse]:
        """The (S, S + 1) transition matrix of each action. The last column is termination."""
        return [self._transitions[action :: self._n_actions] for action in range(self._n_actions)]

    @cached_property
    def _sensor_entries(self) -> tuple[Array, Array]:
        """The sorted keys and the values of the sensor's nonzero entries, then a sentinel."""
        entries = [matrix.T.tocsr().tocoo() for matrix in self._sensor]
        keys = [self._key(action, x.row, x.col) for action, x in enumerate(entries)]
        values = [x.data for x in entries]
        return np.concatenate([*keys, [np.iinfo(np.int64).max]]), np.concatenate([*values, [0.0]])

    def _key(self, actions: Any, observations: Any, states: Any) -> Array:
        """Encode (sensor matrix, observation, state) as one integer that sorts in that order."""
        matrices = np.asarray(actions, np.int64) % len(self._sensor)
        blocks = matrices * (self._n_observations + 1) + np.asarray(observations, np.int64)
        return blocks * (self._n_states + 1) + states


def label_or_index(labels: Labels, given: Any) -> int:
    """Return the position of a label. An integer that is not a label is taken as a position."""
    is_index = isinstance(given, int | np.integer) and 0 <= given < len(labels)
    return int(given) if is_index and given not in labels else labels.index(given)
