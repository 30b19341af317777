"""Agents of a PettingZoo parallel env share one policy, and may enter and finish at any time."""

import numpy as np
import pytest
from gymnasium import spaces
from mpe2 import simple_adversary_v3, simple_spread_v4
from pettingzoo import ParallelEnv

import bellmark
import deep
import planners
from mdp import ModelError, Policy, evaluate
from mdp.training.callbacks import EvaluationCallback
from support.tiny_problems import EVERY, TAUGHT, actions_for, quick, weights

# When each agent enters, and when it finishes. "b" is cut short, and the others terminate.
SHIFTS = {"a": (0, 2), "b": (0, 5), "c": (1, 4), "d": (0, 1)}
WAGES = {"a": 1.0, "b": 10.0, "c": 100.0, "d": 1000.0}
TOTAL = 2 + 50 + 300 + 1000


class Shifts(ParallelEnv):
    """Each agent sees its wage's exponent and the steps that it has taken."""

    def __init__(self, actions=None, pay=lambda name, age, action: WAGES[name], masks=False):
        self.possible_agents, self.pay, self.masks = list(SHIFTS), pay, masks
        self.spaces = spaces.Box(0, 9, (2,)), actions or spaces.Discrete(2)
        self.metadata = {"name": "shifts"}

    def observation_space(self, agent):
        return self.spaces[0]

    def action_space(self, agent):
        return self.spaces[1]

    def reset(self, seed=None, options=None):
        self.t, self.agents = 0, ["a", "b", "d"]
        return self._show(self.agents)

    def step(self, actions):
        assert set(actions) == set(self.agents)
        ages = {x: self.t - SHIFTS[x][0] for x in actions}
        assert not self.masks or all(actions[x] == ages[x] % 2 for x in actions)
        self.t += 1
        named = [x for x, (first, last) in SHIFTS.items() if first <= self.t <= last]
        self.agents = [x for x in reversed(named) if self.t < SHIFTS[x][1]]
        rewards = {x: self.pay(x, ages[x], actions[x]) if x in actions else 0 for x in named}
        ends = [{x: x not in self.agents and (x == "b") == cut for x in named} for cut in (0, 1)]
        seen, infos = self._show(named)
        return seen, rewards, *ends, infos

    def _show(self, names):
        seen = {x: np.float32([np.log10(WAGES[x]), self.t - SHIFTS[x][0]]) for x in names}
        masks = {x: {"action_mask": np.eye(2, dtype=np.int8)[int(seen[x][1]) % 2]} for x in names}
        return seen, masks if self.masks else {x: {} for x in names}


class Counts(Policy):
    """Takes action 1 while the steps that it has counted are those that the env shows."""

    uses_step = True

    def first_memory(self, observations):
        return observations * [1, 0]

    def next_memory(self, memory, actions, observations):
        return memory + np.outer(actions, [0, 1])

    def act(self, observations, context):
        return (context.memory == observations).all(axis=1) & (observations[:, 1] == context.step)


@pytest.mark.filterwarnings("ignore:The old environment creation API")  # Which its checker uses.
def test_the_env_of_these_tests_keeps_pettingzoos_contract():
    from pettingzoo.test import parallel_api_test

    parallel_api_test(Shifts())


@pytest.mark.parametrize("form", [lambda make: make, lambda make: make()])
def test_a_return_is_summed_over_agents_that_each_have_their_own_memory(form):
    problem = form(lambda: Shifts(pay=lambda name, age, action: action * WAGES[name]))
    score = evaluate(Counts(), problem, episodes=30)
    assert set(score.returns) == {TOTAL} and set(score.lengths) == {5} and score.truncated.all()
    assert evaluate(Counts(), problem, horizon=2, discount=0.5).mean == 1011 + 111 / 2


@pytest.mark.parametrize("name", [*EVERY, "recurrent"])
def test_every_agent_stores_each_living_agents_step_and_goes_on_from_a_file(name, tmp_path):
    name, settings = ("ppo", {"recurrent": True}) if name == "recurrent" else (name, {})
    env = Shifts(actions_for(name), masks=name not in ("ddpg", "td3", "sac"))
    agent = quick(name, env, **settings)
    first = agent.buffer.size
    steps = agent.learn(10, total=100).buffer.stored()
    assert (agent.metrics[["length", "return"]] == [5, TOTAL]).all(axis=None)
    assert len(agent.metrics) == 2 and len(steps.rewards) - first == 2 * 11
    assert (steps.rewards == 10 ** steps.observations[:, 0]).all()
    assert (steps.next_observations == steps.observations + np.array([0, 1])).all()
    assert (steps.terminated == steps.ended & (steps.rewards != 10)).all()
    agent.learn(4).save(tmp_path / "agent.npz")
    extra = {"teacher": agent.teacher} if name == TAUGHT[1] else {}
    loaded = deep.load(tmp_path / "agent.npz", env, **extra).learn(86)
    assert loaded.diagnostics and len(loaded.metrics) >= 18
    assert evaluate(loaded, env, episodes=1).mean == TOTAL


def remaining(observations, most=9):
    """For each of these observations, its wage and how many steps its agent has left."""
    lengths = np.array([last - first for first, last in SHIFTS.values()])
    kinds, ages = observations.astype(int).T
    return 10.0**kinds, np.minimum(lengths[kinds] - ages, most)


@pytest.mark.parametrize("buffer_size", [7, 16, 100])
def test_n_step_returns_follow_one_agent_round_the_ring(buffer_size):
    agent = quick("dqn", Shifts, buffer_size=buffer_size, warmup_steps=99)
    for step in range(1, 18):
        replay = agent.learn(1, total=99).replay
        batch = replay.batch(np.arange(replay.size), 3, 1.0)
        wages, left = remaining(batch.observations, 3)
        counts = batch.next_observations[:, 1] - batch.observations[:, 1]
        assert (batch.returns == wages * counts).all()
        assert (counts <= left).all() and (step % 5 or (counts == left).all())


@pytest.mark.parametrize("recurrent", [False, True])
def test_advantages_and_sequences_follow_one_agent(recurrent, monkeypatch):
    plain = {"scale_rewards": False, "standardize_advantages": False, "normalize": False}
    agent = quick("a2c", Shifts, discount=1, rollout_steps=10, recurrent=recurrent, **plain)
    rollouts = []
    monkeypatch.setattr(agent, "_update", rollouts.append)
    agent.learn(10)
    (rollout,) = rollouts
    seen = (rollout.inputs.inputs if recurrent else rollout.inputs).numpy()
    wages, left = remaining(seen)
    assert (rollout.returns.numpy() == wages * left).all()
    if recurrent:
        before = rollout.inputs.before
        assert ((before < 0) == (seen[:, 1] == 0)).all()
        assert (seen[before] + np.array([0, 1]) == seen)[before >= 0].all()


def test_one_policy_learns_a_different_action_for_each_agent():
    def pay(name, age, action):
        return float(action == (name in "cd"))

    agent = quick("dqn", lambda: Shifts(pay=pay), discount=0).learn(200)
    assert evaluate(agent, Shifts(pay=pay), episodes=1).mean == 11


@pytest.mark.parametrize("method", [deep.LearnedMPC, deep.DeepDyna])
def test_a_learned_model_is_of_one_agent(method):
    sizes = {"warmup_steps": 10, "members": 1, "model_updates": 2, "model_hidden": (4,)}
    sizes |= {"rollouts": 2} if method is deep.DeepDyna else {"horizon": 2}
    agent = method(Shifts(spaces.Box(-1, 1, (1,))), seed=0, **sizes).learn(15)
    assert agent.buffer.size == 33 and agent.metrics["return"].tolist() == 3 * [TOTAL]


def test_scoring_the_users_own_env_does_not_disturb_training():
    def spread():
        env = simple_spread_v4.parallel_env(N=2, max_cycles=9, continuous_actions=True)
        env.unwrapped.local_ratio = 1.0  # A copy that was merely built again would lose this.
        return env

    watch = EvaluationCallback(every=15, episodes=1)
    watched = quick("ddpg", spread(), exploration="ornstein_uhlenbeck").learn(30, callbacks=[watch])
    alone = quick("ddpg", spread(), exploration="ornstein_uhlenbeck").learn(30)
    assert np.array_equal(weights(watched), weights(alone))
    copies = quick("a2c", spread(), envs=2).collector.envs.steppers
    assert [each.env.unwrapped.local_ratio for each in copies] == [1, 1]


@pytest.mark.parametrize("problem", [Shifts, Shifts()])
def test_compare_scores_the_team(problem):
    def learner(problem, *, seed):
        assert isinstance(problem, Shifts) or problem is Shifts
        return quick("dqn", problem, seed=seed)

    rows = {"dqn": learner, "still": lambda seen: 0}
    result = bellmark.compare(problem, rows, steps=10, seeds=1, episodes=2, progress=False)
    assert set(result.runs["value"]) == {TOTAL} and "summed over agents" in str(result)


class Vanishing(Shifts):
    def step(self, actions):
        seen, rewards, _, truncated, infos = super().step(actions)
        return seen, rewards, truncated, truncated, infos


@pytest.mark.parametrize(
    ("use", "error", "message"),
    [
        (
            lambda: deep.DQN(simple_adversary_v3.parallel_env()),
            ValueError,
            r"same observation space, but 'adversary_0' has Box.*'agent_0' has Box",
        ),
        (lambda: deep.DQN(simple_spread_v4.env), TypeError, "take turns"),
        (lambda: deep.PPO(Shifts, workers=2), ValueError, "workers=1"),
        (
            lambda: planners.td_evaluation(Policy(), Shifts, steps=1),
            (TypeError, ValueError),
            "deep",
        ),
        (lambda: evaluate(lambda seen: 0, Vanishing), ModelError, "'d' acted"),
        (lambda: evaluate(lambda seen: 0, Shifts(pay=lambda *_: np.nan)), ModelError, "not finite"),
    ],
)
def test_refusals(use, error, message):
    with pytest.raises(error, match=message):
        use()
