import json
import random

import pytest

from structout.core.positions.encoding import (
    CLOSING_QUOTE,
    INVALID,
    PENDING,
    QUOTED,
    QUOTED_LAX,
    pending_chars,
    read,
    representative,
    spell,
)

CHARS = ['"', "\\", "/", "a", "\n", "\x00", "\x7f", "é", "\u07ff", "\u0800", "\ud7ff", "\ue000", "😀", "\U0010ffff"]


def read_string(data, encoding, pending=0):
    """The characters, what is pending, and what follows the closing quote; or None."""
    text = ""
    for at, byte in enumerate(data):
        result = read(pending, byte, encoding)
        if result == INVALID:
            return None
        if result == CLOSING_QUOTE:
            return text, 0, data[at + 1 :]
        text, pending = (text, result) if result >= PENDING else (text + chr(result), 0)
    return text, pending, None


def spellings(char):
    escaped = json.dumps(char)[1:-1]
    return {json.dumps(char, ensure_ascii=False)[1:-1].encode(), escaped.encode()}


@pytest.mark.parametrize("char", CHARS)
def test_each_prefix_of_a_spelling_is_pending_and_can_be_finished(char):
    for data in spellings(char):
        assert read_string(data + b'",', QUOTED) == (char, 0, b",")
        for cut in range(1, len(data)):
            text, pending, rest = read_string(data[:cut], QUOTED)
            assert (text, rest) == ("", None)
            assert char in pending_chars(pending, QUOTED)
            assert json.loads(b'"%s%s"' % (data[:cut], spell(char, QUOTED, pending))) == char


@pytest.mark.parametrize(
    "data",
    [b"\t", b"\x80", b"\xc0", b"\xe0\x80", b"\xed\xa0", b"\xf4\x90", b"\xf5", b"\xc3a", b"\\x", b"\\udc", b"\\ud83da"],
)
def test_what_is_not_json_or_not_unicode_is_refused(data):
    assert read_string(data, QUOTED_LAX) is None


@pytest.mark.parametrize("data", [b"\\/", b"\\u0041", b"\\u004", b"\\u0022"])
def test_needless_escapes_are_only_for_lax_strings(data):
    assert read_string(data, QUOTED_LAX)
    assert read_string(data, QUOTED) is None


def test_a_representative_is_finished_by_the_same_bytes():
    rng = random.Random(0)
    for _ in range(300):
        char = chr(rng.choice([rng.randrange(0x80, 0xD800), rng.randrange(0xE000, 0x110000)]))
        for data in sorted(spellings(char)):
            _, pending, _ = read_string(data[: rng.randrange(1, len(data))], QUOTED_LAX)
            for byte in [*b'0789abcdefDu\\"', 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF]:
                starts = representative(pending, QUOTED_LAX), pending
                ours, theirs = (read_string([byte], QUOTED_LAX, start) for start in starts)
                assert (ours and len(ours[0])) == (theirs and len(theirs[0])), (data, byte)
