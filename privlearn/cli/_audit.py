"""The command that checks a published table."""

from __future__ import annotations

from typing import Any

import click

from privlearn.cli import _flags, _table_flags
from privlearn.cli._command import UNSAFE, Command
from privlearn.cli._flags import FILE, option, stated, take
from privlearn.cli._source import Source


@click.command(cls=Command, short_help="Check whether a published table is safe.")
@click.argument("published", type=FILE)
@option("--original", type=FILE, help="The true table, or its records with --rows.")
@option(
    "--within",
    type=click.FloatRange(0),
    metavar="NUMBER",
    help="For a rounded or perturbed table, how far each figure may be from the truth.",
)
@option(
    "--marker", metavar="TEXT", help="The text of a hidden cell.  [default: any without digits]"
)
@option("--secondary-marker", metavar="TEXT", help="A second such text, if there are two.")
@option(
    "--omitted-totals",
    type=click.Choice(["public", "withheld"]),
    help="Whether totals that the table does not show are known.  [default: public]",
)
@_table_flags.table
@_flags.reports
@_table_flags.reading
@click.pass_context
def audit(ctx: click.Context, published: str, original: str | None, **given: Any) -> None:
    """Find what an attacker can learn from PUBLISHED, whoever made it. Exit with 1 if unsafe.

    With --original, each sensitive cell is checked against its protection levels. Without it, the
    hidden cells that can be worked out exactly are found, and with --min-frequency the small
    counts that are shown.

    \b
    Example:
      privlearn audit published.csv --original table.csv
    """
    from privlearn import tables
    from privlearn.io import RecordFile
    from privlearn.io._paths import check_outputs
    from privlearn.io._reports import check_report_path, report_drafts

    reports = take(given, "report", "public_report")
    truth, source = None, Source(original or published, given)
    check_outputs(reports.values(), [published, *source.paths, *_table_flags.files(given)])
    for path in reports.values():
        check_report_path(path)
    if original is None:
        if take(given, *_table_flags.TABULATOR):
            raise click.UsageError("--rows and its options describe --original. Give that too.")
        _table_flags.settle(given)
        release = source.table(given["roles"], published=True)
    else:
        truth, steps = _table_flags.read(source, given)
        for step in steps:
            chunked = isinstance(truth, RecordFile)
            truth = step.transform_chunks(truth) if chunked else step.transform(truth)
        release = source.release_of(published, _n_labels(truth), given["roles"])
    found = tables.audit(release, truth, **stated(given))
    if reports:
        with report_drafts(reports.get("report"), reports.get("public_report")) as save:
            save(found.report())
    click.echo(_verdict(found, original is not None, given["within"]))
    source.summarize(found.summary())
    if not found.safe:
        ctx.exit(UNSAFE)


def _n_labels(truth: Any) -> int:
    """A release has the row labels of its original."""
    frame = truth.to_frame() if hasattr(truth, "to_problem") else truth
    unlabelled = frame.index.names == [None] and frame.index.dtype.kind == "i"
    return 0 if unlabelled else frame.index.nlevels


def _verdict(found: Any, with_original: bool, within: float | None) -> str:
    if not found.safe:
        changed = not within and any("from the original" in problem for problem in found.problems)
        hint = ["If the table is rounded or perturbed, give its base as --within."] * changed
        return "\n".join(["UNSAFE", *found.problems, *hint])
    if with_original:
        return "SAFE\nEvery sensitive cell keeps its protection levels."
    unchecked = "are narrowed too far" if found.rules else "are shown, or are narrowed too far,"
    return (
        "SAFE\nNo hidden cell can be worked out exactly. "
        f"Without --original, cells that {unchecked} are not checked."
    )
