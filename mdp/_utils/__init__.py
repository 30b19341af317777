"""Argument checks, Numba kernels, progress bars, seeding and Gymnasium spaces."""
