"""A vocabulary that is small enough to try token by token, and has every kind of token that makes trouble."""

import random
from functools import cache

from structout import Tokenizer
from tests.support.tokenizers import smollm

SPECIALS = ["<|end|>", "<|stop|>", "<|pad|>", "<think>", "</think>", "<tool_call>", "</tool_call>"]
_AWKWARD = [
    *('{"', '":', '":"', '": "', '","', '", "', '"}', '"]', '"},{"', '":{"', '":["', '":"",', '""', '"":', '",', "[]"),
    *("{}", "[{", "}]", "]}", "}}", "]]", "[[", "[],", "{},", '["",', "[0,0]", "[1,", "1,1", "0}", "0]", '":0,"', "1."),
    *('"a"', '"a":', '"a":1,"a"', '"b":', 'a"', 'a":', 'b",', 'a","a"', ',"a', '"a', "\\n", '\\"', "\\\\", "\\u", "00"),
    *("\\u00e9", "\\ud83d", "\\ude00", "e9", 'e9"', 'é"', "é", "日本", "😀", "true", "false", "null", "true,", "null}"),
    *("  ", "\n  ", "\n\n", ",\n", ' "', " {", ' {"', "e+", "10", "-1", ".5", "-0", "<th", "ink>", "</", "think"),
    *(">{", ">\n\n", '>{"', "k>a", "x</think>", "</think>{", "a" * 20),
]


@cache
def awkward(special_markers=True):
    """Without `special_markers`, the markers of reasoning and tool calls can only be written as text."""
    words = [piece for token, piece in enumerate(smollm().pieces) if token not in smollm().special_tokens]
    halves = ["é".encode()[1:] + b'"', "日".encode()[:2], "日".encode()[2:] + b"a", b"a" + "😀".encode()[:3]]
    pieces = [bytes([byte]) for byte in range(256)] + [text.encode() for text in _AWKWARD] + halves
    pieces = [*dict.fromkeys(pieces + random.Random(0).sample(words, 2400)), b"a", b""]
    names = SPECIALS if special_markers else SPECIALS[:3]
    first = len(pieces)
    return Tokenizer(
        pieces + [name.encode() for name in names],
        special_tokens=range(first, first + len(names)),
        stop_tokens=[first, first + 1],
    )


def accepted(matcher, size):
    """What the mask should be: the tokens that the matcher accepts."""
    return [token for token in range(size) if matcher.validate(token)]
