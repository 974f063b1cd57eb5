"""The commands and their options."""

import argparse
import math
from collections.abc import Callable
from contextlib import suppress
from typing import NoReturn, get_args

from structout.backends import BACKENDS
from structout.cli.terminal import one_line
from structout.hosts.questions import DEFAULT_MAX_TOKENS
from structout.specs.kinds import KeyOrder
from structout.version import __version__

_SPEC_HELP = "a JSON Schema, GBNF or Lark file; - reads standard input"
_TOKENIZER_HELP = "a hub id, folder or file to use in place of the model's own tokenizer"


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"structout: error: {one_line(message)} (see {self.prog} --help)\n")


def parser() -> argparse.ArgumentParser:
    top = _Parser(prog="structout", description="Make a model's output obey a JSON Schema, a regex or a grammar.")
    top.add_argument("--version", action="version", version=f"structout {__version__}")
    commands = top.add_subparsers(dest="command", required=True, metavar="COMMAND", title="commands")
    for add_options, name, summary in (
        (_generate, "generate", "ask a model, and print an answer that obeys a spec"),
        (_check, "check", "say which backends take each schema or grammar file"),
        (_smoke, "smoke", "say whether GGUF files are fit to publish"),
        (_serve, "serve", "start a vLLM server with structout and its recommended settings"),
    ):
        add_options(commands.add_parser(name, help=summary, description=f"{summary[0].upper()}{summary[1:]}."))
    return top


def _generate(command: argparse.ArgumentParser) -> None:
    command.add_argument("prompt", metavar="PROMPT", help="the user's message; - reads standard input")
    command.add_argument("--model", required=True, help="a hub id, a folder, or a GGUF file")
    spec = command.add_mutually_exclusive_group(required=True)
    spec.add_argument("--schema", metavar="FILE", help=_SPEC_HELP)
    spec.add_argument("--regex", metavar="PATTERN", help="a regex that the whole answer matches")
    spec.add_argument("--choice", metavar="TEXT", action="append", help="a possible answer; give it once for each")
    command.add_argument("--backend", choices=("auto", *BACKENDS), default="auto", help="the engine (default: auto)")
    command.add_argument(
        "--max-tokens",
        metavar="N",
        type=_number(int, 1),
        help=f"finish within N tokens (default: {DEFAULT_MAX_TOKENS} more than the shortest answer takes)",
    )
    command.add_argument("--allow-cut", action="store_true", help="print a valid answer that was cut, with a warning")
    command.add_argument("--no-show-schema", dest="show_schema", action="store_false", help="leave the prompt as it is")
    command.add_argument("--no-drafts", dest="drafts", action="store_false", help="run the model once for each token")
    command.add_argument("--compact", action="store_true", help="JSON without whitespace")
    command.add_argument(
        "--key-order", choices=get_args(KeyOrder), help="the order of an object's keys (default: auto)"
    )
    command.add_argument(
        "--temperature", metavar="T", type=_number(float, 0), default=0.0, help="sample if above 0 (default: 0)"
    )
    command.add_argument("--seed", metavar="N", type=_number(int, 0), help="make sampling repeatable")
    command.add_argument("--tokenizer", metavar="SOURCE", help=_TOKENIZER_HELP)
    files = command.add_argument_group("whole files", "In PROMPT, {column} stands for a row's cell.")
    files.add_argument("--input", metavar="ROWS", help="answer each row of a CSV or JSONL file")
    files.add_argument("--output", metavar="ANSWERS", help="a JSONL file; if it exists, only what it lacks is added")
    files.add_argument("--batch-size", metavar="N", type=_number(int, 1), default=8, help="rows at once (default: 8)")


def _check(command: argparse.ArgumentParser) -> None:
    command.add_argument("files", metavar="FILE", nargs="+", help=_SPEC_HELP)
    command.add_argument("--backend", choices=BACKENDS, help="try this engine alone (default: all)")
    command.add_argument("--tokenizer", metavar="SOURCE", help="compile for a model's vocabulary (default: bytes)")
    command.add_argument("--json", action="store_true", help="print the report as JSON")
    command.epilog = "The exit status is 1 if there is a file that no backend takes, or on which their masks differ."


def _smoke(command: argparse.ArgumentParser) -> None:
    command.add_argument(
        "models", metavar="FILE", nargs="+", help="a GGUF file, a folder, owner/repo/file.gguf or owner/repo:Q4_K_M"
    )
    command.add_argument("--reference", metavar="SOURCE", help="compare with the model or F16 file it was made from")
    command.add_argument("--strict", action="store_true", help="fail on warnings too")
    command.add_argument(
        "--gpu-layers", metavar="N", type=_number(int, 0), help="how many layers llama.cpp puts on a GPU (default: all)"
    )
    command.add_argument("--tokenizer", metavar="SOURCE", help=_TOKENIZER_HELP)
    command.add_argument("--no-generate", action="store_true", help="read the header alone, and leave the weights")
    command.add_argument("--json", action="store_true", help="print the report as JSON")
    command.epilog = "The exit status is 1 if a check fails or cannot run."


def _serve(command: argparse.ArgumentParser) -> None:
    command.add_argument("model", metavar="MODEL", help="a hub id or a folder, as for vllm serve")
    command.usage = "%(prog)s MODEL [vLLM's flags]"
    command.epilog = "All flags go to vllm serve; --help=all lists them."


def _number(kind: type[int] | type[float], least: int) -> Callable[[str], float]:
    def parse(text: str) -> float:
        with suppress(ValueError):
            if least <= (value := kind(text)) < math.inf:
                return value
        raise argparse.ArgumentTypeError(f"{text!r} is not a {'whole ' * (kind is int)}number, {least} or more")

    return parse
