"""The LSTM in training and in acting, and how steps are dealt into minibatches."""

import numpy as np
import pytest
import torch
from gymnasium import spaces

from deep.parts.networks import Architecture
from deep.parts.observations import Observations
from deep.parts.recurrent import RecurrentNetwork, Sequences

# Two envs take turns. The first starts a new episode at row 4.
BEFORE = np.array([-1, -1, 0, 1, -1, 3, 4, 5])


@pytest.mark.parametrize("space", [spaces.Discrete(9), spaces.Box(-1, 1, (3,))])
def test_whole_sequences_give_the_outputs_of_acting_step_by_step(space):
    rng, plan = np.random.default_rng(0), Architecture(2, (3,), "tanh", actions=2, memory=5)
    network = RecurrentNetwork(Observations(space), plan, rng)
    rows = rng.normal(size=(8, 3)).astype(np.float32) if space.shape else rng.integers(9, size=8)
    previous, memory = (rng.normal(size=(8, width)).astype(np.float32) for width in (2, 10))
    after = np.empty_like(memory)
    for t, before in enumerate(BEFORE):
        start = memory[[t]] if before < 0 else after[[before]]
        after[t] = network.remember(start, previous[[t]], rows[[t]])
    found = network(Sequences(network.inputs(rows), network.tensor(previous), memory, BEFORE))
    assert found.detach().numpy() == pytest.approx(network.predict(after), abs=1e-5)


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
