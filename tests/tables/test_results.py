"""What every table result says of itself, and that reports describe what was published."""

import copy
import pickle
import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn import clone

from privlearn.exceptions import DataError, PrivacyWarning
from privlearn.tables import CellSuppressor, ControlledRounder, MinFrequency, audit
from privlearn.tables._memory import REMEMBERED

SMALL = pd.DataFrame([[2, 31, 67], [43, 59, 78]], index=["N", "S"], columns=list("abc"))
LARGE = pd.DataFrame(np.random.default_rng(0).integers(1, 90, (12, 12)))


def loss(published, table):
    change = published.to_numpy(dtype=float) - table.to_numpy()
    return sum(np.abs(part).sum() for part in (change, change.sum(0), change.sum(1), change.sum()))


def test_a_summary_has_the_reading_the_rules_and_the_numbers_of_cells():
    result = CellSuppressor().protect(SMALL)
    for text in (result.summary(), audit(result.published, SMALL).summary()):
        assert "Rule: MinFrequency(5)." in text
        assert "12 cells with totals, 1 primary (sensitive) and 3 secondary" in text
        assert all(sentence in text for sentence in result.table.reading)
        assert not any(str(value) in text for value in (31, 43, 59))
    assert "were named" in CellSuppressor(sensitive=[("N", "b")]).protect(SMALL).summary()
    assert "No rule was applied, so no cell" in ControlledRounder().protect(SMALL).summary()
    assert "MinFrequency(3)" in ControlledRounder(5, MinFrequency(3)).protect(SMALL).summary()
    assert "4 hidden" in audit(result.published, omitted_totals="withheld").summary()


def test_a_draw_that_was_scored_first_is_the_one_that_is_published():
    rounder = ControlledRounder(unbiased=True)
    score, published = rounder.score(LARGE), rounder.transform(LARGE)
    assert -score == loss(published, LARGE)
    again = rounder.transform(LARGE)
    assert not again.equals(published)
    assert -rounder.score(LARGE) == loss(again, LARGE)


def test_a_draw_that_is_forgotten_is_not_replaced_by_another():
    rounder = ControlledRounder(unbiased=True)
    rounder.transform(LARGE)
    twins = [pickle.loads(pickle.dumps(rounder)), copy.deepcopy(rounder)]
    for k in range(REMEMBERED):
        rounder.transform(SMALL + k)
    for forgetful in (rounder, *twins):
        for method in (forgetful.score, forgetful.report, forgetful.measure):
            with pytest.raises(DataError, match="cannot make that release again"):
                method(LARGE)
        published = forgetful.transform(LARGE)
        assert -forgetful.score(LARGE) == loss(published, LARGE)
    assert clone(rounder).score(LARGE) < 0


@pytest.mark.parametrize("same", [True, False])
def test_a_search_that_was_cut_short_is_described_only_if_it_comes_out_the_same(same, monkeypatch):
    solve = CellSuppressor._solve
    monkeypatch.setattr(CellSuppressor, "_solve", lambda *a: replace(solve(*a), optimal=False))
    suppressor = CellSuppressor()
    cost = suppressor.protect(SMALL).cost
    twin = pickle.loads(pickle.dumps(suppressor))
    if same:
        assert twin.score(SMALL) == -cost
        return
    monkeypatch.setattr(
        CellSuppressor, "_solve", lambda s, t: solve(s, t.with_cells([("N", "b")], cost=999))
    )
    with pytest.raises(DataError, match="cannot make that release again"):
        twin.report(SMALL)


def test_a_pickle_is_the_same_whatever_the_hidden_cells_are(monkeypatch):
    solve = CellSuppressor._solve
    monkeypatch.setattr(CellSuppressor, "_solve", lambda *a: replace(solve(*a), optimal=False))
    one, other = CellSuppressor(), CellSuppressor()
    moved = SMALL + np.array([[1, -1, 0], [-1, 1, 0]])
    assert one.transform(SMALL).equals(other.transform(moved))
    assert pickle.dumps(one) == pickle.dumps(other)


@pytest.mark.parametrize("transpose", [False, True])
def test_a_line_that_is_wholly_in_one_category_is_named_without_its_count(transpose):
    table = pd.DataFrame([[0, 77, 0], [20, 30, 40], [9, 8, 7]], list("NSW"), list("abc"))
    with pytest.warns(PrivacyWarning, match="Group disclosure: 1 cell holds") as caught:
        result = CellSuppressor().protect(table.T if transpose else table)
    message = str(caught[0].message)
    assert str(("b", "N") if transpose else ("N", "b")) in message and "77" not in message
    assert message in result.report().warnings
    with warnings.catch_warnings(action="error"):
        CellSuppressor().protect(table.replace({0: 6}).mask(table == 9, 0))


def test_many_such_lines_give_one_short_warning():
    table = pd.DataFrame([[10, 0], [20, 30]] * 200)
    with pytest.warns(PrivacyWarning, match="200 cells hold.*and 197 more") as caught:
        CellSuppressor().protect(table)
    assert len(caught) == 1


def test_a_reader_who_reruns_the_method_learns_more_than_the_audit_shows():
    """The limit that the docs and the report state."""
    table = pd.DataFrame([[89, 64, 105, 75], [43, 11, 26, 39], [38, 4, 73, 161], [137, 4, 36, 0]])
    result = CellSuppressor().protect(table)
    hidden = result.published.isna()
    move = np.zeros((4, 4), dtype=int)
    move[hidden.to_numpy()] = [1, -1, -1, 1]
    assert result.audit.interval((2, 1)) == (1, 7)
    fitting = [table + step * move for step in range(-3, 4)]
    alike = [one for one in fitting if CellSuppressor().transform(one).isna().equals(hidden)]
    assert [one.iloc[2, 1] for one in alike] == [4]
    assert any("reruns the method" in limit for limit in result.report().not_covered)
