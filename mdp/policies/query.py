"""The one way to ask a policy: build its Context, and check what it answers."""

from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_row, batch_size, to_numpy
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.policies.policy import Context, Policy, checked_probabilities, sample

_BATCH = 2**14


def is_table(policy: Policy) -> bool:
    """Whether one table of probabilities says all that the policy does."""
    return policy.has_probabilities and not (policy.uses_step or policy.has_memory)


def policy_table(policy: Policy, model: MDP, step: int | None = None) -> Array:
    """The policy's checked (S, A) probabilities, with rows of 0 at terminal states."""
    if policy.has_memory:
        raise _has_memory(policy)
    if not policy.has_probabilities:
        raise PolicyError(
            f"{type(policy).__name__} does not define probabilities, so it can only be sampled"
        )
    if policy.uses_step and step is None:
        raise PolicyError(f"{type(policy).__name__} depends on the step, so it needs a horizon")
    table = np.zeros(model.available.shape)
    states, rng = np.flatnonzero(~model.terminal), np.random.default_rng(0)
    for batch in np.split(states, range(_BATCH, states.size, _BATCH)):
        table[batch] = PolicyQuery.on_model(policy, model, batch, rng, step).probabilities()
    return table


class PolicyQuery:
    """What `policy` does for a batch of observations.

    Args:
        mask: The actions that each row allows, or None for all.
        binding: Whether an action outside the mask is an error. If not, the env deals with it.
        memory: What a policy with memory remembers of each row's episode.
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
            raise _has_memory(policy)
        self._policy, self._observations, self._space = policy, observations, space
        self._context = Context(rng, mask, step if policy.uses_step else None, memory)
        self._binding, self._model = binding and mask is not None, model

    @staticmethod
    def on_model(
        policy: Policy,
        model: MDP,
        states: Array,
        rng: np.random.Generator,
        step: int | None,
        memory: Any = None,
    ) -> "PolicyQuery":
        """The question for these states, with errors in the model's labels."""
        space, mask = spaces.Discrete(model.n_actions), model.available[states]
        return PolicyQuery(
            policy, states, space, rng, mask=mask, step=step, model=model, memory=memory
        )

    def probabilities(self) -> Array:
        """The (n, A) chances of the Discrete actions."""
        assert isinstance(self._space, spaces.Discrete)
        chances = checked_probabilities(
            self._policy, self._observations, self._context, int(self._space.n), self._state
        )
        self._check_allowed(chances > 0)
        return chances

    def actions(self) -> Any:
        """An action for each row, in the space's shape and type. Clipping is left to the env."""
        policy, space, n = self._policy, self._space, batch_size(self._observations)
        if isinstance(space, spaces.Discrete) and policy.has_probabilities:
            return sample(self.probabilities(), self._context.rng) + int(space.start)
        answer = to_numpy(policy.act(self._observations, self._context))
        if isinstance(space, spaces.Discrete):
            return self._discrete(np.asarray(answer), space, n)
        if isinstance(space, spaces.Box):
            return _continuous(np.asarray(answer, dtype=space.dtype), space, n)
        return [batch_row(answer, row) for row in range(n)]

    def _discrete(self, actions: Array, space: spaces.Discrete[Any], n: int) -> Array:
        if actions.shape not in ((n,), (n, 1)):
            raise PolicyError(
                f"{type(self._policy).__name__}.act must give one action for each of the {n} "
                f"observations, not an array of shape {actions.shape}"
            )
        actions, choices = actions.reshape(n), space.start + np.arange(space.n)
        taken = actions[:, None] == choices if actions.dtype.kind in "biuf" else np.zeros((1, 1))
        if not (valid := taken.any(axis=1)).all():
            raise PolicyError(
                f"the policy chose {batch_row(actions, int(valid.argmin()))!r}, but the actions "
                f"are the whole numbers from {choices[0]} to {choices[-1]}"
            )
        self._check_allowed(taken)
        return actions.astype(np.int64)

    def _check_allowed(self, taken: Array) -> None:
        mask = self._context.mask
        if not self._binding or mask is None or not (forbidden := taken & ~mask).any():
            return
        row, column = np.argwhere(forbidden)[0].tolist()
        state = self._state(batch_row(self._observations, row))
        if self._model is None:
            action = column + int(getattr(self._space, "start", 0))
            why = ": the env's action_mask forbids it"
        else:
            action = self._model.action_labels[column]
            why = getattr(self._policy, "mask_advice", "")
        raise PolicyError(
            f"in state {state!r}, {type(self._policy).__name__} takes action {action!r}, which is "
            f"not available{why}"
        )

    def _state(self, observation: Any) -> Any:
        return observation if self._model is None else self._model.state_labels[observation]


def _has_memory(policy: Policy) -> PolicyError:
    return PolicyError(
        f"{type(getattr(policy, 'inner', policy)).__name__} has memory, so a state does not fix "
        "its action, and this needs a policy in which it does. evaluate samples its score, "
        "model.sample logs its episodes, and plot.rollouts draws them"
    )


def _continuous(actions: Array, space: spaces.Box, n: int) -> Array:
    if actions.shape[:1] != (n,) or actions.size != n * space.low.size:
        raise PolicyError(
            f"for {n} observations the policy must give actions of shape {(n, *space.shape)}, "
            f"not {actions.shape}"
        )
    if not np.isfinite(actions).all():
        raise PolicyError("the policy gave an action that is not finite")
    return actions.reshape(n, *space.shape)
