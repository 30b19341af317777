"""Saving and loading: archives that are never unpickled, tables, and other tools' formats."""
