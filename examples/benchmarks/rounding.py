"""Round and perturb tables beside tau-ARGUS's rounder, ctrlround and SciPy's MILP.

    python rounding.py two-way 100 1000
    python rounding.py sparse adult-5 health --data FOLDER --max-step 2
    python rounding.py adjacent hier13 ninenew --data FOLDER
    python rounding.py wider hier13 --data FOLDER
    python rounding.py perturbed hier13 --data FOLDER
    python rounding.py protected hier13 --data FOLDER

FOLDER holds NAME.jj.gz, or adult.data.gz for the sparse task. privlearn's times are CPU seconds.
The peers are optional: pip install pytauargus ctrlround, here or in the
environment of --peer-python. Each answer is checked again here, whoever gave it.
"""

import argparse
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
from scipy import sparse

from privlearn.datasets import make_table
from privlearn.exceptions import InfeasibleError, PrivacyWarning, TimeLimitError
from privlearn.tables import CellPerturber, ControlledRounder, Tabulator, read_jj, write_jj

PEERS = ["tau-argus", "ctrlround", "milp"]
TASKS = ["two-way", "sparse", "adjacent", "wider", "perturbed", "protected"]
KEEPING_LEVELS = {"perturbed": CellPerturber, "protected": ControlledRounder}


def describe(table, values, base):
    change = np.abs(values - table.values)
    adds_up = np.abs(table.matrix @ values - table.rhs).max() < 1e-6
    multiples = not np.any(values % base)
    return (
        f"total change {change.sum():,.0f}, largest {change.max():g}, "
        f"{'adds up' if adds_up else 'DOES NOT ADD UP'}{', all multiples' * multiples}"
    )


def run_privlearn(estimator, table):
    start = time.process_time()
    try:
        result = estimator.protect(table)
        result.published  # noqa: B018 - building the frame is part of the job
    except InfeasibleError:
        outcome = "proven impossible"
    except TimeLimitError as error:
        outcome = str(error)
    else:
        outcome = (
            f"{describe(table, result.values, estimator.base)}; cost {result.cost:,.0f}, "
            f"bound {result.lower_bound:,.0f}, gap {result.gap:.2%}{', optimal' * result.optimal}"
            f"{', multiples moved' * getattr(result, 'relaxed', False)}"
            f"{', stopped by the clock' * result.timed_out}"
        )
    seconds = time.process_time() - start
    peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20  # KiB on Linux
    print(f"  privlearn   {seconds:8.3f} s  {outcome}; peak {peak:.2f} GiB", flush=True)


def run_sparse(name, options):
    """The many-way workloads of the suppression benchmark, with default settings."""
    from many_way import workload

    records, _, _ = workload(name, options.data)
    nesting = {"v0": "region"} if "region" in records else None
    variables = [column for column in records if column != "region"]
    table = Tabulator(variables, nested_in=nesting, sparse=True).tabulate(records)
    print(f"sparse {name}: {len(table):,} cells, rounded and then perturbed", flush=True)
    limit = {"time_limit": options.time_limit}
    run_privlearn(ControlledRounder(max_step=options.max_step, **limit), table)
    if options.max_step == 1:
        run_privlearn(CellPerturber(**limit), table)


def run_peer(name, table, options, **settings):
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        np.savez(folder / "table.npz", values=table.values, **settings)
        sparse.save_npz(folder / "matrix.npz", table.matrix)
        if name == "tau-argus":
            write_jj(table.replace(upper=2 * table.values.max()), folder / "table.jj")
        script = Path(__file__).resolve().with_name("rounding_peers.py")
        command = [options.peer_python, script, name, folder, "5", str(options.time_limit)]
        try:
            ended = subprocess.run(
                command, cwd=folder, capture_output=True, text=True, timeout=options.time_limit + 15
            )
        except subprocess.TimeoutExpired:
            print(f"  {name:12}stopped, with no answer 15 s after the limit", flush=True)
            return
        if not (folder / "answer.npz").exists():
            last = (ended.stderr.strip().splitlines() or [f"exit code {ended.returncode}"])[-1]
            print(f"  {name:12}failed: {last}", flush=True)
            return
        answer = np.load(folder / "answer.npz")
        values = answer["values"]
        outcome = describe(table, values, 5) if values.size else "no rounding"
        print(f"  {name:12}{answer['seconds']:8.3f} s  {outcome}", flush=True)


def main():
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("task", choices=TASKS)
    parser.add_argument("tables", nargs="+", help="sizes for two-way, and else names of files")
    parser.add_argument("--data", type=Path, default=Path())
    parser.add_argument("--time-limit", type=float, default=120)
    parser.add_argument("--max-step", type=int, default=1, help="for the sparse task")
    parser.add_argument("--peers", nargs="*", choices=PEERS, default=PEERS)
    parser.add_argument("--only-peers", action="store_true")
    parser.add_argument("--peer-python", default=sys.executable)
    options = parser.parse_args()
    warnings.simplefilter("ignore", PrivacyWarning)
    limit = {"time_limit": options.time_limit}
    for name in options.tables:
        if options.task == "sparse":
            run_sparse(name, options)
            continue
        if options.task == "two-way":
            table = make_table((int(name), int(name)))
        else:
            table = read_jj(options.data / f"{name}.jj.gz")
        table = table.replace(weights=1)
        print(f"{options.task} {name}: {len(table):,} cells", flush=True)
        if options.task in KEEPING_LEVELS:
            run_privlearn(KEEPING_LEVELS[options.task](250, **limit), table)
            continue
        table = table.replace(sensitive=False, lpl=0, upl=0, spl=0)
        restricted, step = options.task == "two-way", 2 if options.task == "wider" else 1
        rounder = ControlledRounder(5, zero_restricted=restricted, max_step=step, **limit)
        if not options.only_peers:
            run_privlearn(rounder, table)
        shape = (int(name) + 1,) * 2 if restricted else ()
        for peer in options.peers:
            # ctrlround needs inner cells, which a JJ file does not mark. The rounder of tau-ARGUS
            # takes no step, so it has nothing new to say on the wider task.
            if (peer != "ctrlround" or restricted) and (peer != "tau-argus" or step == 1):
                run_peer(peer, table, options, restricted=restricted, step=step, shape=shape)


if __name__ == "__main__":
    main()
