"""`structout serve`: vLLM's own command, with structout and its recommended settings."""

import json
import re
import shlex
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import yaml

from structout.cli.terminal import CommandError, say
from structout.hosts.serving.settings import RECOMMENDED, Settings
from structout.hosts.vllm.hooks import ENGINE_HOOKS, FRONT_END_HOOKS, MIDDLEWARE, SCHEDULER, VLLM

_EXTRA = "--additional-config"
_SECRETS = ("--api-key", "--hf-token")


def run(given: Sequence[str]) -> int:
    command = ["vllm", "serve", *with_structout(given)]
    if find_spec("vllm") is None:
        raise CommandError(f"vLLM is not installed in this environment; run: pip install '{VLLM.requirement}'")
    VLLM.check(ENGINE_HOOKS | FRONT_END_HOOKS)
    if ".".join(VLLM.version.split(".")[:2]) not in VLLM.tested:
        tested = " and ".join(VLLM.tested)
        say("warning", f"vLLM {VLLM.version} has the hooks that structout needs, but only {tested} have been tested")
    say("running", shlex.join(_without_secrets(command)))
    sys.argv = command
    import_module("vllm.entrypoints.cli.main").main()
    return 0


def with_structout(given: Sequence[str]) -> list[str]:
    """vLLM's arguments with ours after them. A setting that the user has given stays as it is."""
    file = _config_file(given)
    flags = list(given)
    scheduler = [file.get("--scheduler-cls"), *_values(given, "--scheduler-cls")][-1]
    if scheduler is None:
        flags += ["--scheduler-cls", SCHEDULER]
    elif scheduler != SCHEDULER:
        raise CommandError(f"structout is a scheduler class itself, so it cannot run with --scheduler-cls {scheduler}")
    if MIDDLEWARE not in _values(given, "--middleware"):
        flags += ["--middleware", MIDDLEWARE]

    # vLLM does not merge the forms of this flag: dotted keys replace an object, and the last object replaces the rest.
    if dotted := [name for name in map(_name, given) if name.startswith(f"{_EXTRA}.")]:
        for name, value in RECOMMENDED.items():
            if not {f"{_EXTRA}.structout", f"{_EXTRA}.structout.{name}"} & set(dotted):
                flags += [f"{_EXTRA}.structout.{name}", json.dumps(value)]
        return flags
    extra = _object([file.get(_EXTRA, {}), *_values(given, _EXTRA)][-1])
    Settings.of(own := extra.get("structout", {}))  # A mistake is named now, not after the model has loaded.
    return [*flags, _EXTRA, json.dumps(extra | {"structout": RECOMMENDED | own})]


def _name(argument: str) -> str:
    """vLLM takes underscores for hyphens, up to the first dot."""
    return re.sub(r"^--[^.]*", lambda flag: flag[0].replace("_", "-"), argument.partition("=")[0])


def _values(given: Sequence[str], flag: str) -> list[str]:
    pairs = zip(given, [*given[1:], ""], strict=False)
    return [this.partition("=")[2] if "=" in this else following for this, following in pairs if _name(this) == flag]


def _config_file(given: Sequence[str]) -> dict[str, Any]:
    """The flags in vLLM's `--config` file. vLLM reads it too, and says what is wrong with it."""
    try:
        content = yaml.safe_load(Path(_values(given, "--config")[0]).read_bytes())
        return {_name(f"--{key}"): value for key, value in content.items()}
    except (IndexError, OSError, ValueError, AttributeError, RecursionError, yaml.YAMLError):
        return {}


def _object(value: Any) -> dict[str, Any]:
    try:
        value = json.loads(value if isinstance(value, str) else json.dumps(value))
    except (ValueError, TypeError) as error:
        raise CommandError(f"{_EXTRA} is not valid JSON: {error}") from None
    if not isinstance(value, dict):
        raise CommandError(f"{_EXTRA} must be a JSON object")
    return value


def _without_secrets(command: Sequence[str]) -> list[str]:
    shown, is_secret = [], False
    for argument in command:
        if argument.startswith("--") or (argument.startswith("-") and not is_secret):
            name = _name(argument)
            is_secret = len(name) > 2 and any(flag.startswith(name) for flag in _SECRETS)  # Flags may be shortened.
            shown.append(f"{name}=***" if is_secret and "=" in argument else argument)
        else:
            shown.append("***" if is_secret else argument)
    return shown
