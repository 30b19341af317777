"""`device="cuda"` on a pretend GPU, which computes on the CPU but is as strict as a real one.

It shows that no tensor is on the wrong device. It says nothing about CUDA's own kernels or speed.
"""

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_leaves

import deep
from deep.seeds import SeedBatch, largest_batch
from mdp import evaluate, worlds
from support.tiny_problems import (
    FirstAvailable,
    Scripted,
    quick,
    target_practice,
    uneven_model,
    weights,
)

GPU = torch.device("cuda")
T = torch.Tensor


def on_gpu(tensor):
    return getattr(tensor.untyped_storage(), "on_gpu", False)


class PretendGPU(TorchFunctionMode):
    """Marks the memory of tensors that are on the GPU, so views and parameters follow."""

    def __torch_function__(self, function, types, arguments=(), keywords=None):
        keywords = dict(keywords or {})
        given = [x for x in tree_leaves((arguments, keywords)) if isinstance(x, T)]
        there = any(map(on_gpu, given))
        if there and function in (T.device.__get__, T.is_cpu.__get__):
            return GPU if function == T.device.__get__ else False
        if there and function in (T.numpy, T.__array__):
            raise TypeError("a tensor on the GPU is no NumPy array")
        if function in (T.to, T.cpu):
            devices = [x for x in arguments[1:] if isinstance(x, torch.device)]
            wanted = devices == [GPU] or (there and function is T.to and not devices)
            if wanted != there:
                return self._mark(arguments[0].clone(), wanted)
            others = [torch.device("cpu") if x in devices else x for x in arguments[1:]]
            return self._mark(function(given[0], *others, **keywords), there)
        if keywords.get("device") == GPU:
            keywords["device"], there = "cpu", True
        elif there:
            self._refuse_mixing(function, arguments, given)
        result = function(*arguments, **keywords)
        return self._mark(result, there) if there and function is not T.copy_ else result

    def _refuse_mixing(self, function, arguments, given):
        """CUDA takes single numbers and indices from the CPU, and copies in either direction."""
        if function is T.__getitem__ and on_gpu(arguments[0]):
            return
        crosses = T.copy_, T.data.__set__, T.__deepcopy__, torch._has_compatible_shallow_copy_type
        if function not in crosses and not all(on_gpu(x) or x.ndim == 0 for x in given):
            raise RuntimeError(f"{function} mixes the CPU and the GPU")

    def _mark(self, result, there):
        for tensor in tree_leaves(result):
            if isinstance(tensor, T):
                tensor.untyped_storage().on_gpu = there
        return result


@pytest.fixture
def gpu(monkeypatch):
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    with PretendGPU():
        yield


def test_the_pretend_gpu_is_strict(gpu):
    there = torch.ones(2, device=GPU)[None] * 2
    assert not there.is_cpu and there.cpu().numpy().tolist() == [[2, 2]]
    with pytest.raises(TypeError):
        there.numpy()
    with pytest.raises(RuntimeError):
        there + torch.ones(2)


def pixels():
    frames = spaces.Box(0, 255, (9, 9, 3), np.uint8)
    return Scripted(
        spaces.Discrete(2), observations=frames, observe=lambda t: np.full((9, 9, 3), t, np.uint8)
    )


@pytest.mark.parametrize(
    ("name", "problem", "options"),
    [
        ("dqn", uneven_model(), {"max_gradient_norm": 0.1}),
        ("dqn", "CartPole-v1", {"prioritized": True, "noisy": True}),
        ("dqn", pixels, {}),
        ("dqfd", "CartPole-v1", {}),
        ("behavior_cloning", "CartPole-v1", {}),
        ("ppo", uneven_model(), {}),
        ("ppo", target_practice, {"encoder": torch.nn.Sequential(torch.nn.Linear(1, 3))}),
        ("ppo", pixels, {"encoder": deep.PatchDictionary(atoms=2), "recurrent": True}),
        ("ppo", worlds.tiger(), {"recurrent": True}),
        ("a2c", target_practice, {}),
        ("trpo", target_practice, {}),
        ("reinforce", "CartPole-v1", {}),
        ("ddpg", target_practice, {"exploration": "parameter"}),
        ("ddpg", "Pendulum-v1", {"exploration": "langevin"}),
        ("td3", target_practice, {}),
        ("sac", target_practice, {}),
        ("deep_dyna", target_practice, {"warmup_steps": 40, "model_updates": 2, "rollouts": 4}),
        ("self_play", worlds.pig(goal=4), {"warmup_steps": 8, "envs": 4, "update_every": 8}),
    ],
)
def test_an_agent_learns_as_on_the_cpu_and_its_files_move(name, problem, options, gpu, tmp_path):
    agent, on_cpu = (quick(name, problem, device=x, **options).learn(60) for x in ("cuda", "cpu"))
    assert on_gpu(agent._policy.network.weights)
    assert np.median(np.abs(weights(agent) - weights(on_cpu))) < 1e-4
    again = {key: options[key] for key in options.keys() & {"encoder"}}
    again |= {"teacher": FirstAvailable()} if name == "behavior_cloning" else {}
    for device in "cpu", "cuda", "cuda":
        agent.save(tmp_path / "agent.npz")
        loaded = deep.load(tmp_path / "agent.npz", problem, device=device, **again)
        assert np.array_equal(weights(loaded), weights(agent))
        agent = loaded.learn(40)
    if name != "self_play":
        scores = [
            evaluate(x, problem, episodes=1, seed=0, horizon=3) for x in (agent, agent.snapshot())
        ]
        assert scores[0].mean == pytest.approx(scores[1].mean, abs=1e-3)
    if not agent.has_memory:
        assert not any(map(on_gpu, agent.to_module().state_dict().values()))


@pytest.mark.parametrize(
    ("name", "problem"), [("dqn", uneven_model()), ("ppo", "Pendulum-v1"), ("sac", "Pendulum-v1")]
)
def test_seeds_train_together(name, problem, gpu):
    def build(seed):
        return quick(name, problem, seed=seed, device="cuda")

    agents = [build(0), build(1)]
    SeedBatch(agents).learn(60, total=60)
    np.testing.assert_allclose(weights(agents[1]), weights(build(1).learn(60)), atol=1e-3)
    assert np.isfinite(agents[1].values(agents[1].collector.rows)).all()
    assert largest_batch(build, 60) > 1
