import copy
import weakref

import numpy as np
import pytest

from structout.errors import TokenizerError
from structout.tokenizer import Tokenizer, byte_tokenizer, load_tokenizer
from tests.support.tokenizers import T5, llama3, mistral, mistral_pipeline, mixed_text, smollm, tekken


def test_the_byte_tokenizer():
    tokenizer = byte_tokenizer()
    assert tokenizer is byte_tokenizer()
    assert tokenizer.vocab_size == 257
    assert tokenizer.stop_tokens == tokenizer.special_tokens == {256}
    assert tokenizer.encode("é!") == [0xC3, 0xA9, 0x21]
    assert [tokenizer.token_bytes(byte) for byte in range(256)] == [bytes([byte]) for byte in range(256)]


def test_special_and_stop_tokens():
    assert smollm().special_tokens == set(range(17))
    assert smollm().stop_tokens == {2}
    assert llama3().special_tokens == set(range(128000, 128256))
    assert llama3().stop_tokens == {128001, 128008, 128009}
    assert tekken().special_tokens == set(range(1000))
    assert tekken().stop_tokens == mistral().stop_tokens == {2}
    assert tekken().special_token("[TOOL_CALLS]") == 9
    assert smollm().special_token("Hello") is None
    assert smollm().token_bytes(2) == b"<|im_end|>"


def test_encode_reads_special_names_and_adds_no_bos():
    ids = llama3().encode("<|start_header_id|>user<|end_header_id|>")
    assert ids == [128006, 882, 128007]
    assert llama3().decode(ids) == "<|start_header_id|>user<|end_header_id|>"
    assert llama3().decode(ids, skip_special_tokens=True) == "user"
    assert llama3().encode("") == mistral().encode("") == smollm().encode("") == []


def test_sentencepiece_opens_with_a_space_that_is_not_text():
    tokenizer = mistral()
    ids = tokenizer.encode('{"a"')
    assert tokenizer.drops_leading_space and not llama3().drops_leading_space
    assert tokenizer.token_bytes(ids[0]) == b' {"'
    assert tokenizer.decode(ids) == '{"a"'
    assert tokenizer.token_bytes(tokenizer.encode_fragment('{"a"')[0]) == b'{"'


@pytest.mark.parametrize("load", [llama3, tekken, mistral, byte_tokenizer, lambda: load_tokenizer(mistral_pipeline())])
def test_a_fragment_is_exactly_its_text_in_ordinary_tokens(load):
    tokenizer = load()
    for seed in range(100):
        text = mixed_text(seed, 8, extra=["<s>", "</s>", "<|eot_id|>", "<|end|>", "▁", "<0x41>", "e\u0301"])
        ids = tokenizer.encode_fragment(text)
        assert b"".join(map(tokenizer.token_bytes, ids)) == text.encode()
        assert tokenizer.special_tokens.isdisjoint(ids)


@pytest.mark.parametrize("load", [smollm, mistral, lambda: load_tokenizer(T5)])
def test_a_fragment_is_cut_as_the_model_cuts_it(load):
    tokenizer = load()
    tail = " internationalization isn't unbelievably straightforward"
    assert tokenizer.encode("Well") + tokenizer.encode_fragment(tail) == tokenizer.encode("Well" + tail)


def test_a_fragment_is_never_normalized():
    t5 = load_tokenizer(T5)
    assert t5.decode(t5.encode("a  b")) == "a b"
    assert b"".join(map(t5.token_bytes, t5.encode_fragment("a  b "))) == b"a  b "
    with pytest.raises(TokenizerError, match=r"no tokens for '\{'"):
        t5.encode_fragment("é{")
    with pytest.raises(TokenizerError, match=r"no tokens for '\\x04'"):
        smollm().encode_fragment("a\x04")


def test_long_runs_encode_without_quadratic_work():
    for tokenizer in llama3(), mistral():
        for text in "a" * 30_000, " " * 30_000 + "x":
            assert tokenizer.decode(tokenizer.encode(text)) == text


def test_bad_arguments():
    tokenizer = smollm()
    with pytest.raises(TokenizerError, match="lone surrogate at index 1"):
        tokenizer.encode("a\ud800")
    with pytest.raises(TypeError, match="must be a str, not bytes"):
        tokenizer.encode(b"a")
    for token in -1, 49152:
        with pytest.raises(TokenizerError, match="outside a vocabulary of 49152"):
            tokenizer.token_bytes(token)
    with pytest.raises(TokenizerError, match="-100 is negative"):
        tokenizer.decode([5, -100])
    with pytest.raises(TypeError, match="flat sequence of integers"):
        tokenizer.decode(np.array([[1, 2], [3, 4]]))


def test_it_is_an_immutable_value():
    first, second = (Tokenizer([b"a", b"b", b"<e>"], stop_tokens=[2]) for _ in range(2))
    assert first == second and hash(first) == hash(second)
    assert weakref.ref(first)() is first
    assert copy.deepcopy(smollm()) is smollm()
    others = [
        Tokenizer([b"ab", b"", b"<e>"], stop_tokens=[2]),
        Tokenizer([b"a", b"b", b"<e>"], special_tokens=[2]),
        Tokenizer([b"a", b"b", b"<e>"], stop_tokens=[2], drops_leading_space=True),
    ]
    assert len({first, *others}) == 4
    with pytest.raises(AttributeError, match="immutable"):
        first.stop_tokens = frozenset()
