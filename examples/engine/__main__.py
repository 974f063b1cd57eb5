"""From the repository's root: python -m examples.engine [MODEL], where MODEL is a hub id, a folder or a .gguf file."""

import sys
from pathlib import Path

import structout
from examples.engine import Engine

REQUESTS = [
    ("Why is the sky blue?", None),
    ("Describe Ada Lovelace in JSON.", structout.JsonSchema(Path(__file__).parents[1] / "person.json")),
    ("What is the capital of France?", structout.Choice(["Berlin", "Paris", "Rome"])),
    ("When did people first land on the moon?", structout.Regex(r"\d{4}-\d\d-\d\d")),
    ("This request has a bad schema.", {"type": "strnig"}),
]

with Engine(*sys.argv[1:2]) as engine:
    streams = [engine.submit(prompt, spec, max_tokens=64) for prompt, spec in REQUESTS]
    for (prompt, _), stream in zip(REQUESTS, streams, strict=True):
        print(f"> {prompt}")
        try:
            for piece in stream:
                print(piece, end="", flush=True)
            print(f" [{stream.finish}]\n")
        except structout.StructoutError as error:
            print(f"[refused: {error}]\n")
