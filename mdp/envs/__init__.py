"""Gymnasium and PettingZoo envs: a model as an env, and creating and stepping a user's env."""
