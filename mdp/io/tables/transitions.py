"""Building an MDP from a transition table, which has one row for each outcome."""

import difflib
from dataclasses import dataclass, replace
from itertools import compress
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import did_you_mean
from mdp.builders.assemble import assemble, check_size
from mdp.io.tables import settings
from mdp.io.tables.cells import find_near_duplicates
from mdp.io.tables.extra_columns import drop_field_columns, read_groups, read_rewards
from mdp.io.tables.probabilities import normalize_groups
from mdp.io.tables.table import BLANK, Column, InputTable
from mdp.models.labels import Labels, sorted_labels
from mdp.models.model import MDP

TRANSITION_COLUMNS = ("state", "action", "next_state", "probability", "reward", "terminated")
CHAIN_COLUMNS = ("state", "next_state", "probability")
_KEY_ROLES = (*TRANSITION_COLUMNS, "cost")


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
        """The flat index of each row's state-action pair."""
        return self.states * len(self.action_labels) + self.actions

    def state_mask(self, states: Array) -> Array:
        """The boolean (S,) array that is true at these indices."""
        return np.bincount(states, minlength=len(self.state_labels)) > 0

    def suggest_state(self, state: int, candidates: Array) -> str:
        """A "Did you mean" hint: the state in the mask `candidates` that is spelled most alike."""
        label = self.state_labels[state]
        known = compress(self.state_labels, candidates)
        return did_you_mean(label, known) if isinstance(label, str) else ""

    def describe(self, row: int) -> str:
        state, action = self.state_labels[self.states[row]], self.action_labels[self.actions[row]]
        return f"state {state!r}, action {action!r}"


def table_model(
    table: InputTable, *, discount: float | None, start: Any = None, terminal: Any = None
) -> MDP:
    """The model in a transition table. Arguments override what the table itself says."""
    if "action" not in table and all(role in table for role in CHAIN_COLUMNS):
        table, discount = _chain_table(table, discount)
    table.require(*TRANSITION_COLUMNS[:-1])
    discount = settings.read_discount(table, discount)
    terminated = table.flags("terminated")
    is_outcome = np.logical_or.reduce(
        [table.filled(role) for role in ("next_state", "probability", "reward", "cost")]
    )
    if "action_index" not in table:  # With it, a row may list an action that no state offers.
        is_outcome |= table.filled("action")
    table, rows = index_rows(table, is_outcome, terminated)
    for labels, indices in (rows.state_labels, rows.states), (rows.action_labels, rows.actions):
        labels.aliases = settings.read_aliases(table, labels, indices)
    table.require_filled("probability", is_outcome)
    probabilities, rewards = table.probabilities("probability"), read_rewards(table, is_outcome)
    # Rows that differ only in a measure are not duplicates.
    keys: tuple[Any, ...] = (*_KEY_ROLES, *rewards.columns)

    terminal = settings.read_terminal(table, rows.state_labels, terminal)
    terminal |= _declared_terminal(table, rows, is_outcome)
    kept = is_outcome & ~terminal[rows.states]
    possible = kept & (probabilities > 0)
    terminal |= _states_without_rows(table, rows, terminal, possible & ~terminated)
    groups = np.where(kept, rows.pairs, -1)
    probabilities = normalize_groups(table, probabilities, groups, rows.describe, keys)
    if start is None:
        start = settings.read_start(table, rows.state_labels, rows.states)
    model = assemble(
        rows.states[kept],
        rows.actions[kept],
        rows.next_states[kept],
        probabilities[kept],
        rewards.values[kept],
        terminated[kept],
        measures={name: column[kept] for name, column in rewards.measures.items()},
        groups=read_groups(table, rows.states, len(rows.state_labels)),
        state_labels=rows.state_labels,
        action_labels=rows.action_labels,
        discount=discount,
        start=start,
        terminal=terminal,
        time_limit=settings.read_time_limit(table),
        features=settings.read_features(table, rows.states, len(rows.state_labels)),
    )
    if rewards.notice:
        table.warn(rewards.notice, None)
    outcome_rows = np.flatnonzero(possible)
    if table.path and len(model.outcomes) < outcome_rows.size:
        duplicates = outcome_rows[table.duplicates(outcome_rows, keys)]
        if duplicates.size:
            problem = "this repeats an earlier row. Both count, as the sum is then 1."
            table.warn(problem, duplicates[0])
    return settings.read_estimate(table, model, groups, rows.states)


def _chain_table(table: InputTable, discount: float | None) -> tuple[InputTable, float | None]:
    """A Markov chain has one action. If it has no rewards, they are 0 and it needs no discount."""
    is_outcome = table.filled("next_state") | table.filled("probability")
    names = [column.name.casefold() for column in table.extra_columns]
    if difflib.get_close_matches("action", names, 1, 0.75):
        return table, discount  # It is refused for lacking the column that is misspelt.
    added = {"action": Column("action", is_outcome.astype(np.int64), [BLANK, 0])}
    has_rewards = "reward" in table or "cost" in table
    if not (has_rewards or difflib.get_close_matches("reward", names, 1, 0.75)):
        added["reward"] = replace(added["action"], name="reward")
        if discount is None and "discount" not in table and "discount" not in table.settings:
            discount = 1.0
    return replace(table, columns=table.columns | added), discount


def index_rows(
    table: InputTable, is_outcome: Array, terminated: Array
) -> tuple[InputTable, IndexedRows]:
    """Convert the labels to indices. Also return the table without columns of states' fields.

    The row of an outcome needs a state and an action, and a next state unless it is `terminated`.
    """
    table.require_filled("state", is_outcome)
    table.require_filled("action", is_outcome)
    table.require_filled("next_state", is_outcome & ~terminated)
    state_labels, (states, next_states) = _index_labels(table, "state", "next_state")
    action_labels, (actions,) = _index_labels(table, "action")
    check_size(len(state_labels), len(action_labels), len(table))
    next_states = np.where(next_states < 0, states, next_states)
    table, state_labels = drop_field_columns(table, state_labels, states)
    return table, IndexedRows(state_labels, action_labels, states, actions, next_states)


def _index_labels(table: InputTable, kind: str, *others: str) -> tuple[Labels, list[Array]]:
    """The labels in the order of the table's index column, or else sorted; and their indices."""
    seen, codes = table.labels(kind, *others)
    if f"{kind}_index" in table:
        first_rows = settings.value_row_by_group(table, f"{kind}_index", codes[0], len(seen))
        indices = np.where(first_rows >= 0, table.numbers(f"{kind}_index")[first_rows], np.inf)
        order = np.argsort(indices, kind="stable")
        labels, rank = Labels([seen[i] for i in order.tolist()], kind), np.argsort(order)
    else:
        labels, rank = sorted_labels(seen, kind)
        if table.path and (similar := find_near_duplicates(seen)):
            row = np.argmax(np.any(np.stack(codes) == seen.index(similar[1]), axis=0))
            problem = f"{similar[1]!r} and {similar[0]!r} are read as different {kind}s."
            table.warn(f"{problem} If they are one, spell them alike.", row)
    return labels, [np.append(rank, -1)[code] for code in codes]


def _declared_terminal(table: InputTable, rows: IndexedRows, is_outcome: Array) -> Array:
    """The states that have a row of their own with no action and no outcome."""
    declares = ~is_outcome & (rows.states >= 0)
    table.require_filled("next_state", declares & (rows.actions >= 0))
    table.require_filled("action", declares & rows.state_mask(rows.states[is_outcome])[rows.states])
    if "state_index" not in table:
        entered = rows.state_mask(rows.next_states[is_outcome])
        table.refuse(
            declares & ~entered[rows.states],
            "state",
            "is alone on its row, which declares a terminal state, but no row leads there. "
            "Delete the row, or begin it with '# ' if it is a note",
        )
    return rows.state_mask(rows.states[declares])


def _states_without_rows(
    table: InputTable, rows: IndexedRows, terminal: Array, continuing: Array
) -> Array:
    """The states that have no rows. It is an error if a `continuing` outcome enters one."""
    without_rows = ~rows.state_mask(rows.states[rows.states >= 0]) & ~terminal
    if (dangling := continuing & without_rows[rows.next_states]).any():
        row = dangling.argmax()
        label = rows.state_labels[rows.next_states[row]]
        hint = rows.suggest_state(rows.next_states[row], ~without_rows)
        remedy = (
            f"put 'terminal: {label}' above the header" if table.path else "list it in terminal="
        )
        raise table.error(
            f"the next state {label!r} has no rows of its own.{hint} If episodes end there, "
            f"{remedy}, or mark the outcome as terminated.",
            row,
        )
    return without_rows
