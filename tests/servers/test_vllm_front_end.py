"""vLLM's own request classes and parsers, and its web framework, behind structout's middleware."""

import json
import logging
import os
import tomllib
from pathlib import Path
from pkgutil import resolve_name
from types import SimpleNamespace

os.environ["VLLM_TARGET_DEVICE"] = "cpu"

import pytest
from fastapi import FastAPI
from fastapi.responses import StreamingResponse
from fastapi.testclient import TestClient
from prometheus_client.parser import text_string_to_metric_families
from vllm import SamplingParams
from vllm.entrypoints.llm import LLM
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.entrypoints.openai.completion.protocol import CompletionRequest
from vllm.entrypoints.openai.responses.protocol import ResponsesRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser import ParserManager
from vllm.parser.cohere_command import collect_tool_schema
from vllm.parser.harmony import HarmonyParser
from vllm.sampling_params import BeamSearchParams, StructuredOutputsParams
from vllm.tokenizers import get_tokenizer
from vllm.tool_parsers.structural_tag_registry import get_model_structural_tag

import structout
from structout.hosts.serving.metrics import Metrics
from structout.hosts.serving.service import Service
from structout.hosts.serving.settings import Settings
from structout.hosts.vllm.front_end import Middleware
from structout.hosts.vllm.hooks import FRONT_END_HOOKS, REFUSAL, SCHEDULER, TOOLS_TAG
from structout.hosts.vllm.requests import take_over
from structout.hosts.vllm.tools import OWN_FORMATS, adjust_request
from structout.intake.requests import vllm_fields
from tests.support.servers import ADA, OPEN_PERSON, PERSON, magistral_tokenizer, renamed_tokenizer
from tests.support.tokenizers import SMOLLM, smollm

NAMED = {"type": "function", "function": {"name": "save"}}
JSON_FORMAT = {"type": "json_schema", "json_schema": {"name": "answer", "schema": OPEN_PERSON}}


@pytest.fixture(autouse=True)
def undo_patches(monkeypatch):
    for name, members in FRONT_END_HOOKS.items():
        owner = resolve_name(name)
        for member in (member.partition("(")[0] for member in members.split()):
            if hasattr(owner, member) and member not in getattr(owner, "__private_attributes__", ()):
                monkeypatch.setattr(owner, member, getattr(owner, member))


@pytest.fixture(scope="module")
def tokenizer(tmp_path_factory):
    names = {"<issue_start>": "<think>", "<issue_closed>": "</think>"}
    names |= {"<jupyter_start>": "<tool_call>", "<jupyter_text>": "</tool_call>", "<jupyter_code>": "[TOOL_CALLS]"}
    return get_tokenizer(renamed_tokenizer(tmp_path_factory.mktemp("tokenizer"), names))


def adjusted(request, tokenizer, tools=None, reasoning=None):
    """The server's parser for a request, after it has built the constraint."""
    kind = ParserManager.get_parser(tools, reasoning, enable_auto_tools=bool(tools))
    take_over(kind, tools)
    kind(tokenizer, request.tools).adjust_request(request)
    return kind(tokenizer, request.tools)


def chat(schema=None, **fields):
    tools = (
        {"tools": [{"type": "function", "function": {"name": "save", "parameters": schema}}]}
        if "tool_choice" in fields
        else {}
    )
    return ChatCompletionRequest(messages=[{"role": "user", "content": "Hi"}], **tools, **fields)


def responses(choice):
    return ResponsesRequest(
        input="Hi", tool_choice=choice, tools=[{"type": "function", "name": "save", "parameters": PERSON}]
    )


def grammar_of(request, tokenizer, **fields):
    return structout.compile(structout.from_vllm(vllm_fields(request.extract_structured_outputs()) | fields), tokenizer)


def hermes(arguments):
    return f'<tool_call>{{"name": "save", "arguments": {arguments}}}</tool_call>'


@pytest.mark.parametrize(
    ("build", "good"),
    [
        (lambda: chat(PERSON, tool_choice="required"), ADA),
        (lambda: chat(PERSON, tool_choice=NAMED), ADA),
        (lambda: chat({"properties": {"a": {}}}, tool_choice="required"), '{"a": 1}'),
        (lambda: chat(None, tool_choice="required"), "{}"),
        (lambda: responses("required"), ADA),
    ],
)
def test_a_tool_that_must_be_called_is_enforced_without_strict(tokenizer, build, good):
    adjusted(request := build(), tokenizer, "hermes")
    grammar = grammar_of(request, tokenizer)
    assert [grammar.matches(hermes(arguments)) for arguments in (good, "[31, 2, 1, 0, null]")] == [True, False]


def test_a_required_tool_in_a_namespace_is_enforced(tokenizer):
    save = {"type": "function", "name": "save", "parameters": PERSON}
    tools = [{"type": "namespace", "name": "people", "description": "", "tools": [save]}]
    adjusted(request := ResponsesRequest(input="Hi", tool_choice="required", tools=tools), tokenizer, "hermes")
    calls = [hermes(arguments).replace("save", "people__save") for arguments in (ADA, "[31]")]
    assert list(map(grammar_of(request, tokenizer).matches, calls)) == [True, False]


@pytest.mark.parametrize("name", OWN_FORMATS)
def test_required_calls_that_vllm_leaves_free_are_sent_as_tools(tokenizer, name):
    save = {"type": "function", "name": "save", "parameters": PERSON}
    for request, parallel in (
        (chat(PERSON, tool_choice="required", response_format=JSON_FORMAT), True),
        (chat(PERSON, tool_choice="required", parallel_tool_calls=False), False),
        (chat(PERSON, tool_choice=NAMED), False),
        (responses({"type": "function", "name": "save"}), False),
    ):
        adjusted(request, tokenizer, name)
        params = request.to_sampling_params(8, {})
        params._validate_structured_outputs(None, None, tokenizer)
        sent = structout.Tools(**json.loads(params.structured_outputs.structural_tag.removeprefix(TOOLS_TAG)))
        assert sent == structout.Tools([save], choice="required", parallel=parallel, format=OWN_FORMATS[name])
    adjusted(request := chat(PERSON, tool_choice="auto"), tokenizer, name)
    assert request.extract_structured_outputs() is None


@pytest.mark.parametrize(
    ("name", "build"),
    [
        ("mistral", lambda: responses("required")),
        ("hermes", lambda: responses({"type": "allowed_tools", "mode": "required", "tools": [{"name": "save"}]})),
        ("gemma4", lambda: responses({"type": "allowed_tools", "mode": "required", "tools": [{"name": "save"}]})),
        ("k2_horizon", lambda: chat(PERSON, tool_choice=NAMED, chat_template_kwargs={"tool_call_format": "json"})),
    ],
)
def test_a_required_call_that_nothing_would_enforce_is_refused(tokenizer, name, build):
    with pytest.raises(VLLMValidationError, match='"tool_choice" cannot be enforced'):
        adjusted(build(), tokenizer, name)


def test_a_required_call_takes_the_place_of_the_clients_constraint(tokenizer):
    adjusted(request := chat(PERSON, tool_choice="required", structured_outputs={"regex": "a"}), tokenizer, "mistral")
    assert "pets" in str(request.extract_structured_outputs().json)


def test_gpt_oss_is_shown_the_tools_that_the_client_sent():
    schema = {"properties": {"a": {"$ref": "#/$defs/count"}, "b": {}}, "$defs": {"count": {"type": "integer"}}}
    request = chat(schema, tool_choice="required")
    sent = request.model_dump()["tools"]
    adjust_request(lambda _, request: request, object.__new__(HarmonyParser), request, "harmony")
    assert request.model_dump()["tools"] == sent


def test_a_tool_that_may_be_called_stays_free_without_strict(tokenizer):
    adjusted(request := chat(PERSON, tool_choice="auto"), tokenizer, "hermes")
    assert request.extract_structured_outputs() is None


@pytest.mark.parametrize("choice", ["required", "auto"])
@pytest.mark.parametrize(
    ("argument", "text", "value"),
    [
        ({"$ref": "#/$defs/count"}, "1", 1),
        ({"const": 1}, "1", 1),
        ({"const": "1"}, "1", "1"),
        ({"const": True}, "true", True),
        ({"anyOf": [{"$ref": "#/$defs/node"}, {"type": "null"}]}, '{"next": {"n": 1}}', {"next": {"n": 1}}),
        ({"allOf": [{"$ref": "#/$defs/count"}], "description": "how many"}, "2", 2),
        ({"type": "array", "items": {"$ref": "#/$defs/count"}}, "[1]", [1]),
        ({"type": "string", "nullable": True}, "null", None),
    ],
)
def test_qwen3_coders_parser_reads_the_type_that_the_schema_means(tokenizer, choice, argument, text, value):
    node = {"type": "object", "properties": {"next": {"$ref": "#/$defs/node"}, "n": {"$ref": "#/$defs/count"}}}
    arguments = {"type": "object", "properties": {"a": argument}}
    definitions = {"count": {"type": "integer"}, "node": node, "arguments": arguments}
    call = f"<tool_call>\n<function=save>\n<parameter=a>\n{text}\n</parameter>\n</function>\n</tool_call>"
    for root in arguments, {"$ref": "#/$defs/arguments"}:
        request = chat(root | {"$defs": definitions}, tool_choice=choice)
        [parsed] = adjusted(request, tokenizer, "qwen3_coder").extract_tool_calls(call, request).tool_calls
        assert json.dumps(json.loads(parsed.function.arguments)) == json.dumps({"a": value})
        assert choice == "auto" or grammar_of(request, tokenizer).matches(call)


def test_coheres_grammar_of_tools():
    schema = {"type": "object", "properties": {"code": {"type": "string", "pattern": "^a.c$"}}, "required": ["code"]}
    grammar = structout.compile(
        structout.from_vllm({"grammar": collect_tool_schema([{"name": "save", "parameters": schema}])})
    )
    calls = [[{"tool_call_id": "0", "tool_name": "save", "parameters": {"code": code}}] for code in ("abc", "abd")]
    assert [grammar.matches(json.dumps(call)) for call in calls] == [True, False]


def test_gpt_oss_can_call_a_built_in_tool():
    names = ["<|channel|>", "<|message|>", "<|constrain|>", "<|start|>", "<|end|>", "<|call|>"]
    pieces = [*(bytes([byte]) for byte in range(256)), *map(str.encode, names)]
    harmony = structout.Tokenizer(pieces, special_tokens=range(256, 262), stop_tokens=[261])
    tools = ResponsesRequest(input="Hi", tools=[{"type": "web_search_preview"}]).tools
    grammar = structout.compile(
        structout.StructuralTag(get_model_structural_tag("harmony", tools, "required", True)), harmony
    )
    call = '<|channel|>analysis to=browser.search <|constrain|>json<|message|>{"query": "a"}<|call|>'
    assert [grammar.matcher().accept(harmony.encode(text)) for text in (call, call.replace("json", "<|start|>"))] == [
        1,
        0,
    ]


def test_closed_reaches_mistrals_grammar(tmp_path):
    mistral = get_tokenizer(magistral_tokenizer(tmp_path), tokenizer_mode="mistral")
    adjusted(request := chat(response_format=JSON_FORMAT), mistral, "mistral", "mistral")
    assert "%json" in request.structured_outputs.grammar
    for closed in False, True:
        grammar = grammar_of(request, mistral, disable_additional_properties=closed)
        texts = ADA, ADA[:-1] + ', "more": 1}'
        assert [grammar.matcher().accept(grammar.tokenizer.encode(text)) for text in texts] == [True, not closed]


def test_a_hidden_thought_is_still_a_thought(tokenizer):
    request = chat(response_format=JSON_FORMAT, include_reasoning=False)
    parser = adjusted(request, tokenizer, reasoning="deepseek_r1")
    assert request.resolve_reasoning_ended(parser, tokenizer.encode("Hi<think>")) is False
    assert request.include_reasoning is False


def test_beam_search_is_refused_with_a_constraint(tokenizer):
    adjusted(calling := chat(PERSON, tool_choice="required"), tokenizer, "hermes")
    for request in (
        calling,
        chat(response_format=JSON_FORMAT),
        CompletionRequest(prompt="a", structured_outputs={"regex": "a"}),
    ):
        with pytest.raises(VLLMValidationError, match="beam search"):
            request.to_beam_search_params(8, {})
    assert chat(response_format={"type": "text"}).to_beam_search_params(8, {}).max_tokens == 8


@pytest.mark.parametrize("scheduler", [SCHEDULER, None])
def test_offline_beam_search_is_refused_only_under_our_scheduler(monkeypatch, scheduler):
    monkeypatch.setattr(LLM, "beam_search", lambda *arguments: "theirs")
    project = tomllib.loads((Path(__file__).parents[2] / "pyproject.toml").read_text())["project"]
    resolve_name(project["entry-points"]["vllm.general_plugins"]["structout"])()
    config = SimpleNamespace(scheduler_config=SimpleNamespace(scheduler_cls=scheduler))
    llm = SimpleNamespace(llm_engine=SimpleNamespace(vllm_config=config))
    constrained = BeamSearchParams(2, 8, structured_outputs=StructuredOutputsParams(regex="a"))
    assert LLM.beam_search(llm, [], BeamSearchParams(2, 8)) == "theirs"
    if scheduler:
        with pytest.raises(structout.StructoutError, match="beam search"):
            LLM.beam_search(llm, [], constrained)
    else:
        assert LLM.beam_search(llm, [], constrained) == "theirs"


@pytest.mark.parametrize("field", ["guided_json", "guided_regex", "guided_choice", "guided_grammar", "structural_tag"])
def test_a_field_that_vllm_would_ignore_is_refused(field):
    take_over(None)
    for request in (
        chat(**{field: "a"}),
        CompletionRequest(prompt="a", **{field: "a"}),
        ResponsesRequest(input="a", **{field: "a"}),
    ):
        with pytest.raises(VLLMValidationError, match=f'"structured_outputs": {{"{field.split("guided_")[-1]}"'):
            request.to_sampling_params(8, {})
    assert chat(**{field: None}).to_sampling_params(8, {}).max_tokens == 8


@pytest.mark.parametrize(
    "fields", [{"regex": "a\ud800"}, {"choice": ["a", "\udfff"]}, {"grammar": 'root ::= "\ud800"'}]
)
def test_a_lone_surrogate_is_refused_before_it_is_sent_to_the_engine(tokenizer, fields):
    take_over(None)
    params = SamplingParams(structured_outputs=StructuredOutputsParams(**fields))
    with pytest.raises(VLLMValidationError, match="half of a surrogate pair"):
        params._validate_structured_outputs(None, None, tokenizer)


def client_of(events, error=None):
    """A server whose one route streams the events, and then raises the error, as the Responses API does."""
    app = FastAPI()
    app.add_exception_handler(VLLMValidationError, lambda *_: None)
    app.add_middleware(Middleware)

    async def stream():
        for event in events:
            yield event
        if error:
            raise error

    app.post("/")(lambda: StreamingResponse(stream(), media_type="text/event-stream"))
    app.get("/metrics")(lambda: StreamingResponse(iter(["theirs 1\n"])))
    return TestClient(app)


GREETINGS = ["event: response.created\ndata: {}\n\n", "event: response.in_progress\ndata: {}\n\n"]
REFUSED = json.dumps({"error": {"message": f"{REFUSAL}bad"}})


@pytest.mark.parametrize(
    ("events", "error"),
    [
        ([f"data: {REFUSED}\n\n", "data: [DONE]\n\n"], None),
        ([f"event: error\ndata: {REFUSED}\n\n"], None),
        (GREETINGS, VLLMValidationError(f"{REFUSAL}bad")),
    ],
)
def test_a_refused_stream_is_a_400(events, error):
    response = client_of(events, error).post("/")
    assert (response.status_code, response.json()["error"]["message"]) == (400, f"{REFUSAL}bad")


def test_a_stream_that_has_begun_keeps_its_events_and_ends_with_the_reason():
    events = [*GREETINGS, f"data: {json.dumps({'text': REFUSAL})}\n\n"]
    assert client_of(events).post("/").text == "".join(events)
    response = client_of(events, VLLMValidationError(f"{REFUSAL}bad")).post("/")
    last = json.loads(response.text.removeprefix("".join(events) + "event: error\ndata: "))
    assert (response.status_code, last["message"], last["sequence_number"]) == (200, f"{REFUSAL}bad", 3)
    with pytest.raises(KeyError):
        client_of(events, KeyError("not ours")).post("/")


def test_metrics():
    service = Service(smollm(), 49152, [], Settings(), logging.getLogger(), Metrics(), has_peers=True)
    service.note_refusal("a request", structout.LimitError("too deep", "depth"))
    for seconds in 0.002, 0.5:
        service.metrics.observe("mask_duration_seconds", seconds)

    async def call_utility_all_async(method):
        return [(engine, service.report()) for engine in range(2)]

    client = client_of([])
    client.app.state.engine_client = SimpleNamespace(
        engine_core=SimpleNamespace(call_utility_all_async=call_utility_all_async)
    )
    client.app.state.vllm_config = SimpleNamespace(model_config=SimpleNamespace(served_model_name=SMOLLM))
    families = text_string_to_metric_families(client.get("/metrics").text)
    samples = [one for family in families for one in family.samples if one.labels.get("engine") != "0"]
    values = {(one.name, one.labels.get("reason") or one.labels.get("le")): one.value for one in samples}
    assert values["theirs", None] == values["structout_refusals_by_reason_total", "depth"] == 1
    assert [values["structout_mask_duration_seconds_bucket", bound] for bound in ("0.001", "0.003", "+Inf")] == [
        0,
        1,
        2,
    ]
    assert values["structout_mask_duration_seconds_sum", None] == 0.502
