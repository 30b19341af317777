"""Where every builder ends: outcomes in, a validated model out."""

from __future__ import annotations

from collections.abc import Hashable, Iterable
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp import options
from mdp.builders.rows import Rows, in_canonical_order, stable_order
from mdp.checks import require_memory
from mdp.errors import ModelError
from mdp.labels import Labels
from mdp.model import MDP
from mdp.outcomes import MAX_ENTRIES, ROUNDING, Array, Outcomes

if TYPE_CHECKING:
    from mdp.grids.layout import GridLayout


def check_size(n_states: int, n_actions: int, n_outcomes: int, *, held: bool = False) -> None:
    """Refuse a model that cannot be indexed or held. `held`: its outcomes are in memory."""
    size = f"{n_states:,} states, {n_actions:,} actions and {n_outcomes:,} outcomes"
    if n_states == 0 or n_actions == 0:
        raise ModelError(f"a model needs a state and an action, and this one has {size}")
    if max(n_states * n_actions, n_outcomes) > MAX_ENTRIES:
        raise ModelError(
            f"a model with {size} is too large: the limit is {MAX_ENTRIES:,} outcomes, and as "
            "many state-action pairs"
        )
    needed = (0 if held else 16 * n_outcomes) + 48 * n_states * n_actions
    require_memory(needed, f"A model with {size}")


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
        terminated=None if terminated is None else np.array(terminated, bool),
    )
    if (pairs[1:] >= pairs[:-1]).all():
        rows = replace(rows, probabilities=rows.probabilities.copy(), rewards=rows.rewards.copy())
    else:
        rows = rows.take(stable_order(pairs), rows.indptr)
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
    rows = in_canonical_order(_mark_endings(rows, terminal))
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
    if (counts := np.diff(rows.indptr))[~available.ravel()].any():
        rows = rows.keep(np.repeat(available.ravel(), counts))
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
    if not least >= options.LEAST_PROBABILITY:
        bad = (rows.probabilities >= options.LEAST_PROBABILITY).argmin()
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
        losses = [_expect(piece, rewards[part]) for part, piece in rows.pieces()]
        if cancelled := [loss for loss in losses if loss is not None]:
            outcome_rewards, reward_error = rows.rewards, max(cancelled) * 2 * row_error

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


def _expect(rows: Rows, expected: Array) -> float | None:
    """Write each pair's expected reward. Return the most that cancels, or None if none varies."""
    pairs = np.flatnonzero(counts := np.diff(rows.indptr))
    firsts, counts = rows.indptr[pairs], counts[pairs]
    expected[pairs] = first_rewards = rows.rewards[firsts]
    if not (differs := rows.rewards != np.repeat(first_rewards, counts)).any():
        return None
    terms = rows.rewards * rows.probabilities
    means = np.add.reduceat(terms, firsts)
    cancelled = np.add.reduceat(np.abs(terms), firsts) - np.abs(means)
    # A fair bet is worth 0. At discount 1, its rounding would add up for ever.
    means[np.abs(means) <= cancelled * (counts + 1) * ROUNDING] = 0.0
    expected[pairs] = np.where(np.logical_or.reduceat(differs, firsts), means, first_rewards)
    return float(cancelled.max())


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
