import json
import runpy

import pytest
import transformers

from tests.support.commands import ROOT
from tests.support.gguf import smollm_gguf
from tests.support.pretrained import smollm_model


@pytest.fixture
def run(monkeypatch, capsys):
    def run(name, *arguments):
        monkeypatch.setattr("sys.argv", [name, *arguments])
        runpy.run_path(str(ROOT / "examples" / name), run_name="__main__")
        return capsys.readouterr().out

    model = smollm_model()
    monkeypatch.setattr(transformers.AutoModelForCausalLM, "from_pretrained", lambda *_, **__: model)
    return run


def test_pydantic_instance(run):
    assert run("pydantic_instance.py") == "City(name='Tokyo', country='Japan', continent='Asia')\n"


def test_agent(run):
    call, answer = run("agent.py").split("\n", 1)
    assert call == "temperature {'city': 'Rome'}" and "17 degrees" in answer


def test_batch_of_choices(run):
    assert run("batch_of_choices.py") == "France: Paris\nJapan: Tokyo\n"


def test_gguf_chat(run):
    pytest.importorskip("llama_cpp", reason="needs the llama-cpp extra")
    assert json.loads(run("gguf_chat.py", str(smollm_gguf())))["name"] == "Ada Lovelace"


def test_sql(run):
    assert run("sql.py") == "SELECT name FROM cities WHERE population > 2500000;\n[('Tokyo',), ('Osaka',)]\n"
