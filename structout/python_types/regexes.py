"""Translates a regex from the dialect of pydantic's engine, Rust's or Python's, to that of JSON Schema.

The dialects differ most in what one character matches: `\\w`, `\\d`, `[a-z&&[^aeiou]]`, and each version of
Unicode changes that. So the engine itself is asked for the characters of each such atom, and they are written out.
"""

import re
from functools import cache, lru_cache

import numpy as np
from pydantic_core import SchemaValidator, core_schema

_FLAGS = {"i": re.I, "m": re.M, "s": re.S, "x": re.X, "a": re.A}
_IGNORED = re.compile(r"(?:\s|#[^\n]*)+")
_GROUP = re.compile(
    r"\(\?(?:#[^)]*\)|(?P<on>[a-zA-Z]*)(?:-(?P<off>[a-zA-Z]*))?(?P<end>[:)])|P?<[^=!][^>]*>|<?[=!]|)|\("
)
_COUNT = re.compile(r"[*+?|]|\{\d*,?\d*\}")
_SPACED_COUNT = re.compile(r"[*+?|]|\{[\d,\s]*\}")
_ESCAPE = re.compile(
    r"\\(?:[pPxuUN]\{[^}]*\}|[pP].|x..|u.{4}|U.{8}|0[0-7]{0,2}|[0-7]{3}|b\{[a-z-]+\}|[1-9]\d?|.)", re.DOTALL
)
_POSIX = re.compile(r"\[:\^?[a-z]+:\]")
# These mean the same in every dialect.
_PLAIN_CHAR = re.compile(r"[^.]|\\[ -/:-@\[-`{-~nrt]")
_PLAIN_CLASS = re.compile(r"\[\^?+(?:(?!&&|--|~~)[^\\\[\]]|\\[!-/:-@\[-`{-~nrt])+\]")
_BLOCK = 1 << 12


def translated(pattern: str | re.Pattern[str], engine: str | None = None) -> str:
    """`engine` is pydantic's `regex_engine`. A compiled pattern is always Python's."""
    if isinstance(pattern, re.Pattern):
        flags = {letter for letter, flag in _FLAGS.items() if pattern.flags & flag}
        return _Translator(pattern.pattern, flags, is_python=True).translate()
    return _Translator(pattern, set(), is_python=engine == "python-re").translate()


class _Translator:
    """The engine has compiled the pattern, so it is sound. What no grammar can do is passed on, to be refused."""

    def __init__(self, pattern: str, flags: set[str], *, is_python: bool) -> None:
        self._pattern = pattern
        self._is_python = is_python
        self._flags = flags | {"u"}
        self._groups: list[tuple[set[str], str]] = []
        """For each open group, the flags outside it and how it opened."""
        self._at = 0

    def translate(self) -> str:
        parts = []
        while self._at < len(self._pattern):
            parts.append(self._next())
        return "".join(parts)

    def _next(self) -> str:
        if "x" in self._flags and self._take(_IGNORED):
            return ""
        if opening := self._take(_GROUP):
            return self._open(opening)
        if count := self._take(_COUNT if self._is_python else _SPACED_COUNT):
            return "".join(count[0].split())
        if escape := self._take(_ESCAPE):
            return self._escape(escape[0])
        start, char = self._at, self._pattern[self._at]
        self._at += 1
        if char == ")":
            self._flags = self._groups.pop()[0]
            return char
        if char in "^$":
            return self._anchor(char)
        if char == "." and "R" not in self._flags:
            return r"[\s\S]" if "s" in self._flags else r"[^\n]"
        if char == "[":
            self._skip_class()
        return self._atom(self._pattern[start : self._at])

    def _take(self, token: re.Pattern[str]) -> re.Match[str] | None:
        if found := token.match(self._pattern, self._at):
            self._at = found.end()
        return found

    def _open(self, opening: re.Match[str]) -> str:
        text = opening[0]
        if not text.endswith(")"):
            self._groups.append((self._flags, text))
        if opening["end"]:
            self._flags = (self._flags | set(opening["on"])) - set(opening["off"] or "")
        return "" if text.endswith(")") else "(?:" if opening["end"] or text.endswith(">") else text

    def _anchor(self, char: str) -> str:
        if "m" in self._flags:
            return r"(?<![^\n])" if char == "^" else r"(?![^\n])"
        # Python's $ also holds before a last newline. Nobody means to allow one, but a negation must rule it out.
        is_negated = any(opening.endswith("!") for _, opening in self._groups)
        return r"(?=\n?$)" if char == "$" and self._is_python and is_negated else char

    def _escape(self, text: str) -> str:
        letter = text[1]
        if letter in "AZz":
            return "^" if letter == "A" else "$"
        if letter in "123456789" and len(text) < 4:  # a backreference
            return text
        if letter not in ("bB" if self._is_python else "bB<>"):
            return self._atom(text)
        word = self._atom(r"\w")
        after, before, not_after, not_before = (f"(?{sign}{word})" for sign in ("<=", "=", "<!", "!"))
        start, end = not_after + before, after + not_before
        boundaries = {"b": f"{start}|{end}", "B": f"{after}{before}|{not_after}{not_before}", "<": start, ">": end}
        boundaries |= {"b{start}": start, "b{end}": end, "b{start-half}": not_after, "b{end-half}": not_before}
        return f"(?:{boundaries[text[1:]]})" if text[1:] in boundaries else text

    def _skip_class(self) -> None:
        """Go past the class that has just opened. Rust nests them."""
        self._at += self._pattern.startswith("^", self._at)
        self._at += self._pattern.startswith("]", self._at)
        while self._pattern[self._at] != "]":
            if not (self._take(_ESCAPE) or (not self._is_python and self._take(_POSIX))):
                self._at += 1
                if self._pattern[self._at - 1] == "[" and not self._is_python:
                    self._skip_class()
        self._at += 1

    def _atom(self, text: str) -> str:
        """What matches one character."""
        flags = self._flags
        is_plain = _PLAIN_CHAR.fullmatch(text) or ("x" not in flags and _PLAIN_CLASS.fullmatch(text))
        if is_plain and "i" not in flags:
            return text
        if is_plain and text.isascii() and not text.startswith("[^"):
            return f"(?{'ai' if 'a' in flags or 'u' not in flags else 'i'}:{text})"
        on = "".join(sorted(flags & set("aix" if self._is_python else "isxuR")))
        return _characters(f"(?{on}{'' if 'u' in flags else '-u'}:{text})", self._is_python)


@lru_cache(256)
def _characters(atom: str, is_python: bool) -> str:
    """A class of all that `atom` matches."""
    text = _every_character()
    runs = [run.span() for run in re.finditer(f"{atom}+", text)] if is_python else _runs_in_rust(atom, text)
    ranges = (_member(text[start]) + (f"-{_member(text[end - 1])}" if end - start > 1 else "") for start, end in runs)
    return f"[{''.join(ranges)}]" if runs else r"[^\s\S]"


def _runs_in_rust(atom: str, text: str) -> list[tuple[int, int]]:
    """Pydantic only tells whether a text matches, so halve the text until each part is all in or all out."""
    has_some, has_only = (
        SchemaValidator(core_schema.str_schema(pattern=pattern)).isinstance_python for pattern in (atom, f"^{atom}*$")
    )

    runs: list[tuple[int, int]] = []

    def search(start: int, end: int) -> None:
        if has_only(part := text[start:end]):
            runs.append((runs.pop()[0] if runs and runs[-1][1] == start else start, end))
        elif end - start > 1 and has_some(part):
            search(start, middle := (start + end) // 2)
            search(middle, end)

    for block in range(0, len(text), _BLOCK):
        search(block, min(block + _BLOCK, len(text)))
    return runs


@cache
def _every_character() -> str:
    """All but the surrogates, which Rust refuses."""
    points = np.arange(0x110000, dtype="<u4")
    return str(points[:0xD800].data, "utf-32-le") + str(points[0xE000:].data, "utf-32-le")


def _member(char: str) -> str:
    return char if char.isalnum() or char > "\xa0" else f"\\x{ord(char):02x}"
