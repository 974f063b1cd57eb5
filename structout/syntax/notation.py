"""What the readers of GBNF and Lark have in common: tokens, counts, references to the model's tokens, and errors."""

import re
from typing import ClassVar

from structout.errors import GrammarError, LimitError
from structout.meter import current_meter
from structout.pattern.terms import NOTHING
from structout.syntax.expr import Expr, Special, Tokens
from structout.syntax.stops import end_at_stop_tokens, names_any
from structout.tokenizer import Tokenizer

COUNT = r"[*+?]|\{\s*(?:[0-9]+\s*(?:,\s*(?:[0-9]+\s*|-1\s*)?)?|,\s*[0-9]+\s*)\}"
HEX_ESCAPE = r"x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U[0-9a-fA-F]{8}"

_OPERATORS = {"*": (0, None), "+": (1, None), "?": (0, 1)}
_MAX_COUNT_DIGITS = 40
_IDS = re.compile(r"\s*([0-9]{1,10})\s*(?:-\s*([0-9]{1,10})\s*)?")


class Source:
    """A grammar's text, for errors that give their place in it."""

    def __init__(self, text: str) -> None:
        self.text = text
        self.start = 0

    def error(self, cause: str, offset: int | None = None, pointer: str | None = None) -> GrammarError:
        return GrammarError(f"{self.place(self.start if offset is None else offset)}: {cause}", pointer)

    def place(self, offset: int) -> str:
        line, line_break = self.text.count("\n", 0, offset), self.text.rfind("\n", 0, offset)
        return f"line {line + 1}, column {offset - line_break}"

    def code_point(self, escape: str, offset: int | None = None) -> str:
        """The character of a `HEX_ESCAPE`."""
        if (number := int(escape[1:], 16)) > 0x10FFFF:
            raise self.error(f"\\{escape} is past the end of Unicode", offset)
        return chr(number)

    def scalars(self, text: str, offset: int | None = None) -> str:
        """`text`, with each pair of surrogates as one character."""
        try:
            return text if text.isascii() else text.encode("utf-16", "surrogatepass").decode("utf-16")
        except UnicodeError:
            raise self.error("this text has a lone surrogate, which no output can hold", offset) from None


class Reader(Source):
    """The tokens of a text, for a recursive descent. Their kinds are the names of the groups of `TOKEN`."""

    # Repeated groups in this are possessive or bounded: `re` keeps over 100 bytes for each round that it could undo.
    TOKEN: ClassVar[re.Pattern[str]]
    """It skips what is ignored first. Its kind `end` is the end of the text, and `stray` is any other character."""
    UNSUPPORTED: ClassVar[dict[str, str]]
    """The kinds of token that are refused, and what to call them."""

    def __init__(self, text: str, tokenizer: Tokenizer | None) -> None:
        super().__init__(text)
        self.tokenizer = tokenizer
        self.meter = current_meter()
        self.kind = self.token = ""
        self.end = self.last_end = 0
        self.names_a_stop_token = False

    def advance(self) -> str:
        """Move to the next token, and return the one that is left behind."""
        self.meter.spend(7)
        found = self.TOKEN.match(self.text, self.end)
        assert found and found.lastgroup
        passed, self.last_end, self.kind = self.token, self.end, found.lastgroup
        self.start, self.end = found.span(self.kind)
        self.token = token = found[self.kind]
        if self.kind == "stray":
            if token in '"[/':
                raise self.error(f"this {token} is never closed")
            raise self.error(f"unexpected {token!r}" + ("; text goes in double quotes" if token == "'" else ""))
        if self.kind in self.UNSUPPORTED:
            raise self.error(f"{self.UNSUPPORTED[self.kind]} are not supported, as in {token[:60]!r}")
        return passed

    def count(self) -> tuple[int, int | None]:
        if self.token in _OPERATORS:
            return _OPERATORS[self.advance()]
        if len(self.token) > 2 * _MAX_COUNT_DIGITS:
            raise self.error("this count is too large")
        bounds = [bound.strip() for bound in re.split(r",|\.\.", self.token.strip("~{}"))]
        low, high = int(bounds[0] or 0), None if bounds[-1] in ("", "-1") else int(bounds[-1])
        if high is not None and high < low:
            raise self.error("the bounds of this count are out of order")
        self.advance()
        return low, high

    def close(self, opener: str, closer: str, start: int) -> None:
        if self.token != closer:
            raise self.error(f"this {opener} is never closed", start)
        self.advance()

    def check_depth(self, depth: int) -> None:
        if depth > (limit := self.meter.limits.depth):
            raise LimitError(f"{self.place(self.start)}: the grammar is nested more than {limit} deep", "depth")

    def unexpected(self, expected: str) -> GrammarError:
        return self.error(f"expected {expected}, not {repr(self.token[:40]) if self.token else 'the end'}")

    def token_reference(self) -> Expr:
        """`<name>`, `<[7]>`, `<[7-9,12]>` or `<[*]>`; with `!` before it or `^` inside, any other token."""
        if (tokenizer := self.tokenizer) is None:
            raise self.error(f"token references are not supported here, as in {self.token[:60]!r}")
        name = self.token.removeprefix("!")
        if name.startswith("<[") and name.endswith("]>"):
            ids = self._ids(name[2:-2].removeprefix("^"), tokenizer.vocab_size)
        elif (token := tokenizer.special_token(name)) is not None:
            ids = 1 << token
        elif len(tokens := tokenizer.encode_fragment(self.scalars(name))) == 1:
            ids = 1 << tokens[0]
        else:
            raise self.error(f"the model has no token {name[:60]}; text goes in double quotes")
        if self.token.startswith("!") != name.startswith("<[^"):
            ids ^= (1 << tokenizer.vocab_size) - 1
        if ids.bit_count() == 1:
            self.names_a_stop_token |= ids.bit_length() - 1 in tokenizer.stop_tokens
            return Special(ids.bit_length() - 1)
        self.meter.spend(tokenizer.vocab_size // 256)
        ids &= ~sum(1 << token for token in tokenizer.stop_tokens)  # A stop token ends the text, and is no part of it.
        ranges = tuple(range(*run.span()) for run in re.finditer("1+", f"{ids:b}"[::-1]))
        return Tokens(ranges) if ranges else NOTHING

    def _ids(self, listed: str, size: int) -> int:
        """As the bits of an integer."""
        ids = 0
        for item in [f"0-{size - 1}"] if listed == "*" else listed.split(","):
            self.meter.spend(1 + size // 4096)
            if not (found := _IDS.fullmatch(item)) or int(found[2] or found[1]) < int(found[1]):
                raise self.error(f"expected a token's id or a range of them, not {item[:40]!r}")
            if (last := int(found[2] or found[1])) >= size:
                raise self.error(f"token {last} is outside a vocabulary of {size} tokens")
            ids |= (2 << last) - (1 << int(found[1]))
        return ids

    def ending_at_stop_tokens(self, root: Expr) -> Expr:
        """`root` must have been simplified, since a stop token that is left inside a rule is refused."""
        assert self.tokenizer is not None
        stops = self.tokenizer.stop_tokens
        root = end_at_stop_tokens(root, stops)
        if names_any(root, stops):
            raise GrammarError("a recursive rule names one of the model's stop tokens; name it at the end of the text")
        return root
