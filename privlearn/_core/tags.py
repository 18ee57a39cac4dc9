"""What a mechanism declares about itself, so that the runner need not know its class."""

from __future__ import annotations

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True, kw_only=True)
class PrivacyTags:
    """What ``Mechanism.privacy_tags`` returns. Change the base class's with ``replace``.

    Attributes
    ----------
    takes : {"records", "table", "aggregate"}
        A "table" has cells and sums to protect. An "aggregate" is a frame of counts or sums.
    makes : {"rows", "table", "summary"}
        One row for each row of the input, a table, or anything else made from all the rows.
    streams : bool
        Whether it can release data that is read in chunks.
    fits_in_chunks : bool
        Whether it can be fitted on such data.
    learns : bool
        Whether its fit depends on the values, beyond the names and types of the columns.
    measures_target : bool
        Whether its fit wants ``y`` for its report, though it can do without.
    charged_at : {"transform", "fit"}
        The call that makes a release, and so is charged to the ledger if there is one.
    draws : {"distribution", "channel", "table"} or None
        The built-in picture for its report: each column before and after, the matrix
        ``channel_``, or the protected table.
    """

    takes: Literal["records", "table", "aggregate"] = "records"
    makes: Literal["rows", "table", "summary"] = "rows"
    streams: bool = False
    fits_in_chunks: bool = False
    learns: bool = True
    measures_target: bool = False
    charged_at: Literal["transform", "fit"] = "transform"
    draws: Literal["distribution", "channel", "table"] | None = None

    @property
    def tabulates(self) -> bool:
        """Whether it turns records into a table."""
        return self.takes == "records" and self.makes == "table"
