"""Executing the runs of a comparison, scoring them and storing them."""
