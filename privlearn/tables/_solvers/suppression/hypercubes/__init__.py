"""Deviations that are products of one path in each variable. Importing this loads numba."""
