"""Checks of the kinds of setting that only networks have."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from functools import partial
from typing import Any

import torch

from deep.parts.patches import KIND, PatchDictionary
from mdp._utils.checks import (
    check_choice,
    check_count,
    check_fraction,
    check_number,
    check_positive,
)
from mdp.training.schedules import Schedule, as_schedule

check_count_or_zero = partial(check_count, least=0)
check_weight = partial(check_number, least=0)


def check_schedule(name: str, value: Any) -> Schedule:
    return as_schedule(value, name)


def check_probability_schedule(name: str, value: Any) -> Schedule:
    return as_schedule(value, name, high=1)


def check_rate(name: str, value: Any) -> float:
    return check_fraction(name, check_positive(name, value))


def check_sizes(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValueError(f"{name} must list the layers' sizes, such as (64, 64), not {value!r}")
    return tuple(check_count(f"each size in {name}", size) for size in value)


def check_cadence(name: str, value: Any) -> int | str:
    if isinstance(value, str):
        return check_choice(name, value, ["episode"])
    return check_count(name, value)


def check_module(name: str, value: Any) -> torch.nn.Module:
    """A module, or one of ours as a file holds it: `{"kind": "patch_dictionary", "atoms": 32}`."""
    if isinstance(value, Mapping):
        sizes = dict(value)
        check_choice(f"the {name}'s kind", sizes.pop("kind", None), [KIND])
        for size in sizes:
            check_choice(f"an option of {KIND}", size, ["patch_size", "atoms", "ridge"])
        return PatchDictionary(**sizes)
    if not isinstance(value, torch.nn.Module):
        raise ValueError(f"{name} must be an instance of torch.nn.Module, not {value!r}")
    return value


def check_function(name: str, value: Any) -> Any:
    if not callable(value):
        raise ValueError(f"{name} must be a function or None, not {value!r}")
    return value
