"""Loading a GGUF tokenizer against transformers, and detokenizing against `DecodeStream`.

python -m benchmarks.tokenizer
"""

import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

from rich.console import Console
from rich.table import Table
from tokenizers.decoders import DecodeStream

from structout import Tokenizer, detokenize_batch, load_tokenizer
from tests.support.gguf import smollm_gguf, vocabulary_gguf
from tests.support.tokenizers import SMOLLM, hub_pipeline, mistral_pipeline, mixed_text

_ROUNDS = 9
_STREAMS = 64
_PROSE = 'The committee said that it would publish the results in March: {"status": "open", "votes": [12, 7]}.\n'

# Each runs in a new process, so nothing is cached. The first line is not timed; imports that follow it are.
_LOADS = {
    "ours": ("import structout", "structout.load_tokenizer(path).encode('Hello')"),
    "first mask": ("import structout", "structout.compile({'type': 'object'}, path).matcher().bitmask()"),
    "transformers": (
        "import transformers.models.llama; from transformers import AutoTokenizer, PreTrainedTokenizerFast",
        "AutoTokenizer.from_pretrained(path.parent, gguf_file=path.name).encode('Hello')",
    ),
}


def main() -> None:
    console = Console()
    console.print(_loading())
    console.print(_detokenizing())


def _loading() -> Table:
    columns = "GGUF file", "transformers", "structout", "times faster", "structout, to first mask"
    table = Table(*columns, title="Seconds from a path to a first encode")
    files = {
        "Llama 3, 128k": vocabulary_gguf("llama3"),
        "Mistral, no merges": vocabulary_gguf("mistral"),
        "SmolLM2 with weights": smollm_gguf(),
    }
    for name, path in files.items():
        ours, theirs, mask = (_in_new_process(path, *_LOADS[kind]) for kind in ("ours", "transformers", "first mask"))
        table.add_row(name, f"{theirs:.2f}", f"{ours:.2f}", f"{theirs / ours:.0f}", f"{mask:.2f}")
    return table


def _in_new_process(path: Path, setup: str, statement: str) -> float:
    program = (
        f"import pathlib, sys, time\npath = pathlib.Path(sys.argv[1])\n{setup}\n"
        f"start = time.perf_counter()\n{statement}\nprint(time.perf_counter() - start)"
    )
    return float(subprocess.run([sys.executable, "-c", program, path], capture_output=True, check=True).stdout)


def _detokenizing() -> Table:
    columns = "vocabulary", "text", "DecodeStream", "step(id)", "step(list)", "batch", "times faster, at least"
    table = Table(*columns, title="Nanoseconds a token")
    for name, pipeline in ("SmolLM2", hub_pipeline(SMOLLM)), ("Mistral", mistral_pipeline()):
        tokenizer = load_tokenizer(pipeline)
        for kind, text in ("prose", _PROSE * 300), ("mixed scripts", mixed_text(0, 2000).replace("\ufffd", "")):
            ids = tokenizer.encode(text)
            columns_of_ids = [[token] * _STREAMS for token in ids[: len(ids) // 8]]
            runs: list[tuple[Callable[[], str], int]] = [
                (partial(_decode_stream, pipeline, ids), len(ids)),
                (partial(_steps, tokenizer, ids), len(ids)),
                (partial(_steps, tokenizer, [[token] for token in ids]), len(ids)),
                (partial(_batches, tokenizer, columns_of_ids), len(columns_of_ids) * _STREAMS),
            ]
            if not all(text.startswith(run()) for run, _ in runs):
                raise RuntimeError("a detokenizer gave another text")
            rounds = [[_seconds(run) / count for run, count in runs] for _ in range(_ROUNDS)]
            theirs, *ours = map(min, zip(*rounds, strict=True))
            table.add_row(name, kind, *(f"{cost * 1e9:.0f}" for cost in (theirs, *ours)), f"{theirs / max(ours):.1f}")
    return table


def _decode_stream(pipeline: Any, ids: Sequence[int]) -> str:
    step = DecodeStream(skip_special_tokens=False).step
    return "".join([step(pipeline, token) or "" for token in ids])


def _steps(tokenizer: Tokenizer, steps: Sequence[int | list[int]]) -> str:
    step = tokenizer.detokenizer().step
    return "".join([step(ids) for ids in steps])


def _batches(tokenizer: Tokenizer, steps: Sequence[list[int]]) -> str:
    streams = [tokenizer.detokenizer() for _ in range(_STREAMS)]
    return "".join([detokenize_batch(streams, ids)[0] for ids in steps])


def _seconds(run: Callable[[], object]) -> float:
    start = time.process_time()
    run()
    return time.process_time() - start


if __name__ == "__main__":
    main()
