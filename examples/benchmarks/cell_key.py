"""CellKeyPerturber beside cell-key-perturbation, on the same records, keys and table.

Both make the same table from a million records. The counts are compared, and the least CPU time
of several runs is shown. privlearn's also includes every total.
"""

import argparse
import contextlib
import io
import time

import numpy as np
import pandas as pd
from cell_key_perturbation.create_perturbed_table import create_perturbed_table

from privlearn import CellKeyPerturber, Tabulator
from privlearn.tables import perturbation_table

SIZES = {"area": 300, "age": 20, "sex": 2, "health": 5}
TABLES = [["area", "sex"], ["area", "age", "sex"], ["area", "age", "sex", "health"]]


def make_records(n, kind):
    rng = np.random.default_rng(0)
    records = pd.DataFrame({"key": rng.integers(0, 256, n)})
    for name, size in SIZES.items():
        codes = rng.choice(size, n, p=rng.dirichlet(np.full(size, 3.0)))
        labels = pd.Series([f"{name} {k:03d}" for k in range(size)])
        records[name] = codes if kind == "integer" else labels.take(codes).array
    return records


def make_ptable():
    """Changes of greatest entropy, as a row for each of 750 counts and 256 keys."""
    rows = perturbation_table()
    grid = [
        own.v.to_numpy()[np.searchsorted(own.p_int_ub, (np.arange(256) + 0.5) / 256)]
        for _, own in rows.groupby("i")
    ]
    count, key = np.divmod(np.arange(256, 751 * 256), 256)
    change = np.array(grid)[np.minimum(count, len(grid) - 1), key]
    return pd.DataFrame({"pcv": count, "ckey": key, "pvalue": change})


def ours(records, variables, ptable):
    table = Tabulator(variables[0], variables[1:], record_key="key").transform(records)
    return CellKeyPerturber(ptable=ptable, threshold=10).protect(table)


def theirs(records, variables, ptable):
    with contextlib.redirect_stdout(io.StringIO()):
        return create_perturbed_table(records, ptable, variables[:1], variables[1:], "key")


def timed(function, repeats, *arguments):
    seconds = []
    for _ in range(repeats):
        start = time.process_time()
        output = function(*arguments)
        seconds.append(time.process_time() - start)
    return output, min(seconds)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--records", type=int, default=1_000_000)
    parser.add_argument("--repeats", type=int, default=3)
    given, ptable = parser.parse_args(), make_ptable()
    print("| Codes | Cells | Same counts | privlearn | cell-key-perturbation | Ratio |")
    print("|---|---|---|---|---|---|")
    for kind in ("text", "integer"):
        records = make_records(given.records, kind)
        for variables in TABLES:
            result, own = timed(ours, given.repeats, records, variables, ptable)
            peer, other = timed(theirs, given.repeats, records, variables, ptable)
            expected = peer.set_index(variables)["count"].astype(float)
            figures = pd.Series(result.values, index=result.table.labels)[expected.index]
            same = np.array_equal(figures, expected, equal_nan=True)
            cells = f"| {kind} | {len(peer):,} | {'yes' if same else 'NO'} |"
            print(f"{cells} {own:.3f} s | {other:.3f} s | {other / own:.1f} |")


if __name__ == "__main__":
    main()
