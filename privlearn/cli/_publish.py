"""The command that makes a whole publication."""

from __future__ import annotations

from contextlib import ExitStack
from pathlib import Path
from typing import Any

import click

from privlearn.cli import _flags
from privlearn.cli._command import Command
from privlearn.cli._run import warn
from privlearn.cli._source import Source
from privlearn.exceptions import ParameterError

_OUTPUT = "Output"


@click.command(cls=Command, short_help="Make a workbook of many tables, protected together.")
@click.argument("recipe", type=_flags.FILE)
@click.argument("data", type=_flags.FILE)
@_flags.option(
    "-o",
    "--output",
    required=True,
    multiple=True,
    metavar="FILE",
    section=_OUTPUT,
    help="The release: a workbook (.xlsx), or tidy CSV (.csv). Repeatable.",
)
@_flags.option(
    "--save",
    metavar="FILE",
    section=_OUTPUT,
    help="Save this edition, for the next one's --previous. It is confidential.",
)
@_flags.option("-q", "--quiet", is_flag=True, section=_OUTPUT, help="No progress or summary.")
@_flags.option("--previous", metavar="FILE", help="The last edition, as --save wrote it.")
@_flags.any_file
@_flags.records
def publish(
    recipe: str,
    data: str,
    output: tuple[str, ...],
    save: str | None,
    quiet: bool,
    previous: str | None,
    **given: Any,
) -> None:
    """Make the tables in RECIPE from the records in DATA, and protect them together.

    \b
    Example:
      privlearn publish tables.toml people.csv -o first.xlsx --save first.edition
      privlearn publish tables.toml revised.csv -o second.xlsx --previous first.edition

    \b
    with tables.toml:
      [protector]
      policy = "cms"                 # or mechanism = "suppress", and its settings
      [table.towns]
      index = "town"
      columns = "diagnosis"
      figures."%" = { kind = "percentage", of = "row" }
      [table.men]
      index = "town"
      where = { sex = "M" }
    """
    from privlearn._core.files import atomic_path
    from privlearn.cli._publication_recipe import PublicationRecipe
    from privlearn.io._paths import check_outputs, require_excel
    from privlearn.tables._publishing.editions import read_edition

    plan = PublicationRecipe(Path(recipe))
    kinds = [Path(path).suffix.lower() for path in output]
    if set(kinds) - {".xlsx", ".csv"} or Path(save or "").suffix.lower() in (".xlsx", ".csv"):
        raise ParameterError(
            "A release's name ends in .xlsx or .csv, and that of a saved edition, which is "
            "confidential, does not."
        )
    if ".xlsx" in kinds:
        require_excel()
    past = None if previous is None else read_edition(previous)
    written = [*output, *filter(None, [save])]
    check_outputs(written, [data, *plan.files, *filter(None, [previous])])
    given = given | {key: value for key, value in plan.input.items() if given.get(key) is None}
    given["types"] = plan.input.get("types", {}) | (given["types"] or {}) or None
    earlier = dict.fromkeys(past.columns if past else (), ("code", "an earlier edition"))
    records = _records(Source(data, given, quiet=quiet), earlier | plan.columns, recipe)
    if quiet and hasattr(plan.publication.protector, "progress"):
        plan.publication.protector.set_params(progress=False)
    result = plan.publication.protect(records, past)
    writers = [result.to_excel if kind == ".xlsx" else result.to_csv for kind in kinds]
    with ExitStack() as stack:  # every file is written, or none
        for path, write in zip(written, [*writers, result.save], strict=False):
            write(stack.enter_context(atomic_path(path)))
    if not result.audit.safe:
        warn(" ".join(["The policy is followed, but it is no guarantee.", *result.audit.problems]))
    if not quiet:
        notes = [f"Wrote {path}." for path in output]
        notes.append(
            f"Wrote {save}, which is confidential."
            if save
            else "This edition was not saved, so no revision can be protected against it."
        )
        click.echo("\n".join(notes), err=True)
        Source(data, {}).summarize(result.summary())


def _records(source: Source, columns: dict[str, tuple[str, str]], recipe: str) -> Any:
    from privlearn._core.validation import listing, suggestion

    try:
        file = source.records(list(columns), {name: kind for name, (kind, _) in columns.items()})
        known = [*file.columns, *file.omitted]
    except ParameterError:
        known = source.records(None, {}).columns
        if set(columns) <= set(known):
            raise
    for name, (_, place) in columns.items():
        if name not in known:
            raise ParameterError(
                f"{recipe}, {place}: {source.path} has no column {name!r}."
                f"{suggestion(name, known)} Its columns are {listing(known)}."
            )
    return file
