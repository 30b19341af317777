"""The state of an agent's parts: what a checkpoint saves, and what each seed has of its own."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch

from mdp._utils.arrays import Array


class Stateful:
    """A part of an agent.

    Attributes:
        saved: The attributes that a checkpoint holds.
        per_seed: The arrays that gain a leading axis in a batch of seeds: see `deep.seeds`.
    """

    saved: ClassVar[tuple[str, ...]] = ()
    per_seed: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        """The saved attributes, as NumPy arrays and plain values."""
        return capture(self, self.saved)

    def restore(self, state: dict[str, Any]) -> None:
        """Restore what `state` returned."""
        restore(self, self.saved, state)

    def stacked(self, parts: list[Any]) -> None:
        """Called on a batch's part, once it holds the arrays of these parts of single seeds."""


def capture(owner: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """These attributes of `owner`, with parts and tensors turned into dicts and arrays."""
    return {name: _captured(getattr(owner, name)) for name in names}


def restore(owner: Any, names: tuple[str, ...], state: dict[str, Any]) -> None:
    """Give `owner` what `capture` returned."""
    for name in names:
        setattr(owner, name, _restored(getattr(owner, name), state[name]))


def _captured(value: Any) -> Any:
    match value:
        case Stateful():
            return value.state()
        case torch.Tensor():
            return value.detach().cpu().numpy()
        case np.ndarray() if value.ndim == 0:
            return value.item()
        case list():
            return [_captured(item) for item in value]
    return value


def _restored(value: Any, state: Any) -> Any:
    """`value` holding `state`. It is filled in place, because other parts hold views of it."""
    match value:
        case Stateful():
            value.restore(state)
        case torch.Tensor() | np.ndarray() if tuple(value.shape) != np.shape(state):
            raise ValueError(f"it holds shape {np.shape(state)} where {tuple(value.shape)} belongs")
        case torch.Tensor():
            value.detach().copy_(torch.tensor(state))
        case np.ndarray():
            value[...] = state
        case list():
            value[:] = [_restored(*pair) for pair in zip(value, state, strict=True)]
        case _:
            return state
    return value


def by_seed(array: Array, ndim: int = 2) -> Array:
    """`array` as kernels take it: with `ndim` axes, the first for seeds even if there is one."""
    return array if array.ndim == ndim else array[None]


def held_by(part: str, name: str) -> Any:
    """An attribute of an agent that one of its parts keeps."""
    return property(
        lambda agent: getattr(getattr(agent, part), name),
        lambda agent, value: setattr(getattr(agent, part), name, value),
    )
