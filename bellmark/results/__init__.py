"""What a comparison returns: its statistics and its table."""
