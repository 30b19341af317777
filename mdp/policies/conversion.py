"""Arrays, dicts, functions and Stable-Baselines3 models as policies."""

import dataclasses
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.spaces import batch_row, batch_size, to_numpy
from mdp.envs.model_env import POMDPEnv
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import ModelError, PolicyError
from mdp.models.game import Game
from mdp.models.grid_layout import layout_of_env
from mdp.models.labels import Labels
from mdp.models.matching import READS_A_SENSOR, is_labelled
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.models.pomdp import POMDP
from mdp.policies.alignment import in_order_of
from mdp.policies.inputs import table_for_policy, table_for_rule, table_named
from mdp.policies.policy import Context, Player, Policy
from mdp.policies.pomdp_policies import Observer, Reactive
from mdp.policies.query import policy_table
from mdp.policies.reactive import by_observation_label, for_sensor, observations_as_states
from mdp.policies.sb3 import Predictor
from mdp.policies.tabular import HAS_STEPS, TabularPolicy
from mdp.policies.wrappers import OnModel, in_env

# A fair coin passes for a fixed rule once in 2^64 tries.
_REPEATED_QUESTIONS = 64


def as_policy(x: Any, problem: ProblemLike | Game, *, reads: str | None = None) -> Policy:
    """Return `x` as a Policy for `problem`. Everything that takes a policy calls this.

    `x` is one of these:

    - a Policy, or a planner's result;
    - an array, as for `TabularPolicy`;
    - a dict or a function from a state to an action, or on an MDP to a dict of action to
      probability. They use labels on an MDP, and the env's own observations and actions on an env.
      A function that answers differently when asked twice is refused;
    - a Series from state to action, or a DataFrame: of probabilities by state and action, or with
      the columns that `to_frame` writes;
    - a Stable-Baselines3 model, which acts deterministically, with any masks and memory.

    On a model with `observations`, a function, and any policy that was not made for a model's
    states, is given those. One that was trained on rows like a model's `features` is given those.
    On a POMDP, a dict or a function goes by the observations' labels, with None for the first step
    if nothing is seen by then. Where they have no labels, it is given what the env shows.

    Args:
        reads: What `x` is to be given on a model: "labels", "indices", "observations" or
            "features". It is needed where that could be either of two things.
    """
    problem = Problem.of(problem.model if isinstance(problem, Game) else problem)
    model = problem.model
    if reads is not None:
        check_choice("reads", reads, ("labels", "indices", "observations", "features"))
        if model is None and problem.pomdp is None:
            raise ValueError("reads is for a model: on an env, a policy is given its observations")
    if hasattr(x, "predict") and hasattr(x, "action_space"):
        if model is None:
            return Predictor.of(x, problem)
        return Predictor.on(x, model, table_named(reads, model))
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
    if problem.pomdp is not None:
        return _on_pomdp(x, problem, problem.pomdp, reads)
    if isinstance(x, Observer) and model is not None and model.observations is None:
        raise PolicyError(READS_A_SENSOR)
    if not isinstance(x, Policy):
        x = x if isinstance(x, Mapping) else _plainly(x)
        if model is None:
            return _on_env(x, problem)
        table = table_named(reads, model) if reads else table_for_rule(x, model)
        return _on_model(x if table is None else _by_label(x, model, table), model)
    if model is None:
        return _in_env(x, problem)
    table = table_named(reads, model) if reads else table_for_policy(x, model)
    if table is None or (reads == "indices" and isinstance(x, TabularPolicy)):
        return _in_order(x, model)
    if isinstance(x, TabularPolicy):
        x = _TableOnEnv(x, Problem(dataclasses.replace(model, observations=table)))
    return OnModel(x, model, table)


def _on_pomdp(x: Any, problem: Problem, pomdp: POMDP, reads: str | None) -> Policy:
    if isinstance(x, Policy) and not (isinstance(x, TabularPolicy) and x._axes[0] is not None):
        return _in_env(x, problem)
    seen = observations_as_states(pomdp)
    if isinstance(x, Policy):
        return Reactive(pomdp, policy_table(_in_order(x, seen), seen))
    rule = by_observation_label(x if isinstance(x, Mapping) else _plainly(x), pomdp, reads)
    return Reactive(pomdp, policy_table(_on_model(rule, seen), seen))


def _in_order(policy: Policy, model: MDP) -> Policy:
    is_table = isinstance(policy, TabularPolicy)
    if is_table or policy._learned_on:
        policy = in_order_of(policy, model)
    if is_table and isinstance(policy, TabularPolicy):
        policy._check_fits(model.n_states, model.n_actions)
        if model.observations is not None and policy.state_labels is None:
            return TabularPolicy(policy.table, model=model)
    return policy


def _in_env(policy: Policy, problem: Problem) -> Policy:
    core = problem.for_reading().unwrapped
    if isinstance(core, POMDPEnv) and problem.observation_space is core.observation_space:
        if isinstance(policy, Observer):
            return policy._on(core.pomdp)
        if not core.pomdp._observes_start:
            policy = for_sensor(policy, core.pomdp)
    if (model := problem.shown_model) is not None:
        policy = _in_order(policy, model)
    elif (names := policy._learned_on) is not None and names.observations is not None:
        return in_env(policy, names, problem.observation_space, problem.action_space)
    return _TableOnEnv(policy, problem) if isinstance(policy, TabularPolicy) else policy


def _by_label(x: Any, model: MDP, table: ObservationTable) -> Callable[[Any], Any]:
    """A dict or a function of observations, as a function of labels."""
    rule = partial(_look_up, x) if isinstance(x, Mapping) else x

    def choose(label: Any) -> Any:
        observation = table[model.index(label)]
        try:
            action = rule(observation)
        except Exception as error:
            error.add_note(
                f"The policy was given the observation of state {label!r}. To give it labels, "
                'pass as_policy(policy, model, reads="labels").'
            )
            raise
        if isinstance(action, np.ndarray | list):
            several = table.action_space.shape or np.size(action) > 1
            action = tuple(np.ravel(action).tolist()) if several else np.ravel(action).item()
        return _action_label(action, model) if model.observations is None else action

    return choose


def _action_label(action: Any, model: MDP) -> Any:
    """A network gives an action's index, and a rule may give its label."""
    is_index = isinstance(action, int | np.integer) and 0 <= action < model.n_actions
    if is_index and model.action_labels.find(action) not in (None, action):
        raise PolicyError(
            f"the answer {action} is both an action's index and another's label. Subclass Policy, "
            "whose answers are indices"
        )
    return model.action_labels[action] if is_index else action


def _from_pandas(table: Any, model: MDP | None) -> Any:
    def given(actions: Any) -> Array:
        """Which rows have an action. None is one only in a model that has such a label."""
        filled: Array = actions.notna().to_numpy()
        if model is not None and None in model.action_labels:
            return filled | np.array([action is None for action in actions], dtype=bool)
        return filled

    if table.ndim == 1:
        return table[given(table)].to_dict()
    if not {"state", "action"} <= set(table.columns):
        return TabularPolicy(table)
    rows = table[given(table["action"])]
    if "probability" not in rows and not rows["state"].duplicated().any():
        return dict(zip(rows["state"], rows["action"], strict=True))
    if "step" in rows and rows["step"].nunique() > 1:
        raise PolicyError(HAS_STEPS)
    if "probability" not in rows or rows.duplicated(["state", "action"]).any():
        raise PolicyError("this table repeats a state: give each action one row and a probability")
    choices: dict[Any, dict[Any, float]] = {}
    for state, action, chance in rows[["state", "action", "probability"]].itertuples(index=False):
        choices.setdefault(state, {})[action] = chance
    return choices


def _plainly(function: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """`function`, with a tensor or a 0-d array that it answers turned into plain numbers."""

    def answer(state: Any) -> Any:
        try:
            action = to_numpy(function(state))
        except (AttributeError, RuntimeError, TypeError) as error:
            if not hasattr(function, "forward"):
                raise
            raise PolicyError(
                "a torch module takes tensors and gives scores, so wrap it, as in "
                "lambda x: module(torch.as_tensor(x, dtype=torch.float32)).argmax()"
            ) from error
        return action.item() if isinstance(action, np.ndarray) and not action.ndim else action

    return answer


def _on_model(x: Any, model: MDP) -> TabularPolicy:
    states = np.flatnonzero(~model.terminal)
    labels = [model.state_labels[state] for state in states]
    if isinstance(x, Mapping):
        for label in x:
            _position(model.state_labels, label, "this policy does not fit the model")
        choices = [_look_up(x, label) for label in labels]
    else:
        choices = [x(label) for label in labels]
        for _ in range(1 + _REPEATED_QUESTIONS // len(labels)):
            for label, choice in zip(labels, choices, strict=True):
                _check_repeats(x, label, choice)
    mixed = any(isinstance(choice, Mapping) for choice in choices)
    table = np.zeros(model.available.shape) if mixed else np.full(model.n_states, -1)
    for state, label, choice in zip(states, labels, choices, strict=True):
        for action, chance in choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]:
            column = _position(model.action_labels, action, f"in state {label!r}")
            if mixed:
                table[state, column] = chance
            else:
                table[state] = column
    return TabularPolicy(table, model=model)


def _on_env(x: Any, problem: Problem) -> Policy:
    if not isinstance(x, Mapping):
        return _Function(x)
    if (model := problem.shown_model) is not None and not all(isinstance(key, int) for key in x):
        return _on_model(x, model)
    return _Function(lambda observation: _look_up(x, observation))


def _position(labels: Labels, label: Any, where: str) -> int:
    try:
        return labels.index(label)
    except ModelError as error:
        raise PolicyError(f"{where}: {error}") from None


def _look_up(choices: Mapping[Any, Any], state: Any) -> Any:
    try:
        return choices[state]
    except (KeyError, TypeError):
        raise PolicyError(f"this policy gives no action for state {state!r}") from None


def _check_repeats(function: Callable[[Any], Any], state: Any, first: Any) -> None:
    second = function(state)
    if not (np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second):
        raise PolicyError(
            f"asked twice about state {state!r}, the function answered {first!r} and {second!r}. "
            "For a random policy, subclass Policy and define probabilities"
        )


class _Function(Policy):
    """A function from one observation to one action."""

    def __init__(self, function: Callable[[Any], Any]) -> None:
        self._function = function
        self._questions = 0

    def act(self, observations: Any, context: Context) -> Array:
        actions = []
        for row in range(batch_size(observations)):
            observation = batch_row(observations, row)
            actions.append(self._function(observation))
            # Ask again at first, and now and then later, to catch a rule that is rarely random.
            self._questions += 1
            if self._questions <= 16 * _REPEATED_QUESTIONS or self._questions % 16 == 0:
                _check_repeats(self._function, observation, actions[-1])
        return np.array(actions)


class _TableOnEnv(Policy):
    """A table on an env, whose spaces may start at any number."""

    def __init__(self, table: TabularPolicy, problem: Problem) -> None:
        observations, actions = problem.observation_space, problem.action_space
        by_label = isinstance(observations, spaces.Tuple) and table.state_labels is not None
        if not isinstance(actions, spaces.Discrete) or not (
            by_label or isinstance(observations, spaces.Discrete)
        ):
            raise PolicyError(
                f"a table cannot play on observations {observations} and actions {actions}. For "
                "a discretised problem, use grid.policy(...)"
            )
        self._n_actions, self.action_start = int(actions.n), int(actions.start)
        self._first_state = int(getattr(observations, "start", 0))
        table._check_fits(int(getattr(observations, "n", len(table.table))), self._n_actions)
        if table._learned_on is not None:
            table._learned_on.check_moves(layout_of_env(problem.for_reading()))
        self._table = table

    def probabilities(self, observations: Any, context: Context) -> Array:
        states = observations - self._first_state if self._first_state else observations
        chances = self._table.probabilities(states, context)
        missing = self._n_actions - chances.shape[1]
        return np.pad(chances, ((0, 0), (0, missing))) if missing else chances
