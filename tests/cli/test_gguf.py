"""`smoke` and `generate` on GGUF files."""

import json
import re
from dataclasses import replace
from functools import cache
from importlib.util import find_spec

import numpy as np
import pytest

from structout import load_tokenizer
from structout.models import sources as models
from structout.smoke_test import vocabulary
from structout.smoke_test.results import result_of
from structout.tokenizer.gguf_header import read_header
from tests.support.commands import PERSON, structout, structout_process
from tests.support.gguf import CONTROL, smollm_gguf, smollm_vocabulary, tiny_vocabulary, vocabulary_gguf, write_gguf
from tests.support.pretrained import auto_tokenizer
from tests.support.tokenizers import GPT2, SMOLLM, llama3, tekken
from tests.support.validation import why_invalid

load_once = cache(models.load_pretrained)


@pytest.fixture(params=["transformers", "llama.cpp"])
def either_runner(request, monkeypatch):
    if request.param == "transformers":
        monkeypatch.setattr(models, "find_spec", lambda name: None)
        monkeypatch.setattr(models, "load_pretrained", load_once)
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
    assert (status, not_ok(checks), len(checks)) == (0, {}, 14)
    assert checks["tool format"][1] == "none: the chat template writes no tool calls"
    assert "<|im_end|> (2)" in checks["stop tokens"][1]
    assert json.loads(checks["generation"][1]).keys() == {"city", "capital"}
    assert float(re.search(r"([\d.]+)%", checks["allowed probability"][1])[1]) > 50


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
    changed = tiny_vocabulary(bos_token_id=261, add_bos_token=True)
    path = write_gguf(tmp_path / "a.gguf", changed, more=lambda writer: writer.add_chat_template(template))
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
    changed = tiny_vocabulary(eos_token_id=None)
    changed["tokens"][-1] = "<|other|>"
    status, checks = smoke(write_gguf(tmp_path / "endless.gguf", changed))
    assert (status, checks["round trip"][0], checks["stop tokens"][0]) == (1, "ok", "failed")


@pytest.mark.parametrize(("name", "original"), [("llama3", llama3), ("tekken", tekken)])
def test_a_sound_vocabulary_passes(name, original):
    header, tokenizer = read_header(vocabulary_gguf(name)), load_tokenizer(vocabulary_gguf(name))
    assert "merges make" in vocabulary.merges(header, is_replaced=False)
    assert vocabulary.stop_tokens(header, tokenizer)
    assert "the same tokens" in vocabulary.agreement(header, original())


@pytest.mark.parametrize("kind", [None, CONTROL], ids=["normal", "control"])
def test_a_newline_as_the_stop_token_fails(tmp_path, kind):
    changed = tiny_vocabulary(eos_token_id=10)
    if kind:
        changed["token_type"][10], changed["tokens"][10] = kind, "\n"
    status, checks = smoke(write_gguf(tmp_path / "newline.gguf", changed))
    assert (status, checks["stop tokens"][0]) == (1, "failed")
    assert "'\\n' (10) is ordinary text" in checks["stop tokens"][1]


@pytest.mark.parametrize(("count", "verdict"), [(100, "failed"), (40_000, "warning")])
def test_missing_merges(tmp_path, count, verdict):
    changed = smollm_vocabulary()
    _, checks = smoke(write_gguf(tmp_path / "cut.gguf", changed | {"merges": changed["merges"][:count]}))
    assert not_ok(checks) == {"merges": verdict, "generation": "skipped"}
    assert f"the file has {count:,}" in checks["merges"][1]


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "qwen2", "falcon", "default", "tekken", "deepseek-coder"])
def test_a_pre_tokenizer_that_disagrees_with_the_given_tokenizer(name):
    header = read_header(vocabulary_gguf("smollm"))
    header = replace(header, metadata={**header.metadata, "tokenizer.ggml.pre": name})
    result = result_of("pre-tokenizer", lambda: vocabulary.agreement(header, load_tokenizer(SMOLLM)))
    assert result.status == "warning"
    assert f"pre-tokenizer ({name!r})" in result.detail


def test_the_command_compares_the_file_with_the_given_tokenizer(tmp_path):
    assert smoke(vocabulary_gguf("gpt2"), "--tokenizer", GPT2)[1]["pre-tokenizer"][0] == "ok"
    path = write_gguf(tmp_path / "other.gguf", smollm_vocabulary() | {"pre": "llama-bpe"})
    assert not_ok(smoke(path, "--tokenizer", SMOLLM)[1]) == {"pre-tokenizer": "warning", "generation": "skipped"}
    assert structout("smoke", path, "--tokenizer", SMOLLM).out.startswith(f"{path}: ok, with warnings")


def random_gguf(path, scale):
    """A whole model of one small layer."""

    def add_weights(writer):
        writer.add_context_length(256)
        writer.add_block_count(1)
        writer.add_embedding_length(32)
        writer.add_feed_forward_length(32)
        writer.add_head_count(2)
        writer.add_head_count_kv(2)
        writer.add_rope_dimension_count(16)
        writer.add_layer_norm_rms_eps(1e-5)
        random = np.random.default_rng(0)
        writer.add_tensor("token_embd.weight", scale * random.standard_normal((262, 32), np.float32))
        for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
            writer.add_tensor(f"blk.0.{name}.weight", scale * random.standard_normal((32, 32), np.float32))
        for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
            writer.add_tensor(f"{name}.weight", np.ones(32, np.float32))

    return write_gguf(path, tiny_vocabulary(), more=add_weights)


def test_nan_weights_fail(tmp_path, either_runner):
    status, checks = smoke(random_gguf(tmp_path / "nan.gguf", np.nan))
    assert (status, not_ok(checks)) == (1, {"generation": "failed"})
    assert "NaN" in checks["generation"][1]


def test_random_weights_fail(tmp_path, either_runner):
    status, checks = smoke(random_gguf(tmp_path / "random.gguf", 0.02))
    assert (status, not_ok(checks)) == (1, {"allowed probability": "warning", "weights": "failed"})
    assert "random or damaged" in checks["weights"][1]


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
