"""A trained network as an ordinary torch module."""

from __future__ import annotations

import copy

import torch
from torch import Tensor, nn

from deep.parts.networks import Network
from deep.parts.observations import CLIP
from deep.rules import dueling_q
from mdp.errors import PolicyError

_ACTIVATIONS = {"relu": nn.ReLU, "tanh": nn.Tanh}


def to_module(network: Network, outputs: int, unit: float) -> nn.Sequential:
    """A copy of `network` on the CPU, from observations to its first `outputs`, times `unit`."""
    if network.architecture.memory:
        raise PolicyError("A recurrent network is no Sequential: play it with new_episode().")
    network = network.frozen()
    modules, observations = list[nn.Module](), network.observations
    if observations.features is not None:
        modules.append(nn.Embedding.from_pretrained(torch.tensor(observations.features)))
    if normalizer := observations.normalizer:
        # In evaluation mode this is (x - running_mean) / sqrt(running_var + eps).
        standardize = nn.BatchNorm1d(observations.width, eps=1e-30, affine=False)
        standardize.running_mean = torch.tensor(normalizer.shift)
        standardize.running_var = torch.tensor(normalizer.scale) ** -2
        modules += [standardize, nn.Hardtanh(-float(CLIP), float(CLIP))]
    if network.encoder is not None:
        modules.append(copy.deepcopy(network.encoder))
    *hidden, (matrix, bias) = network.views.layers
    if network.architecture.dueling:  # Q is linear in the last layer's outputs.
        matrix, bias = dueling_q(matrix), dueling_q(bias)
    last = unit * matrix[:, :outputs], unit * bias[:outputs]
    for depth, layer in enumerate([*hidden, last]):
        if depth:
            modules.append(_ACTIVATIONS[network.architecture.activation]())
        modules.append(_embedding(*layer) if network.looks_up and not depth else _linear(*layer))
    return nn.Sequential(*modules).eval()


def _embedding(matrix: Tensor, bias: Tensor) -> nn.Module:
    return nn.Embedding.from_pretrained(matrix + bias, freeze=False)


def _linear(matrix: Tensor, bias: Tensor) -> nn.Module:
    layer = nn.Linear(len(matrix), len(bias), device="meta")  # Which draws no random numbers.
    layer.weight, layer.bias = (
        nn.Parameter(matrix.T.contiguous().clone()),
        nn.Parameter(bias.clone()),
    )
    return layer
