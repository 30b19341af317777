"""Learners whose rule needs only one step, so that it can be applied by hand."""

from typing import Any

import numpy as np

from mdp._utils.checks import check_flag, check_number
from mdp.training.schedules import EpisodeTotal, Schedule
from planners.tabular.learner import TabularLearner
from planners.tabular.parts.envs import NumberedEnv
from planners.tabular.parts.table import OneStep


class OneStepLearner(TabularLearner):
    """A tabular learner with `update`."""

    def update(
        self,
        state: Any,
        action: Any,
        reward: float,
        next_state: Any,
        *,
        terminated: bool = False,
        next_action: Any = None,
    ) -> float:
        """Apply the plain rule to one given step, and return the pair's new Q value.

        States and actions are a model's labels, or an env's own. The step need not be one that the
        problem could take. It counts in `visits`, but not in `steps`, so schedules stand still.

        Args:
            terminated: Nothing follows, so `next_state` may be None. It is implied by a terminal
                state, and by a step that always ends the model's episode, such as a bandit's pull.
            next_action: The action taken next, which only SARSA's rule needs.
        """
        reward, end = check_number("reward", reward), len(self._table.q) - 1
        if (row := self._row(state)) == end:
            raise ValueError(f"state {state!r} is terminal, so no step is taken from it")
        column = self._column(row, state, action)
        ends = check_flag("terminated", terminated) or self._always_ends(state, action, next_state)
        successor = end if ends else self._row(next_state)
        following = 0 if successor == end else None
        if next_action is not None and successor != end:
            following = self._column(successor, next_state, next_action)
        if isinstance(self.step_size, Schedule):
            size = self.step_size(self.steps, self.total)
        else:
            now = len(self.log) if isinstance(self.total, EpisodeTotal) else self.steps
            size = self._step_rule(self.step_size, np.array([now]))[0]
        self._apply((row, column, reward, successor), following, size)
        self._visits[row, column] += 1
        self._frozen = None
        return float(self._table.q[row, column])

    def _apply(self, step: OneStep, next_action: int | None, step_size: float) -> None:
        """Call the rule that the loop calls."""
        raise NotImplementedError

    def _always_ends(self, state: Any, action: Any, next_state: Any) -> bool:
        """Whether the model has this step, and only as the last of an episode."""
        if (model := self._resolved.model) is None:
            return False
        reached, outcomes = model.index(next_state), model.transitions(state, action)
        return {x.terminated for x in outcomes if model.index(x.next_state) == reached} == {True}

    def _row(self, state: Any) -> int:
        """A state's row of the table, which for a terminal one is the last."""
        model, source = self._resolved.model, self._source
        if model is None:
            assert isinstance(source, NumberedEnv)
            return int(source.states(state))
        if model.terminal[index := model.index(state)]:
            return source.n_states
        seen = model.observations if isinstance(source, NumberedEnv) else None
        return index if seen is None else int(seen.numbers[index])

    def _column(self, row: int, state: Any, action: Any) -> int:
        if (model := self._resolved.model) is None:
            assert isinstance(self._source, NumberedEnv)
            column = int(self._source.actions(action))
        else:
            column = model.action_labels.index(action)
        if not self._table.available[row, column]:
            raise ValueError(f"action {action!r} is not available in state {state!r}")
        return column
