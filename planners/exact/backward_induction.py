"""Finite-horizon planning by backward induction (Puterman, 1994, section 4.5)."""

from __future__ import annotations

from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.arrays import Array, frozen
from mdp._utils.checks import check_count, require_memory
from mdp._utils.progress import Progress
from mdp.builders.periods import in_order_of
from mdp.errors import AttributeHints, PolicyError
from mdp.evaluation.evaluate import evaluate
from mdp.evaluation.exact import FiniteHorizonScore
from mdp.evaluation.results import describe_estimate
from mdp.io.frames import LabelFormatter, policy_columns
from mdp.io.results import state_frame
from mdp.linalg.bellman import q_table
from mdp.linalg.total_reward import expectation
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.policies.conversion import as_policy, for_scoring
from mdp.policies.policy import Context, Policy
from mdp.policies.tabular import TabularPolicy
from planners.exact.greedy import check_model, greedy_pairs, read_values
from planners.exact.optimum import cancellation_errors
from planners.exact.regret import Regret, action_gaps, regret_in, with_sampling_error
from planners.exact.soft import SoftBackup
from planners.exact.sparse_model import SparseModel, at_policy, max_abs
from planners.exact.target import ErrorTarget
from planners.results import PlannerResult

if TYPE_CHECKING:
    import pandas as pd


class StepPolicy(Policy, AttributeHints):
    """A time-dependent policy: `actions[t, s]` after t steps, and -1 at terminal states.

    With a temperature it is stochastic, and `table[t, s, a]` holds its probabilities.
    """

    uses_step = True
    _attribute_hints: ClassVar = dict.fromkeys(
        ("save", "to_frame"), "use that of at(step), or the plan's to_frame() for every step"
    )

    def __init__(self, table: Array, model: MDP) -> None:
        self.table, self._model = frozen(table), model

    @property
    def actions(self) -> Array:
        """The (horizon, S) action indices. A stochastic policy raises an error."""
        if self.table.ndim == 3:
            raise PolicyError("this policy mixes actions: read .table")
        return self.table

    def at(self, step: int) -> TabularPolicy:
        """The decision rule after `step` steps."""
        if not 0 <= step < len(self.table):
            raise PolicyError(
                f"this policy was planned for {len(self.table):,} steps, and has no action for "
                f"step {step:,}: score it with horizon={len(self.table)}"
            )
        return TabularPolicy(self.table[step], model=self._model)

    @property
    def model_labels(self) -> ModelLabels | None:
        return ModelLabels.of(self._model)

    def probabilities(self, observations: Any, context: Context) -> Array:
        assert context.step is not None
        return self.at(context.step).probabilities(observations, context)

    def __repr__(self) -> str:
        return f"StepPolicy({len(self.table):,} steps; see .at(step))"


@dataclass(frozen=True, eq=False, repr=False)
class HorizonSolution(PlannerResult):
    """The optimal values and policy over a finite horizon.

    Attributes:
        model: The model, or that of the first period.
        values: (horizon + 1, S). `values[t]` is the optimal expected return after t steps.
        policy: It depends on the step. `policy.at(t)` is one step's decision rule.
        error_bound: A bound on the rounding error of any value.
    """

    model: MDP
    horizon: int
    values: Array
    policy: StepPolicy
    error_bound: float
    _models: Sequence[MDP]  # One for each period, or one for all.
    _temperature: float | None = None

    def value(self, state: Hashable, step: int = 0) -> float:
        """V(state) after `step` steps, for a state's label."""
        return float(self.values[self._check_step(step, self.horizon), self.model.index(state)])

    def q_value(self, state: Hashable, action: Hashable, step: int = 0) -> float:
        """Q(state, action) after `step` steps, by label; -inf to whoever moves if unavailable."""
        if (step := self._check_step(step, self.horizon - 1)) not in self._q_tables:
            self._q_tables[step] = self._q_table(step)
        row = self._q_tables[step][self.model.index(state)]
        return float(row[self.model.action_labels.index(action)])

    @cached_property
    def start_value(self) -> float:
        """The expected value under the start distribution, over the whole horizon."""
        return expectation(self.model.start, self.values[0])

    @cached_property
    def interval(self) -> tuple[float, float]:
        """Limits on the optimal start value. On an estimated model, a 95% confidence interval."""
        low = high = self.start_value
        if self._estimated and not self._is_plain:
            return -np.inf, np.inf
        if self._estimated:
            score = evaluate(self.policy, self.model, horizon=self.horizon)
            # The difference is the value of the final states, which `evaluate` does not count.
            low, high = (end + self.start_value - score.mean for end in score.interval)
        return low - self.error_bound, high + self.error_bound

    def regret(self, policy: Any) -> Regret:
        """The suboptimality gap of `policy` over the horizon, and the states that cause it."""
        policy, model = for_scoring(policy, self.model)
        if model is not self.model:
            unmasked = [each._without_mask for each in self._models]
            plan = work_backwards(unmasked, self.horizon, self.values[-1], self._temperature)
            return plan.regret(policy)

        @lru_cache(maxsize=1)
        def period(index: int) -> tuple[_Period, FiniteHorizonScore]:
            own = self._models[index]
            return _Period(own), FiniteHorizonScore(as_policy(policy, own), own, self.horizon)

        def gaps_and_transitions(step: int) -> tuple[Array, Any]:
            own, score = period(step % len(self._models))
            table, chain = score.at(step)
            gaps = own.gaps(table, self.values[step + 1], self._temperature)
            return gaps, own.sparse.discount * chain.transitions

        losses, blame = np.zeros((2, model.n_states))
        for step in reversed(range(self.horizon)):
            gaps, discounted = gaps_and_transitions(step)
            losses = gaps + discounted @ losses
        visits = model.start
        for step in range(self.horizon):
            gaps, discounted = gaps_and_transitions(step)
            blame, visits = blame + visits * gaps, visits @ discounted
        regret = regret_in(model, losses, blame, 2 * self.error_bound)
        if self._estimated and not self._is_plain:
            return regret._without_interval()
        return with_sampling_error(regret, self, policy, self.horizon)

    @property
    def _estimated(self) -> bool:
        return any(model._estimated for model in self._models)

    @property
    def _is_plain(self) -> bool:
        """Whether the objective is the one that `evaluate` measures on `model`."""
        return len(self._models) == 1 and self._temperature is None

    @cached_property
    def _q_tables(self) -> dict[int, Array]:
        return {}

    def _q_table(self, step: int) -> Array:
        model = self._models[step % len(self._models)]
        return q_table(model.outcomes, model.discount, self.values[step + 1])

    def _check_step(self, step: int, last: int) -> int:
        if (step := check_count("step", step, least=0)) > last:
            raise ValueError(f"step must be at most {last:,} with a horizon of {self.horizon:,}")
        return step

    def _frame(self, formatter: LabelFormatter | None) -> pd.DataFrame:
        """Each step's action and value in each state."""
        return steps_frame(self.model, self.policy, formatter, value=self.values[:-1])

    def __repr__(self) -> str:
        mark = f", {describe_estimate(self.interval)}" if self._estimated else ""
        steps = f"{self.horizon:,} steps{mark}"
        return f"HorizonSolution(start value {self.start_value:.6g} over {steps})"


def steps_frame(
    model: MDP, policy: StepPolicy, formatter: LabelFormatter | None, **numbers: Array
) -> pd.DataFrame:
    """A row for each step and state, with the action and these (horizon, S) columns."""
    size = policy.table.size
    require_memory(200 * size, f"A table of {size:,} rows", "Read policy.at(step) instead.")
    rows, columns = policy_columns(
        policy.table.reshape(-1, *policy.table.shape[2:]), model.action_labels, formatter
    )
    steps, states = np.divmod(rows, model.n_states)
    columns |= {name: table.ravel()[rows] for name, table in numbers.items()}
    return state_frame(model.state_labels, columns, formatter, states, {"step": steps})


def backward_induction(
    model: MDP | Sequence[MDP], horizon: int | None = None, *, final_values: ArrayLike | None = None
) -> HorizonSolution:
    """Work back from the last step: V_t(s) = max over a of E[reward + discount * V_t+1(next)].

    The values are exact up to rounding error, and ties take the lowest index.

    Args:
        model: An MDP, or a list with one for each period, whose states and actions are matched by
            label. Each period has its own discount factor, and the first gives the start.
        horizon: The number of decisions. A list of models gives it by its length.
        final_values: (S,) Each state's value when the horizon is reached; zeros by default. An
            episode that has terminated gets none.
    """
    if isinstance(model, list | tuple):
        if not model or horizon not in (None, len(model)):
            raise ValueError(
                f"a list needs one model for each period, and this one has {len(model):,}"
                + f" for a horizon of {horizon!r}" * (horizon is not None)
            )
        horizon, first = len(model), check_model(model[0])
        models = [in_order_of(first, check_model(each), t) for t, each in enumerate(model)]
    else:
        models = [check_model(model)]  # type: ignore[arg-type]
    horizon, final = check_count("horizon", horizon, least=0), None
    if final_values is not None:
        final = read_values("final_values", final_values, models[-1].replace(discount=0))
    return work_backwards(models, horizon, final)


def work_backwards(
    models: Sequence[MDP],
    horizon: int,
    final_values: Array | None = None,
    temperature: float | None = None,
    signs: Array | None = None,
) -> HorizonSolution:
    """Backward induction on one model, or on one for each period.

    With a `temperature` each backup is soft. In a game, `signs` is -1 in the states that minimise.
    """
    first = models[0]
    row = np.empty(first.n_states, np.min_scalar_type(-first.n_actions))
    row = row if temperature is None else np.empty(first.available.shape)
    require_memory(
        (horizon + 1) * (8 * first.n_states + row.nbytes),
        f"A horizon of {horizon:,} steps on {first.n_states:,} states",
        "Use a shorter horizon, or none.",
    )
    values = np.zeros((horizon + 1, first.n_states))
    table = np.empty((horizon, *row.shape), row.dtype)
    values[horizon] = 0.0 if final_values is None else final_values
    period, error, bound = _Period(models[-1]), 0.0, 0.0
    with Progress("backward induction", total=horizon) as progress:
        for step in reversed(range(horizon)):
            if (model := models[step % len(models)]) is not period.model:
                period = _Period(model)
            if temperature is None:
                values[step], table[step], error = period.backup(values[step + 1], error, signs)
            else:
                soft = period.soft_backup(values[step + 1], temperature)
                values[step], table[step] = soft.values, soft.policy
                error = model.discount * error + soft.errors.max()
            bound = max(bound, ErrorTarget(0.0).check(error))
            progress.update()
    policy = StepPolicy(table, first)
    return HorizonSolution(first, horizon, frozen(values), policy, bound, models, temperature)


class _Period:
    """The backups of one period's model."""

    def __init__(self, model: MDP) -> None:
        self.model, self.sparse = model, SparseModel.staged(model)
        self._reward_errors = cancellation_errors(model)

    def backup(
        self, next_values: Array, next_error: float, signs: Array | None
    ) -> tuple[Array, Array, float]:
        """The values one step earlier, the actions that attain them, and their error bound."""
        sparse = self.sparse
        q = sparse.q_values(next_values)
        if signs is not None:
            np.multiply(q, signs[sparse.pair_states], out=q, where=sparse.available)
        pairs = greedy_pairs(sparse, next_values, q=q)
        best = at_policy(q, pairs)
        # Three rounding errors: two for choosing between tied actions, one for the backup.
        size = 3 * (max_abs(next_values) + np.abs(best).max())
        error = sparse.discount * next_error + sparse.relative_error * size
        if sparse.reward_error:
            # Only the rewards of actions that may be best have an effect.
            may_be_best = q + self._reward_errors + 2 * error >= best[sparse.pair_states]
            error += 3 * self._reward_errors.max(initial=0.0, where=may_be_best)
        actions = np.where(pairs >= 0, pairs % self.model.n_actions, -1)
        return best if signs is None else signs * best + 0.0, actions, error

    def soft_backup(self, next_values: Array, temperature: float) -> SoftBackup:
        return SoftBackup(self.sparse, self._reward_errors, temperature, next_values)

    def gaps(self, table: Array, next_values: Array, temperature: float | None) -> Array:
        """What the (S, A) probabilities in `table` lose in this step, in each state."""
        if temperature is None:
            return action_gaps(self.sparse, table, next_values)
        return self.soft_backup(next_values, temperature).gaps(table)
