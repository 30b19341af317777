"""What every deep agent has: environments, a buffer, a network that is its policy, and files."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import torch
from torch import nn

from deep.checks import check_device, check_module, check_schedule, check_sizes
from deep.parts.buffers import Buffer
from deep.parts.networks import ACTIVATIONS, Architecture, Network
from deep.parts.observations import Array
from deep.parts.patches import describe_encoder
from deep.parts.recurrent import RecurrentNetwork
from deep.parts.state import Stateful, restored
from deep.parts.teams import collector_for
from deep.policies import NetworkPolicy, RecurrentPolicy, check_encoder
from deep.renumbering import renumber
from mdp._utils.checks import check_choice, check_flag, check_fraction, check_positive
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.errors import FileError
from mdp.policies.policy import Context
from mdp.training.agent import Agent
from mdp.training.hyperparameters import (
    by_kind,
    choose_defaults,
    declared_settings,
    setting,
    settings,
)
from mdp.training.schedules import Schedule, ScheduleLike

# Below this many weights, handing work to a second thread costs more than it saves.
SMALL_NETWORK = 100_000
# Settings that are fixed in an agent, but that a checkpoint's arrays do not depend on.
_FREE_ON_LOADING = ("max_gradient_norm", "buffer_size", "rollout_steps", "workers")


@contextmanager
def training_mode(network: Network) -> Iterator[None]:
    """Turn gradients on, and use one thread if `network` is small. Then leave torch as it was."""
    threads = torch.get_num_threads()
    small = network.encoder is None and len(network.weights) < SMALL_NETWORK
    torch.set_num_threads(1 if small else threads)
    try:
        with torch.enable_grad():
            yield
    finally:
        torch.set_num_threads(threads)


@settings
class DeepAgent(Agent, Stateful):
    """The settings and parts that all deep agents share. Each has its own `_train`."""

    problem: ProblemLike = setting(kw_only=False, fixed=True, stored=False)
    seed: Seed = setting(None, fixed=True, stored=False)
    discount: float = setting(None, check_fraction)  # None: the problem's own.
    #: The sizes of each network's hidden layers.
    hidden: tuple[int, ...] = setting(
        by_kind((64, 64), index=(64,), image=(64,)), check_sizes, fixed=True
    )
    #: "relu" or "tanh".
    activation: str = setting("relu", partial(check_choice, choices=ACTIVATIONS), fixed=True)
    #: A torch module from a batch of observations to features, of which each network gets a copy.
    encoder: nn.Module | None = setting(None, check_module, fixed=True, stored=False)
    #: Adam's learning rate: a number or a Schedule.
    step_size: ScheduleLike = setting(Schedule.linear(1e-3, 0), check_schedule)
    #: Gradients are clipped to this norm.
    max_gradient_norm: float | None = setting(None, check_positive, fixed=True)
    #: Standardise vector observations by their running mean and standard deviation.
    normalize: bool = setting(True, check_flag, fixed=True)
    #: Normalise the values that are learned, so that the scale of the rewards does not matter.
    scale_rewards: bool = setting(True, check_flag, fixed=True)
    #: "cpu", "cuda" or "cuda:N".
    device: str = setting("cpu", check_device, fixed=True, stored=False)

    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "bounded", "unbounded")
    squashed: ClassVar[bool] = False
    saved: ClassVar[tuple[str, ...]] = ("observations", "buffer", "collector")

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self.collector = collector_for(self._resolved, *self._env_copies(), self.rng)
        self.observations, self.actions = self.collector.observations, self.collector.actions
        self.model, self.action_start = self.collector.model, self.actions.start
        self._check_actions()
        choose_defaults(self, self.observations.kind)
        self.buffer: Buffer
        if self.normalize:
            self.observations.normalize()
        model = self.model
        available = model.available if model and self.collector.masks is not None else None
        network = self._build()
        self._policy = (RecurrentPolicy if network.architecture.memory else NetworkPolicy)(
            network, self.actions, self.squashed, available, model_labels=self.model_labels
        )
        self.collector.pause()

    def _build(self) -> Network:
        """Make the networks, optimisers and `buffer`. Return the network that chooses actions."""
        raise NotImplementedError

    def _env_copies(self) -> tuple[int, bool]:
        """How many environments to step, and whether each has a process of its own."""
        return 1, False

    def _check_actions(self) -> None:
        actions, name = self.actions, type(self).__name__
        kind = "discrete" if actions.discrete else "bounded" if actions.bounded else "unbounded"
        if kind not in self.action_kinds:
            wanted = "discrete" if "discrete" in self.action_kinds else "bounded continuous (Box)"
            others = {"discrete": "DQN or PPO", "bounded": "SAC or PPO", "unbounded": "PPO"}[kind]
            raise ValueError(
                f"{name} needs {wanted} actions, but this problem's are {actions.space}. "
                f"Use {others}."
            )

    def _network(self, outputs: int, **options: Any) -> Network:
        architecture = Architecture(outputs, self.hidden, self.activation, **options)
        device = torch.device(self.device)
        return (RecurrentNetwork if architecture.memory else Network)(
            self.observations, architecture, self.rng, encoder=self.encoder, device=device
        )

    def _now(self, schedule: Any) -> float:
        return schedule(self.steps, self.total)

    @contextmanager
    def _training_context(self) -> Iterator[None]:
        with training_mode(self._policy.network), self.collector.in_use(self.buffer):
            yield

    def _additions(self) -> list[str]:
        on = {
            "normalize": self.observations.normalizer is not None,
            "scale_rewards": self.scale_rewards,
            "action masks": self.collector.masks is not None,
        }
        return [name for name in on if on[name]]

    @property
    def has_probabilities(self) -> bool:
        return self._policy.has_probabilities

    @property
    def has_memory(self) -> bool:
        return self._policy.has_memory

    def first_memory(self, observations: Any) -> Any:
        return self._policy.first_memory(observations)

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Any:
        return self._policy.next_memory(memory, actions, observations)

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self._policy.probabilities(observations, context)

    def act(self, observations: Any, context: Context) -> Array:
        return self._policy.act(observations, context)

    def snapshot(self) -> NetworkPolicy:
        """The policy as it is scored, frozen: greedy, or the mode."""
        return self._frozen(stochastic=False)

    def _frozen(self, *, stochastic: bool) -> NetworkPolicy:
        policy = replace(self._policy, network=self._policy.network.frozen(), stochastic=stochastic)
        return self._with_env_statistics(policy)

    def _settings(self) -> dict[str, Any]:
        form = describe_encoder(self.encoder)
        return super()._settings() | ({} if form is None else {"encoder": form})

    def _state(self) -> dict[str, Any]:
        fixed = [
            name
            for name, rule in declared_settings(type(self)).items()
            if rule.fixed and rule.stored
        ]
        structure = {name: getattr(self, name) for name in fixed if name not in _FREE_ON_LOADING}
        return self.state() | {"policy": self._policy.describe(), "structure": structure}

    def _reindex_state(
        self, state: dict[str, Any], states: Array, actions: Array
    ) -> dict[str, Any]:
        hidden = self.encoder is not None and self.observations.kind == "index"
        if hidden or self.has_memory:  # A custom encoder's weights, or an LSTM's, are opaque.
            return super()._reindex_state(state, states, actions)
        renumber(state, self, states, actions)
        return state

    def _restore(self, state: dict[str, Any]) -> None:
        check_encoder(state["policy"]["custom_encoder"], self.encoder)
        for name, saved in state["structure"].items():
            if saved != getattr(self, name):
                raise FileError(
                    f"This agent was trained with {name}={saved!r}, which loading cannot change."
                )
        # The parts share the generator that they were built with, so it takes the loaded state.
        self.rng = restored(self.collector.rng, self.rng)
        self.restore(state)
        if not self.collector.resumed:
            self.buffer.truncate(len(self.collector.rows))
