"""What a mechanism is built from. Plugins import it from here."""

from privlearn._core.accounting.cost import Cost
from privlearn._core.accounting.ledger import Ledger
from privlearn._core.central import CentralMechanism
from privlearn._core.chunks import Chunks
from privlearn._core.frames import Column, Frame
from privlearn._core.mechanism import Mechanism, RowMechanism
from privlearn._core.randomness import Stream, Ticket
from privlearn._core.report import SEED_CAVEAT, Budget, Detail, Figure, Picture, Report
from privlearn._core.tags import PrivacyTags
from privlearn.noise._noise import Noise
from privlearn.tables._protector import TableProtector

__all__ = [
    "SEED_CAVEAT",
    "Budget",
    "CentralMechanism",
    "Chunks",
    "Column",
    "Cost",
    "Detail",
    "Figure",
    "Frame",
    "Ledger",
    "Mechanism",
    "Noise",
    "Picture",
    "PrivacyTags",
    "Report",
    "RowMechanism",
    "Stream",
    "TableProtector",
    "Ticket",
]
