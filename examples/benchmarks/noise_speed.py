"""Time the whole ``transform`` call beside NumPy's unsafe noise, OpenDP and PyDP.

The peers are optional: pip install opendp python-dp
"""

import argparse
import statistics
import time
import tracemalloc

import numpy as np
import pandas as pd

from privlearn import GaussianMechanism, LaplaceMechanism

EPSILON, DELTA, BOUNDS = 1.0, 1e-6, (0, 100)


def median_seconds(calls, repeats, clock=time.perf_counter):
    """The median time of each call. They take turns, so that load falls on all alike."""
    times = {name: [] for name in calls}
    for _ in range(repeats):
        for name, call in calls.items():
            start = clock()
            call()
            times[name].append(clock() - start)
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def opendp_call(noise, scale, values):
    import opendp.prelude as dp

    dp.enable_features("contrib")
    domain = dp.vector_domain(dp.atom_domain(T=float, nan=False))
    if noise == "laplace":
        measurement = dp.m.make_laplace(domain, dp.l1_distance(T=float), scale)
    else:
        measurement = dp.m.make_gaussian(domain, dp.l2_distance(T=float), scale)
    return lambda: measurement(values)


def pydp_call(noise, scale, values):
    from pydp.algorithms import numerical_mechanisms

    width = float(BOUNDS[1] - BOUNDS[0])
    if noise == "laplace":
        mechanism = numerical_mechanisms.LaplaceMechanism(EPSILON, width)
    else:
        mechanism = numerical_mechanisms.GaussianMechanism(EPSILON, DELTA, width)
    return lambda: list(map(mechanism.add_noise, values))


def peak_memory(mechanism, X):
    """The most memory that a call allocates, the output included, over the size of the output."""
    tracemalloc.start()
    release = mechanism.transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak / np.asarray(release).nbytes


def compare(noise, make, x, arguments):
    column, wide = x[:, None], x.reshape(-1, 10)
    frame = pd.DataFrame(wide).add_prefix("x")
    mechanism, rng = make().fit(column), np.random.default_rng()
    scale = float(mechanism.scale_[0])
    unsafe = rng.laplace if noise == "laplace" else rng.normal

    def call(X, **options):
        fitted = make(**options).fit(X)
        return lambda: fitted.transform(X)

    calls = {
        "NumPy, unsafe": lambda: x + unsafe(0, scale, x.size),
        "privlearn": call(column),
        "privlearn, array of 10 columns": call(wide),
        "privlearn, frame of 10 columns": call(frame),
        "privlearn, rounded and clipped": call(column, decimals=0, clip=True),
        "privlearn, seeded": call(column, random_state=0),
        "privlearn, 2 threads": call(column, n_jobs=2),
    }
    clock = time.process_time if arguments.cpu else time.perf_counter
    if arguments.cpu:
        del calls["privlearn, 2 threads"]
    if arguments.threads:
        calls = {k: calls[k] for k in ("NumPy, unsafe", "privlearn", "privlearn, 2 threads")}
    mechanism.transform(column)  # loads the compiled loop
    times = median_seconds(calls, arguments.repeats, clock)
    rates = {name: x.size / seconds for name, seconds in times.items()}
    sample, peers = x[: arguments.peer_values].tolist(), {}
    for name, build in (("OpenDP", opendp_call), ("PyDP", pydp_call)):
        if arguments.threads:
            break
        try:
            peers[name] = build(noise, scale, sample)
        except ImportError:
            print(f"{name} is not installed.")
    rates |= {name: len(sample) / t for name, t in median_seconds(peers, 3, clock).items()}

    print(f"\n{noise}, {x.size:,} values ({len(sample):,} for the safe peers)")
    for name, rate in rates.items():
        print(
            f"  {name:32} {rate / 1e6:8.3f} million/s {rate / rates['NumPy, unsafe']:8.4f} of NumPy"
        )
    if arguments.threads:
        return
    if peers:
        print(
            f"  times the faster safe peer: {rates['privlearn'] / max(map(rates.get, peers)):.0f}"
        )
    print(f"  peak memory over the output: {peak_memory(mechanism, column):.2f}")
    small = {
        "array": call(column[:10]),
        "frame of 2 columns": call(frame.iloc[:10, :2]),
        "frame of 10 columns": call(frame.iloc[:10]),
    }
    for name, seconds in median_seconds(small, 300, clock).items():
        print(f"  ten rows, {name}: {seconds * 1e3:.2f} ms")


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--values", type=int, default=10_000_000)
    parser.add_argument("--peer-values", type=int, default=100_000)
    parser.add_argument("--repeats", type=int, default=7)
    mode = parser.add_mutually_exclusive_group()
    mode.add_argument("--cpu", action="store_true", help="use CPU time, for a busy machine")
    mode.add_argument("--threads", action="store_true", help="only NumPy, one thread and two")
    arguments = parser.parse_args()
    x = np.random.default_rng(0).uniform(*BOUNDS, arguments.values // 10 * 10)
    compare("laplace", lambda **more: LaplaceMechanism(EPSILON, BOUNDS, **more), x, arguments)
    compare(
        "gaussian",
        lambda **more: GaussianMechanism(EPSILON, DELTA, bounds=BOUNDS, **more),
        x,
        arguments,
    )


if __name__ == "__main__":
    main()
