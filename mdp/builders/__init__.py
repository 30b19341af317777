"""Building models from arrays, functions and gridworld maps."""
