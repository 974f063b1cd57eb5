"""vLLM's own manager and structout's adapter, as contenders in the step benchmark. It needs vLLM's environment.

`python -m benchmarks.vllm_peer` races the two alone.
"""

import json
import os
import tempfile
from collections.abc import Sequence
from itertools import count
from typing import Any

os.environ.setdefault("VLLM_TARGET_DEVICE", "cpu")
os.environ.setdefault("VLLM_LOGGING_LEVEL", "ERROR")

import numpy as np
import torch
import xgrammar
from transformers import LlamaConfig, TokenizersBackend
from transformers.convert_slow_tokenizer import TikTokenConverter
from vllm import SamplingParams
from vllm.config import VllmConfig
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.outputs import ModelRunnerOutput
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

import structout
from benchmarks.report import show
from benchmarks.step import race, warm
from benchmarks.workload import SCHEMAS
from structout.hosts.serving.settings import Settings
from structout.hosts.vllm import manager as adapter
from tests.support.tokenizers import llama3, llama3_encoding
from tests.support.vllm_config import config_from


class VllmManager:
    """Makes the calls that vLLM's scheduler makes in a step. `tokenizer` is Llama 3's."""

    name = "vLLM's manager"

    def __init__(self, tokenizer: structout.Tokenizer) -> None:
        self._requests: dict[str, Request] = {}
        self._stop = min(tokenizer.stop_tokens)
        self._ids = map(str, count())
        with tempfile.TemporaryDirectory() as folder:  # vLLM reads its tokenizer and vocabulary size from a model
            _write_model(folder, tokenizer.vocab_size, self._stop)
            self.manager = self._manager_for(config_from("--model", folder, "--max-num-seqs", "1024"))

    def _manager_for(self, config: VllmConfig) -> StructuredOutputManager:
        return StructuredOutputManager(config)

    def start(self, name: str, schema: Any) -> Request:
        params = SamplingParams(max_tokens=1024, structured_outputs=StructuredOutputsParams(json=json.dumps(schema)))
        params.structured_outputs._backend = "xgrammar"  # as the front end would choose
        params.update_from_generation_config({}, self._stop)
        request = Request(next(self._ids), [0], params, None)
        self.manager.grammar_init(request)
        request.structured_output_request._grammar.result()
        assert request.structured_output_request.is_grammar_ready
        self._requests[request.request_id] = request
        return request

    def fill(self, requests: Sequence[Request]) -> np.ndarray:
        self._batch = [request.request_id for request in requests]
        return self.manager.grammar_bitmask(self._requests, self._batch, {})

    def apply(self, logits: torch.Tensor, masks: np.ndarray) -> None:
        xgrammar.apply_token_bitmask_inplace(logits, torch.from_numpy(masks))

    def accept(self, requests: Sequence[Request], tokens: list[int]) -> list[bool]:
        return [self.manager.accept_tokens(request, [token]) for request, token in zip(requests, tokens, strict=True)]


class Adapter(VllmManager):
    def __init__(self, tokenizer: structout.Tokenizer, settings: Settings) -> None:
        self.name = "structout's adapter" + ", budget" * settings.budget
        self._settings = settings
        super().__init__(tokenizer)

    def _manager_for(self, config: VllmConfig) -> StructuredOutputManager:
        return adapter.VllmManager(config, self._settings)

    def accept(self, requests: Sequence[Request], tokens: list[int]) -> list[bool]:
        if self._settings.budget:
            output = ModelRunnerOutput(req_ids=self._batch, sampled_token_ids=[[token] for token in tokens])
            assert not list(self.manager.cut_overruns(self._requests, output))
        return super().accept(requests, tokens)


def _write_model(folder: str, vocab_size: int, stop: int) -> None:
    encoding = llama3_encoding()
    converter = TikTokenConverter(pattern=encoding._pat_str, extra_special_tokens=encoding._special_tokens)
    converter.load_tiktoken_bpe = lambda _: encoding._mergeable_ranks  # tiktoken needs blobfile to write them out
    TokenizersBackend(tokenizer_object=converter.converted(), eos_token=encoding.decode([stop])).save_pretrained(folder)
    LlamaConfig(vocab_size=vocab_size, architectures=["LlamaForCausalLM"]).save_pretrained(folder)


def main(count: int = 600) -> None:
    torch.set_num_threads(1)
    tokenizer, names = llama3(), list(SCHEMAS)
    contenders = [Adapter(tokenizer, Settings(budget=True)), Adapter(tokenizer, Settings()), VllmManager(tokenizer)]
    for contender in contenders:
        warm(contender, names, count)
    rows = {
        f"batch {batch}": race(contenders, names, batch, count // part, False) for batch, part in ((32, 4), (256, 1))
    }
    show("Warm step in vLLM's scheduler, µs a row", rows)


if __name__ == "__main__":
    main()
