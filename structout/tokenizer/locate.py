"""From a path or a hub name to the files that make up a tokenizer."""

import os
import posixpath
import re
from collections.abc import Sequence
from functools import lru_cache
from pathlib import Path
from typing import NamedTuple

from structout.errors import TokenizerError
from structout.tokenizer.files import blaming
from structout.tokenizer.gguf_header import Header, has_gguf_magic, read_header
from structout.tokenizer.hub import DEFAULT_OPTIONS, HubOptions, Repository, split_hub_name

VOCABULARIES = ("tokenizer.json", "tekken.json", "tokenizer.model", "spiece.model", "vocab.json")
MODEL_CONFIGS = ("generation_config.json", "config.json")
_COMPANIONS = ("tokenizer_config.json", "special_tokens_map.json", "added_tokens.json", *MODEL_CONFIGS)
_NOT_A_MODEL = re.compile(r"mmproj|(^|/)imatrix|[-_.]imatrix\.gguf$|(^|/)\._")  # vision parts, statistics, macOS litter


class Folder:
    """A local folder, with the members of `Repository`."""

    def __init__(self, path: Path) -> None:
        self.id = str(path)
        self._path = path

    @property
    def names(self) -> list[str]:
        with blaming(self.id):
            return sorted(entry.name for entry in os.scandir(self._path) if entry.is_file())

    def has(self, name: str) -> bool:
        return (self._path / name).is_file()

    def fetch(self, name: str) -> Path:
        return self._path / name

    def header(self, name: str) -> Header:
        return read_header(self._path / name)


class VocabularyFile(NamedTuple):
    """The file with the vocabulary, and the place that holds it."""

    place: Folder | Repository
    name: str

    def __str__(self) -> str:
        return f"{self.place.id}/{self.name}"

    @property
    def is_gguf(self) -> bool:
        """A local file is known by its content too, since blobs in model stores have no suffix."""
        is_local = isinstance(self.place, Folder) and self.place.has(self.name)
        return self.name.lower().endswith(".gguf") or (is_local and has_gguf_magic(self.place.fetch(self.name)))

    def header(self) -> Header:
        return self.place.header(self.name)

    def beside(self, file: str) -> Path | None:
        name = posixpath.join(posixpath.dirname(self.name), file)
        return self.place.fetch(name) if self.place.has(name) else None

    def companions(self) -> dict[str, Path]:
        """The configs beside it. A file that was given a name of its own may lie among unrelated ones."""
        base = posixpath.basename(self.name)
        wanted = (*_COMPANIONS, *["merges.txt"] * (base == "vocab.json")) if base in VOCABULARIES else ()
        return {file: path for file in wanted if (path := self.beside(file))}


def locate(
    source: str | os.PathLike[str], options: HubOptions = DEFAULT_OPTIONS, *, gguf: bool = False
) -> VocabularyFile:
    """With `gguf`, a GGUF file is wanted even where there is a `tokenizer.json` beside it."""
    name = os.fsdecode(source)
    path = Path(os.path.expanduser(name))
    if name and os.path.exists(path):
        if path.is_dir():
            return _choose(Folder(path), "", None, gguf)
        if not path.is_file():
            raise TokenizerError(f"{name} is not a regular file")
        return VocabularyFile(Folder(path.parent), first_shard(path.name))
    hub_name = split_hub_name(name) if isinstance(source, str) else None
    # `models/x.gguf` could be a repository too, but with a folder `models` at hand it is a mistyped path.
    if hub_name is None or (path.suffix in (".gguf", ".json", ".model") and "/" in name and os.path.isdir(path.parent)):
        advice = "; a model on the hub is named owner/repo, not by its URL" if "://" in name else ""
        raise TokenizerError(f"there is no file or folder {name!r}{advice}")
    repo_id, within, quantization = hub_name
    try:
        return _choose(_repository(repo_id, options), within, quantization, gguf)
    except TokenizerError:
        _repository.cache_clear()  # the listing may be what the cache held while the hub was down
        raise


_repository = lru_cache(maxsize=32)(Repository)


def _choose(place: Folder | Repository, within: str, quantization: str | None, gguf: bool) -> VocabularyFile:
    if within in place.names:
        return VocabularyFile(place, first_shard(within))
    prefix = f"{within}/" if within else ""
    if not gguf and not quantization:
        for name in VOCABULARIES:
            if prefix + name in place.names:
                return VocabularyFile(place, prefix + name)
    models = gguf_models([name for name in place.names if name.startswith(prefix)], quantization)
    # Every quantization in a repository has the same tokenizer. A local folder may hold any mix of models.
    if len(models) == 1 or (models and not gguf and isinstance(place, Repository)):
        return VocabularyFile(place, models[0])
    if models:
        raise TokenizerError(f"{place.id} has several GGUF models, so name one: {_listing(models)}")
    wanted = "GGUF model" if gguf else f"tokenizer ({', '.join(VOCABULARIES)} or a GGUF file)"
    missing = within or (f"GGUF model quantized as {quantization}" if quantization else wanted)
    raise TokenizerError(f"{place.id} has no {missing}; it has {_listing(place.names) or 'no files'}")


def first_shard(name: str) -> str:
    """Of a split model's files, only the first has the metadata."""
    return re.sub(r"-\d{5}(-of-\d{5}\.gguf)$", r"-00001\1", name)


def gguf_models(names: Sequence[str], quantization: str | None = None) -> list[str]:
    """Of these files, the first of each model."""
    tag = rf"(^|[-_./]){re.escape(quantization)}(-\d+-of-\d+)?\.gguf$" if quantization else r"\.gguf$"
    matching = {first_shard(name) for name in names if re.search(tag, name, re.IGNORECASE)}
    return sorted(name for name in matching if not _NOT_A_MODEL.search(name))


def _listing(names: Sequence[str]) -> str:
    return ", ".join(names[:12]) + (f" and {len(names) - 12} more" if len(names) > 12 else "")
