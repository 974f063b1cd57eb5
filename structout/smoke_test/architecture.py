"""Whether the keys and the list of tensors describe one whole model, as llama.cpp would build it."""

import math
import re
import sys
from array import array
from collections import defaultdict
from collections.abc import Iterator, Mapping
from typing import Any, TypeAlias

import gguf
from gguf import GGUFValueType

from structout.errors import StructoutError
from structout.models.sources import GgufModel
from structout.smoke_test.results import Doubt, refuse
from structout.tokenizer.gguf_header import Header

_Shapes: TypeAlias = Mapping[str, tuple[int, ...]]

RMS_EPSILON, EPSILON = "attention.layer_norm_rms_epsilon", "attention.layer_norm_epsilon"
DEFAULT_ROPE_BASE = 10_000
_TYPES = {
    **dict.fromkeys(("expert_count", "expert_used_count", "attention.sliding_window"), GGUFValueType.UINT32),
    **dict.fromkeys(("context_length", "embedding_length", "block_count"), GGUFValueType.UINT32),
    **dict.fromkeys(("attention.key_length", "attention.value_length", "rope.dimension_count"), GGUFValueType.UINT32),
    **dict.fromkeys(("feed_forward_length", "attention.head_count", "attention.head_count_kv"), GGUFValueType.UINT32),
    **dict.fromkeys((RMS_EPSILON, EPSILON, "rope.freq_base"), GGUFValueType.FLOAT32),
}
_PER_LAYER = ("feed_forward_length", "attention.head_count", "attention.head_count_kv")
_LIKE_LLAMA = ("llama", "mistral3", "smollm3", "granite", "qwen2", "qwen3", "gemma", "gemma2", "gemma3")
"""Their layers are all alike, and the keys give the shape of each tensor."""
_USUAL_ROPE_BASE = ("gemma", "gemma2")
"""Their converter leaves the rope base out, and means llama.cpp's default."""
_SUFFIX = re.compile(r"\.(weight|bias|scale|input_scale)$")
_LAYER = re.compile(r"(?<=blk\.)\d+")


def check_files(model: GgufModel) -> str:
    for name, shard in model.shards.items():
        refuse([f"{name} has the key {key} twice" for key in shard.repeated_keys])
        if shard.byte_order != sys.byteorder:
            raise StructoutError(f"{name} is {shard.byte_order}-endian, which llama.cpp cannot read on this machine")
    size = sum(shard.file_size for shard in model.shards.values())
    return f"{size:,} bytes in {len(model.shards)} {'file' if len(model.shards) == 1 else 'shards'}"


def check_architecture(model: GgufModel, has_reference: bool) -> str:
    header, name = model.header, model.header.get("general.architecture", str)
    kind = next((kind for kind, known in gguf.MODEL_ARCH_NAMES.items() if known == name), None)
    if kind not in gguf.MODEL_TENSORS:
        raise StructoutError(f"general.architecture is {name!r}, which is unknown; if it is new, pip install -U gguf")
    if not (shapes := {tensor.name: tensor.shape for tensor in model.tensor_list}):
        raise StructoutError("the file has no tensors")
    if len(shapes) < len(model.tensor_list):
        raise StructoutError(f"{len(model.tensor_list) - len(shapes):,} tensors have the name of another")
    refuse(list(_key_faults(header, name)))
    keys = model_keys(header)
    known = {gguf.TENSOR_NAMES[tensor] for tensor in gguf.MODEL_TENSORS[kind]}
    strangers = [tensor for tensor in shapes if _LAYER.sub("{bid}", _SUFFIX.sub("", tensor)) not in known]
    refuse([f"a {name} model has no tensor {tensor} (by the tables of the gguf package)" for tensor in strangers])
    refuse(list(_layer_faults(shapes, keys["block_count"], are_alike=name in _LIKE_LLAMA)))
    refuse(list(_shape_faults(shapes, _expected_shapes(header, name, shapes))))
    if name in _LIKE_LLAMA:
        _check_rope(keys, name, has_reference)
    weights = sum(map(math.prod, shapes.values()))
    return f"{name}, with {keys['block_count']} layers, {len(shapes):,} tensors and {weights:,} weights"


def model_keys(header: Header) -> dict[str, Any]:
    """The keys of the model's architecture, without its name: `block_count` for `llama.block_count`."""
    prefix = f"{header.get('general.architecture', str)}."
    return {key.removeprefix(prefix): value for key, value in header.metadata.items() if key.startswith(prefix)}


def _key_faults(header: Header, name: str) -> Iterator[str]:
    keys = model_keys(header)
    required = ["context_length", "embedding_length", "block_count"]
    if name in _LIKE_LLAMA:
        required += ["feed_forward_length", "attention.head_count", RMS_EPSILON]
    elif RMS_EPSILON not in keys:
        required.append(EPSILON)
    for key, expected in _TYPES.items():
        if (value := keys.get(key)) is None:
            if key in required:
                yield f"{name}.{key} is missing"
        elif key in _PER_LAYER and isinstance(value, array):
            if len(value) != keys.get("block_count"):
                yield f"{name}.{key} has {len(value)} entries for {keys.get('block_count')} layers"
        elif (found := GGUFValueType(header.value_types[f"{name}.{key}"])) != expected:
            yield f"{name}.{key} is of type {found.name}, and llama.cpp takes only {expected.name}"
        elif not 0 < value < math.inf and (key in required or isinstance(value, float)):  # Mamba has 0 heads.
            yield f"{name}.{key} is {value}"


def _layer_faults(shapes: _Shapes, count: int, *, are_alike: bool) -> Iterator[str]:
    layers: dict[str, set[int]] = defaultdict(set)
    for name in shapes:
        if (number := _LAYER.search(name)) and not name.startswith("dec."):  # A decoder has a count of its own.
            layers[_LAYER.sub("{}", name)].add(int(number[0]))
    if (found := 1 + max(map(max, layers.values()), default=-1)) != count:
        yield f"block_count is {count}, but the file has the tensors of {found} layers"
        return
    for name, present in layers.items():
        # Other models mix kinds of layers, and their first and last may be special. None has one odd layer between.
        is_one_hole = count > 8 and len(present) == count - 1 and {0, count - 1} <= present
        if len(present) < count and (are_alike or is_one_hole):
            yield f"{name.format(next(layer for layer in range(count) if layer not in present))} is missing"


def _expected_shapes(header: Header, name: str, shapes: _Shapes) -> _Shapes:
    """The tensors that must be there."""
    keys = model_keys(header)
    width, tokens = keys["embedding_length"], len(header.get("tokenizer.ggml.tokens", list, []))
    table = (width, tokens) if tokens else (width, shapes.get("token_embd.weight", (0,))[-1])
    expected: dict[str, tuple[int, ...]] = {"token_embd.weight": table}
    if "output.weight" in shapes:
        expected["output.weight"] = table
    if name not in _LIKE_LLAMA or any(isinstance(keys.get(key), array) for key in _PER_LAYER):
        return expected
    heads, inner = keys["attention.head_count"], keys["feed_forward_length"]
    kv_heads = keys.get("attention.head_count_kv", heads)
    key_length, value_length = (keys.get(f"attention.{kind}_length", width // heads) for kind in ("key", "value"))
    experts, stack = ("_exps", (count,)) if (count := keys.get("expert_count")) else ("", ())
    layer = {
        "attn_norm": (width,),
        "attn_q": (width, heads * key_length),
        "attn_k": (width, kv_heads * key_length),
        "attn_v": (width, kv_heads * value_length),
        "attn_output": (heads * value_length, width),
        "ffn_norm": (width,),
        f"ffn_gate{experts}": (width, inner, *stack),
        f"ffn_up{experts}": (width, inner, *stack),
        f"ffn_down{experts}": (inner, width, *stack),
    }
    layers = {f"blk.{at}.{kind}.weight": shape for at in range(keys["block_count"]) for kind, shape in layer.items()}
    return expected | {"output_norm.weight": (width,)} | layers


def _shape_faults(shapes: _Shapes, expected: _Shapes) -> Iterator[str]:
    for name, shape in expected.items():
        if name not in shapes:
            yield f"{name} is missing"
        elif (*shapes[name], 1, 1, 1)[:4] != (*shape, 1, 1, 1)[:4]:
            yield f"{name} has the shape {list(shapes[name])}, where the keys and the vocabulary give {list(shape)}"


def _check_rope(keys: Mapping[str, Any], name: str, has_reference: bool) -> None:
    if name == "llama" and isinstance(heads := keys["attention.head_count"], int):
        head = keys.get("attention.key_length", keys["embedding_length"] // heads)
        if (rotated := keys.get("rope.dimension_count", head)) != head:
            raise StructoutError(f"llama.rope.dimension_count is {rotated}, but a head has {head} dimensions")
    if name in _USUAL_ROPE_BASE:
        return
    # A wrong base hardly shows in a short text. Few models reach past 4,096 tokens with the default one, unscaled.
    context = keys["context_length"]
    is_long = context > 4096 and not any(key.startswith("rope.scal") for key in keys)
    if "rope.freq_base" not in keys:
        reason = f"{name}.rope.freq_base is missing, so llama.cpp takes {DEFAULT_ROPE_BASE:,}"
        raise StructoutError(f"{reason}, too little for {context:,} tokens") if is_long else Doubt(reason)
    if is_long and keys["rope.freq_base"] <= DEFAULT_ROPE_BASE and not has_reference:
        raise Doubt(f"a rope base of {keys['rope.freq_base']:g} is low for {context:,} tokens; check with --reference")
