from functools import cache

import numpy as np
import pytest
import tokenizers
from hypothesis import given, settings
from hypothesis import strategies as st

from structout.tokenizer import byte_tokenizer, detokenize_batch, load_tokenizer
from tests.support.tokenizers import (
    SMOLLM,
    T5,
    hub_pipeline,
    llama3,
    llama3_encoding,
    mistral,
    mistral_pipeline,
    smollm,
    tekken,
)

FAMILIES = {"smollm": smollm, "llama3": llama3, "tekken": tekken, "mistral": mistral, "t5": lambda: load_tokenizer(T5)}
each_family = pytest.mark.parametrize("family", FAMILIES)
seeded = settings(derandomize=True, database=None, deadline=None, max_examples=120)


@cache
def sequences(tokenizer):
    """Rich in what is hard: parts of characters, spaces and special tokens."""
    pieces = tokenizer.pieces
    parts = [token for token, piece in enumerate(pieces) if "\ufffd" in piece.decode(errors="replace")]
    spaces = [token for token, piece in enumerate(pieces) if piece == b" "]
    hard = [st.sampled_from(tokens) for tokens in (parts, spaces, sorted(tokenizer.special_tokens)) if tokens]
    singles = st.one_of(st.integers(0, len(pieces) - 1), *hard).map(lambda token: [token])
    runs = st.sampled_from(["😀", "é", "𠜎", "\ufffd"]).map(tokenizer.encode)
    return st.lists(singles | runs, max_size=10).map(lambda groups: [token for group in groups for token in group])


def raw(tokenizer, ids, skip):
    data = b"".join(tokenizer.pieces[token] for token in ids if not (skip and token in tokenizer.special_tokens))
    return data.removeprefix(b" ") if tokenizer.drops_leading_space else data


@each_family
@seeded
@given(data=st.data(), skip=st.booleans())
def test_steps_of_any_size_join_to_decode(family, data, skip):
    tokenizer = FAMILIES[family]()
    steps = data.draw(st.lists(sequences(tokenizer), max_size=4))
    ids = [token for step in steps for token in step]
    expected = raw(tokenizer, ids, skip).decode(errors="replace")
    assert tokenizer.decode(ids, skip_special_tokens=skip) == expected
    for cut in steps, ids, [[token] for token in ids]:
        stream = tokenizer.detokenizer(skip_special_tokens=skip)
        assert "".join(map(stream.step, cut)) + stream.flush() == expected


@each_family
@seeded
@given(data=st.data(), skip=st.booleans())
def test_the_output_is_what_follows_the_prompt(family, data, skip):
    tokenizer = FAMILIES[family]()
    ids = data.draw(sequences(tokenizer))
    cut = data.draw(st.integers(0, len(ids)))
    stream = tokenizer.detokenizer(ids[:cut], skip_special_tokens=skip)
    output = "".join(map(stream.step, ids[cut:])) + stream.flush()

    before, whole = raw(tokenizer, ids[:cut], skip), raw(tokenizer, ids, skip)
    shown = len(before.decode(errors="replace"))
    shares_a_character = whole != before and len(whole[: len(before) + 1].decode(errors="replace")) == shown
    assert output == whole.decode(errors="replace")[shown - shares_a_character :]


@pytest.mark.parametrize("family", ["llama3", "tekken", "mistral"])
@seeded
@given(text=st.text(st.characters(codec="utf-8", exclude_characters="▁")))
def test_text_comes_back_in_whole_characters(family, text):
    tokenizer = FAMILIES[family]()
    stream, seen = tokenizer.detokenizer(), ""
    for token in tokenizer.encode(text):
        seen += stream.step(token)
        assert text.startswith(seen)
    assert (seen, stream.flush()) == (text, "")


def test_decode_equals_the_makers_on_random_ids():
    random = np.random.default_rng(0)
    pipeline, t5, encoding = hub_pipeline(SMOLLM), hub_pipeline(T5), llama3_encoding()
    for _ in range(500):
        ids = np.where(random.random(12) < 0.5, random.integers(0, 300, 12), random.integers(0, 32000, 12)).tolist()
        assert llama3().decode(ids) == encoding.decode(ids)
        for skip in False, True:
            assert smollm().decode(ids, skip_special_tokens=skip) == pipeline.decode(ids, skip_special_tokens=skip)
            assert load_tokenizer(T5).decode(ids, skip_special_tokens=skip) == t5.decode(ids, skip_special_tokens=skip)


def test_the_stream_that_breaks_decodestream_for_good():
    pipeline = mistral_pipeline()
    ids = [pipeline.token_to_id(name) for name in ("a", "<0x0A>", "<0xF0>", "<0x9F>", "<0x98>", "▁ok", "▁then")]
    stream = load_tokenizer(pipeline).detokenizer()
    assert list(map(stream.step, ids)) == ["a", "\n", "", "", "", "\ufffd ok", " then"]

    theirs = tokenizers.decoders.DecodeStream(skip_special_tokens=False)
    try:
        for token in ids:
            theirs.step(pipeline, token)
    except Exception as error:
        assert "Invalid prefix" in str(error)
    else:
        pytest.skip("ours is right, but this version of tokenizers no longer has the fault")


@pytest.mark.parametrize(
    ("prompt", "output", "text"),
    [
        (b"say \xf0\x9f", b"\x98\x80!", "😀!"),
        (b"say \xf0\x9f", b"no", "no"),
        (b"say \xf0\x9f", b"", ""),
        (b"say \xf0\x9f", b"\x98", "\ufffd"),
        ("say \ufffd".encode(), b"ok", "ok"),
        (b"say \xed\xa0", b"\x80", "\ufffd"),
    ],
)
def test_a_prompt_that_ends_inside_a_character_is_not_repeated(prompt, output, text):
    stream = byte_tokenizer().detokenizer(prompt)
    assert "".join(map(stream.step, output)) + stream.flush() == text


def test_the_first_space_is_dropped_only_at_the_very_start():
    tokenizer = mistral()
    hello = tokenizer.encode("Hello")
    assert tokenizer.detokenizer().step(hello) == "Hello"
    assert tokenizer.detokenizer(hello).step(hello) == " Hello"
    assert tokenizer.detokenizer([1], skip_special_tokens=True).step(hello) == "Hello"


def test_invalid_bytes_are_let_go_at_once():
    """Holding them back is what makes a decoder quadratic."""
    stream = byte_tokenizer().detokenizer()
    assert [stream.step(0xF0) for _ in range(50_000)] == ["", *["\ufffd"] * 49_999]
    assert (stream.flush(), stream.flush(), stream.step(65)) == ("\ufffd", "", "A")


def test_a_batch_mixes_tokenizers_and_no_stream_harms_another():
    streams = [byte_tokenizer().detokenizer(), llama3().detokenizer(), mistral().detokenizer(), smollm().detokenizer()]
    assert detokenize_batch(streams, [0xFF, llama3().encode("a b"), mistral().encode("c"), []]) == [
        "\ufffd",
        "a b",
        "c",
        "",
    ]
    assert detokenize_batch(streams, np.array([65, 10**9, -1, 2])) == ["A", "", "", "<|im_end|>"]
    with pytest.raises(ValueError, match="1 sequences, and 4 detokenizers"):
        detokenize_batch(streams, [65])


def test_ids_may_be_arrays_or_their_elements():
    ids = np.array([104, 105], dtype=np.int32)
    stream = byte_tokenizer().detokenizer(ids)
    assert [stream.step(ids), stream.step(ids[0]), stream.step(list(ids)), stream.step((33,))] == ["hi", "h", "hi", "!"]
