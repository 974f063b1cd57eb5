"""Vocabularies in which a token's id is also its merge rank: tiktoken's, and Mistral's `tekken.json`."""

from base64 import b64decode
from collections.abc import Mapping
from typing import Any

from structout.tokenizer.bpe import ByteBpe
from structout.tokenizer.core import Tokenizer
from structout.tokenizer.encoder import table

# Early Tekken files do not list their special tokens.
_TEKKEN_SPECIALS = (
    "<unk> <s> </s> [INST] [/INST] [AVAILABLE_TOOLS] [/AVAILABLE_TOOLS] [TOOL_RESULTS] [/TOOL_RESULTS] [TOOL_CALLS] "
    "[IMG] <pad> [IMG_BREAK] [IMG_END] [PREFIX] [MIDDLE] [SUFFIX] [SYSTEM_PROMPT] [/SYSTEM_PROMPT] [TOOL_CONTENT]"
)


def from_tiktoken(encoding: Any, added: Mapping[int, str]) -> Tokenizer:
    """`added` has the tokens that a class around the encoding knows, which may keep its special tokens to itself."""
    # tiktoken has no public way to read these; its README extends an encoding through the same three.
    entries = {token: piece for piece, token in encoding._mergeable_ranks.items()}
    for name, token in encoding._special_tokens.items():
        if token not in entries or b"reserved" in entries[token]:  # o200k_harmony gives some ids two names
            entries[token] = name.encode()
    beside = {token: name.encode() for token, name in added.items() if token not in entries}
    special = [*encoding._special_tokens.values(), *beside]
    return Tokenizer(table(entries | beside), special_tokens=special, recipe=ByteBpe((encoding._pat_str,)))


def from_tekken(document: dict[str, Any]) -> Tokenizer:
    config = document["config"]
    reserved, size = config["default_num_special_tokens"], config["default_vocab_size"]
    names = {entry["rank"]: entry["token_str"] for entry in document.get("special_tokens") or ()}
    names = names or dict(enumerate(_TEKKEN_SPECIALS.split()))
    ordinary = {
        reserved + entry["rank"]: b64decode(entry["token_bytes"]) for entry in document["vocab"][: size - reserved]
    }
    pieces = list(table(ordinary))
    pieces[:reserved] = [names.get(token, f"<SPECIAL_{token}>").encode() for token in range(reserved)]
    return Tokenizer(pieces, special_tokens=range(reserved), recipe=ByteBpe((config["pattern"],)))
