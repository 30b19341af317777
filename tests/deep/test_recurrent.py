"""PPO and A2C with memory, and with the average reward; and others' policies with memory."""

import copy
from types import SimpleNamespace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from sb3_contrib import RecurrentPPO
from scipy.special import expit, log_softmax
from scipy.stats import norm

import deep
from mdp import MDP, Policy, PolicyError, Schedule, as_policy, evaluate, plot, worlds
from support.four_steps import (
    CHOICES,
    NEXT_STATES,
    PUSHES,
    REWARDS,
    STATES,
    FourSteps,
    fill,
    flat,
    updates_of,
)
from support.tiny_problems import Scripted, aim, clock, quick, uneven_model, weights

PLAIN = {
    "discount": 0.5,
    "trace_decay": 0.5,
    "hidden": (),
    "envs": 1,
    "entropy_bonus": 0.25,
    "scale_rewards": False,
    "standardize_advantages": False,
    "recurrent": True,
    "memory_size": 2,
    "seed": 0,
}
either = pytest.mark.parametrize("name", ["ppo", "a2c"])


class ByHand:
    """A recurrent network over the four steps, which are two episodes of two, in plain NumPy."""

    def __init__(self, network, continuous):
        self.shapes, self.taken = (
            network.shapes,
            PUSHES[:, None] if continuous else np.eye(2)[CHOICES],
        )

    def __call__(self, weights, rows=range(4), start=None):
        """Outputs at each step and at its next state, free numbers, and the last memory."""
        pieces = np.split(weights, np.cumsum([np.prod(shape) for shape in self.shapes]))
        table, bias, head, offset, by_action, *free, by_memory = map(
            np.reshape, pieces, self.shapes
        )

        def cell(h, c, action, state):
            gates = (table[state] + bias + action @ by_action + h @ by_memory).reshape(4, 2)
            c = expit(gates[1]) * c + expit(gates[0]) * np.tanh(gates[3])
            return expit(gates[2]) * np.tanh(c), c

        here, there, memory = [], [], start
        for t in rows:
            earlier = (
                (*memory, self.taken[t - 1]) if t % 2 else (*np.zeros((2, 2)), 0 * self.taken[0])
            )
            memory = cell(*earlier, STATES[t])
            here.append(memory[0] @ head + offset)
            there.append(cell(*memory, self.taken[t], NEXT_STATES[t])[0] @ head + offset)
        return np.array(here), np.array(there), free, memory

    def policy(self, weights, rows=range(4), start=None):
        """The log probabilities of the actions taken, and the entropies."""
        outputs, _, free, _ = self(weights, rows, start)
        if free:
            normal = norm(outputs[:, 0], np.exp(free[0]))
            return normal.logpdf(PUSHES[rows]), normal.entropy()
        logs = log_softmax(outputs, axis=1)
        return logs[range(len(logs)), CHOICES[rows]], -(np.exp(logs) * logs).sum(axis=1)

    def advantages(self, weights, rows=range(4), start=None):
        """And the returns. Step 1 is cut short, and step 3 terminates."""
        values, following = (x[:, 0] for x in self(weights, rows, start)[:2])
        errors = REWARDS[rows] + 0.5 * following * (np.array(rows) != 3) - values
        errors[:-1] += 0.25 * errors[1:] * (np.array(rows[:-1]) % 2 == 0)
        return errors, errors + values


def filled(method, continuous, **settings):
    agent = method(lambda: FourSteps(continuous=continuous), **PLAIN | settings)
    networks, rng = (agent.actor, agent.critic.network), np.random.default_rng(1)
    for network in networks:
        fill(network, rng.uniform(-1, 1, len(network.weights)))
    return agent, *(ByHand(network, continuous) for network in networks)


@pytest.mark.parametrize("continuous", [False, True])
def test_a2c_carries_memory_into_the_next_rollout_but_no_gradient_back(continuous):
    agent, actor, critic = filled(deep.A2C, continuous, rollout_steps=3, step_size=0.1)
    updates, starts = updates_of(agent, 6), (None, None)
    for first, second, rows in zip(
        updates[::2], updates[1::2], ([0, 1, 2], [3, 0, 1]), strict=True
    ):
        advantages, returns = critic.advantages(second.weights, rows, starts[1])

        def loss(weights, rows=rows, start=starts[0], advantages=advantages):
            chosen, entropies = actor.policy(weights, rows, start)
            return -np.mean(advantages * chosen + 0.25 * entropies)

        def error(weights, rows=rows, start=starts[1], returns=returns):
            return np.mean((critic(weights, rows, start)[0][:, 0] - returns) ** 2)

        assert first.descends(loss) and second.descends(error)
        starts = (
            actor(first.weights, rows, starts[0])[3],
            critic(second.weights, rows, starts[1])[3],
        )


@pytest.mark.parametrize("continuous", [False, True])
def test_ppo_replays_each_episode_whole(continuous, monkeypatch):
    settings = {"rollout_steps": 4, "batch_size": 2, "epochs": 2, "clip": 0.02, "step_size": 0.05}
    agent, actor, critic = filled(deep.PPO, continuous, **settings)
    old, clipped = actor.policy(flat(agent.actor))[0], []
    advantages, returns = critic.advantages(flat(agent.critic.network))

    def loss(weights, rows):
        chosen, entropies = actor.policy(weights)
        ratios = np.exp(chosen - old)
        gains = np.minimum(ratios * advantages, ratios.clip(0.98, 1.02) * advantages)
        clipped.extend((gains < ratios * advantages)[rows])
        return -np.mean((gains + 0.25 * entropies)[rows])

    monkeypatch.setattr("support.four_steps.Unsurprising.permutation", lambda _, count: [1, 0])
    updates = updates_of(agent)
    for first, second, rows in zip(updates[::2], updates[1::2], 2 * [[2, 3], [0, 1]], strict=True):
        assert first.descends(lambda x, rows=rows: loss(x, rows))
        assert second.descends(
            lambda x, rows=rows: np.mean((critic(x)[0][:, 0] - returns)[rows] ** 2)
        )
    assert any(clipped)


@pytest.mark.parametrize(("recurrent", "score"), [(True, 4), (False, 1.95)])
def test_only_memory_solves_the_t_maze(recurrent, score):
    maze, sizes = worlds.t_maze(length=2), {"memory_size": 16} if recurrent else {}
    settings = {"rollout_steps": 200, "batch_size": None, "epochs": 4, "step_size": 0.01}
    agent = quick("ppo", maze, recurrent=recurrent, **sizes, **settings).learn(2400)
    found = evaluate(agent.stochastic_policy(), maze.as_env, horizon=20, seed=0).mean
    assert found == pytest.approx(score, abs=0.7)


@either
@pytest.mark.parametrize("problem", [uneven_model(time_limit=7), worlds.tiger()])
def test_a_checkpoint_in_mid_episode_goes_on_as_one_run(name, problem, tmp_path):
    settings = {"recurrent": True, "memory_size": 4, "average_reward": not isinstance(problem, MDP)}
    whole = quick(name, problem, **settings).learn(170)
    part = quick(name, problem, **settings).learn(93, total=170)
    part.save(tmp_path / "agent.npz")
    for agent in (deep.load(tmp_path / "agent.npz", problem), copy.deepcopy(part)):
        assert np.array_equal(weights(agent.learn(77)), weights(whole))


def test_memory_has_defaults_of_its_own_which_yield_to_a_setting():
    agent = deep.PPO(worlds.tiger(), recurrent=True, trace_decay=0.3)
    assert (agent.epochs, agent.trace_decay, agent.hidden) == (4, 0.3, (64, 64))
    assert agent.entropy_bonus == Schedule.linear(0.05, 0) and agent.standardize_advantages


def test_an_agent_moves_to_a_shorter_maze(tmp_path):
    quick("a2c", worlds.t_maze(), recurrent=True).learn(30, total=90).save(tmp_path / "agent.npz")
    agent = deep.load(tmp_path / "agent.npz", worlds.t_maze(length=2))
    assert not agent.collector.resumed and agent.learn(60).optimizer.updates == 2


IMAGES = spaces.Dict(a=spaces.Box(0, 255, (4, 4, 3), np.uint8), b=spaces.Discrete(3, start=1))


@pytest.mark.parametrize(
    ("actions", "options"),
    [
        (spaces.Box(2, 2.5, (1, 2)), {"observe": clock}),
        (spaces.Discrete(3, start=-1), {"observe": clock}),
        (
            spaces.MultiDiscrete([2, 3]),
            {"observations": IMAGES, "observe": lambda t: {"a": np.full((4, 4, 3), t), "b": 1}},
        ),
    ],
)
def test_a_saved_policy_remembers_as_the_agent_did_in_training(actions, options, tmp_path):
    env = Scripted(actions, **options)
    agent = quick("a2c", env, envs=1, recurrent=True, memory_size=4).learn(44)
    agent.stochastic_policy().save(tmp_path / "policy.npz")
    play = deep.load(tmp_path / "policy.npz").new_episode(rng=0)
    for t, action in enumerate(env.taken[-4:]):
        assert actions.contains(play(env.observe(t)))
        play.action = action
    assert play.memory == pytest.approx(agent.buffer.carried[0, 0], abs=1e-6)


def test_a_recurrent_agent_is_sampled_and_heeds_masks():
    model = uneven_model(time_limit=7)
    agent = quick("ppo", model, recurrent=True).learn(40)
    assert not evaluate(agent.stochastic_policy(), model, episodes=5, horizon=20).exact
    for use in (lambda: agent(0), lambda: agent.values([0]), lambda: plot.values(agent, model)):
        with pytest.raises(PolicyError, match="memory"):
            use()


def test_the_average_reward_is_subtracted_and_nothing_is_discounted():
    env = Scripted(spaces.Discrete(2), observe=clock, pay=lambda t, _: [1.0, 5, 0, 2][t], length=4)
    settings = {"envs": 1, "rollout_steps": 4, "trace_decay": 1, "scale_rewards": False}
    agent = quick("a2c", env, hidden=(), normalize=False, average_reward=True, **settings)
    fill(agent.critic.network, 0.5, 0)  # So V rises by 0.5 a step, and the gain is 2 + 0.5.
    _, critic = updates_of(agent)
    returns = np.array([0, 1.5, -1, 1.5])
    assert critic.descends(lambda x: np.mean((x[0] * np.arange(4) + x[1] - returns) ** 2))


@pytest.mark.parametrize(("average_reward", "action"), [(True, 1), (False, 0)])
def test_the_average_reward_waits_for_what_discounting_would_not(average_reward, action):
    def outcomes(state, action):
        return [(0, 1, 1.0)] if state == action == 0 else [((state + 1) % 4, 1, 8.0 * (state == 3))]

    model = MDP.from_function(0, [0, 1], outcomes, discount=0.3)
    settings = {"average_reward": average_reward, "step_size": Schedule.linear(0.05, 0)}
    assert quick("a2c", model, **settings).learn(1600)(0) == action


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"memory_size": 8}, "recurrent=True"),
        ({"average_reward": True, "discount": 0.9}, "does not discount"),
        ({"average_reward": True}, "never ends"),
    ],
)
def test_settings_that_would_mean_nothing_are_refused(settings, message):
    with pytest.raises(ValueError, match=message):
        quick("ppo", Scripted(spaces.Discrete(2), ending="terminated"), **settings).learn(40)


@pytest.mark.parametrize("name", ["CartPole-v1", "Pendulum-v1"])
def test_recurrent_ppo_of_sb3_is_scored_with_its_own_memory(name):
    sizes = {"lstm_hidden_size": 4, "n_lstm_layers": 2, "net_arch": []}
    model = RecurrentPPO("MlpLstmPolicy", gym.make(name), policy_kwargs=sizes, seed=0)
    for parameter in model.policy.parameters():
        parameter.data.normal_()
    seeds = []

    class Noted(gym.Wrapper):
        def reset(self, *, seed=None, options=None):
            seeds.append(seed)
            return self.env.reset(seed=seed)

    score = evaluate(model, lambda: Noted(gym.make(name)), episodes=3, horizon=15, seed=0)
    for seed, found in zip(seeds, score.returns, strict=True):
        env, state, total = gym.make(name, max_episode_steps=15), None, 0
        (seen, _), ended = env.reset(seed=seed), [False]
        while not any(ended):
            action, state = model.predict(seen, state, deterministic=True)
            seen, reward, *ended, _ = env.step(action)
            total += reward
        assert found == pytest.approx(total, rel=1e-5)


def test_a_recurrent_model_is_known_by_its_policy_too_and_a_disguised_one_is_refused():
    model = RecurrentPPO("MlpLstmPolicy", "CartPole-v1", policy_kwargs={"lstm_hidden_size": 2})
    assert as_policy(model.policy, "CartPole-v1").has_memory
    names = ("predict", "observation_space", "action_space")
    disguised = SimpleNamespace(**{name: getattr(model, name) for name in names})
    with pytest.raises(PolicyError, match="returns a state"):
        evaluate(disguised, "CartPole-v1", episodes=1)


class Counts(Policy):
    """Pushes by a tenth of the steps so far, which the pupil sees on its clock."""

    def first_memory(self, observations):
        return np.zeros((len(observations), 1))

    def next_memory(self, memory, actions, observations):
        return memory + 0.1

    def act(self, observations, context):
        return context.memory


def test_a_teacher_keeps_its_memory_and_a_new_one_gets_a_new_episode():
    env = Scripted(spaces.Box(-1, 1, (1,)), observe=clock, pay=aim)
    agent = quick("behavior_cloning", env, teacher=Counts()).learn(12, total=20)
    agent.teacher = Counts()
    steps = agent.learn(8).replay.stored()
    assert steps.actions == pytest.approx(0.1 * steps.observations)
