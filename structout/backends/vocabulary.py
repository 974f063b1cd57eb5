"""The one table that all engines are built from."""

from structout.tokenizer import Tokenizer


def row_words(tokenizer: Tokenizer) -> int:
    return -(-tokenizer.vocab_size // 32)


def is_text(tokenizer: Tokenizer, token: int) -> bool:
    """Whether a token can be part of a text. UTF-8 never has the byte 0xFF."""
    piece = tokenizer.pieces[token]
    return bool(piece) and 0xFF not in piece and token not in tokenizer.special_tokens


def marked_pieces(tokenizer: Tokenizer) -> list[bytes]:
    """Each id's bytes, and last an end token for the engine, which lies in a word of its own past the end of a row.

    A token that is not text starts with 0xFF, so that it matches only where a grammar names its id.
    """
    return [
        tokenizer.pieces[token] if token < tokenizer.vocab_size and is_text(tokenizer, token) else b"\xff<%d>" % token
        for token in range(32 * row_words(tokenizer) + 1)
    ]
