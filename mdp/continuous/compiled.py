"""The classic worlds with discrete actions, one state at a time, for kernels to step.

These are the equations of `classic`, which NumPy runs quickly only on many states at once.
"""

from dataclasses import astuple
from math import cos, pi, sin
from typing import NamedTuple

import gymnasium as gym
import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, lean_kernel
from mdp.continuous.classic import Acrobot, CartPole, ClassicDynamics, MountainCar
from mdp.continuous.known import dynamics_of
from mdp.envs.model_env import layers
from mdp.envs.problem import Problem
from mdp.errors import ModelError

_KINDS = (CartPole, MountainCar, Acrobot)
_CART_POLE, _MOUNTAIN_CAR, _ACROBOT = range(3)
# Any other wrapper, even one that only watches, must see the episodes.
_SILENT = (gym.wrappers.TimeLimit, gym.wrappers.OrderEnforcing, gym.wrappers.PassiveEnvChecker)

Four = tuple[float, float, float, float]


class Equations(NamedTuple):
    """Which world it is, its dataclass's fields in order, and the box that episodes start in."""

    kind: int
    parameters: Array
    start_box: Array

    @classmethod
    def of(cls, dynamics: ClassicDynamics) -> "Equations":
        """The equations of what `compilable` gave."""
        parameters = np.hstack(astuple(dynamics)).astype(float)  # type: ignore[call-overload]
        return cls(_KINDS.index(type(dynamics)), parameters, np.array(dynamics.start_box))


def compilable(problem: Problem) -> ClassicDynamics | None:
    """The problem's dynamics, if a kernel may step them in place of its env."""
    try:
        dynamics = dynamics_of(problem)
    except (ModelError, TypeError):
        return None
    env = problem.for_reading()
    watched = env.render_mode is not None or any(type(x) not in _SILENT for x in layers(env)[:-1])
    fits = isinstance(dynamics, ClassicDynamics) and type(dynamics) in _KINDS and not watched
    return dynamics if fits else None  # type: ignore[return-value]


@lean_kernel
def advance(equations: Equations, state: Array, action: int) -> tuple[float, bool]:
    """Move `state` on by one step, in place. Returns the reward, and whether the episode ended."""
    if equations.kind == _CART_POLE:
        return _cart_pole(equations.parameters, state, action)
    if equations.kind == _MOUNTAIN_CAR:
        return _mountain_car(equations.parameters, state, action)
    return _acrobot(equations.parameters, state, action)


@inner_kernel
def show(equations: Equations, state: Array, observation: Array) -> None:
    """Write what the env shows in `state`."""
    shift = 2 if equations.kind == _ACROBOT else 0
    for axis in range(len(state)):
        if axis < shift:
            observation[2 * axis], observation[2 * axis + 1] = cos(state[axis]), sin(state[axis])
        else:
            observation[axis + shift] = state[axis]


@inner_kernel
def _cart_pole(p: Array, state: Array, action: int) -> tuple[float, bool]:
    gravity, total_mass, pole_mass, half_length, moment = p[0], p[1], p[2], p[3], p[4]
    force, dt, position_limit, angle_limit, penalize_failure = p[5], p[6], p[7], p[8], p[9]
    velocity, angle, spin = state[1], state[2], state[3]
    drive = ((force if action == 1 else -force) + moment * spin**2 * sin(angle)) / total_mass
    inertia = half_length * (4 / 3 - pole_mass * cos(angle) ** 2 / total_mass)
    tipping = (gravity * sin(angle) - cos(angle) * drive) / inertia
    state[0] += dt * velocity
    state[1] += dt * (drive - moment * tipping * cos(angle) / total_mass)
    state[2] += dt * spin
    state[3] += dt * tipping
    failed = abs(state[0]) > position_limit or abs(state[2]) > angle_limit
    return (-1.0 if failed else 0.0) if penalize_failure else 1.0, failed


@inner_kernel
def _mountain_car(p: Array, state: Array, action: int) -> tuple[float, bool]:
    power, gravity, left, right, max_speed = p[0], p[1], p[2], p[3], p[4]
    velocity = state[1] + ((action - 1.0) * power - gravity * cos(3 * state[0]))
    velocity = min(max(velocity, -max_speed), max_speed)
    state[0] = min(max(state[0] + velocity, left), right)
    state[1] = 0.0 if state[0] == left and velocity < 0 else velocity
    return -1.0, state[0] >= p[5] and state[1] >= p[6]


@inner_kernel
def _acrobot(p: Array, state: Array, action: int) -> tuple[float, bool]:
    dt, torque, now = p[6], p[9 + action], (state[0], state[1], state[2], state[3])
    rates = 0.0, 0.0, 0.0, 0.0
    for ahead, weight in ((0.0, 1), (0.5, 2), (0.5, 2), (1.0, 1)):  # Fourth-order Runge-Kutta.
        rates = _acrobot_rates(p, now, rates, ahead * dt, torque)
        for axis in range(4):
            state[axis] += dt / 6 * weight * rates[axis]
    for joint in range(2):
        state[joint] -= 2 * pi * np.rint(state[joint] / (2 * pi))
        state[2 + joint] = min(max(state[2 + joint], -p[7 + joint]), p[7 + joint])
    above = -cos(state[0]) - cos(state[0] + state[1]) > 1
    return 0.0 if above else -1.0, above


@inner_kernel
def _acrobot_rates(p: Array, now: Four, rates: Four, dt: float, torque: float) -> Four:
    """The rates of change, a time `dt` along `rates` from `now`."""
    m1, m2, c1, c2, length, inertia = p[0], p[1], p[2], p[3], p[4], p[5]
    shoulder, elbow = now[0] + dt * rates[0], now[1] + dt * rates[1]
    shoulder_spin, elbow_spin = now[2] + dt * rates[2], now[3] + dt * rates[3]
    coupling, swing = m2 * length * c2 * cos(elbow), m2 * length * c2 * sin(elbow)
    m22 = m2 * c2**2 + inertia
    m12 = m22 + coupling
    m11 = m1 * c1**2 + m2 * length**2 + inertia + m22 + 2 * coupling
    lower_weight = 9.8 * m2 * c2 * sin(shoulder + elbow)
    weight = 9.8 * (m1 * c1 + m2 * length) * sin(shoulder) + lower_weight
    f1 = swing * elbow_spin * (elbow_spin + 2 * shoulder_spin) - weight
    f2 = torque - swing * shoulder_spin**2 - lower_weight
    scale = 1 / (m11 * m22 - m12**2)
    return shoulder_spin, elbow_spin, (m22 * f1 - m12 * f2) * scale, (m11 * f2 - m12 * f1) * scale
