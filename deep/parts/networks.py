"""A multilayer network whose weights are one flat vector, or one such row for each seed.

With one vector, an optimiser step, a target update or a perturbation is a single operation.
"""

from __future__ import annotations

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor, nn

from deep.parts.dense import DenseLayers, Layers, kernel_inputs, outputs_of
from deep.parts.encoders import build_encoder
from deep.parts.observations import Observations
from deep.parts.patches import describe_encoder
from deep.parts.state import Stateful
from deep.parts.streams import Random
from deep.rules import dueling_q
from mdp._utils.arrays import Array
from mdp._utils.checks import require_memory

ACTIVATIONS = {"relu": torch.relu, "tanh": torch.tanh}
CPU = torch.device("cpu")
_NORMALIZATIONS = (nn.LayerNorm, nn.GroupNorm, nn.RMSNorm, nn.modules.batchnorm._NormBase)
_CHUNK_NUMBERS = 2**22  # About the most inputs and activations of one pass of `predict`.


@dataclass(frozen=True)
class Architecture:
    """The shape of a network, as plain data."""

    outputs: int
    hidden: tuple[int, ...]
    activation: str
    actions: int = 0  # The size of a second input, for a critic of continuous actions.
    free: int = 0  # Parameters that do not depend on the input, such as log standard deviations.
    noisy: bool = False  # Whether the layers after the first have learned weight noise.
    output_gain: float = 1.0
    memory: int = 0  # The cells of an LSTM that comes before the hidden layers.
    dueling: bool = False  # Whether the last output is V, which is folded into the others as Q.


class Parameters(NamedTuple):
    """Views of the flat weights, in their order there. A layer is a matrix and a bias."""

    layers: list[tuple[Tensor, Tensor]]
    noise_scales: list[tuple[Tensor, Tensor]]
    action_weight: Tensor
    free: Tensor
    memory_weight: Tensor


class Network(Stateful):
    """An optional encoder and dense layers. For discrete input the first is an embedding.

    Attributes:
        parameters: What gradients are taken of: the flat weights, and any encoder's parameters.
        views: The weights by layer, with no gradient.
        layers: Their layout for the kernels, or None if the network needs torch.
        uses_kernels: Whether gradients go through `deep.parts.dense`, which has only the first
            derivative, in place of torch's operations.
    """

    saved, per_seed = ("weights", "fixed"), ("weights",)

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
        self._own_shapes = [array.shape for array in initial]
        initial += [parameter.detach().numpy() for parameter in self._encoder_parameters()]
        self.shapes = [array.shape for array in initial]
        flat = np.concatenate([array.ravel() for array in initial])
        self.weights = torch.tensor(flat, dtype=torch.float32, device=device)
        self.uses_kernels = True
        self._bind()

    def __call__(
        self,
        inputs: Tensor,
        actions: Tensor | None = None,
        *,
        noise: Random | None = None,
        constant: bool = False,
    ) -> Tensor:
        """The outputs for what `inputs` gave.

        Args:
            noise: Noisy layers are noisy only when given this.
            constant: Whether no gradient of the weights will be wanted, which saves time.
        """
        flat = self.parameters[0].detach() if constant else self.parameters[0]
        noise = noise if self.architecture.noisy else None
        if self.layers is None or noise is not None or not self.uses_kernels:
            weights = self._split(flat)
            return self._later_layers(self._first_layer(inputs, actions, weights), weights, noise)
        given = self.layers, self.array, inputs.numpy(), actions
        if torch.is_grad_enabled():
            return DenseLayers.apply(flat, actions, kernel_inputs(*given))
        return torch.from_numpy(outputs_of(*given))

    def _first_layer(self, inputs: Tensor, actions: Tensor | None, weights: Parameters) -> Tensor:
        if self.encoder is not None:
            inputs = self.encoder(inputs)
        matrix, bias = weights.layers[0]
        x = matrix.take_along_dim(inputs[..., None], dim=-2) if self.looks_up else inputs @ matrix
        x = x + bias.unsqueeze(-2)
        return x if actions is None else x + actions @ weights.action_weight

    def _later_layers(
        self, x: Tensor, weights: Parameters, noise: Random | None = None, first: int = 1
    ) -> Tensor:
        for depth, (matrix, bias) in enumerate(weights.layers[first:]):
            hidden = ACTIVATIONS[self.architecture.activation](x)
            x = hidden @ matrix + bias.unsqueeze(-2)
            if noise is not None:
                # Factorised Gaussian noise (Fortunato et al. 2018), drawn afresh for each row.
                matrix, bias = weights.noise_scales[depth]
                noisy_hidden = hidden * self._noise_factor(noise, hidden)
                x = x + (noisy_hidden @ matrix + bias.unsqueeze(-2)) * self._noise_factor(noise, x)
        return dueling_q(x) if self.architecture.dueling else x

    def predict(self, rows: Array, *, noise: Random | None = None) -> Array:
        """The outputs for stored rows, with no gradient."""
        axis = self.weights.ndim - 1
        if rows.shape[axis] > self._chunk_rows:
            chunks = np.array_split(rows, -(-rows.shape[axis] // self._chunk_rows), axis)
            return np.concatenate([self.predict(chunk, noise=noise) for chunk in chunks], axis)
        if self.layers is None or (noise is not None and self.architecture.noisy):
            with torch.no_grad():
                return self(self.inputs(rows), noise=noise).cpu().numpy()
        return outputs_of(self.layers, self.array, self.observations.inputs(rows), None)

    @property
    def free(self) -> Tensor:
        """The parameters that do not depend on the input, with their gradient."""
        return self.parameters[0][..., self._free]

    def inputs(self, rows: Array) -> Tensor:
        """Stored rows as the input of `__call__`."""
        inputs = torch.from_numpy(self.observations.inputs(rows))
        if self.layers is not None and self.uses_kernels and not self.architecture.noisy:
            return inputs
        # The copy is aligned in memory, and torch rounds alike only on data that is aligned alike.
        return inputs.to(self.device, copy=True)

    def tensor(self, array: Array) -> Tensor:
        """`array` on this network's device, in single precision if it is floating-point."""
        if array.dtype == np.float64:
            array = array.astype(np.float32)
        tensor = torch.from_numpy(array)
        return tensor if self.device == CPU else tensor.to(self.device)

    def normals(self, like: Tensor, rng: Random) -> Tensor:
        """Standard normal draws in the shape of `like`."""
        return self.tensor(rng.standard_normal(like.shape))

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

    def stacked(self, parts: list[Any]) -> None:
        self._bind()

    def polyak_update(self, source: Network, rate: float = 1.0) -> None:
        """A Polyak update: move the weights the fraction `rate` of the way to those of `source`."""
        self.weights.lerp_(source.weights, rate)

    def noise(self, rng: Random) -> Tensor:
        """A standard normal draw for each weight, but 0 on an encoder's normalisation layers."""
        draws = self.normals(self.weights, rng)
        if self.encoder is not None:
            layers = [part for part in self.encoder.modules() if isinstance(part, _NORMALIZATIONS)]
            excluded = {id(parameter) for layer in layers for parameter in layer.parameters()}
            pieces = _pieces(draws, self.shapes)[len(self._own_shapes) :]
            for parameter, piece in zip(self.parameters[1:], pieces, strict=True):
                if id(parameter) in excluded:
                    piece.zero_()
        return draws

    def _noise_factor(self, rng: Random, like: Tensor) -> Tensor:
        draws = rng.standard_normal(like.shape)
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

    def _split(self, flat: Tensor) -> Parameters:
        plan, pieces = self.architecture, iter(_pieces(flat, self._own_shapes))
        depth = bool(plan.memory) + len(plan.hidden) + 1
        layers = [(next(pieces), next(pieces)) for _ in range(depth)]
        noise_scales = [(next(pieces), next(pieces)) for _ in plan.hidden if plan.noisy]
        sizes = plan.actions, plan.free, plan.memory
        action_weight, free, memory_weight = (next(pieces) if size else flat for size in sizes)
        return Parameters(layers, noise_scales, action_weight, free, memory_weight)

    def _bind(self) -> None:
        """Make every parameter a view of `weights`."""
        plan, own = self.architecture, sum(map(math.prod, self._own_shapes))
        self.fixed: list[Tensor] = []
        if self.encoder is not None:
            everything = self.encoder.to(self.device).state_dict(keep_vars=True).values()
            self.fixed = [tensor for tensor in everything if not tensor.requires_grad]
        encoded, pieces = self._encoder_parameters(), _pieces(self.weights, self.shapes)
        for parameter, piece in zip(encoded, pieces[len(self._own_shapes) :], strict=True):
            parameter.data = piece
        self.parameters = [self.weights[..., :own].detach().requires_grad_(), *encoded]
        self.views = self._split(self.weights[..., :own])
        end = own - 4 * plan.memory**2
        self._free = slice(end - plan.free, end)
        self._chunk_rows = max(_CHUNK_NUMBERS // (math.prod(self.observations.shape) + 256), 1)
        self.layers: Layers | None = None
        if self.encoder is None and self.device.type == "cpu" and not plan.memory:
            sizes = np.array([self.observations.width, *plan.hidden, plan.outputs])
            uses_tanh = plan.activation == "tanh"
            self.layers = Layers(sizes, self.looks_up, uses_tanh, plan.dueling, plan.actions)
            self.array = self.weights.numpy()

    def __getstate__(self) -> dict[str, Any]:
        # A copied view would be detached from the copied weights, so views are made again.
        views = ("parameters", "views", "fixed", "layers", "array")
        return {name: value for name, value in vars(self).items() if name not in views}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self._bind()


def _pieces(flat: Tensor, shapes: list[tuple[int, ...]]) -> list[Tensor]:
    """Views of the last axis of `flat`, in these shapes."""
    pieces = flat.split_with_sizes([math.prod(shape) for shape in shapes], dim=-1)
    return [x.view(*flat.shape[:-1], *shape) for x, shape in zip(pieces, shapes, strict=True)]
