"""The Synthesizer's accuracy and speed. docs/benchmarks/synthesizer.md has the results.

Each part runs by itself, and times are CPU seconds:

    python examples/benchmarks/synthesizer.py adult --epsilon 0.3 1 3
    python examples/benchmarks/synthesizer.py rows
    python examples/benchmarks/synthesizer.py wide
    python examples/benchmarks/synthesizer.py others --german german.data --rand randhie.csv
    python examples/benchmarks/synthesizer.py training
    python examples/benchmarks/synthesizer.py mst --python PEER/bin/python    # or aim, diffprivlib
"""

import argparse
import resource
import subprocess
import tempfile
import time
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.compose import make_column_transformer
from sklearn.ensemble import HistGradientBoostingClassifier
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import roc_auc_score
from sklearn.model_selection import train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import OneHotEncoder, StandardScaler

import privlearn
from privlearn.datasets import load_adult

# The bins on which Adult is scored. The Synthesizer is given their ends alone.
EDGES = {
    "age": [17, *range(20, 81, 5), 91],
    "education-num": list(range(1, 18)),
    "capital-gain": [0, 1, 2500, 5000, 7500, 10000, 15000, 20000, 50000, 100000],
    "capital-loss": [0, 1, 1000, 1500, 1750, 2000, 2500, 5001],
    "hours-per-week": [1, 10, 20, 30, 35, 40, 41, 50, 60, 70, 100],
}


class Task:
    """Training and test rows, with a codebook that stands for a public one. The target is last."""

    def __init__(self, train, test, edges, bounds=None):
        self.train, self.test, self.edges = train, test, edges
        self.bounds = bounds or {name: (cuts[0], cuts[-1] - 1) for name, cuts in edges.items()}
        both = pd.concat([train, test]).drop(columns=list(edges))
        self.categories = {
            name: sorted(values.dropna().unique().tolist()) + [None] * values.hasnans
            for name, values in both.items()
        }
        self.sizes = [len(edges[n]) - 1 if n in edges else len(self.categories[n]) for n in train]

    def synthesizer(self, epsilon, seed):
        settings = {"bounds": self.bounds, "categories": self.categories}
        return privlearn.Synthesizer(epsilon, random_state=seed, **settings)

    def codes(self, frame):
        def column(name):
            if name in self.edges:
                return np.searchsorted(self.edges[name][1:-1], frame[name], side="right")
            listed = self.categories[name]
            return pd.Index(listed, dtype=object).get_indexer(frame[name]) % len(listed)

        return np.column_stack([column(name) for name in self.train])

    def errors(self, rows):
        """The mean total variation of the marginals of each order, of up to 500 of each."""
        sides, errors = (self.codes(rows).T.copy(), self.codes(self.train).T.copy()), {}
        for order in (1, 2, 3):
            sets = np.array(list(combinations(range(len(self.sizes)), order)))
            gaps = []
            for columns in np.random.default_rng(0).permutation(sets)[:500]:
                shape = [self.sizes[j] for j in columns]
                cells = (np.ravel_multi_index(side[columns], shape) for side in sides)
                p, q = (np.bincount(c, minlength=np.prod(shape)) / len(c) for c in cells)
                gaps.append(np.abs(p - q).sum() / 2)
            errors[f"TV{order}"] = np.mean(gaps)
        return errors

    def features(self, frame):
        X = self.codes(frame).astype(float)
        for name in self.edges:
            X[:, frame.columns.get_loc(name)] = frame[name]
        return X[:, :-1], X[:, -1].astype(int)

    def scores(self, rows):
        """The errors, and the scores on real test rows of boosted trees trained on ``rows``."""
        listed = [name not in self.edges for name in rows.columns[:-1]]
        model = HistGradientBoostingClassifier(categorical_features=listed, random_state=0)
        X, y = self.features(self.test)
        p = model.fit(*self.features(rows)).predict_proba(X)[:, 1]
        return self.errors(rows) | {"accuracy": np.mean((p > 0.5) == y), "AUC": roc_auc_score(y, p)}


def adult_task():
    return Task(*(load_adult(part).drop(columns="fnlwgt") for part in ("train", "test")), EDGES)


def timed(task, epsilon, seed, rows=None):
    """One fit and a sample as large as the input, with the CPU seconds of both."""
    start = time.process_time()
    sample = task.synthesizer(epsilon, seed).fit(task.train if rows is None else rows).sample()
    return sample, time.process_time() - start


def show(title, runs):
    table = pd.DataFrame(runs)
    spread = table.agg(["mean", "min", "max"]) if len(runs) > 1 else table
    print(f"{title}\n{spread.round(4).to_string()}\n", flush=True)


def compare(name, task, options):
    for epsilon in options.epsilon:
        runs = []
        for seed in range(options.seeds):
            rows, seconds = timed(task, epsilon, seed)
            runs.append(task.scores(rows) | {"seconds": seconds})
            if "capital-gain" in rows:
                ratio = rows["capital-gain"].mean() / task.train["capital-gain"].mean()
                runs[-1]["gain error"] = abs(ratio - 1)
        show(f"{name}, epsilon {epsilon:g}", runs)


def baselines(name, task):
    train, rng = task.train, np.random.default_rng(0)
    show(
        f"{name}, real rows resampled",
        [task.scores(train.sample(frac=1, replace=True, random_state=0))],
    )
    shuffled = train.apply(lambda values: rng.permutation(values.to_numpy()))
    show(f"{name}, real columns shuffled apart", [task.scores(shuffled)])


def adult(options):
    task = adult_task()
    baselines("Adult", task)
    compare("Adult", task, options)


def rows(options):
    task = adult_task()
    many = task.train.sample(frac=10, replace=True, random_state=0)
    for data in (task.train, many):
        runs = [{"seconds": timed(task, 1, seed, data)[1]} for seed in range(options.seeds)]
        show(f"{len(data):,} rows", runs)


def wide(options):
    """100 columns, half of them numbers. Each depends on two earlier ones."""
    rng, n = np.random.default_rng(0), 50_000
    latent = [rng.normal(size=n), rng.normal(size=n)]
    while len(latent) < 100:
        a, b = rng.choice(len(latent), 2, replace=False)
        mixed = 0.7 * latent[a] + 0.4 * latent[b] + 0.6 * rng.normal(size=n)
        latent.append(mixed / mixed.std())
    frame = pd.DataFrame(
        {
            f"x{k}": np.digitize(z, np.linspace(-1.5, 1.5, 2 + k % 9)) if k % 2 else z
            for k, z in enumerate(latent)
        }
    )
    edges = dict.fromkeys(frame.columns[::2], (-6, -1.5, -1, -0.5, 0, 0.5, 1, 1.5, 7))
    task = Task(frame, frame[:1], edges)
    sample, seconds = timed(task, 1, 0)
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    show("100 columns", [task.errors(sample) | {"seconds": seconds, "peak MiB": peak}])
    show("Real columns shuffled apart", [task.errors(frame.apply(rng.permutation))])


def others(options):
    """Data sets that played no part in choosing the Synthesizer's constants."""
    sets = {}
    if options.rand:
        visits = pd.read_csv(options.rand)
        visits["any visit"] = visits.pop("mdvis") > 0
        highs = {"lncoins": 5, "lpi": 10, "fmde": 10, "physlm": 1, "disea": 100}
        sets["RAND HIE"] = visits, {name: (0, high) for name, high in highs.items()}
    if options.german:
        credit = pd.read_csv(options.german, sep=" ", header=None).add_prefix("x")
        sets["German Credit"] = credit, {"x1": (0, 100), "x4": (0, 20_000), "x12": (18, 100)}
    for name, (frame, bounds) in sets.items():
        train, test = train_test_split(frame, test_size=0.2, random_state=0)
        deciles = {c: np.unique(frame[c].quantile(np.linspace(0, 1, 11))) for c in bounds}
        # Cuts lie just above the deciles, so that a value that many rows share has its own bin.
        edges = {c: [bounds[c][0], *cuts[:-1] + 1e-3, bounds[c][1]] for c, cuts in deciles.items()}
        task = Task(train, test, edges, bounds)
        baselines(name, task)
        compare(name, task, options)


def training(options):
    task = adult_task()
    X, y = task.train.drop(columns="income"), task.train["income"]
    listed = [name for name in X if name not in EDGES]
    for model in (LogisticRegression(max_iter=300), HistGradientBoostingClassifier(random_state=0)):
        encoder = OneHotEncoder(handle_unknown="ignore", sparse_output=False)
        columns = make_column_transformer((encoder, listed), remainder=StandardScaler())
        for epsilon in options.epsilon:
            runs = []
            for seed in range(options.seeds):
                synthesizer, start = task.synthesizer(epsilon, seed), time.process_time()
                private = privlearn.SyntheticTraining(synthesizer, make_pipeline(columns, model))
                private.fit(X, y)
                seconds = time.process_time() - start
                accuracy = private.score(task.test[X.columns], task.test["income"])
                runs.append({"accuracy": accuracy, "seconds": seconds})
            show(f"{type(model).__name__}, epsilon {epsilon:g}", runs)


def peer(options, name, **job):
    with tempfile.TemporaryDirectory() as folder:
        paths = Path(folder, "job.npz"), Path(folder, "result.npz")
        np.savez(paths[0], epsilon=options.epsilon[0], **job)
        script = Path(__file__).with_name("synthesizer_peers.py")
        subprocess.run([options.python, script, name, *paths], check=True)
        with np.load(paths[1]) as result:
            return result["output"], float(result["seconds"])


def dpmm(options):
    """The peer is given the scoring bins, and its numbers are drawn evenly within them."""
    task, rng = adult_task(), np.random.default_rng(0)
    codes, seconds = peer(options, options.part, codes=task.codes(task.train), sizes=task.sizes)
    sample = pd.DataFrame(codes.astype(int), columns=task.train.columns)
    for name, bins in sample.items():
        if name in EDGES:
            sample[name] = rng.integers(*(np.array(EDGES[name])[bins + k] for k in (0, 1)))
        else:
            sample[name] = np.array(task.categories[name], object)[bins]
    gain = abs(sample["capital-gain"].mean() / task.train["capital-gain"].mean() - 1)
    show(options.part, [task.scores(sample) | {"seconds": seconds, "gain error": gain}])


def diffprivlib(options):
    """Each model runs on one-hot categories, and on their codes, with numbers scaled to [0, 1]."""
    task = adult_task()
    names, sizes = task.train.columns[:-1], task.sizes[:-1]
    low, high = np.array(
        [task.bounds.get(n, (0, k - 1)) for n, k in zip(names, sizes, strict=True)]
    ).T
    (X, y), (test, truth) = task.features(task.train), task.features(task.test)

    def encoded(X, one_hot):
        scaled = (X - low) / (high - low)
        return np.column_stack(
            [
                np.eye(sizes[j])[X[:, j].astype(int)]
                if one_hot and n not in EDGES
                else scaled[:, j]
                for j, n in enumerate(names)
            ]
        )

    for name in ("logistic", "bayes", "forest"):
        for one_hot in (True, False):
            job = {"X": encoded(X, one_hot), "test": encoded(test, one_hot), "y": y}
            guesses, seconds = peer(options, name, norm=len(names) ** 0.5, **job)
            runs = [{"accuracy": np.mean(g == truth), "seconds": seconds / 5} for g in guesses]
            show(f"{name}, {'one-hot' if one_hot else 'codes'}", runs)


if __name__ == "__main__":
    parts = {part.__name__: part for part in (adult, rows, wide, others, training, diffprivlib)}
    parts |= {"mst": dpmm, "aim": dpmm}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=parts)
    parser.add_argument("--epsilon", type=float, nargs="+", default=[1.0])
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--german", help="the file german.data, of Statlog (German Credit Data)")
    parser.add_argument("--rand", help="the file datasets/randhie/randhie.csv of statsmodels")
    parser.add_argument("--python", help="the Python of an environment that has the peer")
    options = parser.parse_args()
    if options.part not in ("mst", "aim", "diffprivlib"):  # so that compiling is not timed
        warm = privlearn.Synthesizer(100, bounds=(0, 1), random_state=0)
        warm.fit(np.random.default_rng(0).uniform(size=(100, 2))).sample()
    elif not options.python:
        parser.error("a peer needs --python")
    parts[options.part](options)
