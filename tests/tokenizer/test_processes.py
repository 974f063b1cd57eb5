import gc
import multiprocessing
import pickle
import subprocess
import sys
import threading
import weakref

import pytest

from structout.tokenizer import Tokenizer, byte_tokenizer, load_tokenizer
from structout.tokenizer.encoder import FewestTokens
from tests.support.gguf import vocabulary_gguf
from tests.support.tokenizers import SMOLLM, llama3, mistral, mixed_text, smollm

pytestmark = pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
TEXT = mixed_text(0, 40)


@pytest.mark.parametrize("method", ["spawn", "fork", "forkserver"])
def test_tokenizers_work_in_daemon_children(method, capfd):
    tokenizers = [smollm(), llama3(), mistral(), byte_tokenizer(), load_tokenizer(vocabulary_gguf("smollm"))]
    expected = [tokenizer.encode(TEXT) for tokenizer in tokenizers]
    with multiprocessing.get_context(method).Pool(1) as pool:
        for tokenizer, ids in zip(tokenizers, expected, strict=True):
            assert pool.apply_async(tokenizer.encode, [TEXT]).get(120) == ids
            assert pool.apply_async(tokenizer.decode, [ids]).get(120) == tokenizer.decode(ids)
            assert pool.apply_async(load_tokenizer, [tokenizer]).get(120) is tokenizer
        assert pool.apply_async(load_tokenizer, [SMOLLM]).get(120) is smollm()
    assert capfd.readouterr().err == ""


def test_a_servers_cached_tokenizer_does_not_pickle_but_ours_from_it_does():
    from transformers import AutoTokenizer

    theirs = AutoTokenizer.from_pretrained(SMOLLM)
    vocab = theirs.get_vocab()

    class Cached(type(theirs)):
        def get_vocab(self):
            return vocab

    theirs.__class__ = Cached
    with pytest.raises((AttributeError, pickle.PicklingError), match="local object"):
        pickle.dumps(theirs)
    program = (
        "import pickle, sys; print(pickle.load(sys.stdin.buffer).encode('Hi there'), 'transformers' in sys.modules)"
    )
    child = subprocess.run(
        [sys.executable, "-c", program], input=pickle.dumps(load_tokenizer(theirs)), capture_output=True
    )
    assert child.stdout.decode().strip() == f"{theirs.encode('Hi there')} False"


def test_pickles_are_small_whatever_has_been_built():
    llama3().encode(TEXT)
    assert len(pickle.dumps(llama3())) < 1_400_000
    assert len(pickle.dumps(load_tokenizer(vocabulary_gguf("llama3")))) < 3_000_000


def test_unpickling_twice_gives_one_object_even_if_the_first_was_dropped():
    data = pickle.dumps(Tokenizer([b"seen", b"nowhere", b"else"]))
    gc.collect()
    first = weakref.ref(pickle.loads(data))
    gc.collect()
    assert pickle.loads(data) is first()


def test_a_detokenizer_moves_in_mid_character():
    stream = byte_tokenizer().detokenizer()
    stream.step(0xC3)
    assert pickle.loads(pickle.dumps(stream)).step(0xA9) == stream.step(0xA9) == "é"


def test_a_fork_while_another_thread_builds_an_encoder():
    building, forked = threading.Event(), threading.Event()

    class Slow(FewestTokens):
        def build(self, pieces, special):
            if not building.is_set():
                building.set()
                forked.wait(120)
            return super().build(pieces, special)

    tokenizer = Tokenizer([b"a"], recipe=Slow())
    builder = threading.Thread(target=tokenizer.encode, args=["a"])
    builder.start()
    assert building.wait(60)
    child = multiprocessing.get_context("fork").Process(target=tokenizer.encode, args=["a"], daemon=True)
    child.start()
    forked.set()
    builder.join()
    child.join(60)
    assert child.exitcode == 0


KILLED_CHILD = """
import multiprocessing, sys, time

def serve(path, with_tqdm, ready):
    import structout
    if with_tqdm:
        from tqdm import tqdm
        tqdm(disable=True)
    tokenizer = structout.load_tokenizer(path)
    matcher = structout.compile(structout.Regex("Hello [a-z]+"), tokenizer).matcher()
    matcher.bitmask()
    ids = tokenizer.encode("Hello world")
    ready.send((ids, matcher.accept(ids)))
    time.sleep(600)

if __name__ == "__main__":
    context = multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=serve, args=(sys.argv[1], sys.argv[2] == "True", theirs), daemon=True)
    child.start()
    theirs.close()
    print(ours.recv())
    child.kill()
    child.join()
"""


@pytest.mark.parametrize("with_tqdm", [False, True])
def test_a_killed_child_that_loaded_a_gguf_without_merges_leaks_no_semaphore(with_tqdm, tmp_path):
    """One progress bar, even a disabled one, is all it takes: that case shows that this test can see a leak."""
    (tmp_path / "server.py").write_text(KILLED_CHILD)
    command = [sys.executable, tmp_path / "server.py", vocabulary_gguf("mistral"), str(with_tqdm)]
    result = subprocess.run(command, capture_output=True, text=True, check=True, timeout=120)
    assert result.stdout == "([22557, 1526], True)\n"
    assert "leaked semaphore" in result.stderr if with_tqdm else result.stderr == ""
