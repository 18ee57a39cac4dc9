import math
import multiprocessing
import os
import pickle
import signal
import sqlite3
from contextlib import closing

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone

from privlearn._core.accounting import ledger_file
from privlearn.base import Budget
from privlearn.exceptions import (
    BudgetExceededError,
    DataError,
    FileFormatError,
    ParameterError,
    TimeLimitError,
)
from privlearn.io import release_file
from privlearn.noise import (
    GaussianMechanism,
    LaplaceMechanism,
    Ledger,
    RandomizedResponse,
    gaussian_sigma,
)

X = [[0], [1]]
forks = pytest.mark.skipif(not hasattr(os, "fork"), reason="needs fork")
pytestmark = pytest.mark.filterwarnings("ignore:.*fork")


@pytest.fixture
def path(tmp_path):
    return tmp_path / "our #1 budget?.db"


def edit(path, statement):
    with closing(sqlite3.connect(path, isolation_level=None)) as database:
        database.execute(statement)


def test_every_release_is_charged_whoever_makes_it(path, draws):
    ledger = Ledger(path, 3.5)
    mechanism = LaplaceMechanism(1, (0, 1), ledger=ledger).fit(X)
    assert ledger.spent == Budget(0)
    mechanism.transform(X)
    clone(mechanism).fit_transform(X)
    pickle.loads(pickle.dumps(mechanism)).transform(X)
    assert (ledger.spent, ledger.remaining) == (Budget(3), Budget(0.5))
    draws.clear()
    for refused in (mechanism, RandomizedResponse(1, [0, 1], ledger=Ledger.open(path))):
        with pytest.raises(BudgetExceededError, match="epsilon 3 of 3.5"):
            refused.fit_transform(X)
    assert not draws
    history = ledger.history()
    assert history["label"].tolist() == ["LaplaceMechanism: 0"] * 3
    assert history["epsilon"].tolist() == [1, 1, 1]
    assert history["time"].is_monotonic_increasing


def test_bad_data_is_not_charged(path):
    ledger = Ledger(path, 1)
    for mechanism in (LaplaceMechanism(1, (0, 1)), RandomizedResponse(1, [0, 1])):
        with pytest.raises(DataError):
            mechanism.set_params(ledger=ledger).fit_transform([[math.nan]])
    assert ledger.history().empty


@pytest.mark.parametrize(
    ("total", "parts"), [(0.3, [0.1, 0.2]), (1, [0.1] * 10), (1, [1 / 11] * 11)]
)
def test_a_budget_can_be_spent_exactly_and_no_further(path, total, parts):
    ledger = Ledger(path, total)
    for part in parts:
        ledger.charge(part)
    with pytest.raises(BudgetExceededError):
        ledger.charge(1e-12)
    assert ledger.remaining == Budget(0)


def test_deltas_add(path):
    ledger = Ledger(path, 10, delta=1e-5)
    ledger.charge(1, 6e-6, label="survey")
    with pytest.raises(BudgetExceededError):
        ledger.charge(1, 6e-6)
    assert ledger.remaining.delta == pytest.approx(4e-6)


@pytest.mark.parametrize("epsilon", [0.01, 1, 50])
def test_one_gaussian_release_fills_a_ledger_of_its_size(path, epsilon):
    ledger = Ledger(path, epsilon, delta=1e-6)
    GaussianMechanism(epsilon, bounds=(0, 1), ledger=ledger).fit_transform(X)
    assert ledger.spent.epsilon == pytest.approx(epsilon)
    with pytest.raises(BudgetExceededError):
        ledger.charge(epsilon * 1e-6)


def test_gaussian_releases_compose_exactly(path):
    ledger = Ledger(path, 4, delta=1e-6)
    ledger.charge(1)
    mechanism = GaussianMechanism(1, bounds=(0, 1), ledger=ledger).fit(X)
    fit = math.floor((gaussian_sigma(1, 1e-6) / 1.543861418) ** 2)  # the sigma for epsilon 3
    for _ in range(fit):
        mechanism.transform(X)
    with pytest.raises(BudgetExceededError):
        mechanism.transform(X)
    assert fit == 7
    assert gaussian_sigma(ledger.spent.epsilon - 1, 1e-6) == pytest.approx(
        mechanism.scale_[0] / math.sqrt(fit)
    )


def test_gaussian_noise_needs_a_delta_in_the_budget(path):
    with pytest.raises(BudgetExceededError, match="no delta"):
        GaussianMechanism(bounds=(0, 1), ledger=Ledger(path, 100)).fit_transform(X)


def race(path, start, results):
    start.wait()
    ledger, made = Ledger(path, 2.5), 0
    for _ in range(6):
        try:
            LaplaceMechanism(0.1, (0, 1), ledger=ledger).fit_transform(X)
            made += 1
        except BudgetExceededError:
            pass
    results.put(made)


@forks
def test_eight_racing_processes_never_overspend(path):
    context = multiprocessing.get_context("fork")
    start, results = context.Barrier(8), context.Queue()
    workers = [context.Process(target=race, args=(path, start, results)) for _ in range(8)]
    for worker in workers:
        worker.start()
    made = [results.get(timeout=300) for _ in workers]
    for worker in workers:
        worker.join()
    assert sum(made) == len(Ledger.open(path).history()) == 25


def die_while_charging(path):
    with ledger_file.transaction(path) as database:
        database.execute("PRAGMA cache_size = 1")  # so that half-done pages reach the file
        rows = [("x" * 1000,)] * 500
        database.executemany("INSERT INTO releases VALUES (NULL, '', ?, 1, 0, 0, 0, 0, 0)", rows)
        os.kill(os.getpid(), signal.SIGKILL)


@forks
def test_a_process_killed_while_charging_leaves_it_readable(path):
    ledger = Ledger(path, 2)
    ledger.charge(1)
    size = path.stat().st_size
    victim = multiprocessing.get_context("fork").Process(target=die_while_charging, args=(path,))
    victim.start()
    victim.join()
    assert victim.exitcode == -signal.SIGKILL
    assert path.stat().st_size > size
    assert ledger.spent == Budget(1)
    ledger.charge(1)
    assert ledger.remaining == Budget(0)


def test_the_path_is_absolute(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    ledger = Ledger("budget.db", 1)
    monkeypatch.chdir(tmp_path.parent)
    ledger.charge(1)
    assert Ledger.open(tmp_path / "budget.db") == ledger


def test_a_budget_cannot_be_raised_or_reset(path):
    ledger = Ledger(path, 1)
    with pytest.raises(ParameterError, match="cannot be changed"):
        Ledger(path, 2)
    path.unlink()
    with pytest.raises(FileFormatError, match="no ledger at"):
        ledger.charge(0.1)
    assert not path.exists()
    path.touch()
    with pytest.raises(FileFormatError, match="not a privlearn ledger"):
        ledger.charge(0.1)


@pytest.mark.parametrize(
    ("statement", "message"),
    [
        ("PRAGMA user_version = 3", "Upgrade"),
        ("PRAGMA application_id = 0", "not a privlearn ledger"),
        ("DROP TABLE releases", "no such table"),
        ("DELETE FROM budget", "no valid budget"),
        ("UPDATE releases SET epsilon = -5", "no valid cost"),
    ],
)
def test_a_damaged_or_newer_file_is_refused(path, statement, message):
    ledger = Ledger(path, 1)
    ledger.charge(0.1)
    edit(path, statement)
    with pytest.raises(FileFormatError, match=message):
        ledger.charge(0.1)


@pytest.mark.parametrize("text", ["age,sex\n" * 100, "x"])
def test_another_file_is_left_untouched(path, text):
    path.write_text(text)
    with pytest.raises(FileFormatError, match="Cannot use"):
        Ledger(path, 1)
    assert path.read_text() == text


def test_a_ledger_that_stays_locked_gives_a_clear_error(path, monkeypatch):
    ledger = Ledger(path, 1)
    monkeypatch.setattr(ledger_file, "_WAIT_SECONDS", 0.01)
    with ledger_file.transaction(path), pytest.raises(TimeLimitError, match="locked"):
        ledger.charge(0.1)


def test_bad_parameters(path):
    for arguments in [(path, 0), (":memory:", 1), (None, 1), (path.parent, 1), (path / "a", 1)]:
        with pytest.raises(ParameterError):
            Ledger(*arguments)
    with pytest.raises(ParameterError, match="epsilon"):
        Ledger(path, 1).charge(-1)


def release_counts(ledger, Mechanism=LaplaceMechanism, **options):
    options = {"sensitivity": 1, "public_labels": True, "ledger": ledger, **options}
    return Mechanism(1, **options).fit_transform([[5, 7]])


def release_records(ledger):
    return LaplaceMechanism(1, (0, 1), ledger=ledger).fit_transform(X)


@pytest.mark.parametrize("order", [1, -1])
def test_counts_cost_twice_beside_records(path, order):
    first, second = [release_counts, release_records][::order]
    ledger, small = Ledger(path, 3), Ledger(path.with_name("small.db"), 2.99)
    first(ledger), first(small)
    assert ledger.spent == Budget(1)
    assert ledger.neighbours == ["add_remove", "replace"][::order][0]
    second(ledger)
    assert (ledger.spent, ledger.neighbours) == (Budget(3), "replace")
    assert ledger.history()["neighbours"].tolist() == ["add_remove", "replace"][::order]
    with pytest.raises(BudgetExceededError, match="counts as two changes"):
        second(small)


def test_a_stated_relation_converts_or_refuses(path):
    ledger = Ledger(path, 9, 1e-3, neighbours="replace")
    release_counts(ledger, sensitivity=2, neighbours="replace")
    ledger.charge(1, 1e-6, neighbours="add_remove")
    assert ledger.spent == Budget(3, 1e-6 * (1 + math.e))
    with pytest.raises(ParameterError, match="cannot be changed"):
        Ledger(path, 9, 1e-3, neighbours="add_remove")
    tables = Ledger(path.with_name("tables.db"), 9, neighbours="add_remove")
    with pytest.raises(ParameterError, match="replaced person"):
        release_records(tables)
    assert tables.history().empty


def test_a_converted_gaussian_release_is_a_shift_twice_as_long(path):
    ledger = Ledger(path, 9, 1e-6, neighbours="replace")
    release_counts(ledger, GaussianMechanism)
    assert gaussian_sigma(ledger.spent.epsilon, 1e-6) == pytest.approx(gaussian_sigma(1, 1e-6) / 2)


def format_1(path):
    for statement in (*ledger_file._FORMAT_1, "PRAGMA user_version = 1"):
        edit(path, statement)
    edit(path, "INSERT INTO budget VALUES (5, 0)")
    edit(path, "INSERT INTO releases VALUES (1, '2025-01-01T00:00:00+00:00', 'old', 1, 0, 0, 0)")
    return path


@pytest.mark.parametrize(("neighbours", "spent"), [(None, 5), ("add_remove", 3)])
def test_format_1_is_read_as_it_is_and_upgraded_by_a_charge(path, neighbours, spent):
    stored = format_1(path).read_bytes()
    assert Ledger.open(path).spent == Ledger(path, 5).spent == Budget(1)
    assert path.read_bytes() == stored
    ledger = Ledger(path, 5, neighbours=neighbours)
    release_counts(ledger), release_counts(ledger)
    assert Ledger.open(path).spent == Budget(spent)
    assert ledger.history()["label"][0] == "old"


@pytest.mark.parametrize("old", [False, True])
def test_a_file_cut_anywhere_is_refused(path, old):
    format_1(path) if old else Ledger(path, 5).charge(5)
    whole = path.read_bytes()
    for size in (*range(0, len(whole), 512), 1, len(whole) - 40, len(whole) - 1):
        path.write_bytes(whole[:size])
        for opening in (lambda: Ledger.open(path), lambda: Ledger(path, 5)):
            with pytest.raises(FileFormatError):
                opening()
        assert path.stat().st_size == size


def test_no_changed_byte_changes_the_record(path):
    ledger = Ledger(path, 2.5)
    ledger.charge(1.1, label="first"), ledger.charge(1.2)
    whole, expected, refused = path.read_bytes(), ledger._contents(), 0
    for at in np.flatnonzero(np.frombuffer(whole, np.uint8)):
        path.write_bytes(whole[:at] + bytes([whole[at] ^ 1 << int(at) % 8]) + whole[at + 1 :])
        try:
            assert ledger._contents() == expected
        except FileFormatError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("statement", ["DELETE FROM releases", "UPDATE releases SET epsilon = .01"])
def test_a_lost_or_lowered_charge_is_noticed(path, statement):
    Ledger(path, 1).charge(1)
    edit(path, statement)
    with pytest.raises(FileFormatError, match="checksum"):
        Ledger.open(path)


def test_a_file_release_names_the_users_ledger(path, tmp_path):
    mechanism = LaplaceMechanism(2, (0, 1), ledger=Ledger(path, 1))
    for error in (BudgetExceededError, FileFormatError):
        with pytest.raises(error) as caught:
            release_file(mechanism, pd.DataFrame({"x": [0, 1]}), output=tmp_path / "out.csv")
        assert str(path) in str(caught.value)
        edit(path, "UPDATE budget SET checksum = ''")


def test_a_network_path_gives_a_uri_without_a_host(tmp_path):
    assert ledger_file.sqlite_uri("file://server/share/a.db") == "file:////server/share/a.db"
    assert ledger_file.sqlite_uri("file:///C:/a.db") == "file:///C:/a.db"
