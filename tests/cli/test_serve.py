"""`structout serve` up to where vLLM takes over. tests/servers has it with vLLM's own command."""

import json
from importlib.util import find_spec

import pytest

from structout.hosts.vllm.hooks import COMMAND_HOOKS
from tests.support.commands import ROOT, structout, structout_process


def fake_vllm(folder, version, hooks):
    """A package with those hooks, whose command prints its arguments."""
    sources = {"vllm.entrypoints.cli.main": "import json, sys\ndef main(): print(json.dumps(sys.argv))\n"}
    for owner, members in hooks.items():
        module, _, kind = owner.partition(":")
        sources[module] = sources.get(module, "") + (kind and f"class {kind}: pass\n")
        for member in members.split():
            name, _, parameters = member.removesuffix(")").partition("(")
            sources[module] += f"{kind and kind + '.'}{name.partition('|')[0]} = lambda {parameters}: None\n"
    for module, source in sources.items():
        (package := folder.joinpath(*module.split("."))).mkdir(parents=True, exist_ok=True)
        (package / "__init__.py").write_text(source)
    (folder / "vllm" / "__init__.py").touch()
    (info := folder / f"vllm-{version}.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: vllm\nVersion: {version}\n")
    return {"PYTHONPATH": f"{folder}:{ROOT}"}


@pytest.mark.parametrize(("version", "warns"), [("0.35.1", False), ("0.40", True)])
def test_vllm_gets_the_flags_and_another_version_is_named(tmp_path, version, warns):
    given = ["my model", "-cc", '{"a": "$b"}', "--help=all", "--port=1"]
    status, out, err = structout_process("serve", *given, **fake_vllm(tmp_path, version, COMMAND_HOOKS))
    assert (status, json.loads(out)) == (0, ["vllm", "serve", *given])
    assert (f"warning: vLLM {version} has the hooks" in err) == warns


@pytest.mark.parametrize(("member", "cause"), [("", "is missing"), ("accept_tokens(self,id)", "takes (self, id), not")])
def test_a_version_whose_hooks_differ(tmp_path, member, cause):
    ours = "accept_tokens(self,request,new_token_ids)"
    hooks = {owner: members.replace(ours, member) for owner, members in COMMAND_HOOKS.items()}
    line = structout_process("serve", "m", **fake_vllm(tmp_path, "0.40", hooks)).error()
    assert "vLLM 0.40 does not have the hooks" in line
    assert f"StructuredOutputManager.accept_tokens {cause}" in line


@pytest.mark.skipif(find_spec("vllm") is not None, reason="vLLM is installed")
def test_without_vllm():
    assert "vLLM is not installed" in structout("serve", "m", "--port", "1").error()


def test_help_and_a_missing_model():
    assert "MODEL [vLLM's flags]" in structout("serve", "--help").out
    assert "MODEL" in structout("serve").error()
