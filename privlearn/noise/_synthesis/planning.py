"""A checked plan for one fit, and the fit that follows it."""

from __future__ import annotations

import math
from collections.abc import Hashable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np

from privlearn._core.accounting.cost import Cost
from privlearn._core.chunks import Chunks
from privlearn._core.frames import Frame, the_columns
from privlearn._core.randomness import Stream
from privlearn._core.validation import check_choice, check_integer, check_number, counted
from privlearn.exceptions import DataError, ParameterError
from privlearn.noise._calibration import gaussian_scales
from privlearn.noise._synthesis import fitting
from privlearn.noise._synthesis.budget import MOST_STEPS, Accountant
from privlearn.noise._synthesis.counting import Passes
from privlearn.noise._synthesis.discovery import discover
from privlearn.noise._synthesis.forms import container_of
from privlearn.noise._synthesis.model import SyntheticModel
from privlearn.noise._synthesis.network import Columns
from privlearn.noise._synthesis.rules import check_room, read_marginals, read_rules
from privlearn.noise._synthesis.settings import Declaration, read_variables

# A budget that needs more rows than this is refused, unless the user says that there are as many.
USUAL_ROWS = 100_000


@dataclass(frozen=True, eq=False, repr=False)
class FitPlan:
    """What follows from a Synthesizer's parameters and the columns' names and dtypes.

    Attributes
    ----------
    mu : float
        What the steps may spend together.
    key_delta : float
        The part of delta that pays for finding categories.
    """

    container: str
    variables: list[Declaration]
    rules: list[fitting.Rule]
    named: list[Columns]
    target: int | None
    strict: bool
    cost: Cost
    mu: float
    key_delta: float

    @classmethod
    def of(cls, given: Any, frame: Frame) -> FitPlan:
        """``given`` has the parameters as attributes."""
        epsilon = check_number("epsilon", given.epsilon, above=0, at_most=1e6)
        delta = check_number(
            "delta", given.delta, at_least=1e-100, below=1, hint="A usual one is 1e-9."
        )
        check_choice("discover", given.discover, (False, True))
        check_choice("unknown", given.unknown, ("replace", "error"))
        for name in ("n_rows", "expected_rows"):
            if getattr(given, name) is not None:
                check_integer(name, getattr(given, name), at_least=1)
        variables = read_variables(frame, given.bounds, given.categories, given.discover)
        rules, variables = read_rules(frame, given.impossible, variables)
        named = read_marginals(frame, given.marginals)
        check_room(variables, rules, named)
        target = None if given.target is None else frame.locate([given.target], "target")[0]
        keys = any(v.kind == "category" and v.domain is None for v in variables)
        key_delta, one = delta / 2 if keys else 0.0, np.ones(1)
        (sigma,), cost = gaussian_scales(
            epsilon, delta - key_delta, "analytic", one, one, MOST_STEPS
        )
        # With a delta of its own for categories, the fit is not Gaussian, and a ledger adds it up.
        cost = Cost(epsilon, delta) if keys else cost
        cost = replace(cost, neighbours="add_remove", noise=None if keys else "gaussian")
        strict, mu = given.unknown == "error", float(1 / sigma)
        plan = cls(
            container_of(frame), variables, rules, named, target, strict, cost, mu, key_delta
        )
        if plan.rows_needed > (given.expected_rows or USUAL_ROWS):
            fix = (
                "" if given.expected_rows else " If there are as many, say so with expected_rows=."
            )
            raise ParameterError(f"{plan._too_small()} No budget was spent.{fix}")
        return plan

    @property
    def labels(self) -> list[Hashable]:
        return [variable.label for variable in self.variables]

    @property
    def rows_needed(self) -> int:
        """With fewer rows than this, even the single columns are mostly noise."""
        return int(float(f"{10 * math.sqrt(len(self.variables)) / self.mu:.2g}"))

    def run(self, chunks: Chunks, stream: Stream, seeded: bool) -> SyntheticModel:
        """Fit the model. Nothing is refused once noise is drawn, as a refusal is not charged."""
        passes, labels = Passes(chunks, self.labels), self.labels
        if self.strict:
            self._refuse_undeclared(passes)
        accountant = Accountant(self.mu, stream)
        variables, unclear = discover(self.variables, passes, accountant, self.key_delta)
        domains = [variable.domain for variable in variables if variable.domain]
        whole, missing = [v.whole for v in variables], [v.missing for v in variables]
        problem = fitting.FitProblem(domains, whole, missing, self.rules, self.named, self.target)
        fit = fitting.fit(problem, passes, accountant)
        cautions = []
        if fit.rows < self.rows_needed:
            cautions.append(f"The synthetic rows are mostly noise. {self._too_small()}")
        if unclear:
            cautions.append(
                f"No value stood out from the noise in {the_columns([labels[j] for j in unclear])}"
                ", so the synthetic values there mean nothing. Declare its bounds= or categories=."
            )
        cautions += [
            _misfit_caution(self.variables[j], min(count / fit.rows, 1.0))
            for j, count in fit.undeclared.items()
            if j not in unclear
        ]
        storages = [variable.storage for variable in variables]
        return SyntheticModel(
            *(self.container, labels, domains, storages, fit.leaves, fit.network, round(fit.rows)),
            *(self.cost.epsilon, self.cost.delta, seeded, accountant.steps, cautions),
        )

    def _too_small(self) -> str:
        return (
            f"At epsilon {self.cost.epsilon:g}, learning anything of "
            f"{counted(len(self.variables), 'column')} takes about "
            f"{counted(self.rows_needed, 'row')} or more. Raise epsilon, or keep fewer columns."
        )

    def _refuse_undeclared(self, passes: Passes) -> None:
        counts = passes.total(partial(_misfits, self.variables))
        if wrong := [label for label, count in zip(self.labels, counts, strict=True) if count]:
            raise DataError(
                f"Some values in {the_columns(wrong)} are not among the categories, or are not the "
                "numbers or dates that bounds stand for. Correct the declaration, listing a "
                'missing category too, or pass unknown="replace". No budget was spent.'
            )


def _misfits(variables: Sequence[Declaration], frame: Frame) -> list[int]:
    return [v.domain.misfits(frame, j) if v.domain else 0 for j, v in enumerate(variables)]


def _misfit_caution(variable: Declaration, share: float) -> str:
    about = f"About {share:.0%} of the column {variable.label!r} is"
    if variable.kind != "category":
        return (
            f"{about} missing or no {variable.kind}, by a noisy count, and comes out as missing. "
            "If the column holds text, declare it with categories=."
        )
    fix = "Check their spelling, and list a missing value if there are any."
    if variable.domain is None:
        fix = "The rest are too rare to find privately: declare them with categories=."
    return f"{about} outside its categories, by a noisy count, and comes out as listed ones. {fix}"
