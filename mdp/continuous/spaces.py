"""The action spaces that dynamics may have."""

from typing import Any

import numpy as np
from gymnasium import spaces
from numpy.typing import NDArray

from mdp.continuous.dynamics import Dynamics
from mdp.errors import ModelError

ActionSpace = spaces.Discrete | spaces.Box

# Some envs write "no bound" as the largest float.
_NO_BOUND = 1e30


def action_space_of(dynamics: Dynamics) -> ActionSpace:
    """`dynamics.action_space`, which must be there and be of a kind that planners can search."""
    return check_action_space(getattr(dynamics, "action_space", None), type(dynamics).__name__)


def check_action_space(space: Any, owner: str) -> ActionSpace:
    """Return `space` if it is a Discrete or a Box of real numbers."""
    real = isinstance(space, spaces.Box) and np.issubdtype(space.dtype, np.floating)
    if not (real or isinstance(space, spaces.Discrete)):
        raise ModelError(
            f"the action_space of {owner} must be a Discrete or a floating-point Box, not {space}"
        )
    return space


def is_bounded(space: ActionSpace) -> bool:
    """Whether the space can be covered by drawing from it or by a grid."""
    if isinstance(space, spaces.Discrete):
        return True
    return bool((space.low > -_NO_BOUND).all() and (space.high < _NO_BOUND).all())


def check_searchable(space: ActionSpace) -> ActionSpace:
    """Return `space` if it is bounded."""
    if not is_bounded(space):
        raise ModelError(f"sampling plans needs bounded actions, not {space}: give the Box bounds")
    return space


def draw_actions(space: ActionSpace, count: int, rng: np.random.Generator) -> NDArray[Any]:
    """`count` actions: uniform over a bounded space, and standard normal in an unbounded one."""
    if isinstance(space, spaces.Discrete):
        return space.start + rng.integers(space.n, size=count)
    shape = (count, *space.shape)
    if is_bounded(space):
        return rng.uniform(space.low, space.high, shape).astype(space.dtype)
    return rng.standard_normal(shape).clip(space.low, space.high).astype(space.dtype)
