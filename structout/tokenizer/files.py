"""Local files to a tokenizer. A file is known by its content, since blobs in model stores have no suffix."""

import codecs
import json
import re
import struct
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from structout.errors import TokenizerError
from structout.tokenizer.configs import Configs, Json
from structout.tokenizer.core import Tokenizer
from structout.tokenizer.pipeline import from_pipeline
from structout.tokenizer.ranks import from_tekken
from structout.tokenizer.sentencepiece import from_sentencepiece

_MAX_BYTES = 512 << 20  # anything larger is a model's weights, named by mistake
# vocab.json does not say how to cut words. The tokenizer's class does, and these cut as GPT-2 does.
_LIKE_GPT2 = ("GPT2", "Roberta", "Bart", "GPTNeoX", "CodeGen")


@contextmanager
def blaming(source: object) -> Iterator[None]:
    """Name the source in any error. A file can be malformed in more ways than are worth a check each."""
    try:
        yield
    except TokenizerError as error:
        raise TokenizerError(f"{source}: {error}") from error.__cause__
    except OSError as error:
        raise TokenizerError(f"{source}: {error.strerror or error}") from None
    except (LookupError, TypeError, ValueError, AttributeError, OverflowError, RecursionError, struct.error) as error:
        cause = f"{error} is missing" if isinstance(error, KeyError) else error
        raise TokenizerError(f"{source}: not a well-formed tokenizer: {cause}") from error


def from_files(path: Path, companions: Mapping[str, Path]) -> Tokenizer:
    configs = read_configs(companions)
    return configs.with_stops(_from_vocabulary(path, configs, companions.get("merges.txt")))


def read_configs(files: Mapping[str, Path]) -> Configs:
    return Configs.of({name: read_json(path) for name, path in files.items() if name.endswith(".json")})


def _from_vocabulary(path: Path, configs: Configs, merges: Path | None) -> Tokenizer:
    with path.open("rb") as file:
        start = file.read(256)
    if start.startswith(b"version https://git-lfs"):
        raise TokenizerError("this is a Git LFS pointer and not the file itself; run `git lfs pull`")
    if re.match(rb"[A-Za-z0-9+/]+=* \d+\r?\n", start):
        raise TokenizerError(
            "a tiktoken file has neither the word pattern nor the special tokens; "
            "pass a tiktoken.Encoding made from it, or the model's tokenizer.json"
        )
    if path.suffix in (".safetensors", ".pt", ".pth", ".onnx"):
        raise TokenizerError("these are weights, without a tokenizer; name the folder that holds the model")
    if path.stat().st_size > _MAX_BYTES:
        raise TokenizerError("this is not a GGUF file, and is too large to be any other kind of tokenizer")
    if not start.lstrip(codecs.BOM_UTF8 + codecs.BOM_UTF16 + b"\0 \t\r\n").startswith(b"{"):
        if re.match(rb"(?s)\n.\n", start):
            return from_sentencepiece(path.read_bytes(), configs)
        raise TokenizerError(f"this is not JSON, GGUF or a SentencePiece model: it starts with {start[:16]!r}")
    document = _parse(path)
    if isinstance(document.get("model"), dict):
        return from_pipeline(document, configs)
    if isinstance(document.get("config"), dict) and "vocab" in document:
        return from_tekken(document)
    if merges:
        return from_pipeline(_gpt2_pipeline(document, merges, configs), configs)
    raise TokenizerError("this JSON is neither a tokenizer.json nor a tekken.json; try the folder that holds the model")


def read_json(path: Path) -> Json:
    with blaming(path.name):
        return _parse(path)


def _parse(path: Path) -> Json:
    try:
        document = json.loads(path.read_bytes())  # given bytes, it allows for a BOM and for UTF-16
    except ValueError as error:
        raise TokenizerError(f"not valid JSON: {error}") from None
    if not isinstance(document, dict):
        raise TokenizerError("the JSON is not an object")
    return document


def _gpt2_pipeline(vocab: Json, merges: Path, configs: Configs) -> Json:
    kind = configs.tokenizer.get("tokenizer_class") or "GPT2"
    if not kind.startswith(_LIKE_GPT2) or "Ġ" not in vocab:
        raise TokenizerError("vocab.json does not say how this tokenizer cuts words; pass its transformers object")
    prefix = bool(configs.tokenizer.get("add_prefix_space"))
    byte_level = {"type": "ByteLevel", "add_prefix_space": prefix, "trim_offsets": False}
    lines = merges.read_text(encoding="utf-8-sig").split("\n")
    pairs = [line.split() for line in lines if line.strip() and not line.startswith("#version")]
    special = sorted((configs.special_names() | {"<|endoftext|>"}) & vocab.keys())
    return {
        "added_tokens": [{"id": vocab[name], "content": name, "special": True} for name in special],
        "pre_tokenizer": byte_level,
        "model": {"type": "BPE", "vocab": vocab, "merges": pairs},
    }
