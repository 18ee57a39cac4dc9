"""Noise on a Tabulator's sums, where what each person adds is limited."""

from fractions import Fraction

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.pipeline import make_pipeline

from privlearn import LaplaceMechanism, Tabulator, release_with_report
from privlearn.exceptions import DataError, ParameterError
from privlearn.io import RecordFile, release_file
from privlearn.noise import Ledger
from privlearn.noise._contributions import limited_frame

DAYS = {"day": ["mon", "tue", "wed"]}
VISITS = pd.DataFrame(
    {
        "day": ["mon", "mon", "tue", "tue", "tue"],
        "who": ["ann", "bob", "bob", "cy", "cy"],
        "spent": [2.0, 8.0, 4.0, 1.0, 1.5],
    }
)


@pytest.mark.parametrize("kind", [lambda X: X, pl.from_pandas])
@pytest.mark.parametrize(
    ("options", "sensitivity", "expected"),
    [
        ({"values": "spent"}, 3, [5, 5.5, 0]),
        ({"values": "spent"}, 8, [10, 6.5, 0]),
        ({"weight": "spent"}, 3, [5, 5.5, 0]),
        ({"values": "spent", "contributor": "who"}, 3, [4, 3.5, 0]),
        ({"contributor": "who"}, 1, [1.5, 1.5, 0]),
        ({"contributor": "who"}, 2, [2, 3, 0]),
        ({"contributor": "who", "distinct": True}, 2, [2, 2, 0]),
        ({"output": "table"}, 1, [2, 3, 0]),
    ],
)
def test_each_person_adds_at_most_the_sensitivity(options, sensitivity, expected, kind):
    pipeline = make_pipeline(
        Tabulator("day", categories=DAYS, **options), LaplaceMechanism(1e8, sensitivity=sensitivity)
    )
    release = pipeline.fit_transform(kind(VISITS))
    assert release.index.tolist() == [*DAYS["day"], "All"]
    assert release.iloc[:, 0].tolist() == pytest.approx([*expected, sum(expected)], abs=1e-4)
    assert not release.attrs


@pytest.mark.parametrize("norm", [1, 2])
@pytest.mark.parametrize("signed", [False, True])
@pytest.mark.parametrize("contributor", [None, "who"])
def test_neighbours_are_within_the_sensitivity_in_exact_arithmetic(norm, signed, contributor):
    rng = np.random.default_rng(0)
    who = rng.integers(6, size=30) if contributor else np.arange(30)
    spent = rng.lognormal(size=30) * (rng.choice([-1, 1], 30) if signed else 1)
    X = pd.DataFrame({"day": rng.choice(DAYS["day"], 30), "sex": rng.integers(2, size=30)})
    X = X.assign(who=who, spent=spent)
    options = {"values": "spent", "contributor": contributor, "signed": signed, "margins": False}
    tabulator = Tabulator("day", "sex", categories=DAYS | {"sex": [0, 1]}, **options)

    def cells(records, neighbours):
        frame = limited_frame(tabulator.tabulate(records), 0.7, norm, neighbours)
        return np.array([Fraction(value) for value in frame.to_numpy().ravel()])

    for person in range(4):
        theirs = X["who"] == person
        other = X[theirs].assign(day="wed", sex=0, spent=-1e9 if signed else 1e9)
        for neighbours, changed in (("add_remove", []), ("replace", [other])):
            moved = cells(X, neighbours) - cells(pd.concat([X[~theirs], *changed]), neighbours)
            assert sum(abs(moved) ** norm) <= Fraction(0.7) ** norm
            assert changed or moved.any()


def test_a_person_over_the_limit_shows_only_in_the_confidential_report(Mechanism):
    pipeline = make_pipeline(
        Tabulator("day", values="spent", categories=DAYS), Mechanism(sensitivity=8)
    )
    usual, large = (
        release_with_report(pipeline.fit(X), X, pictures=X is VISITS)
        for X in (VISITS, VISITS.assign(spent=[2, 8000, 4, 1, 1]))
    )
    assert usual[0].dtypes.equals(large[0].dtypes)
    assert str(usual[1].public()) == str(large[1].public())
    assert "1 person" in large[1].parts[-1].warnings[0]
    assert not usual[1].parts[-1].warnings
    assert usual[1].budget.epsilon == 1 and not usual[1].unprotected


class Halves:
    def head(self):
        return VISITS[:2]

    def reduce(self, summarize, merge):
        return merge(summarize(VISITS[:2], 0), summarize(VISITS[2:], 1))


@pytest.mark.parametrize("contributor", [None, "who"])
def test_chunks_give_the_same_release(contributor):
    tabulator = Tabulator("day", values="spent", contributor=contributor, categories=DAYS)
    noise = LaplaceMechanism(sensitivity=3, random_state=0)
    whole = noise.fit_transform(tabulator.transform(VISITS))
    assert noise.fit_transform(tabulator.transform_chunks(Halves())).equals(whole)


@pytest.mark.parametrize("margins", [True, False])
@pytest.mark.parametrize("values", [None, "spent"])
def test_a_category_called_sum_is_no_total(margins, values):
    X = VISITS.replace({"day": {"tue": "Sum"}}).assign(spent=1)
    table = Tabulator("day", values=values, categories={"day": ["mon", "Sum"]}, margins=margins)
    release = LaplaceMechanism(1e6, sensitivity=1, decimals=0).fit_transform(table.transform(X))
    assert release.iloc[:, 0].tolist() == [2, 3, 5][: 2 + margins]


def test_tables_that_noise_cannot_protect_are_refused():
    with pytest.raises(DataError, match="categories="):
        LaplaceMechanism(sensitivity=3).fit(Tabulator("day", values="spent").transform(VISITS))
    table = Tabulator("day", values="spent", categories=DAYS).transform(VISITS)
    with pytest.raises(ParameterError, match="bounds are for records"):
        LaplaceMechanism(bounds=(0, 9)).fit(table)


def test_the_totals_of_tabulated_counts_are_never_noised_as_cells():
    counts = Tabulator("day", categories=DAYS).transform(VISITS)
    release = LaplaceMechanism(sensitivity=1, margins_name=False).fit_transform(counts).iloc[:, 0]
    assert release["All"] == pytest.approx(release.iloc[:3].sum())


def test_a_file_is_summed_within_the_limit_and_charged_once(tmp_path):
    VISITS.to_csv(tmp_path / "visits.csv", index=False)
    ledger = Ledger(tmp_path / "budget.db", 1e6)
    pipeline = make_pipeline(
        Tabulator("day", values="spent", contributor="who", categories=DAYS),
        LaplaceMechanism(1e6, sensitivity=3, decimals=2, ledger=ledger),
    )
    source = RecordFile(tmp_path / "visits.csv", chunk_rows=2)
    release_file(pipeline, source, output=tmp_path / "out.csv", public_report=tmp_path / "r.txt")
    assert pd.read_csv(tmp_path / "out.csv")["spent"].tolist() == [4, 3.5, 0, 7.5]
    assert len(ledger.history()) == 1
