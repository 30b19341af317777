"""Tournaments: who enters, how each pairing goes, and the table of them all."""
