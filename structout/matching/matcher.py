"""One sequence under one grammar."""

import logging
from collections.abc import Iterable
from operator import index
from time import perf_counter, thread_time
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from structout.backends.protocol import EngineError
from structout.errors import GrammarError, LimitError, StructoutError
from structout.matching.budget import Budgeted, Hurried
from structout.matching.cache import MaskCache, MaskRef, Page
from structout.matching.follower import Follower
from structout.matching.state import Finished, State
from structout.tokenizer.detokenizer import as_list

if TYPE_CHECKING:
    from structout.grammar import Grammar

logger = logging.getLogger(__name__)

_RECENT = 64
_CHECKPOINT = 256
_HELD_BACK = 4
_MASKS_ON_CREDIT = 25


class Failed(State):
    """The state of a matcher in error. It has no mask of its own, so that every batch notices it."""

    __slots__ = ("error",)

    def __init__(self, error: StructoutError) -> None:
        super().__init__(can_stop=False)
        self.error = error

    def advance(self, token: int) -> None:
        return None


class Matcher:
    """Follows one sequence of tokens. Get one from `Grammar.matcher` or `StructuredOutputManager.grammar_init`.

    One thread at a time may use it; its forks are independent of it.
    """

    __slots__ = ("__weakref__", "_cache", "_debt", "_finished", "_follower", "_grammar", "_state", "_tokens", "_trail")

    def __init__(self, start: State, finished: Finished, cache: MaskCache, follower: Follower) -> None:
        self._grammar: Grammar | None = None
        self._cache = cache
        self._debt: float | None = None
        """The milliseconds by which the latest masks have overrun their allowance; None until one has been slow."""
        self._finished = finished
        self._state = start
        self._follower = follower
        self._tokens = follower.tokens
        self._trail: list[State | None] = []
        """The state before each token; None where it is left to be found again."""

    @property
    def grammar(self) -> "Grammar | None":
        """None if the request has only options, such as bad words."""
        return self._grammar

    @property
    def tokens(self) -> tuple[int, ...]:
        """The tokens accepted so far."""
        return tuple(self._tokens)

    @property
    def can_stop(self) -> bool:
        """Whether the text is complete: a stop token is allowed, or has been accepted."""
        return self._state.can_stop or self.finished

    @property
    def finished(self) -> bool:
        """Whether a stop token has been accepted."""
        return isinstance(self._state.core(), Finished)

    @property
    def error(self) -> StructoutError | None:
        """Why the matcher has failed. It then accepts nothing, and its mask offers only stop tokens."""
        return self._state.error if isinstance(self._state, Failed) else None

    @property
    def shaped_by_budget(self) -> bool:
        """Whether `max_tokens` has narrowed a mask, so that the model may have wanted to say more."""
        return isinstance(self._state, Budgeted) and self._state.shaped

    def bitmask(self) -> NDArray[np.int32]:
        """The tokens allowed next: token `t` is bit `t % 32` of word `t // 32`."""
        page = self._cache.trim()
        return page.read(self._mask_on(page)).copy()

    def allowed_tokens(self) -> list[int]:
        """The ids that `bitmask` allows, ascending."""
        return np.flatnonzero(self._cache.vocabulary.flags(self.bitmask())).tolist()

    def accept(self, tokens: int | Iterable[int]) -> bool:
        """Take all of the tokens, or none."""
        listed = as_list(tokens)
        taken = self._take(listed)
        if taken < len(listed):
            self._undo(taken)
        return taken == len(listed) and self.error is None

    def validate(self, tokens: int | Iterable[int]) -> int:
        """How many of the tokens, from the first on, would be accepted."""
        taken = self._take(as_list(tokens))
        self._undo(taken)
        return taken

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` tokens. An error stays."""
        if not 0 <= (n := index(n)) <= len(self._tokens):
            raise ValueError(f"cannot roll back {n} tokens: {len(self._tokens)} have been accepted")
        self._undo(n)

    def fork(self) -> "Matcher":
        twin = Matcher(self._state, self._finished, self._cache, self._follower.fork())
        twin._grammar, twin._trail, twin._debt = self._grammar, self._trail.copy(), self._debt
        return twin

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> "Matcher":
        return self.fork()

    def __reduce__(self) -> Any:
        raise TypeError("a Matcher does not pickle; send its grammar and its tokens")

    def forced_tokens(self) -> list[int]:
        """The tokens of the text that must come next, cut as the model's tokenizer would. They are not accepted yet.

        A tail that could share a token with what follows it is left for the model to write.
        """
        vocabulary = self._cache.vocabulary
        try:
            tokens = vocabulary.cut(self._state.forced_bytes(self._cache.trim(), self._follower))
            states = [self._state]
            for token in tokens:
                if not (token < vocabulary.size and (after := states[-1].advance(token))):
                    return tokens[: len(states) - 1]
                states.append(after)
            for keep in range(max(len(tokens) - _HELD_BACK, 0), len(tokens)):
                tail = b"".join(vocabulary.pieces[token] for token in tokens[keep:])
                longer = (token for token in vocabulary.starting_with(tail) if vocabulary.pieces[token] != tail)
                if any(map(states[keep].advance, longer)):
                    return tokens[:keep]
        except Exception as error:
            self._fail(error)
            return []
        return tokens

    def _take(self, tokens: list[int]) -> int:
        for taken, token in enumerate(tokens):
            if not self._step(token):
                return taken
        return len(tokens)

    def _step(self, token: int) -> bool:
        state, cache = self._state, self._cache
        if not 0 <= token < cache.vocabulary.size:
            return False
        try:
            after = state.advance(token)
        except Exception as error:
            self._fail(error)
            return False
        if after is None:
            return False
        self._state = after
        self._tokens.append(token)
        trail = self._trail
        trail.append(state)
        # A state of one's own may hold all the text of an item; keeping each would take quadratic memory.
        if (old := len(trail) - _RECENT) > 0 and old % _CHECKPOINT:
            trail[old] = None
        if cache.page.state_bytes > cache.limits.mask_cache_bytes:
            cache.trim()
        return True

    def _undo(self, count: int) -> None:
        if not count:
            return
        tokens, trail, failed = self._tokens, self._trail, isinstance(self._state, Failed)
        start = length = len(tokens) - count
        while (state := trail[start]) is None:
            start -= 1
        replay = tokens[start:length]
        del tokens[length if failed else start :], trail[length if failed else start :]
        if not failed:
            self._state = state
            self._take(replay)
        self._follower.rewind()

    def _mask_on(self, page: Page) -> MaskRef:
        if self.error is None:
            try:
                if (mask := self._state.mask).page_id is not page.id:
                    clock = perf_counter if self._debt is None else thread_time  # The CPU clock is a system call.
                    started = clock()
                    mask = self._state.mask_on(page, self._follower)
                    if self._overdraws(1000 * (clock() - started)):
                        mask = self._hurry().mask_on(page, self._follower)
                return mask
            except Exception as error:
                self._fail(error)
        return self._finished.mask_on(page, self._follower)

    def _overdraws(self, milliseconds: float) -> bool:
        """A whole batch waits for its slowest mask, and no engine's own limits bound the time that one takes."""
        allowed = self._cache.limits.mask_milliseconds
        if self._debt is None:
            self._debt = 0.0 if milliseconds > allowed else None
            return False
        self._debt = max(self._debt + milliseconds - allowed, 0.0)
        return self._debt > _MASKS_ON_CREDIT * allowed

    def _hurry(self) -> State:
        """End a request that is too slow: with a valid answer if its budget knows the way to one."""
        allowed = self._cache.limits.mask_milliseconds
        reason = f"this request's masks take more than {allowed:,} ms each: its grammar is too ambiguous or complex"
        if not isinstance(self._state, Budgeted):
            raise LimitError(reason, "mask_milliseconds")
        if not isinstance(self._state, Hurried):
            logger.warning("an answer is led to its end after %d tokens: %s", len(self._tokens), reason)
            self._state = Hurried(self._state)
        return self._state

    def _fail(self, error: Exception) -> None:
        """Whatever goes wrong in one request must not reach the step that serves the others."""
        if not isinstance(error, StructoutError):
            cause, error = error, EngineError(f"an internal fault ended this request: {type(error).__name__}")
            error.__cause__ = cause
        # A GrammarError may quote a client's bad word.
        why = "no token can continue its text" if isinstance(error, GrammarError) else error
        logger.warning("a matcher failed after %d tokens: %s", len(self._tokens), why)
        self._state = Failed(error)

    def _repr_html_(self) -> str:
        from structout.inspection.views import matcher_html

        return matcher_html(self, self._cache.vocabulary.tokenizer, self._finished.stops)

    def __repr__(self) -> str:
        status = "failed" if self.error else "finished" if self.finished else "can stop" if self.can_stop else "open"
        return f"<Matcher after {len(self._tokens)} tokens: {status}>"
