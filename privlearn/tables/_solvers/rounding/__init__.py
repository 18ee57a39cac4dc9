"""Controlled rounding and cell perturbation as array functions on a ``Problem``."""
