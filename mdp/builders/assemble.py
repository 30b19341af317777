"""Where every builder ends: outcomes in, a validated model out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp import options
from mdp.checks import require_memory
from mdp.errors import ModelError
from mdp.labels import Labels
from mdp.model import MDP
from mdp.outcomes import MAX_ENTRIES, ROUNDING, Array, Outcomes

if TYPE_CHECKING:
    from mdp.grids.layout import GridLayout


@dataclass(frozen=True)
class Rows:
    """Unchecked outcomes, grouped by pair `s * A + a`. `assemble_rows` takes over the arrays.

    Attributes:
        indptr: The outcomes of a pair lie at `indptr[pair]:indptr[pair + 1]`.
        available: Boolean (S, A). The outcomes of other pairs are dropped unread.
        rewards: One for each pair, or for each outcome if `per_outcome`.
        terminated: One flag for each outcome, or None.
    """

    state_labels: Labels
    action_labels: Labels
    available: Array
    indptr: Array
    next_states: Array
    probabilities: Array
    rewards: Array
    per_outcome: bool
    terminated: Array | None = None

    def name(self, pair: Any) -> str:
        """A pair as messages name it."""
        state, action = divmod(int(pair), len(self.action_labels))
        return f"state {self.state_labels[state]!r}, action {self.action_labels[action]!r}"

    def pair_of(self, outcome: Any) -> int:
        """The pair that an outcome belongs to."""
        return int(np.searchsorted(self.indptr, outcome, side="right")) - 1

    def take(self, chosen: Array, indptr: Array) -> Rows:
        """The chosen outcomes, in the groups that `indptr` gives."""
        return replace(
            self,
            indptr=indptr,
            next_states=self.next_states[chosen],
            probabilities=self.probabilities[chosen],
            rewards=self.rewards[chosen] if self.per_outcome else self.rewards,
            terminated=None if self.terminated is None else self.terminated[chosen],
        )

    def keep(self, kept: Array) -> Rows:
        """The outcomes where the boolean `kept` is true."""
        return self.take(kept, self.indptr - np.searchsorted(np.flatnonzero(~kept), self.indptr))


def check_size(n_states: int, n_actions: int, n_outcomes: int) -> None:
    """Refuse a model that cannot be indexed or held, before anything is allocated for it."""
    size = f"{n_states:,} states, {n_actions:,} actions and {n_outcomes:,} outcomes"
    if n_states == 0 or n_actions == 0:
        raise ModelError(f"a model needs a state and an action, and this one has {size}")
    if max(n_states * n_actions, n_outcomes) > MAX_ENTRIES:
        raise ModelError(
            f"a model with {size} is too large: the limit is {MAX_ENTRIES:,} outcomes, and as "
            "many state-action pairs"
        )
    require_memory(16 * n_outcomes + 48 * n_states * n_actions, f"A model with {size}")


def assemble(
    states: ArrayLike,
    actions: ArrayLike,
    next_states: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    terminated: ArrayLike | None = None,
    *,
    state_labels: Iterable[Hashable],
    action_labels: Iterable[Hashable],
    **settings: Any,
) -> MDP:
    """Build a model from parallel arrays with one entry for each outcome, in any order.

    States and actions are indices into their labels. A pair is available if it has an outcome.
    `settings` are those of `assemble_rows`.
    """
    state_labels, action_labels = Labels(state_labels, "state"), Labels(action_labels, "action")
    n_states, n_actions = len(state_labels), len(action_labels)
    check_size(n_states, n_actions, np.size(states))
    pairs = np.asarray(states, np.int64) * n_actions + np.asarray(actions, np.int64)
    counts = np.bincount(pairs, minlength=n_states * n_actions)
    rows = Rows(
        state_labels,
        action_labels,
        available=(counts > 0).reshape(n_states, n_actions),
        indptr=np.r_[0, np.cumsum(counts)],
        next_states=np.array(next_states),
        probabilities=options.read_numbers("probabilities", probabilities),
        rewards=options.read_numbers("rewards", rewards),
        per_outcome=True,
        terminated=None if terminated is None else np.asarray(terminated, bool),
    )
    if (pairs[1:] >= pairs[:-1]).all():
        rows = replace(rows, probabilities=rows.probabilities.copy(), rewards=rows.rewards.copy())
    else:
        rows = rows.take(np.argsort(pairs, kind="stable"), rows.indptr)
    return assemble_rows(rows, **settings)


def assemble_rows(
    rows: Rows,
    *,
    discount: float,
    start: Any = None,
    terminal: Any = None,
    features: ArrayLike | None = None,
    time_limit: int | None = None,
    normalize: bool = False,
    grid: GridLayout | None = None,
) -> MDP:
    """Validate `rows` and build their model. The options are those of `MDP.from_arrays`."""
    discount = options.read_discount(discount)
    terminal = options.read_terminal(terminal, rows.state_labels)
    rows = _drop_unavailable(rows, terminal)
    rows = _check_numbers(rows)
    rows = _in_canonical_order(_mark_endings(rows, terminal))
    return MDP(
        _store(rows, normalize),
        discount,
        options.read_start(start, rows.state_labels, terminal),
        rows.state_labels,
        rows.action_labels,
        options.read_features(features, rows.state_labels),
        options.read_time_limit(time_limit),
        grid,
    )


def _drop_unavailable(rows: Rows, terminal: Array) -> Rows:
    if terminal.all():
        raise ModelError("every state is terminal, so there is nothing to decide")
    if rows.available.all() and not terminal.any():
        return rows
    available = rows.available & ~terminal[:, None]
    if (stuck := ~available.any(axis=1) & ~terminal).any():
        raise ModelError(
            f"state {rows.state_labels[stuck.argmax()]!r} has no action: give it one, or "
            "declare it terminal"
        )
    rows = rows.keep(np.repeat(available.ravel(), np.diff(rows.indptr)))
    rewards = rows.rewards if rows.per_outcome else np.where(available.ravel(), rows.rewards, 0.0)
    return replace(rows, available=available, rewards=rewards)


def _check_numbers(rows: Rows) -> Rows:
    """Refuse what is negative, not finite or out of range, and drop what cannot happen."""
    if not (finite := np.isfinite(rows.rewards)).all():
        bad = finite.argmin()
        raise ModelError(
            f"{rows.name(rows.pair_of(bad) if rows.per_outcome else bad)}: the reward is "
            f"{rows.rewards[bad]}. Rewards must be finite; to forbid an action, make it unavailable"
        )
    least = rows.probabilities.min(initial=1.0)
    if not least >= 0:
        bad = (rows.probabilities >= 0).argmin()
        raise ModelError(
            f"{rows.name(rows.pair_of(bad))}: {rows.probabilities[bad]} is not a probability"
        )
    n_states, next_states = len(rows.state_labels), rows.next_states
    if next_states.min(initial=0) < 0 or next_states.max(initial=0) >= n_states:
        bad = ((next_states < 0) | (next_states >= n_states)).argmax()
        raise ModelError(
            f"{rows.name(rows.pair_of(bad))}: next state {next_states[bad]} is not an index "
            f"from 0 to {n_states - 1}"
        )
    return rows if least > 0 else rows.keep(rows.probabilities > 0)


def _mark_endings(rows: Rows, terminal: Array) -> Rows:
    """Entering a terminal state ends the episode, whatever the outcome's own flag says."""
    if not terminal.any():
        return rows
    entering = terminal[rows.next_states]
    return replace(
        rows, terminated=entering if rows.terminated is None else entering | rows.terminated
    )


def _in_canonical_order(rows: Rows) -> Rows:
    """Sort each pair's outcomes by next state, endings last, and merge identical ones."""
    n_states = len(rows.state_labels)
    rank: Array = rows.next_states.astype(np.uint32, copy=False)
    if rows.terminated is not None:
        rank = rank + rows.terminated * np.uint32(n_states)
    rising = np.ones(rank.size + 1, dtype=bool)
    np.greater(rank[1:], rank[:-1], out=rising[1:-1])
    rising[rows.indptr] = True
    if rising.all():
        return rows
    key = np.repeat(np.arange(rows.indptr.size - 1) * (2 * n_states), np.diff(rows.indptr)) + rank
    order = np.argsort(key, kind="stable")
    rows, key = rows.take(order, rows.indptr), key[order]
    new = np.r_[True, key[1:] != key[:-1]]
    if rows.per_outcome:
        new[1:] |= rows.rewards[1:] != rows.rewards[:-1]
    merged = np.add.reduceat(rows.probabilities, np.flatnonzero(new))
    return replace(rows.keep(new), probabilities=merged)


def _store(rows: Rows, normalize: bool) -> Outcomes:
    """Rescale the probabilities and pack the outcomes as `Outcomes` describes."""
    counts = np.diff(rows.indptr)
    if (empty := rows.available.ravel() & (counts == 0)).any():
        raise ModelError(
            f"{rows.name(empty.argmax())}: the probabilities sum to 0, not 1. Make the action "
            "unavailable, or declare the state terminal"
        )
    pairs = slice(None) if counts.all() else np.flatnonzero(counts)
    firsts, counts = rows.indptr[:-1][pairs], counts[pairs]
    row_error = _rescale(rows, firsts, counts, normalize)

    rewards, outcome_rewards, reward_error = rows.rewards, None, 0.0
    if rows.per_outcome:
        rewards = np.zeros(rows.indptr.size - 1)
        rewards[pairs] = rows.rewards[firsts]
        varies = np.logical_or.reduceat(rows.rewards != np.repeat(rewards[pairs], counts), firsts)
        if varies.any():
            outcome_rewards, terms = rows.rewards, rows.rewards * rows.probabilities
            means = np.add.reduceat(terms, firsts)
            rewards[pairs] = np.where(varies, means, rewards[pairs])
            cancelled = np.add.reduceat(np.abs(terms), firsts) - np.abs(means)
            reward_error = float(cancelled.max() * 2 * row_error)
            # A fair bet is worth 0. At discount 1, its rounding would add up for ever.
            fair = np.abs(means) <= cancelled * (counts + 1) * ROUNDING
            rewards[pairs] = np.where(fair, 0.0, rewards[pairs])

    successors, ended_in = rows.next_states, np.empty(0)
    if rows.terminated is not None:
        ended_in = successors[rows.terminated]
        successors = np.where(rows.terminated, np.uint32(len(rows.state_labels)), successors)
    return Outcomes(
        len(rows.state_labels),
        len(rows.action_labels),
        rows.indptr,
        successors,
        rows.probabilities,
        rewards,
        outcome_rewards,
        ended_in,
        row_error,
        reward_error,
    )


def _rescale(rows: Rows, firsts: Array, counts: Array, normalize: bool) -> float:
    """Make each pair's probabilities sum to 1, in place, and bound the error that is left."""
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(rows.probabilities, firsts)
    errors = np.abs(sums - 1)
    if errors.max() > (np.finfo(float).max if normalize else options.SUM_TOLERANCE):
        bad = errors.argmax()
        raise ModelError(
            f"{rows.name(rows.pair_of(firsts[bad]))}: the probabilities sum to {sums[bad]:.9g}, "
            "not 1. Missing probability never means termination: list every outcome"
        )
    # A sum that is 1 but for rounding is left alone, so that a saved model reads back equal.
    if (off := errors > counts * (2 * ROUNDING)).any():
        rows.probabilities[:] /= np.repeat(np.where(off, sums, 1.0), counts)
        errors = np.abs(np.add.reduceat(rows.probabilities, firsts) - 1)
    return float(errors.max() + (counts.max() - 1) * ROUNDING)
