"""Time the tutorial's publication and its revision, from the files to the workbooks."""

import runpy
import shutil
import tempfile
import time
from contextlib import chdir
from pathlib import Path

from privlearn.cli import main

EXAMPLE = Path(__file__).resolve().parents[1] / "publication"
RUNS = {
    "first edition": "admissions.csv -o first.xlsx --save first.edition",
    "revision": "admissions-revised.csv -o second.xlsx --previous first.edition --save 2.edition",
}

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        runpy.run_path(str(EXAMPLE / "make_records.py"))["main"](Path())
        shutil.copy(EXAMPLE / "admissions.toml", ".")
        for name, arguments in RUNS.items():
            wall, cpu = time.perf_counter(), time.process_time()
            main(["publish", "admissions.toml", *arguments.split()], standalone_mode=False)
            wall, cpu = time.perf_counter() - wall, time.process_time() - cpu
            print(f"{name}: {cpu:.1f} s of CPU time, {wall:.1f} s on the clock")
