"""Whatever a user calls a problem, resolved once into an object that hands out envs."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import cached_property
from typing import Any, Protocol, TypeAlias, runtime_checkable

import gymnasium as gym
from gymnasium.envs.registration import EnvSpec

from mdp.envs.copies import Copies, check_copies
from mdp.envs.model_env import Env, POMDPEnv, model_of, time_limit
from mdp.envs.pettingzoo import Team, as_gymnasium
from mdp.models.game import NEEDS_AN_OPPONENT, Game
from mdp.models.labels import Labels
from mdp.models.matching import ModelLabels
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP


@runtime_checkable
class Simulated(Protocol):
    """What can be sampled as an env: an MDP, a POMDP or a Dynamics."""

    def as_env(self) -> Env: ...


class Problem:
    """A model, dynamics, an env, an env id or a function that makes an env.

    Nothing is made until it is needed. An env object is the user's own, and is played itself.
    A PettingZoo parallel env is handed out as a `Team`.

    Attributes:
        given: What the user passed.
        model: That, if it is an MDP.
        pomdp: That, if it is a POMDP.
    """

    def __init__(self, given: Any) -> None:
        if isinstance(given, Game):
            raise TypeError(NEEDS_AN_OPPONENT)
        self.given, self._own = given, as_gymnasium(given)
        self.model = given if isinstance(given, MDP) else None
        self.pomdp = given if isinstance(given, POMDP) else None
        self._issued: weakref.WeakValueDictionary[int, Env] = weakref.WeakValueDictionary()
        self._checked = False

    @staticmethod
    def of(problem: ProblemLike) -> Problem:
        """`problem`, resolved unless it is already."""
        return problem if isinstance(problem, Problem) else Problem(problem)

    def env(self) -> Env:
        """An env to play. One that another agent is learning on right now is copied."""
        env = self._make() if self._issued else self._first
        if (owner := self._learner_on(env)) is not None:
            if not owner._checked:
                check_copies(env, may_play=False)
            env = Copies(env)()
        return self._issue(env)

    def another_env(self) -> Env:
        """An env that is neither the user's own nor one that was handed out before."""
        env = self._make()
        if env.unwrapped is self._first.unwrapped:
            if not self._checked:
                owner = self._learner_on(env)
                if not (owner and owner._checked):
                    check_copies(env, may_play=owner is None)
                self._checked = True
            env = Copies(env)()
        return self._issue(env)

    def factory(self) -> ProblemLike:
        """The problem in a form that pickles, and from which each env is a new one."""
        given = self._own
        if isinstance(given, Copies) or not (callable(given) or isinstance(given, gym.Env)):
            return given
        # A function may hand out the same env every time.
        with_one_env = self._make().unwrapped is self._first.unwrapped
        return Copies(self.another_env()) if with_one_env else given

    @contextmanager
    def playing(self, most: int = 1) -> Iterator[list[Env]]:
        """Up to `most` envs, closed afterwards. The user's own is played alone, and stays open."""
        envs = [self.env()]
        try:
            # A copy would hide episodes from the user's wrappers.
            while len(envs) < most and not isinstance(self._own, gym.Env):
                if (env := self.env()).unwrapped is envs[0].unwrapped:
                    break
                envs.append(env)
            yield envs
        finally:
            for env in envs:
                if env is not self._own:
                    env.close()

    @contextmanager
    def in_training(self) -> Iterator[None]:
        """For this block, anyone else who asks for one of this problem's envs gets a copy."""
        _learning.append(self)
        try:
            yield
        finally:
            _learning.remove(self)

    def prepare_copies(self) -> None:
        """Find out, before an episode is under way, whether the user's env can be copied."""
        if isinstance(self._own, gym.Env) and self._learner_on(self._own) is None:
            with suppress(ValueError):  # It is raised again if a copy is ever needed.
                check_copies(self._own)
                self._checked = True

    @property
    def observation_space(self) -> gym.Space[Any]:
        if self.model is None or self.model.observations is not None:
            return self._first.observation_space
        return gym.spaces.Discrete(self.model.n_states)

    @property
    def action_space(self) -> gym.Space[Any]:
        return self.model._action_space if self.model else self._first.action_space

    @property
    def time_limit(self) -> int | None:
        """The step at which episodes are cut, if the problem says."""
        return self.model.time_limit if self.model else time_limit(self._first)

    @property
    def is_team(self) -> bool:
        """Whether its env has many agents."""
        return not isinstance(self.given, Simulated) and isinstance(self._first, Team)

    @property
    def shown_model(self) -> MDP | None:
        """The model whose states and actions an agent sees by index, also through `as_env`."""
        model = self.model
        if model is None and self._is_bare():
            model = model_of(self._first)
        return model if model is not None and model.observations is None else None

    @property
    def shown_sensor(self) -> POMDP | None:
        """Likewise, the POMDP whose sensor's observations an agent sees by index."""
        if self.model is not None or not self._is_bare():
            return None
        core = self._first.unwrapped
        return core.pomdp if isinstance(core, POMDPEnv) and not core.pomdp._observes_start else None

    @property
    def shown_names(self) -> ModelLabels | None:
        """The labels of the indices that an agent sees and gives, if they have any."""
        if (pomdp := self.shown_sensor) is None:
            return ModelLabels.of(self.shown_model)
        seen = Labels([*pomdp.observation_labels, None], "observation")
        return ModelLabels(
            seen, pomdp.model.action_labels, available=pomdp._available_actions, sensed=True
        )

    def for_reading(self) -> Env:
        """An env to look at, never to reset or step."""
        return self._first

    def __reduce__(self) -> tuple[Any, ...]:
        return Problem, (self.given,)

    @cached_property
    def _first(self) -> Env:
        return self._make()

    def _is_bare(self) -> bool:
        """Whether no wrapper changes the env's spaces."""
        env, core = self._first, self._first.unwrapped
        return env.observation_space is core.observation_space and (
            env.action_space is core.action_space
        )

    def _make(self) -> Env:
        given = self._own
        if isinstance(given, Simulated):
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

    def _issue(self, env: Env) -> Env:
        self._issued[id(env.unwrapped)] = env.unwrapped
        return env

    def _holds(self, env: Env) -> bool:
        own = isinstance(self._own, gym.Env) and self._own.unwrapped is env.unwrapped
        return own or id(env.unwrapped) in self._issued

    def _learner_on(self, env: Env) -> Problem | None:
        return next((x for x in _learning if x is not self and x._holds(env)), None)


ProblemLike: TypeAlias = Problem | Simulated | Env | EnvSpec | str | Callable[[], Env]

# The problems of the agents that are inside `learn`.
_learning: list[Problem] = []
