"""From a request's options to the state that it starts in."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import index
from typing import NamedTuple, Protocol, TypeVar

from structout.backends.protocol import Program
from structout.errors import GrammarError, TokenizerError
from structout.matching.budget import within_budget
from structout.matching.cache import MaskCache
from structout.matching.follower import Follower
from structout.matching.markers import Reasoning, markers_of
from structout.matching.matcher import Matcher
from structout.matching.parsed import Parser
from structout.matching.reasoning import Script
from structout.matching.state import Finished, State
from structout.tokenizer.detokenizer import as_list

_K = TypeVar("_K")
_V = TypeVar("_V")
_KEPT = 16


class Options(NamedTuple):
    """A request's options, as values that are safe to keep."""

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


class Space(Protocol):
    """The states of one grammar for one set of stop tokens."""

    finished: Finished

    def start(self) -> State: ...

    def forget(self) -> None: ...


class Starts:
    """Starts the matchers of one grammar, and keeps what requests with like options can share."""

    def __init__(
        self,
        make_space: Callable[[frozenset[int]], Space],
        program: Program | None,
        cache: MaskCache,
        markers: frozenset[int] = frozenset(),
    ) -> None:
        """`markers` are the special tokens that the grammar writes."""
        self._markers = markers
        self._make_space = make_space
        self._program = program
        self._cache = cache
        self._spaces: dict[frozenset[int], Space] = {}
        self._scripts: dict[object, Script] = {}
        self._prepared: dict[object, None] = {}

    @property
    def nbytes(self) -> int:
        return self._program.nbytes if self._program else 0

    def finish_compiling(self) -> None:
        if self._program:
            self._program.prepare()

    def is_prepared(self, options: Options) -> bool:
        """Whether a matcher with these options starts at once, because one like it has before."""
        return _kind(options) in self._prepared

    def matcher(self, options: Options) -> Matcher:
        cache, reasoning = self._cache, options.reasoning
        stops = self._stops(options.stop_tokens)
        space = self._spaces.get(stops) or _keep(self._spaces, stops, self._make_space(stops))
        state, find_origin = space.start(), None
        if reasoning:
            key = (reasoning.start, reasoning.end, state)
            markers = markers_of(reasoning.start, reasoning.end, cache.vocabulary)
            script = self._scripts.get(key) or _keep(self._scripts, key, Script(markers, state, stops))
            state, find_origin = script.begin(reasoning), partial(script.find_origin, reasoning.opened)
        if options.bad_words:
            state = cache.screens.get(options.bad_words).start(state, space.finished)
        if options.max_tokens is not None:
            if isinstance(space, Parser):
                raise GrammarError("max_tokens cannot be promised for a grammar with recursive rules; leave it out")
            state = within_budget(state, options.max_tokens, space.finished)
        _keep(self._prepared, _kind(options), None)
        return Matcher(state, space.finished, cache, Follower(self._program, [], find_origin))

    def _stops(self, requested: frozenset[int] | None) -> frozenset[int]:
        vocabulary = self._cache.vocabulary
        if requested is None:
            stops = vocabulary.stops
        elif strays := [token for token in requested if not 0 <= token < vocabulary.size]:
            raise TokenizerError(f"stop token {strays[0]} is outside a vocabulary of {vocabulary.size} tokens")
        elif written := requested & self._markers:
            raise GrammarError(f"token {min(written)} is a marker that the grammar writes; leave it out of stop_tokens")
        else:
            stops = requested
        if not stops:
            raise TokenizerError("there is no stop token, so no text could end; pass stop_tokens=[...]")
        return stops

    def forget(self) -> None:
        for space in list(self._spaces.values()):
            space.forget()


def _kind(options: Options) -> object:
    reasoning = options.reasoning
    markers = reasoning and (reasoning.start, reasoning.end)
    return options.stop_tokens, hash(options.bad_words), options.max_tokens is None, markers


def _keep(kept: dict[_K, _V], key: _K, value: _V) -> _V:
    """Clients choose the keys, so there is a bound; it is rarely met, so any order of eviction will do."""
    if len(kept) >= _KEPT and key not in kept:
        kept.clear()
    return kept.setdefault(key, value)
