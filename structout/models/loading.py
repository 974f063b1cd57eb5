"""Loading with transformers, and the one error for a model that does not load."""

import math
import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from structout.errors import StructoutError
from structout.hosts.transformers.runner import TransformersRunner
from structout.models.shards import Tensor, write_joined
from structout.tokenizer.gguf_header import Header, TensorInfo

USE_LLAMA_CPP = "install the llama-cpp extra (pip install llama-cpp-python)"


def load_pretrained(source: str, **options: Any) -> TransformersRunner:
    import torch
    import transformers

    config = transformers.AutoConfig.from_pretrained(source, trust_remote_code=False, **options)
    kind: Any = transformers.AutoModelForSeq2SeqLM if config.is_encoder_decoder else transformers.AutoModelForCausalLM
    device = torch.accelerator.current_accelerator() if torch.accelerator.is_available() else None
    # Most CPUs have no arithmetic in half precision.
    dtype = "auto" if device else torch.float32
    model, report = kind.from_pretrained(
        source, config=config, dtype=dtype, trust_remote_code=False, output_loading_info=True, **options
    )
    if missing := report["missing_keys"]:  # transformers would make them up
        raise ValueError(f"it lacks {len(missing):,} weights of a {type(model).__name__}, such as {min(missing)}")
    return TransformersRunner(model.to(device or "cpu"))


def load_unpacked(header: Header, tensors: Sequence[Tensor]) -> TransformersRunner:
    """A GGUF model, with its weights unpacked by transformers."""
    with tempfile.TemporaryDirectory() as scratch:
        path = tensors[0].path.absolute()
        if header.get("split.count", int, 0) > 1:  # transformers reads only one file.
            write_joined(path := Path(scratch, "joined.gguf"), header, tensors)
        runner = load_pretrained(str(path.parent), gguf_file=str(path))
    for module in runner.model.modules():
        if getattr(module, "rope_type", None) == "default":
            _scale_rope(module, header, tensors)
    return runner


def _scale_rope(rope: Any, header: Header, tensors: Sequence[Tensor]) -> None:
    """transformers does not read a file's linear or YaRN scaling, nor Llama 3.1's factor for each frequency."""
    from transformers.modeling_rope_utils import ROPE_INIT_FUNCTIONS

    prefix, config = f"{header.architecture}.rope.scaling", rope.config
    kind, factor = header.get(f"{prefix}.type", str, "linear"), header.get(f"{prefix}.factor", float)
    if factor and kind in ("linear", "yarn"):
        trained = header.get(f"{prefix}.original_context_length", int, config.max_position_embeddings)
        scaling = {"rope_type": kind, "factor": factor, "original_max_position_embeddings": trained}
        name = "rope_parameters" if hasattr(config, "rope_parameters") else "rope_scaling"  # transformers 5, or 4
        setattr(config, name, (getattr(config, name) or {}) | scaling)
        rope.inv_freq, rope.attention_scaling = ROPE_INIT_FUNCTIONS[kind](config, rope.inv_freq.device)
    for tensor in tensors:
        if tensor.info.name == "rope_freqs.weight":
            rope.inv_freq = rope.inv_freq / rope.inv_freq.new_tensor(tensor.weights()[0])


def check_memory(tensors: Sequence[TensorInfo]) -> int:
    """The bytes that the weights take once they are unpacked. It is an error if so many are not free."""
    import psutil  # type: ignore[import-untyped]

    needed, free = 4 * sum(math.prod(tensor.shape) for tensor in tensors), psutil.virtual_memory().available
    with suppress(OSError, ValueError):  # In a container, psutil sees the host's memory.
        free = min(free, int(Path("/sys/fs/cgroup/memory.max").read_text()))
    if needed > free:
        raise StructoutError(
            f"transformers would unpack the weights to {needed / 1e9:,.1f} GB, and {free / 1e9:,.1f} GB of memory are "
            f"free; to run them as they are, {USE_LLAMA_CPP}"
        )
    return needed


@contextmanager
def loading(name: object, advice: str = "") -> Iterator[None]:
    """The errors of transformers, the hub client and llama.cpp share no base class, and some run to pages."""
    try:
        yield
    except StructoutError:
        raise
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise StructoutError(f"cannot load {name}: {reason}{advice}") from error
