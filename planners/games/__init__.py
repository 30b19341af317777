"""Minimax values of two-player games, which `solve` reaches, and what a policy loses in them."""
