"""What users made with each released commit still works. Each folder here is one such commit."""

import importlib
import inspect
import json
import shutil
import sys
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from click.testing import CliRunner

from privlearn import TVPrivatizer
from privlearn.cli import main
from privlearn.exceptions import BudgetExceededError
from privlearn.noise import Ledger
from privlearn.testing import check_mechanism

RELEASES = sorted(path.parent for path in Path(__file__).parent.glob("*/api.json"))
POSITIONAL = ("POSITIONAL_ONLY", "POSITIONAL_OR_KEYWORD")


@pytest.fixture(params=RELEASES, ids=lambda path: path.name)
def release(request):
    return request.param


def read(path):
    return json.loads(path.read_text(encoding="utf-8"))


def breaks(released, function):
    """The ways in which a call that fitted the ``released`` parameters may not fit any more."""
    current = inspect.signature(function).parameters
    kinds = {parameter.kind.name for parameter in current.values()}
    positions = [name for name, parameter in current.items() if parameter.kind.name in POSITIONAL]
    found = []
    for position, (name, kind) in enumerate(released):
        if kind.startswith("VAR_"):
            found += [f"lost *{name}"] * (kind not in kinds)
        elif kind == "POSITIONAL_ONLY":
            found += [f"lost {name}"] * (position >= len(positions))
        elif name not in current or current[name].kind.name == "POSITIONAL_ONLY":
            found.append(f"lost {name}")
        elif kind in POSITIONAL and positions[position : position + 1] != [name]:
            found.append(f"moved {name}")
    known = {name for name, _ in released}
    for name, parameter in current.items():
        optional = parameter.default is not parameter.empty or "VAR_" in parameter.kind.name
        found += [f"requires {name}"] * (not optional and name not in known)
    return found


@pytest.mark.parametrize(
    ("function", "found"),
    [
        (lambda a, b=0, *, c=0, d=0: None, []),
        (lambda a, b=0, c=0: None, []),
        (lambda a, b=0: None, ["lost c"]),
        (lambda a, *, b=0, c=0: None, ["moved b"]),
        (lambda a, b=0, *, c=0, d: None, ["requires d"]),
    ],
)
def test_a_break_is_told_from_an_addition(function, found):
    released = [["a", POSITIONAL[1]], ["b", POSITIONAL[1]], ["c", "KEYWORD_ONLY"]]
    assert breaks(released, function) == found


def test_every_name_keeps_its_parameters(release):
    broken = {}
    for name, parameters in read(release / "api.json")["python"].items():
        module, path = name.split(":")
        found = importlib.import_module(module)
        for part in path.split("."):
            found = getattr(found, part, broken)
        if found is broken:
            broken[name] = ["gone"]
        elif parameters is not None and (faults := breaks(parameters, found)):
            broken[name] = faults
    assert broken == {}


def test_every_command_keeps_its_flags(release):
    for name, flags in read(release / "api.json")["flags"].items():
        current = {flag for p in main.commands[name].params for flag in p.opts + p.secondary_opts}
        assert set(flags) - current == set(), name


def test_a_ledger_opens_with_what_it_spent_and_goes_on_counting(release, tmp_path):
    expected = read(release / "expected.json")["ledger"]
    ledger = Ledger.open(shutil.copyfile(release / "ledger.db", tmp_path / "ledger.db"))
    assert len(ledger.history()) == expected["releases"]
    assert ledger.spent.epsilon == pytest.approx(expected["spent"], rel=1e-12)
    ledger.charge(0.01)
    again = Ledger.open(tmp_path / "ledger.db")
    assert len(again.history()) == expected["releases"] + 1
    assert again.spent.epsilon > expected["spent"]
    with pytest.raises(BudgetExceededError):
        again.charge(again.epsilon)


def test_a_saved_channel_keeps_its_leakage_and_releases(release, adult):
    expected = read(release / "expected.json")
    channels = sorted(release.glob("channel-*.json"))
    assert channels
    for path in channels:
        loaded = TVPrivatizer.load(path)
        assert loaded.leakage_ == pytest.approx(expected[path.name], rel=1e-12)
        rows = adult[list(loaded.feature_names_in_)][:2000]
        assert len(loaded.transform(rows)) == len(rows)
        assert loaded.report(rows).to_text()


def test_a_recipe_runs(release, adult, tmp_path):
    adult[:300].to_csv(tmp_path / "adult.csv", index=False)
    line = ["apply", release / "release.toml", tmp_path / "adult.csv", "-o", tmp_path / "out.csv"]
    result = CliRunner().invoke(main, list(map(str, line)))
    assert result.exit_code == 0, result.output
    out = pd.read_csv(tmp_path / "out.csv")
    assert sorted(out.columns) == ["age", "hours-per-week", "race", "sex"]
    assert len(out) == 300
    assert (out["age"] == adult["age"][:300]).mean() < 0.1


def test_a_plugin_conforms_and_spends_its_epsilon(release, monkeypatch):
    spec = spec_from_file_location("released_plugin", release / "privlearn_onebit.py")
    plugin = module_from_spec(spec)
    monkeypatch.setitem(sys.modules, spec.name, plugin)  # so that it can be pickled
    spec.loader.exec_module(plugin)
    mechanism = plugin.OneBitMechanism(epsilon=1.0, random_state=0)
    check_mechanism(mechanism)
    low, high = (mechanism.fit_transform(np.full((100_000, 1), x)) for x in (0.0, 1.0))
    assert np.log((high > 0).mean() / (low > 0).mean()) == pytest.approx(1.0, abs=0.03)
