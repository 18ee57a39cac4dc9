"""Run one peer for synthesizer.py, in the peer's own environment. It does not import privlearn.

    python synthesizer_peers.py NAME JOB.npz RESULT.npz

dpmm and diffprivlib each need an older scikit-learn than privlearn does.
"""

import sys
import time
import warnings

import numpy as np
import pandas as pd


def synthesize(name, job):
    """MST or AIM from dpmm, with a tenth of its iterations, and for AIM a model of 2 MB."""
    from dpmm.models.aim import AIMGM
    from dpmm.models.mst import MSTGM

    codes = pd.DataFrame(job["codes"]).add_prefix("c")
    shared = {
        "epsilon": float(job["epsilon"]),
        "delta": 1e-9,
        "domain": dict(zip(codes.columns, job["sizes"].tolist(), strict=True)),
        "random_state": np.random.RandomState(0),
        "n_jobs": 1,
    }
    if name == "mst":
        model = MSTGM(n_iters=500, **shared)
    else:
        model = AIMGM(n_iters=100, max_model_size=2, **shared)
    model.fit(codes)
    return model.generate(len(codes))[codes.columns].to_numpy()


def classify(name, job):
    """The predictions of one of diffprivlib's models, for five seeds. Features lie in [0, 1]."""
    from diffprivlib import models

    bounds = np.zeros(job["X"].shape[1]), np.ones(job["X"].shape[1])
    kind, settings = {
        "logistic": (models.LogisticRegression, {"data_norm": float(job["norm"]), "max_iter": 300}),
        "bayes": (models.GaussianNB, {"bounds": bounds}),
        "forest": (models.RandomForestClassifier, {"bounds": bounds, "classes": [0, 1]}),
    }[name]
    fitted = (
        kind(epsilon=float(job["epsilon"]), random_state=seed, **settings).fit(job["X"], job["y"])
        for seed in range(5)
    )
    return np.array([model.predict(job["test"]) for model in fitted])


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    name, job, result = sys.argv[1:]
    start = time.process_time()
    output = (synthesize if name in ("mst", "aim") else classify)(name, dict(np.load(job)))
    np.savez(result, output=output, seconds=time.process_time() - start)
