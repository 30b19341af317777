"""Where demonstrations come from: a teacher's actions, or logged steps."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from deep.agent import DeepAgent
from deep.parts.buffers import Transitions
from deep.parts.collector import Collector
from deep.parts.observations import Array
from mdp._utils.spaces import batched
from mdp.envs.model_env import ModelEnv, model_of
from mdp.envs.multi_agent import choose_all
from mdp.errors import PolicyError, warn
from mdp.models.column_roles import find_columns, is_bookkeeping, role_of
from mdp.models.matching import is_labelled
from mdp.policies.policy import Policy
from mdp.policies.query import PolicyQuery
from mdp.policies.wrappers import OnModel

STEP_COLUMNS = ("state", "action", "reward", "next_state", "terminated")
_KNOWN = (*STEP_COLUMNS, "cost", "truncated")
# Stands for the demonstrations in saved settings: they come back with the rest of the buffer.
_IN_CHECKPOINT = "(in the checkpoint)"


class Imitator(DeepAgent):
    """An agent with the settings `teacher` and `demonstrations`, one of which it needs."""

    teacher: Any
    demonstrations: Any

    def _has_log(self) -> bool:
        """Whether there are logged steps to read."""
        log = self.demonstrations
        if self.teacher is None and log is None:
            raise ValueError(
                f"{type(self).__name__} learns from a teacher: pass teacher= a policy, such as "
                "solve(model).policy, or demonstrations= a table of logged steps."
            )
        return log is not None and not (isinstance(log, str) and log == _IN_CHECKPOINT)

    def _settings(self) -> dict[str, Any]:
        return super()._settings() | {"demonstrations": _IN_CHECKPOINT}

    def _restore(self, state: dict[str, Any]) -> None:
        if self._has_log():
            warn("loading keeps the file's own demonstrations, not these")
        super()._restore(state)


def ask(teacher: Policy, collector: Collector, rng: np.random.Generator) -> Array:
    """The teacher's action for each of the collector's rows, in a network's terms."""
    env = collector.steppers[0].env
    if collector.on_model and isinstance(env, ModelEnv) and env.model.observations is not None:
        if not (isinstance(teacher, OnModel) and teacher.remembers(env.model.observations)):
            # The teacher goes by the state, and so may see more than its pupil.
            step = collector.steppers[0].length
            return PolicyQuery.on_model(
                teacher, env.model, np.array([env.state]), rng, step
            ).actions()
        teacher = teacher.inner
    if not all(each.is_known_to(teacher) for each in collector.steppers):
        collector.start(rng)  # It has memory, and came in the middle of an episode.
    answer = choose_all(teacher, collector.steppers, rng)
    actions = _actions(np.array(answer), collector)
    for row, each in enumerate(collector.steppers):
        if collector.masks is not None and not collector.masks[row, actions[row]]:
            seen = each.observation
            raise PolicyError(f"At {seen}, the teacher's action {answer[row]} is unavailable.")
    return actions


def logged_steps(log: Any, collector: Collector, needed: tuple[str, ...]) -> Transitions:
    """Columns or rows of steps, matched by name. On a model, states and actions are labels."""
    table = _by_role(_columns(log), needed)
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
    # An episode goes on only where the next row starts from where this one arrived.
    continues = (next_rows[:-1] == rows[1:]).reshape(count - 1, rows[0].size).all(axis=1)
    ended = terminated | truncated | np.append(~continues, True)
    chosen = _actions(np.array(actions), collector)
    return Transitions(rows, masks, chosen, rewards, next_rows, next_masks, terminated, ended)


def _columns(log: Any) -> dict[Any, Any]:
    """A DataFrame, a dict of columns, or rows that are dicts or namedtuples, as columns."""
    log = log._asdict() if hasattr(log, "_fields") else log
    if hasattr(log, "keys"):
        if len({tuple(log[name].index) for name in log if is_labelled(log[name])}) > 1:
            raise ValueError("The columns of demonstrations have different indexes: align them.")
        return {name: log[name] for name in log}
    listed = log if np.iterable(log) else ()
    rows = [row._asdict() if hasattr(row, "_fields") else row for row in listed]
    if not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
        raise ValueError("Rows of demonstrations must be dicts or namedtuples with the same names.")
    return {name: [row[name] for row in rows] for name in (rows[0] if rows else ())}


def _by_role(columns: dict[Any, Any], needed: tuple[str, ...]) -> dict[str, Any]:
    """The `needed` columns, under any of the names that a table may give them."""
    # A column that bears a role's own name has that role, whatever else is there.
    names = [
        x for x in columns if role_of(x) in _KNOWN and (x in _KNOWN or role_of(x) not in columns)
    ]
    names = [x for x in names if role_of(x) != "cost" or "reward" not in columns]
    found = {role: names[place] for role, place in find_columns(names).items()}
    table = {role: list(columns[name]) for role, name in found.items()}
    if "cost" in table:
        table["reward"] = [-cost for cost in table["cost"]]
    if missing := [name for name in needed if name not in table]:
        raise ValueError(
            f"demonstrations must be a DataFrame, a dict or named rows with the columns "
            f"{', '.join(needed)}, but {', '.join(missing)} cannot be found."
        )
    if unused := [repr(name) for name in columns if not (name in names or is_bookkeeping(name))]:
        warn(f"in demonstrations, these are not used: {', '.join(unused)}")
    if "truncated" in table and "done" in str(found.get("terminated")).casefold():
        table["terminated"] = list(np.greater(table["terminated"], table["truncated"]))
    return {role: table[role] for role in (*needed, "truncated") if role in table}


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
