"""Dynamics learned by a network, or by an ensemble of them."""

from __future__ import annotations

from typing import Any

import numpy as np
import torch
from gymnasium import spaces
from numpy.typing import NDArray
from torch.nn import functional

from deep.agent import training_mode
from deep.checks import check_sizes
from deep.parts.networks import Architecture, Network
from deep.parts.observations import Observations
from deep.parts.optimizers import Adam, optimizer_step
from mdp._utils.checks import check_count, check_positive, require_memory
from mdp._utils.seeding import Seed, spawn
from mdp.continuous.dynamics import Floats
from mdp.continuous.experience import Experience
from mdp.continuous.learned import (
    FitMetadata,
    LearnedDynamics,
    RewardFunction,
    TerminationFunction,
    split_held_out,
)


class MLPDynamics(LearnedDynamics):
    """Networks from a standardised state and action to the standardised change of state.

    Unless they are given, each network also predicts the reward and the log odds that the episode
    ends. With several members, `step` asks a random one for each row, and `mean_step` averages all.
    """

    kind = "mlp_dynamics"
    networks: list[Network]

    @classmethod
    def fit(
        cls,
        experience: Experience,
        *,
        members: int = 1,
        hidden: tuple[int, ...] = (64, 64),
        updates: int = 3000,
        batch_size: int = 128,
        step_size: float = 1e-2,
        reward: RewardFunction | None = None,
        terminated: TerminationFunction | None = None,
        initial: MLPDynamics | None = None,
        seed: Seed = None,
    ) -> MLPDynamics:
        """Fit all the steps but one in eleven, and measure `held_out_errors` on those.

        Args:
            members: The size of the ensemble. Each member has its own first weights and batches.
            updates: Adam steps for each member, over which `step_size` falls to 0.
            reward: `reward(states, actions, next_states)` gives n rewards.
            terminated: `terminated(next_states)` gives n booleans.
            initial: A model of the same shape to start from, which is left as it is.
        """
        members, hidden = check_count("members", members), check_sizes("hidden", hidden)
        updates, batch_size = check_count("updates", updates), check_count("batch_size", batch_size)
        step_size, (rng,) = check_positive("step_size", step_size), spawn(seed, 1)
        kept, held_out = split_held_out(experience, reward)
        model = cls(FitMetadata.of(experience), reward, terminated)
        model._build(members, hidden, rng)
        if initial is not None:
            if [each.shapes for each in initial.networks] != [
                each.shapes for each in model.networks
            ]:
                raise ValueError("initial must have the same members, hidden layers and spaces")
            for network, source in zip(model.networks, initial.networks, strict=True):
                network.polyak_update(source)
        for network in model.networks:
            with training_mode(network):
                _train(network, *model._examples(kept), updates, batch_size, step_size, rng)
        if held_out is not None:
            model.held_out_errors = model.errors(held_out)
        return model

    def _build(self, members: int, hidden: tuple[int, ...], rng: np.random.Generator) -> None:
        inputs = Observations(spaces.Box(-np.inf, np.inf, self.metadata.input_mean.shape))
        sizes = np.array([inputs.width, *hidden, len(self.metadata.output_mean) + 1], dtype=float)
        what = f"An ensemble of {members:,} with hidden layers {hidden}"
        require_memory(32 * members * (sizes[:-1] @ sizes[1:]), what)
        # Smooth units let iLQR take derivatives of the model.
        architecture = Architecture(int(sizes[-1]), hidden, "tanh")
        self.networks = [Network(inputs, architecture, rng) for _ in range(members)]

    def _predict(self, inputs: Floats, rng: np.random.Generator | None) -> NDArray[Any]:
        rows, members = inputs.astype(np.float32), len(self.networks)
        if members == 1:
            return self.networks[0].predict(rows)
        if rng is None:
            return np.sum([network.predict(rows) for network in self.networks], axis=0) / members
        asked = rng.integers(members, size=len(rows))
        outputs = np.empty((len(rows), self.networks[0].architecture.outputs))
        for member, network in enumerate(self.networks):
            outputs[asked == member] = network.predict(rows[asked == member])
        return outputs

    def _weights(self) -> dict[str, Any]:
        hidden = self.networks[0].architecture.hidden
        return {"hidden": hidden, "members": [network.state() for network in self.networks]}

    def _set_weights(self, weights: dict[str, Any]) -> None:
        hidden, members = check_sizes("hidden", weights["hidden"]), weights["members"]
        self._build(check_count("members", len(members)), hidden, np.random.default_rng(0))
        for network, state in zip(self.networks, members, strict=True):
            network.restore(state)


def dynamics_loss(outputs: torch.Tensor, targets: torch.Tensor) -> torch.Tensor:
    """The mean squared error of all columns but the last, plus the last one's logistic loss."""
    regression = functional.mse_loss(outputs[:, :-1], targets[:, :-1])
    return regression + functional.binary_cross_entropy_with_logits(outputs[:, -1], targets[:, -1])


def _train(
    network: Network,
    inputs: Floats,
    targets: Floats,
    updates: int,
    batch_size: int,
    step_size: float,
    rng: np.random.Generator,
) -> None:
    optimizer, x, y = Adam(network), network.tensor(inputs), network.tensor(targets)
    for update in range(updates):
        batch = torch.from_numpy(rng.integers(len(x), size=batch_size))
        loss = dynamics_loss(network(x.index_select(0, batch)), y.index_select(0, batch))
        optimizer_step(loss[None], (optimizer, step_size * (1 - update / updates)))
