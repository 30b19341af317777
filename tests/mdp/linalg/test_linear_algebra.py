"""Each way of solving a chain's equations, against SciPy's, and the rule that picks among them."""

import math
from types import SimpleNamespace

import numpy as np
import pytest
import scipy.sparse as sp
from scipy.sparse.linalg import spsolve

from benchmarks import workloads
from mdp.linalg.elimination import Factors, SparseLU, solve_deterministic
from mdp.linalg.equations import ChainEquations, chain_rows
from mdp.linalg.iterative import IterativeSolver
from mdp.linalg.multigrid import Multigrid
from mdp.linalg.ordering import successors_first_order
from mdp.linalg.portfolio import ConvergenceRate, PortfolioMethod, take_turns

CHAINS = {
    "queues": lambda: workloads.tandem(50),
    "walls": lambda: workloads.grid(50),
    "hub": lambda: workloads.forest(2000),
    "random": lambda: workloads.garnet(500, 2, 3),
    "cycles": lambda: workloads.garnet(2000, 2, 1),
}


def random_chain(name):
    transitions, rewards, _ = workloads.shuffled(*CHAINS[name]())
    n, n_actions = rewards.shape
    rows = np.arange(n) * n_actions + np.random.default_rng(0).integers(n_actions, size=n)
    return chain_rows(transitions.indptr, transitions.indices, transitions.data, rows), transitions[
        rows
    ]


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("method", ["ILU", "multigrid", "ILUT", "elimination"])
@pytest.mark.parametrize("name", CHAINS)
@pytest.mark.parametrize("work_of_one_block", [10**9, 100])
def test_each_method_solves_each_chain(name, method, transposed, work_of_one_block, monkeypatch):
    monkeypatch.setattr("mdp.linalg.equations._WORK_OF_ONE_BLOCK", work_of_one_block)
    monkeypatch.setattr("mdp.linalg.iterative._ILUT_FILL", math.inf)
    monkeypatch.setattr("mdp.linalg.multigrid._WORK_PER_LEVEL", min(work_of_one_block, 30_000))
    chain, transitions = random_chain(name)
    matrix = sp.eye_array(transitions.shape[0]) - 0.999 * (
        transitions.T if transposed else transitions
    )
    rhs = np.random.default_rng(1).normal(size=transitions.shape[0])
    every = IterativeSolver._methods
    monkeypatch.setattr(
        IterativeSolver, "_methods", lambda self: [m for m in every(self) if m.name == method] * 4
    )
    solver = IterativeSolver()
    solver.set_chain(chain, 0.999)
    x = solver.from_order(solver.solve(solver.to_order(rhs), 1e-10, transposed=transposed))
    np.testing.assert_allclose(x, spsolve(matrix.tocsc(), rhs), atol=1e-5)


@pytest.mark.parametrize("seed", range(20))
def test_deterministic_chains_with_cycles_and_termination(seed):
    rng = np.random.default_rng(seed)
    n = rng.integers(1, 60)
    successors = rng.integers(n + 1, size=n) if seed % 2 else rng.permutation(n)
    rows, rhs = np.where(rng.random(n) < 0.05, -1, np.arange(n)), rng.normal(size=n)
    chain = np.eye(n + 1)[np.where(rows < 0, n, successors), :n]
    x = solve_deterministic(
        chain_rows(np.arange(n + 1), successors, np.ones(n), rows), 0.99, rhs, 1e-16
    )
    np.testing.assert_allclose(x, np.linalg.solve(np.eye(n) - 0.99 * chain, rhs), atol=1e-11)


@pytest.mark.parametrize("transposed", [False, True])
@pytest.mark.parametrize("work_of_one_block", [10**9, 100])
def test_ilu_is_exact_on_an_acyclic_chain_in_successors_first_order(
    transposed, work_of_one_block, monkeypatch
):
    monkeypatch.setattr("mdp.linalg.equations._WORK_OF_ONE_BLOCK", work_of_one_block)
    rng, n = np.random.default_rng(0), 500
    labels = np.r_[rng.permutation(n), n]
    successors = np.minimum(np.argsort(labels[:n])[:, None] + [1, 7], n)
    chain = chain_rows(np.arange(0, 2 * n + 1, 2), labels[successors].ravel(), np.full(2 * n, 0.5))
    equations = ChainEquations(chain.reordered(successors_first_order(chain)), 1.0)
    x, product = equations.precondition(np.ones(n), transposed)
    np.testing.assert_allclose([product, equations.multiply(x, transposed)], 1)


def test_elimination_is_accurate_on_a_chain_of_1e100_steps():
    n = 400
    successors = np.c_[np.maximum(np.arange(n) - 1, 0), np.arange(n) + 1].ravel()
    chain = chain_rows(np.arange(0, 2 * n + 1, 2), successors, np.tile([2 / 3, 1 / 3], n))
    elimination = SparseLU(chain, 1.0)
    assert elimination.work < 1e6
    assert elimination.solve(np.ones(n))[0] == pytest.approx(6 * 2.0**n, rel=1e-10)


def walk_on_a_tree(n):
    """Each state moves to its parent or to a child. The root's parent is termination."""
    rng, states = np.random.default_rng(0), np.arange(n)
    parents = np.r_[n, (states[1:] * rng.uniform(0.5, 1, n - 1)).astype(int)]
    children = states.copy()
    children[parents[1:]] = states[1:]
    successors = np.c_[parents, children].ravel()
    return chain_rows(np.arange(0, 2 * n + 1, 2), successors, np.tile([0.8, 0.2], n))


@pytest.mark.parametrize("transposed", [False, True])
def test_threshold_factors_are_exact_on_a_tree_without_fill(transposed):
    chain, rhs = walk_on_a_tree(3000), np.random.default_rng(1).random(3000)
    factors = Factors(chain, 1.0, successors_first_order(chain)[::-1].copy(), 1e-3)
    assert factors.size <= chain.successors.size
    product = ChainEquations(chain, 1.0).multiply(factors.solve(rhs, transposed), transposed)
    np.testing.assert_allclose(product, rhs, atol=1e-9)


def test_exact_elimination_has_no_fill_on_a_binary_tree():
    n, states = 20_000, np.arange(20_000)
    children = np.where(2 * states + 1 < n, 2 * states + 1, states)
    successors = np.c_[np.r_[n, (states[1:] - 1) // 2], children]
    chain = chain_rows(np.arange(0, 2 * n + 1, 2), successors.ravel(), np.full(2 * n, 0.5))
    assert SparseLU(chain, 1.0).work < 50 * n


def test_threshold_factors_give_up_when_they_fill_in():
    transitions, *_ = workloads.garnet(20_000, 1, 4)
    chain = chain_rows(transitions.indptr, transitions.indices, transitions.data)
    factors = Factors(chain, 0.99, np.arange(20_000), 1e-3, max_size=2 * transitions.nnz)
    assert not factors.complete and factors.size < 4 * transitions.nnz


@pytest.mark.parametrize("terminal_share", [0.0, 0.3, 1.0])
def test_multigrid_coarsens_despite_leaves_and_terminal_states(terminal_share):
    chain = walk_on_a_tree(20_000)
    terminal = np.random.default_rng(2).random(20_000) < terminal_share
    chain = chain_rows(*chain[1:], np.where(terminal, -1, chain.rows))
    level = Multigrid(ChainEquations(chain, 0.9999))
    assert np.isfinite(level.precondition(np.ones(20_000))).all()
    while isinstance(level, Multigrid):
        level = level._coarse
    assert getattr(level, "n", 0) < 500


def test_elimination_is_ruled_out_on_a_large_random_chain():
    transitions, *_ = workloads.garnet(50_000, 1, 4)
    chain = chain_rows(transitions.indptr, transitions.indices, transitions.data)
    assert SparseLU(chain, 0.9).work == math.inf


@pytest.mark.parametrize("costs", [(1, 1), (1, 100), (100, 1), (10, 1000), (1000, 10)])
@pytest.mark.parametrize("slow", [1.0, 0.9999, 0.99])
def test_turns_cost_at_most_twice_the_better_method(costs, slow):
    task = SimpleNamespace(work=0.0, error=1.0, done=False)

    def steps(rate):
        convergence = ConvergenceRate(task)
        while True:
            task.work, task.error = task.work + 1, task.error * rate
            task.done = task.error < 1e-9
            yield convergence.forecast(task.error, 1e-9)

    methods = [
        PortfolioMethod("slow", costs[0], lambda: steps(slow)),
        PortfolioMethod("fast", costs[1], lambda: steps(0.96)),
    ]
    take_turns(task, methods)
    alone = math.log(1e-9) / math.log(0.96)
    assert task.done and task.work < 2 * max(alone, costs[1])
