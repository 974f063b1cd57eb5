"""`structout serve` through vLLM's own command line, up to where that starts the server."""

import json
import os
import sys
from unittest import mock

os.environ["VLLM_TARGET_DEVICE"] = "cpu"

import pytest
from vllm.entrypoints.cli.serve import ServeSubcommand

from structout.hosts.vllm.hooks import MIDDLEWARE, SCHEDULER
from tests.support.commands import structout


@pytest.fixture
def serve():
    """Gives the command's outcome, and the flags of each server that it would have started."""

    def run(*flags):
        with (
            mock.patch.object(ServeSubcommand, "cmd") as start,
            mock.patch.object(ServeSubcommand, "validate", ServeSubcommand.validate),
            mock.patch.object(sys, "argv", []),
            mock.patch.dict(os.environ),
        ):
            return structout("serve", "m", *flags), [call.args[0] for call in start.call_args_list]

    return run


def test_our_flags_are_added_and_no_key_is_logged(serve):
    outcome, [flags] = serve("--api-key", "hunter2", "--middleware", "theirs.Middleware")
    assert (flags.scheduler_cls, flags.middleware) == (SCHEDULER, ["theirs.Middleware", MIDDLEWARE])
    assert flags.additional_config == {"structout": {"closed": True, "budget": True}}
    assert (SCHEDULER in outcome.err, "hunter2" in outcome.err) == (True, False)


def test_the_users_own_settings_are_kept(serve, tmp_path):
    extra = {"theirs": 1, "structout": {"closed": False}}
    (file := tmp_path / "serve.yaml").write_text(json.dumps({"additional_config": extra}))
    for given in (
        ["--additional_config", json.dumps(extra), "--scheduler-cls", SCHEDULER, "--middleware", MIDDLEWARE],
        ["--additional-config.structout.closed", "false", "--additional-config.theirs", "1"],
        ["--config", str(file)],
    ):
        [flags] = serve(*given)[1]
        assert flags.additional_config == {"theirs": 1, "structout": {"closed": False, "budget": True}}
        assert flags.middleware == [MIDDLEWARE]


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["--scheduler_cls=my.Scheduler"], "cannot run with --scheduler-cls my.Scheduler"),
        (["--additional-config", "[]"], "must be a JSON object"),
        (["--additional-config", '{"structout": {"close": true}}'], "no setting 'close'"),
    ],
)
def test_flags_that_cannot_work(serve, flags, cause):
    outcome, started = serve(*flags)
    assert (outcome.status, cause in outcome.err, started) == (1, True, [])
