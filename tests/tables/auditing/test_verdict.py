import pickle
from dataclasses import replace

import numpy as np
import pytest

from privlearn._core.progress import Deadline
from privlearn.exceptions import DataError, TimeLimitError
from privlearn.tables._auditing import PUBLIC, audit_bounds, cell_ranges
from privlearn.tables._problem import Attacker

WORKED = [[20, 50, 10], [8, 19, 22], [17, 32, 12]]
PATTERN = [4, 6, 8, 10]


@pytest.mark.parametrize(
    ("bounds", "expected"),
    [
        (lambda v: (0 * v, np.inf + v), (5, 30)),
        (lambda v: (0 * v + 1, np.inf + v), (6, 29)),
        (lambda v: (0.5 * v, 1.5 * v), (18, 26)),
    ],
)
def test_worked_example(kit, bounds, expected):
    problem = kit.crosstab(WORKED, sensitive=[6], lpl=2, upl=4)
    lower, upper = bounds(problem.values)
    problem = replace(problem, lower=lower, upper=upper)
    verdict = pickle.loads(pickle.dumps(audit_bounds(problem, *kit.hide(problem, PATTERN))))
    assert verdict.safe
    assert np.ravel(verdict.intervals()).tolist() == list(expected)


def test_two_hidden_cells_in_each_line_are_not_enough(kit):
    inner = [[20, 30, 2, 40], [25, 35, 45, 50], [55, 60, 21, 22], [65, 70, 23, 24]]
    problem = kit.crosstab(inner, sensitive=[2], upl=1e-6)
    verdict = audit_bounds(problem, *kit.hide(problem, [0, 1, 5, 6, 2, 12, 13, 17, 18]))
    assert not verdict.safe
    assert verdict.attacker_name(2) == "public"
    assert np.ravel(verdict.intervals()).tolist() == [2, 2]


def test_a_lone_respondent_subtracts_their_own_cell(kit):
    lone = Attacker(np.array([4]), np.array([8.0]), np.array([8.0]), name="lone")
    problem = kit.crosstab(WORKED, sensitive=[6], lpl=2, upl=4, attackers=(lone,))
    verdict = audit_bounds(problem, *kit.hide(problem, PATTERN))
    assert (verdict.attacker_name(6), verdict.attacker_name(4)) == ("lone", None)
    assert np.ravel(verdict.intervals(attacker=0)).tolist() == [22, 22]
    assert audit_bounds(problem, *kit.hide(problem, [*PATTERN, 5, 9])).safe


def test_a_false_or_withheld_cell_is_noticed(kit):
    problem = kit.crosstab([[3, 1e14], [5, 7]], must_publish=[3])
    assert audit_bounds(problem, problem.values, problem.values).safe
    shown = problem.values + (np.arange(9) == 1)
    verdict = audit_bounds(problem, shown, shown)
    assert not verdict.safe
    assert np.flatnonzero(verdict.contradicted).tolist() == [1]
    verdict = audit_bounds(problem, *kit.hide(problem, [3, 4]))
    assert not verdict.safe
    assert np.flatnonzero(verdict.withheld).tolist() == [3]


@pytest.mark.parametrize("ways", [2, 3])
@pytest.mark.parametrize("large", [10, 1e6, 1e12, 1e14])
@pytest.mark.parametrize("unit", [1, 0.01, 2.0**-60, 2.0**60])
def test_ties_pass_and_near_misses_fail_at_any_magnitude(kit, ways, large, unit):
    inner = np.full((2,) * ways, large * unit)
    inner.flat[0], inner.flat[1] = 3 * unit, 7 * unit
    cube = np.arange(3**ways).reshape((3,) * ways)[(slice(2),) * ways].ravel()
    for lpl, upl, spl, safe in [
        (3, 7, 10, True),
        (3 + 1e-7, 7, 0, False),
        (3, 7 + 1e-7, 0, False),
        (0, 0, 10, True),
        (0, 0, 10 + 1e-7, False),
    ]:
        levels = {"lpl": lpl * unit, "upl": upl * unit, "spl": spl * unit}
        problem = kit.crosstab(inner, sensitive=[0], upper=inner.sum(), **levels)
        verdict = audit_bounds(problem, *kit.hide(problem, cube))
        assert verdict.safe is safe
    assert np.ravel(verdict.intervals()) / unit == pytest.approx([0, 10], abs=1e-9)


def random_case(kit, seed):
    rng = np.random.default_rng(seed)
    shape = [(5,), (3, 4), (4, 4), (2, 2, 3), (3, 3, 2)][seed % 5]
    problem = kit.crosstab(rng.integers(0, 9, shape))
    values, n = problem.values, problem.values.size
    hidden = rng.random(n) < rng.uniform(0.55, 0.95)
    width = np.where(rng.random((2, n)) < seed % 3 / 2, rng.integers(0, 6, (2, n)), np.inf) * 1.0
    lower, upper = values - np.where(hidden, width[0], 0), values + np.where(hidden, width[1], 0)
    sensitive = np.isin(np.arange(n), rng.choice(np.flatnonzero(hidden | (np.arange(n) == 0)), 4))
    attackers = []
    for _ in range(rng.integers(4)):
        cells = rng.choice(n, rng.integers(1, 4), replace=False)
        slack = rng.integers(0, 3, (2, cells.size)) * rng.integers(2)
        attackers.append(
            Attacker(
                cells,
                values[cells] - slack[0],
                values[cells] + slack[1],
                targets=np.flatnonzero(sensitive)[:2] if rng.random() < 0.3 else None,
                upl=rng.integers(0, 5, n) * 1.0 if rng.random() < 0.3 else None,
            )
        )
    lpl, upl = np.minimum(rng.integers(0, 3, n), values), rng.integers(0, 4, n) * 1.0
    spl = rng.integers(0, 10, n) * (rng.random(n) < 0.4) * 1.0
    changes = {"sensitive": sensitive, "lpl": lpl, "upl": upl, "spl": spl}
    return replace(problem, attackers=tuple(attackers), **changes), lower, upper


@pytest.mark.parametrize("seed", range(45))
def test_verdicts_and_intervals_match_naive_linear_programs(kit, seed):
    problem, lower, upper = random_case(kit, seed)
    verdict = audit_bounds(problem, lower, upper)
    assert verdict.protected[~problem.sensitive].all()
    for cell in np.flatnonzero(problem.sensitive):
        value, breakers = problem.values[cell], []
        for who, attacker in enumerate([None, *problem.attackers], PUBLIC):
            low, high = kit.naive_range(problem, lower, upper, cell, attacker)
            assert np.ravel(verdict.intervals([cell], who)) == pytest.approx([low, high], abs=1e-7)
            upl = problem.upl
            if attacker is not None:
                named = attacker.targets
                if cell in attacker.cells if named is None else cell not in named:
                    continue
                upl = upl if attacker.upl is None else attacker.upl
            spare = (value - low - problem.lpl[cell], high - value - upl[cell])
            if min(*spare, high - low - problem.spl[cell]) < -1e-7:
                breakers.append(who)
        assert verdict.protected[cell] == (not breakers)
        if breakers:
            assert verdict.broken_by[cell] in ([PUBLIC] if PUBLIC in breakers else breakers)


@pytest.mark.parametrize("seed", range(15))
@pytest.mark.parametrize("unit", [1, 0.01, 1e-12, 1234567.89])
def test_ranges_need_no_true_values(kit, seed, unit):
    problem, lower, upper = random_case(kit, seed)
    expected = audit_bounds(problem, lower, upper).intervals(lower < upper)
    found = cell_ranges(problem.matrix, 0, lower.clip(0) * unit, upper * unit, lower < upper)
    assert np.array(found) / unit == pytest.approx(np.array(expected), abs=1e-7)


@pytest.mark.parametrize("hidden", [[], [0], [0, 1, 3, 4]])
def test_ranges_refuse_a_release_that_does_not_add_up(kit, hidden):
    problem = kit.crosstab([[3, 1e12], [5, 7]])
    lower, upper = kit.hide(problem, hidden)
    lower[2] = upper[2] = upper[2] + 1
    with pytest.raises(DataError, match="No table agrees"):
        cell_ranges(problem.matrix, 0, lower.clip(0), upper, hidden)


def test_bad_input_is_never_called_safe(kit):
    problem = kit.crosstab(WORKED, sensitive=[6], lpl=2, upl=4)
    lower, upper = kit.hide(problem, PATTERN)
    with pytest.raises(DataError, match="NaN"):
        audit_bounds(problem, lower * np.nan, upper)
    with pytest.raises(DataError, match="16 numbers"):
        audit_bounds(problem, lower[1:], upper)
    with pytest.raises(DataError, match="not a number"):
        audit_bounds(replace(problem, upl=problem.upl * np.nan), lower, upper)
    with pytest.raises(DataError, match="equations"):
        audit_bounds(replace(problem, values=problem.values + 1), lower, upper)
    with pytest.raises(TimeLimitError):
        audit_bounds(problem, lower, upper, deadline=Deadline(0))
