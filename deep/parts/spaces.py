"""Action spaces as networks see them."""

from __future__ import annotations

from typing import Any

import numpy as np
from gymnasium import spaces

from mdp._utils.arrays import Array
from mdp._utils.spaces import Numbering, choice_counts
from mdp.errors import PolicyError

MOST_COMBINATIONS = 100_000


class Actions:
    """Converts between an environment's actions and a network's.

    A network counts discrete actions from 0, and so the combinations of a MultiDiscrete. It gives a
    continuous action as a flat vector whose range from -1 to 1 is stretched over the bounds of the
    Box, where those are finite.
    """

    def __init__(self, space: spaces.Space[Any]) -> None:
        self.space, self.discrete, self.start = space, bool(choice_counts(space)), 0
        self.numbering, self.mask_width = None, sum(choice_counts(space))
        if isinstance(space, spaces.Discrete):
            self.size, self.start = int(space.n), int(space.start)
        elif self.discrete:
            self.numbering = Numbering(space)
            self.size = self.numbering.size
            if self.size > MOST_COMBINATIONS:
                raise ValueError(
                    f"A network has an output for each combination in {space}: {self.size:,}, "
                    f"where the limit is {MOST_COMBINATIONS:,}. Use fewer choices, or a Box."
                )
        elif isinstance(space, spaces.Box) and space.dtype.kind == "f":
            self.size = space.low.size
            self.low, self.high = space.low, space.high
            # Some environments write "no bound" as the largest float.
            bounded = (self.low > -1e30) & (self.high < 1e30)
            low, high = np.where(bounded, self.low, -1), np.where(bounded, self.high, 1)
            self.middle, self.radius, self.bounded = (
                (high + low) / 2,
                (high - low) / 2,
                bounded.all(),
            )
        else:
            raise ValueError(
                "Deep agents choose from flat MultiDiscrete, Discrete or floating-point Box "
                f"actions, not {space}. Wrap the env, as in gymnasium.wrappers.TransformAction."
            )

    def numbered(self) -> Actions:
        """These actions, with a Discrete space of numbers in place of any combinations."""
        return Actions(spaces.Discrete(self.size)) if self.numbering else self

    def decode(self, actions: Array) -> Array:
        """A batch of the network's actions as the environment takes them, within its bounds."""
        if self.numbering:
            return self.numbering.action(actions)
        if self.discrete:
            return actions + self.start if self.start else actions
        scaled = self.middle + self.radius * actions.reshape(-1, *self.low.shape)
        return np.minimum(np.maximum(scaled, self.low), self.high).astype(self.low.dtype)

    def encode(self, actions: Array) -> Array:
        """A batch of the environment's actions as the network would give them."""
        if self.numbering:
            return self.numbering(actions)
        if self.discrete:
            return actions - self.start
        centred = actions.reshape(-1, *self.low.shape) - self.middle
        return (centred / np.where(self.radius > 0, self.radius, 1)).reshape(-1, self.size)

    def as_inputs(self, actions: Array) -> Array:
        """The network's actions as a network reads them: one-hot, or within the env's bounds."""
        if self.discrete:
            return (actions[:, None] == np.arange(self.size)).astype(np.float32)
        return self.encode(self.decode(actions)).astype(np.float32)

    def allowed(self, masks: Array) -> Array:
        """An env's masks, which list each part's choices in turn, over the network's actions."""
        if masks.shape[1] != self.mask_width:
            raise PolicyError(
                f"This network has {self.mask_width} actions, and the problem {masks.shape[1]}."
            )
        return self.numbering.joint(masks) if self.numbering else masks
