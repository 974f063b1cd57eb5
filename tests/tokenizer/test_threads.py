import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
from transformers import AutoTokenizer

import structout
from structout.tokenizer import Tokenizer, load_tokenizer
from tests.support.tokenizers import SMOLLM, llama3, mistral, mixed_text, smollm

TEXTS = [mixed_text(seed, 30, extra=["<|im_end|>"]) for seed in range(60)]


@pytest.fixture(autouse=True)
def frequent_switches():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    yield
    sys.setswitchinterval(interval)


def work(tokenizer):
    encoded = list(map(tokenizer.encode, TEXTS))
    return encoded, list(map(tokenizer.decode, encoded)), list(map(tokenizer.encode_fragment, TEXTS))


def test_the_owner_of_a_transformers_object_changes_it_while_threads_use_ours():
    theirs = AutoTokenizer.from_pretrained(SMOLLM)
    expected = [theirs.encode(text, add_special_tokens=False) for text in TEXTS]
    done, changed = threading.Event(), threading.Event()

    def meddle():
        while not done.is_set():
            theirs("a b c d e f", truncation=True, max_length=3, split_special_tokens=True)
            changed.set()
            theirs("a", padding="max_length", max_length=200)

    with ThreadPoolExecutor(5) as pool:
        meddler = pool.submit(meddle)
        try:
            assert changed.wait(60)
            results = list(pool.map(lambda _: work(load_tokenizer(theirs))[0], range(8)))
        finally:
            done.set()
        meddler.result()  # "Already borrowed" would be raised here too
    assert results == [expected] * 8
    # The object itself is left in the state that gives others wrong ids.
    assert theirs.backend_tokenizer.encode(TEXTS[0], add_special_tokens=False).ids != expected[0]


def test_threads_compile_from_one_transformers_object():
    theirs = AutoTokenizer.from_pretrained(SMOLLM)

    def first_mask(number):
        theirs("a b c d e f", truncation=True, max_length=number + 1)
        return structout.compile(structout.Regex(f"{number}[a-z]+"), theirs).matcher().bitmask().tolist()

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(first_mask, range(8)))
    alone = [structout.compile(structout.Regex(f"{n}[a-z]+"), smollm()).matcher().bitmask().tolist() for n in range(8)]
    assert together == alone


def test_we_never_change_the_object():
    theirs = AutoTokenizer.from_pretrained(SMOLLM)
    theirs("a", truncation=True, max_length=3, padding="max_length")
    before = theirs.backend_tokenizer.to_str(), dict(vars(theirs))
    assert len(work(load_tokenizer(theirs))[0][0]) > 3
    assert (theirs.backend_tokenizer.to_str(), vars(theirs)) == before


@pytest.mark.parametrize("load", [smollm, llama3, mistral])
def test_threads_race_to_the_first_use(load):
    unused = Tokenizer(**load()._content())
    with ThreadPoolExecutor(6) as pool:
        assert list(pool.map(work, [unused] * 6)) == [work(load())] * 6
