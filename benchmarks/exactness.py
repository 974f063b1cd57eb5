"""Exactness over a corpus of schemas, with the Llama 3 vocabulary.

python -m benchmarks.exactness corpus FOLDER    each instance's tokens against the masks
python -m benchmarks.exactness suite FOLDER     the same, for a draft of the official test suite
python -m benchmarks.exactness engines FOLDER   each mask of the valid instances against the one under llguidance
python -m benchmarks.exactness walks FOLDER     a random model's texts against an independent validator
python -m benchmarks.exactness budget FOLDER    the same, for a model that never wants to stop, under max_tokens
python -m benchmarks.exactness printed FOLDER   what each named backend takes or refuses

A verdict in capitals is a fault, and makes the exit status 1.
"""

import argparse
import random
import re
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import numpy as np

import structout
from benchmarks.corpora import Case, maskbench, official_suite, text_of
from benchmarks.log import Log
from tests.support.models import RandomModel, allowed, allows
from tests.support.tokenizers import llama3
from tests.support.validation import why_invalid

Outcome = tuple[str, str]
"""A verdict, and its cause."""

_BACKENDS = ("llguidance", "xgrammar", "outlines")


class Judge:
    def __init__(self, backend: str, log: Log, uncached: bool = False) -> None:
        self.tokenizer = llama3()
        self.stop = min(self.tokenizer.stop_tokens)
        self.backend, self.log = backend, log
        self.manager = structout.StructuredOutputManager(self.tokenizer, backend=backend, synchronous=True)
        # A manager of its own, so that it cannot be handed the very masks that it is to judge.
        limits = structout.Limits(mask_cache_bytes=0) if uncached else None
        self.reference = structout.StructuredOutputManager(
            self.tokenizer, backend="llguidance", synchronous=True, limits=limits
        )
        self.model = RandomModel(self.tokenizer)

    def outcomes(self, measure: str, case: Case) -> Iterator[Outcome]:
        self.log.clear()
        try:
            yield from getattr(self, measure)(case)
        except (structout.LimitError, structout.GrammarError) as error:
            yield "refused", _cause(error)
        except RuntimeError as error:
            yield "FAULT", str(error)
        for message in self.log.faults():
            yield "LOGGED FAULT", _without_particulars(message)

    def tokens(self, instance: object) -> list[int]:
        return [*self.tokenizer.encode_fragment(text_of(instance)), self.stop]

    def lets_through(self, spec: structout.JsonSchema, instance: object) -> bool:
        matcher = self.manager.grammar_init(spec).result()
        for token in self.tokens(instance):
            is_allowed = allows(matcher.bitmask(), token)
            if matcher.error or matcher.accept(token) != is_allowed:
                raise RuntimeError(matcher.error or "the mask and accept disagree")
            if not is_allowed:
                return False
        return True

    def corpus(self, case: Case) -> Iterator[Outcome]:
        for verdict, order in (("pass", "auto"), ("pass in any key order", "any")):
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

    def engines(self, case: Case) -> Iterator[Outcome]:
        spec = structout.JsonSchema(case.schema, key_order="schema")  # Otherwise the engine's grammar is a wider one.
        for instance in case.valid:
            ours = self.manager.grammar_init(spec).result()
            try:
                theirs = self.reference.grammar_init(spec).result()
            except (structout.LimitError, structout.GrammarError) as error:
                yield "llguidance refuses", _cause(error)
                return
            for token in self.tokens(instance):
                mask, expected = ours.bitmask(), theirs.bitmask()
                if error := ours.error or theirs.error:
                    raise RuntimeError(error)
                if not np.array_equal(mask, expected):
                    yield "DIFFERENT MASKS", self._difference(ours, mask, expected)
                    return
                yield "equal masks", ""
                if not allows(mask, token):  # The instance's keys are in another order than the schema's.
                    break
                if not (ours.accept(token) and theirs.accept(token)):
                    raise RuntimeError("the mask and accept disagree")

    def _difference(self, matcher: structout.Matcher, mask: np.ndarray, expected: np.ndarray) -> str:
        text = b"".join(map(self.tokenizer.token_bytes, matcher.tokens))
        extra, missing = (
            [self.tokenizer.pieces[token] for token in allowed(row)[:3]] for row in (mask & ~expected, expected & ~mask)
        )
        return f"after {text[-40:]!r}, extra {extra}, missing {missing}"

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
        for backend in _BACKENDS if self.backend == "auto" else [self.backend]:
            try:
                matcher = self.manager.grammar_init(case.schema, backend=backend).result()
            except (structout.LimitError, structout.GrammarError) as error:
                yield f"{backend} refuses", _cause(error)
                continue
            matcher.bitmask()  # An engine may leave its compile, and so its complaint, until the first mask.
            yield ("FAULT", f"{backend}: {matcher.error}") if matcher.error else (f"{backend} takes", "")

    def _verdict(self, case: Case, matcher: structout.Matcher, unfinished: str) -> Outcome:
        if matcher.error:
            return "DEAD END", str(matcher.error)
        if not matcher.finished:
            return unfinished, ""
        try:
            reason = why_invalid(case.schema, b"".join(map(self.tokenizer.token_bytes, matcher.tokens[:-1])))
        except LookupError:
            return "finished, but the validator refuses the schema", ""
        return ("INVALID", reason) if reason else ("valid", "")


def _cause(error: structout.LimitError | structout.GrammarError) -> str:
    return f"limit: {error.limit}" if isinstance(error, structout.LimitError) else _without_particulars(error.reason)


def _without_particulars(message: str) -> str:
    """Without its quotations and numbers, so that causes of one kind are counted together."""
    return re.sub(r"""(["']).*?\1|\d+""", "_", message)[:90]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("measure", choices=["corpus", "suite", "engines", "walks", "budget", "printed"])
    parser.add_argument("folder", type=Path)
    parser.add_argument("--backend", choices=["auto", *_BACKENDS], default="auto", help="printed takes auto as all")
    parser.add_argument("--every", type=int, default=1, metavar="N", help="take every Nth schema")
    parser.add_argument("--uncached", action="store_true", help="for engines: keep none of llguidance's masks")
    arguments = parser.parse_args()

    cases = (official_suite if arguments.measure == "suite" else maskbench)(arguments.folder, arguments.every)
    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    with Log() as log:
        judge = Judge(arguments.backend, log, arguments.uncached)
        for case in cases:
            for verdict, cause in judge.outcomes(arguments.measure, case):
                names[verdict][cause].append(case.name)
    report(names)
    return int(any(verdict.isupper() for verdict in names))


def report(names: dict[str, dict[str, list[str]]]) -> None:
    counts = {verdict: sum(map(len, causes.values())) for verdict, causes in names.items()}
    for verdict in sorted(counts, key=counts.get, reverse=True):
        print(f"{counts[verdict]:>9,}  {counts[verdict] / sum(counts.values()):6.1%}  {verdict}")
        for cause, cases in sorted(names[verdict].items(), key=lambda item: -len(item[1])):
            if cause or not re.match("pass|valid$|equal|rightly|.* takes$", verdict):
                print(f"{len(cases):>19,}  {cause} ({', '.join(list(dict.fromkeys(cases))[:12])})")


if __name__ == "__main__":
    sys.exit(main())
