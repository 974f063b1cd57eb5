"""A model in GGUF files."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from structout.errors import StructoutError
from structout.hosts.loop.runner import Runner
from structout.hosts.prompts import Prompt, messages_of
from structout.lazy import lazy
from structout.models.llama_cpp import LlamaCppRunner
from structout.models.loading import USE_LLAMA_CPP, check_memory, load_unpacked, loading
from structout.models.shards import Tensor, read_shards, tensors_in
from structout.tokenizer import load_tokenizer
from structout.tokenizer.chat_templates import render_chat
from structout.tokenizer.core import canonical
from structout.tokenizer.files import blaming
from structout.tokenizer.gguf import gguf_tokenizer, llama_cpp_stops
from structout.tokenizer.gguf_header import Header, TensorInfo
from structout.tokenizer.locate import locate


class GgufModel:
    """llama.cpp runs it if llama-cpp-python is installed. Otherwise transformers unpacks its weights."""

    def __init__(self, source: str, tokenizer: str | None = None) -> None:
        self.location = locate(source, gguf=True)
        self.given_tokenizer = None if tokenizer is None else load_tokenizer(tokenizer)
        with blaming(self.location):
            self.header = self.location.header()
            self.is_chat = bool(self.header.chat_template)
            self.tokenizer = canonical(gguf_tokenizer(self.header, self.given_tokenizer, self.location.name))

    @lazy
    def settings(self) -> dict[str, Any]:
        """The keys of the model's architecture, without its name: `block_count` for `llama.block_count`."""
        prefix, metadata = f"{self.header.architecture}.", self.header.metadata
        return {key.removeprefix(prefix): value for key, value in metadata.items() if key.startswith(prefix)}

    @lazy
    def llama_cpp_stops(self) -> set[int]:
        return llama_cpp_stops(self.header, self.tokenizer.pieces)

    @lazy
    def shards(self) -> dict[str, Header]:
        return read_shards(self.location, self.header)

    @lazy
    def tensor_list(self) -> list[TensorInfo]:
        return [tensor for shard in self.shards.values() for tensor in shard.tensors]

    def paths(self) -> list[Path]:
        """Those of the shards. Like `tensors`, it downloads a model on the hub."""
        return list(map(self.location.place.fetch, self.shards))

    def tensors(self) -> list[Tensor]:
        return [tensor for tensors in map(tensors_in, self.paths(), self.shards.values()) for tensor in tensors]

    @lazy
    def markers(self) -> dict[str, str]:
        """The variables by which a template writes special tokens."""
        ids = {role: self.header.get(f"tokenizer.ggml.{role}_token_id", int, -1) for role in ("bos", "eos")}
        return {f"{role}_token": self.tokenizer.decode([token] if token >= 0 else []) for role, token in ids.items()}

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        variables = self.markers | {"add_generation_prompt": True} | variables
        try:
            return render_chat(self.header.chat_template, messages, **variables)
        except Exception as error:
            raise StructoutError(f"the chat template fails: {type(error).__name__}: {error}") from error

    def encode(self, prompt: Prompt) -> list[int]:
        if not (self.is_chat or isinstance(prompt, str)):
            raise StructoutError(f"{self.location} has no chat template, so the prompt must be text")
        return self.encode_text(self.render(messages_of(prompt)) if self.is_chat else str(prompt))

    def encode_text(self, text: str) -> list[int]:
        """With one BOS, if the model wants it."""
        tokens, bos = self.tokenizer.encode(text), self.header.get("tokenizer.ggml.bos_token_id", int, -1)
        wants_bos = self.header.get("tokenizer.ggml.add_bos_token", bool, self.tokenizer.drops_leading_space)
        return [bos, *tokens] if wants_bos and bos >= 0 and tokens[:1] != [bos] else tokens

    def runner(self, gpu_layers: int | None = None) -> Runner:
        if not self.tensor_list:
            raise StructoutError(f"{self.location} has a vocabulary but no weights")
        if has_llama_cpp():
            with loading(self.location):
                return LlamaCppRunner(self.paths()[0], gpu_layers)
        for key in "block_count", "embedding_length":
            if key not in self.settings:  # transformers would fill the memory with a model of its default size.
                name = f"{self.header.architecture}.{key}"
                raise StructoutError(f"{self.location} does not give the model's shape: it has no {name}")
        check_memory(self.tensor_list)
        tensors = self.tensors()
        with loading(self.location, f"; llama.cpp runs more models, so {USE_LLAMA_CPP}"):
            return load_unpacked(self.header, tensors)


def has_llama_cpp() -> bool:
    return find_spec("llama_cpp") is not None
