"""vLLM's own manager, with its default backend, as a contender in the step benchmark. It needs vLLM's environment."""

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
from vllm.sampling_params import StructuredOutputsParams
from vllm.v1.request import Request
from vllm.v1.structured_output import StructuredOutputManager

import structout
from tests.support.tokenizers import llama3_encoding
from tests.support.vllm_config import config_from


class VllmManager:
    """Makes the calls that vLLM's scheduler makes in a step. `tokenizer` is Llama 3's."""

    name = "vLLM's manager"

    def __init__(self, tokenizer: structout.Tokenizer) -> None:
        self._stop = min(tokenizer.stop_tokens)
        self._ids = map(str, count())
        with tempfile.TemporaryDirectory() as folder:  # vLLM reads its tokenizer and vocabulary size from a model
            _write_model(folder, tokenizer.vocab_size, self._stop)
            self.manager = StructuredOutputManager(config_from("--model", folder, "--max-num-seqs", "1024"))

    def start(self, name: str, schema: Any) -> Request:
        params = SamplingParams(structured_outputs=StructuredOutputsParams(json=json.dumps(schema)))
        params.structured_outputs._backend = "xgrammar"  # as the front end would choose
        params.update_from_generation_config({}, self._stop)
        request = Request(next(self._ids), [0], params, None)
        self.manager.grammar_init(request)
        request.structured_output_request._grammar.result()
        return request

    def fill(self, requests: Sequence[Request]) -> np.ndarray:
        by_id = {request.request_id: request for request in requests}
        return self.manager.grammar_bitmask(by_id, list(by_id), {})

    def apply(self, logits: torch.Tensor, masks: np.ndarray) -> None:
        xgrammar.apply_token_bitmask_inplace(logits, torch.from_numpy(masks))

    def accept(self, requests: Sequence[Request], tokens: list[int]) -> list[bool]:
        return [self.manager.accept_tokens(request, [token]) for request, token in zip(requests, tokens, strict=True)]


def _write_model(folder: str, vocab_size: int, stop: int) -> None:
    encoding = llama3_encoding()
    converter = TikTokenConverter(pattern=encoding._pat_str, extra_special_tokens=encoding._special_tokens)
    converter.load_tiktoken_bpe = lambda _: encoding._mergeable_ranks  # tiktoken needs blobfile to write them out
    TokenizersBackend(tokenizer_object=converter.converted(), eos_token=encoding.decode([stop])).save_pretrained(folder)
    LlamaConfig(vocab_size=vocab_size, architectures=["LlamaForCausalLM"]).save_pretrained(folder)
