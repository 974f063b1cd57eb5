"""`smoke` and `generate` on GGUF files."""

import json
import os
import re
import subprocess
import sys

import numpy as np
import pytest

from structout import smoke
from structout.models import sources as models
from tests.support.broken_gguf import edited
from tests.support.commands import PERSON, ROOT, structout, structout_process
from tests.support.gguf import either_runner, random_gguf, smollm_gguf, tiny_vocabulary, vocabulary_gguf, write_gguf  # noqa: F401
from tests.support.pretrained import auto_tokenizer
from tests.support.validation import why_invalid


def test_generate_on_a_real_model(either_runner):  # noqa: F811
    outcome = structout("generate", "--model", smollm_gguf(), "--schema", PERSON, "Describe Ada Lovelace.")
    assert outcome.status == 0
    assert why_invalid(json.loads(PERSON.read_text()), outcome.out) is None
    assert json.loads(outcome.out)["name"] == "Ada Lovelace"


def test_the_prompt_is_that_of_the_original_model():
    chat = [{"role": "user", "content": "Describe Ada Lovelace."}]
    expected = auto_tokenizer().apply_chat_template(chat, add_generation_prompt=True, return_dict=False)
    assert models.open_model(str(smollm_gguf()), None).encode("Describe Ada Lovelace.") == expected


def test_a_sentencepiece_prompt_has_one_bos(tmp_path):
    assert models.open_model(str(vocabulary_gguf("mistral")), None).encode("Hi") == [1, 15359]
    template = "{{ bos_token }}{{ messages[0].content }}"
    changed = tiny_vocabulary(bos_token_id=261, add_bos_token=True)
    path = write_gguf(tmp_path / "a.gguf", changed, more=lambda writer: writer.add_chat_template(template))
    assert models.open_model(str(path), None).encode("abc") == [261, 257]


def test_generate_needs_weights():
    outcome = structout("generate", "--model", vocabulary_gguf("mistral"), "--choice", "a", "Hi")
    assert "no weights" in outcome.error()


def test_the_table():
    status, out, err = structout("smoke", smollm_gguf(), "--no-generate")
    lines = out.splitlines()
    assert (status, err, lines[0]) == (0, "", f"{smollm_gguf()}: ok")
    assert lines[1].split()[:3] == ["tokenizer", "ok", "49,152"]
    assert lines[-1].split() == ["generation", "skipped", "--no-generate"]


def test_the_json_of_one_file_is_the_report_of_python():
    checks = [check._asdict() for check in smoke(smollm_gguf(), generate=False).checks]
    document = json.loads(structout("smoke", smollm_gguf(), "--no-generate", "--json").out)
    assert document == {"model": str(smollm_gguf()), "ok": True, "checks": checks}
    assert checks[0].keys() == {"name", "status", "detail"}


def test_a_folder_has_a_row_for_each_model(tmp_path):
    sound = random_gguf(tmp_path / "sound.gguf", 0.02)
    (tmp_path / "split").mkdir()
    edited(sound, tmp_path / "split" / "m.gguf", split_max_tensors=4)
    doubtful = edited(sound, tmp_path / "doubtful.gguf", {"llama.rope.freq_base": None})
    (tmp_path / "mmproj-f16.gguf").touch()
    status, out, _ = structout("smoke", tmp_path, "--no-generate")
    rows = [(os.path.relpath(line.split()[0], tmp_path), line.split()[1]) for line in out.splitlines()]
    assert rows == [("doubtful.gguf", "warning"), ("sound.gguf", "ok"), ("split/m-00001-of-00003.gguf", "ok")]
    assert status == 0 and "freq_base is missing" in out
    files = doubtful, *(tmp_path / "split").iterdir()
    status, out, _ = structout("smoke", *files, "--no-generate", "--strict", "--json")
    assert (status, [report["ok"] for report in json.loads(out)]) == (1, [False, True])


def test_the_json_of_a_folder_is_a_list_even_of_one(tmp_path):
    path = random_gguf(tmp_path / "only.gguf", 0.02)
    reports = json.loads(structout("smoke", tmp_path, "--no-generate", "--json").out)
    assert [report["model"] for report in reports] == [str(path)]


def test_files_that_cannot_be_read_fail(tmp_path):
    (tmp_path / "cut.gguf").write_bytes(vocabulary_gguf("smollm").read_bytes()[:5000])
    (tmp_path / "empty").mkdir()
    causes = {"cut.gguf": "truncated", "no.gguf": "no file", "empty": "no GGUF model", PERSON: "not a GGUF file"}
    status, out, _ = structout("smoke", *(tmp_path / name for name in causes), "--json")
    assert status == 1
    for report, cause in zip(json.loads(out), causes.values(), strict=True):
        ((_, verdict, detail),) = map(dict.values, report["checks"])
        assert (report["ok"], verdict, cause in detail) == (False, "failed", True)


def test_the_example_fails_a_release_and_says_why(tmp_path):
    edited(random_gguf(tmp_path / "source.bin", 0.02), tmp_path / "model.gguf", {"llama.block_count": 2})
    command = [sys.executable, "-m", "pytest", "-p", "no:cacheprovider", "examples/test_release.py"]
    environment = os.environ | {"GGUF_FOLDER": str(tmp_path)}
    done = subprocess.run(command, cwd=ROOT, env=environment, capture_output=True, text=True)
    assert done.returncode == 1 and "block_count is 2" in done.stdout


def hollow_gguf(path, has_shape=True):
    def one_tensor(writer):
        if has_shape:
            writer.add_block_count(1)
            writer.add_embedding_length(32)
            writer.add_feed_forward_length(32)
            writer.add_head_count(2)
        writer.add_tensor("token_embd.weight", np.zeros((262, 32), np.float32))

    return write_gguf(path, tiny_vocabulary(), more=one_tensor)


@pytest.mark.parametrize(("has_shape", "cause"), [(True, "cannot load"), (False, "llama.(block_count|context_length)")])
def test_generate_names_weights_that_do_not_load(tmp_path, either_runner, has_shape, cause):  # noqa: F811
    path = hollow_gguf(tmp_path / "hollow.gguf", has_shape)
    outcome = structout("generate", "--model", path, "--choice", "a", "abc")
    assert outcome.status == 1 and re.search(cause, outcome.err)


def test_weights_that_transformers_or_llama_cpp_refuses_are_one_line(tmp_path):
    """In a process of its own, where progress bars and finalizers reach standard error."""
    outcome = structout_process("generate", "--model", hollow_gguf(tmp_path / "hollow.gguf"), "--choice", "a", "abc")
    assert "cannot load" in outcome.error()
