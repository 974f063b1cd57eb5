"""The notation in which tool formats are described.

`~` is optional whitespace, parentheses hold an optional part, and `$word` is filled in. A backslash makes a
parenthesis literal, as all else is.
"""

import re
from functools import cache
from itertools import product
from typing import TypeAlias

GAP = "~"
Spelling: TypeAlias = tuple[str, ...]
"""Literal text, `GAP`s and `$word`s."""

_PARENTHESIS = re.compile(r"(?<!\\)[()]")
_MARKER = re.compile(r"\]<\]minimax\[>\[|｜DSML｜|<(?!/?｜DSML)[^<>$~\s]+>|\[[A-Z_]+\]")
_BLANK = re.compile(r"(~|\$(?:name|id|arguments|answer|members|key|type|value))")


@cache
def spellings(template: str) -> tuple[Spelling, ...]:
    """A template with and without each of its optional parts."""
    choices = [("", part) if at % 2 else (part,) for at, part in enumerate(_PARENTHESIS.split(template))]
    texts = ("".join(chosen).replace("\\(", "(").replace("\\)", ")") for chosen in product(*choices))
    return tuple(tuple(filter(None, _BLANK.split(text))) for text in texts)


def filled(template: str, **blanks: str) -> str:
    """One usual text of a template: without its optional parts, and with a space after `:` and `,`."""
    text = ""
    parts = spellings(template)[0]
    for part, following in zip(parts, (*parts[1:], ""), strict=False):
        if part != GAP:
            text += blanks[part[1:]] if part[0] == "$" else part
        elif text.endswith((":", ",")):
            text += " "
        elif text.endswith(">") or (text and following.startswith("<")):
            text += "\n"
    return text


def around(template: str, blank: str) -> tuple[str, str]:
    """What comes before and after the first place of a `$word`."""
    before, _, after = template.partition(blank)
    return before, after


@cache
def markers_in(*templates: str) -> tuple[str, ...]:
    """The whole tags in some templates, which a vocabulary may have as single tokens."""
    return tuple(dict.fromkeys(_MARKER.findall(" ".join(templates))))
