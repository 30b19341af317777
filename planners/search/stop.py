"""Stochastic optimistic planning (Szorenyi, Kedenburg and Munos, 2014), with a budget.

A policy of depth d fixes an action for each history shorter than d. Policies are evaluated on one
shared tree of samples. Histories that a policy's trajectories never reach cannot change its value,
so one candidate stands for all the policies that agree on those that they do reach.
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
from planners.search.online import (
    Decision,
    DynamicsSimulator,
    ModelSimulator,
    OnlineSearch,
    unique_states,
)

# Enumerating one policy takes about as long as this many simulated steps.
_POLICY_COST = 10
_MAX_DEPTH = 200


def _check_discount(name: str, value: object) -> float:
    if (discount := check_fraction(name, value)) in (0, 1):
        raise ValueError("StOP needs a discount above 0 and below 1: pass discount=0.3, say")
    return discount


def _check_range(name: str, value: Any) -> tuple[float, float]:
    if np.shape(value) != (2,):
        raise ValueError(f"{name} must be (low, high), not {value!r}")
    low = check_number("the least reward", value[0])
    high = check_number("the greatest reward", value[1], least=low)
    # After termination every reward is 0, so the range must contain 0.
    return min(low, 0.0), max(high, 0.0)


@settings
class StOP(OnlineSearch):
    """Extend the most optimistic policies of the two best actions, until one is near-optimal.

    With probability at least `1 - risk`, `search` does not certify an action whose optimal Q value
    is more than `accuracy` below the best. If the budget runs out first, it takes the action with
    the best lower bound and reports `certified=False`. Certification is practical only at small
    discounts, such as 0.3; otherwise use UCT.

    Args:
        accuracy: In units of return; by default a tenth of the range of the rewards.
        budget: The maximum number of simulated steps for a decision. The number of policies is
            limited to a tenth of it.
        reward_range: The smallest and largest reward. An MDP supplies it.
        successors: The maximum number of next states of one action. An MDP supplies it.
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
            outcomes = self._simulator.model.outcomes
            rewards = outcomes.each_reward()
            self.reward_range = self.reward_range or (rewards.min(), rewards.max())
            self.successors = self.successors or np.diff(outcomes.indptr).max()
        if not (self.reward_range and self.successors):
            raise ValueError("on a Dynamics, StOP needs reward_range=(low, high) and successors=")
        self.accuracy = self.accuracy or self._span / 10

    @property
    def _span(self) -> float:
        return self.reward_range[1] - self.reward_range[0] or 1.0

    def _search(self, state: Any, rng: np.random.Generator) -> Decision:
        tree, root = _SampleTree(self, self._simulator, rng), _HistoryNode(state)
        actions = tree.actions(root)
        value_range = [bound / (1 - self.discount) for bound in self.reward_range]
        heaps = {
            a: [_CandidatePolicy(-value_range[1], value_range[0], np.nan, 0, {root: a})]
            for a in actions
        }
        chosen, certified = actions[0], True
        while len(actions) > 1:
            chosen, challenger = sorted(actions, key=lambda action: heaps[action][0])[:2]
            leader, second = heaps[chosen][0], heaps[challenger][0]
            if leader.lower + self.accuracy >= -second.negated_upper:
                break
            heap = heaps[chosen if leader.depth <= second.depth else challenger]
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

    def _children(
        self, parent: _CandidatePolicy, tree: _SampleTree, root: _HistoryNode
    ) -> list[_CandidatePolicy]:
        """Every way to extend `parent` by one step, with Hoeffding's bounds on its value."""
        depth, discount = parent.depth + 1, self.discount
        if depth > _MAX_DEPTH:
            raise _OutOfBudget
        tail, log_inverse_risk = discount**depth, self._log_inverse_risk(depth)
        if log_inverse_risk * (1 - tail) ** 2 / 2 > self.budget * tail**2:
            raise _OutOfBudget
        # Enough trajectories that the sampling error is no larger than the error of truncation.
        trajectories = max(1, math.ceil(log_inverse_risk * ((1 - tail) / tail) ** 2 / 2))
        return_span = self._span * (1 - tail) / (1 - discount)
        half_width = return_span * math.sqrt(log_inverse_risk / (2 * trajectories))
        min_tail, max_tail = (bound * tail / (1 - discount) for bound in self.reward_range)
        children = []
        for total, policy in tree.policies(root, trajectories, depth, parent.policy):
            mean = total / trajectories
            lower, upper = mean - half_width + min_tail, mean + half_width + max_tail
            children.append(_CandidatePolicy(-upper, lower, mean, depth, policy))
        return children

    def _log_inverse_risk(self, depth: int) -> float:
        """ln(1 / delta_d), from a union bound over both bounds of all policies of all depths."""
        ratio = 6 * self._span / ((1 - self.discount) * self.accuracy)
        max_depth = max(1, math.ceil(math.log(ratio) / -math.log(self.discount)))
        histories = sum(self.successors**level for level in range(depth))
        return math.log(2 * max_depth / self.risk) + histories * math.log(self._simulator.n_actions)


class _OutOfBudget(Exception):
    pass


@dataclass(order=True)
class _CandidatePolicy:
    """A policy and the bounds on its value. The most optimistic sorts first."""

    negated_upper: float
    lower: float = field(compare=False)
    mean: float = field(compare=False)
    depth: int = field(compare=False)
    policy: dict[_HistoryNode, int] = field(compare=False)


@dataclass(eq=False)
class _ActionSamples:
    """The outcomes drawn for one action after one history: rewards, and indices into `children`."""

    rewards: Array = field(default_factory=lambda: np.empty(0))
    reached: Array = field(default_factory=lambda: np.empty(0, np.int64))
    children: list[_HistoryNode] = field(default_factory=list)
    child_indices: dict[bytes, int] = field(default_factory=dict)
    summaries: dict[int, tuple[float, list[tuple[_HistoryNode, int]]]] = field(default_factory=dict)


@dataclass(eq=False)
class _HistoryNode:
    """A history, which ends in `state`."""

    state: Any
    samples: dict[int, _ActionSamples] = field(default_factory=dict)


class _SampleTree:
    """The samples that all policies share: m trajectories through a node use its first m."""

    def __init__(
        self, stop: StOP, simulator: ModelSimulator | DynamicsSimulator, rng: np.random.Generator
    ) -> None:
        self._stop, self._simulator, self._rng = stop, simulator, rng
        self.calls = self._policies = 0

    def actions(self, node: _HistoryNode) -> list[int]:
        return np.flatnonzero(self._simulator.available(np.asarray(node.state)[None])).tolist()

    def policies(
        self, node: _HistoryNode, trajectories: int, depth: int, fixed: dict[_HistoryNode, int]
    ) -> list[tuple[float, dict[_HistoryNode, int]]]:
        """Each policy from `node` that agrees with `fixed`, and its trajectories' summed return."""
        found = []
        for action in [fixed[node]] if node in fixed else self.actions(node):
            total, children = self._summarize(node, action, trajectories)
            partial = [(total, {node: action})]
            for child, count in children if depth > 1 else ():
                child_policies = self.policies(child, count, depth - 1, fixed)
                self._policies += len(partial) * len(child_policies)
                if self._policies * _POLICY_COST > self._stop.budget:
                    raise _OutOfBudget
                partial = [
                    (prefix_return + self._stop.discount * child_return, policy | rest)
                    for prefix_return, policy in partial
                    for child_return, rest in child_policies
                ]
            found += partial
        return found

    def _summarize(
        self, node: _HistoryNode, action: int, count: int
    ) -> tuple[float, list[tuple[_HistoryNode, int]]]:
        """The total reward of the first `count` samples, and how many of them reach each child."""
        samples = node.samples.get(action) or node.samples.setdefault(action, _ActionSamples())
        if count not in samples.summaries:
            if count > len(samples.rewards):
                self._draw(samples, node.state, action, count - len(samples.rewards))
            arrivals = np.bincount(samples.reached[:count] + 1)[1:].tolist()
            children = [(samples.children[i], n) for i, n in enumerate(arrivals) if n]
            samples.summaries[count] = float(samples.rewards[:count].sum()), children
        return samples.summaries[count]

    def _draw(self, samples: _ActionSamples, state: Any, action: int, count: int) -> None:
        if self.calls + count > self._stop.budget:
            raise _OutOfBudget
        self.calls += count
        states = np.repeat(np.asarray(state)[None], count, axis=0)
        states, rewards, terminated = self._simulator.step(
            states, np.full(count, action), self._rng
        )
        unique, inverse = unique_states(states[~terminated])
        child_indices = []
        for next_state in unique:
            index = samples.child_indices.setdefault(next_state.tobytes(), len(samples.children))
            if index == len(samples.children):
                samples.children.append(_HistoryNode(next_state))
            child_indices.append(index)
        reached = np.full(count, -1)
        reached[~terminated] = np.array(child_indices, np.int64)[inverse]
        samples.rewards = np.append(samples.rewards, rewards)
        samples.reached = np.append(samples.reached, reached)
        self._check_assumptions(rewards, len(samples.children))

    def _check_assumptions(self, rewards: Array, n_children: int) -> None:
        (low, high), successors = self._stop.reward_range, self._stop.successors
        for reward in rewards[(rewards < low) | (rewards > high)]:
            raise ModelError(f"a reward of {reward} lies outside reward_range={(low, high)}")
        if n_children > successors:
            raise ModelError(
                f"one action led to {n_children} next states, more than successors={successors}. "
                "StOP needs finitely many; for continuous noise, use SparseSampling"
            )
