"""Dicts and Python functions as policies.

On a model or a POMDP they are called once for every state or observation, and stored as a table.
On an env they are called at each step.
"""

from collections.abc import Callable, Mapping
from numbers import Real
from typing import Any, TypeAlias

import numpy as np
from gymnasium import spaces
from gymnasium.utils.env_checker import data_equivalence

from mdp._utils.arrays import Array
from mdp._utils.spaces import batch_row, batch_size, to_numpy
from mdp.errors import ModelError, PolicyError
from mdp.models.labels import Labels
from mdp.models.matching import are_indices, is_labelled
from mdp.models.model import MDP
from mdp.models.observations import ObservationTable
from mdp.models.pomdp import POMDP, label_or_index
from mdp.policies.policy import SUM_TOLERANCE, Context, Policy, sample
from mdp.policies.tabular import TabularPolicy

DecisionRule: TypeAlias = Mapping[Any, Any] | Callable[[Any], Any]
"""A dict or a function from a state or an observation to an action."""

# A function is called again to detect randomness. A fair coin survives this many repeats with
# probability 2^-64.
_REPEATS = 64
# On an env, every call is repeated at first, and after that one call in this many.
_REPEAT_INTERVAL = 16


def tabulate(rule: DecisionRule, model: MDP) -> TabularPolicy:
    """Return the table of a rule from state labels to action labels, or to their probabilities."""
    states = np.flatnonzero(~model.terminal)
    labels = [model.state_labels[state] for state in states]
    if isinstance(rule, Mapping):
        for label in rule:
            _index(model.state_labels, label, "this policy does not fit the model")
    choices = [_call(rule, label) for label in labels]
    for _ in range(0 if isinstance(rule, Mapping) else 1 + _REPEATS // len(labels)):
        for label, choice in zip(labels, choices, strict=True):
            _check_deterministic(rule, label, choice)

    actions = model.action_labels
    for row, (label, choice) in enumerate(zip(labels, choices, strict=True)):
        if _is_vector(choice, len(actions)) and _as_tuple(choice) not in actions:
            choices[row] = dict(zip(actions, _probabilities(choice, label), strict=True))
    is_stochastic = any(isinstance(choice, Mapping) for choice in choices)
    table = np.zeros(model.available.shape) if is_stochastic else np.full(model.n_states, -1)
    for state, label, choice in zip(states, labels, choices, strict=True):
        distribution = choice.items() if isinstance(choice, Mapping) else [(choice, 1.0)]
        for action, probability in distribution:
            column = _index(actions, action, f"in state {label!r}")
            if is_stochastic:
                table[state, column] = probability
            else:
                table[state] = column
    return TabularPolicy(table, model=model)


def rule_on_states(rule: DecisionRule, model: MDP, table: ObservationTable) -> DecisionRule:
    """Convert a rule that reads `table`'s observations to one that reads the state labels."""

    def choose(label: Any) -> Any:
        observation = table[model.index(label)]
        try:
            action = _call(rule, observation)
        except Exception as error:
            error.add_note(
                f"The policy was given the observation of state {label!r}. To give it labels, "
                'pass as_policy(policy, model, reads="labels").'
            )
            raise
        if _is_vector(action, model.n_actions):
            return action if _as_tuple(action) not in model.action_labels else _as_tuple(action)
        if isinstance(action, np.ndarray | list):
            has_parts = table.action_space.shape or np.size(action) > 1
            action = _as_tuple(action) if has_parts else np.ravel(action).item()
        return _action_label(action, model) if model.observations is None else action

    return choose


def rule_on_observation_labels(rule: DecisionRule, pomdp: POMDP, reads: str | None) -> DecisionRule:
    """Convert a rule for a POMDP to one from observation labels to action labels.

    A function is given labels if the observations have any, and otherwise the env's observations.
    """
    labels, action_labels = pomdp.observation_labels, pomdp.model.action_labels
    if reads is not None:
        reads_labels = reads == "labels"
    else:
        # Without a sensor, a Discrete observation is its own label unless it was given another.
        is_discrete = isinstance(pomdp._observation_space, spaces.Discrete)
        reads_labels = (is_discrete and pomdp._observes_start) or not are_indices(labels)
    by_index = {}
    if isinstance(rule, Mapping):
        try:
            by_index = {pomdp._observation_index(key): choice for key, choice in rule.items()}
        except ModelError as error:
            raise PolicyError(f"this policy does not fit the POMDP: {error}") from None

    def action_label(action: Any) -> Any:
        if isinstance(action, np.ndarray | list):
            action = _as_tuple(action)
        return action_labels[label_or_index(action_labels, action)]

    def choice_for(label: Any) -> Any:
        index = pomdp.n_observations if label is None else labels.index(label)
        if isinstance(rule, Mapping):
            if index not in by_index:
                note = ", which stands for the first step, when nothing has been seen"
                raise PolicyError(
                    f"this policy gives no action for the observation {label!r}"
                    f"{note if label is None else ''}"
                )
            return by_index[index]
        given = label if reads_labels else batch_row(pomdp._env_observations(np.array([index])), 0)
        try:
            return _call(rule, given)
        except Exception as error:
            error.add_note(
                f"The policy was given {given!r:.80}. Choose between labels and the env's "
                'observations with as_policy(policy, pomdp, reads="labels") or '
                'reads="observations".'
            )
            raise

    def choose(label: Any) -> Any:
        choice = choice_for(label)
        if _is_vector(choice, len(action_labels)) and _as_tuple(choice) not in action_labels:
            return choice
        try:
            if isinstance(choice, Mapping):
                return {action_label(action): weight for action, weight in choice.items()}
            return action_label(choice)
        except ModelError as error:
            raise PolicyError(f"on seeing {label!r}: {error}") from None

    return choose


def accepts(function: Callable[[Any], Any], argument: Any) -> bool:
    """Whether `function` can be called on `argument` without an exception."""
    try:
        function(argument)
    except Exception:  # If it accepts no kind of input, it is called again later and raises then.
        return False
    return True


class FunctionPolicy(Policy):
    """A rule from one of an env's observations to an action, or to each action's probability."""

    def __init__(self, rule: DecisionRule, action_space: spaces.Space[Any]) -> None:
        self._rule, self._space, self._calls = rule, action_space, 0

    def act(self, observations: Any, context: Context) -> Array:
        actions, space = [], self._space
        for row in range(batch_size(observations)):
            observation = batch_row(observations, row)
            actions.append(_call(self._rule, observation))
            _refuse_prediction_pair(actions[-1])
            # Later repeats catch a function that is only rarely random.
            self._calls += 1
            if self._calls <= _REPEAT_INTERVAL * _REPEATS or self._calls % _REPEAT_INTERVAL == 0:
                _check_deterministic(self._rule, observation, actions[-1])
            if isinstance(space, spaces.Discrete) and _is_vector(actions[-1], int(space.n)):
                weights = _probabilities(actions[-1], observation)[None]
                actions[-1] = space.start + sample(weights, context.rng)[0]
        return stack_actions(space, actions)


def stack_actions(space: spaces.Space[Any], actions: list[Any]) -> Array:
    """A batch of actions. A Tuple's parts may differ in shape, so each stays one object."""
    return np.fromiter(actions, object) if isinstance(space, spaces.Tuple) else np.array(actions)


def _call(rule: DecisionRule, state: Any) -> Any:
    """The answer of a user's dict or function, with a tensor, 0-d array or Series converted."""
    if isinstance(rule, Mapping):
        try:
            answer = rule[state]
        except (KeyError, TypeError):
            raise PolicyError(f"this policy gives no action for state {state!r}") from None
    else:
        try:
            answer = to_numpy(rule(state))
        except (AttributeError, RuntimeError, TypeError) as error:
            if not hasattr(rule, "forward"):
                raise
            raise PolicyError(
                "a torch module takes tensors and gives scores, so wrap it, as in "
                "lambda x: module(torch.as_tensor(x, dtype=torch.float32)).argmax()"
            ) from error
    if is_labelled(answer):
        return answer.to_dict()
    return answer.item() if isinstance(answer, np.ndarray) and not answer.ndim else answer


def _is_vector(answer: Any, n_actions: int) -> bool:
    """Whether an answer is an array or a list with a number for each of several actions."""
    if not isinstance(answer, np.ndarray | list):
        return False
    items = np.ravel(answer) if isinstance(answer, np.ndarray) else answer
    return len(items) == n_actions > 1 and all(isinstance(item, Real) for item in items)


def _as_tuple(answer: Any) -> tuple[Any, ...]:
    return tuple(np.ravel(answer).tolist())


def _probabilities(vector: Any, state: Any) -> Array:
    """A vector of probabilities, checked and renormalised in float64."""
    numbers = np.ravel(vector).astype(np.float64)
    if not (numbers.min() >= 0 and abs(numbers.sum() - 1) <= SUM_TOLERANCE):
        raise PolicyError(
            f"in state {state!r}, the function gives {numbers}, which are not probabilities that "
            "sum to 1. Take the argmax of Q values, or the softmax of logits"
        )
    return numbers / float(numbers.sum())


def _refuse_prediction_pair(answer: Any) -> None:
    if isinstance(answer, tuple) and len(answer) == 2 and isinstance(answer[0], np.ndarray):
        state = answer[1]
        if state is None or (isinstance(state, tuple) and np.ndim(state[0]) == 3):
            raise PolicyError(
                "this function returns the pair (action, state) of Stable-Baselines3's predict. "
                "Pass the model itself"
            )


def _check_deterministic(function: DecisionRule, state: Any, first: Any) -> None:
    second = _call(function, state)
    try:
        is_same = (
            np.array_equal(first, second) if isinstance(first, np.ndarray) else first == second
        )
    except ValueError:  # A tuple or a dict that holds arrays.
        is_same = data_equivalence(first, second, exact=True)
    if not is_same:
        raise PolicyError(
            f"asked twice about state {state!r}, the function answered {first!r} and {second!r}. "
            "For a stochastic policy, return the probability of each action"
        )


def _action_label(action: Any, model: MDP) -> Any:
    """Return the label of an action that a function of features gave as an index or a label."""
    is_index = isinstance(action, int | np.integer) and 0 <= action < model.n_actions
    if is_index and model.action_labels.find(action) not in (None, action):
        raise PolicyError(
            f"the answer {action} is both an action's index and another's label. Subclass Policy, "
            "whose answers are indices"
        )
    return model.action_labels[action] if is_index else action


def _index(labels: Labels, label: Any, where: str) -> int:
    try:
        return labels.index(label)
    except ModelError as error:
        raise PolicyError(f"{where}: {error}") from None
