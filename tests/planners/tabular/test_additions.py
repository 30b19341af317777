"""Each addition to an algorithm learns what the plain method cannot, and can be switched off."""

import numpy as np
import pytest
import torch

import deep
from deep.parts.distributions import Categorical
from mdp import TabularPolicy, evaluate, worlds
from mdp.training.exploration import restart_horizon, update_novelty
from planners import PosteriorSampling, QLearning, solve


def test_deep_sea_has_its_known_answers():
    sea = worlds.deep_sea(size=6, seed=3)
    assert solve(sea).start_value == pytest.approx(0.99)
    assert evaluate(TabularPolicy.uniform(sea), sea).mean == pytest.approx(2**-6 - 0.005)
    assert len(set(solve(sea).policy.actions[[sea.index((n, n)) for n in range(6)]])) == 2


def test_novelty_is_the_discounted_bonus_and_termination_counts_as_staying():
    novelty, visits = np.array([[1.0, 0.8], [0.2, 0.4]]), np.array([[1, 3], [0, 0]])
    update_novelty(novelty, visits, 0, 0, 1, False)
    first = 0.05 / np.sqrt(2) + 0.95 * 0.4
    update_novelty(novelty, visits, 0, 1, 1, True)
    assert novelty[0] == pytest.approx([first, (0.8 + 0.05 / 2 + 0.95 * 0.8) / 2])


@pytest.mark.parametrize(
    ("method", "size", "steps"), [(QLearning, 20, 60_000), (deep.DQN, 14, 2_800)]
)
def test_the_count_bonus_finds_the_treasure(method, size, steps):
    sea = worlds.deep_sea(size=size)
    options = {"warmup_steps": steps, "least_tried": False} if method is deep.DQN else {}
    for bonus, finds in ((1, True), (0, False)):
        agent = method(sea, seed=0, count_bonus=bonus, **options).learn(steps)
        assert (agent.metrics["return"].max() > 0.9) == finds


@pytest.mark.parametrize("method", [deep.PPO, deep.TRPO])
def test_the_count_bonus_leads_a_policy_to_the_treasure_more_often(method):
    sea = worlds.deep_sea(size=9)
    agents = [method(sea, seed=0, count_bonus=x, rollout_steps=200).learn(6000) for x in (1, 0)]
    assisted, plain = ((agent.metrics["return"] > 0.9).sum() for agent in agents)
    assert assisted > 2 * plain + 2


@pytest.mark.parametrize("method", [QLearning, deep.DQN])
def test_restart_lengths_follow_their_sequence_unless_there_is_a_time_limit(method):
    forest = worlds.forest()
    assert method(forest, seed=0).learn(140).metrics["length"].tolist() == [
        10 * n for n in (1, 1, 2, 1, 1, 2, 1, 1, 4)
    ]
    assert method(forest, seed=0, restarts=False).learn(200).metrics.empty
    assert set(method(forest.replace(time_limit=50), seed=0).learn(200).metrics["length"]) == {50}
    assert [restart_horizon(x) for x in (0, 0.95, 0.999, 1)] == [10, 20, 100, 100]


def test_restarts_learn_a_large_forest():
    forest = worlds.forest(ages=1000)
    assisted, plain = (QLearning(forest, seed=0, restarts=x).learn(500_000) for x in (None, False))
    assert evaluate(assisted, forest).mean > 4.97 > 3.5 > evaluate(plain, forest).mean


def test_a_step_size_that_follows_the_horizon_removes_the_initial_bias():
    endless = worlds.forest(discount=0.99)
    best = solve(endless).values
    quick, slow = (
        QLearning(endless, seed=0, step_size=x).learn(100_000) for x in ("horizon", None)
    )
    assert abs(quick.values() - best).max() < 5 < 30 < abs(slow.values() - best).max()


def test_the_horizon_step_size_ends_as_an_average_and_resolves_a_near_tie():
    model = worlds.two_states()
    assert sum(QLearning(model, seed=x).learn(1_000_000)[1] == "a" for x in range(10)) >= 8


def test_forced_moves_are_left_out_when_advantages_are_standardised():
    agent = deep.PPO(worlds.two_states(), seed=0, rollout_steps=400).learn(392)
    steps = agent.buffer.stored()
    advantages = agent.critic.assess(steps, 0.95, 0.5, True).advantages.numpy()
    chosen = advantages[steps.observations == 0]
    assert 1 < len(chosen) < 100 and (chosen.mean(), chosen.std()) == pytest.approx(
        (0, 1), abs=1e-5
    )


def test_giving_epsilon_gives_the_textbook_method():
    maze = worlds.dyna_maze()
    assert QLearning(maze)._additions() == ["count_bonus", "restarts"]
    assert QLearning(maze, epsilon=0.1)._additions() == []
    assert "count_bonus" not in deep.DQN(maze, epsilon=0.1)._additions()
    assert deep.PPO(maze, step_size=1e-3).dense_share == 1
    plain = {"dueling": False, "least_tried": False, "restarts": False, "scale_rewards": False}
    plain |= {"double": False, "cut_returns": False}
    assert deep.DQN(maze, epsilon=0.1, step_size=1e-3, **plain)._additions() == []


def test_asynchronous_q_learning_lists_its_additions_and_each_can_be_disabled():
    maze = worlds.dyna_maze()
    assisted = deep.AsyncQLearning(maze, n_step=2, max_repeat=2)
    assert assisted._additions() == [
        "dueling",
        "n_step",
        "max_repeat",
        "least_tried",
        "scale_rewards",
    ]
    plain = deep.AsyncQLearning(maze, dueling=False, least_tried=False, scale_rewards=False)
    assert plain._additions() == [] and not plain.explorer.tries.size


def test_dense_layers_scale_their_learning_rate():
    agent = deep.DQN(worlds.forest(), seed=0, dense_share=0.01)
    before = agent.network.weights.clone()
    agent.optimizer.step(torch.ones_like(before), 0.1)
    moved = (before - agent.network.weights).numpy()
    assert moved[: 3 * 64] == pytest.approx(0.1, rel=1e-3)
    assert moved[3 * 64 :] == pytest.approx(0.001, rel=1e-3)


def test_the_log_barrier_averages_over_available_actions():
    logits = torch.tensor([[1.0, 3.0, 9.0], [1.0, 1.0, 1.0]]).log()
    masks = torch.tensor([[True, True, False], [True, True, True]])
    expected = (np.log([0.25, 0.75]).mean() + np.log(1 / 3)) / 2
    assert Categorical(logits, masks).barrier().mean().item() == pytest.approx(expected)


def test_the_log_barrier_keeps_a_worse_action_probable():
    settings = {"seed": 0, "count_bonus": 0, "rollout_steps": 40, "step_size": 0.02}
    agents = [deep.PPO(worlds.forest(), log_barrier=x, **settings).learn(1200) for x in (0.5, 0)]
    kept, lost = (agent.actor.predict(np.arange(3)) for agent in agents)
    assert np.ptp(kept, axis=1).max() < np.ptp(lost, axis=1).max() - 1


def test_vectors_are_counted_by_hashing_and_the_counts_are_saved(tmp_path):
    agent = deep.DQN("MountainCar-v0", seed=0, count_bonus=0.5).learn(300)
    agent.save(tmp_path / "agent.npz")
    visits = deep.DQN.load(tmp_path / "agent.npz", "MountainCar-v0").additions.visits
    assert visits.sum() == 300
    assert 1 < np.count_nonzero(visits.any(axis=1)) < 300
    with pytest.raises(ValueError, match="discrete actions"):
        deep.PPO("Pendulum-v1", count_bonus=1)


@pytest.mark.parametrize("method", [QLearning, deep.DQN, deep.PPO])
def test_a_checkpoint_from_before_the_additions_resumes_without_them(method, tmp_path):
    from mdp.training import checkpoints

    maze, path = worlds.dyna_maze(), tmp_path / "old.npz"
    method(maze, seed=0).save(path)
    saved = checkpoints.read_checkpoint(path)
    new = {"count_bonus", "restarts", "dense_share", "log_barrier", "cut_returns"}
    for part in (saved["settings"], saved["state"].get("structure", {})):
        for name in new & part.keys():
            del part[name]
    checkpoints.write_tree(path, "checkpoint", saved)
    assert not new & set(method.load(path, maze)._additions())


@pytest.mark.parametrize("version", ["strehl", "osband"])
def test_posterior_sampling_solves_river_swim(version):
    river = worlds.river_swim(version=version)
    for seed in range(3):
        assert solve(river).regret(PosteriorSampling(river, seed=seed).learn(20_000)).total < 1e-6


def test_posterior_sampling_finds_the_treasure_and_then_prefers_it():
    sea = worlds.deep_sea(size=20)
    agent = PosteriorSampling(sea, seed=0).learn(episodes=5000)
    assert evaluate(agent, sea).mean == pytest.approx(0.99)
    assert agent.metrics["return"][-500:].mean() > 0.5
