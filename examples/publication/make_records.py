"""Write made-up hospital admissions, a revision of them, and populations, for the tutorial."""

from __future__ import annotations

import sys
from pathlib import Path

import numpy as np
import pandas as pd

DISTRICTS = {
    "North": {"Ashby": 210, "Birkdale": 95, "Calder": 31, "Dunmere": 12},
    "Midlands": {"Eastwick": 260, "Fenton": 120, "Glenside": 44, "Harwell": 18},
    "South": {"Ingham": 300, "Jesmond": 150, "Kelsey": 60, "Lydford": 9},
}  # thousands of people
AGES = {"0-17": 0.12, "18-44": 0.2, "45-64": 0.26, "65-84": 0.33, "85+": 0.09}
DIAGNOSES = {
    "Heart disease": 0.3,
    "Injury": 0.27,
    "Pneumonia": 0.22,
    "Stroke": 0.13,
    "Asthma": 0.065,
    "Meningitis": 0.015,
}


def populations() -> pd.DataFrame:
    rows = [(r, d, 1000 * n) for r, own in DISTRICTS.items() for d, n in own.items()]
    return pd.DataFrame(rows, columns=["region", "district", "population"])


def admissions(n: int = 20_000, seed: int = 0) -> pd.DataFrame:
    rng, places = np.random.default_rng(seed), populations()
    at = rng.choice(len(places), n, p=places["population"] / places["population"].sum())
    records = places.loc[at, ["region", "district"]].reset_index(drop=True)
    age = rng.choice(len(AGES), n, p=list(AGES.values()))
    return records.assign(
        sex=rng.choice(["Female", "Male"], n),
        age=np.array(list(AGES))[age],
        diagnosis=rng.choice(list(DIAGNOSES), n, p=list(DIAGNOSES.values())),
        quarter=rng.choice(["Q1", "Q2", "Q3", "Q4"], n),
        readmitted=np.where(rng.random(n) < 0.04 + 0.03 * age, "yes", "no"),
        days=1 + rng.poisson(rng.gamma(2, 1 + 0.5 * age)),
    )


def revised(records: pd.DataFrame) -> pd.DataFrame:
    """One patient in the smallest district turns out to have had meningitis, and not a stroke."""
    wrong = records.index[(records["district"] == "Lydford") & (records["diagnosis"] == "Stroke")]
    records = records.copy()
    records.loc[wrong[:1], "diagnosis"] = "Meningitis"
    return records


def main(folder: Path) -> None:
    records = admissions()
    records.to_csv(folder / "admissions.csv", index=False)
    revised(records).to_csv(folder / "admissions-revised.csv", index=False)
    populations().to_csv(folder / "population.csv", index=False)


if __name__ == "__main__":
    main(Path(sys.argv[1] if len(sys.argv) > 1 else "."))
