"""The exact model of an env that publishes no table, found by exploring it."""
