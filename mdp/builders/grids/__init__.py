"""Grids: their layout, and the maps and arrows that people type."""
