"""A multilayer network whose weights are one flat vector.

With one vector, an optimiser step, a target update or a perturbation is a single operation.
Acting reads the same memory through NumPy, which is several times quicker on a single row.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from deep.parts.encoders import build_encoder
from deep.parts.observations import Array, Observations
from deep.parts.patches import describe_encoder
from deep.parts.state import Stateful
from mdp._utils.checks import require_memory

# In place, which spares a wide layer an allocation and a pass over memory.
ACTIVATIONS = {"relu": torch.relu_, "tanh": torch.tanh_}
CPU = torch.device("cpu")
_NORMALIZATIONS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)
_FEW_ROWS = 64
_CHUNK_NUMBERS = 2**22


@dataclass(frozen=True)
class Architecture:
    """The shape of a network, as plain data."""

    outputs: int
    hidden: tuple[int, ...]
    activation: str
    actions: int = 0  # The size of a second input, for a critic of continuous actions.
    free: int = 0  # Parameters that do not depend on the input, such as log standard noise_scales.
    noisy: bool = False  # Whether the layers after the first have learned weight noise.
    output_gain: float = 1.0
    memory: int = 0  # The cells of an LSTM that comes before the hidden layers.


class Network(Stateful):
    """An optional encoder and dense layers. For discrete input the first is an embedding."""

    saved = ("weights", "fixed")

    def __init__(
        self,
        observations: Observations,
        architecture: Architecture,
        rng: np.random.Generator,
        *,
        encoder: nn.Module | None = None,
        device: torch.device = CPU,
    ) -> None:
        self.observations, self.architecture, self.device = observations, architecture, device
        self.encoder = build_encoder(observations, encoder, rng)
        self.has_custom_encoder, self.encoder_form = encoder is not None, describe_encoder(encoder)
        self.looks_up = observations.kind == "index" and self.encoder is None
        initial = self._initial_layers(rng)
        initial += [parameter.detach().numpy() for parameter in self._encoder_parameters()]
        self.shapes = [array.shape for array in initial]
        flat = np.concatenate([array.ravel() for array in initial])
        self.weights = torch.tensor(flat, dtype=torch.float32, device=device)
        self._bind()

    def __call__(
        self,
        inputs: Tensor,
        actions: Tensor | None = None,
        *,
        noise: np.random.Generator | None = None,
    ) -> Tensor:
        """The outputs for what `inputs` gave. Noisy layers are noisy only when given `noise`."""
        return self._rest(self._first(inputs, actions), 1, noise)

    def _first(self, inputs: Tensor, actions: Tensor | None) -> Tensor:
        if self.encoder is not None:
            inputs = self.encoder(inputs)
        weight, bias = self.layers[0]
        x = weight.index_select(0, inputs) + bias if self.looks_up else bias.addmm(inputs, weight)
        return x if actions is None else x.addmm_(actions, self.action_weight)

    def _rest(self, x: Tensor, first: int, noise: np.random.Generator | None = None) -> Tensor:
        activation = ACTIVATIONS[self.architecture.activation]
        for depth, (weight, bias) in enumerate(self.layers[first:]):
            hidden = activation(x)
            x = bias.addmm(hidden, weight)
            if noise is not None and self.noise_scales:
                # Factorised Gaussian noise (Fortunato et al. 2018), drawn afresh for each row.
                weight, bias = self.noise_scales[depth]
                noisy_hidden = hidden * self._factor(noise, hidden)
                x = x + bias.addmm(noisy_hidden, weight) * self._factor(noise, x)
        return x

    def predict(self, rows: Array, *, noise: np.random.Generator | None = None) -> Array:
        """The outputs for stored rows, with no gradient."""
        if self.arrays is None or noise is not None or len(rows) > _FEW_ROWS:
            with torch.no_grad():
                outputs = [self(self.inputs(x), noise=noise) for x in self._chunks(rows)]
            return torch.cat(outputs).cpu().numpy()
        return self._rest_of_rows(self._first_of_rows(rows), self.arrays[1:])

    def _chunks(self, array: Array, rows: Array | None = None) -> list[Array]:
        """`array` in parts that are few enough `rows` for one pass."""
        rows = array if rows is None else rows
        return np.array_split(array, 1 + (rows.size + 64 * len(rows)) // _CHUNK_NUMBERS)

    def _first_of_rows(self, rows: Array) -> Array:
        assert self.arrays is not None
        weight, bias = self.arrays[0]
        return (
            weight[rows] if self.looks_up else self.observations.inputs(rows).dot(weight)
        ) + bias

    def _rest_of_rows(self, x: Array, layers: list[tuple[Array, Array]]) -> Array:
        for weight, bias in layers:
            x = np.tanh(x) if self.architecture.activation == "tanh" else np.maximum(x, 0)
            x = x.dot(weight) + bias
        return x

    def inputs(self, rows: Array) -> Tensor:
        """Stored rows as the input of `__call__`."""
        # The copy is aligned in memory, and BLAS rounds alike only on data that is aligned alike.
        return torch.from_numpy(self.observations.inputs(rows)).to(self.device, copy=True)

    def tensor(self, array: Array) -> Tensor:
        """`array` on this network's device, in single precision if it is floating-point."""
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        return torch.from_numpy(array).to(self.device)

    def normals(self, like: Tensor, rng: np.random.Generator) -> Tensor:
        """Standard normal draws in the shape of `like`."""
        return self.tensor(rng.standard_normal(like.shape, dtype=np.float32))

    def clone(self) -> Network:
        """A copy with weights of its own, which reads observations through the same normaliser."""
        return copy.deepcopy(self, {id(self.observations): self.observations})

    def frozen(self) -> Network:
        """A copy on the CPU that shares nothing with this network."""
        network = copy.deepcopy(self)
        network.device, network.weights = CPU, network.weights.cpu()
        network._bind()
        return network

    def share(self, share: Callable[[Array], Array]) -> None:
        """Keep the weights where `share` puts them, and take its values for the fixed tensors."""
        self.weights = torch.from_numpy(share(self.weights.numpy()))
        self._bind()
        for tensor in self.fixed:
            tensor.copy_(torch.from_numpy(share(tensor.numpy())))

    def polyak_update(self, source: Network, rate: float = 1.0) -> None:
        """A Polyak update: move the weights the fraction `rate` of the way to those of `source`."""
        self.weights.lerp_(source.weights, rate)

    def noise(self, rng: np.random.Generator) -> Tensor:
        """A standard normal draw for each weight, but 0 on an encoder's normalisation layers."""
        draws = self.normals(self.weights, rng)
        if self.encoder is not None:
            layers = [part for part in self.encoder.modules() if isinstance(part, _NORMALIZATIONS)]
            excluded = {id(parameter) for layer in layers for parameter in layer.parameters()}
            for parameter, piece in zip(self.parameters, self._pieces(draws), strict=True):
                if id(parameter) in excluded:
                    piece.zero_()
        return draws

    def _factor(self, rng: np.random.Generator, like: Tensor) -> Tensor:
        draws = rng.standard_normal(like.shape, dtype=np.float32)
        return self.tensor(np.copysign(np.sqrt(np.abs(draws)), draws))

    def _initial_layers(self, rng: np.random.Generator) -> list[Array]:
        """Each layer's weight and bias, their noise scales, action weights and free parameters."""
        plan = self.architecture
        width = self._input_width()
        shapes = [(width, 4 * plan.memory)] if plan.memory else []
        shapes += pairwise((plan.memory or width, *plan.hidden, plan.outputs))
        count = sum(map(math.prod, shapes)) + 4 * plan.memory * (plan.memory + plan.actions)
        # Gradients, an optimiser's moments and a target network all grow with the weights.
        advice = "Use smaller hidden layers, or give a model with many states features."
        require_memory(32 * count, f"A network of {count:,} weights", advice)
        layers, noise_scales = [], []
        for depth, (fan_in, fan_out) in enumerate(shapes):
            # Of a one-hot input, only one entry is nonzero.
            active = 1 if depth == 0 and self.looks_up else fan_in
            bound = (plan.output_gain if depth == len(shapes) - 1 else 1) / math.sqrt(active)
            # Weights of variance 1 / fan_in keep tanh activations from vanishing with depth.
            spread = bound * math.sqrt(3) if plan.activation == "tanh" else bound
            layers += [
                rng.uniform(-spread, spread, (fan_in, fan_out)),
                rng.uniform(-bound, bound, fan_out) * (active == fan_in),
            ]
            if plan.noisy and depth > 0:
                noise_scales += [
                    np.full(part.shape, 0.5 / math.sqrt(fan_in)) for part in layers[-2:]
                ]
        bound = 1 / math.sqrt(1 + plan.actions)
        extras = [rng.uniform(-bound, bound, (plan.actions, shapes[0][1])), np.zeros(plan.free)]
        return layers + noise_scales + [extra for extra in extras if extra.size]

    def _input_width(self) -> int:
        if self.encoder is None:
            return self.observations.width
        row: Array = np.zeros((1, *self.observations.shape), self.observations.dtype)
        try:
            with torch.no_grad():
                return self.encoder.cpu()(torch.from_numpy(row)).shape[1]
        except (RuntimeError, IndexError) as error:
            raise ValueError(
                f"The encoder cannot read {self.observations.kind} observations from "
                f"{self.observations.space}: {error}"
            ) from error

    def _encoder_parameters(self) -> list[Tensor]:
        parameters = () if self.encoder is None else self.encoder.parameters()
        return [parameter for parameter in parameters if parameter.requires_grad]

    def _pieces(self, flat: Tensor) -> list[Tensor]:
        pieces = flat.split([math.prod(shape) for shape in self.shapes])
        return [piece.view(shape) for piece, shape in zip(pieces, self.shapes, strict=True)]

    def _bind(self) -> None:
        """Make every parameter a view of `weights`."""
        plan, pieces = self.architecture, self._pieces(self.weights)
        self.fixed: list[Tensor] = []
        if self.encoder is not None:
            everything = self.encoder.to(self.device).state_dict(keep_vars=True).values()
            self.fixed = [tensor for tensor in everything if not tensor.requires_grad]
        encoded = self._encoder_parameters()
        own = [piece.detach().requires_grad_() for piece in pieces[: len(pieces) - len(encoded)]]
        for parameter, piece in zip(encoded, pieces[len(own) :], strict=True):
            parameter.data = piece
        self.parameters = own + encoded
        rest, depth = iter(own), bool(plan.memory) + len(plan.hidden) + 1
        self.layers = [(next(rest), next(rest)) for _ in range(depth)]
        self.noise_scales = [(next(rest), next(rest)) for _ in plan.hidden if plan.noisy]
        self.action_weight = next(rest) if plan.actions else torch.empty(0)
        self.free = next(rest) if plan.free else torch.empty(0)
        self.memory_weight = next(rest) if plan.memory else torch.empty(0)
        self.arrays = None
        if self.encoder is None and self.device.type == "cpu":
            self.arrays = [(w.detach().numpy(), b.detach().numpy()) for w, b in self.layers]

    def __getstate__(self) -> dict[str, Any]:
        # A copied view would be detached from the copied weights, so views are made again.
        views = ["parameters", "layers", "noise_scales", "free", "arrays", "fixed"]
        views += ["action_weight", "memory_weight"]
        return {name: value for name, value in vars(self).items() if name not in views}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind()
