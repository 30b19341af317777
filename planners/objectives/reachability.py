"""The maximum or minimum probability of reaching some states while avoiding others."""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, check_flag
from mdp.errors import ConvergenceError
from mdp.io.frames import LabelFormatter
from mdp.linalg.total_reward import expectation
from mdp.models.arguments import read_states
from mdp.models.model import MDP
from mdp.policies.tabular import TabularPolicy
from planners.exact.backward_induction import StepPolicy, backward_induction, steps_frame
from planners.exact.greedy import check_model
from planners.exact.optimum import precise_optimum
from planners.exact.regret import Regret, regret_in
from planners.exact.solve import solve
from planners.results import PlannerResult

_MAX_START_ERROR = 0.01  # A probability that is not proved to within this is refused.


@dataclass(frozen=True, eq=False, repr=False)
class Reachability(PlannerResult):
    """The optimal probability of reaching the goal, and a policy that attains it.

    Attributes:
        values: (S,) The probability from each state, to within `error_bound`. With a horizon, it is
            the probability at step 0.
        policy: With a horizon, it depends on the step. In goal states and avoided states it takes
            the first available action.
    """

    model: MDP
    values: Array
    policy: TabularPolicy | StepPolicy
    error_bound: float
    _by_step: Array
    _objective: MDP | None  # The MDP that was solved; None if every state is decided.

    _attribute_hints: ClassVar = {"q_values": "it has a probability for each state, in values"}

    @property
    def start_value(self) -> float:
        """The probability from the start distribution."""
        return min(1.0, expectation(self.model.start, self.values))

    def regret(self, policy: Any) -> Regret:
        """How far the probability under `policy` is from the optimum, and where that arises."""
        if self._objective is None:
            zeros = np.zeros(self.model.n_states)
            return regret_in(self.model, zeros, zeros, 0.0)
        if isinstance(self.policy, StepPolicy):
            return backward_induction(self._objective, len(self._by_step) - 1).regret(policy)
        return solve(self._objective).regret(policy)

    def _frame(self, formatter: LabelFormatter | None) -> Any:
        if isinstance(self.policy, StepPolicy):
            return steps_frame(self.model, self.policy, formatter, value=self._by_step[:-1])
        return super()._frame(formatter)

    def __repr__(self) -> str:
        return f"Reachability(probability {self.start_value:.6g}, {self._accuracy()})"


def reachability(
    model: MDP, goal: Any, *, avoid: Any = None, minimize: bool = False, horizon: int | None = None
) -> Reachability:
    """The maximum probability of reaching `goal` without first entering `avoid`.

    This is the optimal value, at discount 1, of the model that gives a reward of 1 on entering the
    goal and then terminates. The model's own rewards and discount are ignored. The result is
    accurate to rounding error, so a probability of 1e-12 is distinguished from 0.

    Args:
        goal, avoid: A group's name, a state's label, a list of labels, or a boolean (S,) array. A
            state that is in both counts as the goal.
        minimize: Find the minimum probability instead.
        horizon: The goal must be reached within this many steps.
    """
    names = check_model(model).state_labels, model.groups
    goals = read_states(goal, "goal", *names)
    decided = goals | model.terminal | read_states(avoid, "avoid", *names)
    sign = -1.0 if check_flag("minimize", minimize) else 1.0
    horizon = None if horizon is None else check_count("horizon", horizon, least=0)
    rewards = sign * model.outcomes.expectation(goals[model.outcomes.next_states()])

    values, bound = np.zeros((1 + (horizon or 0), model.n_states)), 0.0
    actions = np.zeros(model.n_states if horizon is None else (horizon, model.n_states), np.int8)
    objective = None
    if not decided.all():
        objective = model.replace(discount=1, rewards=rewards, terminal=decided)
        if horizon is None:
            best = precise_optimum(objective)
            if expectation(model.start, best.error_bounds) > _MAX_START_ERROR:
                raise ConvergenceError(
                    "the probability cannot be proved, because some policy takes too many steps "
                    "to reach the goal or to fail. Give a horizon, or find one policy's "
                    "probability with model.chain(policy).chance_of(goal)"
                )
            values[0], bound = best.values, best.error_bounds.max()
            actions = best.policy % model.n_actions
        else:
            solution = backward_induction(objective, horizon)
            values, actions, bound = solution.values, solution.policy.actions, solution.error_bound

    first = np.where(model.terminal, -1, model.available.argmax(axis=1))
    actions = np.where(decided, first.astype(np.min_scalar_type(-model.n_actions)), actions)
    policy = TabularPolicy(actions, model=model) if horizon is None else StepPolicy(actions, model)
    probabilities = frozen(np.where(goals, 1.0, np.clip(sign * values, 0, 1) + 0.0))
    return Reachability(model, probabilities[0], policy, float(bound), probabilities, objective)
