"""Stochastic optimistic planning (Szorenyi, Kedenburg and Munos, 2014), with a budget.

A policy of depth d fixes an action for each history shorter than d. All policies are scored on one
shared tree of samples. Histories that a policy's trajectories never reach cannot change its score,
so one `_Candidate` stands for all the policies that agree on those that they do reach.
"""

from __future__ import annotations

import heapq
import math
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.checks import check_count, check_fraction, check_number, check_positive
from mdp.errors import ModelError
from mdp.training.hyperparameters import setting, settings
from planners.search.online import Decision, OnlineSearch
from planners.search.simulators import DynamicsSimulator, ModelSimulator, distinct

# Writing down one policy takes about as long as this many simulated steps.
_POLICY_COST = 10
_MOST_DEPTH = 200


def _check_discount(name: str, value: object) -> float:
    if (discount := check_fraction(name, value)) in (0, 1):
        raise ValueError("StOP needs a discount above 0 and below 1: pass discount=0.3, say")
    return discount


def _check_range(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be (low, high), not {value!r}")
    low = check_number("the least reward", value[0])
    high = check_number("the greatest reward", value[1], least=low)
    # An episode that has ended earns 0 for ever, so the range must hold 0.
    return min(low, 0.0), max(high, 0.0)


@settings
class StOP(OnlineSearch):
    """Deepen the most optimistic policies of the two best actions until one is good enough.

    With probability at least `1 - risk`, `search` does not certify an action whose optimal Q value
    is more than `accuracy` below the best. When the budget runs out first, it takes the action with
    the best lower bound and says `certified=False`. Certifying is practical only at small
    discounts, such as 0.3; UCT is the everyday choice.

    Args:
        accuracy: In units of return; by default a tenth of the range of the rewards.
        budget: The most steps to simulate for a decision. It may also try a tenth as many policies.
        reward_range: The least and greatest reward. An MDP supplies it.
        successors: The most next states that one action can lead to. An MDP supplies it.
    """

    discount: float = setting(None, _check_discount)
    accuracy: float = setting(None, check_positive)
    risk: float = setting(0.1, lambda name, x: check_number(name, check_positive(name, x), most=1))
    budget: int = setting(100_000, check_count)
    reward_range: tuple[float, float] = setting(None, _check_range)
    successors: int = setting(None, check_count)

    def __post_init__(self) -> None:
        super().__post_init__()
        if isinstance(self._simulator, ModelSimulator):
            stored = self._simulator.model.outcomes
            paid = stored.each_reward()
            self.reward_range = self.reward_range or (paid.min(), paid.max())
            self.successors = self.successors or np.diff(stored.indptr).max()
        if not (self.reward_range and self.successors):
            raise ValueError("on a Dynamics, StOP needs reward_range=(low, high) and successors=")
        self.accuracy = self.accuracy or self._span / 10

    @property
    def _span(self) -> float:
        return self.reward_range[1] - self.reward_range[0] or 1.0

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        tree, root = _SampleTree(self, self._simulator, rng), _Node(state)
        actions = tree.actions(root)
        unknown = [bound / (1 - self.discount) for bound in self.reward_range]
        heaps = {a: [_Candidate(-unknown[1], unknown[0], np.nan, 0, {root: a})] for a in actions}
        chosen, certified = actions[0], True
        while len(actions) > 1:
            chosen, rival = sorted(actions, key=lambda action: heaps[action][0])[:2]
            leader, second = heaps[chosen][0], heaps[rival][0]
            if leader.lower + self.accuracy >= -second.negated_upper:
                break
            heap = heaps[chosen if leader.depth <= second.depth else rival]
            try:
                children = self._children(heap[0], tree, root)
            except _OutOfBudget:
                chosen = max(actions, key=lambda action: max(c.lower for c in heaps[action]))
                certified = False
                break
            heapq.heappop(heap)
            for child in children:
                heapq.heappush(heap, child)
        q_values = np.full(self._simulator.n_actions, -np.inf)
        q_values[actions] = [max(heaps[a], key=lambda c: c.lower).mean for a in actions]
        depth = max(candidate.depth for heap in heaps.values() for candidate in heap)
        return Decision(chosen + self.action_start, q_values, tree.calls, depth, certified)

    def _children(self, parent: _Candidate, tree: _SampleTree, root: _Node) -> list[_Candidate]:
        """Every way to extend `parent` by one step, with Hoeffding's bounds on its value."""
        depth, discount = parent.depth + 1, self.discount
        if depth > _MOST_DEPTH:
            raise _OutOfBudget
        tail, evidence = discount**depth, self._log_inverse_risk(depth)
        if evidence * (1 - tail) ** 2 / 2 > self.budget * tail**2:
            raise _OutOfBudget
        trajectories = max(1, math.ceil(evidence * ((1 - tail) / tail) ** 2 / 2))
        width = self._span * (1 - tail) / (1 - discount) * math.sqrt(evidence / (2 * trajectories))
        least, most = (bound * tail / (1 - discount) for bound in self.reward_range)
        children = []
        for total, policy in tree.policies(root, trajectories, depth, parent.policy):
            mean = total / trajectories
            children.append(
                _Candidate(-(mean + width + most), mean - width + least, mean, depth, policy)
            )
        return children

    def _log_inverse_risk(self, depth: int) -> float:
        """ln(1 / delta_d): the risk is shared among both bounds of all policies of all depths."""
        ratio = 6 * self._span / ((1 - self.discount) * self.accuracy)
        deepest = max(1, math.ceil(math.log(ratio) / -math.log(self.discount)))
        histories = sum(self.successors**level for level in range(depth))
        return math.log(2 * deepest / self.risk) + histories * math.log(self._simulator.n_actions)


class _OutOfBudget(Exception):
    pass


@dataclass(order=True)
class _Candidate:
    """A policy and the bounds on its value. The most optimistic sorts first."""

    negated_upper: float
    lower: float = field(compare=False)
    mean: float = field(compare=False)
    depth: int = field(compare=False)
    policy: dict[_Node, int] = field(compare=False)


@dataclass(eq=False)
class _Samples:
    """The outcomes drawn for one action after one history: rewards, and indices into `children`."""

    rewards: Array = field(default_factory=lambda: np.empty(0))
    reached: Array = field(default_factory=lambda: np.empty(0, np.int64))
    children: list[_Node] = field(default_factory=list)
    places: dict[bytes, int] = field(default_factory=dict)
    summaries: dict[int, tuple[float, list[tuple[_Node, int]]]] = field(default_factory=dict)


@dataclass(eq=False)
class _Node:
    """A history, which ends in `state`."""

    state: Any
    samples: dict[int, _Samples] = field(default_factory=dict)


class _SampleTree:
    """The samples that all policies share: m trajectories through a node use its first m."""

    def __init__(
        self, stop: StOP, simulator: ModelSimulator | DynamicsSimulator, rng: np.random.Generator
    ) -> None:
        self._stop, self._simulator, self._rng = stop, simulator, rng
        self.calls = self._policies = 0

    def actions(self, node: _Node) -> list[int]:
        return np.flatnonzero(self._simulator.available(np.asarray(node.state)[None])).tolist()

    def policies(
        self, node: _Node, trajectories: int, depth: int, fixed: dict[_Node, int]
    ) -> list[tuple[float, dict[_Node, int]]]:
        """Each policy from `node` that agrees with `fixed`, and its trajectories' summed return."""
        found = []
        for action in [fixed[node]] if node in fixed else self.actions(node):
            total, children = self._first(node, action, trajectories)
            partial = [(total, {node: action})]
            for child, count in children if depth > 1 else ():
                below = self.policies(child, count, depth - 1, fixed)
                self._policies += len(partial) * len(below)
                if self._policies * _POLICY_COST > self._stop.budget:
                    raise _OutOfBudget
                partial = [
                    (earned + self._stop.discount * later, policy | rest)
                    for earned, policy in partial
                    for later, rest in below
                ]
            found += partial
        return found

    def _first(self, node: _Node, action: int, count: int) -> tuple[float, list[tuple[_Node, int]]]:
        """The total reward of the first `count` samples, and how many reach each child."""
        samples = node.samples.get(action) or node.samples.setdefault(action, _Samples())
        if count not in samples.summaries:
            if count > len(samples.rewards):
                self._draw(samples, node.state, action, count - len(samples.rewards))
            arrivals = np.bincount(samples.reached[:count] + 1)[1:].tolist()
            children = [(samples.children[i], n) for i, n in enumerate(arrivals) if n]
            samples.summaries[count] = float(samples.rewards[:count].sum()), children
        return samples.summaries[count]

    def _draw(self, samples: _Samples, state: Any, action: int, count: int) -> None:
        if self.calls + count > self._stop.budget:
            raise _OutOfBudget
        self.calls += count
        states = np.repeat(np.asarray(state)[None], count, axis=0)
        states, rewards, ended = self._simulator.step(states, np.full(count, action), self._rng)
        different, which = distinct(states[~ended])
        places = [samples.places.setdefault(s.tobytes(), len(samples.places)) for s in different]
        samples.children += [
            _Node(s) for s, at in zip(different, places, strict=True) if at >= len(samples.children)
        ]
        reached = np.full(count, -1)
        reached[~ended] = np.array(places, np.int64)[which]
        samples.rewards = np.append(samples.rewards, rewards)
        samples.reached = np.append(samples.reached, reached)
        self._check_promises(rewards, len(samples.children))

    def _check_promises(self, rewards: Array, n_children: int) -> None:
        (low, high), successors = self._stop.reward_range, self._stop.successors
        for reward in rewards[(rewards < low) | (rewards > high)]:
            raise ModelError(f"a reward of {reward} lies outside reward_range={(low, high)}")
        if n_children > successors:
            raise ModelError(
                f"one action led to {n_children} next states, more than successors={successors}. "
                "StOP needs finitely many; for continuous noise, use SparseSampling"
            )
