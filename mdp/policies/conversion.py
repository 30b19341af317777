"""`as_policy`: the one conversion from whatever a user gives as a policy.

It has two steps. `_read` turns arrays, frames and planners' results into a Policy or a decision
rule (a dict or a function). Then `_for_model`, `_for_pomdp` or `_for_env` fits that to the problem,
from what the policy declares, and wraps it in an `AdaptedPolicy` where the two differ.
"""

import copy
import operator
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from types import MethodType
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array, sparse_rows
from mdp._utils.checks import check_choice
from mdp._utils.spaces import same_structure
from mdp.envs.model_env import POMDPEnv
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import PolicyError
from mdp.linalg.sparse_chain import reachable_from
from mdp.models.game import Game
from mdp.models.grid_layout import layout_of_env
from mdp.models.labels import Labels
from mdp.models.matching import READS_A_SENSOR, ModelLabels, is_labelled
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.models.pomdp import POMDP
from mdp.models.sampling import node_offsets
from mdp.policies import functions, sb3
from mdp.policies.adapter import (
    ActionMap,
    AdaptedPolicy,
    ObservationMap,
    ObservationsToStates,
    StatesToObservations,
)
from mdp.policies.functions import DecisionRule, FunctionPolicy
from mdp.policies.policy import Context, Player, Policy
from mdp.policies.pomdp import MemorylessPolicy, POMDPPolicy, observations_as_states
from mdp.policies.query import is_table, policy_table
from mdp.policies.tabular import HAS_STEPS, TabularPolicy, has_frame_labels, match_frame_labels

# How many actions are compared to decide that a trained policy is deterministic.
_DETERMINISM_SAMPLES = 256


def as_policy(x: Any, problem: ProblemLike | Game, *, reads: str | None = None) -> Policy:
    """Return `x` as a Policy for `problem`. Everything that takes a policy calls this.

    `x` is one of these:

    - a Policy, or a planner's result;
    - an array, as for `TabularPolicy`;
    - a dict or a function from a state to an action, to a vector with each action's probability,
      or on an MDP to a dict of action to probability. They use labels on an MDP, and the env's own
      observations and actions on an env. A function that gives different answers for the same
      state is refused;
    - a Series from state to action, or a DataFrame: of probabilities by state and action, or with
      the columns that `to_frame` writes;
    - a Stable-Baselines3 model, which acts deterministically, with any masks and memory.

    On a model with `observations`, those are given to a function, and to any policy that was not
    made for a model's states. A policy that was trained on rows like a model's `features` is given
    the features. On a POMDP, a dict or a function takes the observations' labels, with None for
    the first step if nothing is observed before it. If they have no labels, it takes the env's
    observations.

    Args:
        reads: What `x` is to be given on a model: "labels", "indices", "observations" or
            "features". It is needed only where that is ambiguous.
    """
    problem = Problem.of(problem.model if isinstance(problem, Game) else problem)
    if reads is not None:
        check_choice("reads", reads, ("labels", "indices", "observations", "features"))
        if problem.model is None and problem.pomdp is None:
            raise ValueError("reads is for a model: on an env, a policy is given its observations")
    if isinstance(x, MethodType) and x.__name__ == "predict" and sb3.is_sb3_model(x.__self__):
        x = x.__self__
    if sb3.is_sb3_model(x):
        sb3.check_normalizer(x, problem)
        return _from_sb3(x, problem, reads)
    policy = _read(x, problem.model)
    if problem.model is not None:
        return _for_model(policy, problem.model, reads)
    if problem.pomdp is not None:
        return _for_pomdp(policy, problem, problem.pomdp, reads)
    return _for_env(policy, problem)


def for_scoring(x: Any, model: MDP) -> tuple[Policy, MDP]:
    """Return `as_policy(x, model)`, and the model on which to score it.

    That is `model`, unless its mask is only advice, as Taxi's is, and the policy may not follow it.
    """
    policy, unmasked = as_policy(x, model), model._without_mask
    if unmasked is model:
        return policy, model
    actions = spaces.Discrete(model.n_actions)
    advised = AdaptedPolicy(
        policy, ObservationMap(), ActionMap(actions, actions), available=model.available
    )
    advised.undefined_states = policy.undefined_states
    if is_table(policy) and not policy_table(advised, unmasked)[~model.available].any():
        return policy, model
    return advised, unmasked


# Step 1: read the user's object.


def _read(x: Any, model: MDP | None) -> Policy | DecisionRule:
    if not isinstance(x, Policy) and isinstance(getattr(x, "policy", None), Policy):
        x = x.policy
    if is_labelled(x):
        x = _from_pandas(x, model)
    if isinstance(x, np.ndarray | list | tuple):
        x = TabularPolicy(x)
    if isinstance(x, type | Player) or not (isinstance(x, Mapping) or callable(x)):
        raise PolicyError(
            f"{x!r} is not a policy: pass a Policy, an array, a dict, a function or a "
            "Stable-Baselines3 model"
        )
    return x


def _from_pandas(table: Any, model: MDP | None) -> Any:
    """Return a Series, or a DataFrame in long form, as a dict, and one in wide form as a table."""

    def has_action(actions: Any) -> Array:
        filled: Array = actions.notna().to_numpy()
        if model is not None and None in model.action_labels:
            return filled | np.array([action is None for action in actions], dtype=bool)
        return filled

    if table.ndim == 1:
        return table[has_action(table)].to_dict()
    if not {"state", "action"} <= set(table.columns):
        return TabularPolicy(table)
    rows = table[has_action(table["action"])]
    if "probability" not in rows and not rows["state"].duplicated().any():
        return dict(zip(rows["state"], rows["action"], strict=True))
    if "step" in rows and rows["step"].nunique() > 1:
        raise PolicyError(HAS_STEPS)
    if "probability" not in rows or rows.duplicated(["state", "action"]).any():
        raise PolicyError("this table repeats a state: give each action one row and a probability")
    distributions: dict[Any, dict[Any, float]] = {}
    columns = rows[["state", "action", "probability"]]
    for state, action, probability in columns.itertuples(index=False):
        distributions.setdefault(state, {})[action] = probability
    return distributions


def _from_sb3(trained: Any, problem: Problem, reads: str | None) -> Policy:
    if (model := problem.model) is not None:
        table = _requested_inputs(reads, model)
        if table is None:
            table = _inputs_in_space(sb3.training_space(trained), model, sb3.spaces_match)
        if table is not None:
            policy = sb3.sb3_policy(trained, table.space, table.action_space)
            return adapt_to_states(policy, model, table)
    return sb3.sb3_policy(trained, problem.observation_space, problem.action_space)


# Step 2: fit it to the problem.


def _for_model(policy: Policy | DecisionRule, model: MDP, reads: str | None) -> Policy:
    if not isinstance(policy, Policy):
        table = _requested_inputs(reads, model) if reads else _inputs_of_rule(policy, model)
        rule = policy if table is None else functions.rule_on_states(policy, model, table)
        return functions.tabulate(rule, model)
    if isinstance(policy, POMDPPolicy) and model.observations is None:
        raise PolicyError(READS_A_SENSOR)
    table = _requested_inputs(reads, model) if reads else inputs_of_policy(policy, model)
    if table is None or (reads == "indices" and isinstance(policy, TabularPolicy)):
        return _for_states(policy, model)
    if isinstance(policy, TabularPolicy):
        labels = policy.model_labels
        policy = _adapt_table_to_spaces(policy, table.space, table.action_space)
        if labels is not None:
            labels.check_moves(model.grid)
    return adapt_to_states(policy, model, table)


def _for_pomdp(
    policy: Policy | DecisionRule, problem: Problem, pomdp: POMDP, reads: str | None
) -> Policy:
    if isinstance(policy, Policy) and not has_frame_labels(policy):
        return _for_env(policy, problem)
    model = observations_as_states(pomdp)
    if isinstance(policy, Policy):
        policy = _for_states(policy, model)
    else:
        rule = functions.rule_on_observation_labels(policy, pomdp, reads)
        policy = functions.tabulate(rule, model)
    return MemorylessPolicy(pomdp, policy_table(policy, model))


def _for_env(policy: Policy | DecisionRule, problem: Problem) -> Policy:
    if not isinstance(policy, Policy):
        keys = policy if isinstance(policy, Mapping) else ()
        has_labels = not all(isinstance(key, int | np.integer) for key in keys)
        if has_labels and (model := problem.observed_model) is not None:
            return functions.tabulate(policy, model)
        return FunctionPolicy(policy, problem.action_space)

    core = problem.reference_env().unwrapped
    if isinstance(core, POMDPEnv) and problem.observation_space is core.observation_space:
        if isinstance(policy, POMDPPolicy):
            return policy._for_pomdp(core.pomdp)
        if not core.pomdp._observes_start:
            policy = _for_sensor(policy, core.pomdp)
    if (model := problem.observed_model) is not None:
        policy = _for_states(policy, model)
    labels = policy.model_labels
    if model is None and labels is not None and labels.observations is not None:
        return _adapt_to_observations(policy, labels, problem)
    if isinstance(policy, TabularPolicy):
        policy = _adapt_table_to_spaces(policy, problem.observation_space, problem.action_space)
        if labels is not None:
            labels.check_moves(layout_of_env(problem.reference_env()))
    return policy


def _for_states(policy: Policy, model: MDP) -> Policy:
    """Fit a policy that reads state indices to `model`."""
    matched = match_to_model(policy, model)
    if isinstance(policy, TabularPolicy) and isinstance(matched, TabularPolicy):
        matched._check_fits(model.n_states, model.n_actions)
        if model.observations is not None and matched.state_labels is None:
            return TabularPolicy(matched.table, model=model)
    return matched


def _for_sensor(policy: Policy, pomdp: POMDP) -> Policy:
    """Fit a policy to a sensor's observation indices. Refuse one that takes them for states."""
    if (labels := policy.model_labels) is None:
        return policy
    if not labels.sensed:
        raise PolicyError(
            f"this policy reads a model's states, {labels.states}, and a POMDP hides them. "
            "Evaluate it on pomdp.model, which is fully observable, or act on beliefs with "
            "qmdp(pomdp)"
        )
    return match_to_model(policy, observations_as_states(pomdp))


# What a policy reads on a model. Each function returns a table with an input for each state, or
# None if the policy reads the states themselves.


def _requested_inputs(reads: str | None, model: MDP) -> ObservationTable | None:
    if reads == "observations":
        if model.observations is None:
            raise PolicyError("this model has no observations: from_simulator builds one that has")
        return model.observations
    if reads == "features":
        return _feature_table(model)
    return _index_table(model) if reads == "indices" else None


def inputs_of_policy(policy: Policy, model: MDP) -> ObservationTable | None:
    """A policy that was made for a model reads states, unless those were the env's observations."""
    labels, table = policy.model_labels, model.observations
    if (labels is None or labels.sensed) and not isinstance(policy, TabularPolicy):
        space = policy.input_space
        return table if space is None else _inputs_in_space(space, model, same_structure)
    if table and labels and labels.observations is None and isinstance(table.space, spaces.Tuple):
        # Its states may be the env's observations, as those of `worlds.blackjack` are.
        states = np.flatnonzero(~model.terminal)
        if not all(model.state_labels[state] in labels.states for state in states):
            is_flat = all(isinstance(part, spaces.Discrete) for part in table.space)
            return table if is_flat and all(table[s] in labels.states for s in states) else None
    if table is None or not isinstance(table.space, spaces.Discrete):
        return None
    observations = range(int(table.space.start), int(table.space.start + table.space.n))
    if labels is None:
        assert isinstance(policy, TabularPolicy)
        fits_observations = len(policy.table) == len(observations)
        fits_states = len(policy.table) == model.n_states
    else:  # It may have been planned on the env's own transition table.
        fits_observations = labels.observations is None and labels.states == observations
        fits_states = labels.states == model.state_labels
    if fits_observations and fits_states:
        if not np.array_equal(table[:], model.state_labels if labels else observations):
            raise _ambiguous_inputs("labels" if labels else "indices")
        return None
    return table if fits_observations else None


def _inputs_of_rule(rule: DecisionRule, model: MDP) -> ObservationTable | None:
    """A function reads observations if the model has them. A dict's keys show what it reads."""
    table = model.observations
    nonterminal = np.flatnonzero(~model.terminal)
    if not isinstance(rule, Mapping):
        if table is not None or model.features is None:
            return table
        if functions.accepts(rule, model.state_labels[nonterminal[0]]):
            return None
        features = _feature_table(model)
        return features if functions.accepts(rule, features[nonterminal[0]]) else None
    if table is None or not isinstance(table.space, spaces.Discrete | spaces.Tuple):
        return None
    if not all(map(table.space.contains, rule)):
        return None
    if all(model.state_labels[state] in rule for state in nonterminal):
        if not all(table[state] in rule for state in nonterminal):
            return None
        if any(rule[model.state_labels[state]] != rule[table[state]] for state in nonterminal):
            raise _ambiguous_inputs("labels")
    return table


def _inputs_in_space(
    space: Space[Any], model: MDP, spaces_match: Callable[[Space[Any], Space[Any]], bool]
) -> ObservationTable | None:
    """Choose whichever of the observations, features, labels and indices lie in `space`."""
    if model.observations is not None and spaces_match(space, model.observations.space):
        return model.observations
    if model.features is not None and space.shape == model.features.shape[1:]:
        return _feature_table(model)
    if model.observations is None:
        return _label_table(space, model)
    if space == spaces.Discrete(model.n_states):
        return _index_table(model)
    raise PolicyError(
        f"this policy was trained on the observation_space {space}, and the model shows "
        f"{model.observations.space}. Build the model from the env with the same wrappers"
    )


def _feature_table(model: MDP) -> ObservationTable:
    if model.features is None:
        raise PolicyError("this model has no features")
    return ObservationTable.of_rows(model.features, model._action_space)


def _label_table(space: Space[Any], model: MDP) -> ObservationTable | None:
    """The states' labels as observations, for a space of tuples of integers, as Blackjack's is."""
    if not isinstance(space, spaces.Tuple | spaces.MultiDiscrete):
        return None
    # A state that offers no choice of action need not have a label that is an observation.
    has_choice = model.available.sum(axis=1) > 1
    placeholder = model.state_labels[int(has_choice.argmax())]
    labels = [x if has_choice[s] else placeholder for s, x in enumerate(model.state_labels)]
    for label in labels:
        if not (isinstance(label, tuple) and space.contains(label)):
            raise PolicyError(
                f"this policy was trained on the observation_space {space}, and the model's "
                f"state {label!r} is not in it. Build the model from the env, with from_simulator"
            )
    return ObservationTable.of(space, model._action_space, labels)


def _index_table(model: MDP) -> ObservationTable:
    states, actions = np.arange(model.n_states), spaces.Discrete(model.n_actions)
    return ObservationTable(spaces.Discrete(model.n_states), actions, states, states)


def _ambiguous_inputs(alternative: str) -> PolicyError:
    return PolicyError(
        f"this policy could read the states' {alternative} or the env's observations, and in this "
        f'model those differ. Say which, with as_policy(policy, model, reads="{alternative}") or '
        'reads="observations"'
    )


# The four uses of the wrapper.


def adapt_to_states(policy: Policy, model: MDP, table: ObservationTable) -> AdaptedPolicy:
    """Adapt a policy that reads `table`'s observations to the state indices of `model`."""
    adapted = AdaptedPolicy(
        policy,
        StatesToObservations(table),
        ActionMap(table.action_space, spaces.Discrete(model.n_actions)),
        model_labels=ModelLabels.of(model),
        available=model.available,
    )
    # A trained policy whose actions have several parts gives no probabilities. It can still be
    # evaluated exactly if it repeats its actions and draws no random numbers.
    has_parts = not isinstance(table.action_space, spaces.Discrete)
    is_trained = has_parts and policy.input_space is not None
    if is_trained and not (policy.has_probabilities or policy.has_memory):
        states = np.resize(np.flatnonzero(~model.terminal), _DETERMINISM_SAMPLES)
        rng = np.random.default_rng(0)
        before = rng.bit_generator.state
        first, second = (adapted.act(states, Context(rng, step=0)) for _ in range(2))
        drew_nothing = rng.bit_generator.state == before
        adapted.is_deterministic = drew_nothing and np.array_equal(first, second)
    return adapted


def _adapt_to_observations(policy: Policy, labels: ModelLabels, problem: Problem) -> AdaptedPolicy:
    """Adapt a policy over a model's states to the env that the model was built from."""
    table = labels.observations
    assert table is not None
    observations, actions = problem.observation_space, problem.action_space
    if not same_structure(table.space, observations) or table.action_space != actions:
        raise PolicyError(
            f"this policy's model is of an env with observations {table.space} and actions "
            f"{table.action_space}, and this env has {observations} and {actions}. Run it in the "
            "env that the model was built from, with the same wrappers"
        )
    if policy.has_memory:
        raise PolicyError(
            "this policy has memory of a model's states, which the env does not show. Evaluate it "
            "on the model, which is fully observable"
        )
    action_map = ActionMap(spaces.Discrete(len(labels.actions)), actions)
    return AdaptedPolicy(policy, ObservationsToStates(labels), action_map, input_space=table.space)


def _adapt_table_to_spaces(
    policy: TabularPolicy, observations: Space[Any], actions: Space[Any]
) -> AdaptedPolicy:
    """Adapt a table to an env's Discrete spaces, which may start at any number.

    A table with labels can also look up Tuple observations.
    """
    by_label = isinstance(observations, spaces.Tuple) and policy.state_labels is not None
    if not isinstance(actions, spaces.Discrete) or not (
        by_label or isinstance(observations, spaces.Discrete)
    ):
        raise PolicyError(
            f"a table cannot play on observations {observations} and actions {actions}. For a "
            "discretised problem, use grid.policy(...)"
        )
    n_actions = int(actions.n)
    policy._check_fits(int(getattr(observations, "n", len(policy.table))), n_actions)
    if policy.n_actions < n_actions:  # It never takes the last actions, so it did not count them.
        policy = copy.copy(policy)
        policy.action_labels = Labels(range(n_actions), "action")
    start = int(getattr(observations, "start", 0))
    observation_map = ObservationMap(partial(operator.add, -start) if start else None)
    return AdaptedPolicy(policy, observation_map, ActionMap(spaces.Discrete(n_actions), actions))


def match_to_model(policy: Policy, model: MDP) -> Policy:
    """Adapt a policy to a model that has its labels in another order, or more or fewer of them.

    A TabularPolicy stays a TabularPolicy. A policy may lack an action for some states, provided
    that it cannot reach them from the start: see `Policy.undefined_states`.
    """
    if isinstance(policy, TabularPolicy):
        policy = match_frame_labels(policy, model)
    if (labels := policy.model_labels) is None:
        return policy
    positions = labels.positions_of(model)
    # A table may lack actions even if its labels agree, because a model that is estimated from a
    # log treats a state that was never left as terminal.
    has_action = policy._has_action() if isinstance(policy, TabularPolicy) else None
    if positions is None and (has_action is None or (has_action | model.terminal).all()):
        return policy
    rows, columns = positions or (np.arange(model.n_states), np.arange(model.n_actions))
    if has_action is not None:
        rows = np.where(has_action[rows], rows, -1)
    unknown = (rows < 0) & ~model.terminal

    own_actions, actions = spaces.Discrete(len(labels.actions)), spaces.Discrete(model.n_actions)
    model_labels = ModelLabels.of(model)
    adapted = AdaptedPolicy(
        policy,
        ObservationMap(rows.__getitem__),
        ActionMap(own_actions, actions, columns, (labels.actions, model.action_labels)),
        model_labels=model_labels and replace(model_labels, sensed=labels.sensed),
        available=model.available,
    )
    if not unknown.any() and not isinstance(policy, TabularPolicy):
        return adapted
    if not is_table(policy):
        raise _no_action(model, unknown)
    is_action_table = isinstance(policy, TabularPolicy) and policy.table.ndim == 1
    return _tabulate_partial(adapted, model, unknown, is_action_table)


def _tabulate_partial(policy: Policy, model: MDP, unknown: Array, as_actions: bool) -> Policy:
    """Return the table of a policy that has no action for the states in the mask `unknown`."""
    unmasked = model._without_mask
    table = policy_table(policy, unmasked, states=np.flatnonzero(~unknown & ~model.terminal))
    undefined = None
    if unknown.any():
        # A placeholder keeps the table valid. No value that depends on it is reported.
        table[unknown, model.available[unknown].argmax(axis=1)] = 1
        graph = _transition_graph(table, unmasked)
        undefined = _reached(graph.T, unknown)
        if (undefined & (model.start > 0)).any():
            raise _no_action(model, unknown & _reached(graph, model.start > 0))
    if as_actions:
        table = np.where(model.terminal, -1, table.argmax(axis=1))
    tabulated = TabularPolicy(table, model=model)
    tabulated.undefined_states = undefined
    return tabulated


def reachable_states(table: Array, model: MDP) -> Array:
    """Return the mask of the states that a policy's (S, A) table can reach from the start."""
    return _reached(_transition_graph(table, model), model.start > 0)


def _transition_graph(table: Array, model: MDP) -> Any:
    """Return the policy's graph on the states and any post-decision states, without its endings."""
    outcomes = model.outcomes.unrolled
    taken = np.pad(table.ravel() > 0, (0, outcomes.rewards.size - table.size), constant_values=True)
    possible = np.repeat(taken, outcomes.counts) & ~outcomes.terminated()
    indptr = np.r_[0, possible.cumsum()][node_offsets(model)].astype(np.uint32)
    successors = outcomes.successors[possible]
    return sparse_rows(indptr, successors, possible[possible], outcomes.n_states)


def _reached(graph: Any, states: Array) -> Array:
    """Return the mask of the states that can be reached from those in the mask `states`."""
    return reachable_from(graph, np.pad(states, (0, graph.shape[0] - states.size)))[: states.size]


def _no_action(model: MDP, states: Array) -> PolicyError:
    return PolicyError(
        f"this policy gives no action for state {model.state_labels[states.argmax()]!r}, which it "
        "can reach in this model. In the model that it was made for, that is missing or terminal"
    )
