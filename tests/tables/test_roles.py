"""Columns of another measure stop the run until they have a role."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest

from privlearn.exceptions import DataError, ParameterError
from privlearn.tables import CellSuppressor, ControlledRounder, MinFrequency, Table, audit

CASES = Path(__file__).parents[1] / "cases"
COUNTS = pd.DataFrame({"F": [13, 40, 25, 31], "M": [30, 52, 17, 64]}, index=list("abcd"))


def case(name):
    return pd.read_csv(CASES / f"{name}.csv", index_col=0)


@pytest.mark.parametrize(
    ("name", "columns"),
    [
        ("measures", ["mean_age", "total_cost"]),
        ("percent-column", ["% F"]),
        ("rate", ["Deaths", "Population", "Rate per 100000"]),
        ("numerator", ["Eligible"]),
        ("year-column", ["year"]),
    ],
)
def test_another_measure_stops_the_run_and_no_value_is_shown(name, columns):
    frame = case(name)
    with pytest.raises(DataError, match="roles=") as error:
        ControlledRounder().transform(frame)
    assert all(repr(column) in str(error.value) for column in columns)
    assert not set(re.findall(r"\d+", str(error.value))) & set(frame.astype(str).to_numpy().flat)


@pytest.mark.parametrize(
    "column",
    [
        (100 * COUNTS.F / (COUNTS.F + COUNTS.M)).round(),
        (100 * COUNTS.M / COUNTS.M.sum()).round(),
        (1000 * COUNTS.F / COUNTS.M).round(),
        [2019, 2020, 2021, 2022],
        [1.5, 2.25, 7.1, 3.3],
    ],
)
def test_a_measure_is_known_by_its_figures(column):
    with pytest.raises(DataError, match="The column 'X' looks like"):
        Table.from_frame(COUNTS.assign(X=column))


def test_a_row_of_means_stops_the_run():
    frame = COUNTS.rename(index={"d": "Age, mean"})
    with pytest.raises(DataError, match="The row 'Age, mean'"):
        Table.from_frame(frame)
    assert Table.from_frame(frame, roles={"Age, mean": "drop"}).to_frame().equals(COUNTS[:3])


@pytest.mark.parametrize(
    "names",
    [
        [2020, 2021],
        ["Year 1", "Year 2"],
        ["Rate-capped", "Costa Rica"],
        ["Average", "Good"],
        ["<50%", "50% or more"],
        ["Eligible", "Not eligible"],
        ["Basic rate", "Higher rate"],
        ["First year", "Later"],
    ],
)
def test_ordinary_categories_need_no_role(names):
    frame = COUNTS.assign(M=COUNTS.F + COUNTS.M // 3).set_axis(names, axis=1)
    assert Table.from_frame(frame).values[0] == frame.to_numpy().sum()


def test_a_total_may_be_called_population():
    assert Table.from_frame(COUNTS.assign(Population=COUNTS.sum(axis=1))).values[0] == 272


@pytest.mark.filterwarnings("ignore::privlearn.exceptions.PrivacyWarning")
def test_the_complement_of_a_numerator_is_protected():
    frame, options = case("numerator"), {"roles": {"Vaccinated": "part of Eligible"}}
    published = CellSuppressor(MinFrequency(11), **options).transform(frame)
    assert any(published[name].isna()["A"] and published[name].isna().sum() > 1 for name in frame)
    assert not audit(frame, frame, rules=MinFrequency(11), **options).safe
    with pytest.raises(DataError, match="no part of it"):
        Table.from_frame(frame, roles={"Eligible": "part of Vaccinated"})


@pytest.mark.parametrize("kind", ["indexed", "flat", "polars"])
def test_a_label_is_published_as_it_is(kind):
    frame = case("year-column")
    frame = frame if kind == "indexed" else frame.reset_index()
    frame = pl.from_pandas(frame) if kind == "polars" else frame
    for protector in (ControlledRounder, CellSuppressor):
        published = protector(roles={"year": "label", "X": "drop"}).transform(frame)
        assert list(published.columns) == list(frame.columns)[:-1]
        assert list(published["year"]) == [2021] * 3


def test_a_label_tells_repeated_rows_apart():
    frame = COUNTS.set_axis(list("aabb")).assign(year=[2020, 2021] * 2)
    table = Table.from_frame(frame, roles={"year": "label"})
    assert table.values[table.locate(("All", 2020, "F"))] == 38
    np.testing.assert_array_equal(table.to_frame(), frame)


@pytest.mark.parametrize("roles", [["F"], {"F": "median"}, {"G": "drop"}, {"F": "part of G"}])
def test_bad_roles_are_refused(roles):
    with pytest.raises(ParameterError, match="role"):
        Table.from_frame(COUNTS, roles=roles)


def test_a_part_of_a_total_is_no_percentage_by_chance():
    rows = [[50, 4, 46], [26, 1, 25], [2, 2, 0], [12, 1, 11], [90, 8, 82]]
    frame = pd.DataFrame(rows, ["Aby", "Bry", "Cro", "Dee", "England"], ["Everyone", "x", "y"])
    assert Table.from_frame(frame).values[0] == 90
