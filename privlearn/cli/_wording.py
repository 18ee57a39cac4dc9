"""The library's messages, in the words of the command line.

The library names Python's parameters and classes. Here they become options and commands, or the
settings and steps of a recipe. What the user wrote, such as labels and paths, stays as it is.
"""

from __future__ import annotations

import re
from collections.abc import Collection, Mapping
from dataclasses import dataclass

_MECHANISMS = {
    "AttributeEraser": "erase",
    "CellKeyPerturber": "cell-key",
    "CellPerturber": "perturb",
    "CellSuppressor": "suppress",
    "ControlledRounder": "round",
    "FrameMechanism": "frame",
    "GaussianMechanism": "gaussian",
    "GroupAggregator": "aggregate",
    "LaplaceMechanism": "laplace",
    "RandomizedResponse": "randomized-response",
    "Synthesizer": "synthesize",
    "TVPrivatizer": "tv",
    "Tabulator": "tabulate",
    "ThresholdRounder": "threshold",
}
_RULES = {
    "Dominance": "dominance",
    "GroupDisclosure": "group",
    "HiddenSums": "hidden_sums",
    "MinFrequency": "min_frequency",
    "PPercent": "p_percent",
    "ZeroRule": "zero",
}
# Advice that has another form here, or none. What comes out is translated like any other text.
_PHRASES = (
    (r"Table\.from_frame\(crosstab, signed=True\), (Tabulator\(signed=True\)), [^.]*", r"\1"),
    (r"Use \.fillna\(0\)", 'Give empty_cells="zero"'),
    (r"Convert it with pd\.to_numeric", "Correct it, or choose another column"),
    (r", as in pd\.crosstab\([^)]*\)", ""),
    (r" If attackers know one, set it with Table\.with_bounds\.", ""),
    (r" ?To set the cost of single cells, use Table\.with_cells\.", ""),
    (r", or pass fit\(X, sensitive_features=\.\.\.\)", ""),
    (r"requires y to be passed, .*", "needs the column to predict. Name it with target=."),
    (r"result\.to_frame\(\) lists them all", "The report lists them"),
    (r"Give them to Tabulator or Table\.from_frame instead", "Leave them out"),
    (r"\b([Aa]) Table\b", r"\1 table"),
    (r"\b([Tt]he) frame\b", r"\1 table"),
    (r"ledger must be a Ledger .*", "ledger must be the path of a ledger."),
    (r"Ledger\(path, epsilon\)", "privlearn ledger FILE --epsilon NUMBER"),
    (r"use Ledger\.open\(path\), or another", "leave out the budget, or use another"),
    (r"Declare them \(None for a missing value, NaN\)", "Declare them (nan for a missing value)"),
    (r", with None for (a )?missing", r", with (missing) for \1missing"),
    (r", or None to choose", ", or leave it out to choose"),
    (r" For counts, pass clip=\(0, None\)\.", ""),
    (r"put a Tabulator first", "tabulate them"),
    (r"\bmargins=False", "margins_name=False"),
)
_QUOTED = r"""(?<!\w)'[^'\n]*'(?!\w)|"[^"\n]*\""""
_NESTED = r"\((?:[^()]|\([^()]*\))*\)"
_VALUE = rf"\{{[^{{}}]*\}}|\[[^\]]*\]|{_NESTED}|{_QUOTED}|\.\.\.|[\w-]+(?:\.\d+)?(?:e-?\d+)?"
_SETTING = rf"(?<![\w-])(?P<name>[a-z][a-z_]*)=(?P<value>{_VALUE})?"
_CLASS = rf"(?P<article>\b[Aa] )?\b(?P<cls>{'|'.join(_MECHANISMS | _RULES)})\b(?P<call>{_NESTED})?"
_NAME = r"(?<![\w/\\.-])(?P<bare>[a-z]+(?:_[a-z]+)+|hierarchies(?= (?:names|applies)))(?![\w/\\])"
_CONSTANT = r"\b(?P<constant>True|False|None(?! of))\b"
_OFF = {
    "uses_sensitive": "--no-uses-sensitive",
    "margins_name": "--no-totals",
    "zero_restricted": "--no-zero-restricted",
}


@dataclass(frozen=True)
class Wording:
    """``flags`` maps parameters to a command's options, and ``given`` holds the user's paths.

    With ``recipe``, the user has written the steps, so their settings keep their names.
    """

    flags: Mapping[str, str]
    given: Collection[str] = ()
    recipe: bool = False

    def __call__(self, message: str) -> str:
        for pattern, replacement in _PHRASES:
            if not (self.recipe and "margins_name" in replacement):
                message = re.sub(pattern, replacement, message)
        if "index" in self.flags:
            message = re.sub("tabulate them", "tabulate them with --rows and --cols", message)
        kept = [*map(re.escape, sorted(self.given, key=len, reverse=True)), _QUOTED]
        return re.sub(
            "|".join([*kept, _CLASS, _SETTING, _NAME, _CONSTANT]), self._translated, message
        )

    def _translated(self, found: re.Match[str]) -> str:
        if found["cls"] in _RULES:
            return (found["article"] or "") + self._rule(found["cls"], (found["call"] or "")[1:-1])
        if found["cls"]:
            return self._mechanism(found["cls"], found["call"] or "")
        if found["name"]:
            return self._setting(found["name"], found["value"] or "")
        if found["constant"] == "None":
            return "nan" if self.recipe else "nan in a recipe"
        if found["constant"]:
            return found[0].lower()
        return self.flags.get(found["bare"], found[0])

    def _rule(self, cls: str, arguments: str) -> str:
        name = _RULES[cls]
        if name not in self.flags or not arguments:
            detail = f" ({arguments.replace('=True', '').replace('=', ' ')})" if arguments else ""
            return f"the {name.replace('_', '-')} rule{detail}"
        numbers = re.findall(r"(?:^|, )([\d.]+)", arguments)
        others = [self._setting(*found) for found in re.findall(_SETTING, arguments)]
        return " ".join(filter(None, [self.flags[name], ":".join(numbers), *others]))

    def _mechanism(self, cls: str, call: str) -> str:
        name = _MECHANISMS[cls]
        if self.recipe:
            subject = f'a "{name}" step'
        elif name == "tabulate" and "index" in self.flags:
            subject = "--rows"
        elif name in ("tabulate", "randomized-response"):
            settings = [_in_toml(*found) for found in re.findall(_SETTING, call)]
            return " with ".join([f'a "{name}" step in a recipe', *settings])
        else:
            subject = f"privlearn {name}"
        return " and ".join([subject, *(self._setting(*s) for s in re.findall(_SETTING, call))])

    def _setting(self, name: str, value: str) -> str:
        flag = self.flags.get(name)
        if flag is None:
            return _in_toml(name, value) + ("" if self.recipe else " in a recipe")
        if value == "False" and name in _OFF:
            return _OFF[name]
        if value in ("False", "None") or (name, value) == ("zero_restricted", '"auto"'):
            return f"no {flag}"
        return f"{flag} {_as_argument(value)}".rstrip()


def _as_argument(value: str) -> str:
    """A Python value as it is typed after an option."""
    if value == "True" or "..." in value:
        return ""
    if value.startswith("{"):
        return _typed("=".join(map(_unquoted, re.findall(_VALUE, value[1:-1])[:2])))
    return _typed(_unquoted(value))


def _unquoted(value: str) -> str:
    if value.startswith(("(", "[")):
        items = re.findall(_VALUE, value[1:-1])
        return (":" if value[0] == "(" else ",").join(map(_unquoted, items))
    return value[1:-1] if value.startswith(("'", '"')) else value


def _typed(text: str) -> str:
    return text if re.fullmatch(r"(?![.,]$)[\w%/=:,.-]*", text) else f'"{text}"'


def _in_toml(name: str, value: str) -> str:
    swaps = {"True": "true", "False": "false", "None": "nan", "(": "[", ")": "]", ":": " ="}
    tokens = rf"{_QUOTED}|\b(?:True|False|None)\b|[():]"
    value = re.sub(tokens, lambda found: swaps.get(found[0], found[0]), value)
    return f"{name} = {value}" if value and "..." not in value else f"`{name}`"
