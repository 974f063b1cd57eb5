"""A model of transformers in the decoding loop."""

import sys
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

from structout.hosts.loop.runner import ACCELERATOR_TOKENS_PER_PASS, CPU_TOKENS_PER_PASS, Logits, Read
from structout.hosts.transformers.context import context_length, decoder_prompt
from structout.hosts.transformers.forward import Continuations
from structout.processors.sequence import shared_length


class TransformersRunner:
    """Rows advance by different numbers of tokens, so each pass is padded on the right.

    Before the next pass that padding and any rejected drafts are dropped, which leaves the cache padded on the left.
    """

    def __init__(self, model: Any, opening: Sequence[int] | None = None) -> None:
        """`opening` is what the answer of an encoder-decoder model follows."""
        self.model = model
        self.width: int = model.config.get_text_config().vocab_size
        self.context_length = context_length(model)
        self._cache = cache = Continuations(model)
        self._opening = list(opening or decoder_prompt(model)) if model.config.is_encoder_decoder else None
        # A decoder, as BART's, may number its tokens by their slots, so its rows cannot be padded on the left.
        self.max_rows = sys.maxsize if cache.is_plain and self._opening is None else 1
        per_pass = CPU_TOKENS_PER_PASS if model.device.type == "cpu" else ACCELERATOR_TOKENS_PER_PASS
        self.tokens_per_pass = per_pass if cache.is_plain else 0
        self._prompts: list[list[int]] = []
        self._cached: list[_CachedRow] = []
        self._places: dict[int, int] = {}
        """By row of the batch: the row of the cache that it goes on from."""
        self._slots = 0

    def start(self, prompts: Sequence[Sequence[int]], max_tokens: int) -> None:
        self._prompts, self._places = list(map(list, prompts)), dict.fromkeys(range(len(prompts)), 0)
        if self._opening is not None:
            self._cache.encode(prompts[0], {})
            self._prompts, self._cached = [self._opening], []
        elif len(prompts) > 1 and (shared := min(shared_length(prompts[0][:-1], prompt) for prompt in prompts)):
            self._read([0], [self._prompts[0][:shared]], [1])  # A system message or a schema is read only once.

    def forward(self, reads: Mapping[int, Read]) -> list[Logits]:
        texts = [[*self._prompts[row], *read.answer] for row, read in reads.items()]
        logits = self._read([self._places[row] for row in reads], texts, [read.keep for read in reads.values()])
        self._places = {row: place for place, row in enumerate(reads)}
        return logits

    def _read(self, places: list[int], texts: list[list[int]], keeps: list[int]) -> list[Logits]:
        known = self._trim(places, texts, keeps)
        unread = [text[length:] for text, length in zip(texts, known, strict=True)]
        width = max(map(len, unread))
        wanted = [range(len(tokens) - keep, len(tokens)) for tokens, keep in zip(unread, keeps, strict=True)]
        columns = sorted({column for row in wanted for column in row})
        padded = [tokens + tokens[-1:] * (width - len(tokens)) for tokens in unread]
        logits = self._cache.forward(padded, columns, **self._layout(known, texts, width))
        self._cached = [_CachedRow(text, self._slots + len(tokens)) for text, tokens in zip(texts, unread, strict=True)]
        self._slots += width
        firsts = [columns.index(row[0]) for row in wanted]
        return [row[at : at + keep].cpu().numpy() for row, at, keep in zip(logits, firsts, keeps, strict=True)]

    def _trim(self, places: list[int], texts: list[list[int]], keeps: list[int]) -> list[int]:
        """Leave in the cache only the start of each text, and say how many tokens that is."""
        cached, self._cached = self._cached, []  # If the pass fails, nothing of the cache is trusted.
        rows = [cached[place] if cached else _CachedRow([], 0) for place in places]
        known = [shared_length(row.tokens, text[:-keep]) for row, text, keep in zip(rows, texts, keeps, strict=True)]
        if not self._cache.is_plain and not len(rows[0].tokens) == known[0] == len(texts[0]) - 1:
            known = [0]  # A recurrent state can only go on by one token.
        ends = [row.end - len(row.tokens) + length for row, length in zip(rows, known, strict=True)]
        if not any(known):
            self._cache.clear()
        elif places == list(range(len(cached))) and set(ends) == {max(known)}:
            self._cache.crop(self._slots - max(known))
        else:
            self._cache.realign(places, ends, max(known))
        self._slots = max(known)
        return known

    def _layout(self, known: list[int], texts: list[list[int]], width: int) -> dict[str, Any]:
        """What tells the model of the padding."""
        rows = zip(known, texts, strict=True)
        layout = self._cache.positions([min(start + at, len(text) - 1) for at in range(width)] for start, text in rows)
        if len(texts) > 1:
            slots = self._cache.tensor(range(-self._slots, width))
            layout["attention_mask"] = (slots >= -self._cache.tensor(known)[:, None]).long()
        return layout


class _CachedRow(NamedTuple):
    tokens: list[int]
    end: int
    """The slot after its last token."""
