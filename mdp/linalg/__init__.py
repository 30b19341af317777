"""The Markov chain that a policy makes of a model, and the linear algebra that scores it."""
