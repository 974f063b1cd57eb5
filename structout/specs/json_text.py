"""JSON as people write it: with comments and trailing commas, and with mistakes that deserve a line number."""

import json
import re
from math import isfinite
from typing import Any

from structout.errors import GrammarError, too_deep

_STRING = r'"(?:[^"\\\n]++|\\.)*+"?'
_COMMENT = re.compile(rf"({_STRING})|//[^\n]*|/\*(?s:.*?(?:\*/|\Z))")
_TRAILING_COMMA = re.compile(rf"({_STRING}|[\[{{,:]\s*+,)|,(?=\s*+[\]}}])")
_TOKEN = re.compile(rf"({_STRING})(\s*:)?|[{{}}]|[-+.\w]+")
_HINTS = {
    "'": "JSON strings take double quotes",
    "“": "a typographic quote stands where JSON needs a straight one",
    "”": "a typographic quote stands where JSON needs a straight one",
    "\xa0": "a no-break space stands where JSON needs a plain one",
    "True": "JSON spells it true",
    "False": "JSON spells it false",
    "None": "JSON spells it null",
}


def parse_json(text: str) -> Any:
    text = text.lstrip("\ufeff")
    try:
        try:
            return _decode(text)
        except json.JSONDecodeError:
            text = _TRAILING_COMMA.sub(_blank, _COMMENT.sub(_blank, text))
            return _decode(text)
    except json.JSONDecodeError as error:
        hints = (hint for start, hint in _HINTS.items() if text.startswith(start, error.pos))
        cause = next(hints, error.msg[0].lower() + error.msg[1:].removesuffix(" at"))
        raise GrammarError(f"not valid JSON at line {error.lineno}, column {error.colno}: {cause}") from None
    except ValueError:
        raise _first_fault(text) from None
    except RecursionError:
        raise too_deep() from None


def _blank(match: re.Match[str]) -> str:
    """Spaces in place of what JSON lacks, so that lines and columns stay where they were."""
    return match[1] or re.sub(r"[^\n]", " ", match[0])


def _object(members: list[tuple[str, Any]]) -> dict[str, Any]:
    if len(result := dict(members)) < len(members):
        raise ValueError
    return result


def _finite(text: str) -> float:
    if not isfinite(number := float(text)):
        raise ValueError
    return number


_decode = json.JSONDecoder(object_pairs_hook=_object, parse_float=_finite, parse_constant=_finite).decode


def _first_fault(text: str) -> GrammarError:
    """Find what one of the decoder's hooks objected to; they are not told where they are."""
    open_objects: list[set[str]] = []
    for token in _TOKEN.finditer(text):
        cause = None
        if token[0] == "{":
            open_objects.append(set())
        elif token[0] == "}":
            open_objects.pop()
        elif token[2]:
            if (key := json.loads(token[1])) in open_objects[-1]:
                cause = f"the key {token[1]} is repeated; keep one"
            open_objects[-1].add(key)
        elif not token[1]:
            try:
                _decode(token[0])
            except ValueError:
                cause = f"{token[0][:20]} is not a finite number of a usable size"
        if cause:
            line = text.count("\n", 0, token.start()) + 1
            return GrammarError(f"not valid JSON at line {line}: {cause}")
    return GrammarError("not valid JSON")
