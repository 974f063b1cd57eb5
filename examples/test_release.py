"""Gate a release of GGUF files: `GGUF_FOLDER=dist GGUF_REFERENCE=owner/model pytest examples/test_release.py`."""

import os
import re
from pathlib import Path

import pytest

import structout

FOLDER = Path(os.environ.get("GGUF_FOLDER", "dist"))
REFERENCE = os.environ.get("GGUF_REFERENCE")

# Vision parts, importance matrices, and the later shards of a split model
NO_MODEL = re.compile(r"mmproj|imatrix\.gguf$|^imatrix|-(?!00001)\d{5}-of-\d{5}\.gguf$")
# With no file at all, the folder itself is tested, and fails.
FILES = [path for path in sorted(FOLDER.rglob("*.gguf")) if not NO_MODEL.search(path.name)]


@pytest.mark.parametrize("path", FILES or [FOLDER], ids=str)
def test_model(path):
    assert (report := structout.smoke(path, reference=REFERENCE, strict=True)).ok, str(report)
