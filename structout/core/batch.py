"""A step for many sequences at once. The loops here are all that a warm step runs."""

from collections.abc import Sequence
from concurrent.futures import Future
from operator import index
from threading import get_ident
from time import perf_counter
from typing import Any, Final, final

from mypy_extensions import i64

from structout.core.masks.cache import CacheGeneration, MaskCache
from structout.core.masks.table import UNCONSTRAINED, MaskTable
from structout.core.sequence import SequenceHolder, TokenSequence

_OUTSIDE: Final = -1


@final
class BatchStepper:
    """Fills the rows of a manager's steps, and counts them."""

    def __init__(self) -> None:
        self.steps = 0
        self.row_count = 0
        self.hits = 0
        self.seconds = 0.0
        self.last_step = 0.0
        """When the latest step ended, by `perf_counter`."""
        self.thread = 0
        """And the thread that took it."""

    def rows(
        self, cache: MaskCache | None, matchers: Sequence[Any], drafts: list[tuple[list[int], list[int]]] | None
    ) -> tuple[MaskTable | None, list[int], tuple[int, ...]]:
        """A table, the number of each row in it, and the indices of the matchers that have failed.

        Without a `cache`, that of a matcher is used. There is no table if there is neither.
        """
        started = perf_counter()
        batch = _checked(matchers)
        for matcher in batch if cache is None else []:
            if cache is None and matcher is not None:
                cache = matcher._sequence.space.cache
        numbers: list[int] = []
        failed: list[int] = []
        misses = 0
        table = None
        if cache is None:
            numbers = [UNCONSTRAINED] * (len(batch) + sum([len(tokens) for tokens, _ in drafts or []]))
        else:
            generation, misses = cache.trim(), cache.misses()
            for at, matcher in enumerate(batch):
                sequence = None if matcher is None else matcher._sequence
                if drafts is None:
                    numbers.append(_row_of(cache, sequence, generation))
                else:
                    numbers += _draft_rows(cache, sequence, drafts[at][0], drafts[at][1], generation)
                if sequence is not None and sequence.error is not None:
                    failed.append(at)
            table, misses = generation.table, cache.misses() - misses
        self.last_step, self.thread = perf_counter(), get_ident()
        self.seconds += self.last_step - started
        self.steps += 1
        self.row_count += len(numbers)
        self.hits += max(len(numbers) - misses, 0)
        return table, numbers, tuple(failed)


def _checked(matchers: Sequence[Any]) -> list[SequenceHolder | None]:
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
    sequences = [matcher._sequence for matcher in _checked(matchers) if matcher is not None]
    return all(not has_drafts and one.space.cache.generation.has(one.known_mask()) for one in sequences)


def _row_of(cache: MaskCache, sequence: TokenSequence | None, generation: CacheGeneration) -> i64:
    """The number of a sequence's row, which is computed if need be."""
    if sequence is None:
        return UNCONSTRAINED
    theirs = sequence.space.cache
    if theirs is cache:
        return sequence.mask(generation) - generation.base
    if theirs.vocabulary is not cache.vocabulary and theirs.vocabulary.tokenizer != cache.vocabulary.tokenizer:
        raise ValueError("a matcher in this batch was made for another tokenizer")
    own = theirs.trim()
    return generation.copy(sequence.mask(own), own) - generation.base


def _draft_rows(
    cache: MaskCache, sequence: TokenSequence | None, tokens: list[int], parents: list[int], generation: CacheGeneration
) -> list[int]:
    """The row before a draft, and the row after each of its tokens. `parents[i]` is the index before `tokens[i]`.

    A token that is not allowed, such as -1 for padding, repeats the row before it, and so does all that hangs from it.
    """
    numbers: list[int] = [_row_of(cache, sequence, generation)] * (len(tokens) + 1)
    if sequence is None:
        return numbers
    paths: dict[int, list[int]] = {-1: []}
    here = paths[-1]
    for node, token in enumerate(tokens):
        numbers[node + 1] = numbers[parents[node] + 1]
        path = paths.get(parents[node])
        if path is None or sequence.error is not None:
            continue
        if path is not here:
            sequence.undo(len(here))
            taken = sequence.take(path)
            here = path if taken == len(path) else path[:taken]
        if here is path and sequence.take([token]):
            here = paths[node] = [*path, token]
            numbers[node + 1] = _row_of(cache, sequence, generation)
    sequence.undo(len(here))
    return numbers if sequence.error is None else [_row_of(cache, sequence, generation)] * len(numbers)


def accept_each(matchers: Sequence[Any], tokens: Any) -> list[bool]:
    """Give each matcher its one token. A wrong type anywhere is an error before any of them moves."""
    batch = _checked(matchers)
    given: list[object] = tokens if isinstance(tokens, list) else _listed(tokens)
    if len(given) != len(batch):
        raise ValueError(f"there are {len(batch)} matchers and {len(given)} tokens")
    if not all(isinstance(token, int) for token in given):
        given = [_OUTSIDE if one is None and batch[at] is None else _plain(one) for at, one in enumerate(given)]
    accepted: list[bool] = []
    for at, matcher in enumerate(batch):
        token = given[at]
        assert isinstance(token, int)
        accepted.append(matcher is None or (0 <= token < 1 << 31 and matcher._sequence.step(token)))
    return accepted


def _listed(tokens: Any) -> list[object]:
    return list(tokens.tolist() if hasattr(tokens, "tolist") else tokens)


def _plain(token: Any) -> int:
    try:
        return index(token)
    except TypeError:
        raise TypeError(f"a token id must be an integer, not {type(token).__name__}") from None
