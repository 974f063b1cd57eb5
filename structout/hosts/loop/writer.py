"""Writes one answer, a token at a time, and goes back where a token has led the model into a corner."""

import math
from collections.abc import Generator, Sequence
from itertools import accumulate
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from structout.core.masks.rows import tokens_in
from structout.errors import StructoutError
from structout.hosts.loop.numbers import end_of_number, integer_before, may_be_separated, rest_of_number
from structout.hosts.loop.sampling import Sampler
from structout.hosts.loop.transcript import Step, Transcript, check_numbers, observe, piece_of, unmasked_step
from structout.matcher import Matcher
from structout.processors.sequence import Scores, constrained
from structout.tokenizer import Tokenizer

_T = TypeVar("_T")
Asking: TypeAlias = Generator[list[int], Scores, _T]
"""Yields an answer so far, and is sent the model's logits after it. How they are computed is up to `decode`."""


class Writer(Transcript):
    """`limit` counts the stop token. With `details`, each step keeps the probabilities of the likeliest tokens."""

    def __init__(
        self,
        matcher: Matcher,
        prompt: Sequence[int],
        limit: int,
        sampler: Sampler,
        *,
        stop_tokens: frozenset[int] | None = None,
        details: bool = False,
    ) -> None:
        super().__init__()
        self.matcher = matcher
        self.prompt = list(prompt)
        self.limit = limit
        self.context: list[int] = []
        """The answer as the model sees it: `tokens`, and the separators inside numbers that they leave out."""
        self._sampler = sampler
        self._details = details
        self._tokenizer: Tokenizer = matcher.grammar.tokenizer
        self._stops = stop_tokens or self._tokenizer.stop_tokens
        self._latest: tuple[list[int], Scores] | None = None

    def write(self) -> Asking[None]:
        try:
            yield from self._write()
        except StructoutError as error:
            self.failure = error
        self.settled, self._latest = len(self.tokens), None

    def _write(self) -> Asking[None]:
        matcher = self.matcher
        previous: tuple[Scores, Scores] | None = None
        while not matcher.finished and len(self.context) < self.limit:
            if (stop := self._certain_stop()) is not None:
                self._take(stop, Step(stop, {stop: 1.0}))
                return
            banned = matcher.ruled_out_by_bad_words() if previous else None
            self.settled = len(self.tokens) - (banned is not None)
            scores = yield from self._scores(self.context)
            masked = constrained(scores, matcher)
            if end := end_of_number(matcher, scores, masked):
                masked[end[0]] = end[1]
            if previous and banned is not None and self._ends_a_bad_word(scores, masked, tokens_in(banned)):
                scores, masked = self._go_back(*previous) or (scores, masked)
            token = self._sampler.choose(self.context, masked)
            step = observe(matcher, scores, masked, self._sampler.temperature, self._details)
            previous = scores, masked
            wanted = step.top if step.is_refused and may_be_separated(self._piece(step.top)) else token
            if (integer := integer_before(matcher, self._piece(wanted))) is None:
                self._take(token, step)
            elif (yield from self._take_after_integer(integer, wanted, token, step)):
                previous = None

    def _certain_stop(self) -> int | None:
        """After a last bracket the grammar leaves nothing but a stop token, which is worth no pass of the model."""
        if not (self.tokens and self.matcher.can_stop and self._piece(self.tokens[-1]).endswith((b"}", b"]"))):
            return None
        allowed = self.matcher.allowed_tokens()
        is_certain = allowed and self._stops.issuperset(allowed) and self.matcher.ruled_out_by_budget() is None
        return allowed[0] if is_certain else None

    def _scores(self, context: list[int]) -> Asking[Scores]:
        """The latest are kept: a look ahead has often asked for them, and logits processors expect each step once."""
        if self._latest is None or self._latest[0] != context:
            scores = self._sampler.adjust(context, (yield context))
            check_numbers(scores)
            self._latest = context, scores
        return self._latest[1]

    def _take(self, token: int, step: Step) -> None:
        if not self.matcher.accept(token):
            raise self.matcher.error or StructoutError("the model gives no usable score to any allowed token")
        self.tokens.append(token)
        self.steps.append(step)
        self.context = [*self.context, token]

    def _take_back(self) -> None:
        self.matcher.rollback(1)
        del self.tokens[-1], self.steps[-1]
        self.context = self.context[:-1]

    def _piece(self, token: int) -> bytes:
        return piece_of(self._tokenizer, token)

    def _ends_a_bad_word(self, scores: Scores, masked: Scores, banned: NDArray[np.intp]) -> bool:
        """Whether the model wants to end a word that the mask only lets it lengthen, as `Tokyo` to `TokyoITS`."""
        # `banned` has only tokens that the grammar allows, so it lacks `",` after an object's last string.
        wanted = [int(scores.argmax())]
        banned = banned[banned < len(scores)]
        if len(banned) and scores[best := int(banned[scores[banned].argmax()])] > masked.max():
            wanted.append(best)
        for token in wanted:
            first_character = self._piece(token).decode(errors="ignore")[:1]
            start = [token] if token in self._stops else self._tokenizer.encode_fragment(first_character)
            if start and start[0] in banned:
                return True
        return False

    def _go_back(self, scores: Scores, masked: Scores) -> tuple[Scores, Scores] | None:
        """Return to the step with these scores, and bar the token that was taken there; None if it has no other."""
        masked[self.tokens[-1]] = -np.inf
        if masked.max() == -np.inf:
            return None
        self._take_back()
        return scores, masked

    def _take_after_integer(self, integer: str, separator: int, token: int, step: Step) -> Asking[bool]:
        """Take `token`, unless the separator that the model wants turns out to be inside a number, as in `1,250`.

        Then the rest of the number is taken as JSON writes it, and the result is true.
        """
        before = self.context
        if token == separator:  # so that the look ahead has drafts
            self._take(token, step)
        ahead, steps = [separator], [step]
        while may_be_separated(text := b"".join(map(self._piece, ahead))) and len(before) + len(ahead) < self.limit:
            steps.append(unmasked_step((yield from self._scores([*before, *ahead])), self._details))
            ahead.append(steps[-1].top)
        if token == separator:
            self._take_back()
        length, rest = rest_of_number(integer, text)
        ends = list(accumulate(len(self._piece(one)) for one in ahead))
        digits = self._tokenizer.encode_fragment(rest) if length in ends else []
        if digits and self.matcher.validate(digits) == len(digits):
            ahead = ahead[: ends.index(length) + 1]
            belief = math.prod(seen.probabilities.get(one, 1.0) for one, seen in zip(ahead, steps, strict=False))
            for digit in digits:
                self._take(digit, Step(digit, {digit: belief ** (1 / len(digits))}))
            self.context = [*before, *ahead]
            return True
        if rest.isdigit():
            step = step._replace(cut_by="bound" if self.matcher.ruled_out_by_budget() is None else "budget")
        self._take(token, step)
        return False
