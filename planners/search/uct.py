"""UCT (Kocsis and Szepesvari 2006): Monte Carlo tree search with UCB1 at every node."""

from __future__ import annotations

from functools import partial
from typing import Any, NamedTuple

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_choice, check_count, check_number, require_memory
from mdp._utils.kernels import inner_kernel, kernel, signed
from mdp.models.sampling import Sampler, draw_outcome, finish_step
from mdp.training.hyperparameters import setting, settings
from planners.search.online import Decision, ModelSimulator, OnlineSearch

_STEPS_PER_CALL = 1_000_000  # Python checks for Ctrl-C between calls.
_BYTES_PER_BATCH = 2**26  # Memory for the trees that are searched together.


@settings
class UCT(OnlineSearch):
    """Monte Carlo tree search, which adds one node to the tree in each simulation.

    In the tree the action maximises `Q(s, a) + c * sqrt(ln N(s) / N(s, a))`; in the rollout beyond
    it, actions are uniformly random. A node is a state at a depth, so paths that merge share their
    statistics. As `simulations` grows, the action approaches one that is optimal over `horizon`
    steps.

    Args:
        simulations: The number for each decision: by default 5,000, or 100 on a Dynamics.
        horizon: Their maximum length: by default the step at which discount^step is 0.01, but at
            most 100.
        ucb: c, as a multiple of the range of the returns seen at the node.
        backup: With "mean", the paper's rule, Q is the mean return, including that of exploratory
            actions. With "max", a node passes its largest Q to its parent, and recent samples have
            more weight. That needs far fewer simulations where a random action is costly.
    """

    simulations: int = setting(None, check_count)
    horizon: int = setting(None, check_count)
    ucb: float = setting(2.0, partial(check_number, least=0))
    backup: str = setting("max", partial(check_choice, choices=["max", "mean"]))

    def __post_init__(self) -> None:
        super().__post_init__()
        self.simulations = self.simulations or (5000 if self.has_probabilities else 100)
        self.horizon = self.horizon or self._default_horizon()
        require_memory(self._tree_bytes(), f"A tree of {self.simulations:,} simulations")

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        return self._search_batch(np.asarray(state)[None], rng)[0]

    def _search_actions(self, states: Array, rng: np.random.Generator) -> Array:
        size = max(1, _BYTES_PER_BATCH // self._tree_bytes())
        batches = np.split(states, range(size, len(states), size))
        return np.array([d.action for batch in batches for d in self._search_batch(batch, rng)])

    def _tree_bytes(self) -> int:
        return 32 * (self._simulator.n_actions + 3) * self.simulations + 24 * self.horizon

    def _search_batch(self, roots: Array, rng: np.random.Generator) -> list[Decision]:
        trees = SearchTrees.empty(
            len(roots), self.simulations, self.horizon, self._simulator.n_actions
        )
        if isinstance(simulator := self._simulator, ModelSimulator):
            sampler, available = simulator.sampler, simulator.model.available
            rule = self.discount, self.ucb, self.backup == "max"
            size = max(1, _STEPS_PER_CALL // self.horizon)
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

    def _simulate_dynamics(
        self, trees: SearchTrees, states: Array, rng: np.random.Generator
    ) -> None:
        """One simulation in each tree, in lockstep, so that the dynamics step as one batch."""
        running, all_available = np.arange(len(states)), self._simulator.available(states[:1])[0]
        for depth in range(self.horizon):
            bits, uniforms = np.ascontiguousarray(states).view(np.uint64), rng.random(len(states))
            actions = _descend_batch(trees, running, bits, all_available, self.ucb, uniforms)
            states, trees.rewards[running, depth], terminated = self._simulator.step(
                states, actions, rng
            )
            states, running = states[~terminated], running[~terminated]
            if not running.size:
                break
        _back_up(trees, self.discount, self.backup == "max")


class SearchTrees(NamedTuple):
    """Search trees as hash tables of nodes. The first axis of every array is the tree.

    Attributes:
        keys: A hash of each node's state and depth; 0 marks a free slot.
        counts, means: N(s, a) and Q(s, a) at each node.
        return_ranges: The smallest and largest return seen at each node.
        nodes, actions, rewards: The path of the current simulation. A node of -1 is in the rollout.
        depths: That path's length, and the length of its part in the tree (0 until it leaves).
        calls: The number of steps simulated.
    """

    keys: Array
    counts: Array
    means: Array
    return_ranges: Array
    nodes: Array
    actions: Array
    rewards: Array
    depths: Array
    calls: Array

    @classmethod
    def empty(cls, n_trees: int, simulations: int, horizon: int, n_actions: int) -> SearchTrees:
        """Trees with room for a node from each simulation."""
        table, path = (n_trees, 2 * simulations), (n_trees, horizon)
        return cls(
            keys=np.zeros(table, np.uint64),
            counts=np.zeros((*table, n_actions)),
            means=np.zeros((*table, n_actions)),
            return_ranges=np.tile([np.inf, -np.inf], (*table, 1)),
            nodes=np.zeros(path, np.int64),
            actions=np.zeros(path, np.int64),
            rewards=np.zeros(path),
            depths=np.zeros((n_trees, 2), np.int64),
            calls=np.zeros(n_trees, np.int64),
        )


@kernel
def _simulate_model(
    trees: SearchTrees,
    sampler: Sampler,
    available: Array,
    roots: Array,
    simulations: int,
    discount: float,
    ucb: float,
    maximize: bool,
    rng: np.random.Generator,
) -> None:
    """Run simulations on an MDP: selection, expansion and rollout, and then the backup."""
    for _ in range(simulations):
        for tree, state in enumerate(roots):
            for depth in range(trees.nodes.shape[1]):
                key = np.uint64(state)
                action = _descend(trees, tree, key, available[state], ucb, rng.random())
                outcome = draw_outcome(sampler, state * sampler.n_actions + action, rng.random())
                trees.rewards[tree, depth], successor = finish_step(sampler, outcome, rng)
                state = signed(successor)
                if state == sampler.n_states:
                    break
        _back_up(trees, discount, maximize)


@kernel
def _descend_batch(
    trees: SearchTrees,
    running: Array,
    bits: Array,
    available: Array,
    ucb: float,
    uniforms: Array,
) -> Array:
    """`_descend` in each running tree. A continuous state is identified by a hash of its bits."""
    actions = np.empty(len(running), np.int64)
    for row, tree in enumerate(running):
        key = np.uint64(0)
        for word in bits[row]:
            key = _mix(key) ^ word
        actions[row] = _descend(trees, tree, key, available, ucb, uniforms[row])
    return actions


@inner_kernel
def _descend(
    trees: SearchTrees,
    tree: int,
    state: np.uint64,
    available: Array,
    ucb: float,
    uniform: float,
) -> int:
    """Extend a simulation's path by one step, and return its action."""
    depth, node = trees.depths[tree, 0], -1
    trees.depths[tree, 0] += 1
    if trees.depths[tree, 1] == 0:
        key = _mix(_mix(state) + np.uint64(depth)) | np.uint64(1)
        node = signed(key >> np.uint64(1)) % trees.keys.shape[1]
        while trees.keys[tree, node] != key and trees.keys[tree, node] != 0:
            node = (node + 1) % trees.keys.shape[1]
        # This is the simulation's one new node, and the rest of it is a rollout.
        if trees.keys[tree, node] == 0:
            trees.keys[tree, node], trees.depths[tree, 1] = key, depth + 1
    action = _select(trees, tree, node, available, ucb, uniform)
    trees.nodes[tree, depth], trees.actions[tree, depth] = node, action
    return action


@inner_kernel
def _select(
    trees: SearchTrees, tree: int, node: int, available: Array, ucb: float, uniform: float
) -> int:
    """A random untried action if there is one (always, in a rollout), or else the UCB1 action."""
    untried, visits = 0, 0.0
    for action in range(len(available)):
        count = trees.counts[tree, node, action] if node >= 0 else 0.0
        untried, visits = untried + (available[action] and count == 0), visits + count
    if untried:
        skip = int(uniform * untried)
        for action in range(len(available)):
            skip -= available[action] and (node < 0 or trees.counts[tree, node, action] == 0)
            if skip < 0:
                return action
    # Until two returns differ their scale is unknown, and any positive one tries the actions in
    # turn.
    spread = trees.return_ranges[tree, node, 1] - trees.return_ranges[tree, node, 0]
    scale = ucb * (spread or 1 + abs(trees.return_ranges[tree, node, 1])) * np.sqrt(np.log(visits))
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
def _back_up(trees: SearchTrees, discount: float, maximize: bool) -> None:
    """Back up each finished simulation's return along its path."""
    for tree in range(len(trees.keys)):
        total = 0.0
        for depth in range(trees.depths[tree, 0] - 1, -1, -1):
            total = trees.rewards[tree, depth] + discount * total
            if trees.nodes[tree, depth] >= 0:
                total = _update(trees, tree, depth, total, maximize)
        trees.calls[tree] += trees.depths[tree, 0]
        trees.depths[tree, 0] = trees.depths[tree, 1] = 0


@inner_kernel
def _update(trees: SearchTrees, tree: int, depth: int, total: float, maximize: bool) -> float:
    """Update a node of the path with a return, and give the value to pass to its parent."""
    node, action = trees.nodes[tree, depth], trees.actions[tree, depth]
    counts = trees.counts[tree, node]
    means = trees.means[tree, node]
    return_range = trees.return_ranges[tree, node]
    return_range[0], return_range[1] = min(return_range[0], total), max(return_range[1], total)
    counts[action] += 1
    # A step size of 3 / (n + 2) weights the k-th sample by k (k + 1), which discounts the early
    # samples, from when the subtree was small.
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
    """Hash a 64-bit word, with the finaliser of SplitMix64."""
    word = (word ^ (word >> np.uint64(30))) * np.uint64(0xBF58476D1CE4E5B9)
    word = (word ^ (word >> np.uint64(27))) * np.uint64(0x94D049BB133111EB)
    return word ^ (word >> np.uint64(31))
