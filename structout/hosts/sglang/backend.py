"""The grammar backend: from a request's constraint to its grammar."""

# mypy: allow-subclassing-any

import logging
import os
from collections.abc import Callable
from concurrent.futures import Executor, Future, InvalidStateError
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import torch
from sglang.srt.constrained.base_grammar_backend import (
    BaseGrammarBackend,
    BaseGrammarObject,
    GrammarStats,
    InvalidGrammarObject,
)
from sglang.srt.constrained.reasoner_grammar_backend import ReasonerGrammarBackend
from sglang.srt.constrained.torch_ops.token_filter_torch_ops import set_token_filter_torch
from sglang.srt.parser.reasoning_parser import ReasoningParser
from sglang.srt.runtime_context import get_observability, get_parallel, get_serving

from structout.errors import LimitError, StructoutError
from structout.hosts.serving.messages import for_client
from structout.hosts.serving.metrics import Metrics
from structout.hosts.serving.service import Service
from structout.hosts.serving.settings import Settings
from structout.hosts.sglang.budget import install_budget
from structout.hosts.sglang.grammar import Masks, SglangGrammar
from structout.hosts.sglang.metrics import ExportedMetrics
from structout.intake.requests import from_vllm, grammar_spec
from structout.specs import Ebnf, JsonSchema, Lark, Regex, StructuralTag

logger = logging.getLogger(__name__)

_ANY_JSON = "$$ANY$$"
_awaited: ContextVar[Future[Any]] = ContextVar("awaited")
"""The future by which SGLang waits for the compile on this thread."""


def create_backend(tokenizer: Any, vocab_size: int, eos_token_ids: set[int]) -> BaseGrammarBackend:
    serving, parallel, settings = get_serving(), get_parallel(), Settings.from_environment(os.environ)
    stops = {*eos_token_ids, tokenizer.eos_token_id, *(getattr(tokenizer, "additional_stop_token_ids", None) or ())}
    has_peers = parallel.tp_size * parallel.pp_size > 1
    ranks = {"tp_rank": parallel.tp_rank, "pp_rank": parallel.pp_rank}
    exported = ExportedMetrics(ranks) if get_observability().enable_metrics else None
    service = Service(
        tokenizer, vocab_size, stops - {None}, settings, logger, exported or Metrics(), has_peers=has_peers
    )
    service.start(f"cuda:{torch.cuda.current_device()}" if torch.cuda.is_initialized() else None)  # type: ignore[no-untyped-call]
    if settings.budget:
        install_budget()
    if exported:
        exported.export_stats(service)

    backend: BaseGrammarBackend = _Backend(service, _whitespace(serving))
    # SGLang adds this wrapper to its own backends, but not to registered ones.
    if serving.reasoning_parser:
        parser = ReasoningParser(model_type=serving.reasoning_parser, stream_reasoning=False, tokenizer=tokenizer)
        if parser.detector.get_think_end_token_ids(tokenizer):
            backend = ReasonerGrammarBackend(backend, parser, tokenizer, serving.enable_strict_thinking)
    # Several ranks agree only if each compiles the same specs in the same order, between the same steps.
    backend.executor = _Executor(None if has_peers else backend.executor)
    return backend


def _whitespace(serving: Any) -> dict[str, Any]:
    """The tightest of the server's bounds on whitespace, as an option of a spec."""
    bounds = [serving.constrained_json_max_whitespace_cnt]
    if serving.constrained_json_disable_any_whitespace:
        bounds.append(0)
    if (pattern := serving.constrained_json_whitespace_pattern) is not None:
        spec: Any = from_vllm({"json": True, "whitespace_pattern": pattern})
        bounds.append(spec.max_whitespace)
    given = [bound for bound in bounds if bound is not None]
    return {"max_whitespace": min(given)} if given else {}


class _Executor:
    """Runs SGLang's compiles. A thread pool's future cannot be cancelled once its work has begun, and ours can."""

    def __init__(self, threads: Executor | None) -> None:
        self._threads = threads

    def submit(self, work: Callable[..., Any], *arguments: Any) -> Future[Any]:
        future: Future[Any] = Future()
        if self._threads:
            self._threads.submit(self._run, future, work, arguments)
        else:
            self._run(future, work, arguments)
        return future

    @staticmethod
    def _run(future: Future[Any], work: Callable[..., Any], arguments: tuple[Any, ...]) -> None:
        if future.cancelled():
            return
        _awaited.set(future)
        with suppress(InvalidStateError):  # It has been cancelled meanwhile.
            try:
                future.set_result(work(*arguments))
            except Exception as error:
                future.set_exception(error)


class _PassingRefusal(InvalidGrammarObject):
    """A refusal that load caused. SGLang's cache takes a false entry for none, so the next request tries again."""

    def __bool__(self) -> bool:
        return False


class _Backend(BaseGrammarBackend):
    is_support_token_filter = True
    set_token_filter = staticmethod(set_token_filter_torch)

    def __init__(self, service: Service, whitespace: dict[str, Any]) -> None:
        super().__init__()
        self._service = service
        self._options: dict[str, Any] = {
            "closed": service.settings.closed,
            "key_order": service.settings.key_order,
            **whitespace,
        }
        self._masks = masks = Masks(service)
        # The reasoning wrapper asks the backend for these where a request has no grammar.
        self.allocate_vocab_mask, self.move_vocab_mask, self.apply_vocab_mask = masks.allocate, masks.move, masks.apply

    def dispatch_json(self, key_string: str) -> BaseGrammarObject:
        schema = True if key_string == _ANY_JSON else key_string
        return self._compile("json", lambda: JsonSchema(schema, **self._options), schema)

    def dispatch_regex(self, key_string: str) -> BaseGrammarObject:
        return self._compile("regex", lambda: Regex(key_string))

    def dispatch_ebnf(self, key_string: str) -> BaseGrammarObject:
        return self._compile("ebnf", lambda: grammar_spec(key_string, **self._options))

    def dispatch_structural_tag(self, key_string: str) -> BaseGrammarObject:
        return self._compile("structural_tag", lambda: StructuralTag(key_string, **self._options))

    def compile_framed_grammar(self, grammar: SglangGrammar, frame: Callable[[Any], Any]) -> BaseGrammarObject:
        """For Muse and Inkling, SGLang puts the answer into a tag that lays out the messages of the whole turn."""
        tag = frame(_as_format(grammar.matcher.grammar.spec))
        return self._compile("structural_tag", lambda: StructuralTag(tag, **self._options))

    def _compile(self, kind: str, spec: Callable[[], object], schema: object = None) -> BaseGrammarObject:
        compiled = self._service.compile(spec)
        _awaited.get(Future()).add_done_callback(lambda _: compiled.cancel())
        try:
            matcher = compiled.result()
        except StructoutError as error:  # SGLang would log one that is raised together with the client's schema.
            self._service.note_refusal(f"a {kind} constraint", error)
            passes = isinstance(error, LimitError) and error.limit in ("compile_timeout", "waiting_compiles")
            return (_PassingRefusal if passes else InvalidGrammarObject)(for_client(error, schema))
        return SglangGrammar(self._masks, matcher, GrammarStats(dispatch_type=kind))


def _as_format(spec: Any) -> Any:
    """A spec as a part of a structural tag."""
    match spec:
        case JsonSchema():
            return {"type": "json_schema", "json_schema": spec.text}
        case Regex():
            return {"type": "regex", "pattern": spec.pattern}
        case Ebnf() | Lark():
            return {"type": "grammar", "grammar": spec.text, "syntax": "lark" if isinstance(spec, Lark) else "ebnf"}
    return spec.tag  # a Lark grammar with options for its `%json`
