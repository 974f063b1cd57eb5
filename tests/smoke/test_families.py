"""Tiny files of other families than SmolLM2's. CHAT_TEMPLATES may name a folder of real models' `.jinja` files."""

import json
import os
import re
from pathlib import Path

import numpy as np
import pytest
import tokenizers

import structout
from tests.support.broken_gguf import detail, edited, llama_cpp_loads, problems
from tests.support.gguf import CONTROL, tiny_vocabulary, write_gguf

WIDTH, INNER, HEAD, EXPERTS = 64, 96, 32, 4
QKV = {"attn_q": (WIDTH, WIDTH), "attn_k": (HEAD, WIDTH), "attn_v": (HEAD, WIDTH)}
DENSE = {"ffn_gate": (INNER, WIDTH), "ffn_up": (INNER, WIDTH), "ffn_down": (WIDTH, INNER)}
HEAD_NORMS = {"attn_q_norm": (HEAD,), "attn_k_norm": (HEAD,)}
POST_NORMS = {"post_attention_norm": (WIDTH,), "post_ffw_norm": (WIDTH,)}


def experts(inner):
    up, down = (EXPERTS, inner, WIDTH), (EXPERTS, WIDTH, inner)
    return {"ffn_gate_inp": (EXPERTS, WIDTH), "ffn_gate_exps": up, "ffn_up_exps": up, "ffn_down_exps": down}


LAYERS = {
    "llama": QKV | experts(INNER),
    "granitemoe": QKV | experts(INNER),
    "qwen2": QKV | DENSE,
    "qwen3": QKV | DENSE | HEAD_NORMS,
    "qwen3moe": QKV | experts(32) | HEAD_NORMS,
    "gemma2": QKV | DENSE | POST_NORMS,
    "gemma3": QKV | DENSE | HEAD_NORMS | POST_NORMS,
    "phi3": {"attn_qkv": (WIDTH + 2 * HEAD, WIDTH), "ffn_up": (2 * INNER, WIDTH), "ffn_down": (WIDTH, INNER)},
}


def tiny_model(path, family="qwen2", words=None, template=None):
    """It has two layers, and its embeddings are tied."""
    words = words or tiny_vocabulary()
    layer = LAYERS[family] | {"attn_norm": (WIDTH,), "ffn_norm": (WIDTH,), "attn_output": (WIDTH, WIDTH)}

    def add(writer):
        keys = {"block_count": 2, "context_length": 32768, "embedding_length": WIDTH, "feed_forward_length": INNER}
        keys |= {"attention.head_count": 2, "attention.head_count_kv": 1}
        if "ffn_gate_inp" in layer:
            keys |= {"expert_count": EXPERTS, "expert_used_count": 2}
        if family == "qwen3moe":
            keys["expert_feed_forward_length"] = 32
        for key, value in keys.items():
            writer.add_uint32(f"{family}.{key}", value)
        writer.add_layer_norm_rms_eps(1e-6)
        writer.add_rope_freq_base(1e6)
        if family == "granitemoe":
            writer.add_logit_scale(6.0)
        if template:
            writer.add_chat_template(template)
        shapes = {f"blk.{at}.{name}": shape for at in range(2) for name, shape in layer.items()}
        for name, shape in (shapes | {"token_embd": (len(words["tokens"]), WIDTH), "output_norm": (WIDTH,)}).items():
            writer.add_tensor(f"{name}.weight", np.ones(shape, np.float32))

    return write_gguf(path, words, more=add, architecture=family)


def with_markers(markers, eos):
    words = tiny_vocabulary()
    words["tokens"][-1:], words["token_type"][-1:] = markers, [CONTROL] * len(markers)
    return words | {"eos_token_id": words["tokens"].index(eos)}


def smoke(path, *arguments):
    return structout.smoke(path, *arguments, generate=False)


@pytest.mark.parametrize("family", LAYERS)
def test_a_sound_file_passes(tmp_path, family):
    assert problems(smoke(path := tiny_model(tmp_path / "model.gguf", family))) == {}
    assert llama_cpp_loads(path) is not False


@pytest.mark.parametrize(
    ("family", "keys", "tensors", "cause"),
    [
        ("qwen3", [], ["blk.0.attn_q_norm", "blk.1.attn_q_norm"], "blk.0.attn_q_norm.weight is missing"),
        ("gemma2", [], ["blk.0.post_ffw_norm", "blk.1.post_ffw_norm"], "blk.0.post_ffw_norm.weight is missing"),
        ("llama", [], ["blk.0.ffn_gate_inp", "blk.1.ffn_gate_inp"], "blk.0.ffn_gate_inp.weight is missing"),
        ("qwen3moe", [], ["blk.1.ffn_up_exps"], "blk.1.ffn_up_exps.weight is missing"),
        ("phi3", [], ["blk.0.ffn_down"], "blk.0.ffn_down.weight is missing"),
        ("qwen3moe", ["expert_used_count"], [], "expert_used_count is missing"),
        ("phi3", ["attention.layer_norm_rms_epsilon"], [], "phi3.attention.layer_norm_rms_epsilon or"),
    ],
    ids=range(7),
)
def test_a_file_that_llama_cpp_does_not_load(tmp_path, family, keys, tensors, cause):
    keys, tensors = {f"{family}.{key}": None for key in keys}, {f"{name}.weight": None for name in tensors}
    path = edited(tiny_model(tmp_path / "sound.gguf", family), tmp_path / "broken.gguf", keys, tensors)
    assert not (report := smoke(path)).ok and cause in detail(report, "architecture")
    assert not llama_cpp_loads(path)


@pytest.mark.parametrize(("family", "is_fine"), [("qwen3moe", False), ("phi3", False), ("gemma2", True)])
def test_a_missing_rope_base(tmp_path, family, is_fine):
    sound = tiny_model(tmp_path / "sound.gguf", family)
    assert smoke(edited(sound, tmp_path / "model.gguf", {f"{family}.rope.freq_base": None})).ok == is_fine


@pytest.mark.parametrize(
    ("eos", "more", "status"),
    [("<|end|>", "<|assistant|>", None), ("<|end|>", "<|eom|>", "warning"), ("<|eom|>", "<|end|>", "failed")],
    ids=["Phi-3", "Llama 4", "another end"],
)
def test_stop_tokens_that_the_converter_leaves_out(tmp_path, eos, more, status):
    words = with_markers(["<|end|>", "<|user|>", "<|assistant|>", "<|eom|>"], "<|end|>")
    template = "{% for m in messages %}<|{{ m.role }}|>{{ m.content }}<|end|>{% endfor %}<|assistant|>{{ '\n' }}"
    original = tokenizers.Tokenizer(tokenizers.models.BPE({name: at for at, name in enumerate(words["tokens"])}, []))
    original.decoder = tokenizers.decoders.ByteLevel()
    original.add_special_tokens(words["tokens"][-4:])
    (source := tmp_path / "source").mkdir()
    original.save(str(source / "tokenizer.json"))
    (source / "tokenizer_config.json").write_text(json.dumps({"eos_token": eos}))
    (source / "generation_config.json").write_text(json.dumps({"eos_token_id": [words["tokens"].index(more)]}))
    report = smoke(tiny_model(tmp_path / "model.gguf", words=words, template=template), source)
    assert problems(report).get("reference stops") == status


def test_a_template_may_loop_over_tools_that_are_not_given(tmp_path):
    template = (
        "{% for tool in tools %}{{ tool }}{% endfor %}{% for m in messages %}{{ m.content }}<|im_end|>{% endfor %}"
    )
    assert problems(smoke(tiny_model(tmp_path / "model.gguf", template=template))) == {}


ENDS = {"GLM": "<|user|>", "istral": "</s>", "gemma-4": "<turn|>", "gpt-oss": "<|return|>"}
FOLDER = os.environ.get("CHAT_TEMPLATES")


@pytest.mark.parametrize("path", sorted(Path(FOLDER).glob("*.jinja")) if FOLDER else [], ids=lambda path: path.stem)
def test_a_real_template_passes_with_its_own_markers_only(tmp_path, path):
    template = path.read_text("utf-8")
    eos = next((end for family, end in ENDS.items() if family in path.name), "<|im_end|>")
    markers = sorted({eos, *re.findall(r"<\|\w+\|?>|<\w+\|>|\[/?[A-Z_]+]", template)})
    assert problems(smoke(tiny_model(tmp_path / "own.gguf", "qwen2", with_markers(markers, eos), template))) == {}
    foreign = with_markers(["<|eot_id|>"], "<|eot_id|>")
    report = smoke(tiny_model(tmp_path / "other.gguf", "qwen2", foreign, template))
    assert problems(report) == {"chat template": "failed"}
