"""GroupAggregator against pandas, and its guarantee on neighbouring data sets."""

import math
from dataclasses import dataclass
from decimal import Decimal
from functools import reduce

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner
from scipy import stats

from privlearn import GroupAggregator
from privlearn.cli import main
from privlearn.exceptions import BudgetExceededError, ParameterError, PrivacyWarning
from privlearn.noise import Ledger
from privlearn.noise._grouping import bounding, estimates, plan
from privlearn.testing import check_mechanism

FUNCTIONS = ["size", "count", "sum", "mean", "var", "std", "median", "p90"]
EVERYTHING = {name: ("spent", name) for name in FUNCTIONS} | {"people": ("id", "nunique")}
COUNTS = {"rows": ("id", "size"), "people": ("id", "nunique")}
quiet = pytest.mark.filterwarnings("ignore::privlearn.exceptions.PrivacyWarning")


@dataclass
class Pieces:
    frames: list

    def head(self):
        return self.frames[0]

    def reduce(self, summarize, merge):
        return reduce(merge, (summarize(frame, k) for k, frame in enumerate(self.frames)))


def visits(rows=3000, people=400, shops=3):
    rng = np.random.default_rng(0)
    spent = np.where(rng.random(rows) < 0.1, np.nan, rng.gamma(3, 10, rows))
    ids, where = rng.integers(people, size=rows), rng.integers(shops, size=rows)
    return pd.DataFrame({"id": ids, "shop": where, "spent": spent})


def aggregator(aggregates=EVERYTHING, by="shop", **settings):
    usual = {"contributor": "id", "bounds": (10, 80), "epsilon": 1e7, "random_state": 0}
    return GroupAggregator(by, aggregates, **usual | settings)


def exact(data):
    grouped = data.assign(spent=data["spent"].clip(10, 80)).groupby("shop")
    spent = grouped["spent"]
    return spent.agg(FUNCTIONS[:4]).assign(
        var=spent.var(ddof=0),
        std=spent.std(ddof=0),
        median=spent.agg(lambda x: np.nanquantile(x, 0.5, method="inverted_cdf")),
        p90=spent.agg(lambda x: np.nanquantile(x, 0.9, method="inverted_cdf")),
        people=grouped["id"].nunique(),
    )


@pytest.mark.parametrize("groups", [{"keys": [0, 1, 2]}, {"delta": 1e-6}])
def test_with_little_noise_the_figures_are_those_of_pandas(groups):
    data = visits()
    release = aggregator(max_groups=3, max_rows=20, **groups).fit_transform(data)
    pd.testing.assert_frame_equal(release, exact(data), rtol=5e-3)
    alone = aggregator({"sum": ("spent", "sum")}, contributor=None, **groups).fit_transform(data)
    np.testing.assert_allclose(alone["sum"], exact(data)["sum"], rtol=1e-6)


def test_intervals_cover_the_figures():
    data = visits(40_000, 40_000, 200).assign(id=range(40_000))
    release = aggregator(epsilon=10, keys=range(200), confidence=0.9).fit_transform(data)
    for name, true in exact(data).items():
        low, high = release[f"{name}_low"], release[f"{name}_high"]
        assert true.between(low, high).mean() > 0.84, name
        assert release[name].between(low, high).all()
        assert (high - low).median() < 20 * (release[name] - true).abs().mean(), name
        if name in ("sum", "mean"):
            assert true.between(low, high).mean() < 0.96


def test_the_stated_variance_of_a_cumulative_count_is_that_of_its_noise():
    noise = np.random.default_rng(0).normal(size=(600, 4096 + 256 + 16))
    below = estimates.cumulative_counts(noise)
    found = (below - 0.9 * below[:, -1:]).var(axis=0)
    np.testing.assert_allclose(found, estimates.excess_variances(0.9), rtol=0.3)


def test_a_person_is_bounded_across_chunks_of_any_dtype():
    rows = pd.DataFrame({"id": 7, "shop": np.repeat(range(5), 4), "spent": 50.0})
    frames = [rows, rows.astype(float), rows.astype(str), rows.astype({"id": "category"}), rows[:0]]
    fitted = aggregator(COUNTS, keys=range(5), max_groups=2, max_rows=6).fit(rows)
    assert sorted(fitted.transform_chunks(Pieces(frames))["rows"]) == [0, 0, 0, 6, 6]


def test_kept_rows_and_groups_are_a_fair_sample():
    grid = pd.MultiIndex.from_product([range(2000), range(4), [10, 80]]).to_frame(index=False)
    data = grid.set_axis(["id", "shop", "spent"], axis=1)
    fitted = aggregator({"n": ("id", "size"), "mean": ("spent", "mean")}, delta=1e-6).fit(data)
    release = fitted.transform_chunks(Pieces([data[k::3] for k in range(3)]))
    assert release["n"].sum() == 2000
    assert stats.chisquare(release["n"]).pvalue > 0.001
    np.testing.assert_allclose(release["mean"], 45, atol=6)


def test_dask_and_polars_give_the_same_counts():
    dd, pl = pytest.importorskip("dask.dataframe"), pytest.importorskip("polars")
    from privlearn.dask import fit_transform

    data = visits()
    mechanism = aggregator(COUNTS, delta=1e-6, max_groups=3, max_rows=2)
    sizes = data.groupby(["shop", "id"]).size().clip(upper=2).groupby("shop")
    expected = sizes.agg(rows="sum", people="size")
    pd.testing.assert_frame_equal(fit_transform(mechanism, dd.from_pandas(data, 10)), expected)
    pd.testing.assert_frame_equal(mechanism.fit_transform(pl.from_pandas(data)), expected)


def proven_epsilon(function, copies=3000):
    """A lower bound on the epsilon of a release at epsilon 1, wrong with a chance below 0.001.

    Each copy of the experiment has four groups of its own. In the larger data set one person has
    eight rows, far out of bounds, in each, and they lie in two chunks.
    """
    person = np.repeat(np.arange(copies), 16)
    rows = pd.DataFrame({"id": person, "shop": 4 * person + np.arange(len(person)) % 4, "x": 1e6})
    column = "id" if function == "nunique" else "x"
    mechanism = aggregator(
        {"y": (column, function)},
        epsilon=1,
        keys=range(4 * copies),
        max_groups=2,
        max_rows=2,
    ).fit(rows)
    step = {"sum": 160, "nunique": 1}.get(function, 2)
    without, beside = (
        mechanism.transform_chunks(Pieces(frames))["y"].clip(0, step).to_numpy().reshape(-1, 4)
        for frames in ([rows[:0]], [rows, rows.assign(shop=rows["shop"] ^ 1)])
    )
    bounds = []
    for cut in step * np.array([0.9, 1.9, 2.9, 3.9]):
        rare, common = ((release.sum(axis=1) > cut).sum() for release in (without, beside))
        low = stats.beta.ppf(1e-4, common, copies - common + 1)
        bounds.append(math.log(low / stats.beta.isf(1e-4, rare + 1, copies - rare)))
    return max(bounds)


@quiet
@pytest.mark.parametrize("function", ["size", "nunique", "sum"])
def test_neighbours_cannot_be_told_apart_beyond_epsilon(function):
    assert 0.1 < proven_epsilon(function) < 1


@quiet
@pytest.mark.parametrize("fault", ["no limits", "limits for each chunk", "noise for one row"])
def test_a_planted_fault_is_caught(fault, monkeypatch):
    limits, noise = bounding.ContributionLimits, plan._noise
    if fault == "no limits":
        monkeypatch.setattr(limits, "apply", lambda self, rows: rows)
    elif fault == "limits for each chunk":
        join = limits.join
        monkeypatch.setattr(limits, "join", lambda self, pieces: join(limits(99, 99), pieces))
    else:
        monkeypatch.setattr(plan, "_noise", lambda kind, share, _: noise(kind, share, limits(1, 1)))
    assert proven_epsilon("sum", 12_000 if fault == "limits for each chunk" else 3000) > 1


def test_the_noise_of_every_total_pays_for_the_most_that_a_person_can_move_it(monkeypatch):
    seen = []
    add = plan.Noise.add
    monkeypatch.setattr(plan.Noise, "add", lambda n, x, s: seen.append(x / n.scale) or add(n, x, s))
    data = visits()
    greedy = pd.DataFrame({"id": -1, "shop": [0, 1, 2] * 50, "spent": np.inf})
    mechanism = aggregator(epsilon=3, keys=[0, 1, 2], max_groups=2, max_rows=3)
    mechanism.fit_transform(data)
    mechanism.transform(pd.concat([data, greedy]))
    moved = sum(np.abs(a - b).sum() for a, b in zip(seen[:6], seen[6:], strict=True))
    assert 3 * (1 - 1e-5) < moved <= 3


def test_groups_of_one_person_come_out_as_rarely_as_delta_says():
    people = np.repeat(np.arange(10_000), 5)
    data = pd.DataFrame({"id": people, "shop": range(len(people))})
    with pytest.warns(PrivacyWarning, match="stands out"):
        release = aggregator(COUNTS, epsilon=0.01, delta=0.05, max_groups=2).fit_transform(data)
        aggregator(COUNTS, epsilon=0.01, keys=[-1]).fit_transform(data)
    assert stats.binomtest(len(release), 20_000, 0.025).pvalue > 0.001


@quiet
@pytest.mark.parametrize("groups", [{"keys": [2, 0, 1]}, {"delta": 1e-9}])
def test_odd_rows_change_neither_the_layout_nor_the_dtypes(groups):
    data = visits()
    odd = {"id": [[1], None, "\ud800", -1], "shop": [{}, 1.0, "x", None], "spent": ["?", 1, [], 1]}
    mixed = pd.concat([pd.DataFrame(odd, dtype=object), data[::-1].astype(object)])
    mechanism = aggregator(confidence=0.9, **groups)
    usual, other, empty = map(mechanism.fit_transform, (data, mixed, data[:0]))
    pd.testing.assert_index_equal(usual.index, other.index, exact=True)
    assert list(usual.index) == groups.get("keys", [0, 1, 2])
    assert usual.dtypes.equals(other.dtypes) and usual.dtypes.equals(empty.dtypes)
    assert np.isfinite(empty).all(axis=None)
    assert "left out" in mechanism.report(mixed).warnings[0]
    assert mechanism.score(data[:0]) == 0


def test_no_value_raises_an_error():
    odd = [
        "\ud800",
        10**5000,
        Decimal("sNaN"),
        Decimal("-0.0"),
        0,
        Decimal("1.50"),
        1.5,
        [],
        "a\0b",
    ]
    data = pd.DataFrame(dict.fromkeys(["shop", "spent", "note"], odd * 3), dtype=object)
    figures = {"notes": ("note", "count"), "mean": ("spent", "mean")}
    release = aggregator(figures, contributor=None, delta=0.1).fit_transform(data)
    assert sorted(release["notes"]) == [3, 3, 3, 3, 6, 6]


def test_several_key_columns():
    days = pd.to_datetime(["2024-01-02", "2024-01-01"])
    data = pd.DataFrame({"day": days.repeat(30), "new": [True, False, False] * 20})
    settings = {"aggregates": {"n": ("day", "size")}, "by": ["day", "new"], "contributor": None}
    found = aggregator(delta=1e-6, **settings).fit_transform(data)
    assert found["n"].to_dict() == data.value_counts().to_dict()
    every = {"day": days, "new": [True, None]}
    assert list(aggregator(keys=every, **settings).fit_transform(data)["n"]) == [10, 0, 10, 0]
    for keys in ([(days[1], False)], data[-1:]):
        assert list(aggregator(keys=keys, **settings).fit_transform(data)["n"]) == [20]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"bounds": None}, "needs public limits"),
        ({"keys": None}, "List the public groups"),
        ({"keys": [0, 0]}, "twice"),
        ({"keys": [(0, 1)]}, "one value for each column"),
        ({"aggregates": {"x": ("spent", "meen")}}, "Did you mean 'mean'"),
        ({"aggregates": {"x": ("spent", "nunique")}}, "counts people"),
        ({"aggregates": {"shop": ("spent", "sum")}}, "another name"),
        ({"aggregates": {}}, "a column and a function"),
        ({"aggregates": {"x": ("id", "size")}, "contributor": None, "max_rows": 2}, "tells people"),
        ({"by": "id"}, "names the people"),
    ],
)
def test_bad_settings_are_refused_and_cost_nothing(settings, message, tmp_path):
    ledger = Ledger(tmp_path / "budget.db", 1)
    with pytest.raises(ParameterError, match=message):
        aggregator(**{"keys": [0], "epsilon": 1, "ledger": ledger} | settings).fit_transform(
            visits()
        )
    assert ledger.history().empty


def test_each_release_is_charged_once_even_if_it_is_empty(tmp_path):
    ledger, data = Ledger(tmp_path / "budget.db", 1.5, 1e-5), visits()
    mechanism = aggregator(epsilon=1, delta=1e-6, ledger=ledger).fit(data)
    assert mechanism.report(data).public().budget.delta == 1e-6
    with pytest.warns(PrivacyWarning, match="No group is released"):
        assert mechanism.transform(data[:5]).empty
    with pytest.raises(BudgetExceededError):
        mechanism.transform(data)
    assert (ledger.spent.epsilon, ledger.spent.delta, ledger.neighbours) == (1, 1e-6, "add_remove")


@quiet
def test_conformance():
    figures = {"total": ("spent", "sum"), "mean": ("spent", "mean")}
    check_mechanism(aggregator(figures, epsilon=1, keys=[0, 1, 2], random_state=None), visits(300))


@pytest.mark.parametrize("options", ["--keys shop=0,1,2", "--delta 1e-6 --chunk-rows 700"])
def test_the_command(options, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    data = visits()
    data.to_csv("visits.csv", index=False)
    done = CliRunner().invoke(
        main,
        "aggregate visits.csv --by shop --contributor ID --max-groups 3 --max-rows 20 "
        "--figure people=id:nunique --figure mean=spent:mean --bounds spent=10:80 --epsilon 1e7 "
        f"{options} -o out.csv --public-report report.txt",
    )
    assert done.exit_code == 0, done.output
    release = pd.read_csv("out.csv", index_col="shop")
    pd.testing.assert_frame_equal(release, exact(data)[["people", "mean"]], rtol=1e-4)
