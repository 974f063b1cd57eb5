"""Loading with transformers, and the one error for a model that does not load."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from structout.errors import StructoutError
from structout.hosts.runners import TransformersRunner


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


@contextmanager
def loading(name: object) -> Iterator[None]:
    """The errors of transformers, the hub client and llama.cpp share no base class, and some run to pages."""
    try:
        yield
    except StructoutError:
        raise
    except Exception as error:
        reason = next(iter(str(error).strip().splitlines()), type(error).__name__)
        raise StructoutError(f"cannot load {name}: {reason}") from error
