"""Saving and restoring the state of an agent's parts, so that training resumes exactly."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import torch


class Stateful:
    """A part that lists in `saved` the attributes that training changes."""

    saved: ClassVar[tuple[str, ...]] = ()

    def state(self) -> dict[str, Any]:
        """The saved attributes, as NumPy arrays and plain values."""
        return {name: captured(getattr(self, name)) for name in self.saved}

    def restore(self, state: dict[str, Any]) -> None:
        """Restore what `state` returned."""
        for name in self.saved:
            setattr(self, name, restored(getattr(self, name), state[name]))


def captured(value: Any) -> Any:
    """`value` with its parts and tensors turned into dicts and arrays."""
    match value:
        case Stateful():
            return value.state()
        case torch.Tensor():
            return value.detach().cpu().numpy()
        case list():
            return [captured(item) for item in value]
    return value


def restored(value: Any, state: Any) -> Any:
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
        case np.random.Generator():
            value.bit_generator.state = state.bit_generator.state
        case list():
            value[:] = [restored(*pair) for pair in zip(value, state, strict=True)]
        case _:
            return state
    return value


def held_by(part: str, name: str) -> Any:
    """An attribute of an agent that one of its parts keeps."""
    return property(
        lambda agent: getattr(getattr(agent, part), name),
        lambda agent, value: setattr(getattr(agent, part), name, value),
    )
