"""Tournaments of two-player games, computed exactly."""
