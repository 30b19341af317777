"""Between states and observations: an env's policy on its model, and a model's in its env."""

import textwrap
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import Numbering, batch_row, map_parts, same_structure
from mdp.errors import PolicyError
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.policies.policy import Context, Policy, one_hot, sample
from mdp.policies.query import PolicyQuery

# A network is given this many images at a time.
_BATCH = 1024


class OnModel(Policy):
    """A policy that reads observations and gives the env's actions, asked by a model's indices."""

    def __init__(self, policy: Policy, model: MDP, table: ObservationTable) -> None:
        self.inner, self._model, self._table = policy, model, table
        self._actions, self.uses_step = Numbering(table.action_space), policy.uses_step
        if hasattr(policy, "mask_advice"):
            self.mask_advice = (
                ". The model takes no masks: if the env's are only advice, build the model from "
                "the env in a wrapper that drops them"
            )
        self._fixed = not (policy.has_probabilities or policy.has_memory) and self._is_fixed()

    @property
    def _learned_on(self) -> ModelLabels | None:
        return ModelLabels.of(self._model)

    @property
    def has_probabilities(self) -> bool:
        return self._fixed or self.inner.has_probabilities

    @property
    def has_memory(self) -> bool:
        return self.inner.has_memory

    def remembers(self, table: ObservationTable) -> bool:
        """Whether the inner policy has a memory, of these observations."""
        return self.has_memory and self._table is table

    def first_memory(self, observations: Any) -> Any:
        return self.inner.first_memory(self._table[observations])

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        taken = self._actions.action(actions)
        return self.inner.next_memory(memory, taken, self._table[observations])

    def probabilities(self, observations: Any, context: Context) -> Array:
        if self._fixed:
            return one_hot(self.act(observations, context), self._model.n_actions)
        return np.concatenate([each.probabilities() for each in self._ask(observations, context)])

    def act(self, observations: Any, context: Context) -> Array:
        answers = [np.asarray(each.actions()) for each in self._ask(observations, context)]
        return self._actions(np.concatenate(answers))

    def _ask(self, states: Array, context: Context) -> Any:
        for first in range(0, len(states) or 1, _BATCH):
            rows = itemgetter(slice(first, first + _BATCH))
            batch = rows(np.asarray(states))
            mask = self._actions.separate(self._model.available[batch])
            seen, space = self._table[batch], self._table.action_space
            # The caller holds it to the mask, and names the state.
            yield PolicyQuery(
                self.inner,
                seen,
                space,
                context.rng,
                mask=mask,
                step=context.step,
                binding=False,
                memory=map_parts(rows, context.memory) if self.has_memory else None,
            )

    def _is_fixed(self) -> bool:
        """Whether a trained policy with several choices an action makes them without chance."""
        if self.inner._reads is None or isinstance(self._table.action_space, spaces.Discrete):
            return False
        states, rng = np.flatnonzero(~self._model.terminal), np.random.default_rng(0)
        before, context = rng.bit_generator.state, Context(rng, None, 0)
        first, second = (self.act(np.resize(states, 256), context) for _ in range(2))
        return np.array_equal(first, second) and rng.bit_generator.state == before


def in_env(policy: Policy, names: ModelLabels, shown: Space[Any], actions: Space[Any]) -> Policy:
    """A policy that was made for a model with observations, for an env with these spaces."""
    table = names.observations
    assert table is not None
    if not same_structure(table.space, shown) or table.action_space != actions:
        raise PolicyError(
            f"this policy's model is of an env with observations {table.space} and actions "
            f"{table.action_space}, and this env has {shown} and {actions}. Play it in the env "
            "that the model was built from, with the same wrappers"
        )
    if policy.has_memory:
        raise PolicyError(
            "this policy remembers a model's states, which the env does not show. Score it on the "
            "model, where it has full sight"
        )
    return InEnv(policy, names)


class InEnv(Policy):
    """A policy over a model's states, given observations. States that look alike must agree."""

    def __init__(self, policy: Policy, names: ModelLabels) -> None:
        assert names.observations is not None and names.terminal is not None
        self._policy, self._names, self._table = policy, names, names.observations
        self._actions, self.uses_step = Numbering(self._table.action_space), policy.uses_step
        self.action_start = self._actions.action(0) if self.has_probabilities else 0
        acting = np.flatnonzero(~names.terminal)
        numbers = self._table.numbers[acting]
        self._states = acting[np.argsort(numbers, kind="stable")]
        # The last count, 0, is for an observation that no state shows.
        self._counts = np.bincount(numbers, minlength=self._table.n_distinct + 1)
        self._firsts = self._counts.cumsum() - self._counts

    @property
    def _reads(self) -> Space[Any] | None:
        return self._table.space

    @property
    def has_probabilities(self) -> bool:
        single = isinstance(self._table.action_space, spaces.Discrete)
        return single and self._policy.has_probabilities

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self._agreed(self._policy.probabilities, observations, context)

    def act(self, observations: Any, context: Context) -> Array:
        if not self._policy.has_probabilities:
            return self._actions.action(self._agreed(self._policy.act, observations, context))
        chances = self._agreed(self._policy.probabilities, observations, context)
        if np.isin(chances, (0, 1)).all():
            return self._actions.action(chances.argmax(axis=1))
        return self._actions.action(sample(chances, context.rng))

    def _agreed(self, ask: Any, observations: Any, context: Context) -> Array:
        """The answer for each observation, which all of the states that show it must give."""
        numbers = self._table.find(observations)
        if not (counts := self._counts[numbers]).all():
            raise PolicyError(
                "no state of this policy's model shows the observation "
                f"{_short(batch_row(observations, int(counts.argmin())))}. If the model was built "
                "with seeds=, it knows only the episodes that start from those"
            )
        firsts, rows = counts.cumsum() - counts, np.repeat(np.arange(len(counts)), counts)
        states = self._states[(self._firsts[numbers] - firsts)[rows] + np.arange(len(rows))]
        mask = np.ones((len(rows), self._actions.size), bool)
        if context.mask is not None:
            mask = self._actions.joint(context.mask)[rows]
        answers = np.asarray(ask(states, Context(context.rng, mask, context.step)))
        differs = (answers != answers[firsts][rows]).reshape(len(rows), -1).any(axis=1)
        if differs.any():
            pair = states[[firsts[rows[differs.argmax()]], differs.argmax()]]
            first, second = (self._names.states[state] for state in pair)
            raise PolicyError(
                f"this policy acts differently in the states {first!r} and {second!r}, which look "
                "alike in the env, so the observation does not fix its action. Score it on the "
                "model, where it has full sight"
            )
        return answers[firsts]


def _short(observation: Any) -> str:
    return textwrap.shorten(repr(observation), 160, placeholder=" ...")
