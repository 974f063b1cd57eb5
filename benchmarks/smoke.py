"""The measurements behind the smoke test's limits: sound files of three models, and broken copies of one.

Needs `llama-quantize`. With llama-cpp-python installed, llama.cpp runs the files. `--models` picks fewer.
"""

import argparse
import tempfile
from pathlib import Path

import numpy as np

from structout.models.gguf import GgufModel
from structout.smoke_test.inference import Inference
from structout.smoke_test.layout import likenesses
from structout.smoke_test.limits import explained_divergence, quantization_noise
from structout.smoke_test.reference import divergence
from tests.support.broken_gguf import edited, unpermuted
from tests.support.gguf import gpt2_gguf, quantized, smollm_gguf

MODELS = {
    "135M": smollm_gguf,
    "360M": lambda: smollm_gguf("HuggingFaceTB/SmolLM2-360M-Instruct"),
    "gpt2": gpt2_gguf,
}
BREAKAGES = {
    "unpermuted": {"tensors": unpermuted(range(30))},
    "one transposed": {"tensors": {"blk.15.attn_q.weight": np.transpose}},
    "one zeroed": {"tensors": {"blk.15.ffn_down.weight": np.zeros_like}},
    "rope base 10,000": {"keys": {"llama.rope.freq_base": 1e4}},
}


def measure(name, path, reference=None):
    model = GgufModel(str(path))
    inference = Inference(model, model.runner())
    text, recall = inference.bits()
    found = 0 if reference is None else divergence(reference, inference.predictions)
    limit = explained_divergence(quantization_noise(model.tensor_list))
    stream = [each for kinds, layers in likenesses(model).items() for each in layers if len(kinds) == 1]
    figures = text, recall, found, limit, min(each.found for each in stream), max(each.otherwise for each in stream)
    print(f"{name:24}", *(f"{figure:10.3f}" for figure in figures), flush=True)
    return inference.predictions


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(MODELS))
    parser.add_argument("--types", nargs="+", default=["Q8_0", "Q4_K_M", "Q4_0", "Q2_K"])
    arguments = parser.parse_args()
    print(" " * 24, *(f"{title:>10}" for title in ("text", "recall", "KL", "KL limit", "likeness", "transposed")))
    for name in arguments.models:
        f16 = MODELS[name]()
        reference = measure(f"{name} F16", f16)
        for kind in arguments.types:
            measure(f"{name} {kind}", quantized(f16, kind), reference)
        for breakage, change in BREAKAGES.items() if name == "135M" else ():
            with tempfile.TemporaryDirectory() as scratch:
                path = edited(quantized(f16, "Q8_0"), Path(scratch, "broken.gguf"), **change)
                measure(f"  Q8_0, {breakage}", path, reference)


if __name__ == "__main__":
    main()
