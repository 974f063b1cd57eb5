"""Whole requests through SGLang's own plug-in loader, grammar manager, mask stage and request state.

Its scheduler loads a model as it is built, so a short loop stands in for that.
"""

import argparse
import json
import re
import subprocess
import sys
from array import array
from contextlib import ExitStack
from types import SimpleNamespace

import pytest
import torch
from sglang.srt.constrained.grammar_manager import GrammarManager
from sglang.srt.entrypoints.openai.protocol import Tool
from sglang.srt.function_call.function_call_parser import FunctionCallParser
from sglang.srt.hf_transformers.tokenizer import get_tokenizer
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
from tests.support.servers import ADA, DATE, EOS, IMPOSSIBLE, NO_SUCH_DAY, PERSON, RandomModel, script, text_of
from tests.support.tokenizers import SMOLLM, smollm
from tests.support.validation import why_invalid

load_plugins()

VOCAB_SIZE = smollm().vocab_size
with_and_without_drafts = pytest.mark.parametrize("drafts", [0, 3])


class Server:
    def __init__(self, drafts):
        self.model, self.drafts, self.kept_drafts = RandomModel(), drafts, 0
        self.tokenizer = get_tokenizer(SMOLLM)
        scheduler = SimpleNamespace(
            server_args=None,
            tokenizer=self.tokenizer,
            model_config=SimpleNamespace(vocab_size=VOCAB_SIZE, hf_eos_token_id={EOS}, think_end_ids=None),
            dp_tp_cpu_group=None,
            dp_tp_group=SimpleNamespace(world_size=1, first_rank=0, is_first_rank=True),
            pp_group=None,
        )
        self.grammars = GrammarManager(scheduler)
        self.running = IndexedReqList(ListKind.WAITING, abort=lambda _: None)

    def add(self, says=(), reasons=False, **constraint):
        if isinstance(constraint.get("json_schema"), dict):
            constraint["json_schema"] = json.dumps(constraint["json_schema"])
        params = SamplingParams(max_new_tokens=400, **constraint)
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

        def start(drafts=0, grammar_backend="structout", **flags):
            stack.enter_context(get_context().override_server_args(grammar_backend=grammar_backend, **flags))
            stack.enter_context(get_parallel().override(tp_rank=0, pp_rank=0))
            return Server(drafts)

        yield start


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
    broken.grammar.matcher._fail(structout.StructoutError("out of order"))
    before = list(broken.output_ids)
    server.run()
    assert (ending(broken)["status_code"], list(broken.output_ids)) == (500, before)
    assert "out of order" in ending(broken)["message"]
    assert text_of(sound.output_ids) == ADA
