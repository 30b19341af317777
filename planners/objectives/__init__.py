"""Objectives beyond expected return: constraints, reachability and robustness."""
