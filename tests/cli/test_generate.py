import json
import re
import shutil
import socket

import numpy as np
import pytest
from transformers.utils import logging

from structout.hosts import generate
from structout.hosts.transformers.runner import TransformersRunner
from structout.models.sources import open_model
from tests.support.commands import PERSON, structout, structout_process
from tests.support.gguf import smollm_gguf
from tests.support.pretrained import auto_tokenizer, counting_passes, smollm_model, tiny_llama, tiny_t5
from tests.support.tokenizers import SMOLLM, T5, smollm
from tests.support.validation import why_invalid

ADA = ("--model", SMOLLM, "--schema", PERSON, "Describe Ada Lovelace.")


@pytest.fixture(scope="module")
def tiny(tmp_path_factory):
    """The folder of a model with random weights. `generate` hides the loading bar only if it imports the hub itself."""
    logging.disable_progress_bar()
    folder = tmp_path_factory.mktemp("tiny model")
    tiny_llama().save_pretrained(folder)
    auto_tokenizer().save_pretrained(folder)
    return folder


def check_ada(outcome):
    assert (outcome.status, outcome.err) == (0, "")
    assert why_invalid(json.loads(PERSON.read_text()), outcome.out) is None
    answer = json.loads(outcome.out)
    assert (answer["name"], answer["field"]) == ("Ada Lovelace", "mathematics")


@pytest.mark.parametrize("backend", ["llguidance", "xgrammar", "outlines"])
def test_the_main_job(backend, monkeypatch):
    runner = TransformersRunner(smollm_model())
    monkeypatch.setattr("structout.models.sources.load_pretrained", lambda source, **options: runner)
    check_ada(structout("generate", "--backend", backend, *ADA))


def test_regex_and_choice(tiny):
    assert re.fullmatch(r"é\d{3}\n", structout("generate", "--model", tiny, "--regex", r"é\d{3}", "Hi").out)
    assert structout("generate", "--model", tiny, "--choice", "a b", "--choice", "c", "Hi").out in ("a b\n", "c\n")


def test_the_schema_or_the_prompt_from_standard_input(tiny):
    schema = structout(
        "generate", "--model", tiny, "--schema", "-", "--compact", "Hi", stdin="const: [é]".encode("utf-16")
    )
    assert (schema.status, json.loads(schema.out), schema.err) == (0, ["é"], "")
    options = ("generate", "--model", tiny, "--regex", "[a-z]{20}")
    assert structout(*options, "-", stdin=b"Hi\n") == structout(*options, "Hi") != structout(*options, "No")


def test_a_seed_repeats_a_sample(tiny):
    options = ("generate", "--model", tiny, "--regex", r"\d{20}", "--temperature", 1, "Hi", "--seed")
    assert structout(*options, 1) == structout(*options, 1) != structout(*options, 2)


def test_an_answer_that_the_budget_cut_is_an_error(tiny):
    options = ("generate", "--model", tiny, "--schema", PERSON, "--max-tokens", 30, "Hi")
    assert "kept within 30 tokens" in structout(*options).error()
    outcome = structout(*options, "--allow-cut")
    assert outcome.status == 0
    assert why_invalid(json.loads(PERSON.read_text()), outcome.out) is None
    assert outcome.err.startswith("structout: warning: the answer is incomplete")


def test_the_schema_is_shown(tiny, monkeypatch):
    monkeypatch.setattr("structout.models.sources.load_pretrained", lambda *_, **__: TransformersRunner(tiny_llama()))

    def passes(*options):
        with counting_passes(tiny_llama()) as passes:
            schema = b"const: a good many words that the grammar forces"
            structout("generate", "--model", tiny, "--schema", "-", "--compact", "Hi", *options, stdin=schema)
        return [smollm().decode(rows[0]) for rows in passes]

    assert "many words" in passes("--no-drafts")[0] and "many words" not in passes("--no-drafts", "--no-show-schema")[0]


def wanting(monkeypatch, text):
    script = [*smollm().encode(text), 2]

    def forward(_, reads):
        ((answer, keep),) = reads.values()
        return [
            50 * np.float32(np.arange(49152) == np.c_[(script + [2] * 30)[len(answer) + 1 - keep : len(answer) + 1]])
        ]

    monkeypatch.setattr(TransformersRunner, "forward", forward)


@pytest.mark.parametrize("temperature", [0, 1])
@pytest.mark.parametrize(("max_tokens", "answer"), [(4, "125"), (7, "125000"), (8, "1250000"), (9, "1250000")])
def test_the_warning_comes_only_if_the_budget_overrode_the_model(tiny, monkeypatch, max_tokens, answer, temperature):
    wanting(monkeypatch, "1250000")
    options = ("--allow-cut", "--regex", r"\d+", "--max-tokens", max_tokens, "--temperature", temperature)
    status, out, err = structout("generate", "--model", tiny, *options, "Hi")
    assert (status, out, "--max-tokens" in err) == (0, f"{answer}\n", answer != "1250000")


def test_logits_that_are_no_numbers_are_an_error(tiny, monkeypatch):
    monkeypatch.setattr(TransformersRunner, "forward", lambda *_: [np.full((30, 49152), np.nan, np.float32)])
    assert "NaN" in structout("generate", "--model", tiny, "--regex", r"\d", "Hi").error()


def test_the_default_budget_makes_room_for_a_long_shortest_answer(tiny):
    assert structout("generate", "--model", tiny, "--regex", "1{600}", "Hi") == (0, "1" * 600 + "\n", "")


def test_a_recursive_grammar_is_finished_in_time(tiny):
    options = ("generate", "--model", tiny, "--schema", "-", "--max-tokens", 6, "--allow-cut", "Hi")
    assert structout(*options, stdin=b'root ::= "1" root "2" | "333"').out in ("333\n", "13332\n")


def test_a_terminal_gets_no_control_characters(tiny):
    options = ("generate", "--model", tiny, "--choice", "\x1b[2J", "Hi")
    assert structout(*options).out == "\x1b[2J\n"
    assert structout(*options, terminal=True).out == "\\x1b[2J\n"


def test_weights_without_a_tokenizer(tiny, tmp_path):
    for name in "config.json", "model.safetensors":
        shutil.copy(tiny / name, tmp_path)
    options = ("generate", "--model", tmp_path, "--choice", "yes", "Hi")
    assert "has no tokenizer" in structout(*options).error()
    assert structout(*options, "--tokenizer", tiny) == (0, "yes\n", "")
    assert "49,152 logits" in structout(*options, "--tokenizer", T5).error()


def test_a_tokenizer_that_is_given_as_a_file_brings_its_chat_template(tiny):
    expected = open_model(str(tiny), None).encode("Hi")
    assert smollm().decode(expected).endswith("<|im_start|>assistant\n")
    for source in tiny / "tokenizer.json", f"{SMOLLM}/tokenizer.json", smollm_gguf():
        assert open_model(str(tiny), str(source)).encode("Hi") == expected


def test_an_encoder_decoder_model_answers_as_it_does_in_transformers(tiny, tmp_path):
    tiny_t5().save_pretrained(tmp_path)
    expected = generate(tiny_t5(), auto_tokenizer(T5), "Hi", re.compile("[a-z]{20}"))
    outcome = structout("generate", "--model", tmp_path, "--tokenizer", T5, "--regex", "[a-z]{20}", "Hi")
    assert outcome == (0, f"{expected}\n", "")


def test_a_damaged_model(tiny, tmp_path):
    shutil.copytree(tiny, tmp_path, dirs_exist_ok=True)
    options = ("generate", "--model", tmp_path, "--choice", "yes", "Hi")
    config = json.loads((tiny / "config.json").read_text())
    (tmp_path / "config.json").write_text(json.dumps(config | {"num_hidden_layers": 2}))
    assert "lacks 9 weights" in structout(*options).error()
    (tmp_path / "model.safetensors").write_bytes(b"cut short")
    assert "cannot load" in structout(*options).error()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["--schema", "missing.json", "Hi"], "cannot read missing.json"),
        (["--schema", __file__, "Hi"], "test_generate.py: "),
        (["--schema", '{"type": "string"}', "Hi"], "not the name of a file"),
        (["--schema", "-", "-"], "cannot both"),
        (["--regex", "(", "Hi"], "regex"),
        (["--regex", "a", "--compact", "Hi"], "only with a JSON Schema"),
        (["--regex", "a", "--choice", "a", "Hi"], "not allowed with"),
        (["--regex", "a", "--temperature", "nan", "Hi"], "'nan' is not a number, 0 or more"),
        (["--regex", "a", "--max-tokens", "0", "Hi"], "not a whole number, 1 or more"),
        (["--regex", "a", "\udcff"], "not valid UTF-8"),
        (["--regex", "a", "a " * 1100], "too long for the model's context"),
        (["--schema", PERSON, "--max-tokens", "3", "Hi"], "the shortest answer takes"),
        (["--regex", "a", "--model", "./no/such/folder", "Hi"], "no file or folder"),
        (["--regex", "a", "--model", "missing.gguf", "Hi"], "no file or folder"),
    ],
)
def test_a_mistake_is_one_line(tiny, arguments, cause):
    assert cause in structout("generate", "--model", tiny, *arguments).error()


@pytest.fixture
def no_network():
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        yield {"HF_ENDPOINT": f"http://127.0.0.1:{deaf.getsockname()[1]}", "NO_PROXY": "127.0.0.1"}


def test_no_network_and_no_cached_model(no_network, tmp_path):
    outcome = structout_process("generate", *ADA, HF_HUB_CACHE=str(tmp_path), **no_network)
    assert "cannot be had from the hub or its cache" in outcome.error()


def test_the_main_job_runs_from_the_cache_without_retrying_the_hub(no_network):
    smollm_model(), auto_tokenizer()
    check_ada(structout_process("generate", *ADA, HF_HUB_VERBOSITY="warning", **no_network))
