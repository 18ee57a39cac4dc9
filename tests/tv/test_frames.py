"""Real frames in, the same kind out."""

import datetime as dt
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.exceptions import ConvergenceWarning

from privlearn import TVPrivatizer
from privlearn.exceptions import (
    DataError,
    DataTypeError,
    ParameterError,
    PrivacyWarning,
    SizeLimitError,
)
from privlearn.metrics import tv_leakage

COLUMNS = ["text", "category", "flag", "whole", "count", "real", "day", "instant", "wait"]


@pytest.mark.parametrize("utility", ["error", "mse", "mutual_information", "target"])
def test_the_release_itself_keeps_the_limit(mixed, utility):
    privatizer = TVPrivatizer("sex", 0.02, utility=utility, output="values", random_state=0)
    privatizer.fit(mixed, mixed["whole"] > 10)
    assert privatizer.raw_leakage_ > 0.15
    assert privatizer.measure(mixed)["leakage"] <= 0.02
    many = pd.concat([mixed] * 100)
    released = privatizer.transform(many.drop(columns="sex"))
    assert tv_leakage(many["sex"], released) < 0.03
    kept = [c for c in COLUMNS if utility != "mse" or c not in ("whole", "count")]
    assert released.dtypes[kept].equals(mixed.dtypes[kept])
    assert (released["day"].dropna().dt.hour == 0).all()
    assert list(privatizer.report(mixed).details[-1].frame["column"]) == COLUMNS


@pytest.mark.parametrize("columns", [*COLUMNS, None])
@pytest.mark.parametrize("convert", [pl.from_pandas, pa.Table.from_pandas])
def test_polars_and_pyarrow_give_what_pandas_gives(mixed, columns, convert):
    privatizer = TVPrivatizer("sex", columns=columns, remainder="passthrough", random_state=0)
    expected, other = convert(privatizer.fit_transform(mixed)), convert(mixed)
    for released in (privatizer.transform(other), privatizer.fit_transform(other)):
        released, wanted = pl.DataFrame(released), pl.DataFrame(expected)
        assert released["category"].dtype in (pl.Categorical, pl.Enum)
        assert released.drop("category").schema == wanted.drop("category").schema
        assert released.cast({"category": pl.String}).equals(wanted.cast({"category": pl.String}))


ODD = {
    "huge": np.repeat([-1e308, 0, 1.7e308], 20),
    "huge and distinct": np.linspace(1e307, 1.7e308, 60),
    "tiny": np.arange(60) * 5e-324,
    "infinite": np.repeat([np.inf, 1, 2], 20),
    "large integers": np.repeat([2**62 + 1, 5, -(2**63)], 20),
    "unsigned": np.iinfo(np.uint64).max - np.arange(60, dtype=np.uint64) * 5000,
    "bytes": [b"a", b"b"] * 30,
    "mixed objects": [1, "a", None] * 20,
    "tuples": [(1, 2), (3, 4)] * 30,
    "decimals": [Decimal(k) / 4 for k in range(60)],
    "dates": [dt.date(2020, 1, 1) + dt.timedelta(k) for k in range(60)],
    "times": [dt.time(1), dt.time(2)] * 30,
    "periods": pd.period_range("2020", periods=3, freq="M").repeat(20),
    "intervals": pd.cut(np.arange(60), 3),
    "nullable booleans": pd.array([True, False, None] * 20),
    "arrow numbers": pd.array([*range(50), *[None] * 10], dtype="int32[pyarrow]"),
    "arrow dates": pd.array([dt.date(2020, 1, 1 + k // 2) for k in range(60)], "date32[pyarrow]"),
    "zeros": np.zeros(60),
    "all missing": [None] * 60,
}


@pytest.mark.parametrize("name", ODD)
@pytest.mark.parametrize("columns", [("odd", 1), None])
def test_odd_columns_are_released_saved_and_loaded(name, columns, tmp_path):
    frame = pd.DataFrame({0: list("aab") * 10 + list("abb") * 10, ("odd", 1): ODD[name]})
    frame["other"] = np.linspace(0, 1, 60)
    frame.index = ["same"] * 60
    privatizer = TVPrivatizer(0, columns=columns, random_state=0).fit(frame)
    released = privatizer.transform(frame)
    assert released.dtypes.iloc[0] == frame.dtypes.iloc[1]
    assert privatizer.report(frame)["Leakage"].value <= 0.01
    privatizer.save(tmp_path / "odd.json")
    loaded = TVPrivatizer.load(tmp_path / "odd.json", random_state=0)
    pd.testing.assert_frame_equal(loaded.transform(frame), released)


def test_arrays_work_by_position(mixed):
    array = mixed[["whole", "sex", "category"]].to_numpy()
    released = TVPrivatizer(1, 1).fit_transform(array)
    np.testing.assert_array_equal(released, array[:, [0, 2]])


def test_columns_that_leak_only_together_are_protected():
    a, b = np.random.default_rng(0).integers(2, size=(2, 20_000))
    frame = pd.DataFrame({"secret": a ^ b, "a": a, "b": b})
    assert (
        tv_leakage(frame["secret"], TVPrivatizer("secret", random_state=0).fit_transform(frame))
        < 0.02
    )
    half = TVPrivatizer("secret", columns="a", remainder="passthrough").fit(frame).report(frame)
    assert half["Leakage"].value <= 0.01
    assert half["Leakage with passed-through columns"].value == pytest.approx(0.5, abs=1e-3)
    assert (half.protected, half.unprotected) == (("a",), ("b",))
    assert any("Privatize or drop 'b'" in note for note in half.warnings)


def test_the_report_measures_each_passed_through_column(adult):
    people = adult[:3000].assign(name=[f"p{k}" for k in range(3000)])
    privatizer = TVPrivatizer("sex", columns="occupation", remainder="passthrough")
    table = privatizer.fit(people).report(people).details[1].frame.set_index("column")
    assert table.loc["relationship", "leakage"] == pytest.approx(
        tv_leakage(people["sex"], people["relationship"])
    )
    assert "identify" in table.loc["name", "note"]
    people = people.drop(columns="name")
    assert privatizer.fit(people).report(people)["Leakage with passed-through columns"].value > 0.27


def test_a_public_report_is_the_same_for_other_data(adult):
    reports = [
        TVPrivatizer("sex", columns="occupation", random_state=0).fit(rows).report(rows).public()
        for rows in (adult[:900], adult[900:3000])
    ]
    assert reports[0].to_text() == reports[1].to_text()
    assert "seeded" in reports[0].to_text()


def test_several_sensitive_columns_are_hidden_together(adult):
    privatizer = TVPrivatizer(["sex", "race"], 0.02, columns="occupation").fit(adult)
    joint = pd.crosstab([adult["sex"], adult["race"]], adult["occupation"].fillna("~"))
    assert tv_leakage(joint.to_numpy() @ privatizer.channel_.to_numpy()) == pytest.approx(0.02)
    assert "Female / Black" in privatizer.group_leakage_.index


def test_a_continuous_attribute_is_binned_and_the_user_is_told(adult):
    with pytest.warns(PrivacyWarning, match="'age' are many and were binned"):
        privatizer = TVPrivatizer("age", columns="relationship", sensitive_bins=4).fit(adult)
    report = privatizer.report(adult)
    assert report.details[0].frame["rows"].between(7000, 9500).tolist() == [True] * 4
    assert any("binned" in limit for limit in report.public().not_covered)


def test_weights_act_like_repeated_rows(mixed):
    weights = np.arange(600) % 4
    privatizer = TVPrivatizer("sex", columns="text")
    repeated = privatizer.fit(mixed.loc[mixed.index.repeat(weights)]).utility_
    assert privatizer.fit(mixed).utility_ != pytest.approx(repeated)
    assert privatizer.fit(mixed, sample_weight=weights * 1e300).utility_ == pytest.approx(repeated)
    assert privatizer.score(mixed, sample_weight=weights) == pytest.approx(-repeated)
    assert privatizer.measure(mixed, sample_weight=weights)["leakage"] == pytest.approx(0.01)


def test_rare_combinations_are_part_of_the_guarantee(adult):
    people = adult[["sex", "occupation", "relationship"]][:2000]
    privatizer = TVPrivatizer("sex", 0.05, group_epsilon=0.06, min_rows=8, random_state=0).fit(
        people
    )
    assert privatizer.report(people)["Rows without a state"].value > 50
    assert privatizer.group_leakage_.max() == pytest.approx(0.06)
    many = pd.concat([people] * 150)
    assert tv_leakage(many["sex"], privatizer.transform(many)) == pytest.approx(
        privatizer.leakage_, abs=0.003
    )


@pytest.mark.parametrize("columns", ["whole", "real"])
def test_mse_scores_what_is_released(mixed, columns):
    known = mixed.dropna()
    privatizer = TVPrivatizer("sex", utility="mse", columns=columns, random_state=0).fit(known)
    many = pd.concat([known] * 100)
    observed = np.square(privatizer.transform(many)[columns] - many[columns]).mean()
    assert privatizer.score(known) == pytest.approx(-observed, rel=0.03)
    assert privatizer.report(known).details[-1].frame["change"][0] == pytest.approx(
        observed**0.5, rel=0.02
    )


def test_posteriors_and_labels_follow_the_channel(mixed):
    privatizer = TVPrivatizer("sex", utility="mutual_information", columns="whole", random_state=0)
    posteriors = privatizer.fit_transform(mixed)
    labels = privatizer.set_params(output="label").fit_transform(mixed)["release"]
    mass = mixed["whole"].value_counts().sort_index().to_numpy()[:, None] * privatizer.channel_
    np.testing.assert_allclose(posteriors, (mass / mass.sum()).T.loc[labels])
    assert privatizer.score(mixed) == pytest.approx(privatizer.utility_)


def test_a_cost_may_be_a_matrix_a_frame_or_a_function(mixed):
    values = np.array([0, 10, 20, 30])
    matrix = np.abs(values[:, None] - values) * (1 + (values[:, None] > values))
    forms = (
        matrix,
        pd.DataFrame(matrix, values, values)[::-1],
        lambda a, b: abs(a - b) * (1 + (a > b)),
    )
    fits = [TVPrivatizer("sex", utility=form, columns="whole").fit(mixed) for form in forms]
    assert [fit.score(mixed) for fit in fits] == pytest.approx([-fits[0].utility_] * 3)


@pytest.mark.parametrize("convert", [pd.DataFrame, pl.from_pandas])
def test_a_cost_frame_may_add_an_output(mixed, convert):
    cost = pd.DataFrame(np.where(np.eye(4), 0, np.inf), list("abcd"), list("abcd")).assign(hidden=1)
    released = TVPrivatizer("sex", utility=cost, columns="category").fit_transform(convert(mixed))
    released = np.array(released["category"].to_list())
    assert ((released == mixed["category"].astype(str)) | (released == "hidden")).all()
    assert 0.2 < (released == "hidden").mean() < 0.8


def test_measure_falls_back_on_the_fit_without_the_attribute(mixed):
    privatizer = TVPrivatizer("sex", 0, columns="whole").fit(mixed[:300])
    assert privatizer.measure(mixed[300:])["leakage"] > 0.005
    assert privatizer.measure(mixed[300:][["whole"]]) == {"leakage": privatizer.leakage_}
    assert "at fit" in privatizer.report(mixed[["whole"]])["Leakage"].note


@pytest.mark.parametrize(
    ("column", "message"), [(np.ones(600), "'new' are constant"), (np.arange(600), "identifier")]
)
def test_a_useless_column_is_named(mixed, column, message):
    with pytest.warns(PrivacyWarning, match=message):
        TVPrivatizer("sex", columns=["text", "new"]).fit(mixed.assign(new=column))


NAMES = [f"SECRET {k}" for k in range(600)]


@pytest.mark.parametrize(
    ("parameters", "change", "error", "message"),
    [
        ({}, lambda f: f[:0], DataError, "0 rows"),
        ({}, lambda f: f[:1], DataError, "1 sample"),
        ({}, lambda f: f[["sex"]], DataError, "No column is left"),
        ({}, lambda f: f.assign(sex="SECRET"), DataError, "one value only"),
        ({}, lambda f: f.assign(sex=NAMES), SizeLimitError, "limit of 100"),
        ({}, lambda f: f.assign(sex=NAMES)[:60], DataError, "identifier"),
        ({}, lambda f: f.assign(name=NAMES), DataError, "'name' looks like an identifier"),
        ({}, lambda f: f.assign(text=[["SECRET"]] * 600), DataTypeError, "'text' holds lists"),
        ({"columns": ["sex"]}, None, ParameterError, "in both"),
        ({"columns": ["txet"]}, None, ParameterError, "Did you mean 'text'"),
        ({"epsilon": np.nan}, None, ParameterError, "epsilon must be"),
        ({"group_epsilon": 2}, None, ParameterError, "group_epsilon must be"),
        ({"max_states": 1001}, None, SizeLimitError, "limit of 1,000"),
        ({"output": "labels"}, None, ParameterError, "Did you mean 'label'"),
        ({"remainder": "keep"}, None, ParameterError, "remainder"),
        ({"utility": "mse", "columns": "text"}, None, ParameterError, "hold categories"),
        ({"utility": "target"}, None, DataError, "requires y"),
        ({"utility": None}, None, ParameterError, "utility must be"),
        ({"utility": np.eye(3), "columns": "text"}, None, ParameterError, "5 states"),
        ({"utility": np.eye(3)}, None, ParameterError, "binned or clustered"),
        ({"utility": pd.DataFrame([[0]]), "columns": "whole"}, None, ParameterError, "lacks 3"),
        ({"utility": lambda a, b: int("SECRET")}, None, ParameterError, "failed with ValueError"),
        (
            {"output": "label", "columns": "text", "remainder": "passthrough"},
            lambda f: f.assign(release=1),
            DataError,
            "Rename",
        ),
    ],
)
def test_a_bad_fit_names_its_cause_and_no_value(mixed, parameters, change, error, message):
    privatizer = TVPrivatizer("sex", **parameters)
    with pytest.raises(error, match=message) as caught:
        privatizer.fit(change(mixed) if change else mixed)
    assert "SECRET" not in f"{caught.value} {caught.value.__context__}"
    assert not hasattr(privatizer, "channel_")


def test_side_arguments_must_line_up(mixed):
    data, sex = mixed[["text"]], mixed["sex"]
    for wrong, message in [(sex[:9], "9 rows"), (sex[::-1], "another order"), ("sex", "name")]:
        with pytest.raises(ValueError, match=message):
            TVPrivatizer().fit(data, sensitive_features=wrong)
    with pytest.raises(ParameterError, match="twice"):
        TVPrivatizer("sex").fit(mixed, sensitive_features=sex)
    forms = sex, sex.tolist(), sex.to_numpy(), pl.from_pandas(sex), pa.array(sex), mixed[["sex"]]
    assert len({TVPrivatizer().fit(data, sensitive_features=form).utility_ for form in forms}) == 1


def test_a_bad_batch_is_refused(mixed):
    privatizer = TVPrivatizer("sex").fit(mixed)
    with pytest.raises(DataError, match="lacks the column.*'real'"):
        privatizer.transform(mixed.drop(columns="real"))
    with pytest.raises(DataTypeError, match="'real' cannot be read as numbers"):
        privatizer.transform(mixed.assign(real="SECRET"))


def test_a_fit_that_runs_out_of_time_says_so_and_keeps_its_limit(adult):
    people = adult[["race", "occupation", "relationship"]]
    with pytest.warns(ConvergenceWarning, match="ran out of time"):
        privatizer = TVPrivatizer("race", utility="mutual_information", time_limit=1e-6).fit(people)
    assert privatizer.measure(people)["leakage"] <= 0.01
    assert not privatizer.optimal_
