"""Every row transformer gives a valid release of an odd frame, or a clear error."""

import pickle
from functools import partial

import numpy as np
import pandas as pd
import pytest
from pandas.testing import assert_frame_equal, assert_index_equal, assert_series_equal
from scipy.stats import binomtest, norm

from privlearn import (
    GaussianMechanism,
    LaplaceMechanism,
    PrivateTraining,
    RandomizedResponse,
    TVPrivatizer,
)
from tests.odd_frames import (
    ANY,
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

ORDINARY_BOUNDS = [(0, 100), (-1, 1), (0.05, 0.95), (0, 1e6)]
EXTREME_BOUNDS = [(0, 1e-300), (-1e300, 1e300), (1e15, 1e15 + 1), (0, 2**63), (-1e-30, 1e-30)]


def release_of(mechanism, frame, *, may_refuse, y=None):
    """Fit and release, and check what holds for every mechanism."""
    before = frame.copy()
    release = attempt(lambda: mechanism.fit(frame, y).transform(frame), may_refuse=may_refuse)
    assert_frame_equal(frame, before)
    if release is not None:
        assert_index_equal(release.index, frame.index)
        assert len(mechanism.get_feature_names_out()) == release.shape[1]
        again = attempt(lambda: pickle.loads(pickle.dumps(mechanism)).transform(frame))
        assert_frame_equal(again, release)
        attempt(lambda: assert_describes(mechanism, frame))
    return release


def bystander(rng, n_rows):
    return draw_column(rng, pick(rng, ANY), draw_codes(rng, n_rows), missing=0.3)[0]


def as_floats(column):
    def number(value):
        try:
            return float(value)
        except (TypeError, ValueError):  # what is no number counts as missing
            return np.nan

    return np.array([number(value) for value in column])


@pytest.mark.parametrize("seed", seeds(60))
def test_additive_noise(seed):
    rng = np.random.default_rng([1, seed])
    n_rows, width = pick(rng, [1, 2, 200, 200]), pick(rng, [1, 2])
    kinds = [pick(rng, NUMBERS if rng.random() < 0.9 else ANY) for _ in range(width)]
    columns = [draw_column(rng, kind, draw_codes(rng, n_rows), missing=0.2)[0] for kind in kinds]
    frame = dress(rng, [*columns, bystander(rng, n_rows)])
    extreme = rng.random() < 0.3
    low, high = pick(rng, EXTREME_BOUNDS if extreme else ORDINARY_BOUNDS)
    epsilon = pick(rng, [1e-9, 1, 300] if extreme else [0.1, 1, 10])
    missing, whole = pick(rng, ["error", "fill", "keep"]), rng.random() < 0.25
    mechanism = pick(rng, [LaplaceMechanism, GaussianMechanism])(
        epsilon,
        bounds=(low, high),
        columns=list(frame.columns[:width]),
        remainder="passthrough",
        missing=missing,
        fill_value=low if missing == "fill" else None,
        decimals=0 if whole else None,
        clip=whole,
        random_state=seed,
    )
    usable = set(kinds) <= set(NUMBERS) and not extreme and not (whole and high < 1)
    if missing == "error" and any(column.isna().any() for column in columns):
        usable = False
    release = release_of(mechanism, frame, may_refuse=not usable)
    if release is None:
        return
    assert_index_equal(release.columns, frame.columns, exact=False)
    assert_series_equal(release.iloc[:, -1], frame.iloc[:, -1])

    shifts = (high - low) / mechanism.scale_
    if isinstance(mechanism, LaplaceMechanism):
        assert shifts.sum() <= epsilon * (1 + 1e-12)
    else:
        mu = np.linalg.norm(shifts)
        far = np.exp(epsilon + norm.logcdf(-mu / 2 - epsilon / mu))
        assert norm.cdf(mu / 2 - epsilon / mu) - far <= mechanism.delta * (1 + 1e-6)
    for k, scale in enumerate(mechanism.scale_):
        true, noisy = as_floats(columns[k]), as_floats(release.iloc[:, k])
        shown = ~np.isnan(true) if missing == "keep" else np.ones(n_rows, bool)
        assert (np.isfinite(noisy) == shown).all()
        true, noisy = np.where(np.isnan(true), low, true).clip(low, high)[shown], noisy[shown]
        assert (np.abs(noisy - true) <= 40 * scale + whole + np.spacing(float(high))).all()
        if whole:
            assert ((low <= noisy) & (noisy <= high) & (noisy % 1 == 0)).all()
        elif len(true) > 100 and scale > np.spacing(float(high)):
            assert 0.55 < (np.abs(noisy - true) / scale).mean() < 1.4


@pytest.mark.parametrize("seed", seeds(50))
def test_randomized_response(seed):
    rng = np.random.default_rng([2, seed])
    n_rows, kind = pick(rng, [1, 2, 300, 300]), pick(rng, ANY)
    column, codes = draw_column(rng, kind, draw_codes(rng, n_rows), missing=0.3)
    frame = dress(rng, [column, bystander(rng, n_rows)])
    known = np.union1d(codes[codes >= 0], [0, 1])
    values = ANY[kind](known)
    if kind == "unused categories":
        values = values.astype(object)
    declared = [*values, *[None] * bool((codes < 0).any())]
    epsilon = pick(rng, [0.01, 1, 3, 800])
    mechanism = RandomizedResponse(
        epsilon, declared, columns=[frame.columns[0]], remainder="passthrough", random_state=seed
    )
    release = release_of(mechanism, frame, may_refuse=kind in NO_LABELS)
    if release is None:
        return
    assert_series_equal(release.iloc[:, -1], frame.iloc[:, -1])
    code_of = dict(zip(values, known, strict=True))
    answers = np.array([-1 if pd.isna(v) else code_of[v] for v in release.iloc[:, 0]])
    assert None in declared or (answers >= 0).all()
    keep = 1 / (1 + (len(declared) - 1) * np.exp(-epsilon))
    assert binomtest(int((answers == codes).sum()), n_rows, keep).pvalue > 1e-6
    assert mechanism.estimate_counts(release)["count"].sum() == pytest.approx(n_rows)


def sampled_leakage(mechanism, frame, groups, width):
    """The leakage of many releases of the rows, and what chance alone would add to it."""
    rows = np.resize(np.arange(len(frame)), len(frame) * (8000 // len(frame)))
    release = attempt(lambda: mechanism.transform(frame.iloc[rows]), may_refuse=False)
    seen = np.column_stack([pd.factorize(release.iloc[:, k])[0] for k in range(width)])
    outputs = np.unique(seen, axis=0, return_inverse=True)[1].ravel()
    joint = pd.crosstab(groups[rows], outputs, normalize=True).to_numpy()
    leakage = np.abs(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0))).sum() / 2
    return leakage, (np.sqrt(joint).sum() / 2 + 2) / np.sqrt(len(rows))


@pytest.mark.parametrize("seed", seeds(50))
def test_total_variation(seed):
    rng = np.random.default_rng([3, seed])
    n_rows, width = pick(rng, [1, 2, 9, 200, 200, 200, 200]), pick(rng, [1, 1, 2])
    kinds = [pick(rng, ANY) for _ in range(width + 1)]
    hidden, groups = draw_column(rng, kinds[-1], rng.integers(2, size=n_rows), missing=0.1)
    columns = []
    for kind in kinds[:-1]:
        codes = draw_codes(rng, n_rows)
        codes = np.where((rng.random(n_rows) < 0.8) & (codes.max() > 0), groups % 2, codes)
        columns.append(draw_column(rng, kind, codes, missing=0.25)[0])
    frame = dress(rng, [*columns, hidden, bystander(rng, n_rows)])
    utility = pick(rng, ["error", "error", "mse", "mutual_information", "target"])
    mechanism = TVPrivatizer(
        [frame.columns[width]],
        pick(rng, [0, 0.02]),
        utility=utility,
        columns=list(frame.columns[:width]),
        remainder="passthrough",
        output="values",
        max_states=6,
        random_state=seed,
    )
    usable = n_rows == 200 and len(set(groups)) > 1 and not NO_LABELS & set(kinds)
    usable &= utility != "mse" and not any(column.isna().all() for column in columns)
    release = release_of(mechanism, frame, may_refuse=not usable, y=np.arange(n_rows) % 2)
    if release is None:
        return
    assert list(release.columns) == list(frame.columns.delete(width))
    assert_series_equal(release.iloc[:, -1], frame.iloc[:, -1])
    leakage, chance = sampled_leakage(mechanism, frame, groups, width)
    assert leakage <= mechanism.epsilon + chance
    for k, column in enumerate(columns):
        if column.dtype == object and kinds[k] not in NUMBERS and kinds[k] != "dates":
            counts = column.value_counts()
            assert not set(release.iloc[:, k].dropna()) & set(counts.index[counts == 1])


@pytest.mark.parametrize("seed", seeds(10))
def test_private_training(seed):
    rng = np.random.default_rng([4, seed])
    n_rows = pick(rng, [1, 50])
    column = draw_column(rng, pick(rng, NUMBERS), draw_codes(rng, n_rows))[0]
    frame = dress(rng, [bystander(rng, n_rows), column])
    mechanism = LaplaceMechanism(bounds=(0, 9), columns=[frame.columns[1]], random_state=seed)
    step = PrivateTraining(mechanism)
    release = attempt(lambda: step.fit_transform(frame), may_refuse=False)
    assert_frame_equal(release, mechanism.fit_transform(frame))
    assert_frame_equal(step.transform(frame), frame.iloc[:, [1]])


@pytest.mark.parametrize("seed", seeds(40))
def test_later_rows_of_another_dtype(seed):
    """As when a second file is read: no value of the new rows may come out as it went in."""
    rng = np.random.default_rng([11, seed])
    kinds, codes = [pick(rng, sorted(set(ANY) - NO_LABELS)), pick(rng, ANY)], np.arange(90) % 3
    fitted = pd.DataFrame({"a": ANY[kinds[0]](codes), "b": codes % 2})
    later = fitted.assign(a=draw_column(rng, kinds[1], codes + 40, missing=0.3)[0])
    for mechanism in [
        TVPrivatizer("b"),
        RandomizedResponse(1, list(fitted["a"][:2]), columns="a", unknown="random"),
    ]:
        attempt(partial(mechanism.fit, fitted), may_refuse=False)
        if (release := attempt(partial(mechanism.transform, later))) is not None:
            assert set(release["a"].dropna()) <= set(fitted["a"])
