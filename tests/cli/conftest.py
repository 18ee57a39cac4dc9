import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from privlearn.cli import main

# A keyword argument, a call, or a class of the library.
PYTHON = re.compile(
    r"""\b[a-z_]+=(?:True|False|None|["'(\[{.]|\s)|\b[a-z]\w+\.[a-z_]+\(|\b(?:Tabulator|Table\.\w+|"""
    r"Cell[A-Z]\w+|ControlledRounder|\w+Mechanism|MinFrequency|PPercent|Dominance|Ledger)\b"
)
TABLE = """\
region,a,b,c,Total
North,2,30,60,92
South,40,50,70,160
West,21,33,44,98
Total,63,113,174,350
"""


@pytest.fixture
def run(tmp_path, monkeypatch):
    """Run a command line in a folder that has people.csv and table.csv, and check its exit code."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PRIVLEARN_DEBUG", raising=False)
    rng, n = np.random.default_rng(0), 600
    sex = rng.integers(0, 2, n)
    people = {
        "zip": [f"{k % 20:05d}" for k in range(n)],
        "region": np.r_[["Isle"] * 3, rng.choice(["North", "South", "West"], n - 3)],
        "sex": np.array(["F", "M"])[sex],
        "job": np.array(list("abc"))[rng.integers(0, 2, n) + sex],
        "age": rng.integers(18, 90, n),
    }
    pd.DataFrame(people).to_csv("people.csv", index=False)
    Path("table.csv").write_text(TABLE)

    def run(line, code=0):
        before = {path: path.read_bytes() for path in tmp_path.iterdir() if path.is_file()}
        result = CliRunner().invoke(main, shlex.split(line), catch_exceptions=False)
        assert result.exit_code in np.atleast_1d(code), result.output
        assert not PYTHON.search(result.stderr), result.stderr
        if result.exit_code > 1:
            assert {p: p.read_bytes() for p in tmp_path.iterdir() if p.is_file()} == before
            assert result.stderr.count("Error:") == 1 and not result.stdout
        return result

    return run
