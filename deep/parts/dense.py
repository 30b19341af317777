"""Dense layers on the CPU: the forward pass and backpropagation, each one kernel over all seeds.

On small networks torch spends more on each call than on its arithmetic, and rounds a batch of
matrices differently from one alone. These kernels take a seed through all its layers in turn, so
its numbers do not depend on the other seeds. `Network` has the same layers in torch.
"""

from __future__ import annotations

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel_with

single: Any = np.float32
_kernel = kernel_with(fastmath={"contract"})
_NO_INDICES, NO_VECTORS = np.empty((0, 0), np.int64), np.empty((0, 0, 0), single)


class Layers(NamedTuple):
    """The layout of flat weights: each layer's matrix and bias, and then the action's matrix.

    Attributes:
        sizes: Of the input, of each hidden layer and of the output.
        looks_up: Whether an input is an index, which selects a row of the first matrix.
        dueling: Whether the last layer gives advantages and then a value, which combine into Q.
    """

    sizes: Array
    looks_up: bool
    uses_tanh: bool
    dueling: bool


class Pass:
    """One forward pass, which keeps its hidden activations if it is to go backwards too.

    Attributes:
        outputs: With the leading axes of the inputs.
    """

    def __init__(
        self, layers: Layers, weights: Array, inputs: Array, actions: Array | None, keep: bool
    ) -> None:
        shape = inputs.shape if layers.looks_up else inputs.shape[:-1]
        self.weights = weights.reshape(-1, weights.shape[-1])
        seeds, rows = len(self.weights), shape[-1]
        indices, vectors = _NO_INDICES, NO_VECTORS
        if layers.looks_up:
            indices = np.ascontiguousarray(inputs, np.int64).reshape(seeds, rows)
        else:
            vectors = np.ascontiguousarray(inputs).reshape(seeds, rows, inputs.shape[-1])
        if actions is not None:
            actions = np.ascontiguousarray(actions).reshape(seeds, rows, actions.shape[-1])
        self.given = layers, indices, vectors, NO_VECTORS if actions is None else actions
        outputs, self.hidden = forward_pass(self.weights, *self.given, keep)
        self.outputs = outputs.reshape(*shape, outputs.shape[-1])

    def backward(self, by_outputs: Array, of_weights: bool) -> tuple[Array, Array]:
        """The gradients of the weights, if wanted, and of the actions, from that of the outputs."""
        by_outputs = np.ascontiguousarray(by_outputs)
        by_outputs = by_outputs.reshape(len(self.weights), *by_outputs.shape[-2:])
        return _backward(self.weights, *self.given, self.hidden, by_outputs, of_weights)


class DenseLayers(torch.autograd.Function):
    """A `Pass` as one torch operation, with gradients for the weights and the actions."""

    @staticmethod
    def forward(
        context: Any, weights: Tensor, actions: Tensor | None, inputs: Tensor, layers: Layers
    ) -> Tensor:
        taken = None if actions is None else actions.detach().numpy()
        context.run = Pass(layers, weights.detach().numpy(), inputs.numpy(), taken, keep=True)
        context.shapes = weights.shape, None if actions is None else actions.shape
        return torch.from_numpy(context.run.outputs)

    @staticmethod
    def backward(context: Any, *by_outputs: Tensor) -> Any:
        wanted = context.needs_input_grad
        gradients = context.run.backward(by_outputs[0].numpy(), wanted[0])
        by_weights, by_actions = (
            torch.from_numpy(gradient.reshape(shape)) if is_wanted else None
            for gradient, shape, is_wanted in zip(gradients, context.shapes, wanted, strict=False)
        )
        return by_weights, by_actions, None, None


@inner_kernel
def tanh(x: Any) -> Any:
    """Accurate to single precision. Unlike the library's, a loop of these can be vectorised."""
    y = single(0.25) * (single(9) if x > single(9) else single(-9) if x < single(-9) else x)
    square = y * y
    # Lambert's continued fraction gives tanh(y) = p / q; then double the argument, twice.
    p = y * (single(945) + square * (single(105) + square))
    q = single(945) + square * (single(420) + single(15) * square)
    p, q = single(2) * p * q, p * p + q * q
    return single(2) * p * q / (p * p + q * q)


@_kernel
def _matrix(flat: Array, start: int, rows: int, columns: int) -> Array:
    return flat[start : start + rows * columns].reshape(rows, columns)


@_kernel
def _layout(
    sizes: Array, indices: Array, vectors: Array, actions: Array
) -> tuple[int, bool, Array, Array]:
    """The rows to compute; whether those are a table of every index, which is less work than the
    inputs; and where each layer starts among the weights and among the hidden activations.
    """
    rows = max(indices.shape[1], vectors.shape[1])
    tabulates = sizes[0] < indices.shape[1] and not len(actions)
    rows = sizes[0] if tabulates else rows
    starts, places = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), np.int64)
    for layer in range(len(sizes) - 1):
        starts[layer + 1] = starts[layer] + (sizes[layer] + 1) * sizes[layer + 1]
        places[layer + 1] = places[layer] + rows * sizes[layer + 1]
    return rows, tabulates, starts, places


@_kernel
def forward_pass(
    weights: Array,
    layers: Layers,
    indices: Array,
    vectors: Array,
    actions: Array,
    keep: bool,
) -> tuple[Array, Array]:
    """The (seeds, rows, outputs) outputs, and every layer's activations."""
    sizes, looks_up, uses_tanh, dueling = layers
    rows, tabulates, starts, places = _layout(sizes, indices, vectors, actions)
    count, width_out = max(indices.shape[1], vectors.shape[1]), sizes[-1] - dueling
    outputs = np.empty((len(weights), count, width_out), single)
    hidden = np.empty((len(weights) if keep else 1, places[-1]), single)
    for seed in range(len(weights) if rows else 0):
        flat, kept = weights[seed], hidden[seed if keep else 0]
        y = _matrix(kept, 0, rows, sizes[1])
        for layer in range(len(sizes) - 1):
            width = sizes[layer + 1]
            matrix = _matrix(flat, starts[layer], sizes[layer], width)
            bias = flat[starts[layer + 1] - width : starts[layer + 1]]
            x, y = y, _matrix(kept, places[layer], rows, width)
            if layer == 0 and looks_up:
                for row in range(rows):
                    index = row if tabulates else indices[seed, row]
                    for j in range(width):
                        y[row, j] = matrix[index, j] + bias[j]
            else:
                np.dot(vectors[seed] if layer == 0 else x, matrix, y)
                for row in range(rows):
                    for j in range(width):
                        y[row, j] += bias[j]
            if layer == 0 and len(actions):
                by_action = _matrix(flat, starts[-1], actions.shape[2], width)
                for row in range(rows):
                    for k in range(actions.shape[2]):
                        action = actions[seed, row, k]
                        for j in range(width):
                            y[row, j] += action * by_action[k, j]
            if layer < len(sizes) - 2:
                _activate(y.reshape(-1), uses_tanh)
        for row in range(rows if dueling else 0):  # Q = V + A - mean A.
            total = single(0)
            for j in range(width_out):
                total += y[row, j]
            y[row, width_out] -= total / single(width_out)
        for row in range(count):
            source = indices[seed, row] if tabulates else row
            shift = y[source, width_out] if dueling else single(0)
            for j in range(width_out):
                outputs[seed, row, j] = y[source, j] + shift
    return outputs, hidden


@_kernel
def _activate(x: Array, uses_tanh: bool) -> None:
    if uses_tanh:
        for i in range(len(x)):
            x[i] = tanh(x[i])
    else:
        for i in range(len(x)):
            x[i] = single(0) if x[i] < single(0) else x[i]  # NaN passes through.


@_kernel
def _backward(
    weights: Array,
    layers: Layers,
    indices: Array,
    vectors: Array,
    actions: Array,
    hidden: Array,
    by_outputs: Array,
    of_weights: bool,
) -> tuple[Array, Array]:
    """Backpropagation. `by_x` stands for the gradient of the loss with respect to x."""
    sizes, looks_up, uses_tanh, dueling = layers
    rows, tabulates, starts, places = _layout(sizes, indices, vectors, actions)
    by_weights = np.empty((len(weights), weights.shape[1] if of_weights else 0), single)
    by_actions, by_hidden = np.empty(actions.shape, single), np.empty(places[-1], single)
    width_out = by_outputs.shape[2]
    for seed in range(len(weights)):
        flat, by_flat = weights[seed], by_weights[seed]
        by_flat[:] = 0
        by_y = _matrix(by_hidden, places[-2], rows, sizes[-1])
        by_y[:] = 0
        for row in range(by_outputs.shape[1]):
            source = indices[seed, row] if tabulates else row
            for j in range(width_out):
                by_y[source, j] += by_outputs[seed, row, j]
        for row in range(rows if dueling else 0):
            total = single(0)
            for j in range(width_out):
                total += by_y[row, j]
            by_y[row, width_out] = total
            for j in range(width_out):
                by_y[row, j] -= total / single(width_out)
        for layer in range(len(sizes) - 2, -1, -1):
            fan_in, width = sizes[layer], sizes[layer + 1]
            if of_weights:
                by_bias = by_flat[starts[layer + 1] - width : starts[layer + 1]]
                for row in range(rows):
                    for j in range(width):
                        by_bias[j] += by_y[row, j]
            if layer == 0:
                break
            x = _matrix(hidden[seed], places[layer - 1], rows, fan_in)
            if of_weights:
                np.dot(x.T, by_y, _matrix(by_flat, starts[layer], fan_in, width))
            by_x = _matrix(by_hidden, places[layer - 1], rows, fan_in)
            np.dot(by_y, _matrix(flat, starts[layer], fan_in, width).T, by_x)
            _through_activation(by_x.reshape(-1), x.reshape(-1), uses_tanh)
            by_y = by_x
        if of_weights:
            by_matrix = _matrix(by_flat, 0, sizes[0], sizes[1])
            if looks_up:
                for row in range(rows):
                    index = row if tabulates else indices[seed, row]
                    for j in range(sizes[1]):
                        by_matrix[index, j] += by_y[row, j]
            else:
                np.dot(vectors[seed].T, by_y, by_matrix)
        if len(actions):
            shape = actions.shape[2], sizes[1]
            if of_weights:
                np.dot(actions[seed].T, by_y, _matrix(by_flat, starts[-1], *shape))
            np.dot(by_y, _matrix(flat, starts[-1], *shape).T, by_actions[seed])
    return by_weights, by_actions


@_kernel
def _through_activation(by_x: Array, x: Array, uses_tanh: bool) -> None:
    """Multiply by the activation's derivative, which is a function of its output `x`."""
    if uses_tanh:
        for i in range(len(x)):
            by_x[i] *= single(1) - x[i] * x[i]
    else:
        for i in range(len(x)):
            by_x[i] = by_x[i] if x[i] > single(0) else single(0)
