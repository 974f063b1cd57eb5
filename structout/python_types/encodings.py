"""Regexes for base64 that decodes, to bytes or to UTF-8."""

from functools import cache
from itertools import groupby, product
from string import ascii_lowercase, ascii_uppercase, digits
from typing import Any

from structout.python_types.keywords import Schema, also, whole
from structout.python_types.ranges import any_of

STANDARD, URL_SAFE = (ascii_uppercase + ascii_lowercase + digits + last for last in ("+/", "-_"))

_MORE = "10......"
# The bits of each character in UTF-8, with no overlong form and no surrogate. A dot is any bit.
_UTF8 = [
    "0.......",
    *(f"110{lead}{_MORE}" for lead in ("1....", "01...", "001..", "0001.")),
    *(f"1110{lead}{_MORE}" for lead in ("0000101.....", "1101100.....")),
    *(f"1110{lead}{_MORE * 2}" for lead in ("0001", "001.", "01..", "10..", "1100", "111.")),
    *(f"11110{lead}{_MORE * 2}" for lead in ("0001001....", "000101.....", "1001000....")),
    *(f"11110{lead}{_MORE * 3}" for lead in ("001", "01.")),
]


def base64_schema(alphabet: str, *, is_text: bool, low: int = 0, high: int | None = None) -> Schema:
    """From `low` to `high` bytes, padded."""
    char = _sextet("......", alphabet)
    endings = "", f"{_sextet('..0000', alphabet)}==", f"{_sextet('....00', alphabet)}="
    any_bytes = f"({char}{{4}})*({char}{endings[1]}|{char}{{2}}{endings[2]})?"
    schema = whole(_utf8(alphabet, endings) if is_text else any_bytes)
    # Four characters hold three bytes, less one for each = among them.
    if low:
        full = -(-low // 3) * 4
        padded: dict[str, Any] = {"minLength": full, "pattern": ("[^=]$", "", "[^=]=?$")[low % 3]}
        schema = also(schema, {"anyOf": [padded, {"minLength": full + 4}]})
    if high is not None:
        padded = {"maxLength": -(-high // 3) * 4, "pattern": ("", "==$", "=$")[high % 3]}
        schema = also(schema, {"anyOf": [padded, {"maxLength": high // 3 * 4}]})
    return schema


@cache
def _utf8(alphabet: str, endings: tuple[str, str, str]) -> str:
    """A character starts 0, 2 or 4 bits into a base64 digit. Those bits end the one before it, where any will do."""
    steps: dict[tuple[int, int], list[str]] = {(start, end): [] for start in range(3) for end in range(3)}
    for start, bits in product(range(3), _UTF8):
        shifted = ".." * start + bits
        sextets = (_sextet(shifted[at : at + 6], alphabet) for at in range(0, len(shifted) - 5, 6))
        steps[start, len(shifted) % 6 // 2].append("".join(sextets))
    paths = {pair: any_of(options) for pair, options in steps.items()}
    exits = list(endings)
    for gone in (2, 1):  # Solve the three states for the first.
        loop = paths[gone, gone] + "*"
        for start in range(gone):
            exits[start] = any_of([exits[start], paths[start, gone] + loop + exits[gone]])
            for end in range(gone):
                paths[start, end] = any_of([paths[start, end], paths[start, gone] + loop + paths[gone, end]])
    return f"{paths[0, 0]}*{exits[0]}"


def _sextet(bits: str, alphabet: str) -> str:
    """The class of the digits that have these bits."""
    codes = sorted(
        ord(char)
        for value, char in enumerate(alphabet)
        if all(wanted in (".", bit) for wanted, bit in zip(bits, f"{value:06b}", strict=True))
    )
    runs = ([chr(code) for _, code in run] for _, run in groupby(enumerate(codes), lambda pair: pair[1] - pair[0]))
    members = "".join("".join(run) if len(run) < 3 else f"{run[0]}~{run[-1]}" for run in runs)
    return "[" + members.replace("-", r"\-").replace("~", "-") + "]"
