import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pytest
from scipy import sparse

from privlearn import Tabulator
from privlearn.base import Column, Frame
from privlearn.exceptions import DataError, ParameterError

MIXED = pl.DataFrame(
    {
        "whole": [2**60 + 1, None, 3],
        "small": pl.Series([1, 2, 3], dtype=pl.UInt8),
        "real": pl.Series([1.5, None, 2.0], dtype=pl.Float32),
        "text": ["x", None, "y"],
        "category": pl.Series(["x", "y", None], dtype=pl.Categorical),
        "declared": pl.Series(["x", "y", None], dtype=pl.Enum(["z", "y", "x"])),
        "flag": [True, None, False],
        "day": [dt.date(2020, 1, 1), None, dt.date(2021, 1, 1)],
        "moment": pl.Series([dt.datetime(2020, 1, 1)] * 2 + [None]).dt.replace_time_zone(
            "Europe/Paris"
        ),
        "wait": [dt.timedelta(days=1), None, dt.timedelta(seconds=3)],
        "money": [Decimal("1.50"), None, Decimal("2.25")],
        "nothing": pl.Series([None] * 3, dtype=pl.String),
    }
)


def rebuilt(data):
    frame = Frame.of(data, allow_empty=True)
    return frame.assemble([Column(name, frame.column(k), k) for k, name in enumerate(frame.labels)])


@pytest.mark.parametrize("rows", [3, 0])
@pytest.mark.parametrize("name", MIXED.columns)
def test_a_column_survives_the_round_trip_in_every_library(name, rows):
    data = MIXED.select(name).head(rows)
    assert rebuilt(data).schema == data.schema
    assert rebuilt(data).equals(data)
    assert rebuilt(data.to_arrow()).schema.types == data.to_arrow().schema.types
    assert rebuilt(data.to_arrow()).to_pylist() == data.to_arrow().to_pylist()
    pd.testing.assert_frame_equal(rebuilt(data.to_pandas()), data.to_pandas())


def test_declared_categories_are_kept_in_order():
    assert list(Frame.of(MIXED.select("declared")).column(0).cat.categories) == ["z", "y", "x"]


def test_index_and_labels_survive_and_nothing_is_shared():
    labels = pd.MultiIndex.from_tuples([("a", 1), ("a", 2)], names=["letter", "digit"])
    data = pd.DataFrame([[1, 2], [3, 4], [5, 6]], index=[30, 10, 10], columns=labels)
    frame = Frame.of(data)
    out = frame.assemble([Column(label, source=k) for k, label in enumerate(frame.labels)])
    pd.testing.assert_frame_equal(out, data)
    assert not np.shares_memory(out.iloc[:, 0].to_numpy(), data.iloc[:, 0].to_numpy())
    assert frame.locate(("a", 2), "columns") == [1]


def test_attrs_do_not_ride_along():
    data = pd.DataFrame({"a": [1]})
    data.attrs["secret"] = 1
    assert rebuilt(data).attrs == {}


def test_columns_are_found_by_name_or_position():
    frame = Frame.of(pd.DataFrame({"age": [1], "sex": [2]}))
    assert frame.locate(["sex", 0], "columns") == [1, 0]
    assert frame.locate(-1, "columns") == [1]
    with pytest.raises(ParameterError, match="sensitive names the column 'sx'.*Did you mean 'sex'"):
        frame.locate("sx", "sensitive")
    with pytest.raises(ParameterError, match="twice"):
        frame.locate(["sex", 1], "columns")
    with pytest.raises(ParameterError, match="not in the data"):
        frame.locate([True, False], "columns")


def test_a_missing_integer_label_is_not_read_as_a_position():
    frame = Frame.of(pd.DataFrame([[1, 2]], columns=[10, 0]))
    assert frame.locate(0, "columns") == [1]
    with pytest.raises(ParameterError, match="not in the data"):
        frame.locate(1, "columns")


def test_a_mixed_list_keeps_its_numbers():
    assert rebuilt([[1, "a"], [2, "b"]]).tolist() == [[1, "a"], [2, "b"]]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (pd.DataFrame({"a": []}), "0 rows"),
        (pd.DataFrame(index=[1]), "0 feature"),
        (pd.DataFrame([[123456.789, 1]], columns=["a", "a"]), "More than one column"),
        (np.array([123456.789, 1]), "Reshape"),
        ([[123456.789], [1, 2]], "differ in length"),
        (np.array([[123456.789 + 1j]]), "Complex"),
        (np.ma.masked_equal([[123456.789, 1]], 1), "Masked"),
        (sparse.eye(2), "sparse"),
        (MIXED.lazy(), "collect"),
        ("people.csv", "got a str"),
    ],
)
def test_bad_data_is_refused_without_showing_it(data, message):
    with pytest.raises(DataError, match=message) as caught:
        Frame.of(data)
    assert "123456" not in str(caught.value)


@pytest.mark.parametrize("rows", [0, 1, 2])
@pytest.mark.parametrize("convert", [lambda data: data, pl.DataFrame.to_arrow])
def test_a_new_column_has_one_dtype_whatever_values_occur(rows, convert):
    new = {
        "whole": pd.array([None, 2**60 + 1], dtype="Int64"),
        "real": np.array([np.nan, 1.5], dtype=np.float32),
        "flag": pd.array([None, True], dtype="boolean"),
        "category": pd.Categorical([None, "a"]),
        "text": pd.array([None, "a"], dtype="string"),
    }
    frame = Frame.of(convert(MIXED.head(rows)), allow_empty=True)
    out = pl.DataFrame(frame.assemble([Column(name, new[name][:rows]) for name in new]))
    assert out.dtypes == [pl.Int64, pl.Float32, pl.Boolean, pl.String, pl.String]
    assert out.rows() == [(None,) * 5, (2**60 + 1, 1.5, True, "a", "a")][:rows]


def test_a_table_is_told_where_it_can_go(adult):
    with pytest.raises(DataError, match="CellSuppressor"):
        Frame.of(Tabulator("sex", "race", values="age").transform(adult))
