"""The lines of a data file, cut into the fields that its metadata describes."""

from __future__ import annotations

from collections.abc import Iterator

from privlearn._core.text import TextFile, plain_text
from privlearn._core.validation import counted
from privlearn.tables._files.numerals import whole
from privlearn.tables._files.rda import Metadata, Variable

Records = Iterator[tuple[int, list[str]]]


def delimited(data: TextFile, metadata: Metadata, declared: str) -> Records:
    """Each line's fields. If the first line names the variables, it says where each one is."""
    names = [variable.name.lower() for variable in metadata.variables]
    separator = data.separator(declared, lambda fields: len(fields) >= len(names))
    width, order = len(names), list(range(len(names)))
    for position, (number, fields) in enumerate(data.rows(separator)):
        if not position:
            header = [field.lower() for field in fields]
            if all(header.count(name) == 1 for name in names):
                order = [header.index(name) for name in names]
                width = max(k for k, name in enumerate(header, 1) if name)
                continue
            if "NAMESINFRONT" in metadata.settings:
                continue
        if len(fields) < width or any(fields[width:]):
            raise data.error(
                number,
                f"the line has {counted(len(fields), 'field')}, and should have {width}, separated "
                f"by {separator!r}. Check it against the .rda file, and remove any title.",
            )
        yield number, [fields[k] for k in order]


def fixed_width(data: TextFile, metadata: Metadata) -> Records:
    """Each line's fields, without their padding unless it is part of a code's levels."""
    spans = [_span(metadata, variable) for variable in metadata.variables]
    pairs = list(zip(metadata.variables, spans, strict=True))
    padded = [k for k, (variable, _) in enumerate(pairs) if "HIERLEVELS" in variable.tags]
    # A line may have lost the blanks after its last code, but a number cut short is another number.
    shortest = max(span.start + 1 if variable.is_code else span.stop for variable, span in pairs)
    first = None
    in_bytes = _counts_bytes(data, max(span.stop for span in spans))
    for number, line in data.lines(verbatim=in_bytes):
        if wide := in_bytes and not line.isascii():
            line = line.encode().decode("latin-1")  # a character for each byte
        if len(line) < shortest or "\t" in line:
            raise data.error(
                number,
                f"the line is too short or has a tab, and {metadata.source.path.name} describes "
                f"{max(span.stop for span in spans)} characters in fixed columns. If the fields "
                "are separated, give it a <SEPARATOR>.",
            )
        first = first or (number, len(line))
        if len(line) != first[1] and len(line.rstrip(" ")) > max(
            first[1], *(s.stop for s in spans)
        ):
            raise data.error(
                number,
                f"the line is longer than line {first[0]}, so its columns may have shifted. Give "
                "all records one length.",
            )
        cut = [line[span] for span in spans]
        if wide:
            cut = [plain_text(field.encode("latin-1").decode(errors="replace")) for field in cut]
            if any("\ufffd" in field for field in cut):
                raise data.error(
                    number, "a field ends inside a letter. In UTF-8, columns are counted in bytes."
                )
        fields = [field.strip() for field in cut]
        for k in padded:
            fields[k] = cut[k].rstrip()
        yield number, fields


def _counts_bytes(data: TextFile, width: int) -> bool:
    """τ-ARGUS counts columns in bytes. A file whose records line up only in letters is read so."""
    if not data.encoding.startswith("utf-8"):
        return False
    plain, letters, sizes = set(), set(), set()
    for _, line in data.lines(verbatim=True):
        if line.isascii():
            plain.add(len(line))
        else:
            letters.add(len(plain_text(line)))
            sizes.add(len(line.encode()))
    if len(sizes | plain) > 1:
        return not (len(letters | plain) == 1 or (letters == {width} and len(plain) > 1))
    if letters == {width} and not plain:
        raise data.error(
            None,
            "the records fit the metadata in letters, and are longer in bytes, which τ-ARGUS "
            "counts. Save the file as Windows-1252 if its columns are letters; if they are bytes, "
            "describe the last column too.",
        )
    return True


def missing_codes(variable: Variable, skip: int) -> list[str]:
    """The codes for a missing value: the words that follow the first ``skip``."""
    return [word.strip() for word in variable.words[skip:] if word.strip()]


def _span(metadata: Metadata, variable: Variable) -> slice:
    start, width = map(whole, [*variable.words, "", ""][:2])
    if not start or not width:
        raise metadata.error(
            variable,
            "needs its first column, counted from 1, and its width. If the fields are separated, "
            "start the .rda file with a <SEPARATOR>.",
        )
    return slice(start - 1, start - 1 + width)
