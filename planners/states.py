"""Reading a model's observations, which are the indices of its states."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import PolicyError


def state_indices(n_states: int, observations: Any) -> Array:
    """`observations` as indices of states. NumPy would take -1, or a tuple label, for others."""
    states = np.asarray(observations)
    if isinstance(observations, tuple) or states.ndim > 1 or states.dtype.kind not in "iu":
        raise PolicyError("on an MDP an observation is a state's index: see model.index(label)")
    if (outside := states[(states < 0) | (states >= n_states)]).size:
        raise PolicyError(f"the states are 0 to {n_states - 1}, not {outside[0]}")
    return states.astype(np.int64)
