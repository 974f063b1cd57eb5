"""Eight schemas like those that applications send, and answers that differ in text and length."""

import json
import random
import re
from collections.abc import Iterator
from datetime import date, timedelta
from functools import cache
from string import ascii_lowercase
from typing import Any

from tests.support.tokenizers import llama3

TEXT, INTEGER, NUMBER, FLAG = ({"type": name} for name in ("string", "integer", "number", "boolean"))


def record(**properties: Any) -> dict[str, Any]:
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def array(items: Any) -> dict[str, Any]:
    return {"type": "array", "items": items}


def enum(names: str) -> dict[str, Any]:
    return {"type": "string", "enum": names.split()}


def nullable(schema: Any) -> dict[str, Any]:
    return {"anyOf": [schema, {"type": "null"}]}


def tool(name: str, **arguments: Any) -> dict[str, Any]:
    return record(name={"const": name}, arguments=record(**arguments))


SCHEMAS = {
    "contact": record(name=TEXT, age=INTEGER, address=record(street=TEXT, city=TEXT, unit=nullable(TEXT))),
    "invoice": record(
        issued={**TEXT, "format": "date"}, lines=array(record(item=TEXT, count=INTEGER, price=NUMBER)), paid=FLAG
    ),
    "ticket": record(priority=enum("low normal high urgent"), labels=array(TEXT), assignee=nullable(TEXT)),
    "product": record(sku={**TEXT, "pattern": "^[A-Z]{3}-[0-9]{4}$"}, title=TEXT, rating=NUMBER, stocked=FLAG),
    "entities": record(entities=array(record(text=TEXT, kind=enum("person place company"), start=INTEGER))),
    "solution": record(steps=array(record(thought=TEXT, result=TEXT)), answer=TEXT),
    "call": {
        "anyOf": [
            tool("search", query=TEXT, limit=INTEGER),
            tool("weather", city=TEXT, unit=enum("celsius fahrenheit")),
            tool("send_mail", to=TEXT, subject=TEXT, body=TEXT),
        ]
    },
    "summary": record(headline={**TEXT, "maxLength": 80}, tone=enum("positive neutral negative"), body=TEXT),
}
WITHOUT_MAX_LENGTH = [name for name in SCHEMAS if name != "summary"]


@cache
def english() -> list[str]:
    """The lower-case words that are one token after a space, the most common first."""
    words = (piece[1:] for piece in llama3().pieces if piece.startswith(b" "))
    return [word.decode() for word in words if word.isalpha() and word.islower()]


@cache
def bad_words() -> list[str]:
    """A thousand: words that are tokens and so share their starts with many, made-up names, phrases, other scripts."""
    rng = random.Random(0)
    needed = _words_in(json.dumps(SCHEMAS))  # With a key or a constant banned, a schema would have no answer.
    words = rng.sample([word for word in english() if word not in needed], 600)
    names = ["".join(rng.choices(ascii_lowercase, k=rng.randint(5, 9))) for _ in range(200)]
    phrases = [f"{first} {name}" for first, name in zip(english()[:3000:30], names, strict=False)]
    scripts = [range(0xE0, 0xF7), range(0x3B1, 0x3CA), range(0x430, 0x450), range(0x4E00, 0x9FA5)]
    foreign = ["".join(map(chr, rng.choices(script, k=4))) for script in scripts for _ in range(25)]
    return words + names + phrases + foreign


def _words_in(text: str) -> set[str]:
    """A ban ignores case, and holds for the text both as it is written and with its escapes decoded."""
    return set(re.findall("[a-z0-9]+", (text + " " + text.replace("\\n", " ")).lower()))


@cache
def _words() -> list[str]:
    """They are drawn from the same tokens as the bad words, so most of them start like one."""
    banned = set(bad_words())
    words = (piece[1:].decode() for piece in llama3().pieces[:60_000] if piece[:1] == b" " and piece[1:].isalpha())
    awkward = ["café", "naïve", 'a "quote"', "two\nlines", "東京"]
    return [word for word in words if word.lower() not in banned] + awkward


def value_of(schema: dict[str, Any], rng: random.Random) -> Any:
    match schema:
        case {"const": constant}:
            return constant
        case {"enum": options}:
            return rng.choice(options)
        case {"anyOf": options}:
            return value_of(rng.choice(options), rng)
        case {"properties": properties}:
            return {name: value_of(member, rng) for name, member in properties.items()}
        case {"items": items}:
            return [value_of(items, rng) for _ in range(rng.randint(1, 6))]
        case {"format": "date"}:
            return str(date(2000, 1, 1) + timedelta(rng.randrange(10_000)))
        case {"pattern": _}:
            return "".join(rng.choices("ABCDEFGHIJKLMNOPQRSTUVWXYZ", k=3)) + f"-{rng.randrange(10_000):04}"
        case {"type": "string"}:
            return " ".join(rng.choices(_words(), k=rng.choice([1, 2, 3, 6, 12, 25])))[: schema.get("maxLength")]
    scalars = {"integer": rng.randrange(2000), "number": rng.randrange(50_000) / 100, "boolean": rng.random() < 0.5}
    return scalars.get(schema["type"])


def answers(names: list[str], seed: int) -> Iterator[tuple[str, list[int]]]:
    """Without end: a schema's name, and the tokens of an answer to it, with a stop token. None holds a bad word."""
    rng, tokenizer, banned = random.Random(seed), llama3(), set(bad_words())
    while True:
        name = rng.choice(names)
        text = json.dumps(value_of(SCHEMAS[name], rng), ensure_ascii=False, indent=rng.choice([None, None, 2]))
        if banned.isdisjoint(_words_in(text)):  # A product's code, or a word that maxLength has cut, may be one.
            yield name, [*tokenizer.encode(text), min(tokenizer.stop_tokens)]
