"""A step for many sequences at once. The loops here are all that a warm step runs."""

from collections.abc import Sequence
from concurrent.futures import Future
from operator import index
from time import perf_counter
from typing import Any, Final, TypeAlias, final

from librt.vecs import append, vec
from mypy_extensions import i32, i64

from structout.core.endings import NO_ENDINGS
from structout.core.masks.cache import MaskCache
from structout.core.masks.table import UNCONSTRAINED, Int32s
from structout.core.sequence import SequenceHolder, TokenSequence
from structout.core.space import StateSpace
from structout.core.states import State
from structout.errors import LimitError

Trees: TypeAlias = list[tuple[list[int], list[int]]]
"""For each matcher, the tokens of its draft and the index of the token before each."""

_OUTSIDE: Final = -1


@final
class Step:
    """The masks of one step. A row's number is one in `masks.current` or, if it is negative, `~` one in the scratch."""

    def __init__(self, cache: MaskCache) -> None:
        self.masks = cache.trim()
        self.numbers = vec[i32]()
        self.failed: list[int] = []
        """The indices of the matchers that have failed."""
        self.has_scratch = False
        self.misses: i64 = 0
        """The rows that took more than a look-up."""
        self._cache = cache
        self._states: list[State | None] = []
        self._spaces: list[StateSpace | None] = []

    def add(self, sequence: TokenSequence | None) -> None:
        """One row, which is computed if need be."""
        current = self.masks.current
        if sequence is None:
            self._append(UNCONSTRAINED, None, None)
        else:
            mask = sequence.known_mask()
            if not current.has(mask) or mask == self.masks.empty:
                mask = self._mask_of(sequence, mask)
            number = mask - current.base
            if not current.has(mask):
                number, self.has_scratch = ~(mask - self.masks.scratch.base), True
            self._append(i32(number), sequence.state, sequence.space)

    def _append(self, number: i32, state: State | None, space: StateSpace | None) -> None:
        self.numbers = append(self.numbers, number)
        self._states.append(state)
        self._spaces.append(space)

    def _mask_of(self, sequence: TokenSequence, known: i64) -> i64:
        ours, theirs = self._cache, sequence.space.cache
        if theirs.vocabulary is not ours.vocabulary and theirs.vocabulary.tokenizer != ours.vocabulary.tokenizer:
            raise ValueError("a matcher in this batch was made for another tokenizer")
        masks = self.masks if theirs is ours else theirs.trim()
        self.misses += 1 if masks.live(known) < 0 else 0
        mask = sequence.mask(masks)
        if theirs is ours:
            return mask
        return (self.masks.current if masks.current.has(mask) else self.masks.scratch).copy(mask, masks.holder(mask))

    def add_draft(self, sequence: TokenSequence | None, tokens: list[int], parents: list[int]) -> None:
        """The row before a draft, and the row after each of its tokens. `parents[i]` is the index before `tokens[i]`.

        A token that is not allowed, such as -1 for padding, repeats the row before it, as does all that hangs from it.
        """
        first = len(self.numbers)
        self.add(sequence)
        paths: dict[int, list[int]] = {-1: []}
        here = paths[-1]
        for node, token in enumerate(tokens):
            path = paths.get(parents[node])
            if path is not None and sequence is not None and sequence.error is None:
                if path is not here:
                    sequence.undo(len(here))
                    here = path[: sequence.take(path)]
                if len(here) == len(path) and sequence.take([token]):
                    here = paths[node] = [*path, token]
                    self.add(sequence)
                    continue
            before = first + parents[node] + 1
            self._append(self.numbers[before], self._states[before], self._spaces[before])
        if sequence is not None:
            sequence.undo(len(here))
        if sequence is not None and sequence.error is not None:
            self.numbers = self.numbers[:first]
            del self._states[first:], self._spaces[first:]
            for _ in range(len(tokens) + 1):
                self.add(sequence)

    def endings(self) -> list[Int32s]:
        """The tokens that end a value, for each row. Few hosts want them, so they are found only now."""
        found: list[Int32s] = []
        for at, state in enumerate(self._states):
            space, number = self._spaces[at], i64(self.numbers[at])
            endings = NO_ENDINGS
            if state is not None and space is not None and state is not space.finished:
                mask = self.masks.current.base + number if number >= 0 else self.masks.scratch.base + ~number
                try:
                    endings = space.endings(state, mask, self.masks)
                except LimitError:  # The mask alone keeps the answer valid.
                    endings = NO_ENDINGS
            found.append(endings)
        return found


def _fill(cache: MaskCache | None, batch: list[SequenceHolder | None], drafts: Trees | None) -> Step | None:
    if cache is None:
        caches = [matcher._sequence.space.cache for matcher in batch if matcher is not None]
        if not caches:
            return None
        cache = caches[0]
    step = Step(cache)
    for at, matcher in enumerate(batch):
        sequence = None if matcher is None else matcher._sequence
        if drafts is None:
            step.add(sequence)
        else:
            step.add_draft(sequence, drafts[at][0], drafts[at][1])
        if sequence is not None and not sequence.is_plain and sequence.error is not None:
            step.failed.append(at)
    return step


@final
class BatchStepper:
    """Fills the rows of a manager's steps, and counts them."""

    def __init__(self) -> None:
        self.steps = 0
        self.row_count = 0
        self.misses = 0
        self.seconds = 0.0

    def fill(self, cache: MaskCache | None, matchers: Sequence[Any], drafts: Trees | None) -> Step | None:
        """The step of a batch. Without a `cache`, that of a matcher is used; there is no step if there is neither."""
        started = perf_counter()
        step = _fill(cache, checked_batch(matchers), drafts)
        rows = row_count(matchers, drafts) if step is None else len(step.numbers)
        self.seconds += perf_counter() - started
        self.steps += 1
        self.row_count += rows
        self.misses += 0 if step is None else int(step.misses)
        return step


def row_count(matchers: Sequence[Any], drafts: Trees | None) -> int:
    return len(matchers) + sum([len(tokens) for tokens, _ in drafts or []])


def checked_batch(matchers: Sequence[Any]) -> list[SequenceHolder | None]:
    """A wrong type anywhere is an error before any matcher is touched."""
    batch = matchers if isinstance(matchers, list) else list(matchers)
    for matcher in batch:
        if not isinstance(matcher, SequenceHolder) and matcher is not None:
            if isinstance(matcher, Future):
                raise TypeError("a batch holds matchers, not their futures; take the result() of each")
            raise TypeError(f"a batch holds matchers and None, not {type(matcher).__name__}")
    return batch


def is_known(matchers: Sequence[Any], has_drafts: bool) -> bool:
    """Whether a step would only look its rows up."""
    sequences = [matcher._sequence for matcher in checked_batch(matchers) if matcher is not None]
    return all(not has_drafts and one.space.cache.masks.current.has(one.known_mask()) for one in sequences)


def accept_each(matchers: Sequence[Any], tokens: Any) -> list[bool]:
    """Give each matcher its one token. A wrong type anywhere is an error before any of them moves."""
    batch = checked_batch(matchers)
    given: list[object] = tokens if isinstance(tokens, list) else _listed(tokens)
    if len(given) != len(batch):
        raise ValueError(f"there are {len(batch)} matchers and {len(given)} tokens")
    if not all(isinstance(token, int) for token in given):
        given = [_OUTSIDE if one is None and batch[at] is None else _plain(one) for at, one in enumerate(given)]
    accepted: list[bool] = []
    for at, matcher in enumerate(batch):
        token = given[at]
        assert isinstance(token, int)
        accepted.append(matcher is None or (0 <= token < 1 << 31 and matcher._sequence.accept(token)))
    return accepted


def _listed(tokens: Any) -> list[object]:
    return list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)


def _plain(token: Any) -> int:
    try:
        return index(token)
    except TypeError:
        raise TypeError(f"a token id must be an integer, not {type(token).__name__}") from None
