"""From whatever the caller has to a `Tokenizer`, and the cache that makes the second time cheap."""

import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.core import Tokenizer, canonical
from structout.tokenizer.files import blaming, from_files
from structout.tokenizer.gguf import gguf_tokenizer
from structout.tokenizer.hub import HubOptions
from structout.tokenizer.locate import Folder, locate
from structout.tokenizer.objects import from_object, state_of, unwrap


def load_tokenizer(
    source: Any,
    *,
    tokenizer: Any = None,
    revision: str | None = None,
    token: str | bool | None = None,
    cache_dir: str | os.PathLike[str] | None = None,
    local_files_only: bool = False,
) -> Tokenizer:
    """Load a hub id, a folder, a file, or another library's tokenizer. No code from a repository is ever run.

    On the hub, one file is `owner/repo/model.gguf` or `owner/repo:Q4_K_M`. If `source` is a GGUF model, `tokenizer`
    is another source to use in place of the file's own; it is an error if the two disagree about a token's text.
    The other arguments are the hub client's, and `revision` applies to `source` alone.
    """
    options = HubOptions(revision, token, cache_dir, local_files_only)
    source = source if isinstance(source, str | os.PathLike) else unwrap(source)
    if tokenizer is not None:
        if not isinstance(source, str | os.PathLike):
            raise TokenizerError("tokenizer= goes only with the path or hub name of a GGUF model")
        given = load_tokenizer(tokenizer, token=token, cache_dir=cache_dir, local_files_only=local_files_only)
        return _load_named(source, options, given)
    if isinstance(source, Tokenizer):
        return source
    if isinstance(source, str | os.PathLike):
        return _load_named(source, options, None)
    with blaming(type(source).__name__):
        # The request holds on to the object, so no other can take its id while it is cached.
        return _cached(_Request((id(source), state_of(source)), lambda: from_object(source)))


@dataclass(frozen=True)
class _Request:
    key: Hashable
    load: Callable[[], Tokenizer] = field(compare=False)


@lru_cache(maxsize=16)
def _cached(request: _Request) -> Tokenizer:
    return canonical(request.load())


def _load_named(source: str | os.PathLike[str], options: HubOptions, given: Tokenizer | None) -> Tokenizer:
    place, name = location = locate(source, options)
    with blaming(location):
        if location.is_gguf:
            version = _stamp(place.fetch(name)) if isinstance(place, Folder) else location
            return _cached(_Request((version, given), lambda: gguf_tokenizer(location.header(), given, name)))
        if given is not None:
            raise TokenizerError("tokenizer= goes only with a GGUF model, and this is not one")
        path, companions = place.fetch(name), location.companions()
        return _cached(_Request(tuple(map(_stamp, [path, *companions.values()])), lambda: from_files(path, companions)))


def _stamp(path: Path) -> Hashable:
    """A small file can be loaded and rewritten within one tick of the file system's clock, so content counts too."""
    status = path.stat()
    with path.open("rb") as file:
        return path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, hash(file.read(1 << 18))
