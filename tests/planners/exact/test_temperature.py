"""`solve(temperature=...)`, against Newton's method in 60 digits and published answers."""

from decimal import Decimal, localcontext

import numpy as np
import pytest
from scipy.special import logsumexp, softmax

from mdp import MDP, Context, ConvergenceError, TabularPolicy, discretize, evaluate, worlds
from planners import solve
from tests.support.oracle import END, random_oracle, solve_exactly


def bus_engine(replacement_cost=10.0):
    moves = np.zeros((90, 2, 90))
    for state in range(90):
        for step, probability in enumerate([0.2, 0.3, 0.15, 0.35]):
            moves[state, 0, min(state + step, 89)] += probability
    moves[:, 1] = moves[0, 0]
    rewards = -np.c_[0.002 * np.arange(90), np.full(90, replacement_cost)]
    return MDP.from_arrays(moves, rewards, discount=0.9999, layout="state_first")


def precise_values(oracle, temperature, guess):
    """Soft policy iteration on the oracle's rows, in decimal arithmetic."""

    def number(x):
        return Decimal(float(x))

    values, discount = {s: number(guess(s)) for s in oracle.states}, number(oracle.discount)
    with localcontext(prec=60):
        for _ in range(60):
            q = {(s, a): Decimal(0) for s in oracle.states for a in oracle.options[s]}
            for s, a, t, p, r in oracle.rows:
                q[s, a] += number(p) * (number(r) + discount * values.get(t, 0))
            moves = {s: dict.fromkeys([*oracle.states, END], Decimal(0)) for s in oracle.states}
            backup = {}
            for s, actions in oracle.options.items():
                top = max(q[s, a] for a in actions)
                total = sum(((q[s, a] - top) / number(temperature)).exp() for a in actions)
                backup[s] = top + number(temperature) * total.ln()
            for s, a, t, p, _ in oracle.rows:
                moves[s][t] += number(p) * ((q[s, a] - backup[s]) / number(temperature)).exp()
            residuals = {s: backup[s] - values[s] for s in values}
            if max(map(abs, residuals.values())) < 1e-35:
                return values
            steps = solve_exactly(oracle.states, moves, residuals, discount)
            values = {s: values[s] + steps[s] for s in values}
    raise AssertionError("the reference did not converge")


def test_rusts_bus_engine():
    solution = solve(bus_engine(), temperature=1)
    expected = [4.5398e-5, 1.5082e-3, 5.2464e-3]
    assert solution.policy.table[[0, 44, 89], 1] == pytest.approx(expected, rel=5e-5)
    assert solution.error_bound < 1e-6
    assert solution.iterations < 20
    assert solve(bus_engine(10.1), temperature=1, initial=solution).iterations <= 6


@pytest.mark.parametrize("discount", [0, 0.9, 1 - 2**-14, 1])
@pytest.mark.parametrize("temperature", [1e-3, 0.5])
def test_the_bounds_are_true(discount, temperature):
    solved = 0
    for seed in range(50):
        oracle = random_oracle(seed, discount)
        try:
            loose = solve(oracle.model(), temperature=temperature, tolerance=1e3)
            tight = solve(oracle.model(), temperature=temperature)
        except ConvergenceError:
            assert discount == 1
            continue
        solved += 1
        for state, value in precise_values(oracle, temperature, tight.value).items():
            for solution in loose, tight:
                error = abs(Decimal(solution.value(state)) - value)
                assert error <= solution.error_bounds[solution.model.index(state)]
        assert tight.error_bound <= max(1e-6, 1e-8 * np.abs(tight.values).max())
    assert solved >= 10


@pytest.mark.parametrize("discount", [0.9, 0.9999])
def test_a_fast_mixing_model_is_solved_without_forming_a_policys_matrix(discount, monkeypatch):
    rng = np.random.default_rng(0)
    moves, rewards = rng.dirichlet(np.full(200, 0.05), (200, 4)), rng.normal(size=(200, 4))
    model = MDP.from_arrays(moves, rewards / 100, discount=discount, layout="state_first")
    monkeypatch.setattr("planners.exact.soft.policy_chain", None)
    values = solve(model, temperature=0.005).values
    backup = 0.005 * logsumexp((rewards / 100 + discount * moves @ values) / 0.005, axis=1)
    assert values == pytest.approx(backup, abs=1e-10, rel=0)


def test_the_values_are_the_softmax_policys_reward_and_entropy():
    world, temperature = worlds.gridworld_4x3(), 0.02
    solution, live = solve(world, temperature=temperature), ~world.terminal
    scaled = solution.q_values[live] / temperature
    assert solution.values[live] == pytest.approx(temperature * logsumexp(scaled, axis=1))
    assert solution.policy.table[live] == pytest.approx(softmax(scaled, axis=1))
    assert solution.regret(solution.policy).total == 0
    for policy in TabularPolicy.uniform(world), solution.policy:
        bonus = -temperature * np.log(np.where(policy.table > 0, policy.table, 1))
        value = evaluate(policy, world.replace(rewards=world.rewards + bonus)).mean
        regret = solution.regret(policy)
        assert regret.total == pytest.approx(solution.start_value - value, abs=1e-9)
        assert regret.blame.sum() == pytest.approx(regret.total)


def test_a_huge_penalty_loosens_only_the_bounds_that_it_affects():
    rows = [("a", 0, "a", 1, 1.0), ("a", 1, "a", 1, 1.0), ("a", 2, "pit", 1, -1e18)]
    model = MDP.from_transitions([*rows, ("pit", 0, "pit", 1, -1e15)], discount=0.9)
    solution = solve(model, temperature=1)
    assert solution.value("a") == pytest.approx(10 * (1 + np.log(2)), abs=1e-12)
    assert solution.policy["a"] == {0: 0.5, 1: 0.5}


def test_entropy_that_outweighs_a_cycles_cost_is_refused_at_discount_1():
    rows = [(0, "left", 0, 1, -1.0), (0, "right", 0, 1, -1.0), (0, "quit", 0, 1, 0.0, True)]
    model = MDP.from_transitions(rows, discount=1)
    # exp(V) = 2 exp(V - 1) + 1 at temperature 1. Above 1 / log 2 there is no solution.
    assert solve(model, temperature=1).value(0) == pytest.approx(-np.log(1 - 2 / np.e))
    for temperature in 1 / np.log(2), 1.5, 100:
        with pytest.raises(ConvergenceError, match="outweighs"):
            solve(model, temperature=temperature)


def test_a_tolerance_below_rounding_error_is_refused():
    with pytest.raises(ConvergenceError, match="out of reach"):
        solve(bus_engine(), temperature=1, tolerance=1e-14)


def test_a_grids_policy_keeps_the_softmax():
    grid = discretize("MountainCar-v0", bins=5, discount=0.9)
    policy = grid.policy(solve(grid.model, temperature=100))
    context = Context(rng=np.random.default_rng(0))
    assert set(policy.act(np.zeros((50, 2), np.float32), context)) == {0, 1, 2}
