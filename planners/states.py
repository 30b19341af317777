"""Validation of observations on an MDP, where an observation is the index of a state."""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp.errors import PolicyError


def state_indices(n_states: int, observations: Any) -> Array:
    """`observations` as state indices. Rejects -1 and tuples, which NumPy would misread."""
    states = np.asarray(observations)
    if isinstance(observations, tuple) or states.ndim > 1 or states.dtype.kind not in "iu":
        raise PolicyError("on an MDP an observation is a state's index: see model.index(label)")
    if (outside := states[(states < 0) | (states >= n_states)]).size:
        raise PolicyError(f"the states are 0 to {n_states - 1}, not {outside[0]}")
    return states.astype(np.int64)
