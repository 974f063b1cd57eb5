"""Holding an engine's masks against the position, which is exact and shares no code with the printers."""

from functools import cache

import numpy as np

from structout.backends import load_backend
from structout.limits import Limits
from structout.meter import Meter
from structout.position import special_bytes, start
from structout.syntax.read import read
from structout.tokenizer import Tokenizer

_WORDS = (
    '{"', '":', '",', '":"', '","', '"}', '"]', '"}]', '"},{"', "[]", "{}", "[[", "]]", "},", "],", '""', ' "', '": ',
    ", ", "  ", "   ", "\n  ", " }", "\n}", " [", " {", "true", "false", "null", " null", "tr", "ue,", "12", "1.", ".5",
    "0,", "00", "-1", "e+", "5}", "7]", "ab", "aa", "aab", "ba", "abc", "name", " the", "é", "éa", "日本", "😀", "\\n",
    '\\"', "\\\\", "\\/", "\\u", "\\u00", "e9", "\\u0061", "\\u00E9", "\\ud83d", "\\ude00", "d8", "dc", "<f", "><",
    "</", "ab", "a",
)  # fmt: skip
_FRAGMENTS = (b"\xe6\x97", b"\x97\xa5", b'\xa9"', b"\xed\xa0", b"\xf0\x9f", b"\xc0\x80", b"\xf4\x90", b"\xffa", b"")


@cache
def awkward_tokenizer():
    """Small, with tokens that cross every kind of border, twins, an unused id, and special tokens last."""
    pieces = [*(bytes([byte]) for byte in range(256)), *(word.encode() for word in _WORDS), *_FRAGMENTS]
    specials = range(len(pieces), len(pieces) + 3)
    return Tokenizer([*pieces, b"<call>", b"</call>", b"<stop>"], special_tokens=specials, stop_tokens=specials[-1:])


def compiled(backend, spec, tokenizer):
    """The spec's expression, and its program."""
    engine = load_backend(backend, tokenizer)
    with Meter(Limits()):
        root = read(spec, tokenizer).root
        return root, engine.compile(root)


def allowed(cursor, tokenizer):
    row = np.full(-(-tokenizer.vocab_size // 32), -1, np.int32)
    cursor.fill(row)
    return tokens_of(row)


def tokens_of(row):
    return set(np.flatnonzero(np.unpackbits(row.view(np.uint8), bitorder="little")).tolist())


def accepts(program, data):
    """For a vocabulary that starts with the 256 bytes."""
    cursor = program.cursor()
    return cursor.advance(list(data)) == len(data) and cursor.can_end()


@cache
def _fed(tokenizer):
    """What a position is fed for each token."""
    pieces = enumerate(tokenizer.pieces)
    special = {token: special_bytes(token) for token in tokenizer.special_tokens}
    return {token: piece for token, piece in pieces if piece and 0xFF not in piece} | special


def follow(program, root, tokenizer, choose):
    """Compare at each step of the text that `choose(tokens that may come)` makes, until it returns None."""
    fed, cursor, position, text = _fed(tokenizer), program.cursor(), start(root), b""
    while True:
        expected = {token for token, data in fed.items() if position.feed(data)}
        mask = allowed(cursor, tokenizer)
        assert mask >= expected, (text, "lost", [fed[token] for token in expected - mask][:8])
        assert cursor.can_end() >= position.can_end, (text, "cannot end")
        assert mask <= fed.keys()
        if program.exact:
            # No grammar knows which keys and items would be repeats.
            forgetful = position.blurred() if position.hazard else position
            extra = [fed[token] for token in mask - expected if not forgetful.feed(fed[token])]
            assert not extra, (text, "let through", extra[:8])
            assert cursor.can_end() == position.can_end, (text, "may end")
        if not expected or (token := choose(sorted(expected))) is None:
            return text
        assert cursor.advance([token]) == 1, (text, fed[token])
        position, text = position.feed(fed[token]), text + fed[token]


def wander(program, root, tokenizer, rng, steps=40):
    """A random walk, which leans towards punctuation so that it gets out of strings."""
    left = iter(range(steps))

    def choose(tokens):
        if next(left, None) is None:
            return None
        marks = [token for token in tokens if set(tokenizer.pieces[token]) & set(b'"\\,:[]{}<>')]
        return rng.choice(marks if marks and rng.random() < 0.6 else tokens)

    return follow(program, root, tokenizer, choose)
