"""The patch dictionary against ridge regression, and as an agent's encoder."""

import itertools

import numpy as np
import pytest
import torch
from gymnasium import spaces

import deep
from deep import PatchDictionary
from support.tiny_problems import Scripted, actions_for, quick, uneven_model, weights


def trained_copy(policy):
    return next(x for x in policy.network.encoder.modules() if isinstance(x, PatchDictionary))


def ridge_codes(image, free, side, ridge):
    """Each patch of a (channels, height, width) image, by least squares with rows for the ridge."""
    d = free / np.linalg.norm(free, axis=1, keepdims=True)
    atoms, counts = d.shape[1], [-(-size // side) for size in image.shape[1:]]
    stacked, codes = np.vstack([d, ridge**0.5 * np.eye(atoms)]), np.empty((*counts, atoms))
    for row, column in itertools.product(*map(range, counts)):
        seen = image[:, row * side : (row + 1) * side, column * side : (column + 1) * side]
        patch = np.zeros((len(image), side, side))
        patch[:, : seen.shape[1], : seen.shape[2]] = seen
        codes[row, column] = np.linalg.lstsq(stacked, np.r_[patch.ravel(), np.zeros(atoms)])[0]
    return codes


@pytest.mark.parametrize(
    ("shape", "options"),
    [
        ((1, 16, 24), {}),
        ((3, 13, 9), {}),
        ((1, 3, 5), {"ridge": 1e-6}),
        ((2, 7, 4), {"patch_size": 2, "atoms": 20, "ridge": 0.5}),
    ],
)
def test_a_code_is_the_ridge_solution(shape, options):
    images, encoder = np.random.default_rng(0).random((2, *shape)), PatchDictionary(**options)
    codes = encoder(torch.tensor(images, dtype=torch.float32)).detach().numpy()
    free = encoder.free.detach().double().numpy()
    for image, found in zip(images, codes, strict=True):
        expected = ridge_codes(image, free, encoder.patch_size, encoder.ridge)
        assert np.abs(found - expected).max() < 1e-4 * np.abs(expected).max()


def test_the_gradient_passes_through_the_solve():
    rng, encoder = np.random.default_rng(0), PatchDictionary(patch_size=2, atoms=3, ridge=0.1)
    image, mix, nudge = rng.random((1, 3, 4)), rng.random((2, 2, 3)), rng.random((4, 3)) * 1e-6
    (encoder(torch.tensor(image[None])) * torch.tensor(mix)).sum().backward()
    free = encoder.free.detach().double().numpy()
    above, below = ((ridge_codes(image, free + x, 2, 0.1) * mix).sum() for x in (nudge, -nudge))
    assert (encoder.free.grad.numpy() * nudge).sum() == pytest.approx((above - below) / 2, rel=1e-3)


@pytest.mark.parametrize("dtype", [np.uint8, np.float32])
@pytest.mark.parametrize(
    ("shape", "as_channels"),
    [
        ((9, 10), lambda x: x[None]),
        ((3, 9, 10), lambda x: x),
        ((9, 10, 3), lambda x: x.transpose(2, 0, 1)),
        ((4, 9, 10, 3), lambda x: x.transpose(0, 3, 1, 2).reshape(12, 9, 10)),
    ],
)
def test_channels_may_come_first_or_last(shape, as_channels, dtype):
    peak = 255 if dtype is np.uint8 else 1
    image = (np.random.default_rng(0).random(shape) * peak).astype(dtype)
    space = spaces.Box(0, peak, shape, dtype)
    env = Scripted(spaces.Discrete(2), observations=space, observe=lambda t: image)
    policy = quick("dqn", env, encoder=PatchDictionary(patch_size=4, atoms=5)).snapshot()
    network, free = policy.network, trained_copy(policy).free.detach().double().numpy()
    found = network.encoder(network.inputs(network.observations.encode([image]))).detach()
    expected = ridge_codes(as_channels(image) / peak, free, 4, 1e-3)
    assert found[0].numpy() == pytest.approx(expected.ravel(), abs=1e-4)


@pytest.mark.parametrize("name", ["dqn", "ppo", "sac", "async_q_learning"])
def test_it_is_trained_and_its_files_open_by_themselves(name, tmp_path):
    images = np.random.default_rng(0).integers(256, size=(6, 5, 7, 3), dtype=np.uint8)
    space = spaces.Box(0, 255, images.shape[1:], np.uint8)
    env = Scripted(actions_for(name), observations=space, observe=lambda t: images[t])
    encoder = PatchDictionary(patch_size=3, atoms=4, ridge=0.1)
    agent, same, other = (quick(name, env, encoder=encoder, seed=seed) for seed in (0, 0, 1))
    first = trained_copy(agent.snapshot()).dictionary
    assert torch.equal(first, trained_copy(same.snapshot()).dictionary)
    assert not torch.equal(first, trained_copy(other.snapshot()).dictionary)
    agent.learn(80, total=100).save(tmp_path / "agent.npz")
    agent.snapshot().save(tmp_path / "policy.npz")
    last = trained_copy(agent.snapshot())
    assert not torch.equal(first, last.dictionary)
    for file in "agent.npz", "policy.npz":
        loaded = deep.load(tmp_path / file)
        assert np.array_equal(loaded(images[1]), agent(images[1]))
        assert repr(trained_copy(loaded)) == repr(last)
    resumed = deep.load(tmp_path / "agent.npz", env).learn(20)
    assert np.array_equal(weights(resumed), weights(agent.learn(20)))


def test_misuse_is_refused_by_name():
    for problem in "CartPole-v1", uneven_model():
        with pytest.raises(ValueError, match="PatchDictionary reads images"):
            deep.DQN(problem, encoder=PatchDictionary())
    with pytest.raises(ValueError, match="ridge must be"):
        PatchDictionary(ridge=0)
    with pytest.raises(ValueError, match="Did you mean 'atoms'"):
        deep.DQN("CartPole-v1", encoder={"kind": "patch_dictionary", "atom": 3})
    with pytest.raises(RuntimeError, match="seen no image"):
        PatchDictionary().dictionary.sum()
