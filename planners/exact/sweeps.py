"""The inner loops of dynamic programming.

`rows` is `SparseModel.rows`. A value array has one extra entry, always 0, for "the episode ended".
Each kernel works on the states from `begin` to `end - 1`, so that threads can share a sweep.
"""

from typing import Any

import numpy as np

from mdp._utils.arrays import Array
from mdp._utils.kernels import kernel_with, lean_kernel, signed, unsigned

Rows = tuple[Any, ...]

Improvement = tuple[float, float, float, float, int, int]
"""The least and greatest change and new value; the states that switched; the pairs read."""


@kernel_with(_nrt=False, fastmath={"contract", "reassoc"})
def _dot(a: Array, b: Array) -> float:
    total = 0.0
    for k in range(a.size):
        total += a[k] * b[k]
    return total


@kernel_with(_nrt=False, fastmath={"contract"}, forceinline=True)
def expected(rows: Rows, begin: int, end: int, values: Array) -> float:
    """The expected next value over the outcomes from `begin` to `end - 1`."""
    successors, probabilities, dense_from = rows[2], rows[3], rows[5]
    if end - begin >= dense_from:
        low, high = successors[begin], successors[end - 1]
        if high - low == end - begin - 1 and high < values.size - 1:
            return _dot(probabilities[begin:end], values[low : high + 1])
    total = 0.0
    for k in range(begin, end):
        total += probabilities[k] * values[successors[k]]
    return total


@lean_kernel
def action_values(
    rows: Rows, discount: float, values: Array, out: Array, begin: int, end: int
) -> None:
    """Write each pair's reward plus discounted next value; -inf if it is not available."""
    first, indptr, rewards = rows[0], rows[1], rows[4]
    for pair in range(first[begin], first[end]):
        low, high = indptr[pair], indptr[pair + 1]
        if low == high:
            out[pair] = -np.inf
        else:
            out[pair] = rewards[pair] + discount * expected(rows, low, high, values)


@lean_kernel
def best_pairs(first: Array, scores: Array, policy: Array, tie: float) -> None:
    """Keep each state's pair if it is within `tie` of the best, or else take the first that is."""
    for state in range(policy.size):
        best = -np.inf
        for pair in range(first[state], first[state + 1]):
            best = max(best, scores[pair])
        if best > -np.inf and (policy[state] < 0 or scores[policy[state]] < best - tie):
            pair = first[state]
            while scores[pair] < best - tie:
                pair += 1
            policy[state] = pair


@lean_kernel
def gauss_seidel(rows: Rows, discount: float, values: Array, order: Array) -> tuple[float, float]:
    """Back up the states in `order`, in place, as if each pair were kept until it moves on.

    Returns the largest change, and the largest size of a value.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    change = size = 0.0
    for state in order:
        best = -np.inf
        for pair in range(first[state], first[state + 1]):
            ahead = staying = 0.0
            k, end = unsigned(indptr[pair]), indptr[pair + 1]
            while k < end:
                moving = probabilities[k] * (successors[k] != state)
                staying += probabilities[k] - moving
                ahead += moving * values[successors[k]]
                k += unsigned(1)
            if indptr[pair] < end and discount * staying < 1:
                steps = 1 / (1 - discount * staying)  # Apart, this waits for no value.
                best = max(best, (rewards[pair] + discount * ahead) * steps)
        best = best if best > -np.inf else 0.0
        change, size = max(change, abs(best - values[state])), max(size, abs(best))
        values[state] = best
    return change, size


@lean_kernel
def improve(
    rows: Rows,
    discount: float,
    values: Array,
    backup: Array,
    policy: Array,
    tie: float,
    begin: int,
    end: int,
) -> Improvement:
    """One Bellman backup that also makes `policy` greedy, changing only for more than `tie`.

    It is for short rows. With few instructions and no branch on a value, many reads overlap.
    """
    first, indptr, successors, probabilities, rewards, _ = rows
    least, greatest, lowest, highest, switched, read = np.inf, -np.inf, np.inf, -np.inf, 0, 0
    for state in range(unsigned(begin), unsigned(end)):
        current = chosen = signed(policy[state])
        pair, stop, kept, best = unsigned(first[state]), first[state + 1], -np.inf, -np.inf
        while pair < stop:
            k, high, ahead = unsigned(indptr[pair]), indptr[pair + unsigned(1)], 0.0
            q, read = rewards[pair] if k < high else -np.inf, read + (k < high)
            while k < high and discount > 0.0:
                ahead, k = ahead + probabilities[k] * values[successors[k]], k + unsigned(1)
            q += discount * ahead
            kept = q if signed(pair) == current else kept
            chosen += (q > best) * (signed(pair) - chosen)
            best, pair = q if q > best else best, pair + unsigned(1)
        if not best > kept + tie:
            best, chosen = kept if current >= 0 else 0.0, current
        policy[state], backup[state] = chosen, best
        switched += chosen != current
        least, greatest = min(least, best - values[state]), max(greatest, best - values[state])
        lowest, highest = min(lowest, best), max(highest, best)
    return least, greatest, lowest, highest, switched, read


@lean_kernel
def improve_lazily(
    rows: Rows,
    discount: float,
    values: Array,
    backup: Array,
    policy: Array,
    tie: float,
    followed: bool,
    ceilings: Array,
    rise: float,
    begin: int,
    end: int,
) -> Improvement:
    """The same for long rows, skipping unread each pair that cannot win.

    No pair's Q value exceeds its ceiling plus `rise`. If `followed`, `backup` already holds the
    policy's own Q values.
    """
    first, indptr, rewards = rows[0], rows[1], rows[4]
    least, greatest, lowest, highest, switched, read = np.inf, -np.inf, np.inf, -np.inf, 0, 0
    for state in range(unsigned(begin), unsigned(end)):
        current = chosen = policy[state]
        best, bar = 0.0, -np.inf
        if current >= 0:
            pair, best = unsigned(current), backup[state]
            if not followed:
                low, high = indptr[pair], indptr[pair + 1]
                best = rewards[pair] + discount * expected(rows, low, high, values)
            bar, ceilings[pair], read = best + tie, best - rise, read + 1
        for pair in range(first[state], first[state + 1]):
            low, high = indptr[pair], indptr[pair + 1]
            if pair == current or low == high or ceilings[pair] + rise <= bar:
                continue
            q, read = rewards[pair], read + 1
            if discount > 0.0:
                q += discount * expected(rows, low, high, values)
            ceilings[pair] = q - rise
            if q > bar:
                best, bar, chosen = q, q, np.int32(pair)
        policy[state], backup[state] = chosen, best
        switched += chosen != current
        least, greatest = min(least, best - values[state]), max(greatest, best - values[state])
        lowest, highest = min(lowest, best), max(highest, best)
    return least, greatest, lowest, highest, switched, read


@lean_kernel
def policy_sweeps(
    rows: Rows,
    stops: Array,
    discount: float,
    old: Array,
    new: Array,
    count: int,
    begin: int,
    end: int,
) -> tuple[float, float]:
    """Apply a policy's backup `count` times, the two arrays taking turns.

    State s has reward `rows[4][s]` and the outcomes from `rows[1][s]` to `stops[s] - 1`. Returns
    the least and greatest change in the last sweep.
    """
    starts, rewards = rows[1], rows[4]
    least, greatest = np.inf, -np.inf
    for _ in range(count):
        least, greatest = np.inf, -np.inf
        for state in range(unsigned(begin), unsigned(end)):
            value = rewards[state] + discount * expected(rows, starts[state], stops[state], old)
            least, greatest = min(least, value - old[state]), max(greatest, value - old[state])
            new[state] = value
        old, new = new, old
    return least, greatest
