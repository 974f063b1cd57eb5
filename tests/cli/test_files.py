"""`structout generate --input ROWS --output ANSWERS`."""

import json
from types import SimpleNamespace

import numpy as np
import pytest

from structout.cli.answer_file import AnswerFile
from structout.cli.rows import read_rows
from structout.cli.templates import Template
from structout.cli.terminal import CommandError
from structout.tokenizer import byte_tokenizer
from tests.support.commands import structout

CSV = 'id,text\n1,"Köln, {id}"\n2,same\n2,same\n4,"two\nlines; ""quoted"""\n5,\n'
TEXTS = ["Köln, {id}", "same", "same", 'two\nlines; "quoted"', ""]
ROWS = [{"id": number, "text": text} for number, text in zip("12245", TEXTS, strict=True)]


class Parrot:
    """A model that repeats its prompt. It is its own runner."""

    tokenizer, is_chat = byte_tokenizer(), False
    context_length, max_rows, tokens_per_pass = 2000, 8, 0

    def __init__(self):
        self.loads, self.batches, self.interrupts_at = 0, [], None

    def encode(self, prompt):
        return list(prompt.encode())

    def runner(self):
        self.loads += 1
        return self

    def start(self, prompts, max_tokens):
        if len(self.batches) == self.interrupts_at:
            raise KeyboardInterrupt
        self.batches.append(prompts)

    def forward(self, reads):
        logits = np.zeros((len(reads), 1, self.tokenizer.vocab_size), np.float32)
        for scores, (row, read) in zip(logits, reads.items(), strict=True):
            said = [*self.batches[-1][row], *self.tokenizer.stop_tokens]
            scores[0, said[min(len(read.answer), len(said) - 1)]] = 20
        return list(logits)


@pytest.fixture
def job(tmp_path, monkeypatch):
    model, source, target = Parrot(), tmp_path / "rows", tmp_path / "answers.jsonl"
    monkeypatch.setattr("structout.cli.generate.open_model", lambda *_: model)
    source.write_text(CSV, encoding="utf-8")

    def run(*options, prompt="<{text}>", spec=("--regex", "(?s)<.*>")):
        return structout("generate", "--model", "m", *spec, "--input", source, "--output", target, *options, prompt)

    def lines():
        return [json.loads(line) for line in target.read_text(encoding="utf-8").splitlines()]

    return SimpleNamespace(model=model, source=source, target=target, run=run, lines=lines)


def test_each_row_gets_its_own_answer_in_order(job):
    assert job.run("--batch-size", 2) == (0, "", "")
    assert job.lines() == [{"input": row, "answer": f"<{row['text']}>"} for row in ROWS]
    assert (job.model.loads, [len(batch) for batch in job.model.batches]) == (1, [2, 2, 1])
    assert job.run() == (0, "", "")
    assert (job.model.loads, len(job.lines())) == (1, 5)


def test_the_answer_to_a_schema_is_a_value(job, tmp_path):
    (schema := tmp_path / "schema.json").write_text('{"type": "object"}')
    assert job.run(prompt='{"a": {"id": {id}}}', spec=("--schema", schema)).status == 0
    assert [line["answer"] for line in job.lines()] == [{"a": {"id": int(row["id"])}} for row in ROWS]


def test_after_an_interruption_only_the_rest_is_asked(job):
    job.model.interrupts_at = 1
    assert job.run("--batch-size", 2).status == 130
    assert len(job.lines()) == 2
    job.model.interrupts_at = None
    assert job.run().status == 0
    assert [line["input"] for line in job.lines()] == ROWS
    assert [len(batch) for batch in job.model.batches] == [2, 3]


def test_a_file_that_breaks_off_at_any_byte_is_finished(job):
    job.run()
    whole, results = job.target.read_bytes(), [{"answer": line["answer"]} for line in job.lines()]
    for size in range(len(whole) + 1):
        job.target.write_bytes(whole[:size])
        with job.target.open("a+b") as file:
            answers = AnswerFile(file, ROWS)
            assert answers.done == whole[: size + 1].count(b"\n")
            answers.append(results[answers.done :])
        assert job.target.read_bytes() == whole


def test_a_seed_gives_each_row_its_own_sample_in_any_batches(job):
    def answers(size):
        job.target.unlink(missing_ok=True)
        job.run("--temperature", 1, "--seed", 1, "--batch-size", size, spec=("--regex", "[A-Z]{9}"))
        return [line["answer"] for line in job.lines()]

    assert answers(1) == answers(3)
    assert len(set(answers(2))) == 5


def test_the_first_release_of_the_format_is_still_read(job):
    stored = (
        '{"input": {"id": "1", "text": "Köln, {id}"}, "answer": {"city": "Köln"}}\n'
        '{"input": {"id": "2", "text": "same"}, "error": "the prompt is too long"}\n'
        '{"input": {"id": "2", "text": "same"}, "answer": "sa", "cut": "the answer is incomplete"}\n'
    )
    job.target.write_bytes(stored.encode())
    assert "1 of 5 rows have an error, first at line 2" in job.run().error()
    assert job.target.read_text(encoding="utf-8") == stored + (
        '{"input": {"id": "4", "text": "two\\nlines; \\"quoted\\""}, "answer": "<two\\nlines; \\"quoted\\">"}\n'
        '{"input": {"id": "5", "text": ""}, "answer": "<>"}\n'
    )


def test_a_row_that_fails_harms_no_other(job):
    rows = [{"text": "long" * 999}, {"other": 1}, {"text": [1.5, "\u2028"]}, {"text": "\ud800"}, {"text": None}]
    job.source.write_text("\n\n".join(map(json.dumps, rows)))
    assert "3 of 5 rows" in job.run().error()
    lines = job.lines()
    assert [line["input"] for line in lines] == rows
    assert [line.get("answer") for line in lines] == [None, None, '<[1.5, "\u2028"]>', None, "<>"]
    assert "too long" in lines[0]["error"] and lines[1]["error"] == "the row has no column 'text'"


@pytest.mark.parametrize(("options", "keys"), [((), ["error"]), (("--allow-cut",), ["answer", "cut"])])
def test_a_cut_answer_is_marked(job, options, keys):
    job.run("--max-tokens", 9, *options)
    cut, whole, *_ = job.lines()
    assert (list(cut)[1:], list(whole)[1:]) == (keys, ["answer"])
    assert "within 9 tokens" in cut[keys[-1]]


@pytest.mark.parametrize(
    "content",
    [
        "my notes",
        '{"input": 1}',
        '{"input": {"id": "1", "text": "other"}, "answer": 1}\n{"inp',
        '{"input": {"id": "1", "te\n',
        "".join(json.dumps({"input": row, "answer": 1}) + "\n" for row in [*ROWS, ROWS[0]]),
    ],
)
def test_another_file_is_refused_and_left_alone(job, content):
    job.target.write_text(content)
    assert "is not the output of this input" in job.run().error()
    assert (job.target.read_text(), job.model.loads) == (content, 0)


def test_mistakes_are_found_before_the_model_loads(job):
    assert "no column 'txet'; it has 'id', 'text'" in job.run(prompt="{txet}").error()
    assert "names no column" in job.run(prompt="Hi").error()
    assert "go together" in structout("generate", "--model", "m", "--regex", "a", "--input", "x", "{a}").error()
    assert not job.target.exists()
    with job.target.open("a+b") as file:
        AnswerFile(file, ROWS)
        assert "another run" in job.run().error()
    job.target.unlink()
    job.target.hardlink_to(job.source)
    assert "same file" in job.run().error()
    assert job.model.loads == 0


@pytest.mark.parametrize(
    ("template", "filled"),
    [
        ("{a} {b c}", "{b c} \\1"),
        ('As {"k": {"l": 1}} or { } or {}: {b c}', 'As {"k": {"l": 1}} or { } or {}: \\1'),
        ('{{a}} {{{b c}}} {{"k": 1}}', '{a} {\\1} {"k": 1}'),
    ],
)
def test_braces(template, filled):
    assert Template(template).fill({"a": "{b c}", "b c": "\\1"}) == filled


SEMICOLONS = 'id;text\n1;Köln, {id}\n2;same\n;\n2;same\n\n4;"two\nlines; ""quoted"""\n5\n;\n'


@pytest.mark.parametrize(
    "data",
    [
        SEMICOLONS.replace("\n", "\r\n").encode("utf-8-sig"),
        SEMICOLONS.replace(";", "\t").replace("\t ", "; ").encode("utf-16"),
        f"sep=;\nMy survey, 2024\n\n{SEMICOLONS}".encode(),
        CSV.replace(",", ", ").replace(",  ", ", ").encode(),
        CSV.replace("id,text", " id ,text,,").encode(),
        f"```csv\n{CSV}```\n".encode(),
    ],
)
def test_a_file_as_a_spreadsheet_saves_it(job, data):
    job.source.write_bytes(data)
    assert read_rows(job.source, ["text"]) == ROWS


def test_one_column_keeps_its_commas_and_long_cells(job):
    job.source.write_text(f'text\na, b\n"c; d"\n{"e" * 200_000}\n')
    assert read_rows(job.source, ["text"]) == [{"text": text} for text in ("a, b", "c; d", "e" * 200_000)]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b'id,text\n1,"a\nb"\n2,c, d\n', "line 4 has 3 cells, and the header 2"),
        (b'id,text\n1,"a\n2,b\n', "line 2 has a stray quote"),
        (b"text,text\n1,2\n", "2 columns are named 'text'"),
        (b"id,text\n1,K\xf6ln\n", "line 2 is not valid UTF-8"),
        (b'{"text": 1}\n{"text"\n', "line 2 is not JSON"),
        (b'{"text": 1}\n[1]\n', "line 2 is not a JSON object"),
        (b"", "no column 'text'"),
    ],
)
def test_a_file_that_is_unclear_is_refused(job, data, message):
    job.source.write_bytes(data)
    with pytest.raises(CommandError, match=message):
        read_rows(job.source, ["text"])
