import sys
import warnings

import pytest

import privlearn
from privlearn._core import registry
from privlearn.exceptions import ParameterError, PluginError, PluginWarning


@pytest.fixture
def install(tmp_path, monkeypatch):
    """Lay out a package as pip would, for a registry that has not looked yet."""
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(registry.MECHANISMS, "_found", None)

    def lay(package, name, source):
        info = tmp_path / f"{package}-1.0.dist-info"
        info.mkdir()
        (info / "METADATA").write_text(f"Metadata-Version: 2.1\nName: {package}\nVersion: 1.0\n")
        (info / "entry_points.txt").write_text(f"[privlearn.mechanisms]\n{name} = {package}:It\n")
        (tmp_path / f"{package}.py").write_text(source)
        monkeypatch.delitem(sys.modules, package, raising=False)

    return lay


GOOD = "from privlearn import LaplaceMechanism\nclass It(LaplaceMechanism): pass"


def test_every_built_in_mechanism_is_found_by_name():
    found = {registry.MECHANISMS.get(name) for name in privlearn.list_mechanisms()}
    exported = {getattr(privlearn, name) for name in privlearn.__all__}
    transformers = {item for item in exported if hasattr(item, "transform")}
    assert {item for item in transformers if hasattr(item, "measure")} <= found
    assert privlearn.make_mechanism("laplace", epsilon=2).epsilon == 2


def test_a_plugin_is_imported_only_when_asked_for(install):
    install("lazy_plugin", "lazy", GOOD)
    assert "lazy" in privlearn.list_mechanisms()
    privlearn.make_mechanism("laplace")
    assert "lazy_plugin" not in sys.modules
    assert type(privlearn.make_mechanism("lazy")).__module__ == "lazy_plugin"


@pytest.mark.parametrize("source", ["1 / 0", "It = 3", "", "raise SystemExit", "def ("])
def test_a_broken_plugin_warns_once_and_breaks_nothing_else(install, source):
    install("broken_plugin", "broken", source)
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        for _ in range(2):
            names = privlearn.list_mechanisms(load=True)
            with pytest.raises(PluginError, match="broken_plugin"):
                privlearn.make_mechanism("broken")
    assert [warning.category for warning in caught] == [PluginWarning]
    assert "broken" not in names
    assert "tv" in names


def test_a_clash_names_both_claimants(install):
    install("rival_plugin", "laplace", GOOD)
    with pytest.raises(PluginError) as caught:
        privlearn.make_mechanism("laplace")
    assert "rival_plugin:It" in str(caught.value)
    assert "privlearn.noise:LaplaceMechanism" in str(caught.value)
    assert isinstance(privlearn.make_mechanism("gaussian"), privlearn.GaussianMechanism)


def test_registering_by_hand(install):
    @privlearn.register_mechanism("mine")
    class Mine(privlearn.LaplaceMechanism):
        pass

    assert privlearn.register_mechanism("mine", Mine) is Mine
    assert isinstance(privlearn.make_mechanism("mine"), Mine)
    with pytest.raises(PluginError, match="LaplaceMechanism.*Mine"):
        privlearn.register_mechanism("laplace", Mine)
    with pytest.raises(ParameterError, match="A mechanism is a class"):
        privlearn.register_mechanism("other", dict)


def test_misspellings_get_a_suggestion():
    with pytest.raises(ParameterError, match="Did you mean 'laplace'"):
        privlearn.make_mechanism("laplase")
    with pytest.raises(ParameterError, match="Did you mean 'epsilon'"):
        privlearn.make_mechanism("laplace", epsilom=1)
