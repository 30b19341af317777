"""The solver for small models, and the kernels that Python runs while the cache is cold."""

import os
import subprocess
import sys

import numpy as np
import pytest

from benchmarks import workloads
from benchmarks.families import classics
from benchmarks.solve_small import SHAPES
from benchmarks.solvers import as_model
from mdp import MDP, gridworld
from planners import solve
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.solvers.small import solve_small
from planners.exact.sparse_model import SparseModel
from planners.exact.target import ErrorTarget


def exact_values(transitions, rewards, discount, actions):
    states = np.arange(len(rewards))
    chain = transitions[states * rewards.shape[1] + actions].toarray()
    return np.linalg.solve(np.eye(states.size) - discount * chain, rewards[states, actions])


@pytest.mark.parametrize("discount", [0.0, 0.9, 0.999])
@pytest.mark.parametrize("shape", SHAPES)
def test_a_small_model_is_solved_within_its_bound(shape, discount):
    for n in 3, 17, 120:
        arrays = SHAPES[shape](n, gamma=discount, seed=n)
        found = solve_small(SparseModel.of(as_model(*arrays)), ErrorTarget(1e-6), False)
        attained = exact_values(*arrays, found.policy % arrays[1].shape[1])
        best = workloads.optimum(*arrays, attained)
        assert found.error_bound <= 1e-6
        assert np.abs(found.values - best).max() <= found.error_bound
        assert (best - attained).max() <= 2 * found.error_bound


def test_tied_actions_take_the_lowest_index_although_sweeps_leave_an_error():
    """Both actions lead to copies of one chain, which are numbered in opposite orders."""
    chain, rewards, _ = workloads.garnet(60, 1, 2)
    transitions, paid = np.zeros((121, 2, 121)), np.zeros((121, 2))
    transitions[:60, :, :60] = chain.toarray()[:, None]
    transitions[60:120, :, 60:120] = chain.toarray()[::-1, None, ::-1]
    paid[:60], paid[60:120] = rewards, rewards[::-1]
    for first, second in (0, 119), (119, 0):
        transitions[120] = np.eye(121)[[first, second]]
        solution = solve(MDP.from_arrays(transitions, paid, discount=0.99, layout="state_first"))
        assert not solution.policy.actions.any()


def test_values_that_overflow_are_not_certified():
    model = gridworld(["S.."], discount=0.999, step_reward=-1e307)
    assert solve_small(SparseModel.of(model), ErrorTarget(1e-6), False) is None


def test_long_rows_with_large_values_are_proved_without_refinement():
    arrays = classics.sysadmin(7, 0.9998)
    found = run_portfolio(SparseModel.of(as_model(*arrays)), ErrorTarget(1e-6), False)
    best = exact_values(*arrays, found.policy % arrays[1].shape[1])
    assert np.abs(found.values - best).max() <= found.error_bound <= 1e-6


LESSON = """
import hashlib, sys
import numpy as np
from mdp import evaluate, gridworld
from mdp._utils import kernels
from planners import policy_iteration, solve, td_evaluation, value_iteration
from planners.exact.solvers.small import _iterate
from planners.exact.value_iteration import _sweep_until_converged
from benchmarks import workloads
from benchmarks.solvers import as_model

interprets = sys.argv[1] == "python"
kernels._TieredKernel._is_cheap = lambda *_: interprets
rows = [". . . +1", ". # . -1", "S . . ."]
models = [
    gridworld(rows, discount=discount, slip=slip, step_reward=reward)
    for discount in (0.9, 1) for slip in (0, 0.2) for reward in (0, -0.04)
]
models += [as_model(*workloads.garnet(n, 2, k, 0.8)) for n, k in ((5, 2), (20, 20), (60, 3))]
models += [as_model(*workloads.queue(90, gamma=0.7)), as_model(*workloads.garnet(40, 2, 1, 0.9))]
for model in models:
    for planner in solve, value_iteration, policy_iteration:
        found = planner(model)
        parts = found.values, found.error_bounds, found.policy.table
        learned = td_evaluation(found.policy, model, steps=300, seed=0).values
        parts += evaluate(found.policy, model).occupancy, learned
        print(found, hashlib.sha1(b"".join(part.tobytes() for part in parts)).hexdigest())
for each in _iterate, _sweep_until_converged:
    assert bool(each.compiled.signatures) != interprets
"""


def test_python_and_the_compiler_give_identical_results():
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(sys.path)}
    interpreted, compiled = (
        subprocess.check_output([sys.executable, "-Werror", "-c", LESSON, how], env=environment)
        for how in ("python", "compiled")
    )
    assert interpreted.splitlines() == compiled.splitlines()
    assert len(compiled.splitlines()) == 39
