"""Multiplying out the stages of a model. See `mdp.models.stages`."""

from dataclasses import replace

import numpy as np

from mdp._utils.checks import require_memory
from mdp.builders.assemble import validate_outcomes
from mdp.builders.rows import Rows, in_canonical_order
from mdp.models.measures import Measures
from mdp.models.outcomes import MAX_ENTRIES, Outcomes
from mdp.models.stages import StagedOutcomes

_PEAK_BYTES_PER_OUTCOME, _BYTES_PER_MEASURE = 72, 24


def multiply_out(outcomes: StagedOutcomes, pairs: slice) -> tuple[Outcomes, Measures]:
    """Return the outcomes of a whole step for one pair or for all, or refuse if they do not fit."""
    first, *later = map(Rows.of, outcomes.stages, outcomes.measures)
    rows = first.of_pairs(np.arange(pairs.start, pairs.stop))
    for stage, nodes in zip(later, outcomes.layers[1:], strict=True):
        rows = in_canonical_order(_followed_by(rows, stage, nodes.start))
    if pairs.stop - pairs.start > 1:
        rows = replace(rows, action_labels=first.action_labels)
    return validate_outcomes(rows, rows.has_outcomes, np.zeros(outcomes.n_states, bool))


def _followed_by(rows: Rows, stage: Rows, first_node: int) -> Rows:
    """Replace each outcome that enters `stage` by the outcomes that follow it there."""
    continues = np.logical_not(np.asarray(rows.terminated))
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

    later, continues = stage.of_pairs(entered), continues.repeat(counts)
    product = rows.map(lambda column: column.repeat(counts), np.r_[0, counts.cumsum()][rows.indptr])
    product.next_states[continues] = later.next_states
    np.asarray(product.terminated)[continues] = later.terminated
    product.probabilities[continues] *= later.probabilities
    product.rewards[continues] += later.rewards
    for name, amounts in later.measures.items():
        product.measures[name][continues] += amounts
    is_possible = product.probabilities > 0  # A product may underflow.
    return product if is_possible.all() else product.keep(is_possible)
