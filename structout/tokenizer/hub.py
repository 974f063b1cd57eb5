"""Files in a hub repository, through the hub client's cache and with its settings."""

import hashlib
import io
import os
import re
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any
from uuid import uuid4

from structout.errors import TokenizerError
from structout.tokenizer.gguf_header import Header, parse_header, read_header

_FIRST_RANGE = 8 << 20  # most headers fit


@dataclass(frozen=True)
class HubOptions:
    revision: str | None = None
    token: str | bool | None = field(default=None, repr=False)
    cache_dir: str | os.PathLike[str] | None = None
    local_files_only: bool = False


DEFAULT_OPTIONS = HubOptions()


class Repository:
    """A repository as the hub lists it or, if the hub cannot be asked, as far as the cache holds it."""

    def __init__(self, repo_id: str, options: HubOptions) -> None:
        from huggingface_hub import HfApi, constants, snapshot_download

        self.id = repo_id
        self._options = options
        self._cache = Path(options.cache_dir or constants.HF_HUB_CACHE).expanduser()
        # Headers are not kept in the hub's own cache, where tools would take them for broken downloads. The client's
        # `cached_assets_path` makes the folder that it names, so it would raise where the cache is read-only.
        key = hashlib.sha256(f"{self._cache}\n{options.revision or 'main'}".encode()).hexdigest()[:16]
        self._headers = Path(constants.HF_ASSETS_CACHE, "structout", repo_id.replace("/", "--"), key)
        self.offline = "offline mode is on" if options.local_files_only or constants.HF_HUB_OFFLINE else None
        if not self.offline:
            try:
                timeout = constants.HF_HUB_ETAG_TIMEOUT
                info = HfApi().model_info(repo_id, revision=options.revision, token=options.token, timeout=timeout)
            except Exception as error:  # its errors share no base class, and differ between versions
                self.offline = _brief(error)
            else:
                self._commit = str(info.sha)
                self.names = [file.rfilename for file in info.siblings or () if ".." not in file.rfilename.split("/")]
                return
        self._commit, names = options.revision or "main", _files_under(self._headers)
        with suppress(OSError, ValueError):  # With no file asked for, the client takes a part of a snapshot too.
            snapshot = snapshot_download(
                repo_id, revision=options.revision, cache_dir=self._cache, local_files_only=True, ignore_patterns="*"
            )
            names += _files_under(Path(snapshot))
        self.names = sorted(set(names))
        if not self.names:
            raise TokenizerError(
                f"{repo_id!r} is not a file or folder, and cannot be had from the hub or its cache: {self.offline}"
            )

    def has(self, name: str) -> bool:
        return name in self.names

    def fetch(self, name: str) -> Path:
        """The file's path in the cache, after a download if need be."""
        from huggingface_hub import hf_hub_download
        from huggingface_hub.utils import tqdm  # type: ignore[attr-defined]

        if cached := self._cached(name):
            return cached
        if "_lock" not in vars(tqdm):  # older clients let tqdm make a semaphore, which a killed child would leak
            tqdm.set_lock(threading.RLock())
        options: dict[str, Any] = vars(self._options) | {"local_files_only": bool(self.offline)}
        with self._fetching(name):
            return Path(hf_hub_download(self.id, name, **options))

    def header(self, name: str) -> Header:
        """A GGUF file's header. Unless the cache has the whole file, only its start is downloaded, and kept."""
        kept = self._headers / name
        if cached := self._cached(name):
            return read_header(cached)
        with self._fetching(name):
            if self.offline:
                with kept.open("rb") as file:
                    return parse_header(file, int(file.readline()))
            remote = self._open(name)
            header = parse_header(io.BufferedReader(remote), remote.size)
        with suppress(OSError):  # a cache that cannot be written only rules out offline use
            kept.parent.mkdir(parents=True, exist_ok=True)
            scratch = kept.with_name(uuid4().hex)
            scratch.write_bytes(b"%d\n%b" % (remote.size, bytes(remote.received)))
            scratch.replace(kept)
        return header

    def _open(self, name: str) -> "_RemoteFile":
        from huggingface_hub import hf_hub_url
        from huggingface_hub.utils import build_hf_headers  # type: ignore[attr-defined]

        url = hf_hub_url(self.id, name, revision=self._commit)
        return _RemoteFile(url, build_hf_headers(token=self._options.token))

    def _cached(self, name: str) -> Path | None:
        from huggingface_hub import try_to_load_from_cache

        path = try_to_load_from_cache(self.id, name, cache_dir=self._cache, revision=self._commit)
        return Path(path) if isinstance(path, str) else None

    @contextmanager
    def _fetching(self, name: str) -> Iterator[None]:
        try:
            yield
        except TokenizerError:
            raise
        except Exception as error:
            raise TokenizerError(f"cannot get {name} from {self.id}: {self.offline or _brief(error)}") from error


class _RemoteFile(io.RawIOBase):
    """Reads a file from its start, in ranges that double."""

    def __init__(self, url: str, headers: dict[str, str]) -> None:
        self._url, self._request_headers = url, headers
        self._at = 0
        self.received = bytearray()
        self._receive(_FIRST_RANGE)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        if self._at == len(self.received) < self.size:
            self._receive(len(self.received))
        data = self.received[self._at : self._at + len(buffer)]
        buffer[: len(data)] = data
        self._at += len(data)
        return len(data)

    def _receive(self, count: int) -> None:
        from huggingface_hub import constants
        from huggingface_hub.utils import get_session, hf_raise_for_status  # type: ignore[attr-defined]

        start = len(self.received)
        wanted = {"Range": f"bytes={start}-{start + count - 1}", "Accept-Encoding": "identity"}
        response = get_session().get(
            self._url, headers=self._request_headers | wanted, timeout=constants.HF_HUB_DOWNLOAD_TIMEOUT
        )
        hf_raise_for_status(response)
        if response.status_code == 206:
            self.received += response.content
            self.size = int(response.headers["Content-Range"].rpartition("/")[2])
        else:  # a mirror that knows no ranges
            self.received = bytearray(response.content)
            self.size = len(self.received)


def split_hub_name(name: str) -> tuple[str, str, str | None] | None:
    """`owner/repo`, then a path within it and a `:quantization`, both optional. None if it cannot be a hub name."""
    match = re.fullmatch(r"(\w[\w.-]*(?:/\w[\w.-]*)?+)(?:/([^:]*))?(?::([\w.-]+))?", name, re.ASCII)
    if not match or ("/" not in name and name.lower().endswith((".gguf", ".json", ".model"))):
        return None
    return match[1], (match[2] or "").strip("/"), match[3]


def _files_under(folder: Path) -> list[str]:
    return [path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()]


def _brief(error: Exception) -> str:
    return f"{type(error).__name__}: {' '.join(str(error).split())[:400]}"
