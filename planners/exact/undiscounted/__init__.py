"""Discount 1, where loops decide whether there is an answer, and small changes prove nothing."""
