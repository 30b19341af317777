"""The greatest or least chance of reaching some states while avoiding others."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, check_flag
from mdp.io.frames import Spelling, policy_frame
from mdp.io.results import Tabulated
from mdp.linalg.total_reward import expectation
from mdp.models.arguments import read_states
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.backward_induction import StepPolicy, backward_induction, steps_frame
from planners.exact.greedy import check_model
from planners.exact.optimum import precise_optimum


@dataclass(frozen=True, eq=False, repr=False)
class Reachability(Tabulated):
    """The best chance of reaching the goal, and a policy that has it.

    Attributes:
        values: (S,) The chance from each state, within `error_bound`; with a horizon, when every
            step is still to come.
        policy: With a horizon, it uses the step. Once the matter is settled, it takes the first
            available action.
    """

    model: MDP
    values: Array
    policy: TabularPolicy | StepPolicy
    error_bound: float
    _by_step: Array

    @property
    def start_value(self) -> float:
        """The chance from the start."""
        return min(1.0, expectation(self.model.start, self.values))

    def _frame(self, spell: Spelling | None) -> Any:
        if isinstance(self.policy, StepPolicy):
            return steps_frame(self.model, self.policy, spell, value=self._by_step[:-1])
        return policy_frame(self.policy, spell, {"value": self.values})

    def __repr__(self) -> str:
        return f"Reachability(chance {self.start_value:.6g}, error at most {self.error_bound:.2g})"


def reachability(
    model: MDP, goal: Any, *, avoid: Any = None, minimize: bool = False, horizon: int | None = None
) -> Reachability:
    """The greatest chance of being in `goal` at some time, without having been in `avoid`.

    That is the optimum, at discount 1, of the model that pays 1 on entering the goal and stops
    there. The model's own rewards and discount play no part. It is found to rounding, so a risk of
    1e-12 is not taken for 0.

    Args:
        goal, avoid: A group's name, a state's label, a list of labels, or a boolean (S,) array. A
            state that is in both counts as the goal.
        minimize: Find the least chance instead.
        horizon: Count only this many steps.
    """
    known = check_model(model).state_labels, model.groups
    goals = read_states(goal, "goal", *known)
    settled = goals | model.terminal | read_states(avoid, "avoid", *known)
    sign = -1.0 if check_flag("minimize", minimize) else 1.0
    horizon = None if horizon is None else check_count("horizon", horizon, least=0)
    outcomes = model.outcomes
    entering = outcomes.probabilities * goals[outcomes.next_states()]
    rewards = sign * np.bincount(outcomes.pairs(), entering, model.rewards.size)

    values, bound = np.zeros((1 + (horizon or 0), model.n_states)), 0.0
    actions = np.zeros(model.n_states if horizon is None else (horizon, model.n_states), np.int8)
    if not settled.all():
        asked = model.replace(
            discount=1, rewards=rewards.reshape(model.rewards.shape), terminal=settled
        )
        if horizon is None:
            best = precise_optimum(asked)
            values[0], bound = best.values, best.error_bounds.max()
            actions = best.policy % model.n_actions
        else:
            plan = backward_induction(asked, horizon)
            values, actions, bound = plan.values, plan.policy.actions, plan.error_bound

    first = np.where(model.terminal, -1, model.available.argmax(axis=1))
    actions = np.where(settled, first.astype(np.min_scalar_type(-model.n_actions)), actions)
    policy = TabularPolicy(actions, model=model) if horizon is None else StepPolicy(actions, model)
    chances = frozen(np.where(goals, 1.0, np.clip(sign * values, 0, 1) + 0.0))
    return Reachability(model, chances[0], policy, float(bound), chances)
