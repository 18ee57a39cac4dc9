import json
import runpy
from pathlib import Path

import pytest

from privlearn import register_mechanism
from privlearn._core.registry import MECHANISMS
from privlearn.io import read_records, read_table
from privlearn.noise import Ledger

EXAMPLES = Path(__file__).parents[2] / "examples"
RELEASED = Path(__file__).parents[1] / "released" / "77ad18f"
LAPLACE = '[[step]]\nmechanism = "laplace"\ncolumns = ["age"]\nbounds = [0, 100]\n'
COUNTS = """
[[step]]
mechanism = "tabulate"
index = "sex"
columns = "job"
categories = { sex = ["F", "M"], job = ["a", "b", "c", nan] }
[[step]]
mechanism = "laplace"
sensitivity = 1
ledger = "b.db"
"""


@pytest.fixture
def apply(run):
    def apply(recipe, line="people.csv", code=0):
        Path("release.toml").write_text(recipe)
        return run(f"apply release.toml {line} -o out.csv", code)

    return apply


@pytest.fixture
def plugin(monkeypatch):
    monkeypatch.setattr(MECHANISMS, "_found", None)
    module = runpy.run_path(str(RELEASED / "privlearn_onebit.py"))
    register_mechanism("own-bit", module["OneBitMechanism"])


@pytest.mark.parametrize("options", ["", "--chunk-rows 400"])
def test_the_example_protects_every_column_it_releases(options, apply, adult):
    adult[:1000].to_parquet("adult.parquet")
    ledger = Ledger("b.db", 2)
    recipe = (EXAMPLES / "release.toml").read_text()
    apply(recipe, f"adult.parquet --ledger b.db --report r.json {options}")
    report = json.loads(Path("r.json").read_text())
    assert report["protected"] == list(read_records("out.csv")) and not report["unprotected"]
    assert report["budget"]["epsilon"] == ledger.spent.epsilon == 2


@pytest.mark.parametrize("options", ["", "--chunk-rows 100"])
def test_counts_get_noise_and_a_steps_ledger_lies_beside_the_recipe(options, run):
    Path("plans").mkdir()
    Path("plans/release.toml").write_text(COUNTS)
    ledger = Ledger("plans/b.db", 5)
    said = run(f"apply plans/release.toml people.csv -o out.csv --report r.txt {options}")
    out = read_table("out.csv")
    assert out.shape == (3, 5) and 0 < abs(out.loc["All", "All"] - 600) < 60
    assert ledger.spent.epsilon == 1 and "Warning" not in said.stderr


def test_a_mechanism_that_takes_tables_gets_the_crosstab(apply):
    apply(
        '[[step]]\nmechanism = "suppress"\nsensitive = [["South", "c"]]\nprotection = [0, 5]\n'
        'time_limit = nan\nmarker = "x"\nrules = [{ name = "min_frequency", threshold = 3 }]',
        "table.csv",
    )
    out = read_table("out.csv", published=True)
    assert out.loc["South", "c"] == out.loc["North", "a"] == "x"


def test_counts_with_an_odd_value_are_not_taken_for_labels(apply):
    Path("odd.csv").write_text("men,women\n12,3\nabc,4\n7,5\n")
    recipe = '[[step]]\nmechanism = "laplace"\nsensitivity = 1\npublic_labels = true'
    assert "--label-columns" in apply(recipe, "odd.csv", (2, 3)).stderr
    apply(recipe, "odd.csv --label-columns 1")
    apply(recipe, "table.csv")


def test_a_plugin_is_listed_and_runs_though_it_cannot_stream(apply, run, plugin):
    assert "own-bit" in run("list").stdout and "share ``epsilon``" in run("list own-bit").stdout
    recipe = '[input]\ncolumns = ["age"]\n[[step]]\nmechanism = "own-bit"\nbounds = [0, 100]'
    assert "at once" in apply(recipe, "people.csv --seed 1 --chunk-rows 100 --report r.txt").stderr
    assert read_records("out.csv")["age"].nunique() == 2
    Ledger("b.db", 5)
    assert "nothing would be charged" in apply(recipe, "people.csv --ledger b.db", 2).stderr


def test_the_command_line_overrides_the_recipes_reading(apply):
    Path("odd.csv").write_text("age;n\n1.500;1\n2;2\n")
    recipe = '[input]\ndecimal = ","\n' + LAPLACE.replace("100]", "2000]\nepsilon = 1e9")
    for option, age in (("", 1500), ("--decimal .", 1.5)):
        apply(recipe, f"odd.csv {option}")
        assert read_records("out.csv")["age"][0] == pytest.approx(age, abs=0.01)


def test_a_pipeline_that_protects_nothing_says_so(apply):
    said = apply('[[step]]\nmechanism = "tabulate"\nindex = "sex"').stderr
    assert "no protection: sex" in said


@pytest.mark.parametrize(
    ("recipe", "message"),
    [
        ("", "has no steps"),
        ("[step]\nmechanism = 'laplace'", "has no steps"),
        ("SECRET,1\n", "not valid TOML in UTF-8 at line 1"),
        ("version = 2\n" + LAPLACE, "version = 1 only"),
        (LAPLACE.replace("step", "steps"), "Did you mean 'step'"),
        ("[input]\nsheets = 'a'\n" + LAPLACE, "Did you mean 'sheet'"),
        ("[input]\nkind = 'rows'\n" + LAPLACE, "kind must be"),
        ("[input]\ntypes = 3\n" + LAPLACE, "types must be"),
        ("[input]\ncolumns = 3\n" + LAPLACE, "columns must be"),
        ("[input]\ntarget = 3\n" + LAPLACE, "go by name"),
        ("[input]\nheader_row = 'one'\n" + LAPLACE, "must be a whole number"),
        ("[[step]]\nepsilon = 1", "step 1: name its mechanism"),
        (LAPLACE + LAPLACE.replace("laplace", "laplas"), "step 2: There is no mechanism"),
        (LAPLACE + "epsilom = 1", "Did you mean 'epsilon'"),
        (LAPLACE + "epsilon = 'one'", "epsilon must be"),
        (LAPLACE + "ledger = 'none.db'", "no ledger at"),
    ],
)
def test_a_wrong_recipe_is_refused(recipe, message, apply):
    said = apply(recipe, code=2).stderr
    assert message in said and "SECRET" not in said
