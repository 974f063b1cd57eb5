"""Which tokens end a generation."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

_END_NAMES = frozenset(
    name.encode()
    for name in (
        "</s>",
        "<eos>",
        "<EOT>",
        "_<EOT>",
        "[EOT]",
        "[EOS]",
        "<end_of_turn>",
        "<end_of_utterance>",
        "<turn|>",
        "<|call|>",
        "<|calls|>",
        "<|end|>",
        "<|end_of_text|>",
        "<|endoftext|>",
        "<|eom|>",
        "<|eom_id|>",
        "<|eot|>",
        "<|eot_id|>",
        "<|flush|>",
        "<|im_end|>",
        "<|return|>",
        "<|END_OF_TURN_TOKEN|>",
        "<｜end▁of▁sentence｜>",
    )
)


def well_known_stops(pieces: Sequence[bytes], candidates: Iterable[int]) -> set[int]:
    """The candidates that bear the name of some model family's end token."""
    found = {pieces[token]: token for token in candidates if pieces[token] in _END_NAMES}
    if {b"<|call|>", b"<|return|>"} <= found.keys() or {b"<|calls|>", b"<|flush|>"} <= found.keys():
        found.pop(b"<|end|>", None)  # in these chat formats it ends one message, and the answer may still follow
    return set(found.values())


def token_name(entry: Any) -> str | None:
    """Configs write a token as its name, or as an object that has the name as `content`."""
    name = entry.get("content") if isinstance(entry, Mapping) else entry
    return name if isinstance(name, str) and name else None


def configured_stops(
    pieces: Sequence[bytes], eos_name: str | None, generation: Mapping[str, Any], model: Mapping[str, Any]
) -> set[int]:
    """The tokenizer's end token, with those of `generation_config.json`, or failing that of `config.json`."""
    stops = set()
    if eos_name and (name := eos_name.encode(errors="replace")) in pieces:
        stops.add(len(pieces) - 1 - pieces[::-1].index(name))  # an added token comes after any that looks the same
    for config in generation, model, model.get("text_config"):
        if isinstance(config, Mapping) and (named := config.get("eos_token_id")) is not None:
            ids = named if isinstance(named, list) else [named]
            # Configs keep their class's default id even where the vocabulary has no such token.
            return stops | {token for token in ids if type(token) is int and 0 <= token < len(pieces)}
    return stops
