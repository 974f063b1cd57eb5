"""Real GGUF files, written by the `gguf` package as llama.cpp's converter would write them."""

import json
from functools import cache
from pathlib import Path

import gguf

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


def write_gguf(path, vocabulary, *, more=None, **writer_options):
    """`vocabulary` holds the `tokenizer.ggml.*` keys. `more(writer)` may add other keys, and tensors."""
    writer = gguf.GGUFWriter(path, "llama", **writer_options)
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
def smollm_gguf():
    """SmolLM2-135M-Instruct with its weights and chat template, for llama.cpp and for transformers."""
    return cached_file("gguf/smollm2-f16.gguf", lambda path: write_gguf(path, smollm_vocabulary(), more=_add_smollm))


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


def _describe_a_model(writer):
    """SmolLM2's shape. llama.cpp and transformers want one even from a file without weights."""
    writer.add_context_length(8192)
    writer.add_embedding_length(576)
    writer.add_feed_forward_length(1536)
    writer.add_block_count(30)
    writer.add_head_count(9)
    writer.add_head_count_kv(3)
    writer.add_rope_dimension_count(64)
    writer.add_rope_freq_base(100_000)
    writer.add_layer_norm_rms_eps(1e-5)


def _add_smollm(writer):
    from safetensors.torch import load_file

    _describe_a_model(writer)
    writer.add_name("SmolLM2 135M Instruct")
    writer.add_vocab_size(49152)
    writer.add_file_type(gguf.LlamaFileType.MOSTLY_F16)
    writer.add_chat_template(_hub_json(SMOLLM, "tokenizer_config.json")["chat_template"])
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, 30)
    for name, tensor in load_file(hub_file(SMOLLM, "model.safetensors")).items():
        if name.endswith(("q_proj.weight", "k_proj.weight")):  # llama.cpp rotates neighbours, transformers halves
            tensor = tensor.reshape(-1, 2, 32, 576).transpose(1, 2).reshape(tensor.shape)
        tensor = tensor.half() if tensor.ndim == 2 else tensor.float()
        writer.add_tensor(names.get_name(name, try_suffixes=(".weight",)), tensor.numpy())
