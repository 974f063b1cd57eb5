"""A real vLLM server through OpenAI's client. STRUCTOUT_TEST_SERVER is the command that starts it, such as:

structout serve HuggingFaceTB/SmolLM2-135M-Instruct --max-model-len 1024 --port {port}
"""

import json
import os
import re
import urllib.error
import urllib.request
from concurrent.futures import ThreadPoolExecutor

import openai
import pytest
from prometheus_client.parser import text_string_to_metric_families

from tests.servers.live import (
    ANN,
    CASES,
    IMPOSSIBLE,
    REFUSED,
    SETUPS,
    TALE,
    Lottery,
    Person,
    Story,
    outcome,
    outcomes,
    response_format,
    running,
    tools,
)
from tests.support.servers import SLOW


@pytest.fixture(scope="module", params=SETUPS)
def server(request):
    with running(os.environ["STRUCTOUT_TEST_SERVER"], SETUPS[request.param]) as started:
        yield started


@pytest.fixture(scope="module")
def batch(server):
    """Every kind of request at the same time, with bad ones among them."""
    return outcomes(server, CASES | REFUSED)


def metrics(server):
    families = text_string_to_metric_families(server.get("/metrics"))
    return {sample.name: sample.value for family in families for sample in family.samples}


@pytest.mark.parametrize("name", CASES)
def test_the_answer_is_valid(batch, name):
    assert batch[name].verdict == "valid", batch[name]


def test_a_refusal_is_a_400_with_the_reason_and_the_pointer(batch):
    verdict, _, message = batch["a malformed schema"]
    assert verdict == "400"
    assert "(at /properties/secret/minimum)" in message


def test_a_budget_below_any_answer_is_a_400_with_the_size_needed(server, batch):
    verdict, _, message = batch["max_tokens below any answer"]
    assert verdict == "400"
    needed, case = int(re.search(r"needs (\d+) tokens", message)[1]), REFUSED["max_tokens below any answer"]
    enough, short = (case._replace(fields=case.fields | {"max_tokens": size}) for size in (needed, needed - 1))
    assert (outcome(server, enough).verdict, outcome(server, short).verdict) == ("valid", "400")


def test_finish_reason_is_length_just_when_the_answer_was_cut(server, batch):
    assert batch["a small max_tokens"].finish_reason == "length"
    assert batch["choice"].finish_reason == "stop"
    ample = server.chat(ANN, **response_format(Person), max_tokens=200)
    size, text = ample.usage.completion_tokens, ample.choices[0].message.content
    [exact] = server.chat(ANN, **response_format(Person), max_tokens=size).choices
    assert (exact.message.content, exact.finish_reason) == (text, "stop")
    [cut] = server.chat(ANN, **response_format(Person), max_tokens=size - 3).choices
    assert cut.finish_reason == "length"
    Person.model_validate_json(cut.message.content)


def test_an_answer_that_is_cut_with_room_to_spare_has_no_stop_token_in_its_text(server):
    """The model would count on, but a second number does not fit."""
    fields = {"structured_outputs": {"regex": r"1(, 2, 3, 4, 5, 6, 7, 8)?"}, "skip_special_tokens": False}
    answer = server.client.completions.create(
        model=server.model,
        prompt="1, 2, 3, 4, 1, 2, 3, 4, ",
        temperature=0,
        max_tokens=6,
        logprobs=1,
        extra_body=fields,
    )
    [choice] = answer.choices
    assert (choice.text, choice.finish_reason, choice.logprobs.tokens) == ("1", "length", ["1"])


def test_the_context_is_a_budget_too(server):
    prompt = [server.client.post("/../tokenize", body={"prompt": " a"}, cast_to=object)["tokens"][-1]]
    fields = {"structured_outputs": {"regex": "[a-z ]{200}!|[a-z ]*[.]{3}"}}
    answer = server.client.completions.create(
        model=server.model, prompt=prompt * (server.context - 6), temperature=0, max_tokens=None, extra_body=fields
    )
    assert re.fullmatch("[a-z ]*[.]{3}", answer.choices[0].text)


def test_parse(server):
    parse = server.client.chat.completions.parse
    person = parse(**server.request(ANN, response_format=Person)).choices[0].message.parsed
    assert (person.name, person.age) == ("Ann", 31)
    with pytest.raises(openai.LengthFinishReasonError) as raised:
        parse(**server.request(TALE, response_format=Story, max_tokens=16))
    Story.model_validate_json(raised.value.completion.choices[0].message.content)


def test_the_responses_api(server):
    answer = server.client.responses.parse(
        model=server.model, input=ANN, text_format=Person, temperature=0, max_output_tokens=60
    )
    assert answer.output_parsed.age == 31


def test_n_sampled_answers(server):
    choices = server.chat(TALE, **response_format(Story), n=4, temperature=1, seed=1, max_tokens=24).choices
    assert len({Story.model_validate_json(choice.message.content).story for choice in choices}) > 1


@pytest.mark.parametrize(
    ("prompt", "model", "size", "reason"), [(ANN, Person, 48, "stop"), (TALE, Story, 16, "length")]
)
def test_a_stream(server, prompt, model, size, reason):
    chunks = [chunk.choices[0] for chunk in server.chat(prompt, **response_format(model), max_tokens=size, stream=True)]
    model.model_validate_json("".join(chunk.delta.content or "" for chunk in chunks))
    assert len(chunks) > 5
    assert chunks[-1].finish_reason == reason


def test_a_streamed_tool_call(server):
    chunks = server.chat("Pick three.", **tools(Lottery, strict=True), max_tokens=60, stream=True)
    calls = [call.function for chunk in chunks for call in chunk.choices[0].delta.tool_calls or ()]
    numbers = json.loads("".join(call.arguments or "" for call in calls))["numbers"]
    assert (calls[0].name, len(numbers)) == ("save", len(set(numbers)))


def test_a_refused_stream_is_a_400_too(server):
    with pytest.raises(openai.BadRequestError, match="/properties/secret/minimum"):
        server.chat(ANN, **response_format(IMPOSSIBLE), stream=True, n=2, temperature=1)


def test_a_refused_stream_of_the_responses_api_is_a_400_too(server):
    text = {"format": {"type": "json_schema", "name": "answer", "schema": IMPOSSIBLE}}
    with pytest.raises(openai.BadRequestError, match="/properties/secret/minimum"):
        server.client.responses.create(model=server.model, input=ANN, text=text, stream=True)
    events = list(server.client.responses.create(model=server.model, input=ANN, max_output_tokens=2, stream=True))
    assert [event.type for event in events[:2]] == ["response.created", "response.in_progress"]


def test_a_refusal_points_into_the_tool(server):
    fields = tools(Person)
    fields["tools"][0]["function"]["parameters"] = IMPOSSIBLE
    with pytest.raises(openai.BadRequestError, match=r'tool "save": .* \(at /parameters/properties/secret/minimum\)'):
        server.chat(ANN, **fields)


def test_what_cannot_be_enforced_is_a_400(server, batch):
    assert [batch[name].verdict for name in ("beam search", "guided_json")] == ["400"] * 2
    # OpenAI's client cannot send a lone surrogate.
    body = json.dumps(server.request(ANN, structured_outputs={"regex": "\ud800"})).encode()
    request = urllib.request.Request(f"{server.url}/v1/chat/completions", body, {"Content-Type": "application/json"})
    with pytest.raises(urllib.error.HTTPError) as raised:
        urllib.request.urlopen(request)
    with raised.value as response:
        assert (response.code, b"surrogate" in response.read()) == (400, True)


def test_a_request_with_no_constraint_is_left_alone(server):
    chunks = list(server.chat(TALE, max_tokens=3, stream=True))
    assert chunks[-1].choices[0].finish_reason == "length"


def test_metrics(server):
    before = metrics(server)
    server.chat(TALE, **response_format(Story), max_tokens=14)
    assert outcome(server, REFUSED["a malformed schema"]).verdict == "400"
    after = metrics(server)
    names = [f"structout_{name}_total" for name in ("requests", "requests_refused", "answers_cut")]
    assert [after[name] - before[name] for name in names] == [2, 1, 1]
    assert after["structout_grammar_cache_entries"] > 0
    assert after["structout_compile_duration_seconds_count"] - before["structout_compile_duration_seconds_count"] == 2
    assert after["structout_mask_duration_seconds_count"] - before["structout_mask_duration_seconds_count"] >= 14
    assert "structout_refusals_by_reason_total" in after
    assert "vllm:num_requests_running" in after


def test_the_log(server, batch):
    log = server.log()
    assert len(re.findall(r"structout \S+ enforces structured outputs \(closed=true, budget=true\)", log)) == 1
    assert "structout refused request" in log
    assert "secret" not in log


def test_sigterm_under_load_ends_the_server(server):
    """It must stay the last test."""
    slow = [response_format(SLOW | {"title": str(at)}) for at in range(4)]
    with ThreadPoolExecutor(16) as pool:
        streams = [server.chat(TALE, **response_format(Story), max_tokens=400, stream=True) for _ in range(4)]
        for stream in streams:
            pool.submit(list, stream)
        for at, fields in enumerate([*slow, *[response_format(Story)] * 8]):
            pool.submit(server.chat, TALE, **fields, max_tokens=400, stream=at % 2 == 0)
        for _ in range(100):
            if metrics(server).get("structout_compiles_waiting"):
                break
        server.process.terminate()
        try:
            assert server.process.wait(300) == 0
        finally:
            server.process.kill()
