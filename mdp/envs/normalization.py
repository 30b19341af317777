"""Wrappers that keep running statistics, as NormalizeObservation and NormalizeReward do.

Observation statistics are part of what a policy learned, so it is scored with those of its own
training, held fixed. Reward statistics only help the learner, so a score is in the raw rewards.
"""

import copy
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeAlias

import gymnasium as gym
import numpy as np

from mdp.envs.model_env import Env, layers

Statistics: TypeAlias = list[dict[str, Any]]
"""The `mean`, `var` and `count` of each of an env's observation normalisers, outermost first."""

_MOMENTS = ("mean", "var", "count")


def observation_statistics(env: Env) -> Statistics:
    """A copy of the env's observation statistics. It is empty if the env keeps none."""
    return [
        {key: copy.deepcopy(getattr(vars(layer)[name], key)) for key in _MOMENTS}
        for layer, name in _normalizers(env, of_rewards=False)
    ]


def has_data(statistics: Statistics) -> bool:
    """Whether there are statistics, and they have seen an observation."""
    return bool(statistics) and all(each["count"] >= 1 for each in statistics)


def restore_statistics(env: Env, statistics: Statistics) -> None:
    """Give the env's normalisers these statistics, which they go on updating."""
    normalizers = _normalizers(env, of_rewards=False)
    for (layer, name), moments in zip(normalizers, statistics, strict=False):
        vars(vars(layer)[name]).update(copy.deepcopy(moments))


@contextmanager
def fixed_statistics(envs: Sequence[Env], statistics: Statistics) -> Iterator[None]:
    """In this block the envs give raw rewards, and normalise by `statistics` if there are any."""
    originals = []
    for env in envs:
        replacements = list(zip(_normalizers(env, of_rewards=False), statistics, strict=False))
        for layer, name in _normalizers(env, of_rewards=True):
            unit = {"mean": np.float64(0), "var": 1 - np.float64(getattr(layer, "epsilon", 0))}
            replacements.append(((layer, name), unit))
        for (layer, name), moments in replacements:
            originals.append((layer, name, vars(layer)[name]))
            fixed = vars(layer)[name] = copy.copy(vars(layer)[name])
            vars(fixed).update(moments, update=lambda *_: None)
    try:
        yield
    finally:
        for layer, name, original in originals:
            vars(layer)[name] = original


def _normalizers(env: Env, *, of_rewards: bool) -> list[tuple[Env, str]]:
    """Each wrapper and attribute that holds a RunningMeanStd, of Gymnasium's form or SB3's."""
    return [
        (layer, name)
        for layer in layers(env)[:-1]
        for name, value in vars(layer).items()
        if getattr(value, "__dict__", {}).keys() >= set(_MOMENTS)
        and hasattr(value, "update")
        and of_rewards == (isinstance(layer, gym.RewardWrapper) or name.startswith(("ret", "rew")))
    ]
