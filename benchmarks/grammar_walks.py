"""Random walks over the `.lark` and `.gbnf` files of a folder, on Llama 3: `python -m benchmarks.grammar_walks FOLDER`.

lark judges the finished texts of each grammar that it can load. A verdict in capitals makes the exit status 1.
"""

import argparse
import random
import sys
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path

import structout
from benchmarks.exactness import report
from tests.support.grammars import judge_of, masks_let_through, random_text
from tests.support.tokenizers import llama3


def outcomes(path: Path, walks: int) -> Iterator[tuple[str, str]]:
    spec = (structout.Lark if path.suffix == ".lark" else structout.Ebnf)(path.read_text("utf-8"))
    try:
        grammar = structout.compile(spec, llama3())
    except structout.GrammarError as error:
        yield "refused", "%declare" if "%declare" in error.reason else error.reason
        return
    for sample in path.parent.glob(f"{path.stem}.sample*.txt"):
        yield "passing sample" if masks_let_through(grammar, sample.read_text("utf-8")) else "SAMPLE REJECTED", ""
    try:
        grammar.matcher(max_tokens=0)
    except structout.LimitError as error:
        shortest = error.needed
    is_valid, rng = judge_of(grammar), random.Random(path.name)
    for max_tokens in [None, shortest + 5, shortest + 30] * walks:
        try:
            text = random_text(grammar, rng, max_tokens)
        except AssertionError:
            yield "DEAD END OR OVER BUDGET", ""
        else:
            yield "still going with no budget" if text is None else "valid" if is_valid(text) else "INVALID", ""


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--walks", type=int, default=3, help="for each grammar, with no budget and with each of two")
    arguments = parser.parse_args()

    names: dict[str, dict[str, list[str]]] = defaultdict(lambda: defaultdict(list))
    for path in sorted([*arguments.folder.glob("*.lark"), *arguments.folder.glob("*.gbnf")]):
        for verdict, cause in outcomes(path, arguments.walks):
            names[verdict][cause].append(path.name)
    report(names)
    return int(any(verdict.isupper() for verdict in names))


if __name__ == "__main__":
    sys.exit(main())
