"""Gate a release of GGUF files: `GGUF_FOLDER=dist GGUF_REFERENCE=owner/model pytest examples/test_release.py`."""

import os
from pathlib import Path

import pytest

import structout

FOLDER = Path(os.environ.get("GGUF_FOLDER", "dist"))
REFERENCE = os.environ.get("GGUF_REFERENCE")

# The first shard stands for a split model. With no file at all, the folder itself is tested, and fails.
FILES = [path for path in sorted(FOLDER.rglob("*.gguf")) if "-of-" not in path.name or "-00001-of-" in path.name]


@pytest.mark.parametrize("path", FILES or [FOLDER], ids=str)
def test_model(path):
    assert (report := structout.smoke(path, reference=REFERENCE, strict=True)).ok, str(report)
