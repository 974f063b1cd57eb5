"""A compiled spec."""

import logging
from collections.abc import Callable, Iterable
from functools import partial
from typing import TYPE_CHECKING, Any

from structout.backends.protocol import BackendChoice, BackendName
from structout.backends.routing import compile_program
from structout.errors import GrammarError
from structout.lazy import lazy
from structout.limits import Meter
from structout.matching.cache import MaskCache
from structout.matching.markers import Reasoning
from structout.matching.matcher import Matcher
from structout.matching.named import NamedSpace
from structout.matching.parsed import Parser
from structout.matching.starts import Options, Space, Starts
from structout.position import is_followable, start
from structout.position.survey import needs_memory, survey
from structout.schema.form import Unenforced
from structout.specs import Spec
from structout.syntax.expr import Json, Special, walk
from structout.syntax.opening import with_opening_space
from structout.syntax.read import read
from structout.tokenizer import Tokenizer

if TYPE_CHECKING:
    from structout.hosts.transformers import TransformersProcessor
    from structout.inspection.explanation import Explanation
    from structout.inspection.language import Language

logger = logging.getLogger(__name__)


class Grammar:
    """A spec, compiled for one tokenizer. Get one from `structout.compile`.

    It is immutable, and threads may share it. A pickle holds the spec and the tokenizer; loading it compiles.
    """

    def __init__(self, spec: Spec, backend: BackendChoice, cache: MaskCache) -> None:
        tokenizer = cache.vocabulary.tokenizer
        self._spec = spec
        self._cache = cache
        self._syntax = read(spec, tokenizer)
        root = with_opening_space(self._syntax.root) if tokenizer.drops_leading_space else self._syntax.root
        engine, program = compile_program(root, tokenizer, backend)
        self._backend = engine.name
        if is_followable(root):
            position, written = start(root, cache.vocabulary.reach), self._syntax.root
            family = (engine.name, written.max_whitespace) if isinstance(written, Json) else None
            space: Callable[..., Space] = partial(NamedSpace, position, survey(root), program.exact, family, cache)
        elif needs_memory(root):
            raise GrammarError(
                "repeated keys and items cannot be forbidden in a schema inside a grammar with recursive rules; "
                "set additionalProperties to false and leave out uniqueItems"
            )
        else:
            space = partial(Parser, engine, program, cache)
        markers = frozenset(expr.token for expr in walk(root) if isinstance(expr, Special))
        self._starts = Starts(space, program, cache, markers)
        if self.warnings:  # They quote the spec, which is a client's own.
            logger.warning("a spec compiled with %d warnings; see Grammar.warnings", len(self.warnings))

    @property
    def _nbytes(self) -> int:
        return self._starts.nbytes + 20 * self._spec.nbytes

    @property
    def spec(self) -> Spec:
        return self._spec

    @property
    def tokenizer(self) -> Tokenizer:
        return self._cache.vocabulary.tokenizer

    @property
    def backend(self) -> BackendName:
        return self._backend

    @property
    def unenforced(self) -> tuple[Unenforced, ...]:
        """The keywords that `strict=False` dropped, each with its `keyword`, `pointer` and `reason`."""
        return self._syntax.unenforced

    @property
    def warnings(self) -> tuple[str, ...]:
        """What looks like a mistake in the spec, such as a misspelt keyword."""
        return self._syntax.warnings

    def matcher(
        self,
        *,
        stop_tokens: Iterable[int] | None = None,
        bad_words: Iterable[str] | None = None,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
    ) -> Matcher:
        """Start one sequence.

        `stop_tokens` replace the tokenizer's. `bad_words` are banned however they are tokenized. With `max_tokens`,
        the sequence ends complete within that many tokens, the stop token included. `reasoning` lets the model think
        before it answers.
        """
        with Meter(self._cache.limits):
            return self._matcher(Options.of(stop_tokens, bad_words, max_tokens, reasoning))

    def logits_processor(
        self,
        *,
        stop_tokens: Iterable[int] | None = None,
        bad_words: Iterable[str] | None = None,
        max_tokens: int | None = None,
        reasoning: Reasoning | None = None,
    ) -> "TransformersProcessor":
        """For transformers' `generate`. The options are those of `matcher`, and apply to each sequence."""
        from structout.hosts.transformers import TransformersProcessor

        return TransformersProcessor(self, Options.of(stop_tokens, bad_words, max_tokens, reasoning))

    def _matcher(self, options: Options) -> Matcher:
        matcher = self._starts.matcher(options)
        matcher._grammar = self
        return matcher

    def matches(self, text: str) -> bool:
        """Whether the grammar allows `text` as a whole answer. A special token is written by its name."""
        return self._language.matches(text)

    def explain(self, text: str) -> "Explanation":
        """Where `text` leaves the grammar, and what was expected there. The result is true if it matches."""
        from structout.inspection.explain import explain

        return explain(self._language, text)

    def sample(self, seed: int = 0) -> str:
        """A readable text that the grammar allows. A seed gives the same text in every process."""
        from structout.inspection.sample import sample

        return sample(self._language, seed)

    @lazy
    def _language(self) -> "Language":
        from structout.inspection.language import Language

        return Language(self._spec, self._syntax.root, self.tokenizer, self._backend, self._cache.limits)

    def _repr_html_(self) -> str:
        from structout.inspection.views import grammar_html

        return grammar_html(self, self._language)

    def __reduce__(self) -> tuple[Any, ...]:
        from structout.compiler import restore

        cache = self._cache
        return restore, (self._spec, self._backend, self.tokenizer, cache.vocabulary.size, cache.limits)

    def __repr__(self) -> str:
        return f"<Grammar of a {type(self._spec).__name__}, on {self._backend}>"
