"""The same transitions with other rewards, or with more terminal states: see `MDP.replace`."""

from collections.abc import Mapping
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from mdp._utils.arrays import UNIT_ROUNDOFF, Array
from mdp.builders.arrays import read_amounts
from mdp.builders.rows import Rows
from mdp.builders.validation import checked_outcomes, expected_rewards
from mdp.errors import ModelError
from mdp.models.matching import is_dict, is_labelled
from mdp.models.measures import Measures, find_objective, objective_rewards
from mdp.models.model import MDP


def with_terminal(model: MDP, terminal: Array) -> MDP:
    """`model`, in which entering any of these states also ends the episode."""
    if not (terminal & ~model.terminal).any():
        return model
    return rebuilt(model, rows_of(model), terminal | model.terminal)


def with_rewards(model: MDP, given: Any) -> MDP:
    """`model` with the rewards that a name, weights, an array or named arrays stand for."""
    given = {given: 1.0} if isinstance(given, str) else given
    if is_labelled(given) and given.ndim == 1 and _names_measures(given.index, model):
        given = given.to_dict()
    stored, added = model.outcomes, {}
    if not is_dict(given):
        rewards = _read(model, "rewards", given)
    elif not given or any(isinstance(weight, Real) for weight in given.values()):
        rewards = _weighted(model, given)
    else:
        find_objective(given)
        added = {name: _read(model, repr(name), part) for name, part in given.items()}
        rewards = objective_rewards(added)
    rows = replace(rows_of(model), rewards=rewards.ravel(), per_outcome=rewards.ndim == 1)
    if added or _has_repeats(rows) or not np.isfinite(rewards).all():
        return rebuilt(model, replace(rows, measures={**rows.measures, **added}), model.terminal)
    expected, each, cancelled = expected_rewards(rows)
    error = 2 * cancelled * stored.row_error
    paid = replace(stored, rewards=expected, outcome_rewards=each, reward_error=error)
    return replace(model, outcomes=paid)


def _names_measures(index: Any, model: MDP) -> bool:
    """Whether a Series holds weights, and not a reward for each state."""
    names = {"reward", *model.measures}
    return any(x in names for x in index) and not all(x in model.state_labels for x in index)


def _read(model: MDP, name: str, given: Any) -> Array:
    """An array as a user gives it, made (S, A) or one amount for each outcome."""
    amounts = read_amounts(given, name, model)
    if amounts.ndim == 1:
        return amounts
    return _own(model) if np.array_equal(amounts, model.rewards) else amounts


def _own(model: MDP) -> Array:
    each = model.outcomes.outcome_rewards
    return model.rewards if each is None else each


def _weighted(model: MDP, weights: Mapping[Any, Any]) -> Array:
    """The sum of weight times measure. "reward" is the model's own, if no measure is so named."""
    known = Measures({"reward": _own(model), **model.measures.stored()})
    if not weights:
        raise ModelError(f"rewards names no measure: give a weight to some of {list(known)}")
    terms = []
    for name, weight in weights.items():
        if not (isinstance(weight, Real) and np.isfinite(float(weight))):
            raise ModelError(f"the weight of {name!r} must be a finite number, not {weight!r:.80}")
        with np.errstate(over="ignore"):
            terms.append(float(weight) * known.named(name))
    if len({term.ndim for term in terms}) > 1:
        counts = np.diff(model.outcomes.indptr)
        terms = [np.repeat(term, counts) if term.ndim == 2 else term for term in terms]
    with np.errstate(over="ignore", invalid="ignore"):
        total: Array = np.add.reduce(terms)
        # Amounts that cancel are worth 0. At discount 1, their rounding would add up for ever.
        noise = np.add.reduce(np.abs(terms)) * (len(terms) * UNIT_ROUNDOFF)
    return np.where(np.abs(total) < noise, 0.0, total) + 0.0


def rows_of(model: MDP) -> Rows:
    """The model's outcomes, in its own read-only arrays."""
    stored, rewards = model.outcomes, _own(model)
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
    """Whether some outcomes were kept apart only by their rewards, and may have to be merged."""
    repeats = np.r_[False, rows.next_states[1:] == rows.next_states[:-1], False]
    repeats[rows.indptr] = False
    return bool(repeats.any())


def rebuilt(model: MDP, rows: Rows, terminal: Array) -> MDP:
    """The model with these outcomes, checked, in place of its own."""
    outcomes, measures = checked_outcomes(rows, terminal)
    return replace(model, outcomes=outcomes, measures=measures)
