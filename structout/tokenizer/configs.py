"""What the files beside a vocabulary say about it: added tokens, special tokens and stop tokens."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.core import Tokenizer, with_stop_tokens
from structout.tokenizer.stops import well_known_stops

Json = dict[str, Any]

_ROLES = ("bos", "eos", "unk", "pad", "sep", "cls", "mask")


@dataclass(frozen=True)
class Configs:
    tokenizer: Json = field(default_factory=dict)
    generation: Json = field(default_factory=dict)
    model: Json = field(default_factory=dict)

    @classmethod
    def of(cls, files: Mapping[str, Json]) -> "Configs":
        """From the contents of files, by their standard names."""
        tokenizer = files.get("tokenizer_config.json", {})
        if "added_tokens_decoder" not in tokenizer:  # before it, two other files did its job
            added = {token: {"content": name} for name, token in files.get("added_tokens.json", {}).items()}
            tokenizer = tokenizer | files.get("special_tokens_map.json", {}) | {"added_tokens_decoder": added}
        return cls(tokenizer, files.get("generation_config.json", {}), files.get("config.json", {}))

    def added_tokens(self) -> dict[int, Json]:
        return {int(token): entry for token, entry in (self.tokenizer.get("added_tokens_decoder") or {}).items()}

    def token_name(self, key: str) -> str | None:
        """`key` is a role, such as `bos_token`."""
        return _name(self.tokenizer.get(key))

    def special_names(self) -> set[str]:
        entries = [self.tokenizer.get(f"{role}_token") for role in _ROLES]
        for key in "additional_special_tokens", "extra_special_tokens":
            more = self.tokenizer.get(key) or ()
            entries += more.values() if isinstance(more, dict) else more
        return {name for entry in entries if (name := _name(entry))}

    def with_stops(self, tokenizer: Tokenizer) -> Tokenizer:
        """Stop at the tokenizer's end token and at the model's, or if none is named, at the well-known ones."""
        pieces = tokenizer.pieces
        stops = {token for token in self._end_ids() if 0 <= token < len(pieces)}  # a class's default id may lie outside
        if name := self.token_name("eos_token"):
            if (token := tokenizer.special_token(name)) is not None:
                stops.add(token)
            elif name.encode() in pieces:
                stops.add(pieces.index(name.encode()))
        return with_stop_tokens(tokenizer, stops or well_known_stops(pieces, tokenizer.special_tokens))

    def _end_ids(self) -> list[int]:
        # As in transformers, the model's config counts only if the generation config is silent.
        for config in self.generation, self.model, self.model.get("text_config") or {}:
            if (ids := config.get("eos_token_id")) is not None:
                listed = ids if isinstance(ids, list) else [ids]
                if not all(type(token) is int for token in listed if token is not None):
                    raise TokenizerError(f"the model's eos_token_id must be an integer or a list of them, not {ids!r}")
                return [token for token in listed if token is not None]
        return []


def _name(entry: Any) -> str | None:
    """Configs write a token as its name, or as an object that has the name as `content`."""
    name = entry.get("content") if isinstance(entry, dict) else entry
    return name if isinstance(name, str) else None
