"""Ask the position whether a spec allows a text, over small vocabularies with chosen special tokens."""

import re
from functools import cache

from structout.core.positions.encoding import TOKEN
from structout.core.positions.recognizer import Recognizer
from structout.intake.read import read
from structout.intake.stand_ins import as_spec
from structout.limits import Limits
from structout.meter import Meter
from structout.tokenizer import Tokenizer


@cache
def vocabulary(*specials, stops=()):
    """The bytes, then a stop token, then the `specials`, of which `stops` stop too."""
    names = ["<eos>", *specials]
    return Tokenizer(
        [*(bytes([byte]) for byte in range(256)), *map(str.encode, names)],
        special_tokens=range(256, 256 + len(names)),
        stop_tokens=[256 + names.index(name) for name in ("<eos>", *stops)],
    )


def syntax_of(spec, tokenizer=None, **limits):
    with Meter(Limits(**limits)):
        return read(as_spec(spec), tokenizer or vocabulary())


def tokens_of(text, tokenizer):
    """Bytes for the text, and a special token for each `«name»` in it."""
    pieces = enumerate(re.split("[«»]", text))
    return [token for at, piece in pieces for token in ([tokenizer.special_token(piece)] if at % 2 else piece.encode())]


def language(spec, tokenizer=None):
    """A function that says whether the spec allows a text, in which `«name»` stands for a special token."""
    tokenizer = tokenizer or vocabulary()
    first = Recognizer(syntax_of(spec, tokenizer).root).start

    def allows(text):
        position = first
        for token in tokens_of(text, tokenizer):
            position = position.step(token if token < 256 else TOKEN + token)
            if position is None:
                return False
        return position.can_end

    return allows
