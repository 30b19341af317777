"""Collecting from PettingZoo's parallel envs, whose agents all share one policy."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from deep.collectors.env_copies import LocalEnvs
from deep.collectors.envs import EnvCollector
from deep.parts.buffers import JointStep
from mdp._utils.arrays import Array
from mdp.envs.pettingzoo import Team
from mdp.envs.problem import Problem
from mdp.envs.stepper import TeamStepper, to_env_actions
from mdp.training.history import EpisodeLog


class TeamCollector(EnvCollector):
    """Has a row for each living agent of each env, and a step gives a transition for each.

    Those that were in the step before come first, in the same order, and then any newcomers.
    """

    steppers: Any

    def _open(self, problem: Problem, count: int, workers: int) -> LocalEnvs:
        if workers > 1:
            raise ValueError("Envs of many agents are stepped in this process: use workers=1.")
        team = problem.reference_env()
        assert isinstance(team, Team)
        self.agents = len(team.names)
        self._acted: Sequence[Any] = ()
        return LocalEnvs(problem, count, TeamStepper)

    @property
    def origins(self) -> Array:
        rows = {member: row for row, member in enumerate(self._acted)}
        return np.array([rows.get(member, -1) for member in self.steppers])

    def step(self, actions: Array, log: EpisodeLog, step: int) -> JointStep:
        """Take an action for each row, after `step` steps in all. The log sums over agents."""
        rows, masks, self._acted = self.rows, self.masks, self.steppers
        commands = to_env_actions(self.actions.decode(actions), self.actions.space)
        chosen = dict(zip(self._acted, commands, strict=True))
        teams: Any = self.envs.steppers
        outcomes = self.envs.step([[chosen[x] for x in team.members] for team in teams])
        super()._look()  # The next observations, also of agents that have finished.
        next_masks = np.ones((len(rows), 0), bool) if self.masks is None else self.masks
        masks = np.ones_like(next_masks) if masks is None else masks
        each = [(x.reward, x.terminated, not x.running) for x in self._acted]
        rewards, terminated, ended = map(np.array, zip(*each, strict=True))
        joint = JointStep(rows, masks, actions, rewards, self.rows, next_masks, terminated, ended)
        for index, (team, (*_, truncated)) in enumerate(zip(teams, outcomes, strict=True)):
            if not team.running:
                log.add(step + index + 1, team.length, team.episode_return, truncated)
                self.envs.reset(index, None)
        if ended.any() or len(rows) != sum(len(team.members) for team in teams):
            self._look()
        return joint

    def _look(self) -> None:
        teams: Any = self.envs.steppers
        living = dict.fromkeys(member for team in teams for member in team.members)
        if len(living) > self.agents * len(teams):
            raise ValueError("This env has more agents alive than its possible_agents lists.")
        self.steppers = list(dict.fromkeys(x for x in self._acted if x in living) | living)
        super()._look()
