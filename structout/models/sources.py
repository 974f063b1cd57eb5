"""What `--model` names. The tokenizer comes first, so that a bad spec is reported before any weights are fetched."""

from typing import Protocol

from structout.errors import TokenizerError
from structout.hosts.loop.runner import Runner
from structout.hosts.prompts import Prompt, PromptFormat
from structout.lazy import lazy
from structout.models.gguf import GgufModel
from structout.models.loading import load_pretrained, loading
from structout.processors.rows import check_width
from structout.tokenizer import Tokenizer, load_tokenizer
from structout.tokenizer.hub import Repository
from structout.tokenizer.locate import VOCABULARIES, locate


class Model(Protocol):
    tokenizer: Tokenizer

    @property
    def is_chat(self) -> bool:
        """Whether it has a chat template."""

    def encode(self, prompt: Prompt) -> list[int]:
        """The ids of a user's message or a chat, in the chat template if there is one."""

    def runner(self, gpu_layers: int | None = None) -> Runner: ...


def open_model(source: str, tokenizer: str | None) -> Model:
    try:
        is_gguf = locate(source).is_gguf
    except TokenizerError:
        if tokenizer is None:
            raise
        is_gguf = source.lower().endswith(".gguf")  # The weights may come without a tokenizer.
    return GgufModel(source, tokenizer) if is_gguf else PretrainedModel(source, tokenizer)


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
        place, name = location = locate(source)
        if location.is_gguf:
            return GgufModel(source)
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


def _offline(source: str) -> bool:
    """Whether the hub has just failed to answer. transformers would try each file for half a minute more."""
    try:
        place = locate(source).place
    except TokenizerError:
        return False
    return isinstance(place, Repository) and bool(place.offline)
