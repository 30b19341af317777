"""The Policy interface, which tables, networks, searches and agents all implement."""

import sys
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_of_one, batch_row, batch_size, map_parts, to_numpy
from mdp.envs.normalization import Statistics
from mdp.errors import PolicyError
from mdp.models.arguments import MIN_PROBABILITY
from mdp.models.matching import ModelLabels

# Loose enough for the rounding of a float32 softmax, and tight enough to catch a missing action.
SUM_TOLERANCE = 1e-4


@dataclass(frozen=True)
class Context:
    """What a policy may need besides its observations. Only the library builds one.

    Attributes:
        rng: The generator for any random choice.
        mask: A boolean (n, A) array of the available actions, or None if all are available.
        step: How many steps the batch's episodes have taken, for a policy with `uses_step`.
        memory: The policy's memory of each episode, up to and including these observations.
    """

    rng: np.random.Generator
    mask: Array | None = None
    step: int | None = None
    memory: Any = None


class Policy:
    """A rule for choosing actions. Define `probabilities` for discrete actions, or else `act`.

    Both take a batch of n independent observations: an array with n rows or, for a Tuple or Dict
    space, a tuple or dict of such arrays. On an MDP an observation is a state's index.

    For a history-dependent policy, also define `first_memory` and `next_memory`, and read
    `context.memory`. A memory is a batch too, with a row for each episode. Store nothing about an
    episode in the policy itself, because it is queried about many episodes at once.

    The attributes below, with the properties `input_space` and `model_labels`, declare what the
    policy reads and in whose labels it acts. `as_policy` uses them to fit it to a problem.

    Attributes:
        uses_step: Set it to True to receive `context.step`.
        action_start: The action that column 0 of `probabilities` stands for.
        ignores_masks: True if the policy cannot take action masks. A model's env then deals
            with a masked action itself, as any other env always does.
        undefined_states: Set by `as_policy` when a policy has no action for some of a model's
            states. It is the boolean (S,) array of the states from which the policy can reach one
            of those, and in which its value is therefore undefined. Otherwise it is None.
    """

    uses_step = False
    action_start = 0
    ignores_masks = False
    undefined_states: Array | None = None
    _env_statistics: Statistics | None = None

    @property
    def _has_joint_probabilities(self) -> bool:
        """Whether `probabilities` has a column for each combination of an action's parts."""
        return False

    @property
    def input_space(self) -> Space[Any] | None:
        """The space of the observations that the policy reads, or None if it does not say."""
        return None

    @property
    def model_labels(self) -> ModelLabels | None:
        """The `states` and `actions` of the model whose indices the policy reads and returns.

        On any other model the policy is matched by these labels. None means that it was not made
        for a particular model.
        """
        return None

    @property
    def has_memory(self) -> bool:
        """Whether the action depends on earlier steps of the episode."""
        kind = type(self)
        return (kind.first_memory, kind.next_memory) != (Policy.first_memory, Policy.next_memory)

    @property
    def has_probabilities(self) -> bool:
        """Whether `probabilities` is defined, so that the policy can be evaluated exactly."""
        return type(self).probabilities is not Policy.probabilities

    def probabilities(self, observations: Any, context: Context) -> Array:
        """The (n, A) action probabilities. If this is defined, it takes precedence over `act`."""
        raise NotImplementedError(f"{self._display_name} does not define probabilities")

    def act(self, observations: Any, context: Context) -> Array:
        """One action for each observation. By default it is sampled from `probabilities`."""
        if not self.has_probabilities:
            raise PolicyError(f"{self._display_name} must define probabilities or act")
        probabilities = checked_probabilities(self, observations, context)
        if context.mask is not None and (masked := (probabilities > 0) & ~context.mask).any():
            row, column = np.argwhere(masked)[0].tolist()
            raise PolicyError(
                f"in state {batch_row(observations, row)!r}, {self._display_name} takes action "
                f"{column + self.action_start}, which is not available"
            )
        return sample(probabilities, context.rng) + self.action_start

    def first_memory(self, observations: Any) -> Any:
        """The memory of n episodes that begin with these observations."""
        raise PolicyError(f"to have memory, {self._display_name} must define first_memory")

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        """The memory after taking `actions` and then receiving `observations`."""
        raise PolicyError(f"to have memory, {self._display_name} must define next_memory")

    def new_episode(self, *, rng: np.random.Generator | int | None = None) -> "Player":
        """A function that takes each observation of one episode in turn, and returns an action."""
        return Player(self, np.random.default_rng(rng))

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
                f"{self._display_name} has memory, so one observation does not determine its "
                "action. Start each episode with play = policy.new_episode(), and call "
                "play(observation)"
            )
        if self.uses_step and step is None:
            raise PolicyError(f"{self._display_name} depends on the step: pass step=")
        return _act_once(self, observation, np.random.default_rng(rng), mask, step)

    def __getitem__(self, state: Any) -> Any:
        """A state's action by label: a dict of probabilities if stochastic, None if terminal."""
        labels, name = self.model_labels, self._display_name
        if self.has_memory:
            raise PolicyError(f"{name} has memory, so a state does not determine its action")
        if self.uses_step:
            call = "policy.at(step)[state]" if hasattr(self, "at") else "policy(index, step=step)"
            raise PolicyError(f"{name} depends on the step: ask for {call}")
        if labels is None or labels.spelled or not self.has_probabilities:
            raise PolicyError(
                f"policy[state] is for a policy that was made on a model, and {name} has no "
                "model's labels. Call policy(observation). For a model that has observations, "
                "as_policy(policy, model)[state] takes its states"
            )
        index = np.array([labels.states.index(state)])
        mask = None if labels.available is None else labels.available[index]
        if mask is not None and not mask.any():
            return None
        context = Context(np.random.default_rng(0), mask)
        [row] = checked_probabilities(self, index, context, len(labels.actions))
        support = {labels.actions[action]: float(row[action]) for action in np.flatnonzero(row)}
        return support if len(support) > 1 else next(iter(support))

    __iter__: Any = None  # Otherwise Python would iterate over policy[0], policy[1] and so on.

    def _training_statistics(self) -> Statistics | None:
        """The statistics by which its env normalised observations in training, if known."""
        return self._env_statistics

    @property
    def _display_name(self) -> str:
        """What error messages call the policy: its class, if that is one that users know."""
        kind = type(self)
        package = kind.__module__.partition(".")[0]
        is_ours = package in ("mdp", "planners", "deep", "bellmark")
        if is_ours and kind.__name__ not in sys.modules[package].__all__:
            return "this policy"
        return kind.__name__


class Player:
    """One episode of a policy, stepped by hand. It counts the steps and carries the memory.

    Attributes:
        action: The latest action, which the policy assumes was executed. If you took another one,
            assign it here before the next call.
    """

    def __init__(self, policy: Policy, rng: np.random.Generator) -> None:
        self._policy = policy
        self._rng = rng
        self._step = 0
        self._memory: Any = None
        self.action: Any = None

    def __call__(self, observation: Any, *, mask: Any = None) -> Any:
        """The action for the episode's next observation."""
        policy, memory = self._policy, None
        if policy.has_memory:
            _refuse_observation_as_index(policy, observation)
            actions = np.asarray(self.action)[None]
            memory = update_memory(policy, self._memory, actions, batch_of_one(observation))
        step = self._step if policy.uses_step else None
        self.action = _act_once(policy, observation, self._rng, mask, step, memory)
        self._memory = memory
        self._step += 1
        return self.action

    @property
    def memory(self) -> Any:
        """The policy's memory of the episode so far, or None if it has none."""
        return None if self._memory is None else batch_row(self._memory, 0)

    def __repr__(self) -> str:
        return f"Player({self._policy._display_name}, step {self._step})"


def _act_once(
    policy: Policy,
    observation: Any,
    rng: np.random.Generator,
    mask: Any,
    step: int | None,
    memory: Any = None,
) -> Any:
    _refuse_observation_as_index(policy, observation)
    masks = None if mask is None else np.asarray(mask, dtype=bool)[None]
    actions = policy.act(batch_of_one(observation), Context(rng, masks, step, memory))
    return batch_row(np.asarray(to_numpy(actions)), 0)


def _refuse_observation_as_index(policy: Policy, observation: Any) -> None:
    """Stop a policy over a model's states from mistaking an env's observation for an index."""
    labels = policy.model_labels
    if labels is None or (table := labels.observations) is None:
        return
    if isinstance(table.space, spaces.Discrete):
        if np.array_equal(table[:], np.arange(len(table))):
            return
    elif isinstance(observation, int | np.integer):
        return
    raise PolicyError(
        "this policy reads a model's states, which are not the env's observations. For an "
        "observation, call as_policy(policy, env); for a state, ask for policy[state]"
    )


def update_memory(policy: Policy, memory: Any, actions: Any, observations: Any) -> Any:
    """Return the policy's checked memory after `observations`, the first ones if it is None."""
    n_episodes = batch_size(observations)

    def checked_copy(part: Any) -> Array:
        # Copy, because the policy may store an observation that the env later overwrites.
        rows = np.array(to_numpy(part))
        if rows.shape[:1] != (n_episodes,):
            method = "first_memory" if memory is None else "next_memory"
            raise PolicyError(
                f"in {policy._display_name}, {method} must give an array with a row for each of "
                f"the {n_episodes} episodes, or a tuple or dict of such arrays, not "
                f"{f'the shape {rows.shape}' if rows.ndim else repr(part)}"
            )
        return rows

    if memory is None:
        return map_parts(checked_copy, policy.first_memory(observations))
    return map_parts(checked_copy, policy.next_memory(memory, actions, observations))


def checked_probabilities(
    policy: Policy,
    observations: Any,
    context: Context,
    n_actions: int | None = None,
    state_label: Callable[[Any], Any] = lambda observation: observation,
) -> Array:
    """Return the policy's action probabilities, validated and renormalised in float64."""
    probabilities = np.asarray(to_numpy(policy.probabilities(observations, context)), np.float64)
    if context.mask is not None:
        n_actions = context.mask.shape[1]
    shape = (batch_size(observations), n_actions or (probabilities.shape or (1,))[-1])
    if probabilities.shape != shape:
        raise PolicyError(
            f"the probabilities of {policy._display_name} must have a row for each observation "
            f"and a column for each action, {shape}, not {probabilities.shape}"
        )
    if MIN_PROBABILITY <= probabilities.min(initial=0) < 0:
        probabilities = np.maximum(probabilities, 0)
    sums = probabilities.sum(axis=1)
    errors = np.abs(sums - 1)
    if not (probabilities.min(initial=0) >= 0 and errors.max(initial=0) <= SUM_TOLERANCE):
        row = int(((probabilities >= 0).all(axis=1) & (errors <= SUM_TOLERANCE)).argmin())
        raise PolicyError(
            f"in state {state_label(batch_row(observations, row))!r}, {policy._display_name} "
            f"gives {probabilities[row]}, which are not probabilities that sum to 1"
        )
    return probabilities / sums[:, None]


def sample(weights: Array, rng: np.random.Generator) -> Array:
    """Sample a column for each row, in proportion to its weights. Weight 0 is never sampled."""
    cumulative = weights.cumsum(axis=1)
    draws = rng.random(len(weights)) * cumulative[:, -1]
    return (cumulative <= draws[:, None]).sum(axis=1)


def one_hot(actions: Array, n_actions: int) -> Array:
    """Return the probabilities of a deterministic policy. A row is 0 where the action is -1."""
    return (actions[:, None] == np.arange(n_actions)).astype(np.float64)
