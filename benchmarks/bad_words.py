"""What bad words cost on Llama 3's 128k tokens: compiling a list, and a step beside one without bad words.

Run it from the repository's root: python -m benchmarks.bad_words
"""

import json
import random
from collections.abc import Callable
from functools import partial
from time import process_time
from typing import Any

import structout
from tests.support.tokenizers import llama3

_ROWS = 64
_SCHEMA = {
    "type": "object",
    "properties": {"title": {"type": "string"}, "body": {"type": "string"}},
    "required": ["title", "body"],
    "additionalProperties": False,
}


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
    # Words that are tokens are the hard case: they share their starts with the most other tokens.
    pieces = (piece for piece in tokenizer.pieces if piece[:1] == b" " and piece[1:].isalpha() and piece.islower())
    english = [piece[1:].decode() for piece in pieces]
    words = rng.sample(english, 1000)
    han = ["".join(chr(rng.randrange(0x4E00, 0x9FA5)) for _ in range(2)) for _ in range(1000)]
    clean = sorted(set(english[:5000]) - set(words))

    def answers() -> list[list[int]]:
        texts = ({key: " ".join(rng.choices(clean, k=50)) for key in ("title", "body")} for _ in range(_ROWS))
        return [tokenizer.encode(json.dumps(text)) for text in texts]

    with structout.StructuredOutputManager(tokenizer) as manager:

        def first_mask(bad_words: list[str]) -> None:
            manager.grammar_init(None, bad_words=bad_words).result().bitmask()

        manager.grammar_init(_SCHEMA).result().bitmask()
        print(f"{'From a list to its first mask':<44}{'ms':>10}")
        for name, bad_words in {
            "1,000 English words, the vocabulary's first": words,
            "1,000 other English words": rng.sample(english, 1000),
            "1,000 Chinese words": han,
            "10,000 English words": rng.sample(english, 10_000),
            "1 word": ["Tokyo"],
            "1,000 words that are known": words,
        }.items():
            print(f"{name:<44}{1e3 * _seconds(partial(first_mask, bad_words)):>10.1f}")

        print(f"\n{f'A step, in µs a row of {_ROWS}':<44}{'cold':>10}{'new text':>10}{'warm':>10}")
        requests: dict[str, dict[str, Any]] = {
            "a schema": {"spec": _SCHEMA},
            "a schema and 1 word": {"spec": _SCHEMA, "bad_words": ["Tokyo"]},
            "a schema and 1,000 words": {"spec": _SCHEMA, "bad_words": words},
            "a schema, 1,000 words and max_tokens": {"spec": _SCHEMA, "bad_words": words, "max_tokens": 1000},
            "1,000 words alone": {"spec": None, "bad_words": words},
        }
        for name, request in requests.items():
            first, second = answers(), answers()
            times = (_step_microseconds(manager, batch, **request) for batch in (first, second, second))
            print(f"{name:<44}" + "".join(f"{time:>10.2f}" for time in times))


if __name__ == "__main__":
    main()
