"""Worlds with no table of states, stepped as if they had two: the last state, and the next.

Each step writes its observation's features over those of the state before last. So the loops that
run on a model's states run here too. Row 2 means "the episode has ended".
"""

from typing import Any, NamedTuple

import numpy as np
from gymnasium import Space
from numpy.random import Generator

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel
from mdp._utils.seeding import env_seed
from mdp._utils.spaces import batched
from mdp.continuous.classic import Equations, step_in_place, write_observation
from mdp.envs.problem import Problem
from planners.linear.features import Sparse, Tiles, Vectors
from planners.linear.tile_coding import Tiling, find_tiles
from planners.tabular.parts.acting import compile_source
from planners.tabular.parts.envs import NumberedEnv

ROWS = 2


class Simulation(NamedTuple):
    """Known equations, tile coded within the kernel."""

    equations: Equations
    state: Array
    observation: Array
    tiling: Tiling
    indices: Array
    n_actions: int
    n_states: int = ROWS


def _start(source: Simulation, rng: Generator) -> int:
    box = source.equations.start_box
    for axis in range(len(source.state)):
        source.state[axis] = box[0, axis] + (box[1, axis] - box[0, axis]) * rng.random()
    return _look(source, 0)


def _step(source: Simulation, state: int, action: int, rng: Generator) -> tuple[float, int, bool]:
    reward, ended = step_in_place(source.equations, source.state, action)
    return reward, ROWS if ended else _look(source, 1 - state), False


@inner_kernel
def _look(source: Simulation, row: int) -> int:
    write_observation(source.equations, source.state, source.observation)
    find_tiles(source.tiling, source.observation, source.indices[row])
    return row


compile_source(Simulation, _start, _step)


class _Rows(NamedTuple):
    space: Space[Any]
    size: int = ROWS


class CodedEnv(NumberedEnv):
    """Any env, with its observations coded in Python."""

    def __init__(self, problem: Problem, coder: Tiles | Vectors, rng: Generator) -> None:
        super().__init__(problem, _Rows(problem.observation_space))
        self._coder, self._row = coder, 0
        # Only a real observation is sure to suit a function, which then says how many features.
        self.stepper.reset(env_seed(rng))
        self._seeded = self._begun = True
        shape = ROWS + 1, *self._code()[1][0].shape[1:]
        self.features = np.zeros(shape, np.uint32), np.zeros(shape)
        self.stepper.pause()

    def _code(self) -> tuple[Array, Sparse]:
        mask, seen = self.stepper.mask, batched(self.states.space, [self.stepper.observation])
        allowed = np.ones(self.n_actions, bool) if mask is None else self.actions.joint(mask)
        return allowed, self._coder(seen, allowed[None])

    def _state(self) -> int:
        self._row = row = 1 - self._row
        allowed, (self.features[0][row], self.features[1][row]) = self._code()
        if self.available is not None:
            self.available[row] = allowed
        return row
