"""A warm step where keys or items must not be repeated, beside llguidance: `python -m benchmarks.repeats`.

Every answer has other words, or another subset of 30 optional keys. llguidance does not refuse a repeat, and is given
the sets as plain arrays.
"""

import json
import random
from collections.abc import Callable
from time import perf_counter
from typing import Any

from benchmarks.peers import Contender, Llguidance, Structout
from benchmarks.report import show, verdict
from benchmarks.workload import INTEGER, TEXT, array, english, record
from tests.support.tokenizers import llama3

_BATCH, _BATCHES = 100, 8
_MOST_KEPT = 32 << 20


def cases(rng: random.Random) -> dict[str, tuple[dict[str, Any], Callable[[], Any]]]:
    """Each schema, with a maker of answers."""
    words = english()[:5000]
    keys = ["_".join(rng.sample(words, 2)) for _ in range(30)]

    def phrase() -> str:
        return " ".join(rng.sample(words, rng.randint(1, 3)))

    return {
        "30 optional keys": (
            record(**dict.fromkeys(keys, TEXT)) | {"required": []},
            lambda: {key: phrase() for key in keys if rng.random() < 0.5},
        ),
        "map": ({"type": "object", "additionalProperties": TEXT}, lambda: {phrase(): phrase() for _ in range(8)}),
        "set of strings": (array(TEXT) | {"uniqueItems": True}, lambda: sorted({phrase() for _ in range(10)})),
        "set of integers": (array(INTEGER) | {"uniqueItems": True}, lambda: rng.sample(range(100_000), 12)),
        "set of anything": (
            array({}) | {"uniqueItems": True},
            lambda: [None, phrase(), rng.randrange(100_000), [phrase()], {phrase(): rng.random()}],
        ),
    }


def microseconds_a_row(contender: Contender, name: str, schema: Any, answers: list[list[int]]) -> float:
    seconds = 0.0
    for first in range(0, len(answers), _BATCH):
        live = [(contender.start(name, schema), tokens) for tokens in answers[first : first + _BATCH]]
        for at in range(max(len(tokens) for _, tokens in live)):
            live = [(request, tokens) for request, tokens in live if at < len(tokens)]
            requests, chosen = [request for request, _ in live], [tokens[at] for _, tokens in live]
            started = perf_counter()
            contender.fill(requests)
            accepted = contender.accept(requests, chosen)
            seconds += perf_counter() - started
            assert all(accepted), f"{contender.name} refused a token of {name}"
    return 1e6 * seconds / sum(map(len, answers))


def main() -> None:
    results, kept = {}, {}
    for name, (schema, make) in cases(random.Random(0)).items():
        ours, theirs = Structout(llama3()), Llguidance(llama3(), threads=1)
        plain = {keyword: value for keyword, value in schema.items() if keyword != "uniqueItems"}
        for _ in range(2):  # The first round warms them.
            answers = [llama3().encode_fragment(json.dumps(make())) for _ in range(_BATCH * _BATCHES)]
            results[name] = {
                ours.name: microseconds_a_row(ours, name, schema, answers),
                theirs.name: microseconds_a_row(theirs, name, plain, answers),
            }
        stats = ours.manager.stats()
        kept[name] = stats["grammar_cache_bytes"] + stats["mask_cache_bytes"]
    show("Warm step, µs a row", results, targets=[1, None, None, None, None])
    for name, size in kept.items():
        answered = 2 * _BATCH * _BATCHES
        print(f"{name}: {size / 2**20:.1f} MiB kept after {answered:,} answers, {verdict(size < _MOST_KEPT)}")


if __name__ == "__main__":
    main()
