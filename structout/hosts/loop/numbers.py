"""Numbers that the mask would change: 250 under a maximum of 100, `1,250` at its comma, `1945.` by further digits."""

import re

import numpy as np

from structout.inspection.document import Document
from structout.matcher import Matcher
from structout.processors.sequence import Scores
from structout.specs import JsonSchema
from structout.tools.spec import Tools

_INTEGER = re.compile(r"-?\d*")
_DIGITS = re.compile(rb"(\s*-?\d)\d*")
_GOES_ON = re.compile(rb"[\d.eE]")
_SEPARATOR = "([,_' ]|\N{NO-BREAK SPACE}|\N{NARROW NO-BREAK SPACE})".encode()
_SEPARATED_SO_FAR = re.compile(_SEPARATOR + rb"((\d{2,3}\1)*\d{0,3}|\d+,?)")
_FIRST_GROUP = re.compile(r"-?[1-9]\d{0,2}")
_THOUSANDS = re.compile(_SEPARATOR + rb"(\d{2,3}\1)*\d{3}(?!\d)")  # India writes 1,25,000.
_DECIMALS = re.compile(rb",\d+(?!,?\d)")


def loses_digits(matcher: Matcher, wanted: bytes) -> bool:
    """Whether the token that the model wants has a further digit, before a number's point, that the grammar refuses."""
    if not (digits := _DIGITS.match(wanted)) or _takes(matcher, digits[0]) or not (document := _document(matcher)):
        return False
    if not _INTEGER.fullmatch(document.unfinished):
        return False
    # One token may have the whole number. The mask then leaves a shorter one, such as 25 for 250.
    return wanted[:1].isdigit() if document.unfinished.lstrip("-") else _takes(matcher, digits[1])


def end_of_number(matcher: Matcher, scores: Scores, masked: Scores) -> tuple[int, float] | None:
    """The token that ends a number where the model goes on in prose, as in `1945.` or `5 km`, and the score it is due.

    `constrain_logits` only masks such prose, and the next best token may be another digit.
    """
    top, pieces = int(scores.argmax()), matcher.grammar.tokenizer.pieces
    if masked[top] > -np.inf or top >= len(pieces) or pieces[top][:1].isdigit() or not _number_so_far(matcher):
        return None
    ends = [token for token in np.flatnonzero(masked > -np.inf).tolist() if not _GOES_ON.match(pieces[token])]
    return (max(ends, key=masked.item), scores.item(top)) if ends else None


def integer_before(matcher: Matcher, piece: bytes) -> str | None:
    """The integer that the text ends in, if `piece` may be a separator inside it. In an array, `1,250` is two items."""
    if not (may_be_separated(piece) and (document := _number_so_far(matcher))):
        return None
    starts_an_item = piece.startswith(b",") and document.containers and not document.containers[-1].is_object
    return document.unfinished if _INTEGER.fullmatch(document.unfinished) and not starts_an_item else None


def may_be_separated(text: bytes) -> bool:
    """Whether more of a text that follows an integer must be seen, to tell where the number ends."""
    return bool(_SEPARATED_SO_FAR.fullmatch(text))


def rest_of_number(integer: str, text: bytes) -> tuple[int, str]:
    """How many bytes of the text after `integer` belong to the number, and how JSON writes them."""
    if _FIRST_GROUP.fullmatch(integer) and (groups := _THOUSANDS.match(text)):
        return groups.end(), groups[0].replace(groups[1], b"").decode()
    if decimals := _DECIMALS.match(text):
        return decimals.end(), decimals[0].decode().replace(",", ".")
    return 0, ""


def _takes(matcher: Matcher, text: bytes) -> bool:
    tokens = matcher.grammar.tokenizer.encode_fragment(text.decode())
    return matcher.validate(tokens) == len(tokens)


def _number_so_far(matcher: Matcher) -> Document | None:
    """The JSON that is being written, if it ends in a number's digit."""
    if not matcher.grammar.tokenizer.decode(matcher.tokens[-1:])[-1:].isdigit():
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
