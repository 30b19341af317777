"""Long short-term memory (Hochreiter and Schmidhuber 1997), forwards and backwards through time.

    input, forget, output = sigmoid(x + h W);  candidate = tanh(x + h W), each with its own columns
    c' = forget x c + input x candidate;       h' = output x tanh(c')

A memory is h and then c, in one row. Torch's own LSTM cannot start afresh within a sequence, and a
loop of torch calls costs far more than its arithmetic, so the steps run in two kernels.
"""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from torch import Tensor

from deep.parts.dense import single, tanh
from deep.parts.observations import Array
from mdp._utils.kernels import kernel_with

# Sums may be taken in any order, which lets them be vectorised. NaN still passes through.
_kernel = kernel_with(_nrt=False, fastmath={"contract", "reassoc"})


def advance(gates: Array, weight: Array, memory: Array) -> Array:
    """Each row's `memory` after one step, whose inputs contribute the (n, 4H) `gates`."""
    after = np.empty(memory.shape, single)
    _forward(gates, weight, np.full(len(gates), -1), np.ascontiguousarray(memory, single), after)
    return after


class ThroughTime(torch.autograd.Function):
    """The h after each of n steps. Step t follows the earlier step `before[t]`; or, where that is
    -1, it starts from `memory[t]`, and no gradient flows further back.
    """

    @staticmethod
    def forward(context: Any, gates: Tensor, weight: Tensor, before: Array, memory: Array) -> Any:
        opened, matrix = gates.detach().cpu().numpy().copy(), weight.detach().cpu().numpy()
        memory, after = memory.copy(), np.empty_like(memory)
        _forward(opened, matrix, before, memory, after)
        context.kept = opened, matrix, before, memory, after
        return torch.from_numpy(after[:, : len(matrix)].copy()).to(gates.device)

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> Any:
        opened, matrix, before, memory, after = context.kept
        by_memory, by_gates = np.zeros_like(after), np.empty_like(opened)
        by_memory[:, : len(matrix)] = gradients[0].cpu().numpy()
        _backward(opened, matrix, before, memory, after, by_memory, by_gates)
        gates = torch.from_numpy(by_gates)
        weight = torch.from_numpy(memory)[:, : len(matrix)].T @ gates
        return gates.to(gradients[0].device), weight.to(gradients[0].device), None, None


@_kernel
def _forward(gates: Array, weight: Array, before: Array, memory: Array, after: Array) -> None:
    """Fill `after`. Leave each step's initial state in `memory`, and activations in `gates`."""
    size, half = len(weight), single(0.5)
    for t in range(len(gates)):
        gate, old, new = gates[t], memory[t], after[t]
        if before[t] >= 0:
            source = after[before[t]]
            for i in range(2 * size):
                old[i] = source[i]
        for i in range(size):
            h, row = old[i], weight[i]
            for k in range(4 * size):
                gate[k] += h * row[k]
        for k in range(3 * size):
            gate[k] = half + half * tanh(half * gate[k])
        enter, forget, show = gate[:size], gate[size : 2 * size], gate[2 * size : 3 * size]
        candidate, old_cell, cell = gate[3 * size :], old[size:], new[size:]
        for i in range(size):
            candidate[i] = tanh(candidate[i])
        for i in range(size):
            cell[i] = forget[i] * old_cell[i] + enter[i] * candidate[i]
        for i in range(size):
            new[i] = show[i] * tanh(cell[i])


@_kernel
def _backward(
    gates: Array,
    weight: Array,
    before: Array,
    memory: Array,
    after: Array,
    by_memory: Array,
    by_gates: Array,
) -> None:
    """Backpropagate through time, from each step's output gradient to its gates' gradients."""
    size, one = len(weight), single(1)
    for t in range(len(gates) - 1, -1, -1):
        gate, by, old_cell, cell = gates[t], by_gates[t], memory[t, size:], after[t, size:]
        enter, forget, show = gate[:size], gate[size : 2 * size], gate[2 * size : 3 * size]
        by_enter, by_forget, by_show = by[:size], by[size : 2 * size], by[2 * size : 3 * size]
        candidate, by_candidate = gate[3 * size :], by[3 * size :]
        by_h, by_cell = by_memory[t, :size], by_memory[t, size:]
        for i in range(size):
            shown = tanh(cell[i])
            by_show[i] = by_h[i] * shown
            by_cell[i] += by_h[i] * show[i] * (one - shown * shown)
        for i in range(size):
            by_enter[i], by_forget[i] = by_cell[i] * candidate[i], by_cell[i] * old_cell[i]
        for i in range(size):
            by_candidate[i] = by_cell[i] * enter[i] * (one - candidate[i] * candidate[i])
        for k in range(3 * size):
            by[k] *= gate[k] * (one - gate[k])
        if before[t] < 0:
            continue
        earlier = by_memory[before[t]]
        for i in range(size):
            total, row = single(0), weight[i]
            for k in range(4 * size):
                total += row[k] * by[k]
            # A vanishing gradient would become subnormal, which is very slow.
            carried = by_cell[i] * forget[i]
            earlier[i] += total if not abs(total) < single(1e-20) else single(0)
            earlier[size + i] += carried if not abs(carried) < single(1e-20) else single(0)
