"""Additive noise on records."""

import tracemalloc
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from privlearn.exceptions import DataError, DataTypeError, ParameterError
from privlearn.noise import GaussianMechanism, LaplaceMechanism
from privlearn.noise._sampler import SAMPLERS

INTEGERS = [f"{sign}int{bits}" for sign in ("", "u") for bits in (8, 16, 32, 64)]
NULLABLE = [name.capitalize().replace("Ui", "UI") for name in INTEGERS]
OTHERS = ["float16", "float32", "float64", "longdouble", "Float32", "Float64", "object", ">f8"]
OTHERS += ["int16[pyarrow]", "double[pyarrow]", "Sparse[int]"]


@pytest.mark.parametrize("shape", [(40_000, 2), (3000, 40), (20, 3000)])
def test_each_column_gets_its_own_scale(Mechanism, shape):
    X = np.random.default_rng(0).random(shape)
    bounds = {k: (0, 1 + 7 * (k % 3)) for k in range(shape[1])}
    mechanism = Mechanism(bounds=bounds, random_state=0)
    noise = ((mechanism.fit_transform(X) - X) / mechanism.scale_).ravel()
    assert stats.kstest(noise, "laplace" if Mechanism is LaplaceMechanism else "norm").pvalue > 1e-3
    assert len(np.unique(noise)) == noise.size


def test_noise_is_never_reused(Mechanism):
    zeros = np.zeros((500, 2))
    mechanism = Mechanism(bounds=(0, 1), random_state=0).fit(zeros)
    first, neighbour = mechanism.transform(zeros), zeros.copy()
    neighbour[-1, 1] = 1
    others = [
        first[:, ::-1],
        mechanism.transform(zeros + 1),
        mechanism.transform(neighbour),
        Mechanism(2, bounds=(0, 1), random_state=0).fit_transform(zeros),
        Mechanism(bounds=(0, 2), random_state=0).fit_transform(zeros),
        Mechanism(bounds=(0, 1), random_state=0)
        .fit_transform(pd.DataFrame(zeros, columns=["a", "b"]))
        .to_numpy(),
    ]
    for other in others:
        assert abs(np.corrcoef(first[:, 0], other[:, 0])[0, 1]) < 0.2


def test_bounds_are_never_read_from_the_data(Mechanism):
    with pytest.raises(ParameterError, match=r"needs bounds or sensitivity.*bounds=\(0, 100\)"):
        Mechanism().fit([[20], [30], [1e6]])


def test_nothing_escapes_clipping(Mechanism):
    X = np.array([[5], [np.nan], [np.inf], [-40]])

    def release(**options):
        return Mechanism(1e9, bounds=(0, 10), **options).fit_transform(X)[:, 0]

    with pytest.raises(DataError, match="1 missing value.*fill"):
        release()
    assert release(missing="fill", fill_value=3) == pytest.approx([5, 3, 10, 0], abs=0.01)
    assert release(missing="fill", fill_value=99) == pytest.approx([5, 10, 10, 0], abs=0.01)
    assert release(missing="keep") == pytest.approx([5, np.nan, 10, 0], abs=0.01, nan_ok=True)
    report = Mechanism(bounds=(0, 10), missing="keep").fit(X).report(X)
    assert "reveals who has none" in " ".join(report.not_covered)
    assert "2 values" in report.warnings[0]


@pytest.mark.parametrize("value", [0.0, 1.0, 0.1, 1e-300])
def test_every_input_lands_on_one_grid(Mechanism, value):
    mechanism = Mechanism(bounds=(0, 1), random_state=0)
    release = mechanism.fit_transform(np.full((20_000, 1), value))
    [step], _ = SAMPLERS[mechanism._noise].grid(mechanism.scale_)
    assert step >= 2.0**-53
    assert (release % step == 0).all()
    low_bits = np.bincount((release[:, 0] / step).astype(np.int64) % 64)
    assert stats.chisquare(low_bits).pvalue > 1e-4


@pytest.mark.parametrize("dtype", INTEGERS + NULLABLE + OTHERS)
def test_every_numeric_dtype_gets_the_same_noise(dtype):
    plain = pd.DataFrame({"x": [0, 5, 100, 127]})
    X = plain.astype(dtype)
    mechanism = LaplaceMechanism(1, (0, 100), random_state=0)
    expected = mechanism.fit_transform(plain)["x"].tolist()
    assert mechanism.fit_transform(X)["x"].tolist() == pytest.approx(expected, rel=1e-6)
    whole = mechanism.set_params(decimals=0, clip=True).fit_transform(X)["x"]
    assert whole.tolist() == np.clip(np.round(expected), 0, 100).tolist()
    keeps = dtype in INTEGERS + NULLABLE and dtype.lower() != "uint64"
    assert whole.dtype == dtype if keeps else whole.dtype.kind == "i"


def test_booleans_decimals_and_huge_integers_are_numbers():
    X = pd.DataFrame({"a": [True, False], "b": [Decimal("0.5"), 10**400], "c": [2**64 - 1, 0]})
    X["d"] = pd.array([True, None])
    release = LaplaceMechanism(1e9, (0, 1), missing="fill", fill_value=0).fit_transform(X)
    assert release.to_numpy(float) == pytest.approx(
        np.array([[1, 0.5, 1, 1], [0, 1, 0, 0]]), abs=1e-6
    )


def test_small_integers_do_not_wrap_around():
    X = np.full((1000, 1), 250, np.uint8)
    release = LaplaceMechanism(1, (0, 255), decimals=0, random_state=0).fit_transform(X)
    assert release.dtype == np.int64
    assert release.min() < 0 < 255 < release.max()


@pytest.mark.parametrize(
    ("dtype", "bounds", "decimals", "ends"),
    [
        ("float64", (0.5, 9.5), 0, (1, 9)),
        ("float64", (0.01, 0.3), 1, (0.1, 0.3)),
        ("int64", (3, 97), -1, (10, 90)),
        ("float32", (0.7, 1.1), None, (0.7, 1.1)),
    ],
)
def test_rounded_and_clipped_output_stays_in_range(dtype, bounds, decimals, ends):
    mechanism = LaplaceMechanism(1, bounds, decimals=decimals, clip=True, random_state=0)
    release = mechanism.fit_transform(np.ones((500, 1), dtype))
    low, high = float(release.min()), float(release.max())
    assert bounds[0] <= low < high <= bounds[1]
    assert (low, high) == pytest.approx(ends)
    assert release.dtype == (np.int64 if decimals == 0 else dtype)


def test_decimals_and_fill_values_by_column(people):
    people.loc[10, "hours"] = np.nan
    release = LaplaceMechanism(
        1e9,
        (0, 100),
        columns=["age", "hours"],
        decimals={"age": 0},
        missing="fill",
        fill_value={"age": 1, "hours": 2.5},
    ).fit_transform(people)
    assert release.dtypes.tolist() == [np.int64, np.float64]
    assert release["hours"].tolist() == pytest.approx([40, 2.5, 60], abs=1e-3)


@pytest.mark.parametrize("decimals", [None, 0])
@pytest.mark.parametrize("kind", [pd.DataFrame, pl.DataFrame, pa.table])
def test_kept_blanks_stay_blank_and_do_not_change_the_dtype(kind, decimals):
    mechanism = LaplaceMechanism(1, (0, 9), missing="keep", decimals=decimals)
    full = mechanism.fit_transform(kind({"x": [1, 2, 3]}))
    holed = mechanism.transform(kind({"x": [1, None, 3]}))
    assert holed[:0].equals(full[:0])
    assert pa.table(holed)["x"].is_null().to_pylist() == [False, True, False]


def test_threads_do_not_change_a_seeded_release(Mechanism):
    X = np.random.default_rng(0).random((150_000, 3))
    one, two = (Mechanism(bounds=(0, 1), n_jobs=n, random_state=0).fit_transform(X) for n in (1, 2))
    assert (one == two).all()


@pytest.mark.parametrize("seed", [None, 0])
def test_memory_is_little_more_than_the_output(seed):
    X = pd.DataFrame(np.zeros((1_000_000, 2), np.int32))
    mechanism = GaussianMechanism(bounds=(0, 1), random_state=seed).fit(X)
    mechanism.transform(X.head())
    tracemalloc.start()
    mechanism.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.5 * 8 * X.size


@given(
    st.lists(st.floats(allow_nan=False), min_size=1, max_size=4),
    st.floats(-1e270, 1e270),
    st.floats(1e-12, 10),
    st.floats(1e-6, 1e9),
    st.sampled_from([None, 0, 15, -15]),
)
@pytest.mark.filterwarnings("error")
def test_extreme_magnitudes_give_a_finite_release(values, low, reach, epsilon, decimals):
    bounds = (low, low + reach * max(abs(low), 1e-200))
    mechanism = LaplaceMechanism(epsilon, bounds, decimals=decimals, random_state=0)
    X = np.array(values)[:, None]
    error = np.abs(mechanism.fit_transform(X) - X.clip(*bounds))
    assert (error <= 40 * mechanism.w1_bound_ + 1e-15 * abs(low)).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"epsilon": 0}, "epsilon must be a finite number above 0"),
        ({"epsilon": np.inf}, "epsilon must be"),
        ({"epsilon": "1"}, "epsilon must be"),
        ({"sensitivity": 1}, "not both"),
        ({"bounds": (5, 5)}, "low below high"),
        ({"bounds": (0, np.inf)}, "finite"),
        ({"bounds": (None, 5)}, "finite"),
        ({"bounds": 100}, "pair"),
        ({"bounds": [(0, 1), (0, 1)]}, "Each end"),
        ({"bounds": {"age": (0, 1)}}, r"no entry for the column 'hours'.*columns=\['age'\]"),
        ({"bounds": {"agee": (0, 1)}}, "Did you mean 'age'"),
        ({"columns": ["hour"]}, "Did you mean 'hours'"),
        ({"columns": []}, "columns is empty"),
        ({"weights": [1]}, "list of 2"),
        ({"weights": [1, 0]}, "above 0"),
        ({"remainder": "keep"}, "remainder must be"),
        ({"missing": "drop"}, "missing must be"),
        ({"missing": "fill"}, "go together"),
        ({"fill_value": 1}, "go together"),
        ({"missing": "fill", "fill_value": np.nan}, "fill_value must be"),
        ({"decimals": 0.5}, "decimals must be"),
        ({"decimals": 0, "clip": True, "bounds": (0.1, 0.9)}, "No value with 0 decimals"),
        ({"clip": (0, 1)}, "True or False"),
        ({"n_jobs": 0}, "n_jobs"),
        ({"ledger": "budget.db"}, "Ledger.open"),
    ],
)
def test_bad_parameters_name_the_cause(Mechanism, people, options, message):
    with pytest.raises(ParameterError, match=message):
        Mechanism(**{"bounds": (0, 100), "columns": ["age", "hours"], **options}).fit(people)


@pytest.mark.parametrize("options", [{"delta": 0}, {"delta": 1}, {"calibration": "exact"}])
def test_bad_gaussian_parameters(options):
    with pytest.raises(ParameterError, match=f"{next(iter(options))} must be"):
        GaussianMechanism(bounds=(0, 1), **options).fit([[0]])


@pytest.mark.parametrize(
    "values",
    [["1", "b"], pd.Categorical([1, 2]), pd.to_datetime([1, 2]), pd.to_timedelta([1, 2]), [1j, 2]],
)
def test_a_column_that_is_not_numeric_is_refused(values):
    with pytest.raises(DataTypeError, match="'x'.*RandomizedResponse"):
        LaplaceMechanism(1, (0, 1)).fit(pd.DataFrame({"x": values}))


def test_an_empty_frame_is_refused(Mechanism, people):
    with pytest.raises(DataError, match="0 rows"):
        Mechanism(bounds=(0, 1), columns="age").fit(people).transform(people.head(0))
