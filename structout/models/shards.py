"""The files of a GGUF model, and the tensors in them."""

import math
import re
from array import array
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from structout.errors import StructoutError
from structout.tokenizer.files import blaming
from structout.tokenizer.gguf_header import Header, TensorInfo
from structout.tokenizer.locate import VocabularyFile


class Tensor(NamedTuple):
    """A tensor's place on disk."""

    info: TensorInfo
    path: Path
    start: int

    def rows(self) -> NDArray[np.uint8]:
        """The bytes of each row, as they are quantized. They are mapped, and leave the memory with the array."""
        return np.memmap(self.path, np.uint8, "r", self.start, (math.prod(self.info.shape[1:]), row_size(self.info)))

    def weights(self, rows: slice = slice(None)) -> NDArray[np.float32]:
        import gguf

        return gguf.dequantize(self.rows()[rows], gguf.GGMLQuantizationType(self.info.type))


def block_of(tensor: TensorInfo) -> tuple[int, int]:
    """How many weights are quantized together, and the bytes that they take."""
    import gguf

    sizes: Mapping[Any, tuple[int, int]] = gguf.GGML_QUANT_SIZES
    if tensor.type not in sizes:
        raise StructoutError(f"{tensor.name} has the unknown type {tensor.type}; if that is new, pip install -U gguf")
    return sizes[tensor.type]


def row_size(tensor: TensorInfo) -> int:
    weights, size = block_of(tensor)
    if not tensor.shape or 0 in tensor.shape or tensor.shape[0] % weights:
        raise StructoutError(f"{tensor.name} has the shape {list(tensor.shape)}, which blocks of {weights} do not fill")
    return tensor.shape[0] // weights * size


def read_shards(first: VocabularyFile, header: Header) -> dict[str, Header]:
    """The header of each file, by name. Like llama.cpp, this refuses files that are missing, short or misplaced."""
    place, count = first.place, header.get("split.count", int, 0)
    shards = {first.name: header}
    if count > 1 and not first.name.endswith(f"-00001-of-{count:05}.gguf"):
        raise StructoutError(f"it is one of {count} shards, so its name must end in -00001-of-{count:05}.gguf")
    for number in range(2, count + 1):
        name = re.sub(r"\d+(?=-of-\d+\.gguf$)", f"{number:05}", first.name)
        if not place.has(name):
            raise StructoutError(f"shard {number} of {count} is missing: {name}")
        with blaming(name):
            shards[name] = place.header(name)
    for index, (name, shard) in enumerate(shards.items()):
        if count > 1 and (own := shard.get("split.no", int, -1)) != index:
            raise StructoutError(f"{name} says that it is shard {own + 1}, not {index + 1}")
        _check_length(name, shard)
    found = sum(len(shard.tensors) for shard in shards.values())
    if count > 1 and found != (promised := header.get("split.tensors.count", int)):
        raise StructoutError(f"the shards hold {found:,} tensors, but split.tensors.count is {promised}")
    return shards


def _check_length(name: str, header: Header) -> None:
    end = 0
    for tensor in header.tensors:
        if tensor.offset != (expected := _aligned(end, header)):
            raise StructoutError(f"in {name}, {tensor.name} has the offset {tensor.offset:,}, not {expected:,}")
        end = tensor.offset + row_size(tensor) * math.prod(tensor.shape[1:])
    if end and (lacking := _aligned(header.length, header) + end - header.file_size) > 0:
        raise StructoutError(f"{name} is truncated: it is {lacking:,} bytes short")


def _aligned(offset: int, header: Header) -> int:
    alignment: int = header.get("general.alignment", int, 32)
    if alignment.bit_count() != 1:
        raise StructoutError(f"general.alignment is {alignment}, which is no power of two")
    return offset + -offset % alignment


def tensors_in(path: Path, header: Header) -> list[Tensor]:
    return [Tensor(info, path, _aligned(header.length, header) + info.offset) for info in header.tensors]


def write_joined(path: Path, header: Header, tensors: Iterable[Tensor]) -> None:
    """One file with the tensors of all shards, and the metadata that describes the model."""
    import gguf

    writer = gguf.GGUFWriter(path, header.architecture)
    for key, value in header.metadata.items():
        is_written = key in ("general.architecture", "general.alignment")
        if not is_written and not key.startswith("split.") and key != "tokenizer.ggml.merges" and value != []:
            plain = value.tolist() if isinstance(value, array) else value
            writer.add_key_value(key, plain, gguf.GGUFValueType(header.value_types[key]))
    for tensor in tensors:
        rows = tensor.rows().reshape(*tensor.info.shape[:0:-1], -1)
        writer.add_tensor(tensor.info.name, rows, raw_dtype=gguf.GGMLQuantizationType(tensor.info.type))
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
