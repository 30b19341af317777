"""Trust region policy optimisation (Schulman et al. 2015)."""

from __future__ import annotations

import math
from dataclasses import field

import torch
from torch import Tensor

from deep.on_policy import Distribution, OnPolicyAgent, Rollout
from deep.parts.optimizers import descend, require_finite
from deep.rules import conjugate_gradient, fisher_product, flat_gradient
from deep.settings import by_kind, settings
from mdp.training.schedules import ScheduleLike

DAMPING, SOLVER_STEPS, HALVINGS = 0.1, 10, 10


@settings
class TRPO(OnPolicyAgent):
    """Raises mean r A along the natural gradient, keeping the mean KL within `max_divergence`.

    It solves (F + 0.1 I) x = g by conjugate gradients, scales x to the limit, and halves it until
    the objective improves within the limit. If no step does, the policy stays as it was.
    `diagnostics["divergence"]` is the KL of the latest step.
    """

    #: The limit on the mean of KL(old policy || new policy).
    max_divergence: ScheduleLike = 0.01
    #: The critic's passes over each rollout.
    epochs: int = by_kind(10, index=4)
    #: Steps in each of the critic's updates, or None for the whole rollout.
    batch_size: int | None = 250

    trace_decay: float = by_kind(0.9, index=0.5)
    step_size: ScheduleLike = field(default=0.0, init=False)

    def _train(self, steps: int) -> None:
        for rollout in self._rollouts(steps):
            self.diagnostics["divergence"] = self._improve_policy(rollout)
            for _ in range(self.epochs):
                for batch in rollout.minibatches(self.batch_size, self.rng):
                    loss = self.critic.loss(batch.inputs, batch.returns)
                    step = (self.critic.optimizer, self._now(self.critic_step_size))
                    self.diagnostics["loss"] = descend(loss, step)

    def _improve_policy(self, rollout: Rollout) -> float:
        """Take one step within the trust region, and return its KL."""
        limit, start = self._now(self.max_divergence), self.actor.weights.clone()
        policy = self._distribution(rollout)
        old = policy.detached()
        rollout = rollout._replace(log_probabilities=old.log_probability(rollout.actions))

        before = self._objective(policy, rollout)
        require_finite(before.item(), "loss")
        gradient = flat_gradient(before, self.actor.parameters)
        fisher = fisher_product(old.divergence(policy), self.actor.parameters)
        direction = conjugate_gradient(lambda x: fisher(x) + DAMPING * x, gradient, SOLVER_STEPS)
        curvature = float(direction @ gradient)  # x' (F + 0.1 I) x
        if not curvature > 0:
            return 0.0

        with torch.no_grad():
            for halving in range(HALVINGS):
                length = math.sqrt(2 * limit / curvature) / 2**halving
                self.actor.weights.copy_(start + length * direction)
                policy = self._distribution(rollout)
                divergence = old.divergence(policy).item()
                if divergence <= limit and self._objective(policy, rollout) > before:
                    return divergence
        self.actor.weights.copy_(start)
        return 0.0

    def _objective(self, policy: Distribution, rollout: Rollout) -> Tensor:
        ratios = (policy.log_probability(rollout.actions) - rollout.log_probabilities).exp()
        bonus = self._now(self.entropy_bonus) * policy.entropy()
        return (ratios * rollout.advantages).mean() + bonus
