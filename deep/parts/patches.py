"""An encoder that writes each patch of an image as a mix of learned patches."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from mdp._utils.checks import check_count, check_positive, require_memory

KIND = "patch_dictionary"


class PatchDictionary(nn.Module):
    """An `encoder=` for images. A patch x gets the code (D'D + ridge I)^-1 D'x.

    That is the c which minimises |x - D c|^2 + ridge |c|^2. D is a free matrix with each row scaled
    to length 1, and the agent's loss trains it through the solve. Agents and policies save this
    encoder whole, so their files open without `encoder=`.

    Called by itself, it takes a (batch, channels, height, width) tensor, and gives codes in the
    shape (batch, rows of patches, columns of patches, atoms). The first call sizes D.

    Args:
        patch_size: The side of a patch. An image is padded with zeros, below and to the right, to
            a whole number of them.
        atoms: The columns of D, and so the numbers in a code.
        ridge: The penalty on a code's squared length.
    """

    free: nn.Parameter | None

    def __init__(self, *, patch_size: int = 8, atoms: int = 64, ridge: float = 1e-3) -> None:
        super().__init__()
        self.patch_size = check_count("patch_size", patch_size)
        self.atoms = check_count("atoms", atoms)
        self.ridge = check_positive("ridge", ridge)
        self.register_parameter("free", None)
        self._seed = 0  # A network gives each of its copies another.

    @property
    def dictionary(self) -> Tensor:
        """D, with a column for each atom, and a row for each channel, row and column of a patch."""
        if self.free is None:
            raise RuntimeError(
                "This PatchDictionary has seen no image. An agent trains a copy: look for it in "
                "agent.snapshot().network.encoder.modules()."
            )
        return functional.normalize(self.free, dim=1)

    def forward(self, images: Tensor) -> Tensor:
        """The code of every patch."""
        patches = self._patches(images)
        if self.free is None:
            self._draw(patches.shape[-1], images.device)
        # A small ridge leaves D'D too ill-conditioned for single precision.
        d = self.dictionary.double()
        penalty = self.ridge * torch.eye(self.atoms, dtype=d.dtype, device=d.device)
        coder = torch.linalg.solve(d.T @ d + penalty, d.T)
        return patches @ coder.T.to(patches.dtype)

    def _patches(self, images: Tensor) -> Tensor:
        """The images cut up, as (batch, rows of patches, columns of patches, numbers in one)."""
        if images.ndim != 4 or not images.is_floating_point():
            raise ValueError(
                "PatchDictionary reads images, as floats in the shape (batch, channels, height, "
                f"width), not {images.dtype} in the shape {tuple(images.shape)}."
            )
        side, (height, width) = self.patch_size, images.shape[2:]
        padded = functional.pad(images, (0, -width % side, 0, -height % side))
        return padded.unfold(2, side, side).unfold(3, side, side).movedim(1, 3).flatten(3)

    def _draw(self, length: int, device: torch.device) -> None:
        size = 64 * (length + self.atoms) * self.atoms
        require_memory(size, f"A dictionary of {self.atoms:,} atoms", "Lower atoms or patch_size.")
        draws = np.random.default_rng(self._seed).normal(0, self.atoms**-0.5, (length, self.atoms))
        self.free = nn.Parameter(torch.tensor(draws, dtype=torch.float32, device=device))

    def extra_repr(self) -> str:
        return f"patch_size={self.patch_size}, atoms={self.atoms}, ridge={self.ridge}"


def describe_encoder(encoder: nn.Module | None) -> dict[str, Any] | None:
    """An encoder of ours as plain data, which `encoder=` also takes. None for any other."""
    if type(encoder) is not PatchDictionary:
        return None
    sizes = {"patch_size": encoder.patch_size, "atoms": encoder.atoms, "ridge": encoder.ridge}
    return {"kind": KIND, **sizes}
