"""W1, the epsilon for a tolerance, and intervals."""

import math

import numpy as np
import pandas as pd
import pytest
from scipy.stats import wasserstein_distance

from privlearn.exceptions import DataError, InfeasibleError, ParameterError
from privlearn.noise import GaussianMechanism, LaplaceMechanism, gaussian_sigma


def test_the_three_figures_at_scale_one():
    X = np.array([[0.0], [1], [3]])
    laplace = LaplaceMechanism(sensitivity=1).fit(X)
    gaussian = GaussianMechanism(sensitivity=1 / gaussian_sigma(1, 1e-6)).fit(X)
    for mechanism, w1, observed, bound in [
        (laplace, 0.650981391, 0.875, 1),
        (gaussian, 0.539329161, 0.708, 0.797884561),
    ]:
        assert mechanism.w1(X)[0] == pytest.approx(w1, abs=1e-8)
        assert mechanism.w1_bound_ == pytest.approx([bound])
        many = np.tile(X, (20_000, 1))
        releases = mechanism.set_params(random_state=0).transform(many).reshape(-1, 3)
        assert np.abs(np.sort(releases) - X.T).mean() == pytest.approx(observed, abs=0.012)


def test_w1_reads_the_raw_data_and_the_report_says_so():
    X, release = [[0.0], [1.0]], [[1.0], [2.0]]
    mechanism = LaplaceMechanism(1, (0, 1)).fit(X)
    assert mechanism.w1_observed(X, release)[0] == 1
    report = mechanism.report(X, release)
    assert report["w1_observed"].value == 1
    assert [figure.name for figure in report.figures if figure.confidential] == [
        "w1",
        "w1_observed",
    ]
    assert not report["w1_bound"].confidential
    assert "w1_observed" not in str(mechanism.report(X))


@pytest.mark.parametrize(
    "options", [{}, {"clip": True}, {"decimals": -1}, {"decimals": 0, "clip": True}]
)
def test_w1_matches_a_large_release(Mechanism, adult, options):
    X = np.tile(adult[["age"]].head(200), (1000, 1))
    mechanism = Mechanism(8, bounds=(20, 60), random_state=0, **options).fit(X)
    release = mechanism.transform(X)
    observed = wasserstein_distance(X[:, 0], release[:, 0])
    assert mechanism.w1_observed(X, release)[0] == pytest.approx(observed)
    assert mechanism.w1(X)[0] == pytest.approx(observed, abs=0.05)
    assert mechanism.w1(X.clip(20, 60))[0] <= mechanism.w1_bound_[0]


def test_w1_counts_clipping_and_leaves_out_blanks():
    X = pd.DataFrame({"a": [0, 30, np.nan], "b": [np.nan] * 3, "c": [1, 2, np.inf]})
    mechanism = LaplaceMechanism(1e9, (0, 10), missing="keep").fit(X)
    assert mechanism.w1(X).tolist() == pytest.approx([10, np.nan, np.inf], nan_ok=True)
    assert mechanism.report(X, mechanism.transform(X))["w1"].value == np.inf


def test_the_least_epsilon_for_any_data(Mechanism, people):
    mechanism = Mechanism(bounds=(0, 100), columns=["age", "hours"]).fit(people)
    epsilon = mechanism.epsilon_for_w1({"age": 50, "hours": 20})
    if Mechanism is LaplaceMechanism:
        assert epsilon == pytest.approx(2 * 100 / 20)
    assert mechanism.set_params(epsilon=epsilon).fit(people).w1_bound_[1] <= 20
    assert mechanism.set_params(epsilon=epsilon * (1 - 1e-9)).fit(people).w1_bound_[1] > 20


def test_the_least_epsilon_for_this_data(Mechanism, adult):
    X = adult[["age"]].head(500)
    mechanism = Mechanism(bounds=(17, 90)).fit(X)
    epsilon = mechanism.epsilon_for_w1(2, X)
    assert epsilon < mechanism.epsilon_for_w1(2)
    assert mechanism.set_params(epsilon=epsilon).fit(X).w1(X)["age"] <= 2
    assert mechanism.set_params(epsilon=epsilon * 0.9999).fit(X).w1(X)["age"] > 2


def test_a_tolerance_that_no_epsilon_meets():
    with pytest.raises(InfeasibleError, match="clipping"):
        LaplaceMechanism(1, (0, 1)).fit([[5]]).epsilon_for_w1(1, [[5]])
    with pytest.raises(InfeasibleError, match="up to 1 "):
        GaussianMechanism(bounds=(0, 1), calibration="classic").fit([[0]]).epsilon_for_w1(0.1)
    with pytest.raises(ParameterError, match="tolerance"):
        LaplaceMechanism(1, (0, 1)).fit([[5]]).epsilon_for_w1(0)


def test_margins_of_error():
    laplace = LaplaceMechanism(0.5, sensitivity=1).fit([[0]])
    assert laplace.margin_of_error(0.99)[0] == pytest.approx(2 * math.log(100))
    gaussian = GaussianMechanism(1, 1e-5, sensitivity=1).fit([[0]])
    assert gaussian.margin_of_error()[0] == pytest.approx(1.959964 * 3.730631635)
    with pytest.raises(ParameterError, match="confidence"):
        laplace.margin_of_error(95)


@pytest.mark.parametrize(
    ("options", "most"),
    [
        ({"sensitivity": 1}, 0.91),
        ({"bounds": (0, 100), "epsilon": 30}, 0.91),
        ({"bounds": (0, 100), "epsilon": 30, "decimals": -1, "clip": True}, 1),
        ({"sensitivity": 1, "clip": (60, None)}, 1),
    ],
)
def test_intervals_cover_the_truth(Mechanism, options, most):
    X = np.random.default_rng(0).uniform(30, 70, (20_000, 1))
    mechanism = Mechanism(random_state=0, **options)
    lower, upper = mechanism.fit(X).confidence_interval(mechanism.transform(X), 0.9)
    assert 0.89 < ((lower <= X) & (upper >= X)).mean() < most


def test_intervals_keep_the_frame_and_skip_totals():
    table = pd.DataFrame({"x": [1, 5, 6], "y": [2, 4, 6], "All": [3, 9, 12]}, ["a", "b", "All"])
    mechanism = LaplaceMechanism(sensitivity=1, public_labels=True)
    lower, upper = mechanism.fit(table).confidence_interval(mechanism.transform(table))
    assert list(lower) == ["x", "y"]
    assert (upper - lower)["x"].tolist() == pytest.approx(
        [2 * math.log(20)] * 2 + [np.nan], nan_ok=True
    )
    with pytest.raises(DataError, match="what transform returned"):
        mechanism.confidence_interval(table[["x"]])


def test_columns_without_values_leave_the_score_finite():
    X = pd.DataFrame({"a": [np.nan] * 3, "b": [0, 1, 3]})
    noise = LaplaceMechanism(6, (0, 3), missing="keep").fit(X)
    assert noise.score(X) == pytest.approx(-0.650981391, rel=1e-4)
    assert noise.score(X.assign(b=np.nan)) == 0
