"""A seed learns the same alone and in a batch, and `compare` batches seeds by itself."""

import gymnasium as gym
import numpy as np
import pytest
import torch
from gymnasium import spaces
from scipy import stats

import bellmark
import deep
from deep.collectors.compiled import EquationCollector, ModelCollector
from deep.collectors.envs import EnvCollector
from deep.collectors.epsilon_greedy import can_compile
from deep.parts.dense import DenseLayers
from deep.parts.networks import Architecture, Network
from deep.parts.observations import Observations
from deep.parts.products import LANES, multiply
from deep.parts.streams import Streams
from deep.seeds import SeedBatch, largest_batch
from mdp import Schedule, evaluate, worlds
from mdp.training.history import EpisodeLog
from mdp.training.hyperparameters import setting, settings
from support.stages import RandomStages
from support.tiny_problems import Scripted, clock, quick, target_practice, uneven_model, weights

LAKE = worlds.frozen_lake()
FEATURED = uneven_model().replace(features=np.arange(8.0).reshape(4, 2) ** 2)
ODD = {"hidden": (7, 5), "batch_size": 13}  # Sizes that fill no vector register.


def own_cart_pole():
    return gym.wrappers.TransformReward(gym.make("CartPole-v1"), float)


@pytest.mark.parametrize(
    ("name", "problem", "options"),
    [
        ("dqn", LAKE, {}),
        (
            "dqn",
            LAKE,
            {"step_size": Schedule.linear(3e-3, 0)},
        ),  # The default, so the cutter adapts.
        ("dqn", uneven_model(), ODD | {"prioritized": True, "buffer_size": 90}),
        ("dqn", FEATURED, {"noisy": True, "max_gradient_norm": 0.1}),
        ("dqn", "Acrobot-v1", ODD | {"plain": True, "activation": "tanh"}),
        ("dqn", own_cart_pole, {"cut_returns": True}),
        ("ppo", LAKE, {}),
        ("ppo", uneven_model(), ODD),
        ("ppo", "Pendulum-v1", ODD | {"average_reward": True}),
        ("ppo", worlds.tiger(), {}),
        ("a2c", "CartPole-v1", {"hidden": (64, 64)}),
        ("a2c", target_practice, {"entropy_bonus": 0.1}),
        ("ddpg", "Pendulum-v1", ODD | {"exploration": "ornstein_uhlenbeck"}),
        ("td3", "MountainCarContinuous-v0", ODD),
        ("sac", "Pendulum-v1", ODD),
        ("sac", target_practice, {}),
    ],
)
def test_a_seed_learns_the_same_alone_in_a_batch_and_afterwards(name, problem, options, tmp_path):
    agents = [quick(name, problem, seed=seed, **options) for seed in range(3)]
    batch = SeedBatch(agents)
    for steps in 33, 207:
        batch.learn(steps, total=300)
    for seed, agent in enumerate(agents):
        alone = quick(name, problem, seed=seed, **options).learn(240, total=300)
        assert np.array_equal(weights(agent), weights(alone))
        assert agent.metrics.equals(alone.metrics)
        assert agent.diagnostics == pytest.approx(alone.diagnostics, rel=1e-4, abs=1e-6)
        agent.save(tmp_path / "agent.npz")
        others = [agent]
        if (loaded := deep.load(tmp_path / "agent.npz", problem)).collector.resumed:
            others.append(loaded)
        alone.learn(60)
        assert all(np.array_equal(weights(each.learn(60)), weights(alone)) for each in others)
    assert not np.array_equal(weights(agents[0]), weights(agents[1]))


@pytest.mark.parametrize(
    "problem", [LAKE, uneven_model(), RandomStages(1).staged(0.9), FEATURED, "CartPole-v1"]
)
@pytest.mark.parametrize("options", [{}, {"plain": True, "max_repeat": 3}])
def test_dqns_one_kernel_takes_the_same_steps_as_its_parts(problem, options, monkeypatch):
    compiled, in_parts = (quick("dqn", problem, update_every=7, **options) for _ in range(2))
    assert can_compile(compiled)
    compiled.learn(400)
    monkeypatch.setattr("deep.agents.dqn.can_compile", lambda agent: False)
    assert compiled.metrics.equals(in_parts.learn(400).metrics)
    assert np.array_equal(weights(compiled), weights(in_parts))
    assert np.array_equal(compiled.additions.visits, in_parts.additions.visits)


@pytest.mark.parametrize("rows", [0, 1, 7, 12])
@pytest.mark.parametrize("shape", [(1, LANES), (5, 2 * LANES), (3, LANES + 1), (600, 64), (9, 2)])
def test_products_agree_with_numpys(rows, shape):
    rng = np.random.default_rng(0)
    a, b, bias = (rng.random(x, np.float32) for x in [(rows, shape[0]), shape, (1, shape[1])])
    found = np.full((3, rows + 1, shape[1]), -1, np.float32)
    multiply(a, b, bias, found[0, :-1])
    multiply(a.T.copy().T, b, bias[:0], found[1, :-1])
    multiply(a, b.T.copy().T, bias[:0], found[2, :-1])
    np.testing.assert_allclose(found[:, :-1], [a @ b + bias, a @ b, a @ b], rtol=1e-5)
    assert (found[:, -1] == -1).all()


def test_streams_are_splitmix64_and_have_the_right_distributions():
    streams = Streams(np.random.default_rng(0))
    streams.counter[...] = 1234567
    published = [6457827717110365317, 3203168211198807973, 9817491932198370423]
    assert streams.random((3,)) == pytest.approx([x / 2**64 for x in published], abs=1e-15)
    assert stats.kstest(streams.random((20_000,)), "uniform").pvalue > 0.01
    assert stats.kstest(streams.standard_normal((20_000,)), "norm").pvalue > 0.01
    assert sorted(streams.permutation(50)) == list(range(50))


@pytest.mark.parametrize("seeds", [(), (3,)])
@pytest.mark.parametrize("activation", ["relu", "tanh"])
@pytest.mark.parametrize(
    ("space", "hidden", "actions"),
    [
        (spaces.Discrete(4), (5,), 0),  # Fewer states than rows, so a table is computed.
        (spaces.Discrete(30), (), 0),
        (spaces.Discrete(4), (5, 3), 2),
        (spaces.Box(-1, 1, (1,)), (), 1),
        (spaces.Box(-1, 1, (3,)), (6, 1, 4), 2),
        (spaces.Box(-1, 1, (3,)), (64, 64), 2),  # Whole tiles, for `multiply`.
    ],
)
def test_the_kernels_agree_with_torchs_layers(seeds, activation, space, hidden, actions):
    rng = np.random.default_rng(0)
    plan = Architecture(3, hidden, activation, actions=actions, free=1, dueling=len(hidden) == 1)
    network = Network(Observations(space), plan, rng)
    scale = max(hidden, default=1) // 16 or 1
    network.weights = network.tensor(rng.normal(size=(*seeds, len(network.weights))) / scale)
    network.stacked([])
    shape = (*seeds, 9)
    rows = rng.normal(size=shape + space.shape) if space.shape else rng.integers(4, size=shape)
    taken = network.tensor(rng.normal(size=(*shape, actions))).requires_grad_() if actions else None
    mix, found = network.tensor(rng.normal(size=(*shape, 3 - plan.dueling))), []
    for network.uses_kernels in True, False:
        outputs = network(network.tensor(rows), taken)
        assert (DenseLayers.__name__ in outputs.grad_fn.name()) == network.uses_kernels
        leaves = network.parameters + [taken] * bool(actions)
        found.append([outputs, *torch.autograd.grad(outputs, leaves, mix)])
    torch.testing.assert_close(*found, atol=2e-5, rtol=1e-4)


@pytest.mark.parametrize(
    "name",
    ["CartPole-v1", "Acrobot-v1", "MountainCar-v0", "MountainCarContinuous-v0", "Pendulum-v1"],
)
def test_compiled_steps_are_gymnasiums(name):
    collector, env = deep.PPO(name, envs=1, seed=0).collector, gym.make(name)
    assert isinstance(collector, EquationCollector)
    rng, log, ended = np.random.default_rng(0), EpisodeLog(), True
    for step in range(230):
        if ended:
            env.reset(seed=0)
        env.unwrapped.state = collector.states[0].copy()
        actions = collector.random_actions(rng)
        ours = collector.step(actions, log, step)
        seen, reward, terminated, truncated, _ = env.step(collector.actions.decode(actions)[0])
        ended = terminated or truncated
        assert ours.next_observations[0] == pytest.approx(seen, abs=1e-5)
        assert (ours.terminated[0], ours.ended[0]) == (terminated, ended)
        assert ours.rewards[0] == pytest.approx(reward, abs=1e-5)


def test_an_env_that_the_user_holds_or_has_wrapped_is_stepped_itself():
    env = gym.make("CartPole-v1")
    for problem in env, lambda: env, own_cart_pole:
        assert isinstance(deep.DQN(problem).collector, EnvCollector)


@pytest.mark.parametrize("model", [uneven_model(), *(RandomStages(x).staged(0.9) for x in (1, 2))])
def test_compiled_episodes_of_a_model_have_its_exact_return(model):
    model = model.replace(time_limit=3)
    collector, log = deep.PPO(model, envs=500, seed=0).collector, EpisodeLog()
    assert isinstance(collector, ModelCollector)
    rng = np.random.default_rng(0)
    for _ in range(60):
        steps = collector.step(collector.random_actions(rng), log, 0)
        assert model.available[steps.observations, steps.actions].all()
        assert steps.terminated[model.terminal[steps.next_observations]].all()
        assert steps.next_observations.max() < model.n_states
    uniform = model.available / np.maximum(model.available.sum(axis=1, keepdims=True), 1)
    exact = evaluate(uniform, model, discount=1, horizon=3).mean
    exact /= model.start @ ~model.terminal  # No episode starts in a terminal state.
    returns = log.rows()[:, 2]
    assert returns.mean() == pytest.approx(exact, abs=4 * stats.sem(returns))


@settings
class Softened(deep.DQN):
    softness: float = setting(0.1)

    def compute_targets(self, batch):
        q = self.target_q(batch.next_observations, batch.next_masks)
        soft_maximum = self.softness * (q / self.softness).logsumexp(dim=-1)
        return batch.returns + batch.discounts * soft_maximum


class Mixing(deep.DQN):
    def compute_targets(self, batch):
        targets = super().compute_targets(batch)
        return targets - targets.mean()


class Global(Scripted):
    def reset(self, *, seed=None, options=None):
        if seed is not None:
            np.random.seed(seed % 2**32)  # noqa: NPY002
        return super().reset(seed=seed)


def global_env():
    return Global(spaces.Discrete(2), observe=clock, pay=lambda *_: np.random.rand())  # noqa: NPY002


SMALL = {"hidden": (8,), "warmup_steps": 20, "batch_size": 8}


def test_a_variant_is_batched_unless_its_seeds_would_affect_each_other():
    def largest(method, problem, **options):
        return largest_batch(lambda seed: method(problem, seed=seed, **SMALL | options), 1000)

    assert largest(Softened, LAKE) > 1
    assert largest(deep.DQN, LAKE, update_every="episode") == 1
    for method, problem in (Mixing, LAKE), (deep.DQN, global_env):
        with pytest.warns(UserWarning, match="one at a time"):
            assert largest(method, problem) == 1


def test_compare_batches_seeds_and_only_those_that_fail_are_lost(monkeypatch):
    sizes, stack = [], SeedBatch.__init__
    monkeypatch.setattr("bellmark.running.batches.FEWEST_STEPS", 0)
    monkeypatch.setattr(
        SeedBatch, "__init__", lambda x, each: sizes.append(len(each)) or stack(x, each)
    )

    class Fragile(Softened):
        def _build(self):
            network = super()._build()
            network.weights *= np.nan if self.seed == 3 else 1
            return network

    def one_at_a_time(problem, *, seed):
        return Softened(problem, seed=seed, softness=0.2, **SMALL)

    methods = {"batched": Fragile, "alone": one_at_a_time}
    options = {"batched": SMALL | {"softness": 0.2}}
    result = bellmark.compare(LAKE, methods, settings=options, steps=400, seeds=5, jobs=1)
    assert sizes == [2, 5, 2, 3, 2]  # The trial, the batch, and then its halves.
    assert list(result.failures) == [("batched", 3)]
    curves = result.curves.set_index(["method", "seed"]).sort_index()["value"]
    for seed in 0, 1, 2, 4:
        assert curves["batched", seed].tolist() == curves["alone", seed].tolist()
    assert ("batched", 3) not in curves
