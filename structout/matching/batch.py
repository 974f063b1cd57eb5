"""A step for many matchers at once. The two loops here are all that a warm step runs."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from time import perf_counter
from typing import Any, TypeAlias

from structout.kernels import BatchMask
from structout.kernels.table import UNCONSTRAINED
from structout.matching.cache import MaskCache, Page
from structout.matching.matcher import Matcher
from structout.matching.parsed import fill_together
from structout.tokenizer.detokenizer import as_list

_MISS = -1


@dataclass(frozen=True)
class DraftTree:
    """Draft tokens that branch. `parents[i]` is the index of the token before `tokens[i]`, or -1 for none."""

    tokens: Sequence[int]
    parents: Sequence[int]

    def __post_init__(self) -> None:
        object.__setattr__(self, "tokens", tuple(as_list(self.tokens)))
        object.__setattr__(self, "parents", tuple(as_list(self.parents)))
        if len(self.tokens) != len(self.parents):
            raise ValueError(f"a draft tree has {len(self.tokens)} tokens and {len(self.parents)} parents")
        if not all(-1 <= parent < node for node, parent in enumerate(self.parents)):
            raise ValueError("in a draft tree, each parent must be -1 or the index of an earlier token")

    def __len__(self) -> int:
        return len(self.tokens)


Draft: TypeAlias = Sequence[int] | DraftTree | None


def known_masks(cache: MaskCache, matchers: Sequence[Matcher | None]) -> BatchMask | None:
    """The batch, if the cache has all of its masks."""
    page = cache.page
    numbers = _look_up(page, matchers)
    return None if _MISS in numbers else BatchMask(page.table, numbers)


def _look_up(page: Page, matchers: Sequence[Matcher | None]) -> list[int]:
    page_id = page.id
    return [
        UNCONSTRAINED if matcher is None else mask.number if (mask := matcher._state.mask).page_id is page_id else _MISS
        for matcher in matchers
    ]


def fill_masks(cache: MaskCache, matchers: Sequence[Matcher | None], drafts: Sequence[Draft] | None) -> BatchMask:
    page = cache.trim()
    numbers = _look_up(page, matchers)
    missed = [(at, matcher) for at, matcher in enumerate(matchers) if matcher and numbers[at] == _MISS]
    if len(missed) > 1:
        _fill_together(cache, page, [m for _, m in missed if m._cache is cache and m._debt is None])
    for at, matcher in missed:
        numbers[at] = _number(cache, page, matcher)
    if drafts is not None:
        numbers = [
            number
            for matcher, first, draft in zip(matchers, numbers, drafts, strict=True)
            for number in _draft_rows(cache, page, matcher, first, draft)
        ]
        missed = [(at, matcher) for at, matcher in enumerate(matchers) if matcher]
    return BatchMask(page.table, numbers, tuple(at for at, matcher in missed if matcher.error))


def _fill_together(cache: MaskCache, page: Page, matchers: list[Matcher]) -> None:
    """If that is slow, nobody knows whose fault it is. So each matcher's later masks are timed by themselves."""
    started = perf_counter()
    with suppress(Exception):  # Each matcher that is left without its mask then asks by itself.
        fill_together((matcher._state.core() for matcher in matchers), page)
    if 1000 * (perf_counter() - started) > cache.limits.mask_milliseconds:
        for matcher in matchers:
            matcher._debt = 0.0


def _number(cache: MaskCache, page: Page, matcher: Matcher) -> int:
    if matcher._cache is cache:
        return matcher._mask_on(page).number
    if matcher._cache.vocabulary.tokenizer != cache.vocabulary.tokenizer:
        raise ValueError("a matcher in this batch was made for another tokenizer")
    return page.table.add(cache.vocabulary.fit(matcher.bitmask()))


def _draft_rows(cache: MaskCache, page: Page, matcher: Matcher | None, first: int, draft: Draft) -> list[int]:
    """The row before the draft, and the row after each of its tokens.

    A token that is not allowed, such as -1 for padding, repeats the row before it, and so does all that hangs from it.
    """
    tokens = () if draft is None else draft.tokens if isinstance(draft, DraftTree) else as_list(draft)
    numbers = [first] * (len(tokens) + 1)
    if matcher is None:
        return numbers
    parents = draft.parents if isinstance(draft, DraftTree) else range(-1, len(tokens) - 1)
    paths: dict[int, tuple[int, ...]] = {-1: ()}
    here: tuple[int, ...] = ()
    for node, (token, parent) in enumerate(zip(tokens, parents, strict=True)):
        numbers[node + 1] = numbers[parent + 1]
        if (path := paths.get(parent)) is None or matcher.error:
            continue
        if path is not here:
            matcher._undo(len(here))
            here = path[: matcher._take(list(path))]
        if matcher._step(token):
            here = paths[node] = (*path, token)
            numbers[node + 1] = _number(cache, page, matcher)
    matcher._undo(len(here))
    return [_number(cache, page, matcher)] * len(numbers) if matcher.error else numbers


def accept_each(cache: MaskCache, matchers: Sequence[Matcher | None], tokens: Any) -> list[bool]:
    lengths = cache.vocabulary.plain_lengths
    size = len(lengths)
    accepted = [True] * len(matchers)
    for at, matcher in enumerate(matchers):
        if matcher is None:
            continue
        state, token = matcher._state, tokens[at]
        after = state.next.get(token)
        if after is None and state.runs and 0 <= token < size and matcher._cache is cache:
            after = state.runs.get(lengths[token])
        if after is None:
            accepted[at] = matcher._step(token)
        else:
            matcher._state = after
            matcher._tokens.append(token)
            matcher._trail.append(state)
    return accepted
