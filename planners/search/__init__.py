"""Methods that plan from the state they are in, and so need not visit every state."""

from planners.search.rtdp import RTDP
from planners.search.sparse import SparseSampling
from planners.search.stop import StOP
from planners.search.uct import UCT

__all__ = ["RTDP", "UCT", "SparseSampling", "StOP"]
