"""Cell suppression as array functions on a ``Problem``. The method is in docs/tables-search.md."""

from privlearn.tables._solvers.suppression.complete import CompleteSuppression, suppress_complete
from privlearn.tables._solvers.suppression.first import easy_witnesses
from privlearn.tables._solvers.suppression.partial import PartialSuppression, suppress_partial

__all__ = [
    "CompleteSuppression",
    "PartialSuppression",
    "easy_witnesses",
    "suppress_complete",
    "suppress_partial",
]
