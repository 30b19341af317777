"""The last step of every builder: validating outcomes and assembling them into a model."""

from __future__ import annotations

from collections.abc import Hashable, Iterable, Mapping, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp._utils.checks import require_memory
from mdp.builders.rows import Rows, in_canonical_order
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
    check_size(len(labels[0]), len(labels[1]), np.size(states))
    outcomes = Rows(
        np.array([0, np.size(states)]),
        np.asarray(next_states),
        arguments.read_numbers("probabilities", probabilities),
        arguments.read_numbers("rewards", rewards),
        None if terminated is None else np.asarray(terminated, bool),
        {name: np.asarray(x, np.float64) for name, x in (measures or {}).items()},
    )
    pairs = np.asarray(states, np.int64) * len(labels[1]) + np.asarray(actions, np.int64)
    return assemble_rows(outcomes.regrouped(pairs, *labels), **settings)


def assemble_rows(
    rows: Rows,
    *later: Rows,
    discount: float,
    start: Any = None,
    terminal: Any = None,
    available: Array | None = None,
    features: ArrayLike | None = None,
    time_limit: int | None = None,
    normalize: bool = False,
    grid: GridLayout | None = None,
    groups: Mapping[str, Any] | None = None,
) -> MDP:
    """Validate `rows`, and those of any `later` stages, and build their model.

    The options are those of `MDP.from_arrays`. By default, the actions with outcomes are available.
    """
    discount = arguments.read_discount(discount)
    states = rows.state_labels or Labels(range(len(rows.has_outcomes)))
    terminal = arguments.read_terminal(terminal, states)
    outcomes, measures = validate_stages([rows, *later], terminal, available, normalize)
    return MDP(
        outcomes,
        discount,
        arguments.read_start(start, states, terminal),
        states,
        rows.action_labels,
        arguments.read_features(features, states),
        arguments.read_time_limit(time_limit),
        grid,
        measures=measures,
        groups=arguments.read_groups(groups, states, NO_GROUPS),
    )


def validate_stages(
    stages: Sequence[Rows], terminal: Array, available: Array | None = None, normalize: bool = False
) -> tuple[Outcomes, Measures]:
    """`validate_outcomes` for each stage of a model, of which there is usually one.

    The rows of a terminal state, or of a post-decision state that nothing enters, are not read.
    """
    first, labels = stages[0], stages[0].state_labels or range(terminal.size)
    if terminal.all():
        raise ModelError("every state is terminal, so there is nothing to decide")
    available = first.has_outcomes if available is None else available
    if not available.all() and (stuck := ~available.any(axis=1) & ~terminal).any():
        raise ModelError(
            f"state {labels[stuck.argmax()]!r} has no action: give it one, or declare it terminal"
        )
    available = available & ~terminal[:, None] if terminal.any() else available
    if len(stages) == 1:
        return validate_outcomes(first, available, terminal, normalize)

    bounds = np.cumsum([0, *(len(rows.has_outcomes) for rows in stages)]).tolist()
    n_nodes, names = bounds[-1], dict.fromkeys(x for rows in stages for x in rows.measures)
    check_size(n_nodes, 1, sum(rows.probabilities.size for rows in stages), held=True)
    ends, validated = np.pad(terminal, (0, n_nodes - terminal.size)), []
    for k, rows in enumerate(stages):
        measures = {x: rows.measures.get(x, np.zeros(available.shape)) for x in names}
        rows = replace(rows, measures=measures, stage=k)
        validated.append(validate_outcomes(rows, available, ends, normalize))
        stage, entered = validated[k][0], np.zeros(n_nodes + 1, bool)
        entered[stage.successors] = True
        begin, end = bounds[(k + 1) % len(stages) :][:2]
        if entered[:begin].any() or entered[end:-1].any() or (stage.ended_in >= bounds[1]).any():
            raise ModelError("an outcome leads neither to the next stage nor to the end")
        available = entered[begin:end, None]
    outcomes = StagedOutcomes(*zip(*validated, strict=True))
    return outcomes, StagedMeasures(outcomes) if names else NO_MEASURES


def validate_outcomes(
    rows: Rows, available: Array, terminal: Array, normalize: bool = False
) -> tuple[Outcomes, Measures]:
    """Validate the `available` rows, and convert them to the form that a model stores.

    Args:
        terminal: A flag for each possible next state. An outcome that enters one terminates.
    """
    if not available.all():
        if rows.has_outcomes.any(where=~available):
            rows = rows.keep(rows.each(available))
        rows = rows.map_amounts(lambda x: x if x.ndim == 1 else np.where(available, x, 0.0))
    rows = _check_numbers(rows, terminal.size)
    if (empty := available & ~rows.has_outcomes).any():
        remedy = ". Make the action unavailable, or declare the state terminal" * (not rows.stage)
        raise ModelError(f"{rows.name(empty.argmax())}: the probabilities sum to 0, not 1{remedy}")
    if terminal.any():
        ends = terminal[rows.next_states]
        rows = replace(rows, terminated=ends if rows.terminated is None else ends | rows.terminated)
    rows = in_canonical_order(rows)
    return _pack_outcomes(rows, terminal.size, normalize), _pack_measures(rows)


def _check_numbers(rows: Rows, n_states: int) -> Rows:
    """Refuse invalid rewards, probabilities and next states, and drop impossible outcomes."""

    def where(valid: Array) -> str:
        """Name the row of the first invalid entry of an (S, A) array, or of one by outcome."""
        bad = valid.argmin()
        return rows.name(np.searchsorted(rows.indptr, bad, "right") - 1 if valid.ndim == 1 else bad)

    named = {repr(name): amounts for name, amounts in rows.measures.items()}
    for name, amounts in (named | {"the reward": rows.rewards}).items():
        if not (valid := np.isfinite(amounts)).all():
            raise ModelError(
                f"{where(valid)}: {name} is {amounts[~valid][0]}. Rewards and measures must be "
                "finite; to forbid an action, make it unavailable"
            )
    probabilities, next_states = rows.probabilities, rows.next_states
    if not (smallest := probabilities.min(initial=1.0)) >= arguments.MIN_PROBABILITY:
        valid = probabilities >= arguments.MIN_PROBABILITY
        raise ModelError(f"{where(valid)}: {probabilities[~valid][0]} is not a probability")
    if next_states.min(initial=0) < 0 or next_states.max(initial=0) >= n_states:
        valid = (next_states >= 0) & (next_states < n_states)
        raise ModelError(
            f"{where(valid)}: next state {next_states[~valid][0]} is not an index from 0 to "
            f"{n_states - 1}"
        )
    return rows if smallest > 0 else rows.keep(probabilities > 0)


def _pack_outcomes(rows: Rows, n_states: int, normalize: bool) -> Outcomes:
    """Rescale the probabilities and pack the outcomes as `Outcomes` describes."""
    errors = [_rescale(rows, pairs, chunk, normalize) for pairs, chunk in rows.chunks()]
    # The computed sum of n terms is itself off by at most n - 1 roundings.
    sum_error, longest = np.max(errors, axis=0).tolist()
    row_error = sum_error + (longest - 1) * UNIT_ROUNDOFF

    rewards, outcome_rewards, cancelled = expected_rewards(rows)
    successors, ended_in = rows.next_states, np.empty(0)
    if rows.terminated is not None:
        ended_in = successors[rows.terminated]
        successors = np.where(rows.terminated, np.uint32(n_states), successors)
    return Outcomes(
        n_states,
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
        means, by_outcome, _ = expected_rewards(replace(rows, rewards=amounts))
        expected[name] = means.reshape(-1, len(rows.action_labels)).copy()
        if by_outcome is not None:
            varying[name] = by_outcome
    return Measures(expected, varying) if expected else NO_MEASURES


def expected_rewards(rows: Rows) -> tuple[Array, Array | None, float]:
    """Compute the expected reward of each state-action pair.

    Returns:
        The expected rewards; the reward of each outcome, or None if no pair's outcomes differ in
        reward; and the largest cancellation, E|r| - |E r|, which scales the rounding error.
    """
    if rows.rewards.ndim == 2:
        return rows.rewards.ravel(), None, 0.0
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
