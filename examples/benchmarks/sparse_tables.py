"""Time what comes before and after the search on large sparse tables.

python examples/benchmarks/sparse_tables.py [NAME ...]
"""

import resource
import sys
import time
from types import SimpleNamespace

import numpy as np
import pandas as pd

from privlearn import Tabulator
from privlearn.datasets import load_adult
from privlearn.tables._assess import assess
from privlearn.tables._auditing.findings import bounds_of_pattern
from privlearn.tables._auditing.published.readback import check_release


def random_records(n_rows, sizes, rng):
    shares = [rng.dirichlet(np.full(size, 1.2)) for size in sizes]
    return pd.DataFrame({f"v{k}": rng.choice(len(p), n_rows, p=p) for k, p in enumerate(shares)})


def adult(rng):
    records = load_adult().assign(decade=lambda rows: (rows.age // 10).clip(1, 7))
    return records[["education", "occupation", "sex", "race", "marital-status", "decade"]], None


def forty(rng):
    records = random_records(100_000, rng.integers(2, 9, 40), rng)
    return records, [
        [f"v{k}" for k in row] for _ in range(8) for row in rng.permutation(40).reshape(8, 5)
    ]


def millions(rng):
    return random_records(1_000_000, [60, 40, 20, 12, 8, 3], rng), None


def publish(table):
    """Hide the sensitive cells, lay the frame out, and read it back as every release is."""
    lower, upper = bounds_of_pattern(table.values, table.sensitive)
    audit = SimpleNamespace(_verdict=SimpleNamespace(lower=lower, upper=upper))
    result = SimpleNamespace(
        table=table, audit=audit, _stated=lambda: (lower, upper), _markers=list
    )
    check_release(result, table.to_frame(hidden=table.sensitive))


def timed(function, *arguments):
    start = time.process_time()
    return function(*arguments), time.process_time() - start


if __name__ == "__main__":
    cases = {case.__name__: case for case in (adult, forty, millions)}
    print("case, records, cells, seconds to tabulate, to assess, to publish, peak GiB so far")
    for name in sys.argv[1:] or cases:
        records, crossings = cases[name](np.random.default_rng(0))
        tabulator = Tabulator(list(records), sparse=True, crossings=crossings)
        table, tabulating = timed(tabulator.transform, records)
        table, assessing = timed(assess, table)
        _, publishing = timed(publish, table)
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
        seconds = ", ".join(f"{each:.2f}" for each in (tabulating, assessing, publishing))
        print(f"{name}, {len(records)}, {len(table)}, {seconds}, {peak:.2f}", flush=True)
