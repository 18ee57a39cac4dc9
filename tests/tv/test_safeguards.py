"""Seeds, rare values, unseen values, solver residue and rare groups."""

import pickle

import numpy as np
import pandas as pd
import pytest
from sklearn.exceptions import NotFittedError

from privlearn import TVPrivatizer
from privlearn.exceptions import ParameterError, PrivacyWarning, SolverError
from privlearn.metrics import tv_leakage
from privlearn.tv._solvers import choice
from privlearn.tv._solvers.problem import Answer, ChannelProblem
from privlearn.tv._solvers.repair import safe_channel


def leaky(n=400):
    return pd.DataFrame({"sex": list("ffffmmmm") * (n // 8), "job": list("aaabbbba") * (n // 8)})


def test_a_seed_repeats_and_leaves_the_global_state_alone(adult):
    people = adult[["sex", "age", "occupation", "hours-per-week"]][:2000]
    before = pickle.dumps(np.random.get_state())  # noqa: NPY002
    first, second = (TVPrivatizer("sex", random_state=0).fit_transform(people) for _ in range(2))
    assert first.equals(second)
    assert not first.equals(TVPrivatizer("sex", random_state=1).fit_transform(people))
    assert pickle.dumps(np.random.get_state()) == before  # noqa: NPY002


@pytest.mark.parametrize("utility", ["error", "mse", "mutual_information", "target"])
@pytest.mark.parametrize("n", [16, 400])
@pytest.mark.parametrize("wide", [False, True])
def test_no_record_is_kept(utility, n, wide, tmp_path):
    people = leaky(n).assign(pay=np.linspace(1, 2, n))
    people.loc[3] = ["SECRET-SEX", "SECRET-JOB", 123456.789]
    people["job"] = people["job"].astype("category")
    privatizer = TVPrivatizer(
        "sex", 1, utility=utility, columns=None if wide else "pay", output="values"
    )
    privatizer.fit(people, np.where(people.index == 3, 123456.789, people.index % 3))
    privatizer.save(tmp_path / "channel.json")
    released = privatizer.transform(people)
    texts = repr(privatizer), str(privatizer.report(people)), released.to_csv()
    kept = pickle.dumps((privatizer, released, texts)) + (tmp_path / "channel.json").read_bytes()
    number = np.array([123456.789])
    for trace in (b"SECRET", b"123456.789", number.tobytes(), number.byteswap().tobytes()):
        assert trace not in kept


def test_whatever_is_learnt_is_marked_confidential():
    privatizer = TVPrivatizer("sex").fit(leaky())
    learnt = {name for name in vars(privatizer) if name.endswith("_")}
    assert learnt - {"n_features_in_", "feature_names_in_"} == set(
        privatizer.confidential_attributes
    )


def test_the_frame_keeps_its_identity():
    people = leaky().assign(town=pd.Categorical(["x", "y"] * 200))[["town", "sex", "job"]]
    privatizer = TVPrivatizer("sex", columns="job", remainder="passthrough").fit(people)
    three = people[:3].set_axis([30, 10, 20])
    untouched = three.copy()
    released = privatizer.transform(three)
    assert list(released.index) == [30, 10, 20]
    assert released.dtypes.equals(three.dtypes.drop("sex"))
    pd.testing.assert_series_equal(released["town"], three["town"])
    released.iloc[0, 0] = "y"
    pd.testing.assert_frame_equal(three, untouched)


@pytest.mark.parametrize(
    ("known", "new"), [("ab", "c"), ("ab", None), ((1, 2), 3), ((1.0, 2.0), np.nan)]
)
def test_an_unseen_value_gets_a_draw_from_the_outputs(known, new):
    people = pd.DataFrame({"sex": list("fm") * 200, "job": [known[0]] * 300 + [known[1]] * 100})
    privatizer = TVPrivatizer("sex", random_state=0).fit(people)
    with pytest.warns(PrivacyWarning, match="4,000 of 4,000 rows have a value of 'job'"):
        released = privatizer.transform(pd.DataFrame({"job": [new] * 4000}))["job"]
    assert set(released) == set(known)
    assert (released == known[0]).mean() == pytest.approx(0.75, abs=0.03)


def test_an_unseen_combination_of_seen_values_does_not_pass():
    people = leaky().assign(town=lambda frame: frame["job"].str.upper())
    privatizer = TVPrivatizer("sex", 1).fit(people)
    with pytest.warns(PrivacyWarning, match="combination of 'job', 'town'"):
        released = privatizer.transform(pd.DataFrame({"job": ["a"] * 50, "town": "B"}))
    assert (released["job"].str.upper() == released["town"]).all()


def test_an_unseen_value_among_clustered_rows_does_not_pass(adult):
    people = adult[["sex", "age", "occupation", "hours-per-week"]][:3000]
    privatizer = TVPrivatizer("sex", output="label", random_state=0).fit(people)
    with pytest.warns(PrivacyWarning, match="'occupation'"):
        labels = privatizer.transform(people[:1].assign(occupation="new").loc[[0] * 3000])
    usual = privatizer.transform(people)
    assert tv_leakage(np.arange(6000) < 3000, pd.concat([labels, usual])) < 0.06


def test_one_row_uses_the_fitted_channel():
    privatizer = TVPrivatizer("sex", 0).fit(
        pd.DataFrame({"sex": list("fffm") * 25, "job": list("aaab") * 25})
    )
    channel = privatizer.channel_.copy()
    assert privatizer.transform(pd.DataFrame({"sex": ["m"], "job": ["b"]}))["job"][0] == "a"
    assert privatizer.channel_.equals(channel)


def test_a_wrong_or_absent_sensitive_column_is_an_error():
    with pytest.raises(ParameterError, match="Did you mean 'sex'"):
        TVPrivatizer("sx").fit(leaky())
    with pytest.raises(ParameterError, match="No sensitive attribute"):
        TVPrivatizer().fit(leaky())


@pytest.mark.parametrize("n", [8, 400])
def test_two_text_columns_need_no_setup(n):
    privatizer = TVPrivatizer("sex").fit(leaky(n))
    assert set(privatizer.transform(leaky(n))["job"]) <= {"a", "b"}
    assert (privatizer.raw_leakage_, privatizer.leakage_) == pytest.approx((0.25, 0.01))


def test_a_copy_of_the_attribute_is_destroyed():
    people = pd.DataFrame({"s": [0, 1] * 2000, "x": [0, 1] * 2000})
    released = TVPrivatizer("s", 0, random_state=0).fit_transform(people)["x"]
    assert tv_leakage(people["s"], released) < 0.02
    assert (released != people["x"]).mean() == pytest.approx(0.5, abs=0.03)


def test_an_independent_column_is_left_alone_and_the_user_is_told():
    people = pd.DataFrame({"s": [0, 1] * 201, "x": [0, 0, 1, 1, 2, 2] * 67})
    with pytest.warns(PrivacyWarning, match="Nothing is randomized"):
        released = TVPrivatizer("s", 0).fit_transform(people)
    assert released.equals(people[["x"]])


@pytest.mark.parametrize("epsilon", [0, 1e-9, 0.1])
def test_solver_residue_is_cleaned_at_little_cost(epsilon):
    joint = np.array([[2, 1, 0], [1, 1, 1], [0, 1, 2]]) / 9
    moved = 0.5 - epsilon * 2.25
    exact = np.array([[1 - moved, 0, moved], [0, 1, 0], [moved, 0, 1 - moved]])
    residue = np.array([[1, 0, -1], [-1, 1, 0], [0, 0, 0]]) * 1e-7
    channel = safe_channel(
        ChannelProblem(joint), (exact + residue) / 3, epsilon, np.ones((3, 3), bool)
    )
    assert tv_leakage(joint @ (exact + residue).clip(0)) > epsilon + 1e-9
    assert tv_leakage(joint @ channel) <= (epsilon or 1e-12)
    assert channel.min() >= 0
    np.testing.assert_allclose(channel.sum(axis=1), 1, atol=1e-15)
    np.testing.assert_allclose(channel, exact, atol=1e-5)


@pytest.mark.parametrize("entry", [np.nan, 0.0])
def test_a_failed_solve_raises_and_leaves_no_fit(monkeypatch, entry):
    privatizer = TVPrivatizer("sex").fit(leaky())
    monkeypatch.setattr(choice.Solver, "solve", lambda *_: Answer(np.full((2, 2), entry), 0, ""))
    with pytest.raises(SolverError):
        privatizer.fit(leaky())
    with pytest.raises(NotFittedError):
        privatizer.transform(leaky())


def test_a_rare_group_is_reported_and_can_be_capped():
    people = pd.DataFrame({"ill": ["yes"] * 10 + ["no"] * 1990, "ward": ["b"] * 10 + ["a"] * 1990})
    with pytest.warns(PrivacyWarning, match="rare sensitive group.*group_epsilon"):
        exposed = TVPrivatizer("ill", 0.01).fit(people)
    assert exposed.leakage_ == pytest.approx(0.00995)
    assert exposed.group_leakage_["yes"] == pytest.approx(0.995)
    assert exposed.report(people)["Largest group leakage"].value == pytest.approx(0.995)
    capped = TVPrivatizer("ill", 0.01, group_epsilon=0.1).fit(people)
    assert capped.channel_.loc["b", "b"] * 0.995 == pytest.approx(0.1)
    assert not any("rare sensitive" in note for note in capped.report(people).warnings)
