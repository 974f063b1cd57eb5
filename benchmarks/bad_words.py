"""What a new list of bad words costs on Llama 3: its compile, its first batch, and its hardest cases.

`step` has the warm figure.

Run it from the repository's root: python -m benchmarks.bad_words
"""

import json
import random
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

from pydantic import BaseModel, EmailStr, Field, HttpUrl

import structout
from benchmarks.workload import TEXT, bad_words, english, record
from tests.support.tokenizers import llama3

_ROWS = 64
_SCHEMA = record(title=TEXT, body=TEXT)


class Letter(BaseModel):
    """Its shortest answer is made of the word "a", and each token of its body leads to a new state."""

    body: str = Field(min_length=200, max_length=2000)
    tags: set[str]
    sender: EmailStr
    link: HttpUrl


def _seconds(work: Callable[[], object]) -> float:
    started = process_time()
    work()
    return process_time() - started


def _step_microseconds(manager: structout.StructuredOutputManager, answers: list[list[int]], **request: Any) -> float:
    """For each row, a mask and an accepted token."""
    matchers = [manager.grammar_init(**request).result() for _ in answers]
    steps = list(zip(*answers, strict=False))

    def decode() -> None:
        for tokens in steps:
            manager.grammar_bitmask(matchers)
            if not all(manager.accept_tokens(matchers, tokens)):
                raise RuntimeError("a clean token was refused")

    return 1e6 * _seconds(decode) / (len(steps) * len(answers))


def main() -> None:
    tokenizer, rng = llama3(), random.Random(0)
    words = bad_words()
    han = ["".join(chr(rng.randrange(0x4E00, 0x9FA5)) for _ in range(2)) for _ in range(1000)]
    clean = sorted(set(english()[:5000]) - set(words))

    def answers() -> list[list[int]]:
        texts = ({key: " ".join(rng.choices(clean, k=50)) for key in ("title", "body")} for _ in range(_ROWS))
        return [tokenizer.encode(json.dumps(text)) for text in texts]

    with structout.StructuredOutputManager(tokenizer) as manager:

        def first_mask(listed: list[str]) -> None:
            manager.grammar_init(None, bad_words=listed).result().bitmask()

        manager.grammar_init(_SCHEMA).result().bitmask()
        print(f"{'From a list to its first mask':<44}{'ms':>10}")
        for name, listed in {
            "1,000 varied words, the vocabulary's first": words,
            "1,000 English words": rng.sample(english(), 1000),
            "1,000 Chinese words": han,
            "1,000 words that are known": words,
            "10,000 English words": rng.sample(english(), 10_000),
            "1 word": ["Tokyo"],
        }.items():
            print(f"{name:<44}{1e3 * _seconds(partial(first_mask, listed)):>10.1f}")

    print(f"\n{f'The first batch of {_ROWS}':<44}{'µs a row':>10}")
    requests: dict[str, dict[str, Any]] = {
        "a schema": {"spec": _SCHEMA},
        "a schema and 1 word": {"spec": _SCHEMA, "bad_words": ["Tokyo"]},
        "a schema and 1,000 words": {"spec": _SCHEMA, "bad_words": words},
        "a schema, 1,000 words and max_tokens": {"spec": _SCHEMA, "bad_words": words, "max_tokens": 1000},
        "1,000 words alone": {"spec": None, "bad_words": words},
    }
    for name, request in requests.items():
        with structout.StructuredOutputManager(tokenizer) as manager:  # A new one, which knows no mask yet.
            manager.warm_up()
            print(f"{name:<44}{_step_microseconds(manager, answers(), **request):>10.2f}")

    body = " ".join(rng.choices([word for word in clean if word not in ("a", "to")], k=80))
    letter = {"body": body, "tags": ["one", "two"], "sender": "ann@example.com", "link": "https://example.com/x"}
    send = {"name": "send", "parameters": record(subject=TEXT, to=TEXT, body=TEXT)}
    print(f"\n{'One request that must avoid its closing':<44}{'ms a token':>10}")
    for name, text, request in [
        ('a letter without "a"', json.dumps(letter), {"spec": Letter, "bad_words": ["a"]}),
        ("the same with max_tokens", json.dumps(letter), {"spec": Letter, "bad_words": ["a"], "max_tokens": 1000}),
        ("prose beside a tool whose key is banned", body, {"spec": structout.Tools([send]), "bad_words": ["to"]}),
    ]:
        with structout.StructuredOutputManager(tokenizer) as manager:
            manager.warm_up()
            print(f"{name:<44}{_step_microseconds(manager, [tokenizer.encode(text)], **request) / 1e3:>10.2f}")


if __name__ == "__main__":
    main()
