"""Holding an engine's masks against the position, which is exact and shares no code with the printers."""

import json
import re
from contextlib import suppress
from functools import cache

import numpy as np

from structout.backends import load_backend
from structout.core.positions.encoding import TOKEN
from structout.core.positions.recognizer import Recognizer
from structout.core.positions.values import parents_within
from structout.intake.read import read
from structout.limits import Limits
from structout.meter import Meter
from structout.schema.form import Array, Object, String
from structout.syntax.context_free import for_an_engine, typical
from structout.syntax.expr import Json, walk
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
        root = read(spec, tokenizer, for_engine=True).root
        return root, engine.compile(for_an_engine(root, tokenizer))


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


def forbids_repeats(root):
    """Whether there are undeclared keys or unique items, whose repeats no engine's grammar can forbid."""
    return any(shape.extras if isinstance(shape, Object) else shape.unique for shape in _containers(root))


def _containers(root):
    values = [expr for expr in walk(typical(root)) if isinstance(expr, Json)]
    nodes = [node for expr in values for node in parents_within(expr.node, True)]
    return [shape for node in nodes for shape in node.shapes if isinstance(shape, Object | Array)]


def _can_run_out(root):
    """Whether a repeat can be certain before a key's closing quote, so that `_repeats_a_key` does not see it."""
    return any(
        any(extra.keys != String() for extra in shape.extras) if isinstance(shape, Object) else shape.unique
        for shape in _containers(root)
    )


def _repeats_a_key(text):
    """For the start of a JSON text."""
    open_keys, last = [], None
    for lexeme in re.findall(rb'"(?:[^"\\]|\\.)*"|".*|[][{},:]', text, re.DOTALL):
        if lexeme in (b"{", b"["):
            open_keys.append(set() if lexeme == b"{" else None)
        elif lexeme in (b"}", b"]"):
            del open_keys[-1:]
        elif last in (b"{", b",") and open_keys and open_keys[-1] is not None:
            with suppress(ValueError):  # The key is unfinished.
                if (key := json.loads(lexeme)) in open_keys[-1]:
                    return True
                open_keys[-1].add(key)
        last = lexeme
    return False


def _after(position, token, tokenizer):
    if token in tokenizer.special_tokens:
        return position.step(TOKEN + token)
    return position.feed(piece) if (piece := tokenizer.pieces[token]) else None


def follow(program, root, tokenizer, choose):
    """Compare at each step of the text that `choose(tokens that may come)` makes, until it returns None."""
    cursor, position, text, pieces = program.cursor(), Recognizer(root).start, b"", tokenizer.pieces
    can_run_out = _can_run_out(root)
    while True:
        expected = {token for token in range(len(pieces)) if _after(position, token, tokenizer)}
        mask = allowed(cursor, tokenizer)
        assert mask >= expected, (text, "lost", [pieces[token] for token in expected - mask][:8])
        assert cursor.can_end() >= position.can_end, (text, "cannot end")
        assert all(pieces[token] and 0xFF not in pieces[token] for token in mask)
        if program.exact:
            # No grammar knows which keys and items would be repeats.
            extra = [pieces[token] for token in mask - expected if not _repeats_a_key(text + pieces[token])]
            if can_run_out:
                extra = [piece for piece in extra if b"," not in text + piece]
            assert not extra, (text, "let through", extra[:8])
            assert cursor.can_end() == position.can_end, (text, "may end")
        if not expected or (token := choose(sorted(expected))) is None:
            return text
        assert cursor.advance([token]) == 1, (text, pieces[token])
        position, text = _after(position, token, tokenizer), text + pieces[token]


def wander(program, root, tokenizer, rng, steps=40):
    """A random walk, which leans towards punctuation so that it gets out of strings."""
    left = iter(range(steps))

    def choose(tokens):
        if next(left, None) is None:
            return None
        marks = [token for token in tokens if set(tokenizer.pieces[token]) & set(b'"\\,:[]{}<>')]
        return rng.choice(marks if marks and rng.random() < 0.6 else tokens)

    return follow(program, root, tokenizer, choose)
