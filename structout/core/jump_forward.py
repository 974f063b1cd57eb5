"""The tokens that a grammar leaves no choice about."""

from typing import Final

from structout.core.positions.search import forced
from structout.core.sequence import TokenSequence

_HELD_BACK: Final = 4


def forced_tokens(sequence: TokenSequence) -> list[int]:
    """They are cut as the model's tokenizer would. A tail that could share a token with what follows is left out."""
    vocabulary = sequence.space.vocabulary
    try:
        with sequence.space.meter():
            tokens = vocabulary.cut(forced(sequence.state.position))
    except Exception as error:
        sequence.fail(error)
        return []
    taken = keep = sequence.take(tokens)
    for start in reversed(range(max(taken - _HELD_BACK, 0), taken)) if taken == len(tokens) else ():
        sequence.undo(1)
        taken -= 1
        texts = [vocabulary.texts[token] for token in tokens[start:]]
        if all(texts) and any(sequence.step(token) for token in vocabulary.longer_than(b"".join(texts))):
            sequence.undo(1)
            keep = start
    sequence.undo(taken)
    return tokens[:keep] if sequence.error is None else []
