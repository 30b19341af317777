"""A network as a policy, which can be saved and then loaded without its environment."""

from __future__ import annotations

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from gymnasium import spaces
from torch import nn

from deep.checks import check_module
from deep.parts.distributions import sample_actions, sample_squashed
from deep.parts.networks import ACTIVATIONS, Architecture, Network
from deep.parts.observations import Observations
from deep.parts.recurrent import RecurrentNetwork
from deep.parts.spaces import Actions
from deep.rules import greedy
from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice
from mdp._utils.spaces import build_space, describe_space
from mdp.errors import FileError, PolicyError
from mdp.io.files import FilePath
from mdp.io.kinds import NETWORK_POLICY
from mdp.models.matching import ModelLabels
from mdp.policies.policy import Context, Policy, one_hot
from mdp.training.checkpoints import write_tree


@dataclass(eq=False, repr=False)
class NetworkPolicy(Policy):
    """What `snapshot` and `stochastic_policy` give: a frozen network, with its normaliser.

    It takes the available action with the highest output, or the mean of a continuous action.
    If `stochastic`, it samples instead. Trained on a model, it remembers the labels, and
    which actions were `available`, since its outputs for the others mean nothing.
    """

    network: Network
    actions: Actions
    squashed: bool
    available: Array | None
    stochastic: bool = False
    model_labels: ModelLabels | None = None

    def __post_init__(self) -> None:
        self.action_start = self.actions.start

    @property
    def input_space(self) -> spaces.Space[Any]:
        return self.network.observations.space

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self.actions.space, spaces.Discrete)

    @property
    def _has_joint_probabilities(self) -> bool:
        return self.actions.numbering is not None

    def probabilities(self, observations: Any, context: Context) -> Array:
        if not self.actions.discrete:
            raise PolicyError(f"{self.actions.space} has no table of probabilities: use act.")
        scores = self._outputs(self._network_inputs(observations, context.memory))
        masks = self._masks(observations, context.mask)
        if not self.stochastic:
            return one_hot(greedy(scores, masks), self.actions.size)
        logits = scores if masks is None else np.where(masks, scores, -np.inf)
        weights = np.exp(logits - logits.max(axis=1, keepdims=True), dtype=np.float64)
        return weights / weights.sum(axis=1, keepdims=True)

    def act(self, observations: Any, context: Context) -> Array:
        if not self.stochastic:
            return self.modes(observations, context.mask, context.memory)
        if self.has_probabilities:
            return super().act(observations, context)
        rows = self._network_inputs(observations, context.memory)
        if self.squashed:
            return self.actions.decode(sample_squashed(self.network, rows, context.rng))
        masks = self._masks(observations, context.mask)
        return self.actions.decode(sample_actions(self.network, rows, masks, context.rng))

    def modes(self, observations: Any, masks: Array | None, memory: Any = None) -> Array:
        """The greedy or mean actions for a batch of observations."""
        outputs = self._outputs(self._network_inputs(observations, memory))
        if self.actions.discrete:
            return self.actions.decode(greedy(outputs, self._masks(observations, masks)))
        return self.actions.decode(np.tanh(outputs) if self.squashed else outputs)

    def _network_inputs(self, observations: Any, memory: Any) -> Array:
        """What the network's `predict` reads."""
        return self.network.observations.encode(observations)

    def _outputs(self, rows: Array) -> Array:
        outputs = self.network.predict(rows)
        if np.isnan(outputs).any():
            raise PolicyError("The network gave NaN: an observation or a weight is not finite.")
        return outputs[:, : self.actions.size]

    def _masks(self, observations: Any, given: Array | None) -> Array | None:
        given = None if given is None else self.actions.allowed(given)
        if self.available is None:
            return given
        given = np.ones((1, self.actions.size), bool) if given is None else given
        both = self.available[np.asarray(observations)] & given
        return np.where(both.any(axis=1, keepdims=True), both, given)

    def save(self, path: FilePath) -> None:
        """Write the policy to `path`, from which `deep.load` reads it."""
        write_tree(path, NETWORK_POLICY, self.describe())

    def describe(self) -> dict[str, Any]:
        """The whole policy as arrays and plain data, from which `rebuild` makes it again."""
        observations = self.network.observations
        return {
            "observation_space": describe_space(observations.space),
            "action_space": describe_space(self.actions.space),
            "features": observations.features,
            "observations": observations.state(),
            "architecture": asdict(self.network.architecture),
            "network": self.network.state(),
            "custom_encoder": self.network.has_custom_encoder,
            "encoder": self.network.encoder_form,
            "squashed": self.squashed,
            "available": self.available,
            "stochastic": self.stochastic,
            "names": self.model_labels,
        }

    def __repr__(self) -> str:
        style = "stochastic" if self.stochastic else "deterministic"
        style += ", recurrent" * self.has_memory
        return f"NetworkPolicy({style}, {self.network.weights.numel():,} weights)"


class RecurrentPolicy(NetworkPolicy):
    """A network policy whose memory is that of its LSTM."""

    network: RecurrentNetwork

    def first_memory(self, observations: Any) -> Array:
        rows = self.network.observations.encode(observations)
        return self.network.remember(*self.network.blank(len(rows)), rows)

    def next_memory(self, memory: Array, actions: Any, observations: Any) -> Array:
        rows = self.network.observations.encode(observations)
        previous = self.actions.as_inputs(self.actions.encode(np.asarray(actions)))
        return self.network.remember(memory, previous, rows)

    def _network_inputs(self, observations: Any, memory: Any) -> Array:
        if memory is None:
            raise PolicyError("This network acts on its memory: play it with new_episode().")
        return memory


def rebuild(saved: dict[str, Any], *, encoder: nn.Module | None = None) -> NetworkPolicy:
    """The policy whose description and weights `saved` holds."""
    given = saved.get("encoder") if encoder is None else encoder
    encoder = None if given is None else check_module("encoder", given)
    check_encoder(saved["custom_encoder"], encoder)
    observations = Observations(build_space(saved["observation_space"]), saved["features"])
    if saved["observations"]["normalizer"] is not None:
        observations.normalize()
    observations.restore(saved["observations"])
    architecture = Architecture(**saved["architecture"])
    check_choice("activation", architecture.activation, ACTIVATIONS)
    kind = RecurrentNetwork if architecture.memory else Network
    network = kind(observations, architecture, np.random.default_rng(0), encoder=encoder)
    network.restore(saved["network"])
    actions = Actions(build_space(saved["action_space"]))
    return (RecurrentPolicy if architecture.memory else NetworkPolicy)(
        network,
        actions,
        saved["squashed"],
        saved["available"],
        saved["stochastic"],
        saved.get("names"),
    )


def check_encoder(needed: bool, encoder: nn.Module | None) -> None:
    """A file holds a custom encoder's weights but never its code, which the caller must give."""
    if needed and encoder is None:
        raise FileError(
            "This network has a custom encoder, and a file holds no code. Load it with "
            "encoder= set to a module of the same shape; its weights come from the file."
        )
