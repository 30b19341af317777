"""A finite controller: a policy whose memory is one of a few nodes."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from os import PathLike
from typing import TYPE_CHECKING, Any

import numpy as np

from mdp._utils.arrays import Array, frozen
from mdp._utils.spaces import batch_row
from mdp.errors import ModelError, PolicyError
from mdp.models.labels import Labels
from mdp.models.pomdp import POMDP, label_or_index
from mdp.policies.policy import one_hot
from mdp.policies.pomdp_policies import Observer

if TYPE_CHECKING:
    import pandas as pd

_NODES_PRINTED = 12


class Controller(Observer):
    """Each node takes one action, and the observation that follows says which node is next.

    `evaluate` scores it exactly. Its memory is the index of its node.

    Args:
        nodes: A dict from a node's name to `(action, next)`. `next` is a node, or a dict of
            observation to node; an observation that is left out keeps the node.
        start: The first node, which is by default the first listed. Where the POMDP shows
            something before the first action, it may be a dict of observation to node.

    Attributes:
        nodes: The nodes' names.
        actions: The index of each node's action.
    """

    def __init__(self, pomdp: POMDP, nodes: Mapping[Hashable, Any], *, start: Any = None) -> None:
        if not isinstance(pomdp, POMDP) or not isinstance(nodes, Mapping) or not nodes:
            raise TypeError("a Controller takes a POMDP, and a dict of node to (action, next)")
        names, actions, moves = Labels(nodes, "node"), [], []

        def read(following: Any, count: int) -> list[tuple[int, int]]:
            if not isinstance(following, Mapping):
                return [(seen, names.index(following)) for seen in range(count)]
            return [
                (pomdp._observation_index(seen), names.index(node))
                for seen, node in following.items()
            ]

        starts, where = np.full(pomdp.n_observations + 1, -1), "start"
        try:
            for seen, node in read(names[0] if start is None else start, starts.size):
                starts[seen] = node
            for number, (name, entry) in enumerate(nodes.items()):
                where = f"node {name!r}"
                if not isinstance(entry, tuple | list) or len(entry) != 2:
                    raise ModelError(f"give (action, next), not {entry!r:.80}")
                actions.append(label_or_index(pomdp.model.action_labels, entry[0]))
                moves += [(number, *move) for move in read(entry[1], pomdp.n_observations)]
            if (starts[:-1] >= 0).any() and starts[-1] < 0 and not pomdp._observes_start:
                where = "start"
                raise ModelError("with a sensor nothing is seen before the first action")
        except ModelError as error:
            raise PolicyError(f"in {where}, {error}") from None
        self._build(pomdp, names, np.array(actions), np.array(moves, int).reshape(-1, 3), starts)

    @classmethod
    def _of(cls, *parts: Any, falls_back: bool) -> Controller:
        """From the arguments of `_build`.

        If it `falls_back`, a node whose action is not available takes the first that is.
        """
        made = cls.__new__(cls)
        made._build(*parts)
        made._falls_back = falls_back
        return made

    def _build(
        self, pomdp: POMDP, nodes: Labels, actions: Array, moves: Array, starts: Array
    ) -> None:
        """`moves` has rows of (node, observation, next node). `starts` goes by observation."""
        super().__init__(pomdp)
        self.nodes, self.actions, self._falls_back = nodes, frozen(actions, np.int64), False
        keys = moves[:, 0] * starts.size + moves[:, 1]
        self._moves, self._starts = moves[keys.argsort()], starts
        self._keys = np.append(np.sort(keys), np.iinfo(np.int64).max)
        self._targets = np.append(self._moves[:, 2], 0)

    def first_memory(self, observations: Any) -> Array:
        seen = self._seen(observations)
        if ((nodes := self._starts[seen]) < 0).any():
            raise PolicyError(
                "this controller has no node for an episode that begins with "
                f"{batch_row(observations, int(nodes.argmin()))!r:.160}. A planned one knows "
                "only its model's starts: with from_simulator, those of its seeds"
            )
        return nodes

    def next_memory(self, memory: Any, actions: Any, observations: Any) -> Array:
        keys = memory * self._starts.size + self._seen(observations)
        found = self._keys.searchsorted(keys)
        return np.where(self._keys[found] == keys, self._targets[found], memory)

    def _chances(self, seen: Array, memory: Any) -> Array:
        actions, offered = self.actions[memory], self.pomdp._available_actions
        if self._falls_back:
            actions = np.where(offered[seen, actions], actions, offered[seen].argmax(axis=1))
        return one_hot(actions, self.pomdp.n_actions)

    def to_frame(self) -> pd.DataFrame:
        """A row for each node and each observation that leads on from it."""
        from mdp.io.policies import controller_frame

        return controller_frame(self, None)

    def save(self, path: str | PathLike[str]) -> None:
        """Write it as an .npz archive with its POMDP, or as a table, for `load_policy` to read."""
        from mdp.io.policies import save_controller

        save_controller(self, path)

    def __repr__(self) -> str:
        lines = [f"Controller({len(self.nodes):,} nodes)"]
        if len(self.nodes) > _NODES_PRINTED or self.pomdp.n_observations > _NODES_PRINTED:
            return lines[0]
        seen, names = [*self.pomdp.observation_labels, None], self.nodes
        if self.pomdp._observes_start and len(set(self._starts[:-1].tolist())) > 1:
            firsts = {seen[x]: names[node] for x, node in enumerate(self._starts[:-1]) if node >= 0}
            lines.append(f"start: {firsts}")
        else:
            lines.append(f"start: {names[self._starts.max()]!r}")
        for number, action in enumerate(self.actions):
            moves = {seen[x]: names[y] for _, x, y in self._moves[self._moves[:, 0] == number]}
            lines.append(
                f"{names[number]!r}: {self.pomdp.model.action_labels[action]!r}, then {moves}"
            )
        return "\n".join(lines)
