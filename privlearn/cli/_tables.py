"""The commands that protect tables."""

from __future__ import annotations

from typing import Any

import click

from privlearn.cli import _flags, _table_flags
from privlearn.cli._command import Command
from privlearn.cli._flags import COUNT, FILE, POSITIVE, option, stated
from privlearn.cli._run import Run

_protecting = _flags.together(
    option(
        "--cost",
        type=click.Choice(["value", "count", "log"]),
        help="What the loss in a cell is weighted by.",
    ),
    option(
        "--time-limit",
        type=POSITIVE,
        metavar="SECONDS",
        help="Then take the best safe release so far.  [default: 60]",
    ),
    _table_flags.table,
    _flags.outputs,
    _table_flags.reading,
)
_policy = _flags.together(
    option("--policy", metavar="NAME", help="cms, nhs, opensafely, hesa or a plugin's."),
    option(
        "--secondary",
        is_flag=True,
        default=None,
        help="With --policy, hide further cells until no small one can be narrowed.",
    ),
)
_base = option("--base", type=POSITIVE, metavar="NUMBER", help="[default: 5]")


@click.command(cls=Command, short_help="Hide a table's sensitive cells, and enough others.")
@click.argument("table", type=FILE)
@option(
    "--method",
    type=click.Choice(["complete", "partial"]),
    help="Hide cells, or publish intervals for them.  [default: complete]",
)
@option("--marker", metavar="TEXT", help="The text of a hidden cell.  [default: empty]")
@option(
    "--secondary-marker",
    metavar="TEXT",
    help="With a --marker such as '<5', the text of the hidden cells of which that is not true.",
)
@option(
    "--key-file",
    metavar="FILE",
    help="A file with a secret key that varies the costs, against a reader who reruns the method.",
)
@_policy
@_protecting
def suppress(table: str, **given: Any) -> None:
    """Hide the sensitive cells of TABLE, and the cheapest set of others that keeps them hidden.

    TABLE is a crosstab, a JJ file, or records with --rows. With no rule, counts of 1 to 4 are
    sensitive, and sums of --values get --p-percent 10 as well. The release is audited first.

    \b
    Examples:
      privlearn suppress table.csv -o out.xlsx
      privlearn suppress table.csv --policy nhs -o out.csv
      privlearn suppress people.csv --rows region --cols sex -o out.csv
    """
    _protect("suppress", table, given)


@click.command("round", cls=Command, short_help="Round a table so that it still adds up.")
@click.argument("table", type=FILE)
@_base
@option("--unbiased", is_flag=True, default=None, help="Round at random, true on average.")
@option("--max-step", type=COUNT, metavar="N", help="The most bases to move.  [default: 1]")
@option(
    "--zero-restricted/--no-zero-restricted",
    default=None,
    help="Keep multiples of the base as they are.  [default: where possible]",
)
@_flags.seed
@_policy
@_protecting
def round_command(table: str, **given: Any) -> None:
    """Round every cell and total of TABLE to a multiple of the base, so that it still adds up.

    TABLE is a crosstab, a JJ file, or records with --rows. No cell is sensitive unless a rule or
    the JJ file says so.

    \b
    Example:
      privlearn round table.csv --base 5 -o out.csv
    """
    if given["random_state"] is not None and not given["unbiased"]:
        given["random_state"] = None  # the closest rounding draws nothing
    _protect("round", table, given)


@click.command(cls=Command, short_help="Move a table's cells, each by at most one base.")
@click.argument("table", type=FILE)
@_base
@_protecting
def perturb(table: str, **given: Any) -> None:
    """Move every cell of TABLE towards a multiple of the base, as far as the sums allow.

    TABLE is a crosstab, a JJ file, or records with --rows. This works on many tables that have no
    rounding. No cell is sensitive unless a rule or the JJ file says so.

    \b
    Example:
      privlearn perturb table.csv --base 5 --min-frequency 3 -o out.csv
    """
    _protect("perturb", table, given)


def _protect(name: str, path: str, given: dict[str, Any]) -> None:
    from privlearn import make_mechanism
    from privlearn.tables import make_policy

    policy = given.pop("policy", None)
    if policy is None and given.get("secondary"):
        raise click.UsageError("--secondary goes with --policy.")
    run = Run(path, given, [*_table_flags.files(given), given.get("key_file")])
    data, steps = _table_flags.read(run.source, given)
    make = make_mechanism if policy is None else make_policy
    run.release([*steps, make(policy or name, **stated(given))], data)
