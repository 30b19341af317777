"""Validating outcomes, and packing them as a model stores them."""

from dataclasses import replace

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.builders.rows import Rows, in_canonical_order
from mdp.errors import ModelError
from mdp.models import arguments
from mdp.models.measures import NO_MEASURES, Measures
from mdp.models.outcomes import Outcomes


def checked_outcomes(
    rows: Rows, terminal: Array, normalize: bool = False
) -> tuple[Outcomes, Measures]:
    """Validate `rows`, and store them and their measures."""
    rows = _check_numbers(_drop_unavailable(rows, terminal))
    rows = in_canonical_order(_mark_endings(rows, terminal))
    return _store(rows, normalize), _store_measures(rows)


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
    for name, amounts in rows.measures.items():
        if not (finite := np.isfinite(amounts) | (amounts.ndim == 2 and ~rows.available)).all():
            bad = finite.argmin()
            raise ModelError(
                f"{rows.name(rows.pair_of(bad) if amounts.ndim == 1 else bad)}: {name!r} is "
                f"{amounts.flat[bad]}. Amounts must be finite; to forbid an action, make it "
                "unavailable"
            )
    if not (finite := np.isfinite(rows.rewards)).all():
        bad = finite.argmin()
        raise ModelError(
            f"{rows.name(rows.pair_of(bad) if rows.per_outcome else bad)}: the reward is "
            f"{rows.rewards[bad]}. Rewards must be finite; to forbid an action, make it unavailable"
        )
    least = rows.probabilities.min(initial=1.0)
    if not least >= arguments.MIN_PROBABILITY:
        bad = (rows.probabilities >= arguments.MIN_PROBABILITY).argmin()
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

    rewards, outcome_rewards, cancelled = expected_rewards(rows)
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
        2 * cancelled * row_error,
    )


def _store_measures(rows: Rows) -> Measures:
    expected, varying = {}, {}
    for name, amounts in rows.measures.items():
        paid = replace(rows, rewards=amounts.ravel(), per_outcome=amounts.ndim == 1, measures={})
        means, each, _ = expected_rewards(paid)
        expected[name] = np.where(rows.available, means.reshape(rows.available.shape), 0.0)
        if each is not None:
            varying[name] = each
    return Measures(expected, varying) if expected else NO_MEASURES


def expected_rewards(rows: Rows) -> tuple[Array, Array | None, float]:
    """Each pair's reward; each outcome's, if they ever differ; and the most that cancels."""
    if not rows.per_outcome:
        return rows.rewards, None, 0.0
    rewards = np.zeros(rows.indptr.size - 1)
    losses = [_expect(piece, rewards[part]) for part, piece in rows.pieces()]
    cancelled = [loss for loss in losses if loss is not None]
    return rewards, rows.rewards if cancelled else None, max(cancelled, default=0.0)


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
    means[np.abs(means) <= cancelled * (counts + 1) * UNIT_ROUNDOFF] = 0.0
    expected[pairs] = np.where(np.logical_or.reduceat(differs, firsts), means, first_rewards)
    return float(cancelled.max())


def _rescale(rows: Rows, firsts: Array, counts: Array, normalize: bool) -> float:
    """Make each pair's probabilities sum to 1, in place, and bound the error that is left."""
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(rows.probabilities, firsts)
    errors = np.abs(sums - 1)
    if errors.max() > (np.finfo(float).max if normalize else arguments.SUM_TOLERANCE):
        bad = errors.argmax()
        raise ModelError(
            f"{rows.name(rows.pair_of(firsts[bad]))}: the probabilities sum to {sums[bad]:.9g}, "
            "not 1. Missing probability never means termination: list every outcome"
        )
    # A sum that is 1 but for rounding is left alone, so that a saved model reads back equal.
    if (off := errors > counts * (2 * UNIT_ROUNDOFF)).any():
        rows.probabilities[:] /= np.repeat(np.where(off, sums, 1.0), counts)
        errors = np.abs(np.add.reduceat(rows.probabilities, firsts) - 1)
    return float(errors.max() + (counts.max() - 1) * UNIT_ROUNDOFF)
