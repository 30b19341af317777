"""Arrays, dicts, functions and Stable-Baselines3 models as policies."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import spaces

from mdp.baselines import Predictor
from mdp.errors import ModelError, PolicyError
from mdp.grids.layout import layout_of_env
from mdp.labels import Labels
from mdp.model import MDP
from mdp.naming import is_labelled
from mdp.outcomes import Array
from mdp.policy import Context, Policy
from mdp.problems import Problem, ProblemLike
from mdp.renaming import in_order_of
from mdp.spaces import batch_row, batch_size, untensored
from mdp.tabular import TabularPolicy

# A fair coin passes for a fixed rule once in 2^64 tries.
_REPEATED_QUESTIONS = 64


def as_policy(x: Any, problem: ProblemLike) -> Policy:
    """Return `x` as a Policy for `problem`. Everything that takes a policy calls this.

    `x` is one of these:

    - a Policy, or a planner's result;
    - an array, as for `TabularPolicy`;
    - a dict or a function from a state to an action, or on an MDP to a dict of action to
      probability. They use labels on an MDP, and the env's own observations and actions on an env.
      A function that answers differently when asked twice is refused;
    - a Series from state to action, or a DataFrame: of probabilities by state and action, or with
      the columns that `to_frame` writes;
    - a Stable-Baselines3 model, which acts deterministically, with masks if it takes them.
    """
    problem = Problem.of(problem)
    if hasattr(x, "predict") and hasattr(x, "action_space"):
        return Predictor(x, problem)
    if not isinstance(x, Policy) and isinstance(getattr(x, "policy", None), Policy):
        x = x.policy
    if is_labelled(x):
        x = _from_pandas(x)
    if isinstance(x, np.ndarray | list | tuple):
        x = TabularPolicy(x)
    if isinstance(x, type) or not (isinstance(x, Mapping) or callable(x)):
        raise PolicyError(
            f"{x!r} is not a policy: pass a Policy, an array, a dict, a function or a "
            "Stable-Baselines3 model"
        )
    if not isinstance(x, Policy):
        x = x if isinstance(x, Mapping) else _plainly(x)
        return _on_env(x, problem) if problem.model is None else _on_model(x, problem.model)
    is_table = isinstance(x, TabularPolicy)
    if (is_table or x._learned_on) and (model := problem.shown_model) is not None:
        x = in_order_of(x, model)
        if is_table:
            x._check_fits(model.n_states, model.n_actions)
    return _TableOnEnv(x, problem) if is_table and problem.model is None else x


def _from_pandas(table: Any) -> Any:
    if table.ndim == 1:
        return table.dropna().to_dict()
    if not {"state", "action"} <= set(table.columns):
        return TabularPolicy(table)
    rows = table.dropna(subset="action")
    if "probability" not in rows and not rows["state"].duplicated().any():
        return dict(zip(rows["state"], rows["action"], strict=True))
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
            action = untensored(function(state))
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
