"""An agent's estimates of the value function and the Q values, in the order of a model's states.

An agent's own `values` and `q_values` take what it reads: indices, observations or features.
"""

from typing import Any

import numpy as np
from gymnasium.spaces import Box

from mdp._utils.arrays import Array
from mdp.models.model import MDP
from mdp.policies.conversion import inputs_of_policy


def q_values_by_state(agent: Any, model: MDP) -> Array:
    """Return an agent's (S, A) Q values, with -inf for the actions that are not available."""
    inputs, columns = _inputs(agent, model)
    q_values = np.zeros(model.available.shape)
    q_values[~model.terminal] = np.asarray(agent.q_values(inputs))[:, columns]
    return np.where(model.available, q_values, -np.inf)


def values_by_state(agent: Any, model: MDP) -> Array:
    """Return an agent's (S,) values, with 0 for the terminal states."""
    values = np.zeros(model.n_states)
    reads_states = inputs_of_policy(agent, model) is None
    if not reads_states and _has_q_value_for_each_action(agent):
        # An observation does not say which actions are available, so the maximum is taken here.
        values[~model.terminal] = q_values_by_state(agent, model)[~model.terminal].max(axis=1)
    else:
        values[~model.terminal] = agent.values(_inputs(agent, model)[0])
    return values


def positions_in(source: Any, model: MDP) -> tuple[Any, Any]:
    """Return the index in an agent or a result of each state and action, if the orders differ."""
    labels = getattr(getattr(source, "policy", source), "model_labels", None)
    if (positions := labels and labels.positions_of(model)) and min(map(np.min, positions)) < 0:
        raise ValueError(f"this {type(source).__name__} is of another model, with other states")
    return positions or (None, None)


def _has_q_value_for_each_action(agent: Any) -> bool:
    has_q_values = callable(getattr(agent, "q_values", None))
    return has_q_values and not isinstance(agent._resolved.action_space, Box)


def _inputs(agent: Any, model: MDP) -> tuple[Any, Any]:
    """Return what the agent reads in each non-terminal state, and its index of each action."""
    states = np.flatnonzero(~model.terminal)
    if (table := inputs_of_policy(agent, model)) is not None:
        return table[states], slice(None)
    rows, columns = positions_in(agent, model)
    return (states, slice(None)) if rows is None else (rows[states], columns)
