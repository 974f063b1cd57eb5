"""Grammars seen for the first time, beside bare llguidance and glrmask: `python -m benchmarks.grammars [FOLDER]`.

It takes the project's own cases, and the `.lark` and `.gbnf` files of FOLDER. Each grammar is run over its valid texts
(`NAME.sample1.txt`), and over samples until there are enough tokens. A mask comes before each token.
"""

import argparse
import json
from array import array
from collections.abc import Callable, Iterator
from functools import cache, partial
from multiprocessing import TimeoutError, get_context
from pathlib import Path
from statistics import mean, median
from time import perf_counter, thread_time
from typing import NamedTuple

import numpy as np
from llguidance import LLMatcher
from llguidance.gbnf_to_lark import gbnf_to_lark

import structout
from benchmarks.processes import in_new_process
from benchmarks.report import verdict
from tests.support.tokenizers import llama3, llama3_encoding

_CASES = Path(__file__).parents[1] / "tests" / "data" / "grammar-cases.json"
_ENOUGH_TOKENS = 100
_GLRMASK_SECONDS = 1.5
_LONG_GRAMMAR = "lark-dies-script"


class Workload(NamedTuple):
    name: str
    spec: structout.Lark | structout.Ebnf
    texts: list[list[int]]


def _sources(folder: Path | None) -> Iterator[tuple[str, structout.Lark | structout.Ebnf, list[str]]]:
    for case in json.loads(_CASES.read_bytes()):
        yield case["id"], (structout.Lark if case["kind"] == "lark" else structout.Ebnf)(case["spec"]), case["accept"]
    for path in sorted([*folder.glob("*.lark"), *folder.glob("*.gbnf")]) if folder else ():
        spec = (structout.Lark if path.suffix == ".lark" else structout.Ebnf)(path.read_text("utf-8"))
        yield path.name, spec, [sample.read_text("utf-8") for sample in folder.glob(f"{path.stem}.sample*.txt")]


def workloads(folder: Path | None) -> list[Workload]:
    """Sampling warms caches, so this runs in a process of its own."""
    found = []
    for name, spec, texts in _sources(folder):
        try:
            grammar = structout.compile(spec)
        except structout.GrammarError as error:
            print(f"{name} is refused: {error}")
            continue
        tokens = list(map(llama3().encode_fragment, texts))
        for seed in range(_ENOUGH_TOKENS // 2):
            if sum(map(len, tokens)) < _ENOUGH_TOKENS:
                tokens.append(llama3().encode_fragment(grammar.sample(seed))[: 2 * _ENOUGH_TOKENS])
        found.append(Workload(name, spec, tokens))
    return found


def _timed(start: Callable[[], Callable[[int], bool]], texts: list[list[int]], first_mask: float) -> list[array]:
    """The seconds to the first mask, and those of each text's tokens up to the first that is refused."""
    times = [array("d", [first_mask])]
    for tokens in texts:
        step = start()
        times.append(array("d"))
        for token in tokens:
            started = thread_time()
            if not step(token):
                break
            times[-1].append(thread_time() - started)
    return times


def run_structout(manager: structout.StructuredOutputManager, work: Workload) -> list[array]:
    def start() -> Callable[[int], bool]:
        batch = [grammar.matcher()]
        return lambda token: manager.grammar_bitmask(batch) is not None and manager.accept_tokens(batch, [token])[0]

    started = thread_time()
    grammar = structout.compile(work.spec, llama3())
    manager.grammar_bitmask([grammar.matcher()])
    return _timed(start, work.texts, thread_time() - started)


def _as_lark(spec: structout.Lark | structout.Ebnf) -> str:
    """The peers read GBNF through llguidance's converter."""
    try:
        return spec.text if isinstance(spec, structout.Lark) else gbnf_to_lark(spec.text)
    except Exception:
        return ""


@cache
def _llguidance_tokenizer() -> object:
    from llguidance.tiktoken import lltokenizer_from_encoding

    return lltokenizer_from_encoding(llama3_encoding(), eos_token=min(llama3().stop_tokens))


def run_llguidance(work: Workload) -> list[array] | None:
    def start() -> Callable[[int], bool]:
        matcher = template.deep_copy()
        return lambda token: matcher.unsafe_compute_mask_ptr(*place) or matcher.consume_token(token)

    row, tokenizer = np.zeros(-(-llama3().vocab_size // 32), np.int32), _llguidance_tokenizer()
    place, started = (row.ctypes.data, row.nbytes), thread_time()
    template = LLMatcher(tokenizer, _as_lark(work.spec), log_level=0)
    template.unsafe_compute_mask_ptr(*place)
    return None if template.is_error() else _timed(start, work.texts, thread_time() - started)


def run_glrmask(work: Workload) -> list[array] | None:
    """It compiles on several threads, so its first mask is by the clock."""
    import glrmask

    from benchmarks.glrmask_peer import _vocabulary as vocabulary

    def start() -> Callable[[int], bool]:
        state = constraint.start()
        return lambda token: (state.fill_mask(row), state.commit_token(token))[1]

    row, words, started = np.zeros(-(-llama3().vocab_size // 32), np.int32), vocabulary(), perf_counter()
    try:
        constraint = glrmask.Grammar.from_lark(_as_lark(work.spec)).compile(words)
        constraint.start().fill_mask(row)
        return _timed(start, work.texts, perf_counter() - started)
    except ValueError:
        return None


def _glrmask_runs(works: list[Workload]) -> list[list[array] | None]:
    """In a child, which is killed when a compile takes too long. The grammars after three such ones are left out."""
    runs: list[list[array] | None] = []
    for _ in range(3):
        with get_context("spawn").Pool(1) as pool:
            pool.apply(run_glrmask, (Workload("", structout.Lark('start: "a"'), []),))
            try:
                for work in works[len(runs) :]:
                    runs.append(pool.apply_async(run_glrmask, (work,)).get(_GLRMASK_SECONDS))
                break
            except TimeoutError:
                runs.append(None)
    return runs + [None] * (len(works) - len(runs))


def _figures(ours: list[array], theirs: list[array] | None) -> tuple[float, float, float, float] | None:
    """Our first mask and mean token, and the peer's. Only the tokens that both take count."""
    pairs = [
        pair for own, peer in zip(ours[1:], (theirs or ours)[1:], strict=True) for pair in zip(own, peer, strict=False)
    ]
    if theirs is None or len(pairs) < 10:
        return None
    return ours[0][0], mean(own for own, _ in pairs), theirs[0][0], mean(peer for _, peer in pairs)


def _report(peer: str, works: list[Workload], ours: list[list[array]], theirs: list[list[array] | None]) -> None:
    rows = {w.name: row for w, *runs in zip(works, ours, theirs, strict=True) if (row := _figures(*runs))}
    firsts = {name: row[0] / row[2] for name, row in rows.items()}
    tokens = {name: row[1] / row[3] for name, row in rows.items()}
    print(f"\nBeside {peer}, on the {len(rows)} of {len(works)} grammars that it takes; the ten worst:")
    print(f"{'':32}{'first mask, ms':>26}{'token, µs':>26}")
    for name in sorted(tokens, key=tokens.__getitem__)[-10:]:
        first, token, their_first, their_token = rows[name]
        print(f"{name:32}{first * 1e3:10.1f}{their_first * 1e3:8.1f}{firsts[name]:7.2f}x", end="")
        print(f"{token * 1e6:10.1f}{their_token * 1e6:8.1f}{tokens[name]:7.2f}x")
    for title, ratio, target in (
        ("token, median grammar", median(tokens.values()), 0.5),
        ("token, worst grammar", max(tokens.values()), 5),
        ("first mask, median grammar", median(firsts.values()), 2),
        ("first mask, worst grammar", max(firsts.values()), None),
    ):
        goal = f"at most {target}x: {verdict(ratio <= target)}" if target and peer == "llguidance" else ""
        print(f"{title:32}{ratio:8.2f}x  {goal}")


def _long_program(run: Callable[[Workload], list[array]], works: list[Workload]) -> None:
    work = next(work for work in works if work.name == _LONG_GRAMMAR)
    grammar = structout.compile(work.spec)
    tokens = llama3().encode_fragment("\n".join(grammar.sample(seed) for seed in range(400)))
    (times,) = run(work._replace(texts=[tokens]))[1:]
    fifths = " ".join(f"{part.mean() * 1e6:.1f}" for part in np.array_split(np.array(times), 5))
    print(f"\nµs a token in each fifth of a program of {len(times):,} tokens: {fifths}")


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.grammars", description=__doc__)
    parser.add_argument("folder", type=Path, nargs="?")
    parser.add_argument("--glrmask", action="store_true", help="run it too; it compiles ahead of time, which is slow")
    arguments = parser.parse_args()

    works = in_new_process(workloads, arguments.folder)
    with structout.StructuredOutputManager(llama3()) as manager:
        manager.warm_up()
        run = partial(run_structout, manager)
        for contender in run, run_llguidance:  # What they build once for a process is not timed.
            contender(Workload("", structout.Lark("start: /\\w/\n%import common.WS"), []))
        ours, theirs = zip(*((run(work), run_llguidance(work)) for work in works), strict=True)
        for work, times in zip(works, ours, strict=True):
            assert list(map(len, times[1:])) == list(map(len, work.texts)), f"a text of {work.name} was refused"
        _report("llguidance", works, list(ours), list(theirs))
        _long_program(run, works)
    if arguments.glrmask:
        _report("glrmask", works, list(ours), _glrmask_runs(works))


if __name__ == "__main__":
    main()
