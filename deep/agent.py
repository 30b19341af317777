"""What every deep agent has: environments, a buffer, a network that is its policy, and files."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import fields, replace
from functools import cache, partial
from typing import Any, ClassVar, cast

import scipy.linalg  # noqa: F401  (its BLAS, which kernels call, must be loaded to be limited)
import torch
from threadpoolctl import ThreadpoolController
from torch import nn

from deep.additions import NO_BONUS, Additions
from deep.checks import check_module, check_schedule, check_sizes
from deep.collectors import open_collector
from deep.parts.buffers import Buffer
from deep.parts.modules import to_module
from deep.parts.networks import ACTIVATIONS, Architecture, Network
from deep.parts.patches import describe_encoder
from deep.parts.recurrent import RecurrentNetwork
from deep.parts.state import capture, restore
from deep.parts.streams import Streams
from deep.policies import NetworkPolicy, RecurrentPolicy, check_encoder
from deep.renumbering import renumber
from deep.seeds import SeedBatch, largest_batch
from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_device, check_flag, check_fraction, check_positive
from mdp._utils.seeding import Seed
from mdp.envs.problem import ProblemLike
from mdp.errors import FileError
from mdp.policies.policy import Context
from mdp.training.agent import Agent
from mdp.training.hyperparameters import ByKind, by_kind, declared_settings, setting, settings
from mdp.training.schedules import Schedule, ScheduleLike

# Below this many weights, handing work to a second thread costs more than it saves.
SMALL_NETWORK = 100_000
# Settings that are fixed in an agent, but that a checkpoint's arrays do not depend on.
_FREE_ON_LOADING = ("max_gradient_norm", "buffer_size", "rollout_steps", "workers")
_thread_pools = cache(ThreadpoolController)  # Finding them takes milliseconds.


@contextmanager
def training_mode(network: Network) -> Iterator[None]:
    """Turn gradients on, and use one thread if `network` is small. Then leave torch as it was."""
    threads = torch.get_num_threads()
    small = network.encoder is None and len(network.weights) < SMALL_NETWORK
    torch.set_num_threads(1 if small else threads)
    try:
        with (
            torch.enable_grad(),
            _thread_pools().limit(limits=torch.get_num_threads(), user_api="blas"),
        ):
            yield
    finally:
        torch.set_num_threads(threads)


@settings
class DeepAgent(Agent):
    """The settings and parts that all deep agents share. Each has its own `_train`.

    An agent's arrays and tensors have no axis for seeds. When `compare` trains several seeds at
    once, they all gain a leading one (see `deep.seeds`), so code counts its axes from the end.
    """

    problem: ProblemLike = setting(kw_only=False, fixed=True, stored=False)
    seed: Seed = setting(None, fixed=True, stored=False)
    discount: float = setting(None, check_fraction)  # None: the problem's own.
    #: Use the paper's algorithm, with none of our additions. Any setting that is given still holds.
    plain: bool = setting(False, check_flag, fixed=True)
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
    device: str = setting(
        "cpu",
        partial(check_device, count_gpus=lambda: torch.cuda.device_count()),
        fixed=True,
        stored=False,
    )

    additions = cast(Additions, None)  # DQN and the on-policy agents hold them.
    action_kinds: ClassVar[tuple[str, ...]] = ("discrete", "bounded", "unbounded")
    squashed: ClassVar[bool] = False
    batches_seeds: ClassVar[bool] = False
    steps_in_python: ClassVar[bool] = False  # As it must to ask a teacher, which reads the envs.
    saved: ClassVar[tuple[str, ...]] = ("streams", "observations", "buffer", "collector")
    _plain: ClassVar[dict[str, Any]] = {"normalize": False, "scale_rewards": False}

    def __post_init__(self) -> None:
        Agent.__init__(self, self.problem, seed=self.seed, discount=self.discount)
        self.streams = Streams(self.rng)
        streams = None if self.steps_in_python else self.streams
        self.collector = open_collector(self._resolved, *self._env_copies(), self.rng, streams)
        self.observations, self.actions = self.collector.observations, self.collector.actions
        self.model, self.action_start = self.collector.model, self.actions.start
        self._check_actions()
        unset = {name: value for name, value in vars(self).items() if isinstance(value, ByKind)}
        for name, value in {name: self._default(name, unset[name]) for name in unset}.items():
            setattr(self, name, value)
        self.buffer: Buffer
        if self.normalize:
            self.observations.normalize()
        model = self.model
        available = model.available if model and self.collector.masks is not None else None
        network = self._build()
        self._policy = (RecurrentPolicy if network.architecture.memory else NetworkPolicy)(
            network, self.actions, self.squashed, available, model_labels=self.model_labels
        )
        if self.additions:
            self.additions.prepare(self)
        self.collector.pause()

    def _default(self, name: str, by_kind: ByKind) -> Any:
        """The value of a setting that was left out, and whose default depends on the problem."""
        if name == "count_bonus" and not self.actions.discrete:
            return NO_BONUS
        if name == "restarts" and self._resolved.is_team:
            return False
        return getattr(by_kind, self.observations.kind)

    def _changed(self, *names: str) -> bool:
        """Whether any of these settings was given a value other than its default."""
        for field in fields(self):
            if field.name in names and not isinstance(value := getattr(self, field.name), ByKind):
                default, check = field.default, declared_settings(type(self))[field.name].check
                if isinstance(default, ByKind):
                    default = self._default(field.name, default)
                if check is not None and value != check(field.name, default):
                    return True
        return False

    def _build(self) -> Network:
        """Make the networks, optimisers and `buffer`. Return the network that chooses actions."""
        raise NotImplementedError

    def _env_copies(self) -> tuple[int, int]:
        """How many environments to step, and in how many processes."""
        return 1, 1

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

    def _now(self, schedule: Any, step: int | None = None) -> float:
        """A schedule's value at the current step, or at a given one."""
        return schedule(self.steps if step is None else step, self.total)

    def _report(self, **statistics: Any) -> None:
        """Put tensors or arrays, with a number for each seed, in `diagnostics`."""
        self.diagnostics |= {name: value.tolist() for name, value in statistics.items()}

    @contextmanager
    def _training_context(self) -> Iterator[None]:
        if self.additions:
            self.additions.prepare(self)
        with training_mode(self._policy.network), self.collector.in_use(self.buffer):
            yield

    def _additions(self) -> list[str]:
        on = self.additions.in_use(self) if self.additions else {}
        on |= {
            "normalize": self.observations.normalizer is not None,
            "scale_rewards": self.scale_rewards,
            "action masks": self.collector.masks is not None,
        }
        return [name for name in on if on[name]]

    @staticmethod
    def _largest_batch(build: Callable[[int], DeepAgent], steps: int) -> int:
        return largest_batch(build, steps)

    @staticmethod
    def _batch_of(agents: Sequence[DeepAgent]) -> SeedBatch:
        return SeedBatch(agents)

    @property
    def visits(self) -> Array:
        """How often each action has been taken in each state, for discrete observations."""
        if not (self.additions and self.additions.exact and self.actions.discrete):
            raise AttributeError("visits are counted only for indices and discrete actions")
        return self.additions.visits.copy()

    def to_module(self) -> nn.Sequential:
        """A copy of the network that chooses actions, as ordinary torch layers on the CPU.

        It takes a batch of observations: int64 indices from 0, or flat float32 vectors, which it
        standardises as the agent does. It gives Q values in the units of the rewards, logits, or
        continuous actions on a scale of -1 to 1. It knows nothing of action masks.
        """
        module = to_module(self._policy.network, self.actions.size, self._output_unit())
        return module.append(nn.Tanh()) if self.squashed else module

    def _output_unit(self) -> float:
        """For a Q-network, the reward that an output of 1 stands for."""
        return 1.0

    @property
    def has_probabilities(self) -> bool:
        return self._policy.has_probabilities

    @property
    def _has_joint_probabilities(self) -> bool:
        return self._policy._has_joint_probabilities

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
        state = capture(self, self.saved) | {"policy": self._policy.describe()}
        additions = self.additions.state() if self.additions else {}
        return state | additions | {"structure": structure}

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
        if hasattr(self.collector, "rng"):
            self.collector.rng = self.rng
        restore(self, self.saved, state)
        if self.additions:
            self.additions.restore(state)
        if not self.collector.resumed:
            self.buffer.truncate(len(self.collector.rows))
