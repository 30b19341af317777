"""Methods that plan from the state they are in, and so need not visit every state."""

from mdp.policy import Policy
from planners.search.rtdp import RTDP
from planners.search.sparse import SparseSampling
from planners.search.stop import StOP
from planners.search.uct import UCT

__all__ = ["RTDP", "UCT", "SparseSampling", "StOP"]

METHODS: dict[str, type[Policy]] = {
    "uct": UCT,
    "sparse_sampling": SparseSampling,
    "stop": StOP,
    "rtdp": RTDP,
}
"""Each search, by its name in `compare`."""
