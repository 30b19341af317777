"""The states of a two-dimensional continuous problem, on which a policy can be drawn."""

from dataclasses import dataclass

import numpy as np
from gymnasium import spaces

from bellmark.problems import NamedProblem
from mdp import Dynamics, Policy
from mdp._utils.arrays import Array
from mdp.continuous.classic import ClassicDynamics
from mdp.continuous.conversion import dynamics_of, has_dynamics
from mdp.policies.query import PolicyQuery


@dataclass(frozen=True)
class Plane:
    """A rectangle of states, with a (low, high) row of `bounds` and a name for each coordinate."""

    bounds: Array
    names: tuple[str, ...]
    action_space: spaces.Discrete | spaces.Box
    dynamics: Dynamics | None

    def actions_of(self, policy: Policy, points: int = 100) -> Array:
        """The (points, points) first actions, with the first coordinate along a row."""
        centres = (np.arange(points) + 0.5) / points
        axes = [low + centres * (high - low) for low, high in self.bounds]
        states = np.stack(np.meshgrid(*axes), axis=-1).reshape(-1, 2)
        seen = states if self.dynamics is None else self.dynamics.observation_of(states)
        rng = np.random.default_rng(0)
        question = PolicyQuery(policy, seen.astype(np.float32), self.action_space, rng, step=0)
        return np.reshape(question.actions(), (points, points))


def plane_of(problem: NamedProblem) -> Plane | None:
    """The problem's plane, if it has two coordinates and its action is one number."""
    if problem.model is not None:
        return None
    dynamics = dynamics_of(problem.given) if has_dynamics(problem.given) else None
    seen, actions = problem.observation_space, problem.action_space
    if not isinstance(actions, spaces.Discrete | spaces.Box) or actions.shape not in ((), (1,)):
        return None
    names = dynamics.state_names if dynamics is not None else ()
    if isinstance(dynamics, ClassicDynamics):
        bounds = np.array(dynamics.default_grid().bounds)
    elif isinstance(seen, spaces.Box) and seen.shape == (2,) and seen.is_bounded():
        if dynamics is not None and type(dynamics).state_of is not Dynamics.state_of:
            names = ()  # They are the state's, and this plane is of observations.
        bounds, dynamics = np.column_stack([seen.low, seen.high]), None
    elif dynamics is not None:
        starts = dynamics.start(1000, np.random.default_rng(0))
        bounds = np.column_stack([starts.min(axis=0), starts.max(axis=0)])
    else:
        return None
    names = names if len(names) == 2 else ("coordinate 0", "coordinate 1")
    is_plane = bounds.shape == (2, 2) and (bounds[:, 0] < bounds[:, 1]).all()
    return Plane(bounds, names, actions, dynamics) if is_plane else None
