"""Trust region policy optimisation (Schulman et al. 2015)."""

from __future__ import annotations

import math
from collections.abc import Callable
from dataclasses import field
from typing import Any, ClassVar

import torch
from torch import Tensor

from deep.checks import check_schedule
from deep.on_policy import MEMORY_SIZE, OnPolicyAgent
from deep.parts.critics import Rollout
from deep.parts.distributions import Distribution, distribution
from deep.parts.networks import Network
from deep.parts.optimizers import optimizer_step, require_finite
from mdp._utils.checks import check_count
from mdp.training.hyperparameters import ByKind, by_kind, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

DAMPING, SOLVER_STEPS, HALVINGS = 0.1, 10, 10


@settings
class TRPO(OnPolicyAgent):
    """Maximises mean r A by the natural gradient, with the mean KL within `max_divergence`.

    It solves (F + 0.1 I) x = g by conjugate gradients, scales x to the limit, and halves it until
    the objective improves within the limit. If no step does, the policy stays as it was.
    `diagnostics["divergence"]` is the KL of the latest step.
    """

    #: The limit on the mean of KL(old policy || new policy). Every step goes up to the limit, even
    #: when the gradient is only noise, so by default it falls to 0 in the second half of the run.
    max_divergence: ScheduleLike = setting(Schedule.piecewise({0.5: 0.01, 1: 0}), check_schedule)
    #: The critic's passes over each rollout.
    epochs: int = setting(by_kind(10, index=4), check_count)
    #: Steps in each of the critic's updates, or None for the whole rollout.
    batch_size: int | None = setting(250, check_count)

    #: The lambda of generalised advantage estimation. With continuous actions, whose returns
    #: vary more, the default is at most 0.9.
    trace_decay: float = by_kind(0.95, index=0.5)
    step_size: ScheduleLike = field(default=0.0, init=False)
    recurrent: bool = field(default=False, init=False)
    memory_size: int = field(default=MEMORY_SIZE, init=False)
    average_reward: bool = field(default=False, init=False)

    _plain: ClassVar[dict[str, Any]] = OnPolicyAgent._plain | {
        "entropy_bonus": 0,
        "max_divergence": 0.01,
    }

    def _default(self, name: str, by_kind: ByKind) -> Any:
        value = super()._default(name, by_kind)
        return min(value, 0.9) if name == "trace_decay" and not self.actions.discrete else value

    def _build(self) -> Network:
        actor = super()._build()
        actor.uses_kernels = False  # The Fisher matrix needs second derivatives.
        return actor

    def _train(self, steps: int) -> None:
        for _ in range(steps):
            if self.steps % self.envs == 0:  # All the envs move at once, and count one by one.
                self.buffer.add(self._act())
            self.steps += 1
            if self.steps % self.envs == 0 and self.buffer.full:
                taken = self.buffer.drain()
                # Each step's advantage, and the return that the critic is to learn.
                self._update(self._assess(taken))
                self.observations.track(taken.observations)  # The normaliser waits until now.

    def _update(self, rollout: Rollout) -> None:
        self.diagnostics["divergence"] = self._improve_policy(rollout)
        step = (self.critic.optimizer, self._now(self.critic_step_size))
        for _ in range(self.epochs):
            for batch in rollout.minibatches(self.batch_size, self.streams):
                self.diagnostics["loss"] = optimizer_step(self.critic.loss(batch), step)

    def _improve_policy(self, rollout: Rollout) -> float:
        """Take one step within the trust region, and return its KL."""
        limit, start = self._now(self.max_divergence), self.actor.weights.clone()
        policy = distribution(self.actor, rollout.inputs, rollout.masks)
        old: Any = policy.detached()
        rollout = rollout._replace(log_probabilities=old.log_probability(rollout.actions))

        before = self._objective(policy, rollout)
        require_finite(before.item(), "loss")
        gradient = flat_gradient(before, self.actor.parameters)
        fisher = fisher_product(old.divergence(policy).mean(), self.actor.parameters)
        direction = conjugate_gradient(lambda x: fisher(x) + DAMPING * x, gradient, SOLVER_STEPS)
        curvature = float(direction @ gradient)  # x' (F + 0.1 I) x
        if not curvature > 0:
            return 0.0

        with torch.no_grad():
            for halving in range(HALVINGS):
                length = math.sqrt(2 * limit / curvature) / 2**halving
                self.actor.weights.copy_(start + length * direction)
                policy = distribution(self.actor, rollout.inputs, rollout.masks)
                divergence = old.divergence(policy).mean().item()
                if divergence <= limit and self._objective(policy, rollout) > before:
                    return divergence
        self.actor.weights.copy_(start)
        return 0.0

    def _objective(self, policy: Distribution, rollout: Rollout) -> Tensor:
        ratios = (policy.log_probability(rollout.actions) - rollout.log_probabilities).exp()
        bonus = self._now(self.entropy_bonus) * policy.entropy()
        return (ratios * rollout.advantages + bonus).mean()


def fisher_product(divergence: Tensor, parameters: list[Tensor]) -> Callable[[Tensor], Tensor]:
    """The function v -> F v, where F, the Hessian of the mean KL `divergence`, is never formed."""
    gradient = flat_gradient(divergence, parameters, create_graph=True)
    return lambda vector: flat_gradient(gradient @ vector, parameters)


def flat_gradient(value: Tensor, parameters: list[Tensor], *, create_graph: bool = False) -> Tensor:
    """The gradient of `value` as one vector. Its graph is kept, to be differentiated again."""
    parts = torch.autograd.grad(
        value, parameters, retain_graph=True, create_graph=create_graph, materialize_grads=True
    )
    return torch.cat([part.reshape(-1) for part in parts])


def conjugate_gradient(product: Callable[[Tensor], Tensor], target: Tensor, steps: int) -> Tensor:
    """Approach the x that solves A x = target, given only v -> A v for a positive definite A."""
    solution, residual, direction = torch.zeros_like(target), target, target
    squared_norm = residual @ residual
    small_enough = 1e-10 * squared_norm
    for _ in range(steps):
        if squared_norm <= small_enough:
            break
        image = product(direction)
        length = squared_norm / (direction @ image)
        solution, residual = solution + length * direction, residual - length * image
        squared_norm, previous = residual @ residual, squared_norm
        direction = residual + squared_norm / previous * direction
    return solution
