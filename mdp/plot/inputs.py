"""Converts what users pass to a plot (arrays, policies, agents and results) to plain arrays."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any, cast

import numpy as np

from mdp._utils.arrays import Array
from mdp.models.labels import Labels
from mdp.models.matching import by_label, is_labelled
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.plot.layouts import grid_of
from mdp.policies.conversion import as_policy
from mdp.policies.policy import Policy, one_hot
from mdp.policies.pomdp import observations_as_states
from mdp.policies.query import PolicyQuery, policy_table
from mdp.training.agent import Agent
from mdp.training.estimates import positions_in, q_values_by_state, values_by_state
from mdp.training.exploration import aligned_visits

# Ties are drawn only if the error bound is at most this fraction of the largest value.
_MAX_RELATIVE_ERROR = 1e-4


def check_model(model: object) -> None:
    if not isinstance(model, MDP):
        raise TypeError(
            f"model must be an MDP, not {type(model).__name__}. For a Gymnasium env, pass "
            "from_gymnasium(env, discount=...), and for a Discretization, a Game or a POMDP its "
            ".model"
        )


def model_to_plot(source: Any, problem: MDP | POMDP) -> MDP:
    """Return the model on whose states to draw `source`.

    An agent that learned on a POMDP does not see the states, so it is drawn on the observations.
    """
    labels = getattr(source, "model_labels", None)
    if isinstance(problem, POMDP) and labels is not None and labels.sensed:
        if source.has_memory:
            raise ValueError("this policy has memory, so an observation does not fix its action")
        model = observations_as_states(problem)
        return replace(model, state_labels=Labels(model.state_labels, "observation"))
    check_model(problem)
    return cast(MDP, problem)


def numbers_of(source: Any, field: str, model: MDP) -> Array:
    """Return `source.field`, or else `source` itself, as an array in the model's order."""
    check_model(model)
    shape = model.available.shape if field == "q_values" else (model.n_states,)
    advice = f"pass an array of shape {shape}, or a result whose .{field} is one"
    if is_labelled(source) or isinstance(source, Mapping):
        axes = (model.state_labels, model.action_labels)[: len(shape)]
        source = by_label(source, f"the {field}", *axes, fill=np.nan)
    if isinstance(source, Agent) and callable(getattr(source, field, None)):
        return (q_values_by_state if field == "q_values" else values_by_state)(source, model)
    rows, columns = positions_in(source, model)
    try:
        numbers = np.asarray(getattr(source, field, source), dtype=float)
    except (TypeError, ValueError):
        raise TypeError(f"cannot plot this {type(source).__name__}: {advice}") from None
    if numbers.shape != shape:
        raise ValueError(f"cannot plot the shape {numbers.shape} on this model: {advice}")
    if rows is None:
        return numbers
    return numbers[rows] if numbers.ndim == 1 else numbers[np.ix_(rows, columns)]


def history_of(result: Any) -> Sequence[Any]:
    """Return the recorded iterates of a result or an agent."""
    history = getattr(result, "history", result)
    if not isinstance(history, Sequence) or not history or not hasattr(history[0], "values"):
        caller = "learn" if isinstance(result, Agent) else "the planner"
        raise ValueError(f"there are no iterations to plot: call {caller} with record=True")
    return history


def action_weights(source: Any, model: MDP, step: int = 0) -> Array:
    """Return the (S, A) weight to draw each action with: its probability, or 1 if it is optimal."""
    check_model(model)
    table = _probabilities(as_policy(source, model), model, step)
    # An agent's action in a state that it never visited is arbitrary, so it is not drawn.
    if (visits := aligned_visits(source, model)) is not None:
        table = table * visits.any(axis=1, keepdims=True)
    ties: Any = getattr(source, "optimal_actions", None)
    has_ties = ties is not None and np.shape(ties) == table.shape
    if not (has_ties and _ties_are_informative(source, source.model)):
        return table
    if (positions := positions_in(source, model))[0] is not None:
        ties = ties[np.ix_(*positions)]
    # The solution's own action gets slightly more weight, for plots that can show only one.
    return ties + 1e-6 * table


def _ties_are_informative(solution: Any, model: MDP) -> bool:
    """Whether a solution's set of optimal actions is informative enough to draw.

    It is not if a loose error bound ties all actions. Nor is it on an undiscounted grid with
    zero-reward steps, where even a move into a wall is optimal.
    """
    finite = np.abs(solution.values[np.isfinite(solution.values)])
    if not solution.error_bound <= _MAX_RELATIVE_ERROR * max(1, finite.max(initial=0)):
        return False
    has_zero_rewards = (model.rewards[solution.optimal_actions] == 0).any()
    return not (model.discount == 1 and has_zero_rewards and grid_of(model) is not None)


def _probabilities(policy: Policy, model: MDP, step: int) -> Array:
    """Return the policy's (S, A) probabilities, or one sampled action a state if it has none."""
    if policy.has_probabilities:
        return policy_table(policy, model, step)
    nonterminal, actions = np.flatnonzero(~model.terminal), np.full(model.n_states, -1)
    query = PolicyQuery.on_model(policy, model, nonterminal, np.random.default_rng(0), step)
    actions[nonterminal] = query.actions()
    return one_hot(actions, model.n_actions)


def most_probable_path(weights: Array, model: MDP) -> Array:
    """Follow the most probable start, action and outcome, until a terminal or repeated state."""
    outcomes, next_states = model.outcomes, model.outcomes.next_states()
    route, state = dict[int, None](), int(model.start.argmax())
    while state not in route:
        route[state] = None
        pair = state * model.n_actions + weights[state].argmax()
        first, stop = outcomes.indptr[pair : pair + 2]
        if stop > first:
            state = int(next_states[first + outcomes.probabilities[first:stop].argmax()])
    return np.array(list(route))
