"""The chat template that comes with a tokenizer, and rendering one."""

import os
import re
from collections.abc import Mapping, Sequence
from pathlib import Path
from posixpath import basename
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.files import blaming, read_json
from structout.tokenizer.locate import Folder, VocabularyFile, locate
from structout.tokenizer.objects import unwrap

_FILES = ("chat_template.jinja", "tokenizer_config.json", "chat_template.json")  # as transformers prefers them
_APPEND = re.compile(r"(\{%-? *set) _ = (\w+\.\w+)\.append\((\w+)\)(?= *-?%\})")


def render_chat(template: str, messages: Sequence[Mapping[str, Any]], **variables: Any) -> str:
    """The template runs in the sandbox of transformers, and can raise whatever Python can."""
    from transformers.utils.chat_template_utils import render_jinja_template

    # The sandbox lets no list change, as llama.cpp's Kimi K2 templates would have it. A namespace may take a new one.
    template = _APPEND.sub(r"\1 \2 = \2 + [\3]", template)
    chat: Any = list(messages)
    try:
        text: str = render_jinja_template([chat], chat_template=template, **variables)[0][0]
    except TypeError:
        if "tools" in variables:
            raise
        # Hermes' template loops over the tools. llama.cpp leaves them undefined, but transformers makes them None.
        return render_chat(template, messages, tools=[], **variables)
    return text


def chat_template_of(source: Any, variant: str = "tool_use") -> str | None:
    """`source` is anything that `load_tokenizer` takes, a template's file, a GGUF header, or a `llama_cpp.Llama`.

    Of several templates, this is the one named `variant`, or else the default.
    """
    if isinstance(source, str | os.PathLike):
        location = _locate(source)
        with blaming(location):
            return chat_template_of(location.header(), variant) if location.is_gguf else _in_files(location, variant)
    keys = f"tokenizer.chat_template.{variant}", "tokenizer.chat_template"
    found = list(map(metadata.get, keys)) if isinstance(metadata := getattr(source, "metadata", None), Mapping) else []
    found += [getattr(owner, "chat_template", None) for owner in (source, unwrap(source))]
    return next(filter(None, (_chosen(templates, variant) for templates in found)), None)


def _locate(source: str | os.PathLike[str]) -> VocabularyFile:
    try:
        return locate(source)
    except TokenizerError:
        if not os.path.isdir(source) or any(name.endswith(".gguf") for name in os.listdir(source)):
            raise
        return VocabularyFile(Folder(Path(source)), "")  # The template needs no vocabulary beside it.


def _in_files(location: VocabularyFile, variant: str) -> str | None:
    is_template = location.name.endswith((".jinja", ".j2"))
    for file in [basename(location.name)] if is_template else (f"additional_chat_templates/{variant}.jinja", *_FILES):
        if path := location.beside(file):
            found = read_json(path).get("chat_template") if file.endswith(".json") else path.read_text("utf-8")
            if template := _chosen(found, variant):
                return template
    return None


def _chosen(templates: object, variant: str) -> str | None:
    if isinstance(templates, list):
        templates = {entry.get("name"): entry.get("template") for entry in templates if isinstance(entry, dict)}
    if isinstance(templates, dict):
        templates = templates.get(variant) or templates.get("default")
    return templates if isinstance(templates, str) else None
