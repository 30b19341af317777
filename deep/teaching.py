"""Where demonstrations come from: a teacher's actions, or logged steps."""

from __future__ import annotations

from typing import Any

import numpy as np

from deep.collectors.base import Collector
from deep.parts.buffers import Transitions
from mdp._utils.arrays import Array
from mdp._utils.spaces import batched
from mdp.envs.model_env import ModelEnv, model_of
from mdp.errors import PolicyError, warn
from mdp.io.tables.logs import episode_continues, read_step_columns
from mdp.policies.adapter import AdaptedPolicy
from mdp.policies.policy import Policy
from mdp.policies.query import PolicyQuery, choose_actions, has_followed

STEP_COLUMNS = ("state", "action", "reward", "next_state", "terminated")
# Stands for the demonstrations in saved settings: they come back with the rest of the buffer.
IN_CHECKPOINT = "(in the checkpoint)"


def has_log(agent: Any) -> bool:
    """Whether an agent, which needs a `teacher` or `demonstrations`, has logged steps to read."""
    log = agent.demonstrations
    if agent.teacher is None and log is None:
        raise ValueError(
            f"{type(agent).__name__} learns from a teacher: pass teacher= a policy, such as "
            "solve(model).policy, or demonstrations= a table of logged steps."
        )
    return log is not None and not (isinstance(log, str) and log == IN_CHECKPOINT)


def warn_of_unused_log(agent: Any) -> None:
    """Warn if an agent that is being loaded was given demonstrations."""
    if has_log(agent):
        warn("loading keeps the file's own demonstrations, not these")


def ask(teacher: Policy, collector: Any, rng: np.random.Generator) -> Array:
    """The teacher's action for each of the collector's rows, in a network's terms."""
    env = collector.steppers[0].env
    if collector.on_model and isinstance(env, ModelEnv) and env.model.observations is not None:
        if not (
            isinstance(teacher, AdaptedPolicy) and teacher.has_memory_of(env.model.observations)
        ):
            # The teacher is given the state, so it may see more than the agent.
            step = collector.steppers[0].length
            return PolicyQuery.on_model(
                teacher, env.model, np.array([env.state]), rng, step
            ).actions()
        teacher = teacher.inner
    if not all(has_followed(teacher, each) for each in collector.steppers):
        collector.start(rng)  # It has memory, and came in the middle of an episode.
    answer = choose_actions(teacher, collector.steppers, rng)
    actions = _actions(np.array(answer), collector)
    for row, each in enumerate(collector.steppers):
        if collector.masks is not None and not collector.masks[row, actions[row]]:
            seen = each.observation
            raise PolicyError(f"At {seen}, the teacher's action {answer[row]} is unavailable.")
    return actions


def logged_steps(log: Any, collector: Any, needed: tuple[str, ...]) -> Transitions:
    """Columns or rows of steps, matched by name. On a model, states and actions are labels."""
    table = read_step_columns(log, needed, "demonstrations")
    count = len(table["state"])
    if not count or any(len(column) != count for column in table.values()):
        raise ValueError("The columns of demonstrations must be equally long, and not empty.")
    states, following = table["state"], table.get("next_state", table["state"])
    actions, model = table["action"], collector.model
    flags = np.array([table.get(name, [False] * count) for name in ("terminated", "truncated")])
    rewards = np.array(table.get("reward", [0] * count), np.float64)
    if not np.isin(flags, (0, 1)).all() or not np.isfinite(rewards).all():
        raise ValueError("In demonstrations, rewards must be finite and terminated True or False.")
    terminated, truncated = flags.astype(bool)
    masks = next_masks = np.ones((count, 0), bool)
    if model is not None and collector.on_model:
        states, following = (np.array([model.index(x) for x in xs]) for xs in (states, following))
        actions = [model.action_labels.index(label) for label in actions]
        if not (allowed := model.available[states, actions]).all():
            raise ValueError(
                f"Row {allowed.argmin()} of demonstrations takes an unavailable action."
            )
        terminated |= model.terminal[following]
        if collector.masks is not None:
            masks, next_masks = model.available[states], model.available[following]
    elif collector.on_model and (source := model_of(collector.steppers[0].env)) is not None:
        assert source.observations is not None
        states, following = (
            [source.observations[source.index(x)] for x in xs] for xs in (states, following)
        )
    rows, next_rows = (_rows(each, collector) for each in (states, following))
    ended = terminated | truncated | ~episode_continues(rows, next_rows)
    chosen = _actions(np.array(actions), collector)
    return Transitions(rows, masks, chosen, rewards, next_rows, next_masks, terminated, ended)


def _rows(states: Any, collector: Collector) -> Array:
    observations = collector.observations
    nested = observations.space.shape is None
    rows = observations.encode(batched(observations.space, states) if nested else np.array(states))
    if not observations.are_finite(rows):
        raise ValueError("The states of demonstrations must be finite.")
    return rows


def _actions(given: Array, collector: Collector) -> Array:
    actions = collector.actions
    if actions.numbering:
        return actions.encode(given)
    width = 1 if actions.discrete else actions.size
    if given.dtype.kind in "iuf" and given.size == len(given) * width:
        encoded = actions.encode(given)
        if not actions.discrete and np.isfinite(encoded).all():
            return encoded
        if actions.discrete and np.isin(encoded, np.arange(actions.size)).all():
            return encoded.ravel().astype(np.int64)
    raise PolicyError(f"The demonstrated actions are not in {actions.space}: {given}.")
