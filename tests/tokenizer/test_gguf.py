import io
import logging
import random
import struct

import gguf
import numpy as np
import pytest

import structout
from structout.errors import TokenizerError
from structout.tokenizer import load_tokenizer
from structout.tokenizer.gguf_header import parse_header, read_header
from structout.tokenizer.locate import locate
from tests.support.gguf import (
    ADDED,
    BYTE,
    CONTROL,
    NORMAL,
    UNKNOWN,
    smollm_gguf,
    tiny_vocabulary,
    vocabulary_gguf,
    write_gguf,
)
from tests.support.tokenizers import GPT2, SMOLLM, llama3, mistral_file, mixed_text, smollm, tekken


@pytest.fixture
def tiny(tmp_path):
    return lambda **changes: write_gguf(tmp_path / "tiny.gguf", tiny_vocabulary(**changes))


def add_tensors(writer):
    for at in range(3):
        block = gguf.quantize(np.ones((4, 64), np.float32), gguf.GGMLQuantizationType.Q4_0)
        writer.add_tensor(f"t{at}", block, raw_dtype=gguf.GGMLQuantizationType.Q4_0)


def with_specials(*names, kind=CONTROL):
    base = tiny_vocabulary()
    return {"tokens": [*base["tokens"], *names], "token_type": [*base["token_type"], *[kind] * len(names)]}


@pytest.mark.parametrize(
    ("name", "maker"),
    [
        ("llama3", llama3),
        ("smollm", smollm),
        ("gpt2", lambda: load_tokenizer(GPT2)),
        ("mistral", lambda: load_tokenizer(mistral_file("tokenizer.model.v1"))),
    ],
)
def test_it_is_the_makers_tokenizer(name, maker):
    ours, theirs = load_tokenizer(vocabulary_gguf(name)), maker()
    assert (ours.pieces, ours.special_tokens) == (theirs.pieces, theirs.special_tokens)
    assert ours.drops_leading_space == theirs.drops_leading_space
    assert ours.stop_tokens >= theirs.stop_tokens
    for seed in range(100):
        text = mixed_text(seed, 12).replace("'ſ", "")  # which only the makers' patterns take for 's
        assert ours.encode(text) == theirs.encode(text)


def test_only_the_header_of_a_model_is_read():
    path = smollm_gguf()
    with path.open("rb") as file:
        header = parse_header(file, path.stat().st_size)
        assert file.tell() < path.stat().st_size / 100
    assert len(header.tensors) == 272 and "<|im_start|>assistant" in header.chat_template
    assert load_tokenizer(path) is load_tokenizer(vocabulary_gguf("smollm"))
    bare = read_header(vocabulary_gguf("smollm"))
    assert (bare.tensors, bare.chat_template) == ((), "")


def test_the_kinds_of_token(tiny):
    ours = load_tokenizer(tiny())
    assert ours.pieces[256:] == (b"ab", b"abc", b" a", b"<think>", b"", b"<|im_end|>")
    assert ours.special_tokens == ours.stop_tokens == {261}
    assert ours.encode("abc a<think><|im_end|>") == [257, 258, 259, 261]


@pytest.mark.parametrize("missing", ["merges", "token_type", "pre", "eos_token_id"])
def test_keys_that_a_file_may_lack(missing, tiny):
    ours = load_tokenizer(tiny(**{missing: None}))
    assert (ours.encode("abc a<|im_end|>"), ours.stop_tokens) == ([257, 258, 261], {261})


def test_an_unknown_pre_tokenizer_loses_only_encode(tiny):
    known = load_tokenizer(tiny())
    ours = load_tokenizer(tiny(pre="next-years"))
    assert (ours.pieces, ours.stop_tokens) == (known.pieces, known.stop_tokens)
    assert ours.encode_fragment("abc a") == [257, 258]
    with pytest.raises(TokenizerError, match="pre-tokenizer 'next-years' is unknown"):
        ours.encode("abc")


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar", "outlines"])
def test_masks_are_right_with_an_unknown_pre_tokenizer(backend, tiny):
    matcher = structout.compile(structout.Regex("abc( a)?"), tiny(pre="next-years"), backend=backend).matcher()
    for allowed, token in ({ord("a"), 256, 257}, 257), ({ord(" "), 258, 261}, 261):
        assert set(np.flatnonzero(np.unpackbits(matcher.bitmask().view(np.uint8), bitorder="little"))) == allowed
        assert matcher.accept([token])
    assert matcher.finished


def test_an_unknown_pre_tokenizer_may_spell_tokens_as_sentencepiece_does(tiny):
    tokens, kinds = ["▁", "▁é", "<0x0A>", "<eos>"], [NORMAL, NORMAL, BYTE, CONTROL]
    ours = load_tokenizer(tiny(pre="next-years", tokens=tokens, token_type=kinds))
    assert ours.pieces == (b" ", " é".encode(), b"\n", b"<eos>")


@pytest.mark.parametrize(
    ("changes", "stops"),
    [
        (with_specials("<|eot_id|>", "<|eom_id|>", "<|start_header_id|>"), {262, 263}),
        (with_specials("<a>", "<b>", "<c>") | {"eot_token_id": 262, "eom_token_id": 264}, {262, 264}),
        (with_specials("<end_of_turn>", "</s>", kind=ADDED), {262}),
        (with_specials("<|end|>"), {262}),
        (with_specials("<|end|>", "<|return|>", "<|call|>"), {263, 264}),
        ({"eot_token_id": 2**32 - 1}, set()),
    ],
)
def test_every_end_of_generation_token_is_collected(changes, stops, tiny):
    assert load_tokenizer(tiny(**changes)).stop_tokens == {261, *stops}


def test_sentencepiece_without_a_prefix_space(tmp_path):
    vocabulary = {
        "model": "llama",
        "tokens": ["<unk>", "▁", "a", "▁a", "aa"],
        "token_type": [UNKNOWN, *[NORMAL] * 4],
        "scores": [0.0, -5.0, -5.0, -2.0, -1.0],
    }
    prefixed = load_tokenizer(write_gguf(tmp_path / "a.gguf", vocabulary))
    plain = load_tokenizer(write_gguf(tmp_path / "b.gguf", vocabulary | {"add_space_prefix": False}))
    assert (prefixed.encode("aa a?"), prefixed.decode([3])) == ([1, 4, 3, 0], "a")
    assert (plain.encode("aa a?"), plain.decode([3])) == ([4, 3, 0], " a")


def test_a_file_that_is_rewritten_at_once_is_read_again(tiny):
    for stop in [*range(256, 259)] * 10:
        assert load_tokenizer(tiny(eos_token_id=stop)).stop_tokens == {stop, 261}


def test_big_endian_files_and_files_with_no_suffix(tiny, tmp_path):
    path = write_gguf(tmp_path / "sha256-0123", tiny_vocabulary(), endianess=gguf.GGUFEndian.BIG)
    assert load_tokenizer(path) is load_tokenizer(tiny())


def test_any_file_of_a_split_model(tmp_path):
    options = {"split_max_tensors": 2, "small_first_shard": True}
    write_gguf(tmp_path / "model.gguf", tiny_vocabulary(), more=add_tensors, **options)
    shards = sorted(tmp_path.iterdir())
    assert len(shards) == 3
    assert [load_tokenizer(source).vocab_size for source in (*shards, tmp_path)] == [262] * 4
    assert str(locate(shards[2])) == str(shards[0])
    shards[0].unlink()
    with pytest.raises(TokenizerError, match=r"model-00001-of-00003\.gguf: No such file"):
        load_tokenizer(shards[1])


def test_a_folder_of_several_models_is_ambiguous(tmp_path):
    for name in "a.gguf", "mmproj-a.gguf":
        write_gguf(tmp_path / name, tiny_vocabulary())
    assert locate(tmp_path, gguf=True).name == "a.gguf"
    write_gguf(tmp_path / "b.gguf", tiny_vocabulary())
    with pytest.raises(TokenizerError, match=r"name one: a\.gguf, b\.gguf"):
        load_tokenizer(tmp_path)


def test_a_separate_tokenizer(tiny, caplog):
    ours = load_tokenizer(vocabulary_gguf("smollm"), tokenizer=SMOLLM)
    assert (ours.pieces, ours.stop_tokens) == (smollm().pieces, {0, 2, 4})
    with pytest.raises(TokenizerError, match=r"\(49,152 tokens\).*\(131,072\) disagree on .* id \d+ is b'"):
        load_tokenizer(vocabulary_gguf("smollm"), tokenizer=tekken())
    known = load_tokenizer(tiny())
    assert load_tokenizer(tiny(pre="next-years"), tokenizer=known).encode("abc") == [257]
    assert not caplog.records

    with caplog.at_level(logging.WARNING):
        assert load_tokenizer(tiny(**with_specials("<extra>")), tokenizer=known) is known
        assert "id 262 is b'<extra>' in the file" in caplog.text
        assert load_tokenizer(tiny(model="none", tokens=None), tokenizer=known) is known
        assert "no vocabulary against which to check" in caplog.text


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"tokens": None}, "has no tokenizer"),
        ({"model": "bert"}, "'bert' are not supported"),
        ({"tokens": [1, 2]}, "tokens must be of type list"),
        ({"tokens": [["a"]]}, "must be an array of strings"),
        ({"token_type": [1]}, "1 entries for 262 tokens"),
        ({"eos_token_id": "2"}, "eos_token_id must be of type int"),
        ({"model": "llama", "token_type": [BYTE] * 262}, "not of the form <0x0A>"),
    ],
)
def test_bad_metadata(changes, cause, tiny):
    with pytest.raises(TokenizerError, match=cause):
        load_tokenizer(tiny(**changes))


def entry(*fields):
    return b"GGUF" + struct.pack("<IQQQ", 3, 0, 1, 1) + b"k" + b"".join(struct.pack(f"<{f}", v) for f, v in fields)


@pytest.mark.parametrize(
    ("start", "cause"),
    [
        (b"ggjt", "not a GGUF file: it starts with b'ggjt'"),
        (b"GGUF\1\0\0\0", "version 1 is not supported"),
        (b"GGUF" + struct.pack("<IQQ", 3, 2**63, 0), "claims 9,223,372,036,854,775,808 tensors"),
        (b"GGUF" + struct.pack("<IQQ", 3, 0, 10**7), "claims 10,000,000 metadata entries"),
        (entry(("I", 8), ("Q", 10**9)), "asks for 1,000,000,000 bytes"),
        (entry(("I", 9), ("I", 8), ("Q", 10**7)), "claims 10,000,000 strings"),
        (entry(("I", 9), ("I", 12), ("Q", 10**8)), "asks for 800,000,000 bytes"),
        (entry(("I", 9), *[("I", 9), ("Q", 1)] * 2000), "nested arrays"),
        (entry(("I", 77)), "unknown value type 77"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_absurd_counts_fail_even_in_a_file_large_enough_to_hold_them(start, cause, tmp_path):
    with (tmp_path / "huge.gguf").open("wb") as file:
        file.write(start)
        file.truncate(4 << 30)  # sparse
    with pytest.raises(TokenizerError, match=cause):
        load_tokenizer(file.name)


def test_truncation_anywhere_before_the_last_tensor(tmp_path):
    path = write_gguf(tmp_path / "whole.gguf", tiny_vocabulary(), more=add_tensors)
    data = path.read_bytes()
    for size in range(4, len(data) - 200, 3):
        with pytest.raises(TokenizerError, match="truncated"):
            parse_header(io.BytesIO(data[:size]), size)


@pytest.mark.parametrize("family", ["gpt2", "llama", "t5", "gemma4"])
def test_fuzzed_files_load_or_give_a_tokenizer_error(family, tmp_path, capfd):
    vocabulary = {
        "model": family,
        "pre": "llama-bpe",
        "tokens": ["<unk>", "</s>", "<0x0A>" if family != "gpt2" else "Ċ", "▁", "Ġ", "a", "b", "ab", "<x>"],
        "token_type": [UNKNOWN, CONTROL, BYTE if family != "gpt2" else NORMAL, *[NORMAL] * 5, ADDED],
        "scores": [-1.0] * 9,
        "merges": ["a b"],
        "eos_token_id": 1,
    }
    path = write_gguf(tmp_path / "fuzzed.gguf", vocabulary, more=lambda writer: None)
    original, chance, loaded = path.read_bytes(), random.Random(0), 0
    for _ in range(600):
        data = bytearray(original)
        for _ in range(chance.randint(1, 2)):
            at, junk = (
                chance.randrange(len(data)),
                [b"\xff" * 4, b"\0", bytes([chance.randrange(13)]), chance.randbytes(1)],
            )
            patch = chance.choice(junk)
            data[at : at + len(patch)] = patch
        path.write_bytes(data)
        try:
            tokenizer = load_tokenizer(path)
            tokenizer.decode(tokenizer.encode("ab a\n<x></s>") + tokenizer.encode_fragment("ab"))
            loaded += 1
        except TokenizerError:
            pass
    assert 50 < loaded < 550
    assert capfd.readouterr() == ("", "")
