import itertools
import math
import signal
import subprocess
import sys
import time
from types import SimpleNamespace

import numpy as np
import pytest

from privlearn._core.progress import Deadline
from privlearn.datasets import make_count_table, make_linked_tables, make_table
from privlearn.exceptions import InfeasibleError, TimeLimitError
from privlearn.tables import CellPerturber, ControlledRounder, MinFrequency, Table, read_jj
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.rounding import lattice, local_search, search, splitting
from privlearn.tables._solvers.rounding.clauses import Clauses, sat_advice
from privlearn.tables._solvers.rounding.grid import rounding_grid
from privlearn.tables._solvers.rounding.levels import narrow
from privlearn.tables._solvers.rounding.separation import RoundingIncumbent

FOREVER = WorkLimit(Deadline(None))


def grid_of(table, base, *, restricted=True, step=1):
    problem = table.to_problem(hiding=False)
    return rounding_grid(problem, base, zero_restricted=restricted, max_step=step)


def plain(table):
    return table.replace(sensitive=False, weights=1)


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.parametrize(("restricted", "step"), [(True, 1), (False, 1), (True, 2)])
def test_the_loss_is_that_of_brute_force(seed, restricted, step, known):
    rng = np.random.default_rng(seed)
    inner, weights = rng.integers(0, 7, (2, 2, 2)), rng.choice([0, 1, 2, 30], 27)
    table, every = (
        known.table_of(inner),
        known.all_roundings(inner, 3, restricted=restricted, step=step),
    )
    rounder = ControlledRounder(3, zero_restricted=restricted, max_step=step, cost=weights)
    if not len(every):
        with pytest.raises(InfeasibleError):
            rounder.protect(table)
        return
    result = rounder.protect(table)
    assert (every == result.values).all(axis=1).any()
    assert result.cost == (np.abs(every - table.values) @ weights).min()
    assert result.optimal


@pytest.mark.parametrize(
    "table",
    [make_table((5, 5, 6)), make_table(((2, 3), (3, 2))), make_linked_tables()],
    ids=["three ways", "two hierarchies", "linked"],
)
def test_the_loss_is_that_of_an_integer_program(table, known):
    result = ControlledRounder(5, zero_restricted=False, time_limit=None).protect(plain(table))
    known.assert_rounded(result, 5, 5)
    assert result.cost == pytest.approx(known.least_loss(table, 5, restricted=False))
    assert result.optimal


def test_a_wider_step_rounds_a_table_that_has_no_adjacent_rounding():
    # The cells keep the ratio 1:3:4, so the first goes to 0 or 2 and the last to 0 or 8.
    table = Table([1, 3, 4], [[3, -1, 0], [1, 1, -1]])
    with pytest.raises(InfeasibleError, match="max_step=2"):
        ControlledRounder(2).protect(table)
    result = ControlledRounder(2, zero_restricted=False, max_step=2).protect(table)
    assert result.values.tolist() in ([0, 0, 0], [2, 6, 8])
    assert "at most 2 bases" in result.report().guarantee


@pytest.mark.parametrize("seed", range(30))
def test_clauses_agree_with_enumeration(seed):
    rng = np.random.default_rng(seed)
    values, matrix = rng.integers(0, 9, 9), rng.choice([-2, -1, -1, 0, 1, 1], (4, 9))
    values[:4] += -(np.c_[np.zeros((4, 4), int), matrix[:, 4:]] @ values + values[:4]) % 3
    matrix[:, :4] = np.eye(4)
    grid = grid_of(Table(values, matrix, rhs=matrix @ values), 3, restricted=seed % 2 == 0)
    every = np.array(list(itertools.product(*map(np.arange, grid.low, grid.high + 1))))
    if (every @ matrix.T == grid.rhs).all(axis=1).any():
        assert grid.admits(
            Clauses(grid, pytest.importorskip("pycryptosat").Solver(), FOREVER).solve(FOREVER)
        )
    else:
        with pytest.raises(InfeasibleError):
            Clauses(grid, pytest.importorskip("pycryptosat").Solver(), FOREVER).solve(FOREVER)


@pytest.mark.parametrize("seed", range(4))
def test_the_lattice_holds_every_rounding_and_only_additive_tables(seed, known):
    inner = np.random.default_rng(seed).integers(0, 9, (2, 2, 2))
    grid = grid_of(known.table_of(inner), 4, step=2)
    found = lattice.find_lattice(grid, FOREVER)
    start, moves = found.start[found.group], found.moves.toarray()[found.group]
    assert np.array_equal(grid.matrix @ start, grid.rhs)
    assert not np.any(grid.matrix @ moves)
    wanted = (known.all_roundings(inner, 4, restricted=True, step=2) / 4 - grid.origin - start).T
    np.testing.assert_array_equal(moves @ np.linalg.lstsq(moves, wanted)[0].round(), wanted)


def test_the_lattice_proves_a_clash_of_parities(parity_cube):
    with pytest.raises(InfeasibleError):
        lattice.find_lattice(grid_of(parity_cube, 2), FOREVER)


def search_alone(problem, grid, monkeypatch, rounds=2):
    monkeypatch.setattr(local_search.Clauses, "solve", lambda *_: None)
    incumbent = RoundingIncumbent(problem, narrow(problem, grid), FOREVER, FOREVER)
    list(itertools.islice(local_search.local_search(incumbent), rounds))
    return incumbent


@pytest.mark.parametrize("dense", [True, False])
def test_local_search_alone_comes_near_the_optimum(dense, monkeypatch, known):
    if not dense:
        monkeypatch.setattr(lattice, "MOST_DENSE_MOVES", 0)
        monkeypatch.setattr(splitting, "MOST_DENSE_MOVES", 0)
    table = plain(make_table((4, 5, 5)))
    grid = grid_of(table, 5, restricted=False)
    incumbent = search_alone(table.to_problem(hiding=False), grid, monkeypatch, rounds=1)
    assert grid.admits(incumbent.best)
    assert incumbent.cost <= 1.08 * known.least_loss(table, 5, restricted=False)


def test_local_search_is_steered_to_a_safe_rounding(monkeypatch, known):
    table = known.table_of([11, 21, 30]).with_cells(["c0"], status="sensitive", protection=(0, 4))
    table = table.with_attacker(["c1", "c2"]).replace(weights=1)
    grid = grid_of(table, 5, restricted=False)
    incumbent = search_alone(table.to_problem(hiding=False), grid, monkeypatch, rounds=1)
    assert len(incumbent.cuts)
    assert known.is_safe(table, grid.values(incumbent.best), 5, [2, 3])


@pytest.mark.parametrize("estimator", [ControlledRounder, CellPerturber])
def test_small_counts_in_three_ways(estimator, known):
    table = make_count_table((4, 4, 3)).replace(sensitive=False, weights=1)
    result = estimator(10, MinFrequency(5), time_limit=None).protect(table)
    assert result.table.sensitive.any()
    assert known.is_safe(result.table, result.values, 10)


@pytest.fixture
def stop_after(monkeypatch):
    """Makes time run out at the given look at the clock, which is one point on any machine."""

    def set_limit(looks):
        left = itertools.count(looks, -1)
        remaining = property(lambda _: 600.0 * (next(left) > 0))
        monkeypatch.setattr(WorkLimit, "remaining", remaining)

    return set_limit


@pytest.fixture
def without_sat(monkeypatch):
    monkeypatch.setitem(sys.modules, "pycryptosat", None)


@pytest.mark.parametrize("estimator", [ControlledRounder, CellPerturber])
@pytest.mark.parametrize("looks", [0, 1, 3])
def test_a_time_out_is_not_reported_as_infeasibility(estimator, looks, stop_after):
    table = make_table((4, 4, 4, 3), protection=1)
    stop_after(looks)
    with pytest.raises(TimeLimitError, match="though one may exist. Raise time_limit"):
        estimator(10, time_limit=600).protect(table)


@pytest.mark.parametrize("looks", [0, 5, 20])
def test_without_sat_a_time_out_is_still_a_time_out(looks, stop_after, without_sat, monkeypatch):
    monkeypatch.setattr(search, "_FEW_FRACTIONS", 0)
    table = plain(make_table((5, 5, 6)))
    stop_after(looks)
    with pytest.raises(TimeLimitError, match="max_step=2, or use CellPerturber"):
        ControlledRounder(time_limit=600).protect(table)


def test_without_sat_the_closest_rounding_is_found(without_sat, monkeypatch, known):
    monkeypatch.setattr(search, "_FEW_FRACTIONS", 0)
    monkeypatch.setattr(search, "_OPENING_ROUNDS", 1)
    table = plain(make_table((5, 5, 6)))
    result = ControlledRounder(time_limit=None).protect(table)
    assert (result.cost, result.optimal) == (pytest.approx(known.least_loss(table, 5)), True)


@pytest.mark.parametrize("few_fractions", [0, 100], ids=["lattice", "branching"])
def test_without_sat_infeasibility_is_proven(few_fractions, parity_cube, without_sat, monkeypatch):
    monkeypatch.setattr(search, "_FEW_FRACTIONS", few_fractions)
    with pytest.raises(InfeasibleError, match="No rounding exists"):
        ControlledRounder(2, zero_restricted=True, time_limit=None).protect(parity_cube)


def test_the_extra_is_advised_only_where_it_is_missing_and_could_help(monkeypatch):
    flat, cube = (make_table(shape).to_problem(hiding=False) for shape in ((3, 3), (3, 3, 3)))
    monkeypatch.setitem(sys.modules, "pycryptosat", SimpleNamespace(Solver=object))
    assert sat_advice(cube) == ""
    monkeypatch.setitem(sys.modules, "pycryptosat", None)
    assert "privlearn[sat]" in sat_advice(cube)
    assert sat_advice(flat) == ""


def test_at_the_limit_the_best_rounding_so_far_comes_with_a_true_bound(monkeypatch, known):
    table, offer = plain(make_table((5, 5, 6))), RoundingIncumbent.offer

    def stop_after_the_first(self, z):
        broken = offer(self, z)
        if self.best is not None:
            monkeypatch.setattr(WorkLimit, "remaining", 0.0)
        return broken

    least = known.least_loss(table, 5)
    monkeypatch.setattr(RoundingIncumbent, "offer", stop_after_the_first)
    monkeypatch.setattr(search, "_FEW_FRACTIONS", 0)
    result = ControlledRounder(time_limit=None).protect(table)
    known.assert_rounded(result, 5, 4)
    assert result.lower_bound <= round(least) < result.cost
    assert not result.optimal
    assert 0 < result.gap < math.inf
    assert "not proven" in result.report().warnings[0]


@pytest.mark.parametrize("estimator", [ControlledRounder, CellPerturber])
def test_progress_is_shown_only_when_asked(estimator, capsys):
    table = plain(make_table((3, 3)))
    estimator(time_limit=None).protect(table)
    assert not capsys.readouterr().err
    estimator(progress=True, time_limit=600).protect(table)
    assert "0/600 s" in capsys.readouterr().err


@pytest.mark.skipif(sys.platform == "win32", reason="needs POSIX signals")
def test_ctrl_c_stops_an_endless_search():
    script = """
import signal
from privlearn.datasets import make_table
from privlearn.tables import ControlledRounder
signal.signal(signal.SIGINT, signal.default_int_handler)
table = make_table((7, 7, 7, 7, 4), sensitive=0)
try:
    print("started", flush=True)
    ControlledRounder(time_limit=None).protect(table)
except KeyboardInterrupt:
    print("stopped", ControlledRounder().protect(make_table((3, 3), sensitive=0)).optimal)
"""
    child = subprocess.Popen([sys.executable, "-c", script], stdout=subprocess.PIPE, text=True)
    try:
        assert child.stdout.readline() == "started\n"
        time.sleep(0.5)
        child.send_signal(signal.SIGINT)
        assert child.communicate(timeout=120)[0] == "stopped True\n"
    finally:
        child.kill()


def test_hier13_has_no_adjacent_rounding_but_a_perturbation(outside_file):
    table = read_jj(outside_file("tables/crplib/hier13.jj.gz"))
    with pytest.raises(InfeasibleError, match="No rounding exists.*max_step=2"):
        ControlledRounder(5, time_limit=None).protect(plain(table))
    result = CellPerturber(250, time_limit=None).protect(table)
    assert result.audit.safe
    assert np.abs(result.values - table.values).max() <= 250
