"""What the tabular learners share: settings, a table, and the greedy policy. Each has its loop."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import AbstractContextManager, nullcontext
from functools import partial
from typing import Any, ClassVar

import numpy as np
from gymnasium.spaces import Discrete

from mdp._utils.arrays import Array
from mdp._utils.checks import check_flag, check_number, require_memory
from mdp.envs.problem import Problem, ProblemLike
from mdp.models.model import MDP
from mdp.models.sampling import Sampler, sampler_of
from mdp.policies.policy import Context, Policy
from mdp.policies.tabular import TabularPolicy
from mdp.training.exploration import restart_horizon
from mdp.training.hyperparameters import setting, settings
from mdp.training.schedules import Schedule, ScheduleLike, as_schedule
from planners.states import state_indices
from planners.tabular.parts import stored
from planners.tabular.parts.acting import ACTION, STATE, Actor, Position
from planners.tabular.parts.agent import TableAgent
from planners.tabular.parts.changes import places_in_changed
from planners.tabular.parts.envs import NumberedEnv, greedy_on_env
from planners.tabular.parts.table import QTable
from planners.tabular.parts.trail import Trail

FADING_EPSILON = Schedule.piecewise({0.0: 1.0, 0.5: 0.1, 1.0: 0.0})
"""An on-policy method values the policy that explores, so its exploration must end at 0."""

_BYTES_PER_PAIR = 96
_WAYS = ("epsilon", "temperature", "ucb")


def _schedule(name: str, value: ScheduleLike, high: float = 1) -> Schedule:
    return as_schedule(value, name, high=high)


def _step_size(name: str, value: Any) -> Schedule | str:
    if not isinstance(value, str):
        return _schedule(name, value)
    if value not in ("average", "horizon"):
        raise ValueError(
            f'{name}: give a number, a Schedule, "average" or "horizon", not {value!r}.'
        )
    return value


@settings
class TabularLearner(TableAgent):
    """A table of Q values, learned on an MDP or on an env with discrete observations.

    Args:
        problem: An MDP may later be replaced by one with the same states and actions, for a world
            that changes: `agent.problem = changed`.
        step_size: A number or a Schedule. With None a pair's n-th update takes n^(-5/8); with
            "average", 1 / n; with "horizon", (1 + h) / (n + h), where h starts at
            2 / (1 - discount), at most 200, and falls with the square of the run that is left.
        epsilon: The chance of a uniformly random action, as a number or a Schedule.
        temperature: Explore by softmax instead, with this number or Schedule.
        ucb: Explore by upper confidence bounds instead: take the greatest
            Q + ucb * sqrt(ln t / n), at a state's t-th visit, for an action taken there n times.
        initial: The first Q value of every pair. One above the true values is optimistic.
        count_bonus: The chance of taking the action that leads to the most bonuses of
            1 / sqrt(n + 1), for pairs tried n times: a number or a Schedule.
        restarts: Where the problem has no time limit, cut episodes after 1, 1, 2, 1, 1, 2, 1, 1,
            4... times 1 / (1 - discount) steps, taken as 10 to 100. Left at None, this and
            `count_bonus` are on in QLearning alone, and off once `epsilon`, `temperature` or `ucb`
            is given.
    """

    problem: ProblemLike = setting(kw_only=False)
    step_size: ScheduleLike | str | None = setting(None, _step_size)
    epsilon: ScheduleLike | None = setting(None, _schedule)
    temperature: ScheduleLike | None = setting(None, partial(_schedule, high=np.inf))
    ucb: ScheduleLike | None = setting(None, partial(_schedule, high=np.inf))
    initial: float = setting(0.0, check_number, fixed=True)
    count_bonus: ScheduleLike | None = setting(None, _schedule)
    restarts: bool | None = setting(None, check_flag)

    _default_epsilon = Schedule.linear(1.0, 0.1, over=0.5)
    _default_bonus: ClassVar[Schedule | None] = None
    _stored: ClassVar[tuple[str, ...]] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(ways := self._ways_given()) > 1:
            raise ValueError(f"give {ways[0]} or {ways[1]}, not both")
        model = self._resolved.model
        if model and model.observations and model.observations.aliased(~model.terminal).any():
            model = None  # It must not tell apart the states that look alike, so it plays the env.
        self._model = model
        source = NumberedEnv(self._resolved) if model is None else self._sampler(model)
        self._source = source
        size = f"A table of {source.n_states:,} states and {source.n_actions:,} actions"
        require_memory(_BYTES_PER_PAIR * source.n_states * source.n_actions, size)
        self._table = QTable.filled(source.n_states, source.n_actions, self.initial)
        self._visits = np.zeros(self._table.q.shape, np.int64)
        self._novelty = np.ones(self._table.q.shape)
        if isinstance(source, NumberedEnv):
            source.available = self._table.available
            self.action_start = source.actions.action(0) if self.has_probabilities else 0
        elif model is not None:
            self._table.available[:-1] = model.available
        self._frozen: tuple[Array, Policy] | None = None
        if not ways:
            self.epsilon = self._default_epsilon

    @property
    def has_probabilities(self) -> bool:
        return self._model is not None or isinstance(self._resolved.action_space, Discrete)

    @property
    def visits(self) -> Array:
        """How often each action has been taken in each state, shaped like `q_values()`."""
        return self._visits[:-1].copy()

    @property
    def trail(self) -> Trail:
        """The `states`, `actions` and `rewards` of the steps that were recorded."""
        if not self._trail:
            raise AttributeError('no steps were recorded: call learn with record="steps"')
        return Trail.of(self._trail, self.model_labels)

    def q_values(self, observations: Any = None) -> Array:
        """The Q values of a batch of observations, or the whole table; -inf where unavailable."""
        q_values, _ = self._freeze()
        if observations is None:
            return q_values.copy()
        if isinstance(self._source, NumberedEnv):
            return q_values[self._source.states(observations)]
        return q_values[state_indices(self._source.n_states, observations)]

    def values(self, observations: Any = None) -> Array:
        """The best Q value of each observation, or of every state; 0 where there is no action."""
        best = self.q_values(observations).max(axis=-1)
        return np.where(best == -np.inf, 0.0, best)

    def act(self, observations: Any, context: Context) -> Array:
        return self.snapshot().act(observations, context)

    def snapshot(self) -> Policy:
        """The greedy policy, ties going to the lowest action. On an MDP it is a TabularPolicy."""
        return self._freeze()[1]

    def _freeze(self) -> tuple[Array, Policy]:
        if self._frozen is None:
            estimates = self._estimates()
            available = self._model.available if self._model else self._table.available[:-1]
            q_values = np.where(available, estimates, -np.inf)
            if isinstance(self._source, NumberedEnv):
                policy = greedy_on_env(estimates, q_values, self._source, self.model_labels)
                self._frozen = q_values, policy
            else:
                self._frozen = q_values, TabularPolicy.greedy(q_values, model=self._model)
        return self._frozen

    def _estimates(self) -> Array:
        """A copy of the Q values as they stand, without the row for endings."""
        return self._table.q[:-1].copy()

    def _revise(self, name: str) -> None:
        self._frozen = None
        if name == "problem":
            self._move_to(self.problem)
        if name in _WAYS:
            if getattr(self, name) is not None:  # One way to explore puts the others aside.
                vars(self).update({other: None for other in _WAYS if other != name})
            elif not self._ways_given():
                self.epsilon = self._default_epsilon

    def _sampler(self, model: MDP) -> Sampler:
        return sampler_of(model)

    def _move_to(self, model: Any) -> None:
        """Go on in a changed world, with all that was learned, and from the same state."""
        places = places_in_changed(self._model, model)
        source, before, state = self._sampler(model), self._model, self._state()
        self._resolved, self._model, self._source = Problem(model), model, source
        self._restore(self._reindex_state(state, *places) if places else state)
        if before is not None and self.discount == before.discount:
            self.discount = model.discount

    def _ways_given(self) -> list[str]:
        return [name for name in _WAYS if getattr(self, name) is not None]

    @property
    def _explores_by_default(self) -> bool:
        return self.epsilon == self._default_epsilon != Schedule.constant(0)

    def _bonus(self) -> Any:
        """The count bonus's schedule, or None."""
        bonus: Any = self.count_bonus or (
            self._default_bonus if self._explores_by_default else None
        )
        return bonus if bonus and any(bonus.values) else None

    def _horizon(self) -> int:
        """The unit of the restarts, or 0 if there are none."""
        usual = self._default_bonus and self._explores_by_default and self.discount < 1
        wanted = usual if self.restarts is None else self.restarts
        return restart_horizon(self.discount) if wanted and not self._resolved.time_limit else 0

    def _additions(self) -> list[str]:
        on = {
            "count_bonus": self._bonus(),
            "restarts": self._horizon(),
            "action masks": not self._table.available[self._visits.any(axis=1)].all(),
        }
        return [name for name in on if on[name]]

    def _record_steps(self, wanted: bool) -> None:
        self._keeps_steps = wanted

    def _q_table(self) -> Array:
        return self.q_values()

    def _blocks(self, steps: int) -> Iterator[Actor]:
        """An actor for each block of the steps, with the schedules read for it."""
        self._frozen, source = None, self._source
        if isinstance(source, NumberedEnv) and source.lost:
            self._abandon_episode()
        exploring: Any = self.temperature or self.ucb or self.epsilon
        way: dict[str, Any] = {"softmax": self.temperature is not None, "ucb": self.ucb is not None}
        aids: dict[str, Any] = {"novelty": self._novelty, "horizon": self._horizon()}
        for actor in self._actors(source, steps):
            aided = actor._replace(episode=len(self.log) + 1, **aids)
            yield self._scheduled(aided, self.step_size, exploring, self._bonus(), **way)
        self.diagnostics["exploration"] = exploring(self.steps, self.total)

    def _training_context(self) -> AbstractContextManager[Any]:
        return self._source.in_use() if isinstance(self._source, NumberedEnv) else nullcontext()

    def _abandon_episode(self) -> None:
        """Settle, or drop, what is held of an unfinished episode."""
        self._position = Position.between_episodes()

    def _parts(self) -> dict[str, Any]:
        return {name: getattr(self, f"_{name}") for name in ("table", "position", *self._stored)}

    def _state(self) -> dict[str, Any]:
        tally = {"visits": self._visits, "novelty": self._novelty}
        return stored.pack(self._parts()) | {"on_model": self._model is not None, "tally": tally}

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        return stored.renumbered(state, states, actions)

    def _restore(self, state: dict[str, Any]) -> None:
        for name, part in stored.unpack(state, self._parts()).items():
            setattr(self, f"_{name}", part)
        self._visits[:] = stored.visits_in(state, self._visits.shape)
        self._novelty[:] = stored.novelty_in(state, self._novelty.shape)
        resumes = (model := self._model) is not None and state["on_model"]
        if model is not None:
            # A state that has become terminal keeps its actions: a learned model may lead there.
            live, place = ~model.terminal, self._position.place
            self._table.available[:-1][live] = model.available[live]
            if place[STATE] >= 0:
                allowed = model.available[place[STATE]]
                resumes &= allowed.any() if place[ACTION] < 0 else allowed[place[ACTION]]
        if not resumes:
            self._abandon_episode()
