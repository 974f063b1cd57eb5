"""The checks of the tokenizer in a GGUF file, and of the masks that are made for it."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence

import gguf
import numpy as np

from structout.backends.protocol import BackendName
from structout.compiler import compile
from structout.errors import StructoutError, TokenizerError
from structout.intake.stand_ins import Spec
from structout.models.gguf import GgufModel
from structout.smoke_test.inference import SCHEMA
from structout.smoke_test.results import Doubt, refuse
from structout.specs import Regex
from structout.tokenizer import Tokenizer
from structout.tokenizer.gguf import from_gguf, has_vocabulary
from structout.tokenizer.sentencepiece import Kind
from structout.tokenizer.word_patterns import WORD_PATTERNS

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
_SETTING = re.compile(r"tokenizer\.ggml\.(?:(?P<id>\w+_token_id)|add_\w+)")
_MARKER = re.compile(rb"<.+>|\[.+[][]")
_FEW_UNMADE, _MANY_UNMADE = 0.05, 0.5
"""Shares of the vocabulary. In a sound file, only a few tokens that were added later are made by no merge."""
_OTHER_PRE_TOKENIZERS = (
    "afmoe bailingmoe bailingmoe2 chameleon deepseek-llm exaone-moe f2llmv2 gemma4 jais-2 jina-de jina-es jina-v1-en "
    "jina-v2-code jina-v2-de jina-v2-es jina-v5-nano joyai-llm kanana2 kimi-k2 llada-moe modern-bert sarvam-moe "
    "seed-coder superbpe tiny_aya youtu"
)
LLAMA_CPP_PRE_TOKENIZERS = frozenset({*WORD_PATTERNS, *_OTHER_PRE_TOKENIZERS.split()})
"""Those of release b9222."""


def check_tokens(model: GgufModel) -> str:
    header, tokenizer = model.header, model.tokenizer
    if not (names := header.strings("tokenizer.ggml.tokens")):
        raise StructoutError("the file has no tokenizer.ggml.tokens, so llama.cpp cannot read or write text")
    if len(set(names)) < len(names):
        repeated = [name for name, count in Counter(names).items() if name and count > 1]
        refuse([f"the token {name.decode(errors='replace')!r} has several ids" for name in repeated])
    for key, value in header.metadata.items():
        if setting := _SETTING.fullmatch(key):
            expected = gguf.GGUFValueType.UINT32 if setting["id"] else gguf.GGUFValueType.BOOL
            if header.value_types[key] != expected:
                raise StructoutError(f"{key} is not of type {expected.name}, the only one that llama.cpp takes")
            if setting["id"] and value >= len(names):
                raise StructoutError(f"{key} is {value}, outside the vocabulary of {len(names):,} tokens")
    if header.metadata.get("tokenizer.ggml.add_eos_token") and "decoder_start_token_id" not in model.settings:
        reason = "tokenizer.ggml.add_eos_token is true, so llama.cpp would end each prompt with a stop token"
        raise StructoutError(reason) if model.is_chat else Doubt(reason)
    if header.metadata.get("tokenizer.ggml.add_bos_token") and "tokenizer.ggml.bos_token_id" not in header.metadata:
        raise Doubt("tokenizer.ggml.bos_token_id is missing, so llama.cpp opens each prompt with a fixed id")
    return f"{tokenizer.vocab_size:,} tokens, {len(tokenizer.special_tokens):,} of them special"


def check_pre_tokenizer(model: GgufModel) -> str:
    """structout encodes with the tokenizer that it was given, but llama.cpp goes by the file."""
    header, given = model.header, model.given_tokenizer
    name = header.get("tokenizer.ggml.pre", str)
    if header.get("tokenizer.ggml.model", str) == "gpt2":
        if not name:
            raise Doubt("tokenizer.ggml.pre is missing, so llama.cpp guesses how to cut words; convert the model again")
        if name not in LLAMA_CPP_PRE_TOKENIZERS:
            reason = f"llama.cpp b9222 does not load a file with the unknown pre-tokenizer {name!r}"
            if given:
                raise Doubt(reason)
            raise StructoutError(f"{reason}; if it is newer, give the model's own tokenizer with --tokenizer")
    if not given:
        return name or "default"
    try:
        difference = difference_in_cuts(from_gguf(header), given, "--tokenizer")
    except TokenizerError as error:
        return f"{name}; it was not compared with --tokenizer: {error}"
    if difference:
        raise Doubt(f"the file's pre-tokenizer ({name!r}) or its merges disagree with --tokenizer: {difference}")
    return "the file and --tokenizer cut text into the same tokens"


def difference_in_cuts(own: Tokenizer, other: Tokenizer, other_name: str) -> str | None:
    for text in _PROBES:
        if (ours := own.encode(text)) != (theirs := other.encode(text)):
            at = next((at for at, (a, b) in enumerate(zip(ours, theirs, strict=False)) if a != b), 0)
            cuts = _pieces(own, ours[at : at + 3]), _pieces(other, theirs[at : at + 3])
            return f"the file cuts {cuts[0]} where {other_name} cuts {cuts[1]}"
    return None


def check_round_trip(model: GgufModel) -> str:
    try:
        tokens = model.tokenizer.encode(_TEXT)
    except TokenizerError as error:  # A tokenizer that cannot encode still makes right masks.
        raise Doubt("structout cannot encode with this tokenizer; give the model's own with --tokenizer") from error
    if (text := model.tokenizer.decode(tokens)) != _TEXT:
        raise StructoutError(f"{_TEXT!r} came back as {text!r}")
    return f"{len(_TEXT)} characters in {len(tokens)} tokens"


def has_merges(model: GgufModel) -> bool:
    """Whether the file's kind of tokenizer needs them."""
    return has_vocabulary(model.header) and model.header.get("tokenizer.ggml.model", str) in ("gpt2", "gemma4")


def check_merges(model: GgufModel) -> str:
    """With too few merges, text still round-trips, but in pieces that the model has never seen."""
    names, merges = map(model.header.strings, ("tokenizer.ggml.tokens", "tokenizer.ggml.merges"))
    made = {merge.replace(b" ", b"", 1) for merge in merges}
    texts = (name for name, kind in zip(names, _kinds(model), strict=False) if kind == Kind.NORMAL)
    longer = [name for name in texts if len(name.decode(errors="replace")) > 1]
    unmade = sum(name not in made for name in longer)
    if unmade <= _FEW_UNMADE * len(longer):
        return f"{len(merges):,} merges make {len(longer) - unmade:,} of the {len(longer):,} longer tokens"
    reason = (
        f"merges are missing: the file has {len(merges):,}, and none of them makes {unmade:,} of its {len(longer):,} "
        "longer tokens, so it cuts text into pieces that the model was not trained on"
    )
    if (model.given_tokenizer and merges) or unmade <= _MANY_UNMADE * len(longer):
        raise Doubt(reason)
    raise StructoutError(reason)


def check_stop_tokens(model: GgufModel) -> str:
    if not (stops := sorted(model.llama_cpp_stops)):
        raise StructoutError("there is none, so no answer could end")
    for token in stops:
        piece = model.tokenizer.pieces[token]
        # Converters leave some markers without the type of a control token, and give it to whatever is the stop token.
        if piece and not _MARKER.search(piece) and (_kinds(model)[token] == Kind.NORMAL or len(piece.strip()) < 2):
            text = piece.decode(errors="replace")
            raise StructoutError(f"the stop token {text!r} ({token}) is ordinary text, and would end an answer early")
    if "tokenizer.ggml.eos_token_id" not in model.header.metadata:
        raise Doubt("tokenizer.ggml.eos_token_id is missing, so llama.cpp also stops at a fixed id, whatever its text")
    return listed(model.tokenizer, stops)


def listed(tokenizer: Tokenizer, tokens: Iterable[int]) -> str:
    return ", ".join(f"{tokenizer.decode([token])} ({token})" for token in sorted(tokens))


def check_masks(model: GgufModel, backend: BackendName, spec: Spec, valid: str, invalid: str) -> str:
    tokenizer = model.tokenizer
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


def _kinds(model: GgufModel) -> Sequence[int]:
    return model.header.token_kinds or [Kind.NORMAL] * model.tokenizer.vocab_size


def _pieces(tokenizer: Tokenizer, tokens: list[int]) -> list[str]:
    return [tokenizer.pieces[token].decode(errors="replace") for token in tokens]
