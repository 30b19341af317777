"""Turning what a user names or passes into problems, methods and policies."""
