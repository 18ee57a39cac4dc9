from pathlib import Path

import pandas as pd
import pytest

from privlearn import Synthesizer, list_mechanisms
from privlearn.noise import Ledger

LINE = "synthesize people.csv --bounds age=0:100 --categories sex=F,M --epsilon 5 -o out.csv"


@pytest.mark.parametrize("chunks", ["", "--chunk-rows 250"])
def test_a_file_is_synthesized_and_charged_once(run, chunks):
    people = pd.read_csv("people.csv", dtype=str)
    people.assign(day=[f"2021-05-{k % 28 + 1:02}" for k in range(600)]).to_csv(
        "people.csv", index=False
    )
    ledger = Ledger("budget.db", 10, 1e-6)
    done = run(
        f"{LINE} {chunks} --bounds day=2021-01-01:2021-12-31 --categories job=private --rows 900 "
        "--impossible age=:30,sex=F --marginal job,sex --ledger budget.db --save-model model.json "
        "--public-report public.txt --seed 0"
    )
    rows = pd.read_csv("out.csv", dtype={"day": str})
    assert list(rows) == ["sex", "job", "age", "day"] and len(rows) == 900
    assert rows["age"].dtype == "int64" and rows["day"].str.fullmatch(r"2021-\d\d-\d\d").all()
    assert not ((rows["age"] <= 30) & (rows["sex"] == "F")).any()
    assert "Left out: zip, region." in done.stderr and len(ledger.history()) == 1
    assert ("sex", "job") in Synthesizer.load("model.json").marginals_
    assert "added or removed" in Path("public.txt").read_text()


@pytest.mark.parametrize(
    ("more", "message"),
    [
        ("--impossible sex=X", "not among the categories"),
        ("--impossible sex", "each column once"),
        ("--target job", "needs --bounds or --categories"),
        ("--bounds job=9", "COLUMN=LOW:HIGH"),
        ("--epsilon 0.01 --expected-rows 600", "Raise epsilon"),
        ("--save-model people.csv", "people.csv"),
        ("--save-model nowhere/model.json", "nowhere"),
    ],
)
def test_a_mistake_writes_and_costs_nothing(run, more, message):
    Ledger("budget.db", 10, 1e-6)
    assert message in run(f"{LINE} --ledger budget.db {more}", 2).stderr


@pytest.mark.skipif("synthesize" not in list_mechanisms(), reason="privlearn needs reinstalling")
def test_a_recipe_can_synthesize(run):
    Path("r.toml").write_text(
        'version = 1\n[[step]]\nmechanism = "synthesize"\nepsilon = 5\nn_rows = 40\n'
        "bounds = {age = [0, 100]}\nimpossible = [{age = [nan, 30]}]\n"
    )
    pd.read_csv("people.csv")[["age"]].to_csv("ages.csv", index=False)
    run("apply r.toml ages.csv -o out.csv")
    assert pd.read_csv("out.csv")["age"].between(31, 100).sum() == 40
