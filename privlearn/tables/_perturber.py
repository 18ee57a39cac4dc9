"""Cell perturbation as an estimator."""

from __future__ import annotations

from collections.abc import Hashable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from privlearn._core.progress import Deadline
from privlearn.exceptions import InfeasibleError, TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._rounding_base import BaseRounder
from privlearn.tables._rounding_result import PerturbationResult
from privlearn.tables._solvers.limit import running
from privlearn.tables._solvers.rounding.grid import RoundingGrid, perturbation_grid
from privlearn.tables._solvers.rounding.perturb import perturb
from privlearn.tables._table import Table


class CellPerturber(BaseRounder[PerturbationResult]):
    """Move every cell towards its nearest multiple of the base, as far as the sums allow.

    It minimizes ``sum(weight * abs(released - nearest multiple))`` over all cells and totals, such
    that the table adds up, each cell is within one base of its true value, and each sensitive cell
    keeps its protection levels against an attacker who knows that. No sensitive cell shows its true
    value. Released values need not be multiples, or whole, so this is a linear program: it is much
    quicker than rounding, and has a solution for many tables that have no rounding.

    Parameters
    ----------
    base : float, default=5
    rules : rule or list of rules, optional
        As in ``CellSuppressor``. Without them, only the cells that ``sensitive`` or the table
        itself names are sensitive.
    time_limit : float or None, default=60
        Seconds after which the best safe release so far is returned. It also sets the counted work
        on which the search usually ends sooner; ``timed_out`` of the result says if it did not.
    sensitive, protection : optional
        Cells to protect and their levels, as in ``CellSuppressor``.
    cost : {"count", "value", "log"} or array, optional
        The weight of each cell. By default it is the table's own weight if it has one, as a JJ file
        does, and otherwise 1, as with "count".
    bounds : (lower, upper) or percentage, optional
        What the public knows of every cell beforehand; see ``Table.with_bounds``.
    must_publish : list of cell labels, optional
        Cells that keep their true values, as the attacker knows.
    singletons : bool or "exact", default=True
        Hold the levels against each cell's only contributor too, as in ``CellSuppressor``.
    margins_name : hashable, None or False
        The label of a crosstab's totals. None recognises them, and False says there are none.
    hierarchies : dict, optional
        ``{variable: hierarchy}`` for a crosstab whose subtotals its labels don't show.
    roles : dict, optional
        ``{column: role}`` for the columns of a crosstab that are not plain cells; see
        ``Table.from_frame``.
    progress : bool, optional
        Show a progress bar. By default a long solve shows one in a terminal or notebook.

    See Also
    --------
    ControlledRounder : Gives multiples of the base only.
    CellSuppressor : Keeps the figures exact, and hides some.

    References
    ----------
    J.-J. Salazar-González, the abstract and definitions of controlled rounding and cell
    perturbation on the web page of their test tables, CRPlib.

    Examples
    --------
    >>> import pandas as pd
    >>> crosstab = pd.DataFrame([[11, 0, 3], [4, 7, 21]], columns=["a", "b", "c"])
    >>> CellPerturber(base=5).transform(crosstab)
        a  b   c
    0  10  0   5
    1   5  5  20
    """

    def __init__(
        self,
        base: float = 5,
        rules: Any = None,
        *,
        time_limit: float | None = 60,
        sensitive: Any = None,
        protection: Any = None,
        cost: Any = None,
        bounds: Any = None,
        must_publish: Any = None,
        singletons: bool | str = True,
        margins_name: Any = None,
        hierarchies: Mapping[Hashable, Any] | None = None,
        roles: Mapping[Hashable, str] | None = None,
        progress: bool | None = None,
    ) -> None:
        self.base = base
        self.rules = rules
        self.time_limit = time_limit
        self.sensitive = sensitive
        self.protection = protection
        self.cost = cost
        self.bounds = bounds
        self.must_publish = must_publish
        self.singletons = singletons
        self.margins_name = margins_name
        self.hierarchies = hierarchies
        self.roles = roles
        self.progress = progress

    def _solve(self, table: Table) -> PerturbationResult:
        deadline = Deadline(self.time_limit)
        problem = table.to_problem(singletons=self.singletons, hiding=False)

        def make_grid(problem: Problem, base: float) -> RoundingGrid:
            if table.is_sparse and table.kind == "count":  # a listed 1 may be released as 0
                problem = replace(problem, lower=np.where(problem.lower <= 1, 0.0, problem.lower))
            return perturbation_grid(problem, base)

        self._refuse_unfit_levels(table, problem, make_grid)
        grid = make_grid(problem, float(self.base))
        with running("Perturbing", deadline, self.progress) as clock:
            try:
                z, bound = perturb(problem, grid, clock)
            except InfeasibleError:
                raise InfeasibleError(
                    f"No perturbation exists that keeps each cell within {self.base:g} of its "
                    "value, adds up, changes every sensitive cell and holds their protection "
                    "levels. Choose a larger base, lower the levels, or use CellSuppressor."
                ) from None
            except TimeLimitError:
                raise TimeLimitError(
                    f"No safe perturbation was found within {self.time_limit:g} s, though one may "
                    "exist. Raise time_limit, or choose a larger base."
                ) from None
            clock.show("auditing")
            return PerturbationResult(**self._checked(table, problem, grid, z, bound, clock))
