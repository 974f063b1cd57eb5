"""Whole requests through SGLang's own plug-in loader, grammar manager, mask stage and request state.

Its scheduler loads a model as it is built, so a short loop stands in for that.
"""

import argparse
import json
import logging
import re
import shutil
import subprocess
import sys
import threading
import time
from array import array
from contextlib import ExitStack
from types import SimpleNamespace
from unittest.mock import MagicMock, Mock

import pytest
import torch
from sglang.srt import runtime_context
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.entrypoints.openai.protocol import ChatCompletionRequest, Tool
from sglang.srt.entrypoints.openai.serving_chat import OpenAIServingChat
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.function_call.muse_glimmer_format import MUSE_SPECIAL_TOKEN_IDS
from sglang.srt.hf_transformers.tokenizer import get_tokenizer
from sglang.srt.managers.io_struct import AbortReq
from sglang.srt.managers.req import Req
from sglang.srt.managers.scheduler_components.batch_result_processor import SchedulerBatchResultProcessor
from sglang.srt.managers.scheduler_components.request_list import IndexedReqList, ListKind, move
from sglang.srt.plugins import load_plugins
from sglang.srt.runtime_context import get_context, get_parallel
from sglang.srt.sampling.grammar_mask import build_grammar_mask, build_verify_grammar_mask
from sglang.srt.sampling.host_verify_tree import HostVerifyTree
from sglang.srt.sampling.sampling_params import SamplingParams
from sglang.srt.server_args import ServerArgs

import structout
from structout.hosts.sglang.requests import take_over
from structout.tools.formats.table import FORMATS
from structout.tools.formats.writing import write_calls
from tests.support.call_walks import PLAIN, SERVERS_PARSERS, check_parser, tools_of
from tests.support.server_parsers import ORDINARY, PARSERS, check_tools, formats_of
from tests.support.servers import (
    ADA,
    COUNT,
    DATE,
    EOS,
    HARMONY_CALL,
    IMPOSSIBLE,
    LONG_STORY,
    NO_SUCH_DAY,
    OPEN_PERSON,
    PERSON,
    RUN_ON,
    SLOW,
    STORY,
    RandomModel,
    renamed_tokenizer,
    script,
    sentencepiece_model,
    text_of,
)
from tests.support.tokenizers import SMOLLM, mistral, mistral_file, smollm, tekken
from tests.support.validation import why_invalid

load_plugins()

VOCAB_SIZE = smollm().vocab_size
with_and_without_drafts = pytest.mark.parametrize("drafts", [0, 3])


class Server:
    def __init__(self, drafts, model, stops):
        self.model, self.drafts, self.kept_drafts = RandomModel(), drafts, 0
        self.tokenizer = get_tokenizer(model)
        scheduler = SimpleNamespace(
            server_args=None,
            tokenizer=self.tokenizer,
            model_config=SimpleNamespace(vocab_size=VOCAB_SIZE, hf_eos_token_id=stops, think_end_ids=None),
            dp_tp_cpu_group=None,
            dp_tp_group=SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True),
            pp_group=None,
        )
        self.grammars = GrammarManager(scheduler)
        self.running = IndexedReqList(ListKind.WAITING, abort=lambda _: None)

    def add(self, says=(), reasons=False, max_new_tokens=400, **constraint):
        if isinstance(constraint.get("json_schema"), dict):
            constraint["json_schema"] = json.dumps(constraint["json_schema"])
        params = SamplingParams(max_new_tokens=max_new_tokens, **constraint)
        params.normalize(self.tokenizer)
        name = str(len(self.model.scripts))
        self.model.scripts[name] = list(says)
        request = Req(name, "", array("q", [1]), params, require_reasoning=reasons, vocab_size=VOCAB_SIZE)
        request.tokenizer = self.tokenizer
        if not self.grammars.process_req_with_grammar(request):
            move([request], self.running)
        return request

    def run(self, until=lambda: False):
        while self.grammars.has_waiting_grammars():
            move(self.grammars.get_ready_grammar_requests(), self.running)
        while not until() and (batch := [request for request in self.running if not request.finished()]):
            for request, tokens in zip(batch, self._sample(batch), strict=True):
                if request.grammar:
                    tokens, _ = SchedulerBatchResultProcessor._accept_grammar_tokens(None, request, tokens)
                request.output_ids.extend(tokens)
                request.update_finish_state(len(tokens))

    def _sample(self, batch):
        """Greedy under SGLang's masks, keeping every draft token that they allow."""
        places = [(request.rid, len(request.output_ids)) for request in batch]
        drafts = [self.model.draft(name, at, self.drafts) for name, at in places]
        logits = torch.stack([self.model.logits(name, at + n) for name, at in places for n in range(1 + self.drafts)])
        options = {"grammars": [request.grammar for request in batch], "vocab_size": VOCAB_SIZE, "device": "cpu"}
        if self.drafts and any(options["grammars"]):
            tree = HostVerifyTree.from_block(torch.tensor([[0, *draft] for draft in drafts]))
            build_verify_grammar_mask(tree=tree, **options).apply(logits)
        elif any(options["grammars"]):
            build_grammar_mask(**options).apply(logits)
        assert not logits.isinf().all(1).any()
        for draft, rows in zip(drafts, logits.split(1 + self.drafts), strict=True):
            kept = next((at for at, guess in enumerate(draft) if rows[at, guess].isinf()), len(draft))
            self.kept_drafts += kept
            tokens = [*draft[:kept], int(rows[kept].argmax())]
            yield tokens[: tokens.index(EOS) + 1] if EOS in tokens else tokens

    def ask(self, says=(), **options):
        request = self.add(says, **options)
        self.run()
        return text_of(request.output_ids)


@pytest.fixture
def serve():
    with ExitStack() as stack:

        def start(drafts=0, grammar_backend="structout", model=SMOLLM, stops=frozenset([EOS]), ranks=1, **flags):
            stack.enter_context(get_context().override_server_args(grammar_backend=grammar_backend, **flags))
            sizes = dict.fromkeys(["tp_size", "attn_tp_size", "moe_tp_size"], ranks)
            stack.enter_context(get_parallel().override(tp_rank=0, pp_rank=0, **sizes))
            return Server(drafts, model, stops)

        yield start


@pytest.fixture
def recommended(monkeypatch):
    monkeypatch.setenv("STRUCTOUT_CLOSED", "1")
    monkeypatch.setenv("STRUCTOUT_BUDGET", "1")


def ending(request):
    return request.finished_reason.to_json()


def test_the_flag_is_offered_and_not_the_default():
    parser = argparse.ArgumentParser()
    ServerArgs.add_cli_args(parser)
    assert parser.parse_args(["--model-path", SMOLLM]).grammar_backend is None
    assert parser.parse_args(["--model-path", SMOLLM, "--grammar-backend", "structout"]).grammar_backend == "structout"


def test_the_plug_in_loads_no_engine_and_starts_no_thread():
    program = """
import sys, threading
import sglang.srt.constrained.base_grammar_backend as host
from sglang.srt.plugins import load_plugins
before, threads = set(sys.modules), threading.active_count()
load_plugins()
assert "structout" in host.GRAMMAR_BACKEND_REGISTRY and threading.active_count() == threads
loaded = {name.partition(".")[0] for name in set(sys.modules) - before}
assert not loaded & {"xgrammar", "llguidance", "outlines_core", "numba", "triton", "transformers"}, loaded
"""
    subprocess.run([sys.executable, "-c", program], check=True)


@with_and_without_drafts
def test_a_mixed_batch_gives_valid_answers(serve, drafts):
    server = serve(drafts)
    people = [server.add(json_schema=PERSON) for _ in range(6)]
    plain = server.add(script("} not JSON"))
    bad = server.add(json_schema=IMPOSSIBLE)
    anything = server.add(json_schema="$$ANY$$")
    patterns = {
        r"[a-f]{3}-\d+": server.add(regex=r"[a-f]{3}-\d+"),
        r"\(+x\)+": server.add(ebnf='root ::= "(" (root | "x") ")"'),
        "ab{1,3}": server.add(ebnf='start: "a" /b{1,3}/'),
    }
    server.run(until=lambda: len(people[0].output_ids) > 3)
    people += [server.add(json_schema=PERSON) for _ in range(6)]  # from SGLang's cache, while the first are under way
    ada, bad_again = server.add(script(ADA), json_schema=PERSON), server.add(json_schema=IMPOSSIBLE)
    assert not server.grammars.has_waiting_grammars()
    server.run()

    assert {ending(request)["type"] for request in [*people, plain, ada, anything, *patterns.values()]} == {"stop"}
    texts = [text_of(request.output_ids) for request in people]
    assert [why_invalid(PERSON, text) for text in texts] == [None] * 12
    assert len(set(texts)) > 6
    assert (text_of(plain.output_ids), text_of(ada.output_ids)) == ("} not JSON", ADA)
    assert why_invalid(True, text_of(anything.output_ids)) is None
    assert all(re.fullmatch(pattern, text_of(request.output_ids)) for pattern, request in patterns.items())
    for request in bad, bad_again:
        assert ending(request)["status_code"] == 400
        assert "no value satisfies the schema" in ending(request)["message"]
    assert (server.kept_drafts > 20) == bool(drafts)


def test_only_the_flag_changes_sglang_and_it_mends_an_invalid_answer(serve):
    assert serve(grammar_backend="xgrammar").ask(script(NO_SUCH_DAY), json_schema=DATE) == NO_SUCH_DAY
    text = serve().ask(script(NO_SUCH_DAY), json_schema=DATE)
    assert text.startswith('"2023-02-')
    assert why_invalid(DATE, text) is None


def test_a_schema_that_the_default_backend_refuses(serve):
    schema = {"type": "array", "items": {"enum": [1, 2, 3]}, "minItems": 3, "uniqueItems": True}
    assert sorted(json.loads(serve().ask(script("[1,1,1]"), json_schema=schema))) == [1, 2, 3]


def test_outlines_says_that_sglangs_version_of_it_is_too_old():
    with pytest.raises(structout.GrammarError, match=r"needs outlines-core 0\.2 or later"):
        structout.compile(PERSON, backend="outlines")


@pytest.mark.parametrize("required", [False, True])
def test_the_structural_tag_of_sglangs_tool_parser(serve, required):
    tool = Tool(function={"name": "greet", "parameters": PERSON, "strict": True})
    tag = FunctionCallParser([tool], "qwen").get_legacy_structural_tag(required).model_dump_json(by_alias=True)
    server, call = serve(), f'<tool_call>\n{{"name":"greet", "arguments":{ADA}}}\n</tool_call>'
    assert server.ask(script(call), structural_tag=tag) == call
    assert (server.ask(script("No call."), structural_tag=tag) == "No call.") != required


@with_and_without_drafts
def test_the_grammar_starts_where_reasoning_ends(serve, drafts):
    server = serve(drafts, reasoning_parser="deepseek-r1")
    thoughts = [smollm().encode(f"{' hm' * length} }} a") + smollm().encode("</think>") for length in range(5)]
    bare = server.add(ebnf='root ::= "bare"', ebnf_full_assistant=True, reasons=True)  # SGLang does not wrap this one
    server.run(until=lambda: True)
    direct = server.add(json_schema=PERSON)
    requests = [server.add([*thought, *script("Not JSON")], reasons=True, json_schema=PERSON) for thought in thoughts]
    server.run()
    assert text_of(bare.output_ids) == "bare"
    for thought, request in zip([[], *thoughts], [direct, *requests], strict=True):
        assert list(request.output_ids[: len(thought)]) == thought
        assert why_invalid(PERSON, text_of(request.output_ids[len(thought) :])) is None


@pytest.mark.usefixtures("recommended")
@pytest.mark.parametrize("constraint", [{"json_schema": {"const": 12}}, {"regex": "12"}, {"ebnf": 'root ::= "12"'}])
def test_muses_answer_is_enforced_in_its_message_with_or_without_a_thought(serve, monkeypatch, tmp_path, constraint):
    stand_ins = ["<issue_start>", "<issue_closed>", "<jupyter_start>", "<jupyter_text>", "<jupyter_code>"]
    names = dict(zip(stand_ins, MUSE_SPECIAL_TOKEN_IDS, strict=True))
    for old, new in names.items():
        monkeypatch.setitem(MUSE_SPECIAL_TOKEN_IDS, new, smollm().special_token(old))
    server = serve(model=renamed_tokenizer(tmp_path, names), reasoning_parser="muse")
    for thought in "", " to=self<|message|>hm<|eom|><|start|>assistant":
        lead = f"{thought} to=user<|message|>"
        request = server.add([*server.tokenizer.encode(f"{lead}13"), EOS], reasons=True, **constraint)
        server.run()
        assert server.tokenizer.decode(list(request.output_ids)[:-1]).rstrip() == f"{lead}12"


def test_strict_thinking_keeps_to_its_budget(serve):
    server = serve(reasoning_parser="qwen3", enable_strict_thinking=True)
    says, options = script(" the" * 20), {"reasons": True, "custom_params": {"thinking_budget": 3}}
    assert server.ask(says, **options).startswith(" the the the</think>")
    thought, _, answer = server.ask(says, json_schema=PERSON, **options).partition("</think>")
    assert (thought, why_invalid(PERSON, answer)) == (" the the the", None)


@pytest.mark.parametrize(
    ("flags", "spaces"),
    [
        ({}, 3),
        ({"constrained_json_disable_any_whitespace": True}, 0),
        ({"constrained_json_max_whitespace_cnt": 2}, 2),
        ({"constrained_json_whitespace_pattern": r"[ \t\n\r]?"}, 1),
    ],
)
def test_the_servers_whitespace_flags(serve, flags, spaces):
    says = [token for char in "[   1]" for token in smollm().encode(char)]
    text = serve(**flags).ask(says, json_schema={"type": "array", "items": {"const": 1}, "minItems": 1})
    assert re.match(rf"\[ {{{spaces}}}1", text)


@with_and_without_drafts
def test_a_failed_matcher_aborts_its_request_with_the_cause(serve, drafts):
    server = serve(drafts)
    broken, sound = (server.add(script(ADA), json_schema=PERSON) for _ in range(2))
    server.run(until=lambda: broken.output_ids)
    broken.grammar.matcher._sequence.fail(structout.StructoutError("out of order"))
    before = list(broken.output_ids)
    server.run()
    assert (ending(broken)["status_code"], list(broken.output_ids)) == (500, before)
    assert "out of order" in ending(broken)["message"]
    assert sound.grammar.masks.service.report()["reasons"]["failures_by_reason"] == {"StructoutError": 1}
    assert text_of(sound.output_ids) == ADA


def test_a_drafted_stop_token_leaves_a_failed_matcher_a_token(serve):
    server = serve(3)
    broken = server.add([EOS] * 4, json_schema=PERSON)
    server.run(until=lambda: True)
    broken.grammar.matcher._sequence.fail(structout.StructoutError("out of order"))
    server.run()  # It checks each row.
    assert (ending(broken)["status_code"], list(broken.output_ids)) == (500, [])


def test_null_for_a_schema_in_a_tag(serve):
    tag = {"type": "tag", "begin": "<a>", "content": {"type": "json_schema", "json_schema": None}, "end": "</a>"}
    text, constraint = '<a>{"any": 1}</a>', json.dumps({"type": "structural_tag", "format": tag})
    assert serve().ask(script(text), structural_tag=constraint) == text


@pytest.mark.usefixtures("recommended")
def test_objects_are_closed_in_responses_and_in_tools(serve):
    server, more = serve(), ADA[:-1] + ', "more": 1}'
    assert why_invalid(PERSON, server.ask(script(more), json_schema=OPEN_PERSON)) is None
    tool = Tool(function={"name": "greet", "parameters": OPEN_PERSON, "strict": True})
    tag = FunctionCallParser([tool], "qwen").get_legacy_structural_tag(True).model_dump_json(by_alias=True)
    text = server.ask(script(f'<tool_call>\n{{"name":"greet", "arguments":{more}}}'), structural_tag=tag)
    assert why_invalid(PERSON, re.search(r'"arguments":(.*?)}\n</tool_call>', text, re.S)[1]) is None


@with_and_without_drafts
@pytest.mark.usefixtures("recommended")
def test_every_budget_gives_a_valid_answer_and_length_tells_that_it_was_cut(serve, drafts):
    server, says = serve(drafts), script(LONG_STORY)
    requests = {size: server.add(says, json_schema=STORY, max_new_tokens=size) for size in range(1, len(says) + 3)}
    server.run()
    refused = {size: ending(one) for size, one in requests.items() if ending(one)["type"] == "abort"}
    [needed] = {int(re.search(r"needs (\d+) tokens", one["message"])[1]) for one in refused.values()}
    assert {size: one["status_code"] for size, one in refused.items()} == dict.fromkeys(range(1, needed), 400)
    for size, request in list(requests.items())[needed - 1 :]:
        text = text_of(request.output_ids_through_stop)
        assert (why_invalid(STORY, text), text == LONG_STORY) == (None, size >= len(says) - 1)
        assert ending(request)["type"] == ("stop" if size >= len(says) else "length")


@with_and_without_drafts
@pytest.mark.usefixtures("recommended")
def test_a_way_that_does_not_fit_matters_only_if_the_model_takes_it(serve, drafts):
    server = serve(drafts)
    server.add(json_schema=PERSON)  # so that theirs are not the first rows
    content, wishful = (server.add(script(text), regex=COUNT, max_new_tokens=9) for text in ("1", "1, 2, 3"))
    server.run()
    assert (list(content.output_ids_through_stop), ending(content)["type"]) == (script("1"), "stop")
    assert (list(wishful.output_ids_through_stop), ending(wishful)["type"]) == (smollm().encode("1"), "length")


@with_and_without_drafts
@pytest.mark.usefixtures("recommended")
def test_a_thought_is_ended_in_time_for_the_answer(serve, drafts):
    server = serve(drafts, reasoning_parser="deepseek-r1")
    says = [*smollm().encode(" the" * 12), *smollm().encode("</think>"), *script('{"story": "a b c d e", "n": 1}')]
    options = {"json_schema": STORY, "reasons": True}
    requests = {size: server.add(says, max_new_tokens=size, **options) for size in [5, *range(13, len(says) + 2)]}
    server.run()
    assert "with the end of its reasoning" in ending(requests.pop(5))["message"]
    for size, request in requests.items():
        assert why_invalid(STORY, text_of(request.output_ids_through_stop).partition("</think>")[2]) is None
        assert ending(request)["type"] == ("stop" if size >= len(says) else "length"), text_of(request.output_ids)


@pytest.mark.usefixtures("recommended")
def test_with_the_budget_a_requests_stop_token_waits_until_the_answer_is_complete(serve):
    [stop] = smollm().encode("!")
    assert serve().ask([*smollm().encode("a"), stop], regex="a[!?]b", stop_token_ids=[stop]).startswith("a?b")


@with_and_without_drafts
@pytest.mark.parametrize("flags", [{}, {"reasoning_parser": "deepseek-r1"}])
def test_a_value_ends_where_the_model_ends_it(serve, monkeypatch, drafts, flags):
    numbers = []
    for setting in "", "0":
        monkeypatch.setenv("STRUCTOUT_END_VALUES", setting)
        server = serve(drafts, **flags)
        server.model.runners_up = smollm().encode("0") + smollm().encode("}")
        requests = [server.add(script(RUN_ON), max_new_tokens=14, json_schema=one) for one in [None, STORY] * 2]
        server.run()
        numbers.append({re.search(r'"n": (\d+)', text_of(request.output_ids))[1][:2] for request in requests[1::2]})
    assert numbers == [{"5"}, {"50"}]


def test_the_operators_limits_and_key_order(serve, monkeypatch):
    monkeypatch.setenv("STRUCTOUT_REGEX_SIZE", "5")
    monkeypatch.setenv("STRUCTOUT_KEY_ORDER", "any")
    server = serve()
    refused = server.add(regex="a" * 6)
    assert server.ask(script('{"n": 1, "story": ""}'), json_schema=STORY) == '{"n": 1, "story": ""}'
    assert "(limit: regex_size)" in ending(refused)["message"]


def test_a_compile_stops_when_its_client_leaves(serve, monkeypatch):
    monkeypatch.setenv("STRUCTOUT_COMPILE_TIMEOUT", "null")
    monkeypatch.setenv("STRUCTOUT_WORK", str(10**12))
    server = serve()
    left, service = server.add(json_schema=SLOW), server.grammars.grammar_backend._service

    def comes_to(count):
        deadline = time.monotonic() + 60
        while service.stats()["compiles_waiting"] != count and time.monotonic() < deadline:
            time.sleep(0.01)
        return service.stats()["compiles_waiting"] == count

    assert comes_to(1)
    server.grammars._abort(AbortReq(rid=left.rid))
    assert comes_to(0)


def test_the_cache_is_charged_what_a_grammar_holds(serve):
    server = serve()
    server.ask(regex="a")
    small = server.grammars.grammar_backend.cache_size_bytes
    server.ask(json_schema={"enum": [f"word {at}" for at in range(2000)]})
    assert 0 < small < server.grammars.grammar_backend.cache_size_bytes - small < 16 << 20
    assert small < 100_000


def test_a_missing_hook_stops_start_up(serve, monkeypatch):
    monkeypatch.delattr(GrammarManager, "_apply_request_reasoning_config")
    with pytest.raises(structout.StructoutError, match=r"SGLang 1\.0.*GrammarManager._apply_\w+ is missing"):
        serve()


@pytest.fixture
def chat_server(monkeypatch):
    """SGLang's chat API with a tool parser, in a process that has published its flags as an HTTP server does."""
    for name in "_effective_tools", "_process_messages":
        monkeypatch.setattr(OpenAIServingChat, name, getattr(OpenAIServingChat, name))
    before = runtime_context.snapshot_context()

    def start(parser, backend="structout"):
        take_over.cache_clear()
        flags = ServerArgs(model_path="dummy", grammar_backend=backend, tool_call_parser=parser)
        runtime_context.publish(flags, role="tokenizer")
        manager = MagicMock(tokenizer=get_tokenizer(SMOLLM), config_value=lambda name: getattr(flags, name))
        return OpenAIServingChat(manager, MagicMock())

    yield start
    runtime_context.restore_context(before)


def tool_constraint(server, choice):
    tools = [{"type": "function", "function": {"name": "greet", "parameters": PERSON}}]
    request = ChatCompletionRequest(messages=[], input_ids=[1], tools=tools, tool_choice=choice)
    constraint = server._process_messages(request, False).tool_call_constraint
    assert [tool.function.model_dump(exclude_none=True) for tool in request.tools] == [tools[0]["function"]]
    return constraint and structout.StructuralTag(constraint[1].model_dump_json(by_alias=True))


@pytest.mark.parametrize(("parser", "format"), [("qwen3_coder", "qwen_3_coder"), ("glm47", "glm_4_7")])
def test_a_tool_that_must_be_called_is_enforced_without_strict(chat_server, parser, format):
    server, good = chat_server(parser), json.loads(ADA)
    calls = [write_calls(FORMATS[format], [{"name": "greet", "arguments": one}]) for one in (good, good | {"age": 121})]
    for choice in "required", {"type": "function", "function": {"name": "greet"}}:
        assert list(map(structout.compile(tool_constraint(server, choice)).matches, calls)) == [True, False]


def test_a_required_call_that_nothing_would_enforce_is_refused(chat_server):
    assert tool_constraint(chat_server("spark25", "xgrammar"), "required") is None
    server = chat_server("spark25")
    assert tool_constraint(server, "auto") is None
    with pytest.raises(ValueError, match='"tool_choice" cannot be enforced'):
        tool_constraint(server, "required")


def test_kimi_k3_writes_a_string_argument_raw(serve):
    note = {"type": "object", "properties": {"text": {"type": "string", "maxLength": 9}}, "required": ["text"]}
    tools = [Tool(function={"name": "note", "parameters": note, "strict": True})]
    parser = FunctionCallParser(tools, "kimi_k3")
    tag = parser.get_structure_constraint("required")[1].model_dump_json(by_alias=True)
    argument = '<|open|>argument key="text" type="string"<|sep|>say "hi"<|close|>argument<|sep|>'
    call = f'<|open|>call tool="note" index="1"<|sep|>{argument}<|close|>call<|sep|>'
    call = f"<|open|>tools<|sep|>{call}<|close|>tools<|sep|>"
    [parsed] = parser.parse_non_stream(serve().ask(script(call), structural_tag=tag))[1]
    assert json.loads(parsed.parameters) == {"text": 'say "hi"'}


def test_a_sentencepiece_model_may_not_open_with_a_space(serve, tmp_path):
    server = serve(model=sentencepiece_model(tmp_path))
    request = server.add(regex="yes|no")
    server.run(until=lambda: True)
    names = server.tokenizer.convert_ids_to_tokens(request.grammar.matcher.allowed_tokens())
    assert "yes" in names
    assert not [name for name in names if name.startswith("▁") or name == "<0x20>"]


def test_the_stop_tokens_are_the_servers(serve):
    call = smollm().special_token("<repo_name>")
    says = [*script("go!")[:-1], call]
    assert serve(stops={EOS, call}).ask(says, structural_tag=json.dumps(HARMONY_CALL)) == "go!<repo_name>"


def test_ranks_compile_in_the_schedulers_thread_and_not_by_the_clock(serve):
    server, threads = serve(ranks=2, reasoning_parser="deepseek-r1"), threading.active_count()
    request = server.add(script(ADA), json_schema=PERSON)
    assert (request.grammar.done(), threading.active_count()) == (True, threads)
    server.run()
    assert text_of(request.output_ids) == ADA
    assert request.grammar.grammar.masks.service.manager._deterministic


def test_a_time_out_is_not_cached_and_no_schema_is_logged(serve, monkeypatch, caplog):
    def late(*arguments, **options):
        raise structout.LimitError("too slow", "compile_timeout")

    caplog.set_level(logging.INFO)
    server = serve()
    with monkeypatch.context() as patch:
        patch.setattr(structout.StructuredOutputManager, "grammar_init", late)
        refused = server.add(json_schema=PERSON)
        server.run()
    assert ending(refused)["status_code"] == 400
    assert server.ask(script(ADA), json_schema=PERSON) == ADA
    assert caplog.text.count("enforces structured outputs (closed=false, budget=false)") == 1
    assert "structout refused a json constraint (reason: compile_timeout)" in caplog.text
    assert "pets" not in caplog.text


def test_metrics(serve):
    from prometheus_client import REGISTRY

    server, labels = serve(enable_metrics=True), {"tp_rank": "0", "pp_rank": "0"}
    server.ask(json_schema=IMPOSSIBLE)
    deadline = time.monotonic() + 60
    while not REGISTRY.get_sample_value("structout_requests_refused_total", labels) and time.monotonic() < deadline:
        time.sleep(0.1)
    assert REGISTRY.get_sample_value("structout_requests_refused_total", labels) == 1
    assert REGISTRY.get_sample_value("structout_grammar_cache_entries", labels) == 2
    assert server.ask(regex="a") == "a"
    assert (
        REGISTRY.get_sample_value("structout_refusals_by_reason_total", labels | {"reason": "invalid_constraint"}) == 1
    )
    assert REGISTRY.get_sample_value("structout_compile_duration_seconds_count", labels) == 2
    assert REGISTRY.get_sample_value("structout_mask_duration_seconds_count", labels) == 2


def test_the_tokenizer_classes_of_sglang(tmp_path):
    from sentencepiece.sentencepiece_model_pb2 import ModelProto
    from sglang.srt.tokenizer.ergo_tokenizer import ErgoTokenizer
    from transformers import MistralCommonBackend

    model = ModelProto.FromString(mistral_file("mistral_instruct_tokenizer_240323.model.v3").read_bytes())
    model.trainer_spec.pad_piece = "<s>"  # That class needs one.
    (tmp_path / "ergo.model").write_bytes(model.SerializeToString())
    ergo = structout.load_tokenizer(ErgoTokenizer(str(tmp_path / "ergo.model")))
    assert (ergo.pieces, ergo.stop_tokens) == (mistral().pieces, {2})

    regular = [{"bytes": [byte], "token": byte} for byte in range(256)]
    special = [{"bytes": list(b"<|eos|>"), "token": 256}]
    file = tmp_path / "grok.tok.json"
    file.write_text(json.dumps({"regular_tokens": regular, "special_tokens": special, "word_split": "V1"}))
    grok = structout.load_tokenizer(get_tokenizer(str(file)))
    assert (grok.encode("ab"), grok.stop_tokens) == ([97, 98], {256})

    shutil.copy(mistral_file("tekken_240718.json"), tmp_path / "tekken.json")
    assert structout.load_tokenizer(MistralCommonBackend(tmp_path / "tekken.json")).pieces == tekken().pieces


def parser_of(format, schemas):
    tools, name = [Tool(**tool) for tool in tools_of(schemas)], PARSERS[format].sglang
    # Some parsers look for their markers in the vocabulary, and Harmony's starts at the end of the analysis.
    vocabulary = {marker: at for at, marker in enumerate(FORMATS[format].markers)}
    tokenizer = Mock(get_vocab=lambda: vocabulary)
    lead = "<|start|>assistant" * (format == "harmony")

    def parse(text):
        calls = FunctionCallParser(tools, name, tokenizer).parse_non_stream(lead + text)[1]
        return [(call.name, call.parameters) for call in calls]

    return parse


@pytest.mark.parametrize("format", SERVERS_PARSERS)
def test_sglangs_own_parser_reads_valid_arguments_from_whatever_is_finished(format):
    check_parser(format, parser_of(format, PLAIN))


@pytest.mark.parametrize("format", formats_of("sglang"))
def test_sglangs_own_parser_reads_what_tools_finishes(format):
    check_tools("sglang", format, parser_of(format, ORDINARY))
