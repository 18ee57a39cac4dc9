"""The search for cheap patterns in many-way tables. Importing its modules imports numba."""
