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
from structout.models.gguf import GgufModel
from structout.smoke_test.results import Doubt, refuse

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
_HEAD_NORMS, _POST_NORMS = ("attn_q_norm", "attn_k_norm"), ("post_attention_norm", "post_ffw_norm")
_LIKE_LLAMA: dict[str, tuple[str, ...]] = {
    **dict.fromkeys(("llama", "mistral3", "smollm3", "granite", "granitemoe", "qwen2", "gemma"), ()),
    **dict.fromkeys(("qwen3", "qwen3moe"), _HEAD_NORMS),
    "gemma2": _POST_NORMS,
    "gemma3": _HEAD_NORMS + _POST_NORMS,
}
"""Architectures with Llama's layer, and the norms that each adds to it. The keys give the shape of each tensor."""
_NEED_ROPE_BASE = {*_LIKE_LLAMA, "qwen2moe", "phi3", "phimoe", "olmo2", "olmoe", "gpt-oss"} - {"gemma", "gemma2"}
"""For others, the converter may leave the rope base out, and mean llama.cpp's default."""
_UNIFORM = {*_LIKE_LLAMA, *_NEED_ROPE_BASE, "gpt2", "gptneox", "phi2", "falcon", "starcoder2", "command-r"}
"""All their layers have the same tensors."""
_ROPE_SCALINGS = ("none", "linear", "yarn", "longrope")
_UPGRADE = "if it is new, pip install -U gguf"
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
    name, keys = model.header.architecture, model.settings
    kind = next((kind for kind, known in gguf.MODEL_ARCH_NAMES.items() if known == name), None)
    if kind not in gguf.MODEL_TENSORS:
        raise StructoutError(f"general.architecture is {name!r}, which is unknown; {_UPGRADE}")
    if not (shapes := {tensor.name: tensor.shape for tensor in model.tensor_list}):
        raise StructoutError("the file has no tensors")
    if len(shapes) < len(model.tensor_list):
        raise StructoutError(f"{len(model.tensor_list) - len(shapes):,} tensors have the name of another")
    refuse(_key_faults(model))
    if (used := keys.get("expert_used_count", 0)) > (experts := keys.get("expert_count", 0)):
        raise StructoutError(f"{name}.expert_used_count is {used}, but the model has {experts} experts")
    known = {gguf.TENSOR_NAMES[tensor] for tensor in gguf.MODEL_TENSORS[kind]}
    strangers = [tensor for tensor in shapes if _LAYER.sub("{bid}", _SUFFIX.sub("", tensor)) not in known]
    if strangers:
        raise StructoutError(f"a {name} model has no tensor {strangers[0]}; {_UPGRADE}")
    refuse(_layer_faults(shapes, keys["block_count"], are_alike=name in _UNIFORM))
    refuse(_shape_faults(shapes, _expected_shapes(model, shapes)))
    if name in _NEED_ROPE_BASE:
        _check_rope(keys, name, has_reference)
    weights = sum(map(math.prod, shapes.values()))
    return f"{name}, with {keys['block_count']} layers, {len(shapes):,} tensors and {weights:,} weights"


def _key_faults(model: GgufModel) -> Iterator[str]:
    name, keys = model.header.architecture, model.settings
    required = ["context_length", "embedding_length", "block_count"]
    if name in _LIKE_LLAMA:
        required += ["feed_forward_length", "attention.head_count", RMS_EPSILON]
    elif not keys.keys() & {RMS_EPSILON, EPSILON}:
        yield f"{name}.{RMS_EPSILON} or {name}.{EPSILON} is missing"
    if keys.get("expert_count"):
        required.append("expert_used_count")
    if (scaling := keys.get("rope.scaling.type", "none")) not in _ROPE_SCALINGS:
        yield f"{name}.rope.scaling.type is {scaling!r}, and llama.cpp knows only {', '.join(_ROPE_SCALINGS)}"
    for key, expected in _TYPES.items():
        if (value := keys.get(key)) is None:
            if key in required:
                yield f"{name}.{key} is missing"
        elif key in _PER_LAYER and isinstance(value, array):
            if len(value) != keys.get("block_count"):
                yield f"{name}.{key} has {len(value)} entries for {keys.get('block_count')} layers"
        elif (found := GGUFValueType(model.header.value_types[f"{name}.{key}"])) != expected:
            yield f"{name}.{key} is of type {found.name}, and llama.cpp takes only {expected.name}"
        elif not 0 < value < math.inf and (key in required or isinstance(value, float)):  # Mamba has 0 heads.
            yield f"{name}.{key} is {value}"


def _layer_faults(shapes: _Shapes, count: int, *, are_alike: bool) -> Iterator[str]:
    layers: dict[str, set[int]] = defaultdict(set)
    for name in shapes:
        # A decoder has a count of its own, and only the layers that are quantized to NVFP4 have scales.
        if (number := _LAYER.search(name)) and not name.startswith("dec.") and not name.endswith("scale"):
            layers[_LAYER.sub("{}", name)].add(int(number[0]))
    if (found := 1 + max(map(max, layers.values()), default=-1)) != count:
        yield f"block_count is {count}, but the file has the tensors of {found} layers"
        return
    for name, present in layers.items():
        # Other models may mix kinds of layers, but none differs in just one layer that is neither first nor last.
        is_one_hole = count > 8 and len(present) == count - 1 and {0, count - 1} <= present
        if len(present) < count and (are_alike or is_one_hole):
            yield f"{name.format(next(layer for layer in range(count) if layer not in present))} is missing"


def _expected_shapes(model: GgufModel, shapes: _Shapes) -> _Shapes:
    """The tensors that must be there."""
    name, keys = model.header.architecture, model.settings
    width, tokens = keys["embedding_length"], len(model.header.strings("tokenizer.ggml.tokens"))
    table = (width, tokens) if tokens else (width, shapes.get("token_embd.weight", (0,))[-1])
    expected: dict[str, tuple[int, ...]] = {"token_embd.weight": table}
    if "output.weight" in shapes:
        expected["output.weight"] = table
    if name not in _LIKE_LLAMA or any(isinstance(keys.get(key), array) for key in _PER_LAYER):
        return expected
    heads, inner = keys["attention.head_count"], keys["feed_forward_length"]
    kv_heads = keys.get("attention.head_count_kv", heads)
    key_length, value_length = (keys.get(f"attention.{kind}_length", width // heads) for kind in ("key", "value"))
    layer: dict[str, tuple[int, ...]] = {
        "attn_norm": (width,),
        "attn_q": (width, heads * key_length),
        "attn_k": (width, kv_heads * key_length),
        "attn_v": (width, kv_heads * value_length),
        "attn_output": (heads * value_length, width),
        "ffn_norm": (width,),
        **{norm: (key_length if norm in _HEAD_NORMS else width,) for norm in _LIKE_LLAMA[name]},
    }
    if experts := keys.get("expert_count"):
        inner = keys.get("expert_feed_forward_length", inner)
        layer |= {"ffn_gate_exps": (width, inner, experts), "ffn_up_exps": (width, inner, experts)}
        layer |= {"ffn_down_exps": (inner, width, experts), "ffn_gate_inp": (width, experts)}
    else:
        layer |= {"ffn_gate": (width, inner), "ffn_up": (width, inner), "ffn_down": (inner, width)}
    layers = {f"blk.{at}.{kind}.weight": shape for at in range(keys["block_count"]) for kind, shape in layer.items()}
    return expected | {"output_norm.weight": (width,)} | layers


def _shape_faults(shapes: _Shapes, expected: _Shapes) -> Iterator[str]:
    for name, shape in expected.items():
        if name not in shapes:
            yield f"{name} is missing"
        elif (*shapes[name], 1, 1, 1)[:4] != (*shape, 1, 1, 1)[:4]:
            yield f"{name} has the shape {list(shapes[name])}, where the keys and the vocabulary give {list(shape)}"


def _check_rope(keys: Mapping[str, Any], name: str, has_reference: bool) -> None:
    if name in _LIKE_LLAMA and isinstance(heads := keys["attention.head_count"], int):
        head = keys.get("attention.key_length", keys["embedding_length"] // heads)
        if (rotated := keys.get("rope.dimension_count", head)) != head:
            raise StructoutError(f"{name}.rope.dimension_count is {rotated}, but a head has {head} dimensions")
    # A wrong base hardly shows in a short text. Few models reach past 4,096 tokens with the default one, unscaled.
    context = keys["context_length"]
    is_long = context > 4096 and not any(key.startswith("rope.scal") for key in keys)
    if "rope.freq_base" not in keys:
        reason = f"{name}.rope.freq_base is missing, so llama.cpp takes {DEFAULT_ROPE_BASE:,}"
        raise StructoutError(f"{reason}, too little for {context:,} tokens") if is_long else Doubt(reason)
    if is_long and keys["rope.freq_base"] <= DEFAULT_ROPE_BASE and not has_reference:
        raise Doubt(f"a rope base of {keys['rope.freq_base']:g} is low for {context:,} tokens; check with --reference")
