"""Models over a finite horizon: one for each period, or one with the step in its state."""

from dataclasses import replace

import numpy as np

from mdp.builders.assemble import assemble_rows, check_size
from mdp.builders.rows import Rows
from mdp.errors import ModelError
from mdp.models.labels import Labels
from mdp.models.matching import match_labels
from mdp.models.measures import NO_MEASURES
from mdp.models.model import MDP
from mdp.models.outcomes import Outcomes


def in_order_of(first: MDP, model: MDP, period: int) -> MDP:
    """Return a later period's `model`, with its states and actions in the order of the `first`."""
    name = f"the model of period {period}"
    try:
        found_states = match_labels(model.state_labels, first.state_labels, name)
        found_actions = match_labels(model.action_labels, first.action_labels, name)
    except ModelError as error:
        raise ModelError(
            f"{str(error).rstrip('.')}. Every period needs the same states and actions: with "
            "from_function, give each the same action_labels and a start that lists all states"
        ) from None
    if found_states is None and found_actions is None:
        return model
    states = np.arange(model.n_states) if found_states is None else found_states.argsort()
    actions = np.arange(model.n_actions) if found_actions is None else found_actions.argsort()
    rows, labels = Rows.of(model.outcomes, NO_MEASURES), (first.state_labels, first.action_labels)
    pairs = rows.each(states[:, None] * model.n_actions + actions)
    rows = replace(rows.map_amounts(rows.each), next_states=states[rows.next_states])
    terminal = model.terminal[states.argsort()]
    return assemble_rows(rows.regrouped(pairs, *labels), discount=model.discount, terminal=terminal)


def with_step_in_state(model: MDP, horizon: int) -> MDP:
    """Return the model whose state `t * S + s` is s after t steps, and whose last step ends it."""
    own, n_states = model.outcomes, model.n_states * horizon
    check_size(n_states, model.n_actions, len(own) * horizon)
    steps = np.arange(horizon)[:, None]
    # A terminating outcome of the last step names a state of that step, as there is no later one.
    next_states = own.next_states() + model.n_states * np.minimum(steps + 1, horizon - 1)
    terminated = own.terminated() | (steps == horizon - 1)
    outcomes = Outcomes(
        n_states,
        model.n_actions,
        np.append(own.indptr[:-1] + len(own) * steps, len(own) * horizon),
        np.where(terminated, n_states, next_states).ravel(),
        np.tile(own.probabilities, horizon),
        np.tile(own.rewards, horizon),
        None if own.outcome_rewards is None else np.tile(own.outcome_rewards, horizon),
        next_states[terminated],
        own.row_error,
        own.reward_error,
    )
    table = model.observations
    return MDP(
        outcomes,
        model.discount,
        np.pad(model.start, (0, n_states - model.n_states)),
        Labels(range(n_states)),
        model.action_labels,
        observations=table and replace(table, numbers=np.tile(table.numbers, horizon)),
    )
