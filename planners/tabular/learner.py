"""The base class of the tabular learners: their settings, their Q-table and its greedy policy."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag, check_fraction, check_number, require_memory
from mdp._utils.seeding import Seed
from mdp.envs.indexed_env import IndexedEnv
from mdp.envs.problem import Problem, ProblemLike
from mdp.errors import AttributeHints, ModelError
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.models.sampling import Sampler, sampler_of
from mdp.policies.adapter import ActionMap, AdaptedPolicy, ObservationMap
from mdp.policies.policy import Context, Policy, one_hot
from mdp.policies.tabular import TabularPolicy
from mdp.training.agent import Agent
from mdp.training.exploration import restart_horizon
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike, as_schedule
from planners.learning.agent import GreedyAgent
from planners.learning.behavior import UCB, Behavior, EpsilonGreedy, Softmax
from planners.learning.count_functions import (
    CountFunction,
    as_schedule_or_function,
    is_function,
    refuse_unsaved,
    without_functions,
)
from planners.learning.interaction import Actor
from planners.learning.q_table import QTable, Step
from planners.learning.runner import Runner, Trail, reindex_position
from planners.states import state_indices
from planners.tabular import checkpointing

_BYTES_PER_PAIR = 96
_EXPLORATION_SETTINGS = ("epsilon", "temperature", "ucb")
_check_unbounded = partial(as_schedule_or_function, high=np.inf)


def _check_probability(name: str, value: ScheduleLike) -> Schedule:
    return as_schedule(value, name, high=1)


def _check_step_size(name: str, value: Any) -> Any:
    refuse_unsaved(name, value)
    if not isinstance(value, str):
        return as_schedule_or_function(name, value)
    if value not in ("average", "horizon"):
        raise ValueError(
            f'{name}: give a number, a Schedule, a function, "average" or "horizon", not {value!r}.'
        )
    return value


@settings
class TabularLearner(GreedyAgent, AttributeHints):
    """A table of Q values, learned on an MDP or on an env with discrete observations.

    Args:
        problem: An MDP may later be replaced by one with the same states and actions, for a world
            that changes: `agent.problem = changed`.
        step_size: The learning rate: a number, a Schedule, or a function of n, for the n-th update
            of a Q value, from 1. With None it is n^(-5/8); with "average", 1 / n; with "horizon",
            (1 + h) / (n + h), where h starts at 2 / (1 - discount), at most 200, and falls with the
            square of the fraction of the run that is left.
        epsilon: The probability of a uniformly random action: a number, a Schedule, or a function
            of the episode's number, from 1. So may `temperature` and `ucb` be.
        temperature: Explore by softmax instead, at this temperature.
        ucb: Explore by upper confidence bounds instead: take the greatest
            Q + ucb * sqrt(ln t / n), at a state's t-th visit, for an action taken there n times.
        initial: The initial Q values. A number above the true values is optimistic.
        count_bonus: The probability of taking the action with the greatest discounted sum of
            exploration bonuses 1 / sqrt(n + 1), where n counts the visits to a state-action pair:
            a number or a Schedule.
        restarts: Where the problem has no time limit, truncate episodes after 1, 1, 2, 1, 1, 2, 1,
            1, 4... times 1 / (1 - discount) steps, taken as 10 to 100. Left at None, this and
            `count_bonus` are on in QLearning alone, and off once `epsilon`, `temperature` or `ucb`
            is given.
        plain: Run the published algorithm: every addition is off, unless you switch it on.
    """

    problem: ProblemLike = setting(kw_only=False)
    seed: Seed = setting(None, fixed=True)
    discount: float = setting(None, check_fraction)
    step_size: ScheduleLike | CountFunction | str | None = setting(None, _check_step_size)
    epsilon: ScheduleLike | CountFunction | None = setting(None, as_schedule_or_function)
    temperature: ScheduleLike | CountFunction | None = setting(None, _check_unbounded)
    ucb: ScheduleLike | CountFunction | None = setting(None, _check_unbounded)
    initial: float = setting(0.0, check_number, fixed=True)
    count_bonus: ScheduleLike | None = setting(None, _check_probability)
    restarts: bool | None = setting(None, check_flag)
    plain: bool = setting(False, check_flag, fixed=True)

    _default_epsilon = Schedule.linear(1.0, 0.1, over=0.5)
    # The settings whose defaults differ under `plain`, besides those that default to None.
    _plain: ClassVar[dict[str, Any]] = {}
    # An algorithm's own named tuples of arrays: a checkpoint stores `self._name` under "name".
    _stored: ClassVar[tuple[str, ...]] = ()

    _attribute_hints: ClassVar = {
        "policy": "the agent is itself a policy, and snapshot() gives its greedy one as a table",
        "V": "use values(), or value(state)",
        "Q": "use q_values(), or q_value(state, action)",
    }

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        if len(given := self._exploration_settings()) > 1:
            raise ValueError(f"give {given[0]} or {given[1]}, not both")
        model = self._resolved.model
        if model and model.observations and model.observations.aliased(~model.terminal).any():
            model = None  # It must not tell aliased states apart, so it learns from the env.
        self._model = model
        source = IndexedEnv(self._resolved) if model is None else self._sampler(model)
        self._source = source
        size = f"A table of {source.n_states:,} states and {source.n_actions:,} actions"
        require_memory(_BYTES_PER_PAIR * source.n_states * source.n_actions, size)
        self._table = QTable.filled(source.n_states, source.n_actions, self.initial)
        self._runner = Runner(source.n_states, source.n_actions)
        self._novelty = np.ones(self._table.q.shape)
        if isinstance(source, IndexedEnv):
            source.available = self._table.available
            self.action_start = source.actions.action(0) if self.has_probabilities else 0
        elif model is not None:
            self._table.available[:-1] = model.available
        self._greedy: tuple[Array, Policy] | None = None
        if not given:
            self.epsilon = self._default_epsilon

    # What has been learned

    @property
    def has_probabilities(self) -> bool:
        return self._model is not None or isinstance(self._resolved.action_space, spaces.Discrete)

    @property
    def visits(self) -> Array:
        """How often each action has been taken in each state, shaped like `q_values()`."""
        return self._runner.visits[:-1].copy()

    @property
    def trail(self) -> Trail:
        """The `states`, `actions` and `rewards` of the steps that were recorded."""
        if not self._runner.recorded:
            raise AttributeError('no steps were recorded: call learn with record="steps"')
        return Trail.of(self._runner.recorded, self.model_labels)

    def q_values(self, observations: Any = None) -> Array:
        """The Q values of a batch of observations, or the whole table; -inf where unavailable."""
        q_values, _ = self._q_and_policy()
        if observations is None:
            return q_values.copy()
        if isinstance(self._source, IndexedEnv):
            return q_values[self._source.states(observations)]
        return q_values[state_indices(self._source.n_states, observations)]

    def snapshot(self) -> Policy:
        """The greedy policy, ties going to the lowest action. On an MDP it is a TabularPolicy."""
        return self._q_and_policy()[1]

    def _q_and_policy(self) -> tuple[Array, Policy]:
        """The masked Q values and their greedy policy, cached until the next update."""
        if self._greedy is None:
            estimates = self._estimates()
            available = self._model.available if self._model else self._table.available[:-1]
            q_values = np.where(available, estimates, -np.inf)
            if isinstance(self._source, IndexedEnv):
                policy = _greedy_on_env(estimates, q_values, self._source, self.model_labels)
                self._greedy = q_values, policy
            else:
                self._greedy = q_values, TabularPolicy.greedy(q_values, model=self._model)
        return self._greedy

    def _estimates(self) -> Array:
        """A copy of the current Q values, without the row of the absorbing state."""
        return self._table.q[:-1].copy()

    def _q_table(self) -> Array:
        return self.q_values()

    # Training

    def _actors(self, steps: int) -> Iterator[Actor]:
        """Yield an Actor for each block of `steps`, with its schedules and way of exploring."""
        self._greedy, source = None, self._source
        if isinstance(source, IndexedEnv) and source.interrupted:
            self._abandon_episode()
        explores_by = self._exploration_settings()[0]
        self._runner.now.restart_horizon = self._restart_horizon()
        for actor in self._runner.actors(self, source, steps):
            self._tabulate_step_sizes(actor.now.max_steps)
            self._runner.fill_schedules(actor, self, self.step_size, explores_by, self._bonus())
            yield actor._replace(behavior=self._behavior(), novelty=self._novelty)
        self.diagnostics["exploration"] = self._exploration_now()

    def _behavior(self) -> Behavior:
        if self.ucb is not None:
            return UCB(self._runner.visits)
        return EpsilonGreedy() if self.temperature is None else Softmax()

    def _exploration_now(self) -> float:
        """Epsilon, the temperature or the UCB weight. A function's is for the latest episode."""
        exploration = getattr(self, self._exploration_settings()[0])
        if is_function(exploration):
            in_episode = int(self._runner.now.state >= 0)
            return float(exploration(max(len(self.log) + in_episode, 1)))
        return exploration(self.steps, self.total)

    def _tabulate_step_sizes(self, steps: int) -> None:
        """If `step_size` is a function, give the table the values that `steps` steps may use."""
        if is_function(self.step_size):
            step_sizes = self._runner.tabulate(self, "step_size", self._most_updates(steps))
            self._table = self._table._replace(step_sizes=step_sizes)

    def _most_updates(self, steps: int) -> int:
        """An upper bound on any value's count of updates after `steps` more steps."""
        return int(self._table.updates.max()) + steps

    def _training_context(self) -> AbstractContextManager[Any]:
        return self._source.in_use() if isinstance(self._source, IndexedEnv) else nullcontext()

    def _record_steps(self, wanted: bool) -> None:
        self._runner.records_steps = wanted

    def _sampler(self, model: MDP) -> Sampler:
        return sampler_of(model)

    def _abandon_episode(self) -> None:
        """Start a new episode at the next step. A subclass also clears its data on this one."""
        self._runner.abandon_episode()

    def _update(self, step: Step, next_action: int | None, step_size: float) -> None:
        """Call the loop's update rule. A learner that offers `single_update` defines this."""
        raise NotImplementedError

    # Settings

    def _exploration_settings(self) -> list[str]:
        return [name for name in _EXPLORATION_SETTINGS if getattr(self, name) is not None]

    @property
    def _uses_additions(self) -> bool:
        """Whether additions are on by default: not if `plain`, or once the exploration is given."""
        return not self.plain and self.epsilon == self._default_epsilon

    def _default_bonus(self) -> Schedule | None:
        return None

    def _default_restarts(self) -> bool:
        return False

    def _bonus(self) -> Any:
        """The count bonus's schedule, or None if it is off."""
        bonus: Any = self.count_bonus or self._default_bonus()
        return bonus if bonus and any(bonus.values) else None

    def _restart_horizon(self) -> int:
        """The shortest episode under restarts, or 0 if they are off."""
        wanted = self._default_restarts() if self.restarts is None else self.restarts
        return restart_horizon(self.discount) if wanted and not self._resolved.time_limit else 0

    def _additions(self) -> list[str]:
        visited = self._runner.visits.any(axis=1)
        in_use = {
            "count_bonus": self._bonus(),
            "restarts": self._restart_horizon(),
            "action masks": not self._table.available[visited].all(),
        }
        return [name for name in in_use if in_use[name]]

    def _on_setting_changed(self, name: str) -> None:
        self._greedy = None
        if name == "problem":
            self._switch_model(self.problem)
        if name in _EXPLORATION_SETTINGS:
            if getattr(self, name) is not None:  # The three exclude one another.
                vars(self).update({other: None for other in _EXPLORATION_SETTINGS if other != name})
            elif not self._exploration_settings():
                self.epsilon = self._default_epsilon

    def _switch_model(self, model: Any) -> None:
        """Continue on a changed model, with all that was learned, and from the same state."""
        indices = _match_changed_model(self._model, model)
        source, old, state = self._sampler(model), self._model, self._state()
        self._resolved, self._model, self._source = Problem(model), model, source
        self._restore(self._reindex_state(state, *indices) if indices else state)
        if old is not None and self.discount == old.discount:
            self.discount = model.discount

    # Checkpoints

    def _settings(self) -> dict[str, Any]:
        return without_functions(super()._settings())

    def _parts(self) -> dict[str, Any]:
        own = {name: getattr(self, f"_{name}") for name in self._stored}
        return {"table": self._table} | own

    def _state(self) -> dict[str, Any]:
        return checkpointing.pack(self._parts()) | {
            "position": self._runner.position(),
            "on_model": self._model is not None,
            "tally": {"visits": self._runner.visits, "novelty": self._novelty},
        }

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        position = reindex_position(state["position"], states, actions)
        return checkpointing.reindex(state, states, actions) | {"position": position}

    def _restore(self, state: dict[str, Any]) -> None:
        parts = checkpointing.unpack(state, self._parts())
        for name in self._stored:
            setattr(self, f"_{name}", parts[name])
        tally = checkpointing.unpack_tally(state, self._table.q.shape)
        self._runner.visits[:], self._novelty[:] = tally
        if (model := self._model) is not None:
            # A state that has become terminal keeps its actions: a learned model may lead there.
            self._table.available[:-1][~model.terminal] = model.available[~model.terminal]
            if state["on_model"] and self._runner.resume(state["position"], model.available):
                return
        self._abandon_episode()


def _match_changed_model(old: MDP | None, new: Any) -> tuple[Array, Array] | None:
    """The index in `old` of each state and action of `new`, or None if they are in one order."""
    if old is None or not isinstance(new, MDP) or new.observations != old.observations:
        raise ModelError(
            "only an MDP can be replaced, and by one with the same observations. Change an env in "
            "place, between two calls of learn"
        )
    for before, after in (
        (old.state_labels, new.state_labels),
        (old.action_labels, new.action_labels),
    ):
        unmatched = [x for x in after if x not in before] or [x for x in before if x not in after]
        if unmatched:
            on_grid = old.grid is not None and before.kind == "state"
            hint = ". Build both with gridworld(..., all_cells=True)" if on_grid else ""
            raise ModelError(
                f"a changed world needs the same {before.kind}s, and only one of the two has "
                f"{unmatched[0]!r}{hint}"
            )
    return ModelLabels(old.state_labels, old.action_labels, old.grid).positions_of(new)


def _greedy_on_env(
    estimates: Array, q_values: Array, env: IndexedEnv, labels: ModelLabels | None
) -> Policy:
    """Return the greedy policy of a Q-table, in the env's own observations and actions."""
    return AdaptedPolicy(
        _MaskedGreedy(estimates, q_values),
        ObservationMap(env.states),
        ActionMap(spaces.Discrete(env.n_actions), env.actions.space),
        input_space=env.states.space,
        model_labels=labels,
    )


class _MaskedGreedy(Policy):
    """The greedy action among those that the mask allows, by state index and action index.

    Without a mask it uses `q_values`, which are -inf where an action was masked in training.
    """

    def __init__(self, estimates: Array, q_values: Array) -> None:
        self._estimates = estimates
        self._q_values = q_values

    def probabilities(self, observations: Any, context: Context) -> Array:
        return one_hot(self.act(observations, context), self._q_values.shape[1])

    def act(self, observations: Any, context: Context) -> Array:
        if context.mask is None:
            return self._q_values[observations].argmax(axis=1)
        return np.where(context.mask, self._estimates[observations], -np.inf).argmax(axis=1)
