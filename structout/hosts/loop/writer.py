"""Writes one answer, a token at a time, and goes back where a token has led the model into a corner."""

import math
import re
from collections.abc import Callable, Generator, Sequence
from contextlib import suppress
from itertools import accumulate
from typing import TypeAlias, TypeVar

import numpy as np
from numpy.typing import NDArray

from structout.core.masks.rows import tokens_in
from structout.errors import GrammarError, StructoutError
from structout.hosts.loop.numbers import Integer, end_of_number, integer_before, takes
from structout.hosts.loop.sampling import Sampler
from structout.hosts.loop.transcript import (
    Step,
    Transcript,
    bytes_of,
    check_numbers,
    next_after_number,
    observe,
    piece_of,
    unmasked_step,
)
from structout.inspection.document import Document
from structout.matcher import Matcher
from structout.processors.sequence import Scores, constrained
from structout.tokenizer import Tokenizer

_T = TypeVar("_T")
Asking: TypeAlias = Generator[list[int], Scores, _T]
"""Yields an answer so far, and is sent the model's logits after it. How they are computed is up to `decode`."""

_TO_CLOSING_QUOTE = re.compile(rb'(?:[^"\\]|\\.)*"', re.DOTALL)
_LONGEST_DROPPED_STRING = 64
"""In tokens."""


class Writer(Transcript):
    """`limit` counts the stop token. With `details`, each step keeps the probabilities of the likeliest tokens.

    `may_drop_string` tells whether a matcher is inside a string that the answer can do without: an optional quote.
    """

    def __init__(
        self,
        matcher: Matcher,
        prompt: Sequence[int],
        limit: int,
        sampler: Sampler,
        *,
        stop_tokens: frozenset[int] | None = None,
        details: bool = False,
        may_drop_string: Callable[[Matcher], bool] = lambda _: False,
    ) -> None:
        super().__init__()
        self.matcher = matcher
        self.prompt = list(prompt)
        self.limit = limit
        self.context: list[int] = []
        """The answer as the model sees it: `tokens`, but with its own `1,250` for 1250, and its own dropped strings."""
        self._sampler = sampler
        self._details = details
        self._may_drop_string = may_drop_string
        self._tokenizer: Tokenizer = matcher.grammar.tokenizer
        self._stops = stop_tokens or self._tokenizer.stop_tokens
        self._scores_after: dict[tuple[int, ...], Scores] = {}
        """Those of a look ahead stay until the answer has passed them: logits processors expect each step once."""

    def write(self) -> Asking[None]:
        try:
            yield from self._write()
        except StructoutError as error:
            self.failure = error
        self.settled = len(self.tokens)
        self._scores_after.clear()

    def _write(self) -> Asking[None]:
        previous: tuple[Scores, Scores] | None = None
        while not (matcher := self.matcher).finished and len(self.context) < self.limit:
            if (stop := self._certain_stop()) is not None:
                self._take(stop, Step(stop, {stop: 1.0}))
                return
            banned = matcher.ruled_out_by_bad_words() if previous else None
            self.settled = len(self.tokens) - (banned is not None)
            scores = yield from self._scores(self.context)
            self._scores_after = {key: kept for key, kept in self._scores_after.items() if len(key) > len(self.context)}
            masked = constrained(scores, matcher)
            if end := end_of_number(matcher, scores, masked):
                masked[end[0]] = end[1]
            if previous and banned is not None and self._ends_a_bad_word(scores, masked, tokens_in(banned)):
                scores, masked = self._go_back(*previous) or (scores, masked)
            token = self._sampler.choose(self.context, masked)
            step = observe(matcher, scores, masked, self._sampler.temperature, self._details)
            previous = scores, masked
            wanted = next_after_number(self._tokenizer, step, token)
            if self._leaves_string(step, token):
                yield from self._end_dropped_string(step)
                previous = None
            elif (integer := integer_before(matcher, self._piece(wanted))) is None:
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
        if (key := tuple(context)) not in self._scores_after:
            self._scores_after[key] = self._sampler.adjust(context, (yield context))
            check_numbers(self._scores_after[key])
        return self._scores_after[key]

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

    def _leaves_string(self, step: Step, token: int) -> bool:
        """Whether the model wants another text than `token`, case apart, in a string that will then be dropped."""
        if not step.is_refused or step.cut_by:
            return False
        wanted, taken = (b"".join(self._piece(one).lstrip().lower().partition(b'"')[:2]) for one in (step.top, token))
        return not (wanted.startswith(taken) or taken.startswith(wanted)) and self._may_drop_string(self.matcher)

    def _end_dropped_string(self, step: Step) -> Asking[None]:
        """Let the model finish the string as it wants to, and end it in `tokens` as soon as the grammar allows.

        If the model saw what the mask makes of it, such as `"N"` for `"NY"`, it would write the next values like that.
        """
        before, own = self.context, [step.top]
        most = min(_LONGEST_DROPPED_STRING, self.limit - len(before))
        while not (string := _TO_CLOSING_QUOTE.match(bytes_of(self._tokenizer, own))) and len(own) < most:
            own.append(int((yield from self._scores([*before, *own])).argmax()))
        # A closing quote, or else the shortest token. The step with the refused token marks the string to be dropped.
        while Document(self._tokenizer.decode(self.matcher.answer_tokens)).unfinished:
            allowed = self.matcher.allowed_tokens()
            self._take(min(allowed, key=lambda one: (self._piece(one) != b'"', len(self._piece(one)))), step)
        after = string.string[string.end() :].decode(errors="ignore") if string else ""  # as the comma of `",`
        for token in self._tokenizer.encode_fragment(after) if takes(self.matcher, after) else ():
            self._take(token, Step(token, {}))
        room = self.limit - len(before) - len(own)
        if not self.matcher.can_finish_within(room):
            self.steps[-1] = self.steps[-1]._replace(cut_by="budget")
        elif string:
            self.context = [*before, *own]
            with suppress(GrammarError):  # A grammar that cannot promise to finish takes no budget.
                self.matcher = self.matcher.fork(max_tokens=room)

    def _look_ahead(self, integer: Integer, separator: int, step: Step) -> Asking[tuple[list[int], list[Step]]]:
        """The tokens that the model by itself would write, from `separator` to where the number's end is clear."""
        before, count = self.context, len(self.tokens)
        ahead, steps = [separator], [step]
        while integer.may_go_on(bytes_of(self._tokenizer, ahead)) and len(before) + len(ahead) < self.limit:
            if self.context == [*before, *ahead[:-1]] and self.matcher.validate(ahead[-1]):
                self._take(ahead[-1], steps[-1])  # so that the next pass has a draft
            steps.append(unmasked_step((yield from self._scores([*before, *ahead])), self._details))
            ahead.append(steps[-1].top)
        while len(self.tokens) > count:
            self._take_back()
        return ahead, steps

    def _take_after_integer(self, integer: Integer, separator: int, token: int, step: Step) -> Asking[bool]:
        """Take `token`, unless the separator that the model wants turns out to be inside a number, as in `1,250`.

        Then the rest of the number is taken as JSON writes it, and the result is true.
        """
        before = self.context
        ahead, steps = yield from self._look_ahead(integer, separator, step)
        pieces = list(map(self._piece, ahead))
        length, rest = integer.rest(b"".join(pieces))
        ends = list(accumulate(map(len, pieces)))
        if length in ends and takes(self.matcher, rest):
            digits = self._tokenizer.encode_fragment(rest)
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
