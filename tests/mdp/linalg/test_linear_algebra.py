"""Each way of solving a chain's equations, against SciPy's, and the rule that picks among them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from benchmarks import workloads
from mdp.linalg.elimination import Elimination, along_paths
from mdp.linalg.equations import Equations, moves_of
from mdp.linalg.iterative import IterativeSolver
from mdp.linalg.ordering import upstream
from mdp.linalg.portfolio import Method, Pace, take_turns

CHAINS = {
    "queues": lambda: workloads.tandem(50),
    "walls": lambda: workloads.grid(50),
    "hub": lambda: workloads.forest(2000),
    "random": lambda: workloads.garnet(500, 2, 3),
    "cycles": lambda: workloads.garnet(2000, 2, 1),
}


def random_chain(name):
    chances, rewards, _ = workloads.shuffled(*CHAINS[name]())
    n, n_actions = rewards.shape
    rows = np.arange(n) * n_actions + np.random.default_rng(0).integers(n_actions, size=n)
    return moves_of(chances.indptr, chances.indices, chances.data, rows), chances[rows]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("method", ["incomplete factors", "multigrid", "elimination"])
@pytest.mark.parametrize("name", CHAINS)
def test_each_method_solves_each_chain(name, method, transposed, monkeypatch):
    moves, chain = random_chain(name)
    matrix = sp.eye_array(chain.shape[0]) - 0.999 * (chain.T if transposed else chain)
    right = np.random.default_rng(1).normal(size=chain.shape[0])
    every = IterativeSolver._methods
    monkeypatch.setattr(
        IterativeSolver, "_methods", lambda self: [m for m in every(self) if m.name == method] * 3
    )
    solver = IterativeSolver()
    solver.adopt(moves, 0.999)
    x = solver.solve(right[solver.order], 1e-10, transposed=transposed)
    np.testing.assert_allclose(x, spsolve(matrix.tocsc(), right)[solver.order], atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_paths_that_merge_circle_and_end(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 60)
    ahead = rng.integers(n + 1, size=n) if seed % 2 else rng.permutation(n)
    rows, right = np.where(rng.random(n) < 0.05, -1, np.arange(n)), rng.normal(size=n)
    chain = np.eye(n + 1)[np.where(rows < 0, n, ahead), :n]
    x = along_paths(moves_of(np.arange(n + 1), ahead, np.ones(n), rows), 0.99, right)
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(n) - 0.99 * chain, right), atol=1e-11)


def test_one_pass_upstream_solves_a_chain_with_no_cycle():
    rng, n = np.random.default_rng(0), 500
    labels = np.r_[rng.permutation(n), n]
    ahead = np.minimum(np.argsort(labels[:n])[:, None] + [1, 7], n)
    moves = moves_of(np.arange(0, 2 * n + 1, 2), labels[ahead].ravel(), np.full(2 * n, 0.5))
    equations = Equations(moves, 1.0, upstream(moves))
    np.testing.assert_allclose(equations.times(equations.roughly_solve(np.ones(n))), 1)


def test_elimination_is_accurate_on_a_chain_of_1e100_steps():
    n = 400
    ahead = np.c_[np.maximum(np.arange(n) - 1, 0), np.arange(n) + 1].ravel()
    moves = moves_of(np.arange(0, 2 * n + 1, 2), ahead, np.tile([2 / 3, 1 / 3], n))
    elimination = Elimination(moves, 1.0)
    assert elimination.work < 1e6
    assert elimination.solve(np.ones(n))[0] == pytest.approx(6 * 2.0**n, rel=1e-10)


def test_elimination_is_priced_out_of_a_large_random_chain():
    chances, *_ = workloads.garnet(50_000, 1, 4)
    moves = moves_of(chances.indptr, chances.indices, chances.data)
    assert Elimination(moves, 0.9).work == math.inf


@pytest.mark.parametrize("prices", [(1, 1), (1, 100), (100, 1), (10, 1000), (1000, 10)])
@pytest.mark.parametrize("slow", [1.0, 0.9999, 0.99])
def test_turns_cost_at_most_twice_the_better_method(prices, slow):
    job = SimpleNamespace(work=0.0, error=1.0, done=False)

    def steps(rate):
        pace = Pace(job)
        while True:
            job.work, job.error = job.work + 1, job.error * rate
            job.done = job.error < 1e-9
            yield pace.forecast(job.error, 1e-9)

    methods = [
        Method("slow", prices[0], lambda: steps(slow)),
        Method("fast", prices[1], lambda: steps(0.96)),
    ]
    take_turns(job, methods)
    alone = math.log(1e-9) / math.log(0.96)
    assert job.done and job.work < 2 * max(alone, prices[1])
