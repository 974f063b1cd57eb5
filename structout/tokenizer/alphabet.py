"""How vocabularies write bytes as printable text."""

import codecs
import re

_PRINTABLE = [*range(0x21, 0x7F), *range(0xA1, 0xAD), *range(0xAE, 0x100)]
_MOVED = [byte for byte in range(256) if byte not in _PRINTABLE]
# GPT-2's alphabet: a printable byte is itself, and the others follow in order from U+0100. gguf and transformers
# have this table, but take 0.2 s and 2 s to import. tokenizers lists its characters in no order, and decodes to text.
_ALPHABET = "".join(chr(0x100 + _MOVED.index(byte) if byte in _MOVED else byte) for byte in range(256))
_BYTE_OF = {ord(char): byte for byte, char in enumerate(_ALPHABET)}
_BYTE_TOKEN = re.compile("<0x([0-9A-Fa-f]{2})>")


def to_alphabet(data: bytes) -> str:
    return codecs.charmap_decode(data, "strict", _ALPHABET)[0]


def from_alphabet(token: str) -> bytes:
    """A token with a character from outside the alphabet was added by hand, and stands for itself."""
    try:
        return codecs.charmap_encode(token, "strict", _BYTE_OF)[0]
    except UnicodeEncodeError:
        return token.encode(errors="surrogateescape")


def raw_byte(token: str) -> bytes | None:
    """The byte of a SentencePiece token such as `<0x0A>`."""
    match = _BYTE_TOKEN.fullmatch(token)
    return bytes.fromhex(match[1]) if match else None
