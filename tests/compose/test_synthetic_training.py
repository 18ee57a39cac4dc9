import numpy as np
import pandas as pd
import pytest
from sklearn.base import is_classifier, is_regressor
from sklearn.linear_model import LinearRegression, LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline

from privlearn import Synthesizer, SyntheticTraining, pipeline_report
from privlearn.exceptions import DataError, ParameterError
from privlearn.model_selection import tradeoff_curve
from privlearn.noise import Ledger

X = pd.DataFrame(np.random.default_rng(0).uniform(size=(4000, 2)), columns=["a", "b"])
X.index = X.index[::-1]
Y = (X["a"] > 0.5).map({False: "no", True: "yes"}).rename("answer")


def classifier(**settings):
    settings |= {"bounds": (0, 1), "categories": {"answer": ["no", "yes"]}, "random_state": 0}
    return SyntheticTraining(Synthesizer(**settings), LogisticRegression())


@pytest.mark.parametrize("kind", ["pandas", "array", "polars"])
def test_a_classifier_learns_from_synthetic_rows(kind):
    data, y = (X, Y) if kind == "pandas" else (X.to_numpy(), Y.tolist())
    if kind == "polars":
        data = pytest.importorskip("polars").from_pandas(X)
    model = classifier().fit(data, y)
    assert is_classifier(model) and model.score(data, y) > 0.93
    assert model.classes_.tolist() == ["no", "yes"] and model.predict_proba(data).shape == (4000, 2)
    assert model.synthesizer_.target == "answer"


def test_the_estimator_sees_no_real_feature_or_target():
    y = (X["a"] + X["b"]).to_numpy()
    synthesizer = Synthesizer(3, bounds={"a": (0, 1), "b": (0, 1), "y": (0, 2)}, random_state=0)
    model = SyntheticTraining(synthesizer, KNeighborsRegressor(1)).fit(X, y)
    assert is_regressor(model) and not hasattr(model, "predict_proba")
    assert model.estimator_.kneighbors(X)[0].min() > 0 and not np.isin(model.predict(X), y).any()
    assert model.set_params(estimator=LinearRegression()).fit(X, y).score(X, y) > 0.85


def test_epsilon_can_be_searched_and_every_fit_is_charged(tmp_path):
    ledger = Ledger(tmp_path / "budget.db", 10, 1e-6)
    grid = {"synthesizer__epsilon": [0.06, 2]}
    with pytest.warns(match="mostly noise"):
        search = GridSearchCV(classifier(ledger=ledger), grid, cv=2).fit(X[:2400], Y[:2400])
    assert search.best_params_ == {"synthesizer__epsilon": 2} and len(ledger.history()) == 5
    curve = tradeoff_curve(classifier(), X, Y, epsilons=[2], cv=2)
    assert curve["score"][0] > 0.93


def test_wrong_input_costs_nothing(tmp_path):
    model = classifier(ledger=(ledger := Ledger(tmp_path / "budget.db", 10, 1e-6)))
    with pytest.raises(DataError, match="4,000 rows"):
        model.fit(X, Y[:5])
    with pytest.raises(DataError, match="Drop it from X"):
        model.fit(X.assign(answer=Y), Y)
    with pytest.raises(ParameterError, match="SyntheticTraining"):
        model.synthesizer.fit(X, Y)
    with pytest.raises(ParameterError, match="estimator must have"):
        model.set_params(estimator=LogisticRegression).fit(X, Y)
    assert ledger.history().empty


def test_a_pipeline_report_says_that_the_fit_is_the_release():
    pipeline = make_pipeline(Synthesizer(bounds=(0, 1), random_state=0)).fit(X)
    limits = " ".join(pipeline_report(pipeline, X, pictures=False).not_covered)
    assert "Every fit is a new release" in limits and "Every transform" not in limits
