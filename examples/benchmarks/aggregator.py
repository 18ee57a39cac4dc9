"""GroupAggregator beside PipelineDP's local backend, with the same settings.

python examples/benchmarks/aggregator.py [--rows 1000000] [--only speed|error] [--no-peer]
"""

import argparse
import time
from operator import itemgetter

import numpy as np
import pandas as pd

from privlearn import GroupAggregator

GROUPS, MAX_GROUPS, MAX_ROWS, BOUNDS, DELTA = 1000, 4, 2, (0, 100), 1e-6
# The figures, and whether the keys are public.
CASES = [
    (["count", "sum", "mean"], True),
    (["count", "mean", "var"], True),
    (["median", "p90"], True),
    (["nunique", "sum"], False),
]


def visits(rows):
    """Ten rows a person on average, mostly in two shops, so that both limits drop some."""
    rng = np.random.default_rng(0)
    person = rng.integers(rows // 10, size=rows)
    shop = (person + 37 * rng.geometric(0.5, rows)) % GROUPS
    return pd.DataFrame({"id": person, "shop": shop, "spent": rng.gamma(3, 10, rows).clip(*BOUNDS)})


def within_limits(data):
    data = data.groupby(["id", "shop"]).head(MAX_ROWS)
    return data[data.groupby("id")["shop"].rank(method="dense") <= MAX_GROUPS]


def ours(data, functions, public, epsilon):
    return GroupAggregator(
        "shop",
        {name: ("id" if name == "nunique" else "spent", name) for name in functions},
        epsilon=epsilon,
        delta=DELTA,
        contributor="id",
        max_groups=MAX_GROUPS,
        max_rows=MAX_ROWS,
        bounds=BOUNDS,
        keys=range(GROUPS) if public else None,
    ).fit_transform(data)


def peer(rows, functions, public, epsilon):
    import pipeline_dp as dp

    known = {
        "count": (dp.Metrics.COUNT, "count"),
        "nunique": (dp.Metrics.PRIVACY_ID_COUNT, "privacy_id_count"),
        "sum": (dp.Metrics.SUM, "sum"),
        "mean": (dp.Metrics.MEAN, "mean"),
        "var": (dp.Metrics.VARIANCE, "variance"),
        "median": (dp.Metrics.PERCENTILE(50), "percentile_50"),
        "p90": (dp.Metrics.PERCENTILE(90), "percentile_90"),
    }
    accountant = dp.NaiveBudgetAccountant(epsilon, 0 if public else DELTA)
    settings = dp.AggregateParams(
        metrics=[known[name][0] for name in functions],
        noise_kind=dp.NoiseKind.LAPLACE,
        max_partitions_contributed=MAX_GROUPS,
        max_contributions_per_partition=MAX_ROWS,
        min_value=BOUNDS[0],
        max_value=BOUNDS[1],
        post_aggregation_thresholding=not public,  # its count of people then selects the keys too
    )
    extractors = dp.DataExtractors(
        privacy_id_extractor=itemgetter(0),
        partition_extractor=itemgetter(1),
        value_extractor=itemgetter(2),
    )
    engine = dp.DPEngine(accountant, dp.LocalBackend())
    result = engine.aggregate(rows, settings, extractors, list(range(GROUPS)) if public else None)
    accountant.compute_budgets()
    found = {key: [getattr(line, known[name][1]) for name in functions] for key, line in result}
    return pd.DataFrame.from_dict(found, orient="index", columns=functions)


def contenders(data, with_peer):
    """Each with the data in its own form, which is not timed."""
    yield "privlearn", ours, data
    if with_peer:
        import pipeline_dp  # noqa: F401

        yield "PipelineDP", peer, list(data.itertuples(index=False, name=None))


def speed(rows, with_peer):
    for name, release, data in contenders(visits(rows), with_peer):
        start = time.process_time()
        release(data, *CASES[0], 1.0)
        seconds = time.process_time() - start
        print(f"{name}: {rows:,} rows in {seconds:.2f} CPU s", flush=True)


def error(with_peer):
    """The rows are within the limits, so all the error is noise."""
    data = within_limits(visits(100_000))
    shops = data.groupby("shop")
    spent = shops["spent"]
    true = spent.agg(["count", "sum", "mean", "median"]).assign(
        var=spent.var(ddof=0), p90=spent.quantile(0.9), nunique=shops["id"].nunique()
    )
    for functions, public in CASES:
        for name, release, rows in contenders(data, with_peer):
            figures = release(rows, functions, public, 4.0)
            errors = (figures - true.loc[figures.index, functions]).abs()
            shown = [f"{f} {errors[f].mean():.2f} ± {errors[f].sem():.2f}" for f in functions]
            print(f"{name}: {len(figures)} groups; {', '.join(shown)}", flush=True)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=1_000_000, help="for the timing")
    parser.add_argument("--only", choices=["speed", "error"])
    parser.add_argument("--no-peer", action="store_true")
    arguments = parser.parse_args()
    if arguments.only != "speed":
        error(not arguments.no_peer)
    if arguments.only != "error":
        speed(arguments.rows, not arguments.no_peer)
