"""Transition tables and logs, from a file, a DataFrame or a list of rows."""
