"""UCT (Kocsis and Szepesvari, 2006): Monte Carlo tree search with a bandit at every node."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count, check_number, require_memory
from mdp._utils.kernels import inner_kernel, kernel, signed
from mdp.models.sampling import Sampler, draw_outcome
from mdp.training.hyperparameters import setting, settings
from planners.search.online import Decision, OnlineSearch
from planners.search.simulators import ModelSimulator

_STEPS_A_CALL = 1_000_000
_BYTES_A_BATCH = 2**26


@settings
class UCT(OnlineSearch):
    """Simulate from the state, growing a tree by one node each time, and take the best action.

    In the tree the action maximises `Q(s, a) + c * sqrt(ln N(s) / N(s, a))`; beyond it, actions are
    uniformly random. A node is a state at a depth, so paths that meet share their statistics. As
    `simulations` grows, the choice approaches one that is optimal over `horizon` steps.

    Args:
        simulations: How many to run for a decision: by default 5,000, or 100 on a Dynamics.
        horizon: Their greatest length: by default until the discount is 0.01, but at most 100.
        exploration: c, as a multiple of the spread of the returns seen at the node.
        backup: With "mean", the paper's rule, Q is the mean return, exploration and all. With
            "max", a node passes up its best Q, and recent samples count more. That needs far
            fewer simulations where a random action is costly.
    """

    simulations: int = setting(None, check_count)
    horizon: int = setting(None, check_count)
    exploration: float = setting(2.0, partial(check_number, least=0))
    backup: str = setting("max", partial(check_choice, choices=["max", "mean"]))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.simulations = self.simulations or (5000 if self.has_probabilities else 100)
        self.horizon = self.horizon or self._default_horizon()
        require_memory(self._tree_bytes(), f"A tree of {self.simulations:,} simulations")

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        return self._search_together(np.asarray(state)[None], rng)[0]

    def _choose_each(self, states: Array, rng: np.random.Generator) -> Array:
        size = max(1, _BYTES_A_BATCH // self._tree_bytes())
        batches = np.split(states, range(size, len(states), size))
        return np.array([d.action for batch in batches for d in self._search_together(batch, rng)])

    def _tree_bytes(self) -> int:
        return 32 * (self._simulator.n_actions + 3) * self.simulations + 24 * self.horizon

    def _search_together(self, roots: Array, rng: np.random.Generator) -> list[Decision]:
        trees = Trees.empty(len(roots), self.simulations, self.horizon, self._simulator.n_actions)
        if isinstance(simulator := self._simulator, ModelSimulator):
            sampler, available = simulator.sampler, simulator.model.available
            rule = self.discount, self.exploration, self.backup == "max"
            size = max(1, _STEPS_A_CALL // self.horizon)
            for done in range(0, self.simulations, size):
                count = min(size, self.simulations - done)
                _simulate_model(trees, sampler, available, roots, count, *rule, rng)
        else:
            for _ in range(self.simulations):
                self._simulate_dynamics(trees, roots, rng)
        decisions = []
        for tree, available in enumerate(simulator.available(roots)):
            root = trees.nodes[tree, 0]
            q_values = np.where(trees.counts[tree, root] > 0, trees.means[tree, root], np.nan)
            q_values[~available] = -np.inf
            action = int(np.nanargmax(q_values)) + self.action_start
            decisions.append(Decision(action, q_values, int(trees.calls[tree]), self.horizon))
        return decisions

    def _simulate_dynamics(self, trees: Trees, states: Array, rng: np.random.Generator) -> None:
        """One simulation in each tree, side by side, so that the dynamics step as one batch."""
        running, everything = np.arange(len(states)), self._simulator.available(states[:1])[0]
        for depth in range(self.horizon):
            bits, draws = np.ascontiguousarray(states).view(np.uint64), rng.random(len(states))
            actions = _descend_each(trees, running, bits, everything, self.exploration, draws)
            states, trees.rewards[running, depth], ended = self._simulator.step(
                states, actions, rng
            )
            states, running = states[~ended], running[~ended]
            if not running.size:
                break
        _back_up(trees, self.discount, self.backup == "max")


class Trees(NamedTuple):
    """Search trees as hash tables of nodes. Every array's first axis is the tree.

    Attributes:
        keys: A hash of each node's state and depth; 0 marks a free slot.
        spans: The least and the greatest return seen at each node.
        nodes: With `actions` and `rewards`, the path of the current simulation.
        depths: That path's length, and how much of it lies in the tree (0 while all of it does).
    """

    keys: Array
    counts: Array
    means: Array
    spans: Array
    nodes: Array
    actions: Array
    rewards: Array
    depths: Array
    calls: Array

    @classmethod
    def empty(cls, n_trees: int, simulations: int, horizon: int, n_actions: int) -> Trees:
        """Trees with room for a node from each simulation."""
        table, path = (n_trees, 2 * simulations), (n_trees, horizon)
        return cls(
            keys=np.zeros(table, np.uint64),
            counts=np.zeros((*table, n_actions)),
            means=np.zeros((*table, n_actions)),
            spans=np.tile([np.inf, -np.inf], (*table, 1)),
            nodes=np.zeros(path, np.int64),
            actions=np.zeros(path, np.int64),
            rewards=np.zeros(path),
            depths=np.zeros((n_trees, 2), np.int64),
            calls=np.zeros(n_trees, np.int64),
        )


@kernel
def _simulate_model(
    trees: Trees,
    sampler: Sampler,
    available: Array,
    roots: Array,
    simulations: int,
    discount: float,
    exploration: float,
    maximize: bool,
    rng: np.random.Generator,
) -> None:
    for _ in range(simulations):
        for tree, state in enumerate(roots):
            for depth in range(trees.nodes.shape[1]):
                key = np.uint64(state)
                action = _descend(trees, tree, key, available[state], exploration, rng.random())
                outcome = draw_outcome(sampler, state * sampler.n_actions + action, rng.random())
                state = signed(sampler.successors[outcome])
                trees.rewards[tree, depth] = sampler.rewards[outcome]
                if state == sampler.n_states:
                    break
        _back_up(trees, discount, maximize)


@kernel
def _descend_each(
    trees: Trees, running: Array, bits: Array, available: Array, exploration: float, draws: Array
) -> Array:
    actions = np.empty(len(running), np.int64)
    for row, tree in enumerate(running):
        key = np.uint64(0)
        for word in bits[row]:
            key = _mix(key) ^ word
        actions[row] = _descend(trees, tree, key, available, exploration, draws[row])
    return actions


@inner_kernel
def _descend(
    trees: Trees, tree: int, state: np.uint64, available: Array, exploration: float, draw: float
) -> int:
    """Extend a simulation's path by one step, and return its action."""
    depth, node = trees.depths[tree, 0], -1
    trees.depths[tree, 0] += 1
    if trees.depths[tree, 1] == 0:
        key = _mix(_mix(state) + np.uint64(depth)) | np.uint64(1)
        node = signed(key >> np.uint64(1)) % trees.keys.shape[1]
        while trees.keys[tree, node] != key and trees.keys[tree, node] != 0:
            node = (node + 1) % trees.keys.shape[1]
        if trees.keys[tree, node] == 0:  # This simulation's one new node; the rest is a rollout.
            trees.keys[tree, node], trees.depths[tree, 1] = key, depth + 1
    action = _select(trees, tree, node, available, exploration, draw)
    trees.nodes[tree, depth], trees.actions[tree, depth] = node, action
    return action


@inner_kernel
def _select(
    trees: Trees, tree: int, node: int, available: Array, exploration: float, draw: float
) -> int:
    """A random untried action (off the tree, all are), or else the highest upper bound."""
    untried, visits = 0, 0.0
    for action in range(len(available)):
        count = trees.counts[tree, node, action] if node >= 0 else 0.0
        untried, visits = untried + (available[action] and count == 0), visits + count
    if untried:
        skip = int(draw * untried)
        for action in range(len(available)):
            skip -= available[action] and (node < 0 or trees.counts[tree, node, action] == 0)
            if skip < 0:
                return action
    # Until two returns differ the scale is unknown, and any positive one takes actions in turn.
    spread = trees.spans[tree, node, 1] - trees.spans[tree, node, 0]
    scale = exploration * (spread or 1 + abs(trees.spans[tree, node, 1])) * np.sqrt(np.log(visits))
    chosen, highest = 0, -np.inf
    for action in range(len(available)):
        if available[action]:
            bound = trees.means[tree, node, action] + scale / np.sqrt(
                trees.counts[tree, node, action]
            )
            if bound > highest:
                chosen, highest = action, bound
    return chosen


@kernel
def _back_up(trees: Trees, discount: float, maximize: bool) -> None:
    """Pass each finished simulation's return up its path."""
    for tree in range(len(trees.keys)):
        total = 0.0
        for depth in range(trees.depths[tree, 0] - 1, -1, -1):
            total = trees.rewards[tree, depth] + discount * total
            if trees.nodes[tree, depth] >= 0:
                total = _update(trees, tree, depth, total, maximize)
        trees.calls[tree] += trees.depths[tree, 0]
        trees.depths[tree, 0] = trees.depths[tree, 1] = 0


@inner_kernel
def _update(trees: Trees, tree: int, depth: int, total: float, maximize: bool) -> float:
    """Add a return to a node of the path, and give what the node passes to its parent."""
    node, action = trees.nodes[tree, depth], trees.actions[tree, depth]
    counts, means, span = trees.counts[tree, node], trees.means[tree, node], trees.spans[tree, node]
    span[0], span[1] = min(span[0], total), max(span[1], total)
    counts[action] += 1
    # A step of 3 / (n + 2) weights the k-th sample by k (k + 1), and so forgets a young subtree.
    step_size = 3 / (counts[action] + 2) if maximize else 1 / counts[action]
    means[action] += step_size * (total - means[action])
    if not maximize:
        return total
    best = means[action]
    for other in range(len(means)):
        best = max(best, means[other]) if counts[other] else best
    return best


@inner_kernel
def _mix(word: np.uint64) -> np.uint64:
    """Scatter a word's bits, with SplitMix64's constants."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))
