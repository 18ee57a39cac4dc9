"""What a reader learns by rerunning cell suppression, and whether a secret key would stop them.

    python examples/benchmarks/rerun.py --tables 300
    python examples/benchmarks/rerun.py --adult

Each table has 4 x 4 independent geometric counts, and its totals are public. All tables with the
same totals are then equally likely, so the reader's best guess is found by counting them.

The reader lists the whole-number tables that fit a release, and keeps those on which
``CellSuppressor`` hides the same cells. Against a key they must weigh each table by simulation,
which takes millions of runs. An exhaustive search, written here, stands in for the suppressor in
those. The script counts how often the two reach the same cost without a key.
"""

import argparse
import tempfile
import time
import warnings
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from numba import njit
from scipy.linalg import null_space

from privlearn import CellSuppressor, Tabulator
from privlearn.datasets import load_adult

SIDE, CELLS, THRESHOLD = 4, 16, 5
BITS = 1 << np.arange(CELLS)
SUMS = np.vstack([np.kron(np.eye(SIDE), np.ones(SIDE)), np.kron(np.ones(SIDE), np.eye(SIDE))])
MOST_LISTED = 300_000


class Key(NamedTuple):
    """What a secret key draws for each cell."""

    spread: float = 1.0  # its cost is multiplied by up to this, log-uniformly
    extra: int = 0  # a sensitive cell's upper level rises by 0 up to this
    decoys: float = 0.0  # the chance that a count under `below` is protected as if sensitive
    below: int = 0


KEYS = {
    "costs, up to 4 times": Key(spread=4.0),
    "costs, up to 16 times": Key(spread=16.0),
    "costs, up to 100 times": Key(spread=100.0),
    "levels, up to 10 more": Key(extra=10),
    "decoys, half of the counts 5 to 9": Key(decoys=0.5, below=10),
    "decoys, a tenth of all counts": Key(decoys=0.1, below=10**9),
    "costs 16 times, levels, decoys 5 to 9": Key(16.0, 10, 0.5, 10),
}


def possible_patterns() -> np.ndarray:
    """Patterns, as bits, with no cell alone in its row or column. The smallest come first."""
    hidden = (np.arange(1 << CELLS)[:, None] & BITS) > 0
    patterns = np.flatnonzero((hidden @ SUMS.T != 1).all(axis=1))
    return patterns[np.argsort(hidden[patterns].sum(axis=1), kind="stable")]


@njit
def can_rise(values, pattern, cell, level):
    """Whether every cut between the cell's column and its row lets ``level`` through."""
    others = pattern & ~(1 << cell)
    for rows in range(1 << SIDE):
        if rows >> (cell // SIDE) & 1:
            continue
        columns, room = 1 << cell % SIDE, 0
        for row in range(SIDE):
            if rows >> row & 1:
                columns |= others >> (SIDE * row) & 15
        for row in range(SIDE):
            if not rows >> row & 1:
                for column in range(SIDE):
                    if (columns & others >> (SIDE * row)) >> column & 1:
                        room += values[SIDE * row + column] - 1
        if room < level:
            return False
    return True


@njit
def is_safe(values, levels, pattern):
    """Against the public, and against each person who is alone in a cell."""
    for cell in range(CELLS):
        if levels[cell]:
            if not pattern >> cell & 1 or not can_rise(values, pattern, cell, levels[cell]):
                return False
            for own in range(CELLS):
                alone = values[own] == 1 and own != cell
                if alone and not can_rise(values, pattern & ~(1 << own), cell, levels[cell]):
                    return False
    return True


@njit
def search(values, key, patterns, rival, rng):
    """The cheapest safe pattern under a fresh key, or -1 if there is none.

    Given a ``rival`` pattern, this stops as soon as it is clear that the rival is not the one.
    """
    levels, needed, empty = np.zeros(CELLS, np.int64), 0, 0
    for cell in range(CELLS):
        if values[cell] == 0:
            empty |= 1 << cell
        elif values[cell] < THRESHOLD:
            levels[cell] = THRESHOLD - values[cell] + int(rng.random() * (key.extra + 1))
        elif values[cell] < key.below and rng.random() < key.decoys:
            levels[cell] = 1 + int(rng.random() * 4) + int(rng.random() * (key.extra + 1))
        needed |= (levels[cell] > 0) << cell
    if needed == 0:
        return 0
    if rival >= 0 and (needed & ~rival or not is_safe(values, levels, rival)):
        return -1
    costs = np.zeros((SIDE, 1 << SIDE))  # of each set of cells within each row
    for cell in range(CELLS):
        row, bit, weight = cell // SIDE, 1 << cell % SIDE, values[cell] * key.spread ** rng.random()
        for lower in range(bit):
            costs[row, bit + lower] = costs[row, lower] + weight
    best, least = rival, np.inf if rival < 0 else cost_of(costs, rival)
    for pattern in patterns:
        if pattern & (needed | empty) == needed:
            cost = cost_of(costs, pattern)
            if cost < least and is_safe(values, levels, pattern):
                if rival >= 0:
                    return pattern
                best, least = pattern, cost
    return best


@njit(inline="always")
def cost_of(costs, bits):
    upper = costs[0, bits & 15] + costs[1, bits >> 4 & 15]
    return upper + costs[2, bits >> 8 & 15] + costs[3, bits >> 12]


@njit
def matches(tables, key, patterns, seen, runs, rng):
    """For each table, in how many of ``runs`` runs the pattern is the one that was ``seen``."""
    found = np.zeros(len(tables))
    for at in range(len(tables)):
        for _ in range(runs):
            found[at] += search(tables[at], key, patterns, seen, rng) == seen
    return found


def fitting_tables(values: np.ndarray, pattern: int) -> np.ndarray | None:
    """Every table with these totals and shown cells, and hidden cells of at least 1."""
    hidden = np.flatnonzero(pattern & BITS)
    sums, moves = SUMS[:, hidden], null_space(SUMS[:, hidden])
    free: list[int] = []
    for at in np.argsort(values[hidden]):
        if np.linalg.matrix_rank(moves[[*free, at]], tol=1e-9) > len(free):
            free.append(at)
    moves = np.rint(moves @ np.linalg.inv(moves[free])).astype(np.int64)
    most = np.where(sums > 0, (sums @ (values[hidden] - 1))[:, None], np.inf).min(axis=0) + 1
    if most[free].prod() > MOST_LISTED:
        return None
    choices = np.indices(most[free].astype(int)).reshape(len(free), -1).T + 1
    filled = values[hidden] + (choices - values[hidden][free]) @ moves.T
    filled = filled[(filled >= 1).all(axis=1)]
    tables = np.tile(values, (len(filled), 1))
    tables[:, hidden] = filled
    return tables


def hidden_by_privlearn(values: np.ndarray) -> int:
    release = CellSuppressor(margins_name=False).transform(pd.DataFrame(values.reshape(SIDE, SIDE)))
    return int(release.isna().to_numpy().ravel() @ BITS)


def value_of(values: np.ndarray, pattern: int) -> int:
    return int(values[(pattern & BITS > 0) & (values >= THRESHOLD)].sum())


def scores(values: np.ndarray, tables: np.ndarray, weights: np.ndarray) -> list[dict]:
    """How the reader does on each sensitive cell. Their guess is the likeliest value of 1 to 4."""
    found = []
    for cell in np.flatnonzero((values > 0) & (values < THRESHOLD)):
        belief = np.bincount(tables[:, cell], weights, THRESHOLD)
        small = belief[1:THRESHOLD]
        guesses = small == small.max()
        found.append(
            {
                "guess right": guesses[values[cell] - 1] / guesses.sum(),
                "certain": 0 < belief[values[cell]] == belief.sum(),
                "surely under 5": 0 < small.sum() == belief.sum(),
                "90% under 5": small.sum() >= 0.9 * belief.sum() > 0,
            }
        )
    return found


def attack(values: np.ndarray, patterns: np.ndarray, runs: int, rng: np.random.Generator):
    """Rows of scores for one table, and the stand-in's agreement. None if it cannot be listed."""
    seen = {name: search(values, key, patterns, -1, rng) for name, key in KEYS.items()}
    cheapest = search(values, Key(), patterns, -1, rng)
    if min(cheapest, *seen.values()) < 0:
        return None
    seen["no key"] = plain = hidden_by_privlearn(values)
    fitting = {name: fitting_tables(values, pattern) for name, pattern in seen.items()}
    if any(tables is None for tables in fitting.values()):
        return None
    tables = fitting["no key"]
    alike = matches(tables, Key(), patterns, plain, 1, rng)
    for at in np.flatnonzero(alike):  # privlearn itself decides, which matters where costs tie
        alike[at] = hidden_by_privlearn(tables[at]) == plain
    beliefs = {"no rerun": ("no key", np.ones(len(tables))), "no key": ("no key", alike)}
    for name, key in KEYS.items():
        each = max(runs // len(fitting[name]), 3)
        beliefs[name] = name, matches(fitting[name], key, patterns, seen[name], each, rng)
    rows, totals = [], []
    for name, (release, weights) in beliefs.items():
        rows += [{"case": name, **row} for row in scores(values, fitting[release], weights)]
        hidden = seen[release]
        totals.append({"case": name, "cost": value_of(values, hidden), "cells": hidden.bit_count()})
    return rows, totals, value_of(values, plain) == value_of(values, cheapest)


def price_on_adult() -> None:
    """The cost of the suppressor's own pattern, without a key and with three."""
    for variables in (["education", "occupation"], ["education", "occupation", "sex"]):
        table = Tabulator(variables).tabulate(load_adult())
        for number in range(4):
            with tempfile.TemporaryDirectory() as folder:
                (path := Path(folder, "key")).write_text(f"a key for benchmarks, {number}")
                start = time.process_time()
                result = CellSuppressor(key_file=path if number else None).protect(table)
            print(
                f"{len(variables)} ways, key {number or 'none'}: cost {result.cost:.0f} in "
                f"{time.process_time() - start:.1f} CPU s; timed out: {result.timed_out}"
            )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--tables", type=int, default=300)
    parser.add_argument("--mean", type=float, default=50, help="of a count")
    parser.add_argument("--runs", type=int, default=5000, help="simulated for each keyed release")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--adult", action="store_true", help="only measure what a key costs")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    if options.adult:
        price_on_adult()
        return
    rng, patterns = np.random.default_rng(options.seed), possible_patterns()
    rows, totals, agreed, skipped = [], [], [], 0
    while len(agreed) < options.tables:
        values = rng.geometric(1 / (1 + options.mean), CELLS) - 1
        if not ((values > 0) & (values < THRESHOLD)).any():
            continue
        if (found := attack(values, patterns, options.runs, rng)) is None:
            skipped += 1
            continue
        rows += [row | {"table": len(agreed)} for row in found[0]]
        totals += found[1]
        agreed.append(found[2])
    cells = pd.DataFrame(rows)
    summary = 100 * cells.drop(columns="table").groupby("case", sort=False).mean()
    right = cells.pivot_table("guess right", "table", "case", aggfunc="sum")
    n_cells = len(cells) // len(summary)
    summary["error"] = 100 * right.sub(right["no key"], axis=0).std() * len(right) ** 0.5 / n_cells
    print(summary.join(pd.DataFrame(totals).groupby("case").mean()).round(1).to_string())
    print(
        "Shares are percentages of the sensitive cells. The error is the standard error of the "
        "change in right guesses from 'no key'. Cost and hidden cells are means for a table.\n"
        f"{len(agreed)} tables, {n_cells} sensitive cells; {skipped} more were left out. The "
        f"stand-in matched privlearn's cost on {sum(agreed)}. {time.process_time():.0f} CPU s."
    )


if __name__ == "__main__":
    main()
