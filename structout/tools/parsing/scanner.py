"""Reads text that arrives in pieces. Each step is a generator, which yields when it cannot decide without more."""

import re
from collections.abc import Callable, Generator
from functools import cache
from typing import TYPE_CHECKING, TypeAlias, TypeVar

from structout.errors import StructoutError
from structout.tools.formats.notation import GAP, spellings

if TYPE_CHECKING:
    from regex import Match, Pattern

_T = TypeVar("_T")
Step: TypeAlias = Generator[None, None, _T]
Patterns: TypeAlias = tuple["Pattern[str]", ...]
Emit: TypeAlias = Callable[[str], object]

_BLANKS = re.compile(r"[ \t\r\n]*")
_GAP = r"[ \t\r\n]{0,256}+"  # An undecided match is tried again from its start, so it must be short.
_IN_A_STRING = re.compile(r'(?:[^"\\]++|\\.)*+', re.DOTALL)
_BETWEEN_BRACKETS = re.compile(rf'(?:[^"{{}}\[\]]++|"{_IN_A_STRING.pattern}")*+', re.DOTALL)


@cache
def compiled(pattern: str) -> "Pattern[str]":
    import regex  # Unlike `re`, it can tell that a text ends inside what may become a match.

    return regex.compile(pattern)


@cache
def patterns(template: str, **blanks: str) -> Patterns:
    """One for each spelling that is not blank, without the whitespace around it. `blanks` are regexes for `$word`s."""
    found = []
    for spelling in spellings(template):
        parts = list(spelling)
        while parts and not parts[0].strip(GAP + " \n"):
            del parts[0]
        while parts and parts[-1] == GAP:
            del parts[-1]
        if parts:
            parts[0], pieces = parts[0].lstrip(), []
            for at, part in enumerate(parts):
                if (word := part[1:]) in blanks and part[0] == "$":
                    pieces.append(f"(?P={word})" if part in parts[:at] else f"(?P<{word}>{blanks[word]})")
                else:
                    pieces.append(_GAP if part == GAP else re.escape(part))
            found.append(compiled("".join(pieces)))
    return tuple(dict.fromkeys(found))


@cache
def any_of(options: Patterns) -> "Pattern[str]":
    return compiled("|".join(option.pattern for option in options) or "(?!)")


def malformed() -> StructoutError:
    return StructoutError("the text is not a finished output for these tools; was it cut off, or a marker left out?")


class Scanner:
    """It keeps only the text that no step has taken."""

    def __init__(self, text: str = "", *, has_ended: bool = False) -> None:
        self._text = text
        self._at = 0
        self.has_ended = has_ended

    def add(self, text: str) -> None:
        self._text, self._at = self._text[self._at :] + text, 0

    def peek(self) -> Step[str]:
        """The next character; "" at the end."""
        while self._at == len(self._text) and not self.has_ended:
            yield
        return self._text[self._at : self._at + 1]

    def take(self, count: int) -> str:
        self._at += count
        return self._text[self._at - count : self._at]

    def skip_blanks(self) -> Step[str]:
        """Gives the next character."""
        return self.span(_BLANKS, lambda _: None)

    def span(self, run: re.Pattern[str], emit: Emit, stops: str | None = None) -> Step[str]:
        """Hand over what `run` matches, up to one of `stops` or else any other character. Gives that; "" at the end."""
        while True:
            if (match := run.match(self._text, self._at)) and match.end() > self._at:
                self._at = match.end()
                emit(match[0])
            char = self._text[self._at : self._at + 1]
            if self.has_ended or (char and (stops is None or char in stops)):
                return char
            yield

    def match(self, options: Patterns, *, take: bool = True) -> Step["Match[str] | None"]:
        """The longest match that starts here; of two, the later, which has more of the optional parts."""
        while True:
            longest = None
            for option in options:
                if match := option.match(self._text, self._at, partial=not self.has_ended):
                    if match.partial:
                        break
                    longest = longest if longest and longest.end() > match.end() else match
            else:
                if longest and take:
                    self._at = longest.end()
                return longest
            yield

    def expect(self, options: Patterns) -> Step["Match[str] | None"]:
        """Blanks and then one of the options, if there are any."""
        if not options:
            return None
        yield from self.skip_blanks()
        if not (match := (yield from self.match(options))):
            raise malformed()
        return match

    def until(self, pattern: "Pattern[str]", emit: Emit) -> Step["Match[str] | None"]:
        """Hand over the text up to the first match, which is not taken, or to the end."""
        while True:
            match = pattern.search(self._text, self._at, partial=not self.has_ended)
            if (stop := match.start() if match else len(self._text)) > self._at:
                emit(self.take(stop - self._at))
            if self.has_ended or (match and not match.partial):
                return match
            yield

    def through(self, pattern: "Pattern[str]", emit: Emit) -> Step[None]:
        """Hand over the text up to a match that must come, and take that."""
        if not (match := (yield from self.until(pattern, emit))):
            raise malformed()
        self._at = match.end()

    def json(self, emit: Emit) -> Step[None]:
        """Hand over one object, array or string, of which only the quotes and brackets are looked at."""
        depth = 0
        while char := (yield from self.span(_BETWEEN_BRACKETS, emit) if depth else self.peek()):
            emit(self.take(1))
            if char != '"':
                depth += 1 if char in "{[" else -1
            elif (yield from self.span(_IN_A_STRING, emit, '"')) == '"':
                emit(self.take(1))
            else:
                break
            if not depth:
                return
        raise malformed()
