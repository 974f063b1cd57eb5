"""Numbers that the mask would change: 250 under a maximum of 100, `1,250` at its comma, `1945.` by further digits."""

import re
from typing import NamedTuple

import numpy as np

from structout.inspection.document import Document
from structout.matcher import Matcher
from structout.processors.sequence import Scores
from structout.specs import JsonSchema
from structout.tools.spec import Tools

_INTEGER = re.compile(r"-?\d*")
_DIGITS = re.compile(rb"(\s*-?\d)\d*")
_GOES_ON = re.compile(rb"[\d.eE]")
_DIGITS_AND_POINT = tuple("0123456789.")
_SEPARATOR = "([,_' ]|\N{NO-BREAK SPACE}|\N{NARROW NO-BREAK SPACE})".encode()
_FIRST_GROUP = re.compile(r"-?[1-9]\d{0,2}")
_GROUPS = re.compile(_SEPARATOR + rb"(\d{2,3}\1)*\d{3}(?!\d)")  # India writes 1,25,000.
# 1.250 alone is a JSON number. Its point separates thousands only if a second one follows, or a decimal comma.
_POINT_GROUPS = re.compile(rb"(\.)\d{3}((\.\d{3})+(?!\d)|(?=,\d))")
_GROUPS_SO_FAR = re.compile(_SEPARATOR + rb"(\d{2,3}\1)*\d{0,3}|(\.\d{3})*\.(\d{0,3}|\d{3},)")
_DECIMALS = re.compile(rb",\d+(?!,?\d)")
_DECIMALS_SO_FAR = re.compile(rb",(\d+,?)?")


class Integer(NamedTuple):
    """The digits that an answer ends in, and that the model may go on with in another notation than JSON's."""

    digits: str
    is_item: bool
    """Whether it stands in an array, where `1,250` is two items."""

    def may_go_on(self, text: bytes) -> bool:
        """Whether more of the text after it must be seen, to tell where the number ends."""
        if self.is_item and b"," in text:
            return False
        return bool(_DECIMALS_SO_FAR.fullmatch(text) or (self._is_first_group and _GROUPS_SO_FAR.fullmatch(text)))

    def rest(self, text: bytes) -> tuple[int, str]:
        """How many bytes of the text after it belong to the number, and how JSON writes them."""
        text = text.partition(b",")[0] if self.is_item else text
        if self._is_first_group and (groups := _GROUPS.match(text) or _POINT_GROUPS.match(text)):
            return groups.end(), groups[0].replace(groups[1], b"").decode()
        if decimals := _DECIMALS.match(text):
            return decimals.end(), decimals[0].decode().replace(",", ".")
        return 0, ""

    @property
    def _is_first_group(self) -> bool:
        return bool(_FIRST_GROUP.fullmatch(self.digits))


def loses_digits(matcher: Matcher, wanted: bytes) -> bool:
    """Whether the token that the model wants has a further digit, before a number's point, that the grammar refuses."""
    if not (digits := _DIGITS.match(wanted)) or takes(matcher, digits[0].decode()):
        return False
    if not (document := _document(matcher)) or not _INTEGER.fullmatch(document.unfinished):
        return False
    # One token may have the whole number. The mask then leaves a shorter one, such as 25 for 250.
    return wanted[:1].isdigit() if document.unfinished.lstrip("-") else takes(matcher, digits[1].decode())


def end_of_number(matcher: Matcher, scores: Scores, masked: Scores) -> tuple[int, float] | None:
    """The token that ends a number where the model goes on in prose, as in `1945.` or `5 km`, and the score it is due.

    `constrain_logits` only masks such prose, and the next best token may be another digit. Where a float has already
    taken the full stop for its point, that token is a 0.
    """
    top, pieces = int(scores.argmax()), matcher.grammar.tokenizer.pieces
    if masked[top] > -np.inf or top >= len(pieces) or pieces[top][:1].isdigit():
        return None
    if not (document := _number_so_far(matcher)):
        return None
    allowed = np.flatnonzero(masked > -np.inf).tolist()
    if document.unfinished.endswith("."):
        ends = [token for token in allowed if pieces[token] == b"0"]
    else:
        ends = [token for token in allowed if not _GOES_ON.match(pieces[token])]
    return (max(ends, key=masked.item), scores.item(top)) if ends else None


def integer_before(matcher: Matcher, piece: bytes) -> Integer | None:
    """The integer that the text ends in, if `piece` may be a separator inside it."""
    if not (may_be_separator(piece) and (document := _number_so_far(matcher))):
        return None
    integer = Integer(document.unfinished, bool(document.containers) and not document.containers[-1].is_object)
    return integer if _INTEGER.fullmatch(integer.digits) and integer.may_go_on(piece) else None


def may_be_separator(piece: bytes) -> bool:
    return bool(_GROUPS_SO_FAR.fullmatch(piece))


def takes(matcher: Matcher, text: str) -> bool:
    tokens = matcher.grammar.tokenizer.encode_fragment(text)
    return matcher.validate(tokens) == len(tokens)


def _number_so_far(matcher: Matcher) -> Document | None:
    """The JSON that is being written, if it ends in a number's digit or point."""
    if not matcher.grammar.tokenizer.decode(matcher.tokens[-1:]).endswith(_DIGITS_AND_POINT):
        return None
    document = _document(matcher)
    return document if document and not document.unfinished.startswith('"') else None


def _document(matcher: Matcher) -> Document | None:
    """The JSON that is being written, if any. A reply with tools has it after other text."""
    spec = matcher.grammar.spec
    if not isinstance(spec, JsonSchema | Tools):
        return None
    text = matcher.grammar.tokenizer.decode(matcher.answer_tokens)
    if isinstance(spec, JsonSchema):
        return Document(text) if matcher.in_answer else None
    document = Document(text[text.find("{") :])
    return document if document.containers else None
