"""Arrays, dicts, functions and Stable-Baselines3 models as policies."""

import inspect
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from gymnasium import Space, spaces

from mdp.errors import ModelError, PolicyError
from mdp.grids.layout import GridLayout, layout_of_env
from mdp.labels import Labels
from mdp.model import MDP
from mdp.outcomes import Array
from mdp.policy import Context, Policy, batch_row, batch_size, one_hot
from mdp.problems import Env, ProblemLike, make_env, model_of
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
    - a Stable-Baselines3 model, which acts deterministically, with masks if it takes them.
    """
    if hasattr(x, "predict") and hasattr(x, "action_space"):
        return _Predictor(x, make_env(problem))
    if not isinstance(x, Policy) and isinstance(getattr(x, "policy", None), Policy):
        x = x.policy
    if isinstance(x, np.ndarray | list | tuple):
        x = TabularPolicy(x)
    if isinstance(x, type) or not (isinstance(x, Mapping) or callable(x)):
        raise PolicyError(
            f"{x!r} is not a policy: pass a Policy, an array, a dict, a function or a "
            "Stable-Baselines3 model"
        )
    if isinstance(x, Policy) and not isinstance(x, TabularPolicy):
        return x
    return _on_model(x, problem) if isinstance(problem, MDP) else _on_env(x, make_env(problem))


def _on_model(x: Any, model: MDP) -> TabularPolicy:
    if isinstance(x, TabularPolicy):
        x._check_fits(model.n_states, model.n_actions)
        return _in_order_of(x, model)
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


def _in_order_of(policy: TabularPolicy, model: MDP) -> TabularPolicy:
    """`policy`, rearranged if it knows the model's labels in another order."""

    def places(known: Labels | None, wanted: Labels) -> Array | None:
        if known is None or known == wanted:
            return None
        if set(known) == set(wanted):
            return np.array([known.index(label) for label in wanted])
        if range(len(known)) not in (known, wanted):
            raise PolicyError(
                f"this policy is for the {known.kind}s {known}, and the model has {wanted}. To "
                "match them by position, pass policy.table"
            )
        return None

    rows = places(policy.state_labels, model.state_labels)
    columns = places(policy.action_labels, model.action_labels)
    if columns is None:
        _check_moves(policy, model.grid)
    if rows is None and columns is None:
        return policy
    table = policy.table if rows is None else policy.table[rows]
    if columns is not None:
        table = table[:, columns] if table.ndim == 2 else np.r_[np.argsort(columns), -1][table]
    return TabularPolicy(table, model=model)


def _check_moves(policy: TabularPolicy, grid: GridLayout | None) -> None:
    if policy.grid and grid and not np.array_equal(policy.grid.moves, grid.moves):
        raise PolicyError(
            "this policy comes from a grid that numbers its moves differently. For a Gymnasium "
            "env, plan on from_gymnasium(env)"
        )


def _on_env(x: Any, env: Env) -> Policy:
    if isinstance(x, TabularPolicy):
        return _TableOnEnv(x, env)
    if isinstance(x, Mapping):
        if (model := model_of(env)) is not None and not all(isinstance(key, int) for key in x):
            return _on_model(x, model)
        return _Function(lambda observation: _look_up(x, observation))
    return _Function(x)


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

    def __init__(self, table: TabularPolicy, env: Env) -> None:
        observations, actions = env.observation_space, env.action_space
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
        _check_moves(table, layout_of_env(env))
        self._table = table

    def probabilities(self, observations: Any, context: Context) -> Array:
        states = observations - self._first_state if self._first_state else observations
        chances = self._table.probabilities(states, context)
        missing = self._n_actions - chances.shape[1]
        return np.pad(chances, ((0, 0), (0, missing))) if missing else chances


class _Predictor(Policy):
    """A Stable-Baselines3 model."""

    def __init__(self, model: Any, env: Env) -> None:
        for kind in ("observation_space", "action_space"):
            if getattr(model, kind) != getattr(env, kind) and not _is_image(getattr(env, kind)):
                raise PolicyError(
                    f"the model was trained on the {kind} {getattr(model, kind)}, and this "
                    f"problem has {getattr(env, kind)}"
                )
        parameters = inspect.signature(model.predict).parameters
        if hasattr(getattr(model, "policy", None), "lstm_actor"):
            raise PolicyError("recurrent models are not supported: a Policy has no memory")
        self._model, self._takes_masks = model, "action_masks" in parameters
        self.action_start = int(getattr(env.action_space, "start", 0))

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._model.action_space, spaces.Discrete)

    def probabilities(self, observations: Any, context: Context) -> Array:
        actions = self.act(observations, context) - self.action_start
        return one_hot(actions, int(self._model.action_space.n))

    def act(self, observations: Any, context: Context) -> Array:
        masks = {"action_masks": context.mask} if self._takes_masks else {}
        return self._model.predict(observations, deterministic=True, **masks)[0]


def _is_image(space: Space[Any]) -> bool:
    """Stable-Baselines3 stores an image space with its channels moved to the front."""
    return isinstance(space, spaces.Box) and len(space.shape) == 3
