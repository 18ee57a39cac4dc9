"""Time ``fit_transform`` on 50 rows of 20,000 columns, beside the same values in one column."""

import statistics
import time

import numpy as np
import pandas as pd
import polars as pl

from privlearn import GaussianMechanism, LaplaceMechanism


def seconds(mechanism, X):
    """The median CPU time of five runs."""
    times = []
    for _ in range(5):
        start = time.process_time()
        mechanism.fit_transform(X)
        times.append(time.process_time() - start)
    return statistics.median(times)


def main():
    values = np.random.default_rng(0).uniform(size=(50, 20_000))
    for Mechanism in (LaplaceMechanism, GaussianMechanism):
        for name, kind in (
            ("NumPy", np.asarray),
            ("pandas", pd.DataFrame),
            ("polars", pl.DataFrame),
        ):
            wide, long = (
                seconds(Mechanism(bounds=(0, 1)), kind(X)) for X in (values, values.reshape(-1, 1))
            )
            print(f"{Mechanism.__name__}, {name}: {wide:.3f} s wide, {long:.3f} s in one column")


if __name__ == "__main__":
    main()
