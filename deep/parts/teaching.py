"""Where demonstrations come from: a teacher's actions, or logged steps."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium.vector.utils import concatenate, create_empty_array

from deep.parts.buffers import Steps
from deep.parts.collector import Collector
from deep.parts.observations import Array
from mdp.errors import PolicyError
from mdp.policy import Context, Policy

STEP_COLUMNS = ("state", "action", "reward", "next_state", "terminated")
# Stands for the demonstrations in saved settings: they come back with the rest of the buffer.
IN_CHECKPOINT = "(in the checkpoint)"


def require_source(agent: Any) -> None:
    """Refuse an agent that has nothing to imitate."""
    if agent.teacher is None and agent.demonstrations is None:
        raise ValueError(
            f"{type(agent).__name__} learns from a teacher: pass teacher= a policy, such as "
            "solve(model).policy, or demonstrations= a table of logged steps."
        )


def is_given(demonstrations: Any) -> bool:
    """Whether there are logged steps to read."""
    return demonstrations is not None and not (
        isinstance(demonstrations, str) and demonstrations == IN_CHECKPOINT
    )


def ask(teacher: Policy, collector: Collector, rng: np.random.Generator) -> Array:
    """The teacher's action where the collector's one episode stands, in a network's terms."""
    masks = collector.masks if collector.masked else None
    context = Context(rng, masks, collector.lengths[0] if teacher.uses_step else None)
    answer = np.asarray(teacher.act(_batched(collector.seen, collector), context))
    actions = _actions(answer, collector, "The teacher")
    if masks is not None and not masks[0, actions[0]]:
        raise PolicyError(
            f"At {collector.seen[0]}, the teacher's action {answer[0]} is unavailable."
        )
    return actions


def logged_steps(log: Any, collector: Collector, needed: tuple[str, ...]) -> Steps:
    """A DataFrame or dict of columns as `Steps`. On a model, states and actions are labels."""
    if missing := [name for name in needed if not hasattr(log, "keys") or name not in log]:
        raise ValueError(
            f"demonstrations must be a DataFrame or dict with the columns {', '.join(needed)}, "
            f"but {', '.join(missing)} cannot be found."
        )
    table: dict[str, Any] = {name: list(log[name]) for name in needed}
    count = len(table["state"])
    if not count or any(len(column) != count for column in table.values()):
        raise ValueError("The columns of demonstrations must be equally long, and not empty.")
    states, following = table["state"], table.get("next_state", table["state"])
    actions, model = table["action"], collector.model
    masks = next_masks = np.ones((count, collector.masks.shape[1]), bool)
    terminated = np.array(table.get("terminated", [False] * count))
    rewards = np.array(table.get("reward", [0] * count), np.float64)
    if not np.isin(terminated, (0, 1)).all() or not np.isfinite(rewards).all():
        raise ValueError("In demonstrations, rewards must be finite and terminated True or False.")
    terminated = terminated.astype(bool)
    if model is not None and collector.on_model:
        states, following = (np.array([model.index(x) for x in xs]) for xs in (states, following))
        actions = [model.action_labels.index(label) for label in actions]
        if not (allowed := model.available[states, actions]).all():
            raise ValueError(
                f"Row {allowed.argmin()} of demonstrations takes an unavailable action."
            )
        terminated |= model.terminal[following]
        if collector.masked:
            masks, next_masks = model.available[states], model.available[following]
    encode = collector.observations.encode
    rows, next_rows = encode(_batched(states, collector)), encode(_batched(following, collector))
    if not collector.observations.are_finite(np.concatenate([rows, next_rows])):
        raise ValueError("The states of demonstrations must be finite.")
    # An episode goes on only where the next row starts from where this one arrived.
    continues = (next_rows[:-1] == rows[1:]).reshape(count - 1, rows[0].size).all(axis=1)
    ended = terminated | np.append(~continues, True)
    chosen = _actions(np.array(actions), collector, "demonstrations")
    return Steps(rows, masks, chosen, rewards, next_rows, next_masks, terminated, ended)


def _batched(observations: Any, collector: Collector) -> Any:
    space = collector.observations.space
    if space.shape is not None:
        return np.array(observations)
    empty: Any = create_empty_array(space, len(observations))
    return concatenate(space, observations, empty)


def _actions(given: Array, collector: Collector, source: str) -> Array:
    actions = collector.actions
    if given.dtype.kind in "iuf" and given.size == len(given) * (
        1 if actions.discrete else actions.size
    ):
        encoded = actions.encode(given)
        if not actions.discrete and np.isfinite(encoded).all():
            return encoded
        if (
            actions.discrete
            and ((encoded >= 0) & (encoded < actions.size) & (encoded % 1 == 0)).all()
        ):
            return encoded.ravel().astype(np.int64)
    raise PolicyError(f"{source} gave actions that are not in {actions.space}: {given}.")
