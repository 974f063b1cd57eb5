"""Which tokens end a generation."""

from collections.abc import Iterable, Sequence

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
        "<|tool_response>",
        "[e~[",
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
