"""`structout serve` up to where vLLM takes over. tests/servers/test_live.py starts a real one."""

import json
import shlex
from importlib.util import find_spec

import pytest

from structout.cli.serve import with_structout
from structout.hosts.vllm.hooks import ENGINE_HOOKS, FRONT_END_HOOKS, MIDDLEWARE, SCHEDULER
from tests.support.commands import ROOT, structout, structout_process

OURS = ["--scheduler-cls", SCHEDULER, "--middleware", MIDDLEWARE, "--additional-config"]
ON = {"closed": True, "budget": True}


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


def test_the_logged_line_is_the_one_that_runs(tmp_path):
    given = ["my model", "-cc", '{"a": "$b"}', "--help=all", "--port=1"]
    status, out, err = structout_process(
        "serve", *given, **fake_vllm(tmp_path, "0.35.1", ENGINE_HOOKS | FRONT_END_HOOKS)
    )
    assert (status, json.loads(out)) == (0, ["vllm", "serve", *given, *OURS, json.dumps({"structout": ON})])
    assert shlex.split(err.removeprefix("structout: running: ")) == json.loads(out)


def test_another_version_is_named_and_no_key_is_logged(tmp_path):
    given = ["m", "--api-key", "one", "two", "--hf_token=three", "--port", "8"]
    status, out, err = structout_process("serve", *given, **fake_vllm(tmp_path, "0.40", ENGINE_HOOKS | FRONT_END_HOOKS))
    assert (status, json.loads(out)[2:9]) == (0, given)
    assert "warning: vLLM 0.40 has the hooks" in err
    assert "m --api-key '***' '***' '--hf-token=***' --port 8 " in err


@pytest.mark.parametrize(("member", "cause"), [("", "is missing"), ("accept_tokens(self,id)", "takes (self, id), not")])
def test_a_version_whose_hooks_differ(tmp_path, member, cause):
    ours = "accept_tokens(self,request,new_token_ids)"
    hooks = {owner: members.replace(ours, member) for owner, members in (ENGINE_HOOKS | FRONT_END_HOOKS).items()}
    line = structout_process("serve", "m", **fake_vllm(tmp_path, "0.40", hooks)).error()
    assert "vLLM 0.40 does not have the hooks" in line
    assert f"StructuredOutputManager.accept_tokens {cause}" in line


@pytest.mark.skipif(find_spec("vllm") is not None, reason="vLLM is installed")
def test_without_vllm():
    assert "vLLM is not installed" in structout("serve", "m", "--port", "1").error()


def test_help_and_a_missing_model():
    assert "MODEL [vLLM's flags]" in structout("serve", "--help").out
    assert "MODEL" in structout("serve").error()


def test_the_users_own_settings_are_kept(tmp_path):
    extra = {"theirs": 1, "structout": {"closed": False}}
    (file := tmp_path / "serve.yaml").write_text(json.dumps({"additional_config": extra}))
    for given in (
        ["--additional_config", json.dumps(extra)],
        [f"--additional-config={json.dumps(extra)}"],
        ["--config", str(file)],
    ):
        assert json.loads(with_structout(["m", *given])[-1]) == {"theirs": 1, "structout": ON | {"closed": False}}
    dotted = ["m", "--additional-config.structout.budget", "false", *OURS[:4]]
    assert with_structout(dotted) == [*dotted, "--additional-config.structout.closed", "true"]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scheduler_cls=my.Scheduler"], "cannot run with --scheduler-cls my.Scheduler"),
        (["--additional-config", "{"], "not valid JSON"),
        (["--additional-config", "[]"], "must be a JSON object"),
        (["--additional-config", '{"structout": {"close": true}}'], "no setting 'close'"),
    ],
)
def test_flags_that_cannot_work(flags, cause):
    assert cause in structout("serve", "m", *flags).error()
