"""Two-player zero-sum games: their minimax values, and the regret of a policy in them."""
