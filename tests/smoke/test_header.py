"""What the header alone shows. Where llama.cpp is installed, it judges which files load."""

import os
import re
import shutil
import subprocess
from dataclasses import replace

import gguf
import numpy as np
import pytest

import structout
from structout.errors import StructoutError
from structout.models.gguf import GgufModel
from structout.smoke_test import vocabulary
from structout.smoke_test.architecture import check_architecture
from structout.smoke_test.results import Doubt
from structout.smoke_test.template import check_template
from structout.tokenizer.gguf import llama_cpp_stops
from structout.tokenizer.gguf_header import read_header
from structout.tokenizer.stops import END_NAMES
from tests.support.broken_gguf import detail, edited, llama_cpp_loads, problems
from tests.support.gguf import CONTROL, NORMAL, gpt2_gguf, smollm_gguf, tiny_vocabulary, vocabulary_gguf, write_gguf
from tests.support.tokenizers import GPT2, SMOLLM, llama3, tekken

TEMPLATE = "tokenizer.chat_template"
OPEN_TURN = "{% if add_generation_prompt %}{{ '<|im_start|>assistant\n' }}{% endif %}"


def smoke(path, *arguments, **options):
    return structout.smoke(path, *arguments, generate=False, **options)


def changed(keys, source=None, tokenizer=None):
    """A model with other keys, without the cost of a file."""
    model = GgufModel(str(source or smollm_gguf()), tokenizer)
    metadata = {key: value for key, value in (model.header.metadata | keys).items() if value is not None}
    model.header = replace(model.header, metadata=metadata)
    return model


@pytest.fixture
def hollow(tmp_path):
    def write(keys=None, tensors=None, **options):
        return edited(smollm_gguf(), tmp_path / "model.gguf", keys, tensors, hollow=True, **options)

    return write


def test_sound_files_pass(hollow):
    for path in hollow(), gpt2_gguf():
        report = smoke(path, strict=True)
        assert (report.ok, problems(report)) == (True, {})
        assert llama_cpp_loads(path) is not False
    assert detail(report, "architecture") == "gpt2, with 12 layers, 148 tensors and 124,439,808 weights"


@pytest.mark.parametrize(
    ("keys", "tensors", "cause"),
    [
        ({"tokenizer.ggml.pre": "newfangled"}, {}, "unknown pre-tokenizer 'newfangled'"),
        ({"general.architecture": "lama"}, {}, "'lama', which is unknown"),
        ({"llama.block_count": 29}, {}, "block_count is 29, but the file has the tensors of 30 layers"),
        ({"llama.block_count": gguf.GGUFValue(30, gguf.GGUFValueType.INT64)}, {}, "block_count is of type INT64"),
        ({"llama.attention.layer_norm_rms_epsilon": None}, {}, "layer_norm_rms_epsilon is missing"),
        ({"llama.attention.head_count_kv": None}, {}, "blk.0.attn_k.weight has the shape [576, 192]"),
        ({"llama.rope.scaling.type": "llama3"}, {}, "llama.cpp knows only none, linear"),
        ({"llama.expert_used_count": gguf.GGUFValue(2, gguf.GGUFValueType.UINT32)}, {}, "the model has 0 experts"),
        ({"tokenizer.ggml.add_bos_token": gguf.GGUFValue(0, gguf.GGUFValueType.UINT32)}, {}, "not of type BOOL"),
        ({"llama.rope.dimension_count": 32}, {}, "a head has 64 dimensions"),
        ({}, {"blk.0.ffn_gate.weight": None}, "blk.0.ffn_gate.weight is missing"),
        ({}, {"output_norm.weight": None}, "output_norm.weight is missing"),
        ({}, {"blk.3.ffn_up.weight": np.transpose}, "blk.3.ffn_up.weight has the shape [1536, 576]"),
        ({}, {"token_embd.weight": lambda weights: weights[:-1]}, "the vocabulary give [576, 49152]"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_files_that_llama_cpp_does_not_load(hollow, keys, tensors, cause):
    report = smoke(path := hollow(keys, tensors))
    assert not report.ok and cause in repr(report)
    assert not llama_cpp_loads(path)


@pytest.mark.parametrize(
    ("keys", "outcome", "cause"),
    [
        ({"llama.block_count": 31}, StructoutError, "block_count is 31"),
        ({"llama.context_length": None}, StructoutError, "context_length is missing"),
        ({"llama.attention.head_count": 0}, StructoutError, "head_count is 0"),
        ({"llama.feed_forward_length": 1500}, StructoutError, "blk.0.ffn_gate.weight has the shape"),
        ({"llama.rope.freq_base": None}, StructoutError, "freq_base is missing"),
        ({"llama.rope.freq_base": 0.0}, StructoutError, "freq_base is 0"),
        ({"llama.rope.freq_base": None, "llama.context_length": 4096}, Doubt, "freq_base is missing"),
        ({"llama.rope.freq_base": 1e4}, Doubt, "low for 8,192 tokens"),
    ],
)
def test_wrong_keys(keys, outcome, cause):
    with pytest.raises(outcome, match=cause):
        check_architecture(changed(keys), has_reference=False)


def test_the_tensors_of_an_architecture_without_a_table_of_shapes():
    model = GgufModel(str(gpt2_gguf()))
    tensors = model.tensor_list
    model.tensor_list = [tensor for tensor in tensors if tensor.name != "blk.5.attn_qkv.weight"]
    with pytest.raises(StructoutError, match=r"blk\.5\.attn_qkv\.weight is missing"):
        check_architecture(model, has_reference=False)
    model.tensor_list = [*tensors, tensors[0]._replace(name="lm_head.weight")]
    with pytest.raises(StructoutError, match=r"has no tensor lm_head\.weight"):
        check_architecture(model, has_reference=False)


def test_a_file_without_tensors_or_a_little_short(hollow):
    assert detail(smoke(vocabulary_gguf("mistral")), "architecture") == "the file has no tensors"
    os.truncate(path := hollow(), path.stat().st_size - 1000)
    assert detail(smoke(path), "files") == "model.gguf is truncated: it is 1,000 bytes short"
    assert not llama_cpp_loads(path)


def test_shards(hollow, tmp_path):
    hollow(split_max_tensors=100, small_first_shard=True)
    first, second, third, last = sorted(tmp_path.iterdir())
    assert smoke(third).ok and llama_cpp_loads(first) is not False
    os.truncate(last, last.stat().st_size - 100)
    assert "100 bytes short" in detail(smoke(first), "files")
    third.replace(second)
    assert detail(smoke(first), "files") == f"shard 3 of 4 is missing: {third.name}"
    third.symlink_to(second)
    assert "says that it is shard 3, not 2" in detail(smoke(first), "files")
    assert "its name must end in" in detail(smoke(first.rename(tmp_path / "model.gguf")), "files")


def test_special_ids_and_repeated_tokens():
    tokens = read_header(smollm_gguf()).metadata["tokenizer.ggml.tokens"]
    for keys, cause in [
        ({"tokenizer.ggml.eos_token_id": 49152}, "eos_token_id is 49152, outside the vocabulary"),
        ({"tokenizer.ggml.tokens": [*tokens[:-1], b"a"]}, "the token 'a' has several ids"),
    ]:
        model = changed(keys)
        with pytest.raises(StructoutError, match=cause):
            vocabulary.check_tokens(model)


def test_a_stop_token_after_each_prompt(hollow):
    assert "end each prompt" in detail(report := smoke(hollow({"tokenizer.ggml.add_eos_token": True})), "tokenizer")
    assert not report.ok


def turns(before, after, opening=OPEN_TURN):
    return "{% for m in messages %}" + before + "{{ m.content }}" + after + "{% endfor %}" + opening


ROLE, END = "<|im_start|>{{ m.role }}{{ '\n' }}", "<|im_end|>{{ '\n' }}"
ZEPHYR = turns("<|{{ m.role }}|>", "{{ eos_token }}", "{% if add_generation_prompt %}<|assistant|>{% endif %}")
INST = turns("{{ '[INST] ' if m.role == 'user' }}", "{{ ' [/INST]' if m.role == 'user' else eos_token }}", "")
LLAMA_3 = turns(
    "<|start_header_id|>{{ m.role }}<|end_header_id|>",
    "<|eot_id|>",
    "{% if add_generation_prompt %}<|start_header_id|>assistant<|end_header_id|>{% endif %}",
)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        (turns(ROLE, END).replace("{% endfor %}", ""), "TemplateSyntaxError"),
        ("{{ raise_exception('no') }}", "TemplateError: no"),
        (turns(ROLE, END).replace("m.content", "m.text"), "leaves out the user's message"),
        (turns(ROLE, END).replace("messages", "messages[-1:]"), "leaves out some of a chat"),
        (turns(ROLE, END, ""), "does not open the assistant's turn"),
        (turns(ROLE, END, OPEN_TURN.replace("assistant", "user")), "does not open the assistant's turn"),
        (turns(ROLE, END, OPEN_TURN * 2), "ends or repeats it"),
        (turns(ROLE, END) + END, "ends or repeats it"),
        (turns(ROLE, "{{ m.content }}" + END), "repeats the user's message"),
        (turns(ROLE, END).replace("m.content", "m"), "Python's notation"),
        (turns(ROLE, "<|im_end|>\\n"), "Python's notation"),
        (turns(ROLE, "<empty_output>"), "stops at no token of '<empty_output>"),
        (turns(ROLE, "\n\n"), "stops at no token"),
        (LLAMA_3, "no special tokens of this vocabulary: <|end_header_id|>, <|eot_id|>"),
        (ZEPHYR, "no special tokens of this vocabulary: <|assistant|>, <|user|>"),
        (INST, "no special tokens of this vocabulary: [/INST], [INST]"),
    ],
    ids=range(16),
)
def test_broken_templates(template, cause):
    with pytest.raises(StructoutError, match=re.escape(cause)):
        check_template(changed({TEMPLATE: template}))


def test_a_marker_must_have_the_type_of_a_special_token():
    kinds = read_header(smollm_gguf()).metadata["tokenizer.ggml.token_type"]
    kinds[1] = NORMAL
    with pytest.raises(StructoutError, match=re.escape("<|im_start|>")):
        check_template(changed({"tokenizer.ggml.token_type": kinds}))


@pytest.mark.parametrize(
    ("name", "template", "stop"),
    [
        ("mistral", ZEPHYR, "</s>"),
        ("mistral", INST, "</s>"),
        ("llama3", LLAMA_3, "<|eot_id|>"),
        ("smollm", turns(ROLE, END, OPEN_TURN.replace("\n", "\n<think>\n")), "<|im_end|>"),
    ],
    ids=range(4),
)
def test_sound_templates(name, template, stop):
    assert check_template(changed({TEMPLATE: template}, vocabulary_gguf(name))).endswith(f"ends it with {stop}")


@pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="llama-tokenize is not on PATH")
def test_llama_cpp_stops_where_we_say(tmp_path):
    words = tiny_vocabulary()
    # Each of these two takes another token off llama.cpp's list.
    names = sorted(name.decode() for name in END_NAMES - {b"<|im_end|>", b"<|tool_response>", b"<|flush|>"})
    more = {"tokens": words["tokens"] + names, "token_type": words["token_type"] + [CONTROL] * len(names)}
    path = write_gguf(tmp_path / "stops.gguf", words | more)
    log = subprocess.run(["llama-tokenize", "-m", path, "-p", "a"], capture_output=True, check=True).stderr
    found = {int(token) for token in re.findall(rb"EOG token += (\d+)", log)}
    assert found == llama_cpp_stops(read_header(path), structout.load_tokenizer(path).pieces)


@pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="llama-tokenize is not on PATH")
def test_llama_cpp_knows_the_pre_tokenizers_that_we_say(tmp_path):
    def loads(name):
        path = write_gguf(tmp_path / "pre.gguf", tiny_vocabulary(pre=name))
        return subprocess.run(["llama-tokenize", "-m", path, "-p", "a"], capture_output=True).returncode == 0

    assert [name for name in sorted(vocabulary.LLAMA_CPP_PRE_TOKENIZERS) if not loads(name)] == []


def test_a_given_tokenizer_makes_an_unknown_pre_tokenizer_a_warning(hollow):
    report = smoke(path := hollow({"tokenizer.ggml.pre": "newfangled"}), tokenizer=SMOLLM)
    assert (report.ok, problems(report)) == (True, {"pre-tokenizer": "warning"})
    assert not smoke(path, strict=True, tokenizer=SMOLLM)


def test_a_file_without_a_stop_token_fails(tmp_path):
    words = tiny_vocabulary(eos_token_id=None)
    words["tokens"][-1] = "<|other|>"
    assert detail(smoke(write_gguf(tmp_path / "endless.gguf", words)), "stop tokens").startswith("there is none")


@pytest.mark.parametrize("kind", [None, CONTROL], ids=["normal", "control"])
def test_a_newline_as_the_stop_token_fails(tmp_path, kind):
    words = tiny_vocabulary(eos_token_id=10)
    if kind:
        words["token_type"][10], words["tokens"][10] = kind, "\n"
    assert "'\\n' (10) is ordinary text" in detail(smoke(write_gguf(tmp_path / "newline.gguf", words)), "stop tokens")


@pytest.mark.parametrize(("name", "original"), [("llama3", llama3), ("tekken", tekken)])
def test_a_sound_vocabulary_passes(name, original):
    model = GgufModel(str(vocabulary_gguf(name)))
    assert "merges make" in vocabulary.check_merges(model)
    assert vocabulary.check_stop_tokens(model)
    assert vocabulary.difference_in_cuts(model.tokenizer, original(), "the original") is None


@pytest.mark.parametrize(("count", "outcome"), [(100, StructoutError), (40_000, Doubt)])
def test_missing_merges(count, outcome):
    merges = read_header(smollm_gguf()).metadata["tokenizer.ggml.merges"][:count]
    with pytest.raises(outcome, match=f"the file has {count:,}"):
        vocabulary.check_merges(changed({"tokenizer.ggml.merges": merges}))


@pytest.mark.parametrize("name", ["gpt-2", "llama-bpe", "qwen2", "falcon", "default", "tekken", "deepseek-coder"])
def test_a_pre_tokenizer_that_disagrees_with_the_given_tokenizer(name):
    with pytest.raises(Doubt, match=re.escape(f"pre-tokenizer ({name!r})")):
        vocabulary.check_pre_tokenizer(changed({"tokenizer.ggml.pre": name}, tokenizer=SMOLLM))


def test_sound_files_agree_with_their_sources():
    for path, reference in (smollm_gguf(), SMOLLM), (smollm_gguf(), smollm_gguf()), (gpt2_gguf(), GPT2):
        report = smoke(path, reference, strict=True)
        assert report.ok and sum(check.name.startswith("reference") for check in report.checks) == 4


@pytest.mark.parametrize("is_gguf", [False, True], ids=["hub", "F16"])
def test_differences_from_the_reference(hollow, is_gguf):
    reference, template = smollm_gguf() if is_gguf else SMOLLM, read_header(smollm_gguf()).chat_template
    keys = {
        "tokenizer.ggml.pre": "llama-bpe",
        "llama.rope.freq_base": 5e5,
        TEMPLATE: template.replace("+ '\n'}}", "}}"),
    }
    report = smoke(hollow(keys), reference)
    assert problems(report) == dict.fromkeys(["reference tokens", "reference template", "reference config"], "failed")
    assert detail(report, "reference config") == "rope.freq_base is 500000 in the file and 100000 in the reference"
    report = smoke(hollow({"llama.context_length": 2048, TEMPLATE: template.replace("SmolLM", "Bob")}), reference)
    assert problems(report) == {"reference template": "warning", "reference config": "warning"}


def test_a_template_that_drops_the_system_message_differs_from_the_reference(hollow):
    template = read_header(smollm_gguf()).chat_template.replace(
        "in messages %}", "in messages if message.role != 'system' %}"
    )
    assert problems(smoke(hollow({TEMPLATE: template}), SMOLLM)) == {"reference template": "failed"}


def test_a_stop_token_and_a_template_that_only_the_reference_has(hollow):
    reference = edited(smollm_gguf(), hollow().with_name("f16.gguf"), {"tokenizer.ggml.eos_token_id": 16}, hollow=True)
    report = smoke(hollow({TEMPLATE: None}), reference)
    assert problems(report) == {"reference stops": "failed", "reference template": "failed"}
    assert "<empty_output> (16)" in detail(report, "reference stops")


def test_a_reference_that_cannot_be_read_is_no_pass(tmp_path):
    report = smoke(smollm_gguf(), tmp_path / "missing.gguf")
    assert not report.ok and "there is no file" in detail(report, "reference tokens")
