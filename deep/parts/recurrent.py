"""A network with an LSTM, and the sequences of steps that it learns from.

The LSTM (Hochreiter and Schmidhuber 1997) keeps a memory of h and then c, in one row:

    input, forget, output = sigmoid(x + h W);  candidate = tanh(x + h W), each with its own columns
    c' = forget x c + input x candidate;       h' = output x tanh(c')
"""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import torch
from scipy.special import expit
from torch import Tensor
from torch.nn import functional

from deep.parts.networks import Network
from deep.parts.streams import Random
from mdp._utils.arrays import Array

_ONE_LAYER: dict[str, Any] = {
    "has_biases": True,
    "num_layers": 1,
    "dropout": 0.0,
    "train": True,
    "bidirectional": False,
    "batch_first": False,
}


@dataclass(frozen=True, eq=False)
class Sequences:
    """Steps as the input of a `RecurrentNetwork`, one to a row.

    Attributes:
        inputs: The observations.
        previous: The actions that led to them, or 0 at the start of an episode.
        memory: The LSTM's state before each step, at the time when that step was taken.
        before: The row of the episode's step before, or -1 if it is not here. Only such a row
            starts from its `memory`; the others' is worked out again, with the current weights.
    """

    inputs: Tensor
    previous: Tensor
    memory: Array
    before: Array

    def __len__(self) -> int:
        return len(self.before)

    def __getitem__(self, rows: Any) -> Sequences:
        places = np.full(len(self) + 1, -1)
        places[rows] = np.arange(len(rows))
        before = places[self.before[rows]]
        before[before > places[rows]] = -1
        return Sequences(self.inputs[rows], self.previous[rows], self.memory[rows], before)

    def batches(self, size: int, rng: Random) -> list[Array]:
        """Whole sequences in a random order, as the rows of about `size` steps at a time.

        A sequence is an episode's part of the rollout. Only one longer than `size` is split.
        """
        pieces = [run[i : i + size] for run in self._runs for i in range(0, len(run), size)]
        pieces = [pieces[i] for i in rng.permutation(len(pieces))]
        lengths = np.array([len(piece) for piece in pieces])
        numbers = np.repeat((lengths.cumsum() - lengths / 2) // size, lengths)
        return np.split(np.concatenate(pieces), np.flatnonzero(np.diff(numbers)) + 1)

    @cached_property
    def padded(self) -> tuple[Array, Array]:
        """The rows as a (time, sequence) table, padded with row 0; and each row's place in it."""
        runs, places = self._runs, np.empty(len(self), np.int64)
        table = np.zeros((max(map(len, runs)), len(runs)), np.int64)
        for column, run in enumerate(runs):
            table[: len(run), column], places[run] = run, column + len(runs) * np.arange(len(run))
        return table, places

    @cached_property
    def _runs(self) -> list[Array]:
        firsts: list[int] = []
        for row, before in enumerate(self.before.tolist()):
            firsts.append(row if before < 0 else firsts[before])
        order = np.argsort(firsts, kind="stable")
        return np.split(order, np.flatnonzero(self.before[order] < 0)[1:])


class RecurrentNetwork(Network):
    """The first layer reads an observation and the action before it, and feeds an LSTM's gates.

    The other layers read the LSTM. So `predict` takes memories, where a plain network takes rows.
    """

    def __call__(self, inputs: Any, actions: Tensor | None = None, **options: Any) -> Tensor:
        """The outputs for each step of some `Sequences`."""
        weights, size = self._split(self.parameters[0]), self.architecture.memory
        (matrix, bias), x = weights.layers[0], inputs.inputs
        if self.encoder is not None:
            x = self.encoder(x)
        elif self.looks_up:  # One-hot, over only the indices that occur.
            indices, x = x.unique(return_inverse=True)
            matrix, x = matrix[indices], functional.one_hot(x).float()
        x = torch.cat([x, inputs.previous], dim=1)
        by_input, by_memory = torch.cat([matrix, weights.action_weight]), weights.memory_weight
        order = torch.arange(4 * size).view(4, size)[[0, 1, 3, 2]].ravel()  # Torch's, of the gates.
        parameters = by_input.T[order], by_memory.T[order], bias[order], torch.zeros_like(bias)
        rows, places = inputs.padded
        start = [each.contiguous() for each in self.tensor(inputs.memory[rows[:1]]).chunk(2, dim=2)]
        # The operation behind nn.LSTM, which unlike the module can read views of flat weights.
        # cuDNN would warn at every call that they are not laid out as it likes.
        with torch.backends.cudnn.flags(enabled=False):
            h, *_ = torch.lstm(x[rows], start, parameters, **_ONE_LAYER)
        h = h.flatten(0, 1)[places]
        matrix, bias = weights.layers[1]
        return self._later_layers(bias.addmm(h, matrix), weights, first=2)

    def blank(self, count: int) -> tuple[Array, Array]:
        """The memory and the previous action with which `count` episodes begin."""
        plan = self.architecture
        memory = np.zeros((count, 2 * plan.memory), np.float32)
        return memory, np.zeros((count, plan.actions), np.float32)

    def remember(self, memory: Array, previous: Array, rows: Array) -> Array:
        """Each memory after its `previous` action and then its observation, with no gradient."""
        views = self.views
        if self.encoder is None:
            (matrix, bias), inputs = map(_array, views.layers[0]), self.observations.inputs(rows)
            gates = (matrix[inputs] if self.looks_up else inputs.dot(matrix)) + bias
            gates += previous.dot(_array(views.action_weight))
        else:
            count = 1 + len(rows) // self._chunk_rows
            chunks = zip(np.array_split(rows, count), np.array_split(previous, count), strict=True)
            with torch.no_grad():
                each = [self._first_layer(self.inputs(x), self.tensor(a), views) for x, a in chunks]
            gates = torch.cat(each).cpu().numpy()
        # One step of the equations above, without the cost of calling torch.
        size, memory = self.architecture.memory, np.asarray(memory, np.float32)
        gates += memory[:, :size].dot(_array(views.memory_weight))
        opened, candidate = expit(gates[:, : 3 * size]), np.tanh(gates[:, 3 * size :])
        cell = opened[:, size : 2 * size] * memory[:, size:] + opened[:, :size] * candidate
        return np.concatenate([opened[:, 2 * size :] * np.tanh(cell), cell], axis=1)

    def predict(self, rows: Array, *, noise: Any = None) -> Array:
        """The outputs for these memories, with no gradient."""
        x = rows[:, : self.architecture.memory]
        for depth, (matrix, bias) in enumerate(self.views.layers[1:]):
            if depth:
                x = np.tanh(x) if self.architecture.activation == "tanh" else np.maximum(x, 0)
            x = x.dot(_array(matrix)) + _array(bias)
        return x

    def _initial_layers(self, rng: np.random.Generator) -> list[Array]:
        initial, size = super()._initial_layers(rng), self.architecture.memory
        # Each cell starts with its own span, over which it averages what it is given (Tallec and
        # Ollivier 2018). Long ones keep a cue until it is needed, and short ones show the present.
        spans = np.log(np.geomspace(0.05, 100, size))
        initial[1] = np.concatenate([-spans, spans, np.ones(size), np.zeros(size)])
        initial[2] *= 2  # The gates and the tanh leave h smaller than a hidden layer expects.
        return [*initial, rng.uniform(-1, 1, (size, 4 * size)) / np.sqrt(size)]


def _array(weights: Tensor) -> Array:
    return weights.cpu().numpy()
