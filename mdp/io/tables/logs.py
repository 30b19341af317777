"""Counting a table of logged transitions into a model."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp.builders.assemble import assemble
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.rows import stable_order
from mdp.errors import warn
from mdp.io.tables import settings
from mdp.io.tables.amounts import Amounts, read_amounts, read_groups
from mdp.io.tables.table import TypedTable
from mdp.io.tables.transitions import IndexedRows, read_steps
from mdp.models.column_roles import name_after
from mdp.models.labels import Labels

LOG_COLUMNS = ("state", "action", "reward", "next_state", "terminated")
_USED = (*LOG_COLUMNS, "cost", "truncated", "count")


def log_model(
    table: TypedTable,
    *,
    discount: float | None,
    start: Any = None,
    terminal: Any = None,
    warns: bool = False,
) -> EstimatedMDP:
    """Count a log's outcomes into a model. Arguments override what the table itself says.

    If it `warns`, the report is a warning whenever it holds something that could mislead a plan.
    """
    table.require(*LOG_COLUMNS[:-1])
    if "probability" in table:
        raise table.error(
            f"the column {table.columns['probability'].name!r} makes this a model and not a log. "
            "Use mdp.load or MDP.from_transitions, or drop the column."
        )
    # In a log, a discount or start column describes single steps. Only the lines above count.
    table = table.only(_USED)
    discount = settings.read_discount(table, discount)
    ended = _endings(table)
    every = np.ones(len(table), dtype=bool)
    table, steps = read_steps(table, every, ended)
    amounts, labels = read_amounts(table, every), steps.state_labels
    declared = settings.read_terminal(table, labels, terminal)
    weights = np.where(declared[steps.states], 0.0, _weights(table))
    counted = weights > 0
    if not counted.any():
        raise table.error("no transition is left to count.")

    shape = len(labels), len(steps.action_labels)
    counts = np.bincount(steps.pairs, weights, shape[0] * shape[1]).reshape(shape)
    never_left = ~counts.any(axis=1)
    keys = (2 * (steps.pairs * len(labels) + steps.next_states) + ended)[counted]
    order = stable_order(keys)
    new, taken = np.diff(keys[order], prepend=-1) > 0, np.flatnonzero(counted)[order]
    outcomes = np.cumsum(new) - 1
    rows, seen = taken[new], np.bincount(outcomes, weights[taken])

    def mean(column: Array) -> Array:
        """Averaging differences from the first keeps a constant exact."""
        differences = column[taken] - column[rows][outcomes]
        return column[rows] + np.bincount(outcomes, weights[taken] * differences) / seen

    model = assemble(
        steps.states[rows],
        steps.actions[rows],
        steps.next_states[rows],
        seen / counts.ravel()[steps.pairs[rows]],
        mean(amounts.rewards),
        ended[rows],
        measures={name: mean(column) for name, column in amounts.measures.items()},
        groups=read_groups(table, steps.states, len(labels)),
        state_labels=labels,
        action_labels=steps.action_labels,
        discount=discount,
        start=settings.read_start(table, labels, steps.states) if start is None else start,
        terminal=never_left,
        time_limit=settings.read_time_limit(table),
    )
    dead_ends = frozen(never_left & ~declared & steps.mark(steps.next_states[rows[~ended[rows]]]))
    counts = frozen(counts, np.int64)
    report = _report(table, steps, counts, dead_ends, amounts)
    seen = amounts.rewards[counted]
    paid = model.rewards, float(seen.min()), float(seen.max())
    facts = {"counts": counts, "dead_ends": dead_ends, "report": report, "_paid": paid}
    fields: dict[str, Any] = model._fields() | facts
    model = EstimatedMDP(**fields)
    if warns and (dead_ends.any() or model.untried.any() or amounts.notice):
        warn(report)
    return model


def _endings(table: TypedTable) -> Array:
    """A step cut by a time limit is no ending, though a column called "done" marks it as one."""
    ended = table.flags("terminated")
    if "terminated" in table and "termina" not in table.columns["terminated"].name.casefold():
        ended &= ~table.flags("truncated")
    return ended


def _weights(table: TypedTable) -> Array:
    if "count" not in table:
        return np.ones(len(table))
    table.require_filled("count")
    counts = table.numbers("count")
    wrong = (counts < 0) | (counts > 1e11) | (counts != counts.round())
    table.refuse(wrong, "count", "is not a whole number from 0 to 1e11")
    return counts


def _report(
    table: TypedTable, steps: IndexedRows, counts: Array, dead_ends: Array, amounts: Amounts
) -> str:
    tried = counts[counts > 0]
    lines = [
        f"Estimated from {tried.sum():,} logged transitions"
        f"{f' in {table.path}' if table.path else ''}.",
        f"States: {counts.shape[0]:,}. Actions: {counts.shape[1]:,}. Pairs tried: {tried.size:,}, "
        f"from {tried.min():,} to {tried.max():,} times each (median {np.median(tried):g}).",
        _untried_line(steps, counts),
        _dead_ends_line(steps, dead_ends),
        "The optimum of this model flatters. robust(model, confidence=0.95) gives a guarantee.",
    ]
    if "count" in table:
        lines.append(f"Each row was counted as often as its {table.columns['count'].name!r} says.")
    if amounts.measures:
        lines.append(f"Measures: {Labels(amounts.measures)}.")
    used = {"", *(column.name for column in (*table.columns.values(), *amounts.columns))}
    others = [name for name in table.names if str(name) not in used]
    if unused := [repr(name) for name in others if not name_after(None, name)]:
        lines.append(f"Columns not used: {', '.join(unused[:20])}.")
    return "\n".join([*lines, amounts.notice]).rstrip()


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
        + steps.near_match(state, ~dead_ends)
    )
