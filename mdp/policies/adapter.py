"""The wrapper that runs a policy on a problem with other observations or actions than its own.

`AdaptedPolicy` translates observations on the way in, with an `ObservationMap`, and actions on the
way out, with an `ActionMap`. "Inner" means the wrapped policy's side, and "outer" the problem's.
"""

import textwrap
from collections.abc import Callable
from dataclasses import replace
from operator import itemgetter
from typing import Any, ClassVar, TypeAlias

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array, concatenate_ranges
from mdp._utils.spaces import Numbering, batch_row, map_parts, to_numpy
from mdp.errors import AttributeHints, PolicyError
from mdp.models.labels import Labels
from mdp.models.matching import ModelLabels
from mdp.models.observations import ObservationTable
from mdp.policies.policy import Context, Policy, one_hot, sample
from mdp.policies.query import PolicyQuery

Answer: TypeAlias = Callable[[Any, Context], Array]
"""Gives the inner policy's probabilities, or its actions, for a batch of its own observations."""

# Observations may be images, so a network is given only this many at a time.
_OBSERVATIONS_PER_QUERY = 1024


class AdaptedPolicy(Policy, AttributeHints):
    """The policy `inner`, in another problem's observations and actions.

    Args:
        input_space, model_labels: What the adapted policy declares. See `Policy`.
        available: If the outer observations are a model's state indices, its (S, A) available
            actions. They are passed on as the mask, even if the caller gives none.

    Attributes:
        is_deterministic: Set this if `inner` has no probabilities but is known to be deterministic.
            Its actions then define one-hot probabilities, so that it can be evaluated exactly.
    """

    _attribute_hints: ClassVar = {"save": "save the agent or the policy that it was made from"}
    input_space: Space[Any] | None = None
    model_labels: ModelLabels | None = None

    def __init__(
        self,
        inner: Policy,
        observation_map: "ObservationMap",
        action_map: "ActionMap",
        *,
        input_space: Space[Any] | None = None,
        model_labels: ModelLabels | None = None,
        available: Array | None = None,
    ) -> None:
        self.inner = inner
        self.observation_map = observation_map
        self.action_map = action_map
        self.input_space = input_space
        self.model_labels = model_labels
        self._available = available
        self.is_deterministic = False
        self.uses_step = inner.uses_step
        self.ignores_masks = inner.ignores_masks
        self.action_start = action_map.outer_start
        self._env_statistics = inner._training_statistics()

    @property
    def has_memory(self) -> bool:
        return self.observation_map.has_memory or self.inner.has_memory

    @property
    def has_probabilities(self) -> bool:
        is_discrete = isinstance(self.action_map.outer.space, spaces.Discrete)
        listed = self.inner.has_probabilities or self.inner._has_joint_probabilities
        return is_discrete and (self.is_deterministic or listed)

    def has_memory_of(self, table: ObservationTable) -> bool:
        """Whether the inner policy has memory, and is given the observations in `table`."""
        source = self.observation_map
        reads_table = isinstance(source, StatesToObservations) and source.table is table
        return reads_table and self.has_memory

    def first_memory(self, observations: Any) -> Any:
        return self.observation_map.first_memory(self.inner, observations)

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        actions = self.action_map.to_inner(actions)
        return self.observation_map.next_memory(self.inner, memory, actions, observations)

    def probabilities(self, observations: Any, context: Context) -> Array:
        if self.is_deterministic:
            indices = self.act(observations, context) - self.action_start
            return one_hot(indices, self.action_map.outer.size)
        inner = self._query(self._inner_probabilities, observations, context)
        return self.action_map.outer_probabilities(inner)

    def act(self, observations: Any, context: Context) -> Array:
        # Aliased states are compared by their probabilities, since samples of them would differ.
        only_samples = type(self.inner).act is Policy.act or self.observation_map.is_aliased
        if not (self.inner.has_probabilities and only_samples):
            return self.action_map.to_outer(self._query(self._inner_actions, observations, context))
        if self.has_probabilities:
            return super().act(observations, context)
        # The outer actions have several parts, and each combination has a probability.
        probabilities = self.probabilities(observations, context)
        if np.isin(probabilities, (0, 1)).all():
            return self.action_map.outer.action(probabilities.argmax(axis=1))
        return self.action_map.outer.action(sample(probabilities, context.rng))

    def _query(self, answer: Answer, observations: Any, context: Context) -> Array:
        mask = context.mask if self._available is None else self._available[observations]
        if mask is not None:
            mask = self.action_map.inner_mask(mask)
            context = Context(context.rng, mask, context.step, context.memory)
        return self.observation_map.query(answer, observations, context)

    def _inner_probabilities(self, observations: Any, context: Context) -> Array:
        return np.asarray(to_numpy(self.inner.probabilities(observations, context)))

    def _inner_actions(self, observations: Any, context: Context) -> Array:
        if self.inner.has_probabilities:
            return np.asarray(to_numpy(self.inner.act(observations, context)))
        # The mask is not binding here: the caller enforces it, and can name the state.
        query = PolicyQuery(
            self.inner,
            observations,
            self.action_map.inner.space,
            context.rng,
            mask=context.mask,
            step=context.step,
            binding=False,
            memory=context.memory,
        )
        return np.asarray(query.actions())

    @property
    def _display_name(self) -> str:
        return self.inner._display_name


class ActionMap:
    """The correspondence between two finite action spaces, each Discrete or MultiDiscrete.

    Actions are numbered from 0 in each space, in row-major order, and correspond by that index.

    Args:
        columns: If the orders differ, the inner index of each outer action, or -1 if it has none.
        labels: The inner and the outer action labels, for error messages. `columns` needs them.
    """

    def __init__(
        self,
        inner: Space[Any],
        outer: Space[Any],
        columns: Array | None = None,
        labels: tuple[Labels, Labels] | None = None,
    ) -> None:
        self.inner = Numbering(inner)
        self.outer = Numbering(outer)
        self.outer_start = int(outer.start) if isinstance(outer, spaces.Discrete) else 0
        self._columns = columns
        self._labels = labels
        if columns is not None:
            self._shared = np.flatnonzero(columns >= 0)
            self._outer_indices = np.full(self.inner.size, -1)
            self._outer_indices[columns[self._shared]] = self._shared

    def to_inner(self, actions: Any) -> Array:
        """Translate a batch of outer actions."""
        indices = self.outer(actions)
        return self.inner.action(indices if self._columns is None else self._columns[indices])

    def to_outer(self, actions: Array) -> Array:
        """Translate a batch of inner actions."""
        space = self.inner.space
        is_discrete = isinstance(space, spaces.Discrete)
        indices = actions - self.inner.action(0) if is_discrete else self.inner(actions)
        if self._columns is not None:
            self._check_shared(indices)
            indices = self._outer_indices[indices]
        return self.outer.action(indices)

    def outer_probabilities(self, probabilities: Array) -> Array:
        """Translate (n, A) probabilities of the inner actions."""
        if self._columns is None:
            return probabilities
        self._check_shared(np.flatnonzero(probabilities.any(axis=0)))
        return probabilities[:, self._columns] * (self._columns >= 0)

    def inner_mask(self, mask: Array) -> Array:
        """Translate a batch of outer masks. An inner action with no counterpart is unavailable."""
        if self._columns is None and self.inner.shape == self.outer.shape:
            return mask
        if len(self.outer.shape) > 1:
            mask = self.outer.joint(mask)
        if self._columns is not None:
            mask = mask[:, self._outer_indices] & (self._outer_indices >= 0)
        return self.inner.separate(mask) if len(self.inner.shape) > 1 else mask

    def _check_shared(self, indices: Array) -> None:
        missing = indices[self._outer_indices[indices] < 0]
        if missing.size:
            assert self._labels is not None
            inner_labels, outer_labels = self._labels
            raise PolicyError(
                f"this policy takes action {inner_labels[missing[0]]!r}, and the model's actions "
                f"are {outer_labels}"
            )


class ObservationMap:
    """Gives the inner policy its observations: `translate` of the outer ones, or those unchanged.

    Attributes:
        has_memory: Whether the map itself keeps a memory of each episode.
        is_aliased: Whether one outer observation may stand for several inner ones.
    """

    has_memory = False
    is_aliased = False

    def __init__(self, translate: Callable[[Any], Any] | None = None) -> None:
        self._translate = translate

    def __call__(self, observations: Any) -> Any:
        return observations if self._translate is None else self._translate(observations)

    def query(self, answer: Answer, observations: Any, context: Context) -> Array:
        """Return the inner policy's answer for each of a batch of outer observations."""
        return answer(self(observations), context)

    def first_memory(self, inner: Policy, observations: Any) -> Any:
        return inner.first_memory(self(observations))

    def next_memory(self, inner: Policy, memory: Any, actions: Any, observations: Any) -> Any:
        return inner.next_memory(memory, actions, self(observations))


class StatesToObservations(ObservationMap):
    """Runs an env's policy on a model, by giving it what the env shows in each state."""

    def __init__(self, table: ObservationTable) -> None:
        super().__init__(table.__getitem__)
        self.table = table

    def query(self, answer: Answer, observations: Any, context: Context) -> Array:
        states, answers = np.asarray(observations), []
        for first in range(0, max(len(states), 1), _OBSERVATIONS_PER_QUERY):
            rows = itemgetter(slice(first, first + _OBSERVATIONS_PER_QUERY))
            mask = None if context.mask is None else rows(context.mask)
            memory = None if context.memory is None else map_parts(rows, context.memory)
            batch_context = Context(context.rng, mask, context.step, memory)
            answers.append(answer(self.table[rows(states)], batch_context))
        return answers[0] if len(answers) == 1 else np.concatenate(answers)


class ObservationsToStates(ObservationMap):
    """Runs a model's policy in its env, by finding the states that show each observation.

    Several states may show one observation (perceptual aliasing). The policy is queried about all
    of them, and must give the same answer for each.
    """

    is_aliased = True

    def __init__(self, labels: ModelLabels) -> None:
        super().__init__()
        assert labels.observations is not None and labels.terminal is not None
        self._labels = labels
        self._table = labels.observations
        nonterminal = np.flatnonzero(~labels.terminal)
        shown = self._table.numbers[nonterminal]
        # The states, grouped by observation. The last count is 0, and is read by the index -1 of an
        # observation that no state shows.
        self._states = nonterminal[np.argsort(shown, kind="stable")]
        self._counts = np.bincount(shown, minlength=self._table.n_distinct + 1)
        self._offsets = self._counts.cumsum() - self._counts

    def query(self, answer: Answer, observations: Any, context: Context) -> Array:
        shown = self._table.find(observations)
        counts = self._counts[shown]
        if not counts.all():
            unknown = repr(batch_row(observations, int(counts.argmin())))
            raise PolicyError(
                "no state of this policy's model shows the observation "
                f"{textwrap.shorten(unknown, 160, placeholder=' ...')}. If the model was built "
                "with seeds=, it contains only the episodes that start from those"
            )
        # Expand the batch to one row for each state. `rows` leads back to the observations.
        rows = np.repeat(np.arange(len(counts)), counts)
        firsts = counts.cumsum() - counts
        states = self._states[concatenate_ranges(self._offsets[shown], counts)]
        if context.mask is None:
            mask = np.ones((len(rows), len(self._labels.actions)), bool)
        else:
            mask = context.mask[rows]
        answers = answer(states, replace(context, mask=mask))

        differs = (answers != answers[firsts][rows]).reshape(len(rows), -1).any(axis=1)
        if differs.any():
            row = differs.argmax()
            first, second = (self._labels.states[states[i]] for i in (firsts[rows[row]], row))
            raise PolicyError(
                f"this policy acts differently in the states {first!r} and {second!r}, which look "
                "alike in the env, so the observation does not determine its action. Evaluate it "
                "on the model, which is fully observable"
            )
        return answers[firsts]
