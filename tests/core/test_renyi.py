"""The Renyi ledger, against closed forms and against an analyst who adapts as well as one can."""

import math
from functools import cache

import numpy as np
import pytest
from click.testing import CliRunner

from privlearn import LaplaceMechanism
from privlearn._core.accounting.cost import Cost, log_gaussian_delta
from privlearn._core.accounting.ledger_file import Entry
from privlearn._core.accounting.renyi import RenyiFilter
from privlearn._core.accounting.transaction import charge
from privlearn.cli import main
from privlearn.exceptions import BudgetExceededError, ParameterError
from privlearn.noise import Ledger


@pytest.fixture
def ledger(tmp_path):
    return Ledger(tmp_path / "budget.db", 1, 1e-6, accounting="renyi")


def entry(epsilon, delta=0.0, mu=0.0, error=0.0, neighbours=None, noise=None):
    return Entry("", "", epsilon, delta, mu, error, neighbours, noise)


def test_hundreds_of_small_laplace_releases_fit(ledger):
    mechanism = LaplaceMechanism(0.01, bounds=(0, 1), ledger=Ledger.open(ledger.path)).fit([[0]])
    charge(ledger, *[Cost(0.01, noise="laplace")] * 485)
    mechanism.transform([[0]])
    with pytest.raises(BudgetExceededError):
        mechanism.transform([[0]])
    assert 0.998 < ledger.spent.epsilon <= 1
    assert ledger.spent.delta == 1e-6


def test_what_fits_by_adding_epsilons_still_fits(ledger):
    ledger.charge(0.25)
    assert (ledger.spent.epsilon, ledger.spent.delta) == (0.25, 0)
    ledger.charge(0.75, 1e-7)
    with pytest.raises(BudgetExceededError):
        ledger.charge(0.001)


def test_deltas_come_from_a_reserved_tenth(ledger):
    for _ in range(2):
        ledger.charge(0.01, 5e-8)
    with pytest.raises(BudgetExceededError, match="keeps 1e-07 of its delta"):
        ledger.charge(0.01, 1e-12)
    ledger.charge(0.01)


@pytest.mark.parametrize(("epsilon", "delta"), [(1, 0.05), (2, 0.01)])
def test_the_best_adaptive_analyst_stays_within_delta(epsilon, delta):
    """Every choice of the next release, after every outcome, by dynamic programming."""
    rule, unit = RenyiFilter.of(epsilon, delta), epsilon / 10
    menu = [(1, 0.0), (3, 0.0), (2, delta / 20)]

    @cache
    def fits(counts):
        made = [
            entry(k * unit, d) for (k, d), n in zip(menu, counts, strict=True) for _ in range(n)
        ]
        return rule.total(made, "replace").epsilon <= epsilon

    @cache
    def worst(counts, loss):
        found = max(1 - math.exp(epsilon - loss * unit), 0)
        for j, (k, fails) in enumerate(menu):
            if fits(after := tuple(n + (i == j) for i, n in enumerate(counts))):
                up = 1 / (1 + math.exp(-k * unit))
                rest = up * worst(after, loss + k) + (1 - up) * worst(after, loss - k)
                found = max(found, fails + (1 - fails) * rest)
        return found

    assert fits((11, 0, 0))
    assert delta / 8 < worst((0, 0, 0), 0) <= delta


@pytest.mark.parametrize(("epsilon", "delta"), [(0.1, 1e-9), (1, 1e-6), (20, 1e-3)])
def test_gaussian_releases_are_within_their_exact_bound_and_near_it(epsilon, delta):
    rule = RenyiFilter.of(epsilon, delta)
    mu = math.sqrt(2 * (epsilon - rule.overhead) / rule.order)
    assert rule.total([entry(9, 0.1, mu / 2)] * 4, "replace").epsilon == pytest.approx(epsilon)
    assert log_gaussian_delta(epsilon, mu) < math.log(delta) < log_gaussian_delta(epsilon, 1.1 * mu)
    assert rule.total([entry(9, 0.1, mu, error=1e-4)], "replace").epsilon > epsilon + 2e-4


def test_each_kind_of_cost_has_its_divergence_under_either_relation():
    rule = RenyiFilter.of(1, 1e-6)
    order = rule.order
    assert order == pytest.approx(1 + 2**4.375)  # ledgers in use rely on it

    def divergence(relation, *cost, **kind):
        entries = [entry(*cost, neighbours="add_remove", **kind)] * 1000
        return (rule.total(entries, relation).epsilon - rule.overhead) / 1000

    for k, relation in ((1, "add_remove"), (2, "replace")):
        p = np.array([1, math.exp(0.03 * k)]) / (1 + math.exp(0.03 * k))
        response = math.log((p**order * p[::-1] ** (1 - order)).sum()) / (order - 1)
        assert divergence(relation, 0.03) == pytest.approx(response)
        assert divergence(relation, 1, 0.1, 0.2) == pytest.approx(order * (0.2 * k) ** 2 / 2)
        rho = Cost(1, 1e-3, noise="zcdp").rho
        assert divergence(relation, 1, 1e-3, noise="zcdp") == pytest.approx(order * k**2 * rho)
    table = entry(0.1, 1e-8, neighbours="add_remove")
    assert rule.total([table], "replace").delta == pytest.approx(1e-8 * (1 + math.exp(0.1)))


def test_a_ledger_keeps_its_rule(ledger, tmp_path):
    plain = Ledger(tmp_path / "plain.db", 1, 1e-6)
    assert (plain.accounting, Ledger(ledger.path, 1, 1e-6).accounting) == ("addition", "renyi")
    for path, other in ((plain.path, "renyi"), (ledger.path, "addition")):
        with pytest.raises(ParameterError, match="cannot be changed"):
            Ledger(path, 1, 1e-6, accounting=other)
    with pytest.raises(BudgetExceededError):
        charge(plain, *[Cost(0.01)] * 101)
    with pytest.raises(ParameterError, match="needs a delta"):
        Ledger(tmp_path / "pure.db", 1, accounting="renyi")
    assert not (tmp_path / "pure.db").exists()


def test_the_command_starts_one(tmp_path):
    path = str(tmp_path / "budget.db")
    options = ["--epsilon", "1", "--delta", "1e-6", "--accounting", "renyi"]
    assert "Renyi" in CliRunner().invoke(main, ["ledger", path, *options]).output
    assert Ledger.open(path).accounting == "renyi"
    assert CliRunner().invoke(main, ["ledger", path, *options[-2:]]).exit_code == 2
