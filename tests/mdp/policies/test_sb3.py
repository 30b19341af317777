"""Stable-Baselines3's models are scored as that library scores them."""

import gymnasium as gym
import numpy as np
import pytest

from mdp import PolicyError, evaluate, from_gymnasium

sb3 = pytest.importorskip("stable_baselines3")
contrib = pytest.importorskip("sb3_contrib")
vec_env = pytest.importorskip("stable_baselines3.common.vec_env")

TINY = {"n_steps": 64, "batch_size": 64, "seed": 0, "policy_kwargs": {"net_arch": []}}


class Guess(gym.Env):
    """One step, with a reward of 1 for saying whether a number near 1,000 is above that."""

    observation_space, action_space = gym.spaces.Box(990, 1010, (1,)), gym.spaces.Discrete(2)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.above = int(self.np_random.integers(2))
        return np.float32([995 + 10 * self.above]), {}

    def step(self, action):
        return np.float32([1000]), float(action == self.above), True, False, {}


def test_a_model_keeps_its_normaliser(tmp_path):
    venv = vec_env.VecNormalize(vec_env.DummyVecEnv([Guess]))
    model = sb3.PPO("MlpPolicy", venv, learning_rate=0.01, **TINY).learn(256)
    count = venv.obs_rms.count
    assert evaluate(model, Guess, seed=0).mean == 1
    assert venv.obs_rms.count == count
    model.save(tmp_path / "model")
    assert evaluate(sb3.PPO.load(tmp_path / "model", env=venv), Guess, seed=0).mean == 1
    with pytest.raises(PolicyError, match=r"VecNormalize\.load"):
        evaluate(sb3.PPO.load(tmp_path / "model"), Guess)


def test_wrappers_around_a_normaliser_are_harmless_or_refused():
    inner = vec_env.VecNormalize(vec_env.DummyVecEnv([Guess]))
    model = sb3.PPO("MlpPolicy", vec_env.VecMonitor(inner), learning_rate=0.01, **TINY).learn(256)
    assert evaluate(model, Guess, seed=0).mean == 1
    with pytest.raises(PolicyError, match="VecFrameStack"):
        evaluate(sb3.PPO("MlpPolicy", vec_env.VecFrameStack(inner, 2), **TINY), Guess)


def test_a_model_that_normalised_only_rewards_needs_no_statistics(tmp_path):
    venv = vec_env.VecNormalize(vec_env.DummyVecEnv([Guess]), norm_obs=False)
    model = sb3.PPO("MlpPolicy", venv, **TINY).learn(64)
    model.save(tmp_path / "model")
    loaded = sb3.PPO.load(tmp_path / "model")
    assert evaluate(loaded, Guess, seed=0).mean == evaluate(model, Guess, seed=0).mean


def test_a_maskable_model_gets_the_envs_masks():
    class Told(Guess):
        def action_masks(self):
            return np.arange(2) == self.above

    assert evaluate(contrib.MaskablePPO("MlpPolicy", Told(), **TINY), Told, seed=0).mean == 1


def test_a_plain_model_is_scored_where_the_mask_is_only_advice():
    model = sb3.PPO("MlpPolicy", "Taxi-v4", **TINY)
    assert evaluate(model, "Taxi-v4", episodes=2, seed=0).mean <= -200
    masked, plain = (from_gymnasium("Taxi-v4", discount=0.9, mask=x) for x in (True, False))
    assert evaluate(model, masked).mean == evaluate(model, plain).mean <= -9.99


def test_a_channels_last_image_may_lie_in_a_dict():
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (36, 40, 3), np.uint8))

    def make(space=space):
        picture = {"image": np.zeros(space["image"].shape, np.uint8)}
        return gym.wrappers.TransformObservation(Guess(), lambda _: picture, space)

    model = sb3.PPO("MultiInputPolicy", make(), **TINY)
    assert 0.3 < evaluate(model, make, seed=0).mean < 0.7
    with pytest.raises(PolicyError, match="observation_space"):
        evaluate(model, make(gym.spaces.Dict(image=gym.spaces.Box(0, 255, (40, 40, 3), np.uint8))))


OFF_POLICY = {"learning_starts": 1000, "buffer_size": 100}
ALGORITHMS = [
    (sb3.A2C, "CartPole-v1", {}),
    (sb3.PPO, "CartPole-v1", {"n_steps": 40, "batch_size": 40, "n_epochs": 1}),
    (sb3.DQN, "CartPole-v1", OFF_POLICY),
    (sb3.DDPG, "Pendulum-v1", OFF_POLICY),
    (sb3.TD3, "Pendulum-v1", OFF_POLICY),
    (sb3.SAC, "Pendulum-v1", OFF_POLICY),
    (contrib.ARS, "CartPole-v1", {"n_delta": 2, "zero_policy": False}),
    (contrib.TRPO, "CartPole-v1", {"n_steps": 40, "batch_size": 40}),
    (contrib.MaskablePPO, "CartPole-v1", {"n_steps": 40, "batch_size": 40, "n_epochs": 1}),
    (contrib.RecurrentPPO, "CartPole-v1", {"n_steps": 40, "batch_size": 40, "n_epochs": 1}),
    (contrib.QRDQN, "CartPole-v1", OFF_POLICY),
    (contrib.TQC, "Pendulum-v1", OFF_POLICY),
    (contrib.CrossQ, "Pendulum-v1", OFF_POLICY),
]


def played_by_hand(model, make, normalize):
    env, state, total, done = make(), None, 0.0, False
    observation, _ = env.reset()
    while not done:
        action, state = model.predict(normalize(observation), state, deterministic=True)
        observation, reward, *flags, _ = env.step(action)
        total, done = total + reward, any(flags)
    return total


class FixedStart(gym.Wrapper):
    def reset(self, *, seed=None, options=None):
        return self.env.reset(seed=0)

    def action_masks(self):
        return [True, True]


@pytest.mark.parametrize("normalised", [False, True])
@pytest.mark.parametrize(("algorithm", "name", "options"), ALGORITHMS)
def test_every_algorithm_is_scored_fresh_and_loaded(algorithm, name, options, normalised, tmp_path):
    def make():
        return FixedStart(gym.make(name, max_episode_steps=25))

    venv = vec_env.DummyVecEnv([make])
    venv = vec_env.VecNormalize(venv) if normalised else venv
    kind = "MlpLstmPolicy" if algorithm is contrib.RecurrentPPO else "MlpPolicy"
    model = algorithm(kind, venv, seed=0, policy_kwargs={"net_arch": [8]}, **options).learn(40)
    expected = played_by_hand(model, make, venv.normalize_obs if normalised else np.asarray)
    model.save(path := tmp_path / "model")
    for each in (model, model.predict, algorithm.load(path, env=venv)):
        assert evaluate(each, make, episodes=1).mean == pytest.approx(expected)
    if not normalised:
        assert evaluate(algorithm.load(path), make, episodes=1).mean == pytest.approx(expected)
        return
    plain = vec_env.DummyVecEnv([make])
    lost = [None, vec_env.VecNormalize(plain)] + [plain] * (options is not OFF_POLICY)
    for env in lost:
        with pytest.raises(PolicyError, match=r"VecNormalize\.load"):
            evaluate(algorithm.load(path, env=env), make, episodes=1)


def test_a_function_that_returns_the_pair_of_predict_is_told_so():
    model = sb3.PPO("MlpPolicy", Guess(), **TINY)
    with pytest.raises(PolicyError, match="Pass the model itself"):
        evaluate(lambda x: model.predict(x), Guess)
