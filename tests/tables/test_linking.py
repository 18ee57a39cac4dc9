"""Linked tables whose variables are nested, and sole contributors across linked tables."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy.optimize import linprog

from privlearn.exceptions import ParameterError, PrivacyWarning
from privlearn.tables import CellSuppressor, PPercent, Table, Tabulator


def deaths(seed, n_districts, n_regions, *, shuffled=True):
    rng = np.random.default_rng(seed)
    region_of = np.arange(n_districts) * n_regions // n_districts
    region_of = rng.permutation(region_of) if shuffled else region_of
    counts = rng.integers(6, 60, (n_districts, 3))
    counts[rng.choice(n_districts, 2, replace=False), [0, 1]] = 2
    cells = rng.permutation(np.repeat(np.arange(counts.size), counts.ravel()))
    district, cause = np.divmod(cells, 3)
    records = pd.DataFrame(
        {
            "district": [f"d{k:03}" for k in district],
            "region": [f"r{k}" for k in region_of[district]],
            "cause": np.array(list("xyz"))[cause],
            "sex": rng.choice(["F", "M"], len(cells)),
        }
    )
    return records, dict(zip(records.district, records.region, strict=True))


def assert_nothing_comes_back(records, region_of, districts, regions):
    """A reader who knows the map cannot rule out that a small count is 5."""
    true = pd.crosstab(records.district, records.cause)
    rows, sums = [], []
    for frame in (districts, regions):
        for (place, cause), value in frame.stack().dropna().items():
            inside = [place in ("All", d, region_of[d]) for d in true.index]
            rows.append(np.outer(inside, [cause in ("All", c) for c in true.columns]).ravel())
            sums.append(float(value))
    small = np.flatnonzero(true.to_numpy().ravel() < 5)
    assert len(small) == 2
    for cell in small:
        aim = -np.eye(true.size)[cell]
        assert -linprog(aim, A_eq=np.array(rows), b_eq=sums, bounds=(1, 1e6)).fun > 5 - 1e-6


def crosstabs(records, *variables):
    return [pd.crosstab(records[name], records.cause, margins=True) for name in variables]


@pytest.mark.parametrize(
    ("convert", "output"),
    [(pd.DataFrame, "auto"), (pd.DataFrame, "table"), (pl.from_pandas, "table")],
)
def test_nesting_is_found_in_the_records(convert, output):
    records, region_of = deaths(0, 120, 3)
    data = convert(records)
    tables = [Tabulator(v, "cause", output=output).transform(data) for v in ("district", "region")]
    published = CellSuppressor().set_output(transform="pandas").transform(tables)
    assert_nothing_comes_back(records, region_of, *published)


@pytest.mark.parametrize(
    ("n_districts", "n_regions", "shuffled"),
    [(3, 2, True), (9, 3, True), (24, 4, True), (150, 3, False)],
)
def test_nesting_is_found_in_the_figures(n_districts, n_regions, shuffled):
    records, region_of = deaths(1, n_districts, n_regions, shuffled=shuffled)
    result = CellSuppressor().protect(crosstabs(records, "region", "district"))
    assert_nothing_comes_back(records, region_of, *result.published[::-1])
    assert any("as the figures show" in line for line in result.table.reading)


def test_figures_that_leave_nesting_open_warn_until_it_is_declared():
    records, region_of = deaths(2, 150, 3)
    tables = crosstabs(records, "district", "region")
    with pytest.warns(PrivacyWarning, match="each 'district' lies within one 'region'.*nested_in="):
        assert any("nested_in=" in line for line in Table.link(tables).reading)
    linked = Table.link(tables, nested_in={"district": region_of})
    assert_nothing_comes_back(records, region_of, *CellSuppressor().transform(linked))
    assert Table.link(tables, nested_in={}).matrix.shape[0] == linked.matrix.shape[0] - 3 * 4
    with pytest.raises(ParameterError, match="do not add up"):
        Table.link(tables, nested_in={"district": region_of | {"d000": "r9"}})


def test_records_in_another_order_are_not_taken_for_the_same_rows():
    records, region_of = deaths(3, 12, 3)
    tables = [
        Tabulator("district", "cause").tabulate(records),
        Tabulator("region", "cause").tabulate(records.sample(frac=1, random_state=0)),
    ]
    assert_nothing_comes_back(records, region_of, *CellSuppressor().transform(tables))


def test_crossed_variables_get_no_equation_and_no_table_holds_its_records():
    records, _ = deaths(4, 120, 3)
    tables = [Tabulator(name, "cause").tabulate(records) for name in ("district", "sex")]
    assert Table.link(tables).matrix.shape == Table.link(tables, nested_in={}).matrix.shape
    assert len(pickle.dumps(tables[1])) < len(records)


def test_two_nested_variables_tie_the_inner_cells():
    records, _ = deaths(5, 8, 2)
    records["group"] = records.cause.map({"x": "xy", "y": "xy", "z": "other"})
    pairs = [("district", "cause"), ("region", "group")]
    table = Table.link([Tabulator(*pair).tabulate(records) for pair in pairs])
    total = table.locate([("All", "All", "r0", "xy")])[0]
    assert 4 * 2 + 1 in np.diff(table.matrix[table.matrix[:, [total]].nonzero()[0]].indptr)


def test_two_firms_alone_in_a_trade_can_be_protected_in_linked_tables():
    rows = [(t, r, p, 90.0 + k) for t in "ab" for r in "NS" for p in "xy" for k in range(6)]
    rows += [("c", "N", "x", 1500.0), ("c", "N", "y", 120.0)]
    records = pd.DataFrame(rows, columns=["trade", "region", "product", "v"])
    tables = [Tabulator("trade", v, values="v").transform(records) for v in ("region", "product")]
    result = CellSuppressor(PPercent(15)).protect(tables)
    assert result.audit.safe
    assert result.published[0].loc["c"].isna().tolist() == [True, False, True]
