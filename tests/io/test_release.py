import json
import pickle
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from sklearn.compose import make_column_transformer
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from privlearn import CellSuppressor, LaplaceMechanism, RandomizedResponse, Tabulator, TVPrivatizer
from privlearn.compose._streaming import fit_in_chunks, start
from privlearn.exceptions import BudgetExceededError, DataError, ParameterError, PrivacyWarning
from privlearn.io import RecordFile, read_records, read_table, release_file
from privlearn.metrics import w1_samples
from privlearn.noise import Ledger

N = 3000
BOTH_WAYS = pytest.mark.parametrize("chunk_rows", [700, N])


@pytest.fixture
def people(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    sex = rng.integers(0, 2, N)
    frame = pd.DataFrame(
        {
            "sex": np.array(["F", "M"])[sex],
            "job": np.array(list("abc"))[rng.integers(0, 2, N) + sex],
            "age": rng.integers(18, 90, N),
        }
    )
    frame.to_csv("people.csv", index=False)
    return frame


def noise(**parameters):
    usual = {"bounds": (0, 100), "columns": ["age"], "remainder": "passthrough"}
    return LaplaceMechanism(**usual | parameters)


def answers(**parameters):
    return RandomizedResponse(1, ["F", "M"], columns=["sex"], remainder="passthrough", **parameters)


def files(folder):
    return {path.name for path in folder.iterdir()}


@BOTH_WAYS
@pytest.mark.parametrize("kind", ["csv", "parquet"])
def test_one_release_charges_each_step_once(chunk_rows, kind, people):
    ledger = Ledger("b.db", 10)
    pipeline = make_pipeline(noise(ledger=ledger), answers(ledger=ledger))
    source = RecordFile("people.csv", chunk_rows=chunk_rows)
    done = release_file(pipeline, source, output=f"out.{kind}", report="r.json")
    assert (done.n_rows, done.unprotected, done.streamed) == (N, ["job"], chunk_rows < N)
    assert ledger.history()["epsilon"].tolist() == [1, 1]
    out = read_records(f"out.{kind}")
    assert out["job"].tolist() == people["job"].tolist()
    assert (out["age"] - people["age"]).abs().mean() == pytest.approx(100, rel=0.15)
    assert (out["sex"] == people["sex"]).mean() == pytest.approx(np.e / (1 + np.e), abs=0.05)
    assert "transform" not in vars(pipeline[0])


def test_a_seeded_small_file_gives_what_transform_gives(people):
    release_file(noise(random_state=1), "people.csv", output="out.csv")
    expected = noise(random_state=1).fit_transform(people)
    assert read_records("out.csv")["age"].tolist() == expected["age"].tolist()


@pytest.mark.parametrize("seed", [None, 0])
def test_equal_chunks_get_different_noise(seed, save):
    path = save("age\n" + "50\n" * 400)
    out = path.with_name("out.csv")
    release_file(noise(random_state=seed), RecordFile(path, chunk_rows=100), output=out)
    assert read_records(out)["age"].is_unique


@BOTH_WAYS
def test_the_report_describes_the_very_release(chunk_rows, people):
    source = RecordFile("people.csv", chunk_rows=chunk_rows)
    release_file(noise(), source, output="out.csv", report="r.json", public_report="p.json")
    full, public = (json.load(open(name))["parts"][0] for name in ("r.json", "p.json"))  # noqa: SIM115
    (observed,) = (figure["value"] for figure in full["figures"] if figure["name"] == "w1_observed")
    assert observed == pytest.approx(w1_samples(people["age"], read_records("out.csv")["age"]))
    assert "w1_observed" not in str(public)


def test_a_streamed_channel_is_the_one_fitted_in_memory(people):
    privatizer = TVPrivatizer("sex", 0.02, columns=["job"])
    release_file(privatizer, RecordFile("people.csv", chunk_rows=700), output="out.csv")
    whole = TVPrivatizer("sex", 0.02, columns=["job"]).fit(people)
    assert privatizer.utility_ == pytest.approx(whole.utility_)
    joint = pd.crosstab(people["sex"], read_records("out.csv")["job"], normalize=True).to_numpy()
    assert np.abs(joint - np.outer(joint.sum(1), joint.sum(0))).sum() / 2 < 0.06


@BOTH_WAYS
def test_a_later_step_is_fitted_on_the_very_release_of_an_earlier_one(chunk_rows, people):
    ledger = Ledger("b.db", 1)
    later = TVPrivatizer("job", 1.0, columns=["sex"])
    source = RecordFile("people.csv", chunk_rows=chunk_rows)
    with pytest.warns(PrivacyWarning, match="Nothing is randomized"):
        release_file(make_pipeline(answers(ledger=ledger), later), source, output="out.csv")
    joint = pd.crosstab(people["job"], read_records("out.csv")["sex"], normalize=True).to_numpy()
    leakage = np.abs(joint - np.outer(joint.sum(1), joint.sum(0))).sum() / 2
    assert later.raw_leakage_ == pytest.approx(leakage, abs=1e-12)


@BOTH_WAYS
def test_the_target_guides_the_fit_and_is_not_released(chunk_rows, people):
    source = RecordFile("people.csv", chunk_rows=chunk_rows)
    privatizer = TVPrivatizer("sex", 0.02, utility="target")
    assert release_file(privatizer, source, output="o.csv", target="AGE").columns == ["job"]


def test_a_streamed_table_is_the_one_made_in_memory(people):
    def pipeline():
        return make_pipeline(
            Tabulator("age", "sex"), CellSuppressor({"name": "min_frequency", "threshold": 14})
        )

    source = RecordFile("people.csv", chunk_rows=700)
    assert release_file(pipeline(), source, output="out.csv", report="r.txt").streamed
    expected = pipeline().fit_transform(people)
    assert expected.isna().to_numpy().any()
    np.testing.assert_array_equal(
        read_table("out.csv", published=True).fillna(-1), expected.fillna(-1)
    )


@BOTH_WAYS
@pytest.mark.parametrize("last_row", ["F,a,", "X,a,30", "F,a,30,1", 'F,"a,30'])
def test_a_fault_in_the_last_row_writes_and_spends_nothing(last_row, chunk_rows, people, tmp_path):
    with open("people.csv", "a") as file:
        file.write(last_row + "\n")
    (tmp_path / "out.csv").write_text("old")
    ledger = Ledger("b.db", 10)
    pipeline = make_pipeline(noise(ledger=ledger), answers(ledger=ledger))
    with pytest.raises(DataError):
        source = RecordFile("people.csv", chunk_rows=chunk_rows + 1)
        release_file(pipeline, source, output="out.csv", report="r.txt")
    assert files(tmp_path) == {"people.csv", "out.csv", "b.db"}
    assert (tmp_path / "out.csv").read_text() == "old" and ledger.history().empty


def test_a_late_fault_without_a_ledger_leaves_no_output(people, tmp_path):
    with open("people.csv", "a") as file:
        file.write("F,a,\n")
    with pytest.raises(DataError, match="missing"):
        release_file(noise(), RecordFile("people.csv", chunk_rows=700), output="out.parquet")
    assert files(tmp_path) == {"people.csv"}


@BOTH_WAYS
def test_no_step_is_charged_unless_all_fit_the_budget(chunk_rows, people):
    ledger = Ledger("b.db", 1.5)
    pipeline = make_pipeline(noise(ledger=ledger), answers(ledger=ledger))
    with pytest.raises(BudgetExceededError, match="b.db"):
        release_file(pipeline, RecordFile("people.csv", chunk_rows=chunk_rows), output="out.csv")
    assert ledger.history().empty


@pytest.mark.parametrize(
    "paths",
    [
        {"output": "people.csv"},
        {"output": "nowhere/out.csv"},
        {"output": "out.doc"},
        {"output": "out.csv", "report": "r.pdf"},
        {"output": "out.csv", "report": "nowhere/r.txt"},
        {"output": "out.csv", "report": "r.txt", "public_report": "./r.txt"},
        {"output": "out.csv", "report": "ledger.json"},
    ],
)
def test_a_bad_destination_costs_nothing(paths, people, tmp_path):
    ledger = Ledger("ledger.json", 10)
    with pytest.raises(ParameterError):
        release_file(noise(ledger=ledger), "people.csv", **paths)
    assert files(tmp_path) == {"people.csv", "ledger.json"} and ledger.history().empty


@pytest.mark.parametrize("chunk_rows", [1, 9])
def test_untouched_columns_keep_their_text(chunk_rows, save):
    kept = [
        "zip,price,day,flag,n,note",
        "007,1.50,01/02/2024,TRUE,NA,-x",
        "010,2e3,03/04/2024,False,+3,",
    ]
    path = save("".join(f"{age},{row}\n" for age, row in zip(["age", 30, 40], kept, strict=True)))
    source = RecordFile(path, types={"*": "any"}, chunk_rows=chunk_rows)
    release_file(noise(), source, output=path.with_name("out.csv"))
    lines = path.with_name("out.csv").read_text().splitlines()
    assert [line.split(",", 1)[1] for line in lines] == [row.replace("-x", "'-x") for row in kept]


def test_a_protected_column_never_keeps_its_spelling(save):
    path = save("sex,n\n" + "F,1.0\nM,1\nF,2.0\nM,2\n" * 10)
    with pytest.warns(PrivacyWarning, match="Nothing is randomized"):
        release_file(TVPrivatizer("sex", 0.01), path, output=path.with_name("out.csv"))
    assert set(path.with_name("out.csv").read_text().split()) == {"n", "1", "2"}


@pytest.mark.parametrize("chunk_rows", [1, 9])
def test_untouched_columns_keep_their_parquet_types(chunk_rows, tmp_path):
    kept = pa.table(
        {
            "big": pa.array([None, 2**63 + 1], pa.uint64()),
            "money": pa.array([Decimal("1.50"), None], pa.decimal128(9, 2)),
            "list": [None, [1, 2]],
            "kind": pa.array(["a", "b"]).dictionary_encode(),
            "time": pa.array([1, 2], pa.timestamp("ns", "Europe/Rome")),
        }
    )
    pq.write_table(kept.append_column("age", pa.array([30, 40])), tmp_path / "a.parquet")
    source = RecordFile(tmp_path / "a.parquet", chunk_rows=chunk_rows)
    release_file(noise(), source, output=tmp_path / "out.parquet")
    out = pq.read_table(tmp_path / "out.parquet").drop_columns("age")
    assert out.schema == kept.schema and out.to_pylist() == kept.to_pylist()


def test_a_fitted_mechanism_is_used_as_it_is_and_warns_once(people, save):
    privatizer = TVPrivatizer("sex", 0.02, columns=["job"]).fit(people)
    source = RecordFile(save("job\n" + "z\n" * 30), chunk_rows=10)
    with pytest.warns(PrivacyWarning, match="in 2 more chunk") as caught:
        release_file(privatizer, source, output="out.csv", fit=False)
    assert len(caught) == 1 and set(read_records("out.csv")["job"]) <= set("abc")


def test_a_pipeline_that_cannot_stream_gets_all_rows(people):
    pipeline = make_pipeline(noise(remainder="drop"), StandardScaler())
    assert not release_file(
        pipeline, RecordFile("people.csv", chunk_rows=9), output="o.csv"
    ).streamed
    assert read_records("o.csv").iloc[:, 0].std(ddof=0) == pytest.approx(1)


def test_mechanisms_inside_other_steps_are_refused(people):
    with pytest.raises(ParameterError, match="one after another"):
        release_file(make_column_transformer((noise(), ["age"])), "people.csv", output="o.csv")


def test_fitting_in_chunks_is_free_and_a_release_repeats_in_another_process(people):
    ledger = Ledger("b.db", 10)
    pipeline = make_pipeline(noise(ledger=ledger), answers(ledger=ledger))
    fit_in_chunks(pipeline, RecordFile("people.csv", chunk_rows=700))
    assert ledger.history().empty
    release = start(pipeline, None, fit=False)
    assert pickle.loads(pickle.dumps(release))(people, 3).equals(release(people, 3))
    assert not release(people, 4).equals(release(people, 3))
    assert ledger.spent.epsilon == 2
