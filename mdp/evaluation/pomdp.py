"""Scoring a policy on a POMDP, by reducing it to a policy on an MDP.

For an exact score, the hidden state and a finite memory together are the state of a Markov chain:
the product of the POMDP and a finite-state controller. For a Monte Carlo score, the underlying MDP
is simulated, and the policy is given observations that are drawn from the sensor.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from operator import itemgetter
from typing import Any

import numpy as np
import scipy.sparse as sp
from gymnasium.spaces import Discrete

from mdp._utils.arrays import Array, concatenate_ranges, frozen
from mdp._utils.spaces import Numbering, map_parts, parts_of
from mdp.builders.assemble import assemble
from mdp.evaluation.results import Evaluation
from mdp.models.model import MDP
from mdp.models.pomdp import POMDP
from mdp.models.sensors import Sparse
from mdp.policies.adapter import ActionMap, AdaptedPolicy, Answer, ObservationMap
from mdp.policies.policy import Context, Policy, update_memory
from mdp.policies.pomdp import Controller, POMDPPolicy
from mdp.policies.query import PolicyQuery

# Past this depth, or this many memories or beliefs, a policy's memory is taken to be infinite.
_MAX_DEPTH, _MAX_MEMORIES, _MAX_BELIEFS = 2_000, 100_000, 300
# Past this many matrix entries, with each state counted as several, sampling is cheaper.
_MAX_ENTRIES, _ENTRIES_PER_STATE = 20_000_000, 20


class _ChainTooLarge(Exception):
    """The policy's memory is not one of a moderate number of integers."""


def product_chain(policy: Policy, pomdp: POMDP, horizon: int | None) -> ProductChain | None:
    """The chain of a policy whose memory, if any, is one of finitely many integers; or None."""
    if not (policy.has_probabilities or isinstance(policy, POMDPPolicy)) or policy.uses_step:
        return None
    try:
        return ProductChain(policy, pomdp, horizon)
    except _ChainTooLarge:
        return None


class ProductChain:
    """The Markov chain on (node, hidden state), found by breadth-first search from the start.

    A node is a memory and the action chosen with it, numbered `memory * A + action`. The pair has
    the key `node * S + state`. The chain's first S states, with negative keys, are terminal: an
    episode that ends in hidden state s goes to the s-th.

    Attributes:
        model: The chain, as an MDP with one action.
        hidden_states: The hidden state of each of its states.
    """

    def __init__(self, policy: Policy, pomdp: POMDP, horizon: int | None) -> None:
        self._policy, self._pomdp, self._sensor = policy, pomdp, _stacked_sensor(pomdp)
        self._memory_indices: dict[Any, int] = {}
        self._memories: Any = None
        n = pomdp.n_states
        self._indices = dict.fromkeys(range(-n, 0), 0)
        self._n_entries = 0

        self._starts = np.flatnonzero(pomdp._read_belief(pomdp.start))
        observations, which = np.unique(
            pomdp._initial_observations[self._starts], return_inverse=True
        )
        # The probability of each first node, with a row for each of the possible first states.
        self._first_nodes = self._node_probabilities(None, observations)[which].tocoo()
        self._first_indices, frontier = self._index(
            self._first_nodes.col, self._starts[self._first_nodes.row]
        )

        keys, next_states = [np.arange(n) - n, frontier], pomdp.model.outcomes.next_states()
        transitions: list[tuple[Array, Array, Array]] = []
        max_memories = _MAX_BELIEFS if isinstance(policy, POMDPPolicy) else _MAX_MEMORIES
        known_finite = isinstance(policy, Controller) or not policy.has_memory
        depth = 0
        while frontier.size and (horizon is None or depth <= horizon):
            if not known_finite and (
                depth > _MAX_DEPTH or len(self._memory_indices) > max_memories
            ):
                raise _ChainTooLarge
            frontier = self._expand(frontier, next_states, transitions)
            keys.append(frontier)
            self._n_entries += _ENTRIES_PER_STATE * frontier.size
            depth += 1
        nodes, self.hidden_states = np.divmod(np.concatenate(keys), n)
        columns = map(np.concatenate, zip(*transitions, strict=True))
        self.model = self._assemble(nodes % pomdp.n_actions, *columns)

    def marginalize(self, score: Evaluation) -> Evaluation:
        """`score`, which is of this chain, in terms of the POMDP's hidden states."""
        by_state = _MarginalScore(self, score, self._pomdp.model)
        return replace(score, _details=by_state, _measures=by_state)

    def start_values(self, values: Array) -> Array:
        """The mean of the chain's `values` given each first hidden state; NaN if none is first."""
        means = np.where(self._pomdp.model.terminal, 0.0, np.nan)
        weighted = self._first_nodes.data * values[self._first_indices]
        means[self._starts] = np.bincount(self._first_nodes.row, weighted)
        return frozen(means)

    def _expand(
        self, frontier: Array, next_states: Array, transitions: list[tuple[Array, Array, Array]]
    ) -> Array:
        """Append the newest states' (sources, targets, probabilities), and return the new keys."""
        table = self._pomdp.model.outcomes
        n, n_actions = table.n_states, table.n_actions
        nodes, states = np.divmod(frontier, n)
        rows, outcomes = self._entries_of(table.indptr, states * n_actions + nodes % n_actions)
        sources = len(self._indices) - frontier.size + rows
        probabilities = table.probabilities[outcomes]
        states = next_states[outcomes].astype(np.int64)
        ends = table.successors[outcomes] == n
        transitions.append((sources[ends], states[ends], probabilities[ends]))

        # The other outcomes branch again, on the observation and the policy's next action.
        nodes, states = nodes[rows][~ends], states[~ends]
        sources, probabilities = sources[~ends], probabilities[~ends]
        distinct, which = np.unique(nodes * n + states, return_inverse=True)
        next_nodes = self._next_node_probabilities(*np.divmod(distinct, n))
        rows, entries = self._entries_of(next_nodes.indptr, which)
        targets, new_keys = self._index(next_nodes.indices[entries], states[rows])
        transitions.append((sources[rows], targets, probabilities[rows] * next_nodes.data[entries]))
        return new_keys

    def _entries_of(self, indptr: Array, rows: Array) -> tuple[Array, Array]:
        """For each entry in these rows of a CSR matrix: its position in `rows`, and its index."""
        firsts = indptr[rows].astype(np.int64)
        counts = indptr[rows + 1] - firsts
        self._n_entries += counts.sum()
        if self._n_entries > _MAX_ENTRIES:
            raise _ChainTooLarge
        return np.repeat(np.arange(rows.size), counts), concatenate_ranges(firsts, counts)

    def _next_node_probabilities(self, nodes: Array, states: Array) -> Sparse:
        """The probability of each next node, given a node and the state that its action led to."""
        pomdp, sensor = self._pomdp, self._sensor
        sensor_rows = _sensor_rows(pomdp, nodes % pomdp.n_actions, states)
        rows, entries = self._entries_of(sensor.indptr, sensor_rows)
        keys = nodes[rows] * pomdp.n_observations + sensor.indices[entries]
        distinct, which = np.unique(keys, return_inverse=True)
        observing = sp.csr_array((sensor.data[entries], (rows, which)), (nodes.size, distinct.size))
        if not distinct.size:
            return observing
        return observing @ self._node_probabilities(*np.divmod(distinct, pomdp.n_observations))

    def _node_probabilities(self, previous: Array | None, observations: Array) -> Sparse:
        """The probability of each node given each observation, at the start or after `previous`."""
        policy, pomdp = self._policy, self._pomdp
        inputs = pomdp._env_observations(observations)
        memory, memory_indices = None, np.zeros(observations.size, int)
        if policy.has_memory:
            actions = None
            if previous is not None:
                memory = map_parts(itemgetter(previous // pomdp.n_actions), self._memories)
                actions = Numbering(pomdp.model._action_space).action(previous % pomdp.n_actions)
            memory = update_memory(policy, memory, actions, inputs)
            memory_indices = self._index_memories(memory)
        # For an action of several parts, a POMDPPolicy gives the probability of each combination.
        space = pomdp.model._action_space if policy.has_probabilities else Discrete(pomdp.n_actions)
        rng, mask = np.random.default_rng(0), pomdp._available_actions[observations]
        query = PolicyQuery(policy, inputs, space, rng, mask=mask, memory=memory)
        probabilities = query.probabilities()
        rows, actions = probabilities.nonzero()
        nodes = memory_indices[rows] * pomdp.n_actions + actions
        shape = observations.size, max(len(self._memory_indices), 1) * pomdp.n_actions
        return sp.csr_array((probabilities[rows, actions], (rows, nodes)), shape)

    def _index_memories(self, memory: Any) -> Array:
        """The index of each row of `memory` among the distinct memories, to which it is added."""
        parts, known, n_known = parts_of(memory), self._memory_indices, len(self._memory_indices)
        earlier_parts = parts if self._memories is None else parts_of(self._memories)
        for part, earlier in zip(parts, earlier_parts, strict=False):
            # An exact Bayes filter's beliefs may recur, but a network's hidden state will not.
            may_recur = (
                part.dtype.kind in "biuU"
                or isinstance(self._policy, POMDPPolicy)
                or (part.dtype.kind == "f" and (part == part.round()).all())
            )
            same_form = part.shape[1:] == earlier.shape[1:] and len(parts) == len(earlier_parts)
            if not (may_recur and same_form):
                raise _ChainTooLarge
        columns = (map(tuple, part.reshape(len(part), -1).tolist()) for part in parts)
        keys = zip(*columns, strict=True)
        indices = np.array([known.setdefault(key, len(known)) for key in keys])
        distinct, rows = np.unique(indices, return_index=True)
        new = map_parts(itemgetter(rows[distinct >= n_known]), memory)
        if n_known:
            new = map_parts(lambda *arrays: np.concatenate(arrays), self._memories, new)
        self._memories = new
        return indices

    def _index(self, nodes: Array, states: Array) -> tuple[Array, Array]:
        """The chain's index of each (node, state), and the keys of those that are new."""
        known, n_known = self._indices, len(self._indices)
        keys, which = np.unique(
            nodes.astype(np.int64) * self._pomdp.n_states + states, return_inverse=True
        )
        indices = np.array([known.setdefault(key, len(known)) for key in keys.tolist()], np.int64)
        return indices[which], keys[indices >= n_known]

    def _assemble(
        self, actions: Array, sources: Array, targets: Array, probabilities: Array
    ) -> MDP:
        model, pairs, size = self._pomdp.model, (self.hidden_states, actions), actions.size
        first_nodes = self._first_nodes
        weights = first_nodes.data * model.start[self._starts[first_nodes.row]]
        start = np.bincount(self._first_indices, weights, size)
        start[: model.n_states] = model.start * model.terminal
        # The states beyond a horizon were not expanded, so they are terminal too.
        terminal = np.bincount(sources, minlength=size) == 0
        return assemble(
            sources,
            np.zeros(sources.size, int),
            targets,
            probabilities,
            model.rewards[pairs][sources],
            state_labels=range(size),
            action_labels=range(1),
            measures={name: (x[pairs] * ~terminal)[:, None] for name, x in model.measures.items()},
            discount=model.discount,
            start=start,
            terminal=terminal,
            groups={name: members[self.hidden_states] for name, members in model.groups.items()},
        )


class _MarginalScore:
    """The details and measures of a product chain's score, summed over its nodes."""

    def __init__(self, chain: ProductChain, score: Evaluation, model: MDP) -> None:
        self._chain, self._score, self.model = chain, score, model
        self.values = chain.start_values(score.values)

    @cached_property
    def occupancy(self) -> Array:
        return frozen(np.bincount(self._chain.hidden_states, self._score.occupancy))

    @cached_property
    def columns(self) -> dict[str, Array]:
        columns = self._score._measures.columns
        return {name: self._chain.start_values(totals) for name, totals in columns.items()}

    def __getattr__(self, name: str) -> Any:
        if name not in ("totals", "chances", "visits", "finish_chance"):
            raise AttributeError(name)
        return getattr(self._score, name)


def adapt_to_hidden_states(policy: Policy, pomdp: POMDP, rng: np.random.Generator) -> Policy:
    """Adapt a policy that reads a sensor to `pomdp.model`, by sampling its observations."""
    actions = pomdp.model._action_space
    return AdaptedPolicy(policy, _SampledObservations(pomdp, rng), ActionMap(actions, actions))


class _SampledObservations(ObservationMap):
    """Draws an observation after each transition, and keeps it beside the policy's own memory."""

    has_memory = True

    def __init__(self, pomdp: POMDP, rng: np.random.Generator) -> None:
        super().__init__()
        self._pomdp = pomdp
        self._rng = rng
        self._sensor = _stacked_sensor(pomdp)
        self._cumulative = np.r_[0, self._sensor.data.cumsum()]

    def query(self, answer: Answer, observations: Any, context: Context) -> Array:
        memory = context.memory
        return answer(memory["observations"], replace(context, memory=memory.get("inner")))

    def first_memory(self, inner: Policy, observations: Any) -> Any:
        return _memory(inner, None, None, self._pomdp._initial_observations[observations])

    def next_memory(self, inner: Policy, memory: Any, actions: Any, observations: Any) -> Any:
        rows = _sensor_rows(self._pomdp, actions, observations)
        first, stop = self._sensor.indptr[rows], self._sensor.indptr[rows + 1]
        draws = self._cumulative[first] + self._rng.random(rows.size)
        entries = np.clip(self._cumulative.searchsorted(draws, "right") - 1, first, stop - 1)
        sampled = self._sensor.indices[entries].astype(np.int64)
        return _memory(inner, memory.get("inner"), actions, sampled)


def _memory(inner: Policy, previous: Any, actions: Any, observations: Array) -> dict[str, Any]:
    memory = {"observations": observations}
    if inner.has_memory:
        memory["inner"] = update_memory(inner, previous, actions, observations)
    return memory


def _stacked_sensor(pomdp: POMDP) -> Sparse:
    """The sensor's matrices, one for each action or one for all, stacked vertically."""
    return sp.vstack(pomdp._matrices, "csr")


def _sensor_rows(pomdp: POMDP, actions: Array, states: Array) -> Array:
    """The row of the stacked sensor for each action and the state that it led to."""
    return actions % len(pomdp._matrices) * pomdp.n_states + states
