"""Independent random number generators from one seed."""

from typing import TypeAlias

import numpy as np

from mdp._utils.checks import check_count

Seed: TypeAlias = int | np.integer | np.random.Generator | None


def spawn(seed: Seed, n: int) -> list[np.random.Generator]:
    """Return `n` independent generators. A Generator gives new ones each time it is passed."""
    if isinstance(seed, np.random.Generator):
        # Drawing, unlike Generator.spawn, also respects a state that was saved and restored.
        return np.random.default_rng(seed.integers(2**63, size=2)).spawn(n)
    entropy = None if seed is None else check_count("seed", seed, least=0)
    return np.random.default_rng(entropy).spawn(n)


def env_seed(rng: np.random.Generator) -> int:
    """Draw a seed for `env.reset`, which takes Python ints only."""
    return int(rng.integers(2**63))
