"""Gymnasium's five classic-control worlds, stepping any number of states at once."""

from __future__ import annotations

from abc import abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from mdp.continuous.dynamics import Dynamics, Floats, Step, wrap


class DefaultGrid(NamedTuple):
    """The arguments that `discretize` takes when it is given none."""

    bounds: list[tuple[float, float]]
    bins: tuple[int, ...]
    discount: float
    actions: int | None = None


class ClassicDynamics(Dynamics):
    """The equations of one Gymnasium env, with the parameters read from an instance of it."""

    env_class: ClassVar[str]
    start_box: ClassVar[tuple[list[float], list[float]]]

    @classmethod
    @abstractmethod
    def parameters_of(cls, env: Any) -> Self:
        """The dynamics with an unwrapped env's parameters."""

    @abstractmethod
    def default_grid(self) -> DefaultGrid:
        """A grid that covers the states that matter, fine enough for a strong policy."""

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        low, high = self.start_box
        return rng.uniform(low, high, (count, len(low)))


@dataclass
class CartPole(ClassicDynamics):
    """A pole hinged on a cart that is pushed left or right (Barto, Sutton and Anderson 1983)."""

    gravity: float
    total_mass: float
    pole_mass: float
    half_length: float
    pole_moment: float
    force: float
    dt: float
    position_limit: float
    angle_limit: float
    penalize_failure: bool

    env_class = "gymnasium.envs.classic_control.cartpole.CartPoleEnv"
    state_names = ("position", "velocity", "angle", "angular velocity")
    start_box = ([-0.05] * 4, [0.05] * 4)

    @classmethod
    def parameters_of(cls, env: Any) -> Self:
        pole = env.masspole, env.length, env.polemass_length
        limits = env.x_threshold, env.theta_threshold_radians
        penalize = env._sutton_barto_reward
        return cls(env.gravity, env.total_mass, *pole, env.force_mag, env.tau, *limits, penalize)

    def default_grid(self) -> DefaultGrid:
        edges = self.position_limit, 3.0, self.angle_limit, 3.0
        return DefaultGrid([(-edge, edge) for edge in edges], (9, 9, 15, 15), discount=0.99)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        _, velocity, angle, spin = states.T
        sin, cos = np.sin(angle), np.cos(angle)
        push = np.where(actions == 1, self.force, -self.force)
        drive = (push + self.pole_moment * spin**2 * sin) / self.total_mass
        inertia = self.half_length * (4 / 3 - self.pole_mass * cos**2 / self.total_mass)
        tipping = (self.gravity * sin - cos * drive) / inertia
        acceleration = drive - self.pole_moment * tipping * cos / self.total_mass
        moved = states + self.dt * np.column_stack([velocity, acceleration, spin, tipping])
        failed = (abs(moved[:, 0]) > self.position_limit) | (abs(moved[:, 2]) > self.angle_limit)
        rewards = np.where(failed, -1.0, 0.0) if self.penalize_failure else np.ones(len(states))
        return moved, rewards, failed


@dataclass
class MountainCar(ClassicDynamics):
    """A car too weak to climb out of a valley without a run-up, at -1 a step (Moore 1990)."""

    power: float
    gravity: float
    left: float
    right: float
    max_speed: float
    goal_position: float
    goal_velocity: float

    env_class = "gymnasium.envs.classic_control.mountain_car.MountainCarEnv"
    state_names = ("position", "velocity")
    start_box = ([-0.6, 0.0], [-0.4, 0.0])

    @classmethod
    def parameters_of(cls, env: Any) -> Self:
        limits = env.min_position, env.max_position, env.max_speed
        return cls(env.force, env.gravity, *limits, env.goal_position, env.goal_velocity)

    def default_grid(self) -> DefaultGrid:
        bounds = [(self.left, self.right), (-self.max_speed, self.max_speed)]
        return DefaultGrid(bounds, (251, 251), discount=0.999)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        moved, arrived = self._drive(states, actions - 1.0)
        return moved, np.full(len(states), -1.0), arrived

    def _drive(self, states: Floats, throttle: Floats) -> tuple[Floats, NDArray[np.bool_]]:
        position, velocity = states.T
        velocity = velocity + (throttle * self.power - self.gravity * np.cos(3 * position))
        velocity = velocity.clip(-self.max_speed, self.max_speed)
        position = (position + velocity).clip(self.left, self.right)
        velocity[(position == self.left) & (velocity < 0)] = 0.0
        arrived = (position >= self.goal_position) & (velocity >= self.goal_velocity)
        return np.column_stack([position, velocity]), arrived


class ContinuousMountainCar(MountainCar):
    """The same car with a throttle from -1 to 1: fuel costs, and arriving pays 100."""

    env_class = "gymnasium.envs.classic_control.continuous_mountain_car.Continuous_MountainCarEnv"

    @classmethod
    def parameters_of(cls, env: Any) -> Self:
        limits = env.min_position, env.max_position, env.max_speed
        return cls(env.power, 0.0025, *limits, env.goal_position, env.goal_velocity)

    def default_grid(self) -> DefaultGrid:
        return DefaultGrid(super().default_grid().bounds, (121, 121), discount=0.9998, actions=11)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        throttle = actions[:, 0].astype(np.float64)
        moved, arrived = self._drive(states, throttle.clip(-1, 1))
        return moved, 100.0 * arrived - 0.1 * throttle**2, arrived


@dataclass
class Pendulum(ClassicDynamics):
    """A rod to swing up and balance with a weak motor. The angle is 0 upright."""

    gravity: float
    mass: float
    length: float
    dt: float
    max_speed: float
    max_torque: float

    env_class = "gymnasium.envs.classic_control.pendulum.PendulumEnv"
    state_names = ("angle", "angular velocity")
    angles = (0,)
    start_box = ([-np.pi, -1.0], [np.pi, 1.0])

    @classmethod
    def parameters_of(cls, env: Any) -> Self:
        return cls(env.g, env.m, env.l, env.dt, env.max_speed, env.max_torque)

    def default_grid(self) -> DefaultGrid:
        bounds = [(-np.pi, np.pi), (-self.max_speed, self.max_speed)]
        return DefaultGrid(bounds, (200, 201), discount=0.995, actions=9)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        angle, spin = wrap(states[:, 0]), states[:, 1]
        torque = actions[:, 0].astype(np.float64).clip(-self.max_torque, self.max_torque)
        rewards = -(angle**2 + 0.1 * spin**2 + 0.001 * torque**2)
        falling = 1.5 * self.gravity / self.length * np.sin(angle)
        spin = spin + self.dt * (falling + 3 / (self.mass * self.length**2) * torque)
        spin = spin.clip(-self.max_speed, self.max_speed)
        moved = np.column_stack([wrap(angle + self.dt * spin), spin])
        return moved, rewards, np.zeros(len(states), dtype=bool)

    def state_of(self, observations: NDArray[Any]) -> Floats:
        cos, sin, spin = np.asarray(observations, dtype=np.float64).T
        return np.column_stack([np.arctan2(sin, cos), spin])

    def observation_of(self, states: Floats) -> NDArray[Any]:
        angle, spin = states.T
        return np.column_stack([np.cos(angle), np.sin(angle), spin])


@dataclass
class Acrobot(ClassicDynamics):
    """Two links with a motor at the elbow, to swing the tip above a line (Sutton 1996)."""

    masses: tuple[float, float]
    centers: tuple[float, float]
    upper_length: float
    inertia: float
    dt: float
    max_speeds: tuple[float, float]
    torques: tuple[float, ...]

    env_class = "gymnasium.envs.classic_control.acrobot.AcrobotEnv"
    state_names = ("shoulder angle", "elbow angle", "shoulder velocity", "elbow velocity")
    angles = (0, 1)
    start_box = ([-0.1] * 4, [0.1] * 4)

    @classmethod
    def parameters_of(cls, env: Any) -> Self:
        masses, speeds = (env.LINK_MASS_1, env.LINK_MASS_2), (env.MAX_VEL_1, env.MAX_VEL_2)
        links = (env.LINK_COM_POS_1, env.LINK_COM_POS_2), env.LINK_LENGTH_1, env.LINK_MOI
        return cls(masses, *links, env.dt, speeds, tuple(env.AVAIL_TORQUE))

    def default_grid(self) -> DefaultGrid:
        # A swing ends at the line long before the joints near their speed limits.
        bounds = [(-np.pi, np.pi), (-np.pi, np.pi), (-5.0, 5.0), (-9.0, 9.0)]
        return DefaultGrid(bounds, (28, 24, 25, 21), discount=0.99)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        torque, now = np.take(self.torques, actions), np.ascontiguousarray(states.T)
        k1 = self._rates(now, torque)  # one step of fourth-order Runge-Kutta
        k2 = self._rates(now + self.dt / 2 * k1, torque)
        k3 = self._rates(now + self.dt / 2 * k2, torque)
        k4 = self._rates(now + self.dt * k3, torque)
        moved = (now + self.dt / 6 * (k1 + 2 * k2 + 2 * k3 + k4)).T
        limits = np.array(self.max_speeds)
        moved = np.hstack([wrap(moved[:, :2]), moved[:, 2:].clip(-limits, limits)])
        above = -np.cos(moved[:, 0]) - np.cos(moved[:, 0] + moved[:, 1]) > 1
        return moved, np.where(above, 0.0, -1.0), above

    def _rates(self, state: Floats, torque: Floats) -> Floats:
        """Solve the manipulator equation M(q) q'' = forces for the joints' accelerations."""
        shoulder, elbow, shoulder_spin, elbow_spin = state
        (m1, m2), (c1, c2), length = self.masses, self.centers, self.upper_length
        coupling = m2 * length * c2 * np.cos(elbow)
        swing = m2 * length * c2 * np.sin(elbow)
        m22 = m2 * c2**2 + self.inertia
        m12 = m22 + coupling
        m11 = m1 * c1**2 + m2 * length**2 + self.inertia + m22 + 2 * coupling
        lower_weight = 9.8 * m2 * c2 * np.sin(shoulder + elbow)
        weight = 9.8 * (m1 * c1 + m2 * length) * np.sin(shoulder) + lower_weight
        f1 = swing * elbow_spin * (elbow_spin + 2 * shoulder_spin) - weight
        f2 = torque - swing * shoulder_spin**2 - lower_weight
        determinant = m11 * m22 - m12**2
        accelerations = (m22 * f1 - m12 * f2) / determinant, (m11 * f2 - m12 * f1) / determinant
        return np.stack([shoulder_spin, elbow_spin, *accelerations])

    def state_of(self, observations: NDArray[Any]) -> Floats:
        seen = np.asarray(observations, dtype=np.float64)
        return np.hstack([np.arctan2(seen[:, [1, 3]], seen[:, [0, 2]]), seen[:, 4:]])

    def observation_of(self, states: Floats) -> NDArray[Any]:
        cos, sin = np.cos(states[:, :2]).T, np.sin(states[:, :2]).T
        return np.column_stack([cos[0], sin[0], cos[1], sin[1], states[:, 2:]])


CLASSIC = (CartPole, MountainCar, ContinuousMountainCar, Pendulum, Acrobot)
