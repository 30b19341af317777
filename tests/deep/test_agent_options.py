"""Each option changes training, and in the way that its description says."""

import dataclasses
import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

import deep
from deep.parts.replay import PrioritizedReplay
from mdp import Callback, Schedule
from mdp.training.hyperparameters import declared_settings
from support.tiny_problems import (
    CONTINUOUS,
    EVERY,
    Scripted,
    actions_for,
    aim,
    clock,
    quick,
    target_practice,
    uneven_model,
    weights,
)

# Another value for every option. Those of ELSEWHERE have tests of their own.
CHANGES = {
    "seed": 1,
    "discount": 0.5,
    "hidden": (8, 8),
    "encoder": torch.nn.Tanh(),
    "step_size": 0.03,
    "critic_step_size": 0.03,
    "max_gradient_norm": 1e-7,
    "batch_size": 10,
    "buffer_size": 30,
    "warmup_steps": 50,
    "update_every": 5,
    "updates": 2,
    "n_step": 2,
    "target_every": 3,
    "target_rate": 0.5,
    "epsilon": 0.6,
    "max_repeat": 1,
    "envs": 4,
    "rollout_steps": 20,
    "trace_decay": 0.2,
    "entropy_bonus": 0.5,
    "epochs": 3,
    "dense_share": 0.5,
    "clip": 1e-4,
    "max_divergence": 1e-4,
    "exploration": "ornstein_uhlenbeck",
    "noise": 0.5,
    "actor_every": 3,
    "target_noise": 0.0,
    "temperature": 2.0,
    "demonstration_episodes": 3,
    "pretraining_updates": 0,
    "margin": 0.0,
    "margin_weight": 0.0,
    "weight_decay": 0.1,
}
ELSEWHERE = {"problem", "device", "workers", "teacher", "demonstrations", "memory_size"}
ELSEWHERE |= {"count_bonus", "restarts", "least_tried", "log_barrier", "plain"}


def varied(name):
    def pay(t, action):
        return 3.0 * t - 5.0 * (t % 2 - 0.5) * float(np.sum(action))

    return Scripted(actions_for(name), observe=clock, pay=pay)


@pytest.mark.parametrize("name", EVERY)
def test_no_option_is_ignored(name):
    def trained(**change):
        agent = quick(name, varied(name), **change)
        return agent.learn(160)

    usual = trained()
    flipped = {"activation": {"relu": "tanh", "tanh": "relu"}[usual.activation]}
    options = [f.name for f in dataclasses.fields(usual) if f.init and f.name not in ELSEWHERE]
    for option in options:
        value = getattr(usual, option)
        other = not value if isinstance(value, bool) else (CHANGES | flipped)[option]
        if (name, option) == ("dqfd", "double"):  # Q and Q' must drift apart enough to disagree.
            runs = [weights(trained(double=x, step_size=0.05)) for x in (True, False)]
            assert not np.array_equal(*runs)
        # This env's observations do not depend on the actions, so neither do the labels.
        elif name != "behavior_cloning" or option not in ("discount", "epsilon"):
            assert not np.array_equal(weights(trained(**{option: other})), weights(usual)), option


@pytest.mark.parametrize("name", EVERY)
def test_a_setting_assigned_later_is_honoured_or_refused(name):
    usual = quick(name, varied(name))
    changes = CHANGES | {"activation": {"relu": "tanh", "tanh": "relu"}[usual.activation]}
    for field in dataclasses.fields(usual):
        value = getattr(usual, field.name)
        other = not value if isinstance(value, bool) else changes.get(field.name)
        if other is None:
            continue
        agent = quick(name, varied(name))
        if not field.init or declared_settings(type(agent))[field.name].fixed:
            with pytest.raises(AttributeError):
                setattr(agent, field.name, other)
            continue
        setattr(agent, field.name, other)
        built = quick(name, varied(name), **{field.name: other})
        assert np.array_equal(weights(agent.learn(44)), weights(built.learn(44))), field.name
    with pytest.raises(ValueError, match="discount"):
        usual.discount = 2


@pytest.mark.parametrize(
    ("settings", "updates"),
    [
        ({"update_every": 4}, 11),
        ({"update_every": 4, "updates": 3}, 33),
        ({"update_every": "episode"}, 9),
        ({"update_every": 1, "warmup_steps": 51}, 10),
    ],
)
def test_updates_come_when_they_are_due(settings, updates):
    assert quick("dqn", varied("dqn"), **settings).learn(60).optimizer.updates == updates


@pytest.mark.parametrize(("batch_size", "updates"), [(None, 2), (20, 4), (15, 6)])
def test_ppo_takes_minibatches_or_the_full_batch(batch_size, updates):
    assert quick("ppo", varied("ppo"), batch_size=batch_size).learn(40).optimizer.updates == updates


@pytest.mark.parametrize("rate", [1.0, 0.25])
def test_targets_move_hard_or_softly_and_only_when_due(rate):
    agent = quick("ddpg", target_practice, target_every=3, target_rate=rate, update_every=1)
    start = agent.targets[0].weights.clone()
    assert torch.equal(agent.learn(21, total=1000).targets[0].weights, start)
    agent.learn(1)
    expected = start + rate * (agent.critics[0].weights - start)
    assert torch.allclose(agent.targets[0].weights, expected, atol=1e-7)


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac"])
def test_the_scale_of_rewards_does_not_matter(name):
    def trained(scale):
        env = varied(name)
        pay, env.pay = env.pay, lambda t, action: scale * pay(t, action)
        return quick(name, env).learn(200)

    small, large = trained(2.0**-10), trained(2.0**20)
    assert np.allclose(weights(small), weights(large), atol=1e-5)
    assert large.values([[1.0]]) == pytest.approx(2.0**30 * small.values([[1.0]]), rel=1e-3)


def test_n_step_targets_reach_back_without_a_target_update():
    def first_value(n_step):
        env = Scripted(
            spaces.Discrete(1),
            observations=spaces.Discrete(4),
            observe=int,
            pay=lambda t, action: 8.0 * (t == 2),
            length=3,
            ending="terminated",
        )
        agent = quick("dqn", env, discount=0.5, n_step=n_step, target_every=10**6, step_size=0.02)
        return agent.learn(300).values([0])[0]

    assert first_value(3) == pytest.approx(2, abs=0.1)
    assert first_value(1) != pytest.approx(2, abs=0.5)


def test_prioritised_replay_draws_by_error_and_weights_undo_it():
    agent = quick("dqn", varied("dqn"), prioritized=True, buffer_size=3, warmup_steps=99).learn(3)
    replay = agent.replay
    assert isinstance(replay, PrioritizedReplay)
    replay.prioritize(np.arange(3), np.array([1.0, -2, 5]) ** 5)
    shares = np.array([1, 8, 125]) / 134
    batch = replay.batch(replay.draw(13_400, agent.streams), 1, 0.9)
    assert np.bincount(batch.indices) / 13_400 == pytest.approx(shares, abs=1e-3)
    assert np.bincount(batch.indices, batch.weights) == pytest.approx([100] * 3, rel=0.02)


def test_training_updates_priorities():
    replay = quick("dqn", varied("dqn"), prioritized=True).learn(100).replay
    assert len(np.unique(replay.state()["priorities"])) > 10


@pytest.mark.parametrize("noisy", [True, False])
def test_noisy_layers_explore_without_epsilon_and_are_quiet_when_scored(noisy):
    env = Scripted(spaces.Discrete(2))
    agent = quick("dqn", env, noisy=noisy, epsilon=0, warmup_steps=0, step_size=0, normalize=False)
    agent.learn(100)
    assert len(set(env.taken)) == 1 + noisy
    assert np.array_equal(agent.q_values([[1.0]]), agent.q_values([[1.0]]))


def test_dqn_tries_every_action_of_a_state_before_it_repeats_one():
    env = Scripted(spaces.Discrete(9), observations=spaces.Discrete(1), observe=lambda t: 0)
    quick("dqn", env, epsilon=0, warmup_steps=0).learn(9)
    assert sorted(env.taken) == list(range(9))


@pytest.mark.parametrize(("max_repeat", "longest"), [(1, range(1, 4)), (8, range(8, 20))])
def test_dqn_holds_exploring_actions(max_repeat, longest):
    env = Scripted(spaces.Discrete(50), length=100)
    quick("dqn", env, warmup_steps=500, max_repeat=max_repeat).learn(300)
    assert max(len(list(run)) for _, run in itertools.groupby(env.taken)) in longest


def explored(exploration, **settings):
    """The agent, and its actions in 100 episodes of 10 steps that all look the same."""
    env = Scripted(spaces.Box(-1, 1, (1,)), length=10)
    frozen = {"step_size": 0, "update_every": 100, "normalize": False, "noise": 0.05}
    agent = quick("ddpg", env, exploration=exploration, **frozen | settings).learn(1020)
    return agent, np.reshape(env.taken[20:], (100, 10)) - agent([1.0])


def test_gaussian_noise_is_independent_and_can_decay():
    _, noise = explored("gaussian")
    assert noise.std() == pytest.approx(0.05, rel=0.1)
    assert abs(np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1]) < 0.1
    _, noise = explored("gaussian", noise=Schedule.linear(0.1, 0, over=0.5))
    assert noise[:40].all()
    assert np.allclose(noise[50:], 0, atol=1e-6)


def test_ornstein_uhlenbeck_noise_drifts_and_restarts():
    _, noise = explored("ornstein_uhlenbeck")
    assert np.corrcoef(noise[:, 1:].ravel(), noise[:, :-1].ravel())[0, 1] > 0.7
    assert noise[:, 0].std() == pytest.approx(0.05, rel=0.2)


def test_parameter_noise_holds_for_an_episode():
    _, noise = explored("parameter")
    assert not np.ptp(noise, axis=1).any()
    assert np.abs(noise) == pytest.approx(0.05, rel=0.1)
    assert 30 < np.count_nonzero(noise[:, 0] > 0) < 70


@pytest.mark.parametrize("name", ["ddpg", "td3"])
@pytest.mark.parametrize("noise", [0, 0.02, 0.2, 0.8])
def test_parameter_noise_keeps_its_distance_from_an_actor_that_is_learning(name, noise):
    def pay(t, action):
        gaps.append(action[0] - agent(observe(t))[0])
        return aim(t, action)

    def observe(t):
        return np.float32([np.sin(t)])

    gaps, env = [], Scripted(spaces.Box(-1, 1, (1,)), observe=observe, pay=pay, length=50)
    agent = quick(name, env, exploration="parameter", noise=noise)
    agent.learn(400)
    assert np.sqrt(np.mean(np.square(gaps[20:]))) == pytest.approx(noise, rel=0.25, abs=1e-6)


def test_weight_noise_spares_normalisation_layers():
    encoder = torch.nn.Sequential(torch.nn.Linear(1, 4), torch.nn.LayerNorm(4))
    agent = quick("ddpg", target_practice, encoder=encoder, exploration="parameter", step_size=0)
    noisy, clean = agent.learn(30).explorer.copy.encoder[1], agent.actor.encoder[1]
    assert not torch.equal(noisy[0].weight, clean[0].weight)
    assert torch.equal(noisy[1].weight, clean[1].weight)


def test_langevin_acts_greedily_on_its_critic_with_no_action_noise():
    env = Scripted(spaces.Box(-1, 1, (1,)), length=50)
    agent = quick("ddpg", env, exploration="langevin", step_size=0, update_every=50).learn(60)
    assert len(np.unique(env.taken[20:50])) == len(np.unique(env.taken[50:])) == 1
    explored_value, usual_value = agent.q_values([[1.0]] * 2, [env.taken[-1], agent([1.0])])
    assert explored_value > usual_value
    assert len(agent.critic_optimizers[0].data) == 60


@pytest.mark.parametrize("exploration", ["ornstein_uhlenbeck", "parameter", "langevin"])
def test_exploration_resumes_from_a_checkpoint(exploration, tmp_path):
    agent = quick("td3", target_practice, exploration=exploration).learn(30, total=40)
    agent.save(tmp_path / "agent.npz")
    loaded = deep.TD3.load(tmp_path / "agent.npz", target_practice)
    assert np.array_equal(weights(loaded.learn(10)), weights(agent.learn(10)))


@pytest.mark.parametrize("name", ["td3", "sac"])
def test_twin_critics_answer_with_the_lower_value(name):
    agent = quick(name, target_practice)
    for critic, value in zip(agent.critics, (5, 3), strict=True):
        critic.weights.zero_()
        critic.views.layers[-1][1].detach().fill_(value)
    assert agent.q_values([[0.0]], [[0.0]]).tolist() == [3]


def test_td3_delays_its_actor():
    agent = quick("td3", target_practice, actor_every=3).learn(78)
    assert (agent.critic_optimizers[1].updates, agent.optimizer.updates) == (30, 10)


def test_sac_cools_while_its_policy_is_too_random():
    agent = quick("sac", target_practice, temperature=1.0, step_size=0.01).learn(100)
    assert agent.diagnostics["temperature"] < 0.8


@pytest.mark.parametrize("problem", [uneven_model(), target_practice])
@pytest.mark.parametrize("limit", [0.01, 0.5])
def test_every_trpo_step_is_within_its_limit(problem, limit):
    agent, divergences = quick("trpo", problem, max_divergence=limit, normalize=False), []
    for _ in range(15):
        old = agent.actor.clone()
        steps = agent.learn(40, total=600).buffer.fields
        policies = []
        for network in (old, agent.actor):
            outputs = torch.tensor(network.predict(steps.observations)).double()
            if agent.actions.discrete:
                logits = outputs.masked_fill(~torch.tensor(steps.masks), -1e9)
                policies.append(torch.distributions.Categorical(logits=logits))
            else:
                policies.append(torch.distributions.Normal(outputs, network.free.detach().exp()))
        divergences.append(torch.distributions.kl_divergence(*policies).mean().item())
    assert limit / 4 < max(divergences) <= limit * (1 + 1e-4)


def test_a_callback_sees_exact_step_counts_with_several_envs():
    seen = []
    watch = Callback(lambda agent: seen.append(agent.steps) or agent.steps >= 21, every=7)
    assert quick("ppo", uneven_model(), envs=4).learn(100, callbacks=[watch]).steps == 21
    assert seen == [7, 14, 21]


@pytest.mark.parametrize(
    ("name", "settings", "message"),
    [
        ("dqn", {"buffer_size": 10**13}, "GB of memory.*Lower buffer_size"),
        ("dqn", {"hidden": 64}, "such as"),
        ("dqn", {"hidden": (10**6, 10**6)}, "GB of memory.*hidden"),
        ("dqn", {"epsilon": 2}, "epsilon"),
        ("dqn", {"double": "no"}, "True or False"),
        ("dqn", {"update_every": "episodes"}, "Did you mean 'episode'"),
        ("dqn", {"device": "cuda:99"}, "no device"),
        ("dqn", {"encoder": torch.nn.Linear(7, 2)}, "encoder cannot read"),
        ("ddpg", {"exploration": "gausian"}, "Did you mean 'gaussian'"),
        ("ppo", {"envs": 0}, "envs"),
        ("dqfd", {"teacher": None}, "pass teacher="),
        ("dqfd", {"buffer_size": 5}, "fill all of buffer_size"),
        ("behavior_cloning", {"teacher": None}, "pass teacher="),
    ],
)
def test_a_bad_setting_is_refused_before_any_training(name, settings, message):
    with pytest.raises(ValueError, match=message):
        quick(name, varied(name), **settings)


@pytest.mark.parametrize(
    ("name", "actions", "message"),
    [
        *((name, spaces.Discrete(2), "needs bounded continuous") for name in CONTINUOUS),
        ("ddpg", spaces.Box(-np.inf, np.inf, (1,)), "needs bounded continuous"),
        ("dqn", spaces.Box(-1, 1, (1,)), "needs discrete"),
        ("ppo", spaces.MultiBinary((2, 2)), "Discrete or floating-point Box"),
    ],
)
def test_a_problem_that_does_not_fit_is_refused(name, actions, message):
    with pytest.raises(ValueError, match=message):
        deep.METHODS[name](Scripted(actions))
