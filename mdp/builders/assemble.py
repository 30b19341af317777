"""The last step of every builder: validating outcomes and assembling them into a model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import require_memory
from mdp.builders.rows import Rows, in_canonical_order, stable_order
from mdp.errors import ModelError
from mdp.models import arguments
from mdp.models.labels import Labels
from mdp.models.measures import NO_GROUPS, NO_MEASURES, Measures
from mdp.models.model import MDP
from mdp.models.outcomes import MAX_ENTRIES, Outcomes
from mdp.models.stages import StagedMeasures, StagedOutcomes

if TYPE_CHECKING:
    from mdp.models.grid_layout import GridLayout


def check_size(n_states: int, n_actions: int, n_outcomes: int, *, held: bool = False) -> None:
    """Refuse a model too large to index or to store. If `held`, its outcomes are in memory."""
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
    measures: Mapping[str, ArrayLike] | None = None,
    **settings: Any,
) -> MDP:
    """Build a model from parallel arrays with one entry for each outcome, in any order.

    States and actions are indices into their labels. An action is available in a state if it has
    an outcome there. A measure is one more such array, or is (S, A). `settings` are those of
    `assemble_rows`.
    """
    labels = Labels(state_labels, "state"), Labels(action_labels, "action")
    rows = group_by_pair(
        *labels, states, actions, next_states, probabilities, rewards, terminated, measures
    )
    return assemble_rows(rows, **settings)


def group_by_pair(
    state_labels: Labels,
    action_labels: Labels,
    states: ArrayLike,
    actions: ArrayLike,
    next_states: ArrayLike,
    probabilities: ArrayLike,
    rewards: ArrayLike,
    terminated: ArrayLike | None,
    measures: Mapping[str, ArrayLike] | None,
) -> Rows:
    """Copy the arrays that `assemble` takes into `Rows`."""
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
        probabilities=arguments.read_numbers("probabilities", probabilities),
        rewards=arguments.read_numbers("rewards", rewards),
        per_outcome=True,
        terminated=None if terminated is None else np.array(terminated, bool),
        measures={name: np.array(x, np.float64) for name, x in (measures or {}).items()},
    )
    if (pairs[1:] >= pairs[:-1]).all():
        return replace(rows, probabilities=rows.probabilities.copy(), rewards=rows.rewards.copy())
    return rows.take(stable_order(pairs), rows.indptr)


def assemble_rows(
    rows: Rows,
    *later: Rows,
    discount: float,
    start: Any = None,
    terminal: Any = None,
    features: ArrayLike | None = None,
    time_limit: int | None = None,
    normalize: bool = False,
    grid: GridLayout | None = None,
    groups: Mapping[str, Any] | None = None,
) -> MDP:
    """Validate `rows`, and those of any `later` stages, and build their model.

    The options are those of `MDP.from_arrays`.
    """
    discount = arguments.read_discount(discount)
    terminal = arguments.read_terminal(terminal, rows.state_labels)
    outcomes, measures = validate_stages([rows, *later], terminal, normalize)
    return MDP(
        outcomes,
        discount,
        arguments.read_start(start, rows.state_labels, terminal),
        rows.state_labels,
        rows.action_labels,
        arguments.read_features(features, rows.state_labels),
        arguments.read_time_limit(time_limit),
        grid,
        measures=measures,
        groups=arguments.read_groups(groups, rows.state_labels, NO_GROUPS),
    )


def validate_stages(
    stages: Sequence[Rows], terminal: Array, normalize: bool = False
) -> tuple[Outcomes, Measures]:
    """`validate_outcomes` for each stage of a model, whose next states are nodes.

    A post-decision state that no outcome enters is dropped unread, as a terminal state is.
    """
    if len(stages) == 1:
        return validate_outcomes(stages[0], terminal, normalize)
    bounds = np.cumsum([0, *(len(rows.state_labels) for rows in stages)]).tolist()
    n_nodes, names = bounds[-1], dict.fromkeys(x for rows in stages for x in rows.measures)
    check_size(n_nodes, 1, sum(rows.probabilities.size for rows in stages), held=True)
    ends, unused, validated = np.pad(terminal, (0, n_nodes - terminal.size)), terminal, []
    for k, rows in enumerate(stages):
        measures = {x: rows.measures.get(x, np.zeros(rows.available.shape)) for x in names}
        rows = replace(rows, measures=measures, stage=k, n_nodes=n_nodes)
        validated.append(validate_outcomes(rows, unused, normalize, ends))
        stage, entered = validated[k][0], np.zeros(n_nodes + 1, bool)
        entered[stage.successors] = True
        begin, end = bounds[(k + 1) % len(stages) :][:2]
        if entered[:begin].any() or entered[end:-1].any() or (stage.ended_in >= bounds[1]).any():
            raise ModelError("an outcome leads neither to the next stage nor to the end")
        unused = ~entered[begin:end]
    outcomes = StagedOutcomes(*zip(*validated, strict=True))
    return outcomes, StagedMeasures(outcomes) if names else NO_MEASURES


def validate_outcomes(
    rows: Rows, terminal: Array, normalize: bool = False, ends: Array | None = None
) -> tuple[Outcomes, Measures]:
    """Validate `rows`, and convert them and their measures to the form that a model stores.

    `ends` marks the terminal ones among the next states, if those are not the rows' own states.
    """
    rows = _check_numbers(_drop_unavailable(rows, terminal))
    rows = in_canonical_order(_mark_terminations(rows, terminal if ends is None else ends))
    return _pack_outcomes(rows, normalize), _pack_measures(rows)


def _drop_unavailable(rows: Rows, terminal: Array) -> Rows:
    """Drop the outcomes of terminal states and of unavailable actions."""
    if terminal.all() and not rows.stage:
        raise ModelError("every state is terminal, so there is nothing to decide")
    if rows.available.all() and not terminal.any():
        return rows
    available = rows.available & ~terminal[:, None] if terminal.any() else rows.available
    if (stuck := ~available.any(axis=1) & ~terminal).any():
        raise ModelError(
            f"state {rows.state_labels[stuck.argmax()]!r} has no action: give it one, or "
            "declare it terminal"
        )
    if (rows.indptr[1:] > rows.indptr[:-1]).any(where=~available.ravel()):
        rows = rows.keep(np.repeat(available.ravel(), np.diff(rows.indptr)))
    rewards = rows.rewards if rows.per_outcome else np.where(available.ravel(), rows.rewards, 0.0)
    return replace(rows, available=available, rewards=rewards)


def _check_numbers(rows: Rows) -> Rows:
    """Refuse invalid rewards, probabilities and next states, and drop impossible outcomes."""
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
    smallest = rows.probabilities.min(initial=1.0)
    if not smallest >= arguments.MIN_PROBABILITY:
        bad = (rows.probabilities >= arguments.MIN_PROBABILITY).argmin()
        raise ModelError(
            f"{rows.name(rows.pair_of(bad))}: {rows.probabilities[bad]} is not a probability"
        )
    n_states, next_states = rows.n_successors, rows.next_states
    if next_states.min(initial=0) < 0 or next_states.max(initial=0) >= n_states:
        bad = ((next_states < 0) | (next_states >= n_states)).argmax()
        raise ModelError(
            f"{rows.name(rows.pair_of(bad))}: next state {next_states[bad]} is not an index "
            f"from 0 to {n_states - 1}"
        )
    return rows if smallest > 0 else rows.keep(rows.probabilities > 0)


def _mark_terminations(rows: Rows, terminal: Array) -> Rows:
    """Mark each outcome that enters a terminal state as terminated, whatever its own flag says."""
    if not terminal.any():
        return rows
    entering = terminal[rows.next_states]
    return replace(
        rows, terminated=entering if rows.terminated is None else entering | rows.terminated
    )


def _pack_outcomes(rows: Rows, normalize: bool) -> Outcomes:
    """Rescale the probabilities and pack the outcomes as `Outcomes` describes."""
    if (empty := rows.available.ravel() & (rows.indptr[1:] == rows.indptr[:-1])).any():
        remedy = (
            "" if rows.stage else ". Make the action unavailable, or declare the state terminal"
        )
        raise ModelError(f"{rows.name(empty.argmax())}: the probabilities sum to 0, not 1{remedy}")
    errors = [_rescale(rows, pairs, chunk, normalize) for pairs, chunk in rows.chunks()]
    # The computed sum of n terms is itself off by at most n - 1 roundings.
    sum_error, longest = np.max(errors, axis=0).tolist()
    row_error = sum_error + (longest - 1) * UNIT_ROUNDOFF

    rewards, outcome_rewards, cancelled = expected_rewards(rows)
    successors, ended_in = rows.next_states, np.empty(0)
    if rows.terminated is not None:
        ended_in = successors[rows.terminated]
        successors = np.where(rows.terminated, np.uint32(rows.n_successors), successors)
    return Outcomes(
        rows.n_successors,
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


def _pack_measures(rows: Rows) -> Measures:
    expected, varying = {}, {}
    for name, amounts in rows.measures.items():
        as_rewards = replace(
            rows, rewards=amounts.ravel(), per_outcome=amounts.ndim == 1, measures={}
        )
        means, by_outcome, _ = expected_rewards(as_rewards)
        expected[name] = np.where(rows.available, means.reshape(rows.available.shape), 0.0)
        if by_outcome is not None:
            varying[name] = by_outcome
    return Measures(expected, varying) if expected else NO_MEASURES


def expected_rewards(rows: Rows) -> tuple[Array, Array | None, float]:
    """Compute the expected reward of each state-action pair.

    Returns:
        The expected rewards; the reward of each outcome, or None if no pair's outcomes differ in
        reward; and the largest cancellation, E|r| - |E r|, which scales the rounding error.
    """
    if not rows.per_outcome:
        return rows.rewards, None, 0.0
    rewards = np.zeros(rows.indptr.size - 1)
    by_chunk = [_write_expected_rewards(chunk, rewards[pairs]) for pairs, chunk in rows.chunks()]
    cancelled = [amount for amount in by_chunk if amount is not None]
    return rewards, rows.rewards if cancelled else None, max(cancelled, default=0.0)


def _write_expected_rewards(rows: Rows, expected: Array) -> float | None:
    """Fill `expected`. Return the largest cancellation, or None if no pair's rewards vary."""
    if (counts := np.diff(rows.indptr)).max() <= 1:
        expected[counts > 0] = rows.rewards
        return None
    pairs = np.flatnonzero(counts)
    firsts, counts = rows.indptr[pairs], counts[pairs]
    expected[pairs] = first_rewards = rows.rewards[firsts]
    if not (differs := rows.rewards != np.repeat(first_rewards, counts)).any():
        return None
    terms = rows.rewards * rows.probabilities
    means = np.add.reduceat(terms, firsts)
    cancelled = np.add.reduceat(np.abs(terms), firsts) - np.abs(means)
    # A mean within its rounding error of 0, as a fair bet has, is set to exactly 0. At discount 1,
    # the error would otherwise accumulate without bound.
    means[np.abs(means) <= cancelled * (counts + 1) * UNIT_ROUNDOFF] = 0.0
    expected[pairs] = np.where(np.logical_or.reduceat(differs, firsts), means, first_rewards)
    return float(cancelled.max())


def _rescale(rows: Rows, pairs: slice, chunk: Rows, normalize: bool) -> tuple[float, int]:
    """Normalise a chunk's rows in place. Return the largest error of a sum, and the longest row."""
    probabilities, counts = chunk.probabilities, np.diff(chunk.indptr)
    if counts.max() <= 1 and (probabilities == 1).all():
        return 0.0, 1
    used = np.flatnonzero(counts)
    firsts, counts = chunk.indptr[used], counts[used]
    with np.errstate(over="ignore"):
        sums = np.add.reduceat(probabilities, firsts)
    errors = np.abs(sums - 1)
    if errors.max() > (np.finfo(float).max if normalize else arguments.SUM_TOLERANCE):
        bad = errors.argmax()
        raise ModelError(
            f"{rows.name(pairs.start + used[bad])}: the probabilities sum to {sums[bad]:.9g}, "
            "not 1. Missing probability never means termination: list every outcome"
        )
    # A sum within rounding error of 1 is not rescaled, so that a saved model loads unchanged.
    if (off := errors > counts * (2 * UNIT_ROUNDOFF)).any():
        probabilities /= np.repeat(np.where(off, sums, 1.0), counts)
        errors = np.abs(np.add.reduceat(probabilities, firsts) - 1)
    return errors.max(), counts.max()
