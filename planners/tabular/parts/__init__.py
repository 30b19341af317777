"""What the tabular algorithms hold and call: tables, traces, counts, and sources of steps."""
