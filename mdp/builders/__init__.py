"""Builders: arrays, tables, logs, functions and environments, each turned into an MDP."""
