"""SentencePiece vocabularies, as `tokenizer.model` files and GGUF files both hold them."""

import struct
from array import array
from base64 import b64encode
from collections.abc import Iterator, Sequence
from enum import IntEnum
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.alphabet import raw_byte
from structout.tokenizer.bpe import ScoredBpe
from structout.tokenizer.core import Tokenizer
from structout.tokenizer.encoder import Recipe
from structout.tokenizer.pipeline import Pipeline


class Kind(IntEnum):
    """SentencePiece's types of token. GGUF took over the numbers."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    ADDED = 4
    UNUSED = 5
    BYTE = 6


def of_kind(kinds: Sequence[int], *wanted: Kind) -> tuple[int, ...]:
    return tuple(token for token, kind in enumerate(kinds) if kind in wanted)


def piece_bytes(name: str, kind: int) -> bytes:
    if kind == Kind.BYTE:
        if byte := raw_byte(name):
            return byte
        raise TokenizerError(f"the byte token {name[:40]!r} is not of the form <0x0A>")
    if kind in (Kind.CONTROL, Kind.UNKNOWN):
        return name.encode()
    return b"" if kind == Kind.UNUSED else name.replace("▁", " ").encode(errors="surrogateescape")


def unigram_recipe(
    names: Sequence[str], scores: Sequence[float], kinds: Sequence[int], charsmap: bytes, *, prefix: bool, squeeze: bool
) -> Recipe:
    """`charsmap` is the compiled normalizer. `squeeze` trims spaces and makes each run of them one."""
    normalizers: list[dict[str, Any]] = []
    if charsmap:
        normalizers.append({"type": "Precompiled", "precompiled_charsmap": b64encode(charsmap).decode()})
    if squeeze:
        normalizers.append({"type": "Replace", "pattern": {"Regex": r"\A +| +\z|(?<= ) +"}, "content": ""})
    scheme = "always" if prefix else "never"
    if prefix:
        normalizers.append({"type": "Prepend", "prepend": "▁"})
    return Pipeline.of(
        normalizer={"type": "Sequence", "normalizers": normalizers},
        pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": scheme, "split": False},
        model={
            "type": "Unigram",
            "vocab": list(zip(names, scores, strict=True)),
            "unk_id": next(iter(of_kind(kinds, Kind.UNKNOWN)), None),
            "byte_fallback": Kind.BYTE in kinds,
        },
        added_tokens=[
            {"id": token, "content": names[token], "special": True}
            for token in of_kind(kinds, Kind.CONTROL, Kind.UNKNOWN)
        ],
    )


def from_sentencepiece(data: bytes) -> Tokenizer:
    """Read a `ModelProto`. The numbers are those of its fields in `sentencepiece_model.proto`."""
    model = list(_fields(data))
    tokens = [dict(_fields(value)) for number, value in model if number == 1]
    trainer, normalizer = (dict(_fields(dict(model).get(number, b""))) for number in (2, 3))
    if not tokens:
        raise TokenizerError("the SentencePiece model has no tokens")
    names = [token[1].decode() for token in tokens]
    scores = [struct.unpack("<f", token.get(2, bytes(4)))[0] for token in tokens]
    kinds = [token.get(3, Kind.NORMAL) for token in tokens]
    algorithm, space_follows = trainer.get(3, 1), trainer.get(24, False)
    charsmap, prefix, squeeze = normalizer.get(2, b""), bool(normalizer.get(3, True)), bool(normalizer.get(4, True))
    if space_follows:
        raise TokenizerError("SentencePiece models that put the space after a word are not supported")

    recipe: Recipe
    if algorithm == 1:
        recipe = unigram_recipe(names, scores, kinds, charsmap, prefix=prefix, squeeze=squeeze)
    elif algorithm == 2:
        recipe = ScoredBpe(
            array("f", scores).tobytes(),
            byte_tokens=of_kind(kinds, Kind.BYTE),
            unknown=next(iter(of_kind(kinds, Kind.UNKNOWN)), None),
            prefix_space="first" if prefix else "never",
            added=of_kind(kinds, Kind.ADDED),
        )
    else:
        raise TokenizerError("word and character SentencePiece models are not supported, only BPE and Unigram")
    special = of_kind(kinds, Kind.CONTROL, Kind.UNKNOWN)
    return Tokenizer(map(piece_bytes, names, kinds), special_tokens=special, drops_leading_space=prefix, recipe=recipe)


def _fields(message: bytes) -> Iterator[tuple[int, Any]]:
    """The fields of a protobuf message: these few lines save depending on both protobuf and sentencepiece."""
    at = 0
    while at < len(message):
        key, at = _varint(message, at)
        if key & 7 == 0:
            value, at = _varint(message, at)
            yield key >> 3, value
        else:
            size, at = _varint(message, at) if key & 7 == 2 else ({1: 8, 5: 4}[key & 7], at)
            if at + size > len(message):
                raise TokenizerError("the SentencePiece model is cut short")
            yield key >> 3, message[at : at + size]
            at += size


def _varint(data: bytes, at: int) -> tuple[int, int]:
    value = 0
    for count, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * count
        if byte < 0x80:
            return value, at + count + 1
    raise TokenizerError("the SentencePiece model is cut short")
