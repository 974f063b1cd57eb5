"""Real GGUF files, written by the `gguf` package as llama.cpp's converter would write them."""

import json
import subprocess
from functools import cache, partial
from importlib.util import find_spec
from pathlib import Path

import gguf
import numpy as np
import pytest

from tests.support.tokenizers import (
    GPT2,
    SMOLLM,
    cached_file,
    hub_file,
    llama3_encoding,
    llama_ranks,
    mistral_file,
    tekken,
)

NORMAL, UNKNOWN, CONTROL, ADDED, UNUSED, BYTE = range(1, 7)
_ALPHABET = gguf.vocab.bytes_to_unicode()


def spelled(piece):
    """Bytes in GPT-2's alphabet."""
    return "".join(_ALPHABET[byte] for byte in piece)


def write_gguf(path, vocabulary, *, more=None, architecture="llama", **writer_options):
    """`vocabulary` holds the `tokenizer.ggml.*` keys. `more(writer)` may add other keys, and tensors."""
    writer = gguf.GGUFWriter(path, architecture, **writer_options)
    for key, value in vocabulary.items():
        add = {str: writer.add_string, bool: writer.add_bool, int: writer.add_uint32}.get(type(value), writer.add_array)
        add(f"tokenizer.ggml.{key}", value)
    (more or _describe_a_model)(writer)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return Path(path)


def tiny_vocabulary(**changes):
    """The 256 bytes, then `ab`, `abc`, ` a`, an added `<think>`, an unused id, and `<|im_end|>` as 261."""
    tokens = [*(spelled([byte]) for byte in range(256)), "ab", "abc", "Ġa", "<think>", "[PAD260]", "<|im_end|>"]
    vocabulary = {
        "model": "gpt2",
        "pre": "qwen2",
        "tokens": tokens,
        "token_type": [*[NORMAL] * 259, ADDED, UNUSED, CONTROL],
        "merges": ["a b", "ab c", "Ġ a"],
        "eos_token_id": 261,
    }
    return {key: value for key, value in (vocabulary | changes).items() if value is not None}


@cache
def smollm_gguf(repo=SMOLLM):
    """A SmolLM2 model in F16, with its chat template if it has one."""
    vocabulary = smollm_vocabulary
    if "Instruct" not in repo:
        vocabulary = lambda: smollm_vocabulary() | {"bos_token_id": 0, "eos_token_id": 0}  # noqa: E731
    name = "smollm2" if repo == SMOLLM else repo.rpartition("/")[2]
    more = partial(_add_smollm, repo)
    return cached_file(f"gguf/{name}-f16.gguf", lambda path: write_gguf(path, vocabulary(), more=more))


@cache
def gpt2_gguf():
    return cached_file(
        "gguf/gpt2-f16.gguf", lambda path: write_gguf(path, _gpt2_vocabulary(), more=_add_gpt2, architecture="gpt2")
    )


def random_gguf(path, scale, width=32):
    """A whole model of one small layer."""

    def add_weights(writer):
        writer.add_context_length(2048)
        writer.add_block_count(1)
        writer.add_embedding_length(width)
        writer.add_feed_forward_length(width)
        writer.add_head_count(2)
        writer.add_head_count_kv(2)
        writer.add_rope_dimension_count(width // 2)
        writer.add_rope_freq_base(10_000)
        writer.add_layer_norm_rms_eps(1e-5)
        random = np.random.default_rng(0)
        writer.add_tensor("token_embd.weight", scale * random.standard_normal((262, width), np.float32))
        for name in "attn_q", "attn_k", "attn_v", "attn_output", "ffn_gate", "ffn_up", "ffn_down":
            writer.add_tensor(f"blk.0.{name}.weight", scale * random.standard_normal((width, width), np.float32))
        for name in "output_norm", "blk.0.attn_norm", "blk.0.ffn_norm":
            writer.add_tensor(f"{name}.weight", np.ones(width, np.float32))

    return write_gguf(path, tiny_vocabulary(), more=add_weights)


@pytest.fixture(params=["transformers", "llama.cpp"])
def either_runner(request, monkeypatch):
    if request.param == "transformers":
        monkeypatch.setattr("structout.models.gguf.find_spec", lambda name: None)
    elif not find_spec("llama_cpp"):
        pytest.skip("llama-cpp-python is not installed")
    return request.param


def quantized(f16, kind):
    """Needs llama.cpp's programs."""

    def write(path):
        subprocess.run(["llama-quantize", f16, path, kind, "1"], check=True, capture_output=True)

    return cached_file(f"gguf/{f16.name.replace('f16', kind)}", write)


@cache
def vocabulary_gguf(name):
    """A file with no weights: "smollm", "gpt2", "llama3", "llama4", "tekken", or "mistral", which has no merges."""
    return cached_file(f"gguf/{name}-vocabulary.gguf", lambda path: write_gguf(path, _VOCABULARIES[name]()))


def smollm_vocabulary():
    return _hub_vocabulary(SMOLLM) | {"pre": "smollm", "bos_token_id": 1, "eos_token_id": 2, "unknown_token_id": 0}


def _gpt2_vocabulary():
    return _hub_vocabulary(GPT2) | {"pre": "gpt-2", "bos_token_id": 50256, "eos_token_id": 50256}


def _llama3_vocabulary():
    encoding = llama3_encoding()
    names = sorted(encoding.special_tokens_set, key=encoding.encode_single_token)
    vocabulary = _ranked_vocabulary(list(llama_ranks("llama3")), after=names)
    return vocabulary | {"pre": "llama-bpe", "bos_token_id": 128000, "eos_token_id": 128009}


def _llama4_vocabulary():
    vocabulary = _ranked_vocabulary(list(llama_ranks("llama4")), after=["<|begin_of_text|>", "<|end_of_text|>"])
    return vocabulary | {"pre": "llama4", "bos_token_id": 200000, "eos_token_id": 200001}


def _tekken_vocabulary():
    pieces = tekken().pieces
    vocabulary = _ranked_vocabulary(pieces[1000:], before=[name.decode() for name in pieces[:1000]])
    return vocabulary | {"pre": "tekken", "bos_token_id": 1, "eos_token_id": 2}


def _mistral_vocabulary():
    from sentencepiece import SentencePieceProcessor

    model = SentencePieceProcessor(model_file=str(mistral_file("tokenizer.model.v1")))
    ids = range(model.get_piece_size())
    tests = {UNKNOWN: model.is_unknown, CONTROL: model.is_control, BYTE: model.is_byte}
    return {
        "model": "llama",
        "tokens": [model.id_to_piece(token) for token in ids],
        "scores": [model.get_score(token) for token in ids],
        "token_type": [next((kind for kind, test in tests.items() if test(token)), NORMAL) for token in ids],
        "bos_token_id": 1,
        "eos_token_id": 2,
        "unknown_token_id": 0,
    }


_VOCABULARIES = {
    "smollm": smollm_vocabulary,
    "gpt2": _gpt2_vocabulary,
    "llama3": _llama3_vocabulary,
    "llama4": _llama4_vocabulary,
    "tekken": _tekken_vocabulary,
    "mistral": _mistral_vocabulary,
}


def _hub_json(repo, name):
    return json.loads(hub_file(repo, name).read_bytes())


def _hub_vocabulary(repo):
    document = _hub_json(repo, "tokenizer.json")
    vocab, merges = document["model"]["vocab"], document["model"]["merges"]
    special = {token["id"] for token in document["added_tokens"]}
    return {
        "model": "gpt2",
        "tokens": sorted(vocab, key=vocab.get),
        "token_type": [CONTROL if token in special else NORMAL for token in range(len(vocab))],
        "merges": [pair if isinstance(pair, str) else " ".join(pair) for pair in merges],
        "add_bos_token": False,
    }


def _ranked_vocabulary(pieces, before=(), after=()):
    """Every way to make a token from two others is a merge, in the order of the tokens."""
    tokens = [spelled(piece) for piece in pieces]
    rank = {token: at for at, token in enumerate(tokens)}
    merges = []
    for token in tokens:
        pairs = [
            (token[:cut], token[cut:]) for cut in range(1, len(token)) if {token[:cut], token[cut:]} <= rank.keys()
        ]
        merges += map(" ".join, sorted(pairs, key=lambda pair: (rank[pair[0]], rank[pair[1]])))
    kinds = [CONTROL] * len(before) + [NORMAL] * len(tokens) + [CONTROL] * len(after)
    return {"model": "gpt2", "tokens": [*before, *tokens, *after], "token_type": kinds, "merges": merges}


def _describe_a_model(writer, repo=SMOLLM):
    """SmolLM2's shape. llama.cpp and transformers want one even from a file without weights."""
    config = _hub_json(repo, "config.json")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_head_count(config["num_attention_heads"])
    writer.add_head_count_kv(config["num_key_value_heads"])
    writer.add_rope_dimension_count(64)
    writer.add_rope_freq_base(config["rope_theta"])
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])


def _add_smollm(repo, writer):
    def permuted(name, tensor):  # llama.cpp rotates neighbours, transformers halves
        if not name.endswith(("q_proj.weight", "k_proj.weight")):
            return tensor
        return tensor.reshape(-1, 2, 32, tensor.shape[1]).transpose(1, 2).reshape(tensor.shape)

    _describe_a_model(writer, repo)
    writer.add_name(repo.rpartition("/")[2].replace("-", " "))
    writer.add_vocab_size(49152)
    if template := _hub_json(repo, "tokenizer_config.json").get("chat_template"):
        writer.add_chat_template(template)
    _add_weights(writer, repo, gguf.MODEL_ARCH.LLAMA, permuted)


def _add_gpt2(writer):
    writer.add_context_length(1024)
    writer.add_embedding_length(768)
    writer.add_feed_forward_length(3072)
    writer.add_block_count(12)
    writer.add_head_count(12)
    writer.add_layer_norm_eps(1e-5)
    _add_weights(writer, GPT2, gguf.MODEL_ARCH.GPT2, lambda name, tensor: tensor.t() if ".c_" in name else tensor)


def _add_weights(writer, repo, architecture, convert):
    from safetensors.torch import load_file

    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    names = gguf.get_tensor_name_map(architecture, 32)
    for name, tensor in load_file(hub_file(repo, "model.safetensors")).items():
        if tensor.ndim <= 2:  # GPT-2 keeps its attention masks among its weights.
            tensor = convert(name, tensor).contiguous()
            tensor = tensor.half() if tensor.ndim == 2 and name != "wpe.weight" else tensor.float()
            new_name = names.get_name(name, try_suffixes=(".weight", ".bias"))
            writer.add_tensor(new_name or names.get_name(f"transformer.{name}", (".weight", ".bias")), tensor.numpy())
