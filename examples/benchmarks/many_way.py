"""Suppress many-way tables with CellSuppressor's defaults, beside GaussSuppression in R.

    python many_way.py adult-3 adult-4 health adult-5 adult-6 --data FOLDER
    python many_way.py tall forty four-million
    python many_way.py tau-argus --data FOLDER
    python many_way.py adult-4 health --exact --no-singletons --rscript Rscript --data FOLDER

FOLDER holds adult.data.gz, the training file of UCI's Adult, and tables/tauargus-sample. Value is
the sum of the secondary cells. Times include the audit, and leave out counting and compilation.
"""

import argparse
import resource
import subprocess
import tempfile
import time
import warnings
from pathlib import Path
from unittest import mock

import numpy as np
import pandas as pd
from scipy import optimize

from privlearn.exceptions import PrivacyWarning
from privlearn.tables import CellSuppressor, MinFrequency, PPercent, Tabulator, read_argus_microdata
from privlearn.tables._solvers import suppression

ADULT = ["education", "occupation", "sex", "race", "marital", "decade"]
WORKLOADS = [*(f"adult-{k}" for k in range(3, 7)), "health", "tall", "forty", "four-million"]
PEER = """
suppressMessages(library(GaussSuppression))
given <- commandArgs(TRUE)
people <- read.csv(given[1], colClasses = "character")
ways <- names(people)
people$n <- 1
spent <- system.time(cells <- SuppressSmallCounts(people, dimVar = ways, freqVar = "n",
  maxN = as.integer(given[2]), protectZeros = FALSE, preAggregate = TRUE, printInc = FALSE))
extra <- cells$n[cells$suppressed & !cells$primary]
cat(length(extra), sum(extra), spent[["user.self"]])
"""


def adult(folder):
    names = "age work weight education years marital occupation relation race sex gain loss hours"
    names = [*names.split(), "country", "income"]
    rows = pd.read_csv(folder / "adult.data.gz", names=names, skipinitialspace=True)
    return rows.assign(decade=(rows.age // 10).clip(1, 7).astype(str) + "0s")


def skewed(n_rows, sizes, spread=0.8):
    """Columns v0, v1, ... with uneven shares, tied together by eight hidden classes."""
    rng = np.random.default_rng(0)
    group, columns = rng.integers(8, size=n_rows), {}
    for k, size in enumerate(sizes):
        shares = rng.lognormal(0, spread, size) * rng.lognormal(0, 0.5, (8, size))
        edges = np.cumsum(shares / shares.sum(axis=1, keepdims=True), axis=1)
        draw, codes = rng.random(n_rows), np.empty(n_rows, np.int32)
        for g in range(8):
            codes[group == g] = np.searchsorted(edges[g, :-1], draw[group == g])
        columns[f"v{k}"] = pd.Categorical.from_codes(codes, [f"c{i}" for i in range(size)])
    return pd.DataFrame(columns)


def workload(name, folder):
    """The records, the table and its rule."""
    if name == "tau-argus":
        sample = folder / "tables" / "tauargus-sample"
        data = read_argus_microdata(sample / "tau_testW.asc.gz", sample / "Tau_TestW.rda")
        table = data.tabulate(["IndustryCode", "Size"], "Region", values="Var2", weight=data.weight)
        return None, table, PPercent(15)
    settings, threshold = {}, 5
    if name.startswith("adult-"):
        records = adult(folder)[ADULT[: int(name[6:])]]
    elif name == "health":
        records, threshold = skewed(20_000, [24, 7, 2, 8]), 11
        records["region"] = "r" + (records.v0.cat.codes // 6).astype(str)
        settings = {"nested_in": {"v0": "region"}}
    elif name == "tall":
        records = skewed(1_000_000, [30_000, 3], 0.4)
    elif name == "forty":  # sixty five-way tables over forty variables
        rng = np.random.default_rng([0, 1])
        records = skewed(100_000, rng.integers(2, 9, 40).tolist())
        picks = [*rng.permutation(40).reshape(8, 5)]
        picks += [rng.choice(40, 5, replace=False) for _ in range(52)]
        settings = {"crossings": [[f"v{k}" for k in sorted(pick)] for pick in picks]}
    else:
        records = skewed(1_000_000, [60, 40, 20, 12, 8, 3])
    variables = [column for column in records if column != "region"]
    return records, Tabulator(variables, **settings).tabulate(records), MinFrequency(threshold)


def warm_up():
    """Compile, or load what was compiled."""
    from privlearn.tables._solvers.suppression.tableau import search

    table = Tabulator(["v0", "v1", "v2"]).tabulate(skewed(2_000, [9, 8, 7]))
    for protection, whole in ((None, search._WHOLE), ("exact", 0)):
        with mock.patch.object(search, "_WHOLE", whole):
            CellSuppressor(protection=protection, time_limit=None).protect(table)


def protect(table, **settings):
    """The result, the seconds until the first safe pattern, and the seconds and CPU time in all."""
    solve, firsts = suppression.suppress_complete, []

    def timed(*arguments, **options):
        before = time.perf_counter() - start
        found = solve(*arguments, **options)
        firsts.append(before + found.first_seconds)
        return found

    with mock.patch.object(suppression, "suppress_complete", timed):
        start, cpu = time.perf_counter(), time.process_time()
        result = CellSuppressor(**settings).protect(table)
    return result, firsts[-1], time.perf_counter() - start, time.process_time() - cpu


def attack(result, singletons, count):
    """Check random sensitive cells with SciPy alone, every other one against a sole contributor.

    Returns how many keep their levels, and for how many an interval holds just one whole number.
    """
    table, rng = result.table, np.random.default_rng(0)
    cells = np.flatnonzero(result.suppressed)
    sums, values = table.matrix[:, cells], table.values[cells]
    sums = sums[np.flatnonzero(np.diff(sums.indptr))]
    floor = 1.0 if table.kind == "count" else 0.0
    alone = (values == 1) & singletons & (table.kind == "count")
    kept = single = 0
    for k, own in enumerate(rng.choice(np.flatnonzero(table.sensitive[cells]), count)):
        cell, bounds = cells[own], np.column_stack([floor - values, np.full(values.size, np.inf)])
        beside = np.flatnonzero(alone & (abs(sums).T @ abs(sums[:, [own]]).toarray().ravel() > 0))
        if k % 2 and values[own] > 1 and beside.size:
            bounds[rng.choice(beside)] = 0.0
        lpl, upl, spl = table.lpl[cell], table.upl[cell], table.spl[cell]
        reach = []
        for sign, level in ((-1, lpl), (1, upl)):
            cost = -sign * (np.arange(values.size) == own)
            if not (level or spl):
                reach.append(0.0)
                continue
            capped = bounds.copy()
            capped[own] = capped[own].clip(-max(level, spl, 1), max(level, spl, 1))
            equal = {"A_eq": sums, "b_eq": np.zeros(sums.shape[0])}
            reach.append(-optimize.linprog(cost, **equal, bounds=capped, method="highs-ipm").fun)
        down, up = np.array(reach) * (1 + 1e-6)
        kept += down >= lpl and up >= upl and down + up >= spl
        single += max(down, up) < 1
    return kept, single


def run_peer(rscript, records, rule):
    with tempfile.TemporaryDirectory() as folder:
        records.to_csv(Path(folder) / "records.csv", index=False)
        (Path(folder) / "peer.R").write_text(PEER)
        command = [rscript, "peer.R", "records.csv", str(rule.threshold - 1)]
        answer = subprocess.run(command, cwd=folder, capture_output=True, check=True, text=True)
    count, value, seconds = map(float, answer.stdout.split()[-3:])
    print(f"  GaussSuppression: {count:,.0f} secondary, value {value:,.0f}, CPU {seconds:.1f} s")


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("workloads", nargs="+", choices=[*WORKLOADS, "tau-argus"])
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--exact", action="store_true", help='protection="exact"')
    parser.add_argument("--no-singletons", dest="singletons", action="store_false")
    parser.add_argument("--time-limit", type=float, default=60)
    parser.add_argument("--check", type=int, default=4, help="cells to check with SciPy")
    parser.add_argument("--rscript", help="an Rscript that has GaussSuppression, to run it too")
    options = parser.parse_args()
    warnings.simplefilter("ignore", PrivacyWarning)
    warm_up()
    for name in options.workloads:
        records, table, rule = workload(name, options.data)
        result, first, seconds, cpu = protect(
            table,
            rules=rule,
            protection="exact" if options.exact else None,
            singletons=options.singletons,
            time_limit=options.time_limit,
        )
        sensitive = result.table.sensitive
        peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # KiB on Linux
        print(
            f"{name}: {np.count_nonzero(table.values):,} cells not empty, "
            f"{sensitive.sum():,} sensitive\n"
            f"  privlearn: {(result.suppressed & ~sensitive).sum():,} secondary, value "
            f"{result.cost:,.0f}, bound {result.lower_bound:,.0f}; first pattern {first:.2f} s, "
            f"all {seconds:.1f} s{' (timed out)' * result.timed_out}, CPU {cpu:.1f} s, "
            f"peak {peak:.2f} GiB",
            flush=True,
        )
        if options.check and result.suppressed.sum() <= 60_000:
            kept, single = attack(result, options.singletons, options.check)
            note = f"; {single} have one whole number left" * options.exact
            print(f"  SciPy: {kept} of {options.check} cells keep their levels{note}", flush=True)
        if options.rscript and records is not None:
            run_peer(options.rscript, records, rule)


if __name__ == "__main__":
    main()
