"""Policies for a POMDP: their base class, memoryless policies and finite-state controllers."""

from __future__ import annotations

import copy
from collections.abc import Hashable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from gymnasium import Space, spaces

from mdp._utils.arrays import Array, frozen
from mdp._utils.spaces import batch_row
from mdp.builders.assemble import assemble
from mdp.errors import ModelError, PolicyError
from mdp.models.labels import Labels
from mdp.models.matching import are_indices, match_policy_labels
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP, label_or_index
from mdp.models.sensors import entered_by
from mdp.policies.adapter import ActionMap
from mdp.policies.policy import Context, Policy, one_hot, sample

if TYPE_CHECKING:
    import pandas as pd

_MAX_NODES_PRINTED = 12


class POMDPPolicy(Policy):
    """A policy that is defined on the observation indices and action indices of `pomdp`.

    Like any policy, it takes the env's observations and returns the env's actions. A subclass
    defines `_action_probabilities`, and converts with `_observation_indices` and `_action_indices`
    to update its memory. The index O stands for the empty observation before the first action.
    """

    def __init__(self, pomdp: POMDP) -> None:
        self.pomdp = pomdp
        self._act_in(pomdp, np.arange(pomdp.n_observations), None)

    def _action_probabilities(self, observations: Array, memory: Any) -> Array:
        """Return the (n, A) probabilities of `pomdp`'s actions, given observation indices."""
        raise NotImplementedError

    @property
    def input_space(self) -> Space[Any]:
        return self._target._observation_space

    @property
    def has_probabilities(self) -> bool:
        return isinstance(self._action_map.outer.space, spaces.Discrete)

    def probabilities(self, observations: Any, context: Context) -> Array:
        own = self._action_probabilities(self._observation_indices(observations), context.memory)
        return self._action_map.outer_probabilities(own)

    def act(self, observations: Any, context: Context) -> Array:
        indices = sample(self.probabilities(observations, context), context.rng)
        return self._action_map.outer.action(indices)

    def _observation_indices(self, observations: Any) -> Array:
        """Convert a batch of the env's observations to `pomdp`'s observation indices."""
        if self._rows is None:
            indices = self.pomdp._observation_indices(observations)
        else:
            indices = self._rows[self._target._observation_indices(observations)]
        if (indices < 0).any():
            raise PolicyError(
                f"this policy does not know the observation "
                f"{batch_row(observations, int(indices.argmin()))!r:.160}. It takes the "
                f"observations of its POMDP's env: {self.input_space}"
            )
        return indices

    def _action_indices(self, actions: Any) -> Array:
        """Convert a batch of the env's actions to `pomdp`'s action indices."""
        return self._action_map.to_inner(actions)

    def _for_pomdp(self, target: POMDP) -> Self:
        """Return a copy that acts in `target`, whose labels may be in another order."""
        own = self.pomdp
        if own._observes_start != target._observes_start:
            raise PolicyError(
                "this policy is for another POMDP: only one of the two gives an observation "
                "before the first action"
            )
        rows = None  # Observations such as images have no labels, and are looked up by value.
        if isinstance(own._observation_space, spaces.Discrete):
            rows = _match(own.observation_labels, target.observation_labels)
        matched = copy.copy(self)
        matched._act_in(target, rows, _match(own.model.action_labels, target.model.action_labels))
        return matched

    def _act_in(self, target: POMDP, rows: Array | None, columns: Array | None) -> None:
        """`rows` and `columns` hold the own index of each observation and action of `target`."""
        self._target = target
        # The empty observation keeps its meaning, and the index -1 of an unknown one stays -1.
        self._rows = None if rows is None else np.r_[rows, self.pomdp.n_observations, -1]
        labels = self.pomdp.model.action_labels, target.model.action_labels
        own_space = spaces.Discrete(self.pomdp.n_actions)
        self._action_map = ActionMap(own_space, target.model._action_space, columns, labels)
        self.action_start = self._action_map.outer_start


def _match(own: Labels, target: Labels) -> Array:
    """Return the position among a policy's own labels of each of `target`, or -1 if it has none."""
    other_pomdp = PolicyError(
        f"this policy is for another POMDP: its {own.kind}s are {own}, and this one's are {target}"
    )
    if len(own) != len(target) and are_indices(own) and are_indices(target):
        raise other_pomdp
    try:
        positions = match_policy_labels(own, target)
    except PolicyError:
        raise other_pomdp from None
    return np.arange(len(own)) if positions is None else positions


class MemorylessPolicy(POMDPPolicy):
    """A policy that depends only on the latest observation, as (O + 1, A) action probabilities."""

    def __init__(self, pomdp: POMDP, table: Array) -> None:
        super().__init__(pomdp)
        self.table = table

    def _action_probabilities(self, observations: Array, memory: Any) -> Array:
        return self.table[observations]


def observations_as_states(pomdp: POMDP) -> MDP:
    """Return a placeholder MDP with a state for each observation, and None for the empty one.

    A memoryless policy for the POMDP is a policy for this model, so the code that reads and matches
    an MDP's policies also serves for a POMDP. Only the labels and available actions mean anything.
    An observation that cannot occur during an episode is terminal, so a policy may leave it out.
    """
    occurs = np.zeros(pomdp.n_observations + 1, bool)
    occurs[pomdp._initial_observations[pomdp._read_belief(pomdp.start) > 0]] = True
    for action, entered in enumerate(entered_by(pomdp.model)):
        occurs[:-1] |= entered @ pomdp._matrix(action) > 0
    observations, actions = np.nonzero(pomdp._available_actions & occurs[:, None])
    return assemble(
        states=observations,
        actions=actions,
        next_states=observations,
        probabilities=np.ones(observations.size),
        rewards=np.zeros(observations.size),
        state_labels=[*pomdp.observation_labels, None],
        action_labels=pomdp.model.action_labels,
        discount=0.0,
        terminal=~occurs,
    )


class Controller(POMDPPolicy):
    """A finite-state controller: each node takes one action, and an observation selects the next.

    `evaluate` scores it exactly. Its memory is the index of its current node.

    Args:
        nodes: A dict from a node's name to `(action, next)`. `next` is a node, or a dict of
            observation to node. After an observation that is left out, the node stays the same.
        start: The first node, by default the first one listed. If the POMDP gives an observation
            before the first action, it may be a dict of observation to node.

    Attributes:
        nodes: The nodes' names.
        actions: The index of each node's action.
    """

    def __init__(self, pomdp: POMDP, nodes: Mapping[Hashable, Any], *, start: Any = None) -> None:
        if not isinstance(pomdp, POMDP) or not isinstance(nodes, Mapping) or not nodes:
            raise TypeError("a Controller takes a POMDP, and a dict of node to (action, next)")
        names = Labels(nodes, "node")

        def read_edges(successors: Any, n_observations: int) -> list[tuple[int, int]]:
            """Return (observation, node) indices, from one node or a dict of nodes."""
            if not isinstance(successors, Mapping):
                return [(index, names.index(successors)) for index in range(n_observations)]
            return [
                (pomdp._observation_index(observation), names.index(node))
                for observation, node in successors.items()
            ]

        actions, edges = [], []
        starts = np.full(pomdp.n_observations + 1, -1)
        where = "start"
        try:
            for observation, node in read_edges(names[0] if start is None else start, starts.size):
                starts[observation] = node
            for node, (name, entry) in enumerate(nodes.items()):
                where = f"node {name!r}"
                if not isinstance(entry, tuple | list) or len(entry) != 2:
                    raise ModelError(f"give (action, next), not {entry!r:.80}")
                actions.append(label_or_index(pomdp.model.action_labels, entry[0]))
                edges += [(node, *edge) for edge in read_edges(entry[1], pomdp.n_observations)]
            if (starts[:-1] >= 0).any() and starts[-1] < 0 and not pomdp._observes_start:
                where = "start"
                raise ModelError("with a sensor nothing is seen before the first action")
        except ModelError as error:
            raise PolicyError(f"in {where}, {error}") from None
        self._build(pomdp, names, np.array(actions), np.array(edges, int).reshape(-1, 3), starts)

    @classmethod
    def _of(cls, *arrays: Any, falls_back: bool) -> Controller:
        """Build a controller from the arguments of `_build`.

        With `falls_back`, a node whose action is unavailable takes the first available action.
        """
        controller = cls.__new__(cls)
        controller._build(*arrays)
        controller._falls_back = falls_back
        return controller

    def _build(
        self, pomdp: POMDP, nodes: Labels, actions: Array, edges: Array, starts: Array
    ) -> None:
        """`edges` has rows (node, observation, next node). `starts` is indexed by observation."""
        super().__init__(pomdp)
        self.nodes = nodes
        self.actions = frozen(actions, np.int64)
        self._falls_back = False
        self._starts = starts
        # Edges are sorted for binary search, and a sentinel keeps every search within bounds.
        keys = edges[:, 0] * starts.size + edges[:, 1]
        self._moves = edges[keys.argsort()]
        self._keys = np.append(np.sort(keys), np.iinfo(np.int64).max)
        self._next_nodes = np.append(self._moves[:, 2], 0)

    def first_memory(self, observations: Any) -> Array:
        nodes = self._starts[self._observation_indices(observations)]
        if (nodes < 0).any():
            raise PolicyError(
                "this controller has no node for an episode that begins with "
                f"{batch_row(observations, int(nodes.argmin()))!r:.160}. A planned controller "
                "covers only its model's start states: with from_simulator, those of its seeds"
            )
        return nodes

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Array:
        keys = memory * self._starts.size + self._observation_indices(observations)
        found = self._keys.searchsorted(keys)
        return np.where(self._keys[found] == keys, self._next_nodes[found], memory)

    def _action_probabilities(self, observations: Array, memory: Any) -> Array:
        actions, available = self.actions[memory], self.pomdp._available_actions
        if self._falls_back:
            first_available = available[observations].argmax(axis=1)
            actions = np.where(available[observations, actions], actions, first_available)
        return one_hot(actions, self.pomdp.n_actions)

    def to_frame(self) -> pd.DataFrame:
        """A row for each node and each observation that has an edge from it."""
        from mdp.io.policies import controller_frame

        return controller_frame(self, None)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as an .npz archive with its POMDP, or as a table, for `load_policy` to read."""
        from mdp.io.policies import save_controller

        save_controller(self, path)

    def __repr__(self) -> str:
        pomdp, names = self.pomdp, self.nodes
        lines = [f"Controller({len(names):,} nodes)"]
        if max(len(names), pomdp.n_observations) > _MAX_NODES_PRINTED:
            return lines[0]
        labels = [*pomdp.observation_labels, None]
        if pomdp._observes_start and len(set(self._starts[:-1].tolist())) > 1:
            starts = {labels[i]: names[n] for i, n in enumerate(self._starts[:-1]) if n >= 0}
            lines.append(f"start: {starts}")
        else:
            lines.append(f"start: {names[self._starts.max()]!r}")
        for node, action in enumerate(self.actions):
            edges = {labels[i]: names[n] for _, i, n in self._moves[self._moves[:, 0] == node]}
            lines.append(f"{names[node]!r}: {pomdp.model.action_labels[action]!r}, then {edges}")
        return "\n".join(lines)
