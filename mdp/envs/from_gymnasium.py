"""The model of a Gymnasium env that publishes its transition table."""

import math
from collections import Counter
from collections.abc import Callable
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

_TRIAL_STEPS = 20_000


@explains_keywords
def from_gymnasium(env_or_id: ProblemLike, *, discount: float, mask: bool = True) -> MDP:
    """Build the model of an env from its table `P`, as FrozenLake, CliffWalking and Taxi have.

    The model keeps Gymnasium's numbers as labels, its start distribution and its time limit. A
    state that is entered only by terminated outcomes, and is never the first, is terminal. An env
    whose table is missing, or is not what the env does, raises ModelError.

    Args:
        mask: Offer only the actions that the env's `action_mask(state)` or `action_masks()` allows.
    """
    problem = Problem.of(env_or_id)
    env = problem.for_reading()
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
    masks = _masks_of(problem, name) if mask else None
    columns = _read_table(core, name, states, actions, masks)
    model = assemble(
        *columns,
        state_labels=states,
        action_labels=actions,
        discount=discount,
        start=start,
        terminal=_terminal(columns, start),
        time_limit=time_limit(env),
        grid=layout_of_env(env),
    )
    # Gymnasium's own toy-text envs step by sampling their table. Any other is put to the test.
    if not type(core).__module__.startswith("gymnasium.") or "step" in vars(core):
        _check_by_trial(problem.another_env().unwrapped, model, name, mask)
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


def _masks_of(problem: Problem, name: str) -> Callable[[int], Any] | None:
    """The function from a state to its mask: Taxi's own, or one made of sb3-contrib's."""
    if hasattr(core := problem.for_reading().unwrapped, "action_mask"):
        return core.action_mask
    if mask_method(problem.for_reading()) is None:
        return None
    env: Any = problem.another_env()
    masks = mask_method(env)
    if masks is None or not np.array_equal(Stepper(env).reset(0), getattr(env.unwrapped, "s", -1)):
        raise ModelError(
            f"{name} has `action_masks()`, which tells only of the state that it is in. Give it a "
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


def _terminal(columns: list[Array], start: Array) -> Array:
    states, _, next_states, probabilities, _, terminated = columns
    entering = (states != next_states) & (probabilities > 0)
    everyone = np.arange(start.size)
    ends_there = np.isin(everyone, next_states[entering & terminated])
    goes_on_there = np.isin(everyone, next_states[entering & ~terminated])
    return ends_there & ~goes_on_there & (start == 0)


def _check_by_trial(core: Any, model: MDP, name: str, mask: bool) -> None:
    """Step the env, and refuse it if it does what its table makes impossible or very unlikely."""
    rng = np.random.default_rng(0)
    core.render_mode = None
    seen: dict[tuple[Any, Any] | None, Counter[Any]] = {}
    state, info = core.reset(seed=0)
    # An env that keeps its state in `s`, as Gymnasium's do, can be tried in remote states too.
    movable = np.array_equal(getattr(core, "s", ()), state)
    remote = np.flatnonzero(~model.terminal) + model.state_labels[0]
    ended = True
    for step in range(_TRIAL_STEPS):
        if ended or step % 100 == 0:
            state, info = core.reset()
            seen.setdefault(None, Counter())[int(state)] += 1
        if movable and step % 2:
            state, info = int(remote[step // 2 % remote.size]), {}
            core.s = state
        offered = model.available[model.index(state)]
        if mask and not np.array_equal(info.get("action_mask", offered), offered):
            raise ModelError(
                f"{name} masks actions in state {state} that its table offers. Give it a method "
                "`action_mask(state)`, or pass mask=False"
            )
        if not offered.any():
            raise ModelError(f"{name} goes on in state {state}, where its table ends the episode")
        action = model.action_labels[rng.choice(np.flatnonzero(offered))]
        next_state, reward, terminated, truncated, info = core.step(action)
        outcome = (int(next_state), float(reward), bool(terminated))
        seen.setdefault((int(state), action), Counter())[outcome] += 1
        state, ended = next_state, terminated or truncated
    for pair, counts in seen.items():
        _check_counts(counts, _chances(core, model, pair), name, pair)


def _chances(core: Any, model: MDP, pair: tuple[Any, Any] | None) -> dict[Any, float]:
    """What the table says of a state and action, or of the start if `pair` is None."""
    if pair is None:
        return dict(zip(model.state_labels, model.start.tolist(), strict=True))
    chances: dict[Any, float] = {}
    for probability, next_state, reward, terminated in core.P[pair[0]][pair[1]]:
        outcome = (int(next_state), float(reward), bool(terminated))
        chances[outcome] = chances.get(outcome, 0.0) + probability
    return chances


def _check_counts(counts: Counter[Any], chances: dict[Any, float], name: str, pair: Any) -> None:
    n = counts.total()
    for outcome, count in counts.items():
        chance = chances.get(outcome, 0.0)
        # By Hoeffding's inequality, a true table fails this about once in e^30 times.
        if chance == 0 or count / n - chance > math.sqrt(15 / n):
            what = (
                f"it started in state {outcome}"
                if pair is None
                else f"state {pair[0]}, action {pair[1]} gave (next state, reward, terminated) = "
                f"{outcome}"
            )
            raise ModelError(
                f"{name} does not follow its transition table: {what} in {count} of {n} trials, "
                f"and the table gives that probability {chance:.3g}"
            )
