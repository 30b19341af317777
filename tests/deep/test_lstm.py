"""The LSTM's kernels against torch's own cell, and how steps are dealt into minibatches."""

import numpy as np
import pytest
import torch

from deep.parts.lstm import ThroughTime, advance
from deep.parts.recurrent import Sequences

# Two envs take turns. The first starts a new episode at row 4.
BEFORE = np.array([-1, -1, 0, 1, -1, 3, 4, 5])


@pytest.mark.parametrize(("size", "spread"), [(1, 1), (19, 1), (5, 30)])
def test_outputs_and_gradients_are_those_of_torchs_cell(size, spread):
    rng = np.random.default_rng(size)
    gates, weight, memory, slopes = (
        torch.tensor(rng.normal(size=shape), dtype=torch.float32)
        for shape in [(8, 4 * size), (size, 4 * size), (8, 2 * size), (8, size)]
    )
    leaves = [(spread * gates).requires_grad_(), (weight / size**0.5).requires_grad_()]
    cell = torch.nn.LSTMCell(4 * size, size, bias=False)
    order = np.arange(4 * size).reshape(4, size)[[0, 1, 3, 2]].ravel()  # Its output gate is last.
    weights = {"weight_ih": torch.eye(4 * size)[order], "weight_hh": leaves[1].T[order]}
    states = []
    for t, before in enumerate(BEFORE):
        start = memory[t].split(size) if before < 0 else states[before]
        states.append(torch.func.functional_call(cell, weights, (leaves[0][t], start)))
    expected = torch.stack([h for h, _ in states])

    found = ThroughTime.apply(*leaves, BEFORE, memory.numpy())
    torch.testing.assert_close(found, expected, atol=2e-6, rtol=0)
    gradients = (torch.autograd.grad(x, leaves, slopes) for x in (found, expected))
    torch.testing.assert_close(*gradients, atol=1e-5, rtol=1e-4)
    first = advance(*(x.detach().numpy().copy() for x in leaves), memory.numpy())[0]
    assert first == pytest.approx(torch.cat(states[0]).detach().numpy(), abs=2e-6)


def test_nan_is_not_hidden():
    gates = np.full((1, 4), np.nan, np.float32)
    assert np.isnan(advance(gates, np.ones((1, 4), np.float32), np.zeros((1, 2)))).all()


@pytest.mark.parametrize(
    ("size", "runs"), [(4, [[0, 2], [4, 6], [1, 3, 5, 7]]), (3, [[0, 2], [4, 6], [1, 3, 5], [7]])]
)
def test_minibatches_hold_whole_sequences_and_every_step_once(size, runs):
    steps = Sequences(torch.arange(8), torch.arange(8), np.arange(8), BEFORE)
    for seed in range(10):
        batches = steps.batches(size, np.random.default_rng(seed))
        assert sorted(np.concatenate(batches)) == list(range(8)) and len(batches) > 1
        assert all(any(set(run) <= set(rows) for rows in batches) for run in runs)
        for rows in batches:
            part = steps[rows]
            linked = part.before >= 0
            assert (part.memory == rows).all() and (part.before < np.arange(len(rows))).all()
            assert (rows[part.before[linked]] == BEFORE[rows[linked]]).all()
            assert set(rows[~linked]) <= {run[0] for run in runs}
