"""Logs of steps: finding their columns, and estimating a model by counting their outcomes."""

from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.builders.assemble import assemble
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.rows import stable_order
from mdp.errors import FileError, ModelError, warn
from mdp.io.tables import settings
from mdp.io.tables.extra_columns import TableRewards, read_groups, read_rewards
from mdp.io.tables.table import BLANK, InputTable
from mdp.io.tables.transitions import IndexedRows, index_rows
from mdp.models.column_roles import find_columns, is_bookkeeping, name_after, position_role, role_of
from mdp.models.labels import Labels
from mdp.models.matching import is_labelled

LOG_COLUMNS = ("state", "action", "reward", "next_state", "terminated")
_STEP_ROLES = (*LOG_COLUMNS, "cost", "truncated")
_MISSING_VALUES = {"na", "n/a", "#n/a", "<na>", "nan", "null"}


def log_model(
    table: InputTable,
    discount: float | None,
    start: Any = None,
    terminal: Any = None,
    *,
    warn_if_incomplete: bool = False,
) -> EstimatedMDP:
    """The maximum-likelihood model of a log. Arguments override what the table itself says.

    Args:
        warn_if_incomplete: Issue the model's report as a warning if it lists dead ends, untried
            actions or columns that are not optimised.
    """
    table.require(*LOG_COLUMNS[:-1])
    if "probability" in table:
        raise table.error(
            f"the column {table.columns['probability'].name!r} makes this a model and not a log. "
            "Use mdp.load or MDP.from_transitions, or drop the column."
        )
    # In a log, a discount column describes single steps, and a start column marks first steps.
    table = _blank_missing_labels(table.select([*_STEP_ROLES, "count", "start"]))
    discount = settings.read_discount(table, discount)
    terminated = _read_terminated(table)
    all_rows = np.ones(len(table), dtype=bool)
    table, steps = index_rows(table, all_rows, terminated)
    rewards, labels = read_rewards(table, all_rows), steps.state_labels
    declared = settings.read_terminal(table, labels, terminal)
    weights = np.where(declared[steps.states], 0.0, _row_counts(table))
    counted = weights > 0
    if not counted.any():
        raise table.error("no transition is left to count.")

    shape = len(labels), len(steps.action_labels)
    counts = np.bincount(steps.pairs, weights, shape[0] * shape[1]).reshape(shape)
    never_left = ~counts.any(axis=1)
    # Sorting by (state, action, next state, terminated) brings equal outcomes together.
    keys = (2 * (steps.pairs * len(labels) + steps.next_states) + terminated)[counted]
    order = stable_order(keys)
    sorted_rows = np.flatnonzero(counted)[order]
    starts_outcome = np.diff(keys[order], prepend=-1) > 0
    outcomes, first_rows = np.cumsum(starts_outcome) - 1, sorted_rows[starts_outcome]
    outcome_counts = np.bincount(outcomes, weights[sorted_rows])

    def mean(column: Array) -> Array:
        """Each outcome's mean. Averaging differences from its first row keeps a constant exact."""
        first = column[first_rows]
        differences = column[sorted_rows] - first[outcomes]
        return first + np.bincount(outcomes, weights[sorted_rows] * differences) / outcome_counts

    def noise(column: Array) -> Array:
        """Each pair's standard deviation around the means of its outcomes."""
        squares = weights[sorted_rows] * (column[sorted_rows] - mean(column)[outcomes]) ** 2
        totals = np.bincount(steps.pairs[sorted_rows], squares, counts.size).reshape(shape)
        return frozen(np.sqrt(totals / np.maximum(counts, 1)))

    entered = steps.state_mask(steps.next_states[counted & ~terminated])
    dead_ends = frozen(never_left & ~declared & entered)
    worst = np.flatnonzero(counted)[rewards.values[counted].argmin()]
    absorbing = np.zeros_like(dead_ends)
    if rewards.values[worst] < 0:  # A terminal state would be a free exit from negative rewards.
        absorbing = _nonterminal_dead_ends(table, steps, dead_ends, terminated, discount)
    loop_states, loop_actions = np.nonzero(np.broadcast_to(absorbing[:, None], shape))

    def amounts(column: Array) -> Array:
        return np.r_[mean(column), np.full(loop_states.size, column[worst])]

    n_episodes = None
    if start is None:
        start, n_episodes = _estimate_start(table, steps, weights, terminated)
    model = assemble(
        np.r_[steps.states[first_rows], loop_states],
        np.r_[steps.actions[first_rows], loop_actions],
        np.r_[steps.next_states[first_rows], loop_states],
        np.r_[outcome_counts / counts.ravel()[steps.pairs[first_rows]], np.ones(loop_states.size)],
        amounts(rewards.values),
        np.r_[terminated[first_rows], np.zeros(loop_states.size, bool)],
        measures={name: amounts(column) for name, column in rewards.measures.items()},
        groups=read_groups(table, steps.states, len(labels)),
        state_labels=labels,
        action_labels=steps.action_labels,
        discount=discount,
        start=start,
        terminal=never_left & ~absorbing,
        time_limit=settings.read_time_limit(table),
    )
    counts = frozen(counts, np.int64)
    report = _report(table, steps, counts, _dead_ends_line(steps, dead_ends, absorbing), rewards)
    logged = rewards.values[counted]
    reward_range = model.rewards, float(logged.min()), float(logged.max())
    model = EstimatedMDP._of(
        model,
        counts=counts,
        dead_ends=dead_ends,
        report=report,
        _logged_rewards=reward_range,
        _start_samples=n_episodes,
        _reward_noise=noise(rewards.values),
        _measure_noise={name: noise(column) for name, column in rewards.measures.items()},
    )
    if warn_if_incomplete and (dead_ends.any() or model.untried.any() or rewards.notice):
        warn(report)
    return model


def _blank_missing_labels(table: InputTable) -> InputTable:
    """Empty the cells such as NA in a file's column of labels that are otherwise all numbers."""
    columns = dict(table.columns)
    for role in ("state", "action", "next_state") if table.path else ():
        cells = columns[role].cells
        words = {cell for cell in cells if isinstance(cell, str) and cell[0] not in "-(0123456789"}
        if 0 < len(words) < len(cells) and {word.casefold() for word in words} <= _MISSING_VALUES:
            cells = [BLANK if cell in words else cell for cell in cells]
            columns[role] = replace(columns[role], cells=cells)
    return replace(table, columns=columns)


def _nonterminal_dead_ends(
    table: InputTable, steps: IndexedRows, dead_ends: Array, terminated: Array, discount: float
) -> Array:
    """The dead ends where the log says that an episode went on, and never that one terminated."""
    goes_on = table.flags("truncated") | table.filled("terminated").any()
    ends = steps.state_mask(steps.next_states[terminated])
    found = dead_ends & steps.state_mask(steps.next_states[goes_on]) & ~ends
    if found.any() and discount == 1:
        raise table.error(
            f"the log never leaves state {steps.state_labels[int(found.argmax())]!r}, and no "
            "episode terminates there, so at discount 1 its value has no bound. Log more steps, "
            "use a discount below 1, or declare the state terminal."
        )
    return np.asarray(found)


def _estimate_start(
    table: InputTable, steps: IndexedRows, weights: Array, terminated: Array
) -> tuple[Array | None, int | None]:
    """The start distribution, and the number of episodes if it is estimated from them."""
    if "start" in table.settings:
        return settings.read_start(table.select([]), steps.state_labels, steps.states), None
    first_steps = weights * _first_steps(table, steps, terminated)
    if n_episodes := int(first_steps.sum()):
        counts = np.bincount(steps.states, first_steps, len(steps.state_labels))
        return counts / n_episodes, n_episodes
    left = steps.state_mask(steps.states[weights > 0])
    return left / left.sum(), None


def _first_steps(table: InputTable, steps: IndexedRows, terminated: Array) -> Array:
    """Which rows begin an episode, going by a flag, their step, their episode or their order."""
    columns = {role: c for c in table.extra_columns if (role := position_role(c.name))}
    with suppress(FileError, ModelError):  # A start column may hold something else, such as dates.
        if (is_first := table.flags(columns.get("start", "start"))).any():
            return is_first
    times = np.arange(len(table))
    if "step" in columns and columns["step"].filled.all():
        with suppress(FileError, ModelError):  # It may hold dates.
            times = table.numbers(columns["step"])
    if (is_first := times == times.min()).sum() > 1:
        return np.asarray(is_first)
    order = np.argsort(times, kind="stable")
    if "episode" in columns:
        is_first[order[np.unique(columns["episode"].codes[order], return_index=True)[1]]] = True
        return np.asarray(is_first & columns["episode"].filled)
    ends = (terminated | table.flags("truncated"))[order]
    continues = episode_continues(steps.states[order], steps.next_states[order])
    is_first[order[1:]] = ends[:-1]
    is_in_order = ends.any() and (ends | continues)[:-1].all() and "count" not in table
    return np.asarray(is_first & is_in_order)


def _read_terminated(table: InputTable) -> Array:
    terminated = table.flags("terminated")
    if "terminated" in table and includes_truncation(table.columns["terminated"].name):
        terminated &= ~table.flags("truncated")
    return terminated


def _row_counts(table: InputTable) -> Array:
    if "count" not in table:
        return np.ones(len(table))
    table.require_filled("count")
    counts = table.numbers("count")
    invalid = (counts < 0) | (counts > 1e11) | (counts != counts.round())
    table.refuse(invalid, "count", "is not a whole number from 0 to 1e11")
    return counts


def _report(
    table: InputTable, steps: IndexedRows, counts: Array, dead_ends: str, rewards: TableRewards
) -> str:
    tried = counts[counts > 0]
    lines = [
        f"Estimated from {tried.sum():,} logged transitions"
        f"{f' in {table.path}' if table.path else ''}.",
        f"States: {counts.shape[0]:,}. Actions: {counts.shape[1]:,}. Pairs tried: {tried.size:,}, "
        f"from {tried.min():,} to {tried.max():,} times each (median {np.median(tried):g}).",
        _untried_line(steps, counts),
        dead_ends,
        "The optimal value of this model is biased upward. "
        "robust(model, confidence=0.95, reward_range=...) gives a guarantee.",
    ]
    if "count" in table:
        lines.append(f"Each row was counted as often as its {table.columns['count'].name!r} says.")
    if rewards.measures:
        lines.append(f"Measures: {Labels(rewards.measures)}.")
    used = {"", *(column.name for column in (*table.columns.values(), *rewards.columns))}
    others = [name for name in table.header if str(name) not in used and not position_role(name)]
    if unused := [repr(name) for name in others if not name_after(None, name)]:
        lines.append(f"Columns not used: {', '.join(unused[:20])}.")
    return "\n".join([*lines, rewards.notice]).rstrip()


def _untried_line(steps: IndexedRows, counts: Array) -> str:
    untried = (counts == 0) & counts.any(axis=1, keepdims=True)
    if not untried.any():
        return "Untried pairs: none."
    state, action = divmod(int(untried.argmax()), counts.shape[1])
    return (
        f"Untried pairs: {untried.sum():,}, such as action {steps.action_labels[action]!r} in "
        f"state {steps.state_labels[state]!r}. They are unavailable."
    )


def _dead_ends_line(steps: IndexedRows, dead_ends: Array, absorbing: Array) -> str:
    if not dead_ends.any():
        return "Dead ends: none."
    state, meaning = int(dead_ends.argmax()), "They are terminal, and so worth 0."
    if absorbing.any():
        meaning = (
            f"No episode terminates in {absorbing.sum():,} of them, so those repeat the worst "
            "logged reward for ever. Any others are terminal."
        )
    return (
        f"Dead ends (entered and never left): {dead_ends.sum():,}, such as "
        f"{steps.state_labels[state]!r}. {meaning}" + steps.suggest_state(state, ~dead_ends)
    )


def includes_truncation(column_name: object) -> bool:
    """Whether a column of episode ends, such as Gym's "done", is also true at a time limit.

    A step that is also marked as truncated then did not terminate.
    """
    return "termina" not in str(column_name).casefold()


def episode_continues(states: Array, next_states: Array) -> Array:
    """Whether the row after each logged step starts from the state that this step reached."""
    same = next_states[:-1] == states[1:]
    return np.append(same.all(axis=tuple(range(1, same.ndim))), False)


def read_step_columns(log: Any, needed: Sequence[str], name: str) -> dict[str, Any]:
    """The `needed` columns of a log, by role, and "truncated" if it has that.

    Unlike in an `InputTable`, a cell may be an array, such as a continuous observation.

    Args:
        log: A DataFrame, a dict of columns, or rows that are dicts or namedtuples.
        name: What messages call the log.
    """
    columns = _as_columns(log, name)
    # A column with a role's exact name has that role, whatever other columns there are.
    roles = [role for role in _STEP_ROLES if role != "cost" or "reward" not in columns]
    free = [role for role in roles if role not in columns]
    used = [heading for heading in columns if heading in roles or role_of(heading) in free]
    headings = {role: used[position] for role, position in find_columns(used).items()}
    steps = {role: list(columns[heading]) for role, heading in headings.items()}
    if "cost" in steps:
        steps["reward"] = [-cost for cost in steps["cost"]]
    if missing := [role for role in needed if role not in steps]:
        raise ValueError(
            f"{name} must be a DataFrame, a dict or named rows with the columns "
            f"{', '.join(needed)}, but {', '.join(missing)} cannot be found."
        )
    if unused := [repr(x) for x in columns if x not in used and not is_bookkeeping(x)]:
        warn(f"in {name}, these are not used: {', '.join(unused)}")
    if {"terminated", "truncated"} <= steps.keys() and includes_truncation(headings["terminated"]):
        steps["terminated"] = list(np.greater(steps["terminated"], steps["truncated"]))
    return {role: steps[role] for role in (*needed, "truncated") if role in steps}


def _as_columns(log: Any, name: str) -> dict[Any, Any]:
    log = log._asdict() if hasattr(log, "_fields") else log
    if hasattr(log, "keys"):
        if len({tuple(log[key].index) for key in log if is_labelled(log[key])}) > 1:
            raise ValueError(f"The columns of {name} have different indexes: align them.")
        return {key: log[key] for key in log}
    listed = log if np.iterable(log) else ()
    rows = [row._asdict() if hasattr(row, "_fields") else row for row in listed]
    if not all(isinstance(row, Mapping) and row.keys() == rows[0].keys() for row in rows):
        raise ValueError(f"Rows of {name} must be dicts or namedtuples with the same names.")
    return {key: [row[key] for row in rows] for key in (rows[0] if rows else ())}
