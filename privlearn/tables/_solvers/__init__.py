"""The solvers: array functions on a ``Problem``. The methods are in docs/tables-search.md."""
