"""UCT, sparse sampling and StOP against exact answers."""

import pickle

import numpy as np
import pytest
from gymnasium.spaces import Discrete

from mdp import MDP, Dynamics, ModelError, PolicyError, evaluate, worlds
from planners import UCT, SparseSampling, StOP, backward_induction, solve
from support.tapes import loop, uneven

searches = pytest.mark.parametrize("search", [UCT, SparseSampling, StOP])


class Corridor(Dynamics):
    """Action -1 leaves with 0.1. Action 0 walks on, with a reward of 1 for leaving cell 2."""

    action_space = Discrete(2, start=-1)

    def __init__(self, noise=0.0):
        self.noise = noise

    def step(self, states, actions, rng):
        assert np.isin(actions, (-1, 0)).all()
        arrived, quits = states[:, 0] >= 2, actions == -1
        moved = states + 1 + self.noise * rng.random(states.shape)
        return moved, np.where(quits, 0.1, 1.0 * arrived), quits | arrived


def on_corridor(search, **options):
    bounds = {"reward_range": (0, 1), "successors": 1, "accuracy": 0.1} if search is StOP else {}
    return search(Corridor(), seed=0, discount=0.5, **bounds | options)


@searches
def test_a_search_plans_ahead_on_a_dynamics_with_offset_actions(search):
    policy = on_corridor(search)
    assert [policy([cell]) for cell in (-3.0, 0.0, 2.0)] == [-1, 0, 0]
    assert policy.search([1.0]).q_values == pytest.approx([0.1, 0.5], abs=0.05)
    assert not policy.has_probabilities


@searches
def test_on_a_model_a_search_is_a_table_fixed_by_its_seed(search):
    model = worlds.garnet(n_states=6, n_actions=2, branching=2, discount=0.3)
    policy, twin = search(model, seed=4), pickle.loads(pickle.dumps(search(model, seed=4)))
    score = evaluate(policy, model)
    assert score.exact
    assert score.mean == pytest.approx(evaluate(solve(model), model).mean, abs=0.05)
    assert [twin(state) for state in (5, 4, 3, 2, 1, 0)] == [policy(5 - k) for k in range(6)]
    assert (policy.search(0).q_values == twin.search(0).q_values).all()
    assert (policy.search(0).q_values != search(model, seed=5).search(0).q_values).any()


@searches
def test_masks_and_termination_are_respected(search):
    model = uneven().replace(discount=0.3)
    assert evaluate(search(model, seed=0), model).values == pytest.approx([-5 - 3 / 7, -10 / 7])
    assert search(model).search(0).q_values[1] == -np.inf
    rows = [
        (0, "end", 1, 1.0, 0, True),
        (0, "stay", 0, 1.0, 0.5, False),
        (1, "end", 1, 1.0, 3, False),
    ]
    assert search(MDP.from_transitions(rows, discount=0.3, start=0), seed=0)(0) == 1


@searches
def test_an_unsuitable_problem_or_setting_is_refused(search):
    with pytest.raises(ValueError, match="Discrete actions"):
        search("Pendulum-v1")
    policy = search(worlds.random_walk(discount=0.5))
    for state, message in [(0, "terminal"), (7, "states are 0 to 6"), ("a", "index")]:
        with pytest.raises(PolicyError, match=message):
            policy.search(state)


@pytest.mark.parametrize(("backup", "horizon"), [("max", None), ("mean", 6)])
def test_uct_approaches_the_optimal_actions(backup, horizon):
    model = worlds.garnet(n_states=12, discount=0.8 if backup == "max" else 0.5, seed=7)
    best = solve(model)

    def regret(simulations):
        settings = {"simulations": simulations, "backup": backup, "horizon": horizon}
        return np.mean([best.regret(UCT(model, seed=s, **settings)).total for s in range(3)])

    few, some, many = map(regret, (8, 200, 20_000))
    assert few > some > many
    assert many < 0.002


def test_ucts_backups_and_options_have_their_documented_effects():
    def decide(**options):
        return UCT(uneven(), seed=0, simulations=2000, **options).search(1)

    assert decide(horizon=1).q_values.tolist() == [-1, -2]
    assert decide(horizon=3).calls == 6000
    assert decide(horizon=2).q_values[0] == pytest.approx(-1.9, abs=1e-4)
    assert decide(horizon=2, backup="mean").q_values[0] < -1.901
    assert decide(horizon=2, backup="mean", ucb=50).q_values[0] < -2.1
    assert np.isnan(UCT(uneven(), simulations=1).search(1).q_values).sum() == 1


def test_uct_balances_the_pole_in_batches():
    policy = UCT("CartPole-v1", seed=0, simulations=12, horizon=20)
    assert evaluate(policy, "CartPole-v1", episodes=4, horizon=40, seed=0).mean == 40


def test_sparse_sampling_approaches_backward_induction():
    model = worlds.inventory()
    decision = SparseSampling(model, seed=0, width=3000, horizon=3).search(0)
    assert decision.q_values.max() == pytest.approx(
        backward_induction(model, 3).values[0, 0], abs=0.3
    )


def test_sparse_sampling_keeps_to_its_budget_and_shares_equal_states():
    decision = SparseSampling(loop(discount=0.5), width=10, horizon=9, budget=45).search(0)
    assert (decision.calls, decision.depth, decision.q_values[0]) == (40, 4, 1.875)
    noisy = SparseSampling(Corridor(noise=0.1), width=3, horizon=3).search([0.0])
    assert noisy.calls == 6 + 18 + 54


def test_stop_meets_its_guarantee():
    wrong = certified = 0
    for seed in range(60):
        model = worlds.garnet(n_states=6, n_actions=2, branching=2, discount=0.3, seed=seed)
        decision = StOP(model, seed=seed, accuracy=0.15, risk=0.1).search(0)
        q_values = solve(model).q_values[0]
        certified += decision.certified
        wrong += decision.certified and q_values[decision.action] < q_values.max() - 0.15
    assert certified > 50
    assert wrong <= 0.1 * certified


def test_stop_rejects_a_bad_lottery_that_usually_wins():
    rows = [(0, 0, 0, 1.0, 0, True), (0, 1, 0, 0.8, 1, True), (0, 1, 0, 0.2, -6, True)]
    model = MDP.from_transitions(rows, discount=0.3)
    decisions = [StOP(model, seed=seed, accuracy=0.3, budget=10**6).search(0) for seed in range(8)]
    assert {(each.action, each.certified) for each in decisions} == {(0, True)}


@pytest.mark.parametrize(("discount", "budget"), [(0.3, 1), (0.3, 200), (0.99, 5000)])
def test_stop_says_when_its_budget_ran_out(discount, budget):
    decision = StOP(worlds.forest(discount=discount), seed=0, budget=budget).search(0)
    assert not decision.certified
    assert decision.calls <= budget


def test_stop_checks_its_assumptions():
    with pytest.raises(ValueError, match="reward_range"):
        StOP(Corridor())
    with pytest.raises(ValueError, match="discount"):
        StOP(worlds.gambler())
    with pytest.raises(ModelError, match="outside reward_range"):
        on_corridor(StOP, reward_range=(0, 0.5)).search([2.0])
    noisy = StOP(Corridor(noise=0.1), discount=0.5, reward_range=(0, 1), successors=1)
    with pytest.raises(ModelError, match="more than successors=1"):
        noisy.search([0.0])


@pytest.mark.parametrize(("observation", "why"), [([0, 0], "has shape"), ([np.nan] * 4, "finite")])
def test_a_search_refuses_an_impossible_observation(observation, why):
    with pytest.raises(PolicyError, match=why):
        UCT("CartPole-v1").search(observation)


@pytest.mark.parametrize("method", [UCT, SparseSampling])
def test_a_changed_setting_clears_the_cached_actions(method):
    rows = [(0, 0, 0, 1.0, 1.0, True), (0, 1, 1, 1.0, 0.0, False), (1, 0, 1, 1.0, 4.0, True)]
    search = method(MDP.from_transitions(rows, discount=0.5), seed=0)
    assert search(0) == 1
    search.horizon = 1
    assert search(0) == 0
    with pytest.raises(ValueError, match="horizon"):
        search.horizon = 0
