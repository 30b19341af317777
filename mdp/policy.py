"""The interface that tables, networks and searches all share."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp.errors import PolicyError
from mdp.outcomes import Array

# Wide enough for a float32 softmax, and far too narrow for a forgotten action.
_SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Context:
    """What a policy may need besides its observations. Only the library builds one.

    Attributes:
        rng: The generator for any random choice.
        mask: A boolean (n, A) array of the available actions, or None if all are.
        step: How many steps the batch's episodes have taken, for a policy with `uses_step`.
    """

    rng: np.random.Generator
    mask: Array | None = None
    step: int | None = None


class Policy:
    """A rule for choosing actions. Write `probabilities` for discrete actions, or else `act`.

    Both take a batch of n independent observations: an array with n rows or, for a Tuple or Dict
    space, a tuple or dict of such arrays. On an MDP an observation is a state's index.

    Attributes:
        uses_step: Set it to True to receive `context.step`.
        action_start: The action that column 0 of `probabilities` stands for.
    """

    uses_step = False
    action_start = 0

    def probabilities(self, observations: Any, context: Context) -> Array:
        """The (n, A) chances of each action. If this is defined, it is the policy."""
        raise NotImplementedError(f"{type(self).__name__} does not define probabilities")

    def act(self, observations: Any, context: Context) -> Array:
        """One action for each observation; by default, drawn from `probabilities`."""
        if not self.has_probabilities:
            raise PolicyError(f"{type(self).__name__} must define probabilities or act")
        chances = checked_probabilities(self, observations, context)
        return sample(chances, context.rng) + self.action_start

    def __call__(
        self,
        observation: Any,
        *,
        step: int | None = None,
        mask: Any = None,
        rng: np.random.Generator | int | None = None,
    ) -> Any:
        """One action for one observation."""
        if self.uses_step and step is None:
            raise PolicyError(f"{type(self).__name__} depends on the step: pass step=")
        masks = None if mask is None else np.asarray(mask, dtype=bool)[None]
        context = Context(np.random.default_rng(rng), masks, step)
        action = np.asarray(self.act(_batch_of_one(observation), context))[0]
        return action.item() if isinstance(action, np.generic) else action

    @property
    def has_probabilities(self) -> bool:
        """Whether `probabilities` is defined, so that the policy can be scored exactly."""
        return type(self).probabilities is not Policy.probabilities


def _batch_of_one(observation: Any) -> Any:
    if isinstance(observation, tuple):
        return tuple(map(_batch_of_one, observation))
    if isinstance(observation, Mapping):
        return {key: _batch_of_one(part) for key, part in observation.items()}
    return np.asarray(observation)[None]


def batch_size(observations: Any) -> int:
    """How many observations a batch holds."""
    if isinstance(observations, Mapping):
        return batch_size(tuple(observations.values()))
    return batch_size(observations[0]) if isinstance(observations, tuple) else len(observations)


def batch_row(observations: Any, row: int) -> Any:
    """One observation of a batch, with Python numbers in place of NumPy's."""
    if isinstance(observations, Mapping):
        return {key: batch_row(part, row) for key, part in observations.items()}
    if isinstance(observations, tuple):
        return tuple(batch_row(part, row) for part in observations)
    observation = observations[row]
    return observation.item() if isinstance(observation, np.generic) else observation


def checked_probabilities(
    policy: Policy,
    observations: Any,
    context: Context,
    *,
    n_actions: int | None = None,
    state_name: Callable[[Any], Any] = lambda observation: observation,
    action_name: Callable[[int], Any] = lambda column: column,
) -> Array:
    """Ask `policy` for its probabilities, check them, and renormalise them in float64."""

    def refuse(row: Any, problem: str) -> PolicyError:
        state = state_name(batch_row(observations, row))
        return PolicyError(f"in state {state!r}, {type(policy).__name__} {problem}")

    chances = np.asarray(policy.probabilities(observations, context), dtype=np.float64)
    if context.mask is not None:
        n_actions = context.mask.shape[1]
    shape = (batch_size(observations), n_actions or (chances.shape or (1,))[-1])
    if chances.shape != shape:
        raise PolicyError(
            f"{type(policy).__name__}.probabilities must have a row for each observation and a "
            f"column for each action, {shape}, not {chances.shape}"
        )
    sums = chances.sum(axis=1)
    if not (chances.min(initial=0) >= 0 and np.abs(sums - 1).max(initial=0) <= _SUM_TOLERANCE):
        row = ((chances >= 0).all(axis=1) & (np.abs(sums - 1) <= _SUM_TOLERANCE)).argmin()
        raise refuse(row, f"gives {chances[row]}, which are not probabilities that sum to 1")
    if context.mask is not None and (forbidden := (chances > 0) & ~context.mask).any():
        row, column = np.argwhere(forbidden)[0]
        raise refuse(row, f"takes action {action_name(int(column))!r}, which is not available")
    return chances / sums[:, None]


def checked_actions(
    policy: Policy, observations: Any, context: Context, n_actions: int, first: int = 0
) -> Array:
    """Ask `policy` to act, and check that it gives one of `n_actions` whole numbers for each."""
    actions = np.asarray(policy.act(observations, context))
    if actions.shape != (batch_size(observations),):
        raise PolicyError(
            f"{type(policy).__name__}.act must give one action for each of the "
            f"{batch_size(observations)} observations, not an array of shape {actions.shape}"
        )
    numeric = actions.dtype.kind in "biuf"
    valid = np.isin(actions, first + np.arange(n_actions)) if numeric else np.zeros(1, bool)
    if not valid.all():
        raise PolicyError(
            f"the policy chose {batch_row(actions, int(valid.argmin()))!r}, but the actions are "
            f"the whole numbers from {first} to {first + n_actions - 1}"
        )
    return actions.astype(np.int64)


def sample(chances: Array, rng: np.random.Generator) -> Array:
    """One column for each row of `chances`; never one whose chance is 0."""
    cumulative = chances.cumsum(axis=1)
    draws = rng.random(len(chances)) * cumulative[:, -1]
    return (cumulative <= draws[:, None]).sum(axis=1)


def one_hot(actions: Array, n_actions: int) -> Array:
    """The probabilities of always taking `actions`. A row is all 0 where the action is -1."""
    return (actions[:, None] == np.arange(n_actions)).astype(np.float64)
