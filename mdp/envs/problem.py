"""`Problem`: any form in which a user gives a problem, behind one interface that creates envs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Protocol, TypeAlias, runtime_checkable

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from mdp.envs.copies import EnvCopier, check_copies
from mdp.envs.model_env import Env, POMDPEnv, model_of, time_limit
from mdp.envs.normalization import Statistics, observation_statistics
from mdp.envs.pettingzoo import Team, as_gymnasium
from mdp.models.game import NEEDS_AN_OPPONENT, Game
from mdp.models.labels import Labels
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP


@runtime_checkable
class SupportsAsEnv(Protocol):
    """Anything that can be sampled as an env: an MDP, a POMDP or a Dynamics."""

    def as_env(self) -> Env: ...


class Problem:
    """A model, dynamics, an env, an env id or a function that makes an env.

    No env is created until one is needed. An env object is stepped itself, and is copied only if
    two are needed at once. A PettingZoo parallel env is returned as a `Team`.

    Attributes:
        given: What the user passed.
        model: The same, if it is an MDP.
        pomdp: The same, if it is a POMDP.
    """

    def __init__(self, given: Any) -> None:
        if isinstance(given, Game):
            raise TypeError(NEEDS_AN_OPPONENT)
        self.given, self._source = given, as_gymnasium(given)
        self.model = given if isinstance(given, MDP) else None
        self.pomdp = given if isinstance(given, POMDP) else None
        self._issued: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()
        self._copies_checked = False

    @staticmethod
    def of(problem: ProblemLike) -> Problem:
        return problem if isinstance(problem, Problem) else Problem(problem)

    def env(self) -> Env:
        """An env to step. One on which another agent is training at this moment is copied."""
        env = self._make() if self._issued else self._first_env
        return self._issue(env if self._trainer_of(env) is None else self._copy(env))

    def another_env(self) -> Env:
        """An env that is neither the user's own nor one that was returned before."""
        env = self._make()
        return self._issue(self._copy(env) if env.unwrapped is self._first_env.unwrapped else env)

    def factory(self) -> ProblemLike:
        """The problem in a form that pickles, and from which each env is a new one."""
        given = self._source
        if isinstance(given, EnvCopier) or not (callable(given) or isinstance(given, gym.Env)):
            return given
        # A function may return the same env every time.
        returns_one_env = self._make().unwrapped is self._first_env.unwrapped
        return EnvCopier(self.another_env()) if returns_one_env else given

    @contextmanager
    def open_envs(self, count: int = 1) -> Iterator[list[Env]]:
        """Up to `count` envs, closed afterwards. An env object is used alone, and stays open."""
        envs = [self.env()]
        try:
            # A copy would hide episodes from the user's wrappers.
            while len(envs) < count and not isinstance(self._source, gym.Env):
                if (env := self.env()).unwrapped is envs[0].unwrapped:
                    break
                envs.append(env)
            yield envs
        finally:
            for env in envs:
                if env is not self._source:
                    env.close()

    @contextmanager
    def in_training(self) -> Iterator[None]:
        """For this block, anyone else who asks for one of this problem's envs gets a copy."""
        _in_training.append(self)
        try:
            yield
        finally:
            _in_training.remove(self)

    def prepare_copies(self) -> None:
        """Check, before any episode has started, whether the user's env can be copied."""
        if isinstance(self._source, gym.Env) and self._trainer_of(self._source) is None:
            with suppress(ValueError):  # It is raised again if a copy is ever needed.
                check_copies(self._source)
                self._copies_checked = True

    @property
    def observation_space(self) -> gym.Space[Any]:
        if self.model is None or self.model.observations is not None:
            return self._first_env.observation_space
        return gym.spaces.Discrete(self.model.n_states)

    @property
    def action_space(self) -> gym.Space[Any]:
        return self.model._action_space if self.model else self._first_env.action_space

    @property
    def time_limit(self) -> int | None:
        """The step at which episodes are truncated, if the problem declares one."""
        return self.model.time_limit if self.model else time_limit(self._first_env)

    @property
    def is_team(self) -> bool:
        """Whether its env has many agents."""
        return not isinstance(self.given, SupportsAsEnv) and isinstance(self._first_env, Team)

    @property
    def observed_model(self) -> MDP | None:
        """The model whose state indices are the observations, also through `as_env`."""
        model = self.model
        if model is None and self._has_own_spaces():
            model = model_of(self._first_env)
        return model if model is not None and model.observations is None else None

    @property
    def observed_pomdp(self) -> POMDP | None:
        """Likewise, the POMDP whose sensor's indices are the observations."""
        if self.model is not None or not self._has_own_spaces():
            return None
        core = self._first_env.unwrapped
        return core.pomdp if isinstance(core, POMDPEnv) and not core.pomdp._observes_start else None

    @property
    def observed_labels(self) -> ModelLabels | None:
        """The labels of the observation and action indices, if they have any."""
        if (pomdp := self.observed_pomdp) is None:
            return ModelLabels.of(self.observed_model)
        observations = Labels([*pomdp.observation_labels, None], "observation")
        return ModelLabels(
            observations, pomdp.model.action_labels, available=pomdp._available_actions, sensed=True
        )

    def observation_statistics(self) -> Statistics:
        """A copy of the running statistics by which its first env normalises observations."""
        is_model = isinstance(self.given, SupportsAsEnv)
        return [] if is_model else observation_statistics(self._first_env)

    def reference_env(self) -> Env:
        """An env whose attributes may be read. It must not be reset or stepped."""
        return self._first_env

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.given,)

    @cached_property
    def _first_env(self) -> Env:
        return self._make()

    def _has_own_spaces(self) -> bool:
        """Whether no wrapper changes the env's spaces."""
        env, core = self._first_env, self._first_env.unwrapped
        return env.observation_space is core.observation_space and (
            env.action_space is core.action_space
        )

    def _make(self) -> Env:
        given = self._source
        if isinstance(given, SupportsAsEnv):
            return given.as_env()
        if isinstance(given, str | EnvSpec):
            try:
                return gym.make(given)
            except gym.error.Error as error:
                raise ValueError(f"Gymnasium cannot make {given!r}: {error}") from None
        env = as_gymnasium(given()) if callable(given) and not isinstance(given, gym.Env) else given
        if not isinstance(env, gym.Env):
            raise TypeError(
                "a problem is an MDP, a POMDP, a Gymnasium env, an env id or a function that "
                f"returns an env, not {type(env).__name__}"
            )
        return env

    def _copy(self, env: Env) -> Env:
        trainer = self._trainer_of(env)
        if not (self._copies_checked or (trainer and trainer._copies_checked)):
            check_copies(env, may_step=trainer is None)
        self._copies_checked = True
        return EnvCopier(env)()

    def _issue(self, env: Env) -> Env:
        self._issued[id(env.unwrapped)] = env.unwrapped
        return env

    def _holds(self, env: Env) -> bool:
        own = isinstance(self._source, gym.Env) and self._source.unwrapped is env.unwrapped
        return own or id(env.unwrapped) in self._issued

    def _trainer_of(self, env: Env) -> Problem | None:
        return next((x for x in _in_training if x is not self and x._holds(env)), None)


ProblemLike: TypeAlias = Problem | SupportsAsEnv | Env | EnvSpec | str | Callable[[], Env]

# The problems of the agents that are inside `learn`.
_in_training: list[Problem] = []
