"""structout in SGLang: `sglang serve --model-path MODEL --grammar-backend structout`.

Every SGLang process runs `register`, so this module imports only what those load anyway, and builds nothing.
"""

# mypy: allow-subclassing-any

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    GrammarRow,
    GrammarStats,
    InvalidGrammarObject,
    register_grammar_backend,
)
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_serving
from sglang.srt.server_args import add_grammar_backend_choices
from sglang.srt.utils.device import is_pin_memory_available

import structout

__all__ = ["register"]

_ANY_JSON = "$$ANY$$"


def register() -> None:
    """The entry point: makes "structout" a choice of `--grammar-backend`."""
    register_grammar_backend("structout", _create_backend)
    add_grammar_backend_choices(["structout"])


def _create_backend(
    server_args: object, tokenizer: Any, vocab_size: int, eos_token_ids: set[int] | None
) -> BaseGrammarBackend:
    from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend

    serving = get_serving()
    backend = _Backend(tokenizer, vocab_size, eos_token_ids or set(), _whitespace(serving))
    # SGLang adds this wrapper to its own backends, but not to registered ones.
    if serving.reasoning_parser:
        parser = ReasoningParser(model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
        if parser.detector.get_think_end_token_ids(tokenizer):
            return ReasonerGrammarBackend(backend, parser, tokenizer, serving.enable_strict_thinking)
    return backend


def _whitespace(serving: Any) -> dict[str, Any]:
    """The tightest of the server's bounds on whitespace, as an option of a spec."""
    bounds = [serving.constrained_json_max_whitespace_cnt]
    if serving.constrained_json_disable_any_whitespace:
        bounds.append(0)
    if (pattern := serving.constrained_json_whitespace_pattern) is not None:
        spec: Any = structout.from_vllm({"json": True, "whitespace_pattern": pattern})
        bounds.append(spec.max_whitespace)
    given = [bound for bound in bounds if bound is not None]
    return {"max_whitespace": min(given)} if given else {}


def _standard(text: str) -> dict[str, Any]:
    """A structural tag without what SGLang adds to the older form: `at_least_one`, and null for any schema."""
    match tag := structout.StructuralTag(text).tag:
        case {"structures": [*structures], "triggers": triggers} if all(isinstance(s, dict) for s in structures):
            tags = []
            for structure in structures:
                schema = structure.pop("schema", None)
                content = {"type": "json_schema", "json_schema": {} if schema is None else schema}
                tags.append(structure | {"type": "tag", "content": content})
            needed = tag.get("at_least_one", False)
            return {"type": "triggered_tags", "triggers": triggers, "tags": tags, "at_least_one": needed}
    return tag


class _Masks:
    """SGLang asks any one grammar of a batch, or the backend, to handle the masks of all."""

    @staticmethod
    def allocate_vocab_mask(vocab_size: int, batch_size: int, device: object) -> torch.Tensor:
        shape = (batch_size, -(-vocab_size // 32))
        return torch.full(shape, -1, dtype=torch.int32, device="cpu", pin_memory=is_pin_memory_available())

    @staticmethod
    def move_vocab_mask(vocab_mask: torch.Tensor, device: str | torch.device) -> torch.Tensor:
        return vocab_mask.to(device, non_blocking=True)

    @staticmethod
    def apply_vocab_mask(logits: torch.Tensor, vocab_mask: torch.Tensor) -> None:
        structout.apply_bitmask(logits, vocab_mask)


class _Backend(_Masks, BaseGrammarBackend):
    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, source: object, vocab_size: int, eos_token_ids: set[int], whitespace: dict[str, Any]) -> None:
        super().__init__()
        tokenizer = structout.load_tokenizer(source)
        # SGLang ends a request when its grammar does, so every token that the model may stop with will do.
        self.stop_tokens = frozenset({*eos_token_ids, *tokenizer.stop_tokens})
        self.manager = structout.StructuredOutputManager(tokenizer, vocab_size)
        self.manager.warm_up()
        self._whitespace = whitespace

    def dispatch_json(self, key_string: str) -> BaseGrammarObject:
        schema = True if key_string == _ANY_JSON else key_string
        return self._compile("json", lambda: structout.JsonSchema(schema, **self._whitespace))

    def dispatch_regex(self, key_string: str) -> BaseGrammarObject:
        return self._compile("regex", lambda: structout.Regex(key_string))

    def dispatch_ebnf(self, key_string: str) -> BaseGrammarObject:
        return self._compile("ebnf", lambda: structout.from_vllm({"grammar": key_string}))  # GBNF or Lark

    def dispatch_structural_tag(self, key_string: str) -> BaseGrammarObject:
        return self._compile(
            "structural_tag", lambda: structout.StructuralTag(_standard(key_string), **self._whitespace)
        )

    def _compile(self, kind: str, spec: Callable[[], object]) -> BaseGrammarObject:
        try:
            matcher = self.manager.grammar_init(spec(), stop_tokens=self.stop_tokens).result()
        except structout.GrammarError as error:  # SGLang caches this. A time-out is raised, and may be tried again.
            return InvalidGrammarObject(str(error))
        return _Grammar(self, matcher, GrammarStats(dispatch_type=kind))


class _Grammar(_Masks, BaseGrammarObject):
    """A failed matcher offers only stop tokens and then refuses them, so SGLang aborts its request with the cause."""

    def __init__(self, backend: _Backend, matcher: structout.Matcher, stats: GrammarStats) -> None:
        super().__init__()
        self._backend = backend
        self.matcher = matcher
        self.grammar_stats = stats

    def accept_token(self, token: int) -> None:
        if not self.try_accept_tokens([token]) and not self.matcher.finished:
            raise ValueError(str(self.matcher.error or f"the grammar does not allow token {token} here"))

    def try_accept_tokens(self, tokens: list[int]) -> bool:
        if self.matcher.finished or not self.matcher.accept(tokens):
            return False
        if tokens:
            self.current_token = tokens[-1]
        return True

    def rollback(self, k: int) -> None:
        self.matcher.rollback(k)

    def is_terminated(self) -> bool:
        return self.matcher.finished

    def fill_vocab_mask(self, vocab_mask: torch.Tensor, idx: int) -> None:
        # Through the manager, whose compiles give way only to the steps that it sees.
        vocab_mask.numpy()[idx] = self._backend.manager.grammar_bitmask([self.matcher]).numpy()

    def fill_vocab_mask_batched(self, entries: list[GrammarRow], vocab_mask: torch.Tensor) -> None:
        matchers = {}
        for row, grammar in entries:
            if isinstance(grammar, _Grammar):
                matchers[row] = grammar.matcher
            else:  # wrapped for reasoning
                grammar.fill_vocab_mask(vocab_mask, row)
        vocab_mask.numpy()[list(matchers)] = self._backend.manager.grammar_bitmask(list(matchers.values())).numpy()

    def copy(self) -> "_Grammar":
        """A matcher at the start, which is what SGLang means by a copy."""
        grammar: Any = self.matcher.grammar
        stats = replace(self.grammar_stats, is_cache_hit=True, tree_traversal_time=[])
        return _Grammar(self._backend, grammar.matcher(stop_tokens=self._backend.stop_tokens), stats)
