"""structout in the place of vLLM's structured output manager."""

# mypy: allow-subclassing-any

from collections.abc import Iterator
from concurrent.futures import Future
from functools import lru_cache, partial
from typing import Any

import numpy as np
from vllm.config import VllmConfig
from vllm.logger import init_logger
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request, RequestStatus
from vllm.v1.structured_output import StructuredOutputManager

from structout.core.masks.table import Int32s
from structout.errors import LimitError
from structout.hosts.budget import can_finish, check_budget, limited
from structout.hosts.serving import Service, Settings
from structout.hosts.vllm.grammar import VllmGrammar
from structout.intake.requests import from_vllm
from structout.kernels import MaskBuffer
from structout.matcher import Matcher

logger = init_logger("vllm.structout")  # Only loggers under vLLM's own reach its log.

_PADDING = -1


class VllmManager(StructuredOutputManager):
    """Compiles, and fills a batch at once. When reasoning ends, and which drafts are kept, is left to vLLM."""

    def __init__(self, vllm_config: VllmConfig, settings: Settings) -> None:
        super().__init__(vllm_config)
        model = vllm_config.model_config
        self._buffer = MaskBuffer()
        self._has_service = not model.skip_tokenizer_init  # Without a tokenizer, vLLM refuses every constraint.
        if self._has_service:
            self._encode = lru_cache(16)(partial(self.tokenizer.encode, add_special_tokens=False))
            ends = model.try_get_generation_config().get("eos_token_id")
            stops = [self.tokenizer.eos_token_id, *(ends if isinstance(ends, list) else [ends])]
            self._service = Service(
                self.tokenizer,
                model.get_vocab_size(),
                [token for token in stops if token is not None],
                settings,
                logger,
                has_peers=not self._use_async_grammar_compilation,
            )
            self._service.start()

    def stats(self) -> dict[str, float]:
        return self._service.stats() if self._has_service else {}

    def clear_backend(self) -> None:
        if self._has_service:
            self._service.manager.close()
        super().clear_backend()

    # A new request

    def grammar_init(self, request: Request) -> None:
        if (structured := request.structured_output_request) is None:
            return
        structured.grammar = grammar = Future[VllmGrammar]()
        try:
            spec, stops = self._spec(structured.params), request.sampling_params.all_stop_token_ids or None
            matcher = self._service.manager.grammar_init(spec, stop_tokens=stops)
        except Exception as error:
            matcher = Future()
            matcher.set_exception(error)
        matcher.add_done_callback(partial(self._admit, request, grammar))

    def _spec(self, params: StructuredOutputsParams) -> object:
        server = self.vllm_config.structured_outputs_config
        fields = {name: value for name, value in vars(params).items() if not name.startswith("_")}
        has_schema = params.json is not None or params.structural_tag is not None
        if server.disable_any_whitespace and (has_schema or params.json_object):
            fields.update(disable_any_whitespace=True, whitespace_pattern=None)
        if has_schema and (server.disable_additional_properties or self._service.settings.closed):
            fields.update(disable_additional_properties=True)
        return from_vllm(fields)

    def _admit(self, request: Request, grammar: Future[VllmGrammar], compiled: Future[Matcher]) -> None:
        try:
            grammar.set_result(self._grammar_for(request, compiled.result()))
        except BaseException as error:  # vLLM answers 400 with its text.
            self._service.note_refusal(f"request {request.request_id}", error)
            grammar.set_exception(error)

    def _grammar_for(self, request: Request, matcher: Matcher) -> VllmGrammar:
        # Another server goes on from the one token of a remote prefill, and a session from each of its turns.
        goes_on = request.resumable or (request.kv_transfer_params or {}).get("do_remote_decode")
        if not self._service.settings.budget or goes_on:
            return VllmGrammar(matcher, None, [])
        marker = self._get_reasoner(request).reasoning_end_str if self._is_thinking(request) else None
        thought_end = list(self._encode(marker)) if marker else []
        context_left = self.vllm_config.model_config.max_model_len - request.num_prompt_tokens
        check_budget(matcher, request.max_tokens, context_left, len(thought_end))
        return VllmGrammar(matcher, min(request.max_tokens, context_left), thought_end)

    def _is_thinking(self, request: Request) -> bool:
        return bool(self._get_constraint_bounds(request, ()).constraint_start)

    # A step. vLLM's `grammar` property would take as long as all else that is done for a row, so `_grammar` is read.

    def grammar_bitmask(
        self,
        requests: dict[str, Request],
        structured_output_request_ids: list[str],
        scheduled_spec_decode_tokens: dict[str, list[int]],
    ) -> Int32s | None:
        if not (ids := structured_output_request_ids):
            return None
        grammars: list[VllmGrammar] = [requests[name].structured_output_request._grammar for name in ids]
        matchers: list[Matcher | None] = [grammar.matcher for grammar in grammars]
        width = self.vllm_config.num_speculative_tokens
        gated: list[int] = []
        forcing: list[int] = []
        for at in [at for at, grammar in enumerate(grammars) if not grammar.is_answering]:
            request = requests[ids[at]]
            if grammars[at].forced:
                forcing.append(at)
            elif self._is_thinking(request) and grammars[at].matcher.error is None:
                matchers[at] = None
                if width or self._masked_reasoning_ends(request):
                    gated.append(at)

        theirs = super().grammar_bitmask(requests, [ids[at] for at in gated], scheduled_spec_decode_tokens)
        for at in gated:  # vLLM leaves the rows after a refused draft token unmasked, even if the cause was a failure.
            if grammars[at].matcher.error is not None:
                matchers[at] = grammars[at].matcher
        drafts = None
        if width:  # Each request has rows for the longest draft.
            padding, scheduled = [_PADDING] * width, scheduled_spec_decode_tokens
            drafts = [
                [*scheduled.get(name, ())[len(grammar.forced) :], *padding][:width]
                for name, grammar in zip(ids, grammars, strict=True)
            ]
        rows, stride = self._buffer.fill(self._service.manager.grammar_bitmask(matchers, drafts)), 1 + width
        for place, at in enumerate(gated):
            if matchers[at] is None:
                self._buffer.edit(at * stride, stride)[:] = theirs[place * stride : (place + 1) * stride]
        for at in forcing:
            _put_first(self._buffer.edit(at * stride, stride), grammars[at].forced[:stride])
        return rows

    def accept_tokens(self, request: Request, new_token_ids: list[int]) -> bool:
        if (structured := request.structured_output_request) is None:
            return True
        grammar: VllmGrammar = structured._grammar
        if not grammar.is_answering:
            accepted = self._accept_before_the_answer(request, grammar, new_token_ids)
        elif len(new_token_ids) == 1 and grammar.matcher._sequence.step(new_token_ids[0]):
            accepted = True
        else:
            accepted = grammar.accept_tokens(request.request_id, new_token_ids)
        if grammar.is_cut and request.status == RequestStatus.FINISHED_STOPPED:
            request.status, request.stop_reason = RequestStatus.FINISHED_LENGTH_CAPPED, None
            new_token_ids.pop()  # The front end would take the stop token of such a request for text.
        return accepted

    def _accept_before_the_answer(self, request: Request, grammar: VllmGrammar, tokens: list[int]) -> bool:
        if forced := grammar.forced[: len(tokens)]:
            del grammar.forced[: len(forced)]
            rest = tokens[len(forced) :]
            accepted = tokens[: len(forced)] == forced and grammar.accept_tokens(request.request_id, rest)
        else:
            accepted = super().accept_tokens(request, tokens)
        grammar.is_answering = bool(request.structured_output_request.reasoning_ended) and not grammar.forced
        # vLLM does not ask the grammar during a thought, so a failed matcher's stop token would pass as a normal end.
        return accepted and grammar.matcher.error is None

    # The budget

    def cut_overruns(self, requests: dict[str, Request], output: Any) -> Iterator[Request]:
        """The requests whose new tokens must be dropped, as no answer could follow. Their next masks see to that."""
        for name, tokens in zip(output.req_ids, output.sampled_token_ids or (), strict=False):
            request = requests.get(name)
            if not tokens or request is None or (structured := request.structured_output_request) is None:
                continue
            grammar: VllmGrammar = structured._grammar
            if grammar.budget is None:
                continue
            room = grammar.budget - len(request._output_token_ids)
            if grammar.is_answering and can_finish(grammar.matcher, tokens, room - len(tokens)):
                continue
            is_dropped = request.is_finished() or (request.num_stale_output_tokens and request.drop_stale_output)
            if not is_dropped and self._cut(request, grammar, tokens[:room], room):
                yield request

    def _cut(self, request: Request, grammar: VllmGrammar, tokens: list[int], room: int) -> bool:
        if grammar.forced:  # The model had stopped in its thought, with room for the marker and an answer.
            marker, start = grammar.forced, len(grammar.forced)
        else:
            marker = grammar.thought_end if self._is_thinking(request) else []
            start = self._get_constraint_bounds(request, tokens).grammar_start
        matcher = grammar.matcher
        if start <= len(tokens):
            fits = can_finish(matcher, tokens[start:], room - len(tokens))
        else:
            fits = bool(grammar.forced) or not marker or can_finish(matcher, (), room - len(tokens) - len(marker))
        params = request.sampling_params
        stops_in_thought = marker and not params.ignore_eos and not params.all_stop_token_ids.isdisjoint(tokens[:start])
        if fits and not (stops_in_thought and not matcher.can_stop):
            return False
        if not fits:
            grammar.budget = None
            try:
                grammar.matcher = limited(matcher, room - len(marker))
            except LimitError:  # A thought with no known marker has taken the room.
                return False
            grammar.is_cut = True
            self._service.note_cut()
        if marker:
            grammar.forced, request.structured_output_request.reasoning_ended = list(marker), True
        return True


def _put_first(rows: Int32s, tokens: list[int]) -> None:
    """Move a request's rows back, behind one row for each of the tokens, which allows only that."""
    rows[len(tokens) :] = rows[: len(rows) - len(tokens)]
    rows[: len(tokens)] = 0
    for row, token in zip(rows.view(np.uint32), tokens, strict=False):
        row[token >> 5] = 1 << (token & 31)
