"""τ-ARGUS's hierarchy files (``.hrc``) and code lists (``.cdl``)."""

from __future__ import annotations

from privlearn._core.text import SETTINGS, PathLike, TextFile
from privlearn.exceptions import ParameterError
from privlearn.tables._model.hierarchy import Hierarchy
from privlearn.tables._model.hierarchy_files import read_outline


def read_hrc(path: PathLike, lead: str = "@") -> Hierarchy:
    """Read a hierarchy file: one code a line, after a copy of ``lead`` for each level of depth.

    Parameters
    ----------
    path : str or path
    lead : str, default="@"

    Returns
    -------
    Hierarchy
        Its codes are text, without their padding. A subtotal whose code is also used elsewhere
        is called ``parent/code``.

    Raises
    ------
    FileFormatError
        If a bottom code is repeated, or a level is skipped. The message gives the line.
    """
    if not isinstance(lead, str) or not lead:
        raise ParameterError("lead must be the text that marks a level, such as '@'.")
    return Hierarchy(*read_outline(TextFile(path, SETTINGS), lead))


def usual_lead(path: PathLike) -> str:
    """Where metadata names no lead string, τ-ARGUS takes a full stop, and most files have "@"."""
    starts = {line.lstrip()[0] for _, line in TextFile(path, SETTINGS).lines()}
    return "." if "." in starts and "@" not in starts else "@"


def read_code_list(path: PathLike) -> dict[str, str]:
    """The label of each code, from lines of the form ``code,label``."""
    source = TextFile(path, SETTINGS)
    labels = {}
    for number, line in source.lines():
        code, comma, label = line.partition(",")
        if not comma:
            raise source.error(number, "a code list has a code, a comma and a label on each line.")
        labels[code.strip().strip('"').strip()] = label.strip().strip('"')
    return labels
