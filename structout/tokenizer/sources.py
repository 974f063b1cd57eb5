"""From whatever the caller has to a `Tokenizer`, and the cache that makes the second time cheap."""

import logging
import os
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from functools import lru_cache
from pathlib import Path
from typing import Any

from structout.errors import TokenizerError
from structout.tokenizer.core import Tokenizer, canonical, with_stop_tokens
from structout.tokenizer.files import blaming, from_files, has_gguf_magic
from structout.tokenizer.gguf import from_gguf, has_vocabulary, named_stops
from structout.tokenizer.hub import HubOptions
from structout.tokenizer.locate import Folder, VocabularyFile, locate
from structout.tokenizer.objects import from_object, state_of, unwrap

logger = logging.getLogger(__name__)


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
    try:
        location = locate(source, options)
    except OSError as error:
        raise TokenizerError(f"cannot read {source}: {error.strerror}") from None
    place, name = location
    with blaming(f"{place.id}/{name}"):
        if isinstance(place, Folder) and (location.is_gguf or has_gguf_magic(place.fetch(name))):
            return _cached(_Request((_stamp(place.fetch(name)), given), lambda: _load_gguf(location, given)))
        if location.is_gguf:
            return _cached(_Request((location, given), lambda: _load_gguf(location, given)))
        if given is not None:
            raise TokenizerError("tokenizer= goes only with a GGUF model, and this is not one")
        path, companions = place.fetch(name), location.companions()
        return _cached(_Request(tuple(map(_stamp, [path, *companions.values()])), lambda: from_files(path, companions)))


def _stamp(path: Path) -> Hashable:
    """A small file can be loaded and rewritten within one tick of the file system's clock, so content counts too."""
    status = path.stat()
    with path.open("rb") as file:
        return path.absolute(), status.st_size, status.st_mtime_ns, status.st_ctime_ns, hash(file.read(1 << 18))


def _load_gguf(location: VocabularyFile, given: Tokenizer | None) -> Tokenizer:
    header = location.place.header(location.name)
    if given is None:
        return from_gguf(header)
    if not has_vocabulary(header):
        logger.warning("%s has no vocabulary against which to check the tokenizer given for it", location.name)
        return with_stop_tokens(given, given.stop_tokens | named_stops(header, given.vocab_size))
    own = from_gguf(header)
    _compare(own, given, location.name)
    return with_stop_tokens(given, given.stop_tokens | {token for token in own.stop_tokens if token < given.vocab_size})


def _compare(own: Tokenizer, given: Tokenizer, name: str) -> None:
    """An id with two different texts would make masks wrong. Renamed special tokens and missing ids would not."""
    conflicts: list[str] = []
    differences: list[str] = []
    for token in range(max(own.vocab_size, given.vocab_size)):
        ours, theirs = (side.pieces[token] if token < side.vocab_size else b"" for side in (own, given))
        if ours != theirs:
            harmless = not theirs or (token in given.special_tokens and (not ours or token in own.special_tokens))
            found = differences if harmless else conflicts
            found.append(f"id {token} is {ours or 'unused'!r} in the file and {theirs or 'unused'!r} in the tokenizer")
    if conflicts:
        raise TokenizerError(
            f"its vocabulary ({own.vocab_size:,} tokens) and that of the tokenizer given ({given.vocab_size:,}) "
            f"disagree on {len(conflicts):,} ids: {conflicts[0]}"
        )
    if differences:
        logger.warning(
            "%s and its tokenizer disagree on %d ids, harmlessly: %s", name, len(differences), differences[0]
        )
