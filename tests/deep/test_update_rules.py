"""Update rules on literal numbers, or against an independent calculation."""

import math

import numpy as np
import pytest
import torch
from gymnasium import spaces
from torch import distributions, tensor

from deep import rules
from deep.agents import dqfd, ppo, sac, trpo
from deep.parts.distributions import Categorical, Gaussian
from deep.parts.networks import Architecture, Network
from deep.parts.observations import Observations
from deep.parts.optimizers import (
    Adam,
    Langevin,
    adam_kernel,
    adam_tensors,
    clip_kernel,
    clip_tensors,
    optimizer_step,
)
from deep.parts.replay import Ring, n_step_returns
from mdp import ConvergenceError


def network(outputs=3, **options):
    plan = Architecture(outputs, (4,), "tanh", **options)
    return Network(Observations(spaces.Box(-1, 1, (2,))), plan, np.random.default_rng(0))


def test_advantages_bootstrap_at_a_cut_and_stop_at_any_end():
    # TD errors: 1 + 1 - 1, 2 + 3 - 2 (cut), 3 - 4 (terminated), 4 + 5 - 1.
    arrays = ([1.0, 2, 3, 4], [1.0, 2, 4, 1], [2.0, 6, 9, 10])
    flags = np.array([[0, 0, 1, 0], [0, 1, 1, 0]], bool)
    inputs = (*map(np.array, arrays), *flags)
    one = rules.generalized_advantages(*inputs, discount=0.5, trace_decay=0.5)
    two = rules.generalized_advantages(*inputs, discount=0.5, trace_decay=0.5, envs=2)
    assert one.tolist() == [1.75, 3, -1, 8]
    assert two.tolist() == [0.75, 3, -1, 8]


def test_n_step_returns_stop_at_ends_and_at_the_newest_step():
    rewards = np.array([1.0, 2, 4, 8, 16, 32])
    terminated, ended = np.array([[0, 0, 0, 1, 0, 0], [1, 0, 0, 1, 0, 0]], bool)
    # Step 0 is kept and cut short; the ring runs 2, 3, 4, 5, 1.
    ring = Ring(np.ones(0, np.int32), cursor=2, kept=1, capacity=6)
    columns = np.arange(6), np.full(6, 3), rewards, terminated, ended
    returns, discounts, [lasts] = n_step_returns(*(x[None] for x in columns), ring, 0.5)
    assert returns.ravel().tolist() == [1, 2, 8, 8, 32.5, 33]
    assert discounts.ravel().tolist() == [0.5, 0.5, 0, 0, 0.125, 0.25]
    assert lasts.tolist() == [0, 1, 3, 3, 1, 1]


def test_dueling():
    assert rules.dueling_q(tensor([[1.0, 3, 10]])).tolist() == [[9, 11]]


def test_the_margin_loss_is_zero_once_the_teacher_leads_by_the_margin():
    q, teacher = tensor([[1.0, 2], [2, 1.5], [3, 1], [1, 9]]), tensor([0, 0, 0, 0])
    masks = tensor([[True, True]] * 3 + [[True, False]])
    assert dqfd.margin_losses(q, teacher, masks, 0.75).ravel().tolist() == [1.75, 0.25, 0, 0]


def test_the_clipped_surrogate_stops_pushing_only_past_the_clip():
    ratios = tensor([1.5, 0.5, 1.5, 0.5, 1.0], requires_grad=True)
    loss = -ppo.clipped_surrogate(ratios, tensor([2.0, 2, -2, -2, 5]), 0.25).mean()
    loss.backward()
    assert loss.item() == pytest.approx(-(2.5 + 1 - 3 - 1.5 + 5) / 5)
    assert (5 * ratios.grad).tolist() == [0, -2, 2, 0, -5]


def test_distributions_agree_with_torch():
    a, b, c, d = torch.tensor(np.random.default_rng(0).normal(size=(4, 5, 3)))
    mask, choices = tensor([[True, False, True]] * 5), tensor([0, 2, 2, 0, 2])
    ours, other = Categorical(a, mask), Categorical(b, mask)
    theirs, their_other = (distributions.Categorical(logits=x[:, ::2]) for x in (a, b))
    assert torch.allclose(ours.log_probability(choices), theirs.log_prob(choices // 2))
    assert torch.allclose(ours.entropy(), theirs.entropy())
    assert torch.allclose(ours.divergence(other), distributions.kl_divergence(theirs, their_other))

    ours, other = Gaussian(a, c[0]), Gaussian(b, c[1])
    theirs, their_other = distributions.Normal(a, c[0].exp()), distributions.Normal(b, c[1].exp())
    assert torch.allclose(ours.log_probability(d), theirs.log_prob(d).sum(1))
    assert torch.allclose(ours.entropy(), theirs.entropy().sum(1))
    assert torch.allclose(
        ours.divergence(other), distributions.kl_divergence(theirs, their_other).sum(1)
    )

    actions, logs = sac.squashed_gaussian(a, b / 4, d)
    squashed = distributions.TransformedDistribution(
        distributions.Normal(a, (b / 4).exp()), distributions.TanhTransform()
    )
    assert torch.allclose(logs, squashed.log_prob(actions).sum(1))


def test_the_fisher_product_matches_the_explicit_matrix():
    actor = network()
    actor.uses_kernels = False
    inputs = tensor([[0.3, -1.0], [0.5, 0.2]])
    policy = Categorical(actor(inputs), None)
    fisher = 0
    for log in policy.logs.ravel():
        score = trpo.flat_gradient(log, actor.parameters)
        fisher += log.exp().item() * torch.outer(score, score) / len(inputs)
    product = trpo.fisher_product(policy.detached().divergence(policy).mean(), actor.parameters)
    identity = torch.eye(len(fisher))
    assert torch.allclose(torch.stack([product(row) for row in identity]), fisher, atol=1e-6)

    solution = trpo.conjugate_gradient(lambda x: product(x) + 0.1 * x, fisher[0] + 1, 20)
    exact = torch.linalg.solve(fisher + 0.1 * identity, fisher[0] + 1)
    assert torch.allclose(solution, exact, rtol=1e-3, atol=1e-3)


@pytest.mark.parametrize("max_norm", [None, 0.5])
def test_adam_follows_its_definition(max_norm):
    net, rng = network(), np.random.default_rng(1)
    adam, expected, m, v = Adam(net, max_norm), net.weights.numpy().astype(float), 0, 0
    for t in range(1, 6):
        g = rng.normal(size=len(expected))
        adam.step(tensor(g, dtype=torch.float32), 0.1)
        g *= min(1, (max_norm or math.inf) / np.linalg.norm(g))
        m, v = 0.9 * m + 0.1 * g, 0.999 * v + 0.001 * g**2
        expected -= 0.1 * (m / (1 - 0.9**t)) / (np.sqrt(v / (1 - 0.999**t)) + 1e-8)
    assert np.allclose(net.weights, expected, atol=1e-5)
    assert np.allclose(adam.mean, m, atol=1e-6)


def test_adam_on_other_devices_equals_the_kernel():
    arrays = np.random.default_rng(0).random((4, 2, 50), dtype=np.float32)
    tensors = tensor(arrays)
    adam_kernel(*arrays, np.array([1, 0.3]), 20, 0.1, 1e-3)
    adam_tensors(*tensors, tensor([1, 0.3]), 20, 0.1, 1e-3)
    arrays[1, 0] *= 0.1  # So that only the other seed is clipped.
    tensors[1, 0] *= 0.1
    assert clip_kernel(arrays[1], 1.0) == pytest.approx(clip_tensors(tensors[1], 1.0))
    assert np.allclose(arrays, tensors, atol=1e-6)


def test_langevin_drifts_and_later_adds_noise_of_the_stated_size():
    net = network(outputs=2000)
    net.weights.fill_(3)
    langevin = Langevin(net, None, np.random.default_rng(0), data=range(4))
    langevin.step(torch.full_like(net.weights, 2), 0.1)
    assert np.allclose(net.weights, 3 - 0.05 * (2 + 3 / 4) / math.sqrt(0.95 + 0.05 * 4))
    langevin.updates = 1000
    langevin.step(torch.full_like(net.weights, 2), 0.1)
    gain = 1 / math.sqrt(0.95 * 1.15 + 0.05 * 4)
    assert net.weights.std().item() == pytest.approx(math.sqrt(0.1 * gain / 4), rel=0.03)


@pytest.mark.parametrize(
    ("spoil", "name"), [(lambda x: x / 0, "the loss is"), (lambda x: (x - x).sqrt(), "gradient")]
)
def test_a_non_finite_loss_or_gradient_changes_nothing(spoil, name):
    net = network()
    before = net.weights.clone()
    with pytest.raises(ConvergenceError, match=name):
        optimizer_step(spoil(net(torch.ones(1, 2)).sum(dim=-1)), (Adam(net), 0.1))
    assert torch.equal(net.weights, before)
