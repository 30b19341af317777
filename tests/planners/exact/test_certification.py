"""Models on which rounding error, a huge value or a very long episode threatens the bounds."""

import os
import signal
import subprocess
import threading
from contextlib import closing

import numpy as np
import pandas as pd
import pytest

from benchmarks import workloads
from mdp import MDP, ConvergenceError, evaluate, gridworld, load_policy, worlds
from mdp._utils.progress import Progress
from planners import (
    average_reward,
    backward_induction,
    bellman_backup,
    greedy_policy,
    linear_program,
    policy_iteration,
    q_values,
    solve,
    value_iteration,
)
from planners.exact.error_bounds import UniformCertificate
from planners.exact.solvers.gauss_seidel import ordered_gauss_seidel
from planners.exact.solvers.state import SolverState
from planners.exact.sparse_model import SparseModel
from planners.exact.target import ErrorTarget
from support.shelf import arrays, climb, pit, queue, rows, ruin

PLANNERS = [solve, value_iteration, policy_iteration, linear_program]


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("cost", [1e9, 1e15, 1e30])
def test_a_huge_value_does_not_reduce_accuracy_elsewhere(cost, planner):
    solution, poor = planner(pit(cost)), {0: "a", 1: "b", 2: "a"}
    assert solution.start_value == pytest.approx(38.644068, abs=2e-6)
    assert solution.error_bounds[:2].max() < 2e-6
    assert solution.policy.actions.tolist() == [1, 0, 0]
    assert solution.optimal_actions[:2].sum() == 2
    regret = solution.regret(poor)
    assert regret.total == pytest.approx(18.644068) == regret.blame[0] == regret.blame.sum()


def test_a_huge_value_does_not_reduce_accuracy_over_a_horizon():
    plans = [backward_induction(pit(cost), 30) for cost in (1e3, 1e18)]
    assert plans[0].values[:-2, :2] == pytest.approx(plans[1].values[:-2, :2])
    mild, huge = (plan.regret({0: "a", 1: "b", 2: "a"}) for plan in plans)
    assert mild.total == pytest.approx(huge.total) == huge.blame.sum()
    assert huge.total > 10


def test_huge_rewards_that_cancel_do_not_reduce_accuracy():
    lottery = [(1, "a", 1, 0.3, 7e15), (1, "a", 1, 0.7, -4e15)]
    solution = solve(rows(0.5, (0, "a", 0, 1, 1), (0, "b", 0, 1, 1.5), (0, "c", 1, 1, 0), *lottery))
    assert solution.values[0] == 3 and solution.error_bounds[0] < 1e-6


def test_a_tiny_regret_is_not_rounded_to_zero():
    model = gridworld("S" + "." * 399 + "G", discount=0.9)
    regret = solve(model).regret(lambda cell: "left")
    assert regret.total == pytest.approx(0.9**399, rel=1e-9, abs=0)


def test_the_regret_on_a_slow_chain():
    n = 10_000
    probabilities = [(0.3, 0.35, 0.35), (0.35, 0.3, 0.35), (0.45, 0.2, 0.35)]
    rewards = np.random.default_rng(4).normal(size=(n, 3))
    listed = [
        (s, a, min(max(s + move, 0), n - 1), probabilities[a][move + 1], rewards[s, a])
        for s in range(n)
        for a in range(3)
        for move in (-1, 0, 1)
    ]
    regret = solve(rows(0.999999, *listed)).regret(np.zeros(n, int))
    assert regret.total == pytest.approx(883_037, abs=1) and regret.error_bound < 0.01


def test_a_loose_bound_causes_a_warning():
    """The walk drifts to the middle, and gets a reward on each of its 1e70 steps."""
    listed = [
        (s, a, s + move, 0.7 if (move > 0) == (s < 200) else 0.3, 1 + a * (s == 1))
        for s in range(1, 400)
        for a in (0, 1)
        for move in (-1, 1)
    ]
    model = rows(1, *listed, terminal=[0, 400])
    with pytest.warns(UserWarning, match="cannot prove its answer"):
        solution = solve(model)
    with pytest.warns(UserWarning, match="error of the optimum"):
        assert "proved only" in repr(solution.regret(lambda state: 0))
    with pytest.raises(ConvergenceError):
        solve(model, tolerance=1)


@pytest.mark.parametrize("planner", PLANNERS)
@pytest.mark.parametrize("coins", [(0.6, 0.4), (0.4, 0.6)])
def test_gamblers_ruin_whose_coins_tie_to_rounding(coins, planner):
    solution = planner(model := ruin(300, coins))
    assert abs(solution.start_value - 1 / 3) <= solution.error_bound <= 1e-6
    assert evaluate(solution, model).mean == pytest.approx(1 / 3, abs=2e-6)


def test_action_gaps_below_rounding_error_are_still_blamed():
    regret = solve(ruin(300, (0.6, 0.4))).regret(lambda capital: int(capital > 100))
    assert regret.total == pytest.approx(1 / 3) == regret.blame.sum()
    assert regret.blame.argmax() > 90


@pytest.mark.parametrize("planner", [solve, policy_iteration])
def test_a_queue_that_a_poor_policy_never_empties(planner):
    solution = planner(model := queue(3000))
    assert solution.start_value >= evaluate(lambda jobs: 2, model).mean == pytest.approx(-155)
    assert solution.error_bounds[10] <= 1e-6
    assert solution.values[:50] == pytest.approx(value_iteration(queue(200)).values[:50], abs=1e-5)


@pytest.mark.parametrize("height", [40, 4000])
def test_the_optimal_gain_is_found_however_long_it_takes_to_reach(height):
    solution = solve(climb(height, ends=True))
    assert abs(solution.start_value - 2) <= solution.error_bound < 1e-6
    for model in climb(height), climb(height, way_back=True):
        best = average_reward(model)
        assert best.gain == pytest.approx(2) and best.error_bound < 1e-6
        assert best.policy.to_dict(model)[0] == "climb"


def test_average_reward_where_poor_policies_overflow():
    best = average_reward(worlds.river_swim(length=400))
    assert best.gain == pytest.approx(666.666667) and best.error_bound < 1e-6


def test_average_reward_by_sweeps_solves_its_equations():
    probabilities, rewards, _ = workloads.garnet(1500)
    best = average_reward(MDP.from_arrays(probabilities, rewards, discount=1))
    q = rewards + (probabilities @ best.bias).reshape(rewards.shape)
    assert best.gain + best.bias == pytest.approx(q.max(axis=1), abs=1e-11)
    moves, mean = probabilities[np.arange(1500) * rewards.shape[1] + best.policy.actions], best.bias
    for _ in range(100):
        mean = moves @ mean
    assert mean == pytest.approx(0, abs=1e-11)


def test_the_gamblers_policy_is_the_books():
    model = worlds.gambler()
    hill = [*range(1, 13), *range(12, 0, -1)]
    book = [*hill, 25, *hill, 50, *hill, 25, *hill]
    policies = [planner(model).policy for planner in PLANNERS]
    policies += [value_iteration(model, in_place=True).policy]
    for policy in *policies, greedy_policy(solve(model).values, model):
        assert list(policy.to_dict(model).values()) == book


def test_ties_take_the_lowest_index_though_the_values_stop_short():
    """Both actions of state 0 are worth 9, but sweeps reach the second's value sooner."""
    listed = [(0, 0, 1, 1, 0), (0, 1, 2, 1, 0), (1, 0, 1, 1, 1), (2, 0, 2, 1, 10, True)]
    for planner in PLANNERS:
        assert planner(rows(0.9, *listed)).policy.actions[0] == 0
    twins = arrays([[[0, 1], [0, 1]], [[1, 0], [1, 0]]], [[0.1 + 0.2, 0.3], [0.3, 0.1 + 0.2]], 1)
    assert average_reward(twins).policy.actions.tolist() == [0, 0]


def test_the_linear_program_stops_on_ctrl_c(monkeypatch):
    children, start = [], subprocess.Popen

    def watched(*arguments, **options):
        children.append(start(*arguments, **options))
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
        return children[0]

    probabilities, rewards, discount = workloads.garnet(10_000)
    monkeypatch.setattr(subprocess, "Popen", watched)
    with pytest.raises(KeyboardInterrupt):
        linear_program(MDP.from_arrays(probabilities, rewards, discount=discount))
    assert children[0].wait(timeout=60) != 0


def test_a_large_linear_program_is_solved_in_its_process():
    model = worlds.forest(ages=3000)
    assert linear_program(model).values == pytest.approx(solve(model).values, abs=2e-6)


def test_values_are_matched_by_label():
    listed = [
        ("new", "run", "worn", 1, 1),
        ("worn", "run", "scrap", 1, 0),
        ("worn", "fix", "new", 1, 0),
    ]
    model = rows(0.5, *listed, terminal=["scrap"])
    named = {"worn": 4.0, "new": 2.0}
    plain = [named.get(label, 0.0) for label in model.state_labels]
    for given in named, pd.Series(named), pd.Series(named).to_frame():
        assert (q_values(given, model) == q_values(plain, model)).all()
        assert bellman_backup(given, model)[model.index("new")] == 3
        assert value_iteration(model, initial=given, sweeps=0).values.tolist() == plain
        assert backward_induction(model, 1, final_values=given).values[1].tolist() == plain
    with pytest.raises(ValueError, match=r"missing.*'new'"):
        q_values({"worn": 1}, model)


@pytest.mark.parametrize("suffix", [".csv", ".xlsx"])
def test_a_saved_solution_reads_back_as_its_policy(suffix, tmp_path):
    actions = ["1", 1, "go ", "go", "+1", None]
    model = MDP.from_arrays(
        np.tile(np.eye(6)[:, None], (1, 6, 1)),
        np.eye(6),
        discount=0.5,
        layout="state_first",
        action_labels=actions,
    )
    solve(model).save(path := tmp_path / f"best{suffix}")
    assert load_policy(path, model).actions.tolist() == list(range(6))


def walk_with_rewards(n, seed):
    """A controlled walk between two exits, whose rewards are positive and sometimes tiny."""
    rng, states = np.random.default_rng(seed), np.arange(n)
    up = rng.uniform(0.45, 0.55, (n, 2))
    transitions = np.zeros((n, 2, n))
    transitions[states, :, np.minimum(states + 1, n - 1)] += up
    transitions[states, :, np.maximum(states - 1, 0)] += 1 - up
    rewards = rng.random((n, 2)) ** 8
    return MDP.from_arrays(
        transitions, rewards, discount=1, terminal=[0, n - 1], layout="state_first"
    )


@pytest.mark.parametrize("seed", range(5))
def test_the_greedy_policys_episode_length_gives_a_true_and_tight_bound(seed, monkeypatch):
    model = walk_with_rewards(60, seed)
    best, sparse = policy_iteration(model), SparseModel.of(model)
    monkeypatch.setattr("planners.exact.error_bounds._SMALL_OUTCOMES", 0)
    # This error adds the same small residual to every step, which is the worst case.
    steps = evaluate(best.policy, model.replace(rewards=np.ones((60, 2)))).values
    certificate = UniformCertificate(sparse, best.values - 1e-11 * steps, 1e-6)
    bound = certificate.bound(certificate.greedy_policy)
    assert 1e-11 * steps.max() <= bound <= 5e-11 * steps.max()


def test_an_unfinished_ordered_sweep_leaves_a_policy_that_heads_for_the_goal():
    def outcomes(state, step):
        ends = (state + step, 0.8), (state - step, 0.2)
        return [(max(end, 0), probability, -1.0, end == 3000) for end, probability in ends]

    corridor = MDP.from_function(0, [-1, 1], outcomes, discount=1)
    with Progress("solve", unit="iteration") as progress:
        shared = SolverState(SparseModel.of(corridor), ErrorTarget(1e-6), True, progress)
        with closing(ordered_gauss_seidel(shared)) as steps:
            next(steps)
    assert not shared.done
    assert (shared.policy[shared.policy >= 0] % 2 == 1).all()
