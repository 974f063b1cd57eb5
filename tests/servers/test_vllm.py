"""Whole requests through vLLM's own validation, engine core, scheduler and manager. Only the worker is ours."""

import base64
import json
import os
import pickle
import re
import shutil
import threading
import time
from collections import defaultdict
from concurrent.futures import Future
from functools import partial, reduce
from itertools import accumulate
from types import SimpleNamespace

os.environ["VLLM_TARGET_DEVICE"] = "cpu"

import pytest
import torch
from transformers import AutoTokenizer
from vllm import SamplingParams
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
from vllm.exceptions import VLLMValidationError
from vllm.parser import ParserManager
from vllm.reasoning import ReasoningParserManager
from vllm.reasoning.basic_parsers import BaseThinkingReasoningParser
from vllm.sampling_params import StructuredOutputsParams
from vllm.tokenizers import cached_tokenizer_from_config
from vllm.v1.core.sched.async_scheduler import AsyncScheduler
from vllm.v1.core.single_type_kv_cache_manager import FullAttentionManager
from vllm.v1.engine import EngineCoreRequest, FinishReason
from vllm.v1.engine.core import EngineCore
from vllm.v1.executor.abstract import Executor
from vllm.v1.kv_cache_interface import AttentionSpec, KVCacheConfig, KVCacheGroup, ManagerConfig
from vllm.v1.outputs import DraftTokenIds, ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.worker.cpu.structured_outputs import CPUStructuredOutputsWorker

import structout
from structout.hosts.serving.settings import Settings
from structout.hosts.vllm.hooks import COMMAND_HOOKS, TOOLS_TAG, VLLM
from structout.hosts.vllm.manager import VllmManager
from structout.hosts.vllm.thoughts import may_skip_thought
from structout.hosts.vllm.tools import OWN_FORMATS, adjust_request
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
    magistral_tokenizer,
    renamed_tokenizer,
    script,
    sentencepiece_model,
    text_of,
)
from tests.support.tokenizers import SMOLLM, llama3_encoding, mistral_file, smollm, tekken
from tests.support.validation import why_invalid
from tests.support.vllm_config import config_from

STRUCTOUT = ("--scheduler-cls", "structout.hosts.vllm.scheduler")
RECOMMENDED = (*STRUCTOUT, "--additional-config", '{"structout": {"closed": true, "budget": true}}')
PROMPT = smollm().encode("Say something.")
DRAFTS = ("--speculative-config", '{"method": "ngram_gpu", "num_speculative_tokens": 3}')
MODES = {
    "sync": ("--no-async-scheduling",),
    "async": ("--async-scheduling",),
    "sync drafts": ("--no-async-scheduling", *DRAFTS),
    "async drafts": ("--async-scheduling", *DRAFTS),
}
REASONING = ("--reasoning-parser", "smollm")


@ReasoningParserManager.register_module("smollm")
class Reasoner(BaseThinkingReasoningParser):
    """SmolLM2 has no tokens for reasoning, so two others stand in."""

    start_token = "<issue_start>"
    end_token = "<issue_closed>"


@ReasoningParserManager.register_module("spelled")
class Spelled(ReasoningParserManager.get_reasoning_parser("olmo3")):
    """As Mistral's older models do, it writes its markers as text, and may leave them out."""

    def extract_reasoning_streaming(self, previous_text, current_text, delta_text, *tokens):
        return SimpleNamespace(reasoning=None, content=delta_text)


class Worker(Executor):
    """Samples greedily under vLLM's masks, and keeps every draft token that they allow."""

    def _init_executor(self):
        self.model, self.said, self.kept_drafts = RandomModel(), defaultdict(list), 0
        config = self.vllm_config
        self._width = getattr(config, "num_spec_tokens_for_verification", config.num_speculative_tokens)
        self._masker = CPUStructuredOutputsWorker(0, 0, "cpu", 1 + self._width)

    def execute_model(self, scheduler_output, non_block=False):
        self._step = scheduler_output
        for request in scheduler_output.scheduled_new_reqs:  # One that was preempted goes on from the tokens it kept.
            self.said[request.req_id] = list(request.prefill_token_ids[len(request.prompt_token_ids) :])
        return _done(None if scheduler_output.total_num_scheduled_tokens else self.sample_tokens(None))

    def sample_tokens(self, grammar_output, non_block=False):
        names = list(self._step.num_scheduled_tokens)[::-1]  # A worker has an order of its own.
        drafts = [[*self._step.scheduled_spec_decode_tokens.get(name, ()), -1] for name in names]
        places = [
            (name, len(self.said[name]) + at)
            for name, draft in zip(names, drafts, strict=True)
            for at in range(len(draft))
        ]
        logits = torch.stack([self.model.logits(*place) for place in places]) if places else torch.empty(0)
        if grammar_output:
            sent = pickle.loads(pickle.dumps(grammar_output))
            batch = SimpleNamespace(req_ids=names, cu_num_logits=torch.tensor([0, *accumulate(map(len, drafts))]))
            self._masker.apply_grammar_bitmask(logits, batch, sent.structured_output_request_ids, sent.grammar_bitmask)
        rows = logits.split(list(map(len, drafts))) if names else ()
        sampled = list(map(self._sample, names, drafts, rows))
        output = ModelRunnerOutput(req_ids=names, sampled_token_ids=sampled)
        return _done(output) if non_block else output

    def _sample(self, name, draft, rows):
        said, start = self.said[name], len(self.said[name])
        for guess, logits in zip(draft, rows, strict=True):
            if guess < 0 or logits[guess].isinf():
                said.append(int(logits.argmax()))
                break
            said.append(guess)
            self.kept_drafts += 1
        return said[start:]

    def take_draft_token_ids(self):
        names = list(self._step.num_scheduled_tokens)
        return DraftTokenIds(names, [self.model.draft(name, len(self.said[name]), self._width) for name in names])

    def collective_rpc(self, *args, **kwargs):
        return [None]

    def check_health(self):
        pass


def _done(result):
    future = Future()
    future.set_result(result)
    return future


class Core(EngineCore):
    def _initialize_kv_caches(self, vllm_config):
        """Blocks to count, with no memory behind them."""
        cache = vllm_config.cache_config
        cache.num_gpu_blocks = 4096
        spec = AttentionSpec(block_size=cache.block_size, num_kv_heads=1, head_size=1, dtype=torch.float32)
        policy = ManagerConfig(FullAttentionManager, FullAttentionManager.Params())
        return KVCacheConfig(cache.num_gpu_blocks, [], [KVCacheGroup({"layer": spec}, policy, cache.block_size)])


class Server:
    def __init__(self, *flags):
        self.config = config_from("--model", SMOLLM, "--max-model-len", "1024", *flags)
        self.core = Core(self.config, Worker, False)
        self.worker = self.core.model_executor
        self._answers = {}

    def add(self, constraint, says=(), prompt=PROMPT, **sampling):
        name, model = str(len(self._answers)), self.config.model_config
        params = SamplingParams(
            structured_outputs=constraint and StructuredOutputsParams(**constraint), **{"max_tokens": 400} | sampling
        )
        tokenizer = cached_tokenizer_from_config(model)
        # These get past vLLM only behind our middleware.
        if constraint != {"json": SLOW} and TOOLS_TAG not in str(constraint):
            params._validate_structured_outputs(model, self.config.structured_outputs_config, tokenizer)
        params.update_from_generation_config({}, EOS)
        request = EngineCoreRequest(name, prompt, None, params, None, 0.0, None, None, None)
        request.reasoning_parser_kwargs = {"chat_template_kwargs": {"enable_thinking": True}}
        self.worker.model.scripts[name] = list(says)
        self.core.add_request(*self.core.preprocess_add_request(request))
        answer = self._answers[name] = SimpleNamespace(name=name, tokens=[], reason=None, error=None)
        return answer

    def run(self, until=lambda: False):
        while not until() and any(answer.reason is None for answer in self._answers.values()):
            outputs, executed = self.core.step_fn()
            self.core.post_step(executed)
            for output in (output for client in (outputs or {}).values() for output in client.outputs):
                answer = self._answers[output.request_id]
                answer.tokens += output.new_token_ids
                answer.text, answer.reason, answer.error = text_of(answer.tokens), output.finish_reason, output.error
                answer.stop_reason = output.stop_reason

    def ask(self, constraint, says=(), **sampling):
        answer = self.add(constraint, says, **sampling)
        self.run()
        return answer


@pytest.fixture
def serve():
    servers = []
    yield lambda *flags: servers.append(Server(*flags)) or servers[-1]
    for server in servers:
        server.core.shutdown()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("structout")]


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_mixed_batch_gives_valid_answers(serve, mode):
    server = serve(*STRUCTOUT, *mode)
    people = [server.add({"json": PERSON if at % 2 else json.dumps(PERSON)}) for at in range(12)]
    plain = server.add(None, script("} not JSON"))
    bad = server.add({"json": IMPOSSIBLE})
    ada = server.add({"json": PERSON}, script(ADA))
    patterns = {
        r"[a-f]{3}-\d+": server.add({"regex": r"[a-f]{3}-\d+"}),
        'yes|"no"': server.add({"choice": ["yes", '"no"']}),
        r"\(+x\)+": server.add({"grammar": 'root ::= "(" (root | "x") ")"'}),
        "ab{1,3}": server.add({"grammar": 'start: "a" /b{1,3}/'}),
        r"(?s)\{.*\}": server.add({"json_object": True}),
    }
    server.run()

    assert isinstance(server.core.scheduler, AsyncScheduler) == ("--async-scheduling" in mode)
    assert {answer.reason for answer in [*people, plain, ada, *patterns.values()]} == {FinishReason.STOP}
    assert [why_invalid(PERSON, answer.text) for answer in people] == [None] * 12
    assert len({answer.text for answer in people}) > 6
    assert (plain.text, ada.text) == ("} not JSON", ADA)
    assert [answer.text for pattern, answer in patterns.items() if not re.fullmatch(pattern, answer.text)] == []
    assert (bad.reason, bad.tokens) == (FinishReason.ERROR, [])
    assert "no value satisfies the schema" in bad.error.message
    assert bad.stop_reason == bad.error.message
    assert (server.worker.kept_drafts > 20) == (DRAFTS[0] in mode)


def test_only_the_flag_changes_vllm_and_it_mends_an_invalid_answer(serve):
    assert serve().ask({"json": DATE}, script(NO_SUCH_DAY)).text == NO_SUCH_DAY
    answer = serve(*STRUCTOUT).ask({"json": DATE}, script(NO_SUCH_DAY))
    assert answer.text.startswith('"2023-02-')
    assert why_invalid(DATE, answer.text) is None


def test_a_diffusion_model_is_refused(monkeypatch):
    config = config_from("--model", SMOLLM, *STRUCTOUT)
    monkeypatch.setattr(type(config.model_config), "is_diffusion", True)
    vars(config.model_config).pop("is_diffusion", None)
    with pytest.raises(structout.StructoutError, match="diffusion"):
        config.scheduler_config.get_scheduler_cls()(vllm_config=config, structured_output_manager=None)


def test_a_structural_tag(serve):
    tag = {"structures": [{"begin": "<call>", "schema": DATE, "end": "</call>"}], "triggers": ["<call"]}
    constraint = {"structural_tag": json.dumps({"type": "structural_tag", **tag})}
    answer = serve(*STRUCTOUT).ask(constraint, script(f"Well, <call>{NO_SUCH_DAY}</call>"))
    assert why_invalid(DATE, re.match("Well, <call>(.*?)</call>", answer.text, re.S)[1]) is None


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_the_grammar_starts_where_reasoning_ends(serve, mode):
    server = serve(*STRUCTOUT, *REASONING, *mode)
    # Of several lengths, so that the end falls at each place within a draft.
    thoughts = [script(f"<issue_start>{' hm' * length}}}<issue_closed>")[:-1] for length in range(5)]
    unruly = [server.add({"json": PERSON}, [*thought, *script("Not JSON")]) for thought in thoughts]
    obedient = [server.add({"json": PERSON}, [*thought, *script(ADA)]) for thought in thoughts]
    server.run()
    for thought, answer, ada in zip(thoughts, unruly, obedient, strict=True):
        assert answer.tokens[: len(thought)] == thought
        assert why_invalid(PERSON, text_of(answer.tokens[len(thought) :])) is None
        assert ada.tokens == [*thought, *script(ADA)]
        assert answer.reason == ada.reason == FinishReason.STOP


def test_a_requests_stop_token_waits_until_the_answer_is_complete(serve):
    server, [stop] = serve(*STRUCTOUT), smollm().encode("!")
    early = server.ask({"regex": "a[!?]b"}, [*smollm().encode("a"), stop], stop_token_ids=[stop])
    assert (early.text[0], early.text[2]) == ("a", "b")
    late = server.ask({"json": PERSON}, [*smollm().encode(ADA), stop], stop_token_ids=[stop])
    assert (late.text, late.reason) == (f"{ADA}!", FinishReason.STOP)


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_ignore_eos_adds_only_stop_tokens(serve, mode):
    answer = serve(*STRUCTOUT, *mode).ask({"json": PERSON}, script(ADA), ignore_eos=True, max_tokens=40)
    assert (answer.text, len(answer.tokens), answer.reason) == (ADA, 40, FinishReason.LENGTH)


def test_options_of_the_request_and_of_the_server(serve):
    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    says = script('{"a": 1, "b": 2}')
    server = serve(*STRUCTOUT)
    assert server.ask({"json": schema}, says).text == '{"a": 1, "b": 2}'
    tight = {"disable_any_whitespace": True, "disable_additional_properties": True}
    assert server.ask({"json": schema, **tight}, says).text == '{"a":1}'

    server = serve(*STRUCTOUT, "--structured-outputs-config", json.dumps({"backend": "guidance", **tight}))
    assert server.ask({"json": schema}, says).text == '{"a":1}'
    assert server.ask({"regex": "a b"}).text == "a b"


@pytest.mark.parametrize("reasons", [False, True])
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_failed_matcher_ends_its_request_with_an_error(serve, mode, reasons):
    server = serve(*STRUCTOUT, *mode, *(REASONING if reasons else ()))
    thought = script(f"<issue_start>{' hm' * 12}<issue_closed>")[:-1] if reasons else []
    broken, sound = (server.add({"json": PERSON}, thought + script(ADA)) for _ in range(2))
    server.run(until=lambda: broken.tokens)
    request = server.core.scheduler.requests[broken.name]
    request.structured_output_request.grammar.matcher._sequence.fail(structout.LimitError("out of order", "work"))
    sampled = len(server.worker.said[broken.name])
    server.run()
    assert broken.reason == FinishReason.ERROR
    assert broken.error.message.endswith("in mid-answer, out of order (limit: work)")
    assert server.core.structout_report()[1]["reasons"]["failures_by_reason"] == {"work": 1}
    assert set(broken.tokens[sampled:]) <= {EOS}
    assert (sound.tokens, sound.reason) == (thought + script(ADA), FinishReason.STOP)


@pytest.mark.parametrize(
    "schema",
    [
        {"type": "array", "items": {"type": "integer"}, "uniqueItems": True},
        {"type": "array", "contains": {"const": 1}},
        reduce(lambda items, _: {"type": "array", "items": items}, range(65), {"type": "null"}),
    ],
)
def test_what_vllm_refuses_before_structout_sees_it(serve, schema):
    structout.compile(schema)
    with pytest.raises(VLLMValidationError):
        serve(*STRUCTOUT).add({"json": schema})


def test_the_hooks_are_there():
    VLLM.check(COMMAND_HOOKS)


def test_closed_objects_are_those_of_the_default_backend(serve):
    nested = {"type": "object", "properties": {"p": OPEN_PERSON}, "required": ["p"]}
    cases = [
        (OPEN_PERSON, ADA),
        (OPEN_PERSON, ADA[:-1] + ', "more": 1}'),
        (nested, '{"p": ' + ADA[:-1] + ', "more": 1}}'),
        ({"type": "object"}, '{"any": {"key": 1}}'),
        ({"type": "object", "additionalProperties": {"type": "integer"}}, '{"any": 1}'),
        (OPEN_PERSON | {"additionalProperties": True}, ADA[:-1] + ', "more": 1}'),
        ({"type": "object", "properties": {"free": {}}}, '{"free": {"key": 1}}'),
        ({"type": "object", "properties": {"free": {"type": "object"}}}, '{"free": {"key": 1}}'),
    ]
    for server in serve(), serve(*RECOMMENDED):
        kept = [server.ask({"json": schema}, script(text), max_tokens=60).text == text for schema, text in cases]
        assert kept == [True, False, False, True, True, True, True, True]


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_every_budget_gives_a_valid_answer_and_length_tells_that_it_was_cut(serve, mode):
    server, says = serve(*RECOMMENDED, *mode), script(LONG_STORY)
    answers = {size: server.add({"json": STORY}, says, max_tokens=size) for size in range(1, len(says) + 3)}
    server.run()
    [needed] = {int(re.search(r"needs (\d+) tokens", one.error.message)[1]) for one in answers.values() if one.error}
    assert [size for size, answer in answers.items() if answer.error] == list(range(1, needed))
    for size, answer in list(answers.items())[needed - 1 :]:
        assert (why_invalid(STORY, answer.text), len(answer.tokens) <= size) == (None, True)
        assert (answer.text == LONG_STORY) == (size >= len(says) - 1)
        assert answer.reason == (FinishReason.STOP if size >= len(says) else FinishReason.LENGTH)
    stats = server.core.structout_report()[1]["stats"]
    assert (stats["requests_refused"], stats["answers_cut"]) == (needed - 1, len(says) - 1 - needed)


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_way_that_does_not_fit_matters_only_if_the_model_takes_it(serve, mode):
    server = serve(*RECOMMENDED, *mode)
    content, wishful = (server.add({"regex": COUNT}, script(text), max_tokens=9) for text in ("1", "1, 2, 3"))
    server.run()
    assert (content.tokens, content.reason) == (script("1"), FinishReason.STOP)
    assert (wishful.tokens, wishful.reason) == (smollm().encode("1"), FinishReason.LENGTH)


def test_the_context_is_a_budget_too(serve):
    server = serve(*RECOMMENDED, "--max-model-len", str(len(PROMPT) + 16))
    answer = server.ask({"json": STORY}, script(LONG_STORY))
    assert (why_invalid(STORY, answer.text), answer.reason) == (None, FinishReason.LENGTH)
    assert "needs 20 tokens, and the context has room for 16" in server.ask({"regex": r"\d{20}"}).error.message


def test_a_remote_prefill_is_not_held_to_its_one_token(serve):
    remote = {"kv_transfer_params": {"do_remote_decode": True}}
    answer = serve(*RECOMMENDED).ask({"json": PERSON}, script(ADA), max_tokens=1, extra_args=remote)
    assert (answer.error, answer.tokens) == (None, script(ADA)[:1])


@pytest.mark.parametrize(("parser", "end"), [("smollm", "<issue_closed>"), ("olmo3", "</think>")])
@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_thought_is_ended_in_time_for_the_answer(serve, mode, parser, end):
    server = serve(*RECOMMENDED, "--reasoning-parser", parser, *mode)
    thought = smollm().encode(" the" * 12)
    says = [*thought, *smollm().encode(end), *script('{"story": "a b c d e", "n": 1}')]
    answers = {size: server.add({"json": STORY}, says, max_tokens=size) for size in range(5, len(says) + 2)}
    stops_early = server.add({"json": STORY}, [*thought, EOS])
    server.run()
    assert "with the end of its reasoning" in answers[5].error.message
    for size, answer in answers.items():
        if size >= 13:
            assert why_invalid(STORY, answer.text.partition(end)[2]) is None
            assert answer.reason == (FinishReason.STOP if size >= len(says) else FinishReason.LENGTH)
    assert answers[len(says)].tokens == says
    assert (why_invalid(STORY, stops_early.text.partition(end)[2]), stops_early.reason) == (None, FinishReason.STOP)


OPEN, CLOSE, CALL = (smollm().special_token(name) for name in ("<issue_start>", "<issue_closed>", "<jupyter_start>"))
OPTIONAL_THINKERS = {
    "gemma4": {"<issue_start>": "<|channel>", "<issue_closed>": "<channel|>", "<jupyter_start>": "<|tool_call>"},
    "mistral": {"<issue_start>": "[THINK]", "<issue_closed>": "[/THINK]", "<jupyter_start>": "[TOOL_CALLS]"},
}


@pytest.mark.parametrize(("parser", "mode"), [*(("gemma4", mode) for mode in MODES), ("mistral", "async drafts")])
def test_a_model_that_may_skip_its_thought_answers_once(serve, tmp_path, parser, mode):
    tokenizer = renamed_tokenizer(tmp_path, OPTIONAL_THINKERS[parser])
    server = serve(*RECOMMENDED, *MODES[mode], "--reasoning-parser", parser, "--tokenizer", tokenizer)
    thought = [OPEN, *smollm().encode(" the" * 6), CLOSE]
    direct, thinking = (server.add({"json": PERSON}, lead + script(ADA)) for lead in ([], thought))
    unruly = server.add({"choice": ["yes", "no"]}, script("Well, maybe"))
    ends_at_once = server.add({"json": PERSON}, [CLOSE, *script(ADA)])
    stops_early = server.add({"choice": ["yes"]}, [*thought[:-1], EOS])
    calls = server.add({"choice": ["yes"]}, [*thought[:-1], CALL, CLOSE])
    tight = {size: server.add({"regex": r"\d{3}"}, thought + script("123"), max_tokens=size) for size in range(3, 13)}
    server.run()
    assert (direct.tokens, thinking.tokens) == (script(ADA), thought + script(ADA))
    assert re.fullmatch("(?s)((<issue_start>.*)?<issue_closed>)?(yes|no)", unruly.text)
    assert ends_at_once.tokens == [CLOSE, *script(ADA)]
    assert re.fullmatch("<issue_start>( the)+<issue_closed>yes", stops_early.text)
    assert CALL not in calls.tokens
    assert {answer.reason for answer in (direct, thinking, unruly, stops_early)} == {FinishReason.STOP}
    for size, answer in tight.items():
        assert re.fullmatch(r"(<issue_start>( the)*<issue_closed>)?\d{3}", answer.text)
        assert answer.reason == (FinishReason.STOP if size == 12 else FinishReason.LENGTH)


@pytest.mark.parametrize("mode", ["sync", "async drafts"])
def test_gemmas_named_tool_is_enforced_with_or_without_a_thought(serve, tmp_path, mode):
    tokenizer = renamed_tokenizer(tmp_path, OPTIONAL_THINKERS["gemma4"])
    server = serve(*RECOMMENDED, *MODES[mode], "--reasoning-parser", "gemma4", "--tokenizer", tokenizer)
    save = {"name": "save", "parameters": {"properties": {"n": {"const": True}}, "required": ["n"]}}
    named = {"type": "function", "function": {"name": "save"}}
    request = ChatCompletionRequest(messages=[], tools=[{"type": "function", "function": save}], tool_choice=named)
    adjust_request(lambda _, request: request, None, request, OWN_FORMATS["gemma4"])
    constraint = {"structural_tag": request.structured_outputs.structural_tag}
    thought, call = [OPEN, *smollm().encode(" the")], [CALL, *script("call:save{n:true}<tool_call|>")]
    leads = [], thought, [*thought, CLOSE]
    right = [server.add(constraint, lead + call) for lead in leads]
    wrong = [server.add(constraint, [*lead, CALL, *script("call:drop{n:1,m:2}")]) for lead in leads]
    server.run()
    assert [answer.tokens for answer in right] == [lead + call for lead in leads]
    for answer in wrong:
        assert re.search(r"<jupyter_start>call:save\{\s*n:\s*true\s*}<tool_call\|>", answer.text)
        assert answer.reason == FinishReason.STOP


MUSE = dict(
    zip(["<issue_start>", "<issue_closed>", "<jupyter_start>"], ["<|message|>", "<|eom|>", "<|start|>"], strict=True)
)
INKLING = {"<issue_start>": "<|content_thinking|>", "<issue_closed>": "<|end_message|>"}
INKLING |= {"<jupyter_start>": "<|message_model|>", "<jupyter_text>": "<|content_text|>"}
INKLING |= {"<jupyter_code>": "<|content_invoke_tool_json|>"}
MUSE_THOUGHT = " to=self<|message|>hm<|eom|><|start|>assistant"
INKLING_THOUGHT = "<|content_thinking|>hm<|end_message|><|message_model|>"


def parsed(server, answer, request, **parsers):
    """The reasoning, the content and the calls that vLLM gives the client."""
    tokenizer = cached_tokenizer_from_config(server.config.model_config)
    parser = ParserManager.get_parser(**parsers, enable_auto_tools=True)(tokenizer, request.tools)
    return parser.parse(tokenizer.decode(answer.tokens[:-1]), request, enable_auto_tools=True)


def script_for(server, text):
    return [*cached_tokenizer_from_config(server.config.model_config).encode(text), EOS]


@pytest.mark.parametrize(
    ("parser", "names", "thought"),
    [
        ("muse", MUSE, f"{MUSE_THOUGHT} to=user<|message|>"),
        ("muse_glimmer", MUSE, f"{MUSE_THOUGHT} to=user<|message|>"),
        ("inkling", INKLING, f"{INKLING_THOUGHT}<|content_text|>"),
        ("hunyuan_a13b", {}, "<think>\nhm\n</think>\n<answer>\n"),
    ],
)
def test_an_answer_is_enforced_where_the_parser_does_not_tell_its_start(serve, tmp_path, parser, names, thought):
    flags = "--reasoning-parser", parser, "--tokenizer", renamed_tokenizer(tmp_path, names)
    server = serve(*RECOMMENDED, *MODES["async drafts"], *flags)
    texts = thought + ADA, ADA, f"{thought}Not JSON", "Not JSON", thought.partition("hm")[0] + "hm"
    answers = [server.add({"json": PERSON}, script_for(server, text), max_tokens=80) for text in texts]
    server.run()
    assert [answer.tokens for answer in answers[:2]] == [script_for(server, text) for text in texts[:2]]
    for answer in answers:
        answer.tokens += [EOS] * (answer.reason == FinishReason.LENGTH)
        content = parsed(server, answer, ChatCompletionRequest(messages=[]), reasoning_parser_name=parser)[1]
        assert why_invalid(PERSON, content) is None


@pytest.mark.parametrize(
    ("parser", "names", "thought"), [("muse", MUSE, MUSE_THOUGHT), ("inkling", INKLING, INKLING_THOUGHT)]
)
def test_a_required_call_is_enforced_where_the_parser_does_not_tell_its_start(serve, tmp_path, parser, names, thought):
    server = serve(*RECOMMENDED, "--reasoning-parser", parser, "--tokenizer", renamed_tokenizer(tmp_path, names))
    save = {"name": "save", "parameters": {"properties": {"n": {"const": True}}, "required": ["n"]}}
    named = {"type": "function", "function": {"name": "save"}}
    request = ChatCompletionRequest(messages=[], tools=[{"type": "function", "function": save}], tool_choice=named)
    adjust_request(lambda _, request: request, None, request, OWN_FORMATS[parser])
    call = write_calls(FORMATS[parser], [{"name": "save", "arguments": {"n": True}}])
    texts = thought + call, call, f"{thought}No call", "No call"
    constraint = {"structural_tag": request.structured_outputs.structural_tag}
    answers = [server.add(constraint, script_for(server, text)) for text in texts]
    server.run()
    assert [answer.tokens for answer in answers[:2]] == [script_for(server, text) for text in texts[:2]]
    for answer in answers:
        calls = parsed(server, answer, request, reasoning_parser_name=parser, tool_parser_name=parser)[2]
        assert [(call.name, json.loads(call.arguments)) for call in calls] == [("save", {"n": True})]


@pytest.mark.parametrize("mode", ["sync", "async drafts"])
def test_a_model_that_stops_in_its_thought_is_led_to_an_answer_without_a_budget_too(serve, mode):
    """OLMo 3's parser would give the client such a thought as the answer."""
    server = serve(*STRUCTOUT, *MODES[mode], "--reasoning-parser", "olmo3")
    answer = server.ask({"choice": ["yes"]}, script(" the end"))
    assert (answer.text.partition("</think>")[2], answer.reason) == ("yes", FinishReason.STOP)


def test_a_parser_that_finds_no_end_of_a_thought_does_not_hold_the_constraint_back(serve):
    server = serve(*RECOMMENDED, "--reasoning-parser", "granite")
    assert server.ask({"choice": ["yes", "no"]}, script("Well, maybe")).text in ("yes", "no")


def test_a_thought_that_the_prompt_has_opened_is_not_skipped(serve, tmp_path):
    tokenizer = renamed_tokenizer(tmp_path, OPTIONAL_THINKERS["gemma4"])
    server = serve(*RECOMMENDED, "--reasoning-parser", "gemma4", "--tokenizer", tokenizer)
    says = [*smollm().encode(" the end"), CLOSE, *script("yes")]
    for begun in 1, 30:
        prompt = [*PROMPT, OPEN, *smollm().encode(" the" * begun)]
        assert server.ask({"choice": ["yes"]}, says, prompt=prompt).tokens == says


@pytest.mark.parametrize("mode", ["sync", "async drafts"])
def test_an_opening_marker_of_several_tokens(serve, mode):
    server = serve(*RECOMMENDED, *MODES[mode], "--reasoning-parser", "spelled")
    thought = [token for text in ("<think>", " the end", "</think>") for token in smollm().encode(text)]
    direct, thinking = (server.add({"json": PERSON}, lead + script(ADA)) for lead in ([], thought))
    server.run()
    assert (direct.tokens, thinking.tokens) == (script(ADA), thought + script(ADA))


@pytest.mark.parametrize(
    ("parser", "may_skip"),
    {
        "gemma4": True,
        "minimax_m3": True,
        "qwen3": False,
        "deepseek_r1": False,
        "olmo3": False,
        "inkling": False,
        "cohere_command3": False,
    }.items(),
)
def test_which_models_may_skip_their_thought(parser, may_skip):
    """Inkling may answer at once, but only behind a marker of its own."""
    tokenizer = AutoTokenizer.from_pretrained(SMOLLM)
    markers = "<think> </think> <mm:think> </mm:think> <|channel> <channel|> <|content_thinking|> <|content_text|>"
    tokenizer.add_tokens(markers.split())
    new_parser = partial(
        ReasoningParserManager.get_reasoning_parser(parser), tokenizer, chat_template_kwargs={"enable_thinking": True}
    )
    assert may_skip_thought(new_parser, PROMPT, new_parser().reasoning_start_str, smollm()) == may_skip


def test_mistrals_markers_are_its_special_tokens(serve, tmp_path):
    flags = "--tokenizer", magistral_tokenizer(tmp_path), "--tokenizer-mode", "mistral", "--reasoning-parser", "mistral"
    server = serve(*RECOMMENDED, *flags)
    answer, scheduler = server.add({"regex": "a"}, prompt=[1, 1500]), server.core.scheduler
    grammar = scheduler.requests[answer.name].structured_output_request._grammar.result()
    vocabulary = scheduler.structured_output_manager.tokenizer.get_vocab()
    assert (grammar.opener, grammar.thought_end) == ([vocabulary["[THINK]"]], [vocabulary["[/THINK]"]])


def settings(**given):
    return *STRUCTOUT, "--additional-config", json.dumps({"structout": given})


@pytest.mark.parametrize("mode", MODES.values(), ids=MODES)
def test_a_value_ends_where_the_model_ends_it(serve, mode):
    numbers = []
    for flags in settings(), settings(end_values=False):
        server = serve(*flags, *mode)
        server.worker.model.runners_up = smollm().encode("0") + smollm().encode("}")
        answers = [server.add(constraint, script(RUN_ON), max_tokens=14) for constraint in [None, {"json": STORY}] * 2]
        server.run()
        numbers.append({re.search(r'"n": (\d+)', answer.text)[1][:2] for answer in answers[1::2]})
    assert numbers == [{"5"}, {"50"}]


def test_the_operators_limits_and_key_order(serve):
    server = serve(*settings(regex_size=5, key_order="any"))
    assert "(limit: regex_size)" in server.ask({"regex": "a" * 6}).error.message
    assert server.ask({"json": STORY}, script('{"n": 1, "story": ""}')).text == '{"n": 1, "story": ""}'
    report = server.core.structout_report()[1]
    assert report["reasons"]["refusals_by_reason"] == {"regex_size": 1}
    assert sum(report["histograms"]["compile_duration_seconds"][0]) == 2
    assert sum(report["histograms"]["mask_duration_seconds"][0]) >= len(script('{"n": 1, "story": ""}'))
    assert (
        "(limit: compile_timeout)"
        in serve(*settings(compile_timeout=0.01, work=10**12)).ask({"json": SLOW}).error.message
    )


def test_a_compile_stops_when_its_client_leaves(serve):
    server = serve(*settings(compile_timeout=None, work=10**12))
    left = server.add({"json": SLOW})

    def waiting():
        return server.core.structout_report()[1]["stats"]["compiles_waiting"]

    assert waiting() == 1
    server.core.abort_requests([left.name])
    deadline = time.monotonic() + 60
    while waiting() and time.monotonic() < deadline:
        time.sleep(0.01)
    assert (waiting(), server.core.structout_report()[1]["stats"]["requests_refused"]) == (0, 0)


def test_workers_that_verify_no_drafts_get_one_mask_for_each_request(serve):
    from vllm.config import VllmConfig

    if not hasattr(VllmConfig, "num_spec_tokens_for_verification"):
        pytest.skip("this vLLM verifies every draft")
    config = config_from("--model", SMOLLM, *DRAFTS)
    config.speculative_config.prefill_skip_draft_verification = True
    manager = VllmManager(config, Settings())
    request = Request("0", PROMPT, SamplingParams(structured_outputs=StructuredOutputsParams(regex="a")), None)
    manager.grammar_init(request)
    request.structured_output_request._grammar = request.structured_output_request._grammar.result()
    assert len(manager.grammar_bitmask({"0": request}, ["0"], {})) == 1
    manager.clear_backend()


def test_a_sentencepiece_model_may_not_open_with_a_space(serve, tmp_path):
    server = serve(*STRUCTOUT, "--model", sentencepiece_model(tmp_path))
    answer = server.add({"choice": ["yes", "no"]})
    scheduler = server.core.scheduler
    structured = scheduler.requests[answer.name].structured_output_request
    allowed = structured._grammar.result().matcher.allowed_tokens()
    names = scheduler.structured_output_manager.tokenizer.convert_ids_to_tokens(allowed)
    assert "yes" in names
    assert not [name for name in names if name.startswith("▁") or name == "<0x20>"]


def test_the_stop_tokens_are_the_servers(serve, tmp_path):
    call = smollm().special_token("<repo_name>")
    (tmp_path / "generation_config.json").write_text(json.dumps({"eos_token_id": [EOS, call]}))
    server = serve(*STRUCTOUT, "--generation-config", str(tmp_path))
    answer = server.ask(
        {"structural_tag": json.dumps(HARMONY_CALL)}, [*script("go!")[:-1], call], stop_token_ids=[call]
    )
    assert (answer.error, answer.text, answer.reason) == (None, "go!<repo_name>", FinishReason.STOP)


def test_ranks_that_each_hold_a_manager_do_not_go_by_the_clock():
    config = config_from("--model", SMOLLM)
    config.parallel_config.distributed_executor_backend = "external_launcher"
    manager = VllmManager(config, Settings())
    assert manager._service.manager._deterministic
    manager.clear_backend()


def test_the_tokenizer_classes_of_vllm(tmp_path):
    from vllm.tokenizers import get_tokenizer

    shutil.copy(mistral_file("tekken_240718.json"), tmp_path / "tekken.json")
    assert structout.load_tokenizer(get_tokenizer(tmp_path, tokenizer_mode="mistral")).pieces == tekken().pieces
    for mode in "hf", "deepseek_v32", "deepseek_v4", "deepseek_v41":
        assert structout.load_tokenizer(get_tokenizer(SMOLLM, tokenizer_mode=mode)).pieces == smollm().pieces

    ranks = llama3_encoding()._mergeable_ranks
    lines = [f"{base64.b64encode(piece).decode()} {rank}\n" for piece, rank in ranks.items()]
    (tmp_path / "tiktoken.model").write_text("".join(lines))
    kimi = get_tokenizer(tmp_path, tokenizer_mode="kimi_audio")
    ours = structout.load_tokenizer(kimi)
    assert ours.encode("Hello, 世界") == kimi.encode("Hello, 世界")
    assert ours.special_token("<|im_msg_end|>") == 151645


def parser_of(format, schemas):
    from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest
    from vllm.tokenizers.hf import get_cached_tokenizer
    from vllm.tool_parsers import ToolParserManager

    tokenizer = AutoTokenizer.from_pretrained(SMOLLM, token_suffix=":opensource")  # Hy3's parser looks that up.
    tokenizer.add_tokens(list(FORMATS[format].markers))
    tokenizer = get_cached_tokenizer(tokenizer)
    request = ChatCompletionRequest(model="any", messages=[], tools=tools_of(schemas))

    def parse(text):
        parser = ToolParserManager.get_tool_parser(PARSERS[format].vllm)(tokenizer, request.tools)
        calls = parser.extract_tool_calls(text, request).tool_calls
        return [(call.function.name, call.function.arguments) for call in calls]

    return parse


@pytest.mark.parametrize("format", SERVERS_PARSERS)
def test_vllms_own_parser_reads_valid_arguments_from_whatever_is_finished(format):
    check_parser(format, parser_of(format, PLAIN))


@pytest.mark.parametrize("format", formats_of("vllm"))
def test_vllms_own_parser_reads_what_tools_finishes(format):
    check_tools("vllm", format, parser_of(format, ORDINARY))
