"""What `--model` names. The tokenizer comes first, so that a bad spec is reported before any weights are fetched."""

from importlib.util import find_spec
from typing import Any, Protocol

from structout.errors import StructoutError, TokenizerError
from structout.hosts.prompts import Prompt, PromptFormat, messages_of
from structout.hosts.runners import Runner
from structout.lazy import lazy
from structout.models.llama_cpp import LlamaCppRunner
from structout.models.loading import load_pretrained, loading
from structout.processors.rows import check_width
from structout.tokenizer import Tokenizer, load_tokenizer
from structout.tokenizer.files import blaming, has_gguf_magic
from structout.tokenizer.hub import HubOptions, Repository
from structout.tokenizer.locate import VOCABULARIES, Folder, gguf_path, locate


class Model(Protocol):
    tokenizer: Tokenizer

    @property
    def is_chat(self) -> bool:
        """Whether it has a chat template."""

    def encode(self, prompt: Prompt) -> list[int]:
        """The ids of a user's message or a chat, in the chat template if there is one."""

    def runner(self) -> Runner: ...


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

    def runner(self) -> Runner:
        with loading(self._source):
            runner = load_pretrained(self._source, local_files_only=_offline(self._source))
        check_width(self.tokenizer, runner.width)
        return runner


class GgufModel:
    """llama.cpp runs it if llama-cpp-python is installed. Otherwise transformers unpacks its weights."""

    def __init__(self, source: str, tokenizer: str | None) -> None:
        self._source = source
        place, name = locate(source, HubOptions(), gguf=True)
        with blaming(f"{place.id}/{name}"):
            self.header = place.header(name)
        self.tokenizer = load_tokenizer(f"{place.id}/{name}", tokenizer=tokenizer)
        self.has_weights = self.header.has_tensors
        self.is_chat = bool(self.header.chat_template)

    def encode(self, prompt: Prompt) -> list[int]:
        header, tokenizer = self.header, self.tokenizer
        ids = {role: header.get(f"tokenizer.ggml.{role}_token_id", int, -1) for role in ("bos", "eos")}
        if header.chat_template:
            names = {f"{role}_token": tokenizer.decode([token] if token >= 0 else []) for role, token in ids.items()}
            with loading(f"the chat template of {self._source}"):
                prompt = _in_template(prompt, header.chat_template, **names)
        tokens = tokenizer.encode(str(prompt))
        wants_bos = header.get("tokenizer.ggml.add_bos_token", bool, tokenizer.drops_leading_space) and ids["bos"] >= 0
        return [ids["bos"], *tokens] if wants_bos and tokens[:1] != [ids["bos"]] else tokens

    def runner(self) -> Runner:
        if not self.has_weights:
            raise StructoutError(f"{self._source} has a vocabulary but no weights")
        header = self.header
        architecture = header.get("general.architecture", str)
        for key in f"{architecture}.block_count", f"{architecture}.embedding_length":
            if key not in header.metadata:  # transformers would fill the memory with a model of its default size
                raise StructoutError(f"{self._source} does not give the model's shape: it has no {key}")
        path = gguf_path(self._source)
        if find_spec("llama_cpp"):
            return LlamaCppRunner(path, header.get(f"{architecture}.context_length", int))
        try:
            with loading(self._source):
                return load_pretrained(str(path.parent), gguf_file=str(path.absolute()))
        except StructoutError as error:
            raise StructoutError(f"{error} (llama.cpp runs more models: pip install llama-cpp-python)") from error


def _in_template(prompt: Prompt, template: str, **variables: Any) -> str:
    from transformers.utils.chat_template_utils import render_jinja_template

    chat: list[Any] = messages_of(prompt)
    return render_jinja_template([chat], chat_template=template, add_generation_prompt=True, **variables)[0][0]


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
