"""The model of a Gymnasium env that publishes its transition table."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import gymnasium as gym
import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.keywords import explains_keywords
from mdp.builders.assemble import assemble
from mdp.envs.model_env import ModelEnv, check_wrappers, time_limit
from mdp.envs.problem import Problem, ProblemLike
from mdp.envs.stepper import Stepper, mask_method
from mdp.errors import ModelError
from mdp.models.grid_layout import layout_of_env
from mdp.models.model import MDP

# A user's env is compared with its table over this many steps, in episodes of at most this length.
_SAMPLED_STEPS, _STEPS_PER_EPISODE = 20_000, 100
# That test rejects a true table with probability about exp(-threshold).
_REJECTION_THRESHOLD = 30


@explains_keywords
def from_gymnasium(env_or_id: ProblemLike, *, discount: float, mask: bool = True) -> MDP:
    """Build the model of an env from its table `P`, as FrozenLake, CliffWalking and Taxi have.

    The model keeps Gymnasium's indices as labels, its start distribution and its time limit. A
    state that is entered only by terminated outcomes, and is not initial, is terminal. An env
    whose table is missing, or differs from what the env does, raises ModelError.

    Args:
        mask: Offer only the actions that the env's `action_mask(state)` or `action_masks()` allows.
            A policy that takes another is still scored, if the table lists that action.
    """
    problem = Problem.of(env_or_id)
    env = problem.reference_env()
    core: Any = env.unwrapped
    name = env.spec.id if env.spec else type(core).__name__
    check_wrappers(env, name)
    if isinstance(core, ModelEnv):
        return core.model.replace(discount=discount, time_limit=time_limit(env))
    _check_table(core, name)
    states, actions = (
        range(int(space.start), int(space.start + space.n))
        for space in (core.observation_space, core.action_space)
    )
    start = np.asarray(core.initial_state_distrib, np.float64)
    masks = _mask_function(problem, name) if mask else None
    columns = _read_table(core, name, states, actions, masks)
    build = partial(
        assemble,
        state_labels=states,
        action_labels=actions,
        discount=discount,
        start=start,
        terminal=terminal_states(columns, start),
    )
    model = build(*columns, time_limit=time_limit(env), grid=layout_of_env(env))
    if masks is not None:
        with suppress(ModelError):  # The table does not list the masked actions.
            unmasked = build(*_read_table(core, name, states, actions, None))
            model = replace(model, _unmasked=unmasked.outcomes)
    # Gymnasium's own toy-text envs step by sampling their table. Any other is tested.
    if not type(core).__module__.startswith("gymnasium.") or "step" in vars(core):
        _check_by_sampling(problem.another_env().unwrapped, model, name, mask)
    return model


def _check_table(core: Any, name: str) -> None:
    spaces = (core.observation_space, core.action_space)
    if not hasattr(core, "P") or not all(isinstance(x, gym.spaces.Discrete) for x in spaces):
        is_continuous = any(isinstance(x, gym.spaces.Box) and x.dtype.kind == "f" for x in spaces)
        advice = "Explore it with from_simulator"
        if is_continuous:
            advice = "Approximate it with discretize or, if its states are few, use from_simulator"
        raise ModelError(
            f"{name} has no transition table `P` over Discrete states and actions, so its model "
            f"is not known. {advice}; agents and `evaluate` also take the env"
        )
    if np.shape(getattr(core, "initial_state_distrib", ())) != (core.observation_space.n,):
        raise ModelError(
            f"{name} does not say where episodes start: give it `initial_state_distrib`, with "
            "one probability for each state"
        )
    if getattr(core, "fickle_passenger", False):
        raise ModelError(f"{name} with fickle_passenger=True does not follow its transition table")


def _mask_function(problem: Problem, name: str) -> Callable[[int], Any] | None:
    """The function from a state to its mask: Taxi's own, or one made of sb3-contrib's."""
    if hasattr(core := problem.reference_env().unwrapped, "action_mask"):
        return core.action_mask
    if mask_method(problem.reference_env()) is None:
        return None
    env: Any = problem.another_env()
    masks = mask_method(env)
    if masks is None or not np.array_equal(Stepper(env).reset(0), getattr(env.unwrapped, "s", -1)):
        raise ModelError(
            f"{name} has `action_masks()`, which covers only its current state. Give it a "
            "method `action_mask(state)`, or pass mask=False"
        )

    def mask_in(state: int) -> Any:
        env.unwrapped.s = state
        return masks()

    return mask_in


def _read_table(
    core: Any, name: str, states: range, actions: range, masks: Callable[[int], Any] | None
) -> list[Array]:
    """The columns that `assemble` takes."""
    rows = []
    for s, state in enumerate(states):
        for a in np.flatnonzero(masks(state)) if masks else range(len(actions)):
            try:
                listed = [
                    (s, a, next_state - states.start, probability, reward, terminated)
                    for probability, next_state, reward, terminated in core.P[state][actions[a]]
                ]
            except (LookupError, TypeError, ValueError):
                listed = []
            if not listed:
                raise ModelError(
                    f"{name}: P[{state}][{actions[a]}] must list "
                    "(probability, next_state, reward, terminated)"
                )
            rows += listed
    types = (int, int, int, float, float, bool)
    return [np.array([row[i] for row in rows], dtype) for i, dtype in enumerate(types)]


def terminal_states(columns: list[Array], start: Array) -> Array:
    """The states that no episode starts in, and that only terminated outcomes enter."""
    states, _, next_states, probabilities, _, terminated = columns
    entering = (states != next_states) & (probabilities > 0)
    indices = np.arange(start.size)
    terminates_there = np.isin(indices, next_states[entering & terminated])
    continues_there = np.isin(indices, next_states[entering & ~terminated])
    return terminates_there & ~continues_there & (start == 0)


def _check_by_sampling(core: Any, model: MDP, name: str, mask: bool) -> None:
    """Step the env, and refuse it if it does what its table makes impossible or very unlikely."""
    rng = np.random.default_rng(0)
    core.render_mode = None
    starts: Counter[Any] = Counter()
    outcomes: dict[tuple[int, int], Counter[Any]] = defaultdict(Counter)
    state, info = core.reset(seed=0)
    # An env that keeps its state in `s`, as Gymnasium's do, can be put in any state.
    settable = np.array_equal(getattr(core, "s", ()), state)
    nonterminal = np.flatnonzero(~model.terminal) + model.state_labels[0]
    ended = True
    for step in range(_SAMPLED_STEPS):
        if ended or step % _STEPS_PER_EPISODE == 0:
            state, info = core.reset()
            starts[int(state)] += 1
        if settable and step % 2:
            state, info = int(nonterminal[step // 2 % nonterminal.size]), {}
            core.s = state
        available = model.available[model.index(state)]
        if mask and not np.array_equal(info.get("action_mask", available), available):
            raise ModelError(
                f"{name} masks actions in state {state} that its table offers. Give it a method "
                "`action_mask(state)`, or pass mask=False"
            )
        if not available.any():
            raise ModelError(f"{name} continues in state {state}, where its table ends the episode")
        action = model.action_labels[rng.choice(np.flatnonzero(available))]
        next_state, reward, terminated, truncated, info = core.step(action)
        outcomes[int(state), action][int(next_state), float(reward), bool(terminated)] += 1
        state, ended = next_state, terminated or truncated
    table = dict(zip(model.state_labels, model.start.tolist(), strict=True))
    _check_counts(starts, table, name, "it started in state")
    for (state, action), counts in outcomes.items():
        table = defaultdict(float)
        for probability, next_state, reward, terminated in core.P[state][action]:
            table[int(next_state), float(reward), bool(terminated)] += probability
        event = f"state {state}, action {action} gave (next state, reward, terminated) ="
        _check_counts(counts, table, name, event)


def _check_counts(counts: Counter[Any], table: dict[Any, float], name: str, event: str) -> None:
    n = counts.total()
    for outcome, count in counts.items():
        probability = table.get(outcome, 0.0)
        # Hoeffding's inequality: P(frequency - probability > t) <= exp(-2 n t^2).
        if probability == 0 or count / n - probability > math.sqrt(_REJECTION_THRESHOLD / (2 * n)):
            raise ModelError(
                f"{name} does not follow its transition table: {event} {outcome} in {count} of "
                f"{n} trials, and the table gives that probability {probability:.3g}"
            )
