"""The chat template that comes with a tokenizer. Where there are several, it is the one for tools."""

import os
from pathlib import Path
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.files import blaming, has_gguf_magic, read_json
from structout.tokenizer.hub import HubOptions
from structout.tokenizer.locate import Folder, VocabularyFile, locate
from structout.tokenizer.objects import unwrap

# In the order in which transformers prefers them.
_FILES = (
    "additional_chat_templates/tool_use.jinja",
    "chat_template.jinja",
    "tokenizer_config.json",
    "chat_template.json",
)
_GGUF_KEYS = ("tokenizer.chat_template.tool_use", "tokenizer.chat_template")


def chat_template_of(source: Any) -> str | None:
    """`source` is anything that `load_tokenizer` takes, a template's own file, or a model of llama-cpp-python."""
    if isinstance(source, str | os.PathLike):
        place, name = location = _locate(source)
        with blaming(f"{place.id}/{name}"):
            if location.is_gguf or (name and isinstance(place, Folder) and has_gguf_magic(place.fetch(name))):
                return _in_metadata(place.header(name).metadata)
            return _in_files(location)
    owners = (source, unwrap(source))
    found = (_for_tools(getattr(owner, "chat_template", None)) for owner in owners)
    return next(filter(None, found), None) or _in_metadata(getattr(source, "metadata", None))


def _locate(source: str | os.PathLike[str]) -> VocabularyFile:
    try:
        return locate(source, HubOptions())
    except TokenizerError:
        if not os.path.isdir(source) or any(name.endswith(".gguf") for name in os.listdir(source)):
            raise
        return VocabularyFile(Folder(Path(source)), "")  # The template needs no vocabulary beside it.


def _in_files(location: VocabularyFile) -> str | None:
    place, name = location
    folder = name.rpartition("/")[0]
    for file in [name] if name.endswith((".jinja", ".j2")) else [f"{folder}/{file}".lstrip("/") for file in _FILES]:
        if place.fetch(file).is_file() if isinstance(place, Folder) else file in place.names:
            path = place.fetch(file)
            found = read_json(path).get("chat_template") if file.endswith(".json") else path.read_text("utf-8")
            if template := _for_tools(found):
                return template
    return None


def _in_metadata(metadata: Any) -> str | None:
    found = (_for_tools(metadata.get(key)) for key in _GGUF_KEYS if hasattr(metadata, "get"))
    return next(filter(None, found), None)


def _for_tools(templates: object) -> str | None:
    if isinstance(templates, list):
        templates = {entry.get("name"): entry.get("template") for entry in templates if isinstance(entry, dict)}
    if isinstance(templates, dict):
        templates = templates.get("tool_use") or templates.get("default")
    return templates if isinstance(templates, str) else None
