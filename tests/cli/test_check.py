import json
import os
import signal
import subprocess
from argparse import Namespace

import pytest

from structout.backends import llguidance
from structout.cli.check import run
from tests.support.commands import COMMAND, PERSON, structout
from tests.support.tokenizers import SMOLLM

RECURSIVE = 'root ::= "(" root ")" | "x"'


def write(folder, name, text, encoding="utf-8"):
    (folder / name).write_bytes(text.encode(encoding))
    return folder / name


def test_a_schema_that_all_backends_take():
    status, out, err = structout("check", PERSON)
    heading, *rows = out.splitlines()
    assert (status, err, heading) == (0, "", f"{PERSON}: JsonSchema")
    assert [(row.split()[:2], row.split()[-1]) for row in rows] == [
        ([backend, "ok"], "ms") for backend in ("llguidance", "xgrammar", "outlines")
    ]


def test_each_engines_masks_are_compared_with_the_cores(capsys, monkeypatch):
    def check():
        status = run(Namespace(files=[str(PERSON)], backend="llguidance", tokenizer=None, json=True))
        return status, json.loads(capsys.readouterr().out)[0]["backends"]["llguidance"]

    def without_colons(cursor, row):
        fill(cursor, row)
        row[ord(":") // 32] &= ~(1 << ord(":") % 32)

    status, result = check()
    assert (status, result["difference"]) == (0, None)
    assert result["masks"] > 20
    fill = llguidance._Cursor.fill
    monkeypatch.setattr(llguidance._Cursor, "fill", without_colons)
    status, result = check()
    assert status == 1
    assert result["difference"].startswith("it refuses b':' after '{")


def test_one_backend_is_enough_unless_another_is_named(tmp_path):
    path = write(tmp_path, "nested é.gbnf", RECURSIVE)
    outcome = structout("check", path, "--json")
    (report,) = json.loads(outcome.out)
    assert (outcome.status, report["ok"], report["kind"], report["error"]) == (0, True, "Ebnf", None)
    assert {name: result["ok"] for name, result in report["backends"].items()} == {
        "llguidance": True,
        "xgrammar": True,
        "outlines": False,
    }
    assert structout("check", path, "--backend", "outlines").status == 1


def test_a_grammar_that_only_the_core_takes(tmp_path):
    outcome = structout("check", write(tmp_path, "tokens.lark", 'start: (<[65-70]> | "x")+'), "--json")
    (report,) = json.loads(outcome.out)
    assert (outcome.status, report["error"]) == (0, None)
    assert [name for name, result in report["backends"].items() if result["ok"]] == ["auto"]


def test_each_file_is_reported_whatever_becomes_of_the_others(tmp_path):
    wrong = write(tmp_path, "wrong.json", '{"properties": {"a": {"type": "strng"}}}')
    files = [wrong, tmp_path / "missing.json", write(tmp_path, "cut.json", '{\n"type":'), tmp_path, PERSON]
    outcome = structout("check", *files, "--json")
    reports = json.loads(outcome.out)
    assert (outcome.status, outcome.err) == (1, "")
    assert [(report["file"], report["ok"]) for report in reports] == [(str(file), file == PERSON) for file in files]
    assert reports[0]["error"]["pointer"] == "/properties/a/type"
    assert "line 2" in reports[2]["error"]["message"]
    lines = structout("check", *files).out.splitlines()
    assert [line.split(": ")[:2] for line in lines[:4]] == [[str(file), "refused"] for file in files[:4]]


def test_a_likely_typo_is_a_warning():
    status, out, err = structout("check", "-", stdin=b'{"type": "object", "requried": ["a"]}')
    (warning,) = [line for line in out.splitlines() if "warning" in line]
    assert (status, err) == (0, "")
    assert "requried" in warning


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_files_as_windows_saves_them(tmp_path, encoding):
    assert structout("check", write(tmp_path, "a.json", PERSON.read_text().replace("\n", "\r\n"), encoding)).status == 0


def test_with_a_tokenizer():
    assert structout("check", PERSON, "--tokenizer", SMOLLM, "--backend", "llguidance").status == 0
    assert "no file or folder" in structout("check", PERSON, "--tokenizer", "./missing").error()


def test_a_terminal_shows_markup_as_it_is():
    assert "[/bold]" in structout(
        "check", "-", stdin=b'{"properties": {"[/bold]": {"tpye": 1}}}', terminal=True
    ).out.replace("~1", "/")


def test_no_command():
    assert "COMMAND" in structout().error()


def test_a_closed_pipe_ends_the_command_in_silence():
    reader, writer = os.pipe()
    os.close(reader)
    command = [*COMMAND, "check", PERSON, "--backend", "llguidance"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, timeout=120)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_is_one_line():
    pipes = dict.fromkeys(("stdin", "stdout", "stderr"), subprocess.PIPE)
    command = [*COMMAND, "check", PERSON, "-", "--backend", "llguidance"]
    # A shell starts its background jobs with the signal ignored.
    with subprocess.Popen(command, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL), **pipes) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGINT)
        assert process.wait(120) == 130
        assert process.stderr.read() == b"structout: error: interrupted\n"


def test_the_engines_take_a_tag_with_free_text(tmp_path):
    structure = {"begin": "<f>", "schema": {"type": "boolean"}, "end": "</f>"}
    (path := tmp_path / "tag.json").write_text(
        json.dumps({"type": "structural_tag", "structures": [structure], "triggers": ["<f"]})
    )
    outcome = structout("check", path, "--tokenizer", SMOLLM, "--json")
    assert (outcome.status, "ranges of tokens" in outcome.out) == (0, False)
