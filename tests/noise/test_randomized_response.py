import datetime
import math

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from scipy import stats

from privlearn.exceptions import DataError, ParameterError
from privlearn.noise import RandomizedResponse

DAYS = [datetime.date(2020, 1, 1), datetime.date(2020, 1, 2)]


def test_answers_have_the_textbook_probabilities():
    X = pd.DataFrame({"a": ["x"] * 100_000, "b": True})
    mechanism = RandomizedResponse(
        3, {"a": list("wxyz"), "b": [False, True]}, weights=[1, 2], random_state=0
    )
    release = mechanism.fit_transform(X)
    first, second = (
        np.array([1, math.e, 1, 1]) / (math.e + 3),
        np.array([1, math.e**2]) / (1 + math.e**2),
    )
    assert mechanism.keep_probability_ == pytest.approx([first[1], second[1]])
    assert mechanism.measure(X)["error"] == pytest.approx(1 - (first[1] + second[1]) / 2)
    counts = pd.crosstab(release["a"], release["b"]).to_numpy().ravel()
    assert stats.chisquare(counts, np.outer(first, second).ravel() * len(X)).pvalue > 1e-3


def test_counts_are_unbiased_with_the_stated_error():
    truth, repeats = np.array([700, 250, 50, 0]), 400
    X = np.tile(np.repeat(np.arange(4), truth)[:, None], (1, repeats))
    mechanism = RandomizedResponse(repeats, range(4), random_state=0).fit(X)
    estimates = mechanism.estimate_counts(mechanism.transform(X))
    counts, errors = (estimates[name].unstack().to_numpy() for name in estimates)
    assert counts.sum(axis=1) == pytest.approx(1000)
    assert (
        np.abs(counts.mean(axis=0) - truth) < 4 * errors.mean(axis=0) / math.sqrt(repeats)
    ).all()
    assert counts.std(axis=0) == pytest.approx(errors.mean(axis=0), rel=0.12)


def test_an_undeclared_value_never_passes():
    X = pd.DataFrame({"x": pd.Categorical(["a", "secret", None] * 1000)})
    with pytest.raises(DataError, match="'x' has 2,000 values") as caught:
        RandomizedResponse(1, ["a", "b"]).fit_transform(X)
    assert "secret" not in str(caught.value)
    mechanism = RandomizedResponse(100, ["a", "b"], unknown="random", random_state=0)
    release = mechanism.fit_transform(X)
    assert release["x"].cat.categories.tolist() == ["a", "b"]
    assert release["x"].value_counts()["b"] == pytest.approx(1000, abs=100)
    report = mechanism.report(X, release)
    assert "secret" not in str(report)
    assert "2,000 undeclared values" in report.warnings[0]


@pytest.mark.parametrize("dtype", [pd.Series(["a"]).dtype, "category", "string"])
def test_a_missing_value_can_be_a_category(dtype):
    X = pd.DataFrame({"x": ["a", None] * 1000}, dtype=dtype)
    mechanism = RandomizedResponse(1, [np.nan, "a"], random_state=0)
    release = mechanism.fit_transform(X)
    assert release["x"].dtype == dtype
    assert (release["x"].isna() == X["x"].isna()).mean() == pytest.approx(0.731, abs=0.04)
    assert mechanism.estimate_counts(release)["count"].tolist() == pytest.approx(
        [1000, 1000], abs=150
    )


@pytest.mark.parametrize(
    "values",
    [
        np.array([1, 2], np.int8),
        [True, False],
        [0.5, 1.5],
        ["a", 1],
        DAYS,
        pd.to_datetime(DAYS),
        pd.array([1, None], "Int32"),
        pd.Categorical(["low", "high"], ["low", "high"], ordered=True),
        pd.cut([1, 2], 2),
    ],
)
def test_pandas_dtypes_are_kept(values):
    X = pd.DataFrame({"x": values}, index=[5, 3])
    pd.testing.assert_frame_equal(RandomizedResponse(100, list(values)).fit_transform(X), X)


def test_a_category_that_the_dtype_cannot_hold_widens_it():
    X = pd.DataFrame({"x": np.ones(200, np.int8)})
    for extra in (1000, 0.5, "other", None):
        for data in (X, pl.from_pandas(X), pa.Table.from_pandas(X))[: 1 if extra == "other" else 3]:
            release = RandomizedResponse(0.1, [1, extra], random_state=0).fit_transform(data)
            values = (
                release["x"].to_pylist() if isinstance(data, pa.Table) else release["x"].to_list()
            )
            assert {None if pd.isna(value) else value for value in values} == {1, extra}


@pytest.mark.parametrize(
    ("values", "dtype"),
    [
        (["a", "b"], pl.String),
        (["a", None], pl.Enum(["a"])),
        (["b", "a"], pl.Enum(["b", "a"])),
        ([1, None], pl.Int16),
        ([True, False], pl.Boolean),
        (DAYS, pl.Date),
    ],
)
def test_polars_and_pyarrow_dtypes_are_kept(values, dtype):
    X = pl.DataFrame({"x": values}, {"x": dtype})
    release = RandomizedResponse(100, values).fit_transform(X)
    assert release.equals(X)
    assert release.schema == X.schema
    from_arrow = pl.from_arrow(RandomizedResponse(100, values).fit_transform(X.to_arrow()))
    assert from_arrow["x"].to_list() == values


def test_dtypes_do_not_carry_undeclared_categories():
    enum = pl.DataFrame({"x": ["a", "secret"]}, {"x": pl.Enum(["a", "b", "secret"])})
    mechanism = RandomizedResponse(1, ["a", "b"], unknown="random")
    assert mechanism.fit_transform(enum).schema["x"] == pl.Enum(["a", "b"])
    coded = pa.table({"x": pa.array(["a", "secret"]).dictionary_encode()})
    assert "secret" not in str(mechanism.fit_transform(coded))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"categories": None}, "never read from the data"),
        ({"categories": "ab"}, "must be a list"),
        ({"categories": ["a"]}, "two or more"),
        ({"categories": ["a", "b", "a"]}, "each once"),
        ({"categories": [["a", "b"]]}, "dict of lists"),
        ({"unknown": "keep"}, "unknown must be"),
        ({"epsilon": 0}, "epsilon must be"),
        ({"epsilon": 1e-30}, "too small"),
    ],
)
def test_bad_parameters(people, options, message):
    with pytest.raises(ParameterError, match=message):
        RandomizedResponse(**{"categories": ["a", "b"], "columns": "town", **options}).fit(people)
