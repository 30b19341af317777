"""The dynamics of Gymnasium's five classic-control environments.

Each equation of motion is written once, as arithmetic with no `if` on the state. NumPy runs it on
a batch, where each coordinate is an (n,) array, and Numba compiles it for one state at a time. Its
argument `p` holds the problem's `parameters()`.
"""

from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar, NamedTuple, Self, TypeVar

import numpy as np
from numpy.typing import NDArray

from mdp._utils.arrays import Array
from mdp._utils.kernels import inline_as, inner_kernel, lean_kernel
from mdp.continuous.dynamics import Dynamics, Floats, Step, wrap

Value = Any
"""A float inside a kernel, or an (n,) array for a batch of states."""
F = TypeVar("F", bound=Callable[..., Any])


def _elementwise(function: F) -> F:
    """Let kernels call `function` on scalars. Python calls it unchanged, on arrays."""
    inline_as(function, function)
    return function


_elementwise(wrap)


def _clip(value: Value, low: float, high: float) -> Value:
    return value.clip(low, high)


def _where(condition: Value, if_true: Value, if_false: Value) -> Value:
    return np.where(condition, if_true, if_false)


# On scalars, the same operations need no arrays.
inline_as(_clip, lambda value, low, high: min(max(value, low), high))
inline_as(_where, lambda condition, if_true, if_false: if_true if condition else if_false)


class DefaultGrid(NamedTuple):
    """The default arguments of `discretize` for one problem."""

    bounds: list[tuple[float, float]]
    bins: tuple[int, ...]
    discount: float
    actions: int | None = None


class ClassicDynamics(Dynamics):
    """The equations of one Gymnasium env, with the parameters read from an instance of it."""

    env_class: ClassVar[str]
    start_box: ClassVar[tuple[list[float], list[float]]]
    __dataclass_fields__: ClassVar[dict[str, Any]]

    @classmethod
    @abstractmethod
    def parameters_of(cls, env: Any) -> Self:
        """The dynamics with an unwrapped env's parameters."""

    @abstractmethod
    def default_grid(self) -> DefaultGrid:
        """A grid that covers the reachable states finely enough for a good policy."""

    def start(self, count: int, rng: np.random.Generator) -> Floats:
        low, high = self.start_box
        return rng.uniform(low, high, (count, len(low)))

    def parameters(self) -> tuple[Any, ...]:
        """The dataclass fields in order, which is how the equations index them."""
        return tuple(getattr(self, name) for name in self.__dataclass_fields__)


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
        next_state, rewards, failed = _cart_pole(self.parameters(), states.T, actions)
        return np.column_stack(next_state), rewards, failed


@_elementwise
def _cart_pole(p: Any, state: Any, action: Value) -> tuple[Any, Value, Value]:
    """One Euler step. Returns the next state's coordinates, the reward and `terminated`."""
    gravity, total_mass, pole_mass, half_length, pole_moment = p[0], p[1], p[2], p[3], p[4]
    force, dt, position_limit, angle_limit, penalize_failure = p[5], p[6], p[7], p[8], p[9]
    position, velocity, angle, angular_velocity = state[0], state[1], state[2], state[3]
    sin, cos = np.sin(angle), np.cos(angle)
    push = _where(action == 1, force, -force)
    drive = (push + pole_moment * angular_velocity**2 * sin) / total_mass
    inertia = half_length * (4 / 3 - pole_mass * cos**2 / total_mass)
    angular_acceleration = (gravity * sin - cos * drive) / inertia
    acceleration = drive - pole_moment * angular_acceleration * cos / total_mass
    next_state = (
        position + dt * velocity,
        velocity + dt * acceleration,
        angle + dt * angular_velocity,
        angular_velocity + dt * angular_acceleration,
    )
    failed = (np.abs(next_state[0]) > position_limit) | (np.abs(next_state[2]) > angle_limit)
    # Sutton and Barto's reward is -1 on failure and otherwise 0. Gymnasium's is always 1.
    on_failure, otherwise = (-1.0, 0.0) if penalize_failure else (1.0, 1.0)
    return next_state, _where(failed, on_failure, otherwise), failed


@dataclass
class MountainCar(ClassicDynamics):
    """An underpowered car that must gain momentum to leave a valley (Moore 1990)."""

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
        next_state, reward, arrived = _mountain_car(self.parameters(), states.T, actions)
        return np.column_stack(next_state), np.full(len(states), reward), arrived


@_elementwise
def _mountain_car(p: Any, state: Any, action: Value) -> tuple[Any, Value, Value]:
    """Actions 0, 1 and 2 are throttles of -1, 0 and 1. Every reward is -1."""
    next_state, arrived = _drive(p, state, action - 1.0)
    return next_state, -1.0, arrived


@_elementwise
def _drive(p: Any, state: Any, throttle: Value) -> tuple[Any, Value]:
    """The car's next position and velocity, and whether it has reached the goal."""
    power, gravity, left, right, max_speed = p[0], p[1], p[2], p[3], p[4]
    goal_position, goal_velocity = p[5], p[6]
    velocity = state[1] + (throttle * power - gravity * np.cos(3 * state[0]))
    velocity = _clip(velocity, -max_speed, max_speed)
    position = _clip(state[0] + velocity, left, right)
    hits_wall = (position == left) & (velocity < 0)
    velocity = _where(hits_wall, 0.0, velocity)
    return (position, velocity), (position >= goal_position) & (velocity >= goal_velocity)


class ContinuousMountainCar(MountainCar):
    """The mountain car with a throttle u in [-1, 1]. Rewards are -0.1 u^2, +100 at the goal."""

    env_class = "gymnasium.envs.classic_control.continuous_mountain_car.Continuous_MountainCarEnv"

    @classmethod
    def parameters_of(cls, env: Any) -> Self:
        limits = env.min_position, env.max_position, env.max_speed
        return cls(env.power, 0.0025, *limits, env.goal_position, env.goal_velocity)

    def default_grid(self) -> DefaultGrid:
        return DefaultGrid(super().default_grid().bounds, (121, 121), discount=0.9998, actions=11)

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        throttle = actions[:, 0].astype(np.float64)
        next_state, rewards, arrived = _continuous_car(self.parameters(), states.T, throttle)
        return np.column_stack(next_state), rewards, arrived


@_elementwise
def _continuous_car(p: Any, state: Any, throttle: Value) -> tuple[Any, Value, Value]:
    next_state, arrived = _drive(p, state, _clip(throttle, -1.0, 1.0))
    return next_state, 100.0 * arrived - 0.1 * throttle**2, arrived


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
        torque = actions[:, 0].astype(np.float64)
        next_state, rewards = _pendulum(self.parameters(), states.T, torque)
        return np.column_stack(next_state), rewards, np.zeros(len(states), dtype=bool)

    def state_of(self, observations: NDArray[Any]) -> Floats:
        cos, sin, angular_velocity = np.asarray(observations, dtype=np.float64).T
        return np.column_stack([np.arctan2(sin, cos), angular_velocity])

    def observation_of(self, states: Floats) -> NDArray[Any]:
        angle, angular_velocity = states.T
        return np.column_stack([np.cos(angle), np.sin(angle), angular_velocity])


@_elementwise
def _pendulum(p: Any, state: Any, torque: Value) -> tuple[Any, Value]:
    """One semi-implicit Euler step. Returns the next state's coordinates and the reward."""
    gravity, mass, length, dt, max_speed, max_torque = p[0], p[1], p[2], p[3], p[4], p[5]
    angle, velocity, torque = wrap(state[0]), state[1], _clip(torque, -max_torque, max_torque)
    reward = -(angle**2 + 0.1 * velocity**2 + 0.001 * torque**2)
    acceleration = 1.5 * gravity / length * np.sin(angle) + 3 / (mass * length**2) * torque
    velocity = _clip(velocity + dt * acceleration, -max_speed, max_speed)
    return (wrap(angle + dt * velocity), velocity), reward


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
        # An episode terminates long before the joints reach their speed limits.
        bounds = [(-np.pi, np.pi), (-np.pi, np.pi), (-5.0, 5.0), (-9.0, 9.0)]
        return DefaultGrid(bounds, (28, 24, 25, 21), discount=0.99)

    def parameters(self) -> tuple[Any, ...]:
        """The fields in order, with the tuples flattened."""
        links = *self.masses, *self.centers, self.upper_length, self.inertia
        return *links, self.dt, *self.max_speeds, *self.torques

    def step(self, states: Floats, actions: NDArray[Any], rng: np.random.Generator) -> Step:
        state, torques = np.ascontiguousarray(states.T), np.take(self.torques, actions)
        next_state, rewards, above = _acrobot(self.parameters(), state, torques)
        return np.column_stack(next_state), rewards, above

    def state_of(self, observations: NDArray[Any]) -> Floats:
        observed = np.asarray(observations, dtype=np.float64)
        return np.hstack([np.arctan2(observed[:, [1, 3]], observed[:, [0, 2]]), observed[:, 4:]])

    def observation_of(self, states: Floats) -> NDArray[Any]:
        cos, sin = np.cos(states[:, :2]).T, np.sin(states[:, :2]).T
        return np.column_stack([cos[0], sin[0], cos[1], sin[1], states[:, 2:]])


@_elementwise
def _acrobot(p: Any, state: Any, torque: Value) -> tuple[Any, Value, Value]:
    """One step of the classical fourth-order Runge-Kutta method."""
    dt, max_shoulder_speed, max_elbow_speed = p[6], p[7], p[8]
    k1 = _acrobot_derivative(p, state, torque)
    k2 = _acrobot_derivative(p, _add_scaled(state, dt / 2, k1), torque)
    k3 = _acrobot_derivative(p, _add_scaled(state, dt / 2, k2), torque)
    k4 = _acrobot_derivative(p, _add_scaled(state, dt, k3), torque)
    slope = _add_scaled(_add_scaled(_add_scaled(k1, 2.0, k2), 2.0, k3), 1.0, k4)
    shoulder, elbow, shoulder_velocity, elbow_velocity = _add_scaled(state, dt / 6, slope)
    shoulder, elbow = wrap(shoulder), wrap(elbow)
    shoulder_velocity = _clip(shoulder_velocity, -max_shoulder_speed, max_shoulder_speed)
    elbow_velocity = _clip(elbow_velocity, -max_elbow_speed, max_elbow_speed)
    above = -np.cos(shoulder) - np.cos(shoulder + elbow) > 1
    return (shoulder, elbow, shoulder_velocity, elbow_velocity), _where(above, 0.0, -1.0), above


@_elementwise
def _acrobot_derivative(p: Any, state: Any, torque: Value) -> Any:
    """The state's time derivative, from the manipulator equation M(q) q'' = f."""
    m1, m2, c1, c2, length, inertia = p[0], p[1], p[2], p[3], p[4], p[5]
    shoulder, elbow, shoulder_velocity, elbow_velocity = state[0], state[1], state[2], state[3]
    coupling = m2 * length * c2 * np.cos(elbow)
    coriolis = m2 * length * c2 * np.sin(elbow)
    m22 = m2 * c2**2 + inertia
    m12 = m22 + coupling
    m11 = m1 * c1**2 + m2 * length**2 + inertia + m22 + 2 * coupling
    lower_weight = 9.8 * m2 * c2 * np.sin(shoulder + elbow)
    weight = 9.8 * (m1 * c1 + m2 * length) * np.sin(shoulder) + lower_weight
    f1 = coriolis * elbow_velocity * (elbow_velocity + 2 * shoulder_velocity) - weight
    f2 = torque - coriolis * shoulder_velocity**2 - lower_weight
    determinant = m11 * m22 - m12**2
    shoulder_acceleration = (m22 * f1 - m12 * f2) / determinant
    elbow_acceleration = (m11 * f2 - m12 * f1) / determinant
    return shoulder_velocity, elbow_velocity, shoulder_acceleration, elbow_acceleration


@_elementwise
def _add_scaled(x: Any, scale: float, y: Any) -> Any:
    """x + scale * y, for four coordinates."""
    return x[0] + scale * y[0], x[1] + scale * y[1], x[2] + scale * y[2], x[3] + scale * y[3]


CLASSIC = (CartPole, MountainCar, ContinuousMountainCar, Pendulum, Acrobot)
_CART_POLE, _MOUNTAIN_CAR, _CONTINUOUS_CAR, _PENDULUM, _ACROBOT = range(len(CLASSIC))
_FIRST_TORQUE = 9  # Where `torques` begins in `Acrobot.parameters()`.


class Equations(NamedTuple):
    """A problem in the form that kernels take. `kind` is its index in `CLASSIC`."""

    kind: int
    parameters: Array
    start_box: Array

    @classmethod
    def of(cls, dynamics: ClassicDynamics) -> "Equations":
        """The equations of an instance of one of the `CLASSIC` classes."""
        parameters = np.array(dynamics.parameters(), float)
        return cls(CLASSIC.index(type(dynamics)), parameters, np.array(dynamics.start_box))


@lean_kernel
def step_in_place(equations: Equations, state: Array, action: float) -> tuple[float, bool]:
    """Overwrite `state` with the next state. Returns the reward and `terminated`."""
    p = equations.parameters
    if equations.kind == _MOUNTAIN_CAR:
        (state[0], state[1]), reward, terminated = _mountain_car(p, state, action)
        return reward, terminated
    if equations.kind == _CONTINUOUS_CAR:
        (state[0], state[1]), reward, terminated = _continuous_car(p, state, float(action))
        return reward, terminated
    if equations.kind == _PENDULUM:
        (state[0], state[1]), reward = _pendulum(p, state, float(action))
        return reward, False
    if equations.kind == _CART_POLE:
        next_state, reward, terminated = _cart_pole(p, state, action)
    else:
        next_state, reward, terminated = _acrobot(p, state, p[_FIRST_TORQUE + int(action)])
    state[0], state[1], state[2], state[3] = next_state
    return reward, terminated


@inner_kernel
def write_observation(equations: Equations, state: Array, observation: Array) -> None:
    """Write the env's observation of `state`, in which an angle is a cosine and sine."""
    n_angles = 2 if equations.kind == _ACROBOT else 1 if equations.kind == _PENDULUM else 0
    for axis in range(n_angles):
        observation[2 * axis], observation[2 * axis + 1] = np.cos(state[axis]), np.sin(state[axis])
    for axis in range(n_angles, len(state)):
        observation[axis + n_angles] = state[axis]
