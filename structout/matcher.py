"""One sequence under one grammar."""

from collections.abc import Iterable, Sequence
from operator import index
from typing import Any

import numpy as np
from numpy.typing import NDArray

from structout.core.batch import BatchStepper, Trees, row_count
from structout.core.drafts import Drafter
from structout.core.jump_forward import forced_tokens
from structout.core.masks.cache import MaskCache
from structout.core.masks.rows import tokens_in
from structout.core.positions.position import BEFORE_ANSWER
from structout.core.sequence import SequenceHolder, TokenSequence
from structout.errors import StructoutError
from structout.kernels import BatchMask
from structout.options import Draft, DraftTree
from structout.tokenizer.detokenizer import as_list

_LONGEST_DRAFT = 4096


class Matcher(SequenceHolder):
    """Follows one sequence of tokens. Get one from `Grammar.matcher` or `StructuredOutputManager.grammar_init`.

    One thread at a time may use it; its forks are independent of it.
    """

    def __init__(self, sequence: TokenSequence, grammar: object = None) -> None:
        super().__init__(sequence)
        self._grammar = grammar
        self._drafter: Drafter | None = None

    @property
    def grammar(self) -> Any:
        """Its `Grammar`; None if the request has only options, such as bad words."""
        return self._grammar

    @property
    def tokens(self) -> tuple[int, ...]:
        """The tokens accepted so far."""
        return tuple(self._sequence.tokens)

    @property
    def in_answer(self) -> bool:
        """Whether the answer has begun. Under `Reasoning` it is false until the thought has ended or been skipped."""
        return self._sequence.state.position.flags & BEFORE_ANSWER == 0

    @property
    def answer_tokens(self) -> tuple[int, ...]:
        """`tokens` without the thought and its markers."""
        return tuple(self._sequence.answer()) if self.in_answer else ()

    @property
    def can_stop(self) -> bool:
        """Whether the text is complete: a stop token is allowed, or has been accepted."""
        return self._sequence.can_stop()

    @property
    def finished(self) -> bool:
        """Whether a stop token has been accepted."""
        return self._sequence.is_finished()

    @property
    def error(self) -> StructoutError | None:
        """Why the matcher has failed. It then accepts nothing, and its mask offers only stop tokens."""
        return self._sequence.error

    @property
    def shaped_by_budget(self) -> bool:
        """Whether `max_tokens` has narrowed a mask, so that the model may have wanted to say more."""
        return self._sequence.is_shaped()

    def bitmask(self) -> NDArray[np.int32]:
        """The tokens allowed next: token `t` is bit `t % 32` of word `t // 32`."""
        masks = self._sequence.space.cache.trim()
        return masks.read(self._sequence.mask(masks)).copy()

    def ruled_out_by_budget(self) -> NDArray[np.int32] | None:
        """The tokens that `bitmask` lacks only because of `max_tokens`, in the same layout; None if there are none."""
        return self._sequence.ruled_out_by_budget(self._sequence.space.cache.trim())

    def ruled_out_by_bad_words(self) -> NDArray[np.int32] | None:
        """The tokens that the grammar allows and `bad_words` do not, in the same layout; None if there are none."""
        return self._sequence.ruled_out_by_bad_words(self._sequence.space.cache.trim())

    def allowed_tokens(self) -> list[int]:
        """The ids that `bitmask` allows, ascending."""
        tokens: list[int] = tokens_in(self.bitmask()).tolist()
        return tokens

    def accept(self, tokens: int | Iterable[int]) -> bool:
        """Take all of the tokens, or none."""
        listed = as_list(tokens)
        taken = self._sequence.take(listed, True)
        if taken < len(listed):
            self._sequence.undo(taken)
        return taken == len(listed) and self.error is None

    def validate(self, tokens: int | Iterable[int]) -> int:
        """How many of the tokens, from the first on, would be accepted."""
        taken = self._sequence.take(as_list(tokens))
        self._sequence.undo(taken)
        return taken

    def can_finish_within(self, max_tokens: int, after: int | Iterable[int] = ()) -> bool:
        """Whether so many more tokens, the stop token included, are enough to finish once `after` has been accepted.

        The matcher does not move. It is true of tokens that would be refused, as that is no matter of the budget.
        """
        sequence, tokens = self._sequence, as_list(after)
        taken = sequence.take(tokens)
        try:
            return taken < len(tokens) or sequence.can_finish_within(index(max_tokens))
        except StructoutError:
            return True
        finally:
            sequence.undo(taken)

    def rollback(self, n: int = 1) -> None:
        """Undo the last `n` tokens. An error stays."""
        if not 0 <= (n := index(n)) <= len(self._sequence.tokens):
            raise ValueError(f"cannot roll back {n} tokens: {len(self._sequence.tokens)} have been accepted")
        self._sequence.undo(n)

    def fork(self, *, max_tokens: int | None = None) -> "Matcher":
        """An independent copy. With `max_tokens` it finishes within so many more tokens, or that is a `LimitError`."""
        copy = self._sequence.fork()
        if max_tokens is not None:
            with copy.space.meter():
                copy.begin(index(max_tokens))
        matcher = Matcher(copy, self._grammar)
        matcher._drafter = self._drafter and self._drafter.fork()
        return matcher

    __copy__ = fork

    def __deepcopy__(self, memo: object) -> "Matcher":
        return self.fork()

    def __reduce__(self) -> Any:
        raise TypeError("a Matcher does not pickle; send its grammar and its tokens")

    def forced_tokens(self) -> list[int]:
        """The tokens of the text that must come next, cut as the model's tokenizer would. They are not accepted yet.

        A tail that could share a token with what follows it is left for the model to write.
        """
        return forced_tokens(self._sequence)

    def draft(self, limit: int, prompt: Sequence[int] | None = None) -> list[int]:
        """A guess at up to `limit` next tokens, for the model to verify. All are allowed, and none is accepted yet.

        It follows what the grammar forces and the structure of earlier answers, and copies from the ids of `prompt`.
        """
        if isinstance(prompt, (str, bytes)):
            raise TypeError("the prompt must be token ids, not text")
        if (limit := index(limit)) < 0:
            raise ValueError(f"the limit of a draft must be 0 or more, not {limit}")
        self._drafter = self._drafter or Drafter()
        return self._drafter.draft(self._sequence, min(limit, _LONGEST_DRAFT), prompt)

    def _repr_html_(self) -> str:
        from structout.inspection.views import matcher_html

        return matcher_html(self._sequence, self.allowed_tokens())

    def __repr__(self) -> str:
        status = "failed" if self.error else "finished" if self.finished else "can stop" if self.can_stop else "open"
        return f"<Matcher after {len(self._sequence.tokens)} tokens: {status}>"


def masks_of(
    matchers: Sequence[Matcher | None],
    drafts: Sequence[Draft] | None = None,
    stepper: BatchStepper | None = None,
    cache: MaskCache | None = None,
    vocab_size: int | None = None,
) -> BatchMask:
    """`StructuredOutputManager.grammar_bitmask`, for those who have no manager. One that has passes its own parts."""
    trees = None if drafts is None else _as_trees(drafts, len(matchers))
    step = (stepper or BatchStepper()).fill(cache, matchers, trees)
    return BatchMask._of(step, 0 if step else row_count(matchers, trees), vocab_size)


def _as_trees(drafts: Sequence[Draft], count: int) -> Trees:
    if len(drafts) != count:
        raise ValueError(f"there are {count} matchers and {len(drafts)} drafts")
    trees = []
    for draft in drafts:
        if isinstance(draft, DraftTree):
            trees.append((list(draft.tokens), list(draft.parents)))
        else:
            tokens = [] if draft is None else as_list(draft)
            trees.append((tokens, list(range(-1, len(tokens) - 1))))
    return trees
