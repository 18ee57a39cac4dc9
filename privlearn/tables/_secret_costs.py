"""Costs drawn from a secret key, so that a reader cannot rerun the search for a pattern."""

from __future__ import annotations

import hashlib
import os
from pathlib import Path
from typing import Any

import numpy as np

from privlearn._core.arrays import Floats
from privlearn.exceptions import ParameterError

SPREAD = 100.0  # the greatest factor; docs/benchmarks/rerun.md compares others
_SHORTEST, _LONGEST = 16, 4096


def read_key(key_file: Any) -> bytes:
    """The key, without the white space around it.

    No message names the path, which may be the key itself, given by mistake.
    """
    if not isinstance(key_file, (str, os.PathLike)):
        raise ParameterError("key_file must be the path of a file that holds the key.")
    try:
        with Path(key_file).open("rb") as file:
            content = file.read(_LONGEST + 1)
    except (OSError, ValueError):
        content = None
    if content is None:
        raise ParameterError("key_file cannot be read. Give the path of a file that holds the key.")
    if len(content) > _LONGEST or len(content.strip()) < _SHORTEST:
        raise ParameterError(
            f"key_file must hold {_SHORTEST} to {_LONGEST:,} random characters. A short key can be "
            "guessed."
        )
    return content.strip()


def cost_factors(key: bytes, n_cells: int) -> Floats:
    """A factor from 1 to ``SPREAD`` for each cell, log-uniform, from the key and its position."""
    stream = hashlib.shake_256(b"privlearn costs 1\0" + key).digest(2 * n_cells)
    return np.asarray(SPREAD ** (np.frombuffer(stream, dtype="<u2") / 2.0**16))
