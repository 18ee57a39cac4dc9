import pickle

import numpy as np
import pandas as pd
import pytest
from scipy.stats import kstest

from privlearn import CellSuppressor
from privlearn.exceptions import ParameterError
from privlearn.tables import audit
from privlearn.tables._secret_costs import cost_factors

KEY = "a key that is only for tests"
COUNTS = pd.DataFrame([[2, 30, 41], [35, 50, 47], [44, 33, 58]])
RECTANGLES = [[(0, j), (i, 0), (i, j)] for i in (1, 2) for j in (1, 2)]


@pytest.fixture
def key_file(tmp_path):
    path = tmp_path / "key"
    path.write_text(KEY + "\n")
    return path


def test_each_key_gives_the_rectangle_that_is_cheapest_by_its_costs(key_file):
    chosen = set()
    for number in range(8):
        key_file.write_text(f"{KEY} {number}\r\n")
        result = CellSuppressor(key_file=key_file).protect(COUNTS)
        factors = cost_factors(f"{KEY} {number}".encode(), 16).reshape(4, 4)[1:, 1:]
        drawn = COUNTS.to_numpy() * factors
        best = min(RECTANGLES, key=lambda cells: sum(drawn[cell] for cell in cells))
        assert set(map(tuple, np.argwhere(result.published.isna()))) == {(0, 0), *best}
        assert result.cost == sum(COUNTS.iloc[cell] for cell in best)
        assert 0 < result.lower_bound <= 30 + 44 + 33 and not result.optimal
        assert audit(result.published, COUNTS).safe
        chosen.add(tuple(best))
    assert len(chosen) > 1


def test_the_factors_are_log_uniform_and_stay_the_same_between_versions():
    factors = cost_factors(KEY.encode(), 5000)
    assert kstest(np.log10(factors) / 2, "uniform").pvalue > 0.01
    assert factors[:2] == pytest.approx([41.2928867, 4.6008894])


def test_the_key_is_in_nothing_that_the_suppressor_shows_or_stores(key_file):
    suppressor = CellSuppressor(key_file=key_file)
    result = suppressor.protect(COUNTS)
    shown = [repr(suppressor), suppressor._repr_html_(), result.summary(), str(result.report())]
    assert KEY not in "".join(shown)
    assert KEY.encode() not in pickle.dumps(suppressor)
    assert pickle.loads(pickle.dumps(suppressor)).transform(COUNTS).equals(result.published)


@pytest.mark.parametrize("given", [KEY, KEY.encode(), KEY + "\0", 12345])
def test_a_key_in_place_of_its_file_is_refused_and_not_repeated(given):
    with pytest.raises(ParameterError, match="path of a file") as caught:
        CellSuppressor(key_file=given).protect(COUNTS)
    assert KEY not in str(caught.value) and caught.value.__context__ is None


@pytest.mark.parametrize(("fits", "refused"), [(16, 15), (4096, 4097)])
def test_the_length_of_a_key_is_bounded(key_file, fits, refused):
    key_file.write_text("k" * fits)
    assert CellSuppressor(key_file=key_file).protect(COUNTS).audit.safe
    key_file.write_text("k" * refused)
    with pytest.raises(ParameterError, match="16 to 4,096"):
        CellSuppressor(key_file=key_file).protect(COUNTS)


def test_partial_suppression_takes_no_key(key_file):
    with pytest.raises(ParameterError, match="only with"):
        CellSuppressor(method="partial", key_file=key_file).protect(COUNTS)
