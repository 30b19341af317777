"""More than one expected reward: budgets, the chance of reaching states, and doubtful data."""
