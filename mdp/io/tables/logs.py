"""Logs of steps: finding their columns, and estimating a model by counting their outcomes."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.builders.assemble import assemble
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.rows import stable_order
from mdp.errors import warn
from mdp.io.tables import settings
from mdp.io.tables.extra_columns import TableRewards, read_groups, read_rewards
from mdp.io.tables.table import InputTable
from mdp.io.tables.transitions import IndexedRows, index_rows
from mdp.models.column_roles import find_columns, is_bookkeeping, name_after, role_of
from mdp.models.labels import Labels
from mdp.models.matching import is_labelled

LOG_COLUMNS = ("state", "action", "reward", "next_state", "terminated")
_STEP_ROLES = (*LOG_COLUMNS, "cost", "truncated")


def log_model(
    table: InputTable,
    *,
    discount: float | None,
    start: Any = None,
    terminal: Any = None,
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
    # In a log, a discount or start column describes single steps. Only settings above apply.
    table = table.select([*_STEP_ROLES, "count"])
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

    model = assemble(
        steps.states[first_rows],
        steps.actions[first_rows],
        steps.next_states[first_rows],
        outcome_counts / counts.ravel()[steps.pairs[first_rows]],
        mean(rewards.values),
        terminated[first_rows],
        measures={name: mean(column) for name, column in rewards.measures.items()},
        groups=read_groups(table, steps.states, len(labels)),
        state_labels=labels,
        action_labels=steps.action_labels,
        discount=discount,
        start=settings.read_start(table, labels, steps.states) if start is None else start,
        terminal=never_left,
        time_limit=settings.read_time_limit(table),
    )
    entered = steps.state_mask(steps.next_states[first_rows[~terminated[first_rows]]])
    dead_ends = frozen(never_left & ~declared & entered)
    counts = frozen(counts, np.int64)
    report = _report(table, steps, counts, dead_ends, rewards)
    logged = rewards.values[counted]
    reward_range = model.rewards, float(logged.min()), float(logged.max())
    model = EstimatedMDP._of(
        model,
        counts=counts,
        dead_ends=dead_ends,
        report=report,
        _paid=reward_range,
        _reward_noise=noise(rewards.values),
        _measure_noise={name: noise(column) for name, column in rewards.measures.items()},
    )
    if warn_if_incomplete and (dead_ends.any() or model.untried.any() or rewards.notice):
        warn(report)
    return model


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
    table: InputTable, steps: IndexedRows, counts: Array, dead_ends: Array, rewards: TableRewards
) -> str:
    tried = counts[counts > 0]
    lines = [
        f"Estimated from {tried.sum():,} logged transitions"
        f"{f' in {table.path}' if table.path else ''}.",
        f"States: {counts.shape[0]:,}. Actions: {counts.shape[1]:,}. Pairs tried: {tried.size:,}, "
        f"from {tried.min():,} to {tried.max():,} times each (median {np.median(tried):g}).",
        _untried_line(steps, counts),
        _dead_ends_line(steps, dead_ends),
        "The optimal value of this model is biased upward. "
        "robust(model, confidence=0.95) gives a guarantee.",
    ]
    if "count" in table:
        lines.append(f"Each row was counted as often as its {table.columns['count'].name!r} says.")
    if rewards.measures:
        lines.append(f"Measures: {Labels(rewards.measures)}.")
    used = {"", *(column.name for column in (*table.columns.values(), *rewards.columns))}
    others = [name for name in table.header if str(name) not in used]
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


def _dead_ends_line(steps: IndexedRows, dead_ends: Array) -> str:
    if not dead_ends.any():
        return "Dead ends: none."
    state = int(dead_ends.argmax())
    return (
        f"Dead ends (entered and never left): {dead_ends.sum():,}, such as "
        f"{steps.state_labels[state]!r}. They are terminal, and so worth 0."
        + steps.suggest_state(state, ~dead_ends)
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
    used = [
        heading
        for heading in columns
        if heading in _STEP_ROLES
        or (role_of(heading) in _STEP_ROLES and role_of(heading) not in columns)
    ]
    used = [heading for heading in used if role_of(heading) != "cost" or "reward" not in columns]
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
