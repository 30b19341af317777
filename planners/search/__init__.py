"""Online planning: methods that search from the current state, and need not visit them all."""

from planners.search.online import Decision
from planners.search.rtdp import RTDP
from planners.search.sparse_sampling import SparseSampling
from planners.search.stop import StOP
from planners.search.uct import UCT

__all__ = ["RTDP", "UCT", "Decision", "SparseSampling", "StOP"]
