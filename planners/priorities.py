"""A priority queue of numbered things, for kernels.

It is a tournament: of n things, i's priority is at n + i, and node k holds the greater of 2k and
2k + 1. So node 1 holds the greatest.
"""

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel


@inner_kernel
def pop(priorities: Array) -> int:
    """The thing with the greatest priority, which falls to 0. If n is a power of 2, the first."""
    node, n = 1, len(priorities) // 2
    while node < n:
        node = 2 * node + (priorities[2 * node + 1] > priorities[2 * node])
    set_priority(priorities, node - n, 0.0)
    return node - n


@inner_kernel
def set_priority(priorities: Array, thing: int, priority: float) -> None:
    """Give a thing this priority, and replay its matches."""
    node = len(priorities) // 2 + thing
    while node > 0 and priorities[node] != priority:
        priorities[node] = priority
        node, priority = node // 2, max(priority, priorities[node ^ 1])
