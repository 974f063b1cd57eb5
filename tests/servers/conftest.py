"""These tests need a server's own environment, which scripts/test-hosts builds."""

import os
from importlib.util import find_spec

collect_ignore = [f"test_{host}.py" for host in ("vllm", "sglang") if not find_spec(host)]
if not os.environ.get("STRUCTOUT_TEST_SERVER"):
    collect_ignore.append("test_live.py")
