"""Hide an attribute with no target given, beside the peers. Every figure is on test rows.

python examples/benchmarks/eraser.py [CASE ...] [--methods METHOD ...] [--data FOLDER]

The cases are adult, adult-two, german and wide. FOLDER holds german.data: Hofmann, H. (1994).
Statlog (German Credit Data). UCI Machine Learning Repository. doi:10.24432/C5NC77. CC BY 4.0.
The methods "correlation" (fairlearn) and "leace" (concept-erasure) run if they are installed.
Times are CPU seconds.
"""

import argparse
import time
import warnings
from dataclasses import dataclass
from functools import partial
from importlib.util import find_spec
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.discriminant_analysis import QuadraticDiscriminantAnalysis
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

from privlearn import AttributeEraser, TVPrivatizer
from privlearn.datasets import load_adult
from privlearn.exceptions import PrivacyWarning
from privlearn.metrics import attack

ADULT_BINS = {
    "age": range(20, 81, 5),
    "education-num": range(2, 17),
    "capital-gain": [1, 2500, 5000, 7500, 10000, 15000, 20000, 50000],
    "capital-loss": [1, 1000, 1500, 1750, 2000, 2500],
    "hours-per-week": [10, 20, 30, 35, 40, 41, 50, 60, 70],
}


@dataclass
class Case:
    """``X`` holds the ``sensitive`` columns too."""

    name: str
    X: pd.DataFrame
    y: pd.Series
    sensitive: list
    splits: list


def adult(folder, sensitive=("sex",)):
    rows, n_train = load_adult("all"), len(load_adult())
    split = rows.index[:n_train], rows.index[n_train:]
    X = rows.drop(columns=["fnlwgt", "income"])
    return Case("adult", X, rows["income"], list(sensitive), [split])


def german(folder):
    rows = pd.read_csv(folder / "german.data", sep=" ", header=None).rename(columns=str)
    X = rows.drop(columns=["8", "20"]).assign(female=rows["8"] == "A92")
    folds = StratifiedKFold(5, shuffle=True, random_state=0).split(X, rows["20"])
    return Case("german", X, rows["20"], ["female"], list(folds))


def wide(folder, n_rows=20_000, width=100):
    """Mixtures of normal factors. The groups differ in the mean of one and the spread of eight."""
    rng = np.random.default_rng(0)
    factors, group = rng.normal(size=(n_rows, width)), rng.random(n_rows) < 0.4
    factors[group, 0] += 2
    factors[group, 1:9] *= 1.5
    y = factors[:, 7:17].sum(axis=1) + rng.normal(size=n_rows) > 0
    turns = [np.linalg.qr(rng.normal(size=(width, width)))[0] for _ in range(2)]
    mixing = turns[0] * np.geomspace(1, 0.1, width) @ turns[1]
    X = pd.DataFrame(factors @ mixing).add_prefix("x").assign(group=group)
    return Case("wide", X, pd.Series(y), ["group"], [np.split(np.arange(n_rows), 2)])


def dropped(train, sensitive):
    return lambda rows, seed: rows.drop(columns=sensitive)


def ours(kind, train, sensitive, **settings):
    fitted = kind(sensitive, **settings).fit(train)
    hidden = [] if settings.get("uses_sensitive", kind is AttributeEraser) else sensitive

    def release(rows, seed):
        return fitted.set_params(random_state=seed).transform(rows.drop(columns=hidden))

    release.leakage = fitted.leakage_
    return release


def dummies(train, sensitive):
    """What the linear peers take: the other columns and the attribute, each as a matrix."""
    parts = train.columns.drop(sensitive), sensitive
    names = [pd.get_dummies(train[part], drop_first=part is sensitive).columns for part in parts]
    return lambda rows: [
        pd.get_dummies(rows[part]).reindex(columns=known, fill_value=0).to_numpy(float)
        for part, known in zip(parts, names, strict=True)
    ]


def correlation(train, sensitive):
    from fairlearn.preprocessing import CorrelationRemover

    encode = dummies(train, sensitive)
    features, secret = encode(train)
    remover = CorrelationRemover(sensitive_feature_ids=list(range(secret.shape[1])))
    remover.fit(np.hstack([secret, features]))
    return lambda rows, seed: remover.transform(np.hstack(encode(rows)[::-1]))


def leace(train, sensitive):
    import torch
    from concept_erasure import LeaceEraser

    encode = dummies(train, sensitive)
    features, secret = encode(train)
    scaler = StandardScaler().fit(features)  # or its cut-off discards the columns of small scale
    eraser = LeaceEraser.fit(torch.tensor(scaler.transform(features)), torch.tensor(secret))
    return lambda rows, seed: eraser(torch.tensor(scaler.transform(encode(rows)[0]))).numpy()


CASES = {
    "adult": adult,
    "adult-two": partial(adult, sensitive=("sex", "race")),
    "german": german,
    "wide": wide,
}
METHODS = {
    "dropped": dropped,
    "eraser": partial(ours, AttributeEraser),
    "serving": partial(ours, AttributeEraser, uses_sensitive=False),
    "tv": partial(ours, TVPrivatizer),
    "correlation": correlation,
    "leace": leace,
}
PEERS = {"correlation": "fairlearn", "leace": "concept_erasure"}


def marginal_error(raw, release, order):
    """The mean total variation between the two frames' tables of ``order`` columns."""
    both = pd.concat([raw, release])
    codes = [
        np.digitize(both[c], ADULT_BINS[c]) if c in ADULT_BINS else pd.factorize(both[c])[0] + 1
        for c in both
    ]
    signs = np.repeat([1, -1], len(raw)) / len(raw)
    cells = (np.ravel_multi_index(c, [64] * order) for c in combinations(codes, order))
    return np.mean([np.abs(np.bincount(cell, signs)).sum() / 2 for cell in cells])


def impossible(rows):
    """A spouse who is not married, or a schooling whose name and number disagree."""
    spouse = rows["relationship"].isin(["Husband", "Wife"])
    married = rows["marital-status"].isin(["Married-civ-spouse", "Married-AF-spouse"])
    years = load_adult().groupby("education")["education-num"].first()
    return ((spouse & ~married) | (rows["education"].map(years) != rows["education-num"])).mean()


def detail_kept(case, raw, release):
    if not isinstance(release, pd.DataFrame):
        return {}
    figures, text = {}, raw.select_dtypes(exclude="number").columns
    if len(text):
        figures["changed %"] = (
            100 * (raw[text].fillna("") != release[text].fillna("")).mean().mean()
        )
    if case.name == "adult":
        figures |= {f"TV{order}": marginal_error(raw, release, order) for order in (1, 2)}
        figures["impossible %"] = 100 * impossible(release)
    if "race" in raw:
        before, after = (rows["race"].value_counts(normalize=True) for rows in (raw, release))
        figures["race, points"] = 100 * before.sub(after, fill_value=0).abs().max()
    return figures


def evaluate(case, method, train, test, five):
    X, y, secret = case.X, case.y, case.X[case.sensitive]
    start = time.process_time()
    release = METHODS[method](X.loc[train], case.sensitive)
    fitted = time.process_time()
    known, new = release(X.loc[train], 0), release(X.loc[test], 0)
    speed = (len(train) + len(test)) / (time.process_time() - fitted)

    def attacked(data, truth, classifier=None, copies=1):
        stacked = pd.concat([truth.loc[train]] * copies)
        return attack(data, stacked, holdout=(new, truth.loc[test]), classifier=classifier)

    figures = {f"AUC {name}": attacked(known, secret[name]).auc for name in secret}
    if five and method in ("eraser", "serving", "tv"):
        several = pd.concat([release(X.loc[train], seed) for seed in range(5)])
        figures["AUC, five releases"] = attacked(several, secret, copies=5).auc
    if case.name == "adult" and isinstance(known, pd.DataFrame):
        figures["TV2, training rows"] = marginal_error(X.loc[train, list(known)], known, 2)
    model = None
    if case.name == "wide":
        quadratic = QuadraticDiscriminantAnalysis(reg_param=1e-3)
        figures["AUC, quadratic"] = attacked(known, secret, quadratic).auc
        model = make_pipeline(StandardScaler(), LogisticRegression())
    task = attacked(known, y, model)
    return figures | {
        "own leakage": getattr(release, "leakage", np.nan),
        "task accuracy": task.accuracy,
        "task AUC": task.auc,
        **detail_kept(case, X.loc[test].drop(columns=case.sensitive), new),
        "fit, s": fitted - start,
        "thousand rows/s": speed / 1000,
    }


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*", metavar="CASE", help=", ".join(CASES))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS))
    parser.add_argument("--data", type=Path, help="the folder of german.data")
    given = parser.parse_args()
    if set(given.cases) - set(CASES) or ("german" in given.cases and not given.data):
        parser.error(f"The cases are {', '.join(CASES)}, and german needs --data.")
    warnings.simplefilter("ignore", PrivacyWarning)
    methods = [m for m in given.methods if m not in PEERS or find_spec(PEERS[m])]
    for peer in set(methods) & set(PEERS):
        __import__(PEERS[peer])  # so that importing is not timed
    for name in given.cases or [name for name in CASES if name != "german" or given.data]:
        case = CASES[name](given.data)
        results = {
            method: pd.DataFrame(
                evaluate(case, method, *split, five=name == "adult") for split in case.splits
            ).mean()
            for method in methods
        }
        print(f"\n{name}\n{pd.DataFrame(results).round(4).to_string(na_rep='')}", flush=True)
