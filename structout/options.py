"""What a request may ask for beside its grammar."""

from collections.abc import Iterable, Sequence
from dataclasses import KW_ONLY, dataclass
from numbers import Integral
from operator import index
from typing import Any, NamedTuple, TypeAlias

from structout.errors import GrammarError
from structout.specs.kinds import flag, plain_text
from structout.tokenizer.detokenizer import as_list

_LONGEST_MARKER = 256


@dataclass(frozen=True)
class Reasoning:
    """Lets a model think between `start` and `end` before it answers.

    A marker is text, which may name special tokens, or token ids. `opened` says that the prompt ends inside the block.
    After `budget` tokens of thought, the end marker is forced.
    """

    start: str | Sequence[int] = "<think>"
    end: str | Sequence[int] = "</think>"
    _: KW_ONLY
    opened: bool = False
    budget: int | None = None

    def __post_init__(self) -> None:
        vars(self).update(start=_marker(self.start), end=_marker(self.end))
        if not (flag("opened", self.opened) or self.start) or not self.end:
            raise GrammarError("a reasoning marker must not be empty")
        if (budget := self.budget) is not None:
            if not _is_whole(budget) or budget < 0:
                raise GrammarError(f"a reasoning budget must be a whole number, 0 or more, not {budget!r}")
            vars(self).update(budget=int(budget))


def _marker(given: Any) -> str | tuple[int, ...]:
    given = given.tolist() if hasattr(given, "tolist") else given
    marker: str | tuple[int, ...]
    if isinstance(given, str):
        marker = plain_text("a reasoning marker", given)
    elif given is None or _is_whole(given):
        marker = () if given is None else (int(given),)
    elif isinstance(given, Sequence) and not isinstance(given, (bytes, bytearray)) and all(map(_is_whole, given)):
        marker = tuple(map(int, given))
    else:
        raise GrammarError("a reasoning marker must be one string, or token ids")
    if len(marker) > _LONGEST_MARKER:
        raise GrammarError(f"a reasoning marker must not have more than {_LONGEST_MARKER} characters or tokens")
    return marker


def _is_whole(value: object) -> bool:
    return isinstance(value, Integral) and not isinstance(value, bool)


class Options(NamedTuple):
    """A request's options, checked and copied, so that the caller cannot change them later."""

    stop_tokens: frozenset[int] | None = None
    bad_words: tuple[str, ...] = ()
    max_tokens: int | None = None
    reasoning: Reasoning | None = None

    @staticmethod
    def of(
        stop_tokens: Iterable[int] | int | None,
        bad_words: Iterable[str] | None,
        max_tokens: int | None,
        reasoning: Reasoning | None,
    ) -> "Options":
        if isinstance(bad_words, str):
            raise TypeError("bad_words must be a list of strings, not one string")
        words = () if bad_words is None else tuple(bad_words)
        if strays := [word for word in words if not isinstance(word, str)]:
            raise TypeError(f"bad_words must be a list of strings, and one is of type {type(strays[0]).__name__}")
        if reasoning is not None and not isinstance(reasoning, Reasoning):
            raise TypeError(f"reasoning must be a structout.Reasoning, not {type(reasoning).__name__}")
        return Options(
            None if stop_tokens is None else frozenset(as_list(stop_tokens)),
            words,
            None if max_tokens is None else index(max_tokens),
            reasoning,
        )


@dataclass(frozen=True)
class DraftTree:
    """Draft tokens that branch. `parents[i]` is the index of the token before `tokens[i]`, or -1 for none."""

    tokens: Sequence[int]
    parents: Sequence[int]

    def __post_init__(self) -> None:
        vars(self).update(tokens=tuple(as_list(self.tokens)), parents=tuple(as_list(self.parents)))
        if len(self.tokens) != len(self.parents):
            raise ValueError(f"a draft tree has {len(self.tokens)} tokens and {len(self.parents)} parents")
        if not all(-1 <= parent < node for node, parent in enumerate(self.parents)):
            raise ValueError("in a draft tree, each parent must be -1 or the index of an earlier token")

    def __len__(self) -> int:
        return len(self.tokens)


Draft: TypeAlias = Sequence[int] | DraftTree | None
