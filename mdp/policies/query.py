"""Querying a policy about a model's states or an env's episodes, and validating its answer."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_row, batch_size, batched, map_parts, to_numpy
from mdp.envs.stepper import Stepper, TeamStepper, to_env_actions
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.policies.policy import Context, Policy, checked_probabilities, sample, update_memory

# Limits the memory that a network's activations take on a large model.
_STATES_PER_QUERY = 2**14


def is_table(policy: Policy) -> bool:
    """Whether the policy is stationary and Markov, and can be written as an (S, A) table."""
    return policy.has_probabilities and not (policy.uses_step or policy.has_memory)


def policy_table(
    policy: Policy, model: MDP, step: int | None = None, *, states: Array | None = None
) -> Array:
    """Return the policy's validated (S, A) action probabilities.

    It is queried about the indices `states`, by default all non-terminal states. Other rows are 0.
    """
    if policy.has_memory:
        raise _needs_markov_policy(policy)
    if not policy.has_probabilities:
        raise PolicyError(
            f"{policy._display_name} does not define probabilities, so it can only be sampled"
        )
    if policy.uses_step and step is None:
        raise PolicyError(f"{policy._display_name} depends on the step, so it needs a horizon")
    if states is None:
        states = np.flatnonzero(~model.terminal)
    table = np.zeros(model.available.shape)
    rng = np.random.default_rng(0)
    for batch in np.split(states, range(_STATES_PER_QUERY, states.size, _STATES_PER_QUERY)):
        table[batch] = PolicyQuery.on_model(policy, model, batch, rng, step).probabilities()
    return table


class PolicyQuery:
    """A policy and a batch of observations, from which to get validated probabilities or actions.

    Args:
        space: The action space.
        mask: The available actions of each row, or None if all are available.
        binding: Whether an action outside the mask is an error. If not, the env deals with it.
        model: If the observations are its state indices, error messages use its labels.
        memory: The policy's memory of each row's episode, if it has memory.
    """

    def __init__(
        self,
        policy: Policy,
        observations: Any,
        space: Space[Any],
        rng: np.random.Generator,
        *,
        mask: Array | None = None,
        step: int | None = None,
        binding: bool = True,
        model: MDP | None = None,
        memory: Any = None,
    ) -> None:
        if memory is None and policy.has_memory:
            raise _needs_markov_policy(policy)
        self._policy = policy
        self._observations = observations
        self._space = space
        self._context = Context(rng, mask, step if policy.uses_step else None, memory)
        self._binding_mask = mask if binding else None
        self._model = model

    @staticmethod
    def on_model(
        policy: Policy,
        model: MDP,
        states: Array,
        rng: np.random.Generator,
        step: int | None,
        memory: Any = None,
    ) -> "PolicyQuery":
        """Return the query about a batch of a model's state indices."""
        space, mask = spaces.Discrete(model.n_actions), model.available[states]
        return PolicyQuery(
            policy, states, space, rng, mask=mask, step=step, model=model, memory=memory
        )

    def probabilities(self) -> Array:
        """Return the (n, A) probabilities of the actions of a Discrete space."""
        assert isinstance(self._space, spaces.Discrete)
        probabilities = checked_probabilities(
            self._policy, self._observations, self._context, int(self._space.n), self._state_label
        )
        self._check_available(probabilities > 0)
        return probabilities

    def actions(self) -> Any:
        """Return an action for each row, in the space's shape and dtype. It is not clipped."""
        policy, space, n = self._policy, self._space, batch_size(self._observations)
        if isinstance(space, spaces.Discrete) and policy.has_probabilities:
            return sample(self.probabilities(), self._context.rng) + int(space.start)
        actions = to_numpy(policy.act(self._observations, self._context))
        if isinstance(space, spaces.Discrete):
            return self._checked_discrete(np.asarray(actions), space, n)
        if isinstance(space, spaces.Box):
            return _checked_continuous(np.asarray(actions, dtype=space.dtype), space, n)
        return [batch_row(actions, row) for row in range(n)]

    def _checked_discrete(self, actions: Array, space: spaces.Discrete[Any], n: int) -> Array:
        if actions.shape not in ((n,), (n, 1)):
            raise PolicyError(
                f"{self._policy._display_name} must give one action for each of the {n} "
                f"observations, not an array of shape {actions.shape}"
            )
        actions, choices = actions.reshape(n), space.start + np.arange(space.n)
        taken = actions[:, None] == choices if actions.dtype.kind in "biuf" else np.zeros((1, 1))
        if not (valid := taken.any(axis=1)).all():
            raise PolicyError(
                f"the policy chose {batch_row(actions, int(valid.argmin()))!r}, but the actions "
                f"are the integers from {choices[0]} to {choices[-1]}"
            )
        self._check_available(taken)
        return actions.astype(np.int64)

    def _check_available(self, taken: Array) -> None:
        """Refuse any action in the boolean (n, A) array `taken` that a binding mask forbids."""
        if self._binding_mask is None or not (masked := taken & ~self._binding_mask).any():
            return
        row, column = np.argwhere(masked)[0].tolist()
        state = self._state_label(batch_row(self._observations, row))
        if self._model is None:
            action = column + int(getattr(self._space, "start", 0))
            advice = ": the env's action_mask forbids it"
        else:
            action = self._model.action_labels[column]
            advice = _how_to_drop_masks(self._model) if self._policy.ignores_masks else ""
        raise PolicyError(
            f"in state {state!r}, {self._policy._display_name} takes action {action!r}, which is "
            f"not available{advice}"
        )

    def _state_label(self, observation: Any) -> Any:
        return observation if self._model is None else self._model.state_labels[observation]


def query_policy(
    policy: Policy, steppers: Sequence[Stepper], rng: np.random.Generator
) -> PolicyQuery:
    """Return the query about the next action in each of these equally long episodes."""
    first, mask = steppers[0], None
    if any(each.mask is not None for each in steppers):
        all_actions = np.ones(sum(first.choice_counts), bool)
        mask = np.array([all_actions if each.mask is None else each.mask for each in steppers])
    observations = batched(first.env.observation_space, [each.observation for each in steppers])
    memory = _current_memory(policy, steppers, observations) if policy.has_memory else None
    binding = any(each.mask_is_binding for each in steppers) and not policy.ignores_masks
    space, step = first.env.action_space, first.length
    return PolicyQuery(
        policy, observations, space, rng, mask=mask, step=step, binding=binding, memory=memory
    )


def choose_actions(
    policy: Policy, steppers: Sequence[Stepper], rng: np.random.Generator
) -> Sequence[Any]:
    """Return the next action in each of these episodes, in the form that its stepper takes."""
    if isinstance(steppers[0], TeamStepper):
        teams = [each.members for each in steppers if isinstance(each, TeamStepper)]
        actions = iter(choose_actions(policy, [member for team in teams for member in team], rng))
        return [[next(actions) for _ in team] for team in teams]
    space = steppers[0].env.action_space
    if len(steppers) == 1 or not (policy.uses_step or policy.has_memory):
        return to_env_actions(query_policy(policy, steppers, rng).actions(), space)
    by_length = defaultdict(list)
    for each in steppers:
        by_length[each.length].append(each)
    chosen: dict[Stepper, Any] = {}
    for group in by_length.values():
        group_actions = to_env_actions(query_policy(policy, group, rng).actions(), space)
        chosen.update(zip(group, group_actions, strict=True))
    return [chosen[each] for each in steppers]


def has_followed(policy: Policy, stepper: Stepper) -> bool:
    """Whether the policy has no memory, or was queried at every earlier step of the episode."""
    return not policy.has_memory or stepper.length - _stored_memory(policy, stepper).length <= 1


@dataclass
class _EpisodeMemory:
    """A policy's memory of one episode after `length` steps, as a batch of one."""

    policy: Policy
    length: int = -1
    row: Any = None


def _stored_memory(policy: Policy, stepper: Stepper) -> _EpisodeMemory:
    memories: list[_EpisodeMemory] = stepper.memories
    for memory in memories:
        if memory.policy is policy:
            return memory
    memories.append(_EpisodeMemory(policy))
    return memories[-1]


def _current_memory(policy: Policy, steppers: Sequence[Stepper], observations: Any) -> Any:
    """Update the policy's memory of these episodes with their latest step, and return it."""
    if not all(has_followed(policy, each) for each in steppers):
        raise PolicyError(
            f"{policy._display_name} has memory, so it cannot join an episode that is under way"
        )
    first, stored = steppers[0], [_stored_memory(policy, each) for each in steppers]
    memory = actions = None
    if stored[0].length >= 0:
        memory = map_parts(lambda *parts: np.concatenate(parts), *(each.row for each in stored))
        if stored[0].length == first.length:  # It is being queried again about the same step.
            return memory
        actions = batched(first.env.action_space, [each.action for each in steppers])
    memory = update_memory(policy, memory, actions, observations)
    for row, each in enumerate(stored):
        each.length = first.length
        each.row = map_parts(itemgetter(slice(row, row + 1)), memory)
    return memory


def _checked_continuous(actions: Array, space: spaces.Box, n: int) -> Array:
    if actions.shape[:1] != (n,) or actions.size != n * space.low.size:
        raise PolicyError(
            f"for {n} observations the policy must give actions of shape {(n, *space.shape)}, "
            f"not {actions.shape}"
        )
    if not np.isfinite(actions).all():
        raise PolicyError("the policy gave an action that is not finite")
    return actions.reshape(n, *space.shape)


def _how_to_drop_masks(model: MDP) -> str:
    if model.observations is None:
        remedy = "the problem with from_gymnasium(env, mask=False), or the parameter mask=False"
    else:
        remedy = "the model from the env in a wrapper that drops them"
    return f". It takes no action masks: if the env's are only advice, build {remedy}"


def _needs_markov_policy(policy: Policy) -> PolicyError:
    return PolicyError(
        f"{policy._display_name} has memory, so a state does not determine its action, and this "
        "call needs a Markov policy. evaluate samples its return, model.sample logs its episodes, "
        "and plot.rollouts draws them"
    )
