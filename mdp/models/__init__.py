"""MDPs, POMDPs and games: their sparse storage, labels, measures and sampling."""
