"""SentencePiece vocabularies, as `tokenizer.model` files and GGUF files both hold them."""

import struct
from array import array
from base64 import b64encode
from collections.abc import Iterator, Sequence
from enum import IntEnum
from itertools import compress, count
from typing import Any, NamedTuple

from structout.errors import TokenizerError
from structout.tokenizer.alphabet import raw_byte
from structout.tokenizer.bpe import ScoredBpe
from structout.tokenizer.configs import Configs, Json
from structout.tokenizer.core import Tokenizer
from structout.tokenizer.encoder import Recipe, table
from structout.tokenizer.pipeline import Pipeline, check_charsmap

_UNIGRAM, _BPE = 1, 2


class Kind(IntEnum):
    """SentencePiece's types of token. GGUF took over the numbers."""

    NORMAL = 1
    UNKNOWN = 2
    CONTROL = 3
    ADDED = 4
    UNUSED = 5
    BYTE = 6


def of_kind(kinds: Sequence[int], *wanted: Kind) -> tuple[int, ...]:
    return tuple(compress(count(), map(set(wanted).__contains__, kinds)))


class TokenList(NamedTuple):
    """The tokens by id, as SentencePiece and GGUF files list them."""

    names: Sequence[str]
    kinds: Sequence[int]
    scores: Sequence[float]

    def pieces(self) -> list[bytes]:
        return list(map(_piece, self.names, self.kinds))

    def special(self) -> tuple[int, ...]:
        return of_kind(self.kinds, Kind.CONTROL, Kind.UNKNOWN)

    def unknown(self) -> int | None:
        return self.kinds.index(Kind.UNKNOWN) if Kind.UNKNOWN in self.kinds else None

    def bpe(self, **options: Any) -> Recipe:
        scores, added = array("f", self.scores).tobytes(), of_kind(self.kinds, Kind.ADDED)
        return ScoredBpe(scores, of_kind(self.kinds, Kind.BYTE), self.unknown(), added=added, **options)

    def unigram(self, charsmap: bytes, *, prefix: bool, squeeze: bool) -> Recipe:
        """`charsmap` is the compiled normalizer. `squeeze` trims spaces and makes each run of them one."""
        normalizers: list[Json] = []
        if charsmap:
            check_charsmap(charsmap)
            normalizers.append({"type": "Precompiled", "precompiled_charsmap": b64encode(charsmap).decode()})
        if squeeze:
            normalizers.append({"type": "Replace", "pattern": {"Regex": r"\A +| +\z|(?<= ) +"}, "content": ""})
        if prefix:
            normalizers.append({"type": "Prepend", "prepend": "▁"})
        # An added token wins over any other cut, as in SentencePiece, by scoring more than any.
        scores = [0.0 if kind == Kind.ADDED else score for score, kind in zip(self.scores, self.kinds, strict=True)]
        return Pipeline.of(
            normalizer={"type": "Sequence", "normalizers": normalizers},
            pre_tokenizer={"type": "Metaspace", "replacement": "▁", "prepend_scheme": "never", "split": False},
            model={
                "type": "Unigram",
                "vocab": list(zip(self.names, scores, strict=True)),
                "unk_id": self.unknown(),
                "byte_fallback": Kind.BYTE in self.kinds,
            },
            added_tokens=[{"id": token, "content": self.names[token], "special": True} for token in self.special()],
        )


def _piece(name: str, kind: int) -> bytes:
    if kind == Kind.BYTE:
        if byte := raw_byte(name):
            return byte
        raise TokenizerError(f"the byte token {name[:40]!r} is not of the form <0x0A>")
    if kind not in (Kind.CONTROL, Kind.UNKNOWN):
        name = "" if kind == Kind.UNUSED else name.replace("▁", " ")
    return name.encode(errors="surrogateescape")


def from_sentencepiece(data: bytes, configs: Configs) -> Tokenizer:
    """Read a `ModelProto`. The numbers are those of its fields in `sentencepiece_model.proto`."""
    model = list(_fields(data))
    settings = dict(model)
    if not {1, 2} <= settings.keys():
        raise TokenizerError("the SentencePiece model is cut short")
    trainer, normalizer = dict(_fields(settings[2])), dict(_fields(settings.get(3, b"")))
    algorithm, space_follows = trainer.get(3, _UNIGRAM), trainer.get(24, False)
    charsmap, prefix, squeeze = normalizer.get(2, b""), bool(normalizer.get(3, True)), bool(normalizer.get(4, True))
    if algorithm not in (_UNIGRAM, _BPE) or space_follows:
        raise TokenizerError("only BPE and Unigram SentencePiece models that put the space first are supported")
    vocabulary = _vocabulary([dict(_fields(value)) for number, value in model if number == 1], configs)
    if algorithm == _UNIGRAM:
        recipe = vocabulary.unigram(charsmap, prefix=prefix, squeeze=squeeze)
    else:
        if charsmap:
            check_charsmap(charsmap)
        recipe = vocabulary.bpe(prefix_space="first" if prefix else "never", charsmap=charsmap, squeeze=squeeze)
    special = vocabulary.special()
    return Tokenizer(vocabulary.pieces(), special_tokens=special, drops_leading_space=prefix, recipe=recipe)


def _vocabulary(tokens: list[dict[int, Any]], configs: Configs) -> TokenList:
    """The model's tokens, with those that the configs add or rename."""
    names = {token: fields[1] for token, fields in enumerate(tokens)}
    kinds = {token: fields.get(3, Kind.NORMAL) for token, fields in enumerate(tokens)}
    scores = {token: struct.unpack("<f", fields[2])[0] for token, fields in enumerate(tokens) if 2 in fields}
    special_names = configs.special_names()
    for token, entry in configs.added_tokens().items():
        names[token] = entry["content"].encode()
        if kinds.get(token) not in (Kind.CONTROL, Kind.UNKNOWN):
            kinds[token] = Kind.CONTROL if entry.get("special") or entry["content"] in special_names else Kind.ADDED
    listed = [name.decode() for name in table(names)]
    ids = range(len(listed))
    return TokenList(listed, [kinds.get(at, Kind.UNUSED) for at in ids], [scores.get(at, 0.0) for at in ids])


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
    for place, byte in enumerate(data[at : at + 10]):
        value |= (byte & 0x7F) << 7 * place
        if byte < 0x80:
            return value, at + place + 1
    raise TokenizerError("the SentencePiece model is cut short")
