"""Worlds with continuous states: their dynamics, and grids that turn them into MDPs."""

from mdp.continuous.dynamics import Dynamics

__all__ = ["Dynamics"]
