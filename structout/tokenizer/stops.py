"""Which tokens end a generation."""

from collections.abc import Iterable, Sequence

LLAMA_CPP_END_NAMES = frozenset(
    "</s> <eos> <EOT> _<EOT> [EOT] [EOS] <end_of_turn> <end_of_utterance> <turn|> <|tool_response> <|call|> <|calls|> "
    "<|end|> <|end_of_text|> <|endoftext|> <|eom_id|> <|eot_id|> <|flush|> <|im_end|> <|return|> "
    "<｜end▁of▁sentence｜>".encode().split()
)
"""llama.cpp stops at these even if a file does not name them."""
END_NAMES = LLAMA_CPP_END_NAMES | {b"[e~[", b"<|eom|>", b"<|eot|>", b"<|END_OF_TURN_TOKEN|>"}


def well_known_stops(
    pieces: Sequence[bytes], candidates: Iterable[int], names: frozenset[bytes] = END_NAMES
) -> set[int]:
    """The candidates that bear the name of some model family's end token."""
    found = {pieces[token]: token for token in candidates if pieces[token] in names}
    if {b"<|call|>", b"<|return|>"} <= found.keys() or {b"<|calls|>", b"<|flush|>"} <= found.keys():
        found.pop(b"<|end|>", None)  # in these chat formats it ends one message, and the answer may still follow
    return set(found.values())
