"""What structout changes in how vLLM's HTTP server reads a request."""

import json
from collections.abc import Callable
from functools import partial
from typing import Any

from vllm import sampling_params
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.v1.structured_output import backend_xgrammar

from structout.errors import GrammarError
from structout.hosts.serving.hooks import wrap
from structout.hosts.serving.messages import for_client
from structout.hosts.vllm.hooks import REFUSAL
from structout.hosts.vllm.tools import OWN_FORMATS, adjust_request
from structout.specs.kinds import plain_text

_NESTING = 400
"""Room for the deepest schema that structout takes, and little enough for the recursive code that carries it there."""
_REMOVED_FIELDS = (
    "guided_json",
    "guided_regex",
    "guided_choice",
    "guided_grammar",
    "guided_whitespace_pattern",
    "structural_tag",
)


def take_over(parser: type | None, tool_parser: str | None = None) -> None:
    """`parser` is the server's class for tool calls and reasoning, and `tool_parser` its `--tool-call-parser`."""
    wrap(sampling_params.SamplingParams, "_validate_structured_outputs", _validate)
    sampling_params.MAX_STRUCTURED_OUTPUT_JSON_NESTING = _NESTING
    # It is also asked about each structural tag, and whether a response format can stand beside tools.
    backend_xgrammar.validate_xgrammar_grammar = lambda sampling_params: None
    for kind in ChatCompletionRequest, CompletionRequest, ResponsesRequest:
        wrap(kind, "to_sampling_params", _refuse_removed_fields)
    for kind in ChatCompletionRequest, CompletionRequest:
        wrap(kind, "to_beam_search_params", _refuse_removed_fields)
        wrap(kind, "to_beam_search_params", _refuse_constrained_beams)
    wrap(ChatCompletionRequest, "resolve_reasoning_ended", _resolve_reasoning_ended)
    if parser is not None:
        wrap(parser, "adjust_request", partial(adjust_request, own_format=OWN_FORMATS.get(tool_parser or "")))


def _validate(theirs: Callable[..., None], params: Any, model_config: Any, config: Any, tokenizer: Any) -> None:
    """Only what is needed to carry a constraint to the engine, where structout judges it."""
    constraint = params.structured_outputs
    # `from_vllm` would read `json_object: false` as no constraint at all.
    if constraint is None or tokenizer is None or constraint.all_constraints_none() or constraint.json_object is False:
        theirs(params, model_config, config, tokenizer)
        return
    sampling_params.check_json_nesting(constraint.json)
    sampling_params.check_json_nesting(constraint.structural_tag, structural_tag=True)
    # msgpack, which carries it, has no large integers and no lone surrogates.
    if isinstance(constraint.json, dict):
        constraint.json = json.dumps(constraint.json)
    try:
        for name, value in vars(constraint).items():
            for text in value if isinstance(value, list) else [value]:
                if isinstance(text, str):
                    plain_text(f'"{name}"', text)
    except GrammarError as error:
        raise VLLMValidationError(REFUSAL + for_client(error)) from None


def _refuse_removed_fields(theirs: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    for name in _REMOVED_FIELDS:
        if request.model_extra.get(name) is not None:
            field = name.removeprefix("guided_")
            raise VLLMValidationError(
                f'vLLM ignores "{name}"; send "structured_outputs": {{"{field}": ...}}', parameter=name
            )
    return theirs(request, *arguments, **options)


def _refuse_constrained_beams(theirs: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    """The server runs beam search one token at a time, and leaves the constraint out."""
    if request.extract_structured_outputs() is not None:
        cause = "beam search cannot keep to a response format, structured outputs or the schemas of tools"
        raise VLLMValidationError(cause, parameter="use_beam_search")
    return theirs(request, *arguments, **options)


def _resolve_reasoning_ended(theirs: Callable[..., Any], request: Any, *arguments: Any, **options: Any) -> Any:
    """vLLM 0.35 takes a hidden thought for no thought: the answer is then written inside it, and hidden with it."""
    return theirs(request.model_copy(update={"include_reasoning": True}), *arguments, **options)
