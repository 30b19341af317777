"""What a policy is given on a model: observations or features, or else indices or labels.

Each function returns the table that the policy reads, or None if it goes by the states.
"""

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.spaces import same_structure
from mdp.errors import PolicyError
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.policies.policy import Policy
from mdp.policies.tabular import TabularPolicy


def table_named(reads: str | None, model: MDP) -> ObservationTable | None:
    """What the user asked for."""
    if reads == "observations" and model.observations is None:
        raise PolicyError("this model has no observations: from_simulator builds one that has")
    if reads in ("features", "indices"):
        return features_table(model) if reads == "features" else index_table(model)
    return model.observations if reads == "observations" else None


def table_for_policy(policy: Policy, model: MDP) -> ObservationTable | None:
    """A policy that knows a model's states goes by them, unless they are the env's observations."""
    names, table = policy._learned_on, model.observations
    if (names is None or names.sensed) and not isinstance(policy, TabularPolicy):
        if table is None and model.features is None:
            return None
        return table if policy._reads is None else table_for(policy._reads, model)
    if table is None or not isinstance(table.space, spaces.Discrete):
        return None
    shown = range(int(table.space.start), int(table.space.start + table.space.n))
    if names is None:
        rows = len(getattr(policy, "table", ()))
        by_observation, by_state = rows == len(shown), rows == model.n_states
    else:  # As one that was made for the env's own table is.
        by_observation = names.observations is None and names.states == shown
        by_state = names.states == model.state_labels
    if by_observation and by_state:
        states = model.state_labels if names else shown
        if not np.array_equal(table[:], states):
            raise _ambiguous("labels" if names else "indices")
        return None
    return table if by_observation else None


def table_for_rule(rule: Any, model: MDP) -> ObservationTable | None:
    """A function reads observations if there are any. A dict is known by its keys."""
    table, first = model.observations, int(model.terminal.argmin())
    if not isinstance(rule, Mapping):
        if table is not None or model.features is None or _takes(rule, model.state_labels[first]):
            return table
        features = features_table(model)
        return features if _takes(rule, features[first]) else None
    if table is None or not isinstance(table.space, spaces.Discrete | spaces.Tuple):
        return None
    if not all(map(table.space.contains, rule)):
        return None
    acting = np.flatnonzero(~model.terminal)
    if all(model.state_labels[s] in rule for s in acting):
        if not all(table[s] in rule for s in acting):
            return None
        if any(rule[model.state_labels[s]] != rule[table[s]] for s in acting):
            raise _ambiguous("labels")
    return table


def features_table(model: MDP) -> ObservationTable:
    """The model's features, as an env would show them."""
    if model.features is None:
        raise PolicyError("this model has no features")
    return ObservationTable.of_rows(model.features, model._action_space)


def table_for(space: Space[Any], model: MDP, fits: Any = same_structure) -> ObservationTable | None:
    """What a policy trained on `space` reads of the model; None if there are only indices."""
    if model.observations is not None and fits(space, model.observations.space):
        return model.observations
    if model.features is not None and space.shape == model.features.shape[1:]:
        return features_table(model)
    if model.observations is None:
        return None
    if space == spaces.Discrete(model.n_states):
        return index_table(model)
    raise PolicyError(
        f"this policy was trained on the observation_space {space}, and the model shows "
        f"{model.observations.space}. Build the model from the env with the same wrappers"
    )


def index_table(model: MDP) -> ObservationTable:
    """The table in which each state shows its index."""
    states, actions = np.arange(model.n_states), spaces.Discrete(model.n_actions)
    return ObservationTable(spaces.Discrete(model.n_states), actions, states, states)


def _takes(function: Any, argument: Any) -> bool:
    try:
        function(argument)
    except Exception:  # If it takes neither, it is asked again, and raises then.
        return False
    return True


def _ambiguous(other: str) -> PolicyError:
    return PolicyError(
        f"this policy could go by the states' {other} or by the env's observations, and in this "
        f'model those differ. Say which, with as_policy(policy, model, reads="{other}") or '
        'reads="observations"'
    )
