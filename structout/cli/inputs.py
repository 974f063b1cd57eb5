"""Specs and prompts, from files or from standard input."""

import os
import sys
from pathlib import Path

from structout.cli.terminal import CommandError
from structout.errors import GrammarError
from structout.intake.stand_ins import Spec, load_spec
from structout.specs.files import read_bytes
from structout.specs.snapshot import MAX_BYTES

STDIN = "-"


def read_spec(name: str) -> Spec:
    if name == STDIN:
        return load_spec(_standard_input())
    if name.lstrip().startswith("{") and not os.path.exists(name):
        raise GrammarError("this is a schema and not the name of a file; give - and pipe it in")
    return load_spec(read_bytes(Path(name)), name)


def read_prompt(argument: str) -> str:
    try:
        prompt = _standard_input().decode("utf-8-sig").rstrip("\r\n") if argument == STDIN else argument
        prompt.encode()
    except UnicodeError:
        raise CommandError("the prompt is not valid UTF-8") from None
    return prompt


def _standard_input() -> bytes:
    if sys.stdin is None:
        raise CommandError("standard input is closed")
    return sys.stdin.buffer.read(MAX_BYTES + 1)
