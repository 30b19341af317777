"""An env's own rendering of some states of the model that `from_simulator` built from it."""

import re
from enum import Enum
from itertools import count, cycle, islice
from typing import Any

import numpy as np

from mdp import MDP
from mdp._utils.arrays import Array
from mdp.envs.model_env import Env
from mdp.envs.problem import Problem
from mdp.errors import warn
from mdp.models.observations import EnvSource
from mdp.simulators.simulator import as_label
from planners import solve

# A state that takes more resets or steps than these to reach is left out.
_MAX_EPISODES, _MAX_STEPS = 2_000, 5_000
_TERMINAL_COLOURS = re.compile(r"\x1b\[[\d;]*m")


def render_states(model: MDP, states: list[int]) -> tuple[dict[int, Array | str], dict[Any, str]]:
    """The image or the text of each of `states` that the env renders, and any names of actions."""
    source = None if model.observations is None else model.observations.source
    if source is None or not states:
        return {}, {}
    frames: dict[int, Array | str] = {}
    try:
        with Problem(source.env).another_env() as env:
            core: Any = env.unwrapped
            modes = [x for x in ("rgb_array", "ansi") if x in core.metadata.get("render_modes", ())]
            for state in states if modes else ():
                if _lead_to(state, env, model, source):
                    core.render_mode, mode = modes[0], core.render_mode
                    frame, core.render_mode = core.render(), mode
                    is_text = isinstance(frame, str)
                    frames[state] = _TERMINAL_COLOURS.sub("", frame) if is_text else _image(frame)
    except Exception as error:  # The runs are done, and their report must not be lost for this.
        warn(f"The report has no pictures from the env's render, which failed: {error!r}")
        return {}, {}
    named = getattr(core, "actions", None)  # As in MiniGrid.
    is_enum = isinstance(named, type) and issubclass(named, Enum)
    return frames, {each.value: each.name for each in named} if is_enum else {}  # type: ignore[union-attr]


def _image(frame: Any) -> Array:
    if np.ndim(frame) not in (2, 3):
        raise ValueError(f"it gave {type(frame).__name__}, not an image")
    return np.array(frame)


def _lead_to(target: int, env: Env, model: MDP, source: EnvSource) -> bool:
    """Play episodes that head for a state, and return whether the env is in it."""
    rewards = np.zeros(model.available.shape)
    rewards[target] = model.available[target]
    guide = solve(model.replace(rewards=rewards, discount=0.99))
    steps = 0
    for seed in islice(cycle(source.seeds) if source.seeds else count(), _MAX_EPISODES):
        (observation, _), ended = env.reset(seed=seed), False
        while not ended and steps < _MAX_STEPS:
            label = observation if source.state is None else source.state(env)
            if (state := model.state_labels.find(as_label(label))) == target:
                return True
            if state is None or guide.values[state] <= guide.error_bound:
                break  # The target cannot be reached from here.
            action = model.action_labels[guide.policy.actions[state]]
            action = np.array(action, env.action_space.dtype) if env.action_space.shape else action
            observation, _, terminated, truncated, _ = env.step(action)
            ended, steps = terminated or truncated, steps + 1
    return False
