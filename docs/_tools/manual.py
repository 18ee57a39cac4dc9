"""Runs the examples of a Markdown page, and checks or refreshes what the page shows of them.

    python docs/_tools/manual.py docs/tv.md README.md

rewrites those pages' outputs and redraws their pictures. CONTRIBUTING.md says how to write a page.
"""

import contextlib
import io
import re
import shlex
import sys
import tempfile
import textwrap
from pathlib import Path

EXAMPLE = re.compile(
    r"^```console\n(?P<session>(?s:.*?))^```$"
    r"|^```python\n(?P<code>(?s:.*?))^```$"
    r"(?:\n\n```text\n(?P<output>(?s:.*?))^```$)?"
    r"(?:\n\n!\[[^\]]*\]\((?P<picture>[^)]+)\))?",
    re.MULTILINE,
)
COMMAND = re.compile(r"^\$ (?P<line>(?:.*\\\n)*.*)\n(?P<output>(?:(?!\$ ).*\n)*)", re.MULTILINE)
NUMBER = re.compile(r"(-?\d+(?:,\d{3})*(?:\.\d+)?(?:e[-+]\d+)?)")
PICTURES = Path(__file__).resolve().parents[1] / "pictures"
GAP = "..."
WIDTH = 96


def run(page, *, pictures=None, only_pictures=False):
    """Run a page in a scratch folder, and return (start, end, printed) for each output shown.

    ``pictures`` is the folder to draw into; without it nothing is saved.
    """
    import matplotlib
    import pandas as pd

    matplotlib.use("agg")
    from matplotlib import pyplot

    page = Path(page).resolve()
    text, namespace, outputs = page.read_text(encoding="utf-8"), {"__name__": "__main__"}, []
    examples = list(EXAMPLE.finditer(text))
    while only_pictures and examples and not examples[-1]["picture"]:
        examples.pop()
    with (
        tempfile.TemporaryDirectory(ignore_cleanup_errors=True) as scratch,
        contextlib.chdir(scratch),
        pd.option_context("display.width", WIDTH, "display.max_columns", 20),
    ):
        for example in examples:
            if example["session"]:
                for command in COMMAND.finditer(text, *example.span("session")):
                    outputs.append((*command.span("output"), _shell(command["line"])))
                continue
            # The padding makes an error give the line of the page.
            padding = "\n" * text.count("\n", 0, example.start("code"))
            with contextlib.redirect_stdout(io.StringIO()) as printed:
                exec(compile(padding + example["code"], str(page), "exec"), namespace)
            if example["output"] is not None:
                outputs.append((*example.span("output"), printed.getvalue()))
            if example["picture"]:
                assert pyplot.get_fignums(), f"Nothing is drawn for {example['picture']}."
                if pictures:
                    _save(pyplot.gcf(), pictures / Path(example["picture"]).name)
            pyplot.close("all")
    return outputs


def _shell(line):
    """Run ``privlearn ...``, ``cat FILE`` or ``head -N FILE`` in this process."""
    program, *arguments = shlex.split(line.replace("\\\n", " "), comments=True)
    if program in ("cat", "head"):
        lines = Path(arguments[-1]).read_text(encoding="utf-8-sig").splitlines(keepends=True)
        return "".join(lines[: -int(arguments[0])] if program == "head" else lines)
    from click.testing import CliRunner

    from privlearn.cli import main

    assert program == "privlearn", f"A console block cannot run {program}."
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert bool(result.exit_code) == ("# fails" in line), f"{line}\n{result.output}"
    return result.output


def _save(figure, path):
    from PIL import Image

    drawn = io.BytesIO()
    figure.savefig(drawn, format="png", dpi=110, bbox_inches="tight")
    path.parent.mkdir(exist_ok=True)
    small = Image.open(drawn).convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE)
    small.save(path, optimize=True)


def agrees(shown, printed):
    """Whether a page shows what was printed.

    Spacing is ignored, ``...`` stands for any words, and a number with decimals may be off by 3% or
    by one in its last place, as between versions of a library. Whole numbers must be equal.
    """
    actual, start = _tokens(printed), 0
    parts = [_tokens(part) for part in shown.split(GAP)]
    for index, part in enumerate(parts):
        last = len(actual) - len(part)
        places = range(start, last + 1)
        if index == 0:
            places = places[:1]
        if index == len(parts) - 1:
            places = [last] if last in places else []
        found = (at for at in places if all(map(_same, part, actual[at : at + len(part)])))
        if (at := next(found, None)) is None:
            return False
        start = at + len(part)
    return True


def _tokens(text):
    return [token for piece in NUMBER.split(text) for token in piece.split()]


def _same(shown, printed):
    if shown == printed:
        return True
    if not (NUMBER.fullmatch(shown) and NUMBER.fullmatch(printed) and "." in shown + printed):
        return False
    a, b = (float(number.replace(",", "")) for number in (shown, printed))
    place = 0 if "e" in shown or "." not in shown else 10.0 ** -len(shown.partition(".")[2])
    return abs(a - b) <= max(0.03 * abs(a), 1.01 * place)


def _tidy(printed):
    lines = []
    for line in printed.rstrip().splitlines():
        indent = line[: len(line) - len(line.lstrip(" -"))]
        lines += textwrap.wrap(
            line,
            WIDTH,
            subsequent_indent=" " * len(indent),
            break_on_hyphens=False,
            break_long_words=False,
        ) or [""]
    return "".join(f"{line}\n" for line in lines)


def refresh(page):
    """Rewrite the outputs of a page that no longer agree, and redraw its pictures."""
    text = page.read_text(encoding="utf-8")
    for start, end, printed in reversed(run(page, pictures=PICTURES)):
        if not agrees(text[start:end], printed):
            text = text[:start] + _tidy(printed) + text[end:]
    page.write_text(text, encoding="utf-8")


if __name__ == "__main__":
    for name in sys.argv[1:]:
        refresh(Path(name))
