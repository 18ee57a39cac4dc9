"""The README and the docs show what their examples print, and every example script runs."""

import re
import runpy
import sys
from pathlib import Path
from types import SimpleNamespace

import matplotlib
import pytest
from matplotlib import pyplot

matplotlib.use("agg")

ROOT = Path(__file__).parents[1]
PAGES = [*ROOT.glob("*.md"), *(ROOT / "docs").rglob("*.md")]
LINK = re.compile(r"\]\((?!https?:|#)([^)#\s]+)")
manual = SimpleNamespace(**runpy.run_path(str(ROOT / "docs" / "_tools" / "manual.py")))


def named(paths):
    return [pytest.param(path, id=str(path.relative_to(ROOT))) for path in sorted(paths)]


def text_of(page):
    return page.read_text(encoding="utf-8")


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    yield
    pyplot.close("all")


@pytest.mark.parametrize(
    "page", named(page for page in PAGES if manual.EXAMPLE.search(text_of(page)))
)
def test_a_page_shows_what_its_examples_print(page):
    text = text_of(page)
    for start, end, printed in manual.run(page):
        assert manual.agrees(text[start:end], printed), (
            f"The page shows\n{text[start:end]}\nbut the example prints\n{printed}\n"
            f"To refresh it: python docs/_tools/manual.py {page.relative_to(ROOT)}"
        )


@pytest.mark.parametrize(
    ("shown", "printed", "expected"),
    [
        ("leakage  0.250\nof 12 rows", "leakage 0.256 of 12 rows", True),
        ("leakage 0.250", "leakage 0.260", False),
        ("0.02", "0.03", True),
        ("0.02", "0.04", False),
        ("1,000 cells", "1,001 cells", False),
        ("safe", "unsafe", False),
        ("safe", "safe or not", False),
        ("safe", "not safe", False),
        ("", "anything", False),
        ("a ... d ...", "a b c d e", True),
        ("a ... d", "a b c d e", False),
        ("a b ... b c", "a b c", False),
    ],
)
def test_an_output_agrees_only_within_small_differences(shown, printed, expected):
    assert manual.agrees(shown, printed) == expected


def test_every_page_is_in_a_table_of_contents():
    listed = {ROOT / "docs" / "index.md"}
    for page in PAGES:
        for entries in re.findall(r"```\{toctree\}(.*?)```", text_of(page), flags=re.DOTALL):
            listed |= {page.parent / f"{name}.md" for name in re.findall(r"[\w/-]+", entries)}
    assert set((ROOT / "docs").rglob("*.md")) - listed == set()


@pytest.mark.parametrize("page", named(PAGES))
def test_links_lead_to_files(page):
    prose = re.sub(r"```.*?```|`[^`]*`", "", text_of(page), flags=re.DOTALL)
    assert [link for link in LINK.findall(prose) if not (page.parent / link).exists()] == []


@pytest.mark.parametrize(
    "example", named(set(ROOT.glob("examples/*.py")) - {ROOT / "examples/demo.py"})
)
def test_an_example_runs_and_writes_only_to_output(example, tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "argv", [str(example)])
    runpy.run_path(str(example), run_name="__main__")
    assert {path.name for path in tmp_path.iterdir()} <= {"output"}
