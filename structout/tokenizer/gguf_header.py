"""The header of a GGUF file, read with every size checked.

`gguf.GGUFReader` makes a numpy view of each string, and so takes many seconds over a large vocabulary.
"""

import struct
import sys
from array import array
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple, cast

from structout.errors import TokenizerError

_MAGIC = b"GGUF"

_NUMBERS = {0: "B", 1: "b", 2: "H", 3: "h", 4: "I", 5: "i", 6: "f", 7: "B", 10: "Q", 11: "q", 12: "d"}
_BOOL, _STRING, _ARRAY = 7, 8, 9
# The file's own size bounds nothing when it is 100 GB. The largest real headers have 16 MB and 800,000 strings.
_MAX_BYTES = 256 << 20
_MAX_STRINGS = 3_000_000
_MAX_ENTRIES = 100_000
_MAX_DEPTH = 4
_MAX_DIMENSIONS = 4


class TensorInfo(NamedTuple):
    name: str
    shape: tuple[int, ...]
    """In ggml's order, with the length of a row first."""
    type: int
    offset: int
    """From the end of the header and its padding."""


@dataclass(frozen=True)
class Header:
    metadata: Mapping[str, Any]
    """An array of numbers is an `array`, and an array of strings is a list of `bytes`."""
    value_types: Mapping[str, int]
    repeated_keys: tuple[str, ...]
    tensors: tuple[TensorInfo, ...]
    byte_order: str
    length: int
    file_size: int

    def get(self, key: str, kind: type, default: Any = None) -> Any:
        value = self.metadata.get(key, default)
        if value is not default and not isinstance(value, kind):
            raise TokenizerError(f"{key} must be of type {kind.__name__}, not {type(value).__name__}")
        return value

    @property
    def architecture(self) -> str:
        return cast(str, self.get("general.architecture", str, ""))

    @property
    def chat_template(self) -> str:
        return cast(str, self.get("tokenizer.chat_template", str, ""))

    @property
    def token_kinds(self) -> Sequence[int]:
        return cast(Sequence[int], self.get("tokenizer.ggml.token_type", array, ()))

    def strings(self, key: str) -> list[bytes]:
        strings: list[bytes] = self.get(key, list, [])
        if strings and not isinstance(strings[0], bytes):
            raise TokenizerError(f"{key} must be an array of strings")
        return strings


def has_gguf_magic(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_MAGIC)) == _MAGIC


def read_header(path: Path) -> Header:
    try:
        with path.open("rb") as file:
            return parse_header(file, path.stat().st_size)
    except OSError as error:
        raise TokenizerError(f"cannot read {path}: {error.strerror}") from None


def parse_header(file: BinaryIO, size: int) -> Header:
    """`size` is that of the whole file. Nothing past the list of tensors is read."""
    reader = _Reader(file, size)
    if (magic := file.read(4)) != _MAGIC:
        raise TokenizerError(f"not a GGUF file: it starts with {magic!r}")
    reader.at = 4
    version = reader.take(4)
    if version[:2] == b"\0\0":
        reader.order = "big"
    if (number := int.from_bytes(version, reader.order)) not in (2, 3):
        raise TokenizerError(f"GGUF version {number} is not supported, only 2 and 3")
    tensor_count = reader.count("tensors", each=24, most=_MAX_ENTRIES)
    metadata, types, repeated = {}, {}, []
    for _ in range(reader.count("metadata entries", each=13, most=_MAX_ENTRIES)):
        if (key := reader.string()) in types:
            repeated.append(key)
        types[key] = reader.integer(4)
        metadata[key] = reader.value(types[key], depth=0)

    tensors = tuple(reader.tensor() for _ in range(tensor_count))
    if any(reader.at + tensor.offset > size for tensor in tensors):
        raise TokenizerError(f"the GGUF file is truncated: it has {size:,} bytes, and a tensor lies beyond them")
    return Header(metadata, types, tuple(repeated), tensors, reader.order, reader.at, size)


class _Reader:
    def __init__(self, file: BinaryIO, size: int) -> None:
        self._read = file.read
        self._size = size
        self._end = min(size, _MAX_BYTES)
        self._strings_left = _MAX_STRINGS
        self._arrays_left = _MAX_ENTRIES
        self.at = 0
        self.order: Any = "little"

    def take(self, count: int) -> bytes:
        if self.at + count > self._end or len(data := self._read(count)) < count:
            raise self._cut_short(count, self.at)
        self.at += count
        return data

    def integer(self, width: int) -> int:
        return int.from_bytes(self.take(width), self.order)

    def string(self) -> str:
        return self.take(self.integer(8)).decode(errors="replace")

    def count(self, what: str, *, each: int, most: int) -> int:
        """A count of things that take at least `each` bytes."""
        count = self.integer(8)
        if count > most or self.at + count * each > self._end:
            raise TokenizerError(
                f"the GGUF file is truncated or corrupt: it claims {count:,} {what}, in a file of {self._size:,} bytes"
            )
        return count

    def tensor(self) -> TensorInfo:
        name, dimensions = self.string(), self.integer(4)
        if dimensions > _MAX_DIMENSIONS:
            raise TokenizerError(f"the GGUF file is corrupt: the tensor {name!r} has {dimensions:,} dimensions")
        return TensorInfo(name, tuple(self.integer(8) for _ in range(dimensions)), self.integer(4), self.integer(8))

    def value(self, kind: int, depth: int) -> Any:
        if kind == _STRING:
            return self.string()
        if kind == _ARRAY:
            return self._array(self.integer(4), depth)
        (number,) = self._numbers(kind, 1)
        return bool(number) if kind == _BOOL else number

    def _array(self, kind: int, depth: int) -> Any:
        if kind == _STRING:
            count = self.count("strings", each=8, most=self._strings_left)
            self._strings_left -= count
            return self._strings(count)
        if kind == _ARRAY:
            count = self.count("nested arrays", each=12, most=self._arrays_left if depth < _MAX_DEPTH else 0)
            self._arrays_left -= count
            return [self.value(_ARRAY, depth + 1) for _ in range(count)]
        return self._numbers(kind, self.count("numbers", each=1, most=_MAX_BYTES))

    def _strings(self, count: int) -> list[bytes]:
        # `take` is written out, because this loop is most of the time that a header costs.
        read, length_of = self._read, struct.Struct("<Q" if self.order == "little" else ">Q").unpack
        at, end = self.at, self._end
        strings = []
        for _ in range(count):
            length = length_of(read(8))[0] if at + 8 <= end else 0
            if at + 8 + length > end:
                raise self._cut_short(8 + length, at)
            at += 8 + length
            strings.append(read(length))
        self.at = at
        return strings

    def _cut_short(self, count: int, at: int) -> TokenizerError:
        return TokenizerError(
            f"the GGUF file is truncated or corrupt: its header asks for {count:,} bytes at offset {at:,}, "
            f"in a file of {self._size:,} bytes"
        )

    def _numbers(self, kind: int, count: int) -> "array[Any]":
        if kind not in _NUMBERS:
            raise TokenizerError(f"the GGUF file is corrupt: unknown value type {kind} before offset {self.at:,}")
        numbers = array(_NUMBERS[kind], self.take(count * struct.calcsize(_NUMBERS[kind])))
        if self.order != sys.byteorder:
            numbers.byteswap()
        return numbers
