"""Every table estimator gives a valid release of an odd frame, or a clear error."""

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal
from scipy.optimize import linprog
from sklearn.pipeline import make_pipeline

from privlearn import (
    CellPerturber,
    CellSuppressor,
    ControlledRounder,
    LaplaceMechanism,
    Tabulator,
)
from privlearn.tables import MinFrequency
from tests.odd_frames import (
    ANY,
    INDEXES,
    LABELS,
    NO_LABELS,
    NUMBERS,
    assert_describes,
    attempt,
    draw_codes,
    draw_column,
    dress,
    pick,
    seeds,
)

DTYPES = ["int64", "uint64", "float64", "Int64", "Float64", "int64[pyarrow]", object]
SMALL_DTYPES = ["int8", "uint8", "float16", "float32", "UInt8", pd.SparseDtype("int64", 0)]
UNCLEAR_AXES = {"repeated", "missing", "levels"}  # such labels may not describe a table


def as_array(frame):
    return frame.astype(object).to_numpy(na_value=np.nan).astype(float)


def with_totals(inner):
    rows = np.column_stack([inner, inner.sum(axis=1)])
    return np.vstack([rows, rows.sum(axis=0)])


def draw_crosstab(rng):
    """A crosstab, its inner cells, whether it shows totals, and whether it is beyond reproach."""
    shape = pick(rng, [(1, 1), (1, 4), (4, 1), (2, 2), (3, 4), (3, 4), (5, 3)])
    inner = rng.integers(pick(rng, [1, 3, 12, 40, 120]), size=shape)
    scale = pick(rng, [1, 1, 1, 1, 1, 10**6, 10**12, 10**16])
    inner = np.where(inner < 5, inner, inner * scale + inner % 7)
    rows, columns = pick(rng, INDEXES), pick(rng, LABELS)
    frame = pd.DataFrame(inner, INDEXES[rows](shape[0]), LABELS[columns](shape[1]))
    totals = rng.random() < 0.4 and "levels" not in (rows, columns)
    if totals:
        frame = pd.DataFrame(with_totals(inner), [*frame.index, "All"], [*frame.columns, "All"])
    dtypes = DTYPES if frame.to_numpy().max() > 127 else DTYPES + SMALL_DTYPES
    frame = frame.astype(pick(rng, dtypes))
    return frame, inner, totals, scale < 10**16 and not UNCLEAR_AXES & {rows, columns}


def protect(estimator, frame, *, may_refuse):
    before = frame.copy()
    release = attempt(lambda: estimator.fit_transform(frame), may_refuse=may_refuse)
    assert_frame_equal(frame, before)
    if release is None:
        return None
    assert release.index.equals(frame.index)
    assert release.columns.equals(frame.columns)
    attempt(lambda: assert_describes(estimator, frame), may_refuse=False)
    return as_array(release)


def assert_hides_small_cells(inner, shown):
    """``shown`` has totals, and NaN where hidden. No cell of 1 to 4 can be worked out from it."""
    true, hidden = with_totals(inner).ravel().astype(float), np.isnan(shown).ravel()
    assert (shown.ravel()[~hidden] == true[~hidden]).all()
    cells = np.array(
        [with_totals(unit.reshape(inner.shape)).ravel() for unit in np.eye(inner.size)]
    ).T
    # Moves away from the true table that no published figure shows.
    known = {"A_eq": cells[~hidden], "b_eq": np.zeros((~hidden).sum())}
    limits = [(-min(value, 50), 50) for value in inner.ravel()]
    for cell in np.flatnonzero((true > 0) & (true < 5)):
        assert hidden[cell]
        assert -sum(linprog(s * cells[cell], **known, bounds=limits).fun for s in (1, -1)) > 0.99


@pytest.mark.parametrize("seed", seeds(40))
def test_suppression(seed):
    rng = np.random.default_rng([5, seed])
    frame, inner, totals, usable = draw_crosstab(rng)
    suppressor = CellSuppressor(margins_name="All" if totals else False)
    margins = np.append(inner.sum(axis=0), inner.sum(axis=1))
    shown = protect(
        suppressor, frame, may_refuse=not usable or margins.min() < 12 or inner.min() < 2
    )
    if shown is not None:
        if not totals:  # they are taken to be public, unless a warning says otherwise
            everything = with_totals(inner).astype(float)
            if any("must stay unpublished" in text for text in suppressor.report(frame).warnings):
                everything[:] = np.nan
            everything[:-1, :-1] = shown
            if inner.shape[0] == 1:  # a single line is its own total
                everything[-1, :-1] = shown[0]
            if inner.shape[1] == 1:
                everything[:-1, -1] = shown[:, 0]
            if inner.size == 1:
                everything[:] = shown
            shown = everything
        assert_hides_small_cells(inner, shown)


@pytest.mark.parametrize("seed", seeds(20))
def test_partial_suppression(seed):
    rng = np.random.default_rng([6, seed])
    frame, inner, totals, _ = draw_crosstab(rng)
    suppressor = CellSuppressor(method="partial", margins_name="All" if totals else False)
    result = attempt(lambda: suppressor.protect(frame))
    if result is not None:
        assert result.published.shape == frame.shape
        true = with_totals(inner) if totals else inner
        lower, upper = (as_array(result.table.to_frame(x)) for x in (result.lower, result.upper))
        assert ((lower <= true) & (true <= upper)).all()
        assert (upper - lower >= 1)[(true > 0) & (true < 5)].all()


@pytest.mark.parametrize("seed", seeds(40))
def test_rounding_and_perturbation(seed):
    rng = np.random.default_rng([7, seed])
    frame, inner, totals, usable = draw_crosstab(rng)
    name, base = pick(rng, ["closest", "unbiased", "perturbed"]), pick(rng, [3, 5, 1000])
    rules = pick(rng, [None, None, MinFrequency(3)])
    options = {"margins_name": "All" if totals else False}
    if name == "perturbed":
        estimator = CellPerturber(base, rules, **options)
    else:
        estimator = ControlledRounder(
            base, rules, unbiased=name == "unbiased", random_state=seed, **options
        )
    shown = protect(estimator, frame, may_refuse=not usable or rules is not None)
    if shown is None:
        return
    released = with_totals(shown[: inner.shape[0], : inner.shape[1]])
    if totals:
        np.testing.assert_allclose(shown, released, rtol=1e-15, atol=1e-6)
    moves = np.abs(released - with_totals(inner))
    assert (released >= 0).all()
    assert moves.max() <= base + 1e-6
    if name != "perturbed":
        assert (released % base == 0).all()
        assert rules is not None or moves.max() < base
    elif rules is not None:
        assert (moves[:-1, :-1] > 0)[(inner > 0) & (inner < 3)].all()


@pytest.mark.parametrize("seed", seeds(15))
def test_noise_on_a_crosstab(seed):
    rng = np.random.default_rng([8, seed])
    frame, inner, totals, usable = draw_crosstab(rng)
    mechanism = LaplaceMechanism(
        sensitivity=1,
        public_labels=True,
        margins_name="All" if totals else False,
        random_state=seed,
    )
    shown = protect(mechanism, frame, may_refuse=not usable)
    if shown is not None:
        noisy = shown[: inner.shape[0], : inner.shape[1]]
        assert np.abs(noisy - inner).max() < 30
        assert (noisy != inner)[inner < 1000].all()
        if totals:
            np.testing.assert_allclose(shown, with_totals(noisy), rtol=1e-12, atol=1e-9)


def draw_records(rng, n_rows, kinds):
    """Columns with few codes, since labels, unlike values, may be named in messages."""
    codes = [rng.integers(pick(rng, [1, 2, 4]), size=n_rows) for _ in kinds]
    return zip(
        *(draw_column(rng, kind, c, missing=0.25) for kind, c in zip(kinds, codes, strict=True)),
        strict=True,
    )


def sorted_cells(array):
    """The rows of a table in a form that the order of its rows and columns does not change."""
    return sorted(map(sorted, np.asarray(array, dtype=float).tolist()))


@pytest.mark.parametrize("seed", seeds(50))
def test_tabulation_of_counts(seed):
    rng = np.random.default_rng([9, seed])
    n_rows, kinds = pick(rng, [1, 2, 80, 80]), [pick(rng, ANY), pick(rng, ANY)]
    columns, codes = draw_records(rng, n_rows, kinds)
    frame = dress(rng, list(columns))
    tabulator = Tabulator([frame.columns[0]], [frame.columns[1]])
    table = attempt(lambda: tabulator.tabulate(frame), may_refuse=bool(NO_LABELS & set(kinds)))
    if table is None:
        return
    shown = as_array(table.to_frame())
    shown = shown[np.ix_(shown.any(axis=1), shown.any(axis=0))]  # unused categories
    expected = with_totals(pd.crosstab(*codes).to_numpy())
    assert sorted_cells(shown) == sorted_cells(expected)
    attempt(lambda: assert_describes(tabulator, frame), may_refuse=False)

    rounded = make_pipeline(tabulator, ControlledRounder(5))
    release = as_array(attempt(lambda: rounded.fit_transform(frame), may_refuse=False))
    assert np.abs(release - as_array(table.to_frame())).max() < 5
    assert (release == with_totals(release[:-1, :-1])).all()


@pytest.mark.parametrize("seed", seeds(30))
def test_tabulation_of_magnitudes(seed):
    rng = np.random.default_rng([10, seed])
    n_rows, kinds = pick(rng, [1, 90, 90]), [pick(rng, NUMBERS), pick(rng, ANY)]
    amounts, owners = (
        draw_column(rng, kind, draw_codes(rng, n_rows), missing=0.05)[0] for kind in kinds
    )
    keys = [pd.Series(rng.integers(3, size=n_rows)) for _ in range(2)]
    frame = dress(rng, [*keys, amounts, owners])
    down, across, values, contributor = ([label] for label in frame.columns)
    contributor = pick(rng, [None, contributor])
    tabulator = Tabulator(down, across, values=values, contributor=contributor, signed=True)
    # A table's cells are confidential too, so this refusal may name none of them either.
    shown = attempt(lambda: make_pipeline(tabulator, CellSuppressor()).fit_transform(frame))
    if shown is not None:
        amounts, shown = amounts.astype(object).astype(float), as_array(shown)
        true = with_totals(pd.crosstab(*keys, amounts, aggfunc="sum").fillna(0).to_numpy())
        hidden, counts = np.isnan(shown), with_totals(pd.crosstab(*keys).to_numpy())
        np.testing.assert_allclose(shown[~hidden], true[~hidden], rtol=1e-9, atol=1e-9)
        assert hidden[(counts > 0) & (counts < 5) & (true != 0)].all()


CODES = ["All", "Total", "total", "(missing)", "", "x", "count", "a", "1", 1, 1.5, None, "<i>x"]


@pytest.mark.parametrize("seed", seeds(25))
def test_codes_that_look_like_totals_stay_cells(seed):
    rng = np.random.default_rng([12, seed])
    pools = [rng.choice(np.array(CODES, object), pick(rng, [1, 2, 3]), False) for _ in range(3)]
    frame = pd.DataFrame(
        {name: rng.choice(pool, 120) for name, pool in zip("abc", pools, strict=True)}
    )
    rows, columns = pick(rng, [("a", None), ("a", "b"), (["a", "b"], "c"), ("a", ["b", "c"])])
    tabulator = Tabulator(rows, columns, margins=pick(rng, [True, True, False]))
    last = ControlledRounder(7, max_step=2)
    result = attempt(lambda: last.protect(tabulator.transform(frame)))
    if result is not None:
        assert max(result.table.values) == 120
        assert sorted(result.table.values) == sorted(tabulator.tabulate(frame).values)
        assert (as_array(result.published) % 7 == 0).all()
