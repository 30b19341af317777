"""Rules without memory on a POMDP, whose observations stand where a model's states would."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.spaces import batch_row
from mdp.builders.assemble import assemble
from mdp.errors import ModelError, PolicyError
from mdp.models.matching import are_indices
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP, label_or_index
from mdp.models.sensors import entered_by
from mdp.policies.alignment import in_order_of
from mdp.policies.policy import Policy


def observations_as_states(pomdp: POMDP) -> MDP:
    """A model with a state for each observation, and a last one, None, for having seen nothing.

    One that is never seen while an episode goes on is terminal, so a policy may leave it out.
    """
    live = np.zeros(pomdp.n_observations + 1, bool)
    live[pomdp._initial_observations[pomdp._read_belief(pomdp.start) > 0]] = True
    for action, entered in enumerate(entered_by(pomdp.model)):
        live[:-1] |= entered @ pomdp._matrix(action) > 0
    seen, actions = np.nonzero(pomdp._available_actions & live[:, None])
    labels = [*pomdp.observation_labels, None], pomdp.model.action_labels
    return assemble(
        *(seen, actions, seen, np.ones(seen.size), np.zeros(seen.size)),
        state_labels=labels[0],
        action_labels=labels[1],
        discount=0.0,
        terminal=~live,
    )


def by_observation_label(rule: Any, pomdp: POMDP, reads: str | None) -> Callable[[Any], Any]:
    """A dict or a function, as a function from an observation's label to an action's."""
    labels, actions = pomdp.observation_labels, pomdp.model.action_labels
    shown = pomdp._observation_space
    as_shown = reads != "labels" if reads else are_indices(labels)
    if isinstance(shown, spaces.Discrete) and pomdp._observes_start and not reads:
        as_shown = False  # Unless it was given names, each observation is its own label.
    try:
        known = (
            {pomdp._observation_index(key): x for key, x in rule.items()}
            if isinstance(rule, Mapping)
            else {}
        )
    except ModelError as error:
        raise PolicyError(f"this policy does not fit the POMDP: {error}") from None

    def named(action: Any) -> Any:
        action = (
            tuple(np.ravel(action).tolist()) if isinstance(action, np.ndarray | list) else action
        )
        return actions[label_or_index(actions, action)]

    def choose(label: Any) -> Any:
        seen = pomdp.n_observations if label is None else labels.index(label)
        if isinstance(rule, Mapping) and seen not in known:
            why = ", which stands for the first step, when nothing has been seen" * (label is None)
            raise PolicyError(f"this policy gives no action for the observation {label!r}{why}")
        given = batch_row(pomdp._env_observations(np.array([seen])), 0) if as_shown else label
        try:
            answer = known[seen] if isinstance(rule, Mapping) else rule(given)
        except Exception as error:
            error.add_note(
                f"The policy was given {given!r:.80}. Choose between labels and what the env shows "
                'with as_policy(policy, pomdp, reads="labels") or reads="observations".'
            )
            raise
        try:
            if isinstance(answer, Mapping):
                return {named(action): chance for action, chance in answer.items()}
            return named(answer)
        except ModelError as error:
            raise PolicyError(f"on seeing {label!r}: {error}") from None

    return choose


def for_sensor(policy: Policy, pomdp: POMDP) -> Policy:
    """`policy`, in this sensor's numbers. One that would take them for states is refused."""
    if (names := policy._learned_on) is None:
        return policy
    if not names.sensed:
        raise PolicyError(
            f"this policy goes by a model's states, {names.states}, and a POMDP hides them. Score "
            "it on pomdp.model, where it has full sight, or act on beliefs with qmdp(pomdp)"
        )
    return in_order_of(policy, observations_as_states(pomdp))
