"""Under differential privacy, one record changes nothing of how the others are read.

The budgets are so large that the noise vanishes, and the release shows what was read.
"""

from pathlib import Path

import pandas as pd
import pytest

from privlearn import LaplaceMechanism, RandomizedResponse
from privlearn.exceptions import PrivacyWarning
from privlearn.io import release_file

N = 60
NOISE = "laplace in.csv --bounds x=0:2000 --epsilon 1e7 --decimals 2 --fill-value 0 -o out.csv"
APPLY = "apply r.toml in.csv -o out.csv"
RESPONSE = """[[step]]
mechanism = "randomized-response"
epsilon = 30
columns = ["x"]
categories = [0, 1]
unknown = "random"
"""
COUNTS = """[[step]]
mechanism = "tabulate"
index = "x"
categories = { x = [0, 1] }
dropna = true
[[step]]
mechanism = "laplace"
epsilon = 1000
decimals = 0
sensitivity = 1
"""
ODD = ["2.5", "2,5", "01", "1.0", "1,234.5", "n/a", "", "Total", "true", "2020-01-31", "1e400"]


def write(usual, odd, at):
    rows = [f"p{k};{usual}" for k in range(N)]
    rows[at] = f"{'Total' if odd == 'Total' else 'q'};{odd}"
    Path("in.csv").write_text("id;x\n" + "\n".join(rows) + "\n")


def others(at):
    lines = Path("out.csv").read_text().splitlines()
    assert len(lines) == N + 1
    return {round(float(text), 2) for text in lines[1 : at + 1] + lines[at + 2 :]}


@pytest.mark.parametrize("at", [0, N - 1])
@pytest.mark.parametrize(("line", "usual"), [(NOISE, "1.250"), (APPLY, "1")])
def test_the_other_rows_come_out_the_same_whatever_one_row_holds(line, usual, at, run):
    Path("r.toml").write_text(RESPONSE)
    for odd in ODD:
        write(usual, odd, at)
        run(line)
        assert others(at) == {float(usual)}, odd


@pytest.mark.parametrize(
    ("mechanism", "usual"),
    [
        (
            LaplaceMechanism(1e7, {"x": (0, 2000)}, columns=["x"], missing="fill", fill_value=0),
            "1.250",
        ),
        (RandomizedResponse(30, [0, 1], columns=["x"], unknown="random"), "1"),
    ],
)
def test_release_file_reads_a_path_in_the_same_way(mechanism, usual, run):
    for odd in ODD:
        write(usual, odd, 0)
        release_file(mechanism, "in.csv", output="out.csv")
        assert others(0) == {float(usual)}, odd


def test_one_record_moves_the_counts_of_a_tabulation_by_one_at_most(run):
    Path("r.toml").write_text(COUNTS)
    releases = []
    for odd in ["1", *ODD]:
        write("1", odd, N - 1)
        run(APPLY)
        releases.append(pd.read_csv("out.csv", index_col=0))
        assert ((releases[-1] - releases[0]).abs() <= 1).all(axis=None), odd


@pytest.mark.parametrize("last", [30, 31])
def test_a_crosstab_is_released_whether_or_not_its_counts_add_up(last, run):
    Path("in.csv").write_text(f"area,n\nA,10\nB,20\nC,{last}\n")
    run("laplace in.csv --sensitivity 1 --public-labels --epsilon 1 --seed 1 -o out.csv")
    released = pd.read_csv("out.csv", index_col=0)["n"]
    assert list(released.index) == list("ABC") and released["C"] != released["A"] + released["B"]


def test_a_step_that_needs_types_from_the_data_is_warned_of(run):
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import FunctionTransformer

    Path("in.csv").write_text("x\n1\n2\n3\n")
    pipeline = make_pipeline(FunctionTransformer(abs), LaplaceMechanism(1, (0, 5)))
    with pytest.warns(PrivacyWarning, match="one record can change how the others are read"):
        release_file(pipeline, "in.csv", output="out.csv")


@pytest.mark.parametrize(("flag", "spent"), [("", 3), ("--neighbours replace", 2)])
def test_a_ledger_counts_a_replaced_person_in_records_and_in_counts(flag, spent, run):
    noise = "--epsilon 1 --ledger b.db -o out.csv"
    run("ledger b.db --epsilon 9")
    run(f"laplace table.csv --sensitivity 1 --public-labels {flag} {noise}")
    run(f"laplace people.csv --bounds age=0:100 {noise}")
    shown = run("ledger b.db").stdout
    assert f"Spent:  epsilon {spent}," in shown and "hold for one person's data replaced" in shown
    run("ledger c.db --epsilon 9 --neighbours add_remove")
    run(f"laplace people.csv --bounds age=0:100 {noise} --ledger c.db", 2)
