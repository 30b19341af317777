"""Numbering the stages of a model, and multiplying them out. See `mdp.models.stages`."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from mdp._utils.arrays import Array, concatenate_ranges
from mdp._utils.checks import require_memory
from mdp.builders.assemble import validate_outcomes
from mdp.builders.rows import Rows, in_canonical_order
from mdp.models.labels import Labels
from mdp.models.measures import Measures
from mdp.models.outcomes import MAX_ENTRIES, Outcomes
from mdp.models.stages import StagedOutcomes

NO_CHOICE = Labels([None], "action")
"""The actions of a post-decision state."""

_PEAK_BYTES_PER_OUTCOME, _BYTES_PER_MEASURE = 64, 16


def successor_nodes(ranks: Sequence[Array], stage: int) -> tuple[Array, Array]:
    """Map a search's numbers to nodes, given the sorted position of each number in each stage.

    Returns:
        The nodes of the outcomes of `stage` that continue, and of those that terminate.
    """
    following = (stage + 1) % len(ranks)
    return ranks[following] + sum(map(len, ranks[:following])), ranks[0]


def renumbered(numbers: Array, terminated: Array, nodes: tuple[Array, Array]) -> Array:
    """Apply the result of `successor_nodes` to the next states of some outcomes."""
    return np.concatenate(nodes)[numbers + terminated * nodes[0].size]


def rows_of_stage(outcomes: StagedOutcomes, k: int) -> Rows:
    """Return stage k as `Rows`, labelled by index, which share its read-only arrays."""
    stage = outcomes.stages[k].explicit
    shape = stage.rewards.size // stage.n_actions, stage.n_actions
    per_outcome = stage.outcome_rewards is not None
    return Rows(
        Labels(range(shape[0])),
        Labels(range(shape[1]), "action"),
        (stage.counts > 0).reshape(shape),
        stage.indptr,
        stage.next_states(),
        stage.probabilities,
        stage.each_reward() if per_outcome else stage.rewards,
        per_outcome,
        stage.terminated(),
        outcomes.measures[k].stored(),
        n_nodes=outcomes.n_nodes,
    )


def multiply_out(outcomes: StagedOutcomes, pairs: slice) -> tuple[Outcomes, Measures]:
    """Return the outcomes of a whole step for these pairs, or refuse if they do not fit."""
    rows = _by_outcome(outcomes, 0, pairs)
    for k in range(1, len(outcomes.stages)):
        stage = _by_outcome(outcomes, k, slice(0, outcomes.stages[k].rewards.size))
        rows = in_canonical_order(_followed_by(rows, stage, outcomes.layers[k].start))
    if len(rows.state_labels) > 1:
        actions = Labels(range(outcomes.n_actions), "action")
        available = rows.available.reshape(-1, len(actions))
        labels = Labels(range(outcomes.n_states))
        rows = replace(rows, state_labels=labels, action_labels=actions, available=available)
    rows = replace(rows, n_nodes=outcomes.n_states)
    return validate_outcomes(
        rows, np.logical_not(rows.available.any(axis=1)), ends=np.zeros(0, bool)
    )


def _by_outcome(outcomes: StagedOutcomes, k: int, pairs: slice) -> Rows:
    """Some rows of stage k, as if of one action, with every amount given for each outcome."""
    rows, indptr = rows_of_stage(outcomes, k), outcomes.stages[k].indptr
    indptr = indptr[pairs.start : pairs.stop + 1].astype(np.int64)
    rows, counts = rows.take(slice(indptr[0], indptr[-1]), indptr - indptr[0]), np.diff(indptr)

    def each(amounts: Array, per_outcome: bool) -> Array:
        return amounts if per_outcome else np.repeat(amounts.ravel()[pairs], counts)

    return replace(
        rows,
        state_labels=Labels(range(counts.size)),
        action_labels=NO_CHOICE,
        available=counts[:, None] > 0,
        rewards=each(rows.rewards, rows.per_outcome),
        per_outcome=True,
        measures={name: each(x, x.ndim == 1) for name, x in rows.measures.items()},
    )


def _followed_by(rows: Rows, stage: Rows, first_node: int) -> Rows:
    """Replace each outcome that enters `stage` by the outcomes that follow it there."""
    assert rows.terminated is not None
    continues = ~rows.terminated
    entered = rows.next_states[continues].astype(np.int64) - first_node
    counts = np.ones(continues.size, np.int64)
    counts[continues] = np.diff(stage.indptr)[entered]
    size = int(counts.sum())
    what = f"Multiplying the model's stages out to {size:,} outcomes"
    advice = "This call needs that, but solve, evaluate, sampling and saving as .npz do not."
    each = _PEAK_BYTES_PER_OUTCOME + _BYTES_PER_MEASURE * len(rows.measures)
    require_memory(each * size, what, advice)
    if size > MAX_ENTRIES:
        raise ValueError(f"{what} passes the limit of {MAX_ENTRIES:,}. {advice}")
    later = concatenate_ranges(stage.indptr[entered], counts[continues])
    continues = np.repeat(continues, counts)
    columns = {name: np.repeat(column, counts) for name, column in rows.columns().items()}
    for name, column in stage.columns().items():
        if name == "probabilities":
            columns[name][continues] *= column[later]
        elif name in ("next_states", "terminated"):
            columns[name][continues] = column[later]
        else:
            columns[name][continues] += column[later]
    product = rows.with_columns(np.r_[0, counts.cumsum()][rows.indptr], columns)
    return product.keep(product.probabilities > 0)  # A product may underflow.
