"""structout and the engines behind one interface, each with its best settings and its own batch calls."""

import json
import os
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from typing import Any, Protocol

import llguidance
import llguidance.torch
import torch
import xgrammar
from llguidance.tiktoken import lltokenizer_from_encoding

import structout
from tests.support.tokenizers import llama3, llama3_encoding


def _usable_cpus() -> int:
    """The CPUs that this process may run on, and no more than a container's quota gives it."""
    cpus = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    with suppress(OSError, ValueError), open("/sys/fs/cgroup/cpu.max") as file:
        quota, period = map(int, file.read().split())
        cpus = min(cpus, -(-quota // period))
    return cpus


class Contender(Protocol):
    name: str

    def start(self, name: str, schema: Any) -> Any:
        """A new request. Its schema is compiled once for each `name`."""

    def fill(self, requests: Sequence[Any]) -> Any:
        """The batch's masks."""

    def apply(self, logits: torch.Tensor, masks: Any) -> None: ...

    def accept(self, requests: Sequence[Any], tokens: list[int]) -> Sequence[bool]: ...


class Structout:
    def __init__(self, tokenizer: structout.Tokenizer, name: str = "structout", **options: Any) -> None:
        self.name = name
        self.manager = structout.StructuredOutputManager(tokenizer)
        self.manager.warm_up()
        self.fill, self.accept = self.manager.grammar_bitmask, self.manager.accept_tokens
        self.apply = structout.apply_bitmask
        self._options = options

    def start(self, name: str, schema: Any) -> structout.Matcher:
        return self.manager.grammar_init(schema, **self._options).result()


@cache
def llguidance_tokenizer() -> llguidance.LLTokenizer:
    return lltokenizer_from_encoding(llama3_encoding(), eos_token=min(llama3().stop_tokens))


@cache
def _rows(count: int, vocab_size: int) -> torch.Tensor:
    return xgrammar.allocate_token_bitmask(count, vocab_size)


class Llguidance:
    def __init__(self, tokenizer: structout.Tokenizer, threads: int) -> None:
        self.name = f"llguidance, {threads} thread{'s' * (threads > 1)}"
        self.apply = llguidance.torch.apply_token_bitmask_inplace
        self._size = tokenizer.vocab_size
        self._executor = llguidance.LLExecutor(threads)
        self._templates: dict[str, llguidance.LLMatcher] = {}

    def start(self, name: str, schema: Any) -> llguidance.LLMatcher:
        if name not in self._templates:
            grammar = llguidance.LLMatcher.grammar_from_json_schema(json.dumps(schema))
            self._templates[name] = llguidance.LLMatcher(llguidance_tokenizer(), grammar, log_level=0)
        return self._templates[name].deep_copy()

    def fill(self, requests: Sequence[llguidance.LLMatcher]) -> torch.Tensor:
        rows = _rows(len(requests), self._size)
        llguidance.torch.fill_next_token_bitmask_par(self._executor, [(m, i) for i, m in enumerate(requests)], rows)
        return rows

    def accept(self, requests: Sequence[llguidance.LLMatcher], tokens: list[int]) -> list[bool]:
        return self._executor.consume_token_par(list(zip(requests, tokens, strict=True)))


class Xgrammar:
    def __init__(self, tokenizer: structout.Tokenizer, threads: int) -> None:
        self.name = f"xgrammar, {threads} thread{'s' * (threads > 1)}"
        self.apply = xgrammar.apply_token_bitmask_inplace
        self.accept = xgrammar.BatchGrammarMatcher.batch_accept_token
        self._size = tokenizer.vocab_size
        info = xgrammar.TokenizerInfo(list(tokenizer.pieces), stop_token_ids=sorted(tokenizer.stop_tokens))
        self._compiler = xgrammar.GrammarCompiler(info, max_threads=threads)
        self._batch = xgrammar.BatchGrammarMatcher(threads)
        self._grammars: dict[str, xgrammar.CompiledGrammar] = {}

    def start(self, name: str, schema: Any) -> xgrammar.GrammarMatcher:
        if name not in self._grammars:
            self._grammars[name] = self._compiler.compile_json_schema(json.dumps(schema))
        return xgrammar.GrammarMatcher(self._grammars[name])

    def fill(self, requests: Sequence[xgrammar.GrammarMatcher]) -> torch.Tensor:
        rows = _rows(len(requests), self._size)
        self._batch.batch_fill_next_token_bitmask(requests, rows)
        return rows


def engines(tokenizer: structout.Tokenizer) -> list[Contender]:
    """Each engine on one thread and on all: which is faster depends on the machine."""
    has_batch_accept = hasattr(llguidance.LLExecutor, "consume_token_par")
    kinds = (Llguidance, Xgrammar) if has_batch_accept else (Xgrammar,)
    return [kind(tokenizer, threads) for kind in kinds for threads in sorted({1, _usable_cpus()})]
