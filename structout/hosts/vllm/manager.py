"""structout in the place of vLLM's structured output manager."""

# mypy: allow-subclassing-any

import json
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import Future
from functools import partial
from itertools import takewhile
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.reasoning import ReasoningParser
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from structout.errors import LimitError, StructoutError
from structout.hosts.serving.budget import can_finish, check_budget, limited
from structout.hosts.serving.messages import for_client
from structout.hosts.serving.metrics import Metrics
from structout.hosts.serving.service import Service
from structout.hosts.serving.settings import Settings
from structout.hosts.vllm.grammar import VllmGrammar
from structout.hosts.vllm.hooks import TOOLS_TAG
from structout.hosts.vllm.thoughts import UNTOLD, marker_tokens, may_skip_thought, own_reasoning
from structout.intake.requests import from_vllm, vllm_fields
from structout.kernels import BatchEndings, MaskBuffer
from structout.matcher import Matcher
from structout.options import Reasoning
from structout.tools.spec import Tools

logger = init_logger("vllm.structout")  # Only loggers under vLLM's own reach its log.

_PADDING = -1


class VllmManager(StructuredOutputManager):
    """Compiles, and fills a batch at once. When reasoning ends, and which drafts are kept, is left to vLLM."""

    def __init__(self, vllm_config: VllmConfig, settings: Settings) -> None:
        super().__init__(vllm_config)
        model = vllm_config.model_config
        self.settings = settings
        self.endings: BatchEndings | None = None
        """For each row of the last step's masks, the tokens that would end a value."""
        self.failures: dict[str, str] = {}
        """Why requests have failed in this step, for their clients."""
        self._compiling: dict[str, Future[Matcher]] = {}
        self._buffer = MaskBuffer()
        # Each request has rows for the longest draft that the workers verify. Before 0.36 they verify every draft.
        self._longest_draft = getattr(
            vllm_config, "num_spec_tokens_for_verification", vllm_config.num_speculative_tokens
        )
        self._has_service = not model.skip_tokenizer_init  # Without a tokenizer, vLLM refuses every constraint.
        if self._has_service:
            ends = model.try_get_generation_config().get("eos_token_id")
            stops = {self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])} - {None}
            has_peers = not self._use_async_grammar_compilation
            self._service = Service(
                self.tokenizer, model.get_vocab_size(), stops, settings, logger, Metrics(), has_peers=has_peers
            )
            self._service.start()

    def report(self) -> dict[str, Any] | None:
        return self._service.report() if self._has_service else None

    def clear_backend(self) -> None:
        if self._has_service:
            self._service.manager.close()
        super().clear_backend()

    # A new request

    def grammar_init(self, request: Request) -> None:
        if (structured := request.structured_output_request) is None:
            return
        structured.grammar = grammar = Future[VllmGrammar]()
        stops = request.sampling_params.all_stop_token_ids or None
        matcher = self._service.compile(partial(self._spec, structured.params), stops, self._own_reasoning(request))
        self._compiling[request.request_id] = matcher
        matcher.add_done_callback(partial(self._admit, request, grammar))

    def cancel(self, request: Request) -> None:
        """Stop the compile of a request whose client has left."""
        if (matcher := self._compiling.get(request.request_id)) is not None:
            matcher.cancel()

    def _own_reasoning(self, request: Request) -> Reasoning | None:
        parser, structured = (
            self.vllm_config.structured_outputs_config.reasoning_parser,
            request.structured_output_request,
        )
        if parser not in UNTOLD or not self._is_thinking(request):
            return None
        structured.reasoning_ended = True
        for_calls = (structured.params.structural_tag or "").startswith(TOOLS_TAG)
        return own_reasoning(parser, request.prompt_token_ids or [], self._service.tokenizer, for_calls=for_calls)

    def _spec(self, params: StructuredOutputsParams) -> object:
        server, fields = self.vllm_config.structured_outputs_config, vllm_fields(params)
        closed, key_order = server.disable_additional_properties or self.settings.closed, self.settings.key_order
        if (tag := params.structural_tag) and tag.startswith(TOOLS_TAG):
            tight = {"max_whitespace": 0} if server.disable_any_whitespace else {}
            arguments = json.loads(tag.removeprefix(TOOLS_TAG)) | tight
            return Tools(**arguments, closed=closed, key_order=key_order).for_server()
        if server.disable_any_whitespace:
            fields.update(disable_any_whitespace=True, whitespace_pattern=None)
        if closed:
            fields.update(disable_additional_properties=True)
        return from_vllm(fields, key_order=key_order)

    def _admit(self, request: Request, grammar: Future[VllmGrammar], compiled: Future[Matcher]) -> None:
        self._compiling.pop(request.request_id, None)
        if compiled.cancelled():
            return
        try:
            grammar.set_result(self._grammar_for(request, compiled.result()))
        except BaseException as error:  # vLLM answers 400 with the text.
            self._service.note_refusal(f"request {request.request_id}", error)
            grammar.set_exception(StructoutError(for_client(error, request.structured_output_request.params.json)))

    def _grammar_for(self, request: Request, matcher: Matcher) -> VllmGrammar:
        grammar = VllmGrammar(matcher)
        if self._is_thinking(request):
            self._find_markers(request, grammar)
        grammar.is_answering = not self._is_thinking(request)
        # Another server goes on from the one token of a remote prefill, and a session from each of its turns.
        goes_on = request.resumable or (request.kv_transfer_params or {}).get("do_remote_decode")
        if self.settings.budget and not goes_on:
            context_left = self.vllm_config.model_config.max_model_len - request.num_prompt_tokens
            check_budget(matcher, request.max_tokens, context_left, 0 if grammar.opener else len(grammar.thought_end))
            grammar.budget = min(request.max_tokens, context_left)
        return grammar

    def _find_markers(self, request: Request, grammar: VllmGrammar) -> None:
        structured, tokenizer = request.structured_output_request, self._service.tokenizer
        parser = self._get_reasoner(request)
        # Granite's parser never says that a thought has ended, so vLLM would never apply the constraint.
        if type(parser).is_reasoning_end is ReasoningParser.is_reasoning_end:
            structured.reasoning_ended = True
            return
        new_parser = partial(self.reasoner_cls, tokenizer=self.tokenizer, **structured.reasoning_parser_kwargs or {})
        start, end = parser.reasoning_start_str, parser.reasoning_end_str
        if start and may_skip_thought(new_parser, request.prompt_token_ids or [], start, tokenizer):
            opener = marker_tokens(start, tokenizer)
            if len(opener) > 1 and grammar.matcher.validate(opener[:1]):  # The first token would not tell which it is.
                structured.reasoning_ended = True
                return
            grammar.opener = opener
        grammar.thought_end = marker_tokens(end, tokenizer) if end else []

    def _is_thinking(self, request: Request) -> bool:
        """It is also true before the first token of a model that may yet skip its thought."""
        return bool(self._get_constraint_bounds(request, ()).constraint_start)

    # A step. vLLM's `grammar` property would take as long as all else that is done for a row, so `_grammar` is read.

    def grammar_bitmask(
        self,
        requests: dict[str, Request],
        structured_output_request_ids: list[str],
        scheduled_spec_decode_tokens: dict[str, list[int]],
    ) -> NDArray[np.int32] | None:
        if not (names := structured_output_request_ids):
            return None
        start, longest, stride = time.perf_counter(), self._longest_draft, 1 + self._longest_draft
        grammars: list[VllmGrammar] = [requests[name].structured_output_request._grammar for name in names]
        matchers = [grammar.matcher if grammar.is_answering else None for grammar in grammars]
        drafts = None
        if longest:
            padding = [_PADDING] * longest
            drafts = [[*scheduled_spec_decode_tokens.get(name, ()), *padding][:longest] for name in names]
        mask = self._service.manager.grammar_bitmask(matchers, drafts)
        rows = self._buffer.fill(mask)
        self.endings = mask.endings() if self.settings.end_values else None
        for at in [at for at, matcher in enumerate(matchers) if matcher is None]:
            draft = list(takewhile(_PADDING.__ne__, drafts[at])) if drafts else []
            own_rows = self._buffer.edit(at * stride, stride)
            self._mask_before_the_answer(requests[names[at]], grammars[at], draft, own_rows)
        self._service.metrics.observe("mask_duration_seconds", time.perf_counter() - start)
        return rows

    def _mask_before_the_answer(
        self, request: Request, grammar: VllmGrammar, draft: list[int], rows: NDArray[np.int32]
    ) -> None:
        """Narrow a request's unconstrained rows: those of forced tokens, then of its thought, then of its answer."""
        if grammar.matcher.error is not None:
            rows[:] = grammar.matcher.bitmask()
            return
        words = rows.view(np.uint32)
        forced, is_thinking = self._lead_in(request, grammar, draft)
        for row, token in zip(words, forced, strict=False):
            row[:] = 0
            row[token >> 5] = 1 << (token & 31)
        draft, first_read, first_masked = draft[len(forced) :], 0, 0
        if is_thinking:
            # A token that opens a tool call ends the thought too. The matcher reads it, but it had a thought's mask.
            first_read, first_masked = self._get_constraint_bounds(request, draft)
            for token in self._masked_reasoning_ends(request):
                words[len(forced) :, token >> 5] &= ~np.uint32(1 << (token & 31))
        if first_masked <= len(draft) and len(answer := rows[len(forced) + first_masked :]):
            masks = self._service.manager.grammar_bitmask([grammar.matcher], [draft[first_read:]]).numpy()
            masks = masks[first_masked - first_read :]
            answer[: len(masks)] = masks
        if grammar.opener:
            rows[0] = grammar.matcher.bitmask()
            for token in grammar.first_markers:
                words[0, token >> 5] |= 1 << (token & 31)

    def _lead_in(self, request: Request, grammar: VllmGrammar, tokens: Sequence[int]) -> tuple[list[int], bool]:
        """If `tokens` come next: the marker that they must begin with, and whether a thought follows it."""
        if grammar.opener:
            if not tokens or tokens[0] not in grammar.first_markers:
                return [], False
            return grammar.opener if tokens[0] == grammar.opener[0] else [], True
        return grammar.forced, self._is_thinking(request)

    def accept_tokens(self, request: Request, new_token_ids: list[int]) -> bool:
        if (structured := request.structured_output_request) is None:
            return True
        grammar: VllmGrammar = structured._grammar
        if grammar.is_answering:
            accepted = grammar.accept_tokens(request.request_id, new_token_ids)
        else:
            accepted = self._accept_before_the_answer(request, grammar, new_token_ids)
        if not accepted and (error := grammar.matcher.error) is not None:
            self._service.note_failure(f"request {request.request_id}", error)
            self.failures[request.request_id] = for_client(error)
        elif grammar.is_cut and request.status == RequestStatus.FINISHED_STOPPED:
            request.status, request.stop_reason = RequestStatus.FINISHED_LENGTH_CAPPED, None
            new_token_ids.pop()  # The front end would take the stop token of such a request for text.
        return accepted

    def _accept_before_the_answer(self, request: Request, grammar: VllmGrammar, tokens: list[int]) -> bool:
        structured = request.structured_output_request
        forced, is_thinking = self._lead_in(request, grammar, tokens)
        structured.reasoning_ended = not is_thinking
        grammar.opener, grammar.forced = [], forced[len(tokens) :]
        begins_rightly = tokens[: len(forced)] == forced[: len(tokens)]
        accepted = begins_rightly and super().accept_tokens(request, tokens[len(forced) :])
        grammar.is_answering = structured.reasoning_ended and not grammar.forced
        # vLLM does not ask the grammar during a thought, so a failed matcher's stop token would pass as a normal end.
        return accepted and grammar.matcher.error is None

    # The budget, and a model that stops in its thought

    def cut_overruns(self, requests: dict[str, Request], output: Any) -> Iterator[Request]:
        """The requests whose new tokens must be dropped, as no answer could follow. Their next masks see to that."""
        for name, tokens in zip(output.req_ids, output.sampled_token_ids or (), strict=False):
            request = requests.get(name)
            if not tokens or request is None or (structured := request.structured_output_request) is None:
                continue
            grammar: VllmGrammar = structured._grammar
            if grammar.is_answering and grammar.budget is None:
                continue
            room = (grammar.budget or request.max_tokens) - len(request._output_token_ids)
            if grammar.is_answering and can_finish(grammar.matcher, tokens, room - len(tokens)):
                continue
            is_dropped = request.is_finished() or (request.num_stale_output_tokens and request.drop_stale_output)
            if not is_dropped and self._cut(request, grammar, tokens[:room], room):
                yield request

    def _cut(self, request: Request, grammar: VllmGrammar, tokens: list[int], room: int) -> bool:
        """`room` is how many tokens the request has left, these included."""
        matcher, params = grammar.matcher, request.sampling_params
        forced, is_thinking = self._lead_in(request, grammar, tokens)
        marker, answer_start = grammar.thought_end if is_thinking else [], len(forced)
        if is_thinking:
            answer_start += self._get_constraint_bounds(request, tokens[len(forced) :]).grammar_start
        if grammar.budget is None:
            fits = True
        elif answer_start <= len(tokens):
            fits = can_finish(matcher, tokens[answer_start:], room - len(tokens))
        else:
            fits = not marker or can_finish(matcher, (), room - max(len(tokens), len(forced)) - len(marker))
        stops = not params.ignore_eos and not params.all_stop_token_ids.isdisjoint(tokens[:answer_start])
        stops_in_thought = stops and marker and not matcher.can_stop
        if fits and not stops_in_thought:
            return False
        due = [] if grammar.opener else forced + marker  # A thought that the dropped tokens opened needs no end.
        if not fits:
            grammar.budget = None
            try:
                grammar.matcher = limited(matcher, room - len(due))
            except LimitError:  # A thought with no known marker has taken the room.
                return False
            grammar.is_cut = True
            self._service.answers_cut += 1
        if due or grammar.opener:
            grammar.opener, grammar.forced, request.structured_output_request.reasoning_ended = [], due, True
        return True
