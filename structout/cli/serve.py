"""`structout serve`: vLLM's own command, with structout and its recommended settings."""

import json
import shlex
import sys
from argparse import Namespace
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from typing import Any

from structout.cli.terminal import CommandError, say
from structout.hosts.serving.hooks import wrap
from structout.hosts.serving.settings import RECOMMENDED, Settings
from structout.hosts.vllm.hooks import COMMAND_HOOKS, MIDDLEWARE, SCHEDULER, VLLM


def run(given: Sequence[str]) -> int:
    if find_spec("vllm") is None:
        raise CommandError(f"vLLM is not installed in this environment; run: pip install '{VLLM.requirement}'")
    VLLM.check(COMMAND_HOOKS)
    if ".".join(VLLM.version.split(".")[:2]) not in VLLM.tested:
        tested = " and ".join(VLLM.tested)
        say("warning", f"vLLM {VLLM.version} has the hooks that structout needs, but only {tested} have been tested")
    wrap(import_module("vllm.entrypoints.cli.serve").ServeSubcommand, "validate", _add_structout)
    sys.argv = ["vllm", "serve", *given]
    import_module("vllm.entrypoints.cli.main").main()
    return 0


def _add_structout(validate: Any, command: object, flags: Namespace) -> None:
    """vLLM has read its flags by now, in all their spellings and from `--config`. The user's own settings stay."""
    if (theirs := flags.scheduler_cls) not in (None, SCHEDULER):
        raise CommandError(f"structout is a scheduler class itself, so it cannot run with --scheduler-cls {theirs}")
    if not isinstance(extra := flags.additional_config, dict):
        raise CommandError("--additional-config must be a JSON object")
    Settings.of(own := extra.get("structout", {}))  # A mistake is named now, not after the model has loaded.
    ours = {"structout": RECOMMENDED | own}
    flags.scheduler_cls, flags.additional_config = SCHEDULER, extra | ours
    flags.middleware = list(dict.fromkeys([*flags.middleware, MIDDLEWARE]))
    added = ["--scheduler-cls", SCHEDULER, "--middleware", MIDDLEWARE, "--additional-config", json.dumps(ours)]
    say("running", f"vllm serve, with {shlex.join(added)}")
    validate(command, flags)
