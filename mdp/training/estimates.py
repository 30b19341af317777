"""An agent's estimates of the value function and the Q values, in the order of a model's states.

An agent's own `values` and `q_values` take what it reads: indices, observations or features.
"""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.keywords import options_of
from mdp.models.model import MDP
from mdp.policies.conversion import inputs_of_policy


def q_values_by_state(agent: Any, model: MDP, states: Array | None = None) -> Array:
    """Return an agent's Q values in `states`, by default all, with -inf for unavailable actions."""
    if not _has_q_value_for_each_action(agent):
        raise TypeError(f"{type(agent).__name__} has no q_values that can be looked up by label")
    states = np.arange(model.n_states) if states is None else states
    q_values, nonterminal = np.zeros((len(states), model.n_actions)), ~model.terminal[states]
    if nonterminal.any():
        inputs, columns = _inputs(agent, model, states[nonterminal])
        q_values[nonterminal] = np.asarray(agent.q_values(inputs))[:, columns]
    return np.where(model.available[states], q_values, -np.inf)


def values_by_state(agent: Any, model: MDP, states: Array | None = None) -> Array:
    """Return an agent's values of `states`, by default all, with 0 for the terminal ones."""
    if not callable(getattr(agent, "values", None)):
        raise TypeError(f"{type(agent).__name__} has no values that can be looked up by label")
    states = np.arange(model.n_states) if states is None else states
    values, nonterminal = np.zeros(len(states)), ~model.terminal[states]
    if inputs_of_policy(agent, model) is not None and _has_q_value_for_each_action(agent):
        # An observation does not say which actions are available, so the maximum is taken here.
        values[nonterminal] = q_values_by_state(agent, model, states[nonterminal]).max(axis=1)
    elif nonterminal.any():
        values[nonterminal] = agent.values(_inputs(agent, model, states[nonterminal])[0])
    return values


def positions_in(source: Any, model: MDP) -> tuple[Any, Any]:
    """Return the index in an agent or a result of each state and action, if the orders differ."""
    labels = getattr(getattr(source, "policy", source), "model_labels", None)
    if (positions := labels and labels.positions_of(model)) and min(map(np.min, positions)) < 0:
        raise ValueError(f"this {type(source).__name__} is of another model, with other states")
    return positions or (None, None)


def _has_q_value_for_each_action(agent: Any) -> bool:
    q_values = getattr(agent, "q_values", None)
    return callable(q_values) and "actions" not in options_of(q_values)


def _inputs(agent: Any, model: MDP, states: Array) -> tuple[Any, Any]:
    """Return what the agent reads in each of `states`, and its index of each action."""
    if (table := inputs_of_policy(agent, model)) is not None:
        return table[states], slice(None)
    rows, columns = positions_in(agent, model)
    return (states, slice(None)) if rows is None else (rows[states], columns)
