"""Builders: arrays, counts, functions and maps, each turned into an MDP."""
