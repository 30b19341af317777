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
    with pytest.raises(PolicyError, match="mask=False"):
        evaluate(model, from_gymnasium("Taxi-v4", discount=0.9))
    assert evaluate(model, from_gymnasium("Taxi-v4", discount=0.9, mask=False)).mean <= -9.99


def test_a_channels_last_image_may_lie_in_a_dict():
    space = gym.spaces.Dict(image=gym.spaces.Box(0, 255, (36, 40, 3), np.uint8))

    def make(space=space):
        picture = {"image": np.zeros(space["image"].shape, np.uint8)}
        return gym.wrappers.TransformObservation(Guess(), lambda _: picture, space)

    model = sb3.PPO("MultiInputPolicy", make(), **TINY)
    assert 0.3 < evaluate(model, make, seed=0).mean < 0.7
    with pytest.raises(PolicyError, match="observation_space"):
        evaluate(model, make(gym.spaces.Dict(image=gym.spaces.Box(0, 255, (40, 40, 3), np.uint8))))
