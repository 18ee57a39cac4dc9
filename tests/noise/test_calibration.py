import math

import numpy as np
import pytest
from scipy import integrate, stats

from privlearn.exceptions import ParameterError
from privlearn.noise import GaussianMechanism, LaplaceMechanism, gaussian_sigma


@pytest.mark.parametrize(
    ("epsilon", "delta", "sigma"),
    [
        (0.1, 1e-5, 30.74956613),
        (0.5, 1e-6, 8.057618481),
        (1, 1e-2, 1.877875561),
        (1, 1e-5, 3.730631635),
        (3, 1e-6, 1.543861418),
        (10, 1e-5, 0.4998886197),
    ],
)
def test_analytic_sigma(epsilon, delta, sigma):
    assert gaussian_sigma(epsilon, delta) == pytest.approx(sigma, rel=1e-9)
    mechanism = GaussianMechanism(epsilon, delta, sensitivity=2).fit([[0]])
    assert mechanism.scale_ == pytest.approx([2 * sigma], rel=2e-9)


def delta_by_quadrature(epsilon, sigma):
    turn = epsilon * sigma - 1 / (2 * sigma)
    density = stats.norm.pdf(turn)
    excess = lambda t: math.exp(-turn * t - t * t / 2) * -math.expm1(-t / sigma)  # noqa: E731
    return density * integrate.quad(excess, 0, 12, epsabs=0, points=[min(30 * sigma, 1)])[0]


@pytest.mark.parametrize("epsilon", [1e-4, 0.01, 1, 50, 1000, 1e6])
@pytest.mark.parametrize("delta", [0.5, 1e-6, 1e-100])
def test_analytic_sigma_is_the_least_that_suffices(epsilon, delta):
    sigma = gaussian_sigma(epsilon, delta)
    assert delta_by_quadrature(epsilon, sigma) <= delta * (1 + 1e-8)
    assert delta_by_quadrature(epsilon, sigma * (1 - 1e-6)) > delta


def test_the_textbook_sigma_is_refused_above_epsilon_one():
    def scale(epsilon, delta=1e-5, **options):
        return GaussianMechanism(epsilon, delta, sensitivity=1, **options).fit([[0]]).scale_[0]

    assert scale(10) == pytest.approx(0.4999, abs=1e-4)
    assert scale(1) == pytest.approx(3.7306, abs=1e-4)
    assert scale(1, 0.01, calibration="classic") == pytest.approx(3.107511460)
    with pytest.raises(ParameterError, match="analytic"):
        scale(1 + 1e-15, calibration="classic")


def test_epsilon_covers_the_whole_row():
    X = np.zeros((2, 3))
    assert LaplaceMechanism(1, (0, 1)).fit(X).scale_ == pytest.approx([3, 3, 3], rel=1e-10)
    gaussian = GaussianMechanism(1, 1e-5, bounds=(0, 2)).fit(X)
    assert gaussian.scale_ == pytest.approx([math.sqrt(3) * 2 * 3.730631635] * 3)


def test_weights_share_the_budget(people):
    options = {"bounds": {"age": (0, 100), "hours": (0, 80)}, "columns": ["hours", "age"]}
    for weights in ({"age": 3, "hours": 1}, [1, 3], np.array([0.25, 0.75])):
        laplace = LaplaceMechanism(2, weights=weights, **options).fit(people)
        assert laplace.columns_ == ["age", "hours"]
        assert laplace.scale_ == pytest.approx([100 / 1.5, 80 / 0.5])
    mu = [100, 80] / GaussianMechanism(1, 1e-5, weights=[1, 3], **options).fit(people).scale_
    assert mu**2 == pytest.approx(np.array([0.75, 0.25]) / 3.730631635**2)


@pytest.mark.parametrize(
    "options",
    [
        {"epsilon": 1e-300, "bounds": (0, 1)},
        {"epsilon": 1e300, "bounds": (0, 1)},
        {"epsilon": 1e-5, "bounds": (-1e280, 1e280)},
        {"bounds": (-1e308, 1e308)},
        {"bounds": (0, 5e-324)},
        {"sensitivity": 1e-320},
        {"sensitivity": 1e308},
        {"bounds": (0, 1), "weights": [1e-320, 1e300]},
    ],
)
def test_parameters_without_a_valid_scale_are_refused(Mechanism, options):
    with pytest.raises(ParameterError):
        Mechanism(**options).fit([[0, 0]])


@pytest.mark.parametrize(("width", "laplace_is_smaller"), [(11, True), (12, False)])
def test_gaussian_noise_is_the_smaller_from_twelve_columns(width, laplace_is_smaller):
    laplace, gaussian = (
        Mechanism(1, bounds=(0, 1)).fit([[0] * width]).w1_bound_[0]
        for Mechanism in (LaplaceMechanism, GaussianMechanism)
    )
    assert (laplace < gaussian) == laplace_is_smaller
