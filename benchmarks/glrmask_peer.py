"""glrmask, in a child process: a compile of its own cannot be interrupted, and the child can be killed."""

import json
from array import array
from functools import cache
from multiprocessing import TimeoutError, get_context
from time import perf_counter
from typing import Any

import glrmask
import numpy as np

from tests.support.tokenizers import llama3

_PATIENCE_SECONDS = 10


class Glrmask:
    def __init__(self) -> None:
        self._start()

    def _start(self) -> None:
        self._pool = get_context("spawn").Pool(1)
        self._pool.apply(_run, ({"type": "object"}, []))  # What it builds once for a vocabulary is not timed.

    def run(self, schema: Any, texts: list[list[int]]) -> array | None:
        """As the runs of `cold`."""
        try:
            return self._pool.apply_async(_run, (schema, texts)).get(_PATIENCE_SECONDS)
        except TimeoutError:
            self.close()
            self._start()
            return None

    def close(self) -> None:
        self._pool.terminate()


@cache
def _vocabulary() -> glrmask.Vocab:
    tokenizer = llama3()
    ordinary = set(range(tokenizer.vocab_size)) - set(tokenizer.special_tokens)
    return glrmask.Vocab.from_id_to_bytes({token: tokenizer.pieces[token] for token in sorted(ordinary)})


def _run(schema: Any, texts: list[list[int]]) -> array | None:
    vocabulary, row = _vocabulary(), np.zeros(-(-llama3().vocab_size // 32), np.int32)
    started = perf_counter()
    try:
        constraint = glrmask.Grammar.from_json_schema(json.dumps(schema)).compile(vocabulary)
    except ValueError:
        return None
    constraint.start().fill_mask(row)
    times = array("d", [perf_counter() - started])
    for tokens in texts:
        state = constraint.start()
        for token in tokens:
            started = perf_counter()
            state.fill_mask(row)
            accepted = state.commit_token(token)
            times.append(perf_counter() - started)
            if not accepted:
                return None
    return times
