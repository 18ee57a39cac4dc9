"""Each method against an answer that was reached another way."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from hypothesis.extra.numpy import array_shapes, arrays
from scipy.optimize import linprog
from scipy.stats import entropy

from privlearn._core.progress import Deadline
from privlearn.exceptions import DataError, InfeasibleError, ParameterError, SizeLimitError
from privlearn.metrics import mutual_information, tv_leakage
from privlearn.tv import channel_path, list_utilities, optimal_channel, register_utility
from privlearn.tv._solvers import choice
from privlearn.tv._solvers.entropy_bound import least_reduced_entropy
from privlearn.tv._solvers.pricing import VertexPricer
from privlearn.tv._solvers.problem import ChannelProblem, Entropy
from privlearn.tv._utilities import UTILITIES

UTILITY_NAMES = ["error", "mse", "mutual_information"]


def random_joint(n_groups, n_states, seed=0):
    return np.random.default_rng(seed).dirichlet(np.ones(n_groups * n_states)).reshape(n_groups, -1)


def group_distances(joint, channel):
    released = joint @ channel
    return np.abs(released / released.sum(axis=1)[:, None] - released.sum(axis=0)).sum(axis=1) / 2


def least_cost(joint, epsilon, cost, cap=None):
    """The definition as a dense program in p(u | y), with one variable for each absolute value."""
    (n_groups, n_states), n_outputs = joint.shape, cost.shape[1]
    gaps = np.kron(joint - np.outer(joint.sum(axis=1), joint.sum(axis=0)), np.eye(n_outputs))
    eye = np.eye(n_groups * n_outputs)
    halves = np.kron(np.vstack([np.ones(n_groups), np.eye(n_groups)]), np.full(n_outputs, 0.5))
    limits = np.append(epsilon, (1 if cap is None else cap) * joint.sum(axis=1))
    stochastic = np.kron(np.eye(n_states), np.ones(n_outputs))
    return linprog(
        np.append(joint.sum(axis=0)[:, None] * np.where(np.isinf(cost), 0, cost), 0 * eye[0]),
        np.block([[gaps, -eye], [-gaps, -eye], [np.zeros((n_groups + 1, cost.size)), halves]]),
        np.append(np.zeros(2 * len(eye)), limits),
        np.hstack([stochastic, np.zeros((n_states, len(eye)))]),
        np.ones(n_states),
        [(0, 0 if np.isinf(c) else 1) for c in cost.ravel()] + [(0, None)] * len(eye),
    ).fun


@pytest.mark.parametrize("direct", [True, False])
@pytest.mark.parametrize(("shape", "cap"), list(product([(2, 6), (4, 9), (5, 2)], [None, 0.03])))
@pytest.mark.parametrize("epsilon", [0, 0.04])
def test_costs_match_the_definition(monkeypatch, direct, shape, cap, epsilon):
    monkeypatch.setattr(choice, "MOST_DIRECT_ENTRIES", 10**9 * direct)
    joint = random_joint(*shape)
    for n_outputs in (2, shape[1], 7):
        cost = np.random.default_rng(n_outputs).normal(size=(shape[1], n_outputs))
        result = optimal_channel(joint, epsilon, utility=cost, group_epsilon=cap)
        assert result.optimal
        assert result.utility == pytest.approx(least_cost(joint, epsilon, cost, cap), abs=1e-7)
        assert result.utility == pytest.approx(joint.sum(axis=0) @ (result.channel * cost).sum(1))
        assert group_distances(joint, result.channel).max() <= (cap or 1)


@pytest.mark.parametrize("cap", [None, 0.02])
def test_mse_lies_within_the_known_gap_of_a_fine_grid(cap):
    joint, values = random_joint(3, 6), np.array([0, 0.1, 0.15, 0.6, 0.9, 1])
    result = optimal_channel(joint, 0.03, utility="mse", values=values, group_epsilon=cap)
    on_grid = least_cost(joint, 0.03, np.square(values[:, None] - np.linspace(0, 1, 51)), cap)
    assert on_grid - 0.02**2 / 4 <= result.utility <= on_grid + 1e-9
    errors = np.square(values[:, None] - result.outputs)
    assert result.utility == pytest.approx(joint.sum(axis=0) @ (result.channel * errors).sum(1))


@pytest.mark.parametrize("epsilon", [0, 0.01, 0.12])
@pytest.mark.parametrize(("utility", "width"), [("mse", 1), ("mse", 3), ("mutual_information", 1)])
@pytest.mark.parametrize("cap", [None, 0.1])
def test_column_generation_and_its_bound_enclose_the_optimum(
    monkeypatch, epsilon, utility, width, cap
):
    joint, values = random_joint(4, 14), np.random.default_rng(1).normal(size=(14, width))
    options = {"utility": utility, "values": values, "group_epsilon": cap}
    exact = optimal_channel(joint, epsilon, **options)
    monkeypatch.setattr(choice, "MOST_SYSTEMS", 200)
    found = optimal_channel(joint, epsilon, **options)
    assert (exact.method, found.method) == ("vertices", "column generation")
    low, high = (found.bound, found.utility) if utility == "mse" else (found.utility, found.bound)
    assert low - 1e-7 <= exact.utility <= high + 1e-7
    assert found.utility == pytest.approx(exact.utility, rel=0.01)
    assert found.optimal == (high - low < 2e-6 * high)
    assert found.optimal or (utility, width) != ("mse", 1)
    assert tv_leakage(joint @ found.channel) <= (epsilon or 1e-12)


@pytest.mark.parametrize("share", [0, 0.3, 1])
def test_two_states_follow_the_closed_forms(share):
    joint = random_joint(7, 2)
    p = joint[:, 0].sum()
    epsilon = share * p * (1 - p) * np.abs(joint[:, 0] / p - joint[:, 1] / (1 - p)).sum()
    expected = [
        (1 - share) * min(p, 1 - p),
        (1 - share) * p * (1 - p) * 9,
        share * entropy([p, 1 - p], base=2),
    ]
    for utility, value in zip(UTILITY_NAMES, expected, strict=True):
        result = optimal_channel(joint, epsilon, utility=utility, values=[2, 5])
        assert result.utility == pytest.approx(value, abs=1e-9)
        assert result.method in ("closed form", "identity")


@given(
    arrays(
        float,
        array_shapes(min_dims=2, max_dims=2, max_side=6),
        elements=st.sampled_from([0, 1e-9, 1, 2, 7, 1e4]),
    ),
    st.sampled_from([0, 1e-10, 1e-4, 0.05, 1]),
    st.sampled_from(UTILITY_NAMES),
    st.sampled_from([None, 0, 0.1]),
)
def test_any_joint_gives_a_channel_within_its_limits(counts, epsilon, utility, cap):
    counts[0, 0] += 1
    joint = counts / counts.sum()
    values = np.arange(joint.shape[1]) // 2
    result = optimal_channel(counts, epsilon, utility=utility, values=values, group_epsilon=cap)
    assert result.channel.min() >= 0
    np.testing.assert_allclose(result.channel.sum(axis=1), 1, atol=1e-12)
    assert tv_leakage(joint @ result.channel) <= (epsilon or 1e-12)
    if cap is not None:
        present = joint[joint.any(axis=1)]
        assert (
            (group_distances(present, result.channel) - cap) * present.sum(axis=1) < 1e-12
        ).all()
    if utility == "mutual_information":
        kept = mutual_information(joint.sum(axis=0)[:, None] * result.channel)
        assert result.utility == pytest.approx(kept, abs=1e-9)


def test_forbidden_moves_are_never_made():
    joint, steps = random_joint(3, 8), np.abs(np.arange(8)[:, None] - np.arange(8))
    cost = np.where(steps <= 2, steps, np.inf)
    result = optimal_channel(joint, 0.05, utility=cost)
    assert not result.channel[steps > 2].any()
    assert result.utility == pytest.approx(least_cost(joint, 0.05, cost))
    assert tv_leakage(joint @ result.channel) <= 0.05
    with pytest.raises(InfeasibleError, match="Allow more moves"):
        optimal_channel(joint, 0.05, utility=np.where(steps == 0, 0, np.inf))


@pytest.mark.parametrize("scale", [1e-100, 1e100])
def test_the_scale_of_values_and_costs_does_not_matter(scale):
    joint, values = random_joint(3, 7), np.arange(7.0)
    usual = optimal_channel(joint, 0.02, utility="mse", values=values).utility
    scaled = optimal_channel(joint, 0.02, utility="mse", values=(values + 1e6) * scale).utility
    assert scaled / scale**2 == pytest.approx(usual, rel=1e-6)
    cost = optimal_channel(joint, 0.02, utility=scale * (1 - np.eye(7))).utility
    assert cost / scale == pytest.approx(optimal_channel(joint, 0.02).utility)


@pytest.mark.parametrize("utility", UTILITY_NAMES)
def test_a_search_cut_short_is_safe_and_honest(utility):
    joint = random_joint(10, 100)
    result = optimal_channel(joint, 0.01, utility=utility, values=range(100), time_limit=1e-6)
    assert result.timed_out
    assert not result.optimal
    assert (result.bound > result.utility) == (utility == "mutual_information")
    assert tv_leakage(joint @ result.channel) <= 0.01


@pytest.mark.parametrize("utility", UTILITY_NAMES)
def test_a_path_equals_cold_solves_in_the_order_given(utility):
    joint, epsilons = random_joint(3, 12), [0.1, 0, 0.5, 0.02, 0.1]
    path = channel_path(joint, epsilons, utility=utility, values=range(12))
    cold = [optimal_channel(joint, e, utility=utility, values=range(12)) for e in epsilons]
    assert [r.utility for r in path] == pytest.approx([r.utility for r in cold], rel=2e-6)
    np.testing.assert_array_equal(path[2].channel, np.eye(12))


def test_a_registered_utility_is_found_by_name(monkeypatch):
    monkeypatch.setattr(UTILITIES, "_found", None)

    @register_utility("absolute")
    def absolute(true, released):
        return abs(true - released)

    joint, values = random_joint(2, 4), np.array([0, 1, 5, 9])
    result = optimal_channel(joint, 0.01, utility="absolute", values=values)
    assert result.utility == pytest.approx(
        least_cost(joint, 0.01, np.abs(values[:, None] - values))
    )
    assert {"absolute", "error", "target"} <= set(list_utilities())


@pytest.mark.parametrize(
    ("change", "error", "message"),
    [
        ({"joint": [[1, -1], [1, 1]]}, DataError, "non-negative"),
        ({"joint": [[np.nan, 1], [1, 1]]}, DataError, "finite"),
        ({"joint": [1, 2]}, DataError, "two-way"),
        ({"joint": np.ones((101, 2))}, SizeLimitError, "100 groups"),
        ({"joint": np.ones((2, 1001))}, SizeLimitError, "1,000 states"),
        ({"joint": np.ones((30, 700))}, SizeLimitError, "20,000 cells"),
        ({"epsilon": -0.1}, ParameterError, "at least 0"),
        ({"epsilon": 3}, ParameterError, "not the epsilon of differential privacy"),
        ({"utility": "mes"}, ParameterError, "Did you mean 'mse'"),
        ({"utility": "mse"}, ParameterError, "needs values"),
        ({"utility": "mse", "values": [0, np.inf]}, ParameterError, "finite"),
        ({"utility": "target"}, ParameterError, "needs records"),
        ({"utility": np.ones((3, 3))}, ParameterError, "3 rows"),
        ({"utility": [[np.nan, 1], [1, 0]]}, ParameterError, "Every cost"),
        ({"utility": lambda true: 0}, ParameterError, "failed with TypeError"),
        ({"group_epsilon": [0.1] * 3}, ParameterError, "one a group"),
        ({"time_limit": 0}, ParameterError, "above 0"),
    ],
)
def test_bad_input_names_its_cause(change, error, message):
    with pytest.raises(error, match=message):
        optimal_channel(**{"joint": np.eye(2), "epsilon": 0.1} | change)


@pytest.mark.parametrize(("seed", "price"), [(0, 2), (1, 6), (2, 40)])
def test_the_entropy_search_bounds_the_best_vertex_closely(seed, price):
    problem, random = ChannelProblem(random_joint(4, 12, seed)), np.random.default_rng(seed)
    state_duals, prices = 1.5 + random.random(12), price * (1 + random.random(4))
    least = VertexPricer(problem.shift, Entropy(), 4).price(state_duals, prices)[1]
    state_duals += least + 0.2  # the best vertex now has the value -0.2
    bound = least_reduced_entropy(problem.shift, state_duals, prices, -0.01, Deadline(None))
    assert -0.25 < bound <= -0.2


def test_information_survives_a_time_out_at_epsilon_0():
    joint = random_joint(10, 100)
    result = optimal_channel(joint, 0, utility="mutual_information", time_limit=1e-6)
    assert result.utility > entropy(joint.sum(axis=0), base=2) - np.log2(10)
    assert tv_leakage(joint @ result.channel) < 1e-12
