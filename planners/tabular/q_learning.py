"""Q-learning (Watkins, 1989)."""

from typing import Any, ClassVar

from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag
from mdp._utils.kernels import inner_kernel
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike
from planners.learning.count_functions import CountFunction
from planners.learning.interaction import Actor, choose, loop, observe, running, take
from planners.learning.q_table import QTable, Step, max_q, step_size_for
from planners.tabular import corrections
from planners.tabular.learner import TabularLearner
from planners.tabular.single_update import single_update

_COUNT_BONUS = Schedule.piecewise({0.0: 1.0, 0.2: 1.0, 0.4: 0.0})
# State values are learned from greedy steps, so those alternate with the bonus for most of the run.
_ALTERNATING_BONUS = Schedule.piecewise({0.0: 1.0, 0.15: 1.0, 0.2: 0.6, 0.8: 0.6, 0.9: 0.0})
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
    _stored = ("corrections",)

    def __post_init__(self) -> None:
        super().__post_init__()
        self._corrections = corrections.Corrections.of(self._table)

    def _train(self, steps: int) -> None:
        for actor in self._actors(steps):
            rule = self._rule()
            if rule.extra_discount or rule.state_values:
                corrections.run(actor, self._table, self._corrections, rule, self.rng)
            else:
                run(actor, self._table, self.discount, self.rng)

    update = single_update

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        update(self._table, step, step_size, self.discount)

    # The additions

    def _rule(self) -> corrections.TargetRule:
        by_default = self._uses_additions and self.step_size == "horizon"
        rising, state_values = self.rising_discount, self.state_values
        if rising is None:
            rising = by_default and self.discount > corrections.LOOPS_TIE_ABOVE
        is_free = not self._corrections.step_rewards[0]
        is_biased = is_free and self._source.n_actions >= _MANY_ACTIONS
        only_if_free = state_values is None and by_default and is_biased
        extra_discount = corrections.EXTRA_DISCOUNT if rising else 0.0
        return corrections.TargetRule(
            self.discount, extra_discount, state_values or only_if_free, only_if_free
        )

    def _default_bonus(self) -> Schedule | None:
        if not self._uses_additions:
            return None
        return _ALTERNATING_BONUS if self._rule().state_values else _COUNT_BONUS

    def _default_restarts(self) -> bool:
        return self._uses_additions and self.discount < 1

    def _additions(self) -> list[str]:
        return super()._additions() + self._rule().additions()

    def _estimates(self) -> Array:
        return self._corrections.restored(self._table)[:-1]

    def _most_updates(self, steps: int) -> int:
        return max(super()._most_updates(steps), int(self._corrections.value_updates.max()) + steps)

    def _on_setting_changed(self, name: str) -> None:
        super()._on_setting_changed(name)
        self._corrections.clear_unused(self._table, self._rule())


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
