"""How every command shows its help, its warnings and its errors."""

from __future__ import annotations

import os
import signal
import threading
import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click

from privlearn import exceptions
from privlearn.cli._wording import Wording

UNSAFE, USAGE, BAD_DATA, UNPROTECTABLE, OVER_BUDGET, FAULT, INTERRUPTED = 1, 2, 3, 4, 5, 6, 130
DEBUG = "PRIVLEARN_DEBUG"

_CODES: tuple[tuple[type[Exception], int], ...] = (
    (exceptions.ParameterError, USAGE),
    (exceptions.DataError, BAD_DATA),
    (exceptions.InfeasibleError, UNPROTECTABLE),
    (exceptions.TimeLimitError, UNPROTECTABLE),
    (exceptions.BudgetExceededError, OVER_BUDGET),
)


class Option(click.Option):
    """An option that stands under a heading in the help."""

    def __init__(self, *names: Any, section: str = "Options", **settings: Any) -> None:
        super().__init__(*names, **settings)
        self.section = section


class Command(click.Command):
    """A command that ends in an exit code and one message, never in a traceback."""

    def format_options(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        sections: dict[str, list[tuple[str, str]]] = {}
        for parameter in self.get_params(ctx):
            if isinstance(parameter, click.Option) and (record := parameter.get_help_record(ctx)):
                sections.setdefault(getattr(parameter, "section", "Options"), []).append(record)
        for title, records in sections.items():
            with formatter.section(title):
                formatter.write_dl(records)

    def invoke(self, ctx: click.Context) -> Any:
        if os.environ.get(DEBUG):
            return super().invoke(ctx)
        try:
            with _stopping_cleanly(), _own_warnings(wording(ctx)):
                return super().invoke(ctx)
        except (click.ClickException, click.exceptions.Exit, BrokenPipeError):
            raise
        except (Exception, KeyboardInterrupt) as error:
            message, code = _explain(error)
        click.echo(f"Error: {wording(ctx)(message)}", err=True)
        raise click.exceptions.Exit(code)


def wording(ctx: click.Context) -> Wording:
    """What turns the library's messages into those of the running command."""
    options = [option for option in ctx.command.params if isinstance(option, click.Option)]
    flags = {option.name: option.opts[-1] for option in options if option.name}
    if "cell" in flags:
        flags["sensitive"] = flags.pop("cell")
    paths = [text for text in ctx.params.values() if isinstance(text, str) and Path(text).suffix]
    return Wording(flags, paths, recipe="recipe" in ctx.params)


def _explain(error: BaseException) -> tuple[str, int]:
    if isinstance(error, exceptions.PrivlearnError):
        return str(error), next((code for kind, code in _CODES if isinstance(error, kind)), FAULT)
    if isinstance(error, KeyboardInterrupt):
        return "Interrupted. Nothing was written.", INTERRUPTED
    if isinstance(error, MemoryError):
        return "Out of memory. For records, try a smaller chunk_rows=.", BAD_DATA
    if isinstance(error, OSError) and error.errno:
        where = f"{os.fsdecode(error.filename)}: " if error.filename else ""
        return f"{where}{os.strerror(error.errno)}.", BAD_DATA
    return (
        f"An unexpected {type(error).__name__} stopped the run, and nothing was written. Its text "
        f"may hold confidential values: set {DEBUG}=1 to see it.",
        FAULT,
    )


@contextmanager
def _own_warnings(reword: Callable[[str], str]) -> Iterator[None]:
    """Show each of privlearn's warnings once. Those of other libraries may quote values."""
    seen = set()

    def show(message: Warning | str, category: type[Warning], *where: Any, **more: Any) -> None:
        own = any(kind.__module__.split(".")[0] == "privlearn" for kind in category.__mro__)
        if own and str(message) not in seen:
            seen.add(str(message))
            click.echo(f"Warning: {reword(str(message))}", err=True)

    with warnings.catch_warnings():
        warnings.simplefilter("always")
        warnings.showwarning = show  # type: ignore[assignment]
        yield


@contextmanager
def _stopping_cleanly() -> Iterator[None]:
    """Treat a request to terminate like Ctrl-C, so that unfinished files are removed."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    before = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, before)
