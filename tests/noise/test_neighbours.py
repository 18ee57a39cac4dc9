"""Neighbouring data sets differ in the noisy output and in nothing else."""

import io
import warnings
from datetime import date

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_html_repr

from privlearn import LaplaceMechanism, RandomizedResponse, Tabulator, TVPrivatizer
from privlearn.exceptions import DataTypeError, ParameterError, PrivacyWarning

ODD = ["01", "1.5", "x", "", "True", str(2**63), "1e400"]
READERS = {
    "pandas": lambda text: pd.read_csv(io.StringIO(text)),
    "nullable": lambda text: pd.read_csv(io.StringIO(text), dtype_backend="numpy_nullable"),
    "polars": lambda text: pl.from_pandas(pd.read_csv(io.StringIO(text))),
    "pyarrow": lambda text: pa.Table.from_pandas(pd.read_csv(io.StringIO(text))),
}


def schema(frame):
    return frame.dtypes.to_dict() if isinstance(frame, pd.DataFrame) else frame.schema


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize(
    "mechanism",
    [
        RandomizedResponse(200, [0, 1], unknown="random"),
        RandomizedResponse(200, ["0", "1"], unknown="random"),
        LaplaceMechanism(1e6, (0, 1), missing="fill", fill_value=0, decimals=0, clip=True),
        LaplaceMechanism(1e9, (0, 1), missing="fill", fill_value=0, decimals=2),
    ],
)
def test_one_odd_value_changes_no_other_row_and_no_dtype(mechanism, reader):
    def released(first):
        X = READERS[reader](f"id,x\n0,{first}\n" + "0,1\n0,0\n" * 20)
        fitted = clone(mechanism).set_params(columns="x").fit(X)
        release = fitted.transform(X)
        return schema(release), list(np.asarray(release["x"]))[1:], str(fitted.report(X).public())

    expected = released("1")
    assert [int(value) for value in expected[1]] == [1, 0] * 20
    for odd in ODD:
        assert released(odd) == expected, odd


@pytest.mark.parametrize("odd", [["a"], {"a": 1}, "yes\0", b"yes", 1j])
def test_an_odd_object_is_unknown_or_missing_by_itself(odd):
    X = pd.DataFrame({"x": [odd, "yes", "yes", "yes"], "n": [odd, 1, "1", 1.0]}, dtype=object)
    answers = RandomizedResponse(200, ["no", "yes"], columns="x", unknown="random")
    assert answers.fit_transform(X)["x"].tolist()[1:] == ["yes"] * 3
    numbers = LaplaceMechanism(1e9, (0, 1), columns="n", missing="fill", fill_value=0, decimals=0)
    assert numbers.fit_transform(X)["n"].tolist() == [0, 1, 1, 1]
    with pytest.raises(DataTypeError):
        LaplaceMechanism(1, (0, 1), columns="n").fit_transform(X)


def test_dates_match_when_one_value_leaves_the_column_as_text():
    days = [date(2024, 1, 1), date(2024, 1, 2)]
    mechanism = RandomizedResponse(200, days, unknown="random")
    text = pd.DataFrame({"x": ["2024-01-02", "2024-01-01", "soon"]})
    parsed = text.apply(pd.to_datetime, errors="coerce")
    assert mechanism.fit_transform(text)[:2].equals(mechanism.fit_transform(parsed)[:2])
    assert mechanism.fit_transform(text)["x"].tolist()[:2] == days[::-1]


def test_categories_that_differ_only_in_spelling_stay_apart():
    X = pd.DataFrame({"x": ["01", "1"]})
    assert RandomizedResponse(200, ["1", "01"]).fit_transform(X).equals(X)


@pytest.mark.parametrize("raw", [["c", "secret", "a"], ["a", "b", "c"]])
def test_released_codes_follow_the_declared_order(raw):
    mechanism = RandomizedResponse(1, ["b", "a", "c"], unknown="random")
    release = mechanism.fit_transform(pl.DataFrame({"x": raw}, {"x": pl.Categorical}))
    assert release.schema["x"] == pl.Enum(["b", "a", "c"])
    coded = pa.table({"x": pa.array(raw).dictionary_encode()})
    assert mechanism.fit_transform(coded)["x"].chunk(0).dictionary.to_pylist() == ["b", "a", "c"]


@pytest.mark.parametrize("labels", [["a", "b", "c"], ["a", "b", "Total"]])
def test_a_chance_sum_is_treated_like_its_neighbour(labels):
    reports = set()
    for last in (30, 31):
        table = pd.DataFrame({"n": [10, 20, last]}, labels)
        mechanism = LaplaceMechanism(sensitivity=1, public_labels=True)
        with warnings.catch_warnings(action="error"):
            release = mechanism.fit_transform(table)["n"]
        assert np.isclose(release.iloc[2], release.iloc[:2].sum(), 1e-12) == ("Total" in labels)
        reports.add(str(mechanism.report(table).public()))
    assert len(reports) == 1


def test_records_are_not_called_private_under_a_sensitivity():
    records = pd.DataFrame({"pay": [52_000.0, 31_000.0]})
    for data in (records, records.to_numpy(), records.iloc[[1, 0]]):
        with pytest.warns(PrivacyWarning, match="does not protect records"):
            report = LaplaceMechanism(sensitivity=1).fit(data).report(data)
        assert report.guarantee.startswith("If adding or removing one person changes")
        assert "are not protected: they need bounds" in " ".join(report.not_covered)


def test_counts_need_a_sensitivity_that_covers_one_person(Mechanism, people):
    counts = Tabulator("town", categories={"town": ["a", "b"]}).fit_transform(people)
    replaced = 2 if Mechanism is LaplaceMechanism else np.sqrt(2)
    for neighbours, least in (("add_remove", 1), ("replace", replaced)):
        Mechanism(sensitivity=least, neighbours=neighbours).fit_transform(counts)
        with pytest.raises(ParameterError, match="One person changes these counts"):
            Mechanism(sensitivity=0.999 * least, neighbours=neighbours).fit_transform(counts)
    Mechanism(sensitivity=0.001).fit_transform(counts / 1000)
    with pytest.warns(PrivacyWarning, match="at least 1"):
        Mechanism(sensitivity=0.5, public_labels=True).fit([[3]])
    with pytest.warns(PrivacyWarning, match="Give sensitivity for a table"):
        Mechanism(bounds=(0, 9)).fit(counts)


@pytest.mark.parametrize(
    ("mechanism", "change"),
    [
        (LaplaceMechanism(1, (0, 9), columns=["a"], remainder="passthrough"), {"columns": ["b"]}),
        (LaplaceMechanism(1, (0, 9)), {"bounds": (0, 99)}),
        (LaplaceMechanism(1, (0, 9)), {"weights": np.array([1, 2])}),
        (RandomizedResponse(1, [0, 1]), {"categories": [0, 1, 2]}),
        (TVPrivatizer("a", 0.5), {"epsilon": 0}),
    ],
)
def test_a_changed_parameter_stops_every_kind_of_release(mechanism, change):
    X = pd.DataFrame({"a": [0, 1] * 50, "b": [0, 0, 1, 1] * 25})
    mechanism = clone(mechanism).fit(X)
    ticket, before = mechanism.start_release(), mechanism.get_params()
    mechanism.set_params(**change)
    for release in (
        lambda: mechanism.transform(X),
        lambda: mechanism.transform_chunk(X, ticket, position=0),
        mechanism.start_release,
    ):
        with pytest.raises(ParameterError, match=f"{next(iter(change))} has changed"):
            release()
    assert len(mechanism.set_params(**before | {"random_state": 3}).transform(X)) == 100


def test_a_parameter_edited_in_place_stops_the_release(people):
    mechanism = LaplaceMechanism(1, (0, 99), columns=["age"], remainder="passthrough").fit(people)
    mechanism.columns.append("hours")
    with pytest.raises(ParameterError, match="columns has changed"):
        mechanism.transform(people)


def test_the_notebook_display_leaves_out_confidential_attributes():
    X = pd.DataFrame({"a": [0, 1] * 50, "b": ["rare-value", "x", "x", "y"] * 25})
    for mechanism in (TVPrivatizer("a", 0.1).fit(X), Tabulator("b", "a").fit(X)):
        for shown in (mechanism, make_pipeline(mechanism)):
            page = estimator_html_repr(shown)
            assert "rare-value" not in page
            for name in mechanism.confidential_attributes:
                assert hasattr(mechanism, name) and name not in page


@pytest.mark.parametrize("kind", [np.asarray, pd.DataFrame, pl.DataFrame])
def test_each_column_of_a_wide_frame_keeps_its_own_settings(Mechanism, kind):
    X = np.tile(np.arange(900.0), (40, 1))
    X[0] = np.nan
    bounds = {k: (k - 2, k - 1) if k % 2 else (k, k + 1) for k in range(900)}
    fills = {k: k + 0.25 for k in range(900)}
    release = Mechanism(1e9, bounds=bounds, missing="fill", fill_value=fills).fit_transform(kind(X))
    low, high = np.array(list(bounds.values())).T
    expected = np.where(np.isnan(X), np.arange(900) + 0.25, X).clip(low, high)
    assert np.abs(np.asarray(release) - expected).max() < 0.01
