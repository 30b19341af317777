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

from deep.parts.products import multiply
from deep.parts.state import by_seed
from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel, kernel, kernel_with, lean_kernel

single: Any = np.float32
_NO_INDICES, _NO_VECTORS = np.empty((0, 0), np.int64), np.empty((0, 0, 0), single)


class Layers(NamedTuple):
    """The layout of flat weights: each layer's matrix and bias, and then the action's matrix.

    Attributes:
        sizes: Of the input, of each hidden layer and of the output.
        looks_up: Whether an input is an index, which selects a row of the first matrix.
        dueling: Whether the last layer gives advantages and then a value, which combine into Q.
        actions: The size of a critic's second input, or 0.
    """

    sizes: Array
    looks_up: bool
    uses_tanh: bool
    dueling: bool
    actions: int


# What both passes read: weights, layers, indices, vectors and actions.
Inputs = tuple[Array, Layers, Array, Array, Array]


def kernel_inputs(layers: Layers, weights: Array, inputs: Array, actions: Tensor | None) -> Inputs:
    """Each array gets an axis of seeds, even for just one. Those that do not apply are empty."""
    taken = _NO_VECTORS if actions is None else np.ascontiguousarray(actions.detach().numpy())
    inputs = np.ascontiguousarray(inputs, np.int64 if layers.looks_up else single)
    if weights.ndim == 1:
        weights, inputs, taken = weights[None], inputs[None], by_seed(taken, 3)
    if layers.looks_up:
        return weights, layers, inputs, _NO_VECTORS, taken
    return weights, layers, _NO_INDICES, inputs, taken


def outputs_of(layers: Layers, weights: Array, inputs: Array, actions: Tensor | None) -> Array:
    """The forward pass alone."""
    outputs, _ = forward_pass(kernel_inputs(layers, weights, inputs, actions), False)
    return outputs[0] if weights.ndim == 1 else outputs


class DenseLayers(torch.autograd.Function):
    """Both passes as one torch operation, with gradients for the weights and the actions."""

    @staticmethod
    def forward(context: Any, weights: Tensor, actions: Tensor | None, inputs: Inputs) -> Tensor:
        """`inputs` is what `kernel_inputs` made, of these weights and actions."""
        outputs, hidden = forward_pass(inputs, True)
        context.inputs, context.hidden = inputs, hidden
        context.seeds = 0 if weights.ndim == 1 else ...
        return torch.from_numpy(outputs[context.seeds])

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        of_weights, of_actions, _ = context.needs_input_grad
        by_outputs = by_seed(np.ascontiguousarray(gradients[0].numpy()), 3)
        by_weights, by_actions = backward_pass(
            context.inputs, context.hidden, by_outputs, of_weights
        )
        return (
            torch.from_numpy(by_weights[context.seeds]) if of_weights else None,
            torch.from_numpy(by_actions[context.seeds]) if of_actions else None,
            None,
        )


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


@kernel_with(inline="always")  # A lean kernel cannot return a view.
def _matrix(flat: Array, start: int, rows: int, columns: int) -> Array:
    return flat[start : start + rows * columns].reshape(rows, columns)


@kernel
def _check(inputs: Inputs) -> None:
    """Kernels do not check an index, and a user's hook may pass anything."""
    weights, layers, indices, vectors, actions = inputs
    seeds, rows = indices.shape if layers.looks_up else vectors.shape[:2]
    fits = seeds == len(weights) and (layers.looks_up or vectors.shape[2] == layers.sizes[0])
    if len(actions):
        fits &= actions.shape == (seeds, rows, layers.actions)
    for index in indices.ravel():
        fits &= not layers.looks_up or 0 <= index < layers.sizes[0]
    if not fits:
        raise ValueError("This network needs a batch of its own observations, for each seed.")


@kernel
def _layout(inputs: Inputs) -> tuple[int, bool, Array, Array]:
    """The rows to compute; whether those are a table of every index, which is less work than the
    inputs; and where each layer starts among the weights and among the activations.
    """
    _, layers, indices, vectors, actions = inputs
    sizes, rows = layers.sizes, max(indices.shape[1], vectors.shape[1])
    tabulates = layers.looks_up and sizes[0] < rows and not len(actions)
    rows = sizes[0] if tabulates else rows
    starts, places = np.zeros(len(sizes), np.int64), np.zeros(len(sizes), np.int64)
    for layer in range(len(sizes) - 1):
        starts[layer + 1] = starts[layer] + (sizes[layer] + 1) * sizes[layer + 1]
        places[layer + 1] = places[layer] + rows * sizes[layer + 1]
    return rows, tabulates, starts, places


@kernel
def forward_pass(inputs: Inputs, keep: bool | np.bool_) -> tuple[Array, Array]:
    """The (seeds, rows, outputs) outputs, and with `keep` every layer's activations."""
    _check(inputs)
    (weights, layers, indices, vectors, _), layout = inputs, _layout(inputs)
    count, width = max(indices.shape[1], vectors.shape[1]), layers.sizes[-1] - layers.dueling
    outputs = np.empty((len(weights), count, width), single)
    hidden = np.empty((len(weights) if keep else 1, layout[3][-1]), single)
    if count:
        _forward(inputs, layout, hidden, outputs)
    return outputs, hidden


@lean_kernel
def _forward(inputs: Inputs, layout: Any, hidden: Array, outputs: Array) -> None:
    weights, (sizes, looks_up, uses_tanh, dueling, _), indices, vectors, actions = inputs
    (rows, tabulates, starts, places), (_, count, width_out) = layout, outputs.shape
    for seed in range(len(weights)):
        flat, kept = weights[seed], hidden[seed % len(hidden)]
        y = _matrix(kept, 0, rows, sizes[1])
        for layer in range(len(sizes) - 1):
            width = sizes[layer + 1]
            matrix = _matrix(flat, starts[layer], sizes[layer], width)
            bias = _matrix(flat, starts[layer + 1] - width, 1, width)
            x, y = y, _matrix(kept, places[layer], rows, width)
            if layer == 0 and looks_up:
                for row in range(rows):
                    index = row if tabulates else indices[seed, row]
                    for j in range(width):
                        y[row, j] = matrix[index, j] + bias[0, j]
            else:
                multiply(x if layer else vectors[seed], matrix, bias, y)
            if layer == 0 and len(actions):
                by_action = _matrix(flat, starts[-1], actions.shape[2], width)
                for row in range(rows):
                    for k in range(actions.shape[2]):
                        action = actions[seed, row, k]
                        for j in range(width):
                            y[row, j] += action * by_action[k, j]
            if layer < len(sizes) - 2:
                _activate(kept[places[layer] : places[layer + 1]], uses_tanh)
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


@lean_kernel
def _activate(x: Array, uses_tanh: bool) -> None:
    if uses_tanh:
        for i in range(len(x)):
            x[i] = tanh(x[i])
    else:
        for i in range(len(x)):
            x[i] = single(0) if x[i] < single(0) else x[i]  # NaN passes through.


@kernel
def backward_pass(
    inputs: Inputs, hidden: Array, by_outputs: Array, of_weights: bool
) -> tuple[Array, Array]:
    """The gradients of the weights, if wanted, and of the actions, from that of the outputs.

    `by_x` stands for the gradient of the loss with respect to x.
    """
    weights, actions = inputs[0], inputs[4]
    by_weights = np.empty((len(weights), weights.shape[1] if of_weights else 0), single)
    by_actions, by_hidden = np.empty(actions.shape, single), np.empty(hidden.shape[1], single)
    _backward(inputs, _layout(inputs), hidden, by_outputs, by_hidden, by_weights, by_actions)
    return by_weights, by_actions


@lean_kernel
def _backward(
    inputs: Inputs,
    layout: Any,
    hidden: Array,
    by_outputs: Array,
    by_hidden: Array,
    by_weights: Array,
    by_actions: Array,
) -> None:
    weights, (sizes, looks_up, uses_tanh, dueling, _), indices, vectors, actions = inputs
    (rows, tabulates, starts, places), (_, count, width_out) = layout, by_outputs.shape
    of_weights, no_bias = by_weights.size > 0, hidden[:0]
    for seed in range(len(weights) - 1, -1, -1):  # The last seeds are still in the cache.
        flat, by_flat = weights[seed], by_weights[seed]
        by_y = _matrix(by_hidden, places[-2], rows, sizes[-1])
        _clear(by_flat)
        _clear(by_hidden[places[-2] :])
        for row in range(count):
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
            x = _matrix(hidden[seed], places[layer - 1], rows, fan_in) if layer else by_y
            if of_weights:
                by_matrix = _matrix(by_flat, starts[layer], fan_in, width)
                by_bias = by_flat[starts[layer + 1] - width : starts[layer + 1]]
                for row in range(rows):
                    for j in range(width):
                        by_bias[j] += by_y[row, j]
                if layer == 0 and looks_up:
                    for row in range(rows):
                        index = row if tabulates else indices[seed, row]
                        for j in range(width):
                            by_matrix[index, j] += by_y[row, j]
                else:
                    multiply((x if layer else vectors[seed]).T, by_y, no_bias, by_matrix)
            if layer:
                by_x = _matrix(by_hidden, places[layer - 1], rows, fan_in)
                multiply(by_y, _matrix(flat, starts[layer], fan_in, width).T, no_bias, by_x)
                _through_activation(by_x.reshape(-1), x.reshape(-1), uses_tanh)
                by_y = by_x
        if len(actions):
            size, width = actions.shape[2], sizes[1]
            if of_weights:
                multiply(actions[seed].T, by_y, no_bias, _matrix(by_flat, starts[-1], size, width))
            multiply(by_y, _matrix(flat, starts[-1], size, width).T, no_bias, by_actions[seed])


@inner_kernel
def _clear(x: Array) -> None:
    for i in range(len(x)):  # Numba does not vectorise x[:] = 0.
        x[i] = 0


@lean_kernel
def _through_activation(by_x: Array, x: Array, uses_tanh: bool) -> None:
    """Multiply by the activation's derivative, which is a function of its output `x`."""
    if uses_tanh:
        for i in range(len(x)):
            by_x[i] *= single(1) - x[i] * x[i]
    else:
        for i in range(len(x)):
            by_x[i] = by_x[i] if x[i] > single(0) else single(0)
