"""What `--model` names. The tokenizer comes first, so that a bad spec is reported before any weights are fetched."""

from collections.abc import Mapping, Sequence
from importlib.util import find_spec
from pathlib import Path
from typing import Any, Protocol

from structout.errors import StructoutError, TokenizerError
from structout.hosts.loop.runner import Runner
from structout.hosts.prompts import Prompt, PromptFormat, messages_of
from structout.lazy import lazy
from structout.models.llama_cpp import LlamaCppRunner
from structout.models.loading import USE_LLAMA_CPP, check_memory, load_pretrained, load_unpacked, loading
from structout.models.shards import Tensor, read_shards, tensors_in
from structout.processors.rows import check_width
from structout.tokenizer import Tokenizer, load_tokenizer
from structout.tokenizer.chat_templates import render_chat
from structout.tokenizer.files import blaming, has_gguf_magic
from structout.tokenizer.gguf_header import Header, TensorInfo
from structout.tokenizer.hub import HubOptions, Repository
from structout.tokenizer.locate import VOCABULARIES, Folder, gguf_path, locate


class Model(Protocol):
    tokenizer: Tokenizer

    @property
    def is_chat(self) -> bool:
        """Whether it has a chat template."""

    def encode(self, prompt: Prompt) -> list[int]:
        """The ids of a user's message or a chat, in the chat template if there is one."""

    def runner(self, gpu_layers: int | None = None) -> Runner: ...


def open_model(source: str, tokenizer: str | None) -> Model:
    return GgufModel(source, tokenizer) if _is_gguf(source, tokenizer) else PretrainedModel(source, tokenizer)


class PretrainedModel:
    """A folder or repository in the layout of transformers."""

    def __init__(self, source: str, tokenizer: str | None) -> None:
        self._source = source
        self._tokenizer_source = tokenizer or source
        self.tokenizer = load_tokenizer(self._tokenizer_source)

    @property
    def is_chat(self) -> bool:
        return self._format.is_chat

    def encode(self, prompt: Prompt) -> list[int]:
        if isinstance(self._format, GgufModel):
            return self._format.encode(prompt)
        with loading(f"the chat template of {self._tokenizer_source}"):
            return self._format.encode(prompt).ids if prompt or self.is_chat else []

    @lazy
    def _format(self) -> "PromptFormat | GgufModel":
        source = self._tokenizer_source
        if _is_gguf(source, None):
            return GgufModel(source, None)
        place, name = locate(source, HubOptions())
        folder, _, base = name.rpartition("/")
        with loading(source):
            from transformers import AutoTokenizer

            # Given the vocabulary's file, transformers would not read the chat template beside it.
            tokenizer = AutoTokenizer.from_pretrained(
                place.id if base in VOCABULARIES else source,
                subfolder=folder,
                trust_remote_code=False,
                local_files_only=_offline(source),
            )
            return PromptFormat(tokenizer)

    def runner(self, gpu_layers: int | None = None) -> Runner:
        with loading(self._source):
            runner = load_pretrained(self._source, local_files_only=_offline(self._source))
        check_width(self.tokenizer, runner.width)
        return runner


class GgufModel:
    """llama.cpp runs it if llama-cpp-python is installed. Otherwise transformers unpacks its weights."""

    def __init__(self, source: str, tokenizer: str | None) -> None:
        self._first = place, name = locate(source, HubOptions(), gguf=True)
        self.source = f"{place.id}/{name}"
        with blaming(self.source):
            self.header = place.header(name)
            self.is_chat = bool(self.header.chat_template)
        self.tokenizer = load_tokenizer(self.source, tokenizer=tokenizer)

    @lazy
    def shards(self) -> dict[str, Header]:
        return read_shards(self._first, self.header)

    @lazy
    def tensor_list(self) -> list[TensorInfo]:
        return [tensor for shard in self.shards.values() for tensor in shard.tensors]

    def path(self) -> Path:
        """That of the first file. Like `tensors`, it downloads a model on the hub."""
        return gguf_path(self.source)

    def tensors(self) -> list[Tensor]:
        fetch = self._first.place.fetch
        return [tensor for name, shard in self.shards.items() for tensor in tensors_in(fetch(name), shard)]

    @lazy
    def markers(self) -> dict[str, str]:
        """The variables by which a template writes special tokens."""
        ids = {role: self.header.get(f"tokenizer.ggml.{role}_token_id", int, -1) for role in ("bos", "eos")}
        return {f"{role}_token": self.tokenizer.decode([token] if token >= 0 else []) for role, token in ids.items()}

    def render(self, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
        variables = self.markers | {"add_generation_prompt": True} | variables
        try:
            return render_chat(self.header.chat_template or "", messages, **variables)
        except Exception as error:
            raise StructoutError(f"the chat template fails: {type(error).__name__}: {error}") from error

    def with_bos(self, tokens: list[int]) -> list[int]:
        bos = self.header.get("tokenizer.ggml.bos_token_id", int, -1)
        wants_bos = self.header.get("tokenizer.ggml.add_bos_token", bool, self.tokenizer.drops_leading_space)
        return [bos, *tokens] if wants_bos and bos >= 0 and tokens[:1] != [bos] else tokens

    def encode(self, prompt: Prompt) -> list[int]:
        if not (self.is_chat or isinstance(prompt, str)):
            raise StructoutError(f"{self.source} has no chat template, so the prompt must be text")
        text = self.render(messages_of(prompt)) if self.is_chat else str(prompt)
        return self.with_bos(self.tokenizer.encode(text))

    def runner(self, gpu_layers: int | None = None) -> Runner:
        if not self.tensor_list:
            raise StructoutError(f"{self.source} has a vocabulary but no weights")
        if has_llama_cpp():
            with loading(self.source):
                return LlamaCppRunner(self.path(), gpu_layers)
        architecture = self.header.get("general.architecture", str)
        for key in f"{architecture}.block_count", f"{architecture}.embedding_length":
            if key not in self.header.metadata:  # transformers would fill the memory with a model of its default size
                raise StructoutError(f"{self.source} does not give the model's shape: it has no {key}")
        check_memory(self.tensor_list)
        tensors = self.tensors()
        try:
            with loading(self.source):
                return load_unpacked(self.header, tensors)
        except StructoutError as error:
            raise StructoutError(f"{error}; llama.cpp runs more models, so {USE_LLAMA_CPP}") from error


def has_llama_cpp() -> bool:
    return find_spec("llama_cpp") is not None


def _offline(source: str) -> bool:
    """Whether the hub has just failed to answer. transformers would try each file for half a minute more."""
    try:
        place = locate(source, HubOptions()).place
    except TokenizerError:
        return False
    return isinstance(place, Repository) and bool(place.offline)


def _is_gguf(source: str, tokenizer: str | None) -> bool:
    try:
        location = locate(source, HubOptions())
    except TokenizerError:
        if tokenizer is None:
            raise
        return source.lower().endswith(".gguf")  # weights that come without a tokenizer
    place, name = location
    return location.is_gguf or (isinstance(place, Folder) and has_gguf_magic(place.fetch(name)))
