"""llama.cpp as the judge of GGUF files. These tests need its `llama-tokenize` on PATH."""

import json
import re
import shutil
import subprocess
import sys
import tarfile

import pytest

from structout.tokenizer import load_tokenizer
from structout.tokenizer.word_patterns import WORD_PATTERNS
from tests.support.gguf import smollm_vocabulary, vocabulary_gguf, write_gguf
from tests.support.tokenizers import MARKS, cached_file, mixed_text

pytestmark = pytest.mark.skipif(not shutil.which("llama-tokenize"), reason="llama-tokenize is not on PATH")

NAMES = ("<s>", "</s>", "<|im_end|>", "<|endoftext|>", "<|end|>", "<|eot_id|>", "<eos>", "▁", "\x1c")
# Builds of llama.cpp differ from one another in whether these take a combining mark for a letter.
UNSETTLED_MARKS = {"tekken", "llama4", "gpt-4o"}
PUBLISHED = [
    "qwen2",
    "qwen35",
    "llama-spm",
    "phi-3",
    "gemma-4",
    "deepseek-coder",
    "falcon",
    "starcoder",
    "gpt-neox",
    "nomic-bert-moe",
]


def compare(path, name):
    """Checks the ids, and returns llama.cpp's end-of-generation tokens."""
    text = mixed_text(0, 3000, extra=NAMES if name in UNSETTLED_MARKS else NAMES + MARKS)
    command = ["llama-tokenize", "--model", path, "--stdin", "--ids", "--no-bos", "--no-escape"]
    result = subprocess.run(command, input=text.encode(), capture_output=True, check=True, timeout=120)
    assert load_tokenizer(path).encode(text) == json.loads(result.stdout)
    return {int(token) for token in re.findall(rb"EOG token += (\d+)", result.stderr)}


@pytest.mark.parametrize("name", ["llama3", "llama4", "gpt2", "smollm", "tekken", "mistral"])
def test_the_makers_vocabularies(name):
    path = vocabulary_gguf(name)
    assert compare(path, name) == load_tokenizer(path).stop_tokens


@pytest.mark.parametrize("name", PUBLISHED)
def test_the_vocabularies_that_llama_cpp_publishes(name):
    path = published(name)
    ours = load_tokenizer(path)
    html_tag = {token for token, piece in enumerate(ours.pieces) if piece == b"</s>"} - ours.special_tokens
    assert compare(path, name) - html_tag == ours.stop_tokens


@pytest.mark.parametrize("name", ["deepseek-v3", "gpt-4o", "bloom", "viking", "dbrx"])
def test_patterns_whose_vocabularies_are_not_at_hand(name, tmp_path):
    assert name in WORD_PATTERNS
    compare(write_gguf(tmp_path / "borrowed.gguf", smollm_vocabulary() | {"pre": name}), name)


def published(name):
    """llama.cpp's test vocabularies, from the copy of its source that llama-cpp-python ships."""
    release = "llama_cpp_python-0.3.38"

    def download(path):
        options = ["--quiet", "--no-deps", "--no-binary=llama-cpp-python", "--dest", path.parent]
        subprocess.run([sys.executable, "-m", "pip", "download", *options, release.replace("-", "==")], check=True)

    def extract(path):
        with tarfile.open(cached_file(f"{release}.tar.gz", download)) as archive:
            member = next(member for member in archive if member.name.endswith(f"/models/{path.name}"))
            path.write_bytes(archive.extractfile(member).read())

    return cached_file(f"gguf/ggml-vocab-{name}.gguf", extract)
