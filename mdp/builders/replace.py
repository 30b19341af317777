"""Changing a model's rewards or terminal states, for `MDP.replace`."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.builders.arrays import is_by_outcome, read_amounts
from mdp.builders.assemble import expected_rewards, validate_stages
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.rows import Rows
from mdp.errors import ModelError
from mdp.models.matching import depth, is_dict, is_labelled
from mdp.models.measures import Measures, find_objective
from mdp.models.model import MDP
from mdp.models.stages import StagedOutcomes


def with_terminal(model: MDP, terminal: Array) -> MDP:
    """Return `model` with the states in the boolean mask `terminal` made terminal too."""
    if not (terminal & ~model.terminal).any():
        return model
    unmasked = model._unmasked and with_terminal(model._without_mask, terminal).outcomes
    return replace(rebuilt(model, stage_rows(model), terminal | model.terminal), _unmasked=unmasked)


def with_rewards(model: MDP, given: Any) -> MDP:
    """Return `model` with new rewards: a measure's name, weights, an array or a dict of arrays."""
    given = {given: 1.0} if isinstance(given, str) else given
    if is_labelled(given) and given.ndim == 1 and _names_measures(given.index, model):
        given = given.to_dict()
    changed, unmasked = _with_rewards(model, given), None
    if model._unmasked is None:
        return changed
    if changed.outcomes == model.outcomes and not changed.measures:
        unmasked = model._unmasked
    elif _are_weights(given) or (not is_dict(given) and depth(given) <= 1):
        # These also give a masked action's reward. An array by action does not: if it was computed
        # from `model.rewards`, that held 0 for them.
        unmasked = _with_rewards(model._without_mask, given).outcomes
    return replace(changed, _unmasked=unmasked)


def _are_weights(given: Any) -> bool:
    return is_dict(given) and (not given or any(isinstance(x, Real) for x in given.values()))


def _with_rewards(model: MDP, given: Any) -> MDP:
    if any(is_by_outcome(part, model) for part in (given.values() if is_dict(given) else [given])):
        model = model._multiplied_out
    stages, added = stage_rows(model), {}

    def by_stage(part: Any, name: str) -> list[Array]:
        """Give amounts in the first stage. The model's expected rewards stand for all its own."""
        if np.array_equal(amounts := read_amounts(part, name, model), model.rewards):
            return [rows.rewards for rows in stages]
        return [amounts, *(np.zeros(rows.has_outcomes.shape) for rows in stages[1:])]

    if _are_weights(given):
        rewards = [_weighted_sum(rows, given) for rows in stages]
        model = _with_weighted_noise(model, given)
    elif is_dict(given):
        objective, sign = find_objective(given)
        added = {name: by_stage(part, repr(name)) for name, part in given.items()}
        rewards = [0.0 + sign * amounts for amounts in added[objective]]
    else:
        rewards = by_stage(given, "rewards")
    for k, rows in enumerate(stages):
        measures = rows.measures | {name: parts[k] for name, parts in added.items()}
        stages[k] = replace(rows, rewards=rewards[k], measures=measures)
    if stages[1:] or added or _has_repeats(stages[0]) or not np.isfinite(rewards[0]).all():
        return rebuilt(model, stages, model.terminal)
    # Otherwise the transitions stay valid and in order, so the new model shares them.
    stored, (expected, by_outcome, cancelled) = model.outcomes, expected_rewards(stages[0])
    error = 2 * cancelled * stored.row_error
    outcomes = replace(stored, rewards=expected, outcome_rewards=by_outcome, reward_error=error)
    return replace(model, outcomes=outcomes)


def _names_measures(index: Any, model: MDP) -> bool:
    """Whether a Series with this index holds weights of measures, rather than rewards by state."""
    names = {"reward", *model.measures}
    return any(x in names for x in index) and not all(x in model.state_labels for x in index)


def _weighted_sum(rows: Rows, weights: Mapping[Any, Any]) -> Array:
    """Return a weighted sum of measures. "reward" is the model's, unless it names a measure."""
    known = Measures({"reward": rows.rewards, **rows.measures})
    if not weights:
        raise ModelError(f"rewards names no measure: give a weight to some of {list(known)}")
    terms = []
    for name, weight in weights.items():
        if not (isinstance(weight, Real) and np.isfinite(float(weight))):
            raise ModelError(f"the weight of {name!r} must be a finite number, not {weight!r:.80}")
        with np.errstate(over="ignore"):
            terms.append(float(weight) * known.named(name))
    if len({term.ndim for term in terms}) > 1:
        terms = list(map(rows.each, terms))
    with np.errstate(over="ignore", invalid="ignore"):
        total: Array = np.add.reduce(terms)
        # A total within its rounding error of 0 is set to exactly 0. At discount 1, the error
        # would otherwise accumulate without bound.
        rounding = np.add.reduce(np.abs(terms)) * (len(terms) * UNIT_ROUNDOFF)
    return np.where(np.abs(total) < rounding, 0.0, total) + 0.0


def _with_weighted_noise(model: MDP, weights: Mapping[Any, Any]) -> MDP:
    """Give an estimate a bound on the standard deviation of a weighted sum of its measures."""
    if not isinstance(model, EstimatedMDP):
        return model
    known, total = {"reward": model._reward_noise, **model._measure_noise}, 0 * model.rewards
    for name, weight in weights.items():
        if (noise := known.get(name)) is not None:
            total += abs(float(weight)) * noise
    return replace(model, _reward_noise=total)


def _has_repeats(rows: Rows) -> bool:
    """Whether a row repeats a next state, so that new rewards may make two outcomes identical."""
    repeats = np.r_[False, rows.next_states[1:] == rows.next_states[:-1], False]
    repeats[rows.indptr] = False
    return bool(repeats.any())


def stage_rows(model: MDP) -> list[Rows]:
    """Return the outcomes of each of a model's stages, of which there is usually one."""
    stored = model.outcomes
    measures = stored.measures if isinstance(stored, StagedOutcomes) else [model.measures]
    return list(map(Rows.of, stored.stages, measures))


def rebuilt(model: MDP, stages: Sequence[Rows], terminal: Array) -> MDP:
    """Validate these rows, and return `model` with them in place of its own outcomes."""
    first = replace(stages[0], state_labels=model.state_labels, action_labels=model.action_labels)
    outcomes, measures = validate_stages([first, *stages[1:]], terminal)
    return replace(model, outcomes=outcomes, measures=measures)
