import json
import shutil
import subprocess
import sys
from types import SimpleNamespace

import pytest
import sentencepiece
import tokenizers
from transformers import AutoTokenizer

from structout.errors import TokenizerError
from structout.tokenizer import load_tokenizer
from tests.support.gguf import spelled
from tests.support.tokenizers import (
    GPT2,
    SMOLLM,
    T5,
    hub_file,
    hub_pipeline,
    llama3,
    llama3_encoding,
    mistral,
    mistral_file,
    mistral_pipeline,
    mixed_text,
    smollm,
    tekken,
)

TEXTS = [mixed_text(seed, 12) for seed in range(200)]


def tiny_document(**changes):
    vocab = {spelled([byte]): byte for byte in range(256)} | {"ab": 256}
    byte_level = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    added = [
        {"id": 257, "content": "<|im_end|>", "special": True},
        {"id": 258, "content": "<think>", "special": False},
        {"id": 259, "content": "<|fin|>", "special": True},
    ]
    model = {"type": "BPE", "vocab": vocab, "merges": ["a b"]}
    return {"added_tokens": added, "pre_tokenizer": byte_level, "decoder": byte_level, "model": model} | changes


def folder_with(folder, **documents):
    for name, document in documents.items():
        (folder / f"{name}.json").write_text(json.dumps(document))
    return folder


@pytest.mark.parametrize("repo", [SMOLLM, GPT2, T5])
def test_a_hub_id_encodes_as_tokenizers_does(repo):
    ours, theirs = load_tokenizer(repo), hub_pipeline(repo)
    assert ours.vocab_size == theirs.get_vocab_size()
    for text in [*TEXTS, "a<|endoftext|> b</s> <extra_id_0>"]:
        assert ours.encode(text) == theirs.encode(text, add_special_tokens=False).ids


def test_tiktoken():
    encoding = llama3_encoding()
    assert llama3().pieces == tuple(map(encoding.decode_single_token_bytes, range(encoding.n_vocab)))
    for text in [*TEXTS, "a<|eot_id|>\x1c\x1c b"]:
        assert llama3().encode(text) == encoding.encode(text, allowed_special="all")


def test_tekken_encodes_as_tiktoken_does_for_mistral():
    import tiktoken

    pattern = json.loads(mistral_file("tekken_240718.json").read_bytes())["config"]["pattern"]
    ranks = {piece: rank for rank, piece in enumerate(tekken().pieces[1000:])}
    encoding = tiktoken.Encoding("tekken", pat_str=pattern, mergeable_ranks=ranks, special_tokens={})
    assert (tekken().vocab_size, tekken().encode("Hello")) == (131072, [22177])
    for text in TEXTS:
        assert tekken().encode(text) == [1000 + rank for rank in encoding.encode(text)]


@pytest.mark.parametrize("name", ["tokenizer.model.v1", "mistral_instruct_tokenizer_240323.model.v3", "spiece.model"])
def test_a_sentencepiece_model_encodes_and_decodes_as_sentencepiece_does(name):
    path = hub_file(T5, name) if name == "spiece.model" else mistral_file(name)
    theirs = sentencepiece.SentencePieceProcessor(model_file=str(path))
    ours = load_tokenizer(theirs)
    assert load_tokenizer(path).pieces[: ours.vocab_size] == ours.pieces
    for text in [*TEXTS, "[REFERENCE_DOC_1] a[REFERENCE_DOC_2]b", " ", "a▁b"]:
        ids = theirs.encode(text)
        assert ours.encode(text) == ids
        if theirs.unk_id() not in ids:
            assert ours.decode(ids) == theirs.decode(ids)


@pytest.mark.parametrize("algorithm", ["bpe", "unigram"])
def test_a_sentencepiece_model_with_default_normalization(algorithm, tmp_path):
    with (tmp_path / "tokenizer.model").open("wb") as file:
        options = {"vocab_size": 450, "byte_fallback": True, "user_defined_symbols": ["<b>"], "minloglevel": 2}
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(TEXTS), model_writer=file, model_type=algorithm, num_threads=1, **options
        )
    theirs = sentencepiece.SentencePieceProcessor(model_file=file.name)
    for text in "  Hello   ｗorld ½ ", "<b>the<b> ☃", "":
        assert load_tokenizer(tmp_path).encode(text) == theirs.encode(text)


def test_byte_fallback_in_a_tokenizer_json_has_the_bytes_of_the_model_file():
    ours = load_tokenizer(mistral_pipeline())
    assert ours.pieces == load_tokenizer(mistral_file("tokenizer.model.v1")).pieces
    assert [ours.token_bytes(token) for token in (0, 3, 13, 258, 259)] == [b"<unk>", b"\0", b"\n", b"\xff", b"  "]
    assert ours.drops_leading_space


def test_unigram():
    t5 = load_tokenizer(T5)
    assert [t5.token_bytes(token) for token in t5.encode("Hello wörld")] == [
        b" Hello",
        b" ",
        b"w",
        "ör".encode(),
        b"l",
        b"d",
    ]
    assert (t5.stop_tokens, t5.drops_leading_space) == ({1}, True)
    assert t5.special_tokens == {0, 1, 2, *range(32000, 32100)}


def test_added_tokens_are_text_unless_flagged():
    pipeline = hub_pipeline(GPT2)
    pipeline.add_tokens(["<think>", "\n\n\n", "café au lait", "naïve"])
    pipeline.add_special_tokens(["<｜é▁nd｜>"])
    ours = load_tokenizer(pipeline)
    assert [piece.decode() for piece in ours.pieces[50257:]] == [
        "<think>",
        "\n\n\n",
        "café au lait",
        "naïve",
        "<｜é▁nd｜>",
    ]
    assert ours.special_tokens == {50256, 50261}
    assert ours.encode("<think>\n\n\nnaïve") == ours.encode_fragment("<think>\n\n\nnaïve") == [50257, 50258, 50260]


def test_tokens_that_only_the_config_adds_keep_their_ids(tmp_path):
    config = {"added_tokens_decoder": {"263": {"content": "<|image|>", "special": True}}, "pad_token": "<think>"}
    ours = load_tokenizer(folder_with(tmp_path, tokenizer=tiny_document(), tokenizer_config=config))
    assert ours.pieces[260:] == (b"", b"", b"", b"<|image|>")
    assert ours.special_tokens == {257, 258, 259, 263}
    assert ours.encode("ab<|image|>") == [256, 263]


@pytest.mark.parametrize(
    ("configs", "stops"),
    [
        ({}, {257}),
        ({"tokenizer_config": {"eos_token": "<|fin|>"}}, {259}),
        ({"special_tokens_map": {"eos_token": {"content": "<|fin|>"}}}, {259}),
        (
            {"tokenizer_config": {"eos_token": "<|fin|>"}, "generation_config": {"eos_token_id": [257, 258]}},
            {257, 258, 259},
        ),
        ({"generation_config": {"eos_token_id": 259}, "config": {"eos_token_id": 2}}, {259}),
        ({"generation_config": {}, "config": {"text_config": {"eos_token_id": [259, 50256]}}}, {259}),
        ({"tokenizer": tiny_document(added_tokens=[])}, set()),
    ],
)
def test_stop_tokens(configs, stops, tmp_path):
    ours = load_tokenizer(folder_with(tmp_path, **{"tokenizer": tiny_document()} | configs))
    assert ours.stop_tokens == stops
    assert ours.stop_tokens <= ours.special_tokens


def test_a_stop_token_that_is_no_integer_is_not_passed_over(tmp_path):
    with pytest.raises(TokenizerError, match=r"eos_token_id must be an integer.*'259'"):
        load_tokenizer(
            folder_with(tmp_path, tokenizer=tiny_document(), generation_config={"eos_token_id": [257, "259"]})
        )


def test_a_transformers_object_brings_its_models_stop_tokens(tmp_path):
    theirs = AutoTokenizer.from_pretrained(SMOLLM)
    assert load_tokenizer(theirs).pieces == smollm().pieces
    assert load_tokenizer(theirs).special_tokens == smollm().special_tokens
    theirs.save_pretrained(folder_with(tmp_path, generation_config={"eos_token_id": [0]}))
    assert load_tokenizer(AutoTokenizer.from_pretrained(tmp_path)).stop_tokens == {0, 2}


def test_a_transformers_object_backed_by_sentencepiece():
    backend = pytest.importorskip("transformers.tokenization_utils_sentencepiece").SentencePieceBackend
    theirs = backend(vocab_file=str(mistral_file("tokenizer.model.v1")), eos_token="</s>", unk_token="<unk>")
    theirs.add_tokens(["<think>"])
    ours = load_tokenizer(theirs)
    assert (ours.vocab_size, ours.token_bytes(32000), ours.stop_tokens) == (32001, b"<think>", {2})
    assert ours.encode("Hello world") == theirs.encode("Hello world", add_special_tokens=False)


@pytest.mark.parametrize("member", ["model", "tokenizer", "_tokenizer"])  # Kimi's, Qwen's and Kimi-Audio's
def test_a_models_own_class_around_a_tiktoken_encoding(member):
    added = {128256: tokenizers.AddedToken("<|user|>", special=True)}  # GLM-4 has these outside of its encoding.
    source = SimpleNamespace(**{member: llama3_encoding()}, eos_token="<|image|>", added_tokens_decoder=added)
    ours = load_tokenizer(source)
    assert ours.pieces == (*llama3().pieces, b"<|user|>")
    assert ours.stop_tokens == {llama3().special_token("<|image|>")}
    assert ours.encode("Hi<|user|>") == [*llama3_encoding().encode("Hi"), 128256]


def test_a_python_tokenizer_that_describes_itself_to_xgrammar():
    import xgrammar

    info = xgrammar.TokenizerInfo(["", "<end>", "a", "<0xC3>"], xgrammar.VocabType.BYTE_FALLBACK, stop_token_ids=[1])
    source = SimpleNamespace(init_xgrammar=lambda: (info, [1]), eos_token_id=1, added_tokens_decoder={0: "<pad>"})
    ours = load_tokenizer(source)
    assert (ours.pieces, ours.special_tokens, ours.stop_tokens) == ((b"<pad>", b"<end>", b"a", b"\xc3"), {0, 1}, {1})


def test_a_folder_with_only_vocab_and_merges(tmp_path):
    for name in "vocab.json", "merges.txt":
        shutil.copy(hub_file(GPT2, name), tmp_path)
    ours, expected = load_tokenizer(tmp_path), load_tokenizer(GPT2)
    assert (ours.pieces, ours.stop_tokens) == (expected.pieces, {50256})
    assert list(map(ours.encode, TEXTS)) == list(map(expected.encode, TEXTS))


def test_a_second_load_is_the_same_object_until_the_source_changes(tmp_path):
    assert load_tokenizer(SMOLLM) is load_tokenizer(smollm()) is smollm()
    assert load_tokenizer(hub_file(SMOLLM, "tokenizer.json").parent) is smollm()
    first = load_tokenizer(folder_with(tmp_path, tokenizer=tiny_document()))
    assert load_tokenizer(str(tmp_path / "tokenizer.json")) is first
    assert load_tokenizer(folder_with(tmp_path, generation_config={"eos_token_id": 259})).stop_tokens == {259}

    pipeline = hub_pipeline(GPT2)
    before = load_tokenizer(pipeline)
    assert load_tokenizer(pipeline) is before
    pipeline.add_tokens(["<new>"])
    assert (before.vocab_size, load_tokenizer(pipeline).vocab_size) == (50257, 50258)


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_json_as_windows_saves_it(encoding, tmp_path):
    text = "\n" + json.dumps(tiny_document(), indent=1, ensure_ascii=False)
    (tmp_path / "tokenizer.json").write_text(text, encoding, newline="\r\n")
    assert load_tokenizer(tmp_path).encode("ab é") == [256, 32, 0xC3, 0xA9]


def test_remote_code_is_never_run(tmp_path):
    (tmp_path / "custom.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    config = {"auto_map": {"AutoTokenizer": ["custom.Custom", None]}, "tokenizer_class": "Custom"}
    with pytest.raises(TokenizerError, match="has no tokenizer"):
        load_tokenizer(folder_with(tmp_path, tokenizer_config=config))
    assert load_tokenizer(folder_with(tmp_path, tokenizer=tiny_document())).vocab_size == 260
    assert not (tmp_path / "ran").exists()


def test_wordpiece_is_refused():
    with pytest.raises(TokenizerError, match=r"WordPiece.*no fixed bytes"):
        load_tokenizer("google-bert/bert-base-uncased")


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "not JSON, GGUF or a SentencePiece model"),
        (b"<!DOCTYPE html>", "starts with b'<!DOCTYPE html>'"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"IQ== 0\nIg== 1\n", "tiktoken.Encoding"),
        (b'{"model": {"vocab"', "not valid JSON"),
        (b'{"a":' * 100_000, "not a well-formed tokenizer"),
        (b'{"hidden_size": 576}', "neither a tokenizer.json nor"),
        (b'{"model": {}}', "'vocab' is missing"),
        (b'{"model": {"vocab": {}}}', "vocabulary is empty"),
        (b'{"model": {"vocab": {"a": 1000000000000}}}', "with ids 1000000000000"),
        (b'{"model": {"vocab": {"a": 1.0}}}', "must be integers, not 1.0"),
        (tiny_document(decoder={"type": "CTC"}), "CTC decoder"),
        (tiny_document(decoder=None, pre_tokenizer={"type": "Whitespace"}), "has no decoder"),
        (tiny_document(normalizer={"type": "Precompiled", "precompiled_charsmap": "AAAA"}), "normalizer is corrupt"),
        (tiny_document(model={"vocab": {"a</w>": 0}, "end_of_word_suffix": "</w>"}), "end-of-word suffix"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_file_is_named_with_the_cause(content, cause, tmp_path):
    path = tmp_path / "tokenizer.json"
    path.write_bytes(content if isinstance(content, bytes) else json.dumps(content).encode())
    with pytest.raises(TokenizerError, match=cause) as caught:
        load_tokenizer(path)
    assert str(path) in str(caught.value)


def test_a_truncated_sentencepiece_model(tmp_path):
    data = mistral_file("tokenizer.model.v1").read_bytes()
    for size in 16, 1000, 1001, len(data) - 3:
        (tmp_path / "tokenizer.model").write_bytes(data[:size])
        with pytest.raises(TokenizerError, match="cut short"):
            load_tokenizer(tmp_path)


def test_merges_that_cannot_be_built_fail_only_encode(tmp_path):
    document = tiny_document()
    document["model"]["merges"] = ["no such"]
    ours = load_tokenizer(folder_with(tmp_path, tokenizer=document))
    assert ours.decode([256]) == "ab"
    with pytest.raises(TokenizerError, match="cannot build this tokenizer"):
        ours.encode("ab")


def test_what_is_no_source(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for source in "", "./nothing", "nothing.gguf", "no such model", tmp_path / "nothing", "models/nothing.gguf", "a\0":
        with pytest.raises(TokenizerError, match="no file or folder"):
            load_tokenizer(source)
    with pytest.raises(TokenizerError, match=f"no file or folder '{SMOLLM} '"):
        load_tokenizer(f"{SMOLLM} ")
    with pytest.raises(TokenizerError, match="owner/repo, not by its URL"):
        load_tokenizer(f"https://hub.invalid/{SMOLLM}")
    (tmp_path / "model.safetensors").write_bytes(b"\x02\0\0\0\0\0\0\0{}")
    with pytest.raises(TokenizerError, match="these are weights"):
        load_tokenizer("model.safetensors")
    for source in None, 3, b"gpt2", {}:
        with pytest.raises(TokenizerError, match="cannot read this kind of object"):
            load_tokenizer(source)
    pipeline = hub_pipeline(GPT2)
    pipeline.pre_tokenizer = tokenizers.pre_tokenizers.PreTokenizer.custom(object())
    with pytest.raises(TokenizerError, match="step written in Python"):
        load_tokenizer(pipeline)
    with pytest.raises(TokenizerError, match="only with a GGUF model"):
        load_tokenizer(SMOLLM, tokenizer=mistral())


def test_nothing_heavy_is_imported():
    program = f"""
import sys
from structout.tokenizer import byte_tokenizer, load_tokenizer
byte_tokenizer().encode("a")
assert not {{"huggingface_hub", "tokenizers", "regex"}} & sys.modules.keys()
load_tokenizer({SMOLLM!r}).encode("a")
assert not {{"transformers", "torch"}} & sys.modules.keys()
"""
    subprocess.run([sys.executable, "-c", program], check=True, timeout=120)
