"""The largest contributions to each cell, where a record may stand for several, or for a part."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pandas as pd

from privlearn._core.arrays import Floats, Ints


@dataclass(frozen=True, eq=False, repr=False)
class Largest:
    """Contributions with their weights, sorted by group and then by falling size.

    ``shape`` is the number of groups, and the number of places to fill in each.
    """

    group: Ints
    sizes: Floats
    weights: Floats
    shape: tuple[int, int]

    def places(self) -> Floats:
        """Each group's places, filled by weight.

        100 with a weight of 1.5, and then 80, fill two places with 100 and 0.5 x 100 + 0.5 x 80.
        """
        weights = np.minimum(self.weights, self.shape[1])
        end = pd.Series(weights).groupby(self.group).cumsum().to_numpy()
        places = np.zeros(self.shape)
        for k in range(self.shape[1]):
            share = np.maximum(np.minimum(end, k + 1) - np.maximum(end - weights, k), 0)
            places[:, k] = np.bincount(self.group, share * self.sizes, minlength=self.shape[0])
        return places


def largest_by(group: Ints, sizes: Floats, weights: Floats, shape: tuple[int, int]) -> Largest:
    """Each group's largest sizes, until their weights fill ``shape[1]`` places."""
    order = np.argsort(-sizes)
    order = order[np.argsort(group[order], kind="stable")]
    order = order[sizes[order] > 0]
    group, weights = group[order], np.broadcast_to(weights, sizes.shape)[order]
    filled = pd.Series(np.minimum(weights, shape[1])).groupby(group).cumsum().to_numpy()
    top = filled - np.minimum(weights, shape[1]) < shape[1]
    return Largest(group[top], sizes[order[top]], weights[top], shape)
