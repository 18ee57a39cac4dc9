import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.compose import ColumnTransformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GroupKFold, KFold, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder
from sklearn.svm import LinearSVR

from privlearn import LaplaceMechanism, PrivateTraining, TVPrivatizer
from privlearn.exceptions import BudgetExceededError, InfeasibleError, ParameterError
from privlearn.model_selection import smallest_epsilon, tradeoff_curve
from privlearn.noise import Ledger

# The column equals the sensitive attribute, so the least error is 1/2 - epsilon in every fold.
COPIED = pd.DataFrame({"s": list("ab" * 200), "x": list("ab" * 200)})
NUMBERS = pd.DataFrame(np.random.default_rng(0).uniform(size=(120, 2)), columns=["a", "b"])


@pytest.mark.parametrize("convert", [lambda frame: frame, pl.from_pandas])
def test_the_curve_of_a_mechanism_matches_the_closed_form(convert):
    curve = tradeoff_curve(TVPrivatizer("s"), convert(COPIED), epsilons=[0.3, 0, 0.1, 0.1], cv=2)
    assert list(curve) == ["epsilon", "score", "score_std", "leakage", "holdout_leakage"]
    assert curve["epsilon"].tolist() == [0, 0.1, 0.3]
    np.testing.assert_allclose(curve["score"], curve["epsilon"] - 0.5, atol=1e-6)
    np.testing.assert_allclose(curve["leakage"], curve["epsilon"], atol=1e-6)


def test_the_curve_of_a_pipeline_matches_cross_validation_in_parallel(adult):
    X, y = adult[["sex", "relationship"]].head(3000), adult["income"].head(3000)
    pipeline = make_pipeline(
        TVPrivatizer("sex", 0.1, random_state=0),
        OneHotEncoder(handle_unknown="ignore"),
        LogisticRegression(),
    )
    curve = tradeoff_curve(pipeline, X, y, epsilons=[0, 0.1], cv=3, scoring="roc_auc", n_jobs=2)
    scores = cross_val_score(pipeline, X, y, cv=3, scoring="roc_auc")
    assert curve.loc[1, "score"] == pytest.approx(scores.mean())
    assert curve.loc[1, "score_std"] == pytest.approx(scores.std())
    assert (curve["leakage"] <= curve["epsilon"] + 1e-9).all()
    assert curve.loc[0, "holdout_leakage"] > 0.001


def test_a_nested_mechanism_is_found_and_the_models_epsilon_is_left_alone():
    columns = ColumnTransformer([("a", PrivateTraining(LaplaceMechanism(bounds=(0, 1))), ["a"])])
    pipeline = make_pipeline(columns, LinearSVR(max_iter=100_000))
    groups = np.arange(len(NUMBERS)) % 4
    curve = tradeoff_curve(
        pipeline, NUMBERS, NUMBERS["a"], epsilons=[1, 1000], cv=GroupKFold(2), groups=groups
    )
    assert curve.loc[1, "score"] > 0.99 > curve.loc[0, "score"]
    assert 0.5 < curve.loc[0, "w1"] < 1
    assert curve.loc[1, "w1"] <= 0.001


def test_every_fold_is_charged_and_a_refusal_is_not_swallowed(tmp_path):
    noise = LaplaceMechanism(bounds=(0, 1), ledger=Ledger(tmp_path / "ledger.db", 4.0))
    pipeline, y = make_pipeline(noise, LogisticRegression()), NUMBERS["a"] > 0.5
    tradeoff_curve(pipeline, NUMBERS, y, epsilons=[1], cv=2)  # two fits and two scorings
    with pytest.raises(BudgetExceededError):
        tradeoff_curve(pipeline, NUMBERS, y, epsilons=[0.01], cv=2)


def test_the_progress_bar_counts_folds(capsys):
    tradeoff_curve(TVPrivatizer("s"), COPIED, epsilons=[0, 1], cv=2, progress=True)
    assert "/4" in capsys.readouterr().err


def test_the_smallest_epsilon_on_both_sides_of_the_target():
    def smallest(min_score, **options):
        return smallest_epsilon(TVPrivatizer("s"), COPIED, min_score=min_score, cv=2, **options)

    assert smallest(-0.301, epsilons=[0.4, 0.1, 0.2]) == 0.2
    assert smallest(-0.299, epsilons=[0.4, 0.1, 0.2]) == 0.4
    assert smallest(-0.6) == 0
    assert 0.37 <= smallest(-0.13) <= 0.37 + 0.3 / 32
    with pytest.raises(InfeasibleError, match="best score was -0.3, at epsilon=0.2"):
        smallest(-0.1, epsilons=[0.1, 0.2])


@pytest.mark.parametrize(
    ("estimator", "options", "message"),
    [
        (LinearSVR(), {}, "no mechanism"),
        (make_pipeline(TVPrivatizer("s"), TVPrivatizer("x")), {}, "tvprivatizer-2__epsilon"),
        (TVPrivatizer("s"), {"param_name": "eps"}, "param_name='epsilon'"),
        (TVPrivatizer("s"), {"epsilons": []}, "at least one"),
        (TVPrivatizer("s"), {"epsilons": 0.1}, "at least one"),
        (TVPrivatizer("s"), {"epsilons": [-1]}, "at least 0"),
        (TVPrivatizer("s"), {"scoring": ["r2"]}, "one score"),
        (TVPrivatizer("sx"), {}, "'sx'"),
    ],
)
def test_bad_arguments(estimator, options, message):
    with pytest.raises(ParameterError, match=message):
        tradeoff_curve(estimator, COPIED, cv=KFold(2), **options)
