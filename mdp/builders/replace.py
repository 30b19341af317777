"""Changing a model's rewards or terminal states, for `MDP.replace`."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.builders.arrays import is_by_outcome, read_amounts
from mdp.builders.assemble import expected_rewards, validate_outcomes, validate_stages
from mdp.builders.estimated import EstimatedMDP
from mdp.builders.rows import Rows
from mdp.builders.stages import rows_of_stage
from mdp.errors import ModelError
from mdp.models.matching import depth, is_dict, is_labelled
from mdp.models.measures import Measures, find_objective, objective_rewards
from mdp.models.model import MDP
from mdp.models.stages import StagedOutcomes


def with_terminal(model: MDP, terminal: Array) -> MDP:
    """Return `model` with the states in the boolean mask `terminal` made terminal too."""
    if not (terminal & ~model.terminal).any():
        return model
    if isinstance(staged := model.outcomes, StagedOutcomes):
        stages = [rows_of_stage(staged, k) for k in range(len(staged.stages))]
        return _restaged(model, stages, terminal | model.terminal)
    unmasked = model._unmasked and with_terminal(model._without_mask, terminal).outcomes
    return replace(rebuilt(model, rows_of(model), terminal | model.terminal), _unmasked=unmasked)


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
    elif _covers_masked_actions(given, model._without_mask):
        unmasked = _with_rewards(model._without_mask, given).outcomes
    return replace(changed, _unmasked=unmasked)


def _covers_masked_actions(given: Any, unmasked: MDP) -> bool:
    """Whether new rewards, as weights or by state, also say what a masked action's reward is.

    An array by action does not: if it was computed from `model.rewards`, that held 0 for them.
    """
    if is_dict(given):
        return any(isinstance(weight, Real) for weight in given.values())
    return depth(given) <= 1


def _with_rewards(model: MDP, given: Any) -> MDP:
    if isinstance(staged := model.outcomes, StagedOutcomes):
        if not any(
            is_by_outcome(x, model) for x in (given.values() if is_dict(given) else [given])
        ):
            return _with_stage_rewards(model, staged, given)
        model = model._multiplied_out
    stored, added = model.outcomes, {}
    if not is_dict(given):
        rewards = _read_rewards(model, "rewards", given)
    elif _are_weights(given):
        rewards, model = _weighted_sum(rows_of(model), given), _with_weighted_noise(model, given)
    else:
        find_objective(given)
        added = {name: _read_rewards(model, repr(name), part) for name, part in given.items()}
        rewards = objective_rewards(added)
    rows = replace(rows_of(model), rewards=rewards.ravel(), per_outcome=rewards.ndim == 1)
    if added or _has_repeats(rows) or not np.isfinite(rewards).all():
        return rebuilt(model, replace(rows, measures={**rows.measures, **added}), model.terminal)
    expected, by_outcome, cancelled = expected_rewards(rows)
    error = 2 * cancelled * stored.row_error
    outcomes = replace(stored, rewards=expected, outcome_rewards=by_outcome, reward_error=error)
    return replace(model, outcomes=outcomes)


def _with_stage_rewards(model: MDP, staged: StagedOutcomes, given: Any) -> MDP:
    """`with_rewards` for a model in stages. An array's amounts are given in the first stage."""
    stages = [rows_of_stage(staged, k) for k in range(len(staged.stages))]

    def by_stage(name: str, part: Any) -> list[Array]:
        if np.array_equal(amounts := read_amounts(part, name, model), model.rewards):
            return list(map(_rewards_of, stages))
        return [amounts, *(np.zeros(rows.available.shape) for rows in stages[1:])]

    added = {}
    if not is_dict(given):
        rewards = by_stage("rewards", given)
    elif _are_weights(given):
        rewards = [_weighted_sum(rows, given) for rows in stages]
    else:
        objective, sign = find_objective(given)
        added = {name: by_stage(repr(name), part) for name, part in given.items()}
        rewards = [0.0 + sign * amounts for amounts in added[objective]]
    for k, amounts in enumerate(rewards):
        measures = stages[k].measures | {name: parts[k] for name, parts in added.items()}
        changes = {"rewards": amounts.ravel(), "per_outcome": amounts.ndim == 1}
        stages[k] = replace(stages[k], measures=measures, **changes)  # type: ignore[arg-type]
    return _restaged(model, stages, model.terminal)


def _restaged(model: MDP, stages: list[Rows], terminal: Array) -> MDP:
    stages[0] = replace(
        stages[0], state_labels=model.state_labels, action_labels=model.action_labels
    )
    outcomes, measures = validate_stages(stages, terminal)
    return replace(model, outcomes=outcomes, measures=measures)


def _are_weights(given: Mapping[Any, Any]) -> bool:
    return not given or any(isinstance(weight, Real) for weight in given.values())


def _rewards_of(rows: Rows) -> Array:
    return rows.rewards if rows.per_outcome else rows.rewards.reshape(rows.available.shape)


def _names_measures(index: Any, model: MDP) -> bool:
    """Whether a Series with this index holds weights of measures, rather than rewards by state."""
    names = {"reward", *model.measures}
    return any(x in names for x in index) and not all(x in model.state_labels for x in index)


def _read_rewards(model: MDP, name: str, given: Any) -> Array:
    """Read a user's array as (S, A), or as one amount for each outcome.

    The model's own expected rewards stand for its rewards by outcome, so that those are kept.
    """
    amounts = read_amounts(given, name, model)
    if amounts.ndim == 1:
        return amounts
    return _stored_rewards(model) if np.array_equal(amounts, model.rewards) else amounts


def _stored_rewards(model: MDP) -> Array:
    """Return the rewards by outcome if they vary within a pair, and otherwise (S, A)."""
    by_outcome = model.outcomes.outcome_rewards
    return model.rewards if by_outcome is None else by_outcome


def _weighted_sum(rows: Rows, weights: Mapping[Any, Any]) -> Array:
    """Return a weighted sum of measures. "reward" is the model's, unless it names a measure."""
    known = Measures({"reward": _rewards_of(rows), **rows.measures})
    if not weights:
        raise ModelError(f"rewards names no measure: give a weight to some of {list(known)}")
    terms = []
    for name, weight in weights.items():
        if not (isinstance(weight, Real) and np.isfinite(float(weight))):
            raise ModelError(f"the weight of {name!r} must be a finite number, not {weight!r:.80}")
        with np.errstate(over="ignore"):
            terms.append(float(weight) * known.named(name))
    if len({term.ndim for term in terms}) > 1:
        counts = np.diff(rows.indptr)
        terms = [np.repeat(term, counts) if term.ndim == 2 else term for term in terms]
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


def rows_of(model: MDP) -> Rows:
    """Return a model's outcomes as `Rows`, which share its read-only arrays."""
    stored, rewards = model.outcomes, _stored_rewards(model)
    return Rows(
        model.state_labels,
        model.action_labels,
        model.available,
        stored.indptr,
        stored.next_states(),
        stored.probabilities,
        rewards.ravel(),
        rewards.ndim == 1,
        stored.terminated(),
        model.measures.stored(),
    )


def _has_repeats(rows: Rows) -> bool:
    """Whether a row repeats a next state, so that new rewards may make two outcomes identical."""
    repeats = np.r_[False, rows.next_states[1:] == rows.next_states[:-1], False]
    repeats[rows.indptr] = False
    return bool(repeats.any())


def rebuilt(model: MDP, rows: Rows, terminal: Array) -> MDP:
    """Validate `rows`, and return `model` with them in place of its own outcomes."""
    outcomes, measures = validate_outcomes(rows, terminal)
    return replace(model, outcomes=outcomes, measures=measures)
