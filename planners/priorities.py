"""A priority queue of the items 0 to n - 1, for use in kernels.

It is a tournament tree in an array of length 2n. Item i's priority is at n + i, and node k holds
the larger of nodes 2k and 2k + 1, so node 1 holds the largest priority.
"""

from mdp._utils.arrays import Array
from mdp._utils.kernels import inner_kernel


@inner_kernel
def pop(priorities: Array) -> int:
    """Return the item of largest priority, and set that priority to 0.

    If n is a power of 2, ties go to the lowest item.
    """
    node, n = 1, len(priorities) // 2
    while node < n:
        node = 2 * node + (priorities[2 * node + 1] > priorities[2 * node])
    set_priority(priorities, node - n, 0.0)
    return node - n


@inner_kernel
def set_priority(priorities: Array, item: int, priority: float) -> None:
    """Set an item's priority, and update its ancestors in the tree."""
    node = len(priorities) // 2 + item
    while node > 0 and priorities[node] != priority:
        priorities[node] = priority
        node, priority = node // 2, max(priority, priorities[node ^ 1])
