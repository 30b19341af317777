"""The effective horizon of a POMDP, which every bound of the search needs to be finite."""

import numpy as np
import scipy.sparse as sp

from mdp._utils.arrays import Array
from mdp.builders.periods import with_step_in_state
from mdp.errors import ModelError
from mdp.linalg.sparse_chain import component_labels
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from planners.exact.optimum import certified_optimum
from planners.exact.target import ErrorTarget

_MAX_DISCOUNT = 0.999999


def pomdp_to_search(pomdp: POMDP, horizon: int | None) -> tuple[POMDP, Array]:
    """The POMDP whose optimum is wanted, and each state's most expected discounted steps.

    It has the observations and actions of `pomdp`, so a controller for it suits both. Its first
    states are those of `pomdp`, at step 0.
    """
    model, sensor = pomdp.model, pomdp.sensor
    if not (pomdp.start * ~model.terminal).any():
        raise ModelError("this POMDP always starts in a terminal state, so it has no episodes")
    if horizon is not None:
        model = with_step_in_state(model, horizon)
        sensor = sensor and tuple(
            each[np.arange(model.n_states) % pomdp.n_states] for each in sensor
        )
        pomdp = POMDP(model, sensor, observation_labels=pomdp.observation_labels)
    elif model.discount <= _MAX_DISCOUNT:
        return pomdp, np.full(model.n_states, 1 / (1 - model.discount))
    else:
        pomdp = _ending_at_absorbing_states(pomdp)
        _require_bounded_episodes(model := pomdp.model)
    counting = model.replace(rewards=np.ones(model.available.shape))
    longest = certified_optimum(counting, ErrorTarget.of(counting, None))
    return pomdp, longest.values + longest.error_bounds


def _ending_at_absorbing_states(pomdp: POMDP) -> POMDP:
    """The same problem, in which a state with no reward and no way out is terminal."""
    model, outcomes = pomdp.model, pomdp.model.outcomes
    states = outcomes.pairs() // model.n_actions
    matters = (outcomes.successors != states) | (outcomes.each_reward() != 0)
    finished = np.bincount(states[matters], minlength=model.n_states) == 0
    return pomdp.replace(terminal=finished) if model.start[~finished].any() else pomdp


def _require_bounded_episodes(model: MDP) -> None:
    outcomes, size = model.outcomes, model.n_states + 1
    states = outcomes.pairs() // model.n_actions
    graph = sp.csr_array((outcomes.probabilities, (states, outcomes.successors)), (size, size))
    components = component_labels(graph)
    if (on_cycle := components[states] == components[outcomes.successors]).any():
        raise ModelError(
            f"this POMDP can return to state {model.state_labels[states[on_cycle.argmax()]]!r}, so "
            f"solving it needs a discount of at most {_MAX_DISCOUNT}, and this one's is "
            f"{model.discount}: without discounting, no method can bound the optimum in general. "
            "Pass horizon=, or lower it, as with pomdp.replace(discount=0.99)"
        )
