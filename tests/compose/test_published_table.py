"""Reports describe the table that was published, whoever protects it and however it is run."""

import json
from dataclasses import replace

import dask.dataframe as dd
import numpy as np
import pandas as pd
import pytest
from matplotlib.figure import Figure
from sklearn.pipeline import make_pipeline

from privlearn import ControlledRounder, Tabulator, pipeline_report, release_with_report
from privlearn import dask as on_dask
from privlearn.base import Picture, TableProtector
from privlearn.exceptions import AuditError
from privlearn.io import RecordFile, read_table, release_file
from privlearn.testing import check_mechanism
from tests.plugins import Blur, RoundDown

RNG = np.random.default_rng(0)
PEOPLE = pd.DataFrame({"x": RNG.choice(list("abcdef"), 900), "y": RNG.choice(list("pqrstu"), 900)})
COUNTS = pd.DataFrame(
    {"a": [2, 34, 36], "b": [45, 53, 98], "All": [47, 87, 134]}, ["x", "y", "All"]
)


def from_file(pipeline, folder, chunk_rows):
    PEOPLE.to_csv(folder / "in.csv", index=False)
    source = RecordFile(folder / "in.csv", chunk_rows=chunk_rows)
    release_file(pipeline, source, output=folder / "out.csv", report=folder / "report.json")
    figures = json.loads((folder / "report.json").read_text())["parts"][-1]["figures"]
    return read_table(folder / "out.csv"), {f["name"]: f["value"] for f in figures}["total change"]


def with_report(pipeline, folder):
    release, report = release_with_report(pipeline.fit(PEOPLE), PEOPLE, pictures=False)
    return release, report.parts[-1]["total change"].value


WAYS = {
    "pipeline": lambda pipeline, _: (pipeline.fit_transform(PEOPLE), None),
    "report": with_report,
    "file": lambda pipeline, folder: from_file(pipeline, folder, 1000),
    "chunks": lambda pipeline, folder: from_file(pipeline, folder, 400),
    "dask": lambda pipeline, _: (on_dask.transform(pipeline, dd.from_pandas(PEOPLE, 3)), None),
}


@pytest.mark.parametrize("way", WAYS)
def test_every_report_is_about_the_draw_that_was_published(way, tmp_path):
    pipeline = make_pipeline(Tabulator("x", "y"), ControlledRounder(7, unbiased=True))
    release, reported = WAYS[way](pipeline, tmp_path)
    truth = pd.crosstab(PEOPLE["x"], PEOPLE["y"], margins=True)
    change = np.abs(release.to_numpy(float) - truth.to_numpy()).sum()
    assert reported in (None, change)
    for _ in range(3):
        report = pipeline_report(pipeline, PEOPLE, pictures=False)
        assert report.parts[-1]["total change"].value == change == -pipeline.score(PEOPLE)


def test_a_plugins_protector_is_audited_laid_out_reported_and_drawn(tmp_path):
    release, report = release_with_report(RoundDown(), COUNTS)
    assert release.to_numpy().tolist() == [[0, 40, 40], [30, 50, 80], [30, 90, 130]]
    assert report.parts[0]["sensitive cells exposed"].before == 1
    assert [picture.title for picture in report.parts[0].pictures] == ["The table"]
    done = release_file(RoundDown(), COUNTS, output=tmp_path / "out.csv")
    assert "1 primary" in done.summary
    check_mechanism(RoundDown(20))


@pytest.mark.parametrize("fault", ["hides only the sensitive cell", "lies", "shows it anyway"])
def test_an_unsafe_release_of_a_plugin_is_withheld(fault):
    class Faulty(TableProtector):
        def protect_cells(self, table, ticket):
            if fault == "lies":
                return table.values + 1, table.values + 1, np.inf
            if fault == "shows it anyway":
                return table.values, -np.inf, np.inf
            return (np.where(table.sensitive, x, table.values) for x in (np.nan, -np.inf, np.inf))

    with pytest.raises(AuditError):
        Faulty().transform(COUNTS)


def test_a_plugin_gets_the_built_in_pictures_and_its_own():
    class Drawn(Blur):
        def privacy_tags(self):
            return replace(super().privacy_tags(), draws="distribution")

        def pictures(self, X, release):
            return [Picture.of("Mine", Figure())]

    X = pd.DataFrame({"a": [0.2, 0.7]})
    report = pipeline_report(Drawn().fit(X), X)
    assert [p.title for p in report.parts[0].pictures] == ["a, before and after", "Mine"]
    assert "<img" not in report.public().to_html()
