"""Gridworlds: maps in, and arrows out."""

from mdp.grids.build import gridworld

__all__ = ["gridworld"]
