import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privlearn import GaussianMechanism, LaplaceMechanism, TVPrivatizer
from privlearn.io import read_records, read_table
from privlearn.noise import Ledger

NOISE = "people.csv --bounds age=0:100 --epsilon 1"


def test_tv_releases_what_the_estimator_does(run):
    said = run(
        "tv people.csv --sensitive SEX --columns job,region --epsilon 0.01 --seed 3 -o out.csv"
    )
    privatizer = TVPrivatizer("sex", 0.01, columns=["job", "region"], random_state=3)
    expected = privatizer.fit_transform(read_records("people.csv"))
    assert read_records("out.csv").to_dict() == expected.to_dict()
    assert "seeded" in said.stderr and "Left out: sex, zip, age" in said.stderr


@pytest.mark.parametrize(
    ("options", "columns", "unprotected"),
    [
        ("--keep zip", "zip,region,job,age", "zip."),
        ("--columns job --keep zip", "zip,job", "zip."),
        ("--columns job --remainder passthrough", "zip,region,job,age", "zip, region, age."),
        ("--keep zip --target job --chunk-rows 250", "zip,region,age", "zip."),
    ],
)
def test_tv_says_which_columns_it_does_not_protect(options, columns, unprotected, run):
    said = run(f"tv people.csv --sensitive sex --epsilon 0.01 -o out.csv {options}")
    header, first = Path("out.csv").read_text().splitlines()[:2]
    assert header == columns and first.startswith("00000,")
    assert f"no protection: {unprotected}" in said.stderr


@pytest.mark.parametrize(
    ("command", "mechanism"),
    [
        ("laplace", LaplaceMechanism(1, (0, 100))),
        ("gaussian --delta 1e-5", GaussianMechanism(1, 1e-5, bounds=(0, 100))),
        ("laplace --decimals 0 --clip", LaplaceMechanism(1, (0, 100), decimals=0, clip=True)),
    ],
)
def test_noise_is_what_the_estimator_adds(command, mechanism, run):
    run(f"{command} {NOISE} --seed 0 -o out.parquet")
    expected = mechanism.set_params(random_state=0).fit_transform(
        read_records("people.csv", ["age"])
    )
    pd.testing.assert_frame_equal(pd.read_parquet("out.parquet"), expected)


def test_unseeded_runs_differ_and_a_quiet_one_says_nothing(run):
    assert not run(f"laplace {NOISE} -o one.csv -q").output
    run(f"laplace {NOISE} -o two.csv")
    assert not (read_records("one.csv") == read_records("two.csv")).to_numpy().any()


def test_bounds_may_be_negative_shared_or_weighted(run):
    Path("n.csv").write_text("a=b,c,id\n-5,,x\n5,2,y\n")
    line = "laplace n.csv --epsilon 3 --fill-value 0 -o out.csv --public-report r.json"
    for options, scales in [
        ("--bounds -10:20 --keep id", [20, 20]),
        ("--bounds a=b=-10:20 --bounds c=0:1 --weight a=b=2 --weight c=1", [15, 1]),
    ]:
        run(f"{line} {options}")
        (table,) = json.loads(Path("r.json").read_text())["parts"][0]["details"]
        assert [row[table["columns"].index("scale")] for row in table["rows"]] == pytest.approx(
            scales
        )


def test_a_crosstab_gets_noise_and_new_totals(run):
    run("laplace table.csv --sensitivity 1 --public-labels --epsilon 0.1 -o out.csv")
    out = read_table("out.csv")
    np.testing.assert_allclose(out.iloc[:-1].sum(), out.loc["Total"])
    assert not (out == read_table("table.csv")).to_numpy().any()


def test_the_ledger_is_charged_until_it_refuses(run):
    run("ledger b.db --epsilon 2.5")
    run(f"laplace {NOISE} --ledger b.db -o one.csv --report r.html")
    run(f"laplace {NOISE} --ledger b.db -o two.csv --chunk-rows 100")
    assert "epsilon 2 of 2.5" in run(f"laplace {NOISE} --ledger b.db -o three.csv", 5).stderr
    assert Ledger.open("b.db").spent.epsilon == 2
    shown = run("ledger b.db").stdout
    assert "Left:   epsilon 0.5" in shown and shown.count("LaplaceMechanism") == 2
    run("ledger b.db --epsilon 99", 2)


@pytest.mark.parametrize(
    ("line", "code", "message"),
    [
        (f"{NOISE} -o people.csv", 2, "it is the input"),
        (f"{NOISE} -o out.csv --report out.csv", 2, "other output"),
        (f"{NOISE} -o out.csv --report r.pdf", 2, "End it in .html"),
        (f"{NOISE} -o nowhere/out.csv", 2, "folder that exists"),
        (f"{NOISE} -o out.csv --keep age", 2, "another option names"),
        (f"{NOISE} -o out.csv --label-columns 1", 2, "--label-columns does not apply"),
        (f"{NOISE} -o out.csv --ledger none.db", 2, "privlearn ledger none.db --epsilon"),
        ("people.csv --epsilon 1 -o out.csv", 2, "never read from the data"),
        ("people.csv --bounds age=0-100 --epsilon 1 -o out.csv", 2, "COLUMN=LOW:HIGH"),
        ("people.csv --bounds age=9:1 --epsilon 1 -o out.csv", 2, "low below high"),
        ("people.csv --bounds agee=0:1 --epsilon 1 -o out.csv", 2, "Column 5 has nearly that name"),
        ("people.csv --bounds age=0:1 --epsilon nan -o out.csv", 2, "epsilon"),
        ("people.csv --bounds job=0:1 --epsilon 1 -o out.csv", 3, "line 2: the value of 'job'"),
        ("nobody.csv --bounds age=0:1 --epsilon 1 -o out.csv", 2, "does not exist"),
        ("gap.csv --bounds age=0:1 --epsilon 1 -o out.csv --chunk-rows 1", 3, "--missing fill"),
        ("gap.csv --bounds k=0:1 --keep note --epsilon 1 -o out.xlsx", 3, "Excel cannot hold"),
    ],
)
def test_a_refused_run_writes_and_spends_nothing(line, code, message, run):
    Path("gap.csv").write_text("age;n;k;note\n1;1.234;1;SECRET\n;5;2;SECRET\a\n")
    run("ledger b.db --epsilon 9")
    said = run(f"laplace --ledger b.db {line}", code).stderr
    assert message in said and "SECRET" not in said
