"""structout in vLLM: `vllm serve MODEL --scheduler-cls structout.hosts.vllm.scheduler`.

vLLM has no registry of grammar backends, but it hands its manager to a scheduler that the user may name.
"""

# mypy: allow-subclassing-any

from concurrent.futures import Future
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray
from vllm.config import VllmConfig
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.sched.scheduler import Scheduler
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager
from vllm.v1.structured_output.backend_types import StructuredOutputGrammar

import structout

__all__ = ["scheduler"]

_PADDING = -1


def scheduler(*, vllm_config: VllmConfig, structured_output_manager: StructuredOutputManager, **rest: Any) -> Scheduler:
    """The scheduler that vLLM would have chosen, with structout behind its structured outputs."""
    if vllm_config.model_config.is_diffusion:  # vLLM would let this scheduler replace the one that they need.
        raise structout.StructoutError("a diffusion model needs vLLM's own scheduler; leave out --scheduler-cls")
    manager = _Manager(vllm_config)
    # The engine core keeps the manager that it built, and calls these two on it.
    structured_output_manager.grammar_init = manager.grammar_init
    structured_output_manager.clear_backend = manager.clear_backend
    chosen = AsyncScheduler if vllm_config.scheduler_config.async_scheduling else Scheduler
    return chosen(vllm_config=vllm_config, structured_output_manager=manager, **rest)


class _Manager(StructuredOutputManager):
    """Compiles, and fills a batch at once. When reasoning ends, and which drafts are kept, is left to vLLM."""

    def __init__(self, vllm_config: VllmConfig) -> None:
        super().__init__(vllm_config)
        self._structout = structout.StructuredOutputManager(
            lambda: self.tokenizer,
            vllm_config.model_config.get_vocab_size(),
            synchronous=not self._use_async_grammar_compilation,
        )
        if not vllm_config.model_config.skip_tokenizer_init:
            self._structout.warm_up()

    def grammar_init(self, request: Request) -> None:
        if (structured := request.structured_output_request) is None:
            return
        structured.grammar = grammar = Future[_Grammar]()
        try:
            spec = self._spec(structured.params)
        except Exception as error:
            grammar.set_exception(error)
        else:
            matcher = self._structout.grammar_init(spec, stop_tokens=request.sampling_params.all_stop_token_ids or None)
            matcher.add_done_callback(partial(_pass_on, grammar))

    def _spec(self, params: StructuredOutputsParams) -> object:
        server = self.vllm_config.structured_outputs_config
        fields = {name: value for name, value in vars(params).items() if not name.startswith("_")}
        has_schema = params.json is not None or params.structural_tag is not None
        if server.disable_any_whitespace and (has_schema or params.json_object):
            fields.update(disable_any_whitespace=True, whitespace_pattern=None)
        if server.disable_additional_properties and has_schema:
            fields.update(disable_additional_properties=True)
        return structout.from_vllm(fields)

    def grammar_bitmask(
        self,
        requests: dict[str, Request],
        structured_output_request_ids: list[str],
        scheduled_spec_decode_tokens: dict[str, list[int]],
    ) -> NDArray[np.int32] | None:
        if not (ids := structured_output_request_ids):
            return None
        batch = [requests[name].structured_output_request for name in ids]
        matchers = [structured.grammar.matcher for structured in batch]
        reasoning = {
            at: ids[at]
            for at, structured in enumerate(batch)
            if not structured.reasoning_ended and self._get_constraint_bounds(requests[ids[at]], ()).constraint_start
        }
        gated = super().grammar_bitmask(requests, list(reasoning.values()), scheduled_spec_decode_tokens)
        # vLLM leaves the rows after a refused draft token unmasked, which will not do if the cause was a failure.
        kept = {at: place for place, at in enumerate(reasoning) if matchers[at].error is None}
        for at in kept:
            matchers[at] = None

        drafts = None
        if width := self.vllm_config.num_speculative_tokens:  # Each request has rows for the longest draft.
            padding = [_PADDING] * width
            drafts = [[*scheduled_spec_decode_tokens.get(name, ()), *padding][:width] for name in ids]
        rows = self._structout.grammar_bitmask(matchers, drafts).numpy()
        if kept:
            rows.reshape(len(ids), -1)[list(kept)] = gated.reshape(len(reasoning), -1)[list(kept.values())]
        return rows

    def accept_tokens(self, request: Request, new_token_ids: list[int]) -> bool:
        if (structured := request.structured_output_request) is None:
            return True
        grammar: _Grammar = structured.grammar
        if structured.reasoning_ended:
            return grammar.accept_tokens(request.request_id, new_token_ids)
        # vLLM does not ask the grammar during a thought, so a failed matcher's stop token would pass as a normal end.
        return bool(super().accept_tokens(request, new_token_ids)) and grammar.matcher.error is None

    def clear_backend(self) -> None:
        self._structout.close()
        super().clear_backend()


def _pass_on(grammar: "Future[_Grammar]", matcher: Future[structout.Matcher]) -> None:
    if error := matcher.exception():
        grammar.set_exception(error)
    else:
        grammar.set_result(_Grammar(matcher.result()))


class _Grammar(StructuredOutputGrammar):
    """A failed matcher offers only stop tokens and then refuses them, so vLLM ends its request with an error."""

    def __init__(self, matcher: structout.Matcher) -> None:
        self.matcher = matcher

    def accept_tokens(self, request_id: str, tokens: list[int]) -> bool:
        matcher = self.matcher
        if matcher.accept(tokens):
            return True
        # Under `ignore_eos`, tokens follow the stop token. They are not part of the answer.
        taken = matcher.validate(tokens)
        if matcher.accept(tokens[:taken]) and not matcher.finished:
            matcher.rollback(taken)
        return matcher.finished

    def validate_tokens(self, tokens: list[int]) -> list[int]:
        return tokens[: self.matcher.validate(tokens)]

    def rollback(self, num_tokens: int) -> None:
        self.matcher.rollback(num_tokens)

    def fill_bitmask(self, bitmask: Any, batch_index: int) -> None:
        bitmask.numpy()[batch_index] = self.matcher.bitmask()

    def is_terminated(self) -> bool:
        return self.matcher.finished

    def reset(self) -> None:
        self.matcher.rollback(len(self.matcher.tokens))
