"""A model from a table with one row for each outcome."""

from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import did_you_mean
from mdp.builders.assemble import assemble, check_size
from mdp.io.tables import settings
from mdp.io.tables.amounts import read_amounts, read_groups
from mdp.io.tables.fields import without_fields
from mdp.io.tables.labels import look_alikes
from mdp.io.tables.sums import summing_to_one
from mdp.io.tables.table import TypedTable
from mdp.models.labels import Labels, sorted_labels
from mdp.models.model import MDP

COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")
_IDENTITY = (*COLUMNS, "cost")


@dataclass(frozen=True)
class IndexedRows:
    """Each row's state, action and next state as indices into their labels; -1 where empty."""

    state_labels: Labels
    action_labels: Labels
    states: Array
    actions: Array
    next_states: Array

    @property
    def pairs(self) -> Array:
        return self.states * len(self.action_labels) + self.actions

    def mark(self, states: Array) -> Array:
        """The boolean (S,) array that is true at these indices."""
        return np.bincount(states, minlength=len(self.state_labels)) > 0

    def near_match(self, state: int, among: Array) -> str:
        """A suggestion of the state in the mask `among` that `state` may be a misspelling of."""
        label = self.state_labels[state]
        known = compress(self.state_labels, among)
        return did_you_mean(label, known) if isinstance(label, str) else ""

    def name(self, row: int) -> str:
        state, action = self.state_labels[self.states[row]], self.action_labels[self.actions[row]]
        return f"state {state!r}, action {action!r}"


def table_model(
    table: TypedTable, *, discount: float | None, start: Any = None, terminal: Any = None
) -> MDP:
    """The model in a transition table. Arguments override what the table itself says."""
    table.require(*COLUMNS[:-1])
    discount = settings.read_discount(table, discount)
    ended = table.flags("terminated")
    outcome = np.logical_or.reduce(
        [table.filled(role) for role in ("next_state", "probability", "reward", "cost")]
    )
    if "action_index" not in table:  # Which alone lets a row name an action that no state offers.
        outcome |= table.filled("action")
    table, steps = read_steps(table, outcome, ended)
    table.require_filled("probability", outcome)
    probabilities, amounts = table.probabilities("probability"), read_amounts(table, outcome)
    # Rows that differ only in a measure are no repeats.
    apart = {f"measure {number}": column for number, column in enumerate(amounts.columns)}
    table, identity = replace(table, columns=table.columns | apart), (*_IDENTITY, *apart)

    terminal = settings.read_terminal(table, steps.state_labels, terminal)
    terminal |= _declared_terminal(table, steps, outcome)
    live = outcome & ~terminal[steps.states]
    terminal |= _without_rows(table, steps, terminal, live & ~ended & (probabilities > 0))
    groups = np.where(live, steps.pairs, -1)
    probabilities = summing_to_one(table, probabilities, groups, steps.name, identity)
    if start is None:
        start = settings.read_start(table, steps.state_labels, steps.states)
    columns = (
        steps.states,
        steps.actions,
        steps.next_states,
        probabilities,
        amounts.rewards,
        ended,
    )
    model = assemble(
        *(column[live] for column in columns),
        measures={name: column[live] for name, column in amounts.measures.items()},
        groups=read_groups(table, steps.states, len(steps.state_labels)),
        state_labels=steps.state_labels,
        action_labels=steps.action_labels,
        discount=discount,
        start=start,
        terminal=terminal,
        time_limit=settings.read_time_limit(table),
        features=settings.read_features(table, steps.states, len(steps.state_labels)),
    )
    if amounts.notice:
        table.warn(amounts.notice, None)
    possible = np.flatnonzero(live & (probabilities > 0))
    if table.path and len(model.outcomes) < possible.size:
        repeats = possible[table.repeats(possible, identity)]
        if repeats.size:
            table.warn("this repeats an earlier row. Both count, as the sum is then 1.", repeats[0])
    return model


def read_steps(table: TypedTable, outcome: Array, ended: Array) -> tuple[TypedTable, IndexedRows]:
    """Index the labels, and give the table without any columns that repeat the states' fields.

    Rows that are an `outcome` need all three labels, or two if they have `ended`.
    """
    table.require_filled("state", outcome)
    table.require_filled("action", outcome)
    table.require_filled("next_state", outcome & ~ended)
    state_labels, (states, next_states) = _indexed(table, "state", "next_state")
    action_labels, (actions,) = _indexed(table, "action")
    check_size(len(state_labels), len(action_labels), len(table))
    next_states = np.where(next_states < 0, states, next_states)
    table, state_labels = without_fields(table, state_labels, states)
    return table, IndexedRows(state_labels, action_labels, states, actions, next_states)


def _indexed(table: TypedTable, kind: str, *others: str) -> tuple[Labels, list[Array]]:
    """Labels in the order that the table's index column gives, or else the usual one."""
    seen, codes = table.labels(kind, *others)
    if f"{kind}_index" in table:
        rows = settings.row_of_each(table, f"{kind}_index", codes[0], len(seen))
        places = np.where(rows >= 0, table.numbers(f"{kind}_index")[rows], np.inf)
        order = np.argsort(places, kind="stable")
        labels, rank = Labels([seen[i] for i in order.tolist()], kind), np.argsort(order)
    else:
        labels, rank = sorted_labels(seen, kind)
        if table.path and (alike := look_alikes(seen)):
            row = np.argmax(np.any(np.stack(codes) == seen.index(alike[1]), axis=0))
            problem = f"{alike[1]!r} and {alike[0]!r} are read as different {kind}s."
            table.warn(f"{problem} If they are one, spell them alike.", row)
    return labels, [np.append(rank, -1)[code] for code in codes]


def _declared_terminal(table: TypedTable, steps: IndexedRows, outcome: Array) -> Array:
    """The states that have a row of their own with no action and no outcome."""
    declares = ~outcome & (steps.states >= 0)
    table.require_filled("next_state", declares & (steps.actions >= 0))
    table.require_filled("action", declares & steps.mark(steps.states[outcome])[steps.states])
    if "state_index" not in table:
        entered = steps.mark(steps.next_states[outcome])
        table.refuse(
            declares & ~entered[steps.states],
            "state",
            "is alone on its row, which declares a terminal state, but no row leads there. "
            "Delete the row, or begin it with '# ' if it is a note",
        )
    return steps.mark(steps.states[declares])


def _without_rows(table: TypedTable, steps: IndexedRows, terminal: Array, goes_on: Array) -> Array:
    """The states that have no rows, none of which may be entered by an outcome that `goes_on`."""
    bare = ~steps.mark(steps.states[steps.states >= 0]) & ~terminal
    if (dangling := goes_on & bare[steps.next_states]).any():
        row = dangling.argmax()
        label = steps.state_labels[steps.next_states[row]]
        hint = steps.near_match(steps.next_states[row], ~bare)
        how = f"put 'terminal: {label}' above the header" if table.path else "list it in terminal="
        raise table.error(
            f"the next state {label!r} has no rows of its own.{hint} If episodes end there, "
            f"{how}, or mark the outcome as terminated.",
            row,
        )
    return bare
