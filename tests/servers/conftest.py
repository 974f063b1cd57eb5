"""These tests need a host's own environment, which scripts/test-hosts builds."""

import os
from importlib.util import find_spec

collect_ignore_glob = [f"test_{host}*.py" for host in ("vllm", "sglang", "mlx") if not find_spec(host)]
if not os.environ.get("STRUCTOUT_TEST_SERVER"):
    collect_ignore_glob.append("test_live.py")
