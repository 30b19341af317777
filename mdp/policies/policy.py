"""The interface that tables, networks and searches all share."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_of_one, batch_row, batch_size, map_parts, to_numpy
from mdp.errors import PolicyError
from mdp.models.arguments import MIN_PROBABILITY
from mdp.models.matching import ModelLabels

# Wide enough for a float32 softmax, and far too narrow for a forgotten action.
_SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Context:
    """What a policy may need besides its observations. Only the library builds one.

    Attributes:
        rng: The generator for any random choice.
        mask: A boolean (n, A) array of the available actions, or None if all are.
        step: How many steps the batch's episodes have taken, for a policy with `uses_step`.
        memory: What the policy remembers of each episode, up to and including these observations.
    """

    rng: np.random.Generator
    mask: Array | None = None
    step: int | None = None
    memory: Any = None


class Policy:
    """A rule for choosing actions. Write `probabilities` for discrete actions, or else `act`.

    Both take a batch of n independent observations: an array with n rows or, for a Tuple or Dict
    space, a tuple or dict of such arrays. On an MDP an observation is a state's index.

    To remember, also write `first_memory` and `next_memory`, and read `context.memory`. A memory
    is a batch too, with a row for each episode. Keep nothing of an episode in the policy itself:
    it is asked about many at once.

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
        if context.mask is not None and (forbidden := (chances > 0) & ~context.mask).any():
            row, column = np.argwhere(forbidden)[0].tolist()
            raise PolicyError(
                f"in state {batch_row(observations, row)!r}, {type(self).__name__} takes action "
                f"{column + self.action_start}, which is not available"
            )
        return sample(chances, context.rng) + self.action_start

    def first_memory(self, observations: Any) -> Any:
        """The memory of n episodes that begin with these observations."""
        raise PolicyError(f"to remember, {type(self).__name__} must define first_memory")

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        """What `memory` becomes by taking `actions` and then seeing `observations`."""
        raise PolicyError(f"to remember, {type(self).__name__} must define next_memory")

    def __call__(
        self,
        observation: Any,
        *,
        step: int | None = None,
        mask: Any = None,
        rng: np.random.Generator | int | None = None,
    ) -> Any:
        """One action for one observation. On an MDP both are indices: see `policy[state]`."""
        if self.has_memory:
            raise PolicyError(
                f"{type(self).__name__} has memory, so one observation does not fix its action. "
                "Start each episode with play = policy.new_episode(), and call play(observation)"
            )
        if self.uses_step and step is None:
            raise PolicyError(f"{type(self).__name__} depends on the step: pass step=")
        self._check_is_index(observation)
        context = Context(np.random.default_rng(rng), _mask_of_one(mask), step)
        return _only(self.act(batch_of_one(observation), context))

    def __getitem__(self, state: Any) -> Any:
        """A state's action in its model's labels: a dict of chances if it mixes, None at an end."""
        names, kind = self._learned_on, type(getattr(self, "inner", self)).__name__
        if self.has_memory:
            raise PolicyError(f"{kind} has memory, so a state does not fix its action")
        if self.uses_step:
            how = "policy.at(step)[state]" if hasattr(self, "at") else "policy(index, step=step)"
            raise PolicyError(f"{kind} depends on the step: ask for {how}")
        if names is None or names.spelled or not self.has_probabilities:
            raise PolicyError(
                f"policy[state] is for a policy that was made on a model, and this {kind} knows no "
                "model's labels. Call policy(observation). For a model that has observations, "
                "as_policy(policy, model)[state] goes by its states"
            )
        row = np.array([names.states.index(state)])
        mask = None if names.available is None else names.available[row]
        if mask is not None and not mask.any():
            return None
        context = Context(np.random.default_rng(0), mask)
        [chances] = checked_probabilities(self, row, context, len(names.actions))
        taken = {names.actions[a]: float(chances[a]) for a in np.flatnonzero(chances)}
        return taken if len(taken) > 1 else next(iter(taken))

    __iter__: Any = None  # Or Python would loop over policy[0], policy[1] and so on.

    def new_episode(self, *, rng: np.random.Generator | int | None = None) -> "Player":
        """A function from each observation of one episode, in turn, to the action for it."""
        return Player(self, np.random.default_rng(rng))

    @property
    def has_memory(self) -> bool:
        """Whether its action depends on what came earlier in the episode."""
        kind = type(self)
        return (kind.first_memory, kind.next_memory) != (Policy.first_memory, Policy.next_memory)

    @property
    def has_probabilities(self) -> bool:
        """Whether `probabilities` is defined, so that the policy can be scored exactly."""
        return type(self).probabilities is not Policy.probabilities

    @property
    def _learned_on(self) -> ModelLabels | None:
        """The labels of the model that it was made for, by which it is matched to any other."""
        return None

    @property
    def _reads(self) -> Space[Any] | None:
        """The space of the observations that it was trained on, if it knows."""
        return None

    def _check_is_index(self, observation: Any) -> None:
        """A policy over a model's states must not take the env's observation for an index."""
        if (names := self._learned_on) is None or (table := names.observations) is None:
            return
        if isinstance(table.space, spaces.Discrete):
            if np.array_equal(table[:], np.arange(len(table))):
                return
        elif isinstance(observation, int | np.integer):
            return
        raise PolicyError(
            "this policy goes by a model's states, which are not the env's observations. For an "
            "observation, call as_policy(policy, env); for a state, ask for policy[state]"
        )


class Player:
    """One episode of a policy, played by hand. It counts the steps and carries the memory.

    Attributes:
        action: The latest one, which the policy takes to have been carried out. If you took
            another, assign it here before the next call.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        self._policy, self._rng, self._step = policy, rng, 0
        self._memory: Any = None
        self.action: Any = None

    def __call__(self, observation: Any, *, mask: Any = None) -> Any:
        """The action for the episode's next observation."""
        policy, seen, memory = self._policy, batch_of_one(observation), None
        policy._check_is_index(observation)
        if policy.has_memory:
            memory = remembered(policy, self._memory, np.asarray(self.action)[None], seen)
        step = self._step if policy.uses_step else None
        self.action = _only(policy.act(seen, Context(self._rng, _mask_of_one(mask), step, memory)))
        self._memory, self._step = memory, self._step + 1
        return self.action

    @property
    def memory(self) -> Any:
        """What the policy remembers of the observations so far; None if nothing."""
        return None if self._memory is None else batch_row(self._memory, 0)

    def __repr__(self) -> str:
        return f"Player({type(self._policy).__name__}, step {self._step})"


def _mask_of_one(mask: Any) -> Array | None:
    return None if mask is None else np.asarray(mask, dtype=bool)[None]


def _only(actions: Any) -> Any:
    return batch_row(np.asarray(to_numpy(actions)), 0)


def remembered(policy: Policy, memory: Any, actions: Any, observations: Any) -> Any:
    """The policy's checked memory after these observations, which are the first if it is None."""
    count = batch_size(observations)

    def checked(part: Any) -> Array:
        # A copy, since the policy may keep an observation, which an env may write over.
        if (rows := np.array(to_numpy(part))).shape[:1] != (count,):
            raise PolicyError(
                f"{type(policy).__name__}.{'first' if memory is None else 'next'}_memory must give "
                f"an array with a row for each of the {count} episodes, or a tuple or dict of "
                f"such arrays, not {f'the shape {rows.shape}' if rows.ndim else repr(part)}"
            )
        return rows

    if memory is None:
        return map_parts(checked, policy.first_memory(observations))
    return map_parts(checked, policy.next_memory(memory, actions, observations))


def checked_probabilities(
    policy: Policy,
    observations: Any,
    context: Context,
    n_actions: int | None = None,
    state_name: Callable[[Any], Any] = lambda observation: observation,
) -> Array:
    """Ask `policy` for its probabilities, check them, and renormalise them in float64."""
    chances = np.asarray(to_numpy(policy.probabilities(observations, context)), np.float64)
    if context.mask is not None:
        n_actions = context.mask.shape[1]
    shape = (batch_size(observations), n_actions or (chances.shape or (1,))[-1])
    if chances.shape != shape:
        raise PolicyError(
            f"{type(policy).__name__}.probabilities must have a row for each observation and a "
            f"column for each action, {shape}, not {chances.shape}"
        )
    if MIN_PROBABILITY <= chances.min(initial=0) < 0:
        chances = np.maximum(chances, 0)
    sums = chances.sum(axis=1)
    if not (chances.min(initial=0) >= 0 and np.abs(sums - 1).max(initial=0) <= _SUM_TOLERANCE):
        row = int(((chances >= 0).all(axis=1) & (np.abs(sums - 1) <= _SUM_TOLERANCE)).argmin())
        raise PolicyError(
            f"in state {state_name(batch_row(observations, row))!r}, {type(policy).__name__} "
            f"gives {chances[row]}, which are not probabilities that sum to 1"
        )
    return chances / sums[:, None]


def sample(chances: Array, rng: np.random.Generator) -> Array:
    """One column for each row of `chances`; never one whose chance is 0."""
    cumulative = chances.cumsum(axis=1)
    draws = rng.random(len(chances)) * cumulative[:, -1]
    return (cumulative <= draws[:, None]).sum(axis=1)


def one_hot(actions: Array, n_actions: int) -> Array:
    """The probabilities of always taking `actions`. A row is all 0 where the action is -1."""
    return (actions[:, None] == np.arange(n_actions)).astype(np.float64)
