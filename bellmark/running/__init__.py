"""Carrying out runs: what is scored, how, where, and what is kept."""
