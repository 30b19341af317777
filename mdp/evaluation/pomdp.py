"""Exact scores on a POMDP: with a finite memory, state and memory together are a Markov chain."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
from gymnasium.spaces import Discrete

from mdp._utils.arrays import Array, concatenate_ranges, frozen
from mdp._utils.spaces import Numbering, map_parts, parts_of
from mdp.builders.assemble import assemble
from mdp.evaluation.results import Evaluation
from mdp.evaluation.sensing import sensor_rows, stacked
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.models.sensors import Sparse
from mdp.policies.policy import Policy, update_memory
from mdp.policies.pomdp import Controller, POMDPPolicy
from mdp.policies.query import PolicyQuery

# Past these, a memory is taken not to be finite, or its chain to cost more than sampling.
_MOST_ENTRIES, _MOST_STEPS, _MOST_MEMORIES, _MOST_BELIEFS = 20_000_000, 2_000, 100_000, 300


class _TooLargeError(Exception):
    """The policy's memory is not a few whole numbers."""


def as_chain(policy: Policy, pomdp: POMDP, horizon: int | None) -> JointChain | None:
    """The chain of a policy whose memory, if any, is one of finitely many whole numbers."""
    if not (policy.has_probabilities or isinstance(policy, POMDPPolicy)) or policy.uses_step:
        return None
    try:
        return JointChain(policy, pomdp, horizon)
    except _TooLargeError:
        return None


class JointChain:
    """The Markov chain on (state, node), where a node is a memory and the action chosen with it.

    Attributes:
        model: The chain as an MDP with one action. Its first S states are where episodes end.
    """

    def __init__(self, policy: Policy, pomdp: POMDP, horizon: int | None) -> None:
        self._policy, self._pomdp, self._sensor = policy, pomdp, stacked(pomdp)
        self._known: dict[Any, int] = {}
        self._memories: Any = None
        model, n = pomdp.model, pomdp.n_states
        stored, self._numbers = model.outcomes, dict.fromkeys(range(-n, 0), 0)
        self._begins = np.flatnonzero(pomdp._read_belief(pomdp.start))
        firsts, which = np.unique(pomdp._initial_observations[self._begins], return_inverse=True)
        self._firsts = self._nodes_after(None, firsts)[which].tocoo()
        self._entries, frontier = self._number(self._firsts.col, self._begins[self._firsts.row])
        keys, landings, self._size = [np.arange(n) - n, frontier], stored.next_states(), 0
        steps: list[tuple[Array, Array, Array]] = []  # In turn, those that end and that go on.
        most = _MOST_BELIEFS if isinstance(policy, POMDPPolicy) else _MOST_MEMORIES
        finite = isinstance(policy, Controller) or not policy.has_memory
        while frontier.size and (horizon is None or len(steps) <= 2 * horizon):
            if not finite and (len(steps) > 2 * _MOST_STEPS or len(self._known) > most):
                raise _TooLargeError
            nodes, states = np.divmod(frontier, n)
            pairs = states * model.n_actions + nodes % model.n_actions
            rows, outcomes = self._expand(stored.indptr, pairs)
            sources = len(self._numbers) - frontier.size + rows
            ends = stored.successors[outcomes] == n
            chances, landed = stored.probabilities[outcomes], landings[outcomes].astype(np.int64)
            steps.append((sources[ends], landed[ends], chances[ends]))
            arrivals, which = np.unique((nodes[rows] * n + landed)[~ends], return_inverse=True)
            following = self._following(*np.divmod(arrivals, n))
            rows, entries = self._expand(following.indptr, which)
            targets, frontier = self._number(following.indices[entries], landed[~ends][rows])
            steps.append(
                (sources[~ends][rows], targets, chances[~ends][rows] * following.data[entries])
            )
            keys.append(frontier)
            self._size += 20 * frontier.size  # A state of the chain costs as much as many entries.
        self.model = self._assemble(
            np.concatenate(keys), *map(np.concatenate, zip(*steps, strict=True))
        )

    def seen_by_state(self, score: Evaluation) -> Evaluation:
        """`score`, which is of this chain, in terms of the POMDP's states."""
        view = _ByState(self, score, self._pomdp.model)
        return replace(score, _details=view, _accounts=view)

    def from_each_state(self, values: Array) -> Array:
        """What an episode that begins in each state totals; NaN where none does."""
        totals = np.where(self._pomdp.model.terminal, 0.0, np.nan)
        totals[self._begins] = np.bincount(
            self._firsts.row, self._firsts.data * values[self._entries]
        )
        return frozen(totals)

    def _expand(self, indptr: Array, rows: Array) -> tuple[Array, Array]:
        """For each entry of these rows of a sparse matrix: which of them it is in, and where."""
        firsts = indptr[rows].astype(np.int64)
        counts = indptr[rows + 1] - firsts
        self._size += counts.sum()
        if self._size > _MOST_ENTRIES:
            raise _TooLargeError
        return np.repeat(np.arange(rows.size), counts), concatenate_ranges(firsts, counts)

    def _following(self, nodes: Array, states: Array) -> Sparse:
        """The chance of each next node, for each node and the state that its action led to."""
        import scipy.sparse as sp

        pomdp, sensor = self._pomdp, self._sensor
        rows, entries = self._expand(
            sensor.indptr, sensor_rows(pomdp, nodes % pomdp.n_actions, states)
        )
        keys = nodes[rows] * pomdp.n_observations + sensor.indices[entries]
        distinct, which = np.unique(keys, return_inverse=True)
        seeing = sp.csr_array((sensor.data[entries], (rows, which)), (nodes.size, distinct.size))
        if not distinct.size:
            return seeing
        return seeing @ self._nodes_after(*np.divmod(distinct, pomdp.n_observations))

    def _nodes_after(self, nodes: Array | None, seen: Array) -> Sparse:
        """The chance of each node on seeing each observation: at the start, or after `nodes`."""
        import scipy.sparse as sp

        policy, pomdp, memory, numbers = self._policy, self._pomdp, None, np.zeros(seen.size, int)
        if policy.has_memory:
            actions = None
            if nodes is not None:
                memory = map_parts(itemgetter(nodes // pomdp.n_actions), self._memories)
                actions = Numbering(pomdp.model._action_space).action(nodes % pomdp.n_actions)
            memory = update_memory(policy, memory, actions, pomdp._env_observations(seen))
            numbers = self._remember(memory)
        # Where an action has several parts, a POMDPPolicy gives the chance of each combination.
        space = pomdp.model._action_space if policy.has_probabilities else Discrete(pomdp.n_actions)
        rng, mask = np.random.default_rng(0), pomdp._available_actions[seen]
        asked = PolicyQuery(
            policy, pomdp._env_observations(seen), space, rng, mask=mask, memory=memory
        )
        chances = asked.probabilities()
        rows, actions = chances.nonzero()
        where = rows, numbers[rows] * pomdp.n_actions + actions
        width = max(len(self._known), 1) * pomdp.n_actions
        return sp.csr_array((chances[rows, actions], where), (seen.size, width))

    def _remember(self, memory: Any) -> Array:
        """A number for each row of `memory`, the same for equal rows."""
        parts, known, count = parts_of(memory), self._known, len(self._known)
        older = parts if self._memories is None else parts_of(self._memories)
        for part, other in zip(parts, older, strict=False):
            # Our own beliefs may recur exactly, where a network's memory will not.
            whole = part.dtype.kind in "biuU" or isinstance(self._policy, POMDPPolicy)
            whole = whole or (part.dtype.kind == "f" and (part == part.round()).all())
            if not whole or part.shape[1:] != other.shape[1:] or len(parts) != len(older):
                raise _TooLargeError
        columns = (map(tuple, part.reshape(len(part), -1).tolist()) for part in parts)
        numbers = np.array(
            [known.setdefault(key, len(known)) for key in zip(*columns, strict=True)]
        )
        distinct, rows = np.unique(numbers, return_index=True)
        new = map_parts(itemgetter(rows[distinct >= count]), memory)
        self._memories = (
            map_parts(lambda *x: np.concatenate(x), self._memories, new) if count else new
        )
        return numbers

    def _number(self, nodes: Array, states: Array) -> tuple[Array, Array]:
        """The chain's number for each node and state, and the keys of those that are new."""
        known, count = self._numbers, len(self._numbers)
        keys, which = np.unique(
            nodes.astype(np.int64) * self._pomdp.n_states + states, return_inverse=True
        )
        numbers = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
        return numbers[which], keys[numbers >= count]

    def _assemble(self, keys: Array, sources: Array, targets: Array, chances: Array) -> MDP:
        model, (nodes, self.states) = self._pomdp.model, np.divmod(keys, self._pomdp.n_states)
        pairs = self.states, nodes % model.n_actions
        start = np.bincount(
            self._entries,
            self._firsts.data * model.start[self._begins[self._firsts.row]],
            keys.size,
        )
        start[: model.n_states] = model.start * model.terminal
        ended = np.bincount(sources, minlength=keys.size) == 0
        return assemble(
            sources,
            np.zeros(sources.size, int),
            targets,
            chances,
            model.rewards[pairs][sources],
            state_labels=range(keys.size),
            action_labels=range(1),
            measures={name: (x[pairs] * ~ended)[:, None] for name, x in model.measures.items()},
            discount=model.discount,
            start=start,
            terminal=ended,
            groups={name: members[self.states] for name, members in model.groups.items()},
        )


class _ByState:
    """The details and accounts of a chain's score, added up over its nodes."""

    def __init__(self, chain: JointChain, score: Evaluation, model: MDP) -> None:
        self._chain, self._score, self.model = chain, score, model
        self.values = chain.from_each_state(score.values)

    @cached_property
    def occupancy(self) -> Array:
        return frozen(np.bincount(self._chain.states, self._score.occupancy))

    @cached_property
    def columns(self) -> dict[str, Array]:
        columns = self._score._accounts.columns
        return {name: self._chain.from_each_state(x) for name, x in columns.items()}

    def __getattr__(self, name: str) -> Any:
        if name not in ("totals", "chances", "visits", "finish_chance"):
            raise AttributeError(name)
        return getattr(self._score, name)
