"""The loop that writes one answer."""

from collections.abc import Callable, Iterator, Sequence

import numpy as np
from numpy.typing import NDArray

from structout.errors import StructoutError
from structout.hosts.answers import NAN_LOGITS
from structout.hosts.runners import Logits, Runner
from structout.kernels import apply_bitmask
from structout.matcher import Matcher


def decode(
    runner: Runner,
    prompt: Sequence[int],
    matcher: Matcher,
    limit: int,
    *,
    temperature: float = 0.0,
    seed: int | None = None,
    jump_forward: bool = True,
    observe: Callable[[Logits], None] | None = None,
) -> Iterator[list[int]]:
    """The answer's tokens as `matcher` accepts them, up to `limit`, without the stop token.

    Tokens that the grammar forces cost no pass of their own: the model reads them along with the next that it chose.
    `observe` is shown the scores of each choice before they are masked. The highest is what the model would write.
    """
    random = np.random.default_rng(seed)
    unread, count = runner.start(prompt, limit), 0
    while count < limit:
        tokens = matcher.forced_tokens()[: limit - count] if jump_forward else []
        if not tokens:
            mask = matcher.bitmask()
            # Where the budget leaves one token, the model is still asked, to learn whether it would have chosen it.
            may_skip = jump_forward and matcher.ruled_out_by_budget() is None
            if (token := _only_token(mask) if may_skip else None) is None:
                scores, unread = checked_logits(runner, unread), []
                if temperature:  # The largest logit after Gumbel noise is a sample of the softmax.
                    scores += temperature * random.gumbel(size=len(scores))
                if observe:
                    observe(scores)
                apply_bitmask(scores, mask)
                token = int(np.argmax(scores))
            tokens = [token]
        if not matcher.accept(tokens):
            raise matcher.error or StructoutError("the model gives no usable score to any allowed token")
        if matcher.finished:
            return
        unread, count = [*unread, *tokens], count + len(tokens)
        yield tokens


def checked_logits(runner: Runner, tokens: Sequence[int]) -> Logits:
    """A mask would make a valid answer even of logits that are no numbers."""
    logits = runner.forward(tokens)
    if not np.isfinite(logits.max()):
        raise StructoutError(NAN_LOGITS)
    return logits


def _only_token(mask: NDArray[np.int32]) -> int | None:
    words = np.flatnonzero(mask)
    bits = int(mask[words[0]]) & 0xFFFF_FFFF if len(words) == 1 else 0
    return int(words[0]) * 32 + bits.bit_length() - 1 if bits.bit_count() == 1 else None
