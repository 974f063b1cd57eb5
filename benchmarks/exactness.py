"""Exactness over a corpus of schemas, with the Llama 3 vocabulary.

python -m benchmarks.exactness corpus FOLDER    each instance's tokens against the masks
python -m benchmarks.exactness suite FOLDER     the same, for a draft of the official test suite
python -m benchmarks.exactness cache FOLDER     each mask against the engine's, with an empty cache
python -m benchmarks.exactness walks FOLDER     a random model's texts against an independent validator
python -m benchmarks.exactness budget FOLDER    the same, for a model that never wants to stop, under max_tokens
python -m benchmarks.exactness printed FOLDER   whether the engine gets an exact grammar or a wider one
"""

import argparse
import json
import random
import re
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from unittest.mock import patch

import numpy as np

import structout
from benchmarks.corpora import Case, maskbench, official_suite
from structout.matching.budget import Hurried
from structout.position.glimpse import Glimpses
from tests.support.models import RandomModel, allows
from tests.support.tokenizers import llama3
from tests.support.validation import why_invalid

Outcome = tuple[str, str]
"""A verdict, and its cause."""


class Judge:
    def __init__(self, backend: str) -> None:
        self.tokenizer = llama3()
        self.stop = min(self.tokenizer.stop_tokens)
        self.manager = structout.StructuredOutputManager(self.tokenizer, backend=backend, synchronous=True)
        self.forgetful = structout.StructuredOutputManager(
            self.tokenizer, backend=backend, synchronous=True, limits=structout.Limits(mask_cache_bytes=0)
        )
        self.model = RandomModel(self.tokenizer)

    def tokens(self, instance: object) -> list[int]:
        text = json.dumps(instance, ensure_ascii=False).encode(errors="backslashreplace").decode()
        return [*self.tokenizer.encode_fragment(text), self.stop]

    def lets_through(self, spec: structout.JsonSchema, instance: object) -> bool:
        matcher = self.manager.grammar_init(spec).result()
        for token in self.tokens(instance):
            allowed = allows(matcher.bitmask(), token)
            if matcher.error or matcher.accept(token) != allowed:
                raise RuntimeError(matcher.error or "the mask and accept disagree")
            if not allowed:
                return False
        return True

    def corpus(self, case: Case) -> Iterator[Outcome]:
        for verdict, order in (("pass", "schema"), ("pass in any key order", "any")):
            spec = structout.JsonSchema(case.schema, key_order=order)
            self.manager.grammar_init(spec).result()
            if any(self.lets_through(spec, instance) for instance in case.invalid):
                yield "INVALID ACCEPTED", order
                return
            if all(self.lets_through(spec, instance) for instance in case.valid):
                yield verdict, ""
                return
        yield "valid rejected", ""

    def suite(self, case: Case) -> Iterator[Outcome]:
        try:
            yield from self.corpus(case)
        except structout.GrammarError:
            if case.valid:
                raise
            yield "rightly refused", ""

    def cache(self, case: Case) -> Iterator[Outcome]:
        for instance in case.valid + case.invalid:
            cached, fresh = (manager.grammar_init(case.schema).result() for manager in (self.manager, self.forgetful))
            for token in self.tokens(instance):
                with patch.object(Glimpses, "of", lambda *_: None):  # so that the engine computes every mask
                    expected = fresh.bitmask()
                yield "equal masks" if np.array_equal(cached.bitmask(), expected) else "DIFFERENT MASKS", ""
                if not (cached.accept(token) and fresh.accept(token)):
                    break

    def walks(self, case: Case) -> Iterator[Outcome]:
        for seed in range(3):
            matcher = self.manager.grammar_init(case.schema).result()
            self.model.write(matcher, random.Random(f"{case.name} {seed}"), closing=0.7, limit=1000)
            yield self._verdict(case, matcher, unfinished="still going after 1,000 tokens")

    def budget(self, case: Case) -> Iterator[Outcome]:
        rng = random.Random(case.name)
        self.manager.grammar_init(case.schema).result()
        needed = self.manager.grammar_init(case.schema, max_tokens=0).exception().needed
        max_tokens = (needed or 0) + rng.choice([0, 2, 10, 40])
        matcher = self.manager.grammar_init(case.schema, max_tokens=max_tokens).result()
        self.model.write(matcher, rng, closing=0.3, limit=max_tokens, reluctant=True)
        yield self._verdict(case, matcher, unfinished="OVER BUDGET")

    def printed(self, case: Case) -> Iterator[Outcome]:
        grammar = self.manager.grammar_init(case.schema).result().grammar
        yield "exact" if grammar._starts._program.exact else "wide", ""

    def _verdict(self, case: Case, matcher: structout.Matcher, unfinished: str) -> Outcome:
        if matcher.error:
            return "DEAD END", str(matcher.error)
        if not matcher.finished:
            return unfinished, ""
        try:
            reason = why_invalid(case.schema, b"".join(map(self.tokenizer.token_bytes, matcher.tokens[:-1])))
        except LookupError:
            return "finished, but the validator refuses the schema", ""
        hurried = "led to its end by the time limit" if isinstance(matcher._state, Hurried) else ""
        return ("INVALID", reason) if reason else ("valid", hurried)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["corpus", "suite", "cache", "walks", "budget", "printed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", default="auto")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth schema")
    arguments = parser.parse_args()

    judge = Judge(arguments.backend)
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for case in (official_suite if arguments.measure == "suite" else maskbench)(arguments.folder, arguments.every):
        try:
            for verdict, cause in getattr(judge, arguments.measure)(case):
                names[verdict][cause].append(case.name)
        except structout.LimitError as error:
            names["refused"][f"limit: {error.limit}"].append(case.name)
        except structout.GrammarError as error:
            names["refused"][re.sub(r"""(["']).*?\1|\d+""", "_", error.reason)[:90]].append(case.name)
        except RuntimeError as error:
            names["FAULT"][str(error)].append(case.name)
    report(names)


def report(names: dict[str, dict[str, list[str]]]) -> None:
    counts = {verdict: sum(map(len, causes.values())) for verdict, causes in names.items()}
    for verdict in sorted(counts, key=counts.get, reverse=True):
        print(f"{counts[verdict]:>9,}  {counts[verdict] / sum(counts.values()):6.1%}  {verdict}")
        for cause, cases in sorted(names[verdict].items(), key=lambda item: -len(item[1])):
            if cause or not re.match("pass|valid$|equal|rightly|exact|wide", verdict):
                print(f"{len(cases):>19,}  {cause} ({', '.join(list(dict.fromkeys(cases))[:12])})")


if __name__ == "__main__":
    main()
