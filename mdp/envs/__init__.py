"""Gymnasium and PettingZoo envs: a model as an env, and resolving and stepping a user's env."""
