"""Copies of a sound GGUF file, each changed in one way."""

import os
import shutil
import subprocess
from array import array

import gguf
import numpy as np

from structout.models.shards import tensors_in
from structout.tokenizer.gguf_header import read_header


def edited(source, path, keys=None, tensors=None, *, hollow=False, **writer_options):
    """`keys` has new values, or None to leave a key out. `tensors` has a function of the weights, or None likewise.

    A `hollow` copy is sparse, and has zeros for its weights.
    """
    header, keys, tensors = read_header(source), keys or {}, tensors or {}
    metadata = header.metadata | keys
    writer = gguf.GGUFWriter(path, metadata.pop("general.architecture"), **writer_options)
    for key, value in metadata.items():
        if isinstance(value, gguf.GGUFValue):
            writer.add_key_value(key, value.value, value.type)
        elif value is not None:
            kind = gguf.GGUFValueType(header.value_types.get(key) or gguf.GGUFValueType.get_type(value))
            writer.add_key_value(key, value.tolist() if isinstance(value, array) else value, kind)
    for tensor in tensors_in(source, header):
        name, kind = tensor.info.name, gguf.GGMLQuantizationType(tensor.info.type)
        if name not in tensors:
            writer.add_tensor(name, tensor.rows().reshape(*tensor.info.shape[:0:-1], -1), raw_dtype=kind)
        elif change := tensors[name]:
            weights = np.ascontiguousarray(change(tensor.weights().reshape(tensor.info.shape[::-1])), np.float32)
            with np.errstate(all="ignore"):
                writer.add_tensor(name, gguf.quantize(weights, kind), raw_dtype=kind)
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    if hollow:
        writer.write_ti_data_to_file()
        for file, shard in zip(writer.fout, writer.tensors, strict=True):
            file.truncate(sum(writer.ggml_pad(size, 32) for size in [file.tell(), *(t.nbytes for t in shard.values())]))
    else:
        writer.write_tensors_to_file()
    writer.close()
    return path


def overwritten(source, path, at, data):
    """`at` is a share of the file's length."""
    content = bytearray(source.read_bytes())
    start = int(at * len(content))
    content[start : start + len(data)] = data
    path.write_bytes(content)
    return path


def unpermuted(layers):
    """Q and K in the order of transformers, as a converter leaves them that forgets to permute."""

    def halves(weights):
        return weights.reshape(-1, 32, 2, weights.shape[1]).swapaxes(1, 2).reshape(weights.shape)

    return {f"blk.{layer}.attn_{kind}.weight": halves for layer in layers for kind in "qk"}


def llama_cpp_loads(path):
    """The verdict of llama.cpp's own program, or None where it is not installed."""
    if not shutil.which("llama-completion"):
        return None
    command = ["llama-completion", "-m", path, "-t", "1", "-c", "64", "-n", "1", "-p", "a", "-no-cnv", "--no-warmup"]
    environment = os.environ | {"GGML_NO_BACKTRACE": "1"}
    done = subprocess.run([*command, "--fit", "off"], capture_output=True, stdin=subprocess.DEVNULL, env=environment)
    return done.returncode == 0


def problems(report):
    return {check.name: check.status for check in report.checks if check.status in ("warning", "failed")}


def detail(report, name):
    return next(check.detail for check in report.checks if check.name == name)
