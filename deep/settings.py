"""Agents' settings: defaults that depend on the kind of observation, and a check for each name."""

from __future__ import annotations

from collections.abc import Callable, Iterable
from dataclasses import dataclass, fields
from functools import partial
from typing import Any, TypeVar, dataclass_transform

import numpy as np
import torch

from deep.parts.networks import ACTIVATIONS
from mdp.checks import check_choice, check_count, check_fraction, check_number, check_positive
from mdp.training.schedules import as_schedule

T = TypeVar("T")
Check = Callable[[str, Any], Any]


@dataclass_transform(kw_only_default=True, eq_default=False)
def settings(agent: type[T]) -> type[T]:
    """Make the annotated attributes of an agent's class the keywords of its constructor."""
    return dataclass(kw_only=True, eq=False, repr=False)(agent)


@dataclass(frozen=True)
class ByKind:
    """A default that depends on whether an observation is a vector, an index or an image."""

    vector: Any
    index: Any
    image: Any

    def __repr__(self) -> str:
        others = [kind for kind in ("index", "image") if getattr(self, kind) != self.vector]
        exceptions = ", ".join(f"{kind}: {getattr(self, kind)!r}" for kind in others)
        return f"{self.vector!r} ({exceptions})"


def by_kind(vector: Any, **others: Any) -> Any:
    """The default `vector`, unless `index=` or `image=` gives another."""
    return ByKind(vector, others.get("index", vector), others.get("image", vector))


def check_settings(agent: Any) -> None:
    """Check each setting that is given, and store it in its standard form."""
    for field in fields(agent):
        value = getattr(agent, field.name)
        if not isinstance(value, ByKind):
            check = _flag if field.type == "bool" else CHECKS.get(field.name, lambda _, same: same)
            optional = value is None and str(field.type).endswith("| None")
            setattr(agent, field.name, None if optional else check(field.name, value))


def choose_defaults(agent: Any, kind: str) -> None:
    """Settle the defaults that waited for the kind of observation."""
    for field in fields(agent):
        if isinstance(value := getattr(agent, field.name), ByKind):
            setattr(agent, field.name, getattr(value, kind))
    check_settings(agent)


def _flag(name: str, value: Any) -> bool:
    if not isinstance(value, bool | np.bool_):
        raise ValueError(f"{name} must be True or False, not {value!r}")
    return bool(value)


def _sizes(name: str, value: Any) -> tuple[int, ...]:
    if isinstance(value, str) or not isinstance(value, Iterable):
        raise ValueError(f"{name} must list the layers' sizes, such as (64, 64), not {value!r}")
    return tuple(check_count(f"each size in {name}", size) for size in value)


def _cadence(name: str, value: Any) -> int | str:
    return (
        check_choice(name, value, ["episode"])
        if isinstance(value, str)
        else check_count(name, value)
    )


def _module(name: str, value: Any) -> torch.nn.Module:
    if not isinstance(value, torch.nn.Module):
        raise ValueError(f"{name} must be an instance of torch.nn.Module, not {value!r}")
    return value


def _device(name: str, value: Any) -> str:
    kind, _, number = str(value).partition(":")
    check_choice(name, kind, ["cpu", "cuda"])
    found = torch.cuda.device_count() if kind == "cuda" else 1
    if not ((number or "0").isdecimal() and int(number or 0) < found):
        raise ValueError(f"torch finds no device {str(value)!r} on this machine: use device='cpu'.")
    return str(value)


def _rate(name: str, value: Any) -> float:
    return check_fraction(name, check_positive(name, value))


# A name means one thing in every agent, so it has one check.
_NAMES: dict[Check, str] = {
    check_count: "batch_size buffer_size updates n_step target_every envs rollout_steps epochs "
    "actor_every max_repeat demonstration_episodes members model_updates fit_every horizon samples "
    "iterations hold rollouts rollout_length imagine_every",
    partial(check_count, least=0): "warmup_steps pretraining_updates",
    check_positive: "max_gradient_norm clip temperature",
    partial(check_number, least=0): "target_noise margin margin_weight weight_decay",
    check_fraction: "trace_decay real_share",
    _rate: "target_rate",
    lambda name, value: as_schedule(value, name): "step_size "
    "critic_step_size noise entropy_bonus max_divergence",
    lambda name, value: as_schedule(value, name, high=1): "epsilon",
    partial(check_choice, choices=ACTIVATIONS): "activation",
    partial(
        check_choice, choices=("gaussian", "ornstein_uhlenbeck", "parameter", "langevin")
    ): "exploration",
    _sizes: "hidden model_hidden",
    _cadence: "update_every",
    _module: "encoder",
    _device: "device",
}
CHECKS = {name: check for check, names in _NAMES.items() for name in names.split()}
