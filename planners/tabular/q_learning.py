"""Q-learning (Watkins, 1989)."""

from typing import Any, ClassVar

import numpy as np
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike
from planners.learning.count_functions import CountFunction
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, max_q, step_size_for
from planners.tabular import rising_discount, state_values
from planners.tabular.learner import TabularLearner
from planners.tabular.single_update import single_update

_COUNT_BONUS = Schedule.piecewise({0.0: 1.0, 0.2: 1.0, 0.4: 0.0})
# State values are learned from greedy steps, so those alternate with the bonus for most of the run.
_ALTERNATING_BONUS = Schedule.piecewise({0.0: 1.0, 0.1: 0.5, 0.8: 0.5, 0.9: 0.0})
# With fewer actions, the bias of a maximum costs less than the slower learning of state values.
_MANY_ACTIONS = 12


@settings
class QLearning(TabularLearner):
    """Q(s, a) moves towards r + discount * max Q(s', .), whichever action is taken next.

    Two additions change that target where steps are free. Left at None, both are off once
    `step_size`, `epsilon`, `temperature` or `ucb` is given.

    Args:
        rising_discount: Discount a little more while the step size is large, so that a free loop
            ranks below the way out of it. By default it is on at a discount above 0.99.
        state_values: In place of the maximum, use V(s'), learned from greedy steps, which has no
            maximisation bias. By default it is on with 12 or more actions, for as long as rewards
            have come only at the ends of episodes.
    """

    step_size: ScheduleLike | CountFunction | str | None = "horizon"
    rising_discount: bool | None = setting(None, check_flag)
    state_values: bool | None = setting(None, check_flag)

    _plain: ClassVar[dict[str, Any]] = {"step_size": None}
    _stored = ("losses", "state_values")

    def __post_init__(self) -> None:
        super().__post_init__()
        self._losses = rising_discount.Losses(np.zeros(self._table.q.shape))
        self._state_values = state_values.StateValues.of(self._table)

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            if self._uses_state_values():
                rule = self.discount, self._uses_rising_discount(), self.state_values is None
                state_values.run(actor, self._table, self._state_values, *rule, self.rng)
                if not self._uses_state_values():  # A step had a reward.
                    self._state_values.clear(self._table)
            elif self._uses_rising_discount():
                rising_discount.run(actor, self._table, self._losses, self.discount, self.rng)
            else:
                run(actor, self._table, self.discount, self.rng)

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        update(self._table, step, step_size, self.discount)

    # The additions

    @property
    def _has_default_rates(self) -> bool:
        return self._uses_additions and self.step_size == "horizon"

    def _uses_rising_discount(self) -> bool:
        by_default = self._has_default_rates and self.discount > rising_discount.LOOPS_TIE_ABOVE
        return by_default if self.rising_discount is None else self.rising_discount

    def _uses_state_values(self) -> bool:
        is_free = not self._state_values.totals[state_values.STEP_REWARDS]
        by_default = self._has_default_rates and is_free and self._source.n_actions >= _MANY_ACTIONS
        return by_default if self.state_values is None else self.state_values

    def _default_bonus(self) -> Schedule | None:
        if not self._uses_additions:
            return None
        return _ALTERNATING_BONUS if self._uses_state_values() else _COUNT_BONUS

    def _default_restarts(self) -> bool:
        return self._uses_additions and self.discount < 1

    def _additions(self) -> list[str]:
        names = super()._additions() + ["rising_discount"] * self._uses_rising_discount()
        return names + ["state_values"] * self._uses_state_values()

    def _estimates(self) -> Array:
        return (self._losses.restored(self._table) + self._state_values.values_lost)[:-1]

    def _most_updates(self, steps: int) -> int:
        of_values = int(self._state_values.value_updates.max()) + steps
        return max(super()._most_updates(steps), of_values)

    def _on_setting_changed(self, name: str) -> None:
        super()._on_setting_changed(name)
        if not self._uses_state_values():
            self._state_values.clear(self._table)
        if self._uses_state_values() or not self._uses_rising_discount():
            self._losses.clear(self._table)


@loop
def run(actor: Actor, table: QTable, discount: float, rng: Generator) -> None:
    """Choose, step, update."""
    while running(actor.now):  # Until the budget is spent.
        state = observe(actor, rng)  # A new episode begins here if the last one is over.
        action = choose(actor, table, state, rng)  # By the count bonus, or epsilon-greedily.
        reward, next_state, _ = take(actor, action, rng)
        update(table, (state, action, reward, next_state), actor.now.step_size, discount)


@inner_kernel
def update(table: QTable, step: Step, step_size: float, discount: float) -> None:
    """Q(s, a) += step size * (r + discount * max Q(s', .) - Q(s, a))."""
    state, action, reward, next_state = step  # Termination leads to a state whose Q stays 0.
    error = reward + discount * max_q(table, next_state) - table.q[state, action]
    table.q[state, action] += step_size_for(table, state, action, step_size) * error
