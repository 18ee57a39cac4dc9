"""The size limits of docs/limits.md are refused, before the work that they guard is begun.

Most inputs here are so far past their limit that a late refusal would exhaust time or memory.
"""

import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from privlearn import (
    CellPerturber,
    CellSuppressor,
    ControlledRounder,
    GaussianMechanism,
    LaplaceMechanism,
    Tabulator,
    TVPrivatizer,
    io,
)
from privlearn.exceptions import FileFormatError, ParameterError, SizeLimitError
from privlearn.metrics import attack, mutual_information
from privlearn.tables import Hierarchy, audit, read_jj
from privlearn.tv import optimal_channel

PAGE = (Path(__file__).parents[1] / "docs" / "limits.md").read_text(encoding="utf-8")
IDS = np.arange(100_000)
RECORDS = pd.DataFrame({"a": IDS, "b": IDS[::-1], "c": IDS % 300, "d": IDS % 301, "e": IDS % 307})
WIDE = pd.DataFrame(np.random.default_rng(0).integers(0, 9, (5_000, 14)))


def joint(n_groups, n_states):
    return np.full((n_groups, n_states), 1 / (n_groups * n_states))


def crosstab(n_rows, n_columns, value=7):
    return pd.DataFrame(np.broadcast_to(value, (n_rows, n_columns)), copy=False)


def chain(depth):
    return Hierarchy(range(depth), [None, *range(depth - 1)])


def sparse_file(path, size):
    with path.open("wb") as file:
        file.truncate(size)
    return path


def written(path, text):
    path.write_text(text)
    return path


def swollen_workbook(path):
    with zipfile.ZipFile(path, "w") as archive:
        archive.writestr("xl/workbook.xml", "")
        archive.filelist[0].file_size = 2**30 + 1
    return path


def long_parquet(path):
    pd.DataFrame({"a": np.zeros(10_000_001, np.int8)}).to_parquet(path)
    return path


TEXT = RECORDS.astype(str)
# Each: the figure that both the message and the page state, and a call that is past it.
LIMITS = {
    "groups": ("100", lambda _: TVPrivatizer("c", columns="a").fit(TEXT)),
    "groups, an identifier": ("100", lambda _: TVPrivatizer("a", columns="c").fit(TEXT)),
    "groups, combined": ("100", lambda _: TVPrivatizer(["c", "d", "e"], columns="a").fit(TEXT)),
    "max_states": ("1,000", lambda _: TVPrivatizer("c", max_states=1001).fit(RECORDS)),
    "joint, groups": ("100", lambda _: optimal_channel(joint(101, 2), 0.1)),
    "joint, states": ("1,000", lambda _: optimal_channel(joint(2, 1001), 0.1)),
    "joint, cells": ("20,000", lambda _: optimal_channel(joint(21, 1000), 0.1)),
    "measure": ("20,000,000", lambda _: mutual_information(RECORDS["a"], RECORDS["b"])),
    "attack": ("100", lambda _: attack(RECORDS[["a"]], TEXT["b"])),
    "tabulation": ("5,000,000", lambda _: Tabulator("a", "d", sparse=False).transform(RECORDS)),
    "tabulation, 3 ways": (
        "5,000,000",
        lambda _: Tabulator(["c", "d"], "e", sparse=False).transform(RECORDS),
    ),
    "sparse table": ("10,000,000", lambda _: Tabulator(list(range(14))).transform(WIDE)),
    "crossings": ("2,000", lambda _: Tabulator(list(range(14)), crossings=7).transform(WIDE)),
    "suppression": ("5,000,000", lambda _: CellSuppressor().transform(crosstab(20_000, 5_000))),
    "rounding": ("5,000,000", lambda _: ControlledRounder().transform(crosstab(20_000, 5_000))),
    "perturbation": ("5,000,000", lambda _: CellPerturber().transform(crosstab(20_000, 5_000))),
    "audit": ("5,000,000", lambda _: audit(crosstab(20_000, 5_000))),
    "cell": ("9e15", lambda _: CellSuppressor().transform(crosstab(2, 2, 2**51))),
    "rounded cell": ("4.5e", lambda _: ControlledRounder().transform(crosstab(2, 2, 2**50 + 1))),
    "hierarchy": ("32", lambda _: chain(33)),
    "bounds": ("280", lambda _: LaplaceMechanism(bounds=(0, 1e281)).fit(RECORDS)),
    "laplace": ("100", lambda _: LaplaceMechanism(1e101, bounds=(0, 1)).fit(RECORDS)),
    "gaussian": ("1e", lambda _: GaussianMechanism(2e9, bounds=(0, 1)).fit(RECORDS)),
    "channel file": ("256 MiB", lambda at: TVPrivatizer.load(sparse_file(at / "c", 2**28 + 1))),
    "jj": ("5,000,000", lambda at: read_jj(written(at / "t.jj", "0\n5000001\n"))),
    "workbook": ("1 GiB", lambda at: io.read_table(swollen_workbook(at / "t.xlsx"))),
    "table file": ("5,000,000", lambda at: io.read_table(long_parquet(at / "t.parquet"))),
    "sheet": ("1,048,576", lambda at: io.write(crosstab(2_000_000, 1), at / "out.xlsx")),
}


@pytest.mark.parametrize("name", LIMITS)
def test_past_a_limit_is_refused_with_the_figure_on_the_page(name, tmp_path):
    figure, call = LIMITS[name]
    with pytest.raises((SizeLimitError, ParameterError, FileFormatError)) as error:
        call(tmp_path)
    assert figure in str(error.value)
    assert figure in PAGE
    assert not (tmp_path / "out.xlsx").exists()


def test_at_a_limit_is_accepted():
    for shape in [(100, 200), (20, 1000)]:
        assert optimal_channel(joint(*shape), 0.1).leakage == pytest.approx(0, abs=1e-12)
    assert len(chain(32).codes) == 33
    assert CellSuppressor().transform(crosstab(2, 2, 2**51 - 1)).notna().all(axis=None)
    assert ControlledRounder(5).transform(crosstab(2, 2, 2**50)).mod(5).eq(0).all(axis=None)
    assert np.isfinite(LaplaceMechanism(10, bounds=(0, 1e280)).fit_transform([[1.0]])).all()
