"""`smoke` and `generate` on GGUF files."""

import json
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from structout.cli import models
from structout.cli.runners import TransformersRunner
from tests.support.commands import PERSON, structout, structout_process
from tests.support.gguf import smollm_gguf, smollm_vocabulary, tiny_vocabulary, vocabulary_gguf, write_gguf
from tests.support.pretrained import auto_tokenizer
from tests.support.tokenizers import SMOLLM
from tests.support.validation import why_invalid

load_once = cache(TransformersRunner.load)


@pytest.fixture(params=["transformers", "llama.cpp"])
def either_runner(request, monkeypatch):
    if request.param == "transformers":
        monkeypatch.setattr(models, "find_spec", lambda name: None)
        monkeypatch.setattr(TransformersRunner, "load", load_once)
    elif not find_spec("llama_cpp"):
        pytest.skip("llama-cpp-python is not installed")


def smoke(*arguments):
    outcome = structout("smoke", *arguments, "--json")
    report = json.loads(outcome.out)
    assert report["ok"] == (outcome.status == 0)
    return outcome.status, {check["name"]: (check["status"], check["detail"]) for check in report["checks"]}


def not_ok(checks):
    return {name: status for name, (status, _) in checks.items() if status != "ok"}


def test_smoke_on_a_real_model(either_runner):
    status, checks = smoke(smollm_gguf())
    assert (status, not_ok(checks), len(checks)) == (0, {}, 10)
    assert "<|im_end|> (2)" in checks["stop tokens"][1]
    assert json.loads(checks["generation"][1]).keys() == {"city", "capital"}


def test_generate_on_a_real_model(either_runner):
    outcome = structout("generate", "--model", smollm_gguf(), "--schema", PERSON, "Describe Ada Lovelace.")
    assert outcome.status == 0
    assert why_invalid(json.loads(PERSON.read_text()), outcome.out) is None
    assert json.loads(outcome.out)["name"] == "Ada Lovelace"


def test_the_prompt_is_that_of_the_original_model():
    chat = [{"role": "user", "content": "Describe Ada Lovelace."}]
    expected = auto_tokenizer().apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    assert models.open_model(str(smollm_gguf()), None).encode("Describe Ada Lovelace.") == expected


def test_a_sentencepiece_prompt_has_one_bos(tmp_path):
    assert models.open_model(str(vocabulary_gguf("mistral")), None).encode("Hi") == [1, 15359]
    template = "{{ bos_token }}{{ messages[0].content }}"
    vocabulary = tiny_vocabulary(bos_token_id=261, add_bos_token=True)
    path = write_gguf(tmp_path / "a.gguf", vocabulary, more=lambda writer: writer.add_chat_template(template))
    assert models.open_model(str(path), None).encode("abc") == [261, 257]


def test_a_file_without_weights():
    status, checks = smoke(vocabulary_gguf("mistral"))
    assert (status, not_ok(checks)) == (0, {"generation": "skipped"})
    outcome = structout("generate", "--model", vocabulary_gguf("mistral"), "--choice", "a", "Hi")
    assert "no weights" in outcome.error()


def test_the_table():
    status, out, err = structout("smoke", smollm_gguf(), "--no-generate")
    lines = out.splitlines()
    assert (status, err, lines[0]) == (0, "", f"{smollm_gguf()}: ok")
    assert lines[1].split()[:3] == ["tokenizer", "ok", "49,152"]
    assert lines[-1].split() == ["generation", "skipped", "--no-generate"]


def test_an_unknown_pre_tokenizer_is_a_warning_that_a_given_tokenizer_mends(tmp_path):
    path = write_gguf(tmp_path / "new.gguf", smollm_vocabulary() | {"pre": "newfangled"})
    status, checks = smoke(path)
    assert (status, not_ok(checks)) == (0, {"round trip": "warning", "generation": "skipped"})
    assert not_ok(smoke(path, "--tokenizer", SMOLLM)[1]) == {"generation": "skipped"}


def test_a_file_without_a_stop_token_fails(tmp_path):
    vocabulary = tiny_vocabulary(eos_token_id=None)
    vocabulary["tokens"][-1] = "<|other|>"
    status, checks = smoke(write_gguf(tmp_path / "endless.gguf", vocabulary))
    assert (status, checks["round trip"][0], checks["stop tokens"][0]) == (1, "ok", "failed")


def test_files_that_cannot_be_read_fail(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(vocabulary_gguf("smollm").read_bytes()[:5000])
    for path, cause in (tmp_path / "cut.gguf", "truncated"), (tmp_path / "no.gguf", "no file"), (PERSON, "GGUF"):
        status, checks = smoke(path)
        assert (status, not_ok(checks)) == (1, {"tokenizer": "failed"})
        assert cause in checks["tokenizer"][1]


def hollow_gguf(path, has_shape=True):
    def one_tensor(writer):
        if has_shape:
            writer.add_block_count(1)
            writer.add_embedding_length(32)
            writer.add_feed_forward_length(32)
            writer.add_head_count(2)
        writer.add_tensor("token_embd.weight", np.zeros((262, 32), np.float32))

    return write_gguf(path, tiny_vocabulary(), more=one_tensor)


@pytest.mark.parametrize(("has_shape", "cause"), [(True, "cannot load"), (False, "no llama.block_count")])
def test_weights_that_do_not_load_fail(tmp_path, either_runner, has_shape, cause):
    status, checks = smoke(hollow_gguf(tmp_path / "hollow.gguf", has_shape))
    assert (status, not_ok(checks)) == (1, {"generation": "failed"})
    assert cause in checks["generation"][1]


def test_weights_that_transformers_or_llama_cpp_refuses_are_one_line(tmp_path):
    """In a process of its own, where progress bars and finalizers reach standard error."""
    outcome = structout_process("generate", "--model", hollow_gguf(tmp_path / "hollow.gguf"), "--choice", "a", "abc")
    assert "cannot load" in outcome.error()
