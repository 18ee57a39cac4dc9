import re

import numpy as np
import pandas as pd
import pytest

from privlearn.exceptions import InfeasibleError, PrivacyWarning
from privlearn.tables import CellPerturber, ControlledRounder, MinFrequency, PPercent, Tabulator


def random_case(known, seed, shape):
    """A small table whose bounds and levels are tight enough for the equations to matter."""
    rng = np.random.default_rng(seed)
    inner = rng.integers(0, 9, shape)
    table = known.table_of(inner)
    n, values = len(table), table.values
    lower = np.maximum(values - rng.choice([0, 1, 9, 9, 9], n), 0)
    upper = values + rng.choice([0, 1, 9, 9, 9], n)
    sensitive = np.isin(np.arange(n), rng.choice(n, 2))
    lower[sensitive], upper[sensitive] = 0, np.inf
    levels = {
        "lpl": np.minimum(rng.integers(0, 3, n), values),
        "upl": rng.integers(0, 4, n),
        "spl": rng.integers(0, 6, n),
    }
    return inner, table.replace(lower=lower, upper=upper, sensitive=sensitive, **levels)


@pytest.mark.parametrize("restricted", [True, False])
@pytest.mark.parametrize(
    ("seed", "shape"), [(k, (2, 2)) for k in range(20)] + [(k, (2, 2, 2)) for k in range(8)]
)
def test_the_loss_is_that_of_the_closest_safe_rounding(seed, shape, restricted, known):
    inner, table = random_case(known, seed, shape)
    every = known.all_roundings(inner, 4, restricted=restricted)
    every = every[((every > table.lower - 4) & (every < table.upper + 4)).all(axis=1)]
    losses = np.abs(every - table.values).sum(axis=1)
    safe = (k for k in np.argsort(losses) if known.is_safe(table, every[k], 4 - restricted))
    best, rounder = next(safe, None), ControlledRounder(4, zero_restricted=restricted)
    if best is None:
        with pytest.raises(InfeasibleError):
            rounder.protect(table)
        return
    result = rounder.protect(table)
    assert result.cost == losses[best]
    assert result.optimal
    assert known.is_safe(table, result.values, 4 - restricted)


def test_small_counts_go_up_where_zero_would_give_them_away():
    frame = pd.DataFrame([[1, 33, 20], [43, 58, 2]])
    assert ControlledRounder(5).transform(frame).loc[0, 0] == 0
    result = ControlledRounder(5, MinFrequency(5)).protect(frame)
    assert result.published.loc[0, 0] == result.published.loc[1, 2] == 5
    assert result.audit.interval((0, 0))[1] >= 5


def test_auto_lets_multiples_move_when_only_that_holds_the_levels():
    frame = pd.DataFrame([[1, 1, 1, 20], [30, 40, 50, 60]])
    with pytest.raises(InfeasibleError):
        ControlledRounder(5, MinFrequency(5), zero_restricted=True).protect(frame)
    with pytest.warns(PrivacyWarning, match="allowed to move"):
        assert ControlledRounder(5, MinFrequency(5)).protect(frame).audit.safe


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("estimator", [ControlledRounder, CellPerturber])
def test_levels_hold_against_each_sole_contributor(seed, estimator, known):
    inner = np.random.default_rng(seed).choice([1, 1, 1, 2, 9, 14], (4, 5))
    settings = {"zero_restricted": False} if estimator is ControlledRounder else {}
    result = estimator(5, MinFrequency(4), **settings).protect(known.table_of(inner, kind="count"))
    for cell in np.flatnonzero(result.table.values == 1)[:2]:
        assert known.is_safe(result.table, result.values, 5, [cell])


def test_an_insider_changes_the_rounding(known):
    table = known.table_of([11, 21, 30]).with_cells(["c0"], status="sensitive", protection=(0, 4))
    informed = table.with_attacker(["c1", "c2"])
    rounder = ControlledRounder(5, zero_restricted=False)
    plain, guarded = rounder.protect(table), rounder.protect(informed)
    assert plain.values[0] == 60
    assert not known.is_safe(plain.table, plain.values, 5, [2, 3])
    assert guarded.values[0] == 65
    assert known.is_safe(guarded.table, guarded.values, 5, [2, 3])


@pytest.mark.parametrize("estimator", [ControlledRounder, CellPerturber])
def test_magnitudes_under_the_p_percent_rule(estimator, known):
    rng = np.random.default_rng(0)
    firms = pd.DataFrame(rng.integers(0, 4, (70, 2)), columns=["region", "trade"])
    firms["sales"] = rng.lognormal(4, 1.2, 70).round(2)
    table = Tabulator("region", "trade", values="sales").fit_transform(firms)
    result = estimator(250, PPercent(10)).protect(table)
    assert result.table.sensitive.any()
    assert known.is_safe(result.table, result.values, 250)


@pytest.mark.filterwarnings("ignore::privlearn.exceptions.PrivacyWarning")
@pytest.mark.parametrize(
    ("estimator", "settings", "smallest"),
    [
        (ControlledRounder, {"zero_restricted": True}, 14),
        (ControlledRounder, {}, 11),
        (CellPerturber, {}, 11),
    ],
)
def test_too_small_a_base_names_the_cell_and_the_smallest_base(estimator, settings, smallest):
    frame = pd.DataFrame([[47, 131], [243, 158]], index=["a", "b"], columns=["x", "y"])

    def run(base):
        return estimator(base, sensitive=[("a", "x")], protection=(13, 8), **settings).protect(
            frame
        )

    for base in range(2, smallest):
        with pytest.raises(InfeasibleError, match=re.escape("('a', 'x')")) as caught:
            run(base)
        assert f"smallest base that could work is {smallest}." in str(caught.value)
        assert "47" not in str(caught.value)
    assert run(smallest).audit.safe


@pytest.mark.parametrize("estimator", [ControlledRounder, CellPerturber])
def test_levels_past_the_public_bounds_fit_no_base(estimator):
    with pytest.raises(InfeasibleError, match=r"No base can protect \(0, 0\)"):
        estimator(50, sensitive=[(0, 0)], protection=(4, 4)).protect(pd.DataFrame([[3, 9], [8, 7]]))
