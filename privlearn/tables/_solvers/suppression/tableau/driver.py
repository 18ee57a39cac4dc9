"""Running the methods of this package, and completing what they leave open."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Iterator

from privlearn._core.arrays import Mask
from privlearn.exceptions import TimeLimitError
from privlearn.tables._problem import Problem
from privlearn.tables._solvers.limit import WorkLimit
from privlearn.tables._solvers.requirements import Requirements, as_rows
from privlearn.tables._solvers.suppression.first import SafePattern, safe_pattern
from privlearn.tables._solvers.suppression.tableau.exact import exact_pattern
from privlearn.tables._solvers.suppression.tableau.search import TableauSearch
from privlearn.tables._solvers.suppression.tableau.span import Span


def patterns(
    problem: Problem, requirements: Requirements, first: Mask, limit: WorkLimit, work: float
) -> Iterator[SafePattern]:
    """Safe patterns to rival the ``first``, within ``work`` and some of ``limit``'s reserve."""
    span, n_cells = Span(requirements), requirements.n_cells
    searching, finishing = limit.allowing(work), limit.allowing(math.inf)
    finishing.reserve /= 3
    exact = exact_pattern(requirements, span, searching)
    if exact is not None:
        yield safe_pattern(problem, finishing, free=exact.hidden, known=exact.witnesses)
        if not problem.attackers:
            return
    search = TableauSearch(requirements, span, searching)
    if exact is not None:
        search.pool.hidden[:n_cells] = exact.hidden
    with contextlib.suppress(TimeLimitError):
        search.build(first[requirements.free].mean())
        search.improve(work)
    witnesses = as_rows(search.best, n_cells)
    if search.finished:
        hidden = problem.sensitive.copy()
        hidden[witnesses.indices] = True
        yield SafePattern(hidden, witnesses)
    else:
        yield safe_pattern(problem, finishing, free=search.pool.hidden[:n_cells], known=witnesses)
