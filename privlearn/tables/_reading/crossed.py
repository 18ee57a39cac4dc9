"""The axis of a side whose labels are variables that cross or nest, as those of pandas do."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import pandas as pd

from privlearn._core.arrays import Ints, Mask
from privlearn._core.margins import is_total_word
from privlearn._core.validation import listing
from privlearn.exceptions import DataError
from privlearn.tables._model.axis import Axis
from privlearn.tables._model.hierarchy import MISSING, Hierarchy, is_missing
from privlearn.tables._reading.forest import Forest


def declared_totals(labels: pd.Index, trees: Mapping[Hashable, Hierarchy]) -> Mask:
    """The labels that a hierarchy places above others of the frame."""
    declared = np.zeros(len(labels), dtype=bool)
    for k, name in enumerate(labels.names):
        if name in trees:
            at = trees[name].positions(labels.get_level_values(k))
            declared |= (at >= 0) & _has_parts(trees[name], at)[at]
    return declared


def _has_parts(tree: Hierarchy, present: Ints) -> Mask:
    above = np.zeros(len(tree.codes), dtype=bool)
    while (present := tree.parents[present[present > 0]]).size:
        above[present] = True
    return above


def crossed_axis(
    labels: pd.Index, totals: Mask, trees: Mapping[Hashable, Hierarchy], margins_name: Any
) -> tuple[Axis, Ints, Mask]:
    """The axis behind the rows or columns, each label's line, and whether it is an inner one."""
    hierarchies, positions, inner = [], [], np.ones(len(labels), dtype=bool)
    for k, name in enumerate(labels.names):
        codes = [MISSING if is_missing(code) else code for code in labels.get_level_values(k)]
        is_total = totals[:, k]
        if name in trees:
            tree = trees[name]
            unknown = tree.positions(codes) < 0
            words = [code == "" or is_total_word(code, margins_name) for code in codes]
            is_total = is_total | (unknown & np.array(words))
        plain = [code for code, total in zip(codes, is_total, strict=True) if not total]
        spelt = {code: None for code, total in zip(codes, is_total, strict=True) if total}
        spelt = {code: None for code in spelt if code not in ("", MISSING)}
        usable = [code for code in spelt if len(spelt) == 1 or is_total_word(code, margins_name)]
        if name in trees:
            extra = [MISSING] if MISSING in plain and MISSING not in tree.codes else []
        else:
            tree, extra = Hierarchy(dict.fromkeys(plain)), []
        tree = tree.extended(
            extra, total=usable[-1] if usable and usable[-1] not in plain else None
        )
        at = np.where(is_total, 0, tree.positions(codes))
        if (at < 0).any():
            raise DataError(
                f"The labels {listing(dict.fromkeys(codes[j] for j in np.flatnonzero(at < 0)))} "
                f"are not in the hierarchy of {name!r}. Add them to it."
            )
        inner &= ~_has_parts(tree, at)[at]
        hierarchies.append(tree)
        positions.append(at)
    tuples = np.column_stack(positions)
    if len(np.unique(tuples[inner], axis=0)) < inner.sum():
        raise DataError(
            f"Two labels of {listing(labels.names)} stand for one category, such as a missing "
            f"label and {MISSING!r}, or 1 and '1' in a hierarchy. Merge or rename them."
        )
    axis = Axis.over(labels.names, hierarchies, tuples[inner], tuples)
    lines = axis.find(tuples)
    if (lines < 0).any():
        raise DataError(
            f"The totals {listing(labels[lines < 0])} have no parts in the crosstab. Add their "
            "parts, or leave them out."
        )
    return axis, lines, inner


def by_their_parts(labels: pd.Index, forest: Forest, zero: Mask) -> tuple[pd.Index, Mask]:
    """Name each total by what its parts share, so that ("North Total", "") is all of North.

    Returns the new labels, and where a level of them stands for a total.
    """
    cells = labels.to_frame(index=False).to_numpy(dtype=object, copy=True)
    totals = np.zeros(cells.shape, dtype=bool)
    named = np.zeros(len(labels), dtype=bool)
    for one in forest.sums:
        if named[one.total]:
            continue
        parts = one.parts if zero[one.parts].all() else one.parts[~zero[one.parts]]
        differ = np.array([len(set(level)) > 1 for level in cells[parts].T.tolist()])
        over = differ | totals[parts].any(axis=0)
        if not differ.any():
            over[max(0, int(np.argmax(np.r_[over, True])) - 1)] = True
        words = [label if is_total_word(label) else "" for label in cells[one.total]]
        cells[one.total] = np.where(over, np.array(words, dtype=object), cells[parts[0]])
        totals[one.total], named[one.total] = over, True
    return pd.MultiIndex.from_arrays(list(cells.T), names=labels.names), totals
