"""Each stage of the POMDP upper bound rounds up, checked in exact rational arithmetic.

The POMDP has one action and absorbing states, so V*(b) = sum_s b(s) r(s) / (1 - discount). Each
stage is given inputs with no slack, since an earlier stage's allowance would hide a missing one.
"""

from fractions import Fraction

import numpy as np
import pytest

from mdp import MDP, POMDP
from planners import solve
from planners.pomdp import solver
from planners.pomdp.blocks import find_blocks
from planners.pomdp.hsvi import run_trials
from planners.pomdp.search_state import grow_pools, initial_search, rounding_bound
from planners.pomdp.upper_bound import fast_informed_sweeps, fully_observable_bound

N = 8
SEEDS = range(12)


def distribution(rng):
    """Multiples of 2^-40 that sum to exactly 1, so that the model stores them unchanged."""
    return rng.multinomial(2**40, rng.dirichlet(np.full(N, 5.0))) / 2**40


def absorbing(seed, discount=0.5):
    """The POMDP, its sensor and its rewards. At discount 0.5 a state's value is exactly 2 r."""
    rng = np.random.default_rng(seed)
    rewards, sensor = rng.normal(size=N), np.array([distribution(rng) for _ in range(N)])
    transitions, start = np.eye(N)[:, None], distribution(rng)
    model = MDP.from_arrays(
        transitions, rewards[:, None], layout="state_first", discount=discount, start=start
    )
    return POMDP(model, sensor), sensor, rewards


def exact_dot(*vectors):
    return sum(np.prod([Fraction(x) for x in terms]) for terms in zip(*vectors, strict=True))


def test_the_fast_informed_bound_is_never_below_the_exact_values():
    for seed in SEEDS:
        pomdp, _, rewards = absorbing(seed, discount=0.1)
        blocks = find_blocks(pomdp, coarse=False)
        rounding = rounding_bound(pomdp, blocks)
        q = fully_observable_bound(solve(pomdp.model), rounding)
        list(fast_informed_sweeps(pomdp, blocks, q, rounding))
        for bound, reward in zip(q[:, 0], rewards, strict=True):
            assert 0 <= Fraction(bound) - Fraction(reward) / (1 - Fraction(0.1)) < 1e-10


def test_an_interpolated_edge_is_never_below_its_exact_value():
    for seed in SEEDS:
        pomdp, sensor, rewards = absorbing(seed)
        blocks, values = find_blocks(pomdp, coarse=False), 2 * rewards
        upper, lower = values[:, None].copy(), values[None] - 1
        search = initial_search(
            pomdp, blocks, blocks.starts, upper, lower, rounding_bound(pomdp, blocks), 2.0
        )
        search.status["policy_work"][0] = 100  # So that the next trial updates both bounds.
        search = grow_pools(search)
        run_trials(search, 1e-3, 1)
        root = search.action_nodes[search.roots["node"][0]]
        assert root["n_edges"] == N
        for edge in search.edges[root["first_edge"] :][:N]:
            exact = exact_dot(pomdp.start, sensor[:, edge["observation"]], values)
            assert 0 <= Fraction(edge["upper"]) - exact < 1e-10


@pytest.fixture
def solved_from_exact_values(monkeypatch):
    monkeypatch.setattr(
        solver, "fully_observable_bound", lambda solution, _: 2 * solution.model.rewards
    )
    return [(solve(pomdp), 2 * rewards) for pomdp, _, rewards in map(absorbing, SEEDS)]


def test_the_bounds_at_the_start_contain_the_exact_value(solved_from_exact_values):
    for solution, values in solved_from_exact_values:
        lower = Fraction(solution.start_value)
        upper = Fraction(solution.history[-1].upper)
        assert lower <= exact_dot(solution.pomdp.start, values) <= upper
        assert upper <= lower + Fraction(solution.error_bound) < lower + 1e-10


def test_the_bounds_at_any_belief_contain_the_exact_value(solved_from_exact_values):
    rng = np.random.default_rng(0)
    for solution, values in solved_from_exact_values:
        belief = distribution(rng)
        lower, upper = solution.bounds(belief)
        assert lower <= exact_dot(belief, values) <= upper < lower + 1e-10
