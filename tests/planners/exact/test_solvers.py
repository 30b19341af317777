"""Each method of `solve`, on a model that it suits, against SciPy's sparse solver."""

import multiprocessing
import os
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numba
import numpy as np
import pytest
import scipy.sparse as sp
from gymnasium.envs.toy_text.frozen_lake import generate_random_map
from scipy.sparse.linalg import splu

from benchmarks import workloads
from benchmarks.families import applied, assorted, classics
from benchmarks.families.model import packed
from benchmarks.solvers import as_model
from mdp import MDP, TabularPolicy, evaluate, gridworld, worlds
from mdp._utils import threads
from mdp._utils.threads import even_blocks
from mdp.linalg.banded import exceeds_bandwidth
from mdp.linalg.equations import chain_rows
from planners import average_reward, solve, value_iteration
from planners.exact.optimum import certified_optimum
from planners.exact.solvers.gauss_seidel import best_first_order
from planners.exact.solvers.policy_iteration import breadth_first_order, lacks_locality
from planners.exact.solvers.portfolio import run_portfolio
from planners.exact.sparse_model import SparseModel
from planners.exact.target import ErrorTarget

CASES = {
    "garnet": (lambda: workloads.garnet(1000), "modified policy iteration"),
    "forest": (lambda: workloads.forest(100_000), "modified policy iteration"),
    "jack": (workloads.jack, "modified policy iteration"),
    "grid": (lambda: workloads.grid(150, seed=3), "ordered Gauss-Seidel"),
    "queue": (lambda: workloads.queue(20_000), "banded policy iteration"),
    "tandem": (lambda: workloads.tandem(110), "policy iteration"),
    "deterministic": (lambda: workloads.garnet(20_000, 4, 1, 0.999), "policy iteration"),
}


def factor(matrix, discount):
    return splu((sp.eye_array(matrix.shape[0]) - discount * matrix).tocsc(), diag_pivot_thresh=0)


@pytest.mark.parametrize("shuffle", [False, True])
@pytest.mark.parametrize("name", CASES)
def test_the_method_follows_the_structure_and_is_right(name, shuffle):
    make, method = CASES[name]
    probabilities, rewards, discount = workloads.shuffled(*make()) if shuffle else make()
    model = MDP.from_arrays(probabilities, rewards, discount=discount)
    solution = solve(model)
    assert solution.method == method and solution.error_bound <= 1e-6

    pairs = np.arange(model.n_states) * model.n_actions + solution.policy.actions
    system = factor(probabilities[pairs], discount)
    achieved = system.solve(rewards.ravel()[pairs])
    score = evaluate(solution.policy, model)
    np.testing.assert_allclose(score.values, achieved, rtol=1e-10, atol=1e-10)
    np.testing.assert_allclose(
        score.occupancy, system.solve(model.start, "T"), rtol=1e-8, atol=1e-10
    )

    best = workloads.optimum(probabilities, rewards, discount, solution.values)
    assert np.abs(solution.values - best).max() <= solution.error_bound
    assert (best - achieved).max() <= 2 * solution.error_bound


def leaky_stages(size=6000, count=4):
    """Large components, each of which converges in a few sweeps."""
    rng, n = np.random.default_rng(0), size * count
    stages = np.arange(n + 1)[:, None, None] // size + np.array([0, 0, 0, 1])
    ahead = np.minimum(stages * size + rng.integers(size, size=(n + 1, 2, 4)), n)
    rewards = np.r_[rng.normal(size=(n, 2)), [[-np.inf, -np.inf]]]
    return packed(ahead, np.array([0.1, 0.1, 0.1, 0.7]), rewards, 1.0)


@pytest.mark.parametrize(
    ("make", "method"),
    [
        (lambda: applied.layered(100, layers=60), "back-substitution"),
        (lambda: (*applied.layered(100, layers=300)[:2], 0.9999), "components in order"),
        (leaky_stages, "components in order"),
        (lambda: assorted.rooms(12, 20), "components in order"),
    ],
)
def test_components_are_solved_in_order(make, method):
    probabilities, rewards, discount = arrays = workloads.shuffled(*make())
    solution = solve(as_model(*arrays))
    assert solution.method == method and solution.error_bound <= 1e-6
    backup = (rewards + discount * (probabilities @ solution.values).reshape(rewards.shape)).max(
        axis=1
    )
    live = np.isfinite(backup)
    np.testing.assert_allclose(backup[live], solution.values[live], rtol=0, atol=1e-9)


@pytest.mark.parametrize("seed", range(4, 9))
def test_a_long_chain_near_discount_one_is_not_left_half_solved(seed):
    n, discount = 10_000, 0.999999
    ahead = np.clip(np.arange(n)[:, None, None] + np.tile([-1, 0, 1], (3, 1)), 0, n - 1)
    steps = np.array([[0.3, 0.35, 0.35], [0.35, 0.3, 0.35], [0.45, 0.2, 0.35]])
    arrays = packed(ahead, steps, np.random.default_rng(seed).normal(size=(n, 3)), discount)
    solution = solve(as_model(*arrays))
    assert solution.error_bound < 0.02
    best = workloads.optimum(*arrays, solution.values)
    assert np.abs(solution.values - best).max() <= solution.error_bound + 2e-3


def test_a_policy_whose_values_overflow_does_not_stop_the_solver():
    n, service = 3001, np.array([0.2, 0.35, 0.6])
    ahead = np.clip(np.arange(n)[:, None, None] + np.array([-1, 0, 1]), 0, n - 1)
    rewards = -(0.1 * np.arange(n)[:, None] + [0, 1, 4])
    rewards[0] = -np.inf
    arrays = packed(ahead, np.c_[service, 0.7 - service, np.full(3, 0.3)], rewards, 1.0)
    solution = solve(as_model(*arrays))
    assert solution.values[10] == pytest.approx(-155) and solution.error_bound < 0.1


@pytest.mark.parametrize("slip", [0, 0.2])
def test_an_undiscounted_grid(slip):
    model = gridworld(
        "\n".join(["." * 120] * 119 + ["." * 119 + "T"]), discount=1, slip=slip, step_reward=-1
    )
    solution = solve(model)
    assert solution.error_bound < 1e-7
    np.testing.assert_allclose(evaluate(solution, model).values, solution.values, atol=1e-8)
    if slip == 0:
        assert solution.values.tolist() == [
            row + column - 238 for row, column in model.state_labels
        ]


@pytest.mark.parametrize("seed", range(20))
def test_no_band_is_ruled_out_where_there_is_one(seed):
    rng = np.random.default_rng(seed)
    n, width = 400, rng.integers(1, 6)
    labels = rng.permutation(n)
    ahead = np.clip(np.argsort(labels)[:, None] + np.arange(-width, width + 1), 0, n - 1)
    graph = np.arange(0, ahead.size + 1, ahead.shape[1]), labels[ahead].ravel()
    assert not exceeds_bandwidth(*graph, width)
    assert exceeds_bandwidth(*graph, width - 1)


@pytest.mark.parametrize("make", [workloads.grid, workloads.tandem])
def test_only_a_shuffled_lattice_lacks_locality(make):
    built = SparseModel.of(as_model(*make(60)))
    shuffled = SparseModel.of(as_model(*workloads.shuffled(*make(60))))
    assert lacks_locality(shuffled) and not lacks_locality(built)
    assert sorted(breadth_first_order(shuffled)) == list(range(shuffled.n_states))


def test_a_tolerance_is_not_refused_before_the_per_state_bound_is_tried():
    arrays = classics.sysadmin(7, 0.999857)
    model, target = as_model(*arrays), ErrorTarget(1e-6, required=True)

    def unproved(*arguments):
        return replace(run_portfolio(*arguments), error_bounds=np.full(model.n_states, np.inf))

    solution = certified_optimum(model, target, unproved)
    assert np.ptp(solution.error_bounds) > 0 and solve(model, tolerance=1e-6).error_bound <= 1e-6
    assert np.abs(solution.values - workloads.optimum(*arrays, solution.values)).max() < 1e-6


def test_states_are_ordered_by_their_distance_from_the_goal():
    probabilities, rewards, discount = workloads.grid(40, slip=0, seed=1)
    model = MDP.from_arrays(probabilities, rewards, discount=discount)
    order, estimates = best_first_order(SparseModel.of(model), discount, -1 / (1 - discount))
    assert sorted(order) == list(range(model.n_states))
    values = value_iteration(model).values
    assert (np.diff(values[order]) < 1e-5).all()
    np.testing.assert_allclose(estimates, values, atol=1e-5)


def test_a_lake_on_which_careful_policies_take_astronomically_long():
    model = gridworld("\n".join(generate_random_map(32, 0.9, 0)), discount=1, slip=2 / 3)
    solution = solve(model)
    assert solution.error_bound < 1e-6
    np.testing.assert_allclose(evaluate(solution, model).values, solution.values, atol=2e-6)
    for discount in 0.99, 0.99999:
        assert (solve(model.replace(discount=discount)).values <= solution.values + 2e-6).all()


def test_a_long_fair_walk_matches_its_closed_form():
    solution = solve(worlds.random_walk(length=9_999))
    inner = ~solution.model.terminal
    assert (
        np.abs(solution.values[inner] - np.arange(1, 10_000) / 10_000).max() <= solution.error_bound
    )


def test_average_reward_on_a_queue_whose_far_end_is_almost_never_seen():
    n = 5_000
    probabilities, rewards, _ = workloads.queue(n, service=(0.5,), service_cost=(0.0,))
    result = average_reward(MDP.from_arrays(probabilities, rewards * n, discount=1))
    assert result.gain == pytest.approx(-0.6 / (1 - 0.6))  # The mean length of an M/M/1 queue.


def test_a_large_ill_conditioned_chain():
    model = gridworld("\n".join(["." * 105] * 104 + ["." * 104 + "G"]), discount=1)
    drifting = TabularPolicy(np.tile([0.4, 0.1, 0.1, 0.4], (model.n_states, 1)))
    assert evaluate(drifting, model).values[:-1] == pytest.approx(1, abs=1e-10)


def answers(seed=0):
    probabilities, rewards, discount = workloads.garnet(10_000, seed=seed)
    model = MDP.from_arrays(probabilities, rewards, discount=discount)
    queues = solve(as_model(*workloads.tandem(150)))
    return np.r_[solve(model).values, value_iteration(model, sweeps=3).values, queues.values]


def test_every_block_is_run_once_and_in_its_place(monkeypatch):
    monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", 4)
    lengths = np.random.default_rng(0).integers(5, size=1000)
    chain = chain_rows(np.r_[0, np.cumsum(lengths)], np.zeros(lengths.sum(), int), [])
    for count in list(range(1, 40)) * 20:
        bounds = even_blocks(lengths.size, count)
        assert (chain.count_entries(bounds) == np.add.reduceat(lengths, bounds[:-1])).all()


def test_the_answer_is_the_same_on_any_number_of_threads(monkeypatch):
    expected = answers()
    for count in 1, 5:
        monkeypatch.setattr(numba.config, "NUMBA_NUM_THREADS", count)
        threads._team.cache_clear()  # Workers that are still awake would join in.
        assert (answers() == expected).all()
    with ThreadPoolExecutor(3) as pool:
        assert all((result == expected).all() for result in pool.map(answers, [0] * 3))


@pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_threaded_sweeps_survive_fork():
    expected = answers()
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(answers).get(timeout=120) == expected).all()
