"""A real server, started by a command, and the requests that are put to it through OpenAI's client.

`python -m tests.servers.live STOCK_COMMAND STRUCTOUT_COMMAND` puts each request to both, and lists the differences.
"""

import json
import os
import re
import shlex
import signal
import socket
import subprocess
import sys
import tempfile
import time
import urllib.request
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from enum import IntEnum
from functools import reduce
from pathlib import Path
from typing import Literal, NamedTuple

import openai
from pydantic import BaseModel

from tests.support.validation import why_invalid

SETUPS = {
    "sync, JSON tools": "--no-async-scheduling --enable-auto-tool-choice --tool-call-parser hermes",
    "async, XML tools": "--async-scheduling --enable-auto-tool-choice --tool-call-parser qwen3_coder",
}
_START_SECONDS = 900


class Server:
    def __init__(self, url, log, process):
        self.url, self._log, self.process = url, log, process
        self.client = openai.OpenAI(base_url=f"{url}/v1", api_key="none", max_retries=0)

    def get(self, path):
        with urllib.request.urlopen(self.url + path, timeout=30) as response:
            return response.read().decode()

    def log(self):
        return self._log.read_text(errors="replace")

    def request(self, prompt, **fields):
        messages = [{"role": "user", "content": prompt}]
        return {"model": self.model, "messages": messages, "temperature": 0, "max_tokens": 48} | fields

    def chat(self, prompt, **fields):
        return self.client.chat.completions.create(**self.request(prompt, **fields))


@contextmanager
def running(command, flags):
    """`command` has `{port}` in it, and takes vLLM's flags at its end."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    arguments = [*shlex.split(command.replace("{port}", str(port))), *shlex.split(flags)]
    with tempfile.TemporaryDirectory() as folder, (log := Path(folder, "log")).open("wb") as file:
        process = subprocess.Popen(arguments, stdout=file, stderr=file, start_new_session=True)
        try:
            server, deadline = Server(f"http://127.0.0.1:{port}", log, process), time.monotonic() + _START_SECONDS
            while not _is_healthy(server):
                if process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError(f"the server did not start:\n{server.log()[-6000:]}")
                time.sleep(1)
            [model] = server.client.models.list()
            server.model, server.context = model.id, model.max_model_len
            yield server
        finally:
            process.terminate()
            with suppress(subprocess.TimeoutExpired):
                process.wait(30)
            with suppress(ProcessLookupError):
                os.killpg(process.pid, signal.SIGKILL)


def _is_healthy(server):
    with suppress(OSError):
        server.get("/health")
        return True
    return False


class Person(BaseModel):
    name: str
    age: int


class Story(BaseModel):
    story: str
    rating: int


class Lottery(BaseModel):
    numbers: set[int]


class Rating(BaseModel):
    stars: IntEnum("Stars", "one two")
    version: Literal[1]


def response_format(schema):
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "answer", "schema": schema}}}


def constraint(**fields):
    return {"extra_body": {"structured_outputs": fields}}


def tools(model, choice="required", **function):
    tool = {"type": "function", "function": {"name": "save", "parameters": model.model_json_schema(), **function}}
    return {"tools": [tool], "tool_choice": choice, "parallel_tool_calls": False}


def obeys(schema, closed=False):
    schema = schema if isinstance(schema, dict) else schema.model_json_schema()
    schema = schema | {"additionalProperties": False} if closed else schema
    return lambda text: why_invalid(schema, text) is None


def matches(pattern):
    return lambda text: re.fullmatch(pattern, text, re.DOTALL) is not None


class Case(NamedTuple):
    prompt: str
    fields: dict
    is_valid: Callable[[str], bool]
    """Judges the content or, if there is a tool call, its arguments."""


class Outcome(NamedTuple):
    verdict: str
    finish_reason: str | None
    text: str


ANN, TALE = "As JSON: Ann is 31.", "Tell a very long story about a dragon, and rate it. Answer in JSON."
MORE = 'Repeat exactly: {"name": "Ann", "age": 1, "city": "Rome"}'
"""The model wants a comma after the age, which a closed `Person` refuses. Its next best token is a digit."""
IMPOSSIBLE = {"type": "object", "properties": {"secret": {"type": "integer", "minimum": "low"}}}
_PERSON = Person.model_json_schema()
_DATE = {"type": "string", "format": "date"}
_DEEP = reduce(lambda items, _: {"type": "array", "items": items, "maxItems": 0}, range(70), {"type": "null"})
_CONTAINS = {"type": "array", "items": {"type": "integer"}, "contains": {"const": 7}, "maxItems": 3}
_TAG = {"type": "tag", "begin": "<p>", "content": {"type": "json_schema", "json_schema": _PERSON}, "end": "</p>"}
_NAMED = {"type": "function", "function": {"name": "save"}}
_IS_PERSON, _IS_OBJECT = obeys(Person, closed=True), obeys({"type": "object"})

CASES = {
    "a plain pydantic schema": Case(ANN, response_format(Person) | {"max_tokens": 40}, _IS_PERSON),
    "a small max_tokens": Case(TALE, response_format(Story) | {"max_tokens": 16}, obeys(Story)),
    "set[int]": Case("Pick three numbers, as JSON.", response_format(Lottery), obeys(Lottery)),
    "contains": Case("Count to three, as JSON.", response_format(_CONTAINS), obeys(_CONTAINS)),
    "a date": Case('Repeat exactly: "2023-02-31"', response_format(_DATE), obeys(_DATE)),
    "70 levels of nesting": Case("An empty list.", response_format(_DEEP), matches(r"\[\s*\]")),
    "a large integer": Case(ANN, response_format({"const": 10**20}), lambda text: json.loads(text) == 10**20),
    "json_object": Case(ANN, {"response_format": {"type": "json_object"}}, _IS_OBJECT),
    "json as text": Case(ANN, constraint(json=json.dumps(_PERSON)), _IS_PERSON),
    "regex": Case("A postcode.", constraint(regex=r"[A-Z]{2}\d{3}"), matches(r"[A-Z]{2}\d{3}")),
    "regex with a lookahead": Case("A word.", constraint(regex="(?=.*z)[a-z]{3}"), matches("(?=.*z)[a-z]{3}")),
    "choice": Case("Is ice cold?", constraint(choice=["yes", "no"]), matches("yes|no")),
    "choice in one token": Case(
        "Is ice cold?", constraint(choice=["yes", "no"]) | {"max_tokens": 1}, matches("yes|no")
    ),
    "GBNF": Case("Add.", constraint(grammar='root ::= [0-9] "+" [0-9]'), matches(r"\d\+\d")),
    "Lark": Case("Add.", constraint(grammar='start: D "+" D\nD: /[0-9]/'), matches(r"\d\+\d")),
    "a structural tag": Case(
        ANN,
        {"response_format": {"type": "structural_tag", "format": _TAG}},
        lambda text: text.startswith("<p>") and text.endswith("</p>") and _IS_PERSON(text[3:-4]),
    ),
    "whitespace_pattern": Case(ANN, constraint(json=_PERSON, whitespace_pattern="[\n ]?"), _IS_PERSON),
    "regex with disable_any_whitespace": Case(
        "Hi", constraint(regex="a b", disable_any_whitespace=True), matches("a b")
    ),
    "json_object with disable_additional_properties": Case(
        ANN, constraint(json_object=True, disable_additional_properties=True), _IS_OBJECT
    ),
    "min_tokens past the end": Case(
        "Is ice cold?", {"extra_body": {"structured_outputs": {"choice": ["yes"]}, "min_tokens": 9}}, matches("yes")
    ),
    "a required tool call": Case(ANN, tools(Person, strict=True) | {"max_tokens": 80}, _IS_PERSON),
    "a named tool call": Case(ANN, tools(Person, _NAMED, strict=True) | {"max_tokens": 80}, _IS_PERSON),
    "a tool call that is not strict": Case(ANN, tools(Person) | {"max_tokens": 80}, _IS_PERSON),
    "an argument behind a $ref": Case("Rate it 1.", tools(Rating, _NAMED) | {"max_tokens": 80}, obeys(Rating)),
    "a last number": Case(
        MORE, constraint(json=_PERSON), lambda text: _IS_PERSON(text) and json.loads(text)["age"] == 1
    ),
    "a tool call with set[int]": Case("Pick three.", tools(Lottery, strict=True) | {"max_tokens": 80}, obeys(Lottery)),
    "a tool call in a small max_tokens": Case(TALE, tools(Story, strict=True) | {"max_tokens": 56}, obeys(Story)),
    "tools beside a response_format": Case(
        ANN, tools(Person, "auto", strict=True) | response_format(Person) | {"max_tokens": 80}, _IS_PERSON
    ),
}
REFUSED = {
    "a malformed schema": Case(ANN, response_format(IMPOSSIBLE), lambda text: False),
    "beam search": Case(
        ANN, response_format(Person) | {"extra_body": {"use_beam_search": True}, "max_tokens": 4}, _IS_PERSON
    ),
    "guided_json": Case(ANN, {"extra_body": {"guided_json": _PERSON}, "max_tokens": 8}, _IS_PERSON),
    "max_tokens below any answer": Case(ANN, response_format(Person) | {"max_tokens": 3}, _IS_PERSON),
}


def outcome(server, case):
    try:
        [choice] = server.chat(case.prompt, **case.fields).choices
    except openai.APIStatusError as error:
        return Outcome(str(error.status_code), None, error.body["message"])
    calls = choice.message.tool_calls
    text = calls[0].function.arguments if calls else choice.message.content or ""
    return Outcome("valid" if case.is_valid(text) else "invalid", choice.finish_reason, text)


def outcomes(server, cases):
    """All at once, so that they share batches."""
    with ThreadPoolExecutor(len(cases)) as pool:
        return dict(zip(cases, pool.map(lambda case: outcome(server, case), cases.values()), strict=True))


def compare(stock_command, our_command):
    """Print the differences, and say whether structout answered all that stock answered correctly."""
    is_no_worse = True
    for setup, flags in SETUPS.items():
        results = []
        for command in stock_command, our_command:
            with running(command, flags) as server:
                results.append(outcomes(server, CASES | REFUSED))
        stock, ours = results
        different = [name for name in stock if stock[name] != ours[name]]
        print(f"{setup}: {len(stock) - len(different)} of {len(stock)} requests have the same answer")
        for name in different:
            is_no_worse &= stock[name].verdict != "valid" or ours[name].verdict == "valid"
            print(f"  {name}")
            for who, (verdict, reason, text) in ("stock", stock[name]), ("structout", ours[name]):
                print(f"    {who:9}  {verdict:7}  {reason or '':10}  {text[:120]!r}", flush=True)
    return is_no_worse


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    sys.exit(not compare(*sys.argv[1:]))
