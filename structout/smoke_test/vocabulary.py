"""The checks that need only the header of a GGUF file."""

import re
from array import array

import numpy as np

from structout.backends.protocol import BackendName
from structout.compiler import compile
from structout.errors import StructoutError, TokenizerError
from structout.intake.stand_ins import Spec
from structout.smoke_test.results import Inconclusive, encoded
from structout.smoke_test.weights import SCHEMA
from structout.specs import Regex
from structout.tokenizer import Tokenizer
from structout.tokenizer.gguf import from_gguf, has_vocabulary
from structout.tokenizer.gguf_header import Header
from structout.tokenizer.sentencepiece import Kind

SAMPLES: dict[str, tuple[Spec, str, str]] = {
    "schema": (SCHEMA, '{"city": "Zürich", "capital": false}', '{"city": "Zürich", "capital": 0}'),
    "regex": (Regex(r"[A-Z][a-z]+ \d{4}"), "December 1815", "December 181x"),
}
"""Each spec with a text that it allows, and one that leaves it."""

_TEXT = 'Hello, wörld!\n{"naïve": [1, 2.5e3]} Привет 你好 😀'
# Where pre-tokenizers differ: at digits, contractions, capitals, punctuation, runs of whitespace, and scripts.
# They have no combining marks, which llama.cpp cuts otherwise than Mistral and OpenAI even in a sound file.
_PROBES = (
    "In 1815, 1234567 people paid $12.50 or  3 cents;   42",
    "I'm sure they'll say DON'T, and we'd've stopped. IT'S so",
    "camelCaseName HTMLParser JavaScript YouTube iPhone snake_case_name self.value (item) #include",
    '{"key": [1, -2.5e3], "other":{"a":null}},\n{\n\t"list": []\n}\n',
    "def f(x):\n    if x:\n\n        return `a` + b;\r\n}\n// end/\n/",
    "http://example.com/a/b?c=d&e  ... !?  \n \n  end  ",
    "the café in Zürich, привет мир, 你好，世界。第1章 こんにちは 한국어 مرحبا 😀",
)
_MARKER = re.compile(rb"<.+>|\[.+[][]")
_FEW_UNMADE, _MANY_UNMADE = 0.05, 0.5
"""Shares of the vocabulary. In a sound file, only a few tokens that were added later are made by no merge."""


def round_trip(tokenizer: Tokenizer) -> str:
    tokens = encoded(tokenizer.encode, _TEXT, "warning")
    if (text := tokenizer.decode(tokens)) != _TEXT:
        raise StructoutError(f"{_TEXT!r} came back as {text!r}")
    return f"{len(_TEXT)} characters in {len(tokens)} tokens"


def has_merges(header: Header) -> bool:
    """Whether the file's kind of tokenizer needs them."""
    return has_vocabulary(header) and header.get("tokenizer.ggml.model", str) in ("gpt2", "gemma4")


def merges(header: Header, *, is_replaced: bool) -> str:
    """With too few merges, text still round-trips, but in pieces that the model has never seen."""
    listed = header.get("tokenizer.ggml.merges", list, [])
    made = {merge.replace(b" ", b"", 1) for merge in listed if isinstance(merge, bytes)}
    names = [name for token, name in enumerate(header.get("tokenizer.ggml.tokens", list)) if _is_text(header, token)]
    longer = [name for name in names if len(name.decode(errors="replace")) > 1]
    unmade = sum(name not in made for name in longer)
    if unmade <= _FEW_UNMADE * len(longer):
        return f"{len(listed):,} merges make {len(longer) - unmade:,} of the {len(longer):,} longer tokens"
    reason = (
        f"merges are missing: the file has {len(listed):,}, and none of them makes {unmade:,} of its {len(longer):,} "
        "longer tokens, so it cuts text into pieces that the model was not trained on"
    )
    if is_replaced or unmade <= _MANY_UNMADE * len(longer):
        raise Inconclusive("warning", reason)
    raise StructoutError(reason)


def agreement(header: Header, given: Tokenizer) -> str:
    """structout encodes with the tokenizer that it was given, but llama.cpp goes by the file."""
    try:
        own = from_gguf(header)
        own.encode("")
    except TokenizerError:
        return "the file's own cannot encode, so --tokenizer takes its place"
    for text in _PROBES:
        ours, theirs = own.encode(text), encoded(given.encode, text, "skipped")
        if ours != theirs:
            at = next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
            name = header.get("tokenizer.ggml.pre", str) or "default"
            raise Inconclusive(
                "warning",
                f"the file's pre-tokenizer ({name!r}) or its merges disagree with --tokenizer: the file cuts "
                f"{_pieces(own, ours[at : at + 3])} where --tokenizer cuts {_pieces(given, theirs[at : at + 3])}",
            )
    return f"the file and --tokenizer cut {len(_PROBES)} texts into the same tokens"


def stop_tokens(header: Header, tokenizer: Tokenizer) -> str:
    if not tokenizer.stop_tokens:
        raise StructoutError("there is none, so no answer could end")
    for token in sorted(tokenizer.stop_tokens):
        piece = tokenizer.pieces[token]
        # Converters leave some markers without the type of a control token, and give it to whatever is the stop token.
        if piece and not _MARKER.search(piece) and (_is_text(header, token) or len(piece.strip()) < 2):
            text = piece.decode(errors="replace")
            raise StructoutError(f"the stop token {text!r} ({token}) is ordinary text, and would end an answer early")
    return ", ".join(f"{tokenizer.decode([token])} ({token})" for token in sorted(tokenizer.stop_tokens))


def masks(tokenizer: Tokenizer, backend: BackendName, spec: Spec, valid: str, invalid: str) -> str:
    grammar = compile(spec, tokenizer, backend=backend)
    stop = sorted(tokenizer.stop_tokens)[:1]

    def passes(text: str) -> bool:
        matcher = grammar.matcher()
        for token in [*tokenizer.encode_fragment(text), *stop]:
            allowed = np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little")[token]
            if allowed != matcher.accept(token) or matcher.error:
                raise matcher.error or StructoutError(f"the mask and the matcher disagree about token {token}")
            if not allowed:
                return False
        return True

    if not passes(valid):
        raise StructoutError(f"the masks forbid {valid}")
    if passes(invalid):
        raise StructoutError(f"the masks allow {invalid}")
    return "lets a valid text through, and stops an invalid one"


def _is_text(header: Header, token: int) -> bool:
    kinds = header.get("tokenizer.ggml.token_type", array, ())
    return token >= len(kinds) or kinds[token] == Kind.NORMAL


def _pieces(tokenizer: Tokenizer, tokens: list[int]) -> list[str]:
    return [tokenizer.pieces[token].decode(errors="replace") for token in tokens]
