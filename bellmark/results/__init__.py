"""What a comparison returns: its DataFrames, its statistics and its printed table."""
