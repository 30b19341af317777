"""Finite-horizon planning by backward induction (Puterman, 1994, section 4.5)."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, require_memory
from mdp._utils.progress import Progress
from mdp.errors import PolicyError
from mdp.evaluation.evaluate import evaluate
from mdp.evaluation.exact import FiniteHorizonScore
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import LabelFormatter, action_column
from mdp.io.results import state_frame
from mdp.linalg.total_reward import expectation
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.policies.conversion import for_scoring
from mdp.policies.policy import Context, Policy
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model, greedy_pairs, read_values
from planners.exact.optimum import cancellation_errors
from planners.exact.regret import Regret, action_gaps, with_sampling_error
from planners.exact.sparse_model import SparseModel, at_policy, max_abs
from planners.exact.target import ErrorTarget
from planners.results import PlannerResult

if TYPE_CHECKING:
    import pandas as pd


class StepPolicy(Policy):
    """A time-dependent policy: `actions[t, s]` after t steps, and -1 at terminal states."""

    uses_step = True

    def __init__(self, actions: Array, model: MDP) -> None:
        self.actions, self._model = frozen(actions), model

    def at(self, step: int) -> TabularPolicy:
        """The decision rule after `step` steps."""
        if not 0 <= step < len(self.actions):
            raise PolicyError(
                f"this policy was planned for {len(self.actions):,} steps, and has no action for "
                f"step {step:,}: score it with horizon={len(self.actions)}"
            )
        return TabularPolicy(self.actions[step], model=self._model)

    @property
    def model_labels(self) -> ModelLabels | None:
        return ModelLabels.of(self._model)

    def probabilities(self, observations: Any, context: Context) -> Array:
        assert context.step is not None
        return self.at(context.step).probabilities(observations, context)

    def __repr__(self) -> str:
        return f"StepPolicy({len(self.actions):,} steps; see .at(step))"


@dataclass(frozen=True, eq=False, repr=False)
class HorizonSolution(PlannerResult):
    """The optimal values and policy over a finite horizon.

    Attributes:
        values: (horizon + 1, S). `values[t]` is the optimal expected return after t steps.
        policy: It depends on the step. `policy.at(t)` is one step's decision rule.
        error_bound: A bound on the rounding error of any value.
    """

    model: MDP
    horizon: int
    values: Array
    policy: StepPolicy
    error_bound: float

    @cached_property
    def start_value(self) -> float:
        """The expected value under the start distribution, over the whole horizon."""
        return expectation(self.model.start, self.values[0])

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Limits on the optimal start value. On an estimated model, a 95% confidence interval."""
        low = high = self.start_value
        if self.model._estimated:
            score = evaluate(self.policy, self.model, horizon=self.horizon)
            # The difference is the value of the final states, which `evaluate` does not count.
            low, high = (end + self.start_value - score.mean for end in score.interval)
        return low - self.error_bound, high + self.error_bound

    def regret(self, policy: Any) -> Regret:
        """The suboptimality gap of `policy` over the horizon, and the states that cause it."""
        policy, model = for_scoring(policy, self.model)
        if model is not self.model:
            return backward_induction(model, self.horizon).regret(policy)
        sparse, score = SparseModel.of(model), FiniteHorizonScore(policy, model, self.horizon)
        losses, blame = np.zeros((2, model.n_states))
        for step in reversed(range(self.horizon)):
            table, chain = score.at(step)
            gaps = action_gaps(sparse, table, self.values[step + 1])
            losses = gaps + model.discount * (chain.transitions @ losses)
        for step, (table, _, distribution) in enumerate(score.steps()):
            gaps = action_gaps(sparse, table, self.values[step + 1])
            blame += model.discount**step * distribution * gaps
        total = expectation(model.start, losses)
        regret = Regret(
            total,
            frozen(losses),
            frozen(blame),
            model.state_labels,
            2 * self.error_bound,
            _caveat=model._aliasing_note,
        )
        return with_sampling_error(regret, self, policy, self.horizon)

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """Each step's action and value in each state."""
        return steps_frame(self.model, self.policy, formatter, value=self.values[:-1])

    def __repr__(self) -> str:
        mark = f", {describe_estimate(self.interval)}" if self.model._estimated else ""
        steps = f"{self.horizon:,} steps{mark}"
        return f"HorizonSolution(start value {self.start_value:.6g} over {steps})"


def steps_frame(
    model: MDP, policy: StepPolicy, formatter: LabelFormatter | None, **numbers: Array
) -> pd.DataFrame:
    """A row for each step and state, with the action and these (horizon, S) columns."""
    size = policy.actions.size
    require_memory(200 * size, f"A table of {size:,} rows", "Read policy.at(step) instead.")
    steps, states = np.divmod(np.arange(size), model.n_states)
    columns = {"action": action_column(model.action_labels, policy.actions.ravel(), formatter)}
    columns |= {name: table.ravel() for name, table in numbers.items()}
    return state_frame(model.state_labels, columns, formatter, states, {"step": steps})


def backward_induction(
    model: MDP, horizon: int, *, final_values: ArrayLike | None = None
) -> HorizonSolution:
    """Work back from the last step: V_t(s) = max over a of E[reward + discount * V_t+1(next)].

    The values are exact up to rounding error, and ties take the lowest index.

    Args:
        horizon: The number of decisions.
        final_values: (S,) Each state's value when the horizon is reached; zeros by default. An
            episode that has terminated gets none.
    """
    horizon, n_states = check_count("horizon", horizon, least=0), check_model(model).n_states
    action_type = np.min_scalar_type(-model.n_actions)
    require_memory(
        (horizon + 1) * n_states * (8 + action_type.itemsize),
        f"A horizon of {horizon:,} steps on {n_states:,} states",
        "Use a shorter horizon, or solve.",
    )
    values, actions = np.zeros((horizon + 1, n_states)), np.empty((horizon, n_states), action_type)
    if final_values is not None:
        values[horizon] = read_values("final_values", final_values, model.replace(discount=0))
    sparse, bound = SparseModel.of(model), 0.0
    error, reward_errors = 0.0, cancellation_errors(model) if sparse.reward_error else None
    with Progress("backward induction", total=horizon) as progress:
        for step in reversed(range(horizon)):
            q = sparse.q_values(values[step + 1])
            pairs = greedy_pairs(sparse, values[step + 1], q=q)
            values[step] = at_policy(q, pairs)
            actions[step] = np.where(pairs >= 0, pairs % model.n_actions, -1)
            # Three rounding errors: two for choosing between tied actions, one for the backup.
            size = 3 * (max_abs(values[step + 1]) + np.abs(values[step]).max())
            error = model.discount * error + sparse.relative_error * size
            if reward_errors is not None:
                # Only the rewards of actions that may be best have an effect.
                may_be_best = q + reward_errors + 2 * error >= values[step][sparse.pair_states]
                error += 3 * reward_errors.max(initial=0.0, where=may_be_best)
            bound = max(bound, ErrorTarget(0.0).check(error))
            progress.update()
    return HorizonSolution(model, horizon, frozen(values), StepPolicy(actions, model), bound)
