"""Tokens to text, one step at a time.

`tokenizers.decoders.DecodeStream` can fail for good in mid-stream, repeats a prompt that ends inside a character, and
is quadratic on invalid bytes. Here the whole state is the few bytes of one unfinished character.
"""

from codecs import utf_8_decode
from collections.abc import Iterable, Sequence
from operator import index

from structout.tokenizer.encoder import Pieces


class Detokenizer:
    """The text of one sequence. Get one from `Tokenizer.detokenizer`. It has one owner at a time."""

    __slots__ = ("_drop_space", "_opening", "_pending", "_pieces", "_size")

    def __init__(self, pieces: Pieces, prompt_ids: Iterable[int], drops_leading_space: bool) -> None:
        self._pieces = pieces
        self._size = len(pieces)
        tail = b""  # an unfinished character is at most three bytes
        for token in reversed(as_list(prompt_ids)):
            if 0 <= token < self._size and len(tail := pieces[token] + tail) >= 3:
                break
        self._pending = tail[utf_8_decode(tail, "replace", False)[1] :]
        self._drop_space = drops_leading_space and not tail
        self._opening = self._drop_space or bool(self._pending)

    def step(self, ids: int | Iterable[int]) -> str:
        """The whole characters that these tokens add. An id outside the vocabulary adds none."""
        if type(ids) is list and len(ids) == 1:
            ids = ids[0]
        if type(ids) is not int:
            data = self._join(ids)
        elif ids >= 0 and ids < self._size:  # quicker than a chained comparison
            data = self._pieces[ids]
        else:
            return ""
        if self._opening:
            data = self._open(data)
        if self._pending:
            data = self._pending + data
        elif data.isascii():
            return data.decode()
        text, used = utf_8_decode(data, "replace")
        self._pending = data[used:] if used else data
        return text

    def flush(self) -> str:
        """End the text: U+FFFD if it stops inside a character, and otherwise nothing."""
        pending, self._pending = self._pending, b""
        return "" if self._opening else pending.decode(errors="replace")

    def _join(self, ids: int | Iterable[int]) -> bytes:
        pieces, size = self._pieces, self._size
        return b"".join([pieces[token] for token in as_list(ids) if 0 <= token < size])

    def _open(self, data: bytes) -> bytes:
        """Join the first bytes of the output to the prompt."""
        if not data:
            return data
        self._opening = False
        if len((self._pending + data[:1]).decode(errors="replace")) > 1:
            self._pending = b""  # the output does not go on with the prompt's last character, so that is not ours
        return data.removeprefix(b" ") if self._drop_space else data


def detokenize_batch(detokenizers: Sequence[Detokenizer], ids: Iterable[int | Iterable[int]]) -> list[str]:
    """Step each detokenizer by its own token or list of tokens. They may belong to different tokenizers."""
    rows = ids.tolist() if hasattr(ids, "tolist") else list(ids)
    if len(rows) != len(detokenizers):
        raise ValueError(f"got ids for {len(rows)} sequences, and {len(detokenizers)} detokenizers")
    return list(map(Detokenizer.step, detokenizers, rows))


def as_list(ids: int | Iterable[int]) -> list[int]:
    """Plain integers from one id, or from any iterable, array or tensor of them."""
    if hasattr(ids, "tolist"):
        ids = ids.tolist()
    try:
        return [ids] if isinstance(ids, int) else list(map(index, ids))
    except TypeError as error:
        raise TypeError(f"token ids must be one integer or a flat sequence of integers: {error}") from None
