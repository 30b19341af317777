"""What every deep agent has: environments, a buffer, a network that is its policy, and files."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import field, fields, replace
from typing import Any, ClassVar, Self

import numpy as np
import torch
from torch import nn

from deep.parts.buffers import Buffer, Steps, columns
from deep.parts.collector import Collector
from deep.parts.networks import Architecture, Network
from deep.parts.observations import Array
from deep.parts.state import Stateful, restored
from deep.policies import NetworkPolicy, check_encoder
from deep.rules import greedy
from deep.settings import by_kind, check_settings, choose_defaults, settings
from mdp.agent import Agent
from mdp.errors import FileError
from mdp.policy import Context
from mdp.problems import ProblemLike
from mdp.seeding import Seed
from mdp.training.callbacks import Callback
from mdp.training.schedules import Schedule, ScheduleLike

# Below this many weights, handing work to a second thread costs more than it saves.
SMALL_NETWORK = 100_000
TRACK_EVERY = 100
# The settings that give a checkpoint's arrays their shape and meaning.
STRUCTURE = (
    *("hidden", "activation", "normalize", "scale_rewards"),
    *("envs", "dueling", "noisy", "prioritized", "exploration"),
)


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

    problem: ProblemLike = field(kw_only=False)
    seed: Seed = None
    discount: float = None  # type: ignore[assignment]  # None stands for the problem's own.
    #: The sizes of each network's hidden layers.
    hidden: tuple[int, ...] = by_kind((64, 64), index=(64,), image=(64,))
    #: "relu" or "tanh".
    activation: str = "relu"
    #: A torch module from a batch of observations to features, of which each network gets a copy.
    encoder: nn.Module | None = None
    #: Adam's step size: a number or a Schedule.
    step_size: ScheduleLike = Schedule.linear(1e-3, 0)
    #: A longer gradient is shortened to this length.
    max_gradient_norm: float | None = None
    #: Standardise vector observations by their running mean and deviation.
    normalize: bool = True
    #: Learn values in units that follow the rewards, so that the rewards' scale does not matter.
    scale_rewards: bool = True
    #: "cpu", "cuda" or "cuda:N".
    device: str = "cpu"

    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "bounded", "unbounded")
    squashed: ClassVar[bool] = False
    saved: ClassVar[tuple[str, ...]] = ("observations", "buffer", "collector")

    def __post_init__(self) -> None:
        check_settings(self)
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self.collector = Collector(self.problem, *self._env_copies(), self.rng)
        self.observations, self.actions = self.collector.observations, self.collector.actions
        self.model, self.action_start = self.collector.model, self.actions.start
        self._check_actions()
        choose_defaults(self, self.observations.kind)
        if self.normalize:
            self.observations.normalize()
        self.buffer = self._build_buffer(
            columns(self.observations, self.actions, self.collector.masked)
        )
        available = (
            self.model.available if self.model is not None and self.collector.masked else None
        )
        self._policy = NetworkPolicy(self._build(), self.actions, self.squashed, available)

    def _build(self) -> Network:
        """Make the networks and optimisers, and return the network that chooses actions."""
        raise NotImplementedError

    def _build_buffer(self, columns: list[np.dtype[Any]]) -> Buffer:
        raise NotImplementedError

    def _explore(self, rows: Array, masks: Array | None) -> Array:
        """The actions to take while training, one for each environment."""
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
        return Network(
            self.observations, architecture, self.rng, encoder=self.encoder, device=device
        )

    def _step(self) -> Steps:
        """Take and store one exploring step in each environment."""
        collector = self.collector
        actions = self._explore(collector.rows, collector.masks if collector.masked else None)
        steps = collector.step(actions, self.log, self.steps)
        self.buffer.add(steps)
        return steps

    def _random_actions(self) -> Array:
        """One of the available actions, drawn uniformly."""
        draws = self.rng.uniform(-1, 1, (1, self.actions.size))
        masks = self.collector.masks if self.collector.masked else None
        return greedy(draws, masks) if self.actions.discrete else draws

    def _track_latest(self, step: int) -> None:
        """Keep the normaliser up with a replay buffer, a block of steps at a time."""
        if step % TRACK_EVERY == 0 and self.observations.normalizer is not None:
            latest = np.arange(self.buffer.cursor - TRACK_EVERY, self.buffer.cursor)
            self.observations.track(self.buffer.fields.observations[latest % self.buffer.size])

    def _now(self, schedule: Any) -> float:
        return schedule(self.steps, self.total)

    def learn(
        self,
        steps: int,
        *,
        total: int | None = None,
        callbacks: Iterable[Callback] = (),
        progress: bool | None = None,
    ) -> Self:
        """Take `steps` more steps and return the agent; see `Agent.learn`."""
        with training_mode(self._policy.network):
            return super().learn(steps, total=total, callbacks=callbacks, progress=progress)

    @property
    def has_probabilities(self) -> bool:
        return self.actions.discrete

    def probabilities(self, observations: Any, context: Context) -> Array:
        return self._policy.probabilities(observations, context)

    def act(self, observations: Any, context: Context) -> Array:
        return self._policy.act(observations, context)

    def snapshot(self) -> NetworkPolicy:
        """The policy as it is scored, frozen: greedy, or the mode."""
        return self._frozen(stochastic=False)

    def _frozen(self, *, stochastic: bool) -> NetworkPolicy:
        return replace(self._policy, network=self._policy.network.frozen(), stochastic=stochastic)

    def _settings(self) -> dict[str, Any]:
        # A file holds no code, and it opens on any machine.
        unsaved = ("problem", "seed", "discount", "encoder", "device")
        names = [each.name for each in fields(self) if each.init and each.name not in unsaved]
        return {name: getattr(self, name) for name in names}

    def _state(self) -> dict[str, Any]:
        structure = {name: getattr(self, name) for name in STRUCTURE if hasattr(self, name)}
        return self.state() | {"policy": self._policy.describe(), "structure": structure}

    def _restore(self, state: dict[str, Any]) -> None:
        check_encoder(state["policy"]["custom_encoder"], self.encoder)
        for name in STRUCTURE:
            if (saved := state["structure"].get(name)) != getattr(self, name, None):
                raise FileError(
                    f"This agent was trained with {name}={saved!r}, which loading cannot change."
                )
        # The parts share the generator that they were built with, so it takes the loaded state.
        self.rng = restored(self.collector.rng, self.rng)
        self.restore(state)
        if not self.collector.resumed:
            self.buffer.cut(len(self.collector.rows))
