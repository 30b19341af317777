"""Sparse linear algebra for MDPs: Q values, and the exact evaluation of a Markov chain.

`total_reward` and `average_reward` evaluate a `SparseChain`. Both solve (I - discount * P) x = b
through `linear_system`, which chooses among the direct solvers (`banded`, `elimination`) and the
iterative ones (`iterative`, `multigrid`).
"""
