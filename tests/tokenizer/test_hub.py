"""The real hub client, against a small hub that the test runs."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import urlsplit

import numpy as np
import pytest
from huggingface_hub import constants, file_download

from structout.errors import TokenizerError
from structout.models.gguf import GgufModel
from structout.tokenizer import hub as hub_module
from structout.tokenizer import load_tokenizer, locate
from tests.support.gguf import tiny_vocabulary, write_gguf

COMMITS = {"main": "a" * 40, "old": "b" * 40}


class Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        hub, path = self.server, urlsplit(self.path).path
        hub.requests += 1
        listing = re.fullmatch(r"/api/models/org/model(?:/revision/(\w+))?", path)
        match = listing or re.fullmatch(r"/org/model/resolve/(\w+)/(.+)", path)
        if not match or (hub.token and self.headers["Authorization"] != f"Bearer {hub.token}"):
            return self.reply(404, b"", {"X-Error-Code": "RepoNotFound"})
        commit = COMMITS.get(match[1] or "main", match[1])
        files = hub.files[commit]
        if listing:
            info = {"id": "org/model", "sha": commit, "siblings": [{"rfilename": name} for name in files]}
            return self.reply(200, json.dumps(info).encode(), {})
        data = files[match[2]]
        headers = {"X-Repo-Commit": commit, "ETag": hashlib.sha256(data).hexdigest()}
        if hub.ranges and (wanted := re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers["Range"] or "")):
            part = data[int(wanted[1]) : int(wanted[2]) + 1]
            span = f"bytes {wanted[1]}-{int(wanted[1]) + len(part) - 1}/{len(data)}"
            return self.reply(206, part, headers | {"Content-Range": span})
        return self.reply(200, data, headers)

    do_HEAD = do_GET

    def reply(self, status, body, headers):
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.server.sent += len(body)
            self.wfile.write(body)

    def log_message(self, *arguments):
        pass


@pytest.fixture
def hub(monkeypatch, tmp_path):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.files = {commit: {} for commit in COMMITS.values()}
    server.main, server.old = server.files.values()
    server.token, server.ranges, server.sent, server.requests = None, True, 0, 0
    threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
    endpoint = f"http://127.0.0.1:{server.server_port}"
    monkeypatch.setattr(constants, "ENDPOINT", endpoint)
    template = endpoint + "/{repo_id}/resolve/{revision}/{filename}"
    for module in constants, file_download:  # older clients keep a copy
        monkeypatch.setattr(module, "HUGGINGFACE_CO_URL_TEMPLATE", template, raising=False)
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setattr(constants, "HF_ASSETS_CACHE", str(tmp_path / "assets"))
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", False)
    monkeypatch.setattr(hub_module, "_FIRST_RANGE", 1024)
    restart()
    yield server
    restart()
    server.shutdown()
    server.server_close()


def restart():
    """Forget what a new process would not know."""
    locate._repository.cache_clear()


def tokenizer_json(*tokens):
    return json.dumps(
        {"model": {"type": "BPE", "vocab": {t: at for at, t in enumerate(tokens)}, "merges": []}}
    ).encode()


@pytest.fixture
def model(tmp_path):
    """Only a vocabulary: a model's shape would be read from the real hub, which `hub` has replaced."""
    path = write_gguf(tmp_path / "source.gguf", tiny_vocabulary(), more=lambda writer: None)
    return path.read_bytes() + bytes(1 << 20)


def test_revisions_folders_and_configs(hub):
    hub.main |= {"tokenizer.json": tokenizer_json("a", "<e>"), "generation_config.json": b'{"eos_token_id": 1}'}
    hub.main |= {"text/tokenizer.json": tokenizer_json("c"), "model.safetensors": bytes(1 << 20)}
    hub.old["tokenizer.json"] = tokenizer_json("b")
    assert load_tokenizer("org/model").stop_tokens == {1}
    requests = hub.requests
    assert load_tokenizer("org/model").pieces == (b"a", b"<e>")
    assert hub.requests == requests
    assert load_tokenizer("org/model", revision="old").pieces == (b"b",)
    assert load_tokenizer("org/model/text").pieces == (b"c",)
    assert hub.sent < 10_000


def test_a_private_repository(hub):
    hub.token, hub.main["tokenizer.json"] = "made-up", tokenizer_json("a")
    with pytest.raises(TokenizerError, match=r"'org/model' is not a file or folder.*RepositoryNotFound"):
        load_tokenizer("org/model", token=False)
    assert load_tokenizer("org/model", token="made-up").pieces == (b"a",)


@pytest.mark.parametrize("source", ["org/model", "org/model/m.gguf"])
def test_what_was_loaded_once_loads_offline(source, hub, model, monkeypatch, tmp_path):
    hub.main |= {"tokenizer.json": tokenizer_json("a"), "m.gguf": model}
    with pytest.raises(TokenizerError, match="offline mode is on"):
        load_tokenizer(source, local_files_only=True)
    online = load_tokenizer(source)
    requests = hub.requests
    assert load_tokenizer(source, local_files_only=True) is online
    with pytest.raises(TokenizerError, match="offline mode is on"):
        load_tokenizer(source, local_files_only=True, cache_dir=tmp_path / "another")
    restart()
    with monkeypatch.context() as patch:
        patch.setattr(constants, "HF_HUB_OFFLINE", True)
        assert load_tokenizer(source) is online
    assert hub.requests == requests
    restart()
    hub.token = "changed"  # the hub now refuses us
    assert load_tokenizer(source, token=False) is online


@pytest.mark.parametrize("source", ["org/model", "org/model:q4_k_m", "org/model/Q8_0/m-Q8_0-00002-of-00002.gguf"])
def test_only_the_start_of_a_gguf_file_is_downloaded(source, hub, model):
    hub.main |= {"m-Q4_K_M.gguf": model, "Q8_0/m-Q8_0-00001-of-00002.gguf": model}
    hub.main |= {"Q8_0/m-Q8_0-00002-of-00002.gguf": b"weights", "A-mmproj.gguf": b"vision"}
    assert load_tokenizer(source).encode("abc") == [257]
    assert hub.sent < 20_000


def test_a_mirror_without_ranges(hub, model):
    hub.ranges, hub.main["m.gguf"] = False, model
    assert load_tokenizer("org/model").encode("abc") == [257]


def test_the_paths_of_a_model_bring_all_its_files(hub, model, tmp_path):
    def two_tensors(writer):
        for name in "ab":
            writer.add_tensor(name, np.zeros(8, np.float32))

    write_gguf(tmp_path / "m-F16.gguf", tiny_vocabulary(), more=two_tensors, split_max_tensors=1)
    shards = {path.name: path.read_bytes() for path in tmp_path.glob("m-F16-*")}
    hub.main |= {"m-Q4_0.gguf": model, **shards}
    first, _ = GgufModel("org/model:F16").paths()
    assert {path.name: path.read_bytes() for path in first.parent.iterdir()} == shards
    with pytest.raises(TokenizerError, match="several GGUF models"):
        GgufModel("org/model")


def test_what_a_repository_lacks(hub):
    hub.main["m-Q4_0.gguf"] = b"GGUF\3\0\0\0"
    with pytest.raises(TokenizerError, match=r"no GGUF model quantized as Q8_0; it has m-Q4_0\.gguf"):
        load_tokenizer("org/model:Q8_0")
    with pytest.raises(TokenizerError, match=r"has no other\.gguf"):
        load_tokenizer("org/model/other.gguf")
    with pytest.raises(TokenizerError, match="truncated"):
        load_tokenizer("org/model")
