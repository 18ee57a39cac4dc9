"""A two-way table whose first pattern takes long."""

from privlearn.datasets import make_benchmark_table
from privlearn.tables._solvers.suppression import suppress_complete, turns


def test_a_two_way_table_that_starts_slowly_still_gets_its_optimum(monkeypatch):
    search, calls = turns.search, []

    def slow_at_first(*arguments):
        calls.append(arguments)
        return search(*arguments) if len(calls) > 1 else None

    monkeypatch.setattr(turns, "search", slow_at_first)
    problem = make_benchmark_table("2d-100").to_problem(singletons=False)
    found = suppress_complete(problem, time_limit=None, work_limit=36)
    assert (found.cost, found.optimal) == (347, True)  # τ-ARGUS's optimal solver agrees
