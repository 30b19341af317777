"""Statistics over seeds. A seed is one observation, however many episodes scored it."""

from collections.abc import Callable, Sequence
from itertools import combinations

import numpy as np
from numpy.typing import ArrayLike

from mdp._utils.statistics import mean_interval


def told_apart(first: ArrayLike, second: ArrayLike, *, tolerance: float, certain: bool) -> bool:
    """Whether the paired 95% interval of two methods' difference lies beyond `tolerance`.

    Scores are paired by seed, since the same seed meets the same episodes. `certain` says that
    neither method involves chance, so that one seed settles it.
    """
    with np.errstate(invalid="ignore"):
        differences = np.subtract(first, second, dtype=np.float64)
    if len(differences) < (1 if certain else 2):
        return False
    if certain or not np.isfinite(differences).all():
        return bool((differences > tolerance).all() or (differences < -tolerance).all())
    _, low, high = mean_interval(differences)
    return bool(low > tolerance or high < -tolerance)


def alike_groups(names: Sequence[str], alike: Callable[[str, str], bool]) -> list[list[str]]:
    """Groups in which every pair is alike, and which together hold every alike pair."""
    groups: list[set[str]] = []
    for pair in combinations(names, 2):
        if alike(*pair) and not any(group.issuperset(pair) for group in groups):
            group = set(pair)
            for name in names:
                if name not in group and all(alike(name, member) for member in group):
                    group.add(name)
            groups.append(group)
    return [[name for name in names if name in group] for group in groups]
