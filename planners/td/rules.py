"""The update rules of tabular control, each written once.

On an MDP, `run` draws the steps and hands each to `_observe`. On an env, Python does. The rules
share this file because a cached kernel may call only its neighbours. Numba drops the branch for a
part of the memory that is None, so each method compiles only its own rule.
"""

from typing import Any

import numpy as np
from numpy.random import Generator

from mdp.errors import ConvergenceError
from mdp.kernels import kernel, signed
from mdp.outcomes import Array
from planners.sampling import Steps, World, index32, inner_kernel
from planners.td.memory import (
    COUNT,
    EXPECTED,
    NEXT_INTO_STATE,
    NEXT_OF_PAIR,
    PAIR,
    SAMPLED,
    SUCCESSOR,
    Counts,
    Episode,
    Position,
    Queue,
    Rule,
    Table,
    Traces,
    Twins,
)

# Traces are brought up to date at this fade, which bounds the rounding in what they are owed.
_LEAST_FADE = 1e-5
_LEAST_TRACE = 1e-12


@kernel
def run(
    world: World,
    position: Position,
    step_sizes: Array,
    explorations: Array,
    log: Array,
    rng: Generator,
    rule: Rule,
    table: Table,
    twins: Twins | None,
    traces: Traces | None,
    episode: Episode | None,
    counts: Counts | None,
    queue: Queue | None,
) -> int:
    """Take a step for each step size, write episodes to `log`, and return how many ended."""
    state, action, length = position.place[0], position.place[1], position.place[2]
    earned, logged = position.earned[0], 0
    for step in range(len(step_sizes)):
        if state < 0:
            state = world.successors[_pick(world, world.n_states * world.n_actions, rng.random())]
            action = _choose(index32(state), explorations[step], rng, rule, table)
        here, taken = index32(state), index32(action)
        outcome = _pick(world, here * world.n_actions + taken, rng.random())
        successor, reward = world.successors[outcome], world.rewards[outcome]
        length, earned = length + 1, earned + reward
        last = successor == world.n_states or length >= world.time_limit
        state, action = successor, _observe(
            here, taken, reward, successor, last, step_sizes[step], explorations[step],
            rng, rule, table, twins, traces, episode, counts, queue,
        )  # fmt: skip
        if last:
            log[logged, 0], log[logged, 1], log[logged, 2] = step + 1, length, earned
            log[logged, 3] = successor != world.n_states
            state, length, earned, logged = -1, 0, 0.0, logged + 1
    position.place[0], position.place[1], position.place[2] = state, action, length
    position.earned[0] = earned
    return logged


@kernel
def observe(step: tuple[Any, ...], rng: Generator, learner: tuple[Any, ...]) -> int:
    """`_observe`, for Python to call. Numba is slow to read a tuple that holds a generator."""
    state, action, reward, successor, last, step_size, exploration = step
    here, taken, reached = index32(state), index32(action), index32(successor)
    return _observe(here, taken, reward, reached, last, step_size, exploration, rng, *learner)


@kernel
def choose(state: int, exploration: float, rng: Generator, rule: Rule, table: Table) -> int:
    """`_choose`, for Python to call."""
    return _choose(index32(state), exploration, rng, rule, table)


@inner_kernel
def _pick(world: World, row: int, draw: float) -> int:
    """Draw as `World` describes. A cached kernel cannot call the one in sampling.py."""
    place = draw * signed(world.indptr[row + 1] - world.indptr[row])
    outcome = index32(world.indptr[row] + int(place))
    alias = world.aliases[outcome]
    return outcome if place - int(place) < world.thresholds[outcome] else alias


@inner_kernel
def _observe(
    state: int,
    action: int,
    reward: float,
    successor: int,
    last: bool,
    step_size: float,
    exploration: float,
    rng: Generator,
    rule: Rule,
    table: Table,
    twins: Twins | None,
    traces: Traces | None,
    episode: Episode | None,
    counts: Counts | None,
    queue: Queue | None,
) -> int:
    """Learn from one step, and return the action to take next."""
    q, n_actions = table.q, table.q.shape[1]
    if traces is not None:
        for each in range(n_actions):
            _settle(q, traces, successor, each)
    following = 0
    if rule.target == SAMPLED:  # SARSA commits to its next action before it learns.
        following = _choose(successor, exploration, rng, rule, table)
        ahead = q[successor, following]
    elif rule.target == EXPECTED:
        ahead = _expected(q[successor], table.available[successor], exploration, rule)
    else:
        ahead = _value(table, successor)
    target = reward + rule.discount * ahead

    if counts is not None:
        _count(counts, state * n_actions + action, reward, successor)
    if twins is not None:
        _double_update(state, action, reward, successor, step_size, rng, rule, table, twins)
    elif traces is not None:
        step_size = _step_size(table.updates, state, action, step_size, rule)
        _trace_update(q, traces, state, action, target, last, step_size, rule)
    elif episode is not None:
        _monte_carlo(
            state * n_actions + action, reward, ahead, last, step_size, rule, table, episode
        )
    elif queue is None:
        _update(q, table.updates, state, action, target, step_size, rule)
    if counts is not None:
        if queue is not None:
            _sweep(state * n_actions + action, rule, table, counts, queue)
        else:
            _dyna(step_size, rng, rule, table, counts)

    if rule.target != SAMPLED and not last:
        following = _choose(successor, exploration, rng, rule, table)
    return following


@inner_kernel
def _choose(state: int, exploration: float, rng: Generator, rule: Rule, table: Table) -> int:
    """Draw an available action by softmax or epsilon-greedily, breaking ties at random."""
    q, available, chosen = table.q[state], table.available[state], 0
    if rule.softmax and exploration > 0:
        highest = -np.inf
        for action in range(len(q)):  # The argmax of Q plus Gumbel noise is a softmax draw.
            noisy = q[action] - exploration * np.log(-np.log(max(rng.random(), 1e-300)))
            if available[action] and noisy >= highest:
                chosen, highest = action, noisy
        return chosen
    floor = -np.inf
    if rng.random() >= exploration:
        tied = False
        for action in range(len(q)):
            value = q[action] if available[action] else -np.inf
            tied = (value == floor) | (tied & (value < floor))
            chosen, floor = (action if value > floor else chosen), max(floor, value)
        if not tied and available[chosen]:
            return chosen
    while True:
        chosen = int(rng.random() * len(q))
        if available[chosen] and not q[chosen] < floor:
            return chosen


@inner_kernel
def _expected(q: Array, available: Array, exploration: float, rule: Rule) -> float:
    """The mean Q value of the action that `_choose` would draw."""
    best, total, weights = _best(q, available), 0.0, 0.0
    softmax = rule.softmax and exploration > 0
    for action in range(len(q)):
        if available[action]:
            weight = np.exp((q[action] - best) / exploration) if softmax else 1.0
            total, weights = total + weight * q[action], weights + weight
    return total / weights if softmax else best + exploration * (total / weights - best)


@inner_kernel
def _best(q: Array, available: Array) -> float:
    best = -np.inf
    for action in range(len(q)):
        best = max(best, q[action] if available[action] else -np.inf)
    return best


@inner_kernel
def _value(table: Table, state: int) -> float:
    return _best(table.q[state], table.available[state])


@inner_kernel
def _step_size(updates: Array, state: int, action: int, scheduled: float, rule: Rule) -> float:
    if not rule.by_visits:
        return scheduled
    updates[state, action] += 1
    root = np.sqrt(updates[state, action])
    return 1 / (root * np.sqrt(np.sqrt(root)))  # n^(-5/8), at a tenth of the cost of a power


@inner_kernel
def _update(
    q: Array, updates: Array, state: int, action: int, target: float, step_size: float, rule: Rule
) -> None:
    """Q(s, a) += step size * (target - Q(s, a))."""
    step_size = _step_size(updates, state, action, step_size, rule)
    q[state, action] += step_size * (target - q[state, action])


@inner_kernel
def _double_update(
    state: int,
    action: int,
    reward: float,
    successor: int,
    step_size: float,
    rng: Generator,
    rule: Rule,
    table: Table,
    twins: Twins,
) -> None:
    """One table, picked by a coin, names the best next action; the other says what it is worth."""
    mine = int(rng.random() < 0.5)
    best = _best(twins.q[mine, successor], table.available[successor])
    ahead, ties = 0.0, 0
    for each in range(table.q.shape[1]):
        if table.available[successor, each] and twins.q[mine, successor, each] == best:
            ahead, ties = ahead + twins.q[1 - mine, successor, each], ties + 1
    target = reward + rule.discount * ahead / ties
    _update(twins.q[mine], twins.updates[mine], state, action, target, step_size, rule)
    table.q[state, action] = (twins.q[0, state, action] + twins.q[1, state, action]) / 2


@inner_kernel
def _monte_carlo(
    pair: int,
    reward: float,
    ahead: float,
    last: bool,
    step_size: float,
    rule: Rule,
    table: Table,
    episode: Episode,
) -> None:
    """Store the step. At the episode's end, move each pair towards the return that followed it."""
    size = episode.size[0] = episode.size[0] + 1
    episode.pairs[size - 1], episode.rewards[size - 1] = pair, reward
    episode.occurrences[pair] += 1
    if not last and size < len(episode.pairs):
        return
    episode.size[0], total = 0, ahead
    for step in range(size - 1, -1, -1):
        pair, total = episode.pairs[step], episode.rewards[step] + rule.discount * total
        episode.occurrences[pair] -= 1
        if episode.occurrences[pair] == 0 or not rule.first_visit:
            state, action = divmod(pair, table.q.shape[1])
            _update(table.q, table.updates, state, action, total, step_size, rule)


@kernel
def td_lambda(values: Array, traces: Traces, steps: Steps, step_sizes: Array, rule: Rule) -> None:
    """Prediction with traces, which is SARSA(lambda) on a table with one column."""
    for step, state in enumerate(steps.states):
        successor, only = steps.successors[step], signed(0)
        _settle(values, traces, successor, only)
        target = steps.rewards[step] + rule.discount * values[successor, 0]
        _trace_update(values, traces, state, only, target, steps.last[step], step_sizes[step], rule)


@inner_kernel
def _trace_update(
    q: Array,
    traces: Traces,
    state: int,
    action: int,
    target: float,
    last: bool,
    step_size: float,
    rule: Rule,
) -> None:
    """Raise this pair's trace, share the TD error among all traces, and let them fade."""
    _settle(q, traces, state, action)
    fade, trace = traces.clock[0], traces.weights[state, action] * traces.clock[0]
    if step_size > 0:
        if traces.weights[state, action] == 0:
            traces.active[traces.size[0]] = state * q.shape[1] + action
            traces.size[0] += 1
        trace = step_size if rule.replacing else min(trace + step_size, rule.trace_limit)
        traces.weights[state, action] = trace / fade
    traces.clock[1] += fade * (target - q[state, action])
    if not abs(traces.clock[1]) < 1e100:
        raise ConvergenceError("the values diverged: lower step_size, or use traces='replacing'")
    traces.clock[0] = 0.0 if last else fade * rule.discount * rule.trace_decay
    if traces.clock[0] < _LEAST_FADE:
        _restart_clock(q, traces)


@inner_kernel
def _settle(q: Array, traces: Traces, state: int, action: int) -> None:
    q[state, action] += traces.weights[state, action] * (
        traces.clock[1] - traces.paid[state, action]
    )
    traces.paid[state, action] = traces.clock[1]


@inner_kernel
def _restart_clock(q: Array, traces: Traces) -> None:
    """Pay every trace what it is owed, apply the fade, and drop those that have faded away."""
    kept = 0
    for pair in traces.active[: traces.size[0]]:
        state, action = divmod(pair, q.shape[1])
        _settle(q, traces, state, action)
        trace = traces.weights[state, action] * traces.clock[0]
        traces.weights[state, action] = trace if trace > _LEAST_TRACE else 0.0
        traces.paid[state, action], traces.active[kept] = 0.0, pair
        kept += trace > _LEAST_TRACE
    traces.size[0], traces.clock[0], traces.clock[1] = kept, 1.0, 0.0


@inner_kernel
def _count(counts: Counts, pair: int, reward: float, successor: int) -> None:
    """Add one step to the learned model."""
    outcomes, row = counts.outcomes, counts.first_of_pair[pair]
    if row < 0:
        counts.tried[counts.size[1]] = pair
        counts.size[1] += 1
    while row >= 0 and outcomes[row, SUCCESSOR] != successor:
        row = outcomes[row, NEXT_OF_PAIR]
    if row < 0:
        row, counts.size[0] = counts.size[0], counts.size[0] + 1
        outcomes[row, PAIR], outcomes[row, SUCCESSOR] = pair, successor
        outcomes[row, NEXT_OF_PAIR] = counts.first_of_pair[pair]
        outcomes[row, NEXT_INTO_STATE] = counts.first_into_state[successor]
        counts.first_of_pair[pair] = counts.first_into_state[successor] = row
    counts.tries[pair] += 1
    outcomes[row, COUNT] += 1
    counts.rewards[row] += (reward - counts.rewards[row]) / outcomes[row, COUNT]


@inner_kernel
def _dyna(step_size: float, rng: Generator, rule: Rule, table: Table, counts: Counts) -> None:
    """Q-learning on imagined steps: a pair that was tried, and an outcome as often as it came."""
    for _ in range(rule.planning_steps):
        pair = counts.tried[int(rng.random() * counts.size[1])]
        row, draw = counts.first_of_pair[pair], int(rng.random() * counts.tries[pair])
        while draw >= counts.outcomes[row, COUNT]:
            row, draw = counts.outcomes[row, NEXT_OF_PAIR], draw - counts.outcomes[row, COUNT]
        ahead = _value(table, counts.outcomes[row, SUCCESSOR])
        state, action = divmod(pair, table.q.shape[1])
        target = counts.rewards[row] + rule.discount * ahead
        _update(table.q, table.updates, state, action, target, step_size, rule)


@inner_kernel
def _sweep(pair: int, rule: Rule, table: Table, counts: Counts, queue: Queue) -> None:
    """Back up the pairs that are furthest from the learned model, and queue their predecessors."""
    priorities, n_pairs = queue.priorities, table.q.size
    multiple, rest = divmod(counts.tries[pair], max(rule.known_after, 1))
    # R-max replans when a pair becomes known, and again each time its evidence doubles.
    if rule.known_after == 0 or (rest == 0 and multiple & (multiple - 1) == 0):
        _queue(pair, rule, table, counts, queue)
    for _ in range(rule.planning_steps):
        if priorities[1] <= rule.threshold:
            return
        node = 1
        while node < n_pairs:
            node = 2 * node + (priorities[2 * node + 1] > priorities[2 * node])
        pair = node - n_pairs
        state, action = divmod(pair, table.q.shape[1])
        before = _value(table, state)
        table.q[state, action] = _backup(pair, rule, table, counts)
        _set_priority(priorities, node, 0.0)
        row = counts.first_into_state[state]
        changed = _value(table, state) != before
        while changed and row >= 0:
            _queue(counts.outcomes[row, PAIR], rule, table, counts, queue)
            row = counts.outcomes[row, NEXT_INTO_STATE]


@inner_kernel
def _queue(pair: int, rule: Rule, table: Table, counts: Counts, queue: Queue) -> None:
    if counts.tries[pair] >= rule.known_after:
        error = _backup(pair, rule, table, counts) - table.q[divmod(pair, table.q.shape[1])]
        _set_priority(queue.priorities, table.q.size + pair, abs(error))


@inner_kernel
def _set_priority(priorities: Array, node: int, priority: float) -> None:
    while node > 0 and priorities[node] != priority:
        priorities[node] = priority
        node, priority = node // 2, max(priority, priorities[node ^ 1])


@inner_kernel
def _backup(pair: int, rule: Rule, table: Table, counts: Counts) -> float:
    """The mean of reward + discount * max Q(next) over the outcomes seen."""
    total, row = 0.0, counts.first_of_pair[pair]
    while row >= 0:
        ahead = _value(table, counts.outcomes[row, SUCCESSOR])
        total += counts.outcomes[row, COUNT] * (counts.rewards[row] + rule.discount * ahead)
        row = counts.outcomes[row, NEXT_OF_PAIR]
    return total / counts.tries[pair]
