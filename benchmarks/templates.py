"""Real chat templates against the tool formats: `python -m benchmarks.templates FOLDER`.

FOLDER has `.jinja` files, as `models/templates` of llama.cpp does. Each template's format is detected. Then it writes
calls with awkward arguments, which the grammar must allow, and which `parse` and the stream must give back.
"""

import argparse
import json
from collections import Counter
from functools import partial
from itertools import product
from pathlib import Path

import structout
from structout.tools.detection import after_the_question
from tests.support.call_walks import INTEGER, STRING, record, streamed, tools_of

_POINT = record(tags={"type": "array", "items": STRING}, on={"type": "boolean"})
_SCHEMAS = {
    "draw": record(text=STRING, size={"type": "number"}, bold={"type": "boolean"}, point=_POINT),
    "wait": record(seconds=INTEGER, reasons={"type": "array", "items": STRING}),
}
_CALLS = [
    ("draw", {"text": 'é "<&\\\nx', "size": -2.5, "bold": False, "point": {"tags": ["a b", "7"], "on": True}}),
    ("wait", {"seconds": 30, "reasons": ["it's late", "x"]}),
]


def outcome(template: str) -> tuple[str, str]:
    """The format, and what came of it."""
    try:
        format = structout.detect_tool_format(template)
    except structout.GrammarError as error:
        return "", error.reason.partition(":")[0].partition(" (")[0]
    tools = structout.Tools(tools_of(_SCHEMAS), format=format, choice="required")
    grammar, fault = structout.compile(tools), "writes no such calls"
    for calls in _CALLS, _CALLS[:1]:
        for text in _turns(template, calls):
            # What stands around the calls, such as a thought or the end of the turn, is no part of the format.
            start, found = tools.stream().first_run(text)
            start -= text[start - 1 : start + 3] == " to="
            ends = [end for end in range(len(text), start, -1) if grammar.matches(text[start:end])][:1]
            if [(call.name, call.arguments) for call in found] != calls:
                fault = "parsed wrongly"
            elif not ends or streamed(tools, text[start : ends[0]])[0] != calls:
                fault = "not allowed"
            else:
                return format, "right"
    return format, fault


def _turns(template: str, calls: list[tuple[str, dict]]) -> list[str]:
    """Some templates take arguments only as text, and some refuse a second call."""
    turns = []
    for spell, content in product((dict, partial(json.dumps, ensure_ascii=False)), ("", None)):
        written = [
            {"id": f"abcdefgh{at}", "type": "function", "function": {"name": name, "arguments": spell(arguments)}}
            for at, (name, arguments) in enumerate(calls)
        ]
        try:
            message = {"role": "assistant", "content": content, "reasoning_content": "", "tool_calls": written}
            turns.append(after_the_question(template, [message], tools_of(_SCHEMAS, description="A tool.")))
        except Exception:
            continue
    return turns


def main(folder: Path) -> None:
    outcomes = {path.stem: outcome(path.read_text("utf-8")) for path in sorted(folder.glob("*.jinja"))}
    for name, (format, verdict) in outcomes.items():
        print(f"{name:56}{format:16}{verdict}")
    print(dict(Counter(verdict for _, verdict in outcomes.values())))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    main(**vars(parser.parse_args()))
