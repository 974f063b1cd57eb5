"""The tokenizer in a GGUF file's metadata, as llama.cpp understands it."""

import logging
import zlib
from array import array
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.alphabet import from_alphabet, raw_byte
from structout.tokenizer.bpe import ByteBpe
from structout.tokenizer.core import Tokenizer, with_stop_tokens
from structout.tokenizer.encoder import FewestTokens, Recipe
from structout.tokenizer.gguf_header import Header
from structout.tokenizer.sentencepiece import Kind, TokenList, of_kind
from structout.tokenizer.stops import END_NAMES, LLAMA_CPP_END_NAMES, well_known_stops
from structout.tokenizer.word_patterns import WHOLE_WORDS, WORD_PATTERNS

logger = logging.getLogger(__name__)

_FAMILIES = ("gpt2", "llama", "t5", "gemma4")
_STOP_ROLES = ("eos", "eot", "eom", "fim_pad", "fim_rep", "fim_sep")
# A model that fills in code ends its answer by starting the next file.
_FILE_BREAKS = {b"<|fim_pad|>", b"<fim_pad>", b"<fim-pad>", b"<|repo_name|>", b"<reponame>", b"<|file_sep|>"}
_ADVICE = "give the model's own tokenizer as well: load_tokenizer(gguf, tokenizer=...)"


def has_vocabulary(header: Header) -> bool:
    """Whether the file has tokens, of a family whose bytes can be known."""
    return header.get("tokenizer.ggml.model", str) in _FAMILIES and bool(header.get("tokenizer.ggml.tokens", list))


def gguf_tokenizer(header: Header, given: Tokenizer | None, name: str) -> Tokenizer:
    """The file's own, or else the one that is `given` in its place, which then stops at the file's stop tokens too."""
    if given is None:
        return from_gguf(header)
    if not has_vocabulary(header):
        logger.warning("%s has no vocabulary against which to check the tokenizer given for it", name)
        return with_stop_tokens(given, given.stop_tokens | _named_stops(header, given.vocab_size))
    own = from_gguf(header)
    check_same_texts(own, given, name)
    return with_stop_tokens(given, given.stop_tokens | {token for token in own.stop_tokens if token < given.vocab_size})


def check_same_texts(own: Tokenizer, given: Tokenizer, name: str) -> None:
    """An id with two different texts would make masks wrong. Renamed special tokens and missing ids would not."""
    conflicts: list[str] = []
    harmless: list[str] = []
    for token, (ours, theirs) in enumerate(zip_longest(own.pieces, given.pieces, fillvalue=b"")):
        if ours != theirs:
            is_renamed = token in given.special_tokens and (not ours or token in own.special_tokens)
            found = harmless if is_renamed or not theirs else conflicts
            found.append(f"id {token} is {ours or 'unused'!r} in the file and {theirs or 'unused'!r} in the tokenizer")
    if conflicts:
        raise TokenizerError(
            f"its vocabulary ({own.vocab_size:,} tokens) and that of the tokenizer given ({given.vocab_size:,}) "
            f"disagree on {len(conflicts):,} ids: {conflicts[0]}"
        )
    if harmless:
        logger.warning("%s and its tokenizer disagree on %d ids, harmlessly: %s", name, len(harmless), harmless[0])


def from_gguf(header: Header) -> Tokenizer:
    family = header.get("tokenizer.ggml.model", str)
    names = [name.decode("utf-8", "surrogateescape") for name in header.strings("tokenizer.ggml.tokens")]
    if not names:
        raise TokenizerError(f"the GGUF file has no tokenizer (no tokenizer.ggml.tokens); {_ADVICE}")
    if family not in _FAMILIES:
        raise TokenizerError(f"GGUF tokenizers of model {family!r} are not supported, only {', '.join(_FAMILIES)}")
    kinds = _per_token(header, "token_type", len(names)) or [_likely_kind(name, family) for name in names]
    vocabulary = TokenList(names, kinds, _per_token(header, "scores", len(names)) or [0.0] * len(names))

    # Some files of the gpt2 model spell their tokens as SentencePiece does, and say so only through an unknown name.
    byte_level = family == "gpt2" and ("Ġ" in names or "▁" not in names) and Kind.BYTE not in kinds
    pieces = _byte_level_pieces(vocabulary) if byte_level else vocabulary.pieces()
    stops = _stops(header, pieces, kinds, END_NAMES)

    prefix = not byte_level and header.get("tokenizer.ggml.add_space_prefix", bool, family == "llama")
    if family == "gpt2":
        recipe = _byte_recipe(header, vocabulary, byte_level)
    elif family == "t5":
        charsmap = bytes(header.get("tokenizer.ggml.precompiled_charsmap", array, b""))
        squeeze = header.get("tokenizer.ggml.remove_extra_whitespaces", bool, False)
        recipe = vocabulary.unigram(charsmap, prefix=prefix, squeeze=squeeze)
    else:
        scored = vocabulary._replace(scores=_scores_from_merges(header)) if family == "gemma4" else vocabulary
        recipe = scored.bpe(prefix_space="always" if prefix else "never", eat_space=_space_eaters(header, vocabulary))
    special = vocabulary.special()
    return Tokenizer(pieces, special_tokens=special, stop_tokens=stops, drops_leading_space=prefix, recipe=recipe)


def _named_stops(header: Header, vocab_size: int) -> set[int]:
    """The end tokens that the metadata names by id."""
    ids = (header.get(f"tokenizer.ggml.{role}_token_id", int, -1) for role in _STOP_ROLES)
    return {token for token in ids if 0 <= token < vocab_size}


def llama_cpp_stops(header: Header, pieces: Sequence[bytes]) -> set[int]:
    """The tokens at which llama.cpp stops. It knows fewer by name than a `Tokenizer` does."""
    kinds = header.token_kinds or [Kind.CONTROL] * len(pieces)
    return _stops(header, pieces[: len(kinds)], kinds[: len(pieces)], LLAMA_CPP_END_NAMES)


def _stops(header: Header, pieces: Sequence[bytes], kinds: Sequence[int], names: frozenset[bytes]) -> set[int]:
    # A file names one end token where chat models have several, and converters do not always mark the others.
    # `</s>` is the exception: unless it is marked, it is the HTML tag.
    candidates = (token for token, piece in enumerate(pieces) if piece != b"</s>" or kinds[token] == Kind.CONTROL)
    breaks = {token for token in of_kind(kinds, Kind.CONTROL, Kind.ADDED) if pieces[token] in _FILE_BREAKS}
    return _named_stops(header, len(pieces)) | well_known_stops(pieces, candidates, names) | breaks


def _byte_recipe(header: Header, vocabulary: TokenList, byte_level: bool) -> Recipe:
    name = header.get("tokenizer.ggml.pre", str) or "default"
    if name not in WORD_PATTERNS or not byte_level:
        return FewestTokens(
            f"cannot encode: the GGUF file's pre-tokenizer {name!r} is unknown, so the ids might not be the model's "
            f"own. Masks and decoding are unaffected. To encode, {_ADVICE}"
        )
    added = of_kind(vocabulary.kinds, Kind.ADDED)
    if "</s>" in vocabulary.names:  # llama.cpp matches it whole even where it is only an HTML tag.
        added += (vocabulary.names.index("</s>"),)
    merges = b"\n".join(header.strings("tokenizer.ggml.merges"))
    return ByteBpe(WORD_PATTERNS[name], zlib.compress(merges, 1) if merges else None, name in WHOLE_WORDS, added)


def _byte_level_pieces(vocabulary: TokenList) -> list[bytes]:
    pieces = list(map(from_alphabet, vocabulary.names))
    for token in of_kind(vocabulary.kinds, Kind.CONTROL, Kind.UNKNOWN, Kind.ADDED):
        pieces[token] = vocabulary.names[token].encode(errors="surrogateescape")
    for token in of_kind(vocabulary.kinds, Kind.UNUSED):
        pieces[token] = b""
    return pieces


def _likely_kind(name: str, family: str) -> Kind:
    """For a file that does not list the types of its tokens."""
    if family != "gpt2" and raw_byte(name):
        return Kind.BYTE
    if name in ("<s>", "</s>", "<unk>", "<pad>") or (name.startswith("<|") and name.endswith("|>")):
        return Kind.CONTROL
    return Kind.NORMAL


def _scores_from_merges(header: Header) -> list[float]:
    """These merges were derived from SentencePiece's scores, in order, so the order gives the scores back."""
    merges = header.strings("tokenizer.ggml.merges")
    first = {merges[rank].replace(b" ", b"", 1): rank for rank in reversed(range(len(merges)))}
    return [-first.get(name, len(merges)) for name in header.strings("tokenizer.ggml.tokens")]


def _space_eaters(header: Header, vocabulary: TokenList) -> tuple[int, ...]:
    """Phi-3's markers swallow the whitespace after them. GGUF cannot say so, and llama.cpp goes by the model's name."""
    if "phi3" not in header.get("general.name", str, "").lower().replace("-", ""):
        return ()
    markers = of_kind(vocabulary.kinds, Kind.CONTROL, Kind.UNKNOWN, Kind.ADDED)
    return tuple(token for token in markers if vocabulary.names[token] not in ("<unk>", "<s>", "<|endoftext|>"))


def _per_token(header: Header, key: str, size: int) -> Sequence[Any]:
    values: Sequence[Any] = header.get(f"tokenizer.ggml.{key}", array, ())
    if 0 < len(values) < size:
        raise TokenizerError(f"tokenizer.ggml.{key} has {len(values):,} entries for {size:,} tokens")
    return values[:size]
