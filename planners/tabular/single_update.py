"""`agent.update(...)`: a one-step learner's rule, applied to one transition that the user gives.

A learner offers it with `update = single_update`, and defines `_update` to call its own rule.
"""

from typing import Any

import numpy as np

from mdp._utils.checks import check_flag, check_number
from mdp.envs.indexed_env import IndexedEnv
from mdp.training.schedules import EpisodeTotal, Schedule
from planners.learning.runner import step_size_codes
from planners.tabular.learner import TabularLearner


def single_update(
    self: TabularLearner,
    state: Any,
    action: Any,
    reward: float,
    next_state: Any,
    *,
    terminated: bool = False,
    next_action: Any = None,
) -> float:
    """Apply the update rule to a given transition, and return the new Q(s, a).

    States and actions are a model's labels, or an env's own. The transition need not be
    possible in the problem. It counts in `visits` but not in `steps`, so schedules do not move.

    Args:
        terminated: The episode ends, so `next_state` may be None. It is implied by a terminal
            state, and by a step that always ends the model's episode, such as a bandit's pull.
        next_action: The action taken next, which only SARSA's rule needs.
    """
    reward, absorbing = check_number("reward", reward), len(self._table.q) - 1
    if (row := _row(self, state)) == absorbing:
        raise ValueError(f"state {state!r} is terminal, so no step is taken from it")
    column = _column(self, row, state, action)
    if check_flag("terminated", terminated) or _terminates(self, state, action, next_state):
        next_row = absorbing
    else:
        next_row = _row(self, next_state)
    next_column = 0 if next_row == absorbing else None
    if next_action is not None and next_row != absorbing:
        next_column = _column(self, next_row, next_state, next_action)
    if isinstance(self.step_size, Schedule):
        step_size = self.step_size(self.steps, self.total)
    else:
        now = len(self.log) if isinstance(self.total, EpisodeTotal) else self.steps
        step_size = step_size_codes(self, self.step_size, np.array([now]))[0]
    self._tabulate_step_sizes(1)
    self._update((row, column, reward, next_row), next_column, step_size)
    self._runner.visits[row, column] += 1
    self._greedy = None
    return float(self._table.q[row, column])


def _terminates(learner: TabularLearner, state: Any, action: Any, next_state: Any) -> bool:
    """Whether the model has this transition, and it always terminates the episode."""
    if (model := learner._resolved.model) is None:
        return False
    reached, outcomes = model.index(next_state), model.transitions(state, action)
    return {x.terminated for x in outcomes if model.index(x.next_state) == reached} == {True}


def _row(learner: TabularLearner, state: Any) -> int:
    """A state's row of the table. A terminal state has the absorbing state's."""
    model, source = learner._resolved.model, learner._source
    if model is None:
        assert isinstance(source, IndexedEnv)
        return int(source.states(state))
    if model.terminal[index := model.index(state)]:
        return source.n_states
    observations = model.observations if isinstance(source, IndexedEnv) else None
    return index if observations is None else int(observations.numbers[index])


def _column(learner: TabularLearner, row: int, state: Any, action: Any) -> int:
    """An available action's column of the table."""
    if (model := learner._resolved.model) is None:
        assert isinstance(learner._source, IndexedEnv)
        column = int(learner._source.actions(action))
    else:
        column = model.action_labels.index(action)
    if not learner._table.available[row, column]:
        raise ValueError(f"action {action!r} is not available in state {state!r}")
    return column
