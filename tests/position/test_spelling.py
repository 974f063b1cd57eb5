import json
import random

import pytest

from structout.position.spelling import pending_chars, read_string, spell, typical_pending

CHARS = ['"', "\\", "/", "a", "\n", "\x00", "\x7f", "é", "\u07ff", "\u0800", "\ud7ff", "\ue000", "😀", "\U0010ffff"]


def spellings(char):
    escaped = json.dumps(char)[1:-1]
    return {json.dumps(char, ensure_ascii=False)[1:-1].encode(), escaped.encode()}


@pytest.mark.parametrize("char", CHARS)
def test_each_prefix_of_a_spelling_is_pending_and_can_be_finished(char):
    for data in spellings(char):
        assert read_string(data + b'",', False) == (char, b"", b",")
        for cut in range(1, len(data)):
            assert read_string(data[:cut], False) == ("", data[:cut], None)
            assert char in pending_chars(data[:cut])
            assert json.loads(b'"%s%s"' % (data[:cut], spell(char, data[:cut]))) == char


@pytest.mark.parametrize(
    "data",
    [b"\t", b"\x80", b"\xc0", b"\xe0\x80", b"\xed\xa0", b"\xf4\x90", b"\xf5", b"\xc3a", b"\\x", b"\\udc", b"\\ud83da"],
)
def test_what_is_not_json_or_not_unicode_is_refused(data):
    assert read_string(data, True) is None


@pytest.mark.parametrize("data", [b"\\/", b"\\u0041", b"\\u004", b"\\u0022"])
def test_needless_escapes_are_only_for_lax_strings(data):
    assert read_string(data, True)
    assert read_string(data, False) is None


def test_a_typical_pending_is_finished_by_the_same_bytes():
    rng = random.Random(0)
    for _ in range(300):
        char = chr(rng.choice([rng.randrange(0x80, 0xD800), rng.randrange(0xE000, 0x110000)]))
        for data in spellings(char):
            pending = data[: rng.randrange(1, len(data))]
            for byte in [*b'0789abcdefDu\\"', 0x80, 0x8F, 0x90, 0x9F, 0xA0, 0xBF]:
                ours, theirs = (
                    read_string(start + bytes([byte]), True) for start in (typical_pending(pending), pending)
                )
                assert (ours and len(ours.text)) == (theirs and len(theirs.text)), (pending, byte)
