"""`tokenizer.json`: the bytes come from its decoder, and encoding is left to a private `tokenizers` pipeline."""

import json
import zlib
from base64 import b64decode
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Self

from structout.errors import TokenizerError
from structout.tokenizer.alphabet import from_alphabet, raw_byte
from structout.tokenizer.configs import Configs, Json
from structout.tokenizer.core import Tokenizer
from structout.tokenizer.encoder import Encoder, Pieces, table

_SUPPORTED = "structout supports byte-level BPE, SentencePiece and Unigram"
_FLAGS = ("single_word", "lstrip", "rstrip", "normalized", "special")


def from_pipeline(document: Json, configs: Configs) -> Tokenizer:
    model = document["model"]
    for step in _steps(document.get("normalizer")):
        if step["type"] == "Precompiled":
            check_charsmap(b64decode(step["precompiled_charsmap"]))
    to_bytes, drops_leading_space = _spelling(document)
    vocab = model["vocab"]
    names = (
        {token: name for name, token in vocab.items()}
        if isinstance(vocab, dict)
        else dict(enumerate(n for n, _ in vocab))
    )
    entries = {token: to_bytes(name) for token, name in names.items()}

    added = _added_tokens(document, configs)
    special = {token["id"] for token in added if token["special"]}
    for token in added:
        if token["special"] or (to_bytes is from_alphabet and names.get(token["id"]) != token["content"]):
            entries[token["id"]] = token["content"].encode()
        else:
            entries[token["id"]] = to_bytes(token["content"])
    unknown = vocab.get(model.get("unk_token")) if isinstance(vocab, dict) else model.get("unk_id")
    if unknown is not None:
        special.add(unknown)

    # Truncation, padding and the post-processor (which adds BOS) are left behind.
    recipe = Pipeline.of(document.get("normalizer"), document.get("pre_tokenizer"), model, added)
    return Tokenizer(table(entries), special_tokens=special, drops_leading_space=drops_leading_space, recipe=recipe)


def _added_tokens(document: Json, configs: Configs) -> list[Json]:
    added: dict[int, Json] = {}
    for token, entry in [
        *((entry["id"], entry) for entry in document.get("added_tokens") or ()),
        *configs.added_tokens().items(),
    ]:
        flags = {flag: bool(entry.get(flag)) for flag in _FLAGS}
        flags["special"] |= token in added and added[token]["special"]
        added[token] = {"id": token, "content": entry["content"], **flags}
    roles = configs.special_names()
    return [entry | {"special": entry["special"] or entry["content"] in roles} for _, entry in sorted(added.items())]


def check_charsmap(charsmap: bytes) -> None:
    """SentencePiece's compiled normalizer is a trie and then text. `tokenizers` panics on one that is not."""
    trie_size = int.from_bytes(charsmap[:4], "little")
    text = charsmap[4 + trie_size :]
    if trie_size < 1024 or trie_size % 4 or not text or text.decode(errors="replace").encode() != text:
        raise TokenizerError("the precompiled normalizer is corrupt")


def _steps(stage: Json | None) -> Iterator[Json]:
    """The steps of a normalizer, pre-tokenizer or decoder, with sequences flattened."""
    if stage and stage["type"] == "Sequence":
        for step in stage.get("normalizers") or stage.get("pretokenizers") or stage.get("decoders") or ():
            yield from _steps(step)
    elif stage:
        yield stage


def _spelling(document: Json) -> tuple[Callable[[str], bytes], bool]:
    """How to get a token's bytes, and whether the first space of a text is dropped."""
    model = document["model"]
    if model.get("type") == "WordPiece" or model.get("continuing_subword_prefix") or model.get("end_of_word_suffix"):
        raise TokenizerError(
            "this tokenizer marks the edges of words (WordPiece, or BPE with an end-of-word suffix) and loses the "
            f"spaces between them, so its tokens have no fixed bytes; {_SUPPORTED}"
        )
    steps = list(_steps(document.get("decoder")))
    if not steps:  # a tokenizer built by hand often has none, but its pre-tokenizer tells the same
        splitters = list(_steps(document.get("pre_tokenizer")))
        steps = [step for step in splitters if step["type"] in ("ByteLevel", "Metaspace")]
        if not steps and (splitters or document.get("normalizer")):
            raise TokenizerError(f"this tokenizer has no decoder, so the bytes of its tokens are unknown; {_SUPPORTED}")
        if model.get("byte_fallback"):
            steps.append({"type": "ByteFallback"})

    replacements: list[tuple[str, str]] = []
    drops_leading_space = False
    kinds = [step["type"] for step in steps]
    for at, step in enumerate(steps):
        match step:
            case {"type": "ByteLevel" | "ByteFallback" | "Fuse"} | {"type": "Strip", "start": 0, "stop": 0}:
                pass
            case {"type": "Replace", "pattern": {"String": old}, "content": new}:
                replacements.append((old, new))
            case {"type": "Metaspace", "replacement": old}:
                replacements.append((old, " "))
                drops_leading_space = step.get("add_prefix_space", True) and step.get("prepend_scheme") != "never"
            case {"type": "Strip", "content": " ", "start": 1, "stop": 0} if {"Fuse", "ByteLevel"} & {*kinds[:at]}:
                drops_leading_space = True
            case _:
                raise TokenizerError(f"the {step['type']} decoder gives tokens no fixed bytes; {_SUPPORTED}")
    if "ByteLevel" in kinds:
        if replacements:
            raise TokenizerError(f"this decoder rewrites byte-level text, so tokens have no fixed bytes; {_SUPPORTED}")
        return from_alphabet, drops_leading_space

    def to_bytes(name: str) -> bytes:
        if "ByteFallback" in kinds and (byte := raw_byte(name)):
            return byte
        for old, new in replacements:
            name = name.replace(old, new)
        return name.encode()

    return to_bytes, drops_leading_space


@dataclass(frozen=True)
class Pipeline:
    compressed: bytes

    @classmethod
    def of(cls, normalizer: Json | None, pre_tokenizer: Json | None, model: Json, added_tokens: list[Json]) -> Self:
        document = {"normalizer": normalizer, "pre_tokenizer": pre_tokenizer, "model": model, "added": added_tokens}
        return cls(zlib.compress(json.dumps(document, ensure_ascii=False, separators=(",", ":")).encode(), 1))

    def build(self, pieces: Pieces, special: frozenset[int]) -> Encoder:
        return _PipelineEncoder(json.loads(zlib.decompress(self.compressed)))


class _PipelineEncoder:
    """Nobody else holds these pipelines and their settings never change, so threads cannot disturb each other."""

    def __init__(self, document: Json) -> None:
        import tokenizers

        added = document.pop("added")
        if "dropout" in document["model"]:
            document["model"]["dropout"] = None  # it makes encoding random, for training
        try:
            self._whole = tokenizers.Tokenizer.from_str(json.dumps(document))
            self._fragment = tokenizers.Tokenizer.from_str(json.dumps(_verbatim(document)))
        except Exception as error:  # tokenizers raises nothing narrower
            raise TokenizerError(f"the tokenizers library cannot build this tokenizer: {error}") from None
        self._fragment.model = self._whole.model
        flags = [{flag: token.get(flag, False) for flag in _FLAGS} for token in added]
        self._whole.add_tokens([tokenizers.AddedToken(t["content"], **f) for t, f in zip(added, flags, strict=True)])
        plain = [token for token in added if not token["special"]]
        self._fragment.add_tokens([tokenizers.AddedToken(token["content"], normalized=False) for token in plain])
        # The library numbers added tokens by itself, and closes any gap that the file left among them.
        self._whole_ids = {self._whole.token_to_id(token["content"]): token["id"] for token in added}
        self._fragment_ids = {self._fragment.token_to_id(token["content"]): token["id"] for token in plain}

    def encode(self, text: str) -> list[int]:
        return _run(self._whole, text, self._whole_ids)

    def encode_fragment(self, text: str) -> list[int]:
        return _run(self._fragment, text, self._fragment_ids)


def _run(pipeline: Any, text: str, renumbered: dict[Any, int]) -> list[int]:
    try:
        ids = pipeline.encode(text, add_special_tokens=False).ids
    except Exception as error:
        raise TokenizerError(f"the tokenizer cannot encode this text: {error}") from None
    return [renumbered.get(token, token) for token in ids]


def _verbatim(document: Json) -> Json:
    """The same pipeline without the steps that add, drop or change text. Its model is a placeholder."""
    normalizers = [step for step in _steps(document["normalizer"]) if step.get("pattern") == {"String": " "}]
    splitters = []
    for step in _steps(document["pre_tokenizer"]):
        if step["type"] == "ByteLevel":
            splitters.append(step | {"add_prefix_space": False})
        elif step["type"] == "Metaspace":
            splitters.append(step | {"add_prefix_space": False, "prepend_scheme": "never"})
        elif step["type"] != "WhitespaceSplit":
            splitters.append(step)
    return {
        "normalizer": {"type": "Sequence", "normalizers": normalizers},
        "pre_tokenizer": {"type": "Sequence", "pretokenizers": splitters},
        "model": {"type": "BPE", "vocab": {}, "merges": []},
    }
